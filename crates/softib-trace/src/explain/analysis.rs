//! Takes a capture's frames one by one.

use std::time::Duration;

use super::copies::{Copies, Sighting};
use super::report::{Comment, File, Report, Totals};
use super::traffic::Traffic;
use super::{At, Frame};
use crate::capture::{Content, Record, Timestamp};

const MAX_COMMENTS: usize = 100;

/// A capture being explained.
pub struct Analysis {
    traffic: Traffic,
    /// The traffic if the capture turns out to hold every packet twice.
    halved: Option<Traffic>,
    copies: Copies,
    /// Empty for a single capture.
    files: Vec<File>,
    /// Of each file.
    last_frames: Vec<u64>,
    records: u64,
    duration: Duration,
    comments: Vec<Comment>,
    comment_count: u64,
}

/// Where a frame is from.
pub(super) struct Origin {
    pub file: usize,
    /// The same for files that were captured at one place.
    pub place: usize,
    /// Since the first frame of any file.
    pub time: Duration,
}

impl Analysis {
    /// Sequence diagrams cost memory, so say whether the page will be wanted.
    pub fn new(with_diagrams: bool) -> Self {
        Self {
            traffic: Traffic::new(with_diagrams),
            halved: Some(Traffic::new(with_diagrams)),
            copies: Copies::default(),
            files: Vec::new(),
            last_frames: vec![0],
            records: 0,
            duration: Duration::ZERO,
            comments: Vec::new(),
            comment_count: 0,
        }
    }

    /// Takes a frame of the only capture.
    pub fn add(&mut self, record: &Record<'_>) {
        self.add_from(record, Origin { file: 0, place: 0, time: record.time });
    }

    pub(super) fn name_files(&mut self, files: impl Iterator<Item = (String, Timestamp)>) {
        self.files =
            files.map(|(name, lead)| File { name, clock_lead: lead as f64 / 1e9 }).collect();
        self.last_frames.resize(self.files.len(), 0);
    }

    pub(super) fn add_from(&mut self, record: &Record<'_>, Origin { file, place, time }: Origin) {
        self.records += 1;
        self.last_frames[file] = record.frame;
        self.duration = self.duration.max(time);
        let file = (!self.files.is_empty()).then_some(file as u32 + 1);
        let at = At { frame: Frame { order: self.records, file, number: record.frame }, time };
        for text in &record.comments {
            self.comment(text, at.frame);
        }
        let sighting = match &record.content {
            Content::Transport(found) => self.copies.see(found, record.point ^ place as u64, time),
            _ => Sighting::Odd,
        };
        self.traffic.add(&record.content, sighting == Sighting::Copy, at);
        self.halved.take_if(|_| !self.copies.may_be_doubled());
        if let Some(halved) = &mut self.halved {
            halved.add(&record.content, sighting != Sighting::Odd, at);
        }
    }

    /// `stopped` says why the capture could not be read to its end.
    pub fn finish(self, stopped: Option<String>) -> Report {
        // softib's own captures have each packet once, and a comment on each loss.
        let halved = self.halved.filter(|_| self.copies.is_doubled() && self.comments.is_empty());
        let is_doubled = halved.is_some();
        let Traffic { directory, totals, damage, timeline } = halved.unwrap_or(self.traffic);
        let (frames, comments) = (self.last_frames.iter().sum(), self.comment_count);
        let totals = Totals { frames, duration: self.duration, comments, is_doubled, ..totals };
        let mut report = Report::new(self.files, totals, self.comments, timeline, stopped);
        report.add_findings(damage, directory.into_connections());
        report
    }

    fn comment(&mut self, text: &str, frame: Frame) {
        self.comment_count += 1;
        let has_room = self.comments.len() < MAX_COMMENTS;
        match self.comments.iter_mut().find(|known| known.text == text) {
            Some(known) => known.count += 1,
            None if has_room => {
                self.comments.push(Comment { frame, file: frame.file, count: 1, text: text.into() })
            }
            None => {}
        }
    }
}
