//! A flow's path, and the pausing of its senders, which stands for link credits and PFC.

use std::collections::BTreeMap;

use softib_core::id::ClientId;
use softib_core::route::Route;
use softib_core::time::{Duration, Instant};
use softib_core::timing::Bandwidth;
use softib_wire::Qpn;

use super::settings::{Direction, SlowPath};

/// A sender goes on once this much of the slowest link's time is left in its queue. It must run within that time.
const RESUME_AT: Duration = Duration::from_millis(4);
/// It is paused at this much more.
const HYSTERESIS: Duration = Duration::from_millis(2);
/// In bytes: the most that the two may come to, whatever the bandwidth and the latency.
const MOST_WATERMARK: u64 = 16 << 20;
/// Agents and stand-ins cannot be paused, and lose what they send beyond this.
const MOST_HELD: u64 = 4 * MOST_WATERMARK;
/// A small packet takes about this much memory.
const LEAST_CHARGE: u32 = 256;
/// A port sends a queue pair at most one CNP in this time.
const CNP_INTERVAL: Duration = Duration::from_micros(50);

/// What one sender has in a flow.
#[derive(Default)]
struct Share {
    bytes: u64,
    is_paused: bool,
}

/// It exists while it has packets.
pub(super) struct Flow {
    pub route: Route,
    pub path: SlowPath,
    /// For each link of the path, the [finish tag](super::queue::FairQueue) of the flow's last packet there.
    pub finish_tags: Vec<u64>,
    pub latency: Duration,
    /// The first link of the least bandwidth.
    pub bottleneck: Option<(Direction, Bandwidth)>,
    resume_at: u64,
    pause_at: u64,
    shares: BTreeMap<Option<ClientId>, Share>,
    last_cnps: BTreeMap<Qpn, Instant>,
}

impl Flow {
    pub fn new(route: Route, path: SlowPath) -> Self {
        let latency = path.iter().map(|(_, timing)| timing.latency).sum();
        let limits = path.iter().filter_map(|&(link, timing)| Some((link, timing.bandwidth?)));
        let bottleneck = limits.min_by_key(|&(_, bandwidth)| bandwidth);
        let bytes_in = |time| {
            bottleneck
                .map_or(u64::MAX, |(_, bandwidth)| bandwidth.bytes_in(time))
                .min(MOST_WATERMARK)
        };
        let resume_at = bytes_in(latency + RESUME_AT);
        Self {
            route,
            finish_tags: vec![0; path.len()],
            path,
            latency,
            bottleneck,
            resume_at,
            pause_at: resume_at + bytes_in(HYSTERESIS),
            shares: BTreeMap::new(),
            last_cnps: BTreeMap::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.shares.is_empty()
    }

    pub fn is_full_for(&self, sender: Option<ClientId>) -> bool {
        self.shares.get(&sender).is_some_and(|share| share.bytes >= MOST_HELD)
    }

    pub fn paused(&self) -> impl Iterator<Item = ClientId> {
        self.shares.iter().filter_map(|(sender, share)| sender.filter(|_| share.is_paused))
    }

    /// Says whether the sender must pause from now on.
    pub fn add(&mut self, sender: Option<ClientId>, wire_bytes: u32) -> bool {
        let share = self.shares.entry(sender).or_default();
        share.bytes += charge(wire_bytes);
        let pauses = !share.is_paused && share.bytes > self.pause_at;
        share.is_paused |= pauses;
        pauses
    }

    /// Says whether the sender may go on from now on.
    pub fn remove(&mut self, sender: Option<ClientId>, wire_bytes: u32) -> bool {
        let Some(share) = self.shares.get_mut(&sender) else { return false };
        share.bytes -= charge(wire_bytes);
        let resumes = share.is_paused && share.bytes <= self.resume_at;
        share.is_paused &= !resumes;
        if share.bytes == 0 {
            self.shares.remove(&sender);
        }
        resumes
    }

    /// Says whether a marked packet for this queue pair is to be answered by a CNP.
    pub fn take_cnp_turn(&mut self, now: Instant, qpn: Qpn) -> bool {
        self.last_cnps.retain(|_, last| now - *last < CNP_INTERVAL);
        let is_due = !self.last_cnps.contains_key(&qpn);
        if is_due {
            self.last_cnps.insert(qpn, now);
        }
        is_due
    }
}

fn charge(wire_bytes: u32) -> u64 {
    wire_bytes.max(LEAST_CHARGE).into()
}
