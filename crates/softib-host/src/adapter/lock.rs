//! Locks that a hook can tell its own thread holds.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::{LockResult, Mutex, MutexGuard, PoisonError};

thread_local! {
    static HOLDS_LOCK: Cell<bool> = const { Cell::new(false) };
}

/// A lock that this thread knows it holds.
pub(super) struct Held<'a, T> {
    guard: MutexGuard<'a, T>,
    nested: bool,
}

impl<'a, T> Held<'a, T> {
    #[inline]
    pub fn new(mutex: &'a Mutex<T>) -> Self {
        Self { guard: unpoisoned(mutex.lock()), nested: HOLDS_LOCK.replace(true) }
    }
}

impl<T> Drop for Held<'_, T> {
    #[inline]
    fn drop(&mut self) {
        HOLDS_LOCK.set(self.nested);
    }
}

impl<T> Deref for Held<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for Held<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

/// After a panic the device is marked as failed, and the program must still be able to clear up.
#[inline]
pub(super) fn unpoisoned<T>(result: LockResult<T>) -> T {
    result.unwrap_or_else(PoisonError::into_inner)
}

/// Whether this thread holds one of an adapter's locks.
pub(super) fn is_held() -> bool {
    HOLDS_LOCK.get()
}
