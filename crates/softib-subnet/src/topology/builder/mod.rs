//! Puts a topology together piece by piece, and refuses each piece that conflicts with an earlier one.

mod defaults;

use std::net::IpAddr;

use rustc_hash::FxHashMap;
use softib_core::device::{DeviceId, InterfaceAddress, Limits, LinkLayer, NodeId, PortId};
use softib_core::rate::Rate;
use softib_wire::{Gid, Guid, Lid, Mtu, PKey};

use super::{
    DeviceSpec, Ethernet, EthernetNetwork, Identity, PKEY_TABLE_LEN, PortSpec, Settings, Stated,
    Topology,
};

/// A locally administered OUI, so that it can be no real vendor's.
const VENDOR_ID: u32 = 0x02_53_49;
pub(super) const FIRST_GUID: u64 = (VENDOR_ID as u64) << 40;
pub(super) const MAX_PORTS_OF_DEVICE: usize = 254;
/// These two bound the memory that a short file can ask for.
pub(super) const MAX_SWITCHES: usize = 8192;
pub(super) const MAX_PORTS: usize = 1 << 19;
/// Stands in a GID table for the GID made from the port's GUID, until that is known.
pub(super) const OWN_LINK_LOCAL: Gid = Gid::new(Gid::DEFAULT_PREFIX, Guid(0));

/// Why a piece was refused. The caller knows where in the file it was.
pub(super) type Cause = String;

/// What a name in a topology stands for.
#[derive(Clone, Copy)]
pub(super) enum Named {
    Host(NodeId),
    Switch(DeviceId),
}

pub(super) struct Builder {
    pub topology: Topology,
    /// What ports get unless they are told otherwise.
    pub mtu: Mtu,
    pub rate: Rate,
    names: FxHashMap<String, Named>,
    adapters: Vec<Vec<DeviceId>>,
    guids: FxHashMap<Guid, PortId>,
    addresses: FxHashMap<IpAddr, PortId>,
    lid_count: usize,
    port_count: usize,
}

impl Builder {
    pub fn new(settings: Settings) -> Self {
        let (hosts, devices, networks, faults) = Default::default();
        Self {
            topology: Topology {
                hosts,
                default_host: NodeId(0),
                devices,
                networks,
                settings,
                faults,
                timings: Default::default(),
            },
            mtu: Mtu::B4096,
            rate: Rate::default(),
            names: FxHashMap::default(),
            adapters: Vec::new(),
            guids: FxHashMap::default(),
            addresses: FxHashMap::default(),
            lid_count: 0,
            port_count: 0,
        }
    }

    pub fn find(&self, name: &str) -> Option<Named> {
        self.names.get(name).copied()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        let switches = self.topology.devices.iter().filter(|device| device.host.is_none());
        let switches = switches.map(|switch| &switch.identity.name);
        self.topology.hosts.iter().flatten().chain(switches).map(String::as_str)
    }

    pub fn adapters_of(&self, host: NodeId) -> &[DeviceId] {
        &self.adapters[host.0 as usize]
    }

    pub fn device(&mut self, id: DeviceId) -> &mut DeviceSpec {
        &mut self.topology.devices[id.0 as usize]
    }

    /// `id` must come from this builder.
    pub fn port(&mut self, id: PortId) -> &mut PortSpec {
        let device = self.device(id.device);
        let index = id.number - device.first_port();
        &mut device.ports[usize::from(index)]
    }

    /// The ports of a device that a cable can go to.
    pub fn external_ports(&self, device: DeviceId) -> impl Iterator<Item = PortId> + use<> {
        let spec = &self.topology.devices[device.0 as usize];
        let last = (spec.ports.len() - 1) as u8 + spec.first_port();
        (1..=last).map(move |number| PortId { device, number })
    }

