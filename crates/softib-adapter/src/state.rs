//! The engine with its memory and rings, and the steps that move packets between them.

use std::io;
use std::sync::Arc;

use softib_core::errno::Errno;
use softib_core::site::SiteId;
use softib_core::time::Instant;
use softib_fabric::driver::{self, EngineOutput};
use softib_fabric::event::Event;
use softib_fabric::fabric::Request;
use softib_ipc::channel::Channel;
use softib_ipc::packet_ring::RxRing;
use softib_ipc::protocol::Peer;
use softib_ipc::takeover::Phase;
use softib_ipc::wake::{WakeState, barrier};
use softib_os::pin::{self, Subscription};
use softib_os::stack::StackCache;
use softib_transport::{Engine, LeaseCandidate, Notification, Position, QpSummary};
use softib_wire::packet::Message;

use crate::activity::Watchdog;
use crate::fenced::Fenced;
use crate::leases::GrantedLeases;
use crate::link::TxState;
use crate::lock_free::LockFreeState;
use crate::memory::{Arrived, Memory};
use crate::network::Listening;
use crate::poll_policy::{Batch, PollPolicy};
use crate::stalls::StallTimer;

pub(crate) type Listener = Box<dyn FnMut(Notification) + Send>;

/// How an engine holds the keys, which the shards of a process share.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum KeyHold {
    None,
    /// To read.
    Shared,
    Sole,
}

/// Everything behind the adapter's lock.
pub(crate) struct AdapterState {
    pub engine: Engine,
    pub key_hold: KeyHold,
    pub memory: Memory,
    pub tx: TxState,
    pub rx_rings: Vec<RxRing>,
    /// The ring from the fabric, until the fabric first uses it.
    pub unused_relay: Option<RxRing>,
    pub listening: Option<Listening>,
    pub lock_free: Arc<LockFreeState>,
    pub notice_socket: Channel,
    pub has_fabric: bool,
    pub notice_seq_seen: u64,
    pub listeners: Vec<Listener>,
    pub routine_events: bool,
    pub poll_policy: PollPolicy,
    pub leases: GrantedLeases,
    /// Whether records were taken that the senders have not yet been told are answered.
    pub owes_answers: bool,
    /// Whether they were last told that the answers wait for the fabric.
    pub is_held_up: bool,
    /// The last takeover by the fabric that the engine has caught up with.
    pub epoch: u64,
    pub stall_timer: StallTimer,
    pub _page_changes: Subscription,
    pub stacks: StackCache<SiteId>,
    pub watchdog: Watchdog,
    pub checks: CheckState,
    /// The last that was told along with an event.
    pub last_summary: Option<QpSummary>,
}

#[derive(Debug, Default)]
pub(crate) struct CheckState {
    /// The thread that posted the held requests.
    pub holder: u32,
    /// The same, once their time has run out, until they are known to have a path.
    pub awaits_path: Option<u32>,
    pub stale_accesses: u32,
}

impl AdapterState {
    #[inline]
    pub fn now(&mut self) -> Instant {
        self.poll_policy.now(&self.lock_free.clock)
    }

    /// The caller must take a step afterwards: peers may have acted on the old value until now.
    pub fn announce(&mut self, wake_state: WakeState) {
        self.tx.wake_state = wake_state;
        self.lock_free.doorbell.announce(wake_state);
        self.confirm_wakeups();
    }

    #[inline]
    pub fn has_arrivals(&self) -> bool {
        self.has_notices() || self.rx_rings.iter().any(|receiver| !receiver.consumer.is_empty())
    }

    #[inline]
    pub fn has_notices(&self) -> bool {
        self.lock_free.doorbell.notice_seq() != self.notice_seq_seen
    }

    /// Whether the fabric has taken over since the engine last caught up.
    #[inline(always)]
    pub fn is_fenced(&self) -> bool {
        self.lock_free.doorbell.takeover_words().epoch() != self.epoch
    }

