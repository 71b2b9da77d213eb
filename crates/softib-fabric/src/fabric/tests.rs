use softib_core::device::LinkLayer;
use softib_core::route::{Frame, GlobalRoute, Route};
use softib_transport::split_run;
use softib_wire::packet::{Bth, Headers, Opcode, Operation, Service};
use softib_wire::{Gid, Mtu, Psn, QKey, Qpn};

use super::*;
use crate::event::fabric::MAX_DELAYED;

const NOW: Instant = Instant(0);

/// A process with one block of queue pair numbers.
struct End {
    client: ClientId,
    port: PortId,
    gid: Gid,
    qpn: Qpn,
}

fn three_ends(options: Options) -> (Fabric, [End; 3]) {
    let topology = Topology::star(&["a", "b", "c"], LinkLayer::Roce).unwrap();
    let mut fabric = Fabric::new(&topology, options).unwrap();
    let ends = [0, 1, 2].map(|node| start(&mut fabric, NodeId(node)));
    (fabric, ends)
}

fn start(fabric: &mut Fabric, node: NodeId) -> End {
    let client = fabric.attach(node, "test".into());
    let Ok(Reply::Qpns(qpn)) = fabric.handle_request(NOW, client, Request::ReserveQpns) else {
        panic!()
    };
    let port = fabric.subnet().ports_of(node)[0];
    End { client, port, gid: fabric.subnet().port(port).gids[1], qpn }
}

fn route(from: &End, dgid: Gid) -> Route {
    Route {
        global: Some(GlobalRoute { sgid: from.gid, dgid, ..GlobalRoute::default() }),
        ..Route::default()
    }
}

fn resolve(fabric: &Fabric, from: &End, to: &End) -> Resolution {
    fabric.resolve(from.port, &route(from, to.gid), to.qpn, Mtu::B1024)
}

fn give(fabric: &mut Fabric, rule: &str) {
    let reply = fabric.handle_request(NOW, ClientId::OPERATOR, Request::Fault(rule.into()));
    assert_eq!(reply, Ok(Reply::Fault(Ok(()))));
}

fn send(fabric: &mut Fabric, from: &End, dgid: Gid, qpn: Qpn) {
    let headers = Headers::datagram(qpn, QKey(1), from.qpn);
    fabric.handle_frame_of(
        NOW,
        Some(from.client),
        from.port,
        Frame { route: route(from, dgid), headers, payload: vec![1] },
        None,
    );
}

fn recipients(fabric: &mut Fabric) -> Vec<ClientId> {
    let recipient = |output| match output {
        Output::Deliver { client, .. } => Some(client),
        _ => None,
    };
    std::iter::from_fn(|| fabric.poll_output()).filter_map(recipient).collect()
}

#[test]
fn data_goes_direct_unless_a_rule_must_count_it() {
    let (mut fabric, [a, b, c]) = three_ends(Options::default());
    let direct = |to: &End| Resolution::Direct { client: to.client, port: to.port };
    let relayed = Resolution::Relay { owner: Some(b.client) };
    for rule in ["drop cm.req", "fail ibv_reg_mr", "partition a b"] {
        give(&mut fabric, rule);
    }
    assert_eq!((resolve(&fabric, &a, &b), resolve(&fabric, &a, &c)), (relayed, direct(&c)));

    give(&mut fabric, "heal");
    give(&mut fabric, "drop any count=1");
    let epoch = fabric.epoch();
    assert_eq!(resolve(&fabric, &a, &b), relayed);
    send(&mut fabric, &a, b.gid, b.qpn);
    assert_eq!((recipients(&mut fabric), resolve(&fabric, &a, &b)), (vec![], direct(&b)));
    assert_ne!(fabric.epoch(), epoch);
}

