//! Bugs to plant, which show that the scenes would notice one.

use std::cell::Cell;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    /// The barriers in the file with this name do nothing.
    NoBarrierIn(&'static str),
    /// The store that publishes a record is relaxed.
    RelaxedPublish,
    /// The load that finds a record is relaxed.
    RelaxedTake,
    /// The store that gives a record's room back is relaxed.
    RelaxedFree,
    /// The load that finds room is relaxed.
    RelaxedReuse,
}

// All of loom's threads run on the thread that started the model.
thread_local!(static PLANTED: Cell<Option<Bug>> = const { Cell::new(None) });

impl Bug {
    /// For the rest of the calling test.
    pub fn plant(self) {
        PLANTED.set(Some(self));
    }

    pub(crate) fn planted() -> Option<Self> {
        PLANTED.get()
    }
}
