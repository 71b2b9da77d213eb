//! Each scene holds however its threads interleave, and fails with each bug that it is there to catch.

mod control;
mod lock;
mod packets;

use softib_ipc::sys::Bug::{self, *};

use self::control::a_fabric_falls_asleep;
use self::lock::a_bias_is_revoked;
use self::packets::{a_full_ring_empties, a_poller_falls_asleep, a_sleeper_is_woken};

const RACE: &str = "Causality violation";
const UNREAD: &str = "the receiver sleeps with records unread";
const UNSENT: &str = "the sender sleeps with room to send";

/// Runs both side by side, and returns what the first leaves.
fn race<T: 'static>(first: impl FnOnce() -> T + 'static, second: impl FnOnce()) -> T {
    let first = loom::thread::spawn(first);
    second();
    first.join().unwrap()
}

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

#[test]
fn no_request_to_the_fabric_is_left_unread() {
    explore(a_fabric_falls_asleep);
    for file in ["wake.rs", "control_ring.rs"] {
        assert_caught(NoBarrierIn(file), a_fabric_falls_asleep, UNREAD);
    }
}

#[test]
fn the_biased_lock_has_one_holder_at_a_time() {
    explore(a_bias_is_revoked);
    assert_caught(NoBarrierIn("lock.rs"), a_bias_is_revoked, RACE);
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
        assert_caught(NoBarrierIn("wake.rs"), scene, UNREAD);
        assert_caught(NoBarrierIn("packets.rs"), scene, UNREAD);
    }
    assert_caught(NoBarrierIn("/ring/mod.rs"), a_full_ring_empties, UNSENT);
    assert_caught(NoBarrierIn("packets.rs"), a_full_ring_empties, UNSENT);
}

#[test]
fn a_relaxed_ordering_is_caught() {
    assert_caught(RelaxedPublish, a_poller_falls_asleep, RACE);
    assert_caught(RelaxedTake, a_poller_falls_asleep, RACE);
    assert_caught(RelaxedFree, a_full_ring_empties, RACE);
    assert_caught(RelaxedReuse, a_full_ring_empties, RACE);
}
