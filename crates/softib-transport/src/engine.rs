//! The engine's inputs and outputs: packets, time, notifications and events. Its verbs are in `verbs/`.

use softib_core::device::Device;
use softib_core::site::SiteId;
use softib_core::time::Instant;
use softib_wire::Qpn;

use crate::address::MulticastGroups;
use crate::checks::Checks;
use crate::devices::SharedDomains;
use crate::event::{Discard, Endpoint, Event};
use crate::express::{handle_expected, send_at_once};
use crate::handle::QpId;
use crate::io::{Arrival, MemoryAccess, PacketOutput};
use crate::notification::{AsyncKind, Element, Notification};
use crate::qp::borrowed::BorrowedTargets;
use crate::qp::table::QpTable;
use crate::queue_log::log_progress;
use crate::queues::delay::CompletionDelay;
use crate::resources::Resources;
use crate::schedule::staging::Staging;
use crate::scheduler::Turn;
use crate::usage::DeviceUsage;
use crate::work::SendRequest;

/// One program's share of its node's adapters.
#[derive(Debug)]
pub struct Engine {
    pub(crate) qps: QpTable,
    pub(crate) groups: MulticastGroups,
    pub(crate) borrowed: BorrowedTargets,
    pub(crate) checks: Checks,
    pub(crate) resources: Resources,
}

impl Engine {
    /// Keys are drawn from `seed`, so it must be secret wherever peers are not trusted.
    pub fn new(devices: Vec<Device>, seed: u64) -> Self {
        Self {
            qps: QpTable::default(),
            groups: MulticastGroups::default(),
            borrowed: BorrowedTargets::default(),
            checks: Checks::default(),
            resources: Resources::new(devices, seed),
        }
    }

    /// Counts objects in `usage`, together with the node's other engines. It must have none yet.
    #[must_use]
    pub fn sharing_limits(mut self, usage: impl DeviceUsage + 'static) -> Self {
        self.resources.devices.domains = SharedDomains::counting_in(usage);
        self
    }

    /// Poisons more of what the specification leaves undefined, and reports [`Hazard`](crate::Hazard)s.
    pub fn set_strict(&mut self, is_strict: bool) {
        self.resources.is_strict = is_strict;
        self.choose_checks();
    }

    /// Turns the checks for a program's errors on or off. They start on.
    pub fn set_checks(&mut self, has_checks: bool) {
        self.resources.has_checks = has_checks;
        self.choose_checks();
    }

    #[inline(always)]
    pub fn has_checks(&self) -> bool {
        self.resources.has_checks
    }

    /// Says where the program makes the verbs that follow. Their requests, objects and events remember it.
    #[inline(always)]
    pub fn set_site(&mut self, site: SiteId) {
        self.resources.events.site = site;
    }

    /// Holds completions back as `rule` says. The same rule makes the same choices in every engine.
    pub fn delay_completions(&mut self, rule: Option<CompletionDelay>) {
        self.resources.cqs.delay.set_rule(rule);
    }

    /// Ends every device: all work is flushed, and nothing new can be made.
    pub fn fail(&mut self, now: Instant) {
        if std::mem::replace(&mut self.resources.devices.has_failed, true) {
            return;
        }
        self.resources.now = now;
        for device in self.devices().map(|device| device.id).collect::<Vec<_>>() {
            self.resources.events.raise(device, AsyncKind::DeviceFatal, Element::Device);
            self.flush_device(device);
        }
    }

    /// Posts a request and sends it at once, or returns false to have it [posted](Self::post_send) as usual.
    ///
    /// `now` is called only if a timer must start.
    #[inline(always)]
    pub fn send_at_once(
        &mut self,
        id: QpId,
        request: &SendRequest<'_>,
        now: impl FnOnce() -> Instant,
        output: &mut impl PacketOutput,
    ) -> bool {
        let Some(qp) = self.qps.get_mut(id) else { return false };
        self.resources.schedule.is_none()
            && send_at_once(qp, request, now, &mut self.resources, output)
    }

    /// Takes in a packet or a run. Its ACK leaves with the next [`transmit`](Self::transmit), so
    /// that one ACK can cover a whole batch. The reply to a READ or an atomic may go to `output` at once.
    #[inline(always)]
    pub fn handle_packet(
        &mut self,
        now: Instant,
        arrival: Arrival<'_>,
        memory: &mut impl MemoryAccess,
        output: &mut impl PacketOutput,
    ) {
        self.resources.now = now;
        if self.has_schedule()
            || !handle_expected(&mut self.qps, &arrival, memory, &mut self.resources)
        {
            // The copy lets the headers of an expected packet stay in registers.
            self.handle_any(Arrival { headers: &{ *arrival.headers }, ..arrival }, memory, output);
        }
        self.stop_overrun_qps();
    }

    #[inline(never)]
    fn handle_any(
        &mut self,
        arrival: Arrival<'_>,
        memory: &mut dyn MemoryAccess,
        output: &mut dyn PacketOutput,
    ) {
        if self.has_schedule()
            && let Some((length, mut staged)) = self.choose_for_arrival(&arrival, memory)
        {
            self.dispatch(arrival, &mut Staging { memory, staged: &mut staged, length }, output);
            self.keep_staged(arrival.headers.bth.dest_qp, staged);
        } else {
            self.dispatch(arrival, memory, output);
        }
    }

