//! Where an IP address leads from a node, and whether the way is open.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rustc_hash::FxHashMap;
use softib_core::device::NodeId;
use softib_core::errno::Errno;
use softib_fabric::fabric::Fabric;
use softib_subnet::subnet::{Destination, Subnet};

/// Remembers which pairs of addresses reach each other, until the fabric's epoch changes.
#[derive(Debug, Default)]
pub(super) struct Routes {
    epoch: u64,
    known: FxHashMap<(IpAddr, IpAddr), bool>,
}

impl Routes {
    /// Says whether earlier answers may no longer hold.
    pub fn renew(&mut self, fabric: &Fabric) -> bool {
        let has_changed = std::mem::replace(&mut self.epoch, fabric.epoch()) != fabric.epoch();
        if has_changed {
            self.known.clear();
        }
        has_changed
    }

    pub fn is_open(&mut self, fabric: &Fabric, from: IpAddr, to: IpAddr) -> bool {
        *self.known.entry((from, to)).or_insert_with(|| fabric.carries_ip(from, to))
    }
}

/// False for an address that only the machine might have.
pub(super) fn is_bindable(subnet: &Subnet, node: NodeId, address: IpAddr) -> io::Result<bool> {
    match subnet.ip_destination(node, address) {
        Destination::Node(owner) if owner != node => Err(Errno::EADDRNOTAVAIL.into()),
        Destination::Vacant => Err(Errno::EADDRNOTAVAIL.into()),
        Destination::Outside => Ok(false),
        Destination::Node(_) | Destination::Loopback | Destination::Everyone => Ok(true),
    }
}

fn loopback(like: IpAddr) -> IpAddr {
    if like.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}

/// As a destination, the wildcard means the loopback.
pub(super) fn meant(to: SocketAddr) -> SocketAddr {
    if to.ip().is_unspecified() { (loopback(to.ip()), to.port()).into() } else { to }
}

/// The address from which a socket that is bound to `bound` sends to `to`.
pub(super) fn source(subnet: &Subnet, node: NodeId, bound: Option<IpAddr>, to: IpAddr) -> IpAddr {
    let is_usable = |it: &IpAddr| {
        !it.is_unspecified() && subnet.ip_destination(node, *it) != Destination::Everyone
    };
    bound.filter(is_usable).or_else(|| subnet.ip_source(node, to)).unwrap_or(loopback(to))
}
