//! Wakes a process that sleeps, and costs nothing when it does not: an eventfd, and a page for [`crate::wake`].

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use std::time::Duration;

use softib_core::id::FileId;

use crate::sys::{ReadOnlyMemory, SharedMemory, eventfd, liveness_mutex};
use crate::takeover::TakeoverWords;
use crate::wake::{self, WakeEpoch, WakeState};

const SIZE: usize = 4096;
const WAKE_AT: usize = 0;
const NOTICE_SEQ_AT: usize = 8;
const CPU_AT: usize = 16;
// From 24 on, the page is that of `takeover`, but for the mutex.
const LIVENESS_MUTEX_AT: usize = 120;
const MASKED_FILE_AT: usize = 256;

/// A doorbell as its owner and the fabric hold it.
#[derive(Debug)]
pub struct Doorbell {
    page: SharedMemory<SIZE>,
    event: Arc<OwnedFd>,
}

impl Doorbell {
    /// A new doorbell, and the descriptors that open it.
    pub fn create() -> io::Result<(Self, [OwnedFd; 2])> {
        let (page, file) = SharedMemory::create("softib-doorbell")?;
        let event = eventfd::create()?;
        let descriptors = [file, event.try_clone()?];
        Ok((Self { page, event: event.into() }, descriptors))
    }

    pub fn open([file, event]: [OwnedFd; 2]) -> io::Result<Self> {
        Ok(Self { page: SharedMemory::open(file)?, event: event.into() })
    }

    /// The same doorbell as its peers hold it, from the file of its page. That takes no further descriptor.
    pub fn open_as_peer(&self, file: OwnedFd) -> io::Result<PeerDoorbell> {
        let event = Arc::clone(&self.event);
        Ok(PeerDoorbell { page: ReadOnlyMemory::open(file)?, event, rung: None })
    }

    #[inline]
    pub fn state(&self) -> WakeState {
        WakeEpoch(self.page.word(WAKE_AT).load(Relaxed)).state()
    }

    /// The owner must look at its rings once more afterwards.
    pub fn announce(&self, state: WakeState) {
        let was_napping = self.is_napping();
        wake::announce(self.page.word(WAKE_AT), state);
        if was_napping {
            self.page.wake(WAKE_AT);
        }
    }

    #[inline]
    pub fn is_napping(&self) -> bool {
        WakeEpoch(self.page.word(WAKE_AT).load(Relaxed)).is_napping()
    }

    /// Says that a polling thread is about to [nap](Self::nap). It must look at its rings once more first.
    pub fn announce_nap(&self) -> WakeEpoch {
        wake::announce_nap(self.page.word(WAKE_AT))
    }

    /// A peer cannot change the word, so a record that comes just before the sleep begins may wait for all of `limit`.
    pub fn nap(&self, epoch: WakeEpoch, limit: Duration) {
        self.page.wait(WAKE_AT, epoch.0, limit);
    }

    /// Goes back to polling, unless the state has been changed meanwhile.
    pub fn end_nap(&self, epoch: WakeEpoch) {
        if self.page.word(WAKE_AT).load(Relaxed) == epoch.0 {
            wake::announce(self.page.word(WAKE_AT), WakeState::Polling);
        }
    }

    /// Makes the descriptor readable.
    pub fn ring(&self) {
        eventfd::set(&self.event);
    }

    /// Makes the descriptor unreadable, and says whether it had been rung.
    pub fn clear(&self) -> bool {
        eventfd::clear(&self.event)
    }

    /// Changes whenever a notice for the owner is put on its socket, which spares it a system call to find out.
    #[inline]
    pub fn notice_seq(&self) -> u64 {
        self.page.word(NOTICE_SEQ_AT).load(Acquire)
    }

    pub fn advance_notice_seq(&self) {
        self.page.word(NOTICE_SEQ_AT).fetch_add(1, Release);
    }

    #[inline(always)]
    pub fn takeover_words(&self) -> TakeoverWords<'_> {
        TakeoverWords(&self.page)
    }

    /// The owner says this before it empties a file's pipe and destroys an rdma_cm ID. The fabric then leaves the pipe
    /// empty until that is done.
    ///
    /// A kernel withdraws the ID's events before any other thread can run. Our caller sleeps meanwhile, and a thread
    /// that saw such an event with `poll` would wait for ever to get it.
    pub fn mask_events(&self, file: FileId) {
        self.page.word(MASKED_FILE_AT).store(file.0, Release);
    }

    pub fn are_events_masked(&self, file: FileId) -> bool {
        self.page.word(MASKED_FILE_AT).load(Acquire) == file.0
    }

    pub fn unmask_events(&self, file: FileId) {
        if self.are_events_masked(file) {
            self.page.word(MASKED_FILE_AT).store(0, Release);
        }
    }

    /// Says on which CPU the owner polls.
    #[inline]
    pub fn set_cpu(&self, cpu: usize) {
        let (word, value) = (self.page.word(CPU_AT), cpu as u64 + 1);
        if word.load(Relaxed) != value {
            word.store(value, Relaxed);
        }
    }

    /// Makes [`PeerDoorbell::is_alive`] true while `run` runs. Only the owner calls this, and only once.
    pub fn while_alive(&self, run: impl FnOnce()) {
        liveness_mutex::hold(&self.page, LIVENESS_MUTEX_AT, run);
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

/// The doorbell at a ring's far end. Its page is mapped read-only, so no stray write of ours can reach its owner.
#[derive(Debug)]
pub struct PeerDoorbell {
    page: ReadOnlyMemory<SIZE>,
    event: Arc<OwnedFd>,
    rung: Option<WakeEpoch>,
}

impl PeerDoorbell {
    pub fn open([file, event]: [OwnedFd; 2]) -> io::Result<Self> {
        Ok(Self { page: ReadOnlyMemory::open(file)?, event: event.into(), rung: None })
    }

    #[inline]
    pub fn state(&self) -> WakeState {
        WakeEpoch(self.page.load(WAKE_AT)).state()
    }

    /// Rings if the owner sleeps, once for each sleep. A barrier must lie between this and the record that it is to see.
    #[inline(always)]
    pub fn wake(&mut self) -> WakeState {
        let epoch = WakeEpoch(self.page.load(WAKE_AT));
        if epoch.needs_waking() && self.rung != Some(epoch) {
            self.wake_sleeper(epoch);
        }
        epoch.state()
    }

    #[inline(never)]
    fn wake_sleeper(&mut self, epoch: WakeEpoch) {
        self.rung = Some(epoch);
        if epoch.is_napping() { self.page.wake(WAKE_AT) } else { self.ring() }
    }

    #[inline]
    pub fn needs_waking(&self) -> bool {
        WakeEpoch(self.page.load(WAKE_AT)).needs_waking()
    }

    pub fn ring(&self) {
        eventfd::set(&self.event);
    }

    /// The CPU on which the owner last polled.
    #[inline]
    pub fn cpu(&self) -> Option<usize> {
        (self.page.load(CPU_AT) as usize).checked_sub(1)
    }

    /// Whether the owner's process ID still stands for the owner's memory.
    pub fn is_alive(&self) -> bool {
        liveness_mutex::is_held(&self.page, LIVENESS_MUTEX_AT)
    }
}
