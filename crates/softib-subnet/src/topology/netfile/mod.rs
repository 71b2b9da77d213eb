//! Reads what ibnetdiscover prints and ibsim reads, with the meaning that ibsim gives it.

mod console;
mod masks;
mod settings;
mod syntax;

use console::{Console, Nodes, full_id};
use masks::Masks;
use rustc_hash::{FxHashMap, FxHashSet};
use settings::Settings;
use softib_core::rate::Rate;
use softib_wire::Guid;
use syntax::{Header, Port, enclosed};

use super::builder::Cause;
use super::inventory::{Addresses, Cable, End, Inventory, Kind, Node, check_port_count};
use super::source::{Line, Sources, lines};
use super::{Error, Identity, Topology};

pub(super) fn recognizes(line: &str) -> bool {
    syntax::header(line).is_some_and(|header| header.id.is_some())
        || line.starts_with("vendid=")
        || line.starts_with("include") && line.ends_with('"') && !line.contains('=')
        || syntax::is_port(line) && line.contains('"')
}

pub(super) fn read(file: &str, text: &str, sources: &mut Sources<'_>) -> Result<Topology, Error> {
    let mut reader = Reader::default();
    reader.read(file, text, sources, 0)?;
    reader.add_cables(sources)?;
    reader.drop_clashing_guids();
    reader.inventory.build()
}

/// A port's line, until all nodes are known.
struct Listed {
    line: Line,
    near: End,
    /// A node's full ID, or a port's full alias.
    far_name: String,
    far: Option<Port>,
    /// What its comment says that the link ran at.
    rate: Option<Rate>,
}

#[derive(Default)]
struct Reader {
    inventory: Inventory,
    settings: Settings,
    console: Console,
    by_id: FxHashMap<String, usize>,
    aliases: FxHashMap<String, End>,
    /// The node that ports now belong to.
    current: Option<usize>,
    listed: Vec<Listed>,
    /// For each port that has a line.
    port_masks: FxHashMap<End, Masks>,
    /// For each node: what its other ports allow, and whether the file stated its GUID.
    node_facts: Vec<(Masks, bool)>,
}

impl Reader {
    fn read(
        &mut self,
        file: &str,
        text: &str,
        sources: &mut Sources<'_>,
        depth: usize,
    ) -> Result<(), Error> {
        for (line, text) in lines(file, text) {
            let included =
                text.strip_prefix("include").and_then(|mut it| enclosed(&mut it, '"', '"'));
            if let Some(name) = included {
                let text = sources.include(name, depth).map_err(|cause| line.error(cause))?;
                self.read(name, &text, sources, depth + 1)?;
            } else {
                self.take(&line, text, sources).map_err(|cause| line.error(cause))?;
            }
        }
        Ok(())
    }

    fn take(&mut self, line: &Line, text: &str, sources: &mut Sources<'_>) -> Result<(), Cause> {
        if let Some(comment) = text.strip_prefix('#') {
            self.inventory.origin = self.inventory.origin.or(syntax::origin(comment));
            // The ports of a node that is commented out are not those of the node before it.
            if syntax::header(comment.trim_start()).is_some_and(|header| header.id.is_some()) {
                self.current = None;
            }
        } else if let Some(header) = syntax::header(text) {
            self.add_node(line, &header)?;
        } else if syntax::is_port(text) {
            self.current.map_or(Ok(()), |node| self.add_port(line, node, text, sources))?;
        } else if let Some(("do", command)) = text.split_once(char::is_whitespace) {
            let (all, module) = (&mut self.inventory.nodes, &self.settings.module);
            let nodes = Nodes { all, by_id: &self.by_id, module };
            check_port_count(self.console.links.len())?;
            if !self.console.run(line, command.trim_start(), nodes)? {
                sources.note(line, "this command is left out; fault rules make errors and losses");
            }
        } else if text.split_whitespace().next() == Some("include") {
            return Err("`include` takes the name of a file in quotes".into());
        } else {
            self.settings.apply(text)?;
        }
        Ok(())
    }

    fn add_node(&mut self, line: &Line, header: &Header<'_>) -> Result<(), Cause> {
        let &Header { kind, port_count, id, ref comment } = header;
        let id = id.ok_or("the port count must be followed by the node's ID in quotes")?;
        let id = full_id(&self.settings.module, id);
        if self.by_id.insert(id.clone(), self.inventory.nodes.len()).is_some() {
            return Err(format!("the node ID {id:?} is used twice"));
        }
        let (identity, is_guid_stated) = self.settings.next_node(kind, port_count);
        let description = comment.quoted.or(comment.unquoted()).unwrap_or(&id).into();
        let own = Addresses { lmc: 0, ..syntax::addresses(comment.after) };
        self.current = Some(self.inventory.add(Node {
            line: line.clone(),
            kind,
            label: comment.quoted.unwrap_or(&id).into(),
            id,
            identity: Identity { description, ..identity },
            port_count,
            addresses: (kind == Kind::Switch).then_some((0, own)).into_iter().collect(),
        })?);
        self.node_facts.push((self.settings.masks, is_guid_stated));
        Ok(())
    }

