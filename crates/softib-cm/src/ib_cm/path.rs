//! Paths, and what a path means to this adapter.

use serde::{Deserialize, Serialize};
use softib_core::device::{Device, LOCAL_CA_ACK_DELAY, LinkLayer, Port};
use softib_core::route::{AddressVector, GlobalRoute, GlobalVector, Route};
use softib_wire::{Gid, Lid, Mtu, PKey, cm as wire};

use super::{Endpoint, PathFault, timing};

/// A path record, from this end to the other. On RoCE both LIDs are zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Path {
    pub sgid: Gid,
    pub dgid: Gid,
    pub slid: Lid,
    pub dlid: Lid,
    pub pkey: PKey,
    pub mtu: Mtu,
    pub rate: u8,
    pub service_level: u8,
    pub flow_label: u32,
    pub traffic_class: u8,
    /// More than 1 means a routed path, whose packets carry a GRH.
    pub hop_limit: u8,
    /// The longest that a packet lives, as a 5-bit time.
    pub packet_life: u8,
}

impl Default for Path {
    fn default() -> Self {
        Self::along(&Route::default(), PKey::DEFAULT)
    }
}

impl Path {
    /// The path that `route` takes, with the least MTU and no rate or lifetime.
    pub fn along(route: &Route, pkey: PKey) -> Self {
        let Route { slid, dlid, service_level, global } = *route;
        let GlobalRoute { sgid, dgid, flow_label, hop_limit, traffic_class, .. } =
            global.unwrap_or_default();
        Self {
            sgid,
            dgid,
            slid,
            dlid,
            pkey,
            mtu: Mtu::B256,
            rate: 0,
            service_level,
            flow_label,
            traffic_class,
            hop_limit,
            packet_life: 0,
        }
    }

    pub fn destination(&self) -> Endpoint {
        Endpoint { gid: self.dgid, lid: self.dlid }
    }

    /// The peer's `path`, turned round. It takes `like`'s P_Key and MTU, and its LIDs if routed.
    pub(super) fn from_wire(path: &wire::Path, like: &Self) -> Self {
        let known = |lid, fallback| if lid == Lid::PERMISSIVE { fallback } else { lid };
        Self {
            sgid: path.remote_gid,
            dgid: path.local_gid,
            slid: known(path.remote_lid, like.slid),
            dlid: known(path.local_lid, like.dlid),
            rate: path.packet_rate,
            service_level: path.service_level,
            flow_label: path.flow_label,
            traffic_class: path.traffic_class,
            hop_limit: path.hop_limit,
            packet_life: path.local_ack_timeout.saturating_sub(1),
            ..*like
        }
    }

    /// What an address handle for this path holds.
    pub fn address_vector(&self, device: &Device, port: u8) -> Result<AddressVector, PathFault> {
        ResolvedPath::resolve(device, *self, port).map(|av| av.address_vector())
    }
}

/// A path, with its places in the tables of the port that it leaves by.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct ResolvedPath {
    pub path: Path,
    pub port: u8,
    /// The port's own key for the path's partition.
    pub pkey: PKey,
    pub pkey_index: u16,
    sgid_index: u8,
    source_path_bits: u8,
    pub is_roce: bool,
    is_global: bool,
    /// The queue pair's ack timeout on this path, as a 5-bit time.
    pub timeout: u8,
}

impl ResolvedPath {
    /// Finds the port that `path` starts at, trying `preferred` first.
    pub fn resolve(device: &Device, mut path: Path, preferred: u8) -> Result<Self, PathFault> {
        let index_in = |port: &Port| port.gid_index(path.sgid, false);
        let (port, sgid_index) = (device.port(preferred).into_iter().chain(&device.ports))
            .find_map(|port| Some((port, index_in(port)?)))
            .ok_or(PathFault::Gid(path.sgid))?;
        let is_roce = port.link_layer == LinkLayer::Roce;
        if is_roce {
            (path.slid, path.dlid) = (Lid(0), Lid(0));
        }
        let source_path_bits = path.slid.0.wrapping_sub(port.lid.0);
        if !is_roce && (source_path_bits >> port.lmc.min(7) != 0 || !path.dlid.is_unicast()) {
            return Err(PathFault::Lid { local: path.slid, remote: path.dlid, port: port.lid });
        }
        let (pkey_index, pkey) = find_pkey(port, path.pkey).ok_or(PathFault::PKey(path.pkey))?;
        Ok(Self {
            path,
            port: port.id.number,
            pkey,
            pkey_index,
            sgid_index,
            source_path_bits: if is_roce { 0 } else { source_path_bits as u8 },
            is_roce,
            is_global: is_roce || path.hop_limit > 1,
            timeout: path.packet_life.saturating_add(1).min(31),
        })
    }

    /// The path back to the sender of a packet that came along `route`.
    pub fn back(port: &Port, route: &Route, pkey: PKey) -> Self {
        let mut path = Path::along(&route.reversed(), pkey);
        match route.global {
            // What is left of the sender's limit may not reach back.
            Some(_) => path.hop_limit = u8::MAX,
            None => path.sgid = port.gids.first().copied().unwrap_or_default(),
        }
        let (pkey_index, pkey) = find_pkey(port, pkey).unwrap_or((0, pkey));
        Self {
            path,
            port: port.id.number,
            pkey,
            pkey_index,
            is_roce: port.link_layer == LinkLayer::Roce,
            is_global: route.global.is_some(),
            ..Self::default()
        }
    }

    pub fn route(&self) -> Route {
        let Path { sgid, dgid, slid, dlid, service_level, .. } = self.path;
        let Path { flow_label, hop_limit, traffic_class, .. } = self.path;
        let global =
            GlobalRoute { sgid, dgid, flow_label, hop_limit, traffic_class, is_roce_v1: false };
        Route { slid, dlid, service_level, global: self.is_global.then_some(global) }
    }

    pub fn address_vector(&self) -> AddressVector {
        let Path { dgid, flow_label, hop_limit, traffic_class, .. } = self.path;
        let global = GlobalVector {
            dgid,
            sgid_index: self.sgid_index,
            flow_label,
            hop_limit,
            traffic_class,
        };
        AddressVector {
            port: self.port,
            dlid: self.path.dlid,
            service_level: self.path.service_level,
            source_path_bits: self.source_path_bits,
            static_rate: self.path.rate,
            global: self.is_global.then_some(global),
        }
    }

    pub fn to_wire(self) -> wire::Path {
        let path = self.path;
        let lid = |lid| if self.is_global { Lid::PERMISSIVE } else { lid };
        wire::Path {
            local_lid: lid(path.slid),
            remote_lid: lid(path.dlid),
            local_gid: path.sgid,
            remote_gid: path.dgid,
            flow_label: path.flow_label,
            packet_rate: path.rate,
            traffic_class: path.traffic_class,
            hop_limit: path.hop_limit,
            service_level: path.service_level,
            subnet_local: path.hop_limit <= 1,
            local_ack_timeout: timing::ack_timeout(LOCAL_CA_ACK_DELAY, path.packet_life),
        }
    }
}

/// The port's entry for `pkey`'s partition. Full membership wins.
pub(crate) fn find_pkey(port: &Port, pkey: PKey) -> Option<(u16, PKey)> {
    let mut members = (0..=u16::MAX)
        .zip(port.pkeys.iter().copied())
        .filter(|(_, entry)| entry.partition() == pkey.partition() && pkey.partition() != 0);
    members.clone().find(|(_, entry)| entry.is_full_member()).or_else(|| members.next())
}
