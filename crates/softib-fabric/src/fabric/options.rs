//! How a fabric behaves, beyond its topology.

use softib_core::schedule::Schedule;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Options {
    /// Without the built-in subnet manager, InfiniBand ports wait in INIT for a real one.
    pub built_in_manager: bool,
    pub seed: u64,
    /// Rules in the language of [`crate::fault`], applied after the topology's own.
    pub faults: Vec<String>,
    /// The most connection requests that one listener may have waiting.
    pub backlog_limit: u32,
    /// Whether every packet comes out as [`super::Output::Captured`], or in an excerpt.
    pub capture: bool,
    /// The most bytes of a packet that the capture keeps.
    pub snap_length: Option<u32>,
    pub strict: bool,
    pub no_checks: bool,
    pub schedule: Option<Schedule>,
    /// How many times faster than real time the driver runs the clock.
    pub time_scale: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            built_in_manager: true,
            seed: 0,
            faults: Vec::new(),
            backlog_limit: 1024,
            capture: false,
            snap_length: None,
            strict: false,
            no_checks: false,
            schedule: None,
            time_scale: 1,
        }
    }
}
