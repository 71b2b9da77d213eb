//! The descriptors that stand for open device files.
//!
//! A program holds the reading end of a pipe, so `dup`, `fork`, `poll` and `close` work without our help. The pipe
//! holds one byte exactly while the file has something to read.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustc_hash::FxHashMap;
use rustix::fs::{Mode, OFlags};
use rustix::pipe::PipeFlags;
use softib_proto::fabric::FileId;

use super::poller::{Poller, Token};

#[derive(Debug, Default)]
pub(super) struct Files(FxHashMap<FileId, Pipe>);

#[derive(Debug)]
struct Pipe {
    writer: OwnedFd,
    readable: bool,
}

impl Files {
    /// A new file and the program's end of it. The poller reports it once every copy of that end is closed.
    pub fn open(&mut self, poller: &Poller) -> io::Result<(FileId, OwnedFd)> {
        let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        let file = FileId(rustix::fs::fstat(&writer)?.st_ino);
        poller.watch(&writer, Token::File(file))?;
        self.0.insert(file, Pipe { writer, readable: false });
        Ok((file, reader))
    }

    pub fn remove(&mut self, file: FileId) {
        self.0.remove(&file);
    }

    pub fn set_readable(&mut self, file: FileId, readable: bool) {
        let Some(pipe) = self.0.get_mut(&file).filter(|pipe| pipe.readable != readable) else {
            return;
        };
        let changed =
            if readable { rustix::io::write(&pipe.writer, &[1]) } else { pipe.take_back() };
        if matches!(changed, Ok(_) | Err(rustix::io::Errno::AGAIN)) {
            pipe.readable = readable;
        }
    }
}

impl Pipe {
    /// Keeping a reading end would hide the program's last close, so one is opened just for this.
    fn take_back(&self) -> rustix::io::Result<usize> {
        let path = format!("/proc/self/fd/{}", self.writer.as_raw_fd());
        let reader = rustix::fs::open(
            path,
            OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        rustix::io::read(reader, &mut [0])
    }
}
