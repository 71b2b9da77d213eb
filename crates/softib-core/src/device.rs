//! What a node's programs see of its devices and ports.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use softib_wire::{Gid, Guid, Lid, Mtu, PKey};

use crate::model::{Driver, INTEL, Model, NVIDIA};
use crate::rate::Rate;

/// A host, by its place in the topology.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct NodeId(pub u32);

/// An adapter or a switch, unique in its fabric.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct DeviceId(pub u32);

/// A port. Adapters number theirs from 1.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct PortId {
    pub device: DeviceId,
    pub number: u8,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LinkLayer {
    #[default]
    InfiniBand,
    Roce,
}

/// Numbered as in PortInfo and `ibv_port_state`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PortState {
    Down = 1,
    Init,
    Armed,
    Active,
}

/// A snapshot of a host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    /// `None` for the default node, which keeps the machine's own identity.
    pub name: Option<String>,
    pub devices: Vec<Device>,
}

/// A snapshot of an adapter.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub id: DeviceId,
    pub name: String,
    pub description: String,
    pub node_guid: Guid,
    pub system_image_guid: Guid,
    pub vendor_id: u32,
    pub part_id: u16,
    pub model: Model,
    pub limits: Limits,
    pub ports: Vec<Port>,
    /// Linux's number for it on its node. A device that is plugged in again gets a new one.
    pub index: u32,
    /// An unplugged device keeps its place in its node's list, but programs do not see it.
    pub removed: bool,
}

impl Device {
    pub fn port(&self, number: u8) -> Option<&Port> {
        self.ports.get(usize::from(number).checked_sub(1)?)
    }

    /// Whether the device has been unplugged since the snapshot `earlier`, even if it is back.
    pub fn has_left_since(&self, earlier: &Self) -> bool {
        !earlier.removed && (self.removed || self.index != earlier.index)
    }

    /// Its vendor and device on the PCI bus.
    pub fn pci_ids(&self) -> (u16, u16) {
        let vendor = match self.vendor_id {
            NVIDIA => 0x15b3,
            INTEL => 0x8086,
            other => other as u16,
        };
        (vendor, self.part_id)
    }

    /// What sysfs shows under this name.
    pub fn hca_type(&self) -> String {
        match self.model.driver {
            Driver::Mlx4 | Driver::Mlx5 => format!("MT{}", self.part_id),
            other => other.name().into(),
        }
    }
}

/// A snapshot of an adapter's port. Codes are those of PortInfo.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub id: PortId,
    pub guid: Guid,
    pub link_layer: LinkLayer,
    pub state: PortState,
    pub physical_state: u8,
    pub lid: Lid,
    pub lmc: u8,
    pub sm_lid: Lid,
    pub sm_service_level: u8,
    pub subnet_timeout: u8,
    pub capabilities: u32,
    pub max_mtu: Mtu,
    pub active_mtu: Mtu,
    pub active_width: u8,
    /// As in `ibv_port_attr`: one bit for each lane speed, from SDR up.
    pub active_speed: u16,
    pub bad_pkey_count: u16,
    pub bad_qkey_count: u16,
    /// The whole table; an empty entry is [`Gid::ZERO`].
    pub gids: Vec<Gid>,
    /// Whether each GID is listed twice: for RoCE v1 at an even index, and for v2 at the next.
    pub has_roce_v1: bool,
    /// The whole table; an empty entry is zero.
    pub pkeys: Vec<PKey>,
    /// The IP addresses that rdma_cm finds this port by.
    pub addresses: Vec<InterfaceAddress>,
}

impl Port {
    pub fn rate(&self) -> Rate {
        Rate::of_verbs_codes(self.active_width, self.active_speed)
    }

    /// `None` for an empty entry.
    pub fn gid_type(&self, index: usize) -> Option<GidType> {
        self.gids.get(index).filter(|gid| **gid != Gid::ZERO)?;
        Some(match self.link_layer {
            LinkLayer::InfiniBand => GidType::InfiniBand,
            LinkLayer::Roce if self.has_roce_v1 && index.is_multiple_of(2) => GidType::RoceV1,
            LinkLayer::Roce => GidType::RoceV2,
        })
    }

