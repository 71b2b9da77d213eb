//! Where a packet goes, as the tables and the states of the ports decide.

use std::collections::BTreeSet;

use softib_core::device::{PortId, PortState};
use softib_core::route::{GlobalRoute, Route};
use softib_wire::mad::smp::MAX_HOPS;
use softib_wire::{Gid, Lid};

use super::network::{NO_PORT, Network};
use super::{Event, Loss, Traffic};

/// The links that a packet crosses and the ports that take it in.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Hops {
    /// One port, unless the packet is multicast. On a switch, the port that it came in by.
    pub to: Vec<PortId>,
    /// A packet that a port sends to itself makes one hop, from that port to that port.
    pub links: Vec<Hop>,
    multicast: bool,
}

/// One crossing of a link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hop {
    pub from: PortId,
    pub to: PortId,
}

/// Where and why a packet ended early.
pub(super) struct Lost {
    pub at: PortId,
    pub loss: Loss,
}

/// Subnet management has VL15 to itself, which works before a port is active.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum VirtualLane {
    Data,
    Management,
}

impl Network {
    /// Fills `hops` as far as the packet gets.
    pub fn forward(
        &self,
        from: PortId,
        route: &Route,
        lane: VirtualLane,
        hops: &mut Hops,
    ) -> Result<(), Lost> {
        let entry = self.get(from).ok_or(Lost { at: from, loss: Loss::NoSuchPort })?;
        hops.multicast = route.is_multicast();
        if entry.is_roce() {
            let global =
                route.global.as_ref().ok_or(Lost { at: from, loss: Loss::NoGlobalRoute })?;
            return self.forward_on_ethernet(from, global, hops);
        }
        if route.dlid.is_multicast() {
            self.flood(from, route.dlid, hops);
            return Ok(());
        }
        let to = self.follow_tables(from, route.dlid, lane, hops)?;
        hops.to.push(to);
        Ok(())
    }

    /// Returns the port that a unicast packet arrives by.
    pub fn follow_tables(
        &self,
        from: PortId,
        dlid: Lid,
        lane: VirtualLane,
        hops: &mut Hops,
    ) -> Result<PortId, Lost> {
        let mut at = from;
        if !self.is_switch(from.device) {
            if self[from].has_lid(dlid) {
                hops.links.push(Hop { from, to: from });
                return Ok(from);
            }
            at = self.cross(from, lane, hops)?;
        }
        for _ in 0..=MAX_HOPS {
            let end = &self[self.end_port(at)];
            if end.has_lid(dlid) || dlid == Lid::PERMISSIVE && lane == VirtualLane::Management {
                return Ok(at);
            }
            let Some(switch) = &self[at.device].switch else {
                return Err(Lost { at, loss: Loss::WrongLid { own: end.info.lid } });
            };
            let out = PortId { number: switch.route(dlid), ..at };
            if matches!(out.number, 0 | NO_PORT) || self.get(out).is_none() {
                return Err(Lost { at, loss: self.unrouted(from, dlid) });
            }
            at = self.cross(out, lane, hops)?;
        }
        Err(Lost { at, loss: Loss::RoutingLoop })
    }

    fn unrouted(&self, from: PortId, dlid: Lid) -> Loss {
        // Separate subnets may use the same LID, and the index has only one of its owners.
        let is_near = |port: &PortId| self[*port].island == self[from].island;
        let near = || self.all_ports().filter(is_near).find(|&port| self[port].has_lid(dlid));
        let indexed = self.port_by_lid(dlid);
        match indexed.map(|owner| if is_near(&owner) { owner } else { near().unwrap_or(owner) }) {
            None => Loss::UnknownLid,
            Some(owner) if self[owner].island != self[from].island => {
                Loss::Apart { owner: self.port_name(owner) }
            }
            Some(owner) if !self[owner].is_up() => {
                Loss::DestinationDown { owner: self.port_name(owner) }
            }
            Some(owner) => Loss::NoRoute { owner: self.port_name(owner) },
        }
    }

    /// Sends a packet over the link of `from`, and returns the far end.
    pub fn cross(&self, from: PortId, lane: VirtualLane, hops: &mut Hops) -> Result<PortId, Lost> {
        let inactive =
            |at: PortId| Lost { at, loss: Loss::PortNotActive { state: self[at].state() } };
        let to = self.live_peer(from).ok_or_else(|| inactive(from))?;
        if lane == VirtualLane::Data && self[from].state() != PortState::Active {
            return Err(inactive(from));
        }
        if lane == VirtualLane::Data && self[to].state() < PortState::Armed {
            return Err(inactive(to));
        }
        hops.links.push(Hop { from, to });
        Ok(to)
    }

    /// An adapter also hands a multicast packet to its own queue pairs.
    fn flood(&self, from: PortId, mlid: Lid, hops: &mut Hops) {
        hops.to.push(from);
        let mut visited = BTreeSet::new();
        let mut leaving = vec![from];
        while let Some(out) = leaving.pop() {
            let Ok(at) = self.cross(out, VirtualLane::Data, hops) else { continue };
            match &self[at.device].switch {
                None => hops.to.push(at),
                Some(switch) if visited.insert(at.device) => {
                    let numbers = switch.multicast.get(&mlid).into_iter().flatten();
                    let ports = numbers.map(|&number| PortId { number, ..at });
                    leaving.extend(ports.filter(|&port| port != at && self.get(port).is_some()));
                }
                Some(_) => {}
            }
        }
    }

