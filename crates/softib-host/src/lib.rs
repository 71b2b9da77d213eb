//! Runs the state machines on the operating system.
#![forbid(unsafe_code)]

pub mod sysfs;
