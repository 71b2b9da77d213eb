//! The protocol by which a writer of shared memory knows whether it must wake the reader.
//!
//! It is Dekker's store-then-load handshake. The reader publishes its [`WakeState`] and then looks at its rings. A
//! writer publishes a record and then looks at the state. With a [`barrier`] between the two steps on each side, one
//! of them always sees the other.

use std::sync::atomic::Ordering::Relaxed;

use crate::sys::Word;
pub use crate::sys::barrier;

/// How soon a reader will look at its rings without being woken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WakeState {
    /// Never.
    Asleep = 0,
    /// Within a few milliseconds.
    Polling = 1,
    /// Before it sleeps again.
    Awake = 2,
}

/// A [`WakeState`] and a count of its changes, so that one wake-up for each sleep is enough.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WakeEpoch(pub(crate) u64);

/// Stands for [`WakeState::Polling`] while the polling thread itself sleeps, on the word as a futex.
const NAPPING: u64 = 3;

impl WakeEpoch {
    #[inline]
    pub fn is_napping(self) -> bool {
        self.0 & 3 == NAPPING
    }

    /// Whether some thread sleeps that a new record should wake.
    #[inline]
    pub fn needs_waking(self) -> bool {
        matches!(self.0 & 3, 0 | NAPPING)
    }

    #[inline]
    pub fn state(self) -> WakeState {
        match self.0 & 3 {
            1 | NAPPING => WakeState::Polling,
            2 => WakeState::Awake,
            _ => WakeState::Asleep,
        }
    }
}

/// Begins a new epoch in the reader's `word`. The reader must look at its rings once more afterwards.
pub(crate) fn announce(word: &Word, state: WakeState) {
    begin_epoch(word, state as u64);
}

pub(crate) fn announce_nap(word: &Word) -> WakeEpoch {
    begin_epoch(word, NAPPING)
}

fn begin_epoch(word: &Word, state: u64) -> WakeEpoch {
    let epoch = (word.load(Relaxed) | 3).wrapping_add(1) | state;
    word.store(epoch, Relaxed);
    barrier();
    WakeEpoch(epoch)
}
