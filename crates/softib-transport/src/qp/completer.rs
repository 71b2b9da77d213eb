//! The completer: takes in responses, completes requests, and decides when to resend (IBTA 9.7.6).

use softib_core::time::{Duration, Instant};
use softib_wire::Psn;
use softib_wire::packet::{Message, NakCode, Syndrome};

use super::context::QpContext;
use super::requester::{Requester, SendState, fail_wqe};
use crate::attributes::ack_timeout;
use crate::completion::Status;
use crate::event::{Cause, Event, Loss};
use crate::io::{Awaited, MemoryAccess, PacketOutput};
use crate::memory::grant::Accessor;
use crate::queues::send::SendQueue;
use crate::resources::Resources;
use crate::run::{Handled, Packets, distance};
use crate::scheduler::NEVER;
use crate::work::Work;

/// An `rnr_retry` that never runs out.
const UNLIMITED: u8 = 7;
/// Far more than any schedule delays a response, even on a loaded machine.
const LATEST_RESPONSE: Duration = Duration::from_millis(500);

/// The receives that a credit code promises: 0 to 4, then 6, 8, 12, 16 and so on (IBTA 9.7.7.2).
#[inline]
fn credits(code: u8) -> Option<u32> {
    match code {
        0..=1 => Some(code.into()),
        2..=30 => Some((2 + u32::from(code % 2)) << (code / 2 - 1)),
        _ => None,
    }
}

#[derive(Debug)]
pub(crate) struct Completer {
    /// When the ack timeout or an RNR wait ends.
    deadline: Instant,
    probe_at: Instant,
    /// This and the next three count since the last progress.
    retries: u8,
    rnr_retries: u8,
    probes: u8,
    /// The timeouts that a slow link has excused.
    excuses: u8,
    /// Whether it has gone back for a gap. Further signs of that gap are then ignored.
    is_recovering: bool,
    /// See [`PacketOutput::is_slow`].
    stall_mark: Option<u32>,
    /// The sum of its RNR waits.
    pub stalled: Duration,
}

impl Default for Completer {
    fn default() -> Self {
        Self {
            deadline: NEVER,
            probe_at: NEVER,
            retries: 0,
            rnr_retries: 0,
            probes: 0,
            excuses: 0,
            is_recovering: false,
            stall_mark: None,
            stalled: Duration::ZERO,
        }
    }
}

/// The sending half of a queue pair, as a completer works on it.
///
/// A failure is left in the oldest request's status, for the queue pair to act on.
pub(crate) struct Sending<'a> {
    pub context: &'a mut QpContext,
    pub queue: &'a mut SendQueue,
    pub requester: &'a mut Requester,
    pub resources: &'a mut Resources,
}

impl Sending<'_> {
    #[inline(always)]
    pub fn complete_oldest(&mut self, status: Status) {
        let &mut QpContext { id, qpn, send_cq, .. } = self.context;
        let site = self.queue.wqes.front().map(|wqe| wqe.site).unwrap_or_default();
        if let Some(cqe) = self.queue.complete((id, qpn), status, &mut self.resources.ahs) {
            self.resources.complete(send_cq, cqe, site);
        }
    }

    /// Completes every request as flushed.
    pub fn flush(&mut self) {
        while !self.queue.wqes.is_empty() {
            self.complete_oldest(Status::Flushed);
        }
    }

    /// Completes the oldest requests, as far as they are done.
    #[inline(always)]
    pub fn retire(&mut self) {
        while self.requester.started > 0
            && let Some(wqe) = self.queue.wqes.front()
            && wqe.status == Status::Success
            && distance(wqe.first_psn, self.requester.unacknowledged) >= wqe.packets
        {
            self.requester.forget(wqe);
            self.complete_oldest(Status::Success);
        }
    }

    /// Takes the next `packets` as having arrived. False if that would pass over a missing response.
    #[inline]
    pub fn acknowledge(&mut self, mut packets: u32) -> bool {
        while packets > 0 {
            let Some(wqe) = self.queue.wqes.front() else { return false };
            if wqe.awaits_response() || wqe.status != Status::Success {
                return false;
            }
            let rest = distance(self.requester.unacknowledged, wqe.end_psn());
            self.requester.advance(rest.min(packets));
            if rest > packets {
                return true;
            }
            packets -= rest;
            self.requester.forget(wqe);
            self.complete_oldest(Status::Success);
        }
        // Local work may wait behind them.
        self.retire();
        true
    }

    /// How much longer to wait, once, if the schedule has asked the peer to answer late. That is no lost packet.
    fn excuse_late_response(&mut self) -> Option<Duration> {
        let wait = self.resources.schedule.as_ref()?.chooser.scaled(LATEST_RESPONSE);
        let mut is_excused = false;
        for index in 0..self.requester.started {
            is_excused |= std::mem::take(&mut self.queue.wqes[index].allows_late_response);
        }
        is_excused.then_some(wait)
    }

    #[cold]
    fn fail(&mut self, cause: Cause) {
        let oldest = self.queue.wqes.get_mut(0);
        if let Some(wqe) = oldest.filter(|wqe| wqe.status == Status::Success) {
            fail_wqe(self.context, wqe, &mut self.resources.events, cause);
        }
    }

    /// Stores the response that the oldest request is waiting for.
    fn accept(
        &mut self,
        response: &Packets<'_>,
        memory: &mut dyn MemoryAccess,
    ) -> Result<(), Cause> {
        let unexpected =
            || Cause::BadResponse { opcode: response.headers.bth.opcode, length: response.length };
        let wqe = self.queue.wqes.front().filter(|wqe| wqe.awaits_response());
        let wqe = wqe.ok_or_else(unexpected)?;
        let sges = self.queue.sges(wqe);
        let (keys, accessor) = (&self.resources.keys, Accessor::local(self.context.pd, true));
        let index = distance(wqe.first_psn, self.requester.unacknowledged);
        let rest = wqe.rest_of_stride(index);
        // Responders differ on whether a resumed READ begins with a First, so only its end is checked.
        let ends = response.operation.position().ends();
        if response.count > rest || ends != (response.count == rest) {
            return Err(unexpected());
        }
        match (wqe.work, response.operation.message(), response.headers.atomic_ack) {
            (Work::Read { .. }, Message::ReadResponse, _) => {
                let mtu = self.context.mtu().bytes();
                let bytes = (index * mtu, (wqe.length - index * mtu).min(response.count * mtu));
                if response.length != bytes.1 {
                    return Err(unexpected());
                }
                keys.walk(accessor, sges, bytes, |done, to| {
                    memory.place(response.skip + done, to)
                })?;
            }
            (
                Work::CompareSwap { .. } | Work::FetchAdd { .. },
                Message::AtomicAcknowledge,
                Some(found),
            ) => {
                let found = found.to_ne_bytes();
                keys.walk(accessor, sges, (0, 8), |done, to| {
                    memory.write(to, &found[done as usize..][..to.length as usize])
                })?;
            }
            (Work::AtomicWrite { .. } | Work::Flush { .. }, Message::ReadResponse, _)
                if response.length == 0 => {}
            _ => return Err(unexpected()),
        }
        self.requester.reads = self.requester.reads.saturating_sub(ends.into());
        self.requester.advance(response.count);
        self.retire();
        Ok(())
    }
}

