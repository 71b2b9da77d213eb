//! softib's use of the operating system: every `unsafe` block outside the C face is here.
//!
//! This crate is internal: any release may change it. The `softib` crate is the API to depend on.

pub mod channel;
pub mod cpu;
pub mod doorbell;
pub mod interfaces;
pub mod lock;
mod mapping;
pub mod placement;
pub mod process;
mod region;
pub mod ring;
pub mod shared;
pub mod shortcut;
pub mod signal;
pub mod thread;
pub mod udp;
mod view;

pub use mapping::shared_segment_at;
pub use region::{BadAccess, MemoryChange, Region};
pub use view::{Source, Target};