    /// The network interface that a RoCE GID belongs to.
    pub fn gid_interface(&self, index: usize) -> Option<&str> {
        self.gid_type(index).filter(|kind| *kind != GidType::InfiniBand)?;
        let holder = self.addresses.iter().find(|it| Gid::from(it.address) == self.gids[index]);
        Some(&holder.or(self.addresses.first())?.interface)
    }

    /// The entry that holds `gid` for RoCE v1, or else for the port's usual protocol.
    pub fn gid_index(&self, gid: Gid, is_roce_v1: bool) -> Option<u8> {
        let suits = |kind| (kind == GidType::RoceV1) == is_roce_v1;
        let mut entries = (0..=u8::MAX).zip(&self.gids);
        let found = entries
            .find(|&(index, own)| *own == gid && self.gid_type(index.into()).is_some_and(suits));
        found.map(|(index, _)| index)
    }
}

/// The protocol that an entry of a GID table selects, numbered as `ibv_gid_type`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GidType {
    InfiniBand,
    RoceV1,
    RoceV2,
}

impl GidType {
    pub fn sysfs_name(self) -> &'static str {
        match self {
            Self::InfiniBand | Self::RoceV1 => "IB/RoCE v1",
            Self::RoceV2 => "RoCE v2",
        }
    }
}

/// An IP address with its subnet and the network interface that holds it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct InterfaceAddress {
    pub address: IpAddr,
    pub prefix_length: u8,
    pub interface: String,
}

/// What a device reports, and so enforces. The names are those of `ibv_device_attr`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub max_qp: u32,
    pub max_qp_wr: u32,
    pub max_sge: u32,
    pub max_inline_data: u32,
    pub max_cq: u32,
    pub max_cqe: u32,
    pub max_mr: u32,
    pub max_mr_size: u64,
    pub max_mw: u32,
    pub max_pd: u32,
    pub max_ah: u32,
    pub max_srq: u32,
    pub max_srq_wr: u32,
    pub max_srq_sge: u32,
    pub max_qp_rd_atom: u8,
    pub max_qp_init_rd_atom: u8,
    pub max_mcast_grp: u32,
    pub max_mcast_qp_attach: u32,
    pub max_msg_sz: u32,
    pub max_dm_size: u64,
    /// The bytes that one process may pin. On a host this is `RLIMIT_MEMLOCK`, and no device reports it.
    pub memlock: u64,
}

impl Default for Limits {
    /// Close to a current adapter's, so that what fits here fits there.
    fn default() -> Self {
        Self {
            max_qp: 1 << 17,
            max_qp_wr: 1 << 15,
            max_sge: 30,
            max_inline_data: 512,
            max_cq: 1 << 20,
            max_cqe: (1 << 22) - 1,
            max_mr: 1 << 20,
            max_mr_size: u64::MAX,
            max_mw: 1 << 20,
            max_pd: 1 << 20,
            max_ah: 1 << 20,
            max_srq: 1 << 16,
            max_srq_wr: (1 << 15) - 1,
            max_srq_sge: 30,
            max_qp_rd_atom: 16,
            max_qp_init_rd_atom: 16,
            max_mcast_grp: 8192,
            max_mcast_qp_attach: 240,
            max_msg_sz: 1 << 30,
            max_dm_size: 128 << 10,
            memlock: u64::MAX,
        }
    }
}

/// The longest that our adapters take to acknowledge, as a 5-bit time.
pub const LOCAL_CA_ACK_DELAY: u8 = 15;

/// The index of the key that admits a packet carrying `key`. A full member's is preferred.
pub fn admitting_key(table: &[PKey], key: PKey) -> Option<usize> {
    let matching = table.iter().enumerate().filter(|(_, held)| held.matches(key));
    matching.min_by_key(|(_, held)| !held.is_full_member()).map(|(index, _)| index)
}
