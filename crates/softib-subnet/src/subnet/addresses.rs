//! From IP addresses to ports and GIDs: what routing and ARP do for rdma_cm on a real host.

use std::net::{IpAddr, Ipv4Addr};

use softib_core::device::{InterfaceAddress, LinkLayer, NodeId, PortId};
use softib_core::errno::Errno;
use softib_wire::{Gid, PKey};

use super::network::Network;
use super::{Event, Unresolved};

/// How a host reaches an IP address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Neighbor {
    pub port: PortId,
    pub source: IpAddr,
    pub sgid: Gid,
    pub dgid: Gid,
    pub pkey: PKey,
}

/// The multicast GID of an IP group: the address itself on RoCEv2, and as RFC 4391 maps it on InfiniBand.
pub fn ip_group(address: IpAddr, link: LinkLayer, pkey: PKey) -> Gid {
    let (signature, group): (u128, u128) = match (link, address) {
        (LinkLayer::Roce, _) => return address.into(),
        (_, IpAddr::V4(v4)) if v4.is_broadcast() => (0x401b, v4.to_bits().into()),
        (_, IpAddr::V4(v4)) => (0x401b, (v4.to_bits() & 0x0fff_ffff).into()),
        (_, IpAddr::V6(v6)) => (0x601b, v6.to_bits() & ((1 << 80) - 1)),
    };
    Gid((0xff12 << 112 | signature << 96 | u128::from(pkey.0 | 0x8000) << 80 | group).to_be_bytes())
}

impl Network {
    /// A loopback address that no port holds belongs to each host's first working port.
    pub fn port_by_address(&self, node: NodeId, address: IpAddr) -> Option<PortId> {
        let address = address.to_canonical();
        match self.addresses.get(&address) {
            Some(&port) => Some(port).filter(|port| {
                self[port.device].host == Some(node) && !self[port.device].is_removed
            }),
            None if address.is_loopback() && !self.is_in_use_for_hosts(node, address) => {
                self.first_port(node)
            }
            None => None,
        }
    }

    /// Whether the address only leads back to the host, and is not one that stands for a port's own.
    pub fn is_loopback(&self, node: NodeId, address: IpAddr) -> bool {
        let is_spare =
            || !self.addresses.contains_key(&address) && !self.is_in_use_for_hosts(node, address);
        address == Ipv4Addr::LOCALHOST || address.is_loopback() && (address.is_ipv6() || is_spare())
    }

    /// Hosts take their addresses from 127.0.1.1 up, where a wrong one must not lead back home.
    /// So may other fabrics on a real network.
    fn is_in_use_for_hosts(&self, node: NodeId, address: IpAddr) -> bool {
        (self.host_name(node).is_some()
            || self.ports_of_host(node).any(|port| self.is_external(port)))
            && matches!(address, IpAddr::V4(v4) if v4.octets()[..3] != [127, 0, 0])
    }

    fn first_port(&self, node: NodeId) -> Option<PortId> {
        self.present_ports(node).min_by_key(|&port| std::cmp::Reverse(self[port].state()))
    }

    pub fn resolve_address(
        &self,
        node: NodeId,
        source: Option<IpAddr>,
        destination: IpAddr,
    ) -> Result<Neighbor, Event> {
        let source =
            source.map(|source| source.to_canonical()).filter(|source| !source.is_unspecified());
        self.find_neighbor(node, source, destination.to_canonical())
            .map_err(|cause| Event::AddressUnresolved { destination, cause })
    }

