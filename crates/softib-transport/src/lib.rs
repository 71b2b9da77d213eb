//! An adapter: queue pairs, completion queues and memory keys (IBTA volume 1, chapters 9 to 11).
//!
//! [`Engine`] is the whole of it. `docs/transport.md` describes its layout and behaviour.
//!
//! This crate is internal: any release may change it. The `softib` crate is the API to depend on.
#![forbid(unsafe_code)]

mod address;
mod attributes;
mod backlog;
mod checkpoint;
mod checks;
mod completion;
mod devices;
mod engine;
mod event;
mod express;
mod handle;
mod hangs;
mod io;
mod memory;
mod notification;
mod path;
mod qp;
mod queue_log;
mod queues;
mod read_mostly;
mod replica;
mod resources;
mod run;
mod schedule;
mod scheduler;
mod shards;
mod state_log;
mod usage;
mod verbs;
mod work;
pub mod xrc;

pub use attributes::*;
pub use backlog::Backlog;
pub use checks::buffers::Poisoner;
pub use checks::program::{Freed, ProgramMemory, ReceiveQueueId};
pub use completion::*;
pub use devices::SharedDomains;
pub use engine::Engine;
pub use event::*;
pub use handle::*;
pub use hangs::HangFinder;
pub use io::*;
pub use memory::grant::{Accessor, Grant, GrantKind};
pub use memory::keys::Location;
pub use notification::*;
pub use qp::lease::{LeaseCandidate, RkeyLease};
pub use qp::summary::QpSummary;
pub use queue_log::Position;
pub use queues::cq::CqTemplate;
pub use queues::delay::CompletionDelay;
pub use queues::occupancy::Occupancy;
pub use replica::{Journal, Packet, Reach, Replica};
pub use run::{packet_of_run, split_run};
pub use shards::Keys;
pub use usage::{COUNTERS_PER_DEVICE, Counted, DeviceUsage, LocalUsage};
pub use work::*;
