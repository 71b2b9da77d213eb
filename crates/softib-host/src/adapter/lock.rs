//! Locks that a hook can tell its own thread holds.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LockResult, Mutex, MutexGuard, PoisonError, TryLockError};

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
    fn new(guard: MutexGuard<'a, T>) -> Self {
        Self { guard, nested: HOLDS_LOCK.replace(true) }
    }
}

/// A lock that lets a waiting thread in, although its last holder spins and would take it again at once.
#[derive(Debug)]
pub(super) struct Fair<T> {
    mutex: Mutex<T>,
    waiting: AtomicU32,
}

impl<T> Fair<T> {
    pub fn new(value: T) -> Self {
        Self { mutex: Mutex::new(value), waiting: AtomicU32::new(0) }
    }

    #[inline]
    pub fn lock(&self) -> Held<'_, T> {
        let uncontended =
            if self.waiting.load(Relaxed) == 0 { self.mutex.try_lock().ok() } else { None };
        Held::new(uncontended.unwrap_or_else(|| self.wait()))
    }

    pub fn is_taken(&self) -> bool {
        matches!(self.mutex.try_lock(), Err(TryLockError::WouldBlock))
    }

    #[cold]
    fn wait(&self) -> MutexGuard<'_, T> {
        const MOST_YIELDS: usize = 64;
        for _ in (0..MOST_YIELDS).take_while(|_| self.waiting.load(Relaxed) != 0) {
            rustix::thread::sched_yield();
        }
        self.waiting.fetch_add(1, Relaxed);
        let guard = unpoisoned(self.mutex.lock());
        self.waiting.fetch_sub(1, Relaxed);
        guard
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
