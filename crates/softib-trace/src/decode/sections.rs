//! Every field of something, grouped by header, for text and for JSON.

use std::fmt::{self, Display};

use serde::{Serialize, Serializer};

/// A field's contents.
pub(super) enum Value {
    Decimal(u32),
    /// A number with a better spelling than decimal.
    Spelled(u32, String),
    /// Also numbers that are too wide for JSON's readers.
    Text(String),
    Bytes(Vec<u8>),
}

impl Value {
    pub fn decimal(number: impl Into<u32>) -> Self {
        Self::Decimal(number.into())
    }

    pub fn hex(number: impl Into<u32>) -> Self {
        let number = number.into();
        Self::Spelled(number, format!("{number:#x}"))
    }

    pub fn wide(number: u64) -> Self {
        Self::Text(format!("{number:#018x}"))
    }

    pub fn named(number: impl Into<u32>, name: impl Display) -> Self {
        let (number, name) = (number.into(), name.to_string());
        let is_number = name.starts_with(|c: char| c.is_ascii_digit());
        Self::Spelled(number, if is_number { name } else { format!("{name} ({number:#x})") })
    }

    pub fn text(text: impl Display) -> Self {
        Self::Text(text.to_string())
    }
}

fn hex_digits(bytes: &[u8]) -> impl Display {
    fmt::from_fn(move |f| bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}")))
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const ROW: usize = 16;
        let bytes = match self {
            Self::Decimal(number) => return number.fmt(f),
            Self::Spelled(_, text) | Self::Text(text) => return text.fmt(f),
            Self::Bytes(bytes) => bytes,
        };
        let used = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        let shown = used.next_multiple_of(ROW).min(bytes.len());
        f.write_str(&crate::text::counted(bytes.len() as u64, "byte"))?;
        if shown < bytes.len() {
            f.write_str(if shown == 0 { ", all zero" } else { ", zero after these" })?;
        }
        for (index, row) in bytes[..shown].chunks(ROW).enumerate() {
            let words: Vec<_> = row.chunks(4).map(|word| hex_digits(word).to_string()).collect();
            let letter = |&byte: &u8| if matches!(byte, b' '..=b'~') { byte.into() } else { '.' };
            let letters: String = row.iter().map(letter).collect();
            write!(f, "\n      {:04x}  {:35}  {letters}", index * ROW, words.join(" "))?;
        }
        Ok(())
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Decimal(number) | Self::Spelled(number, _) => number.serialize(serializer),
            Self::Text(text) => text.serialize(serializer),
            Self::Bytes(bytes) => serializer.collect_str(&hex_digits(bytes)),
        }
    }
}

struct Fields(Vec<(&'static str, Value)>);

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

/// Headers and their fields, in wire order.
#[derive(Default)]
pub struct Sections(Vec<(&'static str, Fields)>);

impl Sections {
    /// Adds fields to the section `name`, starting it if need be.
    pub(super) fn add(
        &mut self,
        name: &'static str,
        fields: impl IntoIterator<Item = (&'static str, Value)>,
    ) {
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, known)) => known.0.extend(fields),
            None => self.0.push((name, Fields(fields.into_iter().collect()))),
        }
    }

    pub(super) fn add_error(&mut self, name: &'static str, error: impl Display) {
        self.add(name, [("error", Value::text(error))]);
    }
}

impl Display for Sections {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, Fields(fields)) in &self.0 {
            writeln!(f, "  {name}")?;
            let width = fields.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
            for (name, value) in fields {
                writeln!(f, "    {name:width$}  {value}")?;
            }
        }
        Ok(())
    }
}

impl Serialize for Sections {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, fields)| (name, fields)))
    }
}
