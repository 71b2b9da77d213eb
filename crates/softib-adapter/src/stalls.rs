//! The timer by which an adapter notices that a peer has stopped taking its packets.

use softib_core::time::{Duration, Instant};
use softib_ipc::clock::Clock;
use softib_ipc::packet_ring::TxRing;
use softib_ipc::protocol::{Call, Peer};
use softib_ipc::stall::CHECK_EVERY;

use crate::caller::FabricConnection;
use crate::poll_policy::FEW_PEERS;

/// It runs only while some record may be unanswered.
#[derive(Debug, Default)]
pub(crate) struct StallTimer {
    deadline: Option<Instant>,
    /// How many records had been sent when it was last set.
    sent: u64,
    /// The least time between two checks. Among many peers most stalls only mean a wait for a CPU, and each costs the
    /// fabric a look into `/proc`.
    pause: Duration,
}

impl StallTimer {
    /// Starts it if more records have been `sent`.
    #[inline]
    pub fn deadline(&mut self, now: Instant, sent: u64, clock: &Clock) -> Option<Instant> {
        if std::mem::replace(&mut self.sent, sent) != sent {
            let soon = now + clock.scaled(self.pause.max(CHECK_EVERY));
            self.deadline = Some(self.deadline.map_or(soon, |deadline| deadline.min(soon)));
        }
        self.deadline
    }

    /// Tells the fabric of each peer that may be stopped.
    #[cold]
    pub fn check(
        &mut self,
        now: Instant,
        rings: &mut [TxRing],
        clock: &Clock,
        caller: &FabricConnection,
    ) {
        let (real_now, mut next_checks) = (std::time::Instant::now(), Vec::new());
        self.pause = CHECK_EVERY * (rings.len() / FEW_PEERS) as u32;
        for ring in rings {
            let Peer::Adapter(peer) = ring.peer else { continue };
            let finding = ring.stall.check(&ring.producer, real_now);
            // We hold the lock, so we do not wait behind another thread's call. The next check says it again.
            if finding.is_suspect && !caller.is_taken() {
                caller.send(&Call::Stalled(peer), Vec::new());
            }
            next_checks.extend(finding.next_check);
        }
        let next = next_checks.into_iter().min();
        self.deadline = next.map(|next| now + clock.scaled(self.pause.max(next - real_now)));
    }
}
