//! Counts the entries of a completion queue whose parts lie in several engines, so that it overruns as one.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

/// Its clones share one count.
#[derive(Debug, Clone, Default)]
pub struct Occupancy(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    entries: AtomicU32,
    has_overrun: AtomicBool,
}

impl Occupancy {
    pub(super) fn entries(&self) -> u32 {
        self.0.entries.load(Relaxed)
    }

    pub(super) fn add(&self, entries: usize) {
        self.0.entries.fetch_add(entries as u32, Relaxed);
    }

    pub(super) fn remove(&self, entries: usize) {
        self.0.entries.fetch_sub(entries as u32, Relaxed);
    }

    /// Counts one more entry, if there is room for it.
    pub(super) fn try_add(&self, capacity: u32) -> bool {
        let one_more = |entries| (entries < capacity).then_some(entries + 1);
        !self.0.has_overrun.load(Relaxed)
            && self.0.entries.fetch_update(Relaxed, Relaxed, one_more).is_ok()
    }

    /// Says whether this is the first overrun of any part.
    pub(super) fn note_overrun(&self) -> bool {
        !self.0.has_overrun.swap(true, Relaxed)
    }
}
