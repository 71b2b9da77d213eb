//! One thing that a run has to tell.

use std::fmt;

use softib_core::severity::Severity;
use softib_fabric::event::Record;

use crate::symbols::{self, Call};
use crate::text::printable;

/// One failure, or the last of several like it.
#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    /// Seconds on the fabric's clock.
    pub time: f64,
    pub node: Option<String>,
    pub process: Option<String>,
    pub kind: &'static str,
    pub severity: Severity,
    /// Whether it must be told at once, since the program may never end, say.
    pub is_urgent: bool,
    /// Whether it matters only if the command fails.
    pub may_be_probe: bool,
    pub message: String,
    pub advice: Option<String>,
    pub calls: Vec<Call>,
    /// How many failures it stands for. Each failure is counted in exactly one finding.
    pub count: u64,
    /// Whether they are like one that an earlier finding told.
    pub repeat: bool,
}

impl Finding {
    pub(super) fn new(record: &Record, severity: Severity, calls: Vec<Call>) -> Self {
        Self {
            time: record.time.0 as f64 / 1e9,
            node: record.node.clone(),
            process: record.process.clone(),
            kind: record.event.kind(),
            severity,
            is_urgent: record.event.is_urgent(),
            may_be_probe: record.event.may_be_probe(),
            message: record.message(),
            advice: record.advice(),
            calls,
            count: 1,
            repeat: false,
        }
    }

    /// A line of `--report`.
    pub fn to_json(&self) -> String {
        #[derive(serde::Serialize)]
        struct Line<'a> {
            time: f64,
            node: &'a Option<String>,
            process: &'a Option<String>,
            kind: &'a str,
            severity: Severity,
            message: &'a str,
            advice: &'a Option<String>,
            count: u64,
            repeat: bool,
            sites: serde_json::Value,
        }
        let Self {
            time,
            ref node,
            ref process,
            kind,
            severity,
            ref message,
            ref advice,
            count,
            repeat,
            ..
        } = *self;
        let sites = symbols::to_json(&self.calls);
        let line =
            Line { time, node, process, kind, severity, message, advice, count, repeat, sites };
        serde_json::to_string(&line).expect("it holds only strings and finite numbers")
    }

    /// Who says what, as one line that is safe on a terminal.
    pub(super) fn statement(&self) -> String {
        let place = match (&self.process, &self.node) {
            (Some(process), Some(node)) => format!("{process} on {node}: "),
            (Some(place), None) | (None, Some(place)) => format!("{place}: "),
            (None, None) => String::new(),
        };
        let Self { severity, message, kind, .. } = self;
        let text = match severity {
            Severity::Failure => place + message,
            _ => format!("{}: {place}{message} ({kind})", severity.name()),
        };
        printable(&text).to_string()
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const INDENT: &str = "        ";
        write!(f, "[{:.6}] ", self.time)?;
        if self.repeat {
            return write!(f, "({} more, the last) {}", self.count, self.statement());
        }
        write!(
            f,
            "{}{}",
            self.statement(),
            symbols::describe(&self.calls, self.process.as_deref(), INDENT)
        )?;
        match &self.advice {
            Some(advice) => write!(f, "\n{INDENT}fix: {}", printable(advice)),
            None => Ok(()),
        }
    }
}
