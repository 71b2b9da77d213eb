//! A single-producer, single-consumer queue between two processes, which survives the death or the mistakes of either.
//!
//! A record is one cache line: a word that publishes it, a short head, and the payload if that fits too. So a small
//! message costs one line's journey between cores, as in FastForward (Giacomoni et al., PPoPP 2008). Longer payloads
//! lie in a bulk area, in the order of their records. A producer that is to save memory uses only a window at its start.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use softib_os::{Source, Target, cpu};

use crate::sys::{SharedMemory, Word, barrier};

/// The longest head, and the room that head and payload share in a record.
pub const HEAD_CAPACITY: usize = LINE - 8;
/// The memory of a ring for packets, which is the default.
pub const SIZE: usize = size_with_bulk(256 << 10);
/// The longest payload in such a ring.
pub const MAX_PAYLOAD: usize = <Producer>::MAX_PAYLOAD;
/// What such a ring keeps in memory with its smallest window, whose records still carry runs of two packets.
pub const LEAST_RESIDENT: usize = 8 * PAGE + 512;
pub const ANNEX_WORDS: usize = 288;

const LINE: usize = 64;
/// Also the longest packet.
const PAGE: usize = 4096;
/// In a record's word: the rest of the bulk area was skipped before it.
const SKIPS: u64 = 1 << 39;

// Words that different sides write are two lines apart, since CPUs fetch lines in pairs.
const CONSUMED_AT: usize = 0;
const ANSWERED_AT: usize = 8;
const HELD_UP_AT: usize = 16;
const WANTS_ROOM_AT: usize = 2 * LINE;
const ANNEX_AT: usize = 4 * LINE;
const RECORDS_AT: usize = ANNEX_AT + 8 * ANNEX_WORDS;

/// The memory of a ring whose bulk area has this many bytes, a power of two.
///
/// The records take an eighth as much. So does the longest payload, which may overhang the area and is never split.
pub const fn size_with_bulk(bytes: usize) -> usize {
    RECORDS_AT + bytes / 8 * 10
}

/// How many records and bulk bytes have passed through a ring of `SIZE` bytes, both wrapping.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Cursor<const SIZE: usize> {
    records: u32,
    bytes: u32,
}

impl<const SIZE: usize> Cursor<SIZE> {
    const MAX_PAYLOAD: usize = (SIZE - RECORDS_AT) / 10;
    const RECORDS: u32 = (Self::MAX_PAYLOAD / LINE) as u32;
    const BULK_AT: usize = RECORDS_AT + Self::RECORDS as usize * LINE;
    const BULK_BYTES: u32 = 8 * Self::MAX_PAYLOAD as u32;

    #[inline]
    fn from_word(word: u64) -> Self {
        Self { records: word as u32, bytes: (word >> 32) as u32 }
    }

    #[inline]
    fn to_word(self) -> u64 {
        u64::from(self.bytes) << 32 | u64::from(self.records)
    }

    #[inline]
    fn record_at(self) -> usize {
        self.record_after(0)
    }

    #[inline]
    fn record_after(self, skipped: u32) -> usize {
        RECORDS_AT + (self.records.wrapping_add(skipped) % Self::RECORDS) as usize * LINE
    }

    /// Where the payload of the next record lies, and the cursor after that record.
    #[inline]
    fn step(self, head: usize, payload: usize) -> (usize, Self) {
        let records = self.records.wrapping_add(1);
        if head + payload <= HEAD_CAPACITY {
            return (self.record_at() + 8 + head, Self { records, ..self });
        }
        let bytes = self.bytes.wrapping_add(payload.next_multiple_of(LINE) as u32);
        (Self::BULK_AT + (self.bytes % Self::BULK_BYTES) as usize, Self { records, bytes })
    }

    #[inline]
    fn at_next_lap(self) -> Self {
        let bytes = self.bytes.wrapping_add(Self::BULK_BYTES - 1) & !(Self::BULK_BYTES - 1);
        Self { bytes, ..self }
    }

