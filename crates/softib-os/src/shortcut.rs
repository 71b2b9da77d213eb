//! A page by which short messages bypass a [`crate::channel::Channel`]'s socket, while their receiver is looking.
//!
//! Each half is a queue one way. A message says how many went by the socket before it, so the order is kept.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::doorbell::{Attention, barrier};
use crate::shared::SharedMemory;

const HALF: usize = 2048;
// The words of a half. Only one side writes to each.
const WRITTEN_AT: usize = 0;
const SOCKET_MESSAGES_AT: usize = 8;
const READ_AT: usize = 64;
const ATTENTION_AT: usize = 128;
const CPU_AT: usize = 136;
const QUEUE_AT: usize = 192;
const QUEUE_WORDS: u64 = (HALF - QUEUE_AT) as u64 / 8;

#[derive(Debug)]
pub struct Shortcut {
    page: SharedMemory<{ 2 * HALF }>,
    /// Where the half that we write starts.
    own: usize,
    written: u64,
    read: u64,
    /// How much of `read` the peer has been told of.
    released: u64,
}

impl Shortcut {
    /// One end, and the descriptor that [`Self::open`] makes the other from.
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        let (page, file) = SharedMemory::create("softib-shortcut")?;
        Ok((Self { page, own: 0, written: 0, read: 0, released: 0 }, file))
    }

    pub fn open(file: impl AsFd) -> io::Result<Self> {
        Ok(Self { page: SharedMemory::open(file)?, own: HALF, written: 0, read: 0, released: 0 })
    }

    fn ours(&self, offset: usize) -> &AtomicU64 {
        self.page.word(self.own + offset)
    }

    fn theirs(&self, offset: usize) -> &AtomicU64 {
        self.page.word(HALF - self.own + offset)
    }

    /// Says how soon we will look unasked. After promising less than before, we must look once more.
    pub fn announce(&self, attention: Attention) {
        self.ours(CPU_AT).store(rustix::thread::sched_getcpu() as u64, Relaxed);
        self.ours(ATTENTION_AT).store(attention as u64, Relaxed);
        barrier();
    }

    /// Whether the peer has promised at least this much.
    pub fn peer_is(&self, attention: Attention) -> bool {
        self.theirs(ATTENTION_AT).load(Relaxed) >= attention as u64
    }

    /// Whether the peer last announced itself from this thread's CPU, where spinning would only hold it up.
    pub fn shares_cpu(&self) -> bool {
        self.theirs(CPU_AT).load(Relaxed) == rustix::thread::sched_getcpu() as u64
    }

    /// Queues a message that follows this many on the socket, and says whether it fitted.
    pub(crate) fn push(&mut self, bytes: &[u8], socket_messages: u32) -> bool {
        let end = self.written + words_for(bytes.len());
        if end.wrapping_sub(self.theirs(READ_AT).load(Acquire)) > QUEUE_WORDS {
            return false;
        }
        let header = u64::from(socket_messages) << 32 | bytes.len() as u64;
        self.ours(slot(self.written)).store(header, Relaxed);
        for (position, chunk) in (self.written + 1..).zip(bytes.chunks(8)) {
            let mut word = [0; 8];
            word[..chunk.len()].copy_from_slice(chunk);
            self.ours(slot(position)).store(u64::from_ne_bytes(word), Relaxed);
        }
        self.written = end;
        self.ours(WRITTEN_AT).store(end, Release);
        barrier();
        true
    }

    /// The length of the next message, if it follows this many on the socket.
    pub(crate) fn next(&self, socket_messages: u32) -> Option<usize> {
        let is_empty = self.theirs(WRITTEN_AT).load(Acquire) == self.read;
        let header = (!is_empty).then(|| self.theirs(slot(self.read)).load(Relaxed))?;
        ((header >> 32) as u32 == socket_messages).then_some(header as u32 as usize)
    }

    /// Takes the message that [`Self::next`] found. `None` if the peer cannot have queued it.
    pub(crate) fn pop(&mut self, length: usize) -> Option<Vec<u8>> {
        let end = self.read + words_for(length);
        if end - self.released > QUEUE_WORDS {
            return None;
        }
        let mut bytes = Vec::with_capacity(length.next_multiple_of(8));
        for position in self.read + 1..end {
            bytes.extend(self.theirs(slot(position)).load(Relaxed).to_ne_bytes());
        }
        bytes.truncate(length);
        self.read = end;
        Some(bytes)
    }

    /// Gives back the room of what was taken. Until then, a busy peer can send only a queue's worth.
    pub(crate) fn release(&mut self) {
        self.released = self.read;
        self.ours(READ_AT).store(self.read, Release);
    }

    pub(crate) fn count_socket_messages(&self, sent: u32) {
        self.ours(SOCKET_MESSAGES_AT).store(sent.into(), Relaxed);
    }

    /// Whether the peer has put more than this many messages on the socket.
    pub(crate) fn socket_has_more_than(&self, taken: u32) -> bool {
        (self.theirs(SOCKET_MESSAGES_AT).load(Relaxed) as u32).wrapping_sub(taken).cast_signed() > 0
    }
}

/// With the header.
fn words_for(length: usize) -> u64 {
    1 + length.div_ceil(8) as u64
}

fn slot(position: u64) -> usize {
    QUEUE_AT + (position % QUEUE_WORDS) as usize * 8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_that_cannot_have_been_queued_is_refused() {
        let (mut receiver, file) = Shortcut::create().unwrap();
        let sender = Shortcut::open(file).unwrap();
        sender.ours(slot(0)).store(u32::MAX.into(), Relaxed);
        sender.ours(WRITTEN_AT).store(1, Release);
        let length = receiver.next(0).unwrap();
        assert_eq!(receiver.pop(length), None);
    }
}
