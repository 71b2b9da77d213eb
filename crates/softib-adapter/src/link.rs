//! The engine's way out: moves the bytes that it names into rings, and wakes their receivers.

use std::io;

use softib_core::device::PortId;
use softib_fabric::fabric::Resolution;
use softib_ipc::network::Outbox;
use softib_ipc::port_counters::{Direction, PortCounters, Traffic};
use softib_ipc::wake::{WakeState, barrier};
use softib_transport::{AccessFault, Awaited, Destination, PacketOutput, Payload, Placement, Room};
use softib_wire::Mtu;
use softib_wire::packet::Headers;

use crate::memory::Memory;
use crate::path_cache::{Missing, PathCache};
use crate::placement;
use crate::ring_windows::RingWindows;
use crate::tap::Tap;

/// A program that sends more requests than this without waiting is streaming.
const STREAM: u64 = 8;
/// Longer messages take long enough to copy that the receiver's looking costs nothing.
const LONGEST_STREAMED: u32 = 2048;

#[derive(Debug)]
pub(crate) struct TxState {
    pub paths: PathCache,
    pub outbox: Option<Box<Outbox>>,
    pub tap: Option<Box<Tap>>,
    pub counters: PortCounters,
    /// Whether a queue pair has found its path paused since this was last cleared.
    pub has_met_pause: bool,
    pub windows: RingWindows,
    /// The rings with records that their receivers have not been told of.
    unannounced: Vec<Unannounced>,
    /// Ours, as peers were last told it.
    pub wake_state: WakeState,
    /// Whether, while watching, a peer's wake state was read without a barrier before it.
    pub owes_barrier: bool,
    /// The requests sent since the program last polled in vain, or a request came.
    pub burst: u64,
    /// Whether a UC or UD packet may still be on its way through the fabric.
    pub has_relayed_unreliably: bool,
    /// Counts the records put in rings.
    pub sent: u64,
    /// Why a path could not be made. Its packets are lost.
    pub failure: Option<io::Error>,
}

#[derive(Debug)]
struct Unannounced {
    ring: usize,
    has_request: bool,
}

impl TxState {
    pub fn new(paths: PathCache, counters: PortCounters) -> Self {
        Self {
            paths,
            outbox: None,
            tap: None,
            counters,
            has_met_pause: false,
            windows: RingWindows::default(),
            unannounced: Vec::new(),
            wake_state: WakeState::Asleep,
            owes_barrier: false,
            burst: 0,
            has_relayed_unreliably: false,
            sent: 0,
            failure: None,
        }
    }

    #[inline]
    pub fn with<'a>(&'a mut self, memory: &'a Memory) -> ShmLink<'a> {
        ShmLink { tx: self, memory }
    }

    /// Whether the program is polling, so that we will see it if a peer has stopped.
    #[inline(always)]
    pub fn is_watching(&self) -> bool {
        self.wake_state == WakeState::Polling
    }

    #[inline]
    pub fn has_unannounced(&self) -> bool {
        !self.unannounced.is_empty()
    }

    /// Wakes the receivers that would not notice their new records. Afterwards others may be woken too.
    #[inline]
    pub fn announce(&mut self) {
        let is_watching = self.is_watching();
        if is_watching && !self.has_unannounced() {
            self.owes_barrier = true;
            return;
        }
        barrier();
        for entry in self.unannounced.drain(..) {
            let doorbell = &mut self.paths.rings[entry.ring].doorbell;
            if doorbell.wake() == WakeState::Polling && entry.has_request && !is_watching {
                doorbell.ring();
            }
        }
    }

