use std::collections::BTreeSet;

use softib_core::device::{LinkLayer, NodeId};
use softib_core::route::GlobalRoute;
use softib_subnet::subnet::Manager;
use softib_subnet::topology::Topology;
use softib_wire::packet::{Opcode, Operation, Service};
use softib_wire::{Lid, Psn};

use super::*;

const MILLISECOND: Duration = Duration::from_millis(1);

/// Links between nodes that each have one port, and senders that send whenever they are not paused.
struct Rig {
    subnet: Subnet,
    links: Links,
    now: Instant,
    paused: BTreeSet<(ClientId, FlowId)>,
    next_psn: Psn,
    crossed: Vec<(Instant, PortId, Frame, Option<Congestion>)>,
    events: Vec<Event>,
}

/// From one node to another, with payloads of this length.
type Stream = (u32, u32, usize);

impl Rig {
    fn new(topology: &Topology) -> Self {
        let (paused, crossed, events) = Default::default();
        let (subnet, links) =
            (Subnet::new(topology, Manager::BuiltIn), Links::new(topology.timings.clone()));
        Self { subnet, links, now: Instant(0), paused, next_psn: Psn::new(0), crossed, events }
    }

    fn star(link_layer: LinkLayer) -> Self {
        Self::new(&Topology::star(&["a", "b", "c", "d", "e", "f"], link_layer).unwrap())
    }

    fn port(&self, node: u32) -> PortId {
        self.subnet.ports_of(NodeId(node))[0]
    }

    fn throttle(&mut self, node: u32, to: &str) {
        let port = self.port(node);
        for end in [port].into_iter().chain(self.subnet.peer(port)) {
            self.links.settings.throttle(end, to.parse().unwrap(), "");
        }
        self.links.reroute(self.now, &self.subnet);
        self.collect();
    }

    fn route(&self, from: u32, to: u32) -> Route {
        let [from, to] = [from, to].map(|node| self.subnet.port(self.port(node)));
        let global = GlobalRoute { sgid: from.gids[1], dgid: to.gids[1], ..GlobalRoute::default() };
        let global = (to.lid == Lid(0)).then_some(global);
        Route { slid: from.lid, dlid: to.lid, global, ..Route::default() }
    }

    /// Its destination queue pair is 0x100 plus the node's number. Says whether slow links took it.
    fn send(&mut self, (from, to, length): Stream, operation: Operation) -> bool {
        let bth =
            Bth::new(Opcode::new(Service::Uc, operation), Qpn::new(0x100 + to), self.next_psn);
        self.next_psn = self.next_psn.plus(1);
        let frame = Frame {
            route: self.route(from, to),
            headers: Headers::new(bth),
            payload: vec![0; length],
        };
        let sender = (Some(ClientId(from)), self.port(from));
        let is_taken = self.links.admit(self.now, sender, (frame, None), &self.subnet).is_none();
        self.collect();
        is_taken
    }

    fn collect(&mut self) {
        while let Some(output) = self.links.poll_output() {
            match output {
                Output::Crossed { from, frame, congestion, .. } => {
                    self.crossed.push((self.now, from, frame, congestion))
                }
                Output::Pause { client, flow, is_paused: true } => {
                    assert!(self.paused.insert((client, flow)))
                }
                Output::Pause { client, flow, .. } => assert!(self.paused.remove(&(client, flow))),
                Output::Event(event) => self.events.push(event),
            }
        }
    }

    fn advance(&mut self, by: Duration) {
        self.now = self.now + by;
        self.links.run(self.now, &mut self.subnet);
        self.collect();
    }

    fn drain(&mut self) {
        while let Some(next) = self.links.poll_timeout() {
            self.advance(next - self.now);
        }
        assert!(self.links.flows.is_empty() && self.links.held == 0 && self.paused.is_empty());
    }