    #[inline]
    fn dispatch(
        &mut self,
        arrival: Arrival<'_>,
        memory: &mut dyn MemoryAccess,
        output: &mut dyn PacketOutput,
    ) {
        let qpn = arrival.headers.bth.dest_qp;
        let handled = match self.qps.receiver(qpn) {
            _ if arrival.headers.bth.version != 0 => Err(Discard::Malformed),
            Some(qp) => {
                let handled = qp.handle_packet(&arrival, memory, &mut self.resources, output);
                if !arrival.headers.bth.opcode.is_response() {
                    log_progress(qp, &mut self.resources);
                }
                handled
            }
            None if qpn == Qpn::MULTICAST => self.handle_multicast(&arrival, memory, output),
            None => Err(Discard::NoQp),
        };
        // A CNP that comes after its queue pair has stopped is nobody's mistake.
        if let Err(discard) = handled
            && !arrival.headers.bth.opcode.is_cnp()
        {
            self.resources.events.report(dropped(&arrival, qpn, discard));
        }
    }

    fn handle_multicast(
        &mut self,
        arrival: &Arrival<'_>,
        memory: &mut dyn MemoryAccess,
        output: &mut dyn PacketOutput,
    ) -> Result<(), Discard> {
        let group = arrival.route.global.ok_or(Discard::Malformed)?.dgid;
        let members = self.groups.members(arrival.port.device, group);
        if members.is_empty() {
            return Err(Discard::NoMember { group });
        }
        for &(id, _) in members {
            let qp = &mut self.qps[id];
            if qp.context.path.port == arrival.port
                && let Err(discard) = qp.handle_packet(arrival, memory, &mut self.resources, output)
            {
                self.resources.events.report(dropped(arrival, qp.context.qpn, discard));
            }
            log_progress(qp, &mut self.resources);
        }
        Ok(())
    }

    #[inline]
    pub fn has_transmit(&self) -> bool {
        !self.resources.ready.is_empty()
    }

    /// Sends all that the output has room for, taking the queue pairs in turns.
    #[inline]
    pub fn transmit(&mut self, now: Instant, output: &mut impl PacketOutput) {
        self.resources.now = now;
        if self.resources.ready.blocked > 0 {
            self.retry_blocked(output);
        }
        while let Some(id) = self.resources.ready.runnable.pop_front() {
            match self.take_turn(id, output) {
                Turn::Done => {}
                Turn::More => self.resources.ready.runnable.push_back(id),
                Turn::Blocked(hint) => self.resources.ready.block(id, hint),
            }
        }
        self.stop_overrun_qps();
    }

    /// Gives every blocked queue pair a turn in the next [`transmit`](Self::transmit). Otherwise one that owes an
    /// acknowledgement waits behind those that have data for the same destination.
    pub fn unblock_all(&mut self) {
        self.resources.ready.unblock_all();
    }

    fn retry_blocked(&mut self, output: &mut impl PacketOutput) {
        for list in 0..self.resources.ready.wait_lists.len() {
            while let Some(id) = self.resources.ready.next_blocked(list) {
                let own = self.resources.ready.wait_lists[list].hint;
                match self.take_turn(id, output) {
                    Turn::Done => {}
                    Turn::More => self.resources.ready.rejoin(list, id),
                    Turn::Blocked(hint) if hint != own => {
                        self.resources.ready.runnable.push_back(id)
                    }
                    Turn::Blocked(_) => {
                        self.resources.ready.rejoin(list, id);
                        break;
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn take_turn(&mut self, id: QpId, output: &mut impl PacketOutput) -> Turn {
        let Some(qp) = self.qps.get_mut(id) else { return Turn::Done };
        let turn = qp.transmit(&mut self.resources, output);
        qp.is_ready = turn != Turn::Done;
        turn
    }

    /// When to call [`handle_timeout`](Self::handle_timeout). It may turn out that nothing was due.
    #[inline]
    pub fn poll_timeout(&self) -> Option<Instant> {
        match (self.resources.timers.next(), self.resources.cqs.next_timeout()) {
            (Some(qps), Some(cqs)) => Some(qps.min(cqs)),
            (qps, cqs) => qps.or(cqs),
        }
    }

    pub fn handle_timeout(&mut self, now: Instant, output: &mut dyn PacketOutput) {
        self.resources.now = now;
        while let Some((at, id)) = self.resources.timers.pop_due(now) {
            if let Some(qp) = self.qps.get_mut(id).filter(|qp| qp.wakes_at == at) {
                qp.handle_timeout(&mut self.resources, output);
            }
        }
        self.resources.cqs.handle_timeout(now, &mut self.resources.events);
        self.stop_overrun_qps();
    }

    #[inline]
    pub fn poll_notification(&mut self) -> Option<Notification> {
        self.resources.events.notifications.pop_front()
    }

    #[inline]
    pub fn poll_event(&mut self) -> Option<Event> {
        self.resources.events.reports.pop_front()
    }

    /// Whether any of the `poll_*` methods for notifications, events and XRC may have something.
    #[inline]
    pub fn has_output(&self) -> bool {
        let events = &self.resources.events;
        !events.notifications.is_empty() || !events.reports.is_empty() || !self.borrowed.is_empty()
    }

    /// A queue pair cannot go on once its completions are being lost (IBTA 11.6.3.2).
    #[inline(always)]
    pub(crate) fn stop_overrun_qps(&mut self) {
        if !self.resources.cqs.overrun.is_empty() {
            self.stop_users_of_overrun_cqs();
        }
    }

    #[cold]
    fn stop_users_of_overrun_cqs(&mut self) {
        while let Some(cq) = self.resources.cqs.overrun.pop() {
            for qp in self.qps.iter_mut() {
                if [qp.context.send_cq, qp.context.recv_cq].contains(&cq) {
                    qp.stop_fatally(&mut self.resources);
                }
            }
        }
    }
}

#[cold]
fn dropped(arrival: &Arrival<'_>, qpn: Qpn, discard: Discard) -> Event {
    let (port, opcode) = (arrival.port, arrival.headers.bth.opcode);
    Event::Dropped { port, qpn, from: Endpoint::source(arrival), opcode, discard }
}
