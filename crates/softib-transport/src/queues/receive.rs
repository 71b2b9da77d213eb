//! Receive queues, private and shared.

use slotmap::SlotMap;
use softib_core::capability::Capability;
use softib_core::device::DeviceId;
use softib_core::site::SiteId;

use super::ring::Ring;
use super::sizing;
use crate::attributes::{QpKind, SrqInit, XrcSrq};
use crate::devices::DeviceTable;
use crate::event::{Event, EventSink, Refusal};
use crate::handle::{PdId, SrqId};
use crate::notification::{AsyncKind, Element};
use crate::state_log::StateLog;
use crate::usage::Counted;
use crate::work::Sge;

#[derive(Debug, Clone, Copy)]
struct ReceiveWqe {
    id: u64,
    /// Empty if the request has no list.
    first: Sge,
    further: u32,
    site: SiteId,
}

#[derive(Debug, Default)]
pub(crate) struct ReceiveQueue {
    wqes: Ring<ReceiveWqe>,
    /// Every entry of a scatter list but its first.
    sges: Ring<Sge>,
    pub max_wr: u32,
    pub max_sge: u32,
    /// Slots in use: posted, and not yet polled.
    pub held: u32,
    /// How many receives the checks have seen. It wraps.
    pub inspected: u32,
}

impl ReceiveQueue {
    pub fn new(max_wr: u32, max_sge: u32) -> Result<Self, Refusal> {
        let mut queue = Self { max_sge, ..Self::default() };
        queue.resize(max_wr)?;
        Ok(queue)
    }

    pub fn resize(&mut self, max_wr: u32) -> Result<(), Refusal> {
        self.wqes.set_depth(max_wr as usize)?;
        self.sges.set_depth(max_wr as usize * self.max_sge.saturating_sub(1) as usize)?;
        self.max_wr = max_wr;
        Ok(())
    }

    #[inline(always)]
    pub fn post(&mut self, id: u64, sges: &[Sge], site: SiteId) -> Result<(), Refusal> {
        if self.held >= self.max_wr {
            let unpolled = self.held - self.wqes.len() as u32;
            return Err(Refusal::ReceiveQueueFull { depth: self.max_wr, unpolled });
        }
        Refusal::at_most("num_sge", sges.len() as u64, self.max_sge)?;
        self.held += 1;
        let (first, further) =
            sges.split_first().map_or_else(Default::default, |(&first, rest)| (first, rest));
        self.wqes.push(ReceiveWqe { id, first, further: further.len() as u32, site });
        for &sge in further {
            self.sges.push(sge);
        }
        Ok(())
    }

    /// How many receives wait for a message.
    #[inline]
    pub fn posted(&self) -> usize {
        self.wqes.len()
    }

    /// Visits the ID and the scatter list of each of those, oldest first.
    pub fn for_each(&self, mut visit: impl FnMut(u64, &[Sge])) {
        let (mut list, mut next) = (Vec::new(), 0);
        for &ReceiveWqe { id, first, further, .. } in (0..).map_while(|index| self.wqes.get(index))
        {
            if further == 0 {
                visit(id, &[first]);
                continue;
            }
            list.clear();
            list.push(first);
            list.extend((next..next + further as usize).map(|index| self.sges[index]));
            next += further as usize;
            visit(id, &list);
        }
    }

    /// Drops every receive without a completion.
    pub fn discard(&mut self) {
        self.wqes.clear();
        self.sges.clear();
        self.held = 0;
    }

    /// Returns the oldest receive's ID and site, and leaves its scatter list in `sges`.
    #[inline(always)]
    pub fn take(&mut self, sges: &mut Vec<Sge>) -> Option<(u64, SiteId)> {
        let ReceiveWqe { id, first, further, site } = self.wqes.pop()?;
        sges.clear();
        sges.push(first);
        for _ in 0..further {
            sges.extend(self.sges.pop());
        }
        Some((id, site))
    }

    pub fn oldest_site(&self) -> Option<SiteId> {
        Some(self.wqes.front()?.site)
    }
}

/// Logs a receive that was posted to the queue with this tag and number.
#[inline(always)]
pub(crate) fn log_receive((tag, queue): (u64, u32), id: u64, sges: &[Sge], log: &mut StateLog) {
    let first = tag | (sges.len() as u64) << 8 | u64::from(queue) << 32;
    let rest = |sge: &Sge| u64::from(sge.length) | u64::from(sge.key) << 32;
    if let [only] = sges {
        return log.append([first, id, only.address, rest(only)]);
    }
    log.append([first, id]);
    for sge in sges {
        log.append([sge.address, rest(sge)]);
    }
}

#[derive(Debug)]
pub(crate) struct Srq {
    pub device: DeviceId,
    pub pd: PdId,
    pub user_context: u64,
    pub queue: ReceiveQueue,
    /// Zero when not armed.
    pub limit: u32,
    pub xrc: Option<XrcSrq>,
    users: u32,
    /// Those of its users that drop what finds no receive.
    unreliable_users: u32,
    pub has_failed: bool,
}

impl Srq {
    fn new(device: DeviceId, pd: PdId, queue: ReceiveQueue) -> Self {
        let (user_context, limit, xrc, users, unreliable_users, has_failed) = Default::default();
        Self { device, pd, user_context, queue, limit, xrc, users, unreliable_users, has_failed }
    }