impl Completer {
    /// When [`handle_timeout`](Self::handle_timeout) is next due.
    #[inline]
    pub fn next_timeout(&self) -> Instant {
        self.deadline.min(self.probe_at)
    }

    /// Whether the ack timeout is running.
    #[inline]
    pub fn is_timer_running(&self) -> bool {
        self.deadline != NEVER
    }

    /// Starts the timers if packets are outstanding and they are not running.
    #[inline(always)]
    pub fn start_timers(&mut self, context: &QpContext, requester: &Requester, now: Instant) {
        if requester.outstanding() == 0 || requester.state == SendState::RnrWait {
            return;
        }
        if self.deadline == NEVER
            && let Some(code @ 1..) = context.attributes.timeout
        {
            self.deadline = now + ack_timeout(code);
        }
        if requester.is_lossy && self.probe_at == NEVER {
            self.probe_at = now + requester.round_trip.probe_delay(self.probes);
        }
    }

    #[inline(always)]
    pub fn handle_response(
        &mut self,
        sending: &mut Sending<'_>,
        response: &Packets<'_>,
        memory: &mut dyn MemoryAccess,
    ) -> Handled {
        let (psn, before) = (response.headers.bth.psn, sending.requester.unacknowledged);
        let syndrome = response.headers.aeth.map(|aeth| aeth.syndrome);
        let (ahead, is_current) = (distance(before, psn), psn.plus(1) == before);
        let is_awaited = ahead < sending.requester.outstanding();
        if let Some(Syndrome::Ack { credits: code }) = syndrome
            && (is_awaited || is_current)
        {
            sending.requester.credits = credits(code);
        }
        if !is_awaited {
            let straddles = distance(psn, before) < response.count && response.count > 1;
            return if straddles { Handled::NeedsSplitting } else { Handled::Whole };
        }
        let is_plain = response.operation.message() == Message::Acknowledge;
        let is_ack = is_plain && matches!(syndrome, Some(Syndrome::Ack { .. }));
        let is_gapless = sending.acknowledge(ahead + u32::from(is_ack));
        let accepted =
            if is_gapless && !is_plain { sending.accept(response, memory) } else { Ok(()) };
        self.note_progress(sending, before);
        match (accepted, syndrome) {
            (Err(_), _) if response.count > 1 => return Handled::NeedsSplitting,
            (Err(cause), _) => sending.fail(cause),
            _ if !is_gapless => self.recover(sending, Loss::Response),
            (_, Some(syndrome)) if is_plain && !is_ack => self.handle_nak(sending, syndrome),
            _ => {}
        }
        Handled::Whole
    }

