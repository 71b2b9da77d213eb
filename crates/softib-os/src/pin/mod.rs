//! Registered memory: a region keeps its pages, whatever the program does to their addresses.
//!
//! An unprivileged process cannot pin its pages, so we see each call that would take them away, and save them first.
//! docs/architecture.md has the design.
//!
//! Those calls come from inside allocators, with their locks held. So all that runs on their behalf, or under the
//! table's lock, takes no other lock and does not allocate.

mod access;
mod aside;
mod calls;
mod changes;
mod extent;
mod fault;
mod filter;
mod freed;
mod gate;
mod guarded;
mod mappings;
mod populate;
mod redirect;
mod region;
mod registry;
mod table;
mod tree;

pub use calls::{intercept, intercept_sbrk};
pub use extent::{Lessor, MOST_SHARES};
pub use fault::{intercept_sigaction, note_signal_mask};
pub use freed::{Freed, StaleAccess, has_freed_pages, has_stale_access, record_frees};
pub use gate::Gate;
#[cfg(target_arch = "x86_64")]
pub use redirect::go::Runtime as GoRuntime;
pub use region::{PinError, Region, catch_faults, locked_bytes};
pub use registry::{Subscription, take_stale_access};
