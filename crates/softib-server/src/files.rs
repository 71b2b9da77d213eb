//! The descriptors that stand for open device files.
//!
//! A program holds the reading end of a [pipe](file_pipe), so `dup`, `fork`, `poll` and `close` work without our help.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustc_hash::FxHashMap;
use rustix::fs::{Mode, OFlags};
use rustix::pipe::{PipeFlags, fcntl_getpipe_size};
use softib_core::id::FileId;
use softib_fabric::fabric::FileRecord;
use softib_ipc::file_pipe;

use crate::poller::{Poller, Token};
use crate::store::{Store, Stored};

const WRITING: OFlags = OFlags::WRONLY.union(OFlags::NONBLOCK);

/// The writing end of each file's pipe.
#[derive(Debug, Default)]
pub(crate) struct Files(FxHashMap<FileId, Stored>);

impl Files {
    /// A new file and the program's end of it. The poller reports it once every copy of that end is closed.
    pub fn open(&mut self, poller: &Poller, store: &mut Store) -> io::Result<(FileId, OwnedFd)> {
        let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        rustix::fs::fcntl_setfl(&writer, WRITING)?;
        let file = FileId(rustix::fs::fstat(&writer)?.st_ino);
        poller.watch_for_end(&writer, Token::File(file))?;
        self.0.insert(file, store.keep(writer));
        Ok((file, reader))
    }

    /// Zero if it is not known.
    pub fn event_capacity(&self, file: FileId) -> usize {
        let size = |it: &Stored| it.with(WRITING, |it| Ok(fcntl_getpipe_size(it)?)).ok();
        self.0.get(&file).and_then(size).map_or(0, file_pipe::event_capacity)
    }

    pub fn remove(&mut self, file: FileId) {
        self.0.remove(&file);
    }

    pub fn write(&self, file: FileId, record: &FileRecord, notice_seq: u64) -> io::Result<()> {
        let Some(writer) = self.0.get(&file) else { return Ok(()) };
        let written = writer.with(WRITING, |writer| {
            // The poller reports a file that was closed, and a pipe that is full of fetches needs no more.
            let _ = file_pipe::write(writer, record, notice_seq);
            Ok(())
        });
        unless_closed(written)
    }

    /// Keeping a reading end would hide the program's last close, so one is opened just for this.
    pub fn clear(&self, file: FileId) -> io::Result<()> {
        let Some(writer) = self.0.get(&file) else { return Ok(()) };
        unless_closed(writer.with(WRITING, |writer| {
            if rustix::io::ioctl_fionread(writer)? == 0 {
                return Ok(());
            }
            let path = format!("/proc/self/fd/{}", writer.as_raw_fd());
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            Ok(file_pipe::discard(rustix::fs::open(path, flags, Mode::empty())?)?)
        }))
    }
}

/// A pipe that has no reader may refuse to be opened for writing.
fn unless_closed(outcome: io::Result<()>) -> io::Result<()> {
    let is_closed =
        |error| rustix::io::Errno::from_io_error(error) == Some(rustix::io::Errno::NXIO);
    if outcome.as_ref().is_err_and(is_closed) { Ok(()) } else { outcome }
}