    /// Lets the fabric go on from the engine's present state, should this process be stopped.
    #[inline(always)]
    fn commit_log(&mut self) {
        if !self.engine.commit_log() {
            self.checkpoint();
        }
    }

    #[cold]
    pub fn checkpoint(&mut self) {
        let positions: Vec<_> = self.rx_rings.iter().map(RxRing::position).collect();
        self.engine.checkpoint(self.epoch, &positions);
    }

    /// When [`Self::run_timers`] is next due.
    #[inline]
    pub fn next_timeout(&mut self, now: Instant) -> Option<Instant> {
        let stall = self.stall_timer.deadline(now, self.tx.sent, &self.lock_free.clock);
        stall.into_iter().chain(self.engine.poll_timeout()).min()
    }

    /// Takes packets in and sends what follows from them. Returns how many records came.
    #[inline]
    pub fn step(&mut self, now: Instant, batch: Batch) -> usize {
        if self.has_notices() {
            self.read_notices(now);
        }
        let taken = self.take_in(now, batch);
        self.send_out(now);
        taken
    }

    #[inline(never)]
    pub fn step_while_polling(&mut self) {
        let (now, sent) = (self.now(), self.tx.sent);
        self.poll_policy.moved = self.step(now, Batch::Some) as u64 + self.tx.sent - sent;
        self.poll_policy.fruitful |= self.poll_policy.moved != 0;
        self.hand_over(now);
    }

    /// Takes in all that has arrived, and returns the time at which it did.
    #[inline(never)]
    pub fn catch_up(&mut self) -> Instant {
        let now = self.now();
        self.step(now, Batch::All);
        now
    }

    /// Sends what follows from a call of the program's, and sees that the work goes on without it.
    #[inline(always)]
    pub fn end_call(&mut self) {
        self.commit_log();
        self.poll_policy.calls += 1;
        self.poll_policy.fruitful = true;
        let is_all_done = self.tx.is_watching()
            && !self.engine.has_transmit()
            && !self.engine.has_armed_cq()
            && !self.leases.are_out()
            && !self.has_output();
        if !is_all_done {
            self.follow_up();
        }
    }

    #[inline(never)]
    pub fn follow_up(&mut self) {
        let now = self.now();
        self.send_out(now);
        self.hand_over(now);
    }

    /// Makes sure, before a call returns, that the progress thread carries on if the program never calls again.
    #[inline]
    pub fn hand_over(&mut self, now: Instant) {
        self.lock_free.waits.watch(&self.lock_free.doorbell);
        if self.tx.is_watching() && self.engine.has_armed_cq() {
            self.announce(WakeState::Asleep);
            if self.listening.is_some() {
                // The progress thread must watch the socket again.
                self.lock_free.doorbell.ring();
            }
            self.step(now, Batch::All);
        }
        if self.tx.wake_state == WakeState::Asleep
            && let Some(deadline) = self.next_timeout(now)
            && self.poll_policy.alarm.is_none_or(|alarm| deadline < alarm)
        {
            self.poll_policy.alarm = Some(deadline);
            self.lock_free.doorbell.ring();
        }
    }

    /// A step of the progress thread's, which a peer may spare itself next time by direct placement.
    pub fn step_in_background(&mut self, now: Instant, batch: Batch) -> usize {
        self.leases.are_offered = true;
        let taken = self.step(now, batch);
        self.leases.are_offered = false;
        taken
    }

    #[inline]
    pub fn take_in(&mut self, now: Instant, batch: Batch) -> usize {
        if self.is_holding() {
            self.take_in_while_holding(now, batch)
        } else {
            self.take_packets(now, batch)
        }
    }

