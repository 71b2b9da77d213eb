//! Traffic over time, in a fixed number of buckets that widen as the capture goes on.

use std::time::Duration;

const BUCKETS: usize = 240;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Bucket {
    pub packets: u64,
    pub bytes: u64,
    /// Packets that are part of a finding.
    pub troubles: u64,
}

impl std::ops::AddAssign for Bucket {
    fn add_assign(&mut self, other: Self) {
        self.packets += other.packets;
        self.bytes += other.bytes;
        self.troubles += other.troubles;
    }
}

#[derive(Default)]
pub(super) struct Timeline {
    pub buckets: Vec<Bucket>,
    /// Each bucket lasts 2 to this power microseconds.
    doublings: u32,
}

impl Timeline {
    pub fn add(&mut self, time: Duration, traffic: Bucket) {
        let micros = u64::try_from(time.as_micros()).unwrap_or(u64::MAX);
        while micros >> self.doublings >= BUCKETS as u64 {
            self.doublings += 1;
            for index in 1..self.buckets.len() {
                let bucket = std::mem::take(&mut self.buckets[index]);
                self.buckets[index / 2] += bucket;
            }
            self.buckets.truncate(self.buckets.len().div_ceil(2));
        }
        let index = (micros >> self.doublings) as usize;
        if index >= self.buckets.len() {
            self.buckets.resize(index + 1, Bucket::default());
        }
        self.buckets[index] += traffic;
    }

    pub fn bucket_time(&self) -> Duration {
        Duration::from_micros(1 << self.doublings)
    }
}