#[test]
fn a_path_is_diverted_only_as_far_as_what_can_touch_it_needs() {
    // The paths from a to b, from b to a and from a to c.
    for (rules, expected) in [
        ("drop data from=b count=1", "direct relay direct"),
        ("delay any by=1ms node=c", "direct direct relay"),
        ("duplicate data link=a:b rate=1%", "relay relay direct"),
        ("drop data to=b rate=1%; corrupt ack from=a", "tapped direct tapped"),
        ("drop data rate=1%; drop write to=c after=5", "tapped tapped relay"),
        ("throttle c to=1Gb/s; drop any from=a", "tapped direct paced"),
        ("throttle a to=1Gb/s; heal", "direct direct direct"),
    ] {
        for capture in [false, true] {
            let (mut fabric, [a, b, c]) = three_ends(Options { capture, ..Options::default() });
            rules.split("; ").for_each(|rule| give(&mut fabric, rule));
            let found =
                [(&a, &b), (&b, &a), (&a, &c)].map(|(from, to)| match resolve(&fabric, from, to) {
                    Resolution::Direct { .. } => "direct",
                    Resolution::Tapped { .. } => "tapped",
                    Resolution::Relay { .. } => "relay",
                    Resolution::Paced { .. } => "paced",
                    Resolution::Network => "network",
                });
            let expected =
                if capture { expected.replace("direct", "tapped") } else { expected.into() };
            assert_eq!(found.join(" "), expected, "{rules}");
        }
    }
}

#[test]
fn senders_get_their_random_streams_in_the_order_of_their_first_packets() {
    let (mut fabric, [a, b, c]) = three_ends(Options::default());
    give(&mut fabric, "drop data rate=1%");
    let streams = [(&c, &a), (&a, &b), (&c, &b)].map(|(from, to)| {
        fabric.tap_orders(from.client, from.port, &route(from, to.gid)).unwrap().stream
    });
    assert_eq!(streams, [1, 2, 1]);
}

#[test]
fn a_slow_path_takes_runs_as_long_as_its_speed_allows_unless_each_packet_must_be_seen() {
    for (rules, capture, expected) in [
        ("throttle b to=8Gb/s", false, 30_000),
        ("throttle b to=8Gb/s; throttle a to=80Mb/s", false, 300),
        ("throttle b to=8Gb/s; drop data rate=1%", false, 0),
        ("throttle b to=8Gb/s", true, 0),
    ] {
        let (mut fabric, [a, b, _]) = three_ends(Options { capture, ..Options::default() });
        rules.split("; ").for_each(|rule| give(&mut fabric, rule));
        let paced = Resolution::Paced { owner: Some(b.client), longest_run: expected };
        assert_eq!(resolve(&fabric, &a, &b), paced, "{rules}");
    }
}

#[test]
fn a_run_takes_the_time_of_its_packets_and_is_split_for_a_rule_that_came_meanwhile() {
    // Returns when the last byte arrives, what the port has counted, and the PSN and the length of each delivery.
    let cross = |is_run: bool, late_rule: Option<&str>| {
        let (mut fabric, [a, b, _]) = three_ends(Options::default());
        give(&mut fabric, "throttle b to=1Gb/s");
        let opcode = Opcode::new(Service::Rc, Operation::SendOnlyWithImmediate);
        let headers =
            Headers { immediate: Some(1), ..Headers::new(Bth::new(opcode, b.qpn, Psn::new(7))) };
        let packets = split_run(&headers, 2501, Mtu::B1024).map(|(it, bytes)| (it, bytes.len()));
        for (headers, length) in if is_run { vec![(headers, 2501)] } else { packets.collect() } {
            let frame = Frame { route: route(&a, b.gid), headers, payload: vec![0; length] };
            fabric.handle_frame_of(
                NOW,
                Some(a.client),
                a.port,
                frame,
                is_run.then_some(Mtu::B1024),
            );
        }
        late_rule.inspect(|rule| give(&mut fabric, rule));
        let (mut end, mut delivered) = (NOW, Vec::new());
        while let Some(time) = fabric.poll_timeout() {
            fabric.handle_timeout(time);
            while let Some(output) = fabric.poll_output() {
                if let Output::Deliver { frame, .. } = output {
                    delivered.push((frame.headers.bth.psn.get(), frame.payload.len()));
                    end = time;
                }
            }
        }
        (end, fabric.subnet().counters(b.port).received.unicast_packets, delivered)
    };
    let (end, counted, singles) = cross(false, None);
    assert_eq!((counted, &singles[..]), (3, &[(7, 1024), (8, 1024), (9, 453)][..]));
    assert_eq!(cross(true, None), (end, 3, vec![(7, 2501)]));
    assert_eq!(cross(true, Some("drop data nth=2")), (end, 3, vec![(7, 1024), (9, 453)]));
}

