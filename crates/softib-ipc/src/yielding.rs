//! Waits briefly by yielding the CPU, which spares both sides a wake-up when the answer is about to come.
//!
//! Waking an idle CPU takes tens of microseconds, and a yield takes one. But a yield to a busy process costs a whole
//! time slice, where a sleeper would have preempted it. So a process that has lost one stops yielding for a while.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use softib_os::process::monotonic_nanoseconds;

/// Linux's shortest default time slice is a little longer, in nanoseconds.
const SLICE: u64 = 600_000;
/// A longer loss was a stop, not a time slice.
const LONGEST_LOSS: u64 = 20_000_000;
/// At most one part in this many of the time is lost.
const BACKOFF: u64 = 30;
/// How often a waiter yields before it sleeps. Rounds, unlike time, scale with the machine.
pub const ROUNDS: u32 = 128;

static RESUMES_AT: AtomicU64 = AtomicU64::new(0);

/// Yields unless that has lately been slow, and says whether it was quick.
pub fn try_yield() -> bool {
    let start = monotonic_nanoseconds();
    if start < RESUMES_AT.load(Relaxed) {
        return false;
    }
    rustix::thread::sched_yield();
    let lost = monotonic_nanoseconds() - start;
    if lost >= SLICE {
        RESUMES_AT.store(start + lost + lost.min(LONGEST_LOSS) * BACKOFF, Relaxed);
    }
    lost < SLICE
}

/// Yields until `is_ready`, and says whether it came to that.
pub fn yield_until(mut is_ready: impl FnMut() -> bool) -> bool {
    (0..ROUNDS).take_while(|_| try_yield()).any(|_| is_ready())
}
