//! The pipe that stands for a device file, and carries its management datagrams or its rdma_cm events.
//!
//! All of a file's records have one size, so that each is written and read whole. A fetch is the exception: it is
//! one zero byte, and only other fetches follow it, so a pipe has room for very many.

use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::{PollFd, PollFlags, Timespec};
use softib_cm::rdma_cm::EventRecord;
use softib_core::errno::Errno;
use softib_fabric::fabric::FileRecord;
use softib_subnet::umad::UmadRecord;

pub const MAD_LEN: usize = 384;
pub const CM_EVENT_LEN: usize = 1024;

/// Linux gives a pipe at least two pages, so a write never waits. A `umad` file's records start in an empty pipe.
const _: () = assert!(UmadRecord::MAX_UNREAD * MAD_LEN <= 8192);
/// Events come and go, so they may start at the end of a page.
const _: () = assert!(EventRecord::MAX_UNREAD * CM_EVENT_LEN <= 4096);

/// How many events a pipe of this many bytes always has room for, with a page for fetches and one partly read.
pub fn event_capacity(bytes: usize) -> usize {
    bytes.saturating_sub(2 * rustix::param::page_size()) / CM_EVENT_LEN
}

/// `notice_seq` is the reader's count of notices, by which it knows whether a prefetch still holds.
pub fn write(pipe: impl AsFd, record: &FileRecord, notice_seq: u64) -> Result<(), Errno> {
    let mut bytes = [0; CM_EVENT_LEN];
    let length = match record {
        FileRecord::Fetch => return rustix::io::write(pipe, &[0]).map(drop).map_err(errno),
        FileRecord::Mad(_) => MAD_LEN,
        FileRecord::CmEvent(_) => CM_EVENT_LEN,
    };
    postcard::to_slice(&(record, notice_seq), &mut bytes[..length]).map_err(|_| Errno::EMSGSIZE)?;
    rustix::io::write(pipe, &bytes[..length]).map(drop).map_err(errno)
}

/// Whether [`read`] would not wait.
pub fn is_readable(pipe: BorrowedFd<'_>) -> Result<bool, Errno> {
    let mut watched = [PollFd::new(&pipe, PollFlags::IN)];
    Ok(rustix::event::poll(&mut watched, Some(&Timespec::default())).map_err(errno)? != 0)
}

/// Takes a record of `LEN` bytes from a readable pipe, with its `notice_seq`. Gives `EIO` once the fabric has ended.
pub fn read<const LEN: usize>(pipe: BorrowedFd<'_>) -> Result<(FileRecord, u64), Errno> {
    let mut bytes = [0; LEN];
    match rustix::io::read(pipe, &mut bytes).map_err(errno)? {
        0 => Err(Errno::EIO),
        _ if bytes[0] == 0 => Ok((FileRecord::Fetch, 0)),
        _ => postcard::from_bytes(&bytes).map_err(|_| Errno::EPROTO),
    }
}

/// Throws away what the pipe holds. Nobody else may be reading it.
pub fn discard(pipe: impl AsFd) -> Result<(), Errno> {
    let mut left = rustix::io::ioctl_fionread(&pipe).map_err(errno)?;
    while left != 0 {
        match rustix::io::read(&pipe, &mut [0; 4096]).map_err(errno)? {
            0 => break,
            taken => left = left.saturating_sub(taken as u64),
        }
    }
    Ok(())
}

pub fn errno(error: rustix::io::Errno) -> Errno {
    Errno(error.raw_os_error())
}
