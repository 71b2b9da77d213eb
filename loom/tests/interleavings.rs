//! Each scene holds however its threads interleave, and fails with each bug that it is there to catch.

use softib_loom::Bug::{self, *};
use softib_loom::scenes::{a_full_ring_empties, a_poller_falls_asleep, a_sleeper_is_woken};

const RACE: &str = "Causality violation";
const UNREAD: &str = "the receiver sleeps with records unread";
const UNSENT: &str = "the sender sleeps with room to send";

fn explore(scene: fn()) {
    let mut model = loom::model::Builder::new();
    // `LOOM_MAX_PREEMPTIONS` asks for more.
    model.preemption_bound.get_or_insert(4);
    model.check(scene);
}

#[test]
fn no_record_is_torn_and_no_wake_up_is_lost() {
    for scene in [a_sleeper_is_woken, a_poller_falls_asleep, a_full_ring_empties] {
        explore(scene);
    }
}

#[track_caller]
fn assert_caught(bug: Bug, scene: fn(), symptom: &str) {
    let model = std::thread::spawn(move || {
        bug.plant();
        explore(scene);
    });
    let Err(panic) = model.join() else { panic!("{bug:?} went unnoticed") };
    let said = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
    assert!(said.is_some_and(|said| said.contains(symptom)), "{bug:?}: {said:?}");
}

#[test]
fn a_missing_barrier_is_caught() {
    for scene in [a_sleeper_is_woken, a_poller_falls_asleep] {
        assert_caught(NoBarrierIn("doorbell.rs"), scene, UNREAD);
        assert_caught(NoBarrierIn("scenes.rs"), scene, UNREAD);
    }
    assert_caught(NoBarrierIn("ring.rs"), a_full_ring_empties, UNSENT);
    assert_caught(NoBarrierIn("scenes.rs"), a_full_ring_empties, UNSENT);
}

#[test]
fn a_relaxed_ordering_is_caught() {
    assert_caught(RelaxedPublish, a_poller_falls_asleep, RACE);
    assert_caught(RelaxedTake, a_poller_falls_asleep, RACE);
    assert_caught(RelaxedFree, a_full_ring_empties, RACE);
    assert_caught(RelaxedReuse, a_full_ring_empties, RACE);
}
