//! Two connection managers and the wire between them.

mod alternate;
mod diagram;
mod ending;
mod handshake;
mod listening;
mod lookup;
mod model;

use std::collections::VecDeque;

use softib_core::device::{Device, DeviceId, Limits, LinkLayer, NodeId, Port, PortId};
use softib_core::errno::Errno;
use softib_core::route::Frame;
use softib_core::time::{Duration, Instant};
use softib_subnet::subnet::{self, Subnet};
use softib_subnet::topology::Topology;
use softib_transport::{QpAttributes, QpState};
use softib_wire::cm::{Datagram, Failover, Kind, Message};
use softib_wire::{Gid, Guid, Lid, Mtu, PKey, Psn, Qpn, ServiceId};

use super::*;

const SERVICE: ServiceId = ServiceId(0x1234);
const CLIENT: usize = 0;
const SERVER: usize = 1;

fn lid(side: usize, port: u8) -> Lid {
    Lid(10 * (side as u16 + 1) + u16::from(port))
}

fn gid(side: usize, port: u8) -> Gid {
    Gid::new(Gid::DEFAULT_PREFIX, Guid(lid(side, port).0.into()))
}

/// An adapter with two ports. The server's has the greater GUID.
fn device(side: usize, link_layer: LinkLayer) -> Device {
    let id = DeviceId(side as u32);
    let subnet =
        Subnet::new(&Topology::single(LinkLayer::InfiniBand, Vec::new()), subnet::Manager::BuiltIn);
    let active = subnet.port(subnet.ports_of(NodeId(0))[0]);
    let port = |number| Port {
        id: PortId { device: id, number },
        guid: gid(side, number).guid(),
        link_layer,
        lid: if link_layer == LinkLayer::Roce { Lid(0) } else { lid(side, number) },
        gids: vec![gid(side, number)],
        pkeys: vec![PKey(0x8001 + side as u16), PKey::DEFAULT],
        ..active.clone()
    };
    Device {
        id,
        name: "softib0".into(),
        description: String::new(),
        node_guid: Guid(0x100 + side as u64),
        system_image_guid: Guid(0),
        vendor_id: 0,
        part_id: 0,
        model: Default::default(),
        limits: Limits::default(),
        index: 0,
        removed: false,
        ports: vec![port(1), port(2)],
    }
}

/// From `side` to the other, between their ports of that number.
fn path(side: usize, port: u8) -> Path {
    Path {
        sgid: gid(side, port),
        dgid: gid(1 - side, port),
        slid: lid(side, port),
        dlid: lid(1 - side, port),
        mtu: Mtu::B2048,
        packet_life: 16,
        ..Path::default()
    }
}

/// Every number differs between the sides, and between one side's queue pairs.
fn offer(side: usize, index: u32) -> Offer {
    let n = side as u8;
    Offer {
        qpn: Qpn::new(0x100 * (side as u32 + 1) + index),
        starting_psn: Psn::new(0x1000 * (side as u32 + 1) + index),
        responder_resources: 4 - 2 * n,
        initiator_depth: 2 + 2 * n,
        rnr_retry_count: 5 + n,
        ..Offer::default()
    }
}

fn request(side: usize) -> Connect {
    Connect { retry_count: 3, ..Connect::new(SERVICE, path(side, 1), offer(side, 0)) }
}

fn accept(offer: Offer) -> Call {
    Call::Accept { offer, failover: Failover::ACCEPTED }
}

const READY: Call = Call::ReadyToUse { private_data: Vec::new() };
const DISCONNECT: Call = Call::Disconnect { private_data: Vec::new() };
const CONFIRM: Call = Call::ConfirmDisconnect { private_data: Vec::new() };

fn acknowledge(service_timeout: u8, only_if_repeated: bool) -> Call {
    Call::Acknowledge { service_timeout, only_if_repeated, private_data: Vec::new() }
}

fn message_in(frame: &Frame) -> Message {
    Datagram::parse(&frame.payload).unwrap().message
}

/// The port of `side` that `frame` is addressed to.
fn arrival_port(side: usize, frame: &Frame) -> PortId {
    let is_second = frame.route.dlid == lid(side, 2)
        || frame.route.global.is_some_and(|global| global.dgid == gid(side, 2));
    PortId { device: DeviceId(side as u32), number: 1 + u8::from(is_second) }
}

fn name_of(indication: &IndicationKind) -> String {
    format!("{indication:?}").chars().take_while(char::is_ascii_alphabetic).collect()
}

fn padded(data: &[u8], length: usize) -> Vec<u8> {
    data.iter().copied().chain(std::iter::repeat(0)).take(length).collect()
}

struct Pair {
    now: Instant,
    managers: [Manager; 2],
    /// Each side's latest ID: the last that it made, or was told of.
    ids: [Id; 2],
    told: [VecDeque<IndicationKind>; 2],
    events: Vec<Event>,
    /// Every frame so far, lost or not, with its sender.
    wire: Vec<(usize, Frame)>,
    /// The next message of each of these kinds is lost.
    lose: Vec<Kind>,
}

