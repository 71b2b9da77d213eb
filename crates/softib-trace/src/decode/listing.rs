//! The output of `softib decode FILE`.

use std::io::{self, Write};

use softib_wire::packet::{Check, Dissection};

use super::Sections;
use super::json::Line;
use super::summary::summary;
use crate::address::Address;
use crate::capture::{Content, Record};
use crate::text::printable;

#[derive(Debug, Clone, Copy, Default)]
pub struct Style {
    /// Every field, not only a summary.
    pub verbose: bool,
    pub json: bool,
}

/// Writes a capture's frames as they are read.
pub struct Listing<W: Write> {
    pub output: W,
    pub style: Style,
}

impl<W: Write> Listing<W> {
    pub fn add(&mut self, record: &Record<'_>) -> io::Result<()> {
        if !self.style.json {
            return self.add_text(record);
        }
        if let Content::Transport(found) = &record.content {
            serde_json::to_writer(&mut self.output, &Line::new(record, found, self.style.verbose))?;
            self.output.write_all(b"\n")?;
        }
        Ok(())
    }

    fn add_text(&mut self, record: &Record<'_>) -> io::Result<()> {
        let is_shown = matches!(
            record.content,
            Content::Transport(_) | Content::Raw(_) | Content::Malformed(_)
        );
        if !is_shown && record.comments.is_empty() {
            return Ok(());
        }
        let (seconds, micros) = (record.time.as_secs(), record.time.subsec_micros());
        write!(self.output, "{:>6} {seconds:>4}.{micros:06}  ", record.frame)?;
        match &record.content {
            Content::Transport(found) => self.add_summary(found)?,
            Content::Raw(raw) => {
                let (from, to, len) = (raw.lrh.slid, raw.lrh.dlid, raw.payload.len());
                writeln!(self.output, "LID {from} > LID {to}  raw packet length={len}")?;
            }
            Content::Malformed(error) => writeln!(self.output, "[malformed: {error}]")?,
            _ => writeln!(self.output, "comment")?,
        }
        for comment in &record.comments {
            writeln!(self.output, "{:20}# {}", "", printable(comment))?;
        }
        match &record.content {
            _ if !self.style.verbose => Ok(()),
            Content::Transport(found) => writeln!(self.output, "{}", Sections::of_packet(found)),
            Content::Raw(raw) => writeln!(self.output, "{}", Sections::of_raw_packet(raw)),
            _ => Ok(()),
        }
    }

    fn add_summary(&mut self, found: &Dissection<'_>) -> io::Result<()> {
        let [source, destination] = Address::of(&found.packet);
        write!(self.output, "{source} > {destination}  {}", summary(found))?;
        match (found.defect, found.icrc, found.vcrc) {
            (Some(defect), ..) => writeln!(self.output, " [malformed: {defect}]"),
            (_, Check::Bad, _) => writeln!(self.output, " [bad ICRC]"),
            (_, _, Check::Bad) => writeln!(self.output, " [bad VCRC]"),
            (_, Check::Unknown, _) => writeln!(self.output, " [cut]"),
            _ => writeln!(self.output),
        }
    }
}