    pub fn attach(&mut self, kind: QpKind) {
        self.users += 1;
        self.unreliable_users += u32::from(!kind.is_reliable());
    }

    pub fn detach(&mut self, kind: QpKind) {
        self.users -= 1;
        self.unreliable_users -= u32::from(!kind.is_reliable());
    }

    /// Like [`ReceiveQueue::take`], and raises the event of a limit that this passes.
    #[inline(always)]
    pub fn take(&mut self, sges: &mut Vec<Sge>, events: &mut EventSink) -> Option<(u64, SiteId)> {
        if self.has_failed {
            return None;
        }
        let taken = self.queue.take(sges)?;
        if self.queue.wqes.len() < self.limit as usize {
            self.limit = 0;
            events.raise(self.device, AsyncKind::SrqLimitReached, Element::Srq(self.user_context));
        }
        Some(taken)
    }
}

#[derive(Debug, Default)]
pub(crate) struct SrqTable(SlotMap<SrqId, Srq>);

impl SrqTable {
    pub fn create(
        &mut self,
        devices: &mut DeviceTable,
        pd: PdId,
        init: SrqInit,
    ) -> Result<SrqId, Refusal> {
        let SrqInit { max_wr, max_sge, xrc, context: user_context } = init;
        let device = devices.device_of(pd)?;
        let limits = devices.limits(device)?;
        devices.require(device, Capability::Srq)?;
        check_depth(max_wr, limits.max_srq_wr)?;
        let max_wr = sizing::srq_entries(max_wr, &devices.tables(device)?.device);
        Refusal::at_most("max_sge", max_sge, limits.max_srq_sge)?;
        let queue = ReceiveQueue::new(max_wr, max_sge.max(1))?;
        devices.add_to_pd(pd, Counted::Srq)?;
        Ok(self.0.insert(Srq { user_context, xrc, ..Srq::new(device, pd, queue) }))
    }

    /// A replica's copy of a queue that was checked and counted when it was made.
    pub fn insert_replica(&mut self, device: DeviceId, pd: PdId, queue: ReceiveQueue) -> SrqId {
        self.0.insert(Srq::new(device, pd, queue))
    }

    #[inline]
    pub fn get(&self, id: SrqId) -> Option<&Srq> {
        self.0.get(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (SrqId, &Srq)> {
        self.0.iter()
    }

    pub fn modify(
        &mut self,
        devices: &DeviceTable,
        id: SrqId,
        max_wr: Option<u32>,
        limit: Option<u32>,
    ) -> Result<(), Refusal> {
        let srq = self.working(id)?;
        if max_wr.is_some() {
            devices.require(srq.device, Capability::SrqResize)?;
        }
        let (max_wr, limit) = (max_wr.unwrap_or(srq.queue.max_wr), limit.unwrap_or(srq.limit));
        check_depth(max_wr, devices.limits(srq.device)?.max_srq_wr)?;
        Refusal::holds(max_wr, srq.queue.held)?;
        Refusal::at_most("srq_limit", limit, max_wr)?;
        srq.queue.resize(max_wr)?;
        srq.limit = limit;
        Ok(())
    }

    /// Returns what made it an XRC queue, if it was one.
    pub fn destroy(
        &mut self,
        devices: &mut DeviceTable,
        id: SrqId,
    ) -> Result<Option<XrcSrq>, Refusal> {
        let &mut Srq { pd, xrc, users, .. } = self.get_mut(id)?;
        Refusal::unused(users, "queue pairs")?;
        self.0.remove(id);
        devices.remove_from_pd(pd, Counted::Srq);
        Ok(xrc)
    }

    #[inline]
    pub fn get_mut(&mut self, id: SrqId) -> Result<&mut Srq, Refusal> {
        self.0.get_mut(id).ok_or_else(|| Refusal::stale("shared receive queue"))
    }

    /// One that is not in the error state.
    pub fn working(&mut self, id: SrqId) -> Result<&mut Srq, Refusal> {
        let srq = Some(self.get_mut(id)?).filter(|srq| !srq.has_failed);
        srq.ok_or_else(|| Refusal::rule("the shared receive queue is in the error state"))
    }

    /// How many receives it holds, if an unreliable queue pair takes from it.
    #[inline]
    pub fn posted_for_unreliable(&self, id: SrqId) -> Option<usize> {
        self.0.get(id).filter(|srq| srq.unreliable_users > 0).map(|srq| srq.queue.posted())
    }

    /// Puts every queue into the error state, which only destroying it ends (IBTA 10.2.9.5).
    pub fn fail_all(&mut self, events: &mut EventSink) {
        for srq in self.0.values_mut().filter(|srq| !srq.has_failed) {
            srq.has_failed = true;
            events.raise(srq.device, AsyncKind::SrqError, Element::Srq(srq.user_context));
            events.report(Event::SrqFailed);
        }
    }

    /// Notes that one of the queue's receives was polled or discarded.
    #[inline]
    pub fn free_slot(&mut self, id: SrqId) {
        if let Some(srq) = self.0.get_mut(id) {
            srq.queue.held -= 1;
        }
    }
}

fn check_depth(max_wr: u32, limit: u32) -> Result<(), Refusal> {
    if max_wr == 0 {
        return Err(Refusal::rule("a shared receive queue needs at least one entry"));
    }
    Refusal::at_most("max_wr", max_wr, limit)
}
