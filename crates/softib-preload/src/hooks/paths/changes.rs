//! Refuses to change the node's tree. File modes could not: root ignores them, and the fabric's user owns the files.

use std::ffi::{c_int, c_uint, c_void};

use libc::{AT_FDCWD, dev_t};
use softib_core::errno::Errno;

use super::lookup::LastLink::{self, Follow, Keep};
use super::lookup::{Found, Kind, Path, look_up};
use super::{attributes, directories};
use crate::hooks::declare::hooks;
use crate::runtime::errno::fail;

type Pointer = *const c_void;

/// # Safety
/// `path` is null or a C string.
#[inline]
unsafe fn unless_ours(
    (at, path, last): (c_int, Path, LastLink),
    refusal: fn(Kind) -> Errno,
    call: impl FnOnce(Path) -> c_int,
) -> c_int {
    let answer = |found: Option<&Found<'_>>| match found {
        Some(found) if found.kind.is_in_tree() => fail(refusal(found.kind)),
        Some(found) if found.kind != Kind::Own => call(found.real.as_ptr()),
        _ => call(path),
    };
    // SAFETY: the caller's promise.
    unsafe { look_up(at, path, last, answer) }
}

/// Has `call` make a new name.
///
/// # Safety
/// `path` is null or a C string.
#[inline]
unsafe fn create(at: c_int, path: Path, call: impl FnOnce(Path) -> c_int) -> c_int {
    let refusal = |kind| match kind {
        Kind::Missing { has_parent: true } => Errno::EPERM,
        Kind::Missing { .. } => Errno::ENOENT,
        _ => Errno::EEXIST,
    };
    // SAFETY: the caller's promise.
    unsafe { unless_ours((at, path, Keep), refusal, call) }
}

/// Has `call` change or remove a file.
///
/// # Safety
/// `path` is null or a C string.
#[inline]
unsafe fn change(at: c_int, path: Path, last: LastLink, call: impl FnOnce(Path) -> c_int) -> c_int {
    let refusal =
        |kind| if matches!(kind, Kind::Missing { .. }) { Errno::ENOENT } else { Errno::EPERM };
    // SAFETY: the caller's promise.
    unsafe { unless_ours((at, path, last), refusal, call) }
}

/// Has `call` give a file another name.
///
/// # Safety
/// Each path is null or a C string.
#[inline]
unsafe fn name_anew(
    from: (c_int, Path),
    to: (c_int, Path),
    call: impl FnOnce(Path, Path) -> c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        change(from.0, from.1, Keep, |old| {
            unless_ours((to.0, to.1, Keep), |_| Errno::EPERM, |new| call(old, new))
        })
    }
}

#[inline]
fn change_open(fd: c_int, call: impl FnOnce() -> c_int) -> c_int {
    if (attributes::may_be_one(fd) || directories::may_be_ours(fd)) && is_ours(fd) {
        fail(Errno::EPERM)
    } else {
        call()
    }
}

#[cold]
#[inline(never)]
fn is_ours(fd: c_int) -> bool {
    directories::real(fd, &mut [0; _]).and_then(attributes::shown).is_some()
}

/// These functions rewrite their template, so it has to be the caller's own.
///
/// # Safety
/// `template` is a C string.
#[inline]
unsafe fn allows_temporary(template: Path) -> bool {
    // SAFETY: the caller's promise.
    unsafe { unless_ours((AT_FDCWD, template, Keep), |_| Errno::EACCES, |_| 0) == 0 }
}

hooks! { |next, forward|
    fn mkdir, mkfifo(path: Path, mode: c_uint) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { create(AT_FDCWD, path, |path| next(path, mode)) }
    }
    fn mkdirat, mkfifoat(at: c_int, path: Path, mode: c_uint) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { create(at, path, |path| next(at, path, mode)) }
    }
    fn mknod(path: Path, mode: c_uint, device: dev_t) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { create(AT_FDCWD, path, |path| next(path, mode, device)) }
    }
    fn mknodat(at: c_int, path: Path, mode: c_uint, device: dev_t) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { create(at, path, |path| next(at, path, mode, device)) }
    }
    fn symlink(target: Path, path: Path) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { create(AT_FDCWD, path, |path| next(target, path)) }
    }
    fn symlinkat(target: Path, at: c_int, path: Path) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { create(at, path, |path| next(target, at, path)) }
    }
    fn unlink, rmdir, remove(path: Path) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { change(AT_FDCWD, path, Keep, |path| next(path)) }
    }
    fn unlinkat(at: c_int, path: Path, flags: c_int) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { change(at, path, Keep, |path| next(at, path, flags)) }
    }
    fn chmod(path: Path, mode: c_uint) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { change(AT_FDCWD, path, Follow, |path| next(path, mode)) }
    }
    fn fchmodat(at: c_int, path: Path, mode: c_uint, flags: c_int) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { change(at, path, LastLink::of_at_flags(flags), |path| next(at, path, mode, flags)) }
    }
    fn chown(path: Path, user: c_uint, group: c_uint) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { change(AT_FDCWD, path, Follow, |path| next(path, user, group)) }
    }
    fn lchown(path: Path, user: c_uint, group: c_uint) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { change(AT_FDCWD, path, Keep, |path| next(path, user, group)) }
    }
    fn fchownat(at: c_int, path: Path, user: c_uint, group: c_uint, flags: c_int) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { change(at, path, LastLink::of_at_flags(flags), |path| next(at, path, user, group, flags)) }
    }
    fn truncate, truncate64(path: Path, length: i64) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { change(AT_FDCWD, path, Follow, |path| next(path, length)) }
    }
    fn utime, utimes(path: Path, times: Pointer) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { change(AT_FDCWD, path, Follow, |path| next(path, times)) }
    }
    fn utimensat(at: c_int, path: Path, times: Pointer, flags: c_int) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { change(at, path, LastLink::of_at_flags(flags), |path| next(at, path, times, flags)) }
    }
    fn setxattr(path: Path, name: Path, value: Pointer, size: usize, flags: c_int) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { change(AT_FDCWD, path, Follow, |path| next(path, name, value, size, flags)) }
    }
    fn rename, link(from: Path, to: Path) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { name_anew((AT_FDCWD, from), (AT_FDCWD, to), |from, to| next(from, to)) }
    }
    fn renameat(from_at: c_int, from: Path, to_at: c_int, to: Path) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { name_anew((from_at, from), (to_at, to), |from, to| next(from_at, from, to_at, to)) }
    }
    fn renameat2, linkat(from_at: c_int, from: Path, to_at: c_int, to: Path, flags: c_int) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { name_anew((from_at, from), (to_at, to), |from, to| next(from_at, from, to_at, to, flags)) }
    }
    fn mkstemp, mkstemp64(template: Path) -> c_int {
        // SAFETY: the caller's promise.
        unsafe { if allows_temporary(template) { forward() } else { -1 } }
    }
    fn mkostemp, mkostemp64(template: Path, flags: c_int) -> c_int {
        // SAFETY: the caller's promise.
        unsafe { if allows_temporary(template) { forward() } else { -1 } }
    }
    fn mkdtemp(template: Path) -> Path {
        // SAFETY: the caller's promise.
        unsafe { if allows_temporary(template) { forward() } else { std::ptr::null() } }
    }
    fn fchmod(fd: c_int, mode: c_uint) -> c_int {
        change_open(fd, forward)
    }
    fn fchown(fd: c_int, user: c_uint, group: c_uint) -> c_int {
        change_open(fd, forward)
    }
    fn futimens(fd: c_int, times: Pointer) -> c_int {
        change_open(fd, forward)
    }
}
