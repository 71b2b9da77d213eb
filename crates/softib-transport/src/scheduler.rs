//! A round-robin scheduler of the queue pairs that have something to send, and a heap of timers.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use softib_core::time::Instant;

use crate::handle::QpId;

/// A deadline that is not set.
pub(crate) const NEVER: Instant = Instant(u64::MAX);

/// The most packets or runs that a queue pair sends before the next one's turn.
pub(crate) const BURST: usize = 32;

/// How a queue pair's turn to send ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Turn {
    /// It has nothing that it may send.
    Done,
    /// It used up its turn.
    More,
    /// The output has no room toward the destination with this hint.
    Blocked(u64),
}

/// The queue pairs that have something to send.
///
/// Blocked ones wait in one list for each hint, so that a full output is asked once and not once
/// for each of them.
#[derive(Debug, Default)]
pub(crate) struct ReadyList {
    pub runnable: VecDeque<QpId>,
    pub wait_lists: Vec<WaitList>,
    pub blocked: usize,
}

#[derive(Debug, Default)]
pub(crate) struct WaitList {
    pub hint: u64,
    pub waiting: VecDeque<QpId>,
}

impl ReadyList {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.runnable.is_empty() && self.blocked == 0
    }

    pub fn block(&mut self, qp: QpId, hint: u64) {
        let wait_lists = &mut self.wait_lists;
        let index = (wait_lists.iter().position(|list| list.hint == hint))
            .or_else(|| wait_lists.iter().position(|list| list.waiting.is_empty()))
            .unwrap_or_else(|| {
                wait_lists.push(WaitList::default());
                wait_lists.len() - 1
            });
        wait_lists[index].hint = hint;
        self.rejoin(index, qp);
    }

    #[inline]
    pub fn rejoin(&mut self, list: usize, qp: QpId) {
        self.wait_lists[list].waiting.push_back(qp);
        self.blocked += 1;
    }

    #[inline]
    pub fn next_blocked(&mut self, list: usize) -> Option<QpId> {
        let qp = self.wait_lists[list].waiting.pop_front()?;
        self.blocked -= 1;
        Some(qp)
    }

    /// For when a queue pair's destination may have changed, and with it the list that it belongs in.
    pub fn unblock_all(&mut self) {
        for list in &mut self.wait_lists {
            self.runnable.append(&mut list.waiting);
        }
        self.blocked = 0;
    }
}

/// Entries are never removed or postponed. One that fires early is simply set again, so a busy
/// queue pair touches the heap once per timeout and not once per message.
#[derive(Debug)]
pub(crate) struct Timers<T>(BinaryHeap<Reverse<(Instant, T)>>);

impl<T: Ord> Default for Timers<T> {
    fn default() -> Self {
        Self(BinaryHeap::new())
    }
}

impl<T: Ord> Timers<T> {
    pub fn set(&mut self, at: Instant, timer: T) {
        self.0.push(Reverse((at, timer)));
    }

    #[inline]
    pub fn next(&self) -> Option<Instant> {
        self.0.peek().map(|Reverse((at, _))| *at)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<(Instant, T)> {
        self.next().filter(|&at| at <= now)?;
        self.0.pop().map(|Reverse(entry)| entry)
    }
}