    pub fn port_id(&self, device: DeviceId, number: u64) -> Result<PortId, Cause> {
        self.external_ports(device).find(|port| u64::from(port.number) == number).ok_or_else(|| {
            let (name, count) = (self.device_name(device), self.external_ports(device).count());
            format!("{name} has no port {number}: its ports are 1 to {count}")
        })
    }

    pub fn device_name(&self, id: DeviceId) -> String {
        let device = &self.topology.devices[id.0 as usize];
        match device.host.and_then(|host| self.topology.hosts[host.0 as usize].as_ref()) {
            Some(host) => format!("{host}/{}", device.identity.name),
            None => device.identity.name.clone(),
        }
    }

    pub fn port_name(&self, id: PortId) -> String {
        format!("{}/{}", self.device_name(id.device), id.number)
    }

    /// A valid name that nothing has yet, as near to `text` as may be.
    pub fn free_name(&self, text: &str) -> String {
        let name =
            text.replace(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '.'), "-");
        let mut name: String = name.trim_start_matches(['-', '_', '.']).chars().take(63).collect();
        if name.is_empty() {
            name.push_str("node");
        }
        let stem = &name[..name.len().min(48)];
        let numbered = (self.names.len()..).map(|number| format!("{stem}-{number}"));
        let mut candidates = std::iter::once(name.clone()).chain(numbered);
        candidates.find(|name| self.find(name).is_none()).unwrap_or_default()
    }

    fn claim_name(&mut self, name: &str, named: Named) -> Result<(), Cause> {
        check_name(name)?;
        match self.names.insert(name.to_owned(), named) {
            Some(_) => Err(format!("the name {name:?} is used twice")),
            None => Ok(()),
        }
    }

    pub fn add_host(&mut self, name: Option<&str>) -> Result<NodeId, Cause> {
        let id = NodeId(self.topology.hosts.len() as u32);
        if let Some(name) = name {
            self.claim_name(name, Named::Host(id))?;
        }
        self.topology.hosts.push(name.map(str::to_owned));
        self.adapters.push(Vec::new());
        Ok(id)
    }

    /// Adds an InfiniBand adapter. Without a name it is the host's next `softibN`.
    pub fn add_adapter(
        &mut self,
        host: NodeId,
        name: Option<&str>,
        ports: usize,
    ) -> Result<DeviceId, Cause> {
        let (siblings, has_name) = (self.adapters_of(host), name.is_some());
        let name = name.map_or_else(|| self.unused_name(host, "softib0"), str::to_owned);
        check_device_name(&name)?;
        if self.has_adapter(host, &name) {
            return Err(format!("this node has two devices called {name:?}"));
        }
        if siblings.len() == MAX_PORTS_OF_DEVICE {
            return Err(format!("a node has at most {MAX_PORTS_OF_DEVICE} devices"));
        }
        let host_name = self.topology.hosts[host.0 as usize].as_deref().unwrap_or("localhost");
        let description = format!("{host_name} {name}");
        let id = self.add_device(
            Identity { name, description, ..Identity::default() },
            Some(host),
            ports,
        )?;
        self.device(id).stated.has_name = has_name;
        self.adapters[host.0 as usize].push(id);
        Ok(id)
    }

    /// Adds an adapter under the name that Linux gave it, if its description has that, as `gpu1 mlx5_0` does.
    pub fn add_described_adapter(
        &mut self,
        host: NodeId,
        description: &str,
        ports: usize,
    ) -> Result<DeviceId, Cause> {
        let is_linux_name = |name: &&str| {
            name.starts_with(|c: char| c.is_ascii_lowercase())
                && name.contains(|c: char| c.is_ascii_digit())
                && !name.contains('-')
                && check_device_name(name).is_ok()
        };
        let name = match description.split_whitespace().collect::<Vec<_>>()[..] {
            [_, name] => Some(name).filter(is_linux_name),
            _ => None,
        };
        self.add_adapter(host, name.filter(|name| !self.has_adapter(host, name)), ports)
    }

    fn has_adapter(&self, host: NodeId, name: &str) -> bool {
        let mut adapters = self.adapters_of(host).iter();
        adapters.any(|id| self.topology.devices[id.0 as usize].identity.name == name)
    }

    /// A name for the host's next adapter, in the series that starts at `first`.
    pub fn unused_name(&self, host: NodeId, first: &str) -> String {
        name_in_series(first, self.adapters_of(host).len(), |name| self.has_adapter(host, name))
    }

    pub fn add_switch(&mut self, name: &str, ports: usize) -> Result<DeviceId, Cause> {
        self.claim_name(name, Named::Switch(DeviceId(self.topology.devices.len() as u32)))?;
        if self.names.len().saturating_sub(self.topology.hosts.len()) > MAX_SWITCHES {
            return Err(format!("a fabric has at most {MAX_SWITCHES} switches"));
        }
        let identity =
            Identity { name: name.into(), description: name.into(), ..Identity::default() };
        self.add_device(identity, None, ports)
    }

    fn add_device(
        &mut self,
        identity: Identity,
        host: Option<NodeId>,
        ports: usize,
    ) -> Result<DeviceId, Cause> {
        if !(1..=MAX_PORTS_OF_DEVICE).contains(&ports) {
            return Err(format!("a device has 1 to {MAX_PORTS_OF_DEVICE} ports, not {ports}"));
        }
        self.port_count += ports;
        self.lid_count += if host.is_some() { ports << self.topology.settings.lmc } else { 1 };
        if self.lid_count > Lid::LAST_UNICAST.0.into() {
            return Err(too_many_lids());
        }
        if self.port_count > MAX_PORTS {
            return Err(format!("a fabric has at most {MAX_PORTS} ports"));
        }
        let port = PortSpec {
            guid: Guid(0),
            peer: None,
            mtu: self.mtu,
            rate: self.rate,
            lid: Lid(0),
            pkeys: Vec::new(),
            addresses: Vec::new(),
            ethernet: None,
        };
        self.topology.devices.push(DeviceSpec {
            identity: Identity {
                vendor_id: VENDOR_ID,
                part_id: if host.is_some() { 1 } else { 2 },
                ..identity
            },
            host,
            limits: Limits::default(),
            stated: Stated::default(),
            ports: vec![port; ports + usize::from(host.is_none())],
        });
        Ok(DeviceId(self.topology.devices.len() as u32 - 1))
    }

    /// Adds a host whose one adapter has one port.
    pub fn add_plain_host(&mut self, name: Option<&str>, link: LinkLayer) -> Result<PortId, Cause> {
        let host = self.add_host(name)?;
        let port = PortId { device: self.add_adapter(host, None, 1)?, number: 1 };
        if link == LinkLayer::Roce {
            let network = self.default_network();
            self.set_ethernet(port, Ethernet { network, ..Ethernet::default() });
        }
        Ok(port)
    }

    pub fn default_network(&mut self) -> usize {
        let networks = &mut self.topology.networks;
        networks.iter().position(|network| network.name == "default").unwrap_or_else(|| {
            networks.push(EthernetNetwork {
                name: "default".into(),
                routed: true,
                external: false,
            });
            networks.len() - 1
        })
    }

    /// Makes a port a RoCE port. Without GIDs it gets a table laid out as Soft-RoCE's.
    pub fn set_ethernet(&mut self, port: PortId, ethernet: Ethernet) {
        self.port(port).ethernet = Some(Box::new(ethernet));
    }

    pub fn set_node_guid(&mut self, device: DeviceId, guid: Guid) -> Result<(), Cause> {
        self.claim_guid(PortId { device, number: 0 }, guid)?;
        self.device(device).identity.guid = guid;
        Ok(())
    }

    pub fn set_port_guid(&mut self, port: PortId, guid: Guid) -> Result<(), Cause> {
        self.claim_guid(port, guid)?;
        self.port(port).guid = guid;
        Ok(())
    }

    /// Port 0 claims for the node, whose GUID one of its own ports may share.
    fn claim_guid(&mut self, claimant: PortId, guid: Guid) -> Result<(), Cause> {
        if guid == Guid(0) {
            return Err("a GUID cannot be zero".into());
        }
        match self.guids.insert(guid, claimant) {
            Some(owner)
                if owner != claimant && (owner.device != claimant.device || owner.number != 0) =>
            {
                Err(format!(
                    "the GUID {guid} already belongs to {}",
                    self.device_name(owner.device)
                ))
            }
            _ => Ok(()),
        }
    }

    /// An address without an interface name gets one at the end.
    pub fn add_address(&mut self, port: PortId, address: InterfaceAddress) -> Result<(), Cause> {
        let ip = address.address;
        if ip.is_unspecified() || ip.is_multicast() {
            return Err(format!("{ip} cannot be the address of a port"));
        }
        if let Some(owner) = self.addresses.insert(ip, port) {
            return Err(format!("the address {ip} already belongs to {}", self.port_name(owner)));
        }
        self.port(port).addresses.push(address);
        Ok(())
    }

    pub fn join_partition(&mut self, port: PortId, key: PKey) -> Result<(), Cause> {
        let name = self.port_name(port);
        let pkeys = &mut self.port(port).pkeys;
        if pkeys.iter().any(|held| held.partition() == key.partition()) {
            return Err(format!("{name} is in partition {:#x} twice", key.partition()));
        }
        // The last entry is kept for the default partition.
        if pkeys.len() == PKEY_TABLE_LEN - 1 {
            return Err(format!("{name} can be in at most {} partitions", pkeys.len()));
        }
        pkeys.push(key);
        Ok(())
    }

    pub fn connect(&mut self, one: PortId, other: PortId) -> Result<(), Cause> {
        if one == other {
            return Err(format!("{} is wired to itself", self.port_name(one)));
        }
        for end in [one, other] {
            if let Some(peer) = self.port(end).peer {
                let (end, peer) = (self.port_name(end), self.port_name(peer));
                return Err(format!("{end} is wired twice: it already leads to {peer}"));
            }
            if self.port(end).ethernet.is_some() {
                return Err(format!(
                    "{} is a RoCE port: it joins a network, not a link",
                    self.port_name(end)
                ));
            }
        }
        self.port(one).peer = Some(other);
        self.port(other).peer = Some(one);
        Ok(())
    }
}

