//! A packet while it crosses slow links.

use softib_core::device::PortId;
use softib_core::id::ClientId;
use softib_core::route::{Frame, Route};
use softib_core::time::Instant;
use softib_transport::split_run;
use softib_wire::packet::{Ethernet, Grh, Headers, Icrc, Ipv4, Lrh, Udp};
use softib_wire::{Gid, Lid, Mtu};

use super::settings::is_roce;

const VCRC_LEN: usize = 2;
const FCS_LEN: usize = 4;

/// All that one port sends to one address. It stays in order, so a hang-up never passes the data before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FlowId {
    pub(super) from: PortId,
    dlid: Lid,
    dgid: Gid,
}

impl FlowId {
    pub fn new(from: PortId, route: &Route) -> Self {
        let global = route.global.filter(|_| is_roce(route));
        Self { from, dlid: route.dlid, dgid: global.map_or(Gid::ZERO, |global| global.dgid) }
    }
}

pub(super) struct Packet {
    pub flow: FlowId,
    pub sender: Option<ClientId>,
    pub frame: Frame,
    /// If the frame is a run, the MTU of its packets.
    pub run: Option<Mtu>,
    pub wire_bytes: u32,
    /// Its place among all packets, in the order of sending.
    pub number: u64,
    /// The index of the link that it has come to, in its flow's path.
    pub leg: usize,
    pub arrived: Instant,
    /// Whether it has stood in a long queue.
    pub is_marked: bool,
}

/// Of a packet or a run, with all headers and checksums.
pub(super) fn wire_bytes(Frame { route, headers, payload }: &Frame, run: Option<Mtu>) -> u32 {
    let envelope = match route.global {
        Some(global) if global.is_roce_v1 => Ethernet::LEN + Grh::LEN + FCS_LEN,
        Some(global) if is_roce(route) => {
            let ip = if global.dgid.to_ip().is_ipv4() { Ipv4::LEN } else { Grh::LEN };
            Ethernet::LEN + ip + Udp::LEN + FCS_LEN
        }
        Some(_) => Lrh::LEN + Grh::LEN + VCRC_LEN,
        None => Lrh::LEN + VCRC_LEN,
    };
    let around = |headers: Headers| envelope + headers.wire_len() + Icrc::LEN;
    let overhead = run.map_or(around(*headers), |mtu| {
        split_run(headers, payload.len() as u32, mtu).map(|(headers, _)| around(headers)).sum()
    });
    (overhead + payload.len().next_multiple_of(4)) as u32
}

/// How many packets a frame stands for.
pub fn packets_in(frame: &Frame, run: Option<Mtu>) -> u32 {
    run.map_or(1, |mtu| mtu.packets(frame.payload.len() as u32))
}