    fn forward_on_ethernet(
        &self,
        from: PortId,
        route: &GlobalRoute,
        hops: &mut Hops,
    ) -> Result<(), Lost> {
        let mut reach = |to| {
            hops.to.push(to);
            hops.links.push(Hop { from, to });
        };
        let understands = |to: PortId| {
            !route.is_roce_v1
                || self[to].has_roce_v1() && self.ethernet_of(to) == self.ethernet_of(from)
        };
        if route.dgid.is_multicast() {
            reach(from);
            let listeners = self.listeners_of(route.dgid);
            let is_neighbor = |&port: &PortId| {
                self.ethernet_of(port) == self.ethernet_of(from)
                    && self[port].is_up()
                    && understands(port)
            };
            for port in
                listeners.filter(|&port| port != from && self[from].is_up()).filter(is_neighbor)
            {
                reach(port);
            }
            return Ok(());
        }
        let lost = |loss| Lost { at: from, loss };
        let owner = self.roce_gids.get(&route.dgid).copied();
        if owner != Some(from) && !self[from].is_up() {
            return Err(lost(Loss::PortNotActive { state: PortState::Down }));
        }
        let is_external = self.ethernet_of(from).is_some_and(|it| self.ethernets[it].external);
        if owner.map_or(route.is_roce_v1 && is_external, |to| !understands(to)) {
            return Err(lost(Loss::RoceV1));
        }
        let to = owner.ok_or_else(|| lost(Loss::UnknownGid))?;
        if !self.are_joined(from, to) {
            return Err(lost(Loss::Apart { owner: self.port_name(to) }));
        }
        let link_local = [route.sgid, route.dgid].into_iter().find(|gid| gid.is_link_local());
        if let Some(gid) = link_local.filter(|_| self.ethernet_of(from) != self.ethernet_of(to)) {
            return Err(lost(Loss::LinkLocal { gid }));
        }
        if to != from && !self[to].is_up() {
            return Err(lost(Loss::DestinationDown { owner: self.port_name(to) }));
        }
        reach(to);
        Ok(())
    }

    pub fn listeners_of(&self, group: Gid) -> impl Iterator<Item = PortId> {
        let listeners = self.listeners.range((group, PortId::default())..);
        listeners.take_while(move |(heard, _)| *heard == group).map(|&(_, port)| port)
    }

    pub fn ethernet_of(&self, port: PortId) -> Option<usize> {
        Some(self[port].spec.ethernet.as_ref()?.network)
    }

    /// Whether packets could pass between two ports if every link were up.
    pub fn are_joined(&self, one: PortId, other: PortId) -> bool {
        match (self.ethernet_of(one), self.ethernet_of(other)) {
            (Some(one), Some(other)) => {
                one == other || self.ethernets[one].routed && self.ethernets[other].routed
            }
            (None, None) => self[one].island == self[other].island,
            _ => false,
        }
    }

    pub fn count(&mut self, hops: &Hops, packets: u64, payload_bytes: u64) {
        let traffic = Traffic::of(packets, payload_bytes, hops.multicast);
        let mut last_sender = None;
        for hop in &hops.links {
            // On Ethernet a multicast packet leaves once, however many ports it reaches.
            if last_sender.replace(hop.from) != Some(hop.from) {
                self[hop.from].counters.transmitted.add(&traffic);
            }
            self[hop.to].counters.received.add(&traffic);
        }
    }

    pub fn count_loss(&mut self, lost: &Lost) {
        if self.get(lost.at).is_none() {
            return;
        }
        let is_switch = self.is_switch(lost.at.device);
        let counters = &mut self[lost.at].counters;
        let counter = match lost.loss {
            Loss::PortNotActive { .. } | Loss::TooLong { .. } => &mut counters.transmit_discards,
            Loss::BadDirectedRoute => return,
            _ if is_switch => &mut counters.switch_relay_errors,
            _ => return,
        };
        *counter = counter.saturating_add(1);
    }

    pub fn explain(&self, from: PortId, route: &Route, lane: VirtualLane, lost: Lost) -> Event {
        let dgid = route.global.map_or(Gid::ZERO, |global| global.dgid);
        let destination = match route.dlid {
            _ if lost.loss == Loss::UnknownGid => {
                return Event::UnknownGid { from: self.port_name(from), gid: dgid };
            }
            _ if self.get(from).is_some_and(|entry| entry.is_roce()) => dgid.to_ip().to_string(),
            Lid::PERMISSIVE => "the end of a directed route".into(),
            dlid => format!("LID {dlid}"),
        };
        Event::Dropped {
            from: self.port_name(from),
            destination,
            at: self.port_name(lost.at),
            loss: lost.loss,
            is_management: lane == VirtualLane::Management,
        }
    }
}
