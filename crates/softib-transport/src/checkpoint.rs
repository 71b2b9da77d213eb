//! How a host has its engine keep the [logs](crate::state_log) that a [replica](crate::Replica) is built from.

use crate::attributes::QpKind;
use crate::engine::Engine;
use crate::handle::MemoryId;
use crate::memory::keys::Location;
use crate::queue_log::{EntryRef, Position, log_qp, log_receives, log_responder, srq_number};
use crate::state_log::tag;

impl Engine {
    /// What [`Replica::read`](crate::Replica::read) needs. Nothing is logged before the first checkpoint.
    pub fn log_addresses(&self) -> [u64; 2] {
        [self.resources.log.address(), self.resources.keys.log_address()]
    }

    /// Says where a replica finds this memory. Due before it is registered.
    pub fn locate_memory(&mut self, memory: MemoryId, location: Option<Location>) {
        self.resources.keys.locate(memory, location);
    }

    /// Logs that the packets so far were those up to here.
    #[inline(always)]
    pub fn log_position(&mut self, position: Position) {
        self.resources.log.append([tag::POSITION | position.to_word()]);
    }

    /// Lets a replica see all that has happened. False if that takes a [checkpoint](Self::checkpoint).
    #[inline(always)]
    #[must_use]
    pub fn commit_log(&mut self) -> bool {
        let resources = &self.resources;
        if resources.changed.is_empty()
            && resources.replying.is_empty()
            && !resources.keys.has_uncommitted()
        {
            return resources.log.commit();
        }
        self.commit_changes()
    }

    #[inline(never)]
    fn commit_changes(&mut self) -> bool {
        let Self { qps, resources, .. } = self;
        for qpn in resources.changed.drain(..) {
            match qps.find(qpn).map(|id| &qps[id]) {
                Some(qp) if qp.context.kind == QpKind::XrcRecv => {}
                Some(qp) => log_qp(qp, &resources.srqs, &mut resources.log),
                None => resources.log.append_encoded(&EntryRef::NoQp(qpn)),
            }
        }
        let has_replied =
            |id: &mut _| qps.get(*id).is_none_or(|qp| !qp.responder.replies.owes_data());
        for qp in resources.replying.extract_if(.., has_replied).filter_map(|id| qps.get(id)) {
            log_responder(qp, false, &resources.srqs, &mut resources.log);
        }
        // Keys come second. A replica that repeats a send with invalidate must still find the key.
        let is_committed = resources.log.commit();
        if is_committed && resources.keys.has_uncommitted() {
            resources.keys.commit_log();
        }
        is_committed
    }

    /// Replaces the log by the present state, with the host's `positions` and an `epoch` of its choosing.
    #[cold]
    pub fn checkpoint(&mut self, epoch: u64, positions: &[Position]) {
        let Self { qps, groups, resources, .. } = self;
        let srqs = &resources.srqs;
        resources.changed.clear();
        resources.log.checkpoint(&|log| {
            log.append_encoded(&EntryRef::Epoch(epoch));
            for position in positions {
                log.append([tag::POSITION | position.to_word()]);
            }
            for (id, srq) in srqs.iter() {
                log_receives(&srq.queue, (tag::SHARED_RECEIVE, srq_number(id)), log);
            }
            for qp in qps.iter().filter(|qp| qp.context.kind != QpKind::XrcRecv) {
                log_qp(qp, srqs, log);
            }
            for (device, group, (id, lid)) in groups.iter() {
                let (qpn, is_member) = (qps[id].context.qpn, true);
                log.append_encoded(&EntryRef::Membership { qpn, device, group, lid, is_member });
            }
        });
        let replying = qps.iter().filter(|qp| qp.responder.replies.owes_data());
        resources.replying = replying.map(|qp| qp.context.id).collect();
        if resources.keys.has_uncommitted() || !resources.keys.is_logged() {
            resources.keys.commit_log();
        }
    }
}
