//! An open device file.
//!
//! Each is the reading end of a pipe. The fabric holds the other end, sees the last close, and keeps
//! ours readable exactly while the file has something to read. The pipe's inode number names the
//! file and its `SIGIO` setting tells its kind, so `dup`, `fork`, `poll` and `close` need no hooks.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::OFlags;
use rustix::pipe::PipeFlags;
use softib_core::errno::Errno;
use softib_core::id::FileId;
use softib_ipc::file_pipe::errno;
use softib_ipc::sysfs::DeviceFile;
use softib_os::sigio;

/// The signals for `F_SETSIG` that mark our pipes. No program picks one for a pipe, and each is ignored by default.
///
/// A mode would cost a call less, but gVisor and other users cannot set one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
pub(crate) enum Kind {
    RdmaCm = libc::SIGCHLD,
    Umad = libc::SIGCONT,
    /// A umad file whose headers have grown by the P_Key index.
    UmadWithPKeyIndex = libc::SIGWINCH,
    Issm = libc::SIGURG,
}

impl Kind {
    #[inline]
    fn of(pipe: BorrowedFd<'_>) -> Option<Self> {
        let signal = sigio::signal(pipe);
        [Self::RdmaCm, Self::Umad, Self::UmadWithPKeyIndex, Self::Issm]
            .into_iter()
            .find(|&kind| kind as i32 == signal)
    }

    /// Makes a pipe a file of this kind, for every descriptor and process that has it open.
    pub fn mark(self, pipe: impl AsFd) -> Result<(), Errno> {
        Ok(sigio::set_signal(pipe.as_fd(), self as i32)?)
    }
}

/// Recent rdma_cm files, each a descriptor above an inode number. Knowing one again takes one system call and not two.
static CHANNELS: [AtomicU64; 16] = [const { AtomicU64::new(0) }; _];

fn is_pipe(mode: u32) -> bool {
    mode & libc::S_IFMT == libc::S_IFIFO
}

fn id_of(pipe: BorrowedFd<'_>) -> Option<FileId> {
    let status = rustix::fs::fstat(pipe).ok()?;
    is_pipe(status.st_mode).then_some(FileId(status.st_ino))
}

/// The file that a descriptor with this `st_mode` stands for. The mark does not tell ports apart, so it is the first's.
pub fn device_file(descriptor: BorrowedFd<'_>, mode: u32) -> Option<DeviceFile> {
    Some(match is_pipe(mode).then(|| Kind::of(descriptor))?? {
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
        let number = u64::from(pipe.as_raw_fd().cast_unsigned());
        let (slot, tag) = (&CHANNELS[number as usize % CHANNELS.len()], number << 32);
        let known = slot.load(Relaxed);
        if known != 0 && known >> 32 == number {
            if id_of(pipe) == Some(FileId(known ^ tag)) {
                return Some(Self { id: FileId(known ^ tag), pipe, kind: Kind::RdmaCm });
            }
            slot.store(0, Relaxed);
        }
        let file = Self { kind: Kind::of(pipe)?, id: id_of(pipe)?, pipe };
        if file.is_rdma_cm() && file.id.0 >> 32 == 0 {
            slot.store(tag | file.id.0, Relaxed);
        }
        Some(file)
    }

    pub fn is_rdma_cm(self) -> bool {
        self.kind == Kind::RdmaCm
    }

    /// Whether another thread has closed the descriptor during this call.
    pub fn is_closed(self) -> bool {
        id_of(self.pipe) != Some(self.id)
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
