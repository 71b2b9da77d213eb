//! Which links are slow, and which of those a packet crosses.

use std::collections::{BTreeMap, BTreeSet};

use softib_core::device::PortId;
use softib_core::route::Route;
use softib_core::timing::{Bandwidth, LinkTiming};
use softib_subnet::subnet::{Hop, Subnet};
use softib_wire::Lid;

/// One direction of a link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Direction {
    OutOf(PortId),
    /// From an Ethernet network, whose switches have no ports of their own here.
    Into(PortId),
}

impl Direction {
    pub fn port(self) -> PortId {
        let (Self::OutOf(port) | Self::Into(port)) = self;
        port
    }
}

/// The slow links on a packet's way, in order.
pub(super) type SlowPath = Vec<(Direction, LinkTiming)>;

pub struct Settings {
    topology: BTreeMap<PortId, LinkTiming>,
    /// Each with the rule that set it.
    throttles: BTreeMap<PortId, (Bandwidth, String)>,
}

impl Settings {
    pub(super) fn new(topology: BTreeMap<PortId, LinkTiming>) -> Self {
        Self { topology, throttles: BTreeMap::new() }
    }

    pub fn throttle(&mut self, port: PortId, to: Bandwidth, rule: &str) {
        self.throttles.insert(port, (to, rule.to_owned()));
    }

    pub fn lift_throttles(&mut self) {
        self.throttles.clear();
    }

    /// The rules that still limit some link.
    pub fn rules(&self) -> Vec<String> {
        let rules: BTreeSet<_> = self.throttles.values().map(|(_, rule)| rule).collect();
        rules.into_iter().cloned().collect()
    }

    pub(super) fn slow_nothing(&self) -> bool {
        self.topology.is_empty() && self.throttles.is_empty()
    }

    /// A throttle never makes a link faster than the topology says.
    fn timing(&self, port: PortId) -> LinkTiming {
        let timing = self.topology.get(&port).copied().unwrap_or_default();
        let throttle = self.throttles.get(&port).map(|&(to, _)| to);
        LinkTiming { bandwidth: timing.bandwidth.into_iter().chain(throttle).min(), ..timing }
    }

    pub(super) fn path(&self, from: PortId, route: &Route, subnet: &Subnet) -> SlowPath {
        if self.slow_nothing() {
            return Vec::new();
        }
        let leg = |direction: Direction| (direction, self.timing(direction.port()));
        let hops = subnet.forward(from, route).ok().filter(|_| !route.is_multicast());
        let mut path = match hops.as_ref().map(|hops| &hops.links[..]) {
            // What goes to many ports, or to none of ours, still leaves by its own.
            None => vec![leg(Direction::OutOf(from))],
            // What a port sends to itself passes that port, but no cable.
            Some(&[Hop { to, .. }]) if to == from => {
                let timing = LinkTiming { latency: Default::default(), ..self.timing(from) };
                vec![(Direction::OutOf(from), timing)]
            }
            Some(&[Hop { to, .. }]) if is_roce(route) => {
                vec![leg(Direction::OutOf(from)), leg(Direction::Into(to))]
            }
            Some(hops) => hops.iter().map(|hop| leg(Direction::OutOf(hop.from))).collect(),
        };
        path.retain(|(_, timing)| *timing != LinkTiming::default());
        path
    }
}

pub(super) fn is_roce(route: &Route) -> bool {
    route.dlid == Lid(0) && route.global.is_some()
}
