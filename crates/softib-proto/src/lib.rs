//! softib's protocols as state machines, with no I/O, clock or thread.
//!
//! This crate is internal: any release may change it. The `softib` crate is the API to depend on.
#![forbid(unsafe_code)]

pub mod cm;
pub mod device;
pub mod errno;
pub mod event;
pub mod fabric;
pub mod fault;
pub mod network;
pub mod program;
pub mod rdma_cm;
pub mod route;
pub mod sim;
pub mod subnet;
pub mod time;
pub mod topology;
pub mod transport;
pub mod umad;
