//! Remembers which ring leads to a destination, and which destinations the fabric must be asked about.

use rustc_hash::{FxHashMap, FxHashSet};
use softib_core::device::PortId;
use softib_core::id::ClientId;
use softib_core::route::Route;
use softib_fabric::fabric::{QPNS_PER_BLOCK, Resolution, TapOrders};
use softib_ipc::packet_ring::{RouteNumber, TxRing};
use softib_ipc::protocol::{Answer, Call, Peer};
use softib_transport::{Awaited, Destination};
use softib_wire::{Mtu, Qpn};

use crate::caller::FabricConnection;

/// How packets from one port, by one route and with one MTU, reach one block of queue pairs.
#[derive(Debug)]
pub(crate) struct CachedPath {
    pub resolution: Resolution,
    /// An index into [`PathCache::rings`].
    pub ring: usize,
    pub route_number: RouteNumber,
    pub orders: Option<Box<TapOrders>>,
}

type Key = (PortId, Route, u32, Mtu);

/// Why there is no path to a destination.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Missing {
    /// The fabric will be asked, once the adapter's lock is free.
    Pending,
    /// It could not be made, so its packets are lost.
    Failed,
}

/// A path to ask the fabric for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Question {
    key: Key,
    qpn: Qpn,
    /// The hint that the path will have.
    hint: u64,
}

impl Question {
    pub fn to_call(self) -> Call {
        let (from, route, _, mtu) = self.key;
        Call::Resolve { path: self.hint as u16, from, route, qpn: self.qpn, mtu }
    }
}

#[derive(Debug)]
pub(crate) struct PathCache {
    caller: FabricConnection,
    pub rings: Vec<TxRing>,
    /// The ring to the fabric, until a path needs it.
    unused_relay: Option<TxRing>,
    pub entries: Vec<CachedPath>,
    known: FxHashMap<Key, u16>,
    /// A hint is this plus an index into `entries`, so raising it voids every hint.
    generation: u64,
    /// The pending paths, each with one of its queue pairs.
    pending: FxHashMap<Key, Qpn>,
    /// Whether one became pending that no thread has [taken on](Self::must_resolve).
    pub has_new_pending: bool,
    /// Whether an acknowledgement waits for one.
    pub holds_acknowledgement: bool,
    /// Those that could not be made at the last try.
    failed: FxHashSet<Key>,
    /// The one that has just failed, whose waiting packets are being dropped.
    failing: Option<Key>,
}

const GENERATION_STEP: u64 = 1 << u16::BITS;

fn key_of(to: &Destination<'_>) -> Key {
    (to.port, *to.route, to.qpn.get() / QPNS_PER_BLOCK, to.mtu)
}

impl PathCache {
    pub fn new(caller: FabricConnection, relay: TxRing) -> Self {
        Self {
            caller,
            rings: Vec::new(),
            unused_relay: Some(relay),
            entries: Vec::new(),
            known: FxHashMap::default(),
            generation: GENERATION_STEP,
            pending: FxHashMap::default(),
            has_new_pending: false,
            holds_acknowledgement: false,
            failed: FxHashSet::default(),
            failing: None,
        }
    }

    /// The index of the destination's path, if its hint still holds.
    #[inline(always)]
    pub fn hinted(&self, to: &Destination<'_>) -> Option<u16> {
        (*to.hint & !(GENERATION_STEP - 1) == self.generation).then_some(*to.hint as u16)
    }

    /// Finds the index of the destination's path, and leaves it in the hint.
    #[inline]
    pub fn find(&mut self, to: &mut Destination<'_>) -> Result<u16, Missing> {
        self.hinted(to).map_or_else(|| self.look_up(to), Ok)
    }

    #[cold]
    fn look_up(&mut self, to: &mut Destination<'_>) -> Result<u16, Missing> {
        let key = key_of(to);
        if let Some(&index) = self.known.get(&key) {
            *to.hint = self.generation | u64::from(index);
            return Ok(index);
        }
        if self.failing == Some(key) {
            return Err(Missing::Failed);
        }
        self.has_new_pending |= self.pending.insert(key, to.qpn).is_none();
        Err(Missing::Pending)
    }

