//! What a fabric's processes share: rings, doorbells, the channel to the fabric and its protocol.
//!
//! This crate is internal: any release may change it. The `softib` crate is the API to depend on.

pub mod aliases;
pub mod channel;
pub mod clock;
pub mod connection;
pub mod control_ring;
pub mod device_list;
pub mod directory;
pub mod doorbell;
mod error;
pub mod file_pipe;
pub mod hw_counters;
pub mod identity;
pub mod interface;
pub mod inventory;
pub mod lease;
pub mod lock;
pub mod network;
pub mod node_tag;
pub mod packet_ring;
mod peer;
pub mod port_counters;
pub mod protocol;
pub mod ring;
pub mod stall;
pub mod sys;
pub mod sysfs;
pub mod takeover;
pub mod tap;
pub mod usage;
pub mod wake;
pub mod yielding;

pub use clock::Clock;
pub use connection::{Control, Seen, Watch};
