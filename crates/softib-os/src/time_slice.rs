//! Asks for short time slices, with which a thread that wakes preempts one that spins.
//!
//! It needs no privilege, and gives no more CPU time. Kernels before Linux 6.12 ignore the request.

use std::sync::OnceLock;

use rustix::process::{DumpableBehavior, Pid, WaitOptions, set_dumpable_behavior, waitpid};

/// The least that Linux grants, in nanoseconds.
const SHORTEST: u64 = 100_000;

/// Gives a thread short ones, or else the usual ones. Its niceness stays, and so does a real-time policy.
pub fn set_short(thread: Pid, is_short: bool) {
    static IS_HARMLESS: OnceLock<bool> = OnceLock::new();
    // SAFETY: it takes no pointer.
    let has_filter = unsafe { libc::prctl(libc::PR_GET_SECCOMP) } > 0;
    if !has_filter || *IS_HARMLESS.get_or_init(child_survives_it) {
        set(thread.as_raw_pid(), is_short);
    }
}

/// A seccomp filter may answer these calls by killing the process, as systemd's `~@resources` does.
fn child_survives_it() -> bool {
    // SAFETY: this is `fork` without its handlers and its signal. The child only makes system calls.
    let child = unsafe { libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize) };
    if child == 0 {
        let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
        set(0, true);
        // SAFETY: it has no preconditions.
        unsafe { libc::_exit(0) }
    }
    let any_signal = WaitOptions::from_bits_retain(libc::__WALL as u32);
    let wait = |child| rustix::io::retry_on_intr(|| waitpid(Some(child), any_signal)).ok()?;
    let ended = Pid::from_raw(child.max(0) as i32).and_then(wait);
    ended.is_some_and(|(_, status)| status.exit_status() == Some(0))
}

fn set(thread: i32, is_short: bool) {
    if let Some(mut attributes) = attributes(thread)
        && attributes.sched_policy == libc::SCHED_OTHER as u32
    {
        attributes.sched_runtime = if is_short { SHORTEST } else { 0 };
        let thread = thread as usize;
        // SAFETY: the kernel only reads the attributes, which hold their own size.
        unsafe { libc::syscall(libc::SYS_sched_setattr, thread, &raw const attributes, 0usize) };
    }
}

fn attributes(thread: i32) -> Option<libc::sched_attr> {
    // SAFETY: they are integers, and the kernel keeps to the size that it is given.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let (place, size) = (&raw mut attributes, size_of_val(&attributes));
        let result = libc::syscall(libc::SYS_sched_getattr, thread as usize, place, size, 0usize);
        (result == 0).then_some(attributes)
    }
}

#[cfg(test)]
mod tests {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, sock_filter, sock_fprog};
    use rustix::thread::gettid;

    use super::*;

    #[test]
    fn a_slice_is_shortened_and_restored_and_niceness_is_kept() {
        let check = || {
            let nice = rustix::process::nice(1).unwrap();
            let seen = || attributes(0).map(|it| (it.sched_nice, it.sched_runtime)).unwrap();
            // A kernel that would ignore the request shows no slice.
            let (_, usual) = seen();
            set_short(gettid(), true);
            assert_eq!(seen(), (nice, usual.min(SHORTEST)));
            set_short(gettid(), false);
            assert_eq!(seen(), (nice, usual));
        };
        std::thread::spawn(check).join().unwrap();
    }

    #[test]
    fn only_a_filter_that_kills_for_the_call_forbids_it() {
        let survives = |answer| {
            let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
            let mut steps = [
                step(BPF_LD | BPF_ABS, 0, 0),
                step(BPF_JMP | BPF_JEQ, 1, libc::SYS_sched_setattr as u32),
                step(BPF_RET, 0, answer),
                step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
            ];
            let filter = sock_fprog { len: 4, filter: steps.as_mut_ptr() };
            rustix::thread::set_no_new_privs(true).unwrap();
            let mode = libc::SECCOMP_MODE_FILTER as usize;
            // SAFETY: the filter is whole, and binds only this thread.
            assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const filter) }, 0);
            child_survives_it()
        };
        let answers = [libc::SECCOMP_RET_ERRNO | 1, libc::SECCOMP_RET_KILL_PROCESS];
        assert_eq!(
            std::thread::spawn(move || answers.map(survives)).join().unwrap(),
            [true, false]
        );
    }
}
