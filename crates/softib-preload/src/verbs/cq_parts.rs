//! A completion queue has a part on each shard whose queue pairs use it. Most have one part in use.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::{Mutex, OnceLock};

use softib_adapter::Pause;
use softib_core::errno::Errno;
use softib_os::pin::MOST_SHARES;
use softib_transport::{Completion, CqId, Occupancy};

use super::lock;
use super::shard::Shard;
use crate::runtime::process::Process;

const FOR_SOLICITED: u8 = 1;
const FOR_ANY: u8 = 2;

pub struct CqParts {
    /// The part on the first shard, which every queue has.
    pub first: CqId,
    further: [OnceLock<CqId>; MOST_SHARES],
    /// A bit for each shard on which it has had users.
    used: AtomicU8,
    /// What the program has asked to be told of, or zero. Several parts may be armed for that one event.
    armed: AtomicU8,
    /// Which part a poll looks at first.
    turn: AtomicU8,
    /// Held while a part is added. The count is made for the second one in use.
    adding: Mutex<Option<Occupancy>>,
}

impl CqParts {
    pub fn new(first: CqId) -> Self {
        let (further, used, armed, turn, adding) = Default::default();
        Self { first, further, used, armed, turn, adding }
    }

    #[inline(always)]
    fn on(&self, shard: Shard) -> CqId {
        self.further[shard.index()].get().copied().unwrap_or(self.first)
    }

    /// The parts after the first.
    pub fn further(&self) -> impl Iterator<Item = (Shard, CqId)> {
        Shard::each_in(self.used.load(Acquire) & !1).map(|shard| (shard, self.on(shard)))
    }

    /// Where its users are, if it has had any.
    pub fn home(&self) -> Option<Shard> {
        Shard::each_in(self.used.load(Acquire)).next()
    }

    /// The part for a new user on `shard`. If that is a new part, `own` is called with it.
    pub fn for_user(
        &self,
        process: &Process,
        shard: Shard,
        own: impl FnOnce(CqId),
    ) -> Result<CqId, Errno> {
        let (mut occupancy, bit) = (lock(&self.adding), 1 << shard.index());
        let used = self.used.load(Acquire);
        if used & bit != 0 {
            return Ok(self.on(shard));
        }
        let adapter = shard.adapter(process);
        if shard != Shard::FIRST {
            let template = process.adapter.with_queues(|engine, _| engine.cq_template(self.first));
            let template = template.ok_or(Errno::EINVAL)?;
            let part = adapter.with_queues(|engine, _| engine.create_cq_part(template))?;
            own(*self.further[shard.index()].get_or_init(|| part));
        }
        if used != 0 {
            let occupancy = occupancy.get_or_insert_default();
            for shard in Shard::each_in(used | bit) {
                let adapter = shard.adapter(process);
                adapter.with_queues(|engine, _| engine.count_cq_in(self.on(shard), occupancy));
            }
        }
        // Either we see a concurrent arming, or it sees this part.
        self.used.store(used | bit, SeqCst);
        if used == 0 && shard == Shard::FIRST {
            return Ok(self.first);
        }
        if used == 0 {
            process.adapter.with_queues(|engine, _| engine.disarm_cq(self.first));
        }
        let (part, armed) = (self.on(shard), self.armed.load(SeqCst));
        if armed != 0 {
            adapter.with_queues(|engine, now| engine.arm_cq(now, part, armed == FOR_SOLICITED))?;
        }
        Ok(part)
    }

    pub fn arm(&self, process: &Process, solicited_only: bool) -> Result<(), Errno> {
        let before =
            self.armed.fetch_max(if solicited_only { FOR_SOLICITED } else { FOR_ANY }, SeqCst);
        let used = self.used.load(SeqCst).max(1);
        // Parts that did not raise the last event are still armed for it.
        let is_outdated = before == 0 && !used.is_power_of_two();
        Shard::each_in(used).try_for_each(|shard| {
            shard.adapter(process).with_queues(|engine, now| {
                if is_outdated {
                    engine.disarm_cq(self.on(shard));
                }
                engine.arm_cq(now, self.on(shard), solicited_only)
            })
        })
    }

    /// Whether the program is to get a part's event. It has not asked for that of a second part.
    pub fn take_event(&self) -> bool {
        self.armed.swap(0, SeqCst) != 0 || self.used.load(Acquire).count_ones() <= 1
    }

    /// Hands up to `most` completions to `take`, each with its index.
    #[inline(always)]
    pub fn poll(
        &self,
        process: &Process,
        most: usize,
        mut take: impl FnMut(usize, Completion),
    ) -> usize {
        let used = self.used.load(Acquire);
        if used <= 1 {
            return process.adapter.poll(self.first, most, take);
        }
        self.poll_further(process, used, most, &mut take)
    }

    #[inline(never)]
    fn poll_further(
        &self,
        process: &Process,
        used: u8,
        most: usize,
        take: &mut impl FnMut(usize, Completion),
    ) -> usize {
        // A part that is never short must not shut the others out.
        let turn = if used.is_power_of_two() { 0 } else { self.turn.fetch_add(1, Acquire) };
        let later = u8::MAX << (usize::from(turn) % MOST_SHARES);
        // A pause after the first part would make what that one showed out of date.
        let (mut found, mut pause) =
            (0, if used.is_power_of_two() { Pause::Nap } else { Pause::Yield });
        for shard in Shard::each_in(used & later).chain(Shard::each_in(used & !later)) {
            let take = |index, completion| take(found + index, completion);
            found += shard.adapter(process).poll_with(pause, self.on(shard), most - found, take);
            pause = Pause::None;
        }
        found
    }
}
