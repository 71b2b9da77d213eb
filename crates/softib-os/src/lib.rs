//! softib's system calls and CPU instructions, each behind a safe interface.
//!
//! This crate is internal: any release may change it. The `softib` crate is the API to depend on.

mod allocation;
pub mod cpu;
pub mod credentials;
pub mod eventfd;
pub mod exit_status;
mod fault_mask;
pub mod fork;
pub mod heap;
pub mod hold;
pub mod holder;
pub mod interfaces;
pub mod ip_options;
pub mod liveness_mutex;
pub mod membarrier;
pub mod modules;
pub mod pid_namespace;
pub mod pin;
pub mod proc_stat;
pub mod process;
mod recovery;
pub mod remote;
pub mod sanitizer;
pub mod shared;
pub mod sigio;
pub mod signal;
pub mod stack;
pub mod symbol;
pub mod thread;
pub mod thread_sanitizer;
pub mod threads;
pub mod time_slice;
pub mod udp;
mod view;
mod wait;

pub use allocation::Allocation;
pub use pin::Region;
pub use view::{BadAccess, Source, Target};
pub use wait::Wait;
