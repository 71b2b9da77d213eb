//! A whole fabric as one state machine with no I/O, clock or thread, its fault rules and its simulator.
//!
//! This crate is internal: any release may change it. The `softib` crate is the API to depend on.
#![forbid(unsafe_code)]

pub mod activity;
pub mod driver;
pub mod event;
pub mod fabric;
pub mod fault;
pub mod link;
pub mod network;
pub mod program;
pub mod sim;
