//! The verbs of completion queues.

use softib_core::device::DeviceId;
use softib_core::errno::Errno;
use softib_core::schedule::Subject;
use softib_core::time::Instant;

use crate::completion::Completion;
use crate::engine::Engine;
use crate::handle::CqId;
use crate::queues::cq::{CqTemplate, Cqe, Frees};
use crate::queues::occupancy::Occupancy;
use crate::resources::Resources;

impl Engine {
    /// The queue holds exactly `entries`, unless a profile or a schedule rounds that up. `context` is handed back in notifications.
    pub fn create_cq(
        &mut self,
        device: DeviceId,
        entries: u32,
        context: u64,
    ) -> Result<CqId, Errno> {
        self.verb("ibv_create_cq", |Resources { cqs, devices, events, schedule, .. }| {
            let limit = devices.limits(device)?.max_cqe;
            let entries = schedule
                .as_mut()
                .map_or(entries, |it| it.size_of(Subject::CompletionQueue, entries, limit, events));
            cqs.create(devices, device, entries, context, events.site)
        })
    }

    pub fn cq_template(&mut self, id: CqId) -> Option<CqTemplate> {
        Some(self.resources.cqs.get_mut(id).ok()?.template())
    }

    /// A queue for this engine's share of the completions of another's. It does not count against `max_cq`.
    pub fn create_cq_part(&mut self, template: CqTemplate) -> Result<CqId, Errno> {
        self.verb("ibv_create_qp", |resources| resources.cqs.create_part(template))
    }

    pub fn is_cq_in_use(&mut self, id: CqId) -> bool {
        self.resources.cqs.get_mut(id).is_ok_and(|cq| cq.users != 0)
    }

    /// Counts the entries of this part of a queue together with those of its other parts.
    pub fn count_cq_in(&mut self, id: CqId, occupancy: &Occupancy) {
        if let Ok(cq) = self.resources.cqs.get_mut(id) {
            cq.count_in(occupancy);
        }
    }

    pub fn disarm_cq(&mut self, id: CqId) {
        self.resources.cqs.disarm(id);
    }

    pub fn cq_capacity(&mut self, id: CqId) -> Option<u32> {
        Some(self.resources.cqs.get_mut(id).ok()?.capacity)
    }

    pub fn resize_cq(&mut self, id: CqId, entries: u32) -> Result<(), Errno> {
        self.verb("ibv_resize_cq", |Resources { cqs, devices, .. }| {
            cqs.resize(devices, id, entries)
        })
    }

    /// Makes an overrun lose the completion and nothing more.
    pub fn ignore_overrun(&mut self, id: CqId) {
        if let Ok(cq) = self.resources.cqs.get_mut(id) {
            cq.ignores_overrun = true;
        }
    }

    /// The device's clock. No earlier completion has a later timestamp, and no later one an earlier.
    pub fn timestamp(&mut self, now: Instant) -> Instant {
        self.resources.cqs.stamp(now)
    }

    pub fn destroy_cq(&mut self, id: CqId) -> Result<(), Errno> {
        if let Some(schedule) = &mut self.resources.schedule {
            schedule.unannounced.remove(&id);
        }
        self.verb("ibv_destroy_cq", |Resources { cqs, devices, .. }| cqs.destroy(devices, id))
    }

    #[inline(always)]
    pub fn poll_cq(&mut self, id: CqId) -> Option<Completion> {
        let Some(Cqe { completion, frees, .. }) = self.resources.cqs.poll(id) else {
            if let Some(schedule) = &mut self.resources.schedule {
                schedule.note_empty_poll(id);
            }
            return None;
        };
        match frees {
            Frees::Sends(qp, done) => {
                if let Some(qp) = self.qps.get_mut(qp) {
                    qp.send_queue.reclaimed = done;
                }
            }
            Frees::Receive(qp) => {
                if let Some(qp) = self.qps.get_mut(qp) {
                    qp.receiver.queue.held -= 1;
                }
            }
            Frees::SharedReceive(srq) => self.resources.srqs.free_slot(srq),
        }
        if self.inspects_all() {
            self.inspect_completion(id, frees, completion.id);
        }
        Some(completion)
    }

    /// How many completions wait to be polled.
    #[inline]
    pub fn completions_waiting(&self, id: CqId) -> usize {
        self.resources.cqs.waiting(id)
    }

    /// Whether the program may be asleep, waiting for a completion.
    #[inline]
    pub fn has_armed_cq(&self) -> bool {
        self.resources.cqs.has_armed()
    }

    /// Asks for one notification, at the next new entry. Entries that it already holds cause none.
    pub fn arm_cq(&mut self, now: Instant, id: CqId, solicited_only: bool) -> Result<(), Errno> {
        self.resources.now = now;
        if let Some((schedule, mut at, cqs)) = self.resources.scheduling() {
            schedule.note_arming(id, cqs, &mut at);
            self.stop_overrun_qps();
        }
        self.verb("ibv_req_notify_cq", |Resources { cqs, events, schedule, .. }| {
            cqs.arm(id, solicited_only, events.site)?;
            if let (Some(schedule), false) = (schedule, solicited_only) {
                schedule.note_armed(id, cqs, events);
            }
            Ok(())
        })
    }
}
