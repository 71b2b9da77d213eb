//! Keeps SIGSEGV and SIGBUS unblocked where we expect to catch them.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Both signals, as a mask of the kernel's.
const FAULTS: u64 = 1 << (libc::SIGSEGV - 1) | 1 << (libc::SIGBUS - 1);

/// Changes when a thread may have blocked the signals.
static MASK_EPOCH: AtomicU64 = AtomicU64::new(1);

pub(crate) fn note_change() {
    MASK_EPOCH.fetch_add(1, Relaxed);
}

/// Runs `access` with faults unblocked: the kernel answers a blocked one by killing the process.
#[inline]
pub(crate) fn with_faults_unblocked<T>(access: impl FnOnce() -> T) -> T {
    thread_local!(static UNBLOCKED_AT: Cell<u64> = const { Cell::new(0) });
    let epoch = MASK_EPOCH.load(Relaxed);
    if UNBLOCKED_AT.get() == epoch {
        return access();
    }
    let old = change_mask(libc::SIG_UNBLOCK, FAULTS);
    let result = access();
    if old & FAULTS == 0 {
        UNBLOCKED_AT.set(epoch);
    } else {
        change_mask(libc::SIG_SETMASK, old);
    }
    result
}

/// Runs `work` where no handler of the program's can interrupt it, and guarded accesses can fail.
pub(crate) fn with_only_faults_unblocked<T>(work: impl FnOnce() -> T) -> T {
    let old = change_mask(libc::SIG_SETMASK, !FAULTS);
    let result = work();
    change_mask(libc::SIG_SETMASK, old);
    result
}

pub(crate) fn with_all_blocked<T>(work: impl FnOnce() -> T) -> T {
    let old = change_mask(libc::SIG_SETMASK, u64::MAX);
    let result = work();
    change_mask(libc::SIG_SETMASK, old);
    result
}

/// Not through `pthread_sigmask`: a sanitizer runs pending handlers there, and cannot be entered as a thread ends.
fn change_mask(how: c_int, set: u64) -> u64 {
    let mut old = 0u64;
    // SAFETY: both pointers are to masks of that size.
    unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, how, &raw const set, &raw mut old, size_of::<u64>())
    };
    old
}
