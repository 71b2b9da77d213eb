//! Packets from one process to another: a ring, and the doorbell of whoever is at its far end.
//!
//! A record's head is a tag and the transport headers. A route is sent once and then named by its number, which lets a
//! small message fit one cache line.

use std::cell::OnceCell;
use std::io;
use std::os::fd::OwnedFd;

use rustc_hash::FxHashMap;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use softib_core::device::PortId;
use softib_core::route::Route;
use softib_os::pin::Subscription;
use softib_os::{Source, Target};
use softib_transport::{Arrival, Position};
use softib_wire::Mtu;
use softib_wire::packet::{Headers, Opcode, Operation, Service};

use crate::doorbell::PeerDoorbell;
use crate::error::invalid;
use crate::peer::Peer;
use crate::ring::{Consumer, HEAD_CAPACITY, Producer, copying};
use crate::stall::StallWatch;

/// The record's kind (0 for a packet, an MTU code for a run), whether it is part of a stream, and the route's number.
const TAG: usize = 4;
const DEFINES_ROUTE: u8 = 0xff;
const LONGEST_ROUTE: usize = 96;

const SEND: u8 = Opcode::new(Service::Rc, Operation::SendOnly).0;
const WRITE: u8 = Opcode::new(Service::Rc, Operation::WriteOnly).0;
const ACK: u8 = Opcode::new(Service::Rc, Operation::Acknowledge).0;

/// Names a route to one ring's receiver.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RouteNumber(u64);

impl RouteNumber {
    #[inline]
    fn tag(self, kind: u8, is_streaming: bool) -> [u8; TAG] {
        let [low, high, ..] = self.0.to_le_bytes();
        [kind, is_streaming.into(), low, high]
    }

    #[inline]
    fn lap(self) -> u64 {
        self.0 >> u16::BITS
    }
}

/// The routes that a ring's records name, each with the port that it arrives at, by number.
pub type Routes = Vec<(PortId, Route)>;

/// Where one receiver has stopped, for another to go on.
#[derive(Debug, Serialize, Deserialize)]
pub struct Bookmark {
    cursor: u64,
    routes: Routes,
}

/// How many records a ring has lately carried, as a moving average.
#[derive(Debug, Default)]
pub struct Load {
    pub average: usize,
    /// The ring's count when the average was last brought up to date.
    pub produced: u32,
}

/// The sending end.
#[derive(Debug)]
pub struct TxRing {
    pub peer: Peer,
    pub producer: Producer,
    pub doorbell: PeerDoorbell,
    /// Whether more records are likely to follow at once.
    pub is_streaming: bool,
    /// Once direct placement has been tried: the receiver's process, if the kernel allows it.
    pub process: Option<Option<Pid>>,
    pub stall: StallWatch,
    pub load: Load,
    routes: FxHashMap<(PortId, Route), RouteNumber>,
    /// The receiver's table is bounded, so numbers come round again, and those of an earlier lap are void.
    next_route: RouteNumber,
}

impl TxRing {
    pub fn new(peer: Peer, producer: Producer, doorbell: PeerDoorbell) -> Self {
        let next_route = RouteNumber(1 << u16::BITS);
        Self {
            peer,
            producer,
            doorbell,
            is_streaming: false,
            process: None,
            stall: StallWatch::default(),
            load: Load::default(),
            routes: FxHashMap::default(),
            next_route,
        }
    }

    /// Makes `number` name this route, which arrives at `port`. Needs room in the ring.
    #[inline(always)]
    pub fn name_route(&mut self, number: &mut RouteNumber, port: PortId, route: &Route) {
        if number.lap() != self.next_route.lap() {
            *number = self.define_route(port, route);
        }
    }

    #[cold]
    fn define_route(&mut self, port: PortId, route: &Route) -> RouteNumber {
        if let Some(&number) = self.routes.get(&(port, *route)) {
            return number;
        }
        let number = self.next_route;
        let mut buffer = [0; LONGEST_ROUTE];
        let bytes =
            &*postcard::to_slice(&(port, route), &mut buffer).expect("a route fits its buffer");
        let Ok(()) =
            self.producer.push(&number.tag(DEFINES_ROUTE, false), bytes.len(), copying(bytes));
        self.routes.insert((port, *route), number);
        self.next_route.0 += 1;
        if self.next_route.lap() != number.lap() {
            self.routes.clear();
        }
        number
    }