    /// Whether this many records and bulk bytes are free ahead of a producer here.
    #[inline]
    fn has_free(self, consumed: Self, records: u32, bytes: usize) -> bool {
        self.records.wrapping_sub(consumed.records) <= Self::RECORDS - records
            && self.bytes.wrapping_sub(consumed.bytes) <= Self::BULK_BYTES - bytes as u32
    }
}

/// Words beside a ring, whose meaning is its user's to define.
#[derive(Debug, Clone, Copy)]
pub struct Annex<'a, const N: usize = SIZE>(&'a SharedMemory<N>);

impl<'a, const N: usize> Annex<'a, N> {
    #[inline]
    pub fn word(self, index: usize) -> &'a Word {
        debug_assert!(index < ANNEX_WORDS);
        self.0.word(ANNEX_AT + 8 * index)
    }
}

/// An [`Annex`] that may outlive its ring.
#[derive(Debug)]
pub struct SharedAnnex<const N: usize = SIZE>(SharedMemory<N>);

impl<const N: usize> SharedAnnex<N> {
    pub fn annex(&self) -> Annex<'_, N> {
        Annex(&self.0)
    }
}

/// The writing end.
#[derive(Debug)]
pub struct Producer<const N: usize = SIZE> {
    memory: SharedMemory<N>,
    produced: Cursor<N>,
    /// The consumer's cursor when last read. Reading it takes its cache line away from the consumer.
    consumed: Cursor<N>,
    wants_room: bool,
    window: Window,
    /// [`SKIPS`] if the next record must say so, or zero.
    skips: u64,
}

/// The part of the bulk area that is in use.
#[derive(Debug)]
struct Window {
    resident_limit: usize,
    /// A payload starts below this offset.
    end: u32,
    longest_payload: usize,
    /// Whether pages beyond it may still be in memory.
    has_shrunk: bool,
    /// The count of records when their pages were last given back.
    trimmed_at: u32,
}

impl<const N: usize> Producer<N> {
    pub const MAX_PAYLOAD: usize = Cursor::<N>::MAX_PAYLOAD;
    /// Kept for records without a payload, so that an acknowledgement does not wait behind data.
    const RESERVED_RECORDS: u32 = Cursor::<N>::RECORDS / 8;

