//! Each fuzz target, on its seeds with a few bytes changed. The seeds themselves must reach the marks listed here.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::TestRunner;
use softib_fuzz::seeds::Seeds;
use softib_fuzz::{reach, targets};

fn check(seeds: &Seeds, run: fn(&[u8]), goals: &[&str]) {
    if !goals.is_empty() {
        seeds.iter().for_each(|seed| run(seed));
        let reached = reach::take();
        let missed: Vec<_> = goals.iter().filter(|goal| !reached.contains(**goal)).collect();
        assert!(missed.is_empty(), "no seed reaches {missed:?}, only {reached:?}");
    }
    let seeds: Vec<_> = seeds.iter().filter(|seed| !seed.is_empty()).collect();
    let byte = prop_oneof![0..4u8, Just(u8::MAX), any::<u8>()];
    let edits = prop::collection::vec((any::<Index>(), byte), 0..6);
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    let outcome = TestRunner::new(config).run(&(any::<Index>(), edits), |(seed, edits)| {
        let mut bytes = seed.get(&seeds).to_vec();
        edits.into_iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = byte);
        run(&bytes);
        Ok(())
    });
    outcome.unwrap();
}

macro_rules! tests {
    ($($name:ident: $goals:expr;)*) => {$(
        #[test]
        fn $name() {
            check(&targets::$name::seeds(), targets::$name::run, &$goals);
        }
    )*};
}

const EFFECTS: [&str; 4] = ["fault_drop", "fault_corrupt", "fault_duplicate", "fault_delay"];

tests! {
    capture: [];
    datagram: ["udp_bad_icrc", "udp_malformed", "connection request", "answered", "multicast", "fault_duplicate"];
    engine: [];
    fabric: ["fault_duplicate", "scribbled on a ring"];
    mad: [];
    netlink: ["link", "address", "route", "RDMA device", "RDMA port", "RDMA device file", "RDMA counters", "error"];
    packet: [];
    profile: ["on InfiniBand", "on RoCE", "refused"];
    rdma_cm: [];
    relay: [&EFFECTS[..], &["delivered", "multicast", "captured", "crashed", "no_qp_owner", "link_changed"]].concat();
    ring: [];
    rule: [&EFFECTS[..], &targets::rule::WORDS, &["fault_verb", "fault_kill", "fault_unplug", "fault_trace"]].concat();
    suppressions: ["told", "silenced", "silenced by its library", "refused"];
    token: ["drawn", "listed", "damaged", "other release"];
    topology: [];
    traps: ["link state", "capabilities", "bad M_Key", "bad P_Key", "bad Q_Key", "repeated", "repressed"];
    umad: [];
}
