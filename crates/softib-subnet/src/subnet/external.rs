//! A port that stands on a real network: what it counts, and the multicast that crosses.

use softib_core::device::{NodeId, PortId};
use softib_core::route::Route;
use softib_wire::Gid;

use super::{Subnet, Traffic};

impl Subnet {
    pub fn external_port(&self, node: NodeId) -> Option<PortId> {
        self.network.ports_of_host(node).find(|&port| self.network.is_external(port))
    }

    /// Whether multicast on this route also leaves for the real network. It needs the port's IP address as its source.
    pub fn sends_group_outside(&self, from: PortId, route: &Route) -> bool {
        let Some(global) = route.global else { return false };
        let source = global.sgid.to_ip();
        self.network.is_external(from)
            && self.network[from].is_up()
            && self.network.addresses.get(&source) == Some(&from)
            && source.is_ipv4() == global.dgid.to_ip().is_ipv4()
    }

    /// The port that takes a packet for `dgid` from the real network.
    pub fn port_from_outside(&self, dgid: Gid) -> Option<PortId> {
        if !dgid.is_multicast() {
            return self.port_by_gid(dgid);
        }
        self.network.listeners_of(dgid).find(|&port| self.network[port].is_up())
    }

    pub fn count_sent_outside(&mut self, port: PortId, packets: u64, payload_bytes: u64) {
        self.network[port].counters.transmitted.add(&Traffic::of(packets, payload_bytes, false));
    }

    pub fn count_received_from_outside(&mut self, port: PortId, traffic: &Traffic) {
        self.network[port].counters.received.add(traffic);
    }
}
