//! Where a region's pages are.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// Lets other processes use a region's addresses by themselves.
pub trait Lessor: Send + Sync {
    /// Voids every lease on any of these addresses, and waits for the copies under way.
    ///
    /// It runs on any thread, perhaps inside the program's allocator or under the adapter's lock. So it must not
    /// allocate, free, or wait for a thread that does.
    fn revoke(&self, addresses: Range<usize>);
}

/// How many threads may use one region at a time, each by a [share](super::Region::share) of its own.
pub const MOST_SHARES: usize = 4;

/// A flag in a cache line of its own.
#[derive(Debug, Default)]
#[repr(align(64))]
pub(super) struct AccessFlag(pub AtomicBool);

/// What a region's users and the table tell each other without a lock.
#[derive(Debug, Default)]
pub(super) struct RegionState {
    /// Set during an access at the registered address.
    pub is_in_access: AtomicBool,
    /// The same for each user, once there are several.
    pub access_flags: OnceLock<Box<[AccessFlag; MOST_SHARES]>>,
    pub shares: AtomicUsize,
    /// Counts the extents that are not [regular](Extent::is_regular), plus [`CHECKED`].
    pub irregular: AtomicUsize,
    pub was_lent: AtomicBool,
    /// Whether a use of pages that the program gave up has been told of.
    pub is_known_stale: AtomicBool,
}

impl RegionState {
    pub fn all_access_flags(&self) -> impl Iterator<Item = &AtomicBool> {
        let shared = self.access_flags.get().into_iter().flat_map(|flags| flags.iter());
        shared.map(|flag| &flag.0).chain([&self.is_in_access])
    }
}

/// Marks a region whose pages may go away with no call of this process, or whose accesses need a fence.
pub(super) const CHECKED: usize = 1 << (usize::BITS - 2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// In a mapping of the program's.
    Program,
    /// There too, but `mremap` may be moving them.
    Moving,
    /// In a mapping of ours, since the program has given them up.
    Aside,
    /// Given up, and could not be kept.
    Lost,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Protection {
    Open,
    /// By `mprotect`.
    Restricted,
    /// By a protection key, which `mprotect` leaves on them.
    Keyed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Pages {
    pub address: usize,
    pub place: Place,
    pub protection: Protection,
    /// If so, they lie in one mapping.
    pub is_shared: bool,
}

/// Names one call of the program's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct ChangeId(pub u64);

/// Consecutive pages of one region that have shared their fate.
#[derive(Debug, Clone, Copy)]
pub(super) struct Extent {
    /// The address of the region's [`RegionState`].
    pub region: usize,
    /// The address at which the pages were registered.
    pub home: usize,
    pub length: usize,
    pub pages: Pages,
    /// The last call that affected them, and what to go back to if it fails.
    pub change: ChangeId,
    pub before: Pages,
    /// Whether the bytes differ from those at `before`.
    pub is_modified: bool,
}

impl Extent {
    pub fn new(state: &RegionState, addresses: Range<usize>, is_shared: bool) -> Self {
        let (home, length) = (addresses.start, addresses.len());
        let pages =
            Pages { address: home, place: Place::Program, protection: Protection::Open, is_shared };
        let region = std::ptr::from_ref(state) as usize;
        Self { region, home, length, pages, change: ChangeId(0), before: pages, is_modified: false }
    }

    pub fn addresses(&self) -> Range<usize> {
        self.pages.address..self.pages.address + self.length
    }

    /// Whether a plain access at the registered address reaches the pages.
    pub fn is_regular(&self) -> bool {
        let Pages { address, place, protection, .. } = self.pages;
        (address, place, protection) == (self.home, Place::Program, Protection::Open)
    }

    /// The parts below, inside and above `range`, of which some may be empty.
    pub fn split(&self, range: &Range<usize>) -> [Self; 3] {
        let offset = |address: usize| address.saturating_sub(self.pages.address).min(self.length);
        let (start, end) = (offset(range.start), offset(range.end));
        [0..start, start..end, end..self.length].map(|offsets| {
            let mut part = Self { home: self.home + offsets.start, length: offsets.len(), ..*self };
            part.pages.address += offsets.start;
            part.before.address += offsets.start;
            part
        })
    }
}
