//! Looks at each seccomp filter before the program installs it.

use std::ffi::{c_int, c_long};

use softib_os::membarrier;

use super::declare::hooks;

/// Due before this system call, whichever it is.
///
/// # Safety
/// These are its first arguments.
#[inline]
pub(super) unsafe fn note_call(number: c_long, [first, second, program]: [usize; 3]) {
    let installs_filter = match number {
        libc::SYS_prctl => {
            first as c_int == libc::PR_SET_SECCOMP && second as u32 == libc::SECCOMP_MODE_FILTER
        }
        libc::SYS_seccomp => first as u32 == libc::SECCOMP_SET_MODE_FILTER,
        _ => false,
    };
    // libseccomp passes null, to learn what the kernel supports.
    if !installs_filter || program == 0 {
        return;
    }
    // SAFETY: the caller's promise.
    let libc::sock_fprog { len, filter } = unsafe { *(program as *const libc::sock_fprog) };
    if !filter.is_null() {
        // SAFETY: likewise.
        membarrier::note_filter(unsafe { std::slice::from_raw_parts(filter, len.into()) });
    }
}

hooks! { |next, forward|
    fn prctl(option: usize, a: usize, b: usize, c: usize, d: usize) -> c_int {
        // SAFETY: the caller's promise.
        unsafe { note_call(libc::SYS_prctl, [option, a, b]) };
        forward()
    }
}
