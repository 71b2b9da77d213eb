//! The program that calls the device files, on whichever host acts next.

use std::cell::RefCell;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::LazyLock;

use softib_core::device::Node;
use softib_core::errno::Errno;
use softib_core::id::FileId;
use softib_core::verb::Verb;
use softib_devfile::{File, Process, State};
use softib_fabric::fabric::{Answer, FileKind, Request};
use softib_ipc::sysfs::DeviceFile;

use crate::kernel;

/// Where a program's memory starts.
pub const ADDRESS: u64 = 0x1000;

/// A program during one call.
#[derive(Default)]
pub struct Program {
    /// What the call's pointers may point to. Any access outside it is a fault of ours.
    memory: RefCell<Vec<u8>>,
}

/// Opens a file for the host that acts next. It lasts until it is closed, or the next boot.
pub fn open(name: DeviceFile) -> Option<RawFd> {
    let reader = softib_devfile::open(&Program::default(), name, libc::O_NONBLOCK).ok()?;
    Some(kernel::with(|kernel| kernel.keep_reader(reader)))
}

/// Makes a call on a file, unless it was closed.
pub fn call<R>(
    fd: RawFd,
    memory: Vec<u8>,
    call: impl FnOnce(&Program, File<'_>) -> R,
) -> Option<R> {
    let reader = kernel::with(|kernel| kernel.reader(fd))?;
    Some(call(&Program { memory: memory.into() }, File::of(reader.as_fd())?))
}

impl Process for Program {
    fn state(&self) -> &State {
        static STATE: LazyLock<State> = LazyLock::new(State::default);
        &STATE
    }

    fn node(&self) -> Node {
        kernel::with(|kernel| kernel.node())
    }

    fn open_file(&self, kind: FileKind) -> Result<OwnedFd, Errno> {
        kernel::with(|kernel| kernel.open_file(kind)).map(|(reader, _)| reader)
    }

    fn request(&self, request: Request) -> Answer {
        kernel::with(|kernel| kernel.request(request))
    }

    fn tell(&self, request: Request) {
        let was_promised = matches!(request, Request::RdmaCm(..) | Request::PromisedRdmaCm(..));
        let answer = self.request(request);
        // `ENODEV` is for a program that a crash has killed.
        assert!(!was_promised || matches!(answer, Ok(_) | Err(Errno::ENODEV)), "{answer:?}");
    }

    fn post(&self, request: Request) -> Result<(), Errno> {
        self.tell(request);
        Ok(())
    }

    fn notice_seq(&self) -> u64 {
        kernel::with(|kernel| kernel.news[kernel.host as usize])
    }

    /// The scripts set no `fail` rule.
    fn check_verb(&self, _: Verb) -> Result<(), Errno> {
        Ok(())
    }

    fn catch_up(&self) {}

    /// The scripts have one thread.
    fn mask_events(&self, _: FileId) {}

    fn file_id(&self, fd: RawFd) -> Option<FileId> {
        call(fd, Vec::new(), |_, file| file.id)
    }

    fn claim(&self, _: BorrowedFd<'_>) -> Result<(), Errno> {
        Ok(())
    }

    /// No script forks.
    fn has_claimed(&self, _: BorrowedFd<'_>) -> bool {
        true
    }

    fn interface_name(&self, index: u32) -> Option<String> {
        Some((*["lo", "ib0", "eth0"].get(index.checked_sub(1)? as usize)?).to_owned())
    }

    fn copy_in(&self, address: u64, to: &mut [u8]) -> Result<(), Errno> {
        to.copy_from_slice(&self.memory.borrow()[(address - ADDRESS) as usize..][..to.len()]);
        Ok(())
    }

    fn copy_out(&self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        let memory = &mut self.memory.borrow_mut()[(address - ADDRESS) as usize..];
        memory[..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }
}
