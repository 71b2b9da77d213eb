//! Completion queues.

use slotmap::SlotMap;
use softib_core::device::DeviceId;
use softib_core::site::SiteId;
use softib_core::time::Instant;
use softib_wire::Qpn;

use super::delay::DelayQueue;
use super::occupancy::Occupancy;
use super::receive::SrqTable;
use super::ring::Ring;
use super::sizing;
use crate::completion::{Completion, Status, poison};
use crate::devices::DeviceTable;
use crate::event::{Event, EventSink, Refusal};
use crate::handle::{CqId, QpId, SrqId};
use crate::notification::{AsyncKind, Element, Notification};
use crate::usage::Counted;

/// The work queue slots that polling an entry frees. As on hardware, nothing else frees them.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Frees {
    /// All up to this count of posted requests, unsignalled ones included.
    Sends(QpId, u32),
    Receive(QpId),
    SharedReceive(SrqId),
}

/// A completion queue entry.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cqe {
    pub completion: Completion,
    pub frees: Frees,
    pub is_solicited: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Armed {
    No,
    ForSolicited,
    ForAny,
}

#[derive(Debug)]
pub(crate) struct Cq {
    device: DeviceId,
    pub user_context: u64,
    pub entries: Ring<Cqe>,
    pub capacity: u32,
    pub users: u32,
    pub armed: Armed,
    has_overrun: bool,
    pub ignores_overrun: bool,
    pub created_at: SiteId,
    pub armed_at: SiteId,
    /// Whether it only takes this engine's completions for another engine's queue.
    is_part: bool,
    /// Once another part has users too.
    occupancy: Option<Occupancy>,
}

/// What one engine needs to make its part of another's queue.
#[derive(Debug, Clone, Copy)]
pub struct CqTemplate {
    device: DeviceId,
    user_context: u64,
    capacity: u32,
    ignores_overrun: bool,
    created_at: SiteId,
}

impl Cq {
    fn new(template: CqTemplate, is_part: bool) -> Result<Self, Refusal> {
        let CqTemplate { device, user_context, capacity, ignores_overrun, created_at } = template;
        let mut entries = Ring::default();
        entries.set_depth(capacity as usize)?;
        Ok(Self {
            device,
            user_context,
            entries,
            capacity,
            users: 0,
            armed: Armed::No,
            has_overrun: false,
            ignores_overrun,
            created_at,
            armed_at: SiteId::UNKNOWN,
            is_part,
            occupancy: None,
        })
    }

    pub fn count_in(&mut self, occupancy: &Occupancy) {
        if self.occupancy.replace(occupancy.clone()).is_none() {
            occupancy.add(self.entries.len());
            if self.has_overrun {
                occupancy.note_overrun();
            }
        }
    }

    pub fn template(&self) -> CqTemplate {
        let &Self { device, user_context, capacity, ignores_overrun, created_at, .. } = self;
        CqTemplate { device, user_context, capacity, ignores_overrun, created_at }
    }
}

#[derive(Debug, Default)]
pub(crate) struct CqTable {
    cqs: SlotMap<CqId, Cq>,
    /// How many are armed.
    armed: u32,
    /// That of the last completion. A host's threads may tell the time out of order, and timestamps never go back.
    timestamp: Instant,
    pub delay: DelayQueue<(CqId, Cqe)>,
    /// Queues that have lost a completion, and whose queue pairs have yet to be stopped.
    pub overrun: Vec<CqId>,
}

impl CqTable {
    pub fn create(
        &mut self,
        devices: &mut DeviceTable,
        device: DeviceId,
        capacity: u32,
        user_context: u64,
        created_at: SiteId,
    ) -> Result<CqId, Refusal> {
        check_size(devices, device, capacity)?;
        let capacity = sizing::cq_entries(capacity, &devices.tables(device)?.device);
        let template =
            CqTemplate { device, user_context, capacity, ignores_overrun: false, created_at };
        let cq = Cq::new(template, false)?;
        devices.count(device, Counted::Cq)?;
        Ok(self.cqs.insert(cq))
    }

