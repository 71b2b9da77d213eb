//! What the engine needs from its host: a [`PacketOutput`] to send by, and a [`MemoryAccess`] for each packet that
//! arrives. The engine names payloads, and the host moves the bytes.
//!
//! Either can be wrapped, as smoltcp's `FaultInjector` wraps a device: to drop, record, pace or check what passes.

use serde::{Deserialize, Serialize};
use softib_core::device::PortId;
use softib_core::route::Route;
use softib_wire::packet::Headers;
use softib_wire::{Mtu, Qpn};

use crate::handle::MemoryId;
use crate::work::Remote;

/// Some bytes of a [`MemoryId`], already checked against their key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Span {
    pub memory: MemoryId,
    pub offset: u64,
    pub length: u32,
}

/// The memory is registered but cannot be reached: it was unmapped, or never mapped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AccessFault;

/// A packet, or a run of packets, without its payload.
///
/// A run is several consecutive packets of one message. Its opcode is the one that a single big packet
/// would have, its PSN is the first packet's, and it fails exactly as its packets would.
#[derive(Debug, Clone, Copy)]
pub struct Arrival<'a> {
    pub port: PortId,
    pub route: &'a Route,
    pub headers: &'a Headers,
    /// Of the payload, without padding.
    pub length: u32,
    /// For a run, the sender's MTU.
    pub run: Option<Mtu>,
}

/// The payload of a packet to send.
#[derive(Debug, Clone, Copy)]
pub enum Payload<'a> {
    Bytes(&'a [u8]),
    Spans(&'a [Span]),
}

impl Payload<'_> {
    #[inline(always)]
    pub fn length(&self) -> u32 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u32,
            Self::Spans(spans) => spans.iter().map(|span| span.length).sum(),
        }
    }
}

/// Where a packet goes.
#[derive(Debug)]
pub struct Destination<'a> {
    /// The port that it leaves by.
    pub port: PortId,
    pub route: &'a Route,
    pub qpn: Qpn,
    /// The most payload that one packet to it carries.
    pub mtu: Mtu,
    /// Whether the sender would notice a loss, and resend.
    pub is_reliable: bool,
    /// The output's own cache. It is zero whenever the route, the QPN or the MTU has changed.
    pub hint: &'a mut u64,
}

/// What an output can take now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Room {
    /// Nothing. The queue pair stays ready, and the next `transmit` asks again.
    Full,
    /// One packet.
    Packet,
    /// Up to this many packets as one run. Each asks for an acknowledgement, since a slow link may hold up the next.
    Paced(u32),
    /// One packet, or a run of up to this many payload bytes.
    Run(u32),
}

impl Room {
    /// The most payload that may go as one, which is at least a packet's.
    #[inline]
    pub(crate) fn bytes(self, mtu: Mtu) -> u32 {
        match self {
            Self::Full | Self::Packet => mtu.bytes(),
            Self::Paced(packets) => packets * mtu.bytes(),
            Self::Run(bytes) => bytes.max(mtu.bytes()),
        }
    }
}

