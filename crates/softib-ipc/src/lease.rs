//! Leases, which let a ring's producer copy straight into and out of its consumer's memory.
//!
//! The consumer publishes them in the ring's annex, each under a seqlock, and may revoke them at any time. Revoking
//! must neither wait for a stopped producer nor let it copy later. So the producer keeps the system call's remote
//! `iovec`s in the annex too: the consumer zeroes their lengths, and then waits only for a producer that may already be
//! in the kernel. Whatever the consumer writes there, the copy can reach only the consumer's own memory.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use rustix::process::Pid;
use softib_os::pid_namespace;
use softib_os::proc_stat::{Stat, State};
use softib_os::remote::{self, Copying};
use softib_os::thread::uncancellable;

use crate::ring::{self, Annex};
use crate::wake::barrier;

/// A lease's terms, which are the caller's to define.
pub type Terms = [u64; TERM_WORDS];

const TERM_WORDS: usize = 6;
const LEASES: usize = 32;
/// A lease is a version, which is odd while it changes, a tag, which is zero if it is void, and the terms.
const LEASE_WORDS: usize = 2 + TERM_WORDS;

// The layout, in words. The consumer writes the first three, and the producer the next three.
const PROCESS: usize = 0;
const CHALLENGE_ADDRESS: usize = 1;
const PID_NAMESPACE: usize = 2;
const COPYING_THREAD: usize = 16;
const CHALLENGE: usize = 17;
const VECTORS: usize = 18;
const FIRST_LEASE: usize = 32;
const _: () = assert!(FIRST_LEASE + LEASES * LEASE_WORDS <= ring::ANNEX_WORDS);

/// No copy takes this long, so a producer that seems to be in one is spinning somewhere else.
const LONGEST_COPY: Duration = Duration::from_secs(10);

/// The leases beside one ring.
#[derive(Debug, Clone, Copy)]
pub struct LeaseTable<'a>(pub Annex<'a>);

/// The consumer's side.
impl LeaseTable<'_> {
    #[inline]
    fn slot_of(tag: u64) -> usize {
        FIRST_LEASE + (tag ^ tag >> 32) as usize % LEASES * LEASE_WORDS
    }

    #[inline]
    pub fn get(self, tag: u64) -> Option<Terms> {
        let (annex, slot) = (self.0, Self::slot_of(tag));
        let version = annex.word(slot).load(Acquire);
        if annex.word(slot + 1).load(Relaxed) != tag {
            return None;
        }
        let terms = std::array::from_fn(|index| annex.word(slot + 2 + index).load(Relaxed));
        fence(Acquire);
        (version.is_multiple_of(2) && annex.word(slot).load(Relaxed) == version).then_some(terms)
    }

    /// Publishes a lease under a tag other than zero. It may displace another.
    pub fn grant(self, tag: u64, terms: Terms) {
        let (annex, slot) = (self.0, Self::slot_of(tag));
        if self.get(tag) == Some(terms) {
            return;
        }
        if annex.word(PROCESS).load(Relaxed) == 0 {
            annex.word(PID_NAMESPACE).store(pid_namespace::current(), Relaxed);
            annex.word(PROCESS).store(std::process::id().into(), Relaxed);
        }
        annex.word(CHALLENGE_ADDRESS).store(annex.word(CHALLENGE).as_ptr() as u64, Relaxed);
        let version = annex.word(slot).load(Relaxed) | 1;
        annex.word(slot).store(version, Relaxed);
        fence(Release);
        for (index, word) in [tag].into_iter().chain(terms).enumerate() {
            annex.word(slot + 1 + index).store(word, Relaxed);
        }
        annex.word(slot).store(version.wrapping_add(1), Release);
    }

    /// Once this returns, the producer touches our memory no more. The exceptions are a copy that outlasts
    /// `LONGEST_COPY` or sleeps on a `userfaultfd`, and a producer that `/proc` hides from our user.
    pub fn revoke_all(self) {
        let annex = self.0;
        for lease in 0..LEASES {
            annex.word(FIRST_LEASE + lease * LEASE_WORDS + 1).store(0, Relaxed);
        }
        barrier();
        let thread = annex.word(COPYING_THREAD).load(Acquire);
        if thread == 0 {
            return;
        }
        // The tail first, which the kernel reads last: alone, it would get the bytes that were meant for the body.
        for length in [VECTORS + 3, VECTORS + 1] {
            annex.word(length).store(0, Relaxed);
            barrier();
        }
        let start = Instant::now();
        while annex.word(COPYING_THREAD).load(Acquire) == thread
            && may_be_in_kernel(thread)
            && start.elapsed() < LONGEST_COPY
        {
            rustix::thread::sched_yield();
        }
    }
}

/// False for a thread that is stopped, frozen, asleep or dead: the copying calls are none of these midway.
fn may_be_in_kernel(thread: u64) -> bool {
    match uncancellable(|| pid_from(thread).map(Stat::of)) {
        Some(Ok(stat)) => stat.state == State::Runnable,
        Some(Err(error)) => !matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)),
        None => false,
    }
}

fn pid_from(word: u64) -> Option<Pid> {
    Pid::from_raw(word.try_into().ok()?)
}

