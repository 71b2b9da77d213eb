//! Where packets go: as a program asks for it, and as the wire carries it.

use serde::{Deserialize, Serialize};
use softib_wire::packet::Headers;
use softib_wire::{Gid, Lid};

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