    pub fn has_failed(&self, to: &Destination<'_>) -> bool {
        self.failed.contains(&key_of(to))
    }

    #[inline]
    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Whether the caller must resolve the pending paths once it has let go of the lock. Nobody else is then told to.
    #[inline(always)]
    pub fn must_resolve(&mut self) -> bool {
        self.has_new_pending && std::mem::take(&mut self.has_new_pending)
    }

    /// The same, for one that will show completions or end a queue pair: an acknowledgement must go before that.
    #[inline(always)]
    pub fn must_resolve_first(&mut self) -> bool {
        self.must_resolve() || self.holds_acknowledgement
    }

    /// Only one thread at a time may have a question open.
    pub fn next_question(&mut self) -> Option<Question> {
        (self.has_new_pending, self.failing) = (false, None);
        if self.entries.len() + self.failed.len() > usize::from(u16::MAX) {
            self.forget();
        }
        self.holds_acknowledgement &= self.has_pending();
        let hint = self.generation | self.entries.len() as u64;
        self.pending.iter().next().map(|(&key, &qpn)| Question { key, qpn, hint })
    }

    /// Whether an answer to it would be out of date.
    pub fn is_void(&self, question: Question) -> bool {
        question.hint & !(GENERATION_STEP - 1) != self.generation
    }

    /// The index of the ring to `peer`, if there is one.
    pub fn ring_to(&mut self, peer: Peer) -> Option<usize> {
        self.rings.extend(self.unused_relay.take_if(|_| peer == Peer::Fabric));
        self.rings.iter().position(|ring| ring.peer == peer)
    }

    /// Closes a question with a resolution, its orders and the index of its ring, or else as failed.
    pub fn answer(
        &mut self,
        Question { key, hint, .. }: Question,
        path: Option<(Resolution, Option<TapOrders>, usize)>,
    ) {
        self.pending.remove(&key);
        if let Some((resolution, orders, ring)) = path {
            self.entries.push(CachedPath {
                resolution,
                ring,
                route_number: RouteNumber::default(),
                orders: orders.map(Box::new),
            });
            self.known.insert(key, hint as u16);
            self.failed.remove(&key);
        } else {
            self.failed.insert(key);
            self.failing = Some(key);
        }
    }

    /// Whether the fabric's relay has packets for `owner` that it has not answered.
    pub fn is_relayed_owner_slow(&self, owner: ClientId, is_new_stall: bool) -> bool {
        let answer = self.caller.call(&Call::IsSlow { owner, is_new_stall }, Vec::new());
        matches!(answer, Ok((Answer::Slow(true), _)))
    }

    /// Whether a slow link holds a request to this destination, or its answer.
    pub fn is_queued(&self, to: &Destination<'_>, awaited: Awaited) -> bool {
        let call = Call::IsQueued { from: to.port, route: *to.route, responder: to.qpn, awaited };
        matches!(self.caller.call(&call, Vec::new()), Ok((Answer::Slow(true), _)))
    }

    pub fn wake_fabric(&self) {
        let mut rings = self.unused_relay.iter().chain(&self.rings);
        if let Some(ring) = rings.find(|ring| ring.peer == Peer::Fabric) {
            ring.doorbell.ring();
        }
    }

    pub fn ring_of(&mut self, peer: Peer) -> Option<&mut TxRing> {
        self.rings.iter_mut().find(|ring| ring.peer == peer)
    }

    pub fn forget(&mut self) {
        self.generation += GENERATION_STEP;
        self.entries.clear();
        self.known.clear();
        self.failed.clear();
    }

    pub fn remove_peer(&mut self, peer: Peer) -> Option<TxRing> {
        self.forget();
        let index = self.rings.iter().position(|sender| sender.peer == peer)?;
        Some(self.rings.remove(index))
    }
}
