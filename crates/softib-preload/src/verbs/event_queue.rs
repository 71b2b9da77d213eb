//! A queue of events behind a pollable descriptor, and the count of those not yet acknowledged.

use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::OFlags;
use rustix::io::ReadWriteFlags;
use softib_core::errno::Errno;
use softib_fabric::activity::Wait;
use softib_fabric::program::Event;
use softib_os::thread::holding;

use super::lock;
use crate::runtime::errno::errno;
use crate::runtime::guard::{Result, contained, interruptible, require};
use crate::runtime::process::{self, Process};

unsafe extern "C-unwind" {
    /// A cancellation point that honours `O_NONBLOCK` and `SA_RESTART`.
    fn read(fd: c_int, buffer: *mut c_void, length: usize) -> isize;
}

/// An object's events that the program has taken, less those that it has acknowledged.
#[derive(Default)]
pub struct Unacknowledged {
    count: Mutex<i32>,
    is_zero: Condvar,
}

impl Unacknowledged {
    fn add(&self, events: i32) {
        let mut count = lock(&self.count);
        *count = count.wrapping_add(events);
        if *count == 0 {
            self.is_zero.notify_all();
        }
    }

    pub fn acknowledge(&self, events: u32) {
        self.add(events.cast_signed().wrapping_neg());
    }

    /// As libibverbs does, waits until just the events that were taken are acknowledged, so that no thread is
    /// left with a stale pointer to the destroyed `object`.
    pub fn wait(&self, process: &Process, object: &str) {
        const REPORT_AFTER: Duration = Duration::from_secs(1);
        let is_uneven = |count: &mut i32| *count != 0;
        let waited = self.is_zero.wait_timeout_while(lock(&self.count), REPORT_AFTER, is_uneven);
        let balance = *waited.unwrap_or_else(PoisonError::into_inner).0;
        if balance != 0 {
            let (object, count) = (object.into(), balance.unsigned_abs());
            process.adapter.report(match balance {
                1.. => Event::UnacknowledgedEvents { object, count },
                _ => Event::SurplusAcknowledgements { object, count },
            });
            let thread = process.adapter.begin_wait(Wait::Acknowledgements);
            interruptible(|| drop(self.is_zero.wait_while(lock(&self.count), is_uneven)));
            process.adapter.end_wait(thread);
        }
    }
}

#[derive(Clone, Copy)]
pub struct Pending {
    /// An object's address, or a port's number.
    pub element: usize,
    pub kind: u32,
    /// Null unless the event is about an object.
    unacknowledged: *const Unacknowledged,
}

/// The descriptor is a semaphore that counts the pending events.
pub struct EventQueue {
    semaphore: Arc<OwnedFd>,
    pending: Mutex<VecDeque<Pending>>,
    has_ended: AtomicBool,
    /// Odd while the descriptor is non-blocking only because we made it so.
    blocking_seq: AtomicU32,
}

