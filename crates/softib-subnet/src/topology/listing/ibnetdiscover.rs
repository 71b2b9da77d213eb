//! The lines of `ibnetdiscover -p`.
//!
//! ```text
//! CA  4  1 0x21 4x EDR - SW  9  3 0x10 ( 'a mlx5_0' - 'top' )
//! SW  9  4 0x10 4x SDR                   'top'
//! ```

use softib_wire::Lid;

use super::row::{Port, Row, guid};
use crate::topology::inventory::Kind;
use crate::topology::source::Line;

pub fn is_row(text: &str) -> bool {
    port(&mut text.split_whitespace(), "").is_some()
}

pub fn row<'a>(line: &Line, text: &'a str) -> Option<Row<'a>> {
    let (fields, quoted) = text.split_once('\'')?;
    let (descriptions, _) = quoted.rsplit_once('\'')?;
    let mut words = fields.split_whitespace();
    let mut near = port(&mut words, descriptions.trim())?;
    let rate: String = words.by_ref().take_while(|&word| word != "-").take(3).collect();
    let mut far = None;
    if fields.contains('(') {
        let (own, other) = descriptions.split_once("' - '")?;
        near.description = own.trim();
        far = Some(port(&mut words, other.trim())?);
    }
    Some(Row { line: line.clone(), near, far, rate: rate.parse().ok() })
}

fn port<'a, 'b>(
    words: &mut impl Iterator<Item = &'b str>,
    description: &'a str,
) -> Option<Port<'a>> {
    let kind = match words.next()? {
        "SW" => Kind::Switch,
        "CA" => Kind::Adapter,
        "RT" => Kind::Router,
        _ => return None,
    };
    let (lid, number) = (Lid(words.next()?.parse().ok()?), words.next()?.parse().ok()?);
    Some(Port { kind: Some(kind), guid: Some(guid(words.next()?)?), lid, number, description })
}
