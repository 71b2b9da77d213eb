//! Runs a memory barrier in every thread of this process, where the kernel and the program's sandbox allow it.
//!
//! No driver makes this system call, so a seccomp filter may answer it by killing the program.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET};
use libc::{BPF_LD, BPF_RET, sock_filter};
use rustix::thread::{MembarrierCommand, membarrier};

/// `AUDIT_ARCH_*`.
const ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };

static IS_FORBIDDEN: AtomicBool = AtomicBool::new(false);

/// Whether [`run`] is offered. Asking is quickest while the process has one thread.
pub fn register() -> bool {
    !IS_FORBIDDEN.load(SeqCst) && membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
}

/// False if it is refused.
pub fn run() -> bool {
    !IS_FORBIDDEN.load(SeqCst) && membarrier(MembarrierCommand::PrivateExpedited).is_ok()
}

/// Due before the program installs this seccomp filter.
pub fn note_filter(filter: &[sock_filter]) {
    let is_harmless = |action| {
        [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_LOG, libc::SECCOMP_RET_ERRNO]
            .contains(&(action & libc::SECCOMP_RET_ACTION_FULL))
    };
    if !verdict(filter).is_some_and(is_harmless) {
        IS_FORBIDDEN.store(true, SeqCst);
    }
}

/// Runs the classic BPF of a filter on our call. `None` if it looks at more than the architecture and the number.
fn verdict(filter: &[sock_filter]) -> Option<u32> {
    let (mut next, mut accumulator) = (0, 0);
    loop {
        let &sock_filter { code, jt, jf, k } = filter.get(next)?;
        next += 1;
        let is_taken = match u32::from(code) {
            BPF_RET => return Some(k),
            code if code == BPF_LD | BPF_ABS => {
                accumulator = match k {
                    0 => libc::SYS_membarrier as u32,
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
    fn a_filter_is_judged_by_what_it_answers_to_membarrier_alone() {
        let step = |code: u32, jt, jf, k| sock_filter { code: code as u16, jt, jf, k };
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
