//! Runs the state machines on the operating system, in two wings: [`fabric`] is the fabric process,
//! and [`adapter`] lives inside each program.
//!
//! This crate is internal: any release may change it. The `softib` crate is the API to depend on.
#![forbid(unsafe_code)]

pub mod adapter;
mod clock;
mod connection;
pub mod directory;
pub mod fabric;
pub mod identity;
mod lane;
pub mod network;
mod protocol;
pub mod slips;
pub mod sysfs;
mod tally;

pub use clock::Clock;
pub use connection::{Control, Seen, Watch};