    /// Puts a record in the ring of the path with this index, which has room.
    #[inline(always)]
    fn put(
        &mut self,
        index: u16,
        to: &Destination<'_>,
        (headers, run): (&Headers, Option<Mtu>),
        (payload, memory): (Payload<'_>, &Memory),
    ) -> Result<(), AccessFault> {
        let is_watching = self.is_watching();
        let path = &mut self.paths.entries[usize::from(index)];
        let (sender, length) = (&mut self.paths.rings[path.ring], payload.length());
        // An adapter is told where the packet arrives, and the fabric where it leaves.
        let (port, direct) = match path.resolution {
            Resolution::Direct { port, .. } => (port, true),
            _ => (to.port, false),
        };
        let is_request = !headers.bth.opcode.is_response();
        self.sent += 1;
        self.burst += u64::from(is_request);
        sender.is_streaming = is_request && self.burst > STREAM && length < LONGEST_STREAMED;
        sender.name_route(&mut path.route_number, port, to.route);
        sender.send(
            path.route_number,
            headers,
            run,
            length as usize,
            #[inline(always)]
            |into| memory.gather(payload, into),
        )?;
        if direct {
            let packets = run.map_or(1, |mtu| mtu.packets(length)).into();
            self.counters.add(index, Direction::Out, Traffic { packets, bytes: length.into() });
        }
        if is_watching {
            sender.doorbell.wake();
            self.owes_barrier = true;
        } else {
            let ring = path.ring;
            self.note_unannounced(ring, is_request);
        }
        Ok(())
    }

    /// The same for a tapped path, which arrives at `port`.
    #[inline(never)]
    fn put_tapped(
        &mut self,
        (index, port): (u16, PortId),
        to: &Destination<'_>,
        (headers, run): (&Headers, Option<Mtu>),
        (payload, memory): (Payload<'_>, &Memory),
    ) -> Result<(), AccessFault> {
        let (path, length) = (&mut self.paths.entries[usize::from(index)], payload.length());
        let (Some(tap), Some(orders)) = (&mut self.tap, &path.orders) else { return Ok(()) };
        if !tap.has_room(length != 0) {
            return Ok(());
        }
        let sender = &mut self.paths.rings[path.ring];
        sender.name_route(&mut path.route_number, port, to.route);
        // The tap reads the ring and not the program's memory, which may have changed meanwhile.
        // A lost packet fails to fill its record, and so is never published.
        let outcome = sender.send(path.route_number, headers, run, length as usize, |into| {
            memory.gather(payload, into).map_err(Some)?;
            tap.admits((index, orders), (headers, run), into.as_source()).then_some(()).ok_or(None)
        });
        if let Err(Some(fault)) = outcome {
            return Err(fault);
        }
        let ring = path.ring;
        if std::mem::take(&mut tap.is_filling) {
            self.paths.wake_fabric();
        }
        let packets = run.map_or(1, |mtu| mtu.packets(length)).into();
        self.counters.add(index, Direction::Out, Traffic { packets, bytes: length.into() });
        self.sent += 1;
        self.note_unannounced(ring, !headers.bth.opcode.is_response());
        Ok(())
    }

    /// What a path can take whose ring has room, and that is not direct.
    #[inline(never)]
    fn room_of_indirect(&mut self, index: u16, mtu: Mtu) -> Room {
        let path = &self.paths.entries[usize::from(index)];
        match (path.resolution, &path.orders, &mut self.tap) {
            (_, Some(orders), Some(tap)) => {
                tap.room(orders, mtu, self.paths.rings[path.ring].producer.longest_payload())
            }
            (Resolution::Paced { .. }, ..) if self.counters.is_paused(index) => {
                self.has_met_pause = true;
                Room::Full
            }
            (Resolution::Paced { longest_run, .. }, ..) => {
                let fits = self.paths.rings[path.ring].producer.longest_payload() as u32;
                Room::Paced((longest_run.min(fits) / mtu.bytes()).max(1))
            }
            _ => Room::Packet,
        }
    }

    /// Whether answers may be waiting for the fabric to empty the tap.
    pub fn is_tap_full(&mut self) -> bool {
        self.tap.as_mut().is_some_and(|tap| !tap.has_room(true))
    }

    #[inline(never)]
    fn note_unannounced(&mut self, ring: usize, is_request: bool) {
        match self.unannounced.iter_mut().find(|entry| entry.ring == ring) {
            Some(entry) => entry.has_request |= is_request,
            None => self.unannounced.push(Unannounced { ring, has_request: is_request }),
        }
    }
}

pub(crate) struct ShmLink<'a> {
    tx: &'a mut TxState,
    memory: &'a Memory,
}

impl PacketOutput for ShmLink<'_> {
    #[inline]
    fn room(&mut self, to: &mut Destination<'_>) -> Room {
        let index = match self.tx.paths.find(to) {
            Ok(index) => index,
            Err(Missing::Pending) => return Room::Full,
            Err(Missing::Failed) => return Room::Packet,
        };
        let PathCache { entries, rings, .. } = &mut self.tx.paths;
        let path = &entries[usize::from(index)];
        match (rings[path.ring].producer.has_room(), path.resolution) {
            // On hardware nothing waits for a stopped process. `send` drops what cannot wait.
            (false, _) if !to.is_reliable && rings[path.ring].is_abandoned() => Room::Packet,
            (false, _) => Room::Full,
            (true, Resolution::Direct { .. }) => {
                Room::Run(rings[path.ring].producer.longest_payload() as u32)
            }
            (true, _) => self.tx.room_of_indirect(index, to.mtu),
        }
    }