    /// A new ring, and the descriptor for its consumer.
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        SharedMemory::create("softib-ring").map(|(memory, file)| (Self::new(memory), file))
    }

    pub fn open(file: impl AsFd) -> io::Result<Self> {
        SharedMemory::open(file).map(Self::new)
    }

    fn new(memory: SharedMemory<N>) -> Self {
        let (produced, consumed) = Default::default();
        let window = Window {
            resident_limit: N,
            end: Cursor::<N>::BULK_BYTES,
            longest_payload: Self::MAX_PAYLOAD,
            has_shrunk: false,
            trimmed_at: 0,
        };
        Self { memory, produced, consumed, wants_room: false, window, skips: 0 }
    }

    /// The most that a record may carry just now.
    #[inline]
    pub fn longest_payload(&self) -> usize {
        self.window.longest_payload
    }

    pub fn resident_limit(&self) -> usize {
        self.window.resident_limit
    }

    /// Sets the window so that, with [`Self::trim`], about this many bytes stay in memory. It may decline for now.
    pub fn limit_resident(&mut self, bytes: usize) {
        // Room for a longer payload would come only once the consumer had heard of the skip.
        if self.skips != 0 {
            return;
        }
        let (window, bytes) = (&mut self.window, bytes.clamp(LEAST_RESIDENT.min(N), N));
        window.has_shrunk |= bytes < window.resident_limit;
        window.resident_limit = bytes;
        (window.end, window.longest_payload) = if bytes == N {
            (Cursor::<N>::BULK_BYTES, Self::MAX_PAYLOAD)
        } else {
            // A page each goes to the cursors and to the records in use.
            let bulk = bytes - 2 * PAGE;
            let longest = (bulk / 3 / PAGE * PAGE).clamp(PAGE, Self::MAX_PAYLOAD);
            (((bulk - longest) as u32).min(Cursor::<N>::BULK_BYTES), longest)
        };
    }

    /// Gives back the pages beyond the limit, if the consumer has taken every record.
    pub fn trim(&mut self) {
        let (records, window) = (self.produced.records, &self.window);
        // A cleared record would read as the one that is numbered zero.
        let has_old_records = window.resident_limit < N / 4
            && records.wrapping_sub(window.trimmed_at) as usize >= 2 * PAGE / LINE
            && records.checked_add(Cursor::<N>::RECORDS + 1).is_some();
        if !(window.has_shrunk || has_old_records) || self.is_unread() {
            return;
        }
        if std::mem::take(&mut self.window.has_shrunk) {
            let used = self.window.end as usize + self.window.longest_payload;
            self.memory.discard(Cursor::<N>::BULK_AT + used..N);
        }
        if has_old_records {
            self.window.trimmed_at = records;
            self.memory.discard(RECORDS_AT..Cursor::<N>::BULK_AT);
        }
    }

    #[inline]
    pub fn annex(&self) -> Annex<'_, N> {
        Annex(&self.memory)
    }

    /// Goes on in a copy of the ring, and returns its descriptor. The original never changes again.
    pub fn move_to_copy(&mut self) -> io::Result<OwnedFd> {
        let (copy, file) = SharedMemory::create("softib-ring")?;
        for at in [CONSUMED_AT, ANSWERED_AT] {
            copy.word(at).store(self.memory.word(at).load(Acquire), Relaxed);
        }
        let length = N - RECORDS_AT;
        copy.target(RECORDS_AT, length).copy_from(self.memory.source(RECORDS_AT, length));
        (self.memory, self.wants_room, self.window.has_shrunk) = (copy, false, true);
        Ok(file)
    }

    /// A reader of all that was pushed, unless the ring's own has taken any of it.
    pub fn take_back(self) -> Option<Consumer<N>> {
        let is_untouched = self.memory.word(CONSUMED_AT).load(Acquire) == 0;
        is_untouched.then(|| Consumer { memory: self.memory, consumed: 0 })
    }

    /// Whether a short record and then the [longest](Self::longest_payload) would fit.
    #[inline(always)]
    pub fn has_room(&mut self) -> bool {
        self.fits() || self.look_for_room()
    }

    /// Whether a short record and then one without a payload would fit.
    #[inline]
    pub fn has_room_for_head(&mut self) -> bool {
        self.has_room() || self.produced.has_free(self.consumed, 2, 2 * LINE)
    }

    #[inline]
    fn fits(&mut self) -> bool {
        let (records, bytes) = (Self::RESERVED_RECORDS + 2, self.longest_payload() + 4 * LINE);
        if self.produced.bytes % Cursor::<N>::BULK_BYTES < self.window.end {
            return self.produced.has_free(self.consumed, records, bytes);
        }
        let next = self.produced.at_next_lap();
        let fits = next.has_free(self.consumed, records, bytes);
        if fits {
            (self.produced, self.skips) = (next, SKIPS);
        }
        fits
    }

    fn look_for_room(&mut self) -> bool {
        self.consumed = Cursor::from_word(self.memory.word(CONSUMED_AT).load(Acquire));
        let fits = self.fits();
        if fits != self.wants_room {
            return fits;
        }
        self.wants_room = !fits;
        self.memory.word(WANTS_ROOM_AT).store(u64::from(!fits), Relaxed);
        // The consumer may have made room just before it could see the wish.
        fits || {
            barrier();
            self.look_for_room()
        }
    }

    /// Adds a record, after [`Self::has_room`]. If `fill` fails, or we die before it returns, the consumer sees nothing.
    #[inline(always)]
    pub fn push<E>(
        &mut self,
        head: &[u8],
        payload: usize,
        fill: impl FnOnce(Target<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        assert!(
            head.len() <= HEAD_CAPACITY && payload <= self.longest_payload().min(Self::MAX_PAYLOAD)
        );
        let record_at = self.produced.record_at();
        let (payload_at, next) = self.produced.step(head.len(), payload);
        fill(self.memory.target(payload_at, payload))?;
        self.memory.target(record_at + 8, head.len()).copy_from(head.into());
        let word = (payload as u64) << 40 | (head.len() as u64) << 32 | u64::from(next.records);
        self.memory.word(record_at).store(word | self.skips, Release);
        (self.produced, self.skips) = (next, 0);
        Ok(())
    }

    /// Speeds up a stream of records. For a lone record it would only make the consumer fetch a line again.
    #[inline]
    pub fn prepare_for_more(&self) {
        const AHEAD: u32 = 6;
        cpu::prepare_to_write(self.memory.word(self.produced.record_after(AHEAD)));
    }

    /// Speeds up a record that may follow at once, as an answer follows an acknowledgement.
    #[inline]
    pub fn prepare_for_one(&self) {
        cpu::prepare_to_write(self.memory.word(self.produced.record_at()));
    }

    /// How many records were pushed, wrapping.
    #[inline]
    pub fn produced(&self) -> u32 {
        self.produced.records
    }

    /// How many records the consumer says it has taken.
    pub fn consumed(&self) -> u32 {
        Cursor::<N>::from_word(self.memory.word(CONSUMED_AT).load(Acquire)).records
    }

    /// Whether the consumer has yet to take some record.
    pub fn is_unread(&self) -> bool {
        self.consumed() != self.produced.records
    }

    /// Whether the consumer [says](Consumer::publish_held_up) that its answers are waiting.
    pub fn is_held_up(&self) -> bool {
        self.memory.word(HELD_UP_AT).load(Relaxed) != 0
    }

    /// Whether the consumer has taken every record and [answered](Consumer::publish_answered) it.
    pub fn is_answered(&self) -> bool {
        self.memory.word(ANSWERED_AT).load(Acquire) as u32 == self.produced.records
    }
}

