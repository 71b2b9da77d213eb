//! A lock that costs its usual holder no atomic instruction.
//!
//! An atomic instruction waits for every earlier store, and a store to a ring waits for another core. So a thread that
//! keeps taking the lock becomes its *favourite*, and only marks its seat. Any other thread first takes the favour
//! away, has the kernel run a barrier on the favourite's CPU, and waits for the seat to empty.

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, compiler_fence};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier, sched_yield};

/// Taking the favour away costs microseconds, which this many uses in a row have paid for.
const STREAK: u32 = 1024;
/// A deposed favourite may still mark its seat for an instant, so no two threads share one.
const SEATS: usize = 8;
const MOST_YIELDS: usize = 64;

/// Lets a waiting thread in, although its last holder spins and would take it again at once. A panic does not poison it.
pub struct Lock<T> {
    /// The favourite's thread plus the index of its seat, or zero. It changes only under `door`.
    favourite: AtomicUsize,
    seated: [AtomicBool; SEATS],
    /// The thread that each seat is reserved for. They change only under `door`.
    occupants: [AtomicUsize; SEATS],
    /// The thread that holds `door`.
    holder: AtomicUsize,
    waiting: AtomicU32,
    door: Mutex<Record>,
    value: UnsafeCell<T>,
}

// SAFETY: only one guard exists at a time, and the value is reached only through it.
unsafe impl<T: Send> Sync for Lock<T> {}

#[derive(Default)]
struct Record {
    may_favour: bool,
    last: usize,
    streak: u32,
}

/// Names the calling thread among the living ones. It is the address of a control block, so a multiple of [`SEATS`].
#[inline(always)]
fn this_thread() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

impl<T> Lock<T> {
    /// A lock that never has a favourite.
    pub fn new(value: T) -> Self {
        Self {
            favourite: AtomicUsize::new(0),
            seated: Default::default(),
            occupants: Default::default(),
            holder: AtomicUsize::new(0),
            waiting: AtomicU32::new(0),
            door: Mutex::default(),
            value: UnsafeCell::new(value),
        }
    }

    /// A lock that may have one, if the kernel offers its barrier. Asking is quickest while the process has one thread.
    pub fn favouring(value: T) -> Self {
        let may_favour = membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok();
        Self { door: Mutex::new(Record { may_favour, ..Record::default() }), ..Self::new(value) }
    }

    #[inline(always)]
    pub fn lock(&self) -> Held<'_, T> {
        let seat = self.take_seat();
        if seat.is_none() {
            return Held::at_door(self, self.enter());
        }
        Held { lock: self, seat, door: None, value: PhantomData }
    }

    #[inline(always)]
    fn take_seat(&self) -> Option<&AtomicBool> {
        let favourite = self.favourite.load(Relaxed);
        let seat = self.seated.get(favourite ^ this_thread()).filter(|seat| !seat.load(Relaxed))?;
        seat.store(true, Relaxed);
        // `depose` turns this into a full barrier, so either it sees the seat taken or we see the favour gone.
        compiler_fence(SeqCst);
        if self.favourite.load(Acquire) == favourite {
            return Some(seat);
        }
        seat.store(false, Release);
        None
    }

    #[inline(never)]
    fn enter(&self) -> MutexGuard<'_, Record> {
        let uncontended =
            if self.waiting.load(Relaxed) == 0 { self.door.try_lock().ok() } else { None };
        let (mut record, thread) = (uncontended.unwrap_or_else(|| self.wait()), this_thread());
        if self.favourite.load(Relaxed) != 0 {
            self.depose(&mut record);
        }
        self.holder.store(thread, Relaxed);
        record.streak = if record.last == thread { record.streak + 1 } else { 0 };
        record.last = thread;
        record
    }

    #[cold]
    fn wait(&self) -> MutexGuard<'_, Record> {
        for _ in (0..MOST_YIELDS).take_while(|_| self.waiting.load(Relaxed) != 0) {
            sched_yield();
        }
        self.waiting.fetch_add(1, Relaxed);
        let record = self.door.lock().unwrap_or_else(PoisonError::into_inner);
        self.waiting.fetch_sub(1, Relaxed);
        record
    }

    #[cold]
    fn depose(&self, record: &mut Record) {
        let seat = &self.seated[self.favourite.swap(0, SeqCst) % SEATS];
        if membarrier(MembarrierCommand::PrivateExpedited).is_err() {
            // The program has since confined itself. No store stays unseen for this long.
            record.may_favour = false;
            nap(Duration::from_millis(20));
        }
        for attempt in (0..).take_while(|_| seat.load(Acquire)) {
            if attempt < MOST_YIELDS { sched_yield() } else { nap(Duration::from_micros(50)) }
        }
    }

    #[inline(never)]
    fn leave(&self, mut record: MutexGuard<'_, Record>) {
        self.holder.store(0, Relaxed);
        if record.streak < STREAK {
            return;
        }
        let thread = record.last;
        record.streak = 0;
        if record.may_favour
            && thread.is_multiple_of(SEATS)
            && let Some(seat) =
                self.occupants.iter().position(|it| [thread, 0].contains(&it.load(Relaxed)))
        {
            self.occupants[seat].store(thread, Relaxed);
            self.favourite.store(thread | seat, Relaxed);
        }
    }

    /// Whether any thread holds it.
    pub fn is_taken(&self) -> bool {
        self.seated.iter().any(|seat| seat.load(Relaxed))
            || matches!(self.door.try_lock(), Err(TryLockError::WouldBlock))
    }

    /// Whether this thread holds it, and so must not ask for it again.
    pub fn is_held(&self) -> bool {
        let thread = this_thread();
        let is_own = |seat: usize| self.occupants[seat].load(Relaxed) == thread;
        self.holder.load(Relaxed) == thread
            || (0..SEATS).any(|seat| is_own(seat) && self.seated[seat].load(Relaxed))
    }
}

