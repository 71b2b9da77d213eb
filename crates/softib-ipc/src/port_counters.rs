//! An adapter's counts of the traffic that the fabric never sees, and the flags by which the fabric pauses its paths.
//!
//! They are in shared memory, so the fabric reads them when asked, even after the adapter was killed.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;

use softib_core::device::{DeviceId, PortId};
use softib_os::shared::SharedMemory;

use crate::hw_counters::HwCounters;

const TRAFFIC: usize = 16;
const ENTRY: usize = 2 * TRAFFIC;
const FROM_NETWORK: usize = ENTRY << u16::BITS;
const HW_COUNTERS: usize = FROM_NETWORK + TRAFFIC;
/// A word that names a port, or zero, and then that port's hardware counters.
const HW_SLOT: usize = 8 + size_of::<HwCounters>();
const HW_SLOTS: usize = 1024;
const PAUSES_AT: usize = HW_COUNTERS + HW_SLOTS * HW_SLOT;

/// Running totals for each of an adapter's cached paths, and for what it takes from a real network.
/// Only the pages in use take memory.
#[derive(Debug)]
pub struct PortCounters(SharedMemory<{ PAUSES_AT + (8 << u16::BITS) }>);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Traffic {
    pub packets: u64,
    pub bytes: u64,
}

impl Traffic {
    /// Moves on to `total`, and returns what that adds, if anything.
    pub fn advance(&mut self, total: Self) -> Option<Self> {
        let Self { packets, bytes } = std::mem::replace(self, total);
        let more = Self {
            packets: total.packets.wrapping_sub(packets),
            bytes: total.bytes.wrapping_sub(bytes),
        };
        (more != Self::default()).then_some(more)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Out,
    /// What the peer would have sent, had it not been bypassed by direct placement.
    Back,
}

impl Direction {
    pub fn reversed(self) -> Self {
        if self == Self::Out { Self::Back } else { Self::Out }
    }

    #[inline]
    fn offset(self, path: u16) -> usize {
        usize::from(path) * ENTRY + self as usize * TRAFFIC
    }
}

impl PortCounters {
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        SharedMemory::create("softib-port-counters").map(|(memory, file)| (Self(memory), file))
    }

    pub fn open(file: OwnedFd) -> io::Result<Self> {
        SharedMemory::open(file).map(Self)
    }

    #[inline]
    pub fn add(&self, path: u16, direction: Direction, traffic: Traffic) {
        self.add_at(direction.offset(path), traffic);
    }

    pub fn total(&self, path: u16, direction: Direction) -> Traffic {
        self.total_at(direction.offset(path))
    }

    pub fn add_from_network(&self, traffic: Traffic) {
        self.add_at(FROM_NETWORK, traffic);
    }

    pub fn total_from_network(&self) -> Traffic {
        self.total_at(FROM_NETWORK)
    }

    fn hw_slots(&self) -> impl Iterator<Item = (usize, u64)> {
        (HW_COUNTERS..)
            .step_by(HW_SLOT)
            .take(HW_SLOTS)
            .map(|at| (at, self.0.word(at).load(Relaxed)))
    }

    /// Adds one to the port's hardware counter with this index.
    pub fn add_hw(&self, port: PortId, counter: usize) {
        let key = u64::from(port.device.0) << 8 | u64::from(port.number);
        if let Some((at, _)) = self.hw_slots().find(|&(_, held)| held == key || held == 0) {
            self.0.word(at).store(key, Relaxed);
            self.0.word(at + 8 + 8 * counter).fetch_add(1, Relaxed);
        }
    }

    /// What has been added to each port's hardware counters since the last call.
    pub fn take_hw(&self) -> impl Iterator<Item = (PortId, HwCounters)> {
        self.hw_slots().take_while(|&(_, key)| key != 0).map(|(at, key)| {
            let port = PortId { device: DeviceId((key >> 8) as u32), number: key as u8 };
            (
                port,
                std::array::from_fn(|counter| self.0.word(at + 8 + 8 * counter).swap(0, Relaxed)),
            )
        })
    }

    /// Only the adapter adds, under its lock, so no atomic addition is needed.
    #[inline]
    fn add_at(&self, at: usize, traffic: Traffic) {
        let total = self.total_at(at);
        self.0.word(at).store(total.packets.wrapping_add(traffic.packets), Relaxed);
        self.0.word(at + 8).store(total.bytes.wrapping_add(traffic.bytes), Relaxed);
    }

    /// After lifting a pause, the fabric must ring the adapter's doorbell.
    pub fn set_paused(&self, path: u16, is_paused: bool) {
        self.0.word(PAUSES_AT + 8 * usize::from(path)).store(is_paused.into(), Relaxed);
    }

    pub fn is_paused(&self, path: u16) -> bool {
        self.0.word(PAUSES_AT + 8 * usize::from(path)).load(Relaxed) != 0
    }

    #[inline]
    fn total_at(&self, at: usize) -> Traffic {
        Traffic { packets: self.0.word(at).load(Relaxed), bytes: self.0.word(at + 8).load(Relaxed) }
    }
}
