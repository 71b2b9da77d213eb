//! Any packets that programs hand to the fabric, under a capture and every kind of rule.
//!
//! The fabric may lose, delay or repeat a packet, but what a program gets is what some program sent.

use serde::{Deserialize, Serialize};
use softib_core::device::{LinkLayer, NodeId, Port, PortId};
use softib_core::id::ClientId;
use softib_core::route::{Frame, GlobalRoute, Route};
use softib_core::time::Instant;
use softib_fabric::fabric::{Fabric, Options, Output, Reply, Request};
use softib_subnet::topology::Topology;
use softib_wire::packet::Headers;
use softib_wire::{Gid, Mtu, QKey, Qpn};

use crate::reach::mark;
use crate::seeds::{self, Seeds};

const RULES: [&str; 16] = [
    "drop data rate=50%",
    "drop any nth=2",
    "corrupt data count=2",
    "duplicate any",
    "delay any by=1ms jitter=1ms",
    "reorder data",
    "partition a b",
    "partition a b after=2",
    "down b after=1",
    "crash b after=1",
    "remove b after=1",
    "add b",
    "throttle a to=1Mb/s",
    "throttle b to=1Gb/s",
    "trace",
    "heal",
];

#[derive(Serialize, Deserialize)]
enum Step {
    /// As from a ring, the headers are bytes.
    Send {
        from: PortId,
        route: Route,
        headers: [[u8; 26]; 2],
        length: u16,
        copies: u8,
    },
    /// What an adapter asks before it sends, and tells afterwards.
    Bypass {
        from: PortId,
        route: Route,
        qpn: Qpn,
        packets: u64,
        bytes: u64,
    },
    Rule(u8),
    Join {
        host: bool,
        group: Gid,
    },
    Detach {
        host: bool,
    },
    Wait {
        doublings: u8,
    },
}

struct Scene {
    fabric: Fabric,
    ports: [Port; 2],
    clients: [ClientId; 2],
    /// The second host's first.
    qpn: Qpn,
}

fn scene(choice: u8) -> Scene {
    let link = if choice % 2 == 1 { LinkLayer::Roce } else { LinkLayer::InfiniBand };
    let options = Options { capture: choice & 2 != 0, ..Options::default() };
    let mut fabric = Fabric::new(&Topology::star(&["a", "b"], link).unwrap(), options).unwrap();
    let clients = [0, 1].map(|node| fabric.attach(NodeId(node), "fuzz".into()));
    let ports = [0, 1].map(|node| fabric.subnet().node(NodeId(node)).devices[0].ports[0].clone());
    let blocks = clients.map(|it| fabric.handle_request(Instant(0), it, Request::ReserveQpns));
    let [_, Ok(Reply::Qpns(qpn))] = blocks else { unreachable!() };
    Scene { fabric, ports, clients, qpn }
}

pub fn run(bytes: &[u8]) {
    let Some((&choice, script)) = bytes.split_first() else { return };
    let Scene { mut fabric, ports, clients, .. } = scene(choice);
    let (mut now, mut sent) = (Instant(0), Vec::new());
    for step in crate::steps(script) {
        match step {
            Step::Send { from, route, headers, length, copies } => {
                let Ok((headers, _)) = Headers::parse(headers.as_flattened()) else { continue };
                let payload = vec![sent.len() as u8; usize::from(length % 8192)];
                let frame = Frame { route, headers, payload };
                (0..=copies % 16).for_each(|_| fabric.handle_frame(now, from, frame.clone()));
                sent.push(frame);
            }
            Step::Bypass { from, route, qpn, packets, bytes } => {
                fabric.resolve(from, &route, qpn, Mtu::B4096);
                fabric.count_direct(from, &route, packets, bytes);
            }
            Step::Rule(index) => {
                let rule = Request::Fault(RULES[usize::from(index) % RULES.len()].into());
                let answer = fabric.handle_request(now, clients[0], rule);
                assert!(!matches!(answer, Ok(Reply::Fault(Err(_)))), "{answer:?}");
            }
            Step::Join { host, group } => {
                let (client, device) =
                    (clients[usize::from(host)], ports[usize::from(host)].id.device);
                let _ =
                    fabric.handle_request(now, client, Request::AttachMulticast { device, group });
            }
            Step::Detach { host } => fabric.detach(now, clients[usize::from(host)]),
            Step::Wait { doublings } => {
                now = crate::later(now, doublings);
                fabric.handle_timeout(now);
            }
        }
        crate::drain(&mut fabric).into_iter().for_each(|output| check(output, &sent));
    }
}

fn check(output: Output, sent: &[Frame]) {
    match output {
        // The fabric's agents and its congestion control send packets of their own.
        Output::Deliver { frame, .. } if frame.payload.len() > 256 => {
            mark(if frame.route.is_multicast() { "multicast" } else { "delivered" });
            let is_it = |it: &Frame| {
                it.payload == frame.payload && it.headers.bth.psn == frame.headers.bth.psn
            };
            assert!(sent.iter().any(is_it), "{frame:?}");
        }
        Output::Captured { .. } => mark("captured"),
        Output::Kill { .. } => mark("crashed"),
        _ => {}
    }
}

pub fn seeds() -> Seeds {
    let mut all = Vec::new();
    for choice in 0..4 {
        let Scene { ports: [a, b], qpn, .. } = scene(choice);
        let group: Gid = "ff12::1".parse::<std::net::IpAddr>().unwrap().into();
        let route = |dgid| {
            let route = crate::route(&a, &b);
            Route { global: route.global.map(|global| GlobalRoute { dgid, ..global }), ..route }
        };
        let send = |dgid, to, opcode| {
            let mut headers = [[0; 26]; 2];
            Headers::datagram(to, QKey::GSI, qpn).emit(headers.as_flattened_mut()).unwrap();
            headers[0][0] = opcode;
            let length = if to == Qpn::GSI { 256 } else { 1024 };
            Step::Send { from: a.id, route: route(dgid), headers, length, copies: 4 }
        };
        let (rc_send, ud_send) = (0x04, 0x64);
        for rule in 0..RULES.len() as u8 {
            let steps = [
                Step::Join { host: true, group },
                Step::Rule(rule),
                Step::Bypass { from: a.id, route: route(b.gids[0]), qpn, packets: 1, bytes: 1 },
                send(b.gids[0], qpn, rc_send),
                send(b.gids[0], Qpn::GSI, ud_send),
                send(group, Qpn::MULTICAST, ud_send),
                Step::Wait { doublings: 17 },
                Step::Detach { host: true },
                send(b.gids[0], qpn, ud_send),
            ];
            all.push([vec![choice], seeds::script(&steps)].concat());
        }
    }
    all
}
