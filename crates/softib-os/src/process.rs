//! This process: its clock, its randomness, and what its forked children inherit.

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::event::EventfdFlags;
use rustix::io::{DupFlags, FdFlags};

/// Nanoseconds on a clock that all processes of the machine share.
#[inline]
pub fn monotonic_nanoseconds() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn random_seed() -> io::Result<u64> {
    let mut bytes = [0; 8];
    rustix::io::retry_on_intr(|| {
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
    })?;
    Ok(u64::from_ne_bytes(bytes))
}

/// Ends the process at once, with the status that a shell gives for `SIGKILL`.
pub fn exit_as_if_killed() -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(128 + libc::SIGKILL) }
}

/// Closes the descriptors above 2 that this process was started with. Rust's own are told apart by `FD_CLOEXEC`.
pub fn close_inherited_descriptors() -> io::Result<()> {
    for entry in std::fs::read_dir("/proc/self/fd")? {
        let Ok(number @ 3..) = entry?.file_name().to_string_lossy().parse() else { continue };
        // SAFETY: a closed descriptor only makes the first call fail. No Rust value owns an inherited one.
        unsafe {
            if rustix::io::fcntl_getfd(BorrowedFd::borrow_raw(number)) == Ok(FdFlags::empty()) {
                rustix::io::close(number);
            }
        }
    }
    Ok(())
}

/// A descriptor that a forked child can let go of although its owner is behind a lock that the child cannot take.
#[derive(Debug)]
pub struct Inheritable {
    number: RawFd,
    inode: Option<(u64, u64)>,
}

impl Inheritable {
    /// The descriptor's owner must outlive this value.
    pub fn new(descriptor: BorrowedFd<'_>) -> Self {
        Self { number: descriptor.as_raw_fd(), inode: inode_of(descriptor) }
    }

    /// False once a daemon has closed it, and perhaps used the number for a file of its own.
    pub fn is_intact(&self) -> bool {
        // SAFETY: a closed descriptor only makes the call fail.
        inode_of(unsafe { BorrowedFd::borrow_raw(self.number) }) == self.inode
    }

    /// Puts an inert file in its place, so that the number stays valid for its owner.
    pub fn release(&self) {
        // SAFETY: the descriptor is only inspected, and replaced if it is still ours; it is never closed here.
        let mut descriptor = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(self.number) });
        if self.is_intact()
            && let Ok(inert) = rustix::event::eventfd(0, EventfdFlags::CLOEXEC)
        {
            let _ = rustix::io::dup3(inert, &mut descriptor, DupFlags::CLOEXEC);
        }
    }
}

fn inode_of(descriptor: BorrowedFd<'_>) -> Option<(u64, u64)> {
    rustix::fs::fstat(descriptor).ok().map(|status| (status.st_dev, status.st_ino))
}
