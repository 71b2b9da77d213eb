//! A packet while it crosses slow links.

use softib_core::device::PortId;
use softib_core::id::ClientId;
use softib_core::route::{Frame, Route};
use softib_core::time::Instant;
use softib_wire::packet::{Ethernet, Grh, Icrc, Ipv4, Lrh, Udp};
use softib_wire::{Gid, Lid};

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
    /// Its place among all packets, in the order of sending.
    pub number: u64,
    /// The index of the link that it has come to, in its flow's path.
    pub leg: usize,
    pub arrived: Instant,
    /// Whether it has stood in a long queue.
    pub is_marked: bool,
}

/// With all headers and checksums.
pub(super) fn wire_bytes(Frame { route, headers, payload }: &Frame) -> u32 {
    let envelope = match route.global {
        Some(global) if global.is_roce_v1 => Ethernet::LEN + Grh::LEN + FCS_LEN,
        Some(global) if is_roce(route) => {
            let ip = if global.dgid.to_ip().is_ipv4() { Ipv4::LEN } else { Grh::LEN };
            Ethernet::LEN + ip + Udp::LEN + FCS_LEN
        }
        Some(_) => Lrh::LEN + Grh::LEN + VCRC_LEN,
        None => Lrh::LEN + VCRC_LEN,
    };
    (envelope + headers.wire_len() + payload.len().next_multiple_of(4) + Icrc::LEN) as u32
}
