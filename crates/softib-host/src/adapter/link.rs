//! The engine's way out: moves the bytes that it names into lanes, and wakes their receivers.

use std::io;

use softib_os::doorbell::Attention;
use softib_os::ring::MAX_PAYLOAD;
use softib_proto::fabric::Resolution;
use softib_proto::transport::{Atomic, Destination, Fault, Link, Payload, Placement, Room, Span};
use softib_wire::Mtu;
use softib_wire::packet::Headers;

use super::memory::Memory;
use super::ways::Ways;
use crate::network::Outbox;
use crate::tally::{Direction, Tally, Traffic};

/// A program that sends more requests than this without waiting is streaming.
const STREAM: u64 = 8;
/// Longer messages take long enough to copy that the receiver's looking costs nothing.
const LONGEST_STREAMED: u32 = 2048;

#[derive(Debug)]
pub(super) struct Outlet {
    pub ways: Ways,
    pub outbox: Option<Box<Outbox>>,
    pub tally: Tally,
    /// The senders with records that their receivers have not been told of.
    unannounced: Vec<News>,
    /// The requests sent since the program last polled in vain.
    pub burst: u64,
    /// Counts the records put in lanes.
    pub sent: u64,
    /// Why a way could not be made. Its packets are lost.
    pub failure: Option<io::Error>,
}

#[derive(Debug)]
struct News {
    sender: usize,
    has_request: bool,
}

impl Outlet {
    pub fn new(ways: Ways, tally: Tally) -> Self {
        Self {
            ways,
            outbox: None,
            tally,
            unannounced: Vec::new(),
            burst: 0,
            sent: 0,
            failure: None,
        }
    }

    #[inline]
    pub fn with<'a>(&'a mut self, memory: &'a Memory) -> Links<'a> {
        Links { outlet: self, memory }
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        !self.unannounced.is_empty()
    }

    /// Wakes the receivers that would not notice their new records. A barrier must come first.
    ///
    /// One that was polling lately is left alone if we are `watching`, that is, will see it if it has stopped.
    #[inline]
    pub fn announce(&mut self, watching: bool) {
        for news in self.unannounced.drain(..) {
            let bell = &mut self.ways.senders[news.sender].bell;
            if bell.wake() == Attention::Polling && news.has_request && !watching {
                bell.doorbell.ring();
            }
        }
    }

    #[inline]
    pub fn way(&mut self, to: &mut Destination<'_>) -> Option<u16> {
        self.ways.find(to).map_err(|error| self.failure = Some(error)).ok()
    }

    #[inline]
    fn note_news(&mut self, sender: usize, is_request: bool) {
        match self.unannounced.iter_mut().find(|news| news.sender == sender) {
            Some(news) => news.has_request |= is_request,
            None => self.unannounced.push(News { sender, has_request: is_request }),
        }
    }
}

pub(super) struct Links<'a> {
    outlet: &'a mut Outlet,
    memory: &'a Memory,
}

impl Link for Links<'_> {
    #[inline]
    fn room(&mut self, to: &mut Destination<'_>) -> Room {
        let Some(index) = self.outlet.way(to) else { return Room::Packet };
        let Ways { ways, senders, .. } = &mut self.outlet.ways;
        let way = &ways[usize::from(index)];
        match (senders[way.sender].ring.has_room(), way.resolution) {
            (false, _) => Room::Full,
            (true, Resolution::Direct { .. }) => Room::Run(MAX_PAYLOAD as u32),
            (true, _) => Room::Packet,
        }
    }

    #[inline]
    fn has_room_for_acknowledgement(&mut self, to: &mut Destination<'_>) -> bool {
        let Some(index) = self.outlet.way(to) else { return true };
        let Ways { ways, senders, .. } = &mut self.outlet.ways;
        senders[ways[usize::from(index)].sender].ring.has_room_for_head()
    }

    #[inline]
    fn send(
        &mut self,
        to: &mut Destination<'_>,
        headers: &Headers,
        payload: Payload<'_>,
        run: Option<Mtu>,
    ) -> Result<(), Fault> {
        let Some(index) = self.outlet.way(to) else { return Ok(()) };
        let Ways { ways, senders, .. } = &mut self.outlet.ways;
        let way = &mut ways[usize::from(index)];
        let (sender_index, sender, length) =
            (way.sender, &mut senders[way.sender], payload.length());
        if let (Resolution::Network, Some(outbox)) = (way.resolution, &mut self.outlet.outbox) {
            let gather = |into: &mut [u8]| self.memory.gather(payload, into.into());
            return outbox.push(to.route, headers, length as usize, gather);
        }
        if !(if length == 0 { sender.ring.has_room_for_head() } else { sender.ring.has_room() }) {
            return Ok(());
        }
        // An adapter is told where the packet arrives, and the fabric where it leaves.
        let (port, direct) = match way.resolution {
            Resolution::Direct { port, .. } => (port, true),
            _ => (to.port, false),
        };
        let is_request = !headers.bth.opcode.is_response();
        self.outlet.sent += 1;
        self.outlet.burst += u64::from(is_request);
        sender.is_streaming = is_request && self.outlet.burst > STREAM && length < LONGEST_STREAMED;
        sender.name_route(&mut way.route_number, port, to.route);
        sender.send(way.route_number, headers, run, length as usize, |into| {
            self.memory.gather_for_peer(payload, into)
        })?;
        if direct {
            let packets = run.map_or(1, |mtu| mtu.packets(length));
            self.outlet.tally.add(
                index,
                Direction::Out,
                Traffic { packets: packets.into(), bytes: length.into() },
            );
        }
        self.outlet.note_news(sender_index, is_request);
        Ok(())
    }

    #[inline]
    fn place(&mut self, to: &mut Destination<'_>, request: &Placement<'_>) -> bool {
        self.outlet.place(to, request, self.memory).is_some()
    }

    fn is_slow(&mut self, to: &mut Destination<'_>) -> bool {
        let Some(index) = self.outlet.way(to) else { return false };
        let ways = &mut self.outlet.ways;
        let way = &ways.ways[usize::from(index)];
        match way.resolution {
            Resolution::Direct { .. } => ways.senders[way.sender].is_slow(),
            Resolution::Relay { owner: Some(owner) } => ways.is_relayed_owner_slow(owner),
            Resolution::Relay { owner: None } | Resolution::Network => false,
        }
    }

    #[inline]
    fn is_lossy(&mut self, to: &mut Destination<'_>) -> bool {
        let way = self.outlet.way(to);
        way.is_some_and(|index| match self.outlet.ways.ways[usize::from(index)].resolution {
            // A capture or a fault rule sends the network's packets through the fabric.
            Resolution::Network | Resolution::Relay { owner: None } => self.outlet.outbox.is_some(),
            _ => false,
        })
    }

    #[inline]
    fn write(&mut self, to: Span, bytes: &[u8]) -> Result<(), Fault> {
        self.memory.target(to)?.place(bytes.into());
        Ok(())
    }

    fn atomic(&mut self, at: Span, operation: Atomic) -> Result<u64, Fault> {
        self.memory.atomic(at, operation)
    }
}