    fn find_neighbor(
        &self,
        node: NodeId,
        source: Option<IpAddr>,
        destination: IpAddr,
    ) -> Result<Neighbor, Unresolved> {
        let bound = source.map(|source| {
            self.port_by_address(node, source)
                .map(|port| (port, source))
                .ok_or(Unresolved::NotLocal { address: source })
        });
        let bound = bound.transpose()?;
        let held_by =
            self.addresses.get(&destination).copied().filter(|it| !self[it.device].is_removed);
        let local = match self.port_by_address(node, destination) {
            None if destination.is_unspecified() => self.first_port(node),
            local => local,
        };
        if let Some(local) = local.filter(|_| held_by.is_none()) {
            let (port, source) = bound.unwrap_or((local, destination));
            let gid = self.gid_of(port, source);
            return Ok(Neighbor {
                port,
                source,
                sgid: gid,
                dgid: gid,
                pkey: self.shared_key(port, port),
            });
        }
        let (port, source) = match bound.or(local.map(|port| (port, destination))) {
            Some(chosen) => chosen,
            None => self.choose_source(node, destination, held_by).ok_or(Unresolved::NoSource)?,
        };
        // Fabrics that share a machine meet at its loopback addresses.
        let leaves_host = local.is_none()
            && !destination.is_multicast()
            && !(destination.is_loopback() && self.is_external(port));
        if bound.is_some() && leaves_host && source.is_ipv4() && self.is_loopback(node, source) {
            return Err(Unresolved::LoopbackSource { address: source });
        }
        let (dgid, pkey) = match held_by {
            Some(far) if self.are_joined(port, far) => {
                (self.gid_of(far, destination), self.shared_key(port, far))
            }
            Some(far) => {
                return Err(Unresolved::Apart {
                    from: self.port_name(port),
                    owner: self.port_name(far),
                });
            }
            None if destination.is_multicast() || self.is_external(port) => {
                (destination.into(), self.shared_key(port, port))
            }
            None => return Err(Unresolved::NoOwner),
        };
        Ok(Neighbor { port, source, sgid: self.gid_of(port, source), dgid, pkey })
    }

    /// Cables do not count, as if the neighbor had been learned before one was pulled.
    pub fn find_link_address(&self, port: PortId, gid: Gid) -> Result<(), Errno> {
        let network = self.ethernet_of(port).ok_or(Errno::EINVAL)?;
        let (owner, address) = (self.roce_gids.get(&gid).copied(), gid.to_ip());
        let is_routed = self.ethernets[network].routed && !gid.is_link_local();
        let is_near = gid.is_link_local()
            || self[port].spec.addresses.iter().any(|own| is_on_link(own, address));
        let has_path = |owner| match is_routed {
            true => self.are_joined(port, owner),
            false => self.ethernet_of(owner) == Some(network),
        };
        if owner.is_some_and(has_path) || self.is_external(port) || is_routed && !is_near {
            Ok(())
        } else if is_near || address.is_ipv4() {
            // Given an interface, IPv4 takes an address without a route to be on its link.
            Err(Errno::ETIMEDOUT)
        } else {
            Err(Errno::ENETUNREACH)
        }
    }

    pub fn is_external(&self, port: PortId) -> bool {
        self.ethernet_of(port).is_some_and(|network| self.ethernets[network].external)
    }

    /// Prefers a port that can reach the owner, then the destination's own IP subnet, then a link that is up.
    pub(super) fn choose_source(
        &self,
        node: NodeId,
        destination: IpAddr,
        owner: Option<PortId>,
    ) -> Option<(PortId, IpAddr)> {
        let held = self
            .present_ports(node)
            .flat_map(|port| self[port].spec.addresses.iter().map(move |held| (port, held)));
        let best = held
            .filter(|(_, held)| held.address.is_ipv4() == destination.is_ipv4())
            .min_by_key(|&(port, held)| {
                let is_link_local = |address| Gid::from(address).is_link_local();
                (
                    !owner.is_none_or(|owner| self.are_joined(port, owner)),
                    !is_on_link(held, destination),
                    held.interface == "lo",
                    is_link_local(held.address) != is_link_local(destination),
                    !self[port].is_up(),
                )
            });
        best.map(|(port, held)| (port, held.address))
    }

    fn gid_of(&self, port: PortId, address: IpAddr) -> Gid {
        let entry = &self[port];
        let Some(ethernet) = &entry.spec.ethernet else { return entry.gid() };
        let same_family =
            entry.spec.addresses.iter().filter(|held| held.address.is_ipv4() == address.is_ipv4());
        let mut candidates =
            [address].into_iter().chain(same_family.map(|held| held.address)).map(Gid::from);
        candidates.find(|gid| ethernet.gids.contains(gid)).unwrap_or(ethernet.gids[0])
    }

    /// The first key of `from` that `to` admits, or failing that its very first.
    pub fn shared_key(&self, from: PortId, to: PortId) -> PKey {
        let keys = &self[from].pkeys;
        let shared = keys.iter().find(|&&key| self[to].admits(key));
        shared.or(keys.first()).copied().unwrap_or(PKey::DEFAULT)
    }
}

pub(super) fn is_on_link(held: &InterfaceAddress, destination: IpAddr) -> bool {
    let bits = |address: IpAddr| u128::from_be_bytes(Gid::from(address).0);
    let mapped_prefix = if destination.is_ipv4() { 96 } else { 0 };
    (bits(held.address) ^ bits(destination)).leading_zeros()
        >= mapped_prefix + u32::from(held.prefix_length)
}
