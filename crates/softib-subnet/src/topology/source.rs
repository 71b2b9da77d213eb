//! The lines of a topology file and of those that it includes.

use std::io;
use std::rc::Rc;

use super::builder::Cause;
use super::{Error, MAX_FILE_SIZE};

const MAX_DEPTH: usize = 8;
const MAX_INCLUDES: usize = 10_000;
const MAX_NOTES: usize = 5;

/// Reads a file that another one includes, or its first [`MAX_FILE_SIZE`] bytes and one more.
pub type Include<'a> = &'a dyn Fn(&str) -> io::Result<Vec<u8>>;

/// A line's file and number.
#[derive(Clone)]
pub(super) struct Line {
    file: Rc<str>,
    number: usize,
}

impl Line {
    pub fn error(&self, cause: impl Into<Cause>) -> Error {
        Error { file: Some(self.file.to_string()), line: Some(self.number), cause: cause.into() }
    }
}

/// The trimmed lines of `text` that are not empty.
pub(super) fn lines<'a>(file: &str, text: &'a str) -> impl Iterator<Item = (Line, &'a str)> {
    let file: Rc<str> = file.into();
    let numbered = text.lines().map(str::trim).zip(1..).filter(|(text, _)| !text.is_empty());
    numbered.map(move |(text, number)| (Line { file: file.clone(), number }, text))
}

/// Bounds what one topology reads, and keeps what its user should be told.
pub(super) struct Sources<'a> {
    pub include: Include<'a>,
    bytes: usize,
    includes: usize,
    pub notes: Vec<String>,
}

impl<'a> Sources<'a> {
    pub fn new(include: Include<'a>) -> Self {
        Self { include, bytes: 0, includes: 0, notes: Vec::new() }
    }

    pub fn decode<'b>(&mut self, contents: &'b [u8]) -> Result<std::borrow::Cow<'b, str>, Cause> {
        self.bytes += contents.len();
        if self.bytes > MAX_FILE_SIZE {
            return Err(format!("a topology file holds at most {} MiB", MAX_FILE_SIZE >> 20));
        }
        let text = softib_core::text::decode(contents);
        if text.contains('\0') {
            return Err("this is not UTF-8 text: it holds NUL bytes".into());
        }
        Ok(text)
    }

    /// The text of the file `name`, for one that is itself included `depth` deep.
    pub fn include(&mut self, name: &str, depth: usize) -> Result<String, Cause> {
        self.includes += 1;
        if depth == MAX_DEPTH || self.includes > MAX_INCLUDES {
            return Err(format!(
                "a topology includes at most {MAX_INCLUDES} files, {MAX_DEPTH} deep"
            ));
        }
        if name.contains(char::is_control) {
            return Err(format!("{name:?} is not the name of a file"));
        }
        let contents =
            (self.include)(name).map_err(|error| format!("cannot include {name:?}: {error}"))?;
        Ok(self.decode(&contents)?.into_owned())
    }

    /// Says where the fabric differs from the file.
    pub fn note(&mut self, line: &Line, text: impl Into<String>) {
        match self.notes.len() {
            ..MAX_NOTES => self.notes.push(line.error(text).to_string()),
            MAX_NOTES => self.notes.push("further notes on the topology are left out".into()),
            _ => {}
        }
    }
}