    /// The megabits a second that each stream gets in 20 ms, though the driver comes only once a millisecond.
    fn rates<const N: usize>(&mut self, streams: [Stream; N]) -> [u64; N] {
        for round in 0..25 {
            if round == 5 {
                self.crossed.clear();
            }
            for stream @ (from, to, _) in streams {
                let flow = FlowId::new(self.port(from), &self.route(from, to));
                while !self.paused.contains(&(ClientId(from), flow)) {
                    assert!(self.send(stream, Operation::SendOnly));
                }
            }
            self.advance(MILLISECOND);
        }
        streams.map(|(from, to, _)| {
            let is_its = |port, frame: &Frame| {
                port == self.port(from) && frame.route == self.route(from, to)
            };
            let frames = self.crossed.iter().filter(|(_, port, frame, _)| is_its(*port, frame));
            frames.map(|(_, _, frame, _)| u64::from(wire_bytes(frame, None)) * 8).sum::<u64>()
                / 20_000
        })
    }
}

#[track_caller]
fn assert_near<const N: usize>(found: [u64; N], expected: [u64; N]) {
    let is_near = found
        .iter()
        .zip(expected)
        .all(|(found, expected)| found.abs_diff(expected) <= expected / 50);
    assert!(is_near, "{found:?} is not within 2% of {expected:?}");
}

#[test]
fn a_link_carries_its_bandwidth_in_each_direction() {
    for link_layer in [LinkLayer::InfiniBand, LinkLayer::Roce] {
        for (text, megabits) in [("100Mb/s", 100), ("10Gb/s", 10_000)] {
            let mut rig = Rig::star(link_layer);
            rig.throttle(0, text);
            assert_near(rig.rates([(0, 1, 4096), (2, 0, 4096)]), [megabits; 2]);
            assert!(!rig.send((1, 2, 4096), Operation::SendOnly));
            rig.drain();
        }
    }
}

#[test]
fn flows_share_a_bottleneck_by_bytes_and_leave_what_they_cannot_use() {
    for link_layer in [LinkLayer::InfiniBand, LinkLayer::Roce] {
        let mut rig = Rig::star(link_layer);
        rig.throttle(0, "1Gb/s");
        let incast = [(1, 0, 4096), (2, 0, 4096), (3, 0, 1024), (4, 0, 256)];
        assert_near(rig.rates(incast), [250; 4]);
        rig.drain();
        rig.throttle(4, "100Mb/s");
        assert_near(rig.rates(incast), [300, 300, 300, 100]);
    }
}

#[test]
fn a_slow_destination_holds_up_no_other_of_the_same_sender() {
    let mut rig = Rig::star(LinkLayer::InfiniBand);
    rig.throttle(0, "2Gb/s");
    rig.throttle(1, "100Mb/s");
    assert_near(rig.rates([(0, 1, 1024), (0, 2, 4096)]), [100, 1900]);
}

#[test]
fn the_wait_is_counted_at_the_bottleneck_and_at_the_source() {
    let mut rig = Rig::star(LinkLayer::InfiniBand);
    rig.throttle(0, "1Gb/s");
    rig.rates([(1, 0, 4096), (2, 0, 4096)]);
    let ports = [rig.subnet.peer(rig.port(0)).unwrap(), rig.port(1), rig.port(0), rig.port(3)];
    assert_near(
        ports.map(|port| rig.subnet.counters(port).transmit_wait.as_micros() as u64),
        [25_000, 25_000, 0, 0],
    );
}

#[test]
fn a_packet_takes_the_time_of_each_link_that_the_topology_slows() {
    let text = "version = 1
        switch = [{ name = 's' }]
        network = [{ name = 'lan', bandwidth = '8Gb/s', latency = '1.5ms' }]
        node = [{ name = 'a' }, { name = 'b' }, { name = 'c', network = 'lan' }, { name = 'd', network = 'lan' }]
        link = [{ ends = ['a', 's'], bandwidth = '1Gb/s', latency = '5us' }, { ends = ['b', 's'], latency = '2us' }]";
    let mut rig = Rig::new(&Topology::parse("test", text.as_bytes()).unwrap());
    // A throttle above the topology's bandwidth changes nothing.
    rig.throttle(0, "2Gb/s");
    let (native, roce) = (8 * 1026, 1062);
    for ((from, to), nanoseconds) in [
        ((0, 1), native + 7000),
        ((1, 0), native + 7000),
        ((0, 0), native),
        ((2, 3), 2 * roce + 1_500_000),
    ] {
        let start = rig.now;
        rig.send((from, to, 1000), Operation::SendOnly);
        rig.drain();
        assert_eq!(rig.now - start, Duration::from_nanos(nanoseconds), "from {from} to {to}");
    }
    for (wrong, cause) in
        [("1Gb/s", "test:5: \"1\" is not a bandwidth"), ("1.5ms", "test:3: \"1\" is not a latency")]
    {
        let error =
            Topology::parse("test", text.replace(wrong, "1").as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with(cause), "{error}");
    }
}