impl Pair {
    fn on(link: LinkLayer) -> Self {
        let mut managers =
            [CLIENT, SERVER].map(|side| Manager::new(device(side, link), 0x5000 << side));
        Self {
            now: Instant(0),
            ids: managers.each_mut().map(Manager::create),
            managers,
            told: Default::default(),
            events: Vec::new(),
            wire: Vec::new(),
            lose: Vec::new(),
        }
    }

    fn new() -> Self {
        Self::on(LinkLayer::InfiniBand)
    }

    fn listen(mut self) -> Self {
        self.call(SERVER, Call::Listen(Listen::new(SERVICE)));
        self
    }

    fn listening() -> Self {
        Self::new().listen()
    }

    fn connect(&mut self, connect: Connect) {
        self.call(CLIENT, Call::Connect(Box::new(connect)));
    }

    /// Makes the connection, and forgets what was said on the way.
    fn establish(mut self, connect: Connect) -> Self {
        self.connect(connect);
        self.call(SERVER, accept(offer(SERVER, 0)));
        self.call(CLIENT, READY);
        assert_eq!(self.states(), [State::Established; 2]);
        (self.told, self.wire) = Default::default();
        self
    }

    fn established() -> Self {
        Self::listening().establish(request(CLIENT))
    }

    fn fresh_id(&mut self, side: usize) {
        self.ids[side] = self.managers[side].create();
    }

    /// Makes a call, but leaves what it sends unsent.
    fn try_call(&mut self, side: usize, call: Call) -> Result<(), Errno> {
        self.managers[side].call(self.now, self.ids[side], call)
    }

    #[track_caller]
    fn call(&mut self, side: usize, call: Call) {
        let result = self.try_call(side, call);
        self.deliver();
        assert_eq!(result, Ok(()), "{:?}", self.events.last());
    }

    fn destroy(&mut self, side: usize) {
        self.managers[side].destroy(self.now, self.ids[side]);
        self.deliver();
    }

    fn inject(&mut self, to: usize, frame: &Frame) {
        self.managers[to].handle_frame(self.now, arrival_port(to, frame), frame);
    }

    /// Delivers again the frame that was sent at `index`, changed by `change`.
    fn replay(&mut self, index: usize, change: impl FnOnce(&mut Datagram)) {
        let (from, mut frame) = self.wire[index].clone();
        let mut datagram = Datagram::parse(&frame.payload).unwrap();
        change(&mut datagram);
        frame.payload = datagram.to_bytes().unwrap().to_vec();
        self.inject(1 - from, &frame);
        self.deliver();
    }

    fn deliver(&mut self) {
        while let Some((from, (_, frame))) = [CLIENT, SERVER]
            .into_iter()
            .find_map(|side| Some((side, self.managers[side].poll_transmit()?)))
        {
            match self.lose.iter().position(|&kind| kind == message_in(&frame).kind()) {
                Some(index) => drop(self.lose.remove(index)),
                None => self.inject(1 - from, &frame),
            }
            self.wire.push((from, frame));
        }
        for (side, manager) in self.managers.iter_mut().enumerate() {
            self.events.extend(std::iter::from_fn(|| manager.poll_event()));
            while let Some(Indication { id, kind }) = manager.poll_indication() {
                self.ids[side] = id;
                self.told[side].push_back(kind);
            }
        }
    }

    /// Lets the next timer run out, and returns how long that took.
    fn wait(&mut self) -> Option<Duration> {
        let deadline = self.managers.iter().filter_map(Manager::poll_timeout).min()?;
        let waited = deadline - std::mem::replace(&mut self.now, deadline);
        for manager in &mut self.managers {
            manager.handle_timeout(deadline);
        }
        self.deliver();
        Some(waited)
    }

    fn run_until_idle(&mut self) -> Duration {
        let waited = std::iter::from_fn(|| self.wait()).take(10_000).sum();
        assert_eq!(self.wait(), None, "the timers never stop");
        waited
    }

    fn sent(&self) -> Vec<Kind> {
        self.wire.iter().map(|(_, frame)| message_in(frame).kind()).collect()
    }

    fn last_message(&self) -> Message {
        message_in(&self.wire.last().unwrap().1)
    }

    fn told(&self, side: usize) -> Vec<String> {
        self.told[side].iter().map(name_of).collect()
    }

    fn last_told(&self, side: usize) -> &IndicationKind {
        self.told[side].back().unwrap()
    }

    fn summary(&self, side: usize) -> Summary {
        self.managers[side].summary(self.ids[side]).unwrap()
    }

    fn states(&self) -> [State; 2] {
        [CLIENT, SERVER].map(|side| self.summary(side).state)
    }

    fn attributes(&mut self, side: usize, state: QpState) -> QpAttributes {
        self.managers[side].qp_attributes(self.ids[side], state).unwrap()
    }

    /// The text of each failure so far.
    fn complaints(&self) -> Vec<String> {
        self.events.iter().filter(|event| event.is_failure()).map(Event::to_string).collect()
    }
}
