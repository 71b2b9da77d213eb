//! Fills the switches' tables with shortest paths, as OpenSM's MinHop routing does.

use std::collections::{BTreeMap, VecDeque};

use softib_core::device::{DeviceId, PortId};
use softib_wire::Lid;

use crate::subnet::network::{NO_PORT, Network};

/// The switches and the links that are up between them, by a dense index.
struct Graph {
    switches: Vec<DeviceId>,
    /// For each switch: its own port, and the switch at the far end.
    links: Vec<Vec<(u8, u32)>>,
    /// For each switch: the LIDs that it delivers itself, and by which port.
    exits: Vec<Vec<(Lid, u8)>>,
}

impl Graph {
    fn new(network: &Network) -> Self {
        let switches: Vec<_> =
            network.devices().filter(|&device| network.is_switch(device)).collect();
        let (mut links, mut exits) =
            (vec![Vec::new(); switches.len()], vec![Vec::new(); switches.len()]);
        for (index, &device) in switches.iter().enumerate() {
            for port in network.ports(device) {
                let far = if port.number == 0 { Some(port) } else { network.live_peer(port) };
                let Some(far) = far else { continue };
                match switches.binary_search(&far.device) {
                    Ok(neighbor) if far != port => {
                        links[index].push((port.number, neighbor as u32))
                    }
                    _ => exits[index].extend(network[far].lids().map(|lid| (lid, port.number))),
                }
            }
        }
        Self { switches, links, exits }
    }

    /// Calls `visit` for each other switch that can reach `goal`, with its ports that lead closer.
    fn search_from(&self, goal: usize, mut visit: impl FnMut(usize, &[u8])) {
        let mut distances = vec![u32::MAX; self.switches.len()];
        distances[goal] = 0;
        let (mut reached, mut closer) = (VecDeque::from([goal]), [0; 1 << u8::BITS]);
        while let Some(switch) = reached.pop_front() {
            let (own, mut count) = (distances[switch], 0u8);
            for &(port, neighbor) in &self.links[switch] {
                let distance = &mut distances[neighbor as usize];
                // Without a branch, which would be mispredicted at many of the links.
                closer[usize::from(count)] = port;
                count += u8::from(*distance < own);
                if *distance == u32::MAX {
                    *distance = own + 1;
                    reached.push_back(neighbor as usize);
                }
            }
            if switch != goal {
                visit(switch, &closer[..count.into()]);
            }
        }
    }
}

/// Each switch deals the LIDs out in turn to the ports that lead there equally well.
pub(super) fn route_unicast(network: &mut Network) {
    let graph = Graph::new(network);
    let top = graph.exits.iter().flatten().map(|&(lid, _)| lid).max().unwrap_or_default();
    let mut tables = Vec::with_capacity(graph.switches.len());
    for &device in &graph.switches {
        let old = network[device].switch.as_mut().map(|switch| std::mem::take(&mut switch.linear));
        let mut table = old.unwrap_or_default();
        table.clear();
        table.resize(usize::from(top.0) + 1, NO_PORT);
        tables.push(table);
    }
    let mut turns = vec![0; tables.len()];
    for (goal, exits) in graph.exits.iter().enumerate() {
        for &(lid, port) in exits {
            tables[goal][usize::from(lid.0)] = port;
        }
        graph.search_from(goal, |switch, closer| {
            let (later, first) = closer.split_at(turns[switch] % closer.len());
            let table = &mut tables[switch];
            for (&(lid, _), &port) in exits.iter().zip(first.iter().chain(later).cycle()) {
                table[usize::from(lid.0)] = port;
            }
            turns[switch] += exits.len();
        });
    }
    for (device, table) in graph.switches.into_iter().zip(tables) {
        if let Some(switch) = &mut network[device].switch {
            (switch.linear, switch.info.linear_fdb_top) = (table, top);
        }
    }
    network.forwarding_changed = true;
}

/// Routes a group along a tree that joins its members' switches. Each member comes with whether it
/// receives, and only receivers get a last hop.
pub(super) fn route_multicast(
    network: &mut Network,
    island: PortId,
    mlid: Lid,
    members: impl Iterator<Item = (PortId, bool)>,
) {
    for device in network.devices() {
        // Another subnet may use the same LID.
        if network.ports(device).next().is_some_and(|port| network[port].island == island)
            && let Some(switch) = &mut network[device].switch
        {
            switch.multicast.remove(&mlid);
        }
    }
    let mut uplinks = BTreeMap::new();
    let mut branches = Vec::new();
    for (member, is_receiver) in members {
        let Some(edge) = network.live_peer(member).filter(|edge| network.is_switch(edge.device))
        else {
            continue;
        };
        if !uplinks.contains_key(&edge.device) {
            span(network, edge.device, &mut uplinks);
        }
        if is_receiver {
            branches.push(edge);
        }
        let mut at = edge.device;
        while let Some(&Some((up, down))) = uplinks.get(&at) {
            branches.extend([up, down]);
            at = down.device;
        }
    }
    for port in branches {
        if let Some(switch) = &mut network[port.device].switch {
            switch.multicast.entry(mlid).or_default().insert(port.number);
        }
    }
}

/// Adds, for each switch that `root` reaches, both ends of its link towards `root`.
fn span(
    network: &Network,
    root: DeviceId,
    uplinks: &mut BTreeMap<DeviceId, Option<(PortId, PortId)>>,
) {
    uplinks.insert(root, None);
    let mut waiting = VecDeque::from([root]);
    while let Some(device) = waiting.pop_front() {
        for down in network.ports(device) {
            if let Some(up) = network.live_peer(down)
                && network.is_switch(up.device)
                && !uplinks.contains_key(&up.device)
            {
                uplinks.insert(up.device, Some((up, down)));
                waiting.push_back(up.device);
            }
        }
    }
}