    /// Sends a packet or a run, whose payload `fill` writes. Needs room in the ring.
    #[inline(always)]
    pub fn send<E>(
        &mut self,
        route: RouteNumber,
        headers: &Headers,
        run: Option<Mtu>,
        length: usize,
        fill: impl FnOnce(Target<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut head = [0; HEAD_CAPACITY];
        head[..TAG].copy_from_slice(&route.tag(run.map_or(0, Mtu::code), self.is_streaming));
        if self.is_streaming {
            self.producer.prepare_for_more();
        }
        // Headers that their own opcode does not fit cannot be sent, which to the receiver is a lost packet.
        let Ok(headers_length) = headers.emit(&mut head[TAG..]) else { return Ok(()) };
        self.producer.push(&head[..TAG + headers_length], length, fill)?;
        if headers.bth.opcode.0 == ACK {
            self.producer.prepare_for_one();
        }
        Ok(())
    }

    /// Goes on in a copy of the ring, and returns what its receiver needs.
    ///
    /// The original stays as it is for a receiver that was stopped in the middle of a record.
    pub fn move_to_copy(&mut self) -> io::Result<(OwnedFd, Routes)> {
        let mut routes: Vec<_> = self.routes.iter().collect();
        routes.sort_unstable_by_key(|(_, number)| number.0);
        let routes = routes.into_iter().map(|(&route, _)| route).collect();
        Ok((self.producer.move_to_copy()?, routes))
    }

    /// Whether the receiver has stopped, so that it is no use to wait for room.
    pub fn is_abandoned(&self) -> bool {
        self.stall.has_given_up(&self.producer)
    }

    /// The packets that were sent, if the receiver has read none.
    pub fn take_back(self) -> Option<RxRing> {
        Some(RxRing::new(self.peer, self.producer.take_back()?, self.doorbell))
    }

    /// Wakes the receiver if it sleeps with records unread.
    pub fn wake_if_behind(&mut self) {
        if self.doorbell.needs_waking() && self.producer.is_unread() {
            self.doorbell.wake();
        }
    }

    /// Whether a missing answer may only mean that the receiver has not run.
    ///
    /// Under steady traffic a ring is never all answered. So once the receiver has taken all that was in it at one
    /// timeout, the next timeout counts, unless its answers wait for a path. `awaited` remembers how much that was.
    pub fn is_slow(&self, awaited: &mut Option<u32>) -> bool {
        self.is_slow_with(0, awaited)
    }

    /// The same, with `queued` more records waiting for room.
    pub fn is_slow_with(&self, queued: u32, awaited: &mut Option<u32>) -> bool {
        let caught_up = awaited
            .is_some_and(|awaited| self.producer.consumed().wrapping_sub(awaited) as i32 > 0);
        if caught_up && !self.producer.is_held_up() || queued == 0 && self.producer.is_answered() {
            *awaited = None;
            return false;
        }
        awaited.get_or_insert(self.producer.produced().wrapping_add(queued));
        true
    }
}

/// The receiving end.
#[derive(Debug)]
pub struct RxRing {
    pub peer: Peer,
    pub consumer: Consumer,
    pub doorbell: PeerDoorbell,
    /// What the sender said with its last record.
    pub is_streaming: bool,
    /// Revokes the sender's leases before their pages move. It is made with the first lease.
    pub page_changes: OnceCell<Subscription>,
    routes: Routes,
    /// What the ring was last told of our answers. With many peers, looking there would cost a cache miss for each.
    answered: Option<u32>,
}

impl RxRing {
    pub fn open(peer: Peer, ring: OwnedFd, doorbell: PeerDoorbell) -> io::Result<Self> {
        Ok(Self::new(peer, Consumer::open(ring)?, doorbell))
    }