    fn add_port(
        &mut self,
        line: &Line,
        node: usize,
        text: &str,
        sources: &mut Sources<'_>,
    ) -> Result<(), Cause> {
        check_port_count(self.listed.len() + self.aliases.len())?;
        let port = syntax::port_line(text.trim_start_matches('@'))?;
        let (near, module) = ((node, port.near.number), &self.settings.module);
        let mut masks = self.node_facts[node].0;
        for (key, value) in port.options.split_whitespace().filter_map(|it| it.split_once('=')) {
            masks.set(key, value)?;
        }
        let remarks = port.comment.after;
        let rate = match remarks.split_whitespace().find(|word| is_rate(word)) {
            Some(word) if word.parse::<Rate>().is_err() && remarks.contains("lid ") => {
                masks = Rate::default().into();
                sources.note(
                    line,
                    format!("the rate {word:?} is unknown: taking {}", Rate::default()),
                );
                None
            }
            word => word.and_then(|word| word.parse().ok()),
        };
        self.port_masks.insert(near, rate.map_or(masks, Masks::from));
        let owner = &mut self.inventory.nodes[node];
        if owner.kind != Kind::Switch {
            let held = Addresses { guid: port.near.guid, ..syntax::addresses(port.comment.before) };
            owner.addresses.insert(near.1, held);
        }
        if text.starts_with('@') {
            return match self.aliases.insert(format!("{module}@{}", port.name), near) {
                Some(_) => Err(format!("the alias {:?} is used twice", port.name)),
                None => Ok(()),
            };
        }
        let far_name = match port.name.find('@') {
            Some(0) => format!("{module}{}", port.name),
            Some(_) => port.name.into(),
            None => full_id(module, port.name),
        };
        self.listed.push(Listed { line: line.clone(), near, far_name, far: port.far, rate });
        Ok(())
    }

    fn far_end(&self, listed: &Listed) -> Result<End, Cause> {
        let name = &listed.far_name;
        let of_node = |&node| (node, listed.far.map_or(1, |port| port.number));
        let found = self.aliases.get(name).copied().or_else(|| self.by_id.get(name).map(of_node));
        found.ok_or_else(|| format!("there is no node with the ID {name:?}"))
    }

    fn add_cables(&mut self, sources: &mut Sources<'_>) -> Result<(), Error> {
        for listed in std::mem::take(&mut self.listed) {
            let (line, near) = (&listed.line, listed.near);
            let far = self.far_end(&listed).map_err(|cause| line.error(cause))?;
            // A cable that is listed at one end only is as that end says.
            let masks = self.port_masks[&near];
            let rate = masks.link_rate(*self.port_masks.get(&far).unwrap_or(&masks));
            let rate = rate.map_err(|cause| line.error(cause))?;
            if let Some(stated) = listed.rate.filter(|&stated| stated != rate) {
                sources
                    .note(line, format!("this link runs at {rate}, as its far end lacks {stated}"));
            }
            if let Some(port) = listed.far.filter(|port| port.guid != Guid(0)) {
                self.inventory.nodes[far.0].addresses.entry(far.1).or_default().guid = port.guid;
            }
            let cable = Cable { line: listed.line, ends: [near, far], rate: Some(rate) };
            self.inventory.cables.push(cable);
        }
        for (&near, link) in self.console.links.iter().filter(|(_, link)| link.is_plugged) {
            let masks = |end: End| *self.port_masks.get(&end).unwrap_or(&self.node_facts[end.0].0);
            let rate = masks(near).link_rate(masks(link.far)).map_err(|it| link.line.error(it))?;
            let (line, ends) = (link.line.clone(), [near, link.far]);
            self.inventory.cables.push(Cable { line, ends, rate: Some(rate) });
        }
        Ok(())
    }

    /// A GUID that was only counted on gives way to one that the file states.
    fn drop_clashing_guids(&mut self) {
        let nodes = self.inventory.nodes.iter_mut().zip(&self.node_facts);
        let (stated, counted): (Vec<_>, Vec<_>) = nodes.partition(|(_, (_, is_stated))| *is_stated);
        let mut taken: FxHashSet<_> = stated.iter().map(|(node, _)| node.identity.guid).collect();
        for (node, _) in stated.iter().chain(&counted) {
            let of_ports = node.addresses.values().map(|held| held.guid);
            taken.extend(of_ports.filter(|&guid| guid != node.identity.guid));
        }
        for (node, _) in counted {
            if !taken.insert(node.identity.guid) {
                node.identity.guid = Guid(0);
            }
        }
    }
}

/// Whether a word is a width and a speed, such as `4xEDR` or `4x???`.
fn is_rate(word: &str) -> bool {
    word.split_once(['x', 'X']).is_some_and(|(lanes, speed)| {
        (lanes.parse::<u8>().is_ok_and(|lanes| lanes > 0) || lanes == "?") && !speed.is_empty()
    })
}
