//! Programs that we did not write, run under `softib run` as an ordinary user.
//!
//! `scripts/test` installs them and runs these tests. docs/testing.md describes the harness.

#[macro_use]
pub mod harness;
mod programs;
mod projects;

mod acceptance;
mod bytes;
mod captures;
mod checks;
mod command;
mod completions;
mod devices;
mod diagnosis;
mod exhaustion;
mod explore;
mod failures;
mod faults;
mod footprint;
mod habits;
mod hosts;
mod hotplug;
mod identity;
mod kept;
mod lives;
mod loading;
mod manual;
mod middleware;
mod networks;
mod other_users;
mod pinning;
mod placement;
mod ports;
mod profiles;
mod pyverbs;
mod rdma_cm;
mod recipes;
mod rust_api;
mod schedules;
mod slow_links;
mod stopped;
mod strictness;
mod subnet;
mod survival;
mod xrc;
