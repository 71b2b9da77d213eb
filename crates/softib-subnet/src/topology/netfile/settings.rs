//! The `key=value` lines, which describe the nodes after them.

use softib_wire::Guid;

use super::masks::Masks;
use super::syntax::{enclosed, number};
use crate::topology::Identity;
use crate::topology::builder::Cause;
use crate::topology::inventory::Kind;

const MAX_MODULE_LEN: usize = 64;

/// Nodes of one kind are numbered on from the last GUID that the file gave.
#[derive(Clone, Copy)]
struct Numbering {
    base: u64,
    next: u64,
    /// Whether the file gave `next` itself.
    is_stated: bool,
}

pub struct Settings {
    pub module: String,
    pub masks: Masks,
    /// The device's ID holds until it is set again, and the rest for one node.
    identity: Identity,
    /// By [`Kind`].
    guids: [Numbering; 3],
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            module: String::new(),
            masks: Masks::default(),
            identity: Identity::default(),
            // Where ibsim starts.
            guids: [0x20_0000, 0x10_0000, 0].map(|next| Numbering {
                base: next,
                next,
                is_stated: false,
            }),
        }
    }
}

fn kind_numbered_by(key: &str) -> Option<Kind> {
    match key {
        "switchguid" | "switchguids" => Some(Kind::Switch),
        "caguid" | "caguids" | "hcaguid" | "hcaguids" => Some(Kind::Adapter),
        "rtguid" | "rtguids" => Some(Kind::Router),
        _ => None,
    }
}

impl Settings {
    /// Like ibsim, it passes over a line that it does not know.
    pub fn apply(&mut self, line: &str) -> Result<(), Cause> {
        let Some(at) = line.find(['=', '+']) else { return Ok(()) };
        let (key, mut value) = (line[..at].trim(), &line[at + 1..]);
        let digits = value.trim_start().split(|c: char| !c.is_alphanumeric()).next().unwrap_or("");
        let up_to = |bits: u32| {
            let fitting = number(digits).filter(|value| value.checked_shr(bits).unwrap_or(0) == 0);
            fitting.ok_or_else(|| format!("{key} is a number of up to {bits} bits, not {digits:?}"))
        };
        match (key, kind_numbered_by(key)) {
            (_, Some(kind)) => {
                let guids = &mut self.guids[kind as usize];
                let (base, offset) = if line[at..].starts_with('+') {
                    (guids.base, up_to(64)?)
                } else {
                    (up_to(64)?, 0)
                };
                *guids = Numbering { base, next: base.wrapping_add(offset), is_stated: true };
            }
            ("vendid", _) => self.identity.vendor_id = up_to(24)? as u32,
            ("devid", _) => self.identity.part_id = up_to(16)? as u16,
            ("sysimgguid", _) => self.identity.system_image_guid = Guid(up_to(64)?),
            ("width" | "speed" | "extspeed", _) => self.masks.set(key, digits)?,
            ("module", _) => {
                let name = enclosed(&mut value, '"', '"').filter(|it| it.len() <= MAX_MODULE_LEN);
                let wrong =
                    || format!("a module's name is in quotes, with up to {MAX_MODULE_LEN} bytes");
                self.module = name.ok_or_else(wrong)?.into();
            }
            _ => {}
        }
        Ok(())
    }

    /// The identity of the next node, and whether the file stated its GUID.
    pub fn next_node(&mut self, kind: Kind, port_count: usize) -> (Identity, bool) {
        let lasting = Identity { part_id: self.identity.part_id, ..Identity::default() };
        let mut identity = std::mem::replace(&mut self.identity, lasting);
        let guids = &mut self.guids[kind as usize];
        identity.guid = Guid(guids.next);
        let used = if kind == Kind::Switch { 1 } else { 1 + port_count as u64 };
        guids.next = guids.next.wrapping_add(used);
        (identity, std::mem::take(&mut guids.is_stated))
    }
}
