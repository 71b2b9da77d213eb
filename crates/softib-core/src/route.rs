//! Where packets go: as a program asks for it, and as the wire carries it.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use softib_wire::packet::{Grh, Headers, Ipv4};
use softib_wire::{Gid, Lid};

use crate::device::LinkLayer;

/// What an address handle holds. The source is named by its place in the port's tables.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AddressVector {
    pub port: u8,
    pub dlid: Lid,
    pub service_level: u8,
    pub source_path_bits: u8,
    pub static_rate: u8,
    pub global: Option<GlobalVector>,
}

/// The part of an address handle that fills the GRH.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GlobalVector {
    pub dgid: Gid,
    pub sgid_index: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

/// What a packet's LRH and GRH say, or on RoCE its IP header. There both LIDs are zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Route {
    pub slid: Lid,
    pub dlid: Lid,
    pub service_level: u8,
    pub global: Option<GlobalRoute>,
}

/// The GRH's share of a [`Route`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GlobalRoute {
    pub sgid: Gid,
    pub dgid: Gid,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub traffic_class: u8,
    /// Whether it travels on Ethernet with a GRH, and not in UDP.
    pub is_roce_v1: bool,
}

impl GlobalRoute {
    /// Reads what a receive buffer holds in front of a datagram.
    ///
    /// RoCEv2 over IPv4 leaves the first 20 bytes undefined and puts its IP header in the rest.
    pub fn of_datagram(area: &[u8; Grh::LEN], link_layer: LinkLayer) -> Self {
        let half = &area[Grh::LEN - Ipv4::LEN..];
        let is_sound =
            |ip: &Ipv4| link_layer == LinkLayer::Roce && ip.with_checksum().to_bytes() == half;
        if let Some(ip) = Ipv4::parse(half).ok().filter(is_sound) {
            let [sgid, dgid] =
                [ip.source, ip.destination].map(|address| IpAddr::V4(address).into());
            let (hop_limit, traffic_class) = (ip.time_to_live, ip.type_of_service);
            return Self { sgid, dgid, flow_label: 0, hop_limit, traffic_class, is_roce_v1: false };
        }
        let Grh { sgid, dgid, flow_label, hop_limit, traffic_class, next_header, .. } =
            Grh::parse(area).unwrap_or_default();
        let is_roce_v1 = link_layer == LinkLayer::Roce && next_header == Grh::NEXT_BTH;
        Self { sgid, dgid, flow_label, hop_limit, traffic_class, is_roce_v1 }
    }

    /// What an address handle needs to answer it, given the index of the GID that it was sent to.
    pub fn way_back(&self, sgid_index: u8) -> GlobalVector {
        let Self { sgid, flow_label, hop_limit, traffic_class, .. } = *self;
        GlobalVector { dgid: sgid, sgid_index, flow_label, hop_limit, traffic_class }
    }
}

impl Route {
    /// The route of an answer.
    #[must_use]
    pub fn reversed(&self) -> Self {
        let global = self.global.map(|global| GlobalRoute {
            sgid: global.dgid,
            dgid: global.sgid,
            ..global
        });
        Self { slid: self.dlid, dlid: self.slid, global, ..*self }
    }

    pub fn is_multicast(&self) -> bool {
        self.dlid.is_multicast() || self.global.is_some_and(|global| global.dgid.is_multicast())
    }
}

/// One packet of at most an MTU. A MAD is a UD packet to queue pair 0 or 1.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    pub route: Route,
    pub headers: Headers,
    pub payload: Vec<u8>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ipv4_header_is_found_behind_twenty_undefined_bytes() {
        let mut area = [0x66; 40];
        area[20..].copy_from_slice(&[
            0x45, 0, 0, 0x73, 0, 0, 0x40, 0, 0x40, 0x11, 0xb8, 0x61, 192, 168, 0, 1, 192, 168, 0,
            199,
        ]);
        let route = GlobalRoute::of_datagram(&area, LinkLayer::Roce);
        assert_eq!(route.way_back(0).dgid.to_ip().to_string(), "192.168.0.1");
        assert_eq!(
            (route.dgid.to_ip().to_string().as_str(), route.hop_limit),
            ("192.168.0.199", 64)
        );
        assert_eq!(GlobalRoute::of_datagram(&area, LinkLayer::InfiniBand).traffic_class, 0x66);
    }
}
