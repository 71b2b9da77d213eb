//! Requests on a route or an RDMA netlink socket. Each datagram of an answer must hold whole messages.

use std::sync::LazyLock;

use softib_core::device::{LinkLayer, Node, NodeId};
use softib_core::errno::Errno;
use softib_devfile::{rdma_netlink, rtnetlink};
use softib_fabric::fabric::{Fabric, Options};
use softib_ipc::interface;
use softib_ipc::inventory::{DeviceUse, Inventory};
use softib_subnet::topology::Topology;

use crate::reach::mark;
use crate::seeds::Seeds;

const HEADER_LEN: usize = 16;
const LONGEST_DATAGRAM: usize = 4096;
/// From rdma/rdma_netlink.h.
const RDMA_DEVICES: u16 = 5 << 10;

static NODES: LazyLock<[Node; 2]> = LazyLock::new(|| {
    [LinkLayer::InfiniBand, LinkLayer::Roce].map(|link| {
        let topology = Topology::star(&["a", "b"], link).unwrap();
        Fabric::new(&topology, Options::default()).unwrap().subnet().node(NodeId(0))
    })
});

struct Host(&'static Node);

impl rdma_netlink::Source for Host {
    fn inventory(&self, _: bool) -> Result<Inventory, Errno> {
        let (objects, hw_counters) = (vec![("pd".into(), 1)], vec![Default::default()]);
        let uses = vec![DeviceUse { objects, hw_counters, ..DeviceUse::default() }];
        Ok(Inventory { node: self.0.clone(), uses })
    }

    fn interface_index(&self, _: &str) -> u32 {
        2
    }
}

pub fn run(bytes: &[u8]) {
    let Some((&choice, requests)) = bytes.split_first() else { return };
    let node = &NODES[usize::from(choice & 1)];
    let route = rtnetlink::answer(&interface::of_node(node), requests, 1);
    let rdma = rdma_netlink::answer(&Host(node), requests, 1);
    route.iter().chain(&rdma).for_each(|datagram| check(datagram));
}

fn check(mut datagram: &[u8]) {
    assert!(datagram.len() <= LONGEST_DATAGRAM);
    while let Some(&[a, b, c, d, e, f]) = datagram.first_chunk() {
        let length = u32::from_ne_bytes([a, b, c, d]) as usize;
        assert!(length >= HEADER_LEN && length.is_multiple_of(4));
        datagram = &datagram[length..];
        mark(match u16::from_ne_bytes([e, f]) {
            libc::RTM_NEWLINK => "link",
            libc::RTM_NEWADDR => "address",
            libc::RTM_NEWROUTE => "route",
            kind if kind == RDMA_DEVICES + 1 => "RDMA device",
            kind if kind == RDMA_DEVICES + 5 => "RDMA port",
            kind if kind == RDMA_DEVICES + 15 => "RDMA device file",
            kind if kind == RDMA_DEVICES + 17 => "RDMA counters",
            kind if i32::from(kind) == libc::NLMSG_ERROR => "error",
            _ => "other",
        });
    }
    assert!(datagram.is_empty());
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub fn seeds() -> Seeds {
    let by_name = [vec![0; 16], attribute(libc::IFLA_IFNAME, b"lo\0")].concat();
    let mut to_address = vec![0; 12];
    to_address[..2].copy_from_slice(&[libc::AF_INET as u8, 32]);
    to_address.extend(attribute(libc::RTA_DST, &[127, 0, 1, 2]));
    let mut requests = vec![
        (libc::RTM_GETLINK, by_name),
        (libc::RTM_GETADDR, vec![0; 8]),
        (libc::RTM_GETROUTE, to_address),
    ];
    // The device's index, its port, a queue pair's number and a kind of device file.
    let numbers = [(1, 0u32), (3, 1), (21, 1)].map(|(kind, it)| attribute(kind, &it.to_ne_bytes()));
    let about_a_port = [numbers.concat(), attribute(69, b"umad\0")].concat();
    requests.extend((0..26).map(|command| (RDMA_DEVICES + command, about_a_port.clone())));
    let mut all = Vec::new();
    for (kind, body) in requests {
        for (choice, flags) in [(0, libc::NLM_F_ACK), (1, libc::NLM_F_DUMP)] {
            let length = ((HEADER_LEN + body.len()) as u32).to_ne_bytes();
            let flags = ((libc::NLM_F_REQUEST | flags) as u16).to_ne_bytes();
            all.push(
                [&[choice][..], &length, &kind.to_ne_bytes(), &flags, &[0; 8], &body].concat(),
            );
        }
    }
    all
}