/// Where an engine's packets go.
///
/// A wrapper that keeps the provided [`try_send`](Self::try_send) and [`place`](Self::place) sees every packet in its
/// [`send`](Self::send). By answering [`Room::Packet`] it also turns off runs and the express path, for that
/// destination alone.
pub trait PacketOutput {
    fn room(&mut self, to: &mut Destination<'_>) -> Room;

    /// An output may keep room for these, so that a receive is not completed with its ACK still unsent.
    fn has_room_for_acknowledgement(&mut self, to: &mut Destination<'_>) -> bool {
        self.room(to) != Room::Full
    }

    /// Sends what [`room`](Self::room) has just allowed. After a fault, nothing has been sent.
    fn send(
        &mut self,
        to: &mut Destination<'_>,
        headers: &Headers,
        payload: Payload<'_>,
        run: Option<Mtu>,
    ) -> Result<(), AccessFault>;

    /// Sends one packet if the output takes runs, loses nothing and has room. Otherwise, or after a fault, does nothing.
    fn try_send(
        &mut self,
        to: &mut Destination<'_>,
        headers: &Headers,
        payload: Payload<'_>,
    ) -> bool {
        matches!(self.room(to), Room::Run(_))
            && !self.is_lossy(to)
            && self.send(to, headers, payload, None).is_ok()
    }

    /// Carries out a READ or WRITE by direct placement, or returns false to have it sent as packets.
    fn place(&mut self, _to: &mut Destination<'_>, _request: &Placement<'_>) -> bool {
        false
    }

    /// Asked on an ack timeout. If the peer merely has not run, the timer restarts and no retry is spent.
    ///
    /// `mark` is the output's own note on this stall. Any progress clears it.
    fn is_slow(&mut self, _to: &mut Destination<'_>, _mark: &mut Option<u32>) -> bool {
        false
    }

    /// Asked before that. A packet that waits for a slow link would not yet have left an adapter, so it is not late.
    fn is_queued(&mut self, _to: &mut Destination<'_>, _awaited: Awaited) -> bool {
        false
    }

    /// Whether this is a real network, where loss is routine and worth probing for.
    fn is_lossy(&mut self, _to: &mut Destination<'_>) -> bool {
        false
    }
}

/// The answer that a requester's ack timer has waited for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Awaited {
    pub requester: Qpn,
    /// Whether it may still be with the responder, which holds back data while its flow is paused.
    pub may_be_paused: bool,
}

/// A request that an output may carry out on the spot, if it holds a lease for it.
#[derive(Debug, Clone, Copy)]
pub struct Placement<'a> {
    pub requester: Qpn,
    pub remote: Remote,
    pub mtu: Mtu,
    pub local: LocalBuffer<'a>,
}

/// The requester's side of a [`Placement`].
#[derive(Debug, Clone, Copy)]
pub enum LocalBuffer<'a> {
    /// Inline bytes or one span.
    Write(Payload<'a>),
    Read(Span),
}

impl LocalBuffer<'_> {
    pub fn length(&self) -> u32 {
        match self {
            Self::Write(payload) => payload.length(),
            Self::Read(span) => span.length,
        }
    }
}

/// An operation on eight aligned bytes, in host order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Atomic {
    FetchAdd(u64),
    CompareSwap { compare: u64, swap: u64 },
    Store(u64),
}

impl Atomic {
    /// What it makes of a word.
    #[inline]
    pub fn applied_to(self, old: u64) -> u64 {
        match self {
            Self::FetchAdd(addend) => old.wrapping_add(addend),
            Self::CompareSwap { compare, swap } if old == compare => swap,
            Self::CompareSwap { .. } => old,
            Self::Store(value) => value,
        }
    }
}

/// What one arriving packet may do to registered memory. The engine has checked each span against its key.
pub trait MemoryAccess {
    /// Copies `to.length` bytes of the packet's payload, from `skip` on. The same bytes may be asked for again.
    fn place(&mut self, skip: u32, to: Span) -> Result<(), AccessFault>;

    /// The payload, if it is eight bytes, so that an atomic write can store it whole.
    /// Memory that no other thread reads can do without.
    fn word(&mut self) -> Option<[u8; 8]> {
        None
    }

    /// Fills `into` with the payload from `skip` on, so that a schedule can land it late. False if it cannot.
    fn copy_payload(&mut self, _skip: u32, _into: &mut [u8]) -> bool {
        false
    }

    /// Writes bytes that the engine made: a GRH, or the result of an atomic.
    fn write(&mut self, to: Span, bytes: &[u8]) -> Result<(), AccessFault>;

    /// Returns the previous value.
    fn atomic(&mut self, at: Span, operation: Atomic) -> Result<u64, AccessFault>;
}
