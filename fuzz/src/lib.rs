//! Fuzz targets for every parser. `scripts/fuzz` runs them under libFuzzer, and `tests/` on seeded mutations.

mod kernel;
mod program;
pub mod reach;
pub mod seeds;
pub mod targets;

use serde::de::DeserializeOwned;
use softib_core::device::Port;
use softib_core::route::{GlobalRoute, Route};
use softib_core::time::{Duration, Instant};
use softib_fabric::fabric::{Fabric, Output};

/// Longer scripts find nothing new, and are slow.
const MOST_STEPS: usize = 100;

/// Reads the fuzzer's bytes as a script, skipping those that start no step.
fn steps<Step: DeserializeOwned>(mut bytes: &[u8]) -> impl Iterator<Item = Step> {
    let next = move || loop {
        match postcard::take_from_bytes(bytes) {
            Ok((step, rest)) => {
                bytes = rest;
                return Some(step);
            }
            Err(_) => bytes = bytes.get(1..)?,
        }
    };
    std::iter::from_fn(next).take(MOST_STEPS)
}

/// From a microsecond to half a minute after `now`.
fn later(now: Instant, doublings: u8) -> Instant {
    now + Duration::from_micros(1 << (doublings % 26))
}

fn route(from: &Port, to: &Port) -> Route {
    let global = GlobalRoute { sgid: from.gids[0], dgid: to.gids[0], ..GlobalRoute::default() };
    Route { slid: from.lid, dlid: to.lid, service_level: 0, global: Some(global) }
}

/// Words the fabric's events, and returns its other outputs.
fn drain(fabric: &mut Fabric) -> Vec<Output> {
    let mut outputs = Vec::new();
    while let Some(output) = fabric.poll_output() {
        match output {
            Output::Event(record) => {
                reach::mark(record.event.kind());
                let _ = (record.to_string(), record.event.advice());
            }
            other => outputs.push(other),
        }
    }
    outputs
}

/// Input must not be able to send commands to a terminal.
fn assert_printable(text: &str) {
    assert!(text.chars().all(|c| matches!(c, '\n' | '\t') || !c.is_control()), "{text:?}");
}
