//! The thread that plays the adapter while the program calls nothing.

use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec};
use softib_core::time::Duration;
use softib_ipc::lock::Guard;
use softib_ipc::protocol::Call;
use softib_ipc::wake::WakeState;

use crate::activity::{WATCH_PERIOD, this_thread};
use crate::poll_policy::{Batch, FEW_PEERS, POLLS_PER_ROUND};
use crate::resolver::resolve_paths;
use crate::shared::Shared;
use crate::state::AdapterState;

/// How often to check that a polling program still polls.
const TICK: Duration = Duration::from_millis(1);
/// Each check takes the poller's CPU for a moment. So after this many, the pause between two grows by a tick.
const CHECKS_PER_STEP: u32 = 8;
const MOST_TICKS: u32 = 4;
/// How long to keep looking after the last packet, when the program does not need the CPU.
const LINGER: Duration = Duration::from_micros(50);

pub(crate) struct Progress {
    shared: Arc<Shared>,
    /// Readable when the fabric has written, and for ever once it has ended.
    notice_socket: OwnedFd,
    /// Readable when packets have come from a real network, whose senders cannot ring.
    socket: Option<OwnedFd>,
    has_fabric: bool,
    has_short_slices: bool,
    last_tick: Instant,
    /// At how many checks in a row the program has polled.
    polling_checks: u32,
    polls_seen: u64,
    calls_seen: u64,
    next_look: Option<Instant>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Woken {
    Timer,
    Doorbell,
    Notice,
}

impl Progress {
    pub fn new(shared: Arc<Shared>, notice_socket: OwnedFd, socket: Option<OwnedFd>) -> Self {
        Self {
            shared,
            notice_socket,
            socket,
            has_fabric: true,
            has_short_slices: false,
            last_tick: Instant::now(),
            polling_checks: 0,
            polls_seen: 0,
            calls_seen: 0,
            next_look: None,
        }
    }

    pub fn run(mut self) {
        let lock_free = Arc::clone(&self.shared.lock_free);
        lock_free.doorbell.while_alive(|| self.serve_or_fail());
        self.shared.lock().revoke_leases();
        if self.has_lost_descriptors() {
            // Their numbers may be the program's files by now.
            std::mem::forget(self);
        }
    }

    fn has_lost_descriptors(&self) -> bool {
        let [_, _, notice_socket] = &self.shared.sockets;
        !notice_socket.is_intact()
    }

    fn serve_or_fail(&mut self) {
        // A program must get errors, not a hang, even from a fault of ours.
        if catch_unwind(AssertUnwindSafe(|| self.serve_until_closed())).is_err() {
            let (mut state, now) = (self.shared.lock(), self.shared.lock_free.clock.now());
            state.engine.fail(now);
            state.send_out(now);
        }
    }

    fn serve_until_closed(&mut self) {
        let mut timeout = None;
        while !self.is_closed() {
            let until_look = self.watch();
            let woken = self.sleep([timeout, until_look].into_iter().flatten().min());
            let lock_free = &self.shared.lock_free;
            if self.is_closed() {
                return;
            }
            let is_polling =
                lock_free.doorbell.state() == WakeState::Polling && self.program_still_polls();
            // The polling thread does all the work, and must not find its lock taken for nothing.
            timeout = if is_polling && woken == Woken::Timer {
                Some(self.until_tick())
            } else {
                self.serve(woken, is_polling)
            };
        }
    }

    /// Looks for hangs if that is due, and returns how long it is until the next look.
    fn watch(&mut self) -> Option<Duration> {
        let is_watched = || self.shared.lock_free.waits.is_watched.load(Relaxed);
        let now = is_watched().then(Instant::now)?;
        if self.next_look.take_if(|due| *due <= now).is_some() {
            Self::lock(&self.shared)?.look_for_hangs();
            // Its sending may have started a timer.
            return Some(Duration::ZERO);
        }
        Some(*self.next_look.get_or_insert(now + WATCH_PERIOD) - now)
    }

    fn is_closed(&self) -> bool {
        self.shared.lock_free.closed.load(Relaxed)
    }

    /// The state, unless the adapter was closed while we did not hold it.
    fn lock(shared: &Shared) -> Option<Guard<'_, AdapterState>> {
        Some(shared.lock()).filter(|_| !shared.lock_free.closed.load(Relaxed))
    }

    /// Judged once a tick, however often something else wakes us.
    fn program_still_polls(&mut self) -> bool {
        if !self.until_tick().is_zero() {
            return true;
        }
        self.last_tick = Instant::now();
        let polls = self.shared.lock_free.polls.load(Relaxed);
        // One call that moves bulk data can outlast a tick.
        let still_polls = polls - std::mem::replace(&mut self.polls_seen, polls)
            >= POLLS_PER_ROUND * u64::from(self.ticks_per_check())
            || self.shared.lock_free.doorbell.is_napping()
            || self.shared.lock_free.is_yielding.load(Relaxed)
            || self.shared.state.is_taken();
        self.polling_checks = if still_polls { self.polling_checks.saturating_add(1) } else { 0 };
        still_polls
    }