    #[inline]
    pub fn take_packets(&mut self, now: Instant, batch: Batch) -> usize {
        let mut taken = 0;
        for index in (0..self.rx_rings.len()).rev() {
            match self.take_from_ring(now, index, batch) {
                Ok(count) => taken += count,
                Err(error) => {
                    self.lock_free.doorbell.takeover_words().leave();
                    let peer = self.rx_rings[index].peer;
                    self.drop_ring_from(peer);
                    self.decline(peer);
                    self.tx.failure = Some(error);
                }
            }
        }
        self.owes_answers |= taken != 0;
        if self.tx.has_met_pause && taken != 0 {
            self.tx.has_met_pause = false;
            self.engine.unblock_all();
        }
        if let Self { listening: Some(listening), engine, memory, tx, lock_free, .. } = self {
            let words = lock_free.doorbell.takeover_words();
            words.enter(Position { source: Peer::NETWORK_SOURCE, count: 0 }, Phase::Unfenced);
            if words.epoch() == self.epoch {
                taken += listening.take_in(now, batch, (engine, memory, tx), &lock_free.caller);
            }
            self.commit_log();
            self.lock_free.doorbell.takeover_words().leave();
        }
        taken
    }

    #[inline]
    fn take_from_ring(&mut self, now: Instant, index: usize, batch: Batch) -> io::Result<usize> {
        for taken in 0..batch as usize {
            let Self { engine, memory, tx, rx_rings, leases, lock_free, epoch, .. } = self;
            let (receiver, words) = (&mut rx_rings[index], lock_free.doorbell.takeover_words());
            if !receiver.consumer.has_next() {
                if taken != 0 && receiver.is_streaming {
                    self.poll_policy.let_stream_gather();
                }
                return Ok(taken);
            }
            if receiver.is_streaming {
                receiver.consumer.prepare_for_more();
            }
            let (position, epoch) = (receiver.next_position(), *epoch);
            words.enter(position, Phase::Begun);
            if words.epoch() != epoch {
                words.leave();
                return Ok(taken);
            }
            let (mut candidate, mut is_request, mut is_read) = (None, false, false);
            receiver.take(
                #[inline(always)]
                |arrival, payload| {
                    let opcode = arrival.headers.bth.opcode;
                    is_request = !opcode.is_response();
                    if is_request {
                        tx.burst = 0;
                    }
                    let message = opcode.operation().map(|it| it.message());
                    let is_write = message == Some(Message::Write);
                    is_read = message == Some(Message::ReadRequest);
                    let arrived = Arrived { memory, payload };
                    let mut fenced = Fenced { arrived, is_write, position, epoch, lock_free };
                    engine.handle_packet(now, arrival, &mut fenced, &mut tx.with(memory));
                    if leases.are_offered {
                        candidate = LeaseCandidate::of(arrival.headers);
                    }
                },
            )?;
            if is_request {
                engine.log_position(position);
                self.commit_log();
            }
            let Self { engine, memory, rx_rings, leases, lock_free, .. } = self;
            let receiver = &rx_rings[index];
            lock_free.doorbell.takeover_words().leave();
            receiver.consumer.release();
            // A stream keeps us awake, and needs no lease.
            if let Some(candidate) =
                candidate.filter(|_| receiver.peer != Peer::Fabric && receiver.consumer.is_empty())
            {
                leases.grant(receiver, candidate, engine, memory);
            }
            self.revoke_stale_leases();
            // Its response waits for a path. A write behind it would show in the data, on every first use.
            if is_read && self.tx.paths.has_pending() && matches!(batch, Batch::Some) {
                return Ok(taken + 1);
            }
        }
        Ok(batch as usize)
    }

    /// Transmits, wakes peers and hands out notifications, in that order: whoever learns of a receive may
    /// hang up at once, and by then its acknowledgement must be on its way.
    #[inline]
    pub fn send_out(&mut self, now: Instant) {
        if self.engine.has_transmit() {
            self.revoke_stale_leases();
            self.engine.transmit(now, &mut self.tx.with(&self.memory));
        }
        self.revoke_stale_leases();
        self.commit_log();
        if self.tx.outbox.is_some() {
            self.flush_to_network();
        }
        if self.tx.has_unannounced() || self.owes_answers {
            self.tx.announce();
            if self.owes_answers {
                self.publish_answered();
            }
        }
        if self.has_output() {
            self.drain_outputs();
        }
    }

