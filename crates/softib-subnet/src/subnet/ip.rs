//! Where the hosts' own IP traffic goes.

use std::collections::BTreeSet;
use std::net::IpAddr;

use softib_core::device::{InterfaceAddress, NodeId, PortId};

use super::Subnet;
use super::addresses::is_on_link;

/// Whom an IP address means to a host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    Node(NodeId),
    /// A loopback address that no port holds, or the wildcard.
    Loopback,
    /// A broadcast address or a multicast group.
    Everyone,
    /// It is on one of the host's IP subnets, but nobody has it.
    Vacant,
    /// The machine, or its network.
    Outside,
}

fn is_broadcast(held: &InterfaceAddress, address: IpAddr) -> bool {
    let host_bits = u32::MAX.checked_shr(held.prefix_length.into()).unwrap_or(0);
    matches!((held.address, address), (IpAddr::V4(own), IpAddr::V4(address))
        if own.to_bits() | host_bits == address.to_bits())
}

impl Subnet {
    pub fn port_with_address(&self, address: IpAddr) -> Option<PortId> {
        self.network.addresses.get(&address).copied()
    }

    pub fn ip_destination(&self, node: NodeId, address: IpAddr) -> Destination {
        if let Some(owner) = self.port_with_address(address).and_then(|it| self.node_of(it.device))
        {
            return Destination::Node(owner);
        }
        let own =
            || self.network.ports_of_host(node).flat_map(|it| &self.network[it].spec.addresses);
        if address.is_multicast()
            || address == IpAddr::from([u8::MAX; 4])
            || own().any(|held| is_broadcast(held, address))
        {
            Destination::Everyone
        } else if address.is_loopback() || address.is_unspecified() {
            Destination::Loopback
        } else if own()
            .any(|it| it.address.is_ipv4() == address.is_ipv4() && is_on_link(it, address))
        {
            Destination::Vacant
        } else {
            Destination::Outside
        }
    }

    /// The address from which a host sends to `destination`. `None` stands for its loopback's.
    pub fn ip_source(&self, node: NodeId, destination: IpAddr) -> Option<IpAddr> {
        match self.ip_destination(node, destination) {
            Destination::Loopback => None,
            Destination::Node(owner) if owner == node => Some(destination),
            _ => {
                let owner = self.port_with_address(destination);
                Some(self.network.choose_source(node, destination, owner)?.1)
            }
        }
    }

    pub fn has_link(&self, port: PortId) -> bool {
        self.network[port].is_up()
    }

    /// Whether two ports that cables join have no chain of working ones left between them.
    pub fn are_severed(&self, one: PortId, other: PortId) -> bool {
        let network = &self.network;
        if network[one].is_roce() || !network.are_joined(one, other) {
            return false;
        }
        let (mut exits, mut passed) = (vec![one], BTreeSet::new());
        while let Some(exit) = exits.pop() {
            match network.live_peer(exit) {
                Some(entry) if entry == other => return false,
                Some(entry) if network.is_switch(entry.device) && passed.insert(entry.device) => {
                    exits.extend(network.ports(entry.device));
                }
                _ => {}
            }
        }
        true
    }
}
