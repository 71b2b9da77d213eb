//! Ports, links and switches, with their management agents.

mod addresses;
mod administrator;
mod agent;
mod carry;
mod counters;
mod event;
mod external;
mod files;
mod forward;
mod hotplug;
mod ip;
mod link;
mod lookup;
mod management;
mod manager;
mod network;
mod output;
mod port;
mod queries;
mod sa_client;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use addresses::{Neighbor, ip_group};
use administrator::Services;
use agent::Traps;
pub use counters::{Counters, Traffic};
pub use event::{Event, Loss, Refusal, Unresolved, Violation};
use forward::VirtualLane;
pub use forward::{Hop, Hops};
pub use ip::Destination;
use manager::BuiltIn;
use network::Network;
pub use output::Output;
use queries::Queries;
pub use queries::{Answer, Group, Join, Path, PathQuery, QueryId, ServiceQuery};
use serde::{Deserialize, Serialize};
use softib_core::device::{NodeId, PortId};
use softib_core::id::FileId;
use softib_core::route::{Frame, Route};
use softib_core::time::Instant;
use softib_wire::{Gid, Mtu, Qpn};

use crate::topology::Topology;
use crate::umad;

/// Who brings the InfiniBand ports up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Manager {
    #[default]
    BuiltIn,
    /// The ports wait in INIT for a program to do it.
    None,
}

/// Everything between the adapters' queue pairs, and all that manages it.
pub struct Subnet {
    network: Network,
    default_node: NodeId,
    manager: Option<BuiltIn>,
    services: Services,
    /// Only for a real manager: the built-in one sees the ports themselves.
    traps: Traps,
    queries: Queries,
    transactions: umad::Transactions,
    umad_files: BTreeMap<FileId, umad::File>,
    issm_files: BTreeMap<FileId, PortId>,
    /// The `umad` files that have outlived their adapter.
    ended_files: BTreeSet<FileId>,
}

impl Subnet {
    pub fn new(topology: &Topology, manager: Manager) -> Self {
        let mut network = Network::new(topology);
        let manager =
            (manager == Manager::BuiltIn).then(|| BuiltIn::start(&mut network, topology.settings));
        // Nobody has seen an earlier state.
        while network.poll_output().is_some() {}
        let (services, traps, queries, transactions, umad_files, issm_files) = Default::default();
        let mut subnet = Self {
            network,
            default_node: topology.default_host,
            manager,
            services,
            traps,
            queries,
            transactions,
            umad_files,
            issm_files,
            ended_files: BTreeSet::new(),
        };
        subnet.register_administrators();
        subnet
    }

    /// Where data with this route would go.
    pub fn forward(&self, from: PortId, route: &Route) -> Result<Hops, Event> {
        let mut hops = Hops::default();
        match self.network.forward(from, route, VirtualLane::Data, &mut hops) {
            Ok(()) => Ok(hops),
            Err(lost) => Err(self.network.explain(from, route, VirtualLane::Data, lost)),
        }
    }

    /// Whether every link of `hops` carries packets of `mtu`.
    pub fn fits(&self, hops: &Hops, mtu: Mtu) -> bool {
        hops.links.iter().all(|hop| self.network.mtu_of(hop) >= mtu)
    }

    /// Counts packets that took `hops` without being carried.
    pub fn count(&mut self, hops: &Hops, packets: u64, payload_bytes: u64) {
        self.network.count(hops, packets, payload_bytes);
    }

    /// Takes one packet to its ports, and counts it. A directed route is updated in place.
    pub fn carry(&mut self, now: Instant, from: PortId, frame: &mut Frame) -> Result<Hops, Event> {
        self.sweep_if_changed();
        let hops = self.network.carry(from, frame)?;
        if let (Qpn::GSI, &[at]) = (frame.headers.bth.dest_qp, &hops.to[..])
            && let Some((violation, event)) = self.network.bad_key(from, at, frame)
        {
            self.violated(now, at, violation, Some(frame));
            return Err(event);
        }
        Ok(hops)
    }

    /// Counts a packet that an adapter's own queue pair refused.
    pub fn count_violation(&mut self, now: Instant, port: PortId, violation: Violation) {
        self.violated(now, port, violation, None);
    }

    fn violated(
        &mut self,
        now: Instant,
        port: PortId,
        violation: Violation,
        packet: Option<&Frame>,
    ) {
        if !self.has_port(port) {
            return;
        }
        let port = self.network.end_port(port);
        let info = &mut self.network[port].info;
        let counter = match violation {
            Violation::PKey => &mut info.p_key_violations,
            Violation::QKey => &mut info.q_key_violations,
        };
        *counter = counter.saturating_add(1);
        self.network.mark_changed(port);
        if self.manager.is_none() {
            self.traps.bad_key(now, &mut self.network, port, violation, packet);
        }
    }

    /// Plugs in or pulls this end of the port's cable. The link is up while both ends are in.
    pub fn set_link(&mut self, now: Instant, port: PortId, up: bool) {
        if self.has_port(port) {
            self.network.set_plugged(port, up);
            self.run(now);
        }
    }

    /// Lets a RoCE port hear a group. On InfiniBand, joining decides that.
    pub fn attach_multicast(&mut self, port: PortId, group: Gid) {
        if self.network.get(port).is_some_and(|entry| entry.is_roce())
            && self.network.listeners.insert((group, port))
            && self.network.is_external(port)
        {
            self.network.outputs.push_back(Output::Membership { group, is_member: true });
        }
    }

    pub fn detach_multicast(&mut self, port: PortId, group: Gid) {
        if self.network.listeners.remove(&(group, port)) && self.network.is_external(port) {
            self.network.outputs.push_back(Output::Membership { group, is_member: false });
        }
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        self.traps.handle_timeout(now, &mut self.network);
        self.transactions.handle_timeout(now);
        self.run(now);
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.traps.poll_timeout().into_iter().chain(self.transactions.poll_timeout()).min()
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.sweep_if_changed();
        self.network.poll_output()
    }

    /// Lets the built-in manager react to changed links: once, however many they are.
    fn sweep_if_changed(&mut self) {
        if let Some(manager) = &self.manager
            && !std::mem::take(&mut self.network.changed_links).is_empty()
        {
            manager.sweep(&mut self.network);
        }
    }
}
