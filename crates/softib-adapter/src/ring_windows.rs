//! Shares a fixed amount of memory among a process's rings, by how much each has lately carried.
//!
//! Otherwise a job in which all talk to all would need memory by the square of its processes.

use softib_ipc::packet_ring::TxRing;
use softib_ipc::protocol::Peer;
use softib_ipc::ring::{LEAST_RESIDENT, SIZE};

/// This many rings can be whole.
const WHOLE_RINGS: usize = 7;
/// The windows are set anew after this many records.
const PERIOD: u64 = 256;

#[derive(Debug, Default)]
pub(crate) struct RingWindows {
    /// How many records had been sent when they were last set.
    sent: u64,
    is_rationing: bool,
}

impl RingWindows {
    /// A ring beyond the whole ones starts small, and grows if it is used.
    pub fn add(rings: &mut Vec<TxRing>, mut ring: TxRing) {
        if rings.iter().filter(|it| it.peer != Peer::Fabric).count() >= WHOLE_RINGS {
            ring.producer.limit_resident(LEAST_RESIDENT);
        }
        rings.push(ring);
    }

    #[inline]
    pub fn follow_traffic(&mut self, sent: u64, rings: &mut [TxRing]) {
        if sent - self.sent >= PERIOD {
            self.sent = sent;
            if self.is_rationing || rings.len() > WHOLE_RINGS {
                self.share_out(rings);
            }
        }
    }

    #[cold]
    fn share_out(&mut self, rings: &mut [TxRing]) {
        let (mut count, mut total) = (0, 0);
        for ring in rings.iter_mut().filter(|it| it.peer != Peer::Fabric) {
            let (produced, load) = (ring.producer.produced(), &mut ring.load);
            let recent = produced.wrapping_sub(std::mem::replace(&mut load.produced, produced));
            load.average = load.average - load.average.div_ceil(16) + recent as usize;
            (count, total) = (count + 1, total + load.average);
        }
        self.is_rationing = false;
        for ring in rings.iter_mut().filter(|it| it.peer != Peer::Fabric) {
            let (share, limit) =
                (share(count, ring.load.average, total), ring.producer.resident_limit());
            // Each cut costs page faults later, so small changes are not followed.
            if share == SIZE || 2 * share.max(limit) > 3 * share.min(limit) {
                ring.producer.limit_resident(share);
            }
            ring.producer.trim();
            self.is_rationing |= ring.producer.resident_limit() != SIZE;
        }
    }
}

/// The bytes for one of `count` rings, which carries `load` of their `total`.
fn share(count: usize, load: usize, total: usize) -> usize {
    if count <= WHOLE_RINGS {
        return SIZE;
    }
    let spare = (WHOLE_RINGS * SIZE).saturating_sub(count * LEAST_RESIDENT).max(SIZE);
    (LEAST_RESIDENT + spare * load / total.max(1)).min(SIZE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn even_traffic_keeps_to_the_budget_and_a_lone_stream_gets_a_whole_ring() {
        for count in 1..=59 {
            assert!(count * share(count, 7, 7 * count) <= WHOLE_RINGS * SIZE, "{count}");
        }
        for count in [8, 64, 1000] {
            assert_eq!([share(count, 9, 9), share(count, 0, 9)], [SIZE, LEAST_RESIDENT]);
        }
    }
}
