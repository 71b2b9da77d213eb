//! Finds out whether the machine keeps up with a link.
//!
//! A link may be idle because its programs have nothing to send. Only two kinds of idle time are surely the machine's:
//! a gap between two packets of one message, and the time by which we were late with the end of a burst.

use softib_core::time::{Duration, Instant};
use softib_wire::packet::Bth;
use softib_wire::{Psn, Qpn};

/// In packets. With fewer, being late says more of timers than of throughput.
const SHORTEST_BURST: u32 = 16;
/// The most that one gap counts for. A longer one may be a breakpoint.
const LONGEST_GAP: Duration = Duration::from_millis(20);
/// So that a few hiccups are no cause for a warning.
const LEAST_LOST: Duration = Duration::from_millis(50);
const LEAST_PERCENT: u128 = 95;

#[derive(Default)]
pub(super) struct Meter {
    busy: Duration,
    lost: Duration,
    /// The packets sent since the link was last idle.
    burst: u32,
    /// When we got round to the end of the last of them.
    noticed_end: Instant,
    /// The packet that would follow that one.
    next: (Qpn, Psn),
    has_warned: bool,
}

impl Meter {
    pub fn note_sent(&mut self, bth: &Bth, packets: u32, takes: Duration) {
        self.busy += takes;
        self.burst = self.burst.saturating_add(packets);
        self.next = (bth.dest_qp, bth.psn.plus(packets));
    }

    /// `now` is the driver's time, which may be past the link's own.
    pub fn note_finished(&mut self, now: Instant) {
        self.noticed_end = now;
    }

    /// Notes a packet that came at `time`, to a path that had been idle `since`.
    ///
    /// Returns, once, the percentage that the link has reached if that is too low.
    pub fn note_gap(
        &mut self,
        (since, time): (Instant, Instant),
        bth: &Bth,
        round_trip: Duration,
    ) -> Option<u8> {
        let is_in_message = self.next == (bth.dest_qp, bth.psn)
            && bth.opcode.operation().is_some_and(|operation| !operation.position().starts());
        let was_burst = std::mem::take(&mut self.burst) >= SHORTEST_BURST;
        let end = match (is_in_message, was_burst) {
            (true, _) => time,
            (false, true) => self.noticed_end.min(time),
            (false, false) => return None,
        };
        // A sender whose window is full waits that long on any machine.
        self.lost += (end - since).saturating_sub(round_trip).min(LONGEST_GAP);
        if self.has_warned || self.lost < LEAST_LOST {
            return None;
        }
        let percent = self.busy.as_nanos() * 100 / (self.busy + self.lost).as_nanos();
        self.has_warned = percent < LEAST_PERCENT;
        self.has_warned.then_some(percent as u8)
    }
}
