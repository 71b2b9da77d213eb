//! Functions that we hook, that some C libraries lack, and that are no more than a system call.
//!
//! Before 2.33 glibc has only `__xstat` and its relatives, and since then it hides those from `dlsym` on some machines.

use std::ffi::{c_char, c_int, c_void};

use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW};

type Path = *const c_char;
type Status = *mut libc::stat;

pub fn find(name: &str) -> Option<*mut c_void> {
    Some(match name.trim_end_matches("64") {
        "stat" => stat as _,
        "lstat" => lstat as _,
        "fstat" => fstat as _,
        "fstatat" => fstatat as _,
        "__xstat" => xstat as _,
        "__lxstat" => lxstat as _,
        "__fxstat" => fxstat as _,
        "__fxstatat" => fxstatat as _,
        "getdents" => getdents as _,
        _ => return None,
    })
}

macro_rules! functions {
    ($($name:ident($($argument:tt: $type:ty),*) -> $result:ty = $call:expr;)*) => {$(
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            // SAFETY: the caller gives what the function's manual calls for.
            unsafe { $call }
        }
    )*};
}

functions! {
    fstatat(at: c_int, path: Path, status: Status, flags: c_int) -> c_int =
        libc::syscall(libc::SYS_newfstatat, at, path, status, flags) as c_int;
    fstat(fd: c_int, status: Status) -> c_int = libc::syscall(libc::SYS_fstat, fd, status) as c_int;
    getdents(fd: c_int, buffer: *mut u8, length: usize) -> isize =
        libc::syscall(libc::SYS_getdents64, fd, buffer, length.min(c_int::MAX as usize)) as isize;
    stat(path: Path, status: Status) -> c_int = fstatat(AT_FDCWD, path, status, 0);
    lstat(path: Path, status: Status) -> c_int = fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
    xstat(_: c_int, path: Path, status: Status) -> c_int = stat(path, status);
    lxstat(_: c_int, path: Path, status: Status) -> c_int = lstat(path, status);
    fxstat(_: c_int, fd: c_int, status: Status) -> c_int = fstat(fd, status);
    fxstatat(_: c_int, at: c_int, path: Path, status: Status, flags: c_int) -> c_int =
        fstatat(at, path, status, flags);
}
