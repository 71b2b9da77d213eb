//! How much of each limit of a node's devices is in use. A limit is the device's, so all its processes share it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use softib_core::device::Limits;

/// What a device has a limited amount of.
#[derive(Debug, Clone, Copy)]
pub enum Counted {
    Pd,
    Mr,
    Mw,
    Cq,
    Ah,
    Srq,
    Qp,
    /// In bytes.
    DeviceMemory,
}

/// How many counters a [`DeviceUsage`] needs for each device of its node.
pub const COUNTERS_PER_DEVICE: usize = Counted::DeviceMemory as usize + 1;

impl Counted {
    /// Its counter for the node's device with this index.
    pub fn counter(self, device: usize) -> usize {
        device * COUNTERS_PER_DEVICE + self as usize
    }

    pub fn limit(self, limits: &Limits) -> (&'static str, u64) {
        match self {
            Self::Pd => ("max_pd", limits.max_pd.into()),
            Self::Mr => ("max_mr", limits.max_mr.into()),
            Self::Mw => ("max_mw", limits.max_mw.into()),
            Self::Cq => ("max_cq", limits.max_cq.into()),
            Self::Ah => ("max_ah", limits.max_ah.into()),
            Self::Srq => ("max_srq", limits.max_srq.into()),
            Self::Qp => ("max_qp", limits.max_qp.into()),
            Self::DeviceMemory => ("max_dm_size", limits.max_dm_size),
        }
    }
}

/// One engine's access to its node's counters. What it has added must come back when its process ends.
pub trait DeviceUsage: fmt::Debug + Send {
    /// Adds to a counter, unless that would take the node's total past `limit`.
    fn add(&mut self, counter: usize, amount: u64, limit: u64) -> bool;

    fn subtract(&mut self, counter: usize, amount: u64);
}

/// The counters of engines that live in one process, as those of a simulated node do.
#[derive(Debug, Default)]
pub struct LocalUsage {
    totals: Arc<Mutex<BTreeMap<usize, u64>>>,
    own: BTreeMap<usize, u64>,
}

impl LocalUsage {
    /// Access to the same counters for one more engine.
    #[must_use]
    pub fn share(&self) -> Self {
        Self { totals: Arc::clone(&self.totals), own: BTreeMap::new() }
    }
}

impl DeviceUsage for LocalUsage {
    fn add(&mut self, counter: usize, amount: u64, limit: u64) -> bool {
        let mut totals = self.totals.lock().unwrap_or_else(PoisonError::into_inner);
        let total = totals.entry(counter).or_default();
        if amount > limit.saturating_sub(*total) {
            return false;
        }
        *total += amount;
        *self.own.entry(counter).or_default() += amount;
        true
    }

    fn subtract(&mut self, counter: usize, amount: u64) {
        let mut totals = self.totals.lock().unwrap_or_else(PoisonError::into_inner);
        for counts in [&mut *totals, &mut self.own] {
            *counts.entry(counter).or_default() -= amount;
        }
    }
}

impl Drop for LocalUsage {
    fn drop(&mut self) {
        for (counter, amount) in self.own.clone() {
            self.subtract(counter, amount);
        }
    }
}