    #[inline(always)]
    fn has_output(&self) -> bool {
        self.engine.has_output() || self.tx.failure.is_some() || pin::has_stale_access()
    }

    fn flush_to_network(&mut self) {
        let Some(outbox) = &mut self.tx.outbox else { return };
        outbox.flush();
        if let Some(event) = outbox.failure.take() {
            self.report(event.into());
        }
    }

    #[inline]
    fn revoke_stale_leases(&mut self) {
        if self.leases.are_stale(&self.engine) {
            self.revoke_leases();
        }
    }

    pub fn revoke_leases(&mut self) {
        self.leases.revoke(&self.rx_rings);
    }

    fn drain_outputs(&mut self) {
        if pin::has_stale_access() {
            self.report_stale_access();
        }
        // A queue pair's last completions must show before the event that says that they were its last.
        if self.engine.has_schedule() && self.engine.has_async_event() {
            let now = self.now();
            self.end_due_delays(now);
        }
        while let Some(output) = driver::poll_output(&mut self.engine) {
            match output {
                EngineOutput::Request(request) => self.lock_free.caller.tell(request),
                EngineOutput::Event(event) => self.report_transport(event),
                EngineOutput::Notification(notification) => {
                    for listener in &mut self.listeners {
                        listener(notification);
                    }
                }
            }
        }
        if let Some(error) = self.tx.failure.take() {
            self.report_failure(error);
        }
    }

    #[inline]
    fn publish_answered(&mut self) {
        self.owes_answers = self.engine.has_transmit();
        let owes_all = self.owes_answers && (self.tx.paths.has_pending() || self.tx.is_tap_full());
        let was_held_up = std::mem::replace(&mut self.is_held_up, owes_all);
        for receiver in &mut self.rx_rings {
            if owes_all || was_held_up {
                receiver.consumer.publish_held_up(owes_all);
            }
            if !receiver.owes_answers() {
                continue;
            }
            receiver.offer_room();
            // What is left to send may wait for a full ring. Only that ring's peer is then still owed an answer.
            let mut is_full =
                || self.tx.paths.ring_of(receiver.peer).is_some_and(|it| !it.producer.has_room());
            if !self.owes_answers || !owes_all && !is_full() {
                receiver.publish_answered();
            }
        }
    }

    /// Makes up for the barriers that were left out while watching: wakes whoever fell asleep without seeing our records.
    pub fn confirm_wakeups(&mut self) {
        if std::mem::take(&mut self.tx.owes_barrier) {
            barrier();
            for ring in &mut self.tx.paths.rings {
                ring.wake_if_behind();
            }
            for ring in &mut self.rx_rings {
                ring.offer_room();
            }
        }
    }

    #[inline]
    pub fn run_timers(&mut self, now: Instant) {
        self.tx.windows.follow_traffic(self.tx.sent, &mut self.tx.paths.rings);
        let LockFreeState { clock, caller, .. } = &*self.lock_free;
        if self.stall_timer.deadline(now, self.tx.sent, clock).is_some_and(|at| at <= now) {
            self.stall_timer.check(now, &mut self.tx.paths.rings, clock, caller);
            self.send_out(now);
        }
        if self.engine.poll_timeout().is_some_and(|deadline| deadline <= now) {
            if self.engine.held_until().is_some_and(|until| until <= now) {
                self.end_due_hold();
            }
            // An answer that is already here is not late.
            self.step(now, Batch::All);
            self.engine.handle_timeout(now, &mut self.tx.with(&self.memory));
            self.end_due_delays(now);
            self.send_out(now);
        }
    }

    #[cold]
    pub fn report(&self, event: Event) {
        if self.routine_events || event.is_failure() {
            self.lock_free.caller.tell(Request::Report(event));
        }
    }

    #[cold]
    pub fn report_failure(&self, error: io::Error) {
        let reason =
            format!("packets are lost, because shared memory with a peer cannot be used: {error}");
        self.report(Event::Verb {
            verb: "the adapter".to_owned(),
            errno: Errno::from(error),
            reason,
        });
    }
}
