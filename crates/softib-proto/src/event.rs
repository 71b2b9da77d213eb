//! Every refusal, drop, NAK and reject, as one type.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::errno::Errno;
use crate::time::Instant;

/// Something that went wrong, or a step on the way that helps to explain it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// A refusal made before the call reached any protocol machine.
    Verb { verb: String, errno: Errno, reason: String },
}

impl Event {
    /// A stable name in snake case.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Verb { .. } => "verb_refused",
        }
    }

    /// What to change.
    pub fn advice(&self) -> Option<String> {
        None
    }

    /// False for routine steps.
    pub fn is_failure(&self) -> bool {
        true
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Verb { verb, errno, reason } => write!(f, "{verb} failed with {errno}: {reason}"),
        }
    }
}

/// An event with when and where it happened.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub time: Instant,
    /// `None` for the default node, and for what happens between nodes.
    pub node: Option<String>,
    /// The label that the process attached with, such as `rping[4711]`.
    pub process: Option<String>,
    pub event: Event,
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.process, &self.node) {
            (Some(process), Some(node)) => write!(f, "{process} on {node}: ")?,
            (Some(place), None) | (None, Some(place)) => write!(f, "{place}: ")?,
            (None, None) => {}
        }
        self.event.fmt(f)
    }
}
