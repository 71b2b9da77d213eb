//! Parses a TOML file a few tables at a time, since the parser takes about 80 bytes for each that it is given.

use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::Deserialize;
use softib_wire::Lid;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::schema::{File, Versioned};
use crate::topology::builder::{Cause, MAX_PORTS, too_many_lids};

const VERSION: u32 = 1;
/// The arrays of tables. A file can be cut before any of their elements.
const LISTS: [&str; 5] = ["node", "switch", "link", "network", "partition"];
const PIECE_LEN: usize = 16 << 10;
/// About what the parser needs for a token, and for one that opens a table or an array.
const TOKEN_COST: usize = 64;
const TABLE_COST: usize = 1200;
/// One piece may take this much, or so many times the length of the file.
const LEAST_BUDGET: usize = 64 << 20;
const BUDGET_FACTOR: usize = 8;

/// A cause, and the byte of the file that it is about.
pub type Placed = (usize, Cause);

/// Whether a line starts one of our tables or lists, or gives the version.
pub fn recognizes(line: &str) -> bool {
    let line = line.trim_start_matches(['[', ' ', '\t', '"', '\'']);
    let (word, rest) =
        line.split_at(line.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(0));
    (LISTS.contains(&word) || ["version", "fat_tree"].contains(&word))
        && rest.trim_start_matches(['"', '\'']).trim_start().starts_with(['=', ']', '.'])
}

pub fn read(text: &str) -> Result<File, Placed> {
    let (mut lists, mut rest) = (Lists::default(), DeTable::new());
    for piece in pieces(text)? {
        let table = DeTable::parse(&text[piece.clone()]);
        let table = table.map_err(|error| syntax_error(text, piece.start, &error))?;
        let mut listed = DeTable::new();
        for (key, value) in moved(table.into_inner(), piece.start) {
            let place = key.span().start;
            let table = if LISTS.contains(&&**key.get_ref()) { &mut listed } else { &mut rest };
            if table.insert(key, value).is_some() {
                return Err((place, "duplicate key".into()));
            }
        }
        // A later version explains an unknown key better than the key does.
        if piece.start == 0 {
            check_version(deserialize::<Versioned>(rest.clone())?.version.as_ref())?;
        }
        lists.append(deserialize(listed)?).map_err(|cause| (piece.start, cause))?;
    }
    let File { node, switch, link, network, partition, .. } = lists.file;
    Ok(File { node, switch, link, network, partition, ..deserialize(rest)? })
}

#[derive(Default)]
struct Lists {
    file: File,
    adapter_ports: usize,
}

impl Lists {
    /// Refuses more than any fabric has, before it fills the memory.
    fn append(&mut self, more: File) -> Result<(), Cause> {
        for node in &more.node {
            let devices = node.get_ref().device.iter();
            let ports = devices.map(|device| device.get_ref().port.len().max(1));
            self.adapter_ports += ports.sum::<usize>().max(1);
        }
        let file = &mut self.file;
        file.node.extend(more.node);
        file.switch.extend(more.switch);
        file.link.extend(more.link);
        file.network.extend(more.network);
        file.partition.extend(more.partition);
        if self.adapter_ports + file.switch.len() > Lid::LAST_UNICAST.0.into() {
            return Err(too_many_lids());
        }
        if 2 * file.link.len() > MAX_PORTS {
            return Err(format!("a fabric has at most {MAX_PORTS} ports"));
        }
        Ok(())
    }
}

fn check_version(version: Option<&Spanned<u32>>) -> Result<(), Placed> {
    match version {
        None => Err((0, format!("the file must start with `version = {VERSION}`"))),
        Some(version) if *version.get_ref() != VERSION => Err((
            version.span().start,
            format!("this release reads version {VERSION}, not version {}", version.get_ref()),
        )),
        Some(_) => Ok(()),
    }
}

fn deserialize<'a, T: Deserialize<'a>>(table: DeTable<'a>) -> Result<T, Placed> {
    T::deserialize(Deserializer::from(Spanned::new(0..0, table))).map_err(|error| {
        let cause = error.message().replace("unknown field", "unknown key");
        (error.span().map_or(0, |span| span.start), cause.replace("missing field", "missing key"))
    })
}

