//! What becomes of pinned pages when the address space changes.

use std::ops::Range;

use super::extent::{ChangeId, Extent, Pages, Place, Protection};
use super::populate::populate;
use super::table::{FIRST, Table, region_key};
use super::{aside, guarded, mappings};

/// Shorter runs are copied. Each run that is moved stays a mapping of its own, and a process has only 65,530.
const SHORTEST_MOVE: usize = 256 << 10;

/// How a call takes pages from their addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Removal {
    /// The mapping goes, or an empty one takes its place.
    Unmap,
    /// Other bytes take its place, and no thread may see zeros in between.
    Replace,
    /// The mapping stays, and only private pages go.
    Discard,
    /// Shared pages leave their file.
    Punch,
}

impl Removal {
    fn affects(self, pages: &Pages) -> bool {
        match (self, pages.place) {
            (_, Place::Moving | Place::Lost) => false,
            (Self::Unmap | Self::Replace, _) => true,
            (Self::Discard, place) => place == Place::Program && !pages.is_shared,
            (Self::Punch, place) => place == Place::Program && pages.is_shared,
        }
    }
}

/// Holds the accesses to those extents in `range` that `select` picks, until `change` gives them a place again.
fn hold(
    table: &mut Table,
    change: ChangeId,
    range: &Range<usize>,
    select: impl Fn(&Pages) -> bool,
) -> bool {
    let any = table.edit(range, |extent| {
        if !select(&extent.pages) {
            return false;
        }
        (extent.change, extent.before, extent.is_modified) = (change, extent.pages, false);
        extent.pages.place = Place::Moving;
        true
    });
    if any {
        table.quiesce(range);
    }
    any
}

fn is_held(extent: &Extent, change: ChangeId) -> bool {
    extent.change == change && extent.pages.place == Place::Moving
}

/// Saves the pinned pages that a call is about to remove from `range`. Returns whether there were any.
pub(super) fn keep(
    table: &mut Table,
    change: ChangeId,
    range: &Range<usize>,
    removal: Removal,
) -> bool {
    let any = hold(table, change, range, |pages| removal.affects(pages));
    set_aside(table, change, range, Place::Lost, |run, pages| save(run, pages, removal));
    any
}

/// Pages that were saved.
struct Saved {
    address: usize,
    is_shared: bool,
    /// Whether the program's mapping has lost its bytes.
    was_taken: bool,
}

fn save(run: &Range<usize>, pages: &Pages, removal: Removal) -> Option<Saved> {
    if pages.is_shared && removal != Removal::Punch {
        return alias(run);
    }
    let is_protected = pages.protection != Protection::Open;
    // A thread that ends discards its own stack, in which these frames lie.
    let stack = &raw const is_protected as usize;
    let may_take = run.len() >= SHORTEST_MOVE
        && !is_protected
        && !(run.start..run.end + SHORTEST_MOVE).contains(&stack)
        && matches!(removal, Removal::Unmap | Removal::Discard)
        // Taking pages unlocks their whole mapping.
        && !mappings::is_locked(run);
    // SAFETY: the program is about to give up the contents, and `undo` puts them back if that fails.
    let taken = if may_take { unsafe { aside::take(run) } } else { None };
    let address = taken.or_else(|| aside::copy(run, is_protected))?;
    Some(Saved { address, is_shared: false, was_taken: taken.is_some() })
}

fn alias(run: &Range<usize>) -> Option<Saved> {
    aside::alias(run).map(|address| Saved { address, is_shared: true, was_taken: false })
}

/// Points the held extents in `range` at what `save` makes of them. Regions that overlap go on sharing their pages.
fn set_aside(
    table: &mut Table,
    change: ChangeId,
    range: &Range<usize>,
    otherwise: Place,
    save: impl Fn(&Range<usize>, &Pages) -> Option<Saved>,
) {
    let mut rest = range.clone();
    while let Some((run, pages)) = next_run(table, change, &rest) {
        let saved = save(&run, &pages);
        table.edit(&run, |extent| {
            if !is_held(extent, change) {
                return false;
            }
            extent.pages.place = otherwise;
            if let Some(Saved { address, is_shared, was_taken }) = saved {
                let address = address + (extent.pages.address - run.start);
                extent.pages =
                    Pages { address, place: Place::Aside, protection: Protection::Open, is_shared };
                extent.is_modified = was_taken;
            }
            true
        });
        rest.start = run.end;
    }
}

