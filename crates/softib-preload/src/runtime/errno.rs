//! The calling thread's `errno`.

use std::ffi::c_int;

use softib_core::errno::Errno;

pub fn errno() -> Errno {
    // SAFETY: libc returns this thread's `errno`.
    Errno(unsafe { *libc::__errno_location() })
}

pub fn set_errno(errno: Errno) {
    // SAFETY: libc returns this thread's `errno`.
    unsafe { *libc::__errno_location() = errno.0 };
}

/// Fails as a system call does.
pub fn fail(errno: Errno) -> c_int {
    set_errno(errno);
    -1
}

/// Remembers `errno`, and returns what puts it back on this thread. That takes no second call of the C library.
#[inline(always)]
pub fn save() -> impl FnOnce() {
    // SAFETY: libc returns this thread's `errno`, and a raw pointer keeps the closure on this thread.
    unsafe {
        let place = libc::__errno_location();
        let saved = *place;
        move || *place = saved
    }
}
