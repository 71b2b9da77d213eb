//! Reads Slurm's topology.conf, which says only what is below each switch.

mod hostlist;

use rustc_hash::{FxHashMap, FxHashSet};
use softib_core::device::{DeviceId, PortId};
use softib_wire::Lid;

use super::builder::{Builder, Cause, MAX_PORTS, MAX_PORTS_OF_DEVICE, MAX_SWITCHES, Named};
use super::source::{Line, Sources, lines};
use super::{Error, Settings, Topology};

/// The last two are in what `scontrol show topology` prints.
const IGNORED_KEYS: [&str; 5] = ["linkspeed", "blocksizes", "blocksize", "level", "blockindex"];

struct Switch {
    line: Line,
    name: String,
    /// The names of hosts, or else of switches.
    children: Vec<String>,
    is_leaf: bool,
    is_block: bool,
}

fn has_key(line: &str, key: &str) -> bool {
    line.split_once('=').is_some_and(|(found, _)| found.trim().eq_ignore_ascii_case(key))
}

pub(super) fn recognizes(line: &str) -> bool {
    has_key(line, "SwitchName") || has_key(line, "BlockName") || line.starts_with("Include ")
}

pub(super) fn read(file: &str, text: &str, sources: &mut Sources<'_>) -> Result<Topology, Error> {
    let mut reader = Reader::default();
    reader.read(file, text, sources, 0)?;
    let blocks: Vec<_> = reader.switches.iter().filter(|switch| switch.is_block).collect();
    if let [first, _, ..] = blocks[..] {
        // Blocks are on one network, of which the file says no more. No name in it has a space.
        let (line, name) = (first.line.clone(), "all blocks".into());
        let children = blocks.iter().map(|block| block.name.clone()).collect();
        reader.switches.push(Switch { line, name, children, is_leaf: false, is_block: false });
    }
    build(&reader.switches)
}

#[derive(Default)]
struct Reader {
    switches: Vec<Switch>,
    /// How many switches and hosts the lists have named.
    named: [usize; 2],
}

impl Reader {
    fn read(
        &mut self,
        file: &str,
        text: &str,
        sources: &mut Sources<'_>,
        depth: usize,
    ) -> Result<(), Error> {
        let mut lines = lines(file, text)
            .map(|(line, text)| (line, text.split('#').next().unwrap_or_default().trim_end()));
        while let Some((line, text)) = lines.next() {
            let mut text = text.to_owned();
            while text.ends_with('\\') {
                text.pop();
                text.extend(lines.next().map(|(_, more)| more));
            }
            match text.split_once(char::is_whitespace) {
                Some((word, name)) if word.eq_ignore_ascii_case("Include") => {
                    let name = name.trim();
                    let text = sources.include(name, depth).map_err(|cause| line.error(cause))?;
                    self.read(name, &text, sources, depth + 1)?;
                }
                _ => self.take(&line, &text).map_err(|cause| line.error(cause))?,
            }
        }
        Ok(())
    }

    fn take(&mut self, line: &Line, mut text: &str) -> Result<(), Cause> {
        // Such as the prompt that was copied with it.
        if !text.contains('=') {
            return Ok(());
        }
        let (mut name, mut nodes, mut switches) = (None, None, None);
        while !text.is_empty() {
            let (key, value) = take_pair(&mut text)?;
            match &*key.to_ascii_lowercase() {
                kind @ ("switchname" | "blockname") => name = Some((value, kind == "blockname")),
                "nodes" => nodes = Some(value).filter(|&nodes| nodes != "(null)"),
                "switches" => switches = Some(value),
                known if IGNORED_KEYS.contains(&known) => {}
                _ => return Err(format!("unknown key {key:?}: a switch has Nodes or Switches")),
            }
        }
        // scontrol also lists all nodes below a switch of switches.
        let (list, is_leaf) = (switches.or(nodes), switches.is_none());
        let Some((name, is_block)) = name else {
            return list.map_or(Ok(()), |_| Err("this list has no SwitchName on its line".into()));
        };
        if name.is_empty() || name.contains(|c: char| c == '=' || c.is_whitespace()) {
            return Err(format!("{name:?} cannot be the name of a switch"));
        }
        if self.switches.len() == MAX_SWITCHES {
            return Err(format!("a fabric has at most {MAX_SWITCHES} switches"));
        }
        let most = if is_leaf { Lid::LAST_UNICAST.0.into() } else { MAX_PORTS / 2 };
        let named = &mut self.named[usize::from(is_leaf)];
        let mut children = hostlist::expand(list.unwrap_or_default(), most - *named)?;
        *named += children.len();
        let mut seen = FxHashSet::default();
        children.retain(|child| seen.insert(child.clone()));
        let (line, name) = (line.clone(), name.into());
        self.switches.push(Switch { line, name, children, is_leaf, is_block });
        Ok(())
    }
}

