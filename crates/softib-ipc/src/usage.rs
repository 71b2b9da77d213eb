//! How much of each limit of a node's devices is in use.
//!
//! The counts are in shared memory, so that making an object costs no call to the fabric. Each adapter also counts its
//! own share, which the fabric takes off the node's totals when the adapter ends.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use softib_os::shared::SharedMemory;
use softib_transport::COUNTERS_PER_DEVICE;

/// A device's index on its node fits a byte.
const SIZE: usize = (COUNTERS_PER_DEVICE * size_of::<u64>()) << u8::BITS;

#[derive(Debug)]
pub struct Counts(SharedMemory<SIZE>);

impl Counts {
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        SharedMemory::create("softib-usage").map(|(memory, file)| (Self(memory), file))
    }

    pub fn open(file: impl AsFd) -> io::Result<Self> {
        SharedMemory::open(file).map(Self)
    }

    /// Adds to a counter, unless that would take it past `limit`.
    pub fn add(&self, counter: usize, amount: u64, limit: u64) -> bool {
        let add = |count: u64| count.checked_add(amount).filter(|&sum| sum <= limit);
        self.counter(counter).fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    /// Stops at zero, since any process of the node may have written the counter.
    pub fn subtract(&self, counter: usize, amount: u64) {
        let subtract = |count: u64| Some(count.saturating_sub(amount));
        let _ = self.counter(counter).fetch_update(Relaxed, Relaxed, subtract);
    }

    pub fn get(&self, counter: usize) -> u64 {
        self.counter(counter).load(Relaxed)
    }

    /// Takes off an adapter's share of the first `devices` devices, and empties that share.
    pub fn subtract_all(&self, share: &Self, devices: usize) {
        for counter in 0..devices * COUNTERS_PER_DEVICE {
            self.subtract(counter, share.counter(counter).swap(0, Relaxed));
        }
    }

    fn counter(&self, counter: usize) -> &AtomicU64 {
        self.0.word(counter * size_of::<u64>())
    }
}
