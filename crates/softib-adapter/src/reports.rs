//! What an adapter tells the fabric of its program: events, call sites and what it is doing.

use std::sync::atomic::Ordering::Relaxed;

use softib_core::site::SiteId;
use softib_core::time::Instant;
use softib_fabric::fabric::Request;
use softib_fabric::program;
use softib_ipc::hw_counters::COUNTERS;
use softib_transport::{Discard, Event, QpState, QpSummary};

use crate::activity::POLL_MEMORY;
use crate::state::AdapterState;

impl AdapterState {
    /// Where the program called from, if stacks are taken.
    #[inline(always)]
    pub(crate) fn site(&mut self) -> SiteId {
        if !self.engine.has_checks() {
            return SiteId::UNKNOWN;
        }
        let sites = &self.lock_free.sites;
        self.stacks.lookup(|trace| sites.number(trace))
    }

    /// Due at the start of each verb but a poll. Held requests leave with its end.
    #[inline(always)]
    pub(crate) fn note_site(&mut self) {
        let site = self.site();
        self.engine.set_site(site);
        if self.is_holding() {
            self.end_hold(site);
        }
    }

    #[inline]
    pub(crate) fn note_polling(&mut self, now: Instant) {
        self.watchdog.polled_at = now;
        if !self.watchdog.knows_poller {
            let site = self.site();
            self.watchdog.note_poller(site);
        }
    }

    /// The fabric explains an event by the state of its queue pair, so that goes first.
    #[cold]
    pub(crate) fn report_transport(&mut self, event: Event) {
        self.count(&event);
        let shows_state = event.is_failure()
            || matches!(event, Event::Dropped { discard: Discard::State(_), .. });
        let qp =
            event.involvement().filter(|_| shows_state).and_then(|it| self.engine.find_qp(it.qpn));
        if let Some(summary) = qp.and_then(|qp| self.engine.summary(qp))
            && self.last_summary.replace(summary) != Some(summary)
        {
            self.tell_summary(summary);
        }
        match event {
            Event::NewSendSite { .. } => self.lock_free.caller.tell(Request::Report(event.into())),
            _ => self.report(event.into()),
        }
    }

    fn count(&self, event: &Event) {
        for (index, _) in COUNTERS.iter().enumerate().filter(|(_, it)| (it.counts)(event)) {
            let qpn = match *event {
                Event::Resent { qpn, .. } => Some(qpn),
                _ => event.involvement().map(|it| it.qpn),
            };
            if let Some(port) =
                qpn.and_then(|qpn| self.engine.summary(self.engine.find_qp(qpn)?)?.port)
            {
                self.tx.counters.add_hw(port, index);
            }
        }
    }

    fn tell_summary(&self, summary: QpSummary) {
        self.lock_free.caller.tell(Request::QueuePair(summary.qpn, Some(summary)));
    }

    fn is_polling(&self, now: Instant) -> bool {
        self.lock_free.clock.real(now - self.watchdog.polled_at) < POLL_MEMORY
    }

    #[cold]
    pub(crate) fn answer_inspection(&mut self, now: Instant) {
        let has_failed = |it: &QpSummary| matches!(it.state, QpState::Sqe | QpState::Error);
        for summary in self.engine.summaries().filter(has_failed) {
            self.tell_summary(summary);
        }
        let waits = &self.lock_free.waits;
        let activity = Some(self.watchdog.activity(&self.engine, waits, self.is_polling(now)));
        self.watchdog.told.clone_from(&activity);
        self.lock_free.caller.tell(Request::Activity { activity, answers_inspection: true });
    }

    /// Reports hangs, and leaves a steady activity with the fabric: a signal may end us before it can ask.
    pub(crate) fn look_for_hangs(&mut self) {
        let now = self.now();
        let (is_polling, waits) = (self.is_polling(now), &self.lock_free.waits);
        waits.is_watched.store(false, Relaxed);
        let (activity, looks_again) =
            self.watchdog.look(&mut self.engine, waits, self.poll_policy.calls, is_polling);
        let mut destroys = waits.cm_destroys.lock();
        let hung = destroys.look();
        waits.is_watched.fetch_or(looks_again || destroys.has_suspects(), Relaxed);
        drop(destroys);
        for trace in hung {
            let site = self.lock_free.sites.number(&trace);
            self.report(program::Event::UnacknowledgedCmEvent { site }.into());
        }
        if activity != self.watchdog.told {
            self.watchdog.told.clone_from(&activity);
            self.lock_free.caller.tell(Request::Activity { activity, answers_inspection: false });
        }
        self.send_out(now);
    }
}
