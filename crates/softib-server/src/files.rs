//! The descriptors that stand for open device files.
//!
//! A program holds the reading end of a [pipe](file_pipe), so `dup`, `fork`, `poll` and `close` work without our help.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustc_hash::FxHashMap;
use rustix::fs::{Mode, OFlags};
use rustix::pipe::PipeFlags;
use softib_core::id::FileId;
use softib_fabric::fabric::FileRecord;
use softib_ipc::file_pipe::{self, EVENTS_MASKED};

use crate::poller::{Poller, Token};

/// The writing end of each file's pipe.
#[derive(Debug, Default)]
pub(crate) struct Files(FxHashMap<FileId, OwnedFd>);

impl Files {
    /// A new file and the program's end of it. The poller reports it once every copy of that end is closed.
    pub fn open(&mut self, poller: &Poller) -> io::Result<(FileId, OwnedFd)> {
        let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        rustix::fs::fcntl_setfl(&writer, OFlags::NONBLOCK)?;
        let file = FileId(rustix::fs::fstat(&writer)?.st_ino);
        poller.watch(&writer, Token::File(file))?;
        self.0.insert(file, writer);
        Ok((file, reader))
    }

    /// Zero if it is not known.
    pub fn event_capacity(&self, file: FileId) -> usize {
        let bytes = self.0.get(&file).and_then(|it| rustix::pipe::fcntl_getpipe_size(it).ok());
        bytes.map_or(0, file_pipe::event_capacity)
    }

    pub fn remove(&mut self, file: FileId, poller: &Poller) {
        if let Some(writer) = self.0.remove(&file) {
            poller.forget(writer);
        }
    }

    /// What is left out while events are masked is written again once the ID is destroyed.
    pub fn write(&self, file: FileId, record: &FileRecord, notice_seq: u64) {
        if let Some(writer) = self.0.get(&file)
            && (matches!(record, FileRecord::Mad(_)) || masked_mode(writer).is_none())
        {
            // The poller reports a file that was closed, and a pipe that is full of fetches needs no more.
            let _ = file_pipe::write(writer, record, notice_seq);
        }
    }

    /// Keeping a reading end would hide the program's last close, so one is opened just for this.
    pub fn clear(&self, file: FileId) -> io::Result<()> {
        let Some(writer) = self.0.get(&file) else { return Ok(()) };
        if rustix::io::ioctl_fionread(writer)? == 0 {
            return Ok(());
        }
        let path = format!("/proc/self/fd/{}", writer.as_raw_fd());
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(file_pipe::discard(rustix::fs::open(path, flags, Mode::empty())?)?)
    }

    /// Ends the state that [`EVENTS_MASKED`] describes.
    pub fn unmask_events(&self, file: FileId) {
        if let Some(writer) = self.0.get(&file)
            && let Some(mode) = masked_mode(writer)
        {
            // It is our own pipe, so this cannot fail.
            let _ = rustix::fs::fchmod(writer, Mode::from_raw_mode(mode & !EVENTS_MASKED));
        }
    }
}

fn masked_mode(writer: &OwnedFd) -> Option<u32> {
    let mode = rustix::fs::fstat(writer).ok()?.st_mode;
    (mode & EVENTS_MASKED != 0).then_some(mode)
}
