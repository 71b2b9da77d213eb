//! What links and rules do to the hosts' own IP traffic.

use std::net::IpAddr;

use super::Fabric;

impl Fabric {
    /// Whether TCP and UDP pass between two addresses just now. Only traffic between two nodes' ports can be cut.
    ///
    /// It needs no subnet manager, since programs use it to start one.
    pub fn carries_ip(&self, from: IpAddr, to: IpAddr) -> bool {
        let subnet = &self.subnet;
        let (Some(from), Some(to)) = (subnet.port_with_address(from), subnet.port_with_address(to))
        else {
            return true;
        };
        let is_severed = || self.faults.has_unplugged() && subnet.are_severed(from, to);
        subnet.node_of(from.device) == subnet.node_of(to.device)
            || subnet.has_link(from)
                && subnet.has_link(to)
                && !self.faults.injector.is_partitioned(from, to)
                && !is_severed()
    }
}
