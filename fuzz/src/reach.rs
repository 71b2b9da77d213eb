//! Marks for what an input has brought about, by which the tests show that a target gets past its first checks.

use std::cell::RefCell;
use std::collections::BTreeSet;

thread_local!(static REACHED: RefCell<BTreeSet<&'static str>> = const { RefCell::new(BTreeSet::new()) });

pub fn mark(goal: &'static str) {
    REACHED.with_borrow_mut(|reached| reached.insert(goal));
}

/// This thread's marks since the last call. Each event's kind is one.
pub fn take() -> BTreeSet<&'static str> {
    REACHED.take()
}
