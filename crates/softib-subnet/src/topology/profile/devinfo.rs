//! The syntax of what `ibv_devinfo -v` prints: `key: value` lines, some with a list of words below.
//!
//! Indentation counts for nothing, since pasting changes it. Releases differ in their keys, so unknown ones are no error.

use crate::topology::Error;

/// More than any release prints for a device or a port, less its GIDs.
const MAX_FIELDS: usize = 1024;

pub(super) struct Field<'a> {
    pub line: usize,
    pub key: &'a str,
    pub value: &'a str,
    /// The lines below it that have no key.
    pub list: Vec<&'a str>,
}

/// The fields of a device or a port. The first is its heading: `hca_id` or `port`.
pub(super) struct Block<'a>(pub Vec<Field<'a>>);

pub(super) struct Listing<'a> {
    pub device: Block<'a>,
    pub ports: Vec<Block<'a>>,
}

/// At least one. What comes before the first, such as a prompt, is passed over.
pub(super) fn devices(text: &str) -> Result<Vec<Listing<'_>>, Error> {
    let mut devices: Vec<Listing<'_>> = Vec::new();
    let mut first_line = None;
    for (text, line) in text.lines().map(str::trim).zip(1..) {
        if text.is_empty() || text.starts_with('#') {
            continue;
        }
        first_line.get_or_insert(line);
        let parts = text.split_once(':').map(|(key, value)| (key.trim_end(), value.trim_start()));
        let field = parts.map(|(key, value)| Field { line, key, value, list: Vec::new() });
        match (field, devices.last_mut()) {
            (Some(field @ Field { key: "hca_id", .. }), _) => {
                devices.push(Listing { device: Block(vec![field]), ports: Vec::new() });
            }
            (_, None) => {}
            (Some(field @ Field { key: "port", .. }), Some(last)) => {
                last.ports.push(Block(vec![field]))
            }
            (field, Some(last)) => {
                last.ports.last_mut().unwrap_or(&mut last.device).add(field, text)?
            }
        }
    }
    if devices.is_empty() {
        let cause = "this is not what `ibv_devinfo -v` prints: no line starts with `hca_id:`";
        return Err(Error::at(first_line.unwrap_or(1), cause));
    }
    Ok(devices)
}

impl<'a> Block<'a> {
    /// Of a port's GIDs, only the type is kept, and that once.
    fn add(&mut self, field: Option<Field<'a>>, text: &'a str) -> Result<(), Error> {
        match field {
            Some(gid) if gid.key.starts_with("GID[") => {
                if let Some(key @ ("RoCE v1" | "RoCE v2")) =
                    gid.value.rsplit(',').next().map(str::trim)
                    && !self.0.iter().any(|field| field.key == key)
                {
                    self.0.push(Field { key, ..gid });
                }
            }
            Some(field) if self.0.len() == MAX_FIELDS => {
                return Err(field.wrong(format!("a device has at most {MAX_FIELDS} fields")));
            }
            Some(field) => self.0.push(field),
            None => self.0.last_mut().into_iter().for_each(|field| field.list.push(text)),
        }
        Ok(())
    }

    pub fn heading(&self) -> &Field<'a> {
        &self.0[0]
    }

    pub fn optional(&self, key: &str) -> Result<Option<&Field<'a>>, Error> {
        let mut found = self.0.iter().filter(|field| field.key == key);
        match (found.next(), found.next()) {
            (Some(first), Some(second)) => {
                Err(second.wrong(format!("{key} was already given on line {}", first.line)))
            }
            (first, _) => Ok(first),
        }
    }

    pub fn required(&self, key: &str) -> Result<&Field<'a>, Error> {
        self.optional(key)?.ok_or_else(|| self.missing(key))
    }

    /// Blames a line that seems to have been meant as `key`, or else the heading.
    fn missing(&self, key: &str) -> Error {
        for field in &self.0 {
            let is_bare = |text: &&str| {
                text.split(|c: char| c.is_whitespace() || c == '=').next() == Some(key)
            };
            if let Some(index) = field.list.iter().position(is_bare) {
                return Error::at(field.line + index + 1, format!("a colon must follow {key}"));
            }
        }
        let Field { key: kind, value: name, .. } = self.heading();
        let owner = if *kind == "port" { format!("port {name}") } else { format!("{name:?}") };
        self.heading().wrong(format!(
            "{owner} has no {key}: give all that `ibv_devinfo -v` prints, and mind the -v"
        ))
    }
}

impl Field<'_> {
    pub fn wrong(&self, cause: impl Into<String>) -> Error {
        Error::at(self.line, cause)
    }

    /// The value, in decimal or after `0x`.
    pub fn number<T: TryFrom<u64>>(&self) -> Result<T, Error> {
        self.number_in(self.value)
    }

    /// The number in a value such as `4096 (5)`.
    pub fn code<T: TryFrom<u64>>(&self) -> Result<T, Error> {
        let inside = self.value.strip_suffix(')').and_then(|it| it.rsplit_once('('));
        let (key, value) = (self.key, self.value);
        let cause = || self.wrong(format!("{key} ends in a number in brackets, but is {value:?}"));
        self.number_in(inside.ok_or_else(cause)?.1)
    }

    pub fn number_in<T: TryFrom<u64>>(&self, text: &str) -> Result<T, Error> {
        let (key, text) = (self.key, text.trim());
        let (digits, radix) = text.strip_prefix("0x").map_or((text, 10), |digits| (digits, 16));
        let number = u64::from_str_radix(digits, radix)
            .map_err(|_| self.wrong(format!("{key} is a whole number, not {text:?}")))?;
        T::try_from(number).map_err(|_| self.wrong(format!("{text} is more than {key} can hold")))
    }

    /// Whether `word` stands beside or below the key.
    pub fn lists(&self, word: &str) -> bool {
        self.value == word || self.list.contains(&word)
    }
}
