//! Opens what a path leads to.

use std::ffi::{CStr, c_int, c_uint};
use std::io::Write as _;
use std::os::fd::IntoRawFd;
use std::ptr::null_mut;

use libc::{AT_FDCWD, FILE};
use softib_core::errno::Errno;
use softib_ipc::sysfs::DeviceFile;

use super::lookup::{Found, Kind, LastLink, Path, look_up};
use super::{attributes, directories};
use crate::files;
use crate::hooks::declare::hooks;
use crate::runtime::errno::{errno, fail, set_errno};

/// # Safety
/// `path` is null or a C string.
#[inline]
unsafe fn open_any(
    at: c_int,
    path: Path,
    flags: c_int,
    open: impl FnOnce(Path, c_int) -> c_int,
) -> c_int {
    const CREATES_NEW: c_int = libc::O_CREAT | libc::O_EXCL;
    let follows = flags & libc::O_NOFOLLOW == 0 && flags & CREATES_NEW != CREATES_NEW;
    let last = if follows { LastLink::Follow } else { LastLink::Keep };
    // SAFETY: the caller's promise.
    unsafe {
        look_up(at, path, last, |found| match found {
            Some(found) => open_found(found, flags, open),
            None => open(path, flags),
        })
    }
}

#[cold]
pub fn open_found(
    found: &Found<'_>,
    flags: c_int,
    open: impl FnOnce(Path, c_int) -> c_int,
) -> c_int {
    let real = found.real.as_ptr();
    let writes = flags & (libc::O_ACCMODE | libc::O_TRUNC) != 0 && flags & libc::O_PATH == 0;
    let is_for_data = flags & (libc::O_PATH | libc::O_DIRECTORY | libc::O_EXCL) == 0;
    match found.kind {
        Kind::DeviceFile => match DeviceFile::parse(found.name()).filter(|_| is_for_data) {
            // The verbs need no file, but some programs check that they can open it.
            None | Some(DeviceFile::Uverbs(_)) => open(real, flags),
            Some(file) => files::open(file, flags).unwrap_or_else(fail),
        },
        Kind::Directory if flags & libc::O_TMPFILE == libc::O_TMPFILE => fail(Errno::EOPNOTSUPP),
        Kind::Directory | Kind::Shared => {
            directories::note_opened();
            open(real, flags | directories::MARK)
        }
        Kind::Attribute { .. } if writes => fail(Errno::EACCES),
        Kind::Attribute { .. } | Kind::Own if is_for_data && !writes => {
            attributes::note_opened(match attributes::open_computed(found, flags) {
                Some(file) => file.map_or_else(fail, IntoRawFd::into_raw_fd),
                None => open(real, flags),
            })
        }
        Kind::Missing { has_parent: true } if flags & libc::O_CREAT != 0 => fail(Errno::EACCES),
        _ => open(real, flags),
    }
}

/// Opens by the system call, since libc's function would come back to the hooks.
pub fn open_real(path: Path, flags: c_int) -> c_int {
    // SAFETY: `open_found` passes a C string.
    let path = unsafe { CStr::from_ptr(path) };
    let flags = rustix::fs::OFlags::from_bits_retain(flags.cast_unsigned());
    rustix::fs::open(path, flags, 0o666.into())
        .map_or_else(|error| fail(Errno(error.raw_os_error())), IntoRawFd::into_raw_fd)
}

/// Has `open` make a stream from a path. For a file of ours that is the path of a descriptor, which `open_found` gave.
///
/// # Safety
/// `path` is null or a C string, and `mode` is a C string.
#[inline]
unsafe fn open_stream(path: Path, mode: Path, open: impl FnOnce(Path) -> *mut FILE) -> *mut FILE {
    let open = |found: Option<&Found<'_>>| {
        let Some(found) = found else { return open(path) };
        // SAFETY: the caller's promise.
        let mode = unsafe { CStr::from_ptr(mode) }.to_bytes();
        let flags = match (found.kind, mode) {
            (Kind::Foreign | Kind::DeviceFile, _) => return open(found.real.as_ptr()),
            (_, [b'r', rest @ ..]) if !rest.contains(&b'+') => libc::O_RDONLY,
            (_, [b'r', ..]) => libc::O_RDWR,
            _ => libc::O_WRONLY | libc::O_CREAT,
        };
        let fd = open_found(found, flags | libc::O_CLOEXEC, open_real);
        if fd < 0 {
            return null_mut();
        }
        let mut link = [0u8; 40];
        let _ = write!(&mut link[..], "/proc/thread-self/fd/{fd}");
        let (stream, error) = (open(link.as_ptr().cast()), errno());
        // SAFETY: the descriptor is ours, and the stream is open.
        unsafe {
            libc::close(fd);
            if !stream.is_null() {
                attributes::note_opened(libc::fileno(stream));
            }
        }
        set_errno(error);
        stream
    };
    // SAFETY: the caller's promise.
    unsafe { look_up(AT_FDCWD, path, LastLink::Follow, open) }
}

// The optional argument of `open` travels as a fixed one does, on x86-64 and on AArch64.
hooks! { |next, forward|
    fn open, open64(path: Path, flags: c_int, mode: c_uint) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { open_any(AT_FDCWD, path, flags, |path, flags| next(path, flags, mode)) }
    }
    fn __open_2, __open64_2(path: Path, flags: c_int) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { open_any(AT_FDCWD, path, flags, |path, flags| next(path, flags)) }
    }
    fn openat, openat64(at: c_int, path: Path, flags: c_int, mode: c_uint) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { open_any(at, path, flags, |path, flags| next(at, path, flags, mode)) }
    }
    fn __openat_2, __openat64_2(at: c_int, path: Path, flags: c_int) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { open_any(at, path, flags, |path, flags| next(at, path, flags)) }
    }
    fn creat, creat64(path: Path, mode: c_uint) -> c_int {
        const FLAGS: c_int = libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC;
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { open_any(AT_FDCWD, path, FLAGS, |path, _| next(path, mode)) }
    }
    fn fopen, fopen64(path: Path, mode: Path) -> *mut FILE {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { open_stream(path, mode, |path| next(path, mode)) }
    }
    fn freopen, freopen64(path: Path, mode: Path, stream: *mut FILE) -> *mut FILE {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { open_stream(path, mode, |path| next(path, mode, stream)) }
    }
}
