//! Wakes a process that sleeps, and costs nothing when it does not.
//!
//! The owner publishes its [`Attention`] and then looks at its rings. A sender publishes a record and then looks at
//! the attention. With a [`barrier`] between the two steps on each side, one of them always sees the other.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use rustix::event::EventfdFlags;

use crate::shared::SharedMemory;

const SIZE: usize = 4096;
const ATTENTION_AT: usize = 0;
const MAIL_AT: usize = 8;
const CPU_AT: usize = 16;

/// How soon the owner will look at its rings without being woken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Attention {
    /// Never.
    Asleep = 0,
    /// Its program is polling. Should that stop, a timer notices within a few milliseconds.
    Polling = 1,
    /// Before it sleeps again.
    Awake = 2,
}

/// Orders this thread's earlier stores before its later loads.
#[inline]
pub fn barrier() {
    fence(SeqCst);
}

/// One process's doorbell, as held by its owner or by a peer.
#[derive(Debug)]
pub struct Doorbell {
    page: SharedMemory<SIZE>,
    event: OwnedFd,
}

/// One stretch of an owner's attention. Ringing once for each stretch of sleep is enough.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stretch(u64);

impl Stretch {
    #[inline]
    pub fn attention(self) -> Attention {
        match self.0 & 3 {
            1 => Attention::Polling,
            2 => Attention::Awake,
            _ => Attention::Asleep,
        }
    }
}

impl Doorbell {
    /// A new doorbell, and the descriptors that [`Self::open`] takes.
    pub fn create() -> io::Result<(Self, [OwnedFd; 2])> {
        let (page, file) = SharedMemory::create("softib-doorbell")?;
        let event = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let descriptors = [file, event.try_clone()?];
        Ok((Self { page, event }, descriptors))
    }

    pub fn open([file, event]: [OwnedFd; 2]) -> io::Result<Self> {
        Ok(Self { page: SharedMemory::open(file)?, event })
    }

    #[inline]
    pub fn stretch(&self) -> Stretch {
        Stretch(self.page.word(ATTENTION_AT).load(Relaxed))
    }

    /// Begins a new stretch. The owner must look at its rings once more afterwards.
    pub fn announce(&self, attention: Attention) {
        let word = (self.stretch().0 | 3).wrapping_add(1) | attention as u64;
        self.page.word(ATTENTION_AT).store(word, Relaxed);
        barrier();
    }

    /// Makes the descriptor readable.
    pub fn ring(&self) {
        // Only a counter that is already huge refuses, and that is readable.
        let _ = rustix::io::write(&self.event, &1u64.to_ne_bytes());
    }

    /// Makes the descriptor unreadable.
    pub fn silence(&self) {
        let _ = rustix::io::read(&self.event, &mut [0; 8]);
    }

    /// Changes whenever a message for the owner is put on its socket, which spares it a system call to find out.
    #[inline]
    pub fn mail(&self) -> u64 {
        self.page.word(MAIL_AT).load(Acquire)
    }

    pub fn flag_mail(&self) {
        self.page.word(MAIL_AT).fetch_add(1, Release);
    }

    /// The CPU on which the owner last polled.
    #[inline]
    pub fn cpu(&self) -> Option<usize> {
        (self.page.word(CPU_AT).load(Relaxed) as usize).checked_sub(1)
    }

    #[inline]
    pub fn set_cpu(&self, cpu: usize) {
        if self.cpu() != Some(cpu) {
            self.page.word(CPU_AT).store(cpu as u64 + 1, Relaxed);
        }
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}
