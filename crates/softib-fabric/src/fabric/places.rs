//! Finds the nodes, ports and cables that a fault rule names.

use softib_core::device::{DeviceId, NodeId, PortId};
use softib_core::spelling;
use softib_subnet::subnet::Subnet;

use crate::fault::{self, Action, Places, Ports, Rule};

/// The ports that each of the rule's names stands for.
pub(super) fn find(subnet: &Subnet, rule: &Rule) -> Result<Places, fault::Error> {
    let mut places = Places::new();
    for name in rule.places() {
        let ports = subnet.find_ports(name).ok_or_else(|| unknown(subnet, rule, name))?;
        places.insert(name.clone(), ports.into_iter().collect());
    }
    check(subnet, rule, &places).map_err(|cause| fault::Error::new(&rule.text, cause, None))?;
    Ok(places)
}

fn unknown(subnet: &Subnet, rule: &Rule, name: &str) -> fault::Error {
    let mut known = Vec::new();
    for node in (0..subnet.node_count() as u32).map(|node| subnet.node(NodeId(node))) {
        let ports = node.devices.iter().flat_map(|device| &device.ports);
        let ports: Vec<_> = ports.map(|port| subnet.port_name(port.id)).collect();
        match node.name {
            Some(name) => known.push(name),
            None => known.extend(node.devices.into_iter().map(|device| device.name)),
        }
        if name.contains('/') {
            known.extend(ports);
        }
    }
    let switches = subnet.switches().map(|switch| subnet.device(switch).name);
    known.extend(switches.filter(|switch| spelling::is_typo_of(name, switch)));
    let right = spelling::nearest(name, known.iter().map(String::as_str));
    let cause = format!("the fabric has no node, switch or port `{name}`");
    let mended = Some(rule.renamed(name, right)).filter(|text| {
        let is_known = |place: &&String| subnet.find_ports(place).is_some();
        text.parse::<Rule>().is_ok_and(|rule| rule.places().iter().all(is_known))
    });
    fault::Error::new(&rule.text, cause, mended)
}

/// Refuses a rule whose names exist but could never let it do anything.
fn check(subnet: &Subnet, rule: &Rule, places: &Places) -> Result<(), String> {
    let is_switch = |name: &&String| nodes_at(subnet, &places[*name]).is_empty();
    let hosts: Vec<&String> = match rule.action.in_the_end() {
        Action::SetLink { place, toward: Some(toward), .. }
        | Action::Throttle { place, toward: Some(toward), .. }
            if cables(subnet, places, place, Some(toward)).is_empty() =>
        {
            return Err(format!("no cable joins {place} and {toward}"));
        }
        Action::SetLink { .. } | Action::Throttle { .. } => Vec::new(),
        Action::Partition(one, other)
            if let Some(name) = one.iter().find(|name| {
                other.iter().any(|other| !places[*name].is_disjoint(&places[other]))
            }) =>
        {
            return Err(format!("{name} is on both sides"));
        }
        Action::Calls { node: Some(name), .. }
        | Action::FailSrqs { node: Some(name) }
        | Action::DelayCompletions { node: Some(name), .. }
            if nodes_at(subnet, &places[name])
                .iter()
                .any(|&node| !places[name].contains(&first_port(subnet, node))) =>
        {
            return Err(format!("{name} is only a part of a node, and this acts on a whole one"));
        }
        Action::SetDevice { place, .. }
            if devices_at(&places[place]).into_iter().any(|device| {
                subnet.node_of(device).is_some()
                    && subnet
                        .device(device)
                        .ports
                        .iter()
                        .any(|port| !places[place].contains(&port.id))
            }) =>
        {
            return Err(format!("{place} is one port of several, and this acts on a whole device"));
        }
        Action::Packets { scope, .. } => scope.from.iter().chain(&scope.to).collect(),
        _ => rule.places(),
    };
    match hosts.into_iter().find(is_switch) {
        Some(name) => Err(format!("{name} is a switch, and this needs a node")),
        None => Ok(()),
    }
}

pub(super) fn nodes_at(subnet: &Subnet, ports: &Ports) -> Vec<NodeId> {
    let mut nodes: Vec<_> = ports.iter().filter_map(|port| subnet.node_of(port.device)).collect();
    nodes.dedup();
    nodes
}

pub(super) fn devices_at(ports: &Ports) -> Vec<DeviceId> {
    let mut devices: Vec<_> = ports.iter().map(|port| port.device).collect();
    devices.dedup();
    devices
}

/// It stands for the node in rules about calls and completions.
pub(super) fn first_port(subnet: &Subnet, node: NodeId) -> PortId {
    subnet.ports_of(node).first().copied().unwrap_or_default()
}

/// The ports of `place` whose cables lead to `toward`, or anywhere.
pub(super) fn cables(
    subnet: &Subnet,
    places: &Places,
    place: &str,
    toward: Option<&String>,
) -> Vec<PortId> {
    let leads_there = |port: &PortId| {
        toward.is_none_or(|toward| {
            subnet.peer(*port).is_some_and(|peer| places[toward].contains(&peer))
        })
    };
    places[place].iter().copied().filter(leads_there).collect()
}