/// The producer's side.
impl LeaseTable<'_> {
    /// The consumer's process, if the kernel lets us at its memory and its ID means the same process here.
    /// Ask once it has granted a lease.
    pub fn reach_consumer(self) -> Option<Pid> {
        let challenge = softib_os::process::random_seed().ok()?;
        self.0.word(CHALLENGE).store(challenge, Relaxed);
        let [namespace, id] = [PID_NAMESPACE, PROCESS].map(|word| self.0.word(word).load(Relaxed));
        let process = pid_namespace::resolve(namespace, id.try_into().ok()?)?;
        let (address, mut found) = (self.0.word(CHALLENGE_ADDRESS).load(Relaxed), [0; 8]);
        remote::copy(process, address, Copying::Into((&mut found[..]).into())).ok()?;
        (found == challenge.to_ne_bytes()).then_some(process)
    }

    /// Copies at the address that `locate` finds in the terms of the lease `tag`. On failure a part may be copied.
    pub fn copy(
        self,
        consumer: Pid,
        tag: u64,
        local: Copying<'_>,
        locate: impl FnOnce(Terms) -> Option<u64>,
    ) -> bool {
        let (annex, [_, body, _, tail]) = (self.0, local.remote_vectors(0));
        // The lengths go first, or we might undo a revocation.
        annex.word(VECTORS + 1).store(body, Relaxed);
        annex.word(VECTORS + 3).store(tail, Relaxed);
        annex.word(COPYING_THREAD).store(rustix::thread::gettid().as_raw_pid() as u64, Release);
        barrier();
        let mut is_copied = false;
        if let Some(address) = self.get(tag).and_then(locate) {
            let [body, _, tail, _] = local.remote_vectors(address);
            annex.word(VECTORS).store(body, Relaxed);
            annex.word(VECTORS + 2).store(tail, Relaxed);
            let vectors = annex.word(VECTORS).as_ptr();
            is_copied = remote::copy_by_vectors(consumer, vectors, local).is_ok();
        }
        annex.word(COPYING_THREAD).store(0, Release);
        is_copied
    }
}

#[cfg(test)]
mod tests {
    use softib_os::Allocation;

    use super::*;
    use crate::ring::{Consumer, Producer};

    const TAG: u64 = 7;

    fn leased() -> (Producer, Consumer, Allocation) {
        let (producer, file) = Producer::create().unwrap();
        let (consumer, memory) = (Consumer::open(file).unwrap(), Allocation::new(16).unwrap());
        LeaseTable(consumer.annex()).grant(TAG, [memory.address() as u64, 0, 0, 0, 0, 0]);
        (producer, consumer, memory)
    }

    fn first_bytes<const N: usize>(memory: &Allocation) -> [u8; N] {
        let mut bytes = [0; N];
        memory.read(0, &mut bytes).unwrap();
        bytes
    }

    fn write(producer: &Producer, tag: u64, bytes: &[u8], meanwhile: impl FnOnce()) -> bool {
        let (process, local) = (rustix::process::getpid(), Copying::From(bytes.into()));
        LeaseTable(producer.annex()).copy(process, tag, local, |terms| {
            meanwhile();
            Some(terms[0])
        })
    }

    #[test]
    fn a_lease_allows_copies_until_it_is_revoked() {
        let (producer, consumer, memory) = leased();
        let allowed = LeaseTable(producer.annex()).reach_consumer().is_some();
        assert_eq!(write(&producer, TAG, b"0123456789", || ()), allowed);
        assert!(!write(&producer, TAG + 1, b"other", || ()));
        LeaseTable(consumer.annex()).revoke_all();
        assert!(!write(&producer, TAG, b"late", || ()));
        assert_eq!(first_bytes(&memory), if allowed { *b"0123456789\0" } else { [0; 11] });
    }

    #[test]
    fn a_consumer_in_another_pid_namespace_is_not_taken_for_the_process_with_its_id_here() {
        let (producer, consumer, _memory) = leased();
        consumer.annex().word(PID_NAMESPACE).fetch_add(1, Relaxed);
        assert_eq!(LeaseTable(producer.annex()).reach_consumer(), None);
    }

    #[test]
    fn a_producer_that_stalls_after_its_check_neither_holds_up_a_revocation_nor_writes_after_it() {
        let (producer, consumer, memory) = leased();
        let table = LeaseTable(consumer.annex());
        let revoke = || std::thread::scope(|scope| drop(scope.spawn(|| table.revoke_all())));
        assert!(!write(&producer, TAG, b"late", revoke));
        assert_eq!(first_bytes(&memory), [0; 4]);
    }

    #[test]
    fn a_consumer_that_scribbles_on_the_vectors_cannot_make_a_read_overrun_its_buffer() {
        let (producer, consumer, memory) = leased();
        memory.write(0, &[9; 16]).unwrap();
        let mut buffer = [0; 16];
        let local = Copying::Into((&mut buffer[..4]).into());
        LeaseTable(producer.annex()).copy(rustix::process::getpid(), TAG, local, |terms| {
            for word in VECTORS..VECTORS + 4 {
                consumer.annex().word(word).store(16, Relaxed);
            }
            Some(terms[0])
        });
        assert_eq!(buffer[4..], [0; 12]);
    }
}