/// A `fill` for a payload that is already at hand.
pub fn copying(bytes: &[u8]) -> impl FnOnce(Target<'_>) -> Result<(), Infallible> {
    move |target| {
        target.copy_from(bytes.into());
        Ok(())
    }
}

/// The producer wrote a record that cannot be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a peer's ring holds a record with a head of {head} bytes and a payload of {payload}")]
pub struct Corrupt {
    head: usize,
    payload: usize,
}

/// The reading end.
#[derive(Debug)]
pub struct Consumer<const N: usize = SIZE> {
    memory: SharedMemory<N>,
    /// A [`Cursor`] as one word. Stored in halves, it could not be loaded whole without a stall.
    consumed: u64,
}

impl<const N: usize> Consumer<N> {
    /// A new ring, and the descriptor for its producer.
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        let (memory, file) = SharedMemory::create("softib-ring")?;
        Ok((Self { memory, consumed: 0 }, file))
    }

    pub fn open(file: impl AsFd) -> io::Result<Self> {
        Ok(Self { memory: SharedMemory::open(file)?, consumed: 0 })
    }

    #[inline]
    pub fn annex(&self) -> Annex<'_, N> {
        Annex(&self.memory)
    }

    /// Keeps the annex mapped, for use on other threads.
    pub fn share_annex(&self) -> SharedAnnex<N> {
        SharedAnnex(self.memory.clone())
    }

    /// Goes on in a [copy](Producer::move_to_copy) of the ring, from the same place.
    pub fn move_to(&mut self, file: impl AsFd) -> io::Result<()> {
        self.memory = SharedMemory::open(file)?;
        Ok(())
    }

    #[inline(always)]
    fn place(&self) -> Cursor<N> {
        Cursor::from_word(self.consumed)
    }

    /// How many records were taken, wrapping.
    #[inline(always)]
    pub fn taken(&self) -> u32 {
        self.place().records
    }

    /// How many records a consumer has [answered](Self::publish_answered).
    pub fn answered(&self) -> u32 {
        self.memory.word(ANSWERED_AT).load(Acquire) as u32
    }

    /// Where it is, for another consumer to [go on](Self::skip_to).
    pub fn cursor(&self) -> u64 {
        self.consumed
    }

    /// Says whether that was ahead of us.
    pub fn skip_to(&mut self, cursor: u64) -> bool {
        let cursor = Cursor::<N>::from_word(cursor);
        let is_ahead = cursor.records.wrapping_sub(self.place().records).cast_signed() > 0;
        if is_ahead {
            self.consumed = cursor.to_word();
        }
        is_ahead
    }

    /// Starts behind the last record that another consumer [released](Self::release).
    pub fn start_after_released(&mut self) {
        self.consumed = self.memory.word(CONSUMED_AT).load(Acquire);
    }

    /// Like [`Self::is_empty`], without looking further ahead.
    #[inline(always)]
    pub fn has_next(&self) -> bool {
        self.next_word().is_some()
    }

    #[inline]
    fn next_word(&self) -> Option<u64> {
        let word = self.memory.word(self.place().record_at()).load(Acquire);
        (word as u32 == self.place().records.wrapping_add(1)).then_some(word)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        // An acknowledgement and an answer often come together, and their lines can travel side by side.
        cpu::prepare_to_read(self.memory.word(self.place().record_after(1)));
        self.next_word().is_none()
    }

    /// Fetches the lines of a stream's next records side by side, where taking them would wait for each in turn.
    #[inline]
    pub fn prepare_for_more(&self) {
        for skipped in [2, 3] {
            cpu::prepare_to_read(self.memory.word(self.place().record_after(skipped)));
        }
    }

    pub fn next_head_starts_with(&self, prefix: [u8; 4]) -> bool {
        self.has_next() && self.next_head().starts_with(&prefix)
    }

    #[inline(always)]
    fn next_head(&self) -> [u8; HEAD_CAPACITY] {
        let mut copy = [0; HEAD_CAPACITY];
        Target::from(&mut copy[..])
            .copy_from(self.memory.source(self.place().record_at() + 8, HEAD_CAPACITY));
        copy
    }

    /// [Takes](Self::take) the next record, if any, and gives its room back.
    #[inline(always)]
    pub fn pop<R>(
        &mut self,
        read: impl FnOnce(&[u8], Source<'_>) -> R,
    ) -> Result<Option<R>, Corrupt> {
        let result = self.take(read)?;
        if result.is_some() {
            self.release();
        }
        Ok(result)
    }

    /// Hands the next record, if any, to `read`. The head is a copy, so the producer cannot change it once checked.
    #[inline(always)]
    pub fn take<R>(
        &mut self,
        read: impl FnOnce(&[u8], Source<'_>) -> R,
    ) -> Result<Option<R>, Corrupt> {
        let Some(word) = self.next_word() else { return Ok(None) };
        let (head, payload) = (usize::from(((word & !SKIPS) >> 32) as u8), (word >> 40) as usize);
        if head > HEAD_CAPACITY || payload > Cursor::<N>::MAX_PAYLOAD {
            return Err(Corrupt { head, payload });
        }
        let start = if word & SKIPS == 0 { self.place() } else { self.place().at_next_lap() };
        let (payload_at, next) = start.step(head, payload);
        let result = read(&self.next_head()[..head], self.memory.source(payload_at, payload));
        self.consumed = next.to_word();
        Ok(Some(result))
    }

    /// Gives the producer the room of the records that were taken.
    #[inline(always)]
    pub fn release(&self) {
        self.memory.word(CONSUMED_AT).store(self.consumed, Release);
    }

    /// Tells the producer that whatever answers its records so far has been sent.
    #[inline]
    pub fn publish_answered(&self) {
        self.memory.word(ANSWERED_AT).store(u64::from(self.place().records), Release);
    }

    /// Tells the producer whether answers are waiting for the fabric, however many more records are taken.
    #[inline]
    pub fn publish_held_up(&self, is_held_up: bool) {
        self.memory.word(HELD_UP_AT).store(is_held_up.into(), Relaxed);
    }

    /// Whether the producer found the ring full, and so needs waking now that records were taken.
    #[inline]
    pub fn producer_wants_room(&self) -> bool {
        self.memory.word(WANTS_ROOM_AT).load(Relaxed) != 0
    }
}

#[cfg(test)]
mod tests;
