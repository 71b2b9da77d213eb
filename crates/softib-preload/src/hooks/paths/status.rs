//! Makes `stat` and its relatives show our files as sysfs and devtmpfs would.

use std::ffi::{c_int, c_uint};
use std::os::fd::BorrowedFd;

use libc::AT_FDCWD;
use softib_ipc::sysfs::DeviceFile;

use super::attributes;
use super::lookup::{Found, Kind, LastLink, Path, look_up};
use crate::hooks::declare::hooks;

/// What sysfs gives as the size of any text.
const PAGE: u16 = 4096;

trait Status {
    fn mode(&self) -> u32;
    fn set_size(&mut self, size: u16);
    fn set_device(&mut self, file: DeviceFile);
}

impl Status for libc::stat {
    fn mode(&self) -> u32 {
        self.st_mode
    }

    fn set_size(&mut self, size: u16) {
        self.st_size = size.into();
    }

    fn set_device(&mut self, file: DeviceFile) {
        let (major, minor) = file.numbers();
        (self.st_mode, self.st_rdev) = (libc::S_IFCHR | 0o666, libc::makedev(major, minor));
    }
}

impl Status for libc::statx {
    fn mode(&self) -> u32 {
        self.stx_mode.into()
    }

    fn set_size(&mut self, size: u16) {
        self.stx_size = size.into();
    }

    fn set_device(&mut self, file: DeviceFile) {
        self.stx_mode = (libc::S_IFCHR | 0o666) as u16;
        (self.stx_rdev_major, self.stx_rdev_minor) = file.numbers();
    }
}

fn disguise(found: &Found<'_>, status: &mut impl Status) {
    match (found.kind, DeviceFile::parse(found.name())) {
        (Kind::Attribute { .. }, _) if found.name() != b"config" => status.set_size(PAGE),
        (Kind::DeviceFile, Some(file)) => status.set_device(file),
        _ => {}
    }
}

/// # Safety
/// `path` is null or a C string. `stat` fills `status` if it gives zero.
#[inline]
unsafe fn of_path<S: Status>(
    (at, path, last): (c_int, Path, LastLink),
    status: *mut S,
    stat: impl FnOnce(Path) -> c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        look_up(at, path, last, |found| {
            let result = stat(found.map_or(path, |it| it.real.as_ptr()));
            if let (0, Some(found)) = (result, found) {
                disguise(found, &mut *status);
            }
            result
        })
    }
}

/// Corrects a successful `fstat`. librdmacm demands a character device, and `cp` the same inode as by the path.
///
/// # Safety
/// If `result` is zero, `status` has been filled in. So does `stat` fill it, if it gives zero.
#[inline]
unsafe fn of_descriptor<S: Status>(
    fd: c_int,
    result: c_int,
    status: *mut S,
    stat: impl FnOnce(Path) -> c_int,
) -> c_int {
    if result == 0 && fd >= 0 {
        // SAFETY: the caller's promise, and the call has found the descriptor open.
        unsafe {
            let descriptor = BorrowedFd::borrow_raw(fd);
            if let Some(file) = softib_devfile::device_file(descriptor, (*status).mode()) {
                (*status).set_device(file);
            } else if attributes::may_be_one(fd) {
                of_attribute(fd, status, stat);
            }
        }
    }
    result
}

/// # Safety
/// `stat` fills `status` if it gives zero.
#[cold]
#[inline(never)]
unsafe fn of_attribute<S: Status>(fd: c_int, status: *mut S, stat: impl FnOnce(Path) -> c_int) {
    if let Some(path) = attributes::path_of(fd, &mut [0; _]) {
        // SAFETY: the caller's promise.
        unsafe { of_path((AT_FDCWD, path.as_ptr(), LastLink::Follow), status, stat) };
    }
}

/// # Safety
/// As for [`of_path`].
#[inline]
unsafe fn of_either<S: Status>(
    (at, path, flags): (c_int, Path, c_int),
    status: *mut S,
    stat: impl Fn(Path) -> c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        if path.is_null() || *path == 0 {
            of_descriptor(at, stat(path), status, stat)
        } else {
            of_path((at, path, LastLink::of_at_flags(flags)), status, stat)
        }
    }
}

/// By the system call, since libc's function would come back to the hooks.
///
/// # Safety
/// `path` is a C string, and `status` has room.
unsafe fn stat_real(path: Path, status: *mut libc::stat) -> c_int {
    // SAFETY: the caller's promise. On our 64-bit targets, libc's struct is the kernel's.
    unsafe {
        let Ok(found) = rustix::fs::stat(std::ffi::CStr::from_ptr(path)) else { return -1 };
        status.write(std::mem::transmute::<rustix::fs::Stat, libc::stat>(found));
    }
    0
}

hooks! { |next, forward|
    fn stat, stat64(path: Path, status: *mut libc::stat) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { of_path((AT_FDCWD, path, LastLink::Follow), status, |path| next(path, status)) }
    }
    fn lstat, lstat64(path: Path, status: *mut libc::stat) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { of_path((AT_FDCWD, path, LastLink::Keep), status, |path| next(path, status)) }
    }
    fn __xstat, __xstat64(version: c_int, path: Path, status: *mut libc::stat) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { of_path((AT_FDCWD, path, LastLink::Follow), status, |path| next(version, path, status)) }
    }
    fn __lxstat, __lxstat64(version: c_int, path: Path, status: *mut libc::stat) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { of_path((AT_FDCWD, path, LastLink::Keep), status, |path| next(version, path, status)) }
    }
    fn fstatat, fstatat64(at: c_int, path: Path, status: *mut libc::stat, flags: c_int) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { of_either((at, path, flags), status, |path| next(at, path, status, flags)) }
    }
    fn __fxstatat, __fxstatat64(version: c_int, at: c_int, path: Path, status: *mut libc::stat, flags: c_int) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { of_either((at, path, flags), status, |path| next(version, at, path, status, flags)) }
    }
    fn statx(at: c_int, path: Path, flags: c_int, mask: c_uint, status: *mut libc::statx) -> c_int {
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe { of_either((at, path, flags), status, |path| next(at, path, flags, mask, status)) }
    }
    fn fstat, fstat64(fd: c_int, status: *mut libc::stat) -> c_int {
        // SAFETY: the call fills `status` if it succeeds.
        unsafe { of_descriptor(fd, forward(), status, |path| stat_real(path, status)) }
    }
    fn __fxstat, __fxstat64(version: c_int, fd: c_int, status: *mut libc::stat) -> c_int {
        // SAFETY: the call fills `status` if it succeeds.
        unsafe { of_descriptor(fd, forward(), status, |path| stat_real(path, status)) }
    }
}