/// Unlike the C library's sleeps, this is no cancellation point.
fn nap(duration: Duration) {
    let _ = duration.try_into().map(|time| rustix::thread::nanosleep(&time));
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

/// Holds a [`Lock`] by the seat or else by the door.
pub struct Held<'a, T> {
    lock: &'a Lock<T>,
    seat: Option<&'a AtomicBool>,
    door: Option<MutexGuard<'a, Record>>,
    value: PhantomData<&'a mut T>,
}

impl<'a, T> Held<'a, T> {
    #[inline(always)]
    fn at_door(lock: &'a Lock<T>, record: MutexGuard<'a, Record>) -> Self {
        Self { lock, seat: None, door: Some(record), value: PhantomData }
    }
}

impl<T> Drop for Held<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(record) = self.door.take() {
            self.lock.leave(record);
        } else if let Some(seat) = self.seat {
            seat.store(false, Release);
        }
    }
}

impl<T> Deref for Held<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: either we are the seated favourite, or we hold the door and there is none.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Held<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.lock.value.get() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn win_favour<T>(lock: &Lock<T>) {
        (0..=STREAK).for_each(|_| drop(lock.lock()));
    }

    #[test]
    fn no_update_is_lost_while_the_favour_moves_between_more_threads_than_seats() {
        const THREADS: u64 = SEATS as u64 + 2;
        const ROUNDS: u64 = 50_000;
        let lock = Lock::favouring(0u64);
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
    fn another_thread_waits_for_a_seated_favourite_who_still_knows_that_it_holds_the_lock() {
        let lock = Lock::favouring(Vec::new());
        win_favour(&lock);
        let mut held = lock.lock();
        assert_eq!(held.seat.is_some(), lock.door.lock().unwrap().may_favour);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                assert!(lock.is_taken() && !lock.is_held());
                lock.lock().push("second");
            });
            while lock.favourite.load(Relaxed) != 0 {
                sched_yield();
            }
            assert!(lock.is_held());
            held.push("first");
            drop(held);
        });
        assert!(!lock.is_taken() && !lock.is_held());
        assert_eq!(*lock.lock(), ["first", "second"]);
    }

    #[test]
    fn a_plain_lock_has_no_favourite_and_survives_a_panic() {
        let lock = Lock::new(1);
        win_favour(&lock);
        let panicked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let held = lock.lock();
            assert!(held.seat.is_some());
        }));
        assert!(panicked.is_err());
        assert_eq!(*lock.lock(), 1);
    }
}