    pub fn new(peer: Peer, consumer: Consumer, doorbell: PeerDoorbell) -> Self {
        let (page_changes, routes) = Default::default();
        Self { peer, consumer, doorbell, is_streaming: false, page_changes, routes, answered: None }
    }

    /// Takes the place of a receiver that has stopped, in a [copy](TxRing::move_to_copy) of its ring.
    #[must_use]
    pub fn resumed(mut self, routes: Routes) -> Self {
        self.consumer.start_after_released();
        self.routes = routes;
        self
    }

    /// Goes on in a [copy](TxRing::move_to_copy) of the ring, which has no leases.
    pub fn move_to(&mut self, file: OwnedFd) -> io::Result<()> {
        self.page_changes.take();
        self.answered = None;
        self.consumer.move_to(file)
    }

    pub fn bookmark(&self) -> Bookmark {
        Bookmark { cursor: self.consumer.cursor(), routes: self.routes.clone() }
    }

    pub fn skip_to(&mut self, Bookmark { cursor, routes }: Bookmark) {
        if self.consumer.skip_to(cursor) {
            self.routes = routes;
        }
    }

    #[inline(always)]
    pub fn position(&self) -> Position {
        Position { source: self.peer.source(), count: self.consumer.taken() }
    }

    /// Its position once it has taken the next record.
    #[inline(always)]
    pub fn next_position(&self) -> Position {
        Position { count: self.consumer.taken().wrapping_add(1), ..self.position() }
    }

    /// [Takes](Self::take) one record, and gives its room back.
    pub fn receive(&mut self, handle: impl FnOnce(Arrival<'_>, Source<'_>)) -> io::Result<bool> {
        let is_taken = self.take(handle)?;
        if is_taken {
            self.consumer.release();
        }
        Ok(is_taken)
    }

    /// Takes one record, and says whether there was one. After an error the ring is useless.
    #[inline(always)]
    pub fn take(&mut self, handle: impl FnOnce(Arrival<'_>, Source<'_>)) -> io::Result<bool> {
        let Self { routes, is_streaming, .. } = self;
        let popped = self.consumer.take(
            #[inline(always)]
            |head: &[u8], payload: Source<'_>| {
                let (&[kind, streams, low, high], headers) =
                    head.split_first_chunk().ok_or_else(|| invalid("a record has no tag"))?;
                let number = usize::from(u16::from_le_bytes([low, high]));
                if kind == DEFINES_ROUTE {
                    return learn_route(routes, number, payload);
                }
                *is_streaming = streams != 0;
                let (port, route) =
                    routes.get(number).ok_or_else(|| invalid("a record names an unknown route"))?;
                let (port, length) = (*port, payload.len() as u32);
                // Each of the commonest packets gets a copy of `handle` that is compiled for its opcode alone.
                macro_rules! deliver {
                    ($bytes:expr, $run:expr) => {{
                        let (headers, _) = Headers::parse($bytes).map_err(invalid)?;
                        handle(
                            Arrival { port, route, headers: &headers, length, run: $run },
                            payload,
                        )
                    }};
                }
                match (kind, headers) {
                    (0, &[SEND, ..]) => deliver!(&starting_with::<12>(SEND, headers)?, None),
                    (0, &[ACK, ..]) => deliver!(&starting_with::<16>(ACK, headers)?, None),
                    (0, &[WRITE, ..]) => deliver!(&starting_with::<28>(WRITE, headers)?, None),
                    _ => deliver!(headers, Mtu::from_code(kind)),
                }
                Ok(())
            },
        );
        Ok(popped.map_err(invalid)?.transpose()?.is_some())
    }

    /// Whether records were taken since [`Self::publish_answered`].
    #[inline]
    pub fn owes_answers(&self) -> bool {
        self.answered != Some(self.consumer.taken())
    }

    /// Tells the sender that whatever answers its records so far has been sent.
    #[inline]
    pub fn publish_answered(&mut self) {
        self.answered = Some(self.consumer.taken());
        self.consumer.publish_answered();
    }

