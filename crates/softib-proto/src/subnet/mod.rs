//! Ports, links and switches, with their management agents.

mod addresses;
mod carry;
mod counters;
mod event;
mod forward;
mod link;
mod lookup;
mod manager;
mod network;
mod port;
mod queries;

use serde::{Deserialize, Serialize};
use softib_wire::{Gid, Qpn};

use crate::device::{DeviceId, NodeId, PortId};
use crate::errno::Errno;
use crate::fabric::FileId;
use crate::route::{Frame, Route};
use crate::time::Instant;
use crate::topology::Topology;
use crate::umad;
pub use addresses::{Neighbor, ip_group};
pub use counters::{Counters, Traffic};
pub use event::{Event, Loss, Refusal, Unresolved};
use forward::Lane;
pub use forward::{Hop, Way};
use manager::BuiltIn;
use network::Network;
use queries::Queries;
pub use queries::{Answer, Group, Join, Path, PathQuery, QueryId};

/// Who brings the InfiniBand ports up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Manager {
    #[default]
    BuiltIn,
    /// The ports wait in INIT for a program to do it.
    None,
}

/// A key that a port refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Violation {
    PKey,
    QKey,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Output {
    /// A management datagram to pass to [`Subnet::carry`].
    Transmit(PortId, Frame),
    /// The adapter's snapshot changed.
    Device(DeviceId),
    /// [`Subnet::forward`] may now answer differently.
    Forwarding,
    /// A `umad` file now has something to read, or no longer has.
    Readable(FileId, bool),
    Answer {
        node: NodeId,
        query: QueryId,
        answer: Answer,
    },
    /// It happened at that node, or at a switch.
    Event(Option<NodeId>, Event),
}

/// Everything between the adapters' queue pairs, and all that manages it.
pub struct Subnet {
    network: Network,
    manager: Option<BuiltIn>,
    queries: Queries,
}

impl Subnet {
    pub fn new(topology: &Topology, manager: Manager) -> Self {
        let mut network = Network::new(topology);
        let manager =
            (manager == Manager::BuiltIn).then(|| BuiltIn::start(&mut network, topology.settings));
        // Nobody has seen an earlier state.
        while network.poll_output().is_some() {}
        Self { network, manager, queries: Queries::default() }
    }

    /// Where data with this route would go.
    pub fn forward(&self, from: PortId, route: &Route) -> Result<Way, Event> {
        let mut way = Way::default();
        match self.network.forward(from, route, Lane::Data, &mut way) {
            Ok(()) => Ok(way),
            Err(lost) => Err(self.network.explain(from, route, Lane::Data, lost)),
        }
    }

    /// Counts packets that took `way` without being carried.
    pub fn count(&mut self, way: &Way, packets: u64, payload_bytes: u64) {
        self.network.count(way, packets, payload_bytes);
    }

    /// Takes one packet to its ports, and counts it. A directed route is updated in place.
    pub fn carry(&mut self, now: Instant, from: PortId, frame: &mut Frame) -> Result<Way, Event> {
        self.settle();
        let way = self.network.carry(from, frame)?;
        if let (Qpn::GSI, &[at]) = (frame.headers.bth.dest_qp, &way.to[..])
            && let Err((violation, event)) = self.network.check_keys(from, at, frame)
        {
            self.count_violation(now, at, violation);
            return Err(event);
        }
        Ok(way)
    }

    pub fn count_violation(&mut self, _now: Instant, port: PortId, violation: Violation) {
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
    }

    /// Plugs in or pulls this end of the port's cable. The link is up while both ends are in.
    pub fn set_link(&mut self, _now: Instant, port: PortId, up: bool) {
        if self.has_port(port) {
            self.network.set_plugged(port, up);
        }
    }

    /// Lets a RoCE port hear a group. On InfiniBand, joining decides that.
    pub fn attach_multicast(&mut self, port: PortId, group: Gid) {
        if self.network.get(port).is_some_and(|entry| entry.is_roce()) {
            self.network.listeners.insert((group, port));
        }
    }

    pub fn detach_multicast(&mut self, port: PortId, group: Gid) {
        self.network.listeners.remove(&(group, port));
    }

    /// Takes a datagram for queue pair 0 or 1 that is not the connection manager's.
    pub fn handle_mad(&mut self, _now: Instant, _at: PortId, _frame: Frame) {}

    pub fn open_file(
        &mut self,
        _now: Instant,
        _file: FileId,
        _node: NodeId,
        _kind: umad::Kind,
    ) -> Result<(), Errno> {
        Err(Errno::ENODEV)
    }

    pub fn handle_umad(
        &mut self,
        _now: Instant,
        _file: FileId,
        _request: umad::Request,
    ) -> Result<umad::Reply, Errno> {
        Err(Errno::EBADF)
    }

    pub fn close_file(&mut self, _now: Instant, _file: FileId) {}

    pub fn handle_timeout(&mut self, _now: Instant) {}

    pub fn poll_timeout(&self) -> Option<Instant> {
        None
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.settle();
        self.network.poll_output()
    }

    /// Lets the built-in manager react to changed links: once, however many they are.
    fn settle(&mut self) {
        if !std::mem::take(&mut self.network.changed_links).is_empty()
            && let Some(manager) = &self.manager
        {
            manager.sweep(&mut self.network);
        }
    }
}
