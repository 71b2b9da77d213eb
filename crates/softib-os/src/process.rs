//! This process and others: clocks, forks and their memory.

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::event::EventfdFlags;
use rustix::io::{DupFlags, Errno};
use rustix::process::Pid;

use crate::view::{Source, Target};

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

/// A descriptor that a forked child can let go of although its owner is behind a lock that the child cannot take.
#[derive(Debug)]
pub struct Inheritable(RawFd);

impl Inheritable {
    /// The descriptor's owner must outlive this value.
    pub fn new(descriptor: BorrowedFd<'_>) -> Self {
        Self(descriptor.as_raw_fd())
    }

    /// Puts an inert file in its place, so that the number stays valid for its owner.
    pub fn release(&self) {
        // SAFETY: the descriptor is open, and is replaced but never closed here.
        let mut descriptor = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(self.0) });
        if let Ok(inert) = rustix::event::eventfd(0, EventfdFlags::CLOEXEC) {
            let _ = rustix::io::dup3(inert, &mut descriptor, DupFlags::CLOEXEC);
        }
    }
}

/// Copies `from` to `address` in another process.
pub fn write_remote(process: Pid, address: usize, from: Source<'_>) -> io::Result<()> {
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: from.len() };
    // SAFETY: the local vector is a readable view, and the kernel checks the remote one.
    whole(
        unsafe {
            libc::process_vm_writev(process.as_raw_pid(), &from.to_iovec(), 1, &remote, 1, 0)
        },
        from.len(),
    )
}

/// Copies from `address` in another process to `into`.
pub fn read_remote(process: Pid, address: usize, into: Target<'_>) -> io::Result<()> {
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: into.len() };
    // SAFETY: the local vector is a writable view, and the kernel checks the remote one.
    whole(
        unsafe { libc::process_vm_readv(process.as_raw_pid(), &into.to_iovec(), 1, &remote, 1, 0) },
        into.len(),
    )
}

fn whole(copied: isize, length: usize) -> io::Result<()> {
    match usize::try_from(copied) {
        Ok(copied) if copied == length => Ok(()),
        Ok(_) => Err(Errno::FAULT.into()),
        Err(_) => Err(io::Error::last_os_error()),
    }
}
