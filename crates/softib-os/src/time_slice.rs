//! Asks for short time slices, with which a thread that wakes preempts one that spins.
//!
//! It needs no privilege, and gives no more CPU time. Kernels before Linux 6.12 ignore the request.

use crate::seccomp::{SCHED_GETATTR, SCHED_SETATTR};

/// The least that Linux grants, in nanoseconds.
const SHORTEST: u64 = 100_000;

/// Gives this thread short ones, or else the usual ones. Its niceness stays, and so does a real-time policy.
pub fn set_short(is_short: bool) {
    if let Some(mut attributes) = attributes()
        && attributes.sched_policy == libc::SCHED_OTHER as u32
        && SCHED_SETATTR.is_harmless()
    {
        attributes.sched_runtime = if is_short { SHORTEST } else { 0 };
        // SAFETY: the kernel only reads the attributes, which hold their own size.
        unsafe { libc::syscall(libc::SYS_sched_setattr, 0usize, &raw const attributes, 0usize) };
    }
}

fn attributes() -> Option<libc::sched_attr> {
    // SAFETY: they are integers, and the kernel keeps to the size that it is given.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let size = size_of_val(&attributes);
        let is_read = SCHED_GETATTR.is_harmless()
            && libc::syscall(libc::SYS_sched_getattr, 0usize, &raw mut attributes, size, 0usize)
                == 0;
        is_read.then_some(attributes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_is_shortened_and_restored_and_niceness_is_kept() {
        let check = || {
            let nice = rustix::process::nice(1).unwrap();
            let seen = || attributes().map(|it| (it.sched_nice, it.sched_runtime)).unwrap();
            // A kernel that would ignore the request shows no slice.
            let (_, usual) = seen();
            set_short(true);
            assert_eq!(seen(), (nice, usual.min(SHORTEST)));
            set_short(false);
            assert_eq!(seen(), (nice, usual));
        };
        std::thread::spawn(check).join().unwrap();
    }
}
