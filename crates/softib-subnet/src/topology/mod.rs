//! What a fabric is made of, and the files that describe one.

mod builder;
#[cfg(test)]
mod format_tests;
mod inventory;
mod limits;
mod listing;
mod load;
mod netfile;
mod place;
mod profile;
mod shapes;
mod slurm;
mod source;
#[cfg(test)]
mod tests;
mod toml;

use std::collections::BTreeMap;

pub use limits::LimitChanges;
pub(crate) use place::PlaceName;
pub use profile::Profile;
use softib_core::capability::Hidden;
use softib_core::device::{InterfaceAddress, Limits, NodeId, PortId};
use softib_core::model::Model;
use softib_core::rate::Rate;
use softib_core::timing::LinkTiming;
use softib_wire::{Gid, Guid, Lid, Mtu, PKey};
pub use source::Include;

/// The longest topology file, in bytes.
pub const MAX_FILE_SIZE: usize = 32 << 20;
/// The entries of an InfiniBand port's P_Key table.
pub const PKEY_TABLE_LEN: usize = 32;
/// The fewest entries of a RoCE port's GID table.
pub const GID_TABLE_LEN: usize = 32;

/// A checked description of a fabric. [`NodeId`] and `DeviceId` index its lists.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Topology {
    /// The hosts' names. The default node has none.
    pub hosts: Vec<Option<String>>,
    /// Where a command runs unless it names a host.
    pub default_host: NodeId,
    pub devices: Vec<DeviceSpec>,
    pub networks: Vec<EthernetNetwork>,
    pub settings: Settings,
    pub faults: Vec<FaultRule>,
    /// The slow links, by each of their ports. A RoCE port's link leads to its network.
    pub timings: BTreeMap<PortId, LinkTiming>,
}

/// How the built-in manager sets up the ports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Settings {
    pub prefix: u64,
    /// Each adapter port gets two to this power LIDs.
    pub lmc: u8,
    pub m_key: u64,
    pub m_key_protection: u8,
}

impl Default for Settings {
    fn default() -> Self {
        Self { prefix: Gid::DEFAULT_PREFIX, lmc: 0, m_key: 0, m_key_protection: 0 }
    }
}

/// A fault rule as the file spells it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FaultRule {
    pub text: String,
    pub line: usize,
}

/// An Ethernet segment that RoCE ports share.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EthernetNetwork {
    pub name: String,
    /// Whether a router joins it to the other routed networks.
    pub routed: bool,
    /// Whether it stands for a real network, where any unknown address may be.
    pub external: bool,
}

/// An adapter or a switch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeviceSpec {
    pub identity: Identity,
    /// `None` for a switch.
    pub host: Option<NodeId>,
    pub limits: Limits,
    /// An adapter's start at port 1, and a switch's at its own port 0.
    pub ports: Vec<PortSpec>,
    pub stated: Stated,
}

/// What the topology itself says of an adapter, and no profile changes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Stated {
    pub has_name: bool,
    pub limits: LimitChanges,
    pub hidden: Hidden,
}

/// What a device says about itself.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Identity {
    pub name: String,
    pub description: String,
    pub guid: Guid,
    pub system_image_guid: Guid,
    pub vendor_id: u32,
    pub part_id: u16,
    pub model: Model,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PortSpec {
    pub guid: Guid,
    pub peer: Option<PortId>,
    pub mtu: Mtu,
    pub rate: Rate,
    /// The first LID that the built-in manager gives it; zero if it has none of its own.
    pub lid: Lid,
    /// The keys that the built-in manager gives it.
    pub pkeys: Vec<PKey>,
    pub addresses: Vec<InterfaceAddress>,
    /// Present on a RoCE port.
    pub ethernet: Option<Box<Ethernet>>,
}

/// What only a RoCE port has.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ethernet {
    /// An index into [`Topology::networks`].
    pub network: usize,
    pub gids: Vec<Gid>,
    /// Whether the GIDs of its addresses come back at other indexes after the link was down.
    pub moving_gids: bool,
    pub layout: GidLayout,
}

/// How an adapter makes a table of a RoCE port's GIDs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GidLayout {
    pub has_roce_v1: bool,
    /// The table is longer only if the GIDs need that.
    pub length: usize,
}

impl Default for GidLayout {
    fn default() -> Self {
        Self { has_roce_v1: false, length: GID_TABLE_LEN }
    }
}

impl Ethernet {
    /// The GID table that programs see.
    pub fn table(&self) -> Vec<Gid> {
        let used = self.gids.iter().rposition(|gid| *gid != Gid::ZERO).map_or(0, |last| last + 1);
        let copies = 1 + usize::from(self.layout.has_roce_v1);
        let mut table: Vec<_> =
            self.gids[..used].iter().flat_map(|&gid| std::iter::repeat_n(gid, copies)).collect();
        table.resize(table.len().max(self.layout.length), Gid::ZERO);
        table
    }
}

/// Why a topology was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}{cause}", self.place())]
pub struct Error {
    pub file: Option<String>,
    pub line: Option<usize>,
    pub cause: String,
}

impl Error {
    fn new(cause: impl Into<String>) -> Self {
        Self { file: None, line: None, cause: cause.into() }
    }

    fn at(line: usize, cause: impl Into<String>) -> Self {
        Self { line: Some(line), ..Self::new(cause) }
    }

    fn place(&self) -> String {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{file}:{line}: "),
            (Some(file), None) => format!("{file}: "),
            (None, _) => String::new(),
        }
    }
}

impl DeviceSpec {
    /// The number of `ports[0]`.
    pub fn first_port(&self) -> u8 {
        self.host.is_some().into()
    }
}

impl Topology {
    pub fn has_roce(&self) -> bool {
        self.devices.iter().flat_map(|device| &device.ports).any(|port| port.ethernet.is_some())
    }

    /// Gives every port this MTU.
    pub fn set_mtu(&mut self, mtu: Mtu) {
        for port in self.devices.iter_mut().flat_map(|device| &mut device.ports) {
            port.mtu = mtu;
        }
    }
}
