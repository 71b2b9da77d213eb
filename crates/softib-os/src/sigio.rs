//! The owner and the signal that an open file has for signal-driven I/O. Both follow it through `dup` and `fork`,
//! and to other processes.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::pipe::PipeFlags;

const F_SETSIG: c_int = 10;
const F_GETSIG: c_int = 11;

#[inline]
fn fcntl(file: BorrowedFd<'_>, command: c_int, argument: c_int) -> io::Result<c_int> {
    // SAFETY: our callers' commands take no pointer.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

/// Zero unless one was set.
#[inline]
pub fn signal(file: BorrowedFd<'_>) -> c_int {
    fcntl(file, F_GETSIG, 0).unwrap_or(0)
}

pub fn set_signal(file: BorrowedFd<'_>, signal: c_int) -> io::Result<()> {
    fcntl(file, F_SETSIG, signal).map(drop)
}

/// Makes this process the owner.
pub fn claim(file: BorrowedFd<'_>) -> io::Result<()> {
    fcntl(file, libc::F_SETOWN, std::process::id().cast_signed()).map(drop)
}

pub fn is_claimed(file: BorrowedFd<'_>) -> bool {
    fcntl(file, libc::F_GETOWN, 0).is_ok_and(|owner| owner.cast_unsigned() == std::process::id())
}

/// A descriptor with which another process can [`kill_owner`], this one, without knowing its ID.
pub fn kill_handle() -> io::Result<OwnedFd> {
    let (reader, _) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    // Larger pipes count against what all of the user's may hold.
    let _ = rustix::pipe::fcntl_setpipe_size(&reader, 1);
    claim(reader.as_fd())?;
    Ok(reader)
}

/// Has the kernel send `SIGKILL` to whoever made this [`kill_handle`]. It cannot reach another process.
pub fn kill_owner(handle: BorrowedFd<'_>) -> io::Result<()> {
    // Another process gave it to us, so it could be any file.
    if rustix::fs::fstat(handle)?.st_mode & libc::S_IFMT != libc::S_IFIFO {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let path = format!("/proc/thread-self/fd/{}", handle.as_raw_fd());
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let writer = rustix::fs::open(path, flags, Mode::empty())?;
    set_signal(handle, libc::SIGKILL)?;
    rustix::fs::fcntl_setfl(handle, OFlags::ASYNC)?;
    Ok(rustix::io::write(writer, &[0]).map(drop)?)
}
