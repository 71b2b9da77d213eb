//! The table of memory keys.
//!
//! A key is 24 random bits and a tag byte. Its low random bits are also its slot, so keys are
//! unpredictable and yet a lookup hashes nothing.

use std::collections::VecDeque;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha20Rng;
use serde::{Deserialize, Serialize};
use softib_wire::RKey;

use super::grant::{Accessor, Grant, GrantKind};
use super::key_sites::KeySites;
use crate::event::{Denial, Denied, Extent};
use crate::handle::{MemoryId, MwId};
use crate::io::{AccessFault, Span};
use crate::state_log::{StateLog, take_encoded};
use crate::work::Sge;

const TAG_BITS: u32 = 8;
const MAX_SLOTS: usize = 1 << (32 - TAG_BITS);
/// How many revoked keys are remembered, to explain a late use of one.
const REMEMBERED: usize = 64;

#[derive(Debug, Clone, Copy)]
pub(crate) struct KeyEntry {
    pub grant: Grant,
    pub window: Option<MwId>,
}

/// Where a [replica](crate::Replica) finds a block of memory, in words that only the hosts read.
pub type Location = [u64; 2];

/// An entry of the table's log.
#[derive(Debug, Serialize, Deserialize)]
enum Change {
    Put(Grant, Option<Location>),
    Remove(RKey),
}

#[derive(Debug)]
pub(crate) struct KeyTable {
    /// A power of two long, and at most half full.
    slots: Vec<Option<KeyEntry>>,
    used: usize,
    pub sites: KeySites,
    revoked: VecDeque<Grant>,
    /// Counts the changes that may take a right away from a peer.
    pub revocations: u64,
    random: ChaCha20Rng,
    /// By [`MemoryId`].
    locations: Vec<Option<Location>>,
    log: StateLog,
    has_uncommitted: bool,
}

/// `key` with the tag byte of `tag`.
pub(crate) fn retag(key: RKey, tag: RKey) -> RKey {
    RKey(key.0 & !0xff | tag.0 & 0xff)
}

impl KeyTable {
    pub fn new(seed: u64) -> Self {
        let random = ChaCha20Rng::seed_from_u64(seed);
        let (used, revoked, revocations, locations, log, has_uncommitted) = Default::default();
        Self {
            slots: vec![None; 8],
            sites: KeySites::default(),
            used,
            revoked,
            revocations,
            random,
            locations,
            log,
            has_uncommitted,
        }
    }

    pub fn reseed(&mut self, seed: u64) {
        self.random = ChaCha20Rng::seed_from_u64(seed);
    }

    #[inline]
    fn slot(&self, key: RKey) -> usize {
        (key.0 >> TAG_BITS) as usize & (self.slots.len() - 1)
    }

    /// A key for the next [`put`](Self::put), unless the table is full.
    pub fn draw(&mut self) -> Option<RKey> {
        if self.used * 2 >= self.slots.len() {
            self.grow()?;
        }
        // Programs use keys near 0 and near all ones to mean "none".
        let is_ordinary = |key: &RKey| (2..MAX_SLOTS - 1).contains(&((key.0 >> TAG_BITS) as usize));
        loop {
            let key = RKey(self.random.next_u32());
            if is_ordinary(&key) && self.slots[self.slot(key)].is_none() {
                return Some(key);
            }
        }
    }

    fn grow(&mut self) -> Option<()> {
        if self.slots.len() == MAX_SLOTS {
            return None;
        }
        // Keys that differ in their low bits still differ with one bit more.
        let doubled = vec![None; self.slots.len() * 2];
        for entry in std::mem::replace(&mut self.slots, doubled).into_iter().flatten() {
            let slot = self.slot(entry.grant.key);
            self.slots[slot] = Some(entry);
        }
        Some(())
    }

    /// Adds an entry, or replaces the one whose key differs at most in its tag.
    pub fn put(&mut self, entry: KeyEntry) {
        let slot = self.slot(entry.grant.key);
        self.revocations += u64::from(self.slots[slot].is_some());
        match self.slots[slot].replace(entry) {
            Some(old) if old.grant.key != entry.grant.key => self.remember(old.grant),
            Some(_) => {}
            None => self.used += 1,
        }
        self.append(&put_change(entry.grant, &self.locations));
        // The send behind a bind may tell a peer of the key before the host next commits.
        if entry.grant.kind != GrantKind::UnboundWindow && self.has_uncommitted {
            self.commit_log();
        }
    }

    pub fn remove(&mut self, key: RKey) {
        let slot = self.slot(key);
        if let Some(old) = self.slots[slot].take() {
            self.used -= 1;
            self.revocations += 1;
            self.remember(old.grant);
            self.append(&Change::Remove(key));
        }
    }

    fn remember(&mut self, grant: Grant) {
        self.revoked.truncate(REMEMBERED - 1);
        self.revoked.push_front(grant);
    }

    pub fn get(&self, key: RKey) -> Option<&KeyEntry> {
        self.slots[self.slot(key)].as_ref().filter(|entry| entry.grant.key == key)
    }

    /// Like [`check`](Self::check), without the explanation.
    #[inline(always)]
    pub fn find(
        &self,
        accessor: Accessor,
        key: RKey,
        address: u64,
        length: u32,
    ) -> Result<Span, Denied> {
        let entry = self.slots[self.slot(key)].as_ref().ok_or(Denied::UnknownKey)?;
        entry.grant.check(accessor, key, address, length)
    }

