//! Rebuilds the connections in a capture, and says what went wrong in them.

mod analysis;
mod cause;
mod connection;
mod copies;
mod directory;
mod handshake;
mod history;
mod html;
mod identity;
mod ladder;
mod merge;
mod report;
mod requester;
mod terminal;
mod timeline;
mod traffic;
mod trouble;
mod wording;

use std::fmt;
use std::time::Duration;

pub use analysis::Analysis;
pub use merge::Sample;
pub use report::Report;
use serde::{Serialize, Serializer};

/// A frame of one of the captures.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Frame {
    /// Among the frames of all files.
    order: u64,
    /// Counted from 1, if there are several.
    file: Option<u32>,
    number: u64,
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.file.map_or(Ok(()), |file| write!(f, "{file}:"))?;
        write!(f, "{}", self.number)
    }
}

impl Serialize for Frame {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.number.serialize(serializer)
    }
}

/// Where in the capture something happened.
#[derive(Debug, Clone, Copy, Default)]
struct At {
    frame: Frame,
    time: Duration,
}

/// One end of a connection: the one that asked for it or spoke first, or the other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Side {
    Active,
    Passive,
}

impl Side {
    const BOTH: [Self; 2] = [Self::Active, Self::Passive];

    fn other(self) -> Self {
        match self {
            Self::Active => Self::Passive,
            Self::Passive => Self::Active,
        }
    }
}

/// What a 5-bit timeout code stands for.
fn timeout(code: u8) -> Duration {
    Duration::from_nanos(4096 << (code & 0x1f))
}
