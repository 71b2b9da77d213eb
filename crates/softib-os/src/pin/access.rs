//! Accesses to a region, at its registered address or wherever the table says that its pages are.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::extent::{Extent, Place, Protection, RegionState};
use super::freed::StaleAccess;
use super::registry::Registry;
use super::table::{Table, sleep_micros};
use super::{aside, changes, guarded, mappings};
use crate::view::BadAccess;

/// What to do with some registered bytes. An address here is that of as many bytes of ours.
#[derive(Clone, Copy)]
pub(super) enum Operation<'a> {
    Read {
        into: usize,
    },
    Write {
        from: usize,
    },
    /// Of one aligned word.
    Update {
        change: &'a dyn Fn(u64) -> u64,
        old: &'a Cell<u64>,
    },
}

impl Operation<'_> {
    #[inline(always)]
    pub fn writes(self) -> bool {
        matches!(self, Self::Write { .. } | Self::Update { .. })
    }

    fn skip(self, count: usize) -> Self {
        match self {
            Self::Read { into } => Self::Read { into: into + count },
            Self::Write { from } => Self::Write { from: from + count },
            Self::Update { .. } => self,
        }
    }

    /// False after a fault.
    ///
    /// # Safety
    /// The bytes at `address` are registered, and the operation's own are valid for `length`.
    #[inline(always)]
    pub unsafe fn at(self, address: usize, length: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Read { into } => guarded::copy(into, address, length),
                Self::Write { from } => guarded::copy(address, from, length),
                Self::Update { change, old } => {
                    let Some(found) = guarded::update(address, change) else { return false };
                    old.set(found);
                    true
                }
            }
        }
    }

    /// The same, whatever the protection. An update is atomic among the adapter's, and the program cannot write.
    ///
    /// # Safety
    /// As for [`Self::at`].
    unsafe fn forced_at(self, address: usize, length: usize) -> bool {
        // SAFETY: the caller's promise. An update's length is that of its word.
        unsafe {
            match self {
                Self::Read { into } => aside::force_read(into, address, length),
                Self::Write { from } => aside::force_write(address, from, length),
                Self::Update { change, old } => {
                    aside::force_read(old.as_ptr() as usize, address, length) && {
                        let new = change(old.get());
                        aside::force_write(address, &raw const new as usize, length)
                    }
                }
            }
        }
    }
}

/// Carries out `operation` on the pages that a region has pinned at `bytes`.
///
/// # Safety
/// The operation's own bytes are valid for that length.
pub(super) unsafe fn through_table(
    registry: &Registry,
    state: &RegionState,
    bytes: Range<usize>,
    operation: Operation<'_>,
) -> Result<(), BadAccess> {
    /// Ten seconds or more. `mremap` takes less, unless a signal handler has jumped out of it.
    const MOST_SLEEPS: usize = 200_000;
    let mut access = Access { state, start: bytes.start, rest: bytes, operation };
    for _ in 0..MOST_SLEEPS {
        registry.with(|table| access.advance(table))?;
        if access.rest.is_empty() {
            return Ok(());
        }
        sleep_micros(50);
    }
    Err(BadAccess)
}

struct Access<'a> {
    state: &'a RegionState,
    start: usize,
    rest: Range<usize>,
    operation: Operation<'a>,
}

impl Access<'_> {
    /// Goes on to the end, or to pages that are being moved.
    fn advance(&mut self, table: &mut Table) -> Result<(), BadAccess> {
        let mut has_restricted = false;
        while !self.rest.is_empty() {
            let extent = table.find(self.state, self.rest.start).ok_or(BadAccess)?;
            if extent.pages.place == Place::Moving {
                break;
            }
            let offset = self.rest.start - extent.home;
            let address = extent.pages.address + offset;
            let bytes = address..address + self.rest.len().min(extent.length - offset);
            if self.attempt(&extent, &bytes) {
                self.note_if_stale(table, &extent, bytes.len());
                if self.operation.writes()
                    && extent.pages.place == Place::Aside
                    && !extent.is_modified
                {
                    table.replace(&extent, &[Extent { is_modified: true, ..extent }]);
                }
                self.rest.start += bytes.len();
                has_restricted = false;
                continue;
            }
            if extent.pages.place == Place::Lost || has_restricted {
                return Err(BadAccess);
            }
            // A call that we did not see has unmapped or protected the pages, or their file has shrunk.
            let pages = mappings::pages_of(&bytes).ok_or(BadAccess)?;
            if !mappings::gap_among(&pages).is_some_and(|gap| changes::lose(table, &gap)) {
                changes::restrict(table, &pages, Protection::Restricted);
                has_restricted = true;
            }
        }
        Ok(())
    }

    /// A program may free memory that a peer still writes to. Data goes astray only once the address is in use again.
    fn note_if_stale(&self, table: &mut Table, extent: &Extent, length: usize) {
        if !self.state.is_known_stale.load(Relaxed)
            && let Some(freed) = table.frees.judge(extent, self.rest.start)
            && freed.is_replaced
        {
            let (addresses, is_write) =
                (self.rest.start..self.rest.start + length, self.operation.writes());
            let access = StaleAccess { region: extent.region, addresses, is_write, freed };
            self.state.is_known_stale.store(table.frees.offer(access), Relaxed);
        }
    }

    fn attempt(&self, extent: &Extent, bytes: &Range<usize>) -> bool {
        let operation = self.operation.skip(self.rest.start - self.start);
        if extent.pages.place == Place::Lost {
            // No mapping could show such a write, so it needs no pages. Only reading them would tell.
            return !extent.pages.is_shared && matches!(operation, Operation::Write { .. });
        }
        let (address, length) = (bytes.start, bytes.len());
        // SAFETY: the extent has these bytes, and the caller of `through_table` vouches for the operation's.
        unsafe {
            // Where the kernel forces nothing, the protection may still allow this access.
            extent.pages.protection != Protection::Open && operation.forced_at(address, length)
                || operation.at(address, length)
        }
    }
}
