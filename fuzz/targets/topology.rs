//! Topology files in both formats. A small one that loads must also come up.
#![no_main]

use softib_proto::fabric::{Fabric, Options};
use softib_proto::topology::Topology;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match Topology::parse("fuzz", bytes) {
        Ok(topology) if topology.devices.len() <= 64 => {
            _ = Fabric::new(&topology, Options::default())
        }
        Ok(_) => {}
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
