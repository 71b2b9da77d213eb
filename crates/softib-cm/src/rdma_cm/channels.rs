//! The event channels: each file's unread notifications, the first few of which are also in its pipe.
//!
//! A program reads a notification from the pipe and then acknowledges it, so the queue here is the truth and the pipe
//! a sliding window on it. To withdraw a notification, the pipe is cleared and filled again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use softib_core::id::FileId;

use super::id::Id;
use super::output::Outputs;
use super::{Detail, EventRecord, EventType, Handle, Notification, Output, Prefetch};
use crate::ib_cm::OwnedQueue;

/// What a notification is counted against, and withdrawn with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Id(Handle),
    Membership(Handle),
}

/// Where a notification stands among the unread ones of its subject.
#[derive(Clone, Copy)]
pub(super) struct QueuePlace {
    pub subject: Subject,
    pub unread_before: u32,
    pub is_last: bool,
}

struct Entry {
    serial: u64,
    subject: Subject,
    notification: Notification,
}

#[derive(Default)]
struct Channel {
    /// The oldest notifications.
    window: VecDeque<Entry>,
    behind: OwnedQueue<Subject, Notification>,
    /// Whether the pipe ends in a fetch. No record may follow that.
    awaits_fetch: bool,
    /// Whether a notification has come since the last flush.
    has_grown: bool,
    must_refill: bool,
    /// A limit on the window, below what the pipe holds.
    narrowed_to: Option<usize>,
}

impl Channel {
    fn place_of(&self, index: usize) -> QueuePlace {
        let subject = self.window[index].subject;
        let is_own = |entry: &&Entry| entry.subject == subject;
        let unread_before = self.window.range(..index).filter(is_own).count() as u32;
        let is_last = self.window.range(index + 1..).find(is_own).is_none()
            && !self.behind.has_any_of(subject);
        QueuePlace { subject, unread_before, is_last }
    }
}

#[derive(Default)]
pub(super) struct Channels {
    /// Only those that hold something.
    channels: BTreeMap<FileId, Channel>,
    /// Those whose pipes are not up to date.
    changed: BTreeSet<FileId>,
    /// How many records each pipe holds, where that is known.
    capacities: BTreeMap<FileId, usize>,
    last_serial: u64,
}

impl Channels {
    pub fn push(&mut self, file: FileId, subject: Subject, notification: Notification) {
        let channel = self.channels.entry(file).or_default();
        channel.behind.push(subject, notification);
        channel.has_grown = true;
        self.changed.insert(file);
    }

    /// An ID that was made for a request hears nothing until it is accepted.
    pub fn notify(&mut self, id: &Id, kind: EventType, status: i32, detail: Detail) {
        if let Some(uid) = id.uid {
            let notification = Notification { uid, id: id.handle, kind, status, detail };
            self.push(id.file, Subject::Id(id.handle), notification);
        }
    }

    /// Takes out a notification that the program has read, unless it was withdrawn meanwhile.
    pub fn acknowledge(&mut self, file: FileId, serial: u64) -> Option<(Subject, Notification)> {
        let window = &mut self.channels.get_mut(&file)?.window;
        let entry = window.remove(window.iter().position(|entry| entry.serial == serial)?)?;
        self.changed.insert(file);
        Some((entry.subject, entry.notification))
    }

    pub fn is_in_pipe(&self, file: FileId, subject: Subject) -> bool {
        let mut window = self.channels.get(&file).into_iter().flat_map(|channel| &channel.window);
        window.any(|entry| entry.subject == subject)
    }

    /// Takes out the subject's notifications, oldest first.
    pub fn withdraw(&mut self, file: FileId, subject: Subject) -> Vec<Notification> {
        let Some(channel) = self.channels.get_mut(&file) else { return Vec::new() };
        let theirs = channel.window.iter().filter(|entry| entry.subject == subject);
        let mut withdrawn: Vec<_> = theirs.map(|entry| entry.notification.clone()).collect();
        channel.window.retain(|entry| entry.subject != subject);
        withdrawn.extend(channel.behind.withdraw(subject));
        if !withdrawn.is_empty() {
            self.refill(file);
        }
        withdrawn
    }

