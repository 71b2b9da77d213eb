//! Knows which directories that the process holds lie in the node's tree, and what the program calls them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write as _;
use std::mem::transmute;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{CWD, OFlags};

use super::overlay;
use crate::runtime::errno::{errno, set_errno};
use crate::runtime::next::Next;
use crate::runtime::{node_root, settings};

/// The longest path that we follow, and the longest that the tree's root may have.
pub const LONGEST: usize = 1024;

/// Room for a path in the tree, with its root.
pub type Buffer = [u8; 2 * LONGEST];

/// Marks a descriptor of one of our directories. It means nothing to a directory, and stays through `dup` and `fork`.
pub const MARK: c_int = libc::O_APPEND;

// Until these are set, a relative path is judged by its text alone. They stay set: `vfork` shares them with a child.
static HAS_OPENED: AtomicBool = AtomicBool::new(false);
static HAS_ENTERED: AtomicBool = AtomicBool::new(false);

static GETCWD: Next = Next::new("getcwd\0");

pub fn borrowed<'fd>(fd: c_int) -> Option<BorrowedFd<'fd>> {
    // SAFETY: it is not -1, and a closed descriptor only makes calls fail.
    (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) })
}

pub fn note_opened() {
    HAS_OPENED.store(true, Relaxed);
}

pub fn note_entered() {
    HAS_ENTERED.store(true, Relaxed);
}

/// Due at the start, since the process may have inherited one of ours.
pub fn note_working_directory() {
    if shown(libc::AT_FDCWD, &mut [0; _]).is_some_and(overlay::may_lead_in) {
        note_entered();
    }
}

#[inline]
pub fn has_held_any() -> bool {
    HAS_OPENED.load(Relaxed) || HAS_ENTERED.load(Relaxed)
}

/// Whether `at`, a descriptor or `AT_FDCWD`, may be one of our directories.
#[inline]
pub fn may_be_ours(at: c_int) -> bool {
    if at == libc::AT_FDCWD {
        HAS_ENTERED.load(Relaxed)
    } else {
        HAS_OPENED.load(Relaxed) && is_marked(at)
    }
}

/// `O_PATH` keeps no other flag, so it has to do as a mark.
fn is_marked(fd: c_int) -> bool {
    let flags = borrowed(fd).and_then(|fd| rustix::fs::fcntl_getfl(fd).ok());
    flags.is_some_and(|it| it.intersects(OFlags::APPEND | OFlags::PATH))
}

/// What the program calls this file of the node's tree. `None` for any other file.
pub fn without_root(path: &[u8]) -> Option<&[u8]> {
    let rest = path.strip_prefix(node_root::real_path(settings::get()?))?;
    let is_under = |top: &[u8]| matches!(rest.strip_prefix(top), Some([] | [b'/', ..]));
    (is_under(b"/sys") || is_under(b"/dev")).then_some(rest)
}

/// `None` if it is no link, or too long.
pub fn read_link<'a>(at: BorrowedFd<'_>, path: &CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let length = rustix::fs::readlinkat_raw(at, path, &mut *buffer).ok()?;
    (length < buffer.len()).then(|| &buffer[..length])
}

/// What the kernel calls the file that `at` stands for.
pub fn real(at: c_int, buffer: &mut Buffer) -> Option<&[u8]> {
    if at != libc::AT_FDCWD {
        let mut link = [0; 40];
        write!(&mut link[..], "/proc/thread-self/fd/{at}").ok()?;
        return read_link(CWD, CStr::from_bytes_until_nul(&link).ok()?, buffer);
    }
    type Getcwd = unsafe extern "C" fn(*mut c_char, usize) -> *mut c_char;
    let saved = errno();
    // SAFETY: this is its signature, and the buffer has that size.
    let found = unsafe {
        transmute::<*mut c_void, Getcwd>(GETCWD.address())(buffer.as_mut_ptr().cast(), buffer.len())
    };
    set_errno(saved);
    CStr::from_bytes_until_nul(buffer).ok().filter(|_| !found.is_null()).map(CStr::to_bytes)
}

/// What the program calls it. One who came by the tree's real path, as `find /tmp` may, must get back by `..`.
pub fn shown(at: c_int, buffer: &mut Buffer) -> Option<&[u8]> {
    let real = real(at, buffer).filter(|it| it.starts_with(b"/"))?;
    Some(without_root(real).filter(|_| at == libc::AT_FDCWD || is_marked(at)).unwrap_or(real))
}
