//! What a polling thread does besides taking packets in: timers, its wake state, and giving up the CPU.

use std::sync::atomic::Ordering::Relaxed;

use softib_ipc::lock::Guard;
use softib_ipc::protocol::Call;
use softib_ipc::wake::WakeState;
use softib_os::thread::uncancellable;

use softib_transport::CqId;

use crate::lock_free::LockFreeState;
use crate::poll_policy::{FEW_PEERS, IdleAction, LONGEST_NAP, POLLS_PER_ROUND, RINGS_PER_POLL};
use crate::shared::Shared;
use crate::state::AdapterState;

/// How a thread that polls in vain may give up its CPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    None,
    Yield,
    /// Only if nothing but this adapter can bring what it polls for.
    Nap,
}

/// Lets other threads have the CPU of one that polls `cq` in vain.
///
/// A yield gives a busy neighbor a whole time slice. So where there is one, the thread sleeps until a record comes, and
/// the kernel then runs it ahead of the neighbor.
#[inline(never)]
pub(crate) fn give_way(
    shared: &Shared,
    state: &mut Guard<'_, AdapterState>,
    pause: Pause,
    cq: CqId,
) {
    let (LockFreeState { clock, doorbell, is_yielding, .. }, began) =
        (&*shared.lock_free, state.now());
    let can_be_woken =
        state.tx.is_watching() && state.listening.is_none() && !doorbell.is_napping();
    // Among many peers a yield is long without any neighbor, and a wake-up for each record costs more than it saves.
    let prefers_nap = state.rx_rings.len() <= FEW_PEERS && state.poll_policy.prefers_naps(began);
    if !(pause == Pause::Nap && can_be_woken && prefers_nap) {
        is_yielding.store(true, Relaxed);
        shared.unlocked(state, rustix::thread::sched_yield);
        is_yielding.store(false, Relaxed);
        let now = state.now();
        return state.poll_policy.note_yield(began, now, clock);
    }
    let epoch = doorbell.announce_nap();
    if !state.has_arrivals() && !state.may_transmit() && state.engine.completions_waiting(cq) == 0 {
        let until_timer = state.next_timeout(began).map(|deadline| clock.until(deadline));
        let limit = until_timer.map_or(LONGEST_NAP, |it| it.min(LONGEST_NAP));
        shared.unlocked(state, || doorbell.nap(epoch, limit));
    }
    doorbell.end_nap(epoch);
    let (now, has_arrivals) = (state.now(), state.has_arrivals());
    state.poll_policy.note_nap(now, has_arrivals);
}

impl AdapterState {
    /// Whether packets wait that no full ring holds up. A full ring's receiver wakes us when it has made room.
    fn may_transmit(&mut self) -> bool {
        self.engine.has_transmit()
            && self.tx.paths.rings.iter_mut().all(|it| it.producer.has_room())
    }

    /// Counts a poll, and says whether the caller should yield its CPU once it has let go of the lock.
    #[inline]
    pub(crate) fn count_poll(&mut self) -> bool {
        let before = self.lock_free.polls.load(Relaxed);
        let cost = 1 + self.rx_rings.len() as u64 / RINGS_PER_POLL;
        let polls = before + cost + std::mem::take(&mut self.poll_policy.moved);
        self.lock_free.polls.store(polls, Relaxed);
        let rounds = polls / POLLS_PER_ROUND - before / POLLS_PER_ROUND;
        rounds != 0 && self.end_round(rounds as u32)
    }

    /// A poll that has moved many records ends several `rounds` at once.
    #[inline(never)]
    fn end_round(&mut self, rounds: u32) -> bool {
        let (clock, now) = (self.lock_free.clock, self.now());
        self.note_polling(now);
        self.confirm_wakeups();
        self.run_timers(now);
        let is_spinning = self.poll_policy.begin_round(now, rounds, &clock);
        if is_spinning && !self.tx.is_watching() && !self.engine.has_armed_cq() {
            self.announce(WakeState::Polling);
            // The progress thread must start to check that the polling goes on.
            self.lock_free.doorbell.ring();
        }
        self.hand_over(now);

        let cpu = rustix::thread::sched_getcpu();
        self.lock_free.doorbell.set_cpu(cpu);
        if self.poll_policy.was_fruitful(now) {
            return false;
        }
        // While it awaits an answer, a program may be polling only for that.
        if self.leases.are_out()
            && self.tx.paths.rings.iter().all(|sender| sender.producer.is_answered())
        {
            self.revoke_leases();
        }
        let shares_cpu = self.tx.paths.rings.iter().any(|sender| {
            sender.doorbell.cpu() == Some(cpu) && sender.peer != self.lock_free.identity
        });
        let IdleAction { nudges, yields } = self.poll_policy.idle_action(now, &clock, shares_cpu);
        if nudges {
            self.nudge();
        }
        yields
    }

    /// A program that has seen a datagram's completion may tell its peer, which must then be too late with a receive.
    #[cold]
    pub(crate) fn wait_for_relay(&mut self) {
        self.tx.has_relayed_unreliably = false;
        // A fabric that has ended relays nothing more.
        let _ = uncancellable(|| self.lock_free.caller.call(&Call::Flush, Vec::new()));
    }

    /// Wakes the peers that are taken to be polling, but have not read what we sent.
    fn nudge(&self) {
        for sender in &self.tx.paths.rings {
            let doorbell = &sender.doorbell;
            if doorbell.state() == WakeState::Polling && sender.producer.is_unread() {
                doorbell.ring();
            }
        }
    }
}
