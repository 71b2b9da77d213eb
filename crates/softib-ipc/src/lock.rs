//! A biased lock: its usual holder takes it with plain stores, and others revoke the bias with `membarrier`.
//!
//! An atomic instruction waits for every earlier store, and a store to a ring waits for another core. So a thread that
//! keeps taking the lock becomes its *bias owner*, and only sets the flag in its slot. Any other thread takes the
//! mutex, revokes the bias, has the kernel run a barrier on the owner's CPU, and waits for the flag to clear. See
//! Dice, Moir and Scherer, "Quickly Reacquirable Locks".

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::{PoisonError, TryLockError};
use std::time::Duration;

use crate::sys::{
    AtomicBool, AtomicU32, AtomicUsize, BIAS_STREAK, Mutex, MutexGuard, heavy_barrier,
    light_barrier, nap, register_heavy_barrier, this_thread, yield_now,
};

/// A former owner may still set its flag for an instant, so no two threads share a slot.
const SLOTS: usize = 8;
const MOST_YIELDS: usize = 64;

/// Lets a waiting thread in, although its last holder spins and would take it again at once. A panic does not poison it.
pub struct Lock<T> {
    /// The bias owner's thread plus the index of its slot, or zero. It changes only under `mutex`.
    bias_owner: AtomicUsize,
    flags: [AtomicBool; SLOTS],
    /// The thread that each slot is reserved for. They change only under `mutex`.
    slot_owners: [AtomicUsize; SLOTS],
    /// The thread that holds `mutex`.
    holder: AtomicUsize,
    waiting: AtomicU32,
    mutex: Mutex<Usage>,
    value: UnsafeCell<T>,
}

// SAFETY: only one guard exists at a time, and the value is reached only through it.
unsafe impl<T: Send> Sync for Lock<T> {}

#[derive(Default)]
struct Usage {
    may_bias: bool,
    last: usize,
    streak: u32,
}

impl<T> Lock<T> {
    /// A lock that is never biased.
    pub fn new(value: T) -> Self {
        Self {
            bias_owner: AtomicUsize::new(0),
            flags: Default::default(),
            slot_owners: Default::default(),
            holder: AtomicUsize::new(0),
            waiting: AtomicU32::new(0),
            mutex: Mutex::default(),
            value: UnsafeCell::new(value),
        }
    }

    /// A lock that may be, if the kernel offers its barrier.
    pub fn biased(value: T) -> Self {
        let may_bias = register_heavy_barrier();
        Self { mutex: Mutex::new(Usage { may_bias, ..Usage::default() }), ..Self::new(value) }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        let slot = self.lock_by_bias();
        if slot.is_none() {
            return Guard::by_mutex(self, self.lock_mutex());
        }
        Guard { lock: self, slot, mutex: None, value: PhantomData }
    }

    #[inline(always)]
    fn lock_by_bias(&self) -> Option<&AtomicBool> {
        let bias_owner = self.bias_owner.load(Relaxed);
        let slot = self.flags.get(bias_owner ^ this_thread()).filter(|slot| !slot.load(Relaxed))?;
        slot.store(true, Relaxed);
        // `revoke` turns this into a full barrier, so either it sees our flag or we see the bias gone.
        light_barrier();
        if self.bias_owner.load(Acquire) == bias_owner {
            return Some(slot);
        }
        slot.store(false, Release);
        None
    }

    #[inline(never)]
    fn lock_mutex(&self) -> MutexGuard<'_, Usage> {
        let uncontended =
            if self.waiting.load(Relaxed) == 0 { self.mutex.try_lock().ok() } else { None };
        let (mut usage, thread) = (uncontended.unwrap_or_else(|| self.wait()), this_thread());
        if self.bias_owner.load(Relaxed) != 0 {
            self.revoke(&mut usage);
        }
        self.holder.store(thread, Relaxed);
        usage.streak = if usage.last == thread { usage.streak + 1 } else { 0 };
        usage.last = thread;
        usage
    }

    #[cold]
    fn wait(&self) -> MutexGuard<'_, Usage> {
        for _ in (0..MOST_YIELDS).take_while(|_| self.waiting.load(Relaxed) != 0) {
            yield_now();
        }
        self.waiting.fetch_add(1, Relaxed);
        let usage = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
        self.waiting.fetch_sub(1, Relaxed);
        usage
    }

    #[cold]
    fn revoke(&self, usage: &mut Usage) {
        let slot = &self.flags[self.bias_owner.swap(0, SeqCst) % SLOTS];
        if !heavy_barrier() {
            // The program has since confined itself. No store stays unseen for this long.
            usage.may_bias = false;
            nap(Duration::from_millis(20));
        }
        for attempt in (0..).take_while(|_| slot.load(Acquire)) {
            if attempt < MOST_YIELDS { yield_now() } else { nap(Duration::from_micros(50)) }
        }
    }

    #[inline(never)]
    fn unlock_mutex(&self, mut usage: MutexGuard<'_, Usage>) {
        self.holder.store(0, Relaxed);
        if usage.streak < BIAS_STREAK {
            return;
        }
        let thread = usage.last;
        usage.streak = 0;
        if usage.may_bias
            && thread.is_multiple_of(SLOTS)
            && let Some(slot) =
                self.slot_owners.iter().position(|it| [thread, 0].contains(&it.load(Relaxed)))
        {
            self.slot_owners[slot].store(thread, Relaxed);
            self.bias_owner.store(thread | slot, Relaxed);
        }
    }

    /// Whether any thread holds it.
    pub fn is_taken(&self) -> bool {
        self.flags.iter().any(|slot| slot.load(Relaxed))
            || matches!(self.mutex.try_lock(), Err(TryLockError::WouldBlock))
    }

    /// Whether this thread holds it, and so must not ask for it again.
    pub fn is_held(&self) -> bool {
        let thread = this_thread();
        // Slots are given out in order, and most locks have none.
        let owners = self.slot_owners.iter().map(|owner| owner.load(Relaxed));
        let slot = owners.take_while(|&owner| owner != 0).position(|owner| owner == thread);
        self.holder.load(Relaxed) == thread || slot.is_some_and(|it| self.flags[it].load(Relaxed))
    }
}

