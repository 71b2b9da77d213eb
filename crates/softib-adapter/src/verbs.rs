//! Runs the verbs that are neither posts nor polls, and sends what follows from them.

use softib_core::site::SiteId;
use softib_core::time::Instant;
use softib_ipc::lock::Guard;
use softib_transport::{Engine, MrId};

use crate::Adapter;
use crate::resolver::resolve_paths;
use crate::shared::Shared;
use crate::state::{AdapterState, KeyHold};

impl Adapter {
    /// Runs `verb` after every packet that has arrived in the process.
    pub fn with<R>(&self, verb: impl FnOnce(&mut Engine, Instant) -> R) -> R {
        self.shared.catch_up_others(|state| {
            state.has_arrivals() || state.is_holding() || state.tx.paths.holds_acknowledgement
        });
        let result = self.shared.run(KeyHold::Sole, verb);
        self.shared.catch_up_others(AdapterState::is_fenced);
        result
    }

    /// The same for a verb of the data path. It changes no key, and leaves the other shards alone.
    pub fn with_queues<R>(&self, verb: impl FnOnce(&mut Engine, Instant) -> R) -> R {
        self.shared.run(KeyHold::Shared, verb)
    }

    /// Has every shard act on what the fabric has said, or on its end.
    pub fn read_notices(&self) {
        for shard in self.shared.shards.iter() {
            let mut state = shard.lock();
            let now = state.now();
            state.read_notices(now);
            state.follow_up();
        }
    }

    /// Ends every device.
    pub fn fail(&self) {
        for shard in self.shared.shards.iter() {
            shard.run(KeyHold::Shared, Engine::fail);
        }
    }

    /// Sends the requests that the checks hold back.
    pub fn flush(&self) {
        for shard in self.shared.shards.iter() {
            let mut state = shard.lock();
            if state.is_holding() {
                state.end_hold(SiteId::UNKNOWN);
                state.end_call();
                // They may be the first for their path.
                shard.send_held_acknowledgements(&mut state);
            }
        }
    }

    /// Sends all that the checks or a schedule hold back, since the program is exiting.
    pub fn flush_for_exit(&self) {
        self.flush();
        let mut state = self.shared.lock();
        if state.engine.has_schedule() {
            state.end_all_delays();
            state.end_call();
            self.shared.send_held_acknowledgements(&mut state);
        }
    }

    /// Reports a request that still needs a region, which the program is about to deregister.
    pub fn inspect_deregistration(&self, region: MrId) {
        for shard in self.shared.shards.iter() {
            let mut state = shard.lock();
            if state.engine.has_checks() {
                state.catch_up();
                let site = state.site();
                state.engine.set_site(site);
                state.check(|engine, memory| engine.inspect_deregistration(region, memory));
                state.end_call();
            }
        }
    }
}

impl Shared {
    fn run<R>(&self, needed: KeyHold, verb: impl FnOnce(&mut Engine, Instant) -> R) -> R {
        let mut state = self.lock();
        if state.is_holding() {
            let site = state.site();
            state.end_hold(site);
        }
        state.catch_up();
        self.send_held_acknowledgements(&mut state);
        self.hold_keys(&mut state, needed);
        let now = state.now();
        state.note_site();
        state.land_staged_data();
        let result = verb(&mut state.engine, now);
        state.end_due_delays(now);
        state.end_call();
        if state.is_fenced() {
            // We were stopped in the verb, and the fabric must not go on using a right that it took away.
            state.catch_up();
        }
        if state.tx.paths.must_resolve() {
            drop(state);
            resolve_paths(self);
        }
        result
    }

    fn catch_up_others(&self, is_behind: fn(&AdapterState) -> bool) {
        for other in self.others().filter(|other| is_behind(&other.state.lock())) {
            other.run(KeyHold::Shared, |_, _| ());
        }
    }

    /// Whoever learns of a receive may hang up at once, and by then its acknowledgement must be on its way.
    #[inline(always)]
    pub fn send_held_acknowledgements(&self, state: &mut Guard<'_, AdapterState>) {
        if state.tx.paths.must_resolve_first()
            || state.checks.awaits_path.is_some() && state.awaits_path_of_held()
        {
            self.unlocked(state, || resolve_paths(self));
        }
    }
}
