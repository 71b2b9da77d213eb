//! Lays the node's generated `sys` and `dev` over the machine's, as mounts would. docs/architecture.md says how.

pub mod attributes;
mod changes;
mod computed;
mod directories;
mod fts;
mod ftw;
mod listing;
mod lookup;
mod open;
mod overlay;
mod queries;
mod search;
mod status;
mod walk;

use crate::runtime::next::Next;

pub(super) static HIDDEN: [&[&Next]; 9] = [
    attributes::HIDDEN,
    changes::HIDDEN,
    fts::HIDDEN,
    ftw::HIDDEN,
    listing::HIDDEN,
    open::HIDDEN,
    queries::HIDDEN,
    search::HIDDEN,
    status::HIDDEN,
];

pub(super) fn prepare() {
    directories::note_working_directory();
}