impl EventQueue {
    pub fn new() -> std::io::Result<Arc<Self>> {
        Ok(Self::behind(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE)?.into()))
    }

    /// An empty queue for a forked child. As on Linux, the descriptor stays the one that its parent has.
    pub fn inherit(&self) -> Result<Arc<Self>> {
        // An eventfd is of no type of file.
        let status = rustix::fs::fstat(&self.semaphore);
        let is_open = status.is_ok_and(|status| status.st_mode & libc::S_IFMT == 0);
        require!(is_open, EBADF, "the program has closed descriptor {}", self.fd());
        Ok(Self::behind(Arc::clone(&self.semaphore)))
    }

    #[expect(
        clippy::arc_with_non_send_sync,
        reason = "C shares it between threads, which its mutex allows"
    )]
    fn behind(semaphore: Arc<OwnedFd>) -> Arc<Self> {
        let (has_ended, blocking_seq) = (false.into(), 0.into());
        Arc::new(Self { semaphore, pending: Mutex::default(), has_ended, blocking_seq })
    }

    pub fn fd(&self) -> c_int {
        self.semaphore.as_raw_fd()
    }

    /// Adds an event of a port or a device.
    pub fn push_port_event(&self, port: u8, kind: u32) {
        self.push(Pending { element: port.into(), kind, unacknowledged: std::ptr::null() });
    }

    /// Adds an event of the object at `address`.
    ///
    /// # Safety
    /// The object calls [`Self::withdraw`] before it frees `unacknowledged`.
    pub unsafe fn push_object_event(
        &self,
        address: u64,
        kind: u32,
        unacknowledged: &Unacknowledged,
    ) {
        self.push(Pending { element: address as usize, kind, unacknowledged });
    }

    fn push(&self, event: Pending) {
        lock(&self.pending).push_back(event);
        // This fails only if the program has closed the descriptor, and then nobody waits.
        let _ = rustix::io::write(&self.semaphore, &1u64.to_ne_bytes());
    }

    /// Its device has failed. As on Linux, a wait now fails once the pending events are taken.
    pub fn end(&self) {
        const FOR_EVER: u64 = 1 << 62;
        if !self.has_ended.swap(true, Ordering::Relaxed) {
            let _ = rustix::io::write(&self.semaphore, &FOR_EVER.to_ne_bytes());
        }
    }

    /// Waits as a read of the descriptor would. Cancellation may unwind from here.
    ///
    /// As on Linux, a call that has begun keeps the queue open while another thread destroys its owner.
    pub fn pop(self: &Arc<Self>) -> Result<Pending> {
        // SAFETY: nothing in `wait` panics.
        Ok(unsafe { holding(Arc::clone(self), |queue| queue.wait()) }?)
    }

    fn wait(&self) -> std::result::Result<Pending, Errno> {
        loop {
            let (mut count, blocking_seq) = (0u64, self.blocking_seq.load(Ordering::SeqCst));
            // SAFETY: the buffer is valid for its length.
            if unsafe { read(self.fd(), (&raw mut count).cast(), size_of::<u64>()) } < 0 {
                let may_be_ours = blocking_seq % 2 == 1
                    || blocking_seq != self.blocking_seq.load(Ordering::SeqCst);
                if errno() != Errno::EAGAIN || !may_be_ours {
                    return Err(errno());
                }
                rustix::thread::sched_yield();
                continue;
            }
            let has_ended = self.has_ended.load(Ordering::Relaxed);
            let take = || {
                if let Some(process) = process::attached().filter(|_| has_ended) {
                    // Waits until the events of the flushed work are here.
                    process.adapter.read_notices();
                }
                self.take()
            };
            match contained(take).flatten() {
                Some(event) => return Ok(event),
                None if has_ended => return Err(Errno::EIO),
                // The event's object has been destroyed since.
                None => {}
            }
        }
    }

    fn take(&self) -> Option<Pending> {
        let mut pending = lock(&self.pending);
        let event = pending.pop_front()?;
        // SAFETY: an object withdraws its events, under the lock that we hold, before it is freed.
        if let Some(unacknowledged) = unsafe { event.unacknowledged.as_ref() } {
            unacknowledged.add(1);
        }
        Some(event)
    }

    /// Drops the pending events of an object that is being destroyed.
    pub fn withdraw(&self, of: &Unacknowledged) {
        let mut pending = lock(&self.pending);
        let before = pending.len();
        pending.retain(|event| !std::ptr::eq(event.unacknowledged, of));
        for _ in pending.len()..before {
            // If a reader was faster it finds the queue empty, and waits again.
            self.decrement();
        }
    }

    /// Takes one from the semaphore, unless it is zero. The caller holds the lock.
    fn decrement(&self) {
        let (mut count, file) = ([0; 8], &self.semaphore);
        let buffers = &mut [IoSliceMut::new(&mut count)];
        let taken = rustix::io::preadv2(file, buffers, u64::MAX, ReadWriteFlags::NOWAIT);
        if matches!(taken, Ok(_) | Err(rustix::io::Errno::AGAIN)) {
            return;
        }
        // Before Linux 5.8, only the file's own flag keeps a read of an eventfd from waiting.
        let Ok(flags) = rustix::fs::fcntl_getfl(file) else { return };
        self.blocking_seq.fetch_add(1, Ordering::SeqCst);
        if rustix::fs::fcntl_setfl(file, flags | OFlags::NONBLOCK).is_ok() {
            let _ = rustix::io::read(file, &mut count);
            let _ = rustix::fs::fcntl_setfl(file, flags);
        }
        self.blocking_seq.fetch_add(1, Ordering::SeqCst);
    }
}
