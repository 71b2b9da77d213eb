//! Wakes a process that sleeps, and costs nothing when it does not.
//!
//! The owner publishes its [`Attention`] and then looks at its rings. A sender publishes a record and then looks at
//! the attention. With a [`barrier`] between the two steps on each side, one of them always sees the other.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::event::EventfdFlags;

use crate::shared::SharedMemory;
pub use crate::shared::barrier;

const SIZE: usize = 4096;
const ATTENTION_AT: usize = 0;
const MAIL_AT: usize = 8;
const CPU_AT: usize = 16;
const CLAIMED_AT: usize = 120;
const LIFELINE_AT: usize = 128;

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

/// A robust mutex, which the kernel releases before its holder's process dies or calls `exec`.
impl Doorbell {
    fn lifeline(&self) -> *mut libc::pthread_mutex_t {
        self.page.word(LIFELINE_AT).as_ptr().cast()
    }

    /// Makes [`Self::is_alive`] true while `run` runs. Only the owner calls this, and only once.
    pub fn while_alive(&self, run: impl FnOnce()) {
        assert_eq!(self.page.word(CLAIMED_AT).fetch_add(1, Relaxed), 0, "a doorbell has one life");
        let mut attributes = std::mem::MaybeUninit::uninit();
        // SAFETY: the page has room for a mutex, which we alone have claimed. Peers only read its first word.
        unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setpshared(
                attributes.as_mut_ptr(),
                libc::PTHREAD_PROCESS_SHARED,
            );
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(self.lifeline(), attributes.as_ptr());
            libc::pthread_mutex_lock(self.lifeline());
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
        // SAFETY: this thread locked it above.
        unsafe { libc::pthread_mutex_unlock(self.lifeline()) };
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }

    /// Whether the owner's process ID still stands for the owner's memory.
    pub fn is_alive(&self) -> bool {
        // The C library keeps the futex, which holds the owner's thread ID, at the start of a mutex.
        let [futex, _]: [u32; 2] = zerocopy::transmute!(self.page.word(LIFELINE_AT).load(Acquire));
        futex & libc::FUTEX_TID_MASK != 0 && futex & libc::FUTEX_OWNER_DIED == 0
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}
