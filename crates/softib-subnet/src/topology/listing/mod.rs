//! Reads the listings that have a line for each port: `ibnetdiscover -p` and `iblinkinfo`.
//!
//! They name no nodes, so it finds which ports belong to one.

mod iblinkinfo;
mod ibnetdiscover;
mod row;

pub(super) use iblinkinfo::is_row as recognizes_links;
pub(super) use ibnetdiscover::is_row as recognizes_ports;
use row::{Port, Row};
use rustc_hash::{FxHashMap, FxHashSet};
use softib_core::rate::Rate;
use softib_wire::{Guid, Lid};

use super::builder::Cause;
use super::inventory::{Addresses, Cable, End, Inventory, Kind, Node, check_port_count, host_in};
use super::source::{Line, Sources, lines};
use super::{Error, Identity, Topology};

/// A node with a higher port is a switch.
const MAX_ADAPTER_PORT: u8 = 4;

pub(super) fn read_ports(
    file: &str,
    text: &str,
    sources: &mut Sources<'_>,
) -> Result<Topology, Error> {
    let mut rows = Vec::new();
    for (line, text) in lines(file, text).filter(|(_, text)| recognizes_ports(text)) {
        add_row(&mut rows, &line, ibnetdiscover::row(&line, text), "ibnetdiscover -p")?;
    }
    build(rows, sources)
}

pub(super) fn read_links(
    file: &str,
    text: &str,
    sources: &mut Sources<'_>,
) -> Result<Topology, Error> {
    let (mut rows, mut heading) = (Vec::new(), iblinkinfo::Heading::default());
    for (line, text) in lines(file, text).filter(|(_, text)| !text.starts_with('#')) {
        if recognizes_links(text) {
            add_row(&mut rows, &line, iblinkinfo::row(&line, text, heading), "iblinkinfo")?;
        } else {
            heading = iblinkinfo::heading(text).unwrap_or(heading);
        }
    }
    build(rows, sources)
}

fn add_row<'a>(
    rows: &mut Vec<Row<'a>>,
    line: &Line,
    row: Option<Row<'a>>,
    tool: &str,
) -> Result<(), Error> {
    check_port_count(rows.len()).map_err(|cause| line.error(cause))?;
    let damaged =
        || line.error(format!("this is not a whole line of `{tool}`: was it wrapped or cut?"));
    rows.push(row.ok_or_else(damaged)?);
    Ok(())
}

fn build(mut rows: Vec<Row<'_>>, sources: &mut Sources<'_>) -> Result<Topology, Error> {
    // The tools list the node that they ran on last. It is to be the first host.
    rows.reverse();
    complete_far_ends(&mut rows)?;
    let mut nodes = Nodes::new(&rows);
    for row in &rows {
        nodes.place(&row.line, &row.near).map_err(|cause| row.line.error(cause))?;
    }
    for Row { line, near, far, rate } in &rows {
        let Some(far) = far else { continue };
        let [near, far] =
            [near, far].map(|port| nodes.place(line, port).map_err(|it| line.error(it)));
        if rate.is_none() {
            sources.note(line, format!("this link's rate is unknown: taking {}", Rate::default()));
        }
        nodes.inventory.cables.push(Cable { line: line.clone(), ends: [near?, far?], rate: *rate });
    }
    nodes.inventory.build()
}

/// Without `-l`, iblinkinfo gives a far end no GUID. Its own line does, if the listing has that.
fn complete_far_ends(rows: &mut [Row<'_>]) -> Result<(), Error> {
    /// What a line says of a far end.
    fn sign<'a>(port: &Port<'a>) -> (Lid, &'a str, u8) {
        (port.lid, port.description, port.number)
    }
    // `None` stands for several that look the same, as they may before a manager has given LIDs.
    let mut by_cable: FxHashMap<_, Option<Port<'_>>> = FxHashMap::default();
    let mut by_lid = FxHashMap::default();
    for Row { near, far, .. } in &*rows {
        let known = by_cable.entry((sign(near), far.as_ref().map(sign))).or_insert(Some(*near));
        known.take_if(|known| known.guid != near.guid);
        by_lid.insert((near.lid, near.description), *near);
    }
    for Row { line, near, far, .. } in rows {
        let Some(far) = far.as_mut().filter(|far| far.guid.is_none()) else { continue };
        let listed = match by_cable.get(&(sign(far), Some(sign(near)))) {
            Some(None) => {
                return Err(line.error("several ports look like this far end: use `iblinkinfo -l`"));
            }
            Some(port) => port.as_ref(),
            None => by_lid.get(&(far.lid, far.description)).filter(|_| far.lid != Lid(0)),
        };
        if let Some(listed) = listed {
            (far.kind, far.guid) = (listed.kind, listed.guid);
        }
    }
    Ok(())
}

