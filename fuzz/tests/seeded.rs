//! Each fuzz target, on its seeds with a few bytes changed.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::TestRunner;
use softib_fuzz::seeds::Seeds;
use softib_fuzz::targets;

fn check(seeds: &Seeds, run: fn(&[u8])) {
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
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            check(&targets::$name::seeds(), targets::$name::run);
        }
    )*};
}

tests!(capture datagram engine fabric mad packet rdma_cm ring rule topology umad);
