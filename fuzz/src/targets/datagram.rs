//! Datagrams from a real network: through a loopback socket, the ICRC's check, and a listening node.

use std::net::{IpAddr, Ipv4Addr};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};
use softib_cm::rdma_cm;
use softib_core::device::{InterfaceAddress, NodeId};
use softib_core::id::{ClientId, FileId};
use softib_core::time::Instant;
use softib_fabric::fabric::{Fabric, FileKind, Options, Output, Reply, Request};
use softib_ipc::channel::Wait;
use softib_ipc::network::Inbox;
use softib_os::udp::{Marks, Socket};
use softib_subnet::topology::Topology;
use softib_wire::cm::PortSpace;
use softib_wire::mad::{self, Class};
use softib_wire::packet::{Headers, Icrc};
use softib_wire::{Mtu, QKey, Qpn};

use crate::reach::mark;
use crate::seeds::{self, Seeds};

const LOCAL: Ipv4Addr = Ipv4Addr::LOCALHOST;
/// Whom packets count as from, so that the node's answers are for the network. None is sent.
const PEER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
/// Where the recorded clients connect.
const LISTENED_PORT: u16 = 7174;
const GROUP: Ipv4Addr = Ipv4Addr::new(239, 1, 1, 1);
const RULES: [&str; 5] =
    ["duplicate any", "delay any by=1ms", "corrupt any nth=2", "down softib0", "heal"];
const PATIENCE: Timespec = Timespec { tv_sec: 10, tv_nsec: 0 };

#[derive(Serialize, Deserialize)]
enum Step {
    /// With an identification, the bytes get the ICRC that is right for it.
    Send {
        bytes: Vec<u8>,
        id: Option<u16>,
        copies: u8,
    },
    Wait {
        doublings: u8,
    },
    /// From here on, packets count as sent to [`GROUP`], or no longer do. No test may join a real group.
    ToGroup(bool),
    Rule(u8),
}

fn listening_fabric() -> (Fabric, ClientId) {
    let address =
        InterfaceAddress { address: LOCAL.into(), prefix_length: 8, interface: "lo".into() };
    let topology = Topology::external(vec![address], Mtu::B4096);
    let mut fabric = Fabric::new(&topology, Options::default()).unwrap();
    let (client, file) = (fabric.attach(NodeId(0), "fuzz".into()), FileId(0));
    let device = fabric.subnet().node(NodeId(0)).devices[0].id;
    let mut ask = |request| fabric.handle_request(Instant(0), client, request).unwrap();
    ask(Request::ReserveQpns);
    ask(Request::AttachMulticast { device, group: IpAddr::from(GROUP).into() });
    ask(Request::Open { file, kind: FileKind::RdmaCm });
    let mut command = |command| ask(Request::RdmaCm(file, command));
    let create = rdma_cm::Request::Create { uid: 0, space: PortSpace::TCP, kind: None };
    let Reply::RdmaCm(rdma_cm::Reply::Handle(id)) = command(create) else { unreachable!() };
    let any = std::net::SocketAddr::from((Ipv4Addr::UNSPECIFIED, LISTENED_PORT));
    command(rdma_cm::Request::Bind { id, address: any.into(), is_privileged: false });
    command(rdma_cm::Request::Listen { id, backlog: 2 });
    (fabric, client)
}

pub fn run(bytes: &[u8]) {
    let mut inbox = Inbox::new(Socket::receiver((LOCAL, 0).into()).unwrap());
    let to = inbox.socket.address();
    let sender = Socket::sender(to).unwrap();
    let ((mut fabric, client), mut now, mut is_to_group) = (listening_fabric(), Instant(0), false);
    for step in crate::steps(bytes) {
        match step {
            Step::Send { mut bytes, id, copies } => {
                if let Some(id) = id {
                    let length = bytes.len() + Icrc::LEN;
                    let mut icrc = Icrc::for_udp(sender.address(), to, id, length).unwrap();
                    icrc.update(&bytes);
                    bytes.extend(icrc.finish());
                }
                let batch = bytes.repeat(1 + usize::from(copies % 4));
                sender.send(to, Marks::default(), &batch, bytes.len(), Wait::Yes).unwrap();
                poll(&mut [PollFd::new(&inbox.socket, PollFlags::IN)], Some(&PATIENCE)).unwrap();
            }
            Step::Wait { doublings } => {
                now = crate::later(now, doublings);
                fabric.handle_timeout(now);
            }
            Step::ToGroup(is) => is_to_group = is,
            Step::Rule(index) => {
                let rule = Request::Fault(RULES[usize::from(index) % RULES.len()].into());
                assert_eq!(fabric.handle_request(now, client, rule), Ok(Reply::Fault(Ok(()))));
            }
        }
        while let Some(packets) = inbox.receive() {
            for packet in packets {
                match packet {
                    Ok(packet) => {
                        let mut frame = packet.to_frame();
                        let global = frame.route.global.as_mut().unwrap();
                        global.sgid = IpAddr::from(PEER).into();
                        if is_to_group {
                            global.dgid = IpAddr::from(GROUP).into();
                        }
                        fabric.handle_network_frame(now, frame);
                    }
                    Err(event) => fabric.report(now, event),
                }
            }
        }
        for output in crate::drain(&mut fabric) {
            match output {
                Output::Deliver { frame, .. } if frame.route.is_multicast() => mark("multicast"),
                Output::Record { .. } => mark("connection request"),
                Output::Network { .. } => mark("answered"),
                _ => {}
            }
        }
    }
}

/// Makes a recorded REQ one from [`PEER`] to us: in its primary path, and in its IP header.
fn readdress_request(mad: &mut [u8]) {
    const REQ: u16 = 0x10;
    let header = mad::Header::parse(mad).unwrap_or_default();
    if mad.len() == mad::LEN && (header.class, header.attribute) == (Class::COMMUNICATION, REQ) {
        for (address, gid, ip) in [(PEER, 80, 180), (LOCAL, 96, 196)] {
            mad[gid..][..16].copy_from_slice(&address.to_ipv6_mapped().octets());
            mad[ip..][..4].copy_from_slice(&address.octets());
        }
    }
}

/// The first packets of each recording, in their order. Then good and bad ones for a group.
pub fn seeds() -> Seeds {
    let session = |recording: Vec<u8>| {
        let mut steps = Vec::new();
        seeds::for_each_packet(&recording, |packet| {
            let mut headers = [0; Headers::MAX_LEN];
            let length = packet.headers.emit(&mut headers).unwrap();
            let mut payload = packet.payload[..packet.payload.len().min(256)].to_vec();
            readdress_request(&mut payload);
            let mut bytes = [&headers[..length], &payload].concat();
            bytes.resize(bytes.len().next_multiple_of(4), 0);
            steps.push(Step::Send { bytes, id: Some(steps.len() as u16), copies: 0 });
        });
        steps.truncate(8);
        steps.push(Step::Wait { doublings: 24 });
        seeds::script(&steps)
    };
    let mut to_group = vec![0; 20];
    Headers::datagram(Qpn::MULTICAST, QKey(1), Qpn::new(0x100)).emit(&mut to_group).unwrap();
    let send = |bytes: &[u8], id| Step::Send { bytes: bytes.into(), id, copies: 1 };
    let under_rule = |rule| {
        let sends = [send(&to_group, Some(0)), send(&to_group, None), send(&[0], None)];
        [seeds::script(&[Step::ToGroup(true), Step::Rule(rule)]), seeds::script(&sends)].concat()
    };
    let recorded = seeds::recordings().into_iter().map(session);
    recorded.chain((0..RULES.len() as u8).map(under_rule)).collect()
}