#[test]
fn only_a_standing_queue_on_roce_marks_packets() {
    let marks = |link_layer, packets| {
        let mut rig = Rig::star(link_layer);
        rig.throttle(0, "1Gb/s");
        for _ in 0..packets {
            rig.send((1, 0, 4096), Operation::SendOnly);
        }
        rig.drain();
        let marks: Vec<_> = rig.crossed.iter().filter_map(|(.., congestion)| *congestion).collect();
        (marks.len(), marks.iter().filter(|mark| mark.needs_cnp).count())
    };
    // The first 91 leave within 3 ms, and the last 8 find the queue nearly gone. One takes 33 us.
    assert_eq!(marks(LinkLayer::Roce, 199), (100, 50));
    assert_eq!(marks(LinkLayer::Roce, 90), (0, 0));
    assert_eq!(marks(LinkLayer::InfiniBand, 199), (0, 0));
}

#[test]
fn packets_stay_in_order_while_throttles_come_and_go() {
    let mut rig = Rig::star(LinkLayer::InfiniBand);
    for (node, to) in [(0, "10Mb/s"), (1, "1Mb/s"), (0, "1Gb/s")] {
        rig.throttle(node, to);
        for length in 0..50 {
            rig.send((0, 1, length * 80), Operation::SendOnly);
        }
        rig.advance(5 * MILLISECOND);
    }
    assert!(!rig.paused.is_empty());
    rig.links.settings.lift_throttles();
    rig.links.reroute(rig.now, &rig.subnet);
    rig.collect();
    assert!(rig.crossed.iter().map(|(_, _, frame, _)| frame.headers.bth.psn.get()).eq(0..150));
    rig.drain();
}

#[test]
fn a_sender_that_does_not_pause_cannot_fill_the_memory() {
    let mut rig = Rig::star(LinkLayer::InfiniBand);
    rig.throttle(0, "1kb/s");
    for _ in 0..17_000 {
        rig.send((0, 1, 4096), Operation::SendOnly);
    }
    assert!(rig.links.held * 4096 <= 64 << 20 && rig.links.held + rig.events.len() == 17_000);
    assert_eq!(rig.events[0].kind(), "link_queue_full");
}

#[test]
fn the_machine_is_blamed_once_and_only_for_gaps_that_programs_did_not_choose() {
    // Each burst takes the link 1 ms. The driver comes for its end `late`, and the next follows after a `pause`.
    let percents = |operation, late: Duration, pause| {
        let mut rig = Rig::star(LinkLayer::InfiniBand);
        rig.links.is_real_time = true;
        rig.throttle(0, "160Mb/s");
        for _ in 0..100 {
            for _ in 0..20 {
                rig.send((0, 1, 972), operation);
            }
            rig.advance(MILLISECOND + late);
            rig.advance(pause);
        }
        let percent = |event: &Event| match event {
            Event::MachineTooSlow { port, percent, .. } if port == "a/softib0/1" => *percent,
            other => panic!("{other}"),
        };
        rig.events.iter().map(percent).collect::<Vec<_>>()
    };
    assert_eq!(percents(Operation::SendOnly, 3 * MILLISECOND, Duration::ZERO), [24]);
    assert_eq!(percents(Operation::SendMiddle, Duration::ZERO, 3 * MILLISECOND), [24]);
    assert_eq!(percents(Operation::SendOnly, Duration::ZERO, 3 * MILLISECOND), []);
    assert_eq!(percents(Operation::SendMiddle, Duration::ZERO, Duration::ZERO), []);
}