/// Names what copying from a page or a chat adds, which the parser's words would not show.
fn syntax_error(text: &str, start: usize, error: &toml::de::Error) -> Placed {
    let place = text.floor_char_boundary(start + error.span().map_or(0, |span| span.start));
    let line = text[text[..place].rfind('\n').map_or(0, |end| end + 1)..].lines().next();
    let hint = match line.unwrap_or_default() {
        line if line.starts_with("```") => "; remove this Markdown code fence",
        line if line.contains(['\u{201c}', '\u{201d}']) => "; this line has curly quotes",
        _ => "",
    };
    (place, format!("{}{hint}", error.message()))
}

/// The places where a file can be cut, since no later table reaches back across them.
struct Cuts<'a> {
    /// Each with the cost of parsing all before it.
    places: Vec<(usize, usize)>,
    /// By the first key of a header: where the table starts that it would add to.
    tables: FxHashMap<&'a str, usize>,
}

impl<'a> Cuts<'a> {
    fn last(&self) -> (usize, usize) {
        self.places[self.places.len() - 1]
    }

    /// Takes the header that `text` starts with, at `place` in the file.
    fn add_header(&mut self, text: &'a str, place: usize, cost: usize) {
        let name = text.split([']', '\n']).next().unwrap_or_default();
        let key =
            name.split('.').next().unwrap_or_default().trim_matches(['[', ' ', '\t', '"', '\'']);
        let is_element = name.starts_with("[[") && !name.contains('.');
        if !is_element && let Some(&parent) = self.tables.get(key) {
            self.places.truncate(self.places.partition_point(|&(cut, _)| cut <= parent));
        } else {
            self.tables.insert(key, place);
        }
        if is_element && LISTS.contains(&key) && place - self.last().0 > PIECE_LEN {
            self.places.push((place, cost));
        }
    }
}

/// Cuts the file, and refuses it at the first piece that would take too much memory.
fn pieces(text: &str) -> Result<Vec<Range<usize>>, Placed> {
    const TOO_LONG: &str = "one table or list here is too long to read: give each node and link a \
        [[node]] or [[link]] table of its own";
    let budget = LEAST_BUDGET.max(BUDGET_FACTOR * text.len());
    let mut cuts = Cuts { places: vec![(0, 0)], tables: FxHashMap::default() };
    let (mut cost, mut depth, mut is_value) = (0, 0_usize, false);
    for token in Source::new(text).lex() {
        cost += TOKEN_COST;
        match token.kind() {
            TokenKind::LeftSquareBracket if depth == 0 && !is_value => {
                let place = token.span().start();
                cuts.add_header(&text[place..], place, cost);
                (cost, depth, is_value) = (cost + TABLE_COST, 1, true);
            }
            TokenKind::LeftSquareBracket => (cost, depth) = (cost + TABLE_COST / 4, depth + 1),
            TokenKind::LeftCurlyBracket => (cost, depth) = (cost + TABLE_COST, depth + 1),
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                depth = depth.saturating_sub(1);
            }
            TokenKind::Dot => cost += TABLE_COST,
            TokenKind::Equals => is_value = true,
            TokenKind::Newline if depth == 0 => is_value = false,
            _ => {}
        }
        let (start, cost_before) = cuts.last();
        if cost - cost_before > budget {
            return Err((start, TOO_LONG.into()));
        }
    }
    let ends = cuts.places.iter().skip(1).map(|&(cut, _)| cut).chain([text.len()]);
    Ok(cuts.places.iter().zip(ends).map(|(&(start, _), end)| start..end).collect())
}

/// Makes the places in a piece places in the file.
fn moved(table: DeTable<'_>, by: usize) -> DeTable<'_> {
    let entries = table.into_iter();
    entries.map(|(key, value)| (respan(key, by, |key| key), moved_value(value, by))).collect()
}

fn moved_value(value: Spanned<DeValue<'_>>, by: usize) -> Spanned<DeValue<'_>> {
    respan(value, by, |value| match value {
        DeValue::Table(table) => DeValue::Table(moved(table, by)),
        DeValue::Array(array) => {
            DeValue::Array(array.into_iter().map(|item| moved_value(item, by)).collect())
        }
        other => other,
    })
}

fn respan<T>(value: Spanned<T>, by: usize, change: impl FnOnce(T) -> T) -> Spanned<T> {
    let Range { start, end } = value.span();
    Spanned::new(start + by..end + by, change(value.into_inner()))
}
