//! The values that every layer speaks of: identifiers, devices, routes, rates, time and errors.
//!
//! This crate is internal: any release may change it. The `softib` crate is the API to depend on.
#![forbid(unsafe_code)]

pub mod capability;
pub mod device;
pub mod distribution;
pub mod errno;
pub mod id;
pub mod model;
pub mod rate;
pub mod route;
pub mod schedule;
pub mod severity;
pub mod site;
pub mod spelling;
pub mod text;
pub mod time;
pub mod timing;
pub mod verb;