/// The first stretch of held pages that can be saved in one piece.
fn next_run(
    table: &Table,
    change: ChangeId,
    range: &Range<usize>,
) -> Option<(Range<usize>, Pages)> {
    let mut held = table.overlapping(range.clone()).filter(|extent| is_held(extent, change));
    let first = held.next()?;
    let (mut run, mut pages) = (first.addresses(), first.pages);
    for extent in held {
        // Shared neighbours may be two mappings.
        let may_touch = !pages.is_shared && !extent.pages.is_shared;
        if extent.pages.address >= run.end + usize::from(may_touch) {
            break;
        }
        run.end = run.end.max(extent.addresses().end);
        pages.protection = pages.protection.max(extent.pages.protection);
    }
    Some((run, pages))
}

/// Holds the accesses to pages that `mremap` may move. [`finish_move`] or [`undo`] must follow.
pub(super) fn begin_move(table: &mut Table, change: ChangeId, range: &Range<usize>) -> bool {
    hold(table, change, range, |pages| pages.place == Place::Program)
}

pub(super) fn finish_move(table: &mut Table, change: ChangeId, range: &Range<usize>, to: usize) {
    table.edit(range, |extent| {
        if !is_held(extent, change) {
            return false;
        }
        extent.pages.address = to + (extent.pages.address - range.start);
        extent.pages.place = Place::Program;
        true
    });
}

/// Goes back to the program's pages after its call has failed.
pub(super) fn undo(table: &mut Table, change: ChangeId) {
    let mut after = FIRST;
    while let Some(extent) = table.next_by_region(after) {
        after = region_key(&extent);
        if extent.change != change {
            continue;
        }
        if extent.is_modified && !extent.pages.is_shared {
            let (to, from) = (extent.before.address, extent.pages.address);
            // SAFETY: the source was set aside, and the target is registered memory.
            let _ = unsafe {
                guarded::copy(to, from, extent.length)
                    || aside::force_write(to, from, extent.length)
            };
        }
        table.replace(&extent, &[Extent { pages: extent.before, ..extent }]);
        table.release(&extent);
    }
}

/// Prepares for a protection that keeps plain accesses out of `range`.
pub(super) fn restrict(table: &mut Table, range: &Range<usize>, protection: Protection) {
    // The kernel forces no write into a shared mapping, but a second mapping has its own protection.
    let change = table.new_change();
    hold(table, change, range, |pages| pages.is_shared && pages.place == Place::Program);
    set_aside(table, change, range, Place::Program, |run, _| alias(run));
    let any = table.edit(range, |extent| {
        let is_stricter = extent.pages.protection < protection;
        extent.pages.protection = protection;
        is_stricter
    });
    if any {
        table.quiesce(range);
    }
}

/// Notes that `range` allows plain accesses again, where its protection was at most `lifted`.
pub(super) fn unrestrict(table: &mut Table, range: &Range<usize>, lifted: Protection) {
    table.edit(range, |extent| {
        let old = std::mem::replace(&mut extent.pages.protection, Protection::Open);
        old != Protection::Open && old <= lifted
    });
}

/// Notes that pages were unmapped from `range` by a call that we did not see. Returns whether any were pinned.
pub(super) fn lose(table: &mut Table, range: &Range<usize>) -> bool {
    let change = table.new_change();
    let any = hold(table, change, range, |pages| pages.place != Place::Moving);
    set_aside(table, change, range, Place::Lost, |_, _| None);
    any
}

/// Takes back an `MADV_FREE` of pinned pages. Linux leaves those mapped, and never reclaims them.
pub(super) fn retain(table: &Table, range: &Range<usize>) {
    let mut rest = range.clone();
    while let Some(extent) = table.next_in(&rest, FIRST) {
        let pages = extent.split(&rest)[1].addresses();
        populate(&pages, true);
        rest.start = pages.end;
    }
}
