//! Nodes and cables as the InfiniBand tools list them, and the hosts that they make.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use softib_core::device::{DeviceId, NodeId};
use softib_core::rate::Rate;
use softib_wire::{Guid, Lid};

use super::builder::{Builder, Cause, MAX_PORTS, check_name, too_many_lids};
use super::source::Line;
use super::{Error, Identity, Settings, Topology};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Switch,
    Adapter,
    Router,
}

pub(super) struct Node {
    pub line: Line,
    pub kind: Kind,
    /// What it is called if `label` makes no name of its own.
    pub id: String,
    /// Its description, unless that was only a comment.
    pub label: String,
    /// Zero where the file says nothing.
    pub identity: Identity,
    pub port_count: usize,
    /// By port. A switch's are at port 0.
    pub addresses: BTreeMap<u8, Addresses>,
}

/// Zero where the file says nothing.
#[derive(Clone, Copy, Default)]
pub(super) struct Addresses {
    pub guid: Guid,
    pub lid: Lid,
    pub lmc: u8,
}

/// A node's index, and the number of its port.
pub(super) type End = (usize, u8);

/// It may be listed once for each of its ends.
pub(super) struct Cable {
    pub line: Line,
    pub ends: [End; 2],
    pub rate: Option<Rate>,
}

#[derive(Default)]
pub(super) struct Inventory {
    pub nodes: Vec<Node>,
    pub cables: Vec<Cable>,
    /// The GUID of the node on which the list was made.
    pub origin: Option<Guid>,
}

/// Bounds the memory of a reader, before the builder sees any port.
pub(super) fn check_port_count(listed: usize) -> Result<(), Cause> {
    if listed < MAX_PORTS { Ok(()) } else { Err(format!("a fabric has at most {MAX_PORTS} ports")) }
}

impl Node {
    /// Routers, and the adapters inside switches that do SHARP's reductions, run no programs.
    fn runs_programs(&self) -> bool {
        self.kind == Kind::Adapter && !self.identity.description.contains("Aggregation Node")
    }

    /// Adapters describe themselves as `HOST DEVICE`, and managed switches as `MF0;NAME:MODEL/U1`.
    fn described_name(&self) -> Option<&str> {
        let text = self.label.trim();
        let name = match text.split_once(';') {
            Some((_, rest)) if self.kind == Kind::Switch => rest.split(':').next()?,
            _ if self.kind == Kind::Switch => text,
            _ => host_in(text).unwrap_or(text),
        };
        check_name(name).is_ok().then_some(name)
    }
}

/// The host of a description that reads `HOST DEVICE`. `Host 7` does not.
pub(super) fn host_in(description: &str) -> Option<&str> {
    let mut words = description.split_whitespace();
    let (host, device) = (words.next()?, words.next()?);
    (words.next().is_none() && device.parse::<u64>().is_err()).then_some(host)
}

impl Inventory {
    pub fn add(&mut self, node: Node) -> Result<usize, Cause> {
        if self.nodes.len() == Lid::LAST_UNICAST.0.into() {
            return Err(too_many_lids());
        }
        self.nodes.push(node);
        Ok(self.nodes.len() - 1)
    }

    pub fn build(&self) -> Result<Topology, Error> {
        let addresses = self.nodes.iter().flat_map(|node| node.addresses.values());
        let lmc = addresses.map(|held| held.lmc).max().unwrap_or(0).min(7);
        let mut builder = Builder::new(Settings { lmc, ..Settings::default() });
        let mut devices = vec![DeviceId(0); self.nodes.len()];
        let mut hosts = FxHashMap::default();
        for (index, name) in self.in_order_of_devices() {
            let node = &self.nodes[index];
            devices[index] = add_device(&mut builder, &mut hosts, node, name)
                .map_err(|cause| node.line.error(cause))?;
        }
        for cable in &self.cables {
            add_cable(&mut builder, &devices, cable).map_err(|cause| cable.line.error(cause))?;
        }
        let candidates = self.nodes.iter().zip(&devices).filter(|(node, _)| node.runs_programs());
        let start = candidates.min_by_key(|(node, _)| Some(node.identity.guid) != self.origin);
        if let Some(host) = start.and_then(|(_, &device)| builder.device(device).host) {
            builder.topology.default_host = host;
        }
        builder.finish().map_err(Error::new)
    }

    /// Each node with the name that its description gives. A host's adapters follow its first, by description.
    fn in_order_of_devices(&self) -> Vec<(usize, Option<&str>)> {
        let mut labels: FxHashMap<&str, usize> = FxHashMap::default();
        for node in &self.nodes {
            *labels.entry(&node.label).or_default() += 1;
        }
        let mut owners: FxHashMap<&str, usize> = FxHashMap::default();
        let mut named = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            let name = node.described_name().filter(|_| labels[&*node.label] == 1);
            let first = name.map_or(index, |name| *owners.entry(name).or_insert(index));
            let is_shared = ![node.kind, self.nodes[first].kind].contains(&Kind::Switch);
            let (first, name) =
                if first == index || is_shared { (first, name) } else { (index, None) };
            named.push(((first, node.label.len(), &node.label), (index, name)));
        }
        named.sort();
        named.into_iter().map(|(_, named)| named).collect()
    }
}

fn add_device<'a>(
    builder: &mut Builder,
    hosts: &mut FxHashMap<&'a str, NodeId>,
    node: &Node,
    described: Option<&'a str>,
) -> Result<DeviceId, Cause> {
    let name = builder.free_name(described.unwrap_or(&node.id));
    let device = if node.kind == Kind::Switch {
        builder.add_switch(&name, node.port_count)?
    } else {
        let host = match described.and_then(|name| hosts.get(name)) {
            Some(&host) => host,
            None => builder.add_host(Some(&name))?,
        };
        hosts.extend(described.map(|name| (name, host)));
        builder.add_described_adapter(host, &node.identity.description, node.port_count)?
    };
    let given = &node.identity;
    if given.guid != Guid(0) {
        builder.set_node_guid(device, given.guid)?;
    }
    let identity = &mut builder.device(device).identity;
    identity.description.clone_from(&given.description);
    identity.system_image_guid = given.system_image_guid;
    if (given.vendor_id, given.part_id) != (0, 0) {
        (identity.vendor_id, identity.part_id) = (given.vendor_id, given.part_id);
    }
    for (&number, held) in &node.addresses {
        if node.kind == Kind::Switch && number == 0 {
            builder.device(device).ports[0].lid = held.lid;
        } else if node.kind != Kind::Switch {
            // A cable to a port that does not exist is refused with its own line.
            let Ok(port) = builder.port_id(device, number.into()) else { continue };
            builder.port(port).lid = held.lid;
            if held.guid != Guid(0) {
                builder.set_port_guid(port, held.guid)?;
            }
        }
    }
    Ok(device)
}

fn add_cable(builder: &mut Builder, devices: &[DeviceId], cable: &Cable) -> Result<(), Cause> {
    let [near, far] =
        cable.ends.map(|(node, number)| builder.port_id(devices[node], number.into()));
    let (near, far) = (near?, far?);
    if builder.port(near).peer != Some(far) {
        builder.connect(near, far)?;
    }
    if let Some(rate) = cable.rate {
        builder.port(near).rate = rate;
        builder.port(far).rate = rate;
    }
    Ok(())
}