/// What all ports of a switch share, or what tells one port of an adapter.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Address<'a> {
    Guid(Guid),
    Lid(Lid, &'a str),
}

impl<'a> Address<'a> {
    fn of(port: &Port<'a>) -> Self {
        port.guid.map_or(Self::Lid(port.lid, port.description), Self::Guid)
    }
}

/// What all ports of a node share.
#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Address(Address<'a>),
    /// An adapter's own `HOST DEVICE`.
    Description(&'a str),
    /// The description of a model, and the GUID that the ports count on from.
    Model(&'a str, u64),
}

#[derive(Default)]
struct Nodes<'a> {
    inventory: Inventory,
    by_key: FxHashMap<Key<'a>, usize>,
    /// The addresses that several ports have, or one with a number too high for an adapter.
    switches: FxHashSet<Address<'a>>,
    /// The descriptions that several nodes have.
    shared: FxHashSet<&'a str>,
}

impl<'a> Nodes<'a> {
    fn new(rows: &[Row<'a>]) -> Self {
        let mut nodes = Self::default();
        let (mut numbers, mut owners) = (FxHashMap::default(), FxHashMap::default());
        for port in rows.iter().flat_map(|row| std::iter::once(&row.near).chain(&row.far)) {
            let address = Address::of(port);
            if *numbers.entry(address).or_insert(port.number) != port.number
                || port.number > MAX_ADAPTER_PORT
                || port.description.starts_with("MF0;")
            {
                nodes.switches.insert(address);
            }
            if *owners.entry((port.description, port.number)).or_insert(address) != address {
                nodes.shared.insert(port.description);
            }
        }
        nodes
    }

    fn place(&mut self, line: &Line, port: &Port<'a>) -> Result<End, Cause> {
        let (address, description) = (Address::of(port), port.description);
        let likely = if self.switches.contains(&address) { Kind::Switch } else { Kind::Adapter };
        let kind = port.kind.unwrap_or(likely);
        let key = match port.guid {
            _ if kind == Kind::Switch => Key::Address(address),
            _ if host_in(description).is_some() && !self.shared.contains(description) => {
                Key::Description(description)
            }
            Some(guid) => Key::Model(description, guid.0.wrapping_sub(port.number.into())),
            None => Key::Address(address),
        };
        let index = match self.by_key.get(&key) {
            Some(&index) => index,
            None => self.inventory.add(node(line, kind, port))?,
        };
        self.by_key.insert(key, index);
        let node = &mut self.inventory.nodes[index];
        node.port_count = node.port_count.max(port.number.into());
        let held = Addresses { guid: port.guid.unwrap_or_default(), lid: port.lid, lmc: 0 };
        node.addresses.insert(if kind == Kind::Switch { 0 } else { port.number }, held);
        // The listings lack an adapter's own GUID. Most have that of their first port.
        node.identity.guid = node.addresses.values().next().map_or(held.guid, |first| first.guid);
        if node.identity.guid != Guid(0) {
            node.id = format!("{}-{:016x}", letter(kind), node.identity.guid.0);
        }
        Ok((index, port.number))
    }
}

/// What ibnetdiscover starts a node's ID with.
fn letter(kind: Kind) -> char {
    ['S', 'H', 'R'][kind as usize]
}

fn node(line: &Line, kind: Kind, port: &Port<'_>) -> Node {
    Node {
        line: line.clone(),
        kind,
        id: format!("{}-lid{}", letter(kind), port.lid),
        label: port.description.into(),
        identity: Identity { description: port.description.into(), ..Identity::default() },
        port_count: 0,
        addresses: Default::default(),
    }
}
