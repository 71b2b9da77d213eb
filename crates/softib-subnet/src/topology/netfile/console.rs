//! The commands of ibsim's console that a file gives after `do`.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use softib_wire::{Guid, Lid};

use super::syntax::{self, enclosed, number};
use crate::topology::builder::Cause;
use crate::topology::inventory::{End, Kind, Node};
use crate::topology::source::Line;

/// They leave the fabric as it is.
const HARMLESS: [&str; 7] = ["start", "dump", "route", "verbose", "wait", "attached", "help"];

/// The cables that `Link` has made. The others are not yet plugged in while ibsim reads a file.
#[derive(Default)]
pub struct Console {
    /// Each is here once for each end.
    pub links: BTreeMap<End, Link>,
}

pub struct Link {
    pub line: Line,
    pub far: End,
    pub is_plugged: bool,
}

/// The nodes that commands can name.
pub struct Nodes<'a> {
    pub all: &'a mut [Node],
    pub by_id: &'a FxHashMap<String, usize>,
    pub module: &'a str,
}

/// In a module, an ID is `MODULE#ID` unless it names another module.
pub fn full_id(module: &str, id: &str) -> String {
    if module.is_empty() || id.contains('#') { id.into() } else { format!("{module}#{id}") }
}

impl Nodes<'_> {
    /// Takes `"ID"` and perhaps `[PORT]`.
    fn take(&self, text: &mut &str) -> Result<(usize, Option<u8>), Cause> {
        let id = enclosed(text, '"', '"').ok_or("this command needs a node's ID in quotes")?;
        let node = self.by_id.get(&full_id(self.module, id));
        let node = node.ok_or_else(|| format!("there is no node with the ID {id:?} yet"))?;
        Ok((*node, syntax::port(text)?.map(|port| port.number)))
    }

    fn take_port(&self, text: &mut &str) -> Result<End, Cause> {
        let (node, port) = self.take(text)?;
        Ok((node, port.ok_or("this command needs a port, as in \"ID\"[1]")?))
    }
}

impl Console {
    /// Says whether the command had its effect.
    pub fn run(&mut self, line: &Line, command: &str, nodes: Nodes<'_>) -> Result<bool, Cause> {
        let end = command.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(command.len());
        let (name, mut rest) = (command[..end].to_ascii_lowercase(), &command[end..]);
        match &*name {
            "link" => {
                self.link(line, [nodes.take_port(&mut rest)?, nodes.take_port(&mut rest)?])?
            }
            "unlink" | "clear" | "relink" => self.plug(nodes.take(&mut rest)?, name == "relink")?,
            "guid" => {
                let (node, port) = nodes.take(&mut rest)?;
                let guid = Guid(numbers(rest).next().ok_or("Guid needs a GUID")?);
                set_guid(&mut nodes.all[node], port, guid);
            }
            "baselid" => {
                let (node, port) = nodes.take_port(&mut rest)?;
                let mut values = numbers(rest);
                let lid = values.next().and_then(|lid| lid.try_into().ok());
                let held = nodes.all[node].addresses.entry(port).or_default();
                held.lid = Lid(lid.ok_or("Baselid needs a LID")?);
                held.lmc = values.next().map_or(held.lmc, |lmc| lmc.min(7) as u8);
            }
            _ => return Ok(HARMLESS.contains(&&*name)),
        }
        Ok(true)
    }

    fn link(&mut self, line: &Line, [one, other]: [End; 2]) -> Result<(), Cause> {
        for (near, far) in [(one, other), (other, one)] {
            let link = Link { line: line.clone(), far, is_plugged: true };
            match self.links.insert(near, link) {
                Some(old) if old.is_plugged => return Err("that port is already linked".into()),
                Some(old) if old.far != far => _ = self.links.remove(&old.far),
                _ => {}
            }
        }
        Ok(())
    }

    fn plug(&mut self, (node, port): (usize, Option<u8>), is_plugged: bool) -> Result<(), Cause> {
        let ports = (node, port.unwrap_or(0))..=(node, port.unwrap_or(u8::MAX));
        let ends: Vec<_> =
            self.links.range(ports).flat_map(|(&end, link)| [end, link.far]).collect();
        if ends.is_empty() && port.is_some() {
            return Err("no `do Link` has linked that port".into());
        }
        for end in ends {
            self.links.entry(end).and_modify(|link| link.is_plugged = is_plugged);
        }
        Ok(())
    }
}

fn numbers(text: &str) -> impl Iterator<Item = u64> {
    text.split_whitespace().map_while(number)
}

fn set_guid(node: &mut Node, port: Option<u8>, guid: Guid) {
    match port.filter(|_| node.kind != Kind::Switch) {
        Some(port) => node.addresses.entry(port).or_default().guid = guid,
        None => {
            if node.identity.system_image_guid == Guid(0) {
                node.identity.system_image_guid = node.identity.guid;
            }
            node.identity.guid = guid;
            node.addresses.values_mut().for_each(|held| held.guid = Guid(0));
        }
    }
}
