//! The lines of `iblinkinfo`, under a heading for each node, or with `-l` standing alone.
//!
//! ```text
//! Switch: 0x10 top:
//!       9  3[  ] ==( 4X 25.78125 Gbps Active/  LinkUp)==>  4  1[  ] "a mlx5_0" ( )
//! 0x10 "top"  9  3[  ] ==( 4X 25.78125 Gbps Active/  LinkUp)==>  0x21  4  1[  ] "a mlx5_0" ( )
//! ```

use softib_core::rate::{Rate, Speed};
use softib_wire::{Guid, Lid};

use super::row::{Port, Row, guid};
use crate::topology::inventory::Kind;
use crate::topology::source::Line;

/// A lane's signalling rate in whole Gbps.
const SPEEDS: [(u32, Speed); 8] = [
    (2, Speed::Sdr),
    (5, Speed::Ddr),
    (10, Speed::Qdr),
    (14, Speed::Fdr),
    (25, Speed::Edr),
    (53, Speed::Hdr),
    (106, Speed::Ndr),
    (212, Speed::Xdr),
];

#[derive(Clone, Copy, Default)]
pub struct Heading<'a> {
    kind: Option<Kind>,
    guid: Option<Guid>,
    description: &'a str,
}

pub fn heading(text: &str) -> Option<Heading<'_>> {
    let (word, rest) = text.strip_suffix(':')?.split_once(char::is_whitespace)?;
    let (kind, rest) = match word {
        "Switch" | "Switch:" => (Kind::Switch, rest.trim_start()),
        "CA:" => (Kind::Adapter, rest),
        "Router:" => (Kind::Router, rest),
        _ => return None,
    };
    let (guid, description) = if kind == Kind::Switch {
        let (digits, description) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        (Some(guid(digits)?), description)
    } else {
        (None, rest)
    };
    Some(Heading { kind: Some(kind), guid, description: description.trim() })
}

pub fn is_row(text: &str) -> bool {
    text.contains("] ==(")
}

pub fn row<'a>(line: &Line, text: &'a str, heading: Heading<'a>) -> Option<Row<'a>> {
    let (near, rest) = text.split_once("] ==(")?;
    let (link, far) = rest.split_once("==>")?;
    let (near, _) = near.rsplit_once('[')?;
    let near = match quoted(near) {
        Some((before, description, after)) => {
            Port { guid: Some(guid(before.trim())?), ..port(after, description)? }
        }
        None => {
            let port = port(near, heading.description)?;
            Port { kind: heading.kind, guid: Some(port.guid.or(heading.guid)?), ..port }
        }
    };
    let (fields, description, _) = quoted(far)?;
    let (fields, _) = fields.split_once('[')?;
    let far = if fields.trim().is_empty() { None } else { Some(port(fields, description)?) };
    Some(Row { line: line.clone(), near, far, rate: rate(link) })
}

/// The text before, inside and after the outermost quotes.
fn quoted(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once('"')?;
    let (inside, after) = rest.rsplit_once('"')?;
    Some((before, inside.trim(), after))
}

/// Reads `[GUID] LID PORT`.
fn port<'a>(fields: &str, description: &'a str) -> Option<Port<'a>> {
    let mut words = fields.split_whitespace().rev();
    let (number, lid) = (words.next()?.parse().ok()?, Lid(words.next()?.parse().ok()?));
    Some(Port { kind: None, guid: words.next().and_then(guid), lid, number, description })
}

fn rate(link: &str) -> Option<Rate> {
    let mut words = link.split_whitespace();
    let (width, gigabits) = (words.next()?, words.next()?.split('.').next()?.parse().ok()?);
    let speed = match SPEEDS.iter().find(|&&(known, _)| known == gigabits) {
        _ if link.contains("FDR10") => Speed::Fdr10,
        known => known?.1,
    };
    format!("{width}{speed}").parse().ok()
}