    #[inline(always)]
    pub fn check(
        &self,
        accessor: Accessor,
        key: RKey,
        address: u64,
        length: u32,
    ) -> Result<Span, Box<Denial>> {
        self.find(accessor, key, address, length)
            .map_err(|reason| self.explain(reason, accessor, key, address, length))
    }

    /// Checks a range and hands it to `access`, whose fault becomes a denial too.
    #[inline(always)]
    pub fn access<T>(
        &self,
        accessor: Accessor,
        Sge { address, length, key }: Sge,
        access: impl FnOnce(Span) -> Result<T, AccessFault>,
    ) -> Result<T, Box<Denial>> {
        access(self.check(accessor, RKey(key), address, length)?).map_err(|AccessFault| {
            self.explain(Denied::Unmapped, accessor, RKey(key), address, length)
        })
    }

    /// Visits `length` bytes of a scatter list from `start` on, giving each span's distance from `start`.
    #[inline(always)]
    pub fn walk(
        &self,
        accessor: Accessor,
        list: &[Sge],
        (mut start, length): (u32, u32),
        mut visit: impl FnMut(u32, Span) -> Result<(), AccessFault>,
    ) -> Result<(), Box<Denial>> {
        if let (&[sge], 0) = (list, start)
            && (1..=sge.length).contains(&length)
        {
            return self.access(
                accessor,
                Sge { length, ..sge },
                #[inline(always)]
                |span| visit(0, span),
            );
        }
        let mut done = 0;
        for sge in list {
            if done == length {
                break;
            }
            if start >= sge.length {
                start -= sge.length;
                continue;
            }
            let piece = Sge {
                address: sge.address.saturating_add(start.into()),
                length: (sge.length - start).min(length - done),
                key: sge.key,
            };
            self.access(accessor, piece, |span| visit(done, span))?;
            done += piece.length;
            start = 0;
        }
        Ok(())
    }

    #[cold]
    pub fn explain(
        &self,
        reason: Denied,
        accessor: Accessor,
        key: RKey,
        address: u64,
        length: u32,
    ) -> Box<Denial> {
        let current = self.get(key).map(|entry| &entry.grant);
        let grant = current.or_else(|| self.revoked.iter().find(|grant| grant.key == key));
        Box::new(Denial {
            key,
            address,
            length,
            needs: accessor.needs,
            reason: match grant.filter(|_| current.is_none()) {
                Some(Grant { kind: GrantKind::Region, .. }) => Denied::StaleKey,
                Some(_) => Denied::OldWindowKey,
                None => reason,
            },
            is_window: grant.is_some_and(|grant| grant.kind != GrantKind::Region),
            sites: self.sites.of(key),
            extent: grant.map(|&Grant { iova, length, access, .. }| Extent {
                iova,
                length,
                access,
            }),
        })
    }
}

/// The table's [log](crate::state_log), which is apart from the queue pairs' so that traffic never rewrites it.
impl KeyTable {
    pub fn log_address(&self) -> u64 {
        self.log.address()
    }

    pub fn locate(&mut self, memory: MemoryId, location: Option<Location>) {
        let index = memory.0 as usize;
        self.locations.resize(self.locations.len().max(index + 1), None);
        self.locations[index] = location;
    }

    pub fn grants(&self) -> impl Iterator<Item = Grant> {
        self.slots.iter().flatten().map(|entry| entry.grant)
    }

    pub fn locations(&self) -> impl Iterator<Item = (MemoryId, Location)> {
        (0..).zip(&self.locations).filter_map(|(id, &location)| Some((MemoryId(id), location?)))
    }

    fn append(&mut self, change: &Change) {
        if self.log.is_kept() {
            self.log.append_encoded(change);
            self.has_uncommitted = true;
        }
    }

    #[inline(always)]
    pub fn has_uncommitted(&self) -> bool {
        self.has_uncommitted
    }

    pub fn is_logged(&self) -> bool {
        self.log.is_kept()
    }

    pub fn commit_log(&mut self) {
        self.has_uncommitted = false;
        if !self.log.commit() {
            self.log.checkpoint(&|log| {
                for entry in self.slots.iter().flatten() {
                    log.append_encoded(&put_change(entry.grant, &self.locations));
                }
            });
        }
    }

    /// Makes the changes in another table's log. `None` for words that no table wrote.
    pub fn load(&mut self, mut words: &[u64]) -> Option<()> {
        while let Some(&first) = words.split_off_first() {
            match take_encoded(first, &mut words)? {
                Change::Remove(key) => self.remove(key),
                Change::Put(grant, location) => {
                    let is_other = |old: KeyEntry| retag(old.grant.key, grant.key) != grant.key;
                    while self.slots[self.slot(grant.key)].is_some_and(is_other) {
                        self.grow()?;
                    }
                    if grant.kind != GrantKind::UnboundWindow {
                        ((grant.memory.0 as usize) < MAX_SLOTS).then_some(())?;
                        self.locate(grant.memory, location);
                    }
                    self.put(KeyEntry { grant, window: None });
                }
            }
        }
        Some(())
    }
}

fn put_change(grant: Grant, locations: &[Option<Location>]) -> Change {
    Change::Put(grant, locations.get(grant.memory.0 as usize).copied().flatten())
}
