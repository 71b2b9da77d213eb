//! Decides who moves the packets, the program's polling thread or ours, and when to give up the CPU.

use softib_core::time::{Duration, Instant};
use softib_ipc::clock::Clock;
use softib_os::cpu::ticks;

/// How many records one ring may hand over in one step.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Batch {
    /// Few enough that acknowledgements, and other rings, do not wait long.
    Some = 32,
    /// All that the ring held when the step began.
    All = 1024,
}

/// A polling program reads the clock once in this many polls.
pub(crate) const POLLS_PER_ROUND: u64 = 16;
/// With up to this many, each record is worth waking for at once. With more, taking them in batches is quicker.
pub(crate) const FEW_PEERS: usize = 8;
/// A look at this many rings counts as one more poll, so that a round takes about as long with any number of peers.
pub(crate) const RINGS_PER_POLL: u64 = 4;
/// A program whose round of polls takes longer than this is not spinning, and cannot be relied on.
const LONGEST_SPINNING_ROUND: Duration = Duration::from_micros(250);
/// A peer that was polling, and leaves a record untouched for this long, has probably stopped.
const NUDGE_AFTER: Duration = Duration::from_micros(5);
/// After this long without a packet, whoever we wait for may be waiting for our CPU.
const YIELD_AFTER: Duration = Duration::from_micros(50);
/// A yield that takes this long has met a thread that does not yield back.
const LONG_YIELD: Duration = Duration::from_micros(400);
/// How long a poller then naps rather than yields, before it tries a yield again.
const NAPPING_LASTS: Duration = Duration::from_millis(100);
/// Less than a time slice, so that a program which also waits for other things loses no more than by yielding.
pub(crate) const LONGEST_NAP: Duration = Duration::from_micros(500);
/// After this many naps in a row that no record ended, the program is waiting for something else.
const MOST_VAIN_NAPS: u32 = 8;
/// How many polls in a row may leave the rings alone: twice what one look can bring.
const MOST_STOCKED_POLLS: u32 = 2 * Batch::Some as u32;

/// In CPU ticks: how long a reading of the clock serves, since reading it takes as long as sending a packet.
const CLOCK_LASTS: u64 = 6000;
/// In CPU ticks: how long to leave a streaming sender alone. Each look takes away the cache line that it is about to
/// write, and each record taken by itself costs an acknowledgement of its own.
const GATHERING: u64 = 4000;

#[derive(Debug, Default)]
pub(crate) struct PollPolicy {
    /// The clock's last reading, and the tick when it was taken.
    reading: (Instant, u64),
    gathering_since: Option<u64>,
    stocked_polls: u32,
    /// When the progress thread wakes by itself, while it is asleep.
    pub alarm: Option<Instant>,
    /// Counts the program's calls other than polls.
    pub calls: u64,
    /// The records that the last poll moved. Each counts as a poll, or a busy program would seem a slow one.
    pub moved: u64,
    round_began: Instant,
    /// Whether a packet or a completion came in this round.
    pub fruitful: bool,
    idle_since: Instant,
    /// Each idle stretch nudges once.
    nudged: bool,
    naps_until: Instant,
    vain_naps: u32,
}

/// What a poller does after a round that brought nothing.
#[derive(Debug, Clone, Copy)]
pub(crate) struct IdleAction {
    /// Whether to wake the peers that seem to poll and have not read what we sent.
    pub nudges: bool,
    pub yields: bool,
}

impl PollPolicy {
    #[inline]
    pub fn now(&mut self, clock: &Clock) -> Instant {
        let tick = ticks();
        if tick.wrapping_sub(self.reading.1) >= CLOCK_LASTS {
            self.reading = (clock.now(), tick);
        }
        self.reading.0
    }

    /// Says whether the last `rounds` of polls were quick enough to rely on.
    pub fn begin_round(&mut self, now: Instant, rounds: u32, clock: &Clock) -> bool {
        clock.real(now - std::mem::replace(&mut self.round_began, now))
            < LONGEST_SPINNING_ROUND * rounds
    }

    /// Whether a packet or a completion came since this was last asked.
    pub fn was_fruitful(&mut self, now: Instant) -> bool {
        if self.fruitful {
            (self.idle_since, self.nudged) = (now, false);
        }
        std::mem::take(&mut self.fruitful)
    }

    pub fn idle_action(&mut self, now: Instant, clock: &Clock, shares_cpu: bool) -> IdleAction {
        let idle = clock.real(now - self.idle_since);
        let nudges = idle >= NUDGE_AFTER && !shares_cpu && !self.nudged;
        self.nudged |= nudges;
        IdleAction { nudges, yields: shares_cpu || idle >= YIELD_AFTER }
    }

    pub fn prefers_naps(&self, now: Instant) -> bool {
        now < self.naps_until && self.vain_naps < MOST_VAIN_NAPS
    }

    pub fn note_yield(&mut self, began: Instant, now: Instant, clock: &Clock) {
        if clock.real(now - began) >= LONG_YIELD {
            (self.naps_until, self.vain_naps) = (now + clock.scaled(NAPPING_LASTS), 0);
        }
        // The wait was not the program's doing.
        self.round_began = now;
    }

    pub fn note_nap(&mut self, now: Instant, has_arrivals: bool) {
        self.vain_naps = if has_arrivals { 0 } else { self.vain_naps + 1 };
        self.round_began = now;
    }

    pub fn let_stream_gather(&mut self) {
        self.gathering_since = Some(ticks());
    }

    /// Whether a poll should take packets in. One that `is_stocked` can be answered without.
    ///
    /// Taking in faster than the program polls would use up its receives before it can post more. But a queue that
    /// is never short must not shut the others out.
    #[inline]
    pub fn should_look(&mut self, is_stocked: bool) -> bool {
        self.stocked_polls += 1;
        if is_stocked && self.stocked_polls < MOST_STOCKED_POLLS {
            return false;
        }
        self.stocked_polls = 0;
        !self.is_gathering()
    }

    /// Whether it is too soon to look at the rings again.
    #[inline]
    pub fn is_gathering(&mut self) -> bool {
        self.gathering_since.take_if(|since| ticks().wrapping_sub(*since) >= GATHERING);
        self.gathering_since.is_some()
    }
}