    /// For a program that has thrown its pipe's records away. It may do so again, so only a few are written.
    pub fn refill_fewer(&mut self, file: FileId) {
        if let Some(channel) = self.channels.get_mut(&file) {
            channel.narrowed_to = Some(EventRecord::MAX_UNREAD);
        }
        self.refill(file);
    }

    /// For a program that has read all of its pipe's records, or doubts them.
    ///
    /// Even with nothing queued, the pipe may hold a second copy of an event that was read during an earlier refill.
    pub fn refill_more(&mut self, file: FileId) {
        let channel = self.channels.entry(file).or_default();
        channel.narrowed_to = channel.narrowed_to.and_then(|limit| limit.checked_mul(2));
        self.refill(file);
    }

    /// Has the next flush clear the pipe and fill it again.
    fn refill(&mut self, file: FileId) {
        if let Some(channel) = self.channels.get_mut(&file) {
            channel.must_refill = true;
            self.changed.insert(file);
        }
    }

    pub fn set_capacity(&mut self, file: FileId, records: usize) {
        self.capacities.insert(file, records);
    }

    pub fn close(&mut self, file: FileId) {
        self.capacities.remove(&file);
        self.channels.remove(&file);
    }

    /// Brings the pipes up to date.
    pub fn flush(
        &mut self,
        outputs: &mut Outputs,
        mut prefetch: impl FnMut(&Notification, QueuePlace) -> Option<Prefetch>,
    ) {
        while let Some(file) = self.changed.pop_first() {
            let Some(channel) = self.channels.get_mut(&file) else { continue };
            let capacity = self.capacities.get(&file).copied().unwrap_or_default();
            let limit = capacity.min(channel.narrowed_to.unwrap_or(capacity));
            let limit = limit.max(EventRecord::MAX_UNREAD);
            let mut in_pipe = channel.window.len();
            if std::mem::take(&mut channel.must_refill) {
                outputs.push_back(Output::ClearPipe(file));
                (in_pipe, channel.awaits_fetch) = (0, false);
                for entry in channel.window.drain(limit.min(channel.window.len())..).rev() {
                    channel.behind.push_front(entry.subject, entry.notification);
                }
            }
            while !channel.awaits_fetch
                && channel.window.len() < limit
                && let Some((subject, notification)) = channel.behind.pop()
            {
                self.last_serial += 1;
                channel.window.push_back(Entry { serial: self.last_serial, subject, notification });
            }
            for index in in_pipe..channel.window.len() {
                let Entry { serial, ref notification, .. } = channel.window[index];
                let prefetch = prefetch(notification, channel.place_of(index));
                let record = EventRecord { serial, notification: notification.clone(), prefetch };
                outputs.push_back(Output::Record(file, Box::new(record)));
            }
            // Each new notification writes to the pipe, or an edge-triggered epoll would miss it.
            let has_grown = std::mem::take(&mut channel.has_grown);
            if !channel.behind.is_empty() && (has_grown || !channel.awaits_fetch) {
                channel.awaits_fetch = true;
                outputs.push_back(Output::Fetch(file));
            }
            if channel.window.is_empty() && channel.behind.is_empty() {
                self.channels.remove(&file);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refill_removes_the_second_copy_of_an_event_that_was_read_during_a_withdrawal() {
        let (file, mut channels, mut pipe) = (FileId(1), Channels::default(), Vec::new());
        let mut flush = |channels: &mut Channels| {
            let mut outputs = Outputs::default();
            channels.flush(&mut outputs, |_, _| None);
            while let Some(output) = outputs.pop_front() {
                match output {
                    Output::ClearPipe(_) => pipe.clear(),
                    Output::Record(_, record) => pipe.push(record.serial),
                    _ => {}
                }
            }
            pipe.clone()
        };
        for id in [Handle(1), Handle(2)] {
            let (kind, detail) = (EventType::AddressResolved, Detail::None);
            let notification = Notification { uid: 0, id, kind, status: 0, detail };
            channels.push(file, Subject::Id(id), notification);
        }
        assert_eq!(flush(&mut channels), [1, 2]);
        channels.withdraw(file, Subject::Id(Handle(2)));
        assert_eq!(flush(&mut channels), [1]);
        channels.acknowledge(file, 1).unwrap();
        flush(&mut channels);
        channels.refill_more(file);
        assert!(flush(&mut channels).is_empty());
    }
}