fn take_pair<'a>(text: &mut &'a str) -> Result<(&'a str, &'a str), Cause> {
    let (key, rest) = text.split_once('=').ok_or_else(|| format!("{text:?} is not KEY=VALUE"))?;
    let rest = rest.trim_start();
    let (value, rest) = match rest.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"').ok_or("a quote on this line is not closed")?,
        None => rest.split_once(char::is_whitespace).unwrap_or((rest, "")),
    };
    *text = rest.trim_start();
    Ok((key.trim(), value))
}

fn build(switches: &[Switch]) -> Result<Topology, Error> {
    let mut builder = Builder::new(Settings::default());
    let mut by_name = FxHashMap::default();
    // Hosts come first, so that it is a switch that gives way when both have one name.
    let mut hosts = Vec::new();
    for (index, switch) in switches.iter().enumerate() {
        if by_name.insert(&switch.name, index).is_some() {
            return Err(switch.line.error(format!("the name {:?} is used twice", switch.name)));
        }
        for name in switch.children.iter().filter(|_| switch.is_leaf) {
            hosts.push((
                index,
                add_adapter(&mut builder, name).map_err(|it| switch.line.error(it))?,
            ));
        }
    }
    let mut trunks = Vec::new();
    for (index, switch) in switches.iter().enumerate().filter(|(_, switch)| !switch.is_leaf) {
        for name in &switch.children {
            let unknown = || switch.line.error(format!("there is no switch called {name:?}"));
            trunks.push([index, *by_name.get(name).ok_or_else(unknown)?]);
        }
    }
    let mut counts = vec![0; switches.len()];
    for &index in hosts.iter().map(|(index, _)| index).chain(trunks.iter().flatten()) {
        counts[index] += 1;
    }
    let mut free = Vec::new();
    for (switch, count) in switches.iter().zip(counts) {
        let ports = add_switch(&mut builder, &switch.name, count);
        free.push(ports.map_err(|cause| switch.line.error(cause))?.into_iter());
    }
    let mut next = |index: usize| free[index].next().expect("a port was counted for each cable");
    for (index, port) in hosts {
        builder.connect(port, next(index)).map_err(Error::new)?;
    }
    for [upper, lower] in trunks {
        builder.connect(next(upper), next(lower)).map_err(Error::new)?;
    }
    builder.finish().map_err(Error::new)
}

/// A host gets an adapter for each switch that lists it.
fn add_adapter(builder: &mut Builder, name: &str) -> Result<PortId, Cause> {
    let host = match builder.find(name) {
        Some(Named::Host(host)) => host,
        _ => builder.add_host(Some(name))?,
    };
    Ok(PortId { device: builder.add_adapter(host, None, 1)?, number: 1 })
}

/// Gives at least `count` free ports. A switch with too many becomes a chassis, with line switches below it.
fn add_switch(builder: &mut Builder, name: &str, count: usize) -> Result<Vec<PortId>, Cause> {
    let add = |builder: &mut Builder, name: &str, ports| -> Result<DeviceId, Cause> {
        let name = builder.free_name(name);
        builder.add_switch(&name, ports)
    };
    if count <= MAX_PORTS_OF_DEVICE {
        let device = add(builder, name, count.max(1))?;
        return Ok(builder.external_ports(device).collect());
    }
    let spine = add(builder, name, count.div_ceil(MAX_PORTS_OF_DEVICE - 1))?;
    let mut free = Vec::new();
    for down in builder.external_ports(spine) {
        let device = add(builder, &format!("{name}-line{}", down.number), MAX_PORTS_OF_DEVICE)?;
        builder.connect(down, PortId { device, number: MAX_PORTS_OF_DEVICE as u8 })?;
        free.extend(builder.external_ports(device).take(MAX_PORTS_OF_DEVICE - 1));
    }
    Ok(free)
}
