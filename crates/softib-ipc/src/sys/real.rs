//! The CPU and the kernel.

pub use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64 as Word, AtomicUsize};
use std::sync::atomic::{Ordering::SeqCst, compiler_fence, fence};
pub use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

pub use rustix::thread::sched_yield as yield_now;
pub use softib_os::cpu::thread_pointer as this_thread;
pub use softib_os::membarrier::{register as register_heavy_barrier, run as heavy_barrier};
pub use softib_os::shared::{ReadOnlyMemory, SharedMemory};
pub use softib_os::{eventfd, liveness_mutex};

/// Revoking a lock's bias costs microseconds, which this many uses in a row have paid for.
pub const BIAS_STREAK: u32 = 1024;

/// Orders this thread's earlier stores before its later loads.
#[inline]
pub fn barrier() {
    fence(SeqCst);
}

/// Costs nothing, and acts as a [`barrier`] for whoever runs a [`heavy_barrier`].
#[inline(always)]
pub fn light_barrier() {
    compiler_fence(SeqCst);
}

/// Unlike the C library's sleeps, this is no cancellation point.
pub fn nap(duration: Duration) {
    if let Ok(time) = duration.try_into() {
        let _ = rustix::thread::nanosleep(&time);
    }
}
