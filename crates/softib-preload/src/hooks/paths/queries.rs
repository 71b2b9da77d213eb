//! The calls that ask about a path or give one back, and those that change directory.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use libc::AT_FDCWD;
use rustix::fs::CWD;
use softib_core::errno::Errno;

use super::lookup::{Found, Kind, LastLink, Path, look_up, redirect};
use super::{attributes, directories};
use crate::hooks::declare::hooks;
use crate::runtime::errno::{fail, set_errno};
use crate::runtime::{node_root, settings};

type Pointer = *mut c_void;

/// Puts a path in the caller's buffer of `size` bytes or, if that is null, in a new one of at least that size.
///
/// # Safety
/// `buffer` is null or has that size.
unsafe fn give(path: &[u8], buffer: *mut c_char, size: usize) -> *mut c_char {
    if size <= path.len() && (size != 0 || !buffer.is_null()) {
        set_errno(if size == 0 { Errno::EINVAL } else { Errno::ERANGE });
        return null_mut();
    }
    // SAFETY: either buffer has room for the path and its NUL.
    unsafe {
        let buffer =
            if buffer.is_null() { libc::malloc(size.max(path.len() + 1)).cast() } else { buffer };
        if !buffer.is_null() {
            buffer.copy_from_nonoverlapping(path.as_ptr().cast(), path.len());
            buffer.add(path.len()).write(0);
        }
        buffer
    }
}

/// # Safety
/// `path` is null or a C string, and `buffer` is null or has `PATH_MAX` bytes.
unsafe fn canonical(
    path: Path,
    buffer: *mut c_char,
    resolve: impl FnOnce(Path) -> *mut c_char,
) -> *mut c_char {
    let answer = |found: Option<&Found<'_>>| match found {
        Some(found) if found.kind.is_in_tree() => match rustix::fs::stat(found.real) {
            // SAFETY: the caller's promise.
            Ok(_) => unsafe { give(found.shown, buffer, libc::PATH_MAX as usize) },
            Err(error) => {
                set_errno(Errno(error.raw_os_error()));
                null_mut()
            }
        },
        Some(found) if found.kind != Kind::Own => resolve(found.real.as_ptr()),
        _ => resolve(path),
    };
    // SAFETY: the caller's promise.
    unsafe { look_up(AT_FDCWD, path, LastLink::Follow, answer) }
}

/// `None` unless it is in the tree.
///
/// # Safety
/// `buffer` is null or has that size.
#[inline(never)]
unsafe fn working_directory(buffer: *mut c_char, size: usize) -> Option<*mut c_char> {
    let mut real = [0; _];
    let shown = directories::without_root(directories::real(AT_FDCWD, &mut real)?)?;
    // SAFETY: the caller's promise.
    Some(unsafe { give(shown, buffer, size) })
}

/// Also takes our root out of a link in /proc.
///
/// # Safety
/// As for `readlinkat`, which `read` calls.
#[inline]
unsafe fn link_target(
    at: c_int,
    path: Path,
    buffer: *mut u8,
    size: usize,
    read: impl FnOnce(Path) -> isize,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        let result = redirect(at, path, LastLink::Keep, read);
        let (Ok(length @ 1..), Some(settings)) = (usize::try_from(result), settings::get()) else {
            return result;
        };
        let target = std::slice::from_raw_parts(buffer, length);
        let starts_as =
            |ours: &[u8]| target.starts_with(ours) || length == size && ours.starts_with(target);
        if !starts_as(node_root::real_path(settings)) && !starts_as(attributes::MEMFD_LINK) {
            return result;
        }
        shown_target(at, CStr::from_ptr(path), buffer, size).unwrap_or(result)
    }
}

/// # Safety
/// `buffer` has that size.
#[cold]
#[inline(never)]
unsafe fn shown_target(at: c_int, path: &CStr, buffer: *mut u8, size: usize) -> Option<isize> {
    let mut real: directories::Buffer = [0; _];
    let real = directories::read_link(directories::borrowed(at).unwrap_or(CWD), path, &mut real)?;
    let shown = attributes::shown(real)?;
    let length = shown.len().min(size);
    // SAFETY: the caller's promise.
    unsafe { buffer.copy_from_nonoverlapping(shown.as_ptr(), length) };
    Some(length.cast_signed())
}

/// # Safety
/// `path` is null or a C string.
#[inline]
unsafe fn permission(
    (at, path, last): (c_int, Path, LastLink),
    mode: c_int,
    ask: impl FnOnce(Path) -> c_int,
) -> c_int {
    let answer = |found: Option<&Found<'_>>| match found.map(|it| it.kind) {
        Some(Kind::Directory | Kind::Attribute { .. }) if mode & libc::W_OK != 0 => {
            fail(Errno::EACCES)
        }
        _ => ask(found.map_or(path, |it| it.real.as_ptr())),
    };
    // SAFETY: the caller's promise.
    unsafe { look_up(at, path, last, answer) }
}

