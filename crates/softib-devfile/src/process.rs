//! What the device files need of the process that uses them.

use std::os::fd::{BorrowedFd, OwnedFd};

use softib_core::device::Node;
use softib_core::errno::Errno;
use softib_core::id::FileId;
use softib_core::verb::Verb;
use softib_fabric::fabric::{FileKind, Reply, Request};
use softib_ipc::lock::Lock;

use crate::accepted_sends::AcceptedSends;
use crate::channel_cache::ChannelCache;
use crate::file::ScratchPipe;
use crate::id_cache::IdCache;
use crate::ticket_lock::TicketLock;

/// The caller of a device file: its connection to the fabric, its descriptors and its memory.
pub trait Process {
    fn state(&self) -> &State;

    fn node(&self) -> Node;

    /// Has the fabric open a file, and returns the reading end of its pipe.
    fn open_file(&self, kind: FileKind) -> Result<OwnedFd, Errno>;

    fn request(&self, request: Request) -> Result<Reply, Errno>;

    /// Makes a request without waiting for its answer.
    fn tell(&self, request: Request);

    /// The same, but no call that any process makes later overtakes it.
    fn post(&self, request: Request) -> Result<(), Errno>;

    /// Changes with each notice from the fabric, which voids what was cached of rdma_cm IDs.
    fn notice_seq(&self) -> u64;

    /// Has the fabric leave this file's pipe empty until it has destroyed an ID.
    fn mask_events(&self, file: FileId);

    /// Fails if a fault rule says that this call of `verb` must.
    fn check_verb(&self, verb: Verb) -> Result<(), Errno>;

    /// Takes in the packets that have reached the process's adapter.
    fn catch_up(&self);

    /// The emulated file that this descriptor is, if it is one.
    fn file_id(&self, fd: i32) -> Option<FileId>;

    /// Marks a new file as this process's own, for as long as it is open.
    fn claim(&self, pipe: BorrowedFd<'_>) -> Result<(), Errno>;

    /// False for a file that another process opened, such as its parent.
    fn has_claimed(&self, pipe: BorrowedFd<'_>) -> bool;

    /// The name of the network interface with this index, as the process sees it.
    fn interface_name(&self, index: u32) -> Option<String>;

    /// Reads memory that the call's arguments point to, as the kernel's `copy_from_user` does.
    fn copy_in(&self, address: u64, to: &mut [u8]) -> Result<(), Errno>;

    /// Writes such memory, as `copy_to_user` does.
    fn copy_out(&self, address: u64, bytes: &[u8]) -> Result<(), Errno>;
}

/// What the device files keep in each process. A forked child needs its own.
#[derive(Default)]
pub struct State {
    pub scratch_pipe: ScratchPipe,
    pub(crate) umad_sends: AcceptedSends,
    /// Held while a channel's events are masked, since only one can be. Taken before `events`.
    pub(crate) masking: Lock<()>,
    /// Taken before `commands`.
    pub(crate) events: TicketLock,
    /// Held throughout an rdma_cm command, so that the caches and the fabric see the same order.
    pub(crate) commands: Lock<()>,
    pub(crate) cm_channels: ChannelCache,
    pub(crate) cm_ids: IdCache,
}