    fn until_tick(&self) -> Duration {
        (TICK * self.ticks_per_check()).saturating_sub(self.last_tick.elapsed())
    }

    /// A peer on a real network cannot ring, so there the checks stay frequent.
    fn ticks_per_check(&self) -> u32 {
        let most = if self.socket.is_some() { 1 } else { MOST_TICKS };
        (self.polling_checks / CHECKS_PER_STEP).clamp(1, most)
    }

    fn sleep(&self, timeout: Option<Duration>) -> Woken {
        let doorbell = &self.shared.lock_free.doorbell;
        let mut watched = [PollFlags::IN, PollFlags::empty(), PollFlags::empty()]
            .map(|flags| PollFd::new(doorbell, flags));
        if let Some(socket) = &self.socket
            && doorbell.state() != WakeState::Polling
        {
            watched[2] = PollFd::new(socket, PollFlags::IN);
        }
        if self.has_fabric {
            watched[1] = PollFd::new(&self.notice_socket, PollFlags::IN);
        }
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let ready = rustix::event::poll(&mut watched, timeout.as_ref());
        let [rung, notice, datagram] = watched.map(|descriptor| descriptor.revents());
        if rung.contains(PollFlags::NVAL) || ready != Ok(0) && self.has_lost_descriptors() {
            // The program has closed our descriptors, as some daemons do. There is nothing left to wait on.
            self.shared.lock_free.closed.store(true, Relaxed);
        } else if !rung.is_empty() {
            doorbell.clear();
        }
        match (rung.is_empty() && datagram.is_empty(), notice.is_empty()) {
            (_, false) => Woken::Notice,
            (false, true) => Woken::Doorbell,
            (true, true) => Woken::Timer,
        }
    }

    /// Works until there is nothing to do, and returns how long to sleep.
    fn serve(&mut self, woken: Woken, is_polling: bool) -> Option<Duration> {
        let clock = self.shared.lock_free.clock;
        let mut state = Self::lock(&self.shared)?;
        if woken == Woken::Notice {
            let now = state.now();
            state.read_notices(now);
            self.has_fabric = state.has_fabric;
            self.socket.take_if(|_| state.listening.is_none());
        }
        // Otherwise a program that spins on its memory would keep the CPU from the write that it waits for.
        let is_short = (1..=FEW_PEERS).contains(&state.rx_rings.len());
        let caller = &self.shared.lock_free.caller;
        if is_short != self.has_short_slices && !caller.is_taken() {
            self.has_short_slices = is_short;
            caller.send(&Call::SetTimeSlice { thread: this_thread(), is_short }, Vec::new());
        }
        if let Some(listening) = &mut state.listening {
            listening.rouse();
        }
        if is_polling && state.tx.is_watching() {
            let now = state.now();
            state.step_in_background(now, Batch::All);
            return Some(self.until_tick());
        }
        // A program that has made no call since we last woke is a passive target, and leaves us its CPU.
        let calls = state.poll_policy.calls + state.lock_free.polls.load(Relaxed);
        let passive = std::mem::replace(&mut self.calls_seen, calls) == calls;
        let mut last_packet = None;
        self.polling_checks = 0;
        state.announce(WakeState::Awake);
        loop {
            while state.poll_policy.is_gathering() {
                std::hint::spin_loop();
            }
            let now = state.now();
            state.run_timers(now);
            let sent = state.tx.sent;
            let busy = state.step_in_background(now, Batch::Some) != 0 || state.tx.sent != sent;
            if busy {
                last_packet = Some(state.now());
            } else if !passive || last_packet.is_none_or(|last| clock.real(now - last) >= LINGER) {
                state.announce(WakeState::Asleep);
                state.send_out(now);
                if !state.has_arrivals() && !state.tx.paths.has_new_pending {
                    state.poll_policy.alarm = state.next_timeout(now);
                    return state.poll_policy.alarm.map(|alarm| clock.until(alarm));
                }
                state.announce(WakeState::Awake);
            }
            let must_resolve = state.tx.paths.must_resolve();
            drop(state);
            if must_resolve {
                resolve_paths(&self.shared);
            } else if !busy {
                rustix::thread::sched_yield();
            }
            state = Self::lock(&self.shared)?;
            match state.tx.wake_state {
                WakeState::Polling => return Some(TICK),
                WakeState::Asleep => state.announce(WakeState::Awake),
                WakeState::Awake => {}
            }
        }
    }
}
