//! Finds out which of our optional system calls a program's seccomp filter would kill it for. No driver makes them.

use std::ffi::c_long;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET};
use libc::{BPF_LD, BPF_RET, sock_filter};

/// `AUDIT_ARCH_*`.
const ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };

pub(crate) static MEMBARRIER: OptionalCall = OptionalCall::new(libc::SYS_membarrier);
pub(crate) static SCHED_GETATTR: OptionalCall = OptionalCall::new(libc::SYS_sched_getattr);
pub(crate) static SCHED_SETATTR: OptionalCall = OptionalCall::new(libc::SYS_sched_setattr);

pub(crate) struct OptionalCall {
    number: c_long,
    is_forbidden: AtomicBool,
}

impl OptionalCall {
    const fn new(number: c_long) -> Self {
        Self { number, is_forbidden: AtomicBool::new(false) }
    }

    /// The kernel may still refuse it.
    pub fn is_harmless(&self) -> bool {
        !self.is_forbidden.load(SeqCst)
    }
}

/// Due before the program installs this filter.
pub fn note_filter(filter: &[sock_filter]) {
    let is_harmless = |action| {
        [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_LOG, libc::SECCOMP_RET_ERRNO]
            .contains(&(action & libc::SECCOMP_RET_ACTION_FULL))
    };
    for call in [&MEMBARRIER, &SCHED_GETATTR, &SCHED_SETATTR] {
        if !verdict(filter, call.number).is_some_and(is_harmless) {
            call.is_forbidden.store(true, SeqCst);
        }
    }
}

/// Runs the classic BPF of a filter on a call. `None` if it looks at more than the architecture and the number.
fn verdict(filter: &[sock_filter], number: c_long) -> Option<u32> {
    let (mut next, mut accumulator) = (0, 0);
    loop {
        let &sock_filter { code, jt, jf, k } = filter.get(next)?;
        next += 1;
        let is_taken = match u32::from(code) {
            BPF_RET => return Some(k),
            code if code == BPF_LD | BPF_ABS => {
                accumulator = match k {
                    0 => number as u32,
                    4 => ARCHITECTURE,
                    _ => return None,
                };
                continue;
            }
            code if code == BPF_ALU | BPF_AND => {
                accumulator &= k;
                continue;
            }
            code if code == BPF_JMP | BPF_JA => {
                next += k as usize;
                continue;
            }
            code if code == BPF_JMP | BPF_JEQ => accumulator == k,
            code if code == BPF_JMP | BPF_JGE => accumulator >= k,
            code if code == BPF_JMP | BPF_JGT => accumulator > k,
            code if code == BPF_JMP | BPF_JSET => accumulator & k != 0,
            _ => return None,
        };
        next += usize::from(if is_taken { jt } else { jf });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_is_judged_by_what_it_answers_to_one_call_alone() {
        let step = |code: u32, jt, jf, k| sock_filter { code: code as u16, jt, jf, k };
        let verdict = |filter: &[_]| verdict(filter, libc::SYS_membarrier);
        let killing = |offset, number| {
            [
                step(BPF_LD | BPF_ABS, 0, 0, 4),
                step(BPF_JMP | BPF_JEQ, 0, 2, ARCHITECTURE),
                step(BPF_LD | BPF_ABS, 0, 0, offset),
                step(BPF_JMP | BPF_JEQ, 0, 1, number as u32),
                step(BPF_RET, 0, 0, libc::SECCOMP_RET_KILL_PROCESS),
                step(BPF_RET, 0, 0, libc::SECCOMP_RET_ALLOW),
            ]
        };
        assert_eq!(
            verdict(&killing(0, libc::SYS_membarrier)),
            Some(libc::SECCOMP_RET_KILL_PROCESS)
        );
        assert_eq!(verdict(&killing(0, libc::SYS_ptrace)), Some(libc::SECCOMP_RET_ALLOW));
        assert_eq!(verdict(&killing(16, 0)), None);
        assert_eq!(verdict(&killing(0, 0)[..4]), None);
    }
}
