//! What else the borrowed modules need, from their crates and from the kernel.

/// An eventfd is one word of [`crate::shared`] memory.
pub mod event {
    use std::cell::RefCell;
    use std::ops::BitOr;
    use std::os::fd::{AsFd, OwnedFd};
    use std::sync::atomic::Ordering::AcqRel;

    use crate::shared::SharedMemory;

    pub struct EventfdFlags;

    impl EventfdFlags {
        pub const CLOEXEC: Self = Self;
        pub const NONBLOCK: Self = Self;
    }

    impl BitOr for EventfdFlags {
        type Output = Self;

        fn bitor(self, _: Self) -> Self {
            self
        }
    }

    thread_local!(static COUNTERS: RefCell<Vec<SharedMemory<8>>> = RefCell::default());

    pub fn eventfd(_: u32, _: EventfdFlags) -> std::io::Result<OwnedFd> {
        let (counter, file) = SharedMemory::create("event")?;
        COUNTERS.with_borrow_mut(|all| all.push(counter));
        Ok(file)
    }

    /// Closes them all.
    pub fn reset() {
        COUNTERS.take();
    }

    /// Makes it readable or not, and says whether it was.
    pub fn replace(event: impl AsFd, is_readable: bool) -> bool {
        let counter = SharedMemory::<8>::open(event).unwrap();
        counter.word(0).atomic.swap(is_readable.into(), AcqRel) != 0
    }
}

pub mod io {
    use std::os::fd::OwnedFd;

    pub fn write(event: &OwnedFd, _: &[u8]) -> bool {
        super::event::replace(event, true)
    }

    pub fn read(event: &OwnedFd, _: &mut [u8]) -> bool {
        super::event::replace(event, false)
    }
}

pub mod cpu {
    pub fn prepare_to_read<T>(_: T) {}

    pub fn prepare_to_write<T>(_: T) {}

    pub use std::ptr::copy_nonoverlapping as copy_for_another_core;
}

pub mod placement {
    pub const SIZE: usize = 0;
}

pub mod protocol {
    #[derive(Debug)]
    pub enum Peer {
        Fabric,
    }

    pub fn invalid(cause: impl ToString) -> std::io::Error {
        std::io::Error::other(cause.to_string())
    }
}