    pub fn create_part(&mut self, template: CqTemplate) -> Result<CqId, Refusal> {
        Ok(self.cqs.insert(Cq::new(template, true)?))
    }

    pub fn disarm(&mut self, id: CqId) {
        if let Some(cq) = self.cqs.get_mut(id) {
            self.armed -= u32::from(std::mem::replace(&mut cq.armed, Armed::No) != Armed::No);
        }
    }

    pub fn resize(
        &mut self,
        devices: &DeviceTable,
        id: CqId,
        capacity: u32,
    ) -> Result<(), Refusal> {
        let cq = self.get_mut(id)?;
        check_size(devices, cq.device, capacity)?;
        let capacity = sizing::cq_entries(capacity, &devices.tables(cq.device)?.device);
        let entries = cq.occupancy.as_ref().map_or(cq.entries.len() as u32, Occupancy::entries);
        Refusal::holds(capacity, entries)?;
        cq.entries.set_depth(capacity as usize)?;
        cq.capacity = capacity;
        Ok(())
    }

    pub fn destroy(&mut self, devices: &mut DeviceTable, id: CqId) -> Result<(), Refusal> {
        let &mut Cq { device, users, is_part, .. } = self.get_mut(id)?;
        Refusal::unused(users, "work queues")?;
        self.disarm(id);
        self.cqs.remove(id);
        if !is_part {
            devices.uncount(device, Counted::Cq);
        }
        Ok(())
    }

    pub fn get_mut(&mut self, id: CqId) -> Result<&mut Cq, Refusal> {
        self.cqs.get_mut(id).ok_or_else(|| Refusal::stale("completion queue"))
    }

    /// The queue `id`, if it is on `device`.
    pub fn on_device(&mut self, id: CqId, device: DeviceId) -> Result<&mut Cq, Refusal> {
        let cq = Some(self.get_mut(id)?).filter(|cq| cq.device == device);
        cq.ok_or_else(|| Refusal::rule("the completion queue is on another device"))
    }

    #[inline(always)]
    pub fn stamp(&mut self, now: Instant) -> Instant {
        self.timestamp = self.timestamp.max(now);
        self.timestamp
    }

    #[inline(always)]
    pub fn complete(&mut self, now: Instant, id: CqId, mut cqe: Cqe, events: &mut EventSink) {
        cqe.completion.timestamp = self.stamp(now);
        if cqe.completion.status != Status::Success {
            cqe.is_solicited = true;
            poison(&mut cqe.completion);
        }
        if self.delay.is_active()
            && let Some(at) = self.delay.draw_due_time(now)
        {
            self.delay.held.push_back((at, (id, cqe)));
        } else {
            self.deliver(id, cqe, events);
        }
    }

    #[inline(always)]
    fn deliver(&mut self, id: CqId, cqe: Cqe, events: &mut EventSink) {
        let Some(cq) = self.cqs.get_mut(id) else { return };
        if cq.entries.len() >= cq.capacity as usize
            || cq.has_overrun
            || cq.occupancy.as_ref().is_some_and(|all| !all.try_add(cq.capacity))
        {
            return self.note_overrun(id, cqe.completion.status, events);
        }
        cq.entries.push(cqe);
        if cq.armed == Armed::ForAny || cq.armed == Armed::ForSolicited && cqe.is_solicited {
            cq.armed = Armed::No;
            self.armed -= 1;
            events.notifications.push_back(Notification::Completion { context: cq.user_context });
        }
    }

    pub fn is_armed(&self, id: CqId) -> bool {
        self.cqs.get(id).is_some_and(|cq| cq.armed != Armed::No)
    }

    /// Raises the event that an armed queue was to raise for its next entry.
    pub fn raise_event(&mut self, id: CqId, events: &mut EventSink) {
        if let Some(cq) = self.cqs.get_mut(id).filter(|cq| cq.armed != Armed::No) {
            cq.armed = Armed::No;
            self.armed -= 1;
            self.notify(id, events);
        }
    }

