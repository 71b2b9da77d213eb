//! The extents of all pinned regions, by region and by present address.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use rustix::thread::{Timespec, nanosleep};

use super::aside;
use super::extent::{ChangeId, Extent, Lessor, Place, RegionState};
use super::filter::Filter;
use super::freed::{self, FreeLog};
use super::tree::{Key, Tree};
use crate::membarrier;

pub(super) const FIRST: Key = (0, 0, 0);

pub(super) struct Table {
    by_region: Tree<Extent>,
    /// Lost extents have no address.
    by_address: Tree<()>,
    pub lessors: Tree<&'static dyn Lessor>,
    pub frees: FreeLog,
    filter: &'static Filter,
    /// Whether regions rely on `membarrier` in place of a fence of their own.
    has_membarrier: bool,
    last_change: u64,
}

pub(super) fn region_key(extent: &Extent) -> Key {
    (extent.region, extent.home + extent.length, 0)
}

pub(super) fn address_key(extent: &Extent) -> Key {
    (extent.pages.address, extent.region, extent.home)
}

fn state_of(extent: &Extent) -> &RegionState {
    // SAFETY: a region takes its extents out of the table before its state is freed.
    unsafe { &*(extent.region as *const RegionState) }
}

/// Unlike the C library's sleeps, this is no cancellation point.
pub(super) fn sleep_micros(micros: i64) {
    let _ = nanosleep(&Timespec { tv_sec: 0, tv_nsec: micros * 1000 });
}

impl Table {
    pub fn new(filter: &'static Filter, has_membarrier: bool) -> Self {
        let (by_region, by_address, lessors) = (Tree::new(), Tree::new(), Tree::new());
        Self {
            by_region,
            by_address,
            lessors,
            frees: FreeLog::new(),
            filter,
            has_membarrier,
            last_change: 0,
        }
    }

    pub fn new_change(&mut self) -> ChangeId {
        self.last_change += 1;
        ChangeId(self.last_change)
    }

    /// Adds a region's extents, unless memory has run out.
    ///
    /// # Safety
    /// The region's state lives until [`Self::remove_region`].
    pub unsafe fn add(&mut self, extents: &[Extent]) -> bool {
        // A later call that splits extents cannot be refused.
        let room = extents.len() + 64;
        if !(self.by_region.reserve(room) && self.by_address.reserve(room)) {
            return false;
        }
        for extent in extents {
            self.count(extent, 1);
            self.link(extent);
        }
        true
    }

    pub fn remove_region(&mut self, state: &RegionState) {
        while let Some(extent) = self.find(state, 0) {
            self.replace(&extent, &[]);
            self.release(&extent);
        }
    }

    /// Gives back those pages of a former extent that were kept, and that no other needs.
    pub fn release(&self, former: &Extent) {
        let mut rest = former.addresses();
        while former.pages.place == Place::Aside && !rest.is_empty() {
            let needed = self.next_in(&rest, FIRST).map_or(rest.end..rest.end, |it| it.addresses());
            if rest.start < needed.start {
                // SAFETY: the pages were set aside, and no extent has them any more.
                unsafe { aside::unmap(rest.start..needed.start) };
            }
            rest.start = needed.end;
        }
    }

    /// The region's extent that was registered at `home`, or else its next.
    pub fn find(&self, state: &RegionState, home: usize) -> Option<Extent> {
        let region = std::ptr::from_ref(state) as usize;
        self.next_by_region((region, home, 0)).filter(|extent| extent.region == region)
    }

    pub fn next_by_region(&self, after: Key) -> Option<Extent> {
        self.by_region.next(after, 0).map(|(_, extent)| extent)
    }

    /// The extent with the least [`address_key`] above `after` that has any of `range`.
    pub fn next_in(&self, range: &Range<usize>, after: Key) -> Option<Extent> {
        let ((address, region, home), ()) = self.by_address.next(after, range.start)?;
        if address >= range.end || range.is_empty() {
            return None;
        }
        self.next_by_region((region, home, 0))
    }

    pub fn overlapping(&self, range: Range<usize>) -> impl Iterator<Item = Extent> {
        let first = self.next_in(&range, FIRST);
        std::iter::successors(first, move |last| self.next_in(&range, address_key(last)))
    }

    /// Shows `edit` each extent's part in `range`. It returns whether it changed that, as does this of any.
    /// A changed part may be shown again.
    pub fn edit(
        &mut self,
        range: &Range<usize>,
        mut edit: impl FnMut(&mut Extent) -> bool,
    ) -> bool {
        let (mut after, mut has_changed) = (FIRST, false);
        while let Some(extent) = self.next_in(range, after) {
            after = address_key(&extent);
            let mut parts = extent.split(range);
            if edit(&mut parts[1]) {
                self.replace(&extent, &parts);
                has_changed = true;
            }
        }
        has_changed
    }

    pub fn replace(&mut self, old: &Extent, new: &[Extent]) {
        let new = new.iter().filter(|extent| extent.length != 0);
        // The counts are read without the lock, and must not pass through zero.
        for extent in new.clone() {
            self.count(extent, 1);
        }
        self.by_region.remove(region_key(old));
        self.by_address.remove(address_key(old));
        for extent in new {
            self.link(extent);
        }
        self.count(old, -1);
    }

    fn link(&mut self, extent: &Extent) {
        self.by_region.insert(region_key(extent), usize::MAX, *extent);
        if extent.pages.place != Place::Lost {
            self.by_address.insert(address_key(extent), extent.addresses().end, ());
        }
    }

    fn count(&self, extent: &Extent, step: isize) {
        if extent.pages.place != Place::Lost {
            self.filter.count(&extent.addresses(), extent.pages.is_shared, step);
        }
        if !extent.is_regular() {
            freed::count(extent, step);
            state_of(extent).irregular.fetch_add(step.cast_unsigned(), Release);
        }
    }

    /// Waits until nobody uses the addresses of the irregular extents in `range`. Later accesses come to the table.
    pub fn quiesce(&self, range: &Range<usize>) {
        /// A signal handler may have interrupted the access, and be our caller or wait for it.
        const MOST_SLEEPS: usize = 40_000;
        fence(SeqCst);
        if self.has_membarrier && !membarrier::run() {
            // The program has since confined itself. No store stays unseen for this long.
            sleep_micros(20_000);
        }
        let (mut sleeps, mut was_lent) = (0, false);
        for extent in self.overlapping(range.clone()).filter(|extent| !extent.is_regular()) {
            let state = state_of(&extent);
            for is_in_access in state.all_access_flags() {
                while is_in_access.load(Acquire) && sleeps < MOST_SLEEPS {
                    sleep_micros(20);
                    sleeps += 1;
                }
            }
            was_lent |= state.was_lent.load(Relaxed);
        }
        let mut after = FIRST;
        while was_lent && let Some((key, lessor)) = self.lessors.next(after, 0) {
            lessor.revoke(range.clone());
            after = key;
        }
    }
}