    #[inline]
    fn has_room_for_acknowledgement(&mut self, to: &mut Destination<'_>) -> bool {
        let index = match self.tx.paths.find(to) {
            Ok(index) => index,
            Err(Missing::Pending) => {
                self.tx.paths.holds_acknowledgement = true;
                return false;
            }
            Err(Missing::Failed) => return true,
        };
        let PathCache { entries, rings, .. } = &mut self.tx.paths;
        let path = &entries[usize::from(index)];
        let tap = self.tx.tap.as_mut().filter(|_| path.orders.is_some());
        rings[path.ring].producer.has_room_for_head() && tap.is_none_or(|tap| tap.has_room(false))
    }

    #[inline]
    fn send(
        &mut self,
        to: &mut Destination<'_>,
        headers: &Headers,
        payload: Payload<'_>,
        run: Option<Mtu>,
    ) -> Result<(), AccessFault> {
        let Ok(index) = self.tx.paths.find(to) else { return Ok(()) };
        let PathCache { entries, rings, .. } = &mut self.tx.paths;
        let path = &entries[usize::from(index)];
        let (ring, length) = (&mut rings[path.ring].producer, payload.length());
        if let (Resolution::Network, Some(outbox)) = (path.resolution, &mut self.tx.outbox) {
            let gather = |into: &mut [u8]| self.memory.gather(payload, into.into());
            outbox.push(to.route, headers, length as usize, gather)?;
            let traffic = Traffic { packets: 1, bytes: length.into() };
            self.tx.counters.add(index, Direction::Out, traffic);
            return Ok(());
        }
        if !(if length == 0 { ring.has_room_for_head() } else { ring.has_room() }) {
            return Ok(());
        }
        if let Resolution::Tapped { port, .. } = path.resolution {
            return self.tx.put_tapped((index, port), to, (headers, run), (payload, self.memory));
        }
        self.tx.has_relayed_unreliably |=
            !to.is_reliable && matches!(path.resolution, Resolution::Relay { .. });
        self.tx.put(index, to, (headers, run), (payload, self.memory))
    }

    #[inline(always)]
    fn try_send(
        &mut self,
        to: &mut Destination<'_>,
        headers: &Headers,
        payload: Payload<'_>,
    ) -> bool {
        let Some(index) = self.tx.paths.hinted(to) else { return false };
        let PathCache { entries, rings, .. } = &mut self.tx.paths;
        let path = &entries[usize::from(index)];
        matches!(path.resolution, Resolution::Direct { .. })
            && rings[path.ring].producer.has_room()
            && self.tx.put(index, to, (headers, None), (payload, self.memory)).is_ok()
    }

    #[inline]
    fn place(&mut self, to: &mut Destination<'_>, request: &Placement<'_>) -> bool {
        let Ok(index) = self.tx.paths.find(to) else { return false };
        let TxState { paths, counters, .. } = &mut *self.tx;
        placement::place((paths, index), to.qpn, request, self.memory, counters).is_some()
    }

    fn is_slow(&mut self, to: &mut Destination<'_>, mark: &mut Option<u32>) -> bool {
        let paths = &mut self.tx.paths;
        let Ok(index) = paths.find(to) else { return !paths.has_failed(to) };
        let path = &paths.entries[usize::from(index)];
        match path.resolution {
            Resolution::Direct { .. } | Resolution::Tapped { .. } => {
                paths.rings[path.ring].is_slow(mark)
            }
            Resolution::Relay { owner: Some(owner) }
            | Resolution::Paced { owner: Some(owner), .. } => {
                // The fabric keeps the note on this stall. Ours only says that there is one.
                let is_slow = paths.is_relayed_owner_slow(owner, mark.is_none());
                *mark = is_slow.then_some(0);
                is_slow
            }
            Resolution::Relay { owner: None }
            | Resolution::Paced { owner: None, .. }
            | Resolution::Network => false,
        }
    }

    fn is_queued(&mut self, to: &mut Destination<'_>, awaited: Awaited) -> bool {
        let paths = &mut self.tx.paths;
        let Ok(index) = paths.find(to) else { return false };
        matches!(paths.entries[usize::from(index)].resolution, Resolution::Paced { .. })
            && paths.is_queued(to, awaited)
    }

    #[inline]
    fn is_lossy(&mut self, to: &mut Destination<'_>) -> bool {
        if self.tx.outbox.is_none() {
            return false;
        }
        let Ok(index) = self.tx.paths.find(to) else { return true };
        // A capture, a fault rule or a slow link sends the network's packets through the fabric.
        let resolution = self.tx.paths.entries[usize::from(index)].resolution;
        matches!(
            resolution,
            Resolution::Network
                | Resolution::Relay { owner: None }
                | Resolution::Paced { owner: None, .. }
        )
    }
}
