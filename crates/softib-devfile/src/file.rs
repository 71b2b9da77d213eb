//! An open device file.
//!
//! Each is the reading end of a pipe. The fabric holds the other end, sees the last close, and keeps
//! ours readable exactly while the file has something to read. The pipe's inode number names the
//! file and its mode tells its kind, so `dup`, `fork`, `poll` and `close` need no hooks.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use rustix::fs::{Mode, OFlags};
use rustix::pipe::PipeFlags;
use softib_core::errno::Errno;
use softib_core::id::FileId;
use softib_ipc::file_pipe::{self, EVENTS_MASKED, errno};
use softib_ipc::sysfs::DeviceFile;

/// The modes that mark our pipes. No other pipe has the sticky bit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Kind {
    RdmaCm = 0o1601,
    Umad,
    /// A umad file whose headers have grown by the P_Key index.
    UmadWithPKeyIndex,
    Issm,
}

impl Kind {
    fn of(mode: u32) -> Option<Self> {
        [Self::RdmaCm, Self::Umad, Self::UmadWithPKeyIndex, Self::Issm]
            .into_iter()
            .find(|kind| mode & !EVENTS_MASKED == libc::S_IFIFO | *kind as u32)
    }

    /// Makes a pipe a file of this kind, for every descriptor and process that has it open.
    pub fn mark(self, pipe: impl AsFd) -> Result<(), Errno> {
        rustix::fs::fchmod(pipe, Mode::from_raw_mode(self as u32)).map_err(errno)
    }
}

/// The file that a pipe with this `st_mode` stands for. The mode does not tell ports apart, so it is the first's.
pub fn device_file(mode: u32) -> Option<DeviceFile> {
    Some(match Kind::of(mode)? {
        Kind::RdmaCm => DeviceFile::RdmaCm,
        Kind::Umad | Kind::UmadWithPKeyIndex => DeviceFile::Umad(0),
        Kind::Issm => DeviceFile::Issm(0),
    })
}

#[derive(Debug, Clone, Copy)]
pub struct File<'fd> {
    pub id: FileId,
    pub pipe: BorrowedFd<'fd>,
    pub(crate) kind: Kind,
}

impl<'fd> File<'fd> {
    /// The emulated file that `pipe` is, if it is one.
    #[inline]
    pub fn of(pipe: BorrowedFd<'fd>) -> Option<Self> {
        let status = rustix::fs::fstat(pipe).ok()?;
        Kind::of(status.st_mode).map(|kind| Self { id: FileId(status.st_ino), pipe, kind })
    }

    pub fn is_rdma_cm(self) -> bool {
        self.kind == Kind::RdmaCm
    }

    /// Whether another thread has closed the descriptor during this call.
    pub fn is_closed(self) -> bool {
        Self::of(self.pipe).is_none_or(|file| file.id != self.id)
    }

    /// Makes the file unreadable until the fabric has destroyed an ID. [`EVENTS_MASKED`] says why.
    pub(crate) fn mask_events(self) -> Result<(), Errno> {
        let mode = Mode::from_raw_mode(self.kind as u32 | EVENTS_MASKED);
        rustix::fs::fchmod(self.pipe, mode).map_err(errno)?;
        file_pipe::discard(self.pipe)
    }
}

/// Takes the bytes that `tee` copies from a file's pipe. It is made when first needed.
#[derive(Default)]
pub struct ScratchPipe(OnceLock<(OwnedFd, OwnedFd)>);

impl ScratchPipe {
    pub fn sink(&self) -> Result<BorrowedFd<'_>, Errno> {
        if let Some((_, sink)) = self.0.get() {
            return Ok(sink.as_fd());
        }
        let ends = rustix::pipe::pipe_with(PipeFlags::CLOEXEC).map_err(errno)?;
        rustix::fs::fcntl_setfl(&ends.0, OFlags::NONBLOCK).map_err(errno)?;
        Ok(self.0.get_or_init(|| ends).1.as_fd())
    }

    pub fn drain(&self) {
        if let Some((drain, _)) = self.0.get() {
            // Another thread may have emptied it already.
            let _ = rustix::io::read(drain, &mut [0; 64]);
        }
    }
}