    /// Hands the program an event of this queue's, unless the queue is gone.
    pub fn notify(&self, id: CqId, events: &mut EventSink) {
        if let Some(cq) = self.cqs.get(id) {
            events.notifications.push_back(Notification::Completion { context: cq.user_context });
        }
    }

    #[cold]
    fn note_overrun(&mut self, id: CqId, lost: Status, events: &mut EventSink) {
        let cq = &mut self.cqs[id];
        if cq.ignores_overrun {
            return;
        }
        let is_first = !std::mem::replace(&mut cq.has_overrun, true);
        if is_first || lost != Status::Flushed {
            self.overrun.push(id);
        }
        if is_first && cq.occupancy.as_ref().is_none_or(Occupancy::note_overrun) {
            events.raise(cq.device, AsyncKind::CqError, Element::Cq(cq.user_context));
            events.report(Event::CqOverrun { capacity: cq.capacity, created: cq.created_at });
        }
    }

    #[inline(always)]
    pub fn poll(&mut self, id: CqId) -> Option<Cqe> {
        let cq = self.cqs.get_mut(id)?;
        if let Some(occupancy) = &cq.occupancy
            && !cq.entries.is_empty()
        {
            occupancy.remove(1);
        }
        cq.entries.pop()
    }

    pub fn iter(&self) -> impl Iterator<Item = (CqId, &Cq)> {
        self.cqs.iter()
    }

    /// How many entries wait to be polled.
    #[inline]
    pub fn waiting(&self, id: CqId) -> usize {
        self.cqs.get(id).map_or(0, |cq| cq.entries.len())
    }

    #[inline]
    pub fn has_armed(&self) -> bool {
        self.armed > 0
    }

    pub fn arm(&mut self, id: CqId, solicited_only: bool, site: SiteId) -> Result<(), Refusal> {
        self.armed += u32::from(self.get_mut(id)?.armed == Armed::No);
        let cq = &mut self.cqs[id];
        cq.armed = cq.armed.max(if solicited_only { Armed::ForSolicited } else { Armed::ForAny });
        cq.armed_at = site;
        Ok(())
    }

    /// Takes back a queue pair's unpolled completions, as adapters' drivers do when it is reset or destroyed.
    pub fn purge(&mut self, cqs: [CqId; 2], qpn: Qpn, srqs: &mut SrqTable) {
        let mut keep = |cqe: &Cqe| {
            if cqe.completion.qpn == qpn
                && let Frees::SharedReceive(srq) = cqe.frees
            {
                srqs.free_slot(srq);
            }
            cqe.completion.qpn != qpn
        };
        self.delay.held.retain(|(_, (_, cqe))| keep(cqe));
        for id in cqs {
            if let Some(cq) = self.cqs.get_mut(id) {
                let before = cq.entries.len();
                cq.entries.retain(&mut keep);
                if let Some(occupancy) = &cq.occupancy {
                    occupancy.remove(before - cq.entries.len());
                }
            }
        }
    }

    #[inline]
    pub fn next_timeout(&self) -> Option<Instant> {
        self.delay.held.front().map(|&(at, _)| at)
    }

    pub fn handle_timeout(&mut self, now: Instant, events: &mut EventSink) {
        while let Some((_, (id, cqe))) = self.delay.held.pop_front_if(|(at, _)| *at <= now) {
            self.deliver(id, cqe, events);
        }
    }
}

impl std::ops::Index<CqId> for CqTable {
    type Output = Cq;

    fn index(&self, id: CqId) -> &Cq {
        &self.cqs[id]
    }
}

impl std::ops::IndexMut<CqId> for CqTable {
    fn index_mut(&mut self, id: CqId) -> &mut Cq {
        &mut self.cqs[id]
    }
}

fn check_size(devices: &DeviceTable, device: DeviceId, entries: u32) -> Result<(), Refusal> {
    if entries == 0 {
        return Err(Refusal::rule("a completion queue needs at least one entry"));
    }
    Refusal::at_most("cqe", entries, devices.limits(device)?.max_cqe)
}
