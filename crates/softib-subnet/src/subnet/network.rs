//! The hardware: devices, their ports and tables, and the indexes that find them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use softib_core::device::{DeviceId, Limits, NodeId, PortId};
use softib_wire::mad::smp::SwitchInfo;
use softib_wire::{Gid, Guid, Lid};

use super::port::PortEntry;
use super::{Event, Output};
use crate::topology::{DeviceSpec, EthernetNetwork, Identity, Topology};

/// What a linear forwarding table holds for a LID that it cannot route.
pub(super) const NO_PORT: u8 = 0xff;
/// How many multicast LIDs a switch routes.
pub(super) const MULTICAST_LIDS: u16 = 0x3fe0;

/// An adapter or a switch.
pub(super) struct Element {
    pub identity: Identity,
    pub host: Option<NodeId>,
    pub limits: Limits,
    /// Linux's number for an adapter on its host.
    pub index: u32,
    pub is_removed: bool,
    ports: Vec<PortEntry>,
    pub switch: Option<Box<Switch>>,
}

pub(super) struct Switch {
    pub info: SwitchInfo,
    /// The start of the table. The rest is [`NO_PORT`].
    pub linear: Vec<u8>,
    pub multicast: BTreeMap<Lid, BTreeSet<u8>>,
}

pub(super) struct Host {
    pub name: Option<String>,
    pub adapters: Vec<DeviceId>,
}

pub(super) struct Network {
    elements: Vec<Element>,
    pub hosts: Vec<Host>,
    pub ethernets: Vec<EthernetNetwork>,
    /// The RoCE ports that listen to each group.
    pub listeners: BTreeSet<(Gid, PortId)>,
    pub host_names: FxHashMap<String, NodeId>,
    pub addresses: FxHashMap<IpAddr, PortId>,
    pub guids: FxHashMap<Guid, PortId>,
    pub roce_gids: FxHashMap<Gid, PortId>,
    /// Separate subnets may use the same LID. Then this has the last port that took it.
    lids: FxHashMap<Lid, PortId>,
    changed_adapters: BTreeSet<DeviceId>,
    pub forwarding_changed: bool,
    /// The ports whose link went up or down, until their manager is told.
    pub changed_links: Vec<PortId>,
    pub outputs: VecDeque<Output>,
}

impl Element {
    fn new(spec: &DeviceSpec) -> Self {
        let is_switch = spec.host.is_none();
        let ports = spec.ports.iter().map(|port| PortEntry::new(port.clone(), is_switch));
        let switch = is_switch.then(|| {
            let info = SwitchInfo {
                linear_fdb_cap: Lid::FIRST_MULTICAST.0,
                multicast_fdb_cap: MULTICAST_LIDS,
                ..SwitchInfo::default()
            };
            Box::new(Switch { info, linear: Vec::new(), multicast: BTreeMap::new() })
        });
        Self {
            identity: spec.identity.clone(),
            host: spec.host,
            limits: spec.limits,
            index: 0,
            is_removed: false,
            ports: ports.collect(),
            switch,
        }
    }

    fn first_port(&self) -> u8 {
        self.switch.is_none().into()
    }

    /// The highest port number.
    pub fn last_port(&self) -> u8 {
        (self.ports.len() - 1) as u8 + self.first_port()
    }
}

impl Switch {
    pub fn route(&self, lid: Lid) -> u8 {
        let entry = self.linear.get(usize::from(lid.0)).filter(|_| lid <= self.info.linear_fdb_top);
        entry.copied().unwrap_or(NO_PORT)
    }
}

impl Network {
    pub fn new(topology: &Topology) -> Self {
        let hosts =
            topology.hosts.iter().map(|name| Host { name: name.clone(), adapters: Vec::new() });
        let names = topology
            .hosts
            .iter()
            .zip(0..)
            .filter_map(|(name, id)| Some((name.clone()?, NodeId(id))));
        let mut network = Self {
            elements: topology.devices.iter().map(Element::new).collect(),
            hosts: hosts.collect(),
            ethernets: topology.networks.clone(),
            listeners: BTreeSet::new(),
            host_names: names.collect(),
            addresses: FxHashMap::default(),
            guids: FxHashMap::default(),
            roce_gids: FxHashMap::default(),
            lids: FxHashMap::default(),
            changed_adapters: BTreeSet::new(),
            forwarding_changed: false,
            changed_links: Vec::new(),
            outputs: VecDeque::new(),
        };
        for device in network.devices() {
            if let Some(host) = network[device].host {
                network[device].index = network.hosts[host.0 as usize].adapters.len() as u32;
                network.hosts[host.0 as usize].adapters.push(device);
            }
            for port in network.ports(device) {
                network.index_port(port);
                network.train(port);
            }
        }
        network.find_islands();
        network
    }

    fn index_port(&mut self, port: PortId) {
        let spec = self[port].spec.clone();
        self.guids.insert(spec.guid, self.end_port(port));
        self.addresses.extend(spec.addresses.iter().map(|held| (held.address, port)));
        let gids = spec.ethernet.iter().flat_map(|ethernet| &ethernet.gids);
        self.roce_gids.extend(gids.filter(|&&gid| gid != Gid::ZERO).map(|&gid| (gid, port)));
    }

    pub fn devices(&self) -> impl Iterator<Item = DeviceId> + use<> {
        (0..self.elements.len() as u32).map(DeviceId)
    }