#[test]
fn a_marked_packet_draws_a_cnp_that_is_captured_and_counted() {
    let (mut fabric, [a, b, _]) = three_ends(Options { capture: true, ..Options::default() });
    give(&mut fabric, "throttle b to=1Mb/s");
    assert_eq!(fabric.status().faults, ["throttle b to=1Mb/s"]);
    for _ in 0..20 {
        send(&mut fabric, &a, b.gid, b.qpn);
    }
    fabric.detach(NOW, a.client);
    while let Some(time) = fabric.poll_timeout() {
        fabric.handle_timeout(time);
    }
    let (mut delivered, mut marked, mut cnps) = (0, 0, 0);
    while let Some(output) = fabric.poll_output() {
        match output {
            Output::Deliver { client, .. } => delivered += u64::from(client == b.client),
            Output::Captured { frame: Frame { route, headers, .. }, .. } => {
                marked += u64::from(route.global.unwrap().traffic_class == 0b11);
                cnps += u64::from(headers.bth.opcode.is_cnp() && headers.bth.dest_qp == a.qpn);
            }
            _ => {}
        }
    }
    let [at_a, at_b] = [a.port, b.port].map(|port| fabric.subnet().counters(port));
    assert_eq!((delivered, marked, cnps), (20, 6, 6));
    assert_eq!((at_b.ecn_marked, at_b.cnps_sent, at_a.cnps_handled), (6, 6, 6));
    assert_eq!(fabric.status().failures, []);
}

#[test]
fn numbers_are_reused_only_after_a_crash() {
    let (mut fabric, [a, b, _]) = three_ends(Options::default());
    fabric.detach(NOW, b.client);
    assert_ne!(start(&mut fabric, NodeId(1)).qpn, b.qpn);
    send(&mut fabric, &a, b.gid, b.qpn);
    assert_eq!(fabric.status().failures, [("no_qp_owner".to_owned(), 1)]);
    give(&mut fabric, "crash b");
    assert_eq!(start(&mut fabric, NodeId(1)).qpn, b.qpn);
}

#[test]
fn each_attached_client_gets_one_copy_of_a_multicast() {
    let (mut fabric, [a, b, c]) = three_ends(Options::default());
    let group = Gid::from("239.0.0.1".parse::<std::net::IpAddr>().unwrap());
    for end in [&a, &b, &b, &c] {
        fabric
            .handle_request(
                NOW,
                end.client,
                Request::AttachMulticast { device: end.port.device, group },
            )
            .unwrap();
    }
    for end in [&b, &c] {
        fabric
            .handle_request(
                NOW,
                end.client,
                Request::DetachMulticast { device: end.port.device, group },
            )
            .unwrap();
    }
    send(&mut fabric, &a, group, Qpn::MULTICAST);
    assert_eq!(recipients(&mut fabric), [a.client, b.client]);
}

#[test]
fn a_delayed_packet_and_a_timed_rule_wait_for_their_time() {
    let (mut fabric, [a, b, _]) = three_ends(Options::default());
    give(&mut fabric, "delay any by=2ms");
    give(&mut fabric, "down b at=3ms");
    send(&mut fabric, &a, b.gid, b.qpn);
    assert_eq!(
        (recipients(&mut fabric), fabric.poll_timeout()),
        (vec![], Some(Instant(2_000_000)))
    );
    fabric.handle_timeout(Instant(2_000_000));
    assert_eq!(recipients(&mut fabric), [b.client]);
    fabric.handle_timeout(Instant(3_000_000));
    assert_eq!(resolve(&fabric, &a, &b), Resolution::Relay { owner: None });
    assert_eq!(fabric.poll_timeout(), None);
}