hooks! { |next, forward|
    fn realpath(path: Path, buffer: *mut c_char) -> *mut c_char {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { canonical(path, buffer, |path| next(path, buffer)) }
    }
    fn __realpath_chk(path: Path, buffer: *mut c_char, size: usize) -> *mut c_char {
        if size < libc::PATH_MAX as usize {
            return forward();
        }
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { canonical(path, buffer, |path| next(path, buffer, size)) }
    }
    fn canonicalize_file_name(path: Path) -> *mut c_char {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { canonical(path, null_mut(), |path| next(path)) }
    }
    fn readlink(path: Path, buffer: *mut u8, size: usize) -> isize {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { link_target(AT_FDCWD, path, buffer, size, |path| next(path, buffer, size)) }
    }
    fn __readlink_chk(path: Path, buffer: *mut u8, size: usize, room: usize) -> isize {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { link_target(AT_FDCWD, path, buffer, size, |path| next(path, buffer, size, room)) }
    }
    fn readlinkat(at: c_int, path: Path, buffer: *mut u8, size: usize) -> isize {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { link_target(at, path, buffer, size, |path| next(at, path, buffer, size)) }
    }
    fn __readlinkat_chk(at: c_int, path: Path, buffer: *mut u8, size: usize, room: usize) -> isize {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { link_target(at, path, buffer, size, |path| next(at, path, buffer, size, room)) }
    }
    fn chdir(path: Path) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe {
            look_up(AT_FDCWD, path, LastLink::Follow, |found| match found {
                Some(found) => {
                    directories::note_entered();
                    next(found.real.as_ptr())
                }
                None => forward(),
            })
        }
    }
    fn fchdir(fd: c_int) -> c_int {
        if directories::may_be_ours(fd) {
            directories::note_entered();
        }
        forward()
    }
    fn posix_spawn_file_actions_addchdir_np(actions: Pointer, path: Path) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too. It is copied.
        unsafe { redirect(AT_FDCWD, path, LastLink::Follow, |path| next(actions, path)) }
    }
    fn getcwd(buffer: *mut c_char, size: usize) -> *mut c_char {
        // SAFETY: the caller's promise.
        let ours = || unsafe { working_directory(buffer, size) };
        directories::may_be_ours(AT_FDCWD).then(ours).flatten().unwrap_or_else(forward)
    }
    fn __getcwd_chk(buffer: *mut c_char, size: usize, room: usize) -> *mut c_char {
        // SAFETY: the caller's promise.
        let ours = || unsafe { working_directory(buffer, size) };
        (size <= room && directories::may_be_ours(AT_FDCWD)).then(ours).flatten().unwrap_or_else(forward)
    }
    fn get_current_dir_name() -> *mut c_char {
        // SAFETY: there is no buffer.
        let ours = || unsafe { working_directory(null_mut(), 0) };
        directories::may_be_ours(AT_FDCWD).then(ours).flatten().unwrap_or_else(forward)
    }
    fn access, eaccess, euidaccess(path: Path, mode: c_int) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { permission((AT_FDCWD, path, LastLink::Follow), mode, |path| next(path, mode)) }
    }
    fn faccessat(at: c_int, path: Path, mode: c_int, flags: c_int) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { permission((at, path, LastLink::of_at_flags(flags)), mode, |path| next(at, path, mode, flags)) }
    }
    fn statfs, statfs64, statvfs, statvfs64(path: Path, status: Pointer) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { redirect(AT_FDCWD, path, LastLink::Follow, |path| next(path, status)) }
    }
    fn listxattr(path: Path, buffer: Pointer, size: usize) -> isize {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { redirect(AT_FDCWD, path, LastLink::Follow, |path| next(path, buffer, size)) }
    }
    fn llistxattr(path: Path, buffer: Pointer, size: usize) -> isize {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { redirect(AT_FDCWD, path, LastLink::Keep, |path| next(path, buffer, size)) }
    }
    fn getxattr(path: Path, name: Path, buffer: Pointer, size: usize) -> isize {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { redirect(AT_FDCWD, path, LastLink::Follow, |path| next(path, name, buffer, size)) }
    }
    fn lgetxattr(path: Path, name: Path, buffer: Pointer, size: usize) -> isize {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { redirect(AT_FDCWD, path, LastLink::Keep, |path| next(path, name, buffer, size)) }
    }
}