    pub fn element(&self, device: DeviceId) -> Option<&Element> {
        self.elements.get(device.0 as usize)
    }

    /// All ports of a device, a switch's port 0 included.
    pub fn ports(&self, device: DeviceId) -> impl Iterator<Item = PortId> + use<> {
        let element = &self[device];
        (element.first_port()..=element.last_port()).map(move |number| PortId { device, number })
    }

    pub fn all_ports(&self) -> impl Iterator<Item = PortId> {
        self.devices().flat_map(|device| self.ports(device))
    }

    pub fn ports_of_host(&self, node: NodeId) -> impl Iterator<Item = PortId> {
        let adapters = self.hosts.get(node.0 as usize).into_iter().flat_map(|host| &host.adapters);
        adapters.flat_map(|&adapter| self.ports(adapter))
    }

    /// Those of the host's ports whose adapter is plugged in.
    pub fn present_ports(&self, node: NodeId) -> impl Iterator<Item = PortId> {
        self.ports_of_host(node).filter(|port| !self[port.device].is_removed)
    }

    /// For a port that came from outside, and so may not exist.
    pub fn get(&self, port: PortId) -> Option<&PortEntry> {
        let element = self.element(port.device)?;
        element.ports.get(usize::from(port.number.checked_sub(element.first_port())?))
    }

    pub fn is_switch(&self, device: DeviceId) -> bool {
        self[device].switch.is_some()
    }

    /// The port that holds this one's LID and keys: on a switch, port 0.
    pub fn end_port(&self, port: PortId) -> PortId {
        if self.is_switch(port.device) { PortId { number: 0, ..port } } else { port }
    }

    /// The far end of a link that is up.
    pub fn live_peer(&self, port: PortId) -> Option<PortId> {
        self.get(port).filter(|entry| entry.is_up())?.spec.peer
    }

    pub fn port_by_lid(&self, lid: Lid) -> Option<PortId> {
        self.lids.get(&lid).copied().filter(|&port| self[port].has_lid(lid))
    }

    pub fn port_by_gid(&self, gid: Gid) -> Option<PortId> {
        let on_infiniband = || {
            let port = *self.guids.get(&gid.guid())?;
            [self[port].info.gid_prefix, Gid::DEFAULT_PREFIX]
                .contains(&gid.prefix())
                .then_some(port)
        };
        self.roce_gids.get(&gid).copied().or_else(on_infiniband)
    }

    pub fn set_lid(&mut self, port: PortId, lid: Lid, lmc: u8) {
        let info = &mut self[port].info;
        if (info.lid, info.lmc) != (lid, lmc) {
            (info.lid, info.lmc) = (lid, lmc);
            let lids = self[port].lids();
            self.lids.extend(lids.map(|lid| (lid, port)));
            self.forwarding_changed = true;
            self.mark_changed(port);
        }
    }

    /// Notes that programs must be shown this port anew.
    pub fn mark_changed(&mut self, port: PortId) {
        if !self.is_switch(port.device) {
            self.changed_adapters.insert(port.device);
        }
    }

    pub fn report(&mut self, at: PortId, event: Event) {
        let node = self.element(at.device).and_then(|element| element.host);
        self.outputs.push_back(Output::Event(node, event));
    }

    /// Changes come first, so that nobody gets a packet or an answer before the state that led to it.
    pub fn poll_output(&mut self) -> Option<Output> {
        if std::mem::take(&mut self.forwarding_changed) {
            return Some(Output::Forwarding);
        }
        self.changed_adapters.pop_first().map(Output::Device).or_else(|| self.outputs.pop_front())
    }

    pub fn host_name(&self, node: NodeId) -> Option<&str> {
        self.hosts.get(node.0 as usize)?.name.as_deref()
    }

    pub fn port_name(&self, port: PortId) -> String {
        let Some(element) = self.element(port.device) else {
            return format!("unknown/{}", port.number);
        };
        let (device, number) = (&element.identity.name, port.number);
        match element.host.and_then(|host| self.host_name(host)) {
            Some(host) => format!("{host}/{device}/{number}"),
            None => format!("{device}/{number}"),
        }
    }

    /// Marks each InfiniBand port with the first port that cables join it to, up or not.
    fn find_islands(&mut self) {
        let mut found = BTreeSet::new();
        for first in self.all_ports().collect::<Vec<_>>() {
            let mut waiting = vec![first];
            while let Some(port) = waiting.pop() {
                if found.insert(port) {
                    self[port].island = first;
                    waiting.extend(self[port].spec.peer);
                    waiting.push(self.end_port(port));
                    if port.number == 0 {
                        waiting.extend(self.ports(port.device));
                    }
                }
            }
        }
    }
}

impl Index<DeviceId> for Network {
    type Output = Element;

    fn index(&self, device: DeviceId) -> &Element {
        &self.elements[device.0 as usize]
    }
}

impl IndexMut<DeviceId> for Network {
    fn index_mut(&mut self, device: DeviceId) -> &mut Element {
        &mut self.elements[device.0 as usize]
    }
}

impl Index<PortId> for Network {
    type Output = PortEntry;

    fn index(&self, port: PortId) -> &PortEntry {
        let element = &self[port.device];
        &element.ports[usize::from(port.number - element.first_port())]
    }
}

impl IndexMut<PortId> for Network {
    fn index_mut(&mut self, port: PortId) -> &mut PortEntry {
        let element = &mut self[port.device];
        let index = port.number - element.first_port();
        &mut element.ports[usize::from(index)]
    }
}
