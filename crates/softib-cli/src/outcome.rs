//! What a run tells the `softib explore` that started it. The variables and the file are private.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::{env, fs};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};
use softib_core::severity::Severity;
use softib_fabric::event::{Event, Record};
use softib_fabric::fault;
use softib_os::exit_status::Watched;

use crate::supervise::Ending;

/// Names the file to write.
pub const FILE_VARIABLE: &str = "SOFTIB_OUTCOME";
/// The fault rule that the run is to try, if any.
pub const RULE_VARIABLE: &str = "SOFTIB_TRIED_RULE";
/// How many processes are watched before those that have ended are let go.
const WATCHED: usize = 256;

/// The signals that a bug raises. Scripts send others on purpose.
pub const CRASHES: [Signal; 7] =
    [Signal::SEGV, Signal::BUS, Signal::ABORT, Signal::FPE, Signal::ILL, Signal::TRAP, Signal::SYS];

#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub ending: Ending,
    /// That of the gravest finding.
    pub worst: Option<Severity>,
    pub seen: Seen,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Seen {
    pub is_fabric_used: bool,
    /// The processes on the fabric that a signal of [`CRASHES`] ended, even if no script waited for them.
    pub crashes: Vec<(String, i32)>,
    /// What the rule `trace` told.
    pub traced: Vec<fault::Event>,
    pub has_rule_struck: bool,
    /// We ended the command, since the rule had left it waiting for a peer that was gone.
    pub was_abandoned: bool,
}

impl Outcome {
    pub fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }
}

pub struct Collector {
    path: PathBuf,
    pub rule: Option<String>,
    pub seen: Seen,
    processes: Vec<(String, Watched)>,
}

impl Collector {
    /// `None` unless `softib explore` started this run.
    pub fn new() -> Option<Self> {
        let (path, rule) = (env::var_os(FILE_VARIABLE)?.into(), env::var(RULE_VARIABLE).ok());
        let _ = rustix::process::set_parent_process_death_signal(Some(Signal::TERM));
        Some(Self { path, rule, seen: Seen::default(), processes: Vec::new() })
    }

    pub fn event(&mut self, record: &Record) {
        use fault::Event::{TracedCall, TracedPacket};
        match &record.event {
            Event::Fault(event @ (TracedCall { .. } | TracedPacket { .. })) => {
                self.seen.traced.push(event.clone());
            }
            Event::Fault(event) if event.is_failure() => {
                self.seen.has_rule_struck |= event.harmful_rule() == self.rule.as_deref();
            }
            _ => {}
        }
    }

    pub fn attached(&mut self, pid: Option<Pid>, label: &str) {
        self.seen.is_fabric_used = true;
        if self.processes.len() % WATCHED == WATCHED - 1 {
            self.note_endings();
        }
        let watched = pid.and_then(|pid| Watched::new(pid).ok());
        self.processes.extend(watched.map(|it| (label.to_owned(), it)));
    }

    fn note_endings(&mut self) {
        self.processes.retain(|(label, process)| {
            if !process.has_ended() {
                return true;
            }
            let signal = process.status().and_then(|it| ExitStatus::from_raw(it).signal());
            if let Some(signal) = signal.filter(|&it| CRASHES.map(Signal::as_raw).contains(&it)) {
                self.seen.crashes.push((label.clone(), signal));
            }
            false
        });
    }

    pub fn write(mut self, ending: Ending, worst: Option<Severity>) -> Result<()> {
        self.note_endings();
        let bytes = serde_json::to_vec(&Outcome { ending, worst, seen: self.seen })?;
        fs::write(&self.path, bytes)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