#[test]
fn a_delay_holds_back_only_so_many_packets() {
    let (mut fabric, [a, b, _]) = three_ends(Options::default());
    give(&mut fabric, "delay any by=1s");
    for _ in 0..MAX_DELAYED + 2 {
        send(&mut fabric, &a, b.gid, b.qpn);
        assert_eq!(recipients(&mut fabric), []);
    }
    assert!(fabric.status().failures.contains(&("too_many_delayed".to_owned(), 2)));
    fabric.handle_timeout(Instant(1_000_000_000));
    assert_eq!(recipients(&mut fabric).len(), MAX_DELAYED);
}

#[test]
fn a_rule_for_calls_on_a_later_port_is_refused_since_it_could_never_hit() {
    let text = b"version = 1\nnode = [{ name = 'a', device = [{ port = [{}, {}] }] }]";
    let mut fabric =
        Fabric::new(&Topology::parse("test", text).unwrap(), Options::default()).unwrap();
    give(&mut fabric, "fail ibv_reg_mr node=a");
    let error = fabric.add_rule("fail ibv_reg_mr node=a/2").unwrap_err();
    assert_eq!(error.cause, "a/2 is only a part of a node, and this acts on a whole one");
}

#[test]
fn healing_delivers_what_a_delay_holds_and_holds_up_nothing_more() {
    let (mut fabric, [a, b, _]) = three_ends(Options::default());
    give(&mut fabric, "delay any by=100s");
    send(&mut fabric, &a, b.gid, b.qpn);
    assert_eq!(recipients(&mut fabric), []);
    give(&mut fabric, "heal");
    send(&mut fabric, &a, b.gid, b.qpn);
    assert_eq!(recipients(&mut fabric), [b.client; 2]);
}

#[test]
fn a_delayed_management_datagram_holds_up_no_data() {
    let (mut fabric, [a, b, _]) = three_ends(Options::default());
    give(&mut fabric, "delay mad by=100s");
    give(&mut fabric, "delay any by=1s");
    send(&mut fabric, &a, b.gid, Qpn::GSI);
    send(&mut fabric, &a, b.gid, b.qpn);
    fabric.handle_timeout(NOW + Duration::from_secs(1));
    assert_eq!(recipients(&mut fabric), [b.client]);
}

#[test]
fn data_stays_behind_the_last_packet_of_a_spent_delay() {
    let (mut fabric, [a, b, _]) = three_ends(Options::default());
    give(&mut fabric, "delay data by=1s count=1");
    for _ in 0..2 {
        send(&mut fabric, &a, b.gid, b.qpn);
    }
    assert_eq!(recipients(&mut fabric), []);
    assert_eq!(resolve(&fabric, &a, &b), Resolution::Relay { owner: Some(b.client) });
    fabric.handle_timeout(NOW + Duration::from_secs(1));
    assert_eq!(recipients(&mut fabric), [b.client; 2]);
    assert_eq!(resolve(&fabric, &a, &b), Resolution::Direct { client: b.client, port: b.port });
}

#[test]
fn a_crash_loses_what_its_node_has_queued_for_a_slow_link() {
    let (mut fabric, [a, b, c]) = three_ends(Options::default());
    give(&mut fabric, "throttle b to=1Mb/s");
    give(&mut fabric, "crash a after=3");
    for _ in 0..10 {
        send(&mut fabric, &a, b.gid, b.qpn);
        send(&mut fabric, &c, b.gid, b.qpn);
    }
    fabric.handle_timeout(NOW + Duration::from_secs(1));
    assert_eq!(recipients(&mut fabric), [b.client; 3 + 10]);
}
