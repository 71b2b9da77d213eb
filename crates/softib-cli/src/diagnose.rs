//! What a run says of its findings: on standard error, in `--report` and in `--sarif`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow, ensure};
use softib_core::severity::Severity;
use softib_fabric::event::Record;
use softib_trace::diagnosis::{Diagnosis, Finding, Suppressions, sarif};

use crate::message::say;
use crate::output_file;

/// How many failures may wait to be diagnosed before the fabric waits too.
const BACKLOG: usize = 4096;
const LONGEST_SUPPRESSIONS: u64 = 1 << 20;

#[derive(Debug, Default, PartialEq, clap::Args)]
pub struct ReportArgs {
    /// Write what went wrong to this file, as JSON Lines
    #[arg(long, value_name = "FILE", value_parser = output_file::parser())]
    report: Option<PathBuf>,
    /// Write what went wrong to this file, as SARIF for code review tools
    #[arg(long, value_name = "FILE", value_parser = output_file::parser())]
    sarif: Option<PathBuf>,
    /// Silence the findings that this file lists, each line as KIND or KIND:PATTERN
    #[arg(long, value_name = "FILE")]
    suppress: Option<PathBuf>,
}

impl ReportArgs {
    pub fn outputs(&self) -> [Option<&Path>; 2] {
        [self.report.as_deref(), self.sarif.as_deref()]
    }

    /// Each option that names a file.
    pub fn files(&self) -> [(&'static str, Option<&Path>); 3] {
        let [report, sarif] = self.outputs();
        [("--suppress", self.suppress.as_deref()), ("--report", report), ("--sarif", sarif)]
    }

    fn suppressions(&self) -> Result<Suppressions> {
        let Some(path) = &self.suppress else { return Ok(Suppressions::default()) };
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(LONGEST_SUPPRESSIONS + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(bytes.len() as u64 <= LONGEST_SUPPRESSIONS, "{} is over 1 MiB", path.display());
        Suppressions::parse(&bytes).with_context(|| path.display().to_string())
    }
}

/// Which findings are printed as they come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Telling {
    Nothing,
    /// Urgent findings, such as hangs, and those that are at least this grave.
    From(Severity),
}

impl Telling {
    fn covers(self, finding: &Finding) -> bool {
        matches!(self, Self::From(least) if finding.severity >= least || finding.is_urgent)
    }
}

/// Diagnoses on a thread of its own, from the first failure on: reading debug files must not hold up the fabric.
pub struct Diagnoser(State);

enum State {
    Idle(Box<Reporter>),
    Working(SyncSender<Record>, JoinHandle<Box<Reporter>>),
    Failed(io::Error),
}

impl Diagnoser {
    pub fn new(args: &ReportArgs, telling: Telling) -> Result<Self> {
        let diagnosis = Diagnosis::new(args.suppressions()?);
        Ok(Self(State::Idle(Box::new(Reporter {
            diagnosis,
            telling,
            report: None,
            sarif: None,
            probes: Vec::new(),
        }))))
    }

    /// Due before the first event.
    pub fn open_outputs(&mut self, args: &ReportArgs) -> Result<()> {
        if let State::Idle(reporter) = &mut self.0 {
            reporter.report = args.report.as_deref().map(Output::create).transpose()?;
            if let Some(path) = &args.sarif {
                let root = std::env::current_dir().unwrap_or_else(|_| "/".into());
                reporter.sarif =
                    Some(Sarif { output: Output::create(path)?, root, findings: Vec::new() });
            }
        }
        Ok(())
    }

    pub fn observe(&mut self, record: &Record) {
        if !record.event.is_failure() {
            return;
        }
        if let State::Idle(_) = self.0 {
            self.0 = self.take().start();
        }
        if let State::Working(records, _) = &self.0 {
            // If the thread has died, `finish` says so.
            let _ = records.send(record.clone());
        }
    }

    /// Completes the files, and returns the severity of the gravest finding.
    ///
    /// With a `heading`, it prints a summary of the findings that were not printed as they came.
    pub fn finish(&mut self, has_failed: bool, heading: Option<&str>) -> Result<Option<Severity>> {
        let reporter = match self.take() {
            State::Idle(reporter) => reporter,
            State::Working(records, thread) => {
                drop(records);
                thread.join().map_err(|_| anyhow!("the diagnosis failed"))?
            }
            State::Failed(error) => return Err(error).context("cannot diagnose the run"),
        };
        reporter.finish(has_failed, heading)
    }

    fn take(&mut self) -> State {
        std::mem::replace(&mut self.0, State::Failed(io::Error::other("it has ended")))
    }
}

impl State {
    fn start(self) -> Self {
        let Self::Idle(mut reporter) = self else { return self };
        let (records, queue) = mpsc::sync_channel(BACKLOG);
        let work = move || {
            for record in queue {
                if let Some(finding) = reporter.diagnosis.observe(&record) {
                    reporter.tell(finding);
                }
            }
            reporter
        };
        thread::Builder::new()
            .spawn(work)
            .map_or_else(Self::Failed, |it| Self::Working(records, it))
    }
}

struct Reporter {
    diagnosis: Diagnosis,
    telling: Telling,
    report: Option<Output>,
    sarif: Option<Sarif>,
    /// Not written yet, since they may be no failures.
    probes: Vec<Finding>,
}

struct Sarif {
    output: Output,
    root: PathBuf,
    findings: Vec<Finding>,
}

impl Reporter {
    /// Findings are few, so each is written at once, and survives a run that is killed.
    fn tell(&mut self, finding: Finding) {
        if self.telling.covers(&finding) {
            say(&finding);
        }
        if finding.may_be_probe { self.probes.push(finding) } else { self.write(finding) }
    }

    fn write(&mut self, finding: Finding) {
        if let Some(report) = &mut self.report {
            report.write_line(finding.to_json());
        }
        if let Some(sarif) = &mut self.sarif {
            sarif.findings.push(finding);
        }
    }

    fn finish(mut self, has_failed: bool, heading: Option<&str>) -> Result<Option<Severity>> {
        for finding in self.diagnosis.take_folded() {
            self.tell(finding);
        }
        if has_failed {
            for finding in std::mem::take(&mut self.probes) {
                self.write(finding);
            }
        }
        if let Some(heading) = heading
            && let Some(summary) = self.diagnosis.summary(|finding| self.telling.covers(finding))
        {
            say(format_args!("{heading}, and the fabric saw this (--explain tells all):{summary}"));
        }
        let sarif = self.sarif.map(|Sarif { mut output, root, findings }| {
            output.write_line(sarif::log(&findings, &root).to_string());
            output
        });
        for Output { path, file } in self.report.into_iter().chain(sarif) {
            file.with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(self.diagnosis.worst())
    }
}

struct Output {
    path: PathBuf,
    /// After an error, the run goes on without it and fails at its end.
    file: io::Result<File>,
}

impl Output {
    fn create(path: &Path) -> Result<Self> {
        let file = output_file::create(path)
            .with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self { path: path.to_owned(), file: Ok(file) })
    }

    fn write_line(&mut self, line: String) {
        if let Ok(file) = &mut self.file
            && let Err(error) = file.write_all((line + "\n").as_bytes())
        {
            self.file = Err(error);
        }
    }
}
