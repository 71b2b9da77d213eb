//! The lines of what ibnetdiscover prints and ibsim reads.

use softib_wire::{Guid, Lid};

use crate::topology::builder::Cause;
use crate::topology::inventory::{Addresses, Kind};

/// The line that starts a node.
pub struct Header<'a> {
    pub kind: Kind,
    pub port_count: usize,
    /// `None` if the line is damaged.
    pub id: Option<&'a str>,
    pub comment: Comment<'a>,
}

/// The line of a port.
pub struct PortLine<'a> {
    pub near: Port,
    /// The ID of the node at the far end, or the alias of a port.
    pub name: &'a str,
    pub far: Option<Port>,
    /// ibsim's `w=2` and the like.
    pub options: &'a str,
    pub comment: Comment<'a>,
}

#[derive(Clone, Copy)]
pub struct Port {
    pub number: u8,
    pub guid: Guid,
}

/// A comment, before, inside and after its quoted description, which may itself hold quotes.
pub struct Comment<'a> {
    pub before: &'a str,
    pub quoted: Option<&'a str>,
    pub after: &'a str,
}

impl<'a> Comment<'a> {
    /// Gives the text before the comment too.
    fn split(text: &'a str) -> (&'a str, Self) {
        let (code, comment) = text.split_once('#').unwrap_or((text, ""));
        let quoted = comment
            .split_once('"')
            .and_then(|(before, rest)| Some((before, rest.rsplit_once('"')?)));
        let comment = match quoted {
            Some((before, (inside, after))) => Self { before, quoted: Some(inside), after },
            None => Self { before: comment, quoted: None, after: comment },
        };
        (code, comment)
    }

    /// The description that an old ibnetdiscover gives with no quotes.
    pub fn unquoted(&self) -> Option<&'a str> {
        let ends = [" enhanced port ", " base port ", " lid ", " lmc "];
        let end = ends.iter().filter_map(|end| self.before.find(end)).min();
        Some(self.before[..end.unwrap_or(self.before.len())].trim()).filter(|it| !it.is_empty())
    }
}

pub fn header(line: &str) -> Option<Header<'_>> {
    let (word, rest) = line.split_at(line.find(|c: char| !c.is_ascii_alphabetic())?);
    let kind = match &*word.to_ascii_lowercase() {
        "switch" => Kind::Switch,
        "ca" | "hca" => Kind::Adapter,
        "rt" => Kind::Router,
        _ => return None,
    };
    let rest = rest.trim_start();
    let (count, mut rest) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(rest.len()));
    let port_count = number(count).filter(|&count| count < 1 << 16)? as usize;
    let id = enclosed(&mut rest, '"', '"');
    let (code, comment) = Comment::split(rest);
    // The lines of `ibnetdiscover -p` start the same way, and go on.
    (id.is_some() || code.split_whitespace().count() < 2).then_some(Header {
        kind,
        port_count,
        id,
        comment,
    })
}

/// A shell's prompt and an old ibnetdiscover's progress also start with a bracket.
pub fn is_port(line: &str) -> bool {
    let mut rest = line.strip_prefix('@').unwrap_or(line);
    let digits = enclosed(&mut rest, '[', ']').map(str::trim);
    digits.is_some_and(|digits| digits.parse::<u64>().is_ok())
        && !rest.trim_start().starts_with(['{', '-'])
}

pub fn port_line(mut text: &str) -> Result<PortLine<'_>, Cause> {
    let malformed = || Cause::from("a port's line reads [PORT] \"NODE ID\"[PORT]");
    let near = port(&mut text)?.ok_or_else(malformed)?;
    let name = enclosed(&mut text, '"', '"').ok_or_else(malformed)?;
    let far = port(&mut text)?;
    let (options, comment) = Comment::split(text);
    Ok(PortLine { near, name, far, options, comment })
}

/// Reads `[PORT]`, then a chassis's `[ext PORT]` and a `(GUID)`, each if it is there.
pub fn port(text: &mut &str) -> Result<Option<Port>, Cause> {
    let Some(digits) = enclosed(text, '[', ']') else { return Ok(None) };
    let number = digits.trim().parse().map_err(|_| format!("{digits:?} is not a port's number"))?;
    enclosed(text, '[', ']');
    let guid = match enclosed(text, '(', ')') {
        Some(digits) => hexadecimal(digits).ok_or_else(|| format!("{digits:?} is not a GUID"))?,
        None => 0,
    };
    Ok(Some(Port { number, guid: Guid(guid) }))
}

/// Comments only give hints, so one that cannot be read counts as zero.
pub fn addresses(comment: &str) -> Addresses {
    let after = |word| number(comment.split_whitespace().skip_while(|&it| it != word).nth(1)?);
    Addresses {
        guid: Guid(0),
        lid: Lid(after("lid").and_then(|lid| lid.try_into().ok()).unwrap_or(0)),
        lmc: after("lmc").and_then(|lmc| lmc.try_into().ok()).unwrap_or(0),
    }
}

/// The node GUID in ibnetdiscover's `# Initiated from node GUID port GUID`.
pub fn origin(comment: &str) -> Option<Guid> {
    let rest = comment.trim_start().strip_prefix("Initiated from node")?;
    hexadecimal(rest.split_whitespace().next()?).map(Guid)
}

/// Takes what `text` starts with, if that is between `open` and `close`.
pub fn enclosed<'a>(text: &mut &'a str, open: char, close: char) -> Option<&'a str> {
    let (inside, rest) = text.trim_start().strip_prefix(open)?.split_once(close)?;
    *text = rest;
    Some(inside)
}

/// A number as C writes it. Digits that can only be hexadecimal need no `0x`.
pub fn number(text: &str) -> Option<u64> {
    let radix = if text.starts_with('0') { 8 } else { 10 };
    u64::from_str_radix(text, radix).ok().or_else(|| hexadecimal(text))
}

fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim().trim_start_matches("0x").trim_start_matches("0X"), 16).ok()
}