    #[inline(always)]
    fn note_progress(&mut self, sending: &mut Sending<'_>, before: Psn) {
        let requester = &mut *sending.requester;
        let acknowledged = distance(before, requester.unacknowledged);
        if acknowledged > 0 {
            *self = Self { stalled: self.stalled, ..Self::default() };
            requester.state = SendState::Running;
            requester.grow_window(acknowledged);
            requester.round_trip.finish(requester.unacknowledged, sending.resources.now);
        }
    }

    #[cold]
    fn handle_nak(&mut self, sending: &mut Sending<'_>, syndrome: Syndrome) {
        match syndrome {
            Syndrome::Nak(NakCode::PSN_SEQUENCE_ERROR) => self.recover(sending, Loss::Request),
            Syndrome::Nak(code) => {
                sending.fail(Cause::Nak { code, peer: sending.context.far_end() })
            }
            Syndrome::RnrNak { timer } => self.start_rnr_timer(sending, timer),
            Syndrome::Ack { .. } | Syndrome::Reserved(_) => {}
        }
    }

    /// Starts the RNR timer, or fails if `rnr_retry` has run out.
    fn start_rnr_timer(&mut self, sending: &mut Sending<'_>, timer: u8) {
        if sending.requester.state == SendState::RnrWait {
            return;
        }
        let (qpn, peer) = (sending.context.qpn, sending.context.far_end());
        let allowed = sending.context.attributes.rnr_retry.unwrap_or(0);
        if allowed != UNLIMITED {
            if self.rnr_retries >= allowed {
                return sending.fail(Cause::NeverReady { peer, rnr_retry: allowed, timer });
            }
            self.rnr_retries += 1;
        }
        let wait = Syndrome::rnr_delay(timer);
        self.stalled += wait;
        // The peer has answered, so the path works.
        (self.retries, self.probes, self.is_recovering) = (0, 0, false);
        (self.deadline, self.probe_at) = (sending.resources.now + wait, NEVER);
        sending.requester.rewind(SendState::RnrWait);
        let site = sending.queue.wqes.front().map(|wqe| wqe.site).unwrap_or_default();
        let total = self.stalled;
        sending.resources.events.report(Event::RnrWait { qpn, peer, timer, total, site });
    }

    /// Goes back at once for a packet that is known to be missing.
    #[cold]
    fn recover(&mut self, sending: &mut Sending<'_>, loss: Loss) {
        if self.is_recovering || sending.requester.state == SendState::RnrWait {
            return;
        }
        self.is_recovering = true;
        // On a network only whole timeouts count against the peer: stragglers say nothing about it.
        if sending.requester.is_lossy || self.spend_retry(sending) {
            self.resend(sending, loss, SendState::Running);
        }
    }

    fn spend_retry(&mut self, sending: &mut Sending<'_>) -> bool {
        let attributes = &sending.context.attributes;
        let (retry_count, timeout) =
            (attributes.retry_count.unwrap_or(0), attributes.timeout.unwrap_or(0));
        self.deadline = NEVER;
        if self.retries < retry_count {
            self.retries += 1;
        } else if sending.context.migrate(sending.resources) {
            (self.retries, self.probes) = (0, 0);
        } else {
            let (peer, psn) = (sending.context.far_end(), sending.requester.unacknowledged);
            let has_heard = sending.context.has_heard;
            sending.fail(Cause::Unanswered { peer, psn, retry_count, timeout, has_heard });
            return false;
        }
        true
    }

    fn resend(&mut self, sending: &mut Sending<'_>, loss: Loss, state: SendState) {
        self.probe_at = NEVER;
        sending.requester.window.shrink();
        sending.requester.rewind(state);
        let (qpn, psn) = (sending.context.qpn, sending.requester.unacknowledged);
        sending.resources.events.report(Event::Resent { qpn, psn, loss });
    }

    fn is_queued(&self, sending: &mut Sending<'_>, output: &mut dyn PacketOutput) -> bool {
        // Other traffic can keep a responder paused for ever, so that excuses a lost request only for a while.
        let may_be_paused = self.excuses < u8::MAX
            && sending.queue.wqes.front().is_some_and(|wqe| wqe.awaits_response());
        let awaited = Awaited { requester: sending.context.qpn, may_be_paused };
        output.is_queued(&mut sending.context.destination(), awaited)
    }

    pub fn handle_timeout(&mut self, sending: &mut Sending<'_>, output: &mut dyn PacketOutput) {
        let now = sending.resources.now;
        if self.next_timeout() > now {
            return;
        }
        if sending.requester.state == SendState::RnrWait {
            self.deadline = NEVER;
            sending.requester.rewind(SendState::Probing);
        } else if self.deadline > now {
            self.probes = self.probes.saturating_add(1);
            self.resend(sending, Loss::Suspected, SendState::Probing);
        } else if let Some(wait) = sending.excuse_late_response() {
            self.deadline = now + wait;
        } else if self.is_queued(sending, output) {
            (self.deadline, self.excuses) = (NEVER, self.excuses.saturating_add(1));
        } else if output.is_slow(&mut sending.context.destination(), &mut self.stall_mark) {
            self.deadline = NEVER;
        } else if self.spend_retry(sending) {
            self.is_recovering = false;
            self.resend(sending, Loss::Timeout, SendState::Running);
        }
    }
}