    /// Wakes the sender if it waits for room. A barrier must lie between this and the last record taken.
    #[inline]
    pub fn offer_room(&mut self) {
        if self.consumer.producer_wants_room() {
            self.doorbell.wake();
        }
    }
}

/// Headers of `N` bytes, with their opcode as a constant.
#[inline(always)]
fn starting_with<const N: usize>(opcode: u8, headers: &[u8]) -> io::Result<[u8; N]> {
    let mut bytes =
        *headers.first_chunk().ok_or_else(|| invalid("a record's headers are cut short"))?;
    bytes[0] = opcode;
    Ok(bytes)
}

#[cold]
fn learn_route(routes: &mut Routes, number: usize, payload: Source<'_>) -> io::Result<()> {
    let route = postcard::from_bytes(&payload.to_vec()).map_err(invalid)?;
    if number == routes.len() {
        routes.push(route);
    }
    *routes.get_mut(number).ok_or_else(|| invalid("a route's number skips ahead"))? = route;
    Ok(())
}

#[cfg(test)]
mod tests {
    use softib_wire::{Lid, QKey, Qpn};

    use super::*;
    use crate::doorbell::Doorbell;

    fn ring_ends() -> (TxRing, RxRing) {
        let (ring, file) = Producer::create().unwrap();
        let doorbell = || PeerDoorbell::open(Doorbell::create().unwrap().1).unwrap();
        (
            TxRing::new(Peer::Fabric, ring, doorbell()),
            RxRing::open(Peer::Fabric, file, doorbell()).unwrap(),
        )
    }

    fn send(sender: &mut TxRing, number: &mut RouteNumber, route: &Route) {
        assert!(sender.producer.has_room());
        sender.name_route(number, PortId::default(), route);
        let Ok(()) = sender.send(
            *number,
            &Headers::datagram(Qpn::GSI, QKey::GSI, Qpn::GSI),
            None,
            2,
            copying(b"hi"),
        );
    }

    fn arrived(receiver: &mut RxRing) -> Vec<Route> {
        let mut routes = Vec::new();
        while receiver.receive(|arrival, _| routes.push(*arrival.route)).unwrap() {}
        routes
    }

    #[test]
    fn a_route_stays_right_when_its_number_comes_round_again() {
        let (mut sender, mut receiver) = ring_ends();
        let (first, mut first_number) =
            (Route { slid: Lid(9), ..Route::default() }, RouteNumber::default());
        send(&mut sender, &mut first_number, &first);
        assert_eq!(arrived(&mut receiver), [first]);
        for dlid in 0..=u16::MAX {
            let other = Route { dlid: Lid(dlid), ..Route::default() };
            send(&mut sender, &mut RouteNumber::default(), &other);
            assert_eq!(arrived(&mut receiver), [other]);
        }
        send(&mut sender, &mut first_number, &first);
        assert_eq!(arrived(&mut receiver), [first]);
    }

    #[test]
    fn a_receiver_is_slow_until_it_has_answered_or_moved_past_what_was_awaited() {
        let (mut sender, mut receiver) = ring_ends();
        let (mut number, awaited) = (RouteNumber::default(), &mut None);
        send(&mut sender, &mut number, &Route::default());
        assert!(sender.is_slow(awaited) && sender.is_slow(awaited));
        arrived(&mut receiver);
        assert!(sender.is_slow(awaited), "it has taken the packet, but may not have answered");
        send(&mut sender, &mut number, &Route::default());
        arrived(&mut receiver);
        receiver.consumer.publish_held_up(true);
        assert!(sender.is_slow(awaited), "it has no path to answer by");
        receiver.consumer.publish_held_up(false);
        assert!(!sender.is_slow(awaited));
        receiver.consumer.publish_answered();
        assert!(!sender.is_slow(awaited));
    }

    #[test]
    fn a_packet_on_an_unknown_route_is_an_error() {
        let (mut sender, mut receiver) = ring_ends();
        let Ok(()) = sender.producer.push(&RouteNumber(7).tag(0, false), 0, copying(&[]));
        assert_eq!(
            receiver.receive(|_, _| ()).unwrap_err().to_string(),
            "a record names an unknown route"
        );
    }
}
