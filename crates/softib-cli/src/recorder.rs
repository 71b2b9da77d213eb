//! `--capture`: records a fabric's packets and events.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use softib_core::device::LinkLayer;
use softib_core::route::Frame;
use softib_core::time::Instant;
use softib_fabric::event::Record;
use softib_fabric::fabric::Excerpt;
use softib_trace::capture::Writer;
use softib_trace::text::printable;

use crate::message::say;
use crate::output_file;

#[derive(Debug, Default, PartialEq, clap::Args)]
pub struct CaptureArgs {
    /// Record every packet as pcapng, with softib's events as comments
    #[arg(long, value_name = "FILE", value_parser = output_file::parser())]
    capture: Option<PathBuf>,
    /// Record only this many bytes of each packet
    #[arg(long, value_name = "BYTES", requires = "capture", value_parser = clap::value_parser!(u32).range(1..))]
    pub snap_length: Option<u32>,
}

impl CaptureArgs {
    pub fn path(&self) -> Option<&Path> {
        self.capture.as_deref()
    }

    /// Creates the file. `epoch` is when the fabric's clock started.
    pub fn start(&self, epoch: SystemTime) -> Result<Recorder> {
        let Some(path) = &self.capture else { return Ok(Recorder::Off) };
        let name = printable(&path.to_string_lossy()).to_string();
        let writer = output_file::create(path).and_then(|file| {
            Writer::new(
                file,
                epoch.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default(),
                self.snap_length,
            )
        });
        let writer = writer.with_context(|| format!("cannot write the capture {name}"))?.into();
        Ok(Recorder::On { name, writer })
    }
}

#[derive(Debug, Default)]
pub enum Recorder {
    #[default]
    Off,
    On {
        name: String,
        writer: Box<Writer<File>>,
    },
    Failed {
        name: String,
    },
}

impl Recorder {
    pub fn packet(&mut self, time: Instant, frame: &Frame, corrupt: bool) {
        self.write(|writer| writer.frame(time, frame, corrupt));
    }

    pub fn excerpt(&mut self, time: Instant, excerpt: &Excerpt, corrupt: bool) {
        self.write(|writer| writer.excerpt(time, excerpt, corrupt));
    }

    pub fn event(&mut self, record: &Record) {
        if record.event.is_failure() {
            self.write(|writer| writer.comment(record.time, record.to_string()));
        }
    }

    pub fn declare(&mut self, link: LinkLayer) {
        self.write(|writer| writer.declare(link));
    }

    pub fn flush(&mut self) {
        self.write(Writer::flush);
    }

    pub fn finish(&mut self) -> Result<()> {
        self.flush();
        // Closes the file now, so that it is free by the time `softib down` returns.
        match std::mem::take(self) {
            Self::Failed { name } => bail!("the capture {name} is incomplete"),
            _ => Ok(()),
        }
    }

    /// A full disk ends the capture, not the programs.
    fn write(&mut self, action: impl FnOnce(&mut Writer<File>) -> io::Result<()>) {
        if let Self::On { name, writer } = self
            && let Err(error) = action(writer)
        {
            say(format_args!("the capture {name} stops here: {error}"));
            *self = Self::Failed { name: std::mem::take(name) };
        }
    }
}
