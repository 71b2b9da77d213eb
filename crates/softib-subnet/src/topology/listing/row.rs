//! One port and the far end of its cable, as the listings give them.

use softib_core::rate::Rate;
use softib_wire::{Guid, Lid};

use crate::topology::inventory::Kind;
use crate::topology::source::Line;

#[derive(Clone, Copy)]
pub struct Port<'a> {
    pub kind: Option<Kind>,
    /// The port's own, which on a switch is the same for all.
    pub guid: Option<Guid>,
    pub lid: Lid,
    pub number: u8,
    pub description: &'a str,
}

pub struct Row<'a> {
    pub line: Line,
    pub near: Port<'a>,
    pub far: Option<Port<'a>>,
    /// `None` if the tool did not know it.
    pub rate: Option<Rate>,
}

pub fn guid(word: &str) -> Option<Guid> {
    u64::from_str_radix(word.strip_prefix("0x")?, 16).ok().map(Guid)
}
