//! A lock that one C call takes and a later one releases.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, Ordering};

/// State for the calls between `ibv_wr_start` and `ibv_wr_complete`, or between `ibv_start_poll` and
/// `ibv_end_poll`. Hardware's drivers hold a spinlock for that long too.
#[derive(Default)]
pub struct Section<T> {
    is_taken: AtomicBool,
    state: UnsafeCell<T>,
}

impl<T> Section<T> {
    #[inline]
    pub fn enter(&self) {
        while self.is_taken.swap(true, Ordering::Acquire) {
            std::thread::yield_now();
        }
    }

    #[inline]
    pub fn leave(&self) {
        self.is_taken.store(false, Ordering::Release);
    }

    /// # Safety
    /// The caller's thread is inside the section, and holds no other result of this.
    #[inline]
    #[allow(clippy::mut_from_ref, reason = "the section is the lock")]
    pub unsafe fn state(&self) -> &mut T {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.state.get() }
    }
}
