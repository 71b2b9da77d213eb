//! Each target has `run`, which panics if the input shows a fault, and `seeds`.

pub mod capture;
pub mod datagram;
pub mod engine;
pub mod fabric;
pub mod mad;
pub mod netlink;
pub mod packet;
pub mod profile;
pub mod rdma_cm;
pub mod relay;
pub mod ring;
pub mod rule;
pub mod suppressions;
pub mod token;
pub mod topology;
pub mod traps;
pub mod umad;

/// Hands a target to libFuzzer.
#[macro_export]
macro_rules! fuzz {
    ($name:ident) => {
        use $crate::targets::$name::{run, seeds};

        libfuzzer_sys::fuzz_target!(init: $crate::seeds::sow(seeds), |bytes: &[u8]| run(bytes));
    };
}
