//! A ticket lock, which serves threads in the order in which they came.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};

/// In a kernel a command takes effect almost as it is called. Ours first waits for the connection to
/// the fabric, and a plain lock would let later ones overtake it: a thread that has just seen an event
/// with `poll` would then lose it to another's `rdma_destroy_id`, and wait for ever.
///
/// Strict turns cost a switch of threads each, so only calls that take or withdraw events need a ticket.
#[derive(Default)]
pub struct TicketLock {
    next: AtomicU64,
    serving: Mutex<u64>,
    advanced: Condvar,
}

pub struct TicketGuard<'a>(&'a TicketLock);

impl TicketLock {
    pub fn lock(&self) -> TicketGuard<'_> {
        let ticket = self.next.fetch_add(1, Ordering::Relaxed);
        let serving = self.serving.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.advanced.wait_while(serving, |serving| *serving != ticket));
        TicketGuard(self)
    }
}

impl Drop for TicketGuard<'_> {
    fn drop(&mut self) {
        let mut serving = self.0.serving.lock().unwrap_or_else(PoisonError::into_inner);
        *serving += 1;
        let is_awaited = self.0.next.load(Ordering::Relaxed) != *serving;
        drop(serving);
        if is_awaited {
            self.0.advanced.notify_all();
        }
    }
}
