//! A pair of small [rings](crate::ring) by which short messages bypass a [channel](crate::channel)'s socket, while
//! their receiver is looking.
//!
//! A record's head says how many messages went by the socket before it, so the order is kept.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;

use crate::ring::{self, Consumer, Corrupt, Producer, copying};
use crate::wake::{self, WakeEpoch, WakeState, barrier};

const SIZE: usize = ring::size_with_bulk(128 << 10);

// The words that each side keeps in the annex of the ring that it writes.
const WAKE: usize = 0;
const CPU: usize = 1;
const SOCKET_MESSAGES: usize = 8;

#[derive(Debug)]
pub struct ControlRing {
    tx: Producer<SIZE>,
    rx: Consumer<SIZE>,
}

impl ControlRing {
    /// One end, and the descriptors that [`Self::open`] makes the other from.
    pub fn create() -> io::Result<(Self, [OwnedFd; 2])> {
        let (tx, outward) = Producer::create()?;
        let (rx, inward) = Consumer::create()?;
        Ok((Self { tx, rx }, [outward, inward]))
    }

    pub fn open([inward, outward]: [OwnedFd; 2]) -> io::Result<Self> {
        Ok(Self { tx: Producer::open(outward)?, rx: Consumer::open(inward)? })
    }

    /// Says how soon we will look unasked. After promising less than before, we must look once more.
    pub fn announce(&self, state: WakeState) {
        self.tx.annex().word(CPU).store(rustix::thread::sched_getcpu() as u64, Relaxed);
        wake::announce(self.tx.annex().word(WAKE), state);
    }

    pub fn peer_state(&self) -> WakeState {
        self.peer_epoch().state()
    }

    pub(crate) fn peer_epoch(&self) -> WakeEpoch {
        WakeEpoch(self.rx.annex().word(WAKE).load(Relaxed))
    }

    /// Whether the peer last announced itself from this thread's CPU, where spinning would only hold it up.
    pub fn shares_cpu(&self) -> bool {
        self.rx.annex().word(CPU).load(Relaxed) == rustix::thread::sched_getcpu() as u64
    }

    /// Queues a message that follows this many on the socket, and says whether it fitted.
    /// The caller must then ask for the [peer's state](Self::peer_state) again.
    pub fn push(&mut self, bytes: &[u8], socket_messages: u32) -> bool {
        if bytes.len() > Producer::<SIZE>::MAX_PAYLOAD || !self.tx.has_room() {
            return false;
        }
        let Ok(()) = self.tx.push(&socket_messages.to_ne_bytes(), bytes.len(), copying(bytes));
        barrier();
        true
    }

    /// Whether there is a message that follows this many on the socket.
    pub fn has_next(&self, socket_messages: u32) -> bool {
        self.rx.next_head_starts_with(socket_messages.to_ne_bytes())
    }

    /// Takes the message that follows this many on the socket.
    pub fn pop(&mut self, socket_messages: u32) -> Result<Option<Vec<u8>>, Corrupt> {
        if !self.has_next(socket_messages) {
            return Ok(None);
        }
        self.rx.take(|_, payload| payload.to_vec())
    }

    /// Gives back the room of what was taken. Until then, a busy peer can send only a ring's worth.
    pub fn release(&self) {
        self.rx.release();
    }

    pub(crate) fn count_socket_messages(&self, sent: u32) {
        self.tx.annex().word(SOCKET_MESSAGES).store(sent.into(), Relaxed);
    }

    /// Whether the peer has put more than this many messages on the socket.
    pub(crate) fn socket_has_more_than(&self, taken: u32) -> bool {
        let sent = self.rx.annex().word(SOCKET_MESSAGES).load(Relaxed) as u32;
        sent.wrapping_sub(taken).cast_signed() > 0
    }
}
