//! Reading a capture for `decode` and `explain`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use softib_trace::capture::{Content, Next, ReadError, Reader, Record, Timestamp};
use softib_trace::text::printable;

use crate::message::say;

/// Work that ends sooner shows no progress.
const PATIENCE: Duration = Duration::from_millis(300);

/// A capture in a file or on standard input.
pub struct CaptureFile {
    /// Safe to print.
    pub name: String,
    reader: Reader<'static>,
    progress: ProgressBar,
    show_progress_at: Option<Instant>,
    stopped: Option<ReadError>,
    unknown_links: BTreeSet<u32>,
    cut: u64,
    packets: u64,
}

impl CaptureFile {
    /// Opens `path`, or standard input for `-`. With `shows_progress`, a terminal gets a bar.
    pub fn open(path: &Path, shows_progress: bool) -> Result<Self> {
        let (name, input, len): (_, Box<dyn Read>, _) = if path == "-" {
            if io::stdin().is_terminal() {
                bail!("standard input is a terminal: name a capture, or pipe one in");
            }
            ("standard input".into(), Box::new(io::stdin()), None)
        } else {
            let name = printable(&path.to_string_lossy()).to_string();
            let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
            let len = file.metadata().ok().filter(|about| about.is_file()).map(|about| about.len());
            (name, Box::new(file), len)
        };
        let template = match len {
            Some(_) => "reading {wide_bar} {bytes} of {total_bytes}, {eta} left",
            None => "reading {spinner} {bytes}",
        };
        let progress = ProgressBar::with_draw_target(len, ProgressDrawTarget::hidden())
            .with_style(ProgressStyle::with_template(template)?)
            .with_finish(ProgressFinish::AndClear);
        Ok(Self {
            reader: Reader::new(progress.wrap_read(input)).with_context(|| name.clone())?,
            name,
            progress,
            show_progress_at: shows_progress.then(|| Instant::now() + PATIENCE),
            stopped: None,
            unknown_links: BTreeSet::new(),
            cut: 0,
            packets: 0,
        })
    }

    /// Visits the next frames. False at the end, or where the file is damaged.
    pub fn read_some(&mut self, visit: impl FnMut(&Record<'_>)) -> bool {
        self.read_until(Timestamp::MAX, visit) != Next::End
    }

    /// The same, but it stops before a frame that is later than `limit`.
    pub fn read_until(&mut self, limit: Timestamp, mut visit: impl FnMut(&Record<'_>)) -> Next {
        if self.show_progress_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.progress.set_draw_target(ProgressDrawTarget::stderr());
        }
        let outcome = self.reader.read_until(limit, |record| {
            match record.content {
                Content::UnknownLink(link_type) => _ = self.unknown_links.insert(link_type),
                Content::Cut => self.cut += 1,
                Content::Other => {}
                _ => self.packets += 1,
            }
            visit(record);
        });
        let next = *outcome.as_ref().unwrap_or(&Next::End);
        self.stopped = outcome.err();
        if next == Next::End {
            self.progress.finish_and_clear();
        }
        next
    }

    /// Why the reading ended early, if it did.
    pub fn stopped(&self) -> Option<String> {
        self.stopped.as_ref().map(ToString::to_string)
    }

    /// Says what could not be read. A damaged file is an error.
    pub fn close(self) -> Result<()> {
        let name = self.name;
        for link_type in &self.unknown_links {
            say(format_args!(
                "{name}: skipped the frames of link type {link_type}, which softib cannot read"
            ));
        }
        if self.cut > 0 {
            say(format_args!(
                "{name}: the snap length cut {} of the frames too short to tell what they are",
                self.cut
            ));
        }
        if let Some(error) = self.stopped {
            return Err(error).context(name);
        }
        if self.packets == 0 {
            say(format_args!("{name}: there is no InfiniBand or RoCE packet in it"));
        }
        Ok(())
    }
}