pub(super) fn too_many_lids() -> Cause {
    format!("the ports need more than the {} unicast LIDs that a subnet has", Lid::LAST_UNICAST)
}

/// The name at `position` in a series such as `mlx5_0`, `mlx5_1`, or the first after it that is free.
pub(super) fn name_in_series(
    first: &str,
    position: usize,
    is_taken: impl Fn(&str) -> bool,
) -> String {
    let stem = first.trim_end_matches(|c: char| c.is_ascii_digit());
    let start: u128 = first[stem.len()..].parse().unwrap_or(0);
    let name =
        |at: usize| if at == 0 { first.into() } else { format!("{stem}{}", start + at as u128) };
    let mut names = (position..=position + MAX_PORTS_OF_DEVICE).map(name);
    names.find(|name| !is_taken(name)).unwrap_or_default()
}

pub(super) fn check_device_name(name: &str) -> Result<(), Cause> {
    check_name(name)?;
    // libibumad cuts longer names, and in `a/7` a number is a port.
    if name.len() > 19 || name.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(format!(
            "{name:?} cannot be a device's name: use up to 19 characters, not all digits"
        ));
    }
    Ok(())
}

/// Names become host names, file names and words of fault rules.
pub(super) fn check_name(name: &str) -> Result<(), Cause> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    if name.len() < 64
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(is_plain)
    {
        return Ok(());
    }
    Err(format!(
        "{name:?} cannot be a name: use up to 63 letters, digits, '-', '_' and '.', starting with a letter or digit"
    ))
}
