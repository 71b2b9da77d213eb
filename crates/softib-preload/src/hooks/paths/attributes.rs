//! Makes each read of an attribute from its start give the present text, as sysfs does.
//!
//! A descriptor holds the text of one moment. Before such a read, we put a new file behind it.

use std::ffi::{CStr, c_int, c_long, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{MemfdFlags, Mode, OFlags, SealFlags, SeekFrom};
use rustix::io::{DupFlags, FdFlags};
use softib_core::errno::Errno;
use softib_ipc::file_pipe::errno;

use super::computed;
use super::directories::{self, Buffer, borrowed};
use super::lookup::{Found, Kind, LastLink, ask_fabric, look_up};
use crate::hooks::declare::hooks;
use crate::runtime::errno::{self as thread_errno, fail};
use crate::runtime::guard::contained;

/// Starts the name of a memfd that holds a computed text. The file's path follows.
const MEMFD_NAME: &[u8] = b"softib:";
pub const MEMFD_LINK: &[u8] = b"/memfd:softib:";
const DELETED: &[u8] = b" (deleted)";

/// A bit for each descriptor that was an attribute when it was last looked at, so that `close` needs no hook.
static OPENED: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; _];

#[inline]
fn bit(fd: c_int) -> Option<(&'static AtomicU64, u64)> {
    Some((OPENED.get(usize::try_from(fd).ok()? / 64)?, 1 << (fd % 64)))
}

pub fn note_opened(fd: c_int) -> c_int {
    if let Some((word, bit)) = bit(fd) {
        word.fetch_or(bit, Relaxed);
    }
    fd
}

#[inline]
pub fn may_be_one(fd: c_int) -> bool {
    bit(fd).is_some_and(|(word, bit)| word.load(Relaxed) & bit != 0)
}

/// What the program calls the file of ours that the kernel calls `real`.
pub fn shown(real: &[u8]) -> Option<&[u8]> {
    let real = real.strip_suffix(DELETED).unwrap_or(real);
    real.strip_prefix(MEMFD_LINK).or_else(|| directories::without_root(real))
}

/// The path by which `fd` was opened, if it is an attribute.
pub fn path_of(fd: c_int, buffer: &mut Buffer) -> Option<&CStr> {
    let (word, bit) = bit(fd)?;
    let place = directories::real(fd, buffer).and_then(|real| {
        let shown = shown(real)?;
        Some((shown.as_ptr().addr() - real.as_ptr().addr(), shown.len()))
    });
    let Some((start, length)) = place else {
        word.fetch_and(!bit, Relaxed);
        return None;
    };
    buffer[start + length] = 0;
    CStr::from_bytes_until_nul(&buffer[start..]).ok()
}

/// A sealed file with the text, if this file's is computed.
pub fn open_computed(found: &Found<'_>, flags: c_int) -> Option<Result<OwnedFd, Errno>> {
    let text = || match found.kind {
        Kind::Attribute { is_empty: true } => ask_fabric(found.shown).filter(|it| !it.is_empty()),
        Kind::Own => computed::find(found.shown)?().map(String::into_bytes),
        _ => None,
    };
    let hold = |text: Vec<u8>| {
        let mut memfd_flags = MemfdFlags::ALLOW_SEALING;
        memfd_flags.set(MemfdFlags::CLOEXEC, flags & libc::O_CLOEXEC != 0);
        let file = rustix::fs::memfd_create([MEMFD_NAME, found.shown].concat(), memfd_flags)?;
        rustix::io::pwrite(&file, &text, 0)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
        Ok(file)
    };
    contained(|| text().map(|text| hold(text).map_err(errno)))?
}

/// Due before a read at `offset`, or at the descriptor's own.
#[inline]
pub fn before_read(fd: c_int, offset: Option<i64>) -> Result<(), Errno> {
    if may_be_one(fd) && offset.is_none_or(|it| it == 0) {
        renew(fd, offset.is_some())
    } else {
        Ok(())
    }
}

#[cold]
#[inline(never)]
fn renew(fd: c_int, is_at_start: bool) -> Result<(), Errno> {
    let Some(old) = borrowed(fd) else { return Ok(()) };
    let position = rustix::fs::tell(old).unwrap_or(0);
    let mut buffer = [0; _];
    let Some(path) = (is_at_start || position == 0).then(|| path_of(fd, &mut buffer)).flatten()
    else {
        return Ok(());
    };
    let reopen = |found: Option<&Found<'_>>| {
        let Some(found) = found else { return Ok(None) };
        match (found.kind, open_computed(found, libc::O_CLOEXEC)) {
            (_, Some(file)) => Ok(file.ok()),
            // An entry of a table that is not in use.
            (Kind::Attribute { is_empty: true }, _) if is_empty(fd) => Err(Errno::EINVAL),
            (Kind::Attribute { .. }, _) => {
                Ok(rustix::fs::open(found.real, OFlags::CLOEXEC, Mode::empty()).ok())
            }
            (Kind::Missing { .. }, _) => Err(Errno::ENODEV),
            _ => Ok(None),
        }
    };
    // SAFETY: it is a C string.
    let new = unsafe { look_up(libc::AT_FDCWD, path.as_ptr(), LastLink::Follow, reopen) }?;
    // A process that has no descriptor to spare reads the old text.
    let Some(new) = new else { return Ok(()) };
    let closes = rustix::io::fcntl_getfd(old).map_err(errno)?.contains(FdFlags::CLOEXEC);
    rustix::fs::seek(&new, SeekFrom::Start(position)).map_err(errno)?;
    // SAFETY: it is open, and is not closed here.
    let mut old = std::mem::ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(fd) });
    let replaced = rustix::io::dup3(
        &new,
        &mut old,
        if closes { DupFlags::CLOEXEC } else { DupFlags::empty() },
    );
    // `close` is a cancellation point.
    contained(|| drop(new));
    replaced.map_err(errno)
}

fn is_empty(fd: c_int) -> bool {
    borrowed(fd).and_then(|fd| rustix::fs::fstat(fd).ok()).is_some_and(|it| it.st_size == 0)
}

/// stdio reads past our hooks, so the text is renewed when a stream goes back to its start.
///
/// # Safety
/// `stream` is open.
unsafe fn before_rewind(stream: *mut libc::FILE) {
    let saved = thread_errno::errno();
    // SAFETY: the caller's promise.
    let fd = unsafe { libc::fileno(stream) };
    if may_be_one(fd) && path_of(fd, &mut [0; _]).is_some() {
        // SAFETY: the same. It drops what the stream has buffered.
        unsafe { libc::fflush(stream) };
        let _ = renew(fd, true);
    }
    thread_errno::set_errno(saved);
}

hooks! { |next, forward|
    fn pread, pread64(fd: c_int, buffer: *mut c_void, length: usize, offset: i64) -> isize {
        before_read(fd, Some(offset)).map_or_else(|errno| fail(errno) as isize, |()| forward())
    }
    fn __pread_chk, __pread64_chk(fd: c_int, buffer: *mut c_void, length: usize, offset: i64, room: usize) -> isize {
        before_read(fd, Some(offset)).map_or_else(|errno| fail(errno) as isize, |()| forward())
    }
    fn rewind(stream: *mut libc::FILE) -> () {
        // SAFETY: the caller's promise.
        unsafe { before_rewind(stream) };
        forward();
    }
    fn fseek, fseeko, fseeko64(stream: *mut libc::FILE, offset: c_long, whence: c_int) -> c_int {
        if (offset, whence) == (0, libc::SEEK_SET) {
            // SAFETY: the caller's promise.
            unsafe { before_rewind(stream) };
        }
        forward()
    }
}
