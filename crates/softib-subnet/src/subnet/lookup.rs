//! Snapshots of nodes, and finding ports by name or address.

use std::net::IpAddr;

use softib_core::device::{Device, DeviceId, Node, NodeId, Port, PortId};
use softib_core::errno::Errno;
use softib_wire::Gid;

use super::{Counters, Event, Neighbor, Subnet};
use crate::topology::PlaceName;

/// Those that return no `Option` must be given a node, device or port of this subnet.
impl Subnet {
    pub fn node_count(&self) -> usize {
        self.network.hosts.len()
    }

    /// Where a command runs unless it names a node.
    pub fn default_node(&self) -> NodeId {
        self.default_node
    }

    pub fn node(&self, id: NodeId) -> Node {
        let host = &self.network.hosts[id.0 as usize];
        Node {
            id,
            name: host.name.clone(),
            devices: host.adapters.iter().map(|&id| self.device(id)).collect(),
        }
    }

    pub fn device(&self, id: DeviceId) -> Device {
        let element = &self.network[id];
        let identity = &element.identity;
        Device {
            id,
            name: identity.name.clone(),
            description: identity.description.clone(),
            node_guid: identity.guid,
            system_image_guid: identity.system_image_guid,
            vendor_id: identity.vendor_id,
            part_id: identity.part_id,
            model: identity.model.clone(),
            limits: element.limits,
            index: element.index,
            removed: element.is_removed,
            ports: self
                .network
                .ports(id)
                .filter(|port| port.number != 0)
                .map(|port| self.port(port))
                .collect(),
        }
    }

    pub fn port(&self, id: PortId) -> Port {
        self.network[id].snapshot(id)
    }

    pub fn counters(&self, port: PortId) -> Counters {
        self.network[port].counters
    }

    pub fn counters_mut(&mut self, port: PortId) -> &mut Counters {
        &mut self.network[port].counters
    }

    pub fn has_port(&self, port: PortId) -> bool {
        self.network.get(port).is_some()
    }

    pub fn switches(&self) -> impl Iterator<Item = DeviceId> {
        self.network.devices().filter(|&device| self.network.is_switch(device))
    }

    pub fn find_node(&self, name: &str) -> Option<NodeId> {
        self.network.host_names.get(name).copied()
    }

    pub fn node_name(&self, node: NodeId) -> Option<&str> {
        self.network.host_name(node)
    }

    /// `None` for a switch.
    pub fn node_of(&self, device: DeviceId) -> Option<NodeId> {
        self.network.element(device)?.host
    }

    /// In the order of the node's `umad` files.
    pub fn ports_of(&self, node: NodeId) -> Vec<PortId> {
        self.network.ports_of_host(node).collect()
    }

    /// The ports that `NODE[/DEVICE][/PORT]` or `SWITCH[/PORT]` names. The default node has no `NODE`.
    pub fn find_ports(&self, name: &str) -> Option<Vec<PortId>> {
        let network = &self.network;
        let PlaceName { owner, device, port: wanted } = PlaceName::parse(name)?;
        let is_called = |device: DeviceId, name: &str| network[device].identity.name == name;
        let mut devices = match self.find_node(owner) {
            Some(node) => network.hosts[node.0 as usize].adapters.clone(),
            None => {
                let is_nameless = |&device: &DeviceId| {
                    network[device].host.and_then(|host| self.node_name(host)).is_none()
                };
                network
                    .devices()
                    .filter(is_nameless)
                    .filter(|&device| is_called(device, owner))
                    .collect()
            }
        };
        if let Some(name) = device {
            // `softibN` stands for a host's Nth adapter, whatever a profile or a real cluster calls that.
            let has_owner = devices.iter().any(|&device| is_called(device, name));
            let nth = name.strip_prefix("softib").and_then(|digits| digits.parse::<usize>().ok());
            match nth.and_then(|nth| devices.get(nth).copied()) {
                Some(device) if !has_owner && !network.is_switch(device) => devices = vec![device],
                _ => devices.retain(|&device| is_called(device, name)),
            }
        }
        let ports = devices.into_iter().flat_map(|device| network.ports(device));
        let ports: Vec<_> = ports
            .filter(|port| port.number != 0 && wanted.is_none_or(|it| it == u64::from(port.number)))
            .collect();
        (!ports.is_empty()).then_some(ports)
    }

    /// As a fault rule names it.
    pub fn device_name(&self, device: DeviceId) -> String {
        let name = &self.network[device].identity.name;
        let host = self.node_of(device).and_then(|node| self.node_name(node));
        host.map_or_else(|| name.clone(), |host| format!("{host}/{name}"))
    }

    pub fn port_name(&self, port: PortId) -> String {
        self.network.port_name(port)
    }

    /// The far end of the port's cable.
    pub fn peer(&self, port: PortId) -> Option<PortId> {
        self.network.get(port)?.spec.peer
    }

    pub fn port_by_address(&self, node: NodeId, address: IpAddr) -> Option<PortId> {
        self.network.port_by_address(node, address)
    }

    /// Of 127.0.0.0/8, the addresses that a topology gives to ports are not loopback addresses.
    pub fn is_loopback(&self, node: NodeId, address: IpAddr) -> bool {
        self.network.is_loopback(node, address)
    }

    pub fn port_by_gid(&self, gid: Gid) -> Option<PortId> {
        self.network.port_by_gid(gid)
    }

    /// Fails as Linux does if a RoCE port could learn no link address for `gid`: its owner's, or a router's.
    pub fn find_link_address(&self, port: PortId, gid: Gid) -> Result<(), Errno> {
        if !self.has_port(port) {
            return Err(Errno::ENODEV);
        }
        self.network.find_link_address(port, gid)
    }

    /// Chooses the port, and the source address unless one is given, by which `node` reaches `destination`.
    pub fn resolve_address(
        &self,
        node: NodeId,
        source: Option<IpAddr>,
        destination: IpAddr,
    ) -> Result<Neighbor, Event> {
        self.network.resolve_address(node, source, destination)
    }
}
