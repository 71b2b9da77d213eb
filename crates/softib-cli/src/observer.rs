//! What a run does with its fabric's events.

use std::env;
use std::time::SystemTime;

use anyhow::{Result, bail};
use rustix::process::Pid;
use softib_core::device::{LinkLayer, PortId};
use softib_core::route::Frame;
use softib_core::severity::Severity;
use softib_core::time::Instant;
use softib_fabric::event::Record;
use softib_fabric::fabric::{Excerpt, Fabric};
use softib_server::Observer;

use crate::choices::ChoiceLog;
use crate::diagnose::{Diagnoser, ReportArgs, Telling};
use crate::message::say;
use crate::outcome::Collector;
use crate::recorder::Recorder;

const LOG_VARIABLE: &str = "SOFTIB_LOG";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LogLevel {
    Off,
    /// Every failure.
    Warn,
    /// Routine steps too.
    Debug,
}

pub struct Observers {
    log: LogLevel,
    /// When the fabric's clock started.
    pub epoch: SystemTime,
    /// RoCE if any port is.
    pub link_layer: LinkLayer,
    pub diagnoser: Diagnoser,
    pub recorder: Recorder,
    pub choices: ChoiceLog,
    pub collector: Option<Collector>,
}

impl Observers {
    pub fn new(reports: &ReportArgs, telling: Telling) -> Result<Self> {
        let log = match env::var_os(LOG_VARIABLE)
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase()
            .as_str()
        {
            "" | "off" => LogLevel::Off,
            "warn" => LogLevel::Warn,
            "debug" => LogLevel::Debug,
            other => bail!("{LOG_VARIABLE} is {other:?}, but must be off, warn or debug"),
        };
        Ok(Self {
            log,
            epoch: SystemTime::now(),
            link_layer: LinkLayer::default(),
            diagnoser: Diagnoser::new(reports, telling)?,
            recorder: Recorder::Off,
            choices: ChoiceLog::Off,
            collector: Collector::new(),
        })
    }

    /// Called once, when the fabric has nothing more to say. See [`Diagnoser::finish`].
    pub fn finish(&mut self, heading: Option<&str>) -> Result<Option<Severity>> {
        let reported =
            self.diagnoser.finish(heading.is_some(), heading.filter(|_| self.log == LogLevel::Off));
        self.recorder.finish().and(self.choices.finish()).and(reported)
    }
}

impl Observer for Observers {
    fn event(&mut self, record: &Record) {
        self.recorder.event(record);
        self.choices.event(record);
        self.diagnoser.observe(record);
        if let Some(collector) = &mut self.collector {
            collector.event(record);
        }
        let (level, name) = if record.event.is_failure() {
            (LogLevel::Warn, "warn")
        } else {
            (LogLevel::Debug, "debug")
        };
        if level <= self.log {
            say(format_args!(
                "{:.6} {name} {}: {record}",
                record.time.0 as f64 / 1e9,
                record.event.kind()
            ));
        }
    }

    fn packet(&mut self, _: &Fabric, time: Instant, _: PortId, frame: &Frame, corrupt: bool) {
        self.recorder.packet(time, frame, corrupt);
    }

    fn excerpt(&mut self, time: Instant, excerpt: &Excerpt, corrupt: bool) {
        self.recorder.excerpt(time, excerpt, corrupt);
    }

    fn attached(&mut self, pid: Option<Pid>, label: &str) {
        if let Some(collector) = &mut self.collector {
            collector.attached(pid, label);
        }
    }

    fn flush(&mut self) {
        self.recorder.flush();
    }

    fn wants_routine_events(&self) -> bool {
        self.log == LogLevel::Debug
    }
}