impl<T: Default> Default for Lock<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> fmt::Debug for Lock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock").finish_non_exhaustive()
    }
}

/// Holds a [`Lock`] by the bias or else by the mutex.
pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    slot: Option<&'a AtomicBool>,
    mutex: Option<MutexGuard<'a, Usage>>,
    value: PhantomData<&'a mut T>,
}

impl<'a, T> Guard<'a, T> {
    #[inline(always)]
    fn by_mutex(lock: &'a Lock<T>, usage: MutexGuard<'a, Usage>) -> Self {
        Self { lock, slot: None, mutex: Some(usage), value: PhantomData }
    }

    /// Lets go of the lock during `work`. Moving a guard instead would load it wider than it was just stored.
    #[inline(always)]
    pub fn unlocked(&mut self, work: impl FnOnce()) {
        self.release();
        // After a panic it must be held again, since whoever catches that may use the guard.
        let outcome = catch_unwind(AssertUnwindSafe(work));
        self.slot = self.lock.lock_by_bias();
        if self.slot.is_none() {
            self.mutex = Some(self.lock.lock_mutex());
        }
        if let Err(panic) = outcome {
            resume_unwind(panic);
        }
    }

    #[inline(always)]
    fn release(&mut self) {
        if let Some(usage) = self.mutex.take() {
            self.lock.unlock_mutex(usage);
        } else if let Some(slot) = self.slot {
            slot.store(false, Release);
        }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.release();
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: either we own the bias and our flag is set, or we hold the mutex and nobody owns it.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.lock.value.get() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn win_bias<T>(lock: &Lock<T>) {
        for _ in 0..=BIAS_STREAK {
            drop(lock.lock());
        }
    }

    #[test]
    fn no_update_is_lost_while_the_bias_moves_between_more_threads_than_slots() {
        const THREADS: u64 = SLOTS as u64 + 2;
        const ROUNDS: u64 = 50_000;
        let lock = Lock::biased(0u64);
        std::thread::scope(|scope| {
            for _ in 0..THREADS {
                scope.spawn(|| {
                    for _ in 0..ROUNDS {
                        let mut count = lock.lock();
                        *count = std::hint::black_box(*count) + 1;
                    }
                });
            }
        });
        assert_eq!(*lock.lock(), THREADS * ROUNDS);
    }

    #[test]
    fn another_thread_waits_for_a_bias_owner_who_still_knows_that_it_holds_the_lock() {
        let lock = Lock::biased(Vec::new());
        win_bias(&lock);
        let mut held = lock.lock();
        assert_eq!(held.slot.is_some(), lock.mutex.lock().unwrap().may_bias);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                assert!(lock.is_taken() && !lock.is_held());
                lock.lock().push("second");
            });
            while lock.bias_owner.load(Relaxed) != 0 {
                yield_now();
            }
            assert!(lock.is_held());
            held.push("first");
            drop(held);
        });
        assert!(!lock.is_taken() && !lock.is_held());
        assert_eq!(*lock.lock(), ["first", "second"]);
    }

    #[test]
    fn a_plain_lock_is_never_biased_and_survives_a_panic() {
        let lock = Lock::new(1);
        win_bias(&lock);
        let panicked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let held = lock.lock();
            assert!(held.slot.is_some());
        }));
        assert!(panicked.is_err());
        assert_eq!(*lock.lock(), 1);
    }
}
