//! Creating, modifying and destroying queue pairs.

use softib_core::capability::Capability;
use softib_core::errno::Errno;
use softib_core::time::Instant;
use softib_wire::Qpn;

use crate::attributes::{
    Capabilities, MigrationState, QpAttributes, QpInit, QpKind, QpState, QpStatus, SendOperations,
};
use crate::engine::Engine;
use crate::event::{Event, Hazard, Refusal};
use crate::handle::{PdId, QpId};
use crate::qp::context::QpContext;
use crate::qp::queue_pair::Qp;
use crate::qp::receiver::Receiver;
use crate::qp::requester::Requester;
use crate::qp::responder::Responder;
use crate::qp::summary::{QpSummary, summarise};
use crate::qp::transition::{Transition, ignored_attributes};
use crate::queues::receive::ReceiveQueue;
use crate::queues::send::SendQueue;
use crate::queues::sizing;
use crate::resources::Resources;
use crate::schedule::state::QpRecord;
use crate::usage::Counted;

impl Engine {
    /// Returns the capabilities granted: those asked for, but at least one scatter entry and its 16 bytes inline.
    pub fn create_qp(
        &mut self,
        pd: PdId,
        qpn: Qpn,
        init: QpInit,
    ) -> Result<(QpId, Capabilities), Errno> {
        self.create_qp_for(pd, qpn, init, SendOperations::of(init.kind))
    }

    /// The same, for a program that names the `operations` it will post. Fewer leave room for a deeper queue.
    pub fn create_qp_for(
        &mut self,
        pd: PdId,
        qpn: Qpn,
        init: QpInit,
        operations: SendOperations,
    ) -> Result<(QpId, Capabilities), Errno> {
        self.engine_verb("ibv_create_qp", |Self { qps, resources, .. }| {
            if qps.find(qpn).is_some() || qpn == Qpn::MULTICAST {
                return Err(Refusal::rule("the queue pair number is taken"));
            }
            let qp = build(resources, pd, qpn, &init, operations)?;
            resources.devices.add_to_pd(pd, Counted::Qp)?;
            resources.cqs[qp.context.send_cq].users += 1;
            resources.cqs[qp.context.recv_cq].users += 1;
            if let Some(srq) = qp.receiver.srq {
                resources.srqs.get_mut(srq)?.attach(init.kind);
            }
            let capabilities = qp.send_queue.capabilities;
            Ok((qps.insert(qp), capabilities))
        })
    }

    pub fn modify_qp(
        &mut self,
        now: Instant,
        id: QpId,
        change: &QpAttributes,
    ) -> Result<(), Errno> {
        self.resources.now = now;
        self.qp_verb("ibv_modify_qp", id, |qp, resources| {
            let QpContext { device, kind, state, ref attributes, .. } = qp.context;
            let change = &change.select(change.mask() - ignored_attributes(kind));
            if resources.devices.has_failed && change.state != Some(QpState::Error) {
                return Err(Refusal::DeviceFailed);
            }
            if change.alternate.is_some() {
                resources.devices.require(device, Capability::Migration)?;
            }
            // Linux looks for the neighbour before the driver sees the transition.
            if let Some(address) = &change.address
                && let Err(refusal @ (Refusal::ZeroGid { .. } | Refusal::UnroutableGid { .. })) =
                    resources.devices.tables(device)?.resolve(address, 0)
            {
                return Err(refusal);
            }
            if qp.is_draining && !matches!(change.state, Some(QpState::Reset | QpState::Error)) {
                return Err(Refusal::rule("the send queue is still draining"));
            }
            match Transition::check(
                resources.devices.tables(device)?,
                (kind, state),
                attributes,
                change,
            )? {
                Transition { to: QpState::Reset, .. } => reset(qp, resources),
                Transition { to: QpState::Error, .. } => qp.enter_error(resources),
                transition => apply(qp, resources, transition, change),
            }
            resources.note_change(qp.context.qpn);
            if qp.context.state != QpState::Rts || change.address.is_some() {
                qp.context.modified = resources.events.site;
            }
            resources.ready.unblock_all();
            Ok(())
        })?;
        if change.state == Some(QpState::Reset) {
            self.forget_work(id);
        }
        Ok(())
    }

    pub fn query_qp(&mut self, id: QpId) -> Result<QpStatus, Errno> {
        self.qp_verb("ibv_query_qp", id, |qp, _| {
            let (state, capabilities) = (qp.context.state, qp.send_queue.capabilities);
            let set = qp.context.attributes;
            let attributes = QpAttributes {
                state: Some(state),
                current_state: Some(state),
                capabilities: Some(capabilities),
                sq_psn: set.sq_psn.map(|_| qp.requester.unassigned()),
                rq_psn: set.rq_psn.map(|_| qp.responder.expected),
                ..set
            };
            Ok(QpStatus { state, attributes, capabilities, is_draining: qp.is_draining })
        })
    }

    pub fn destroy_qp(&mut self, id: QpId) -> Result<(), Errno> {
        self.qp_verb("ibv_destroy_qp", id, |qp, resources| {
            Refusal::unused(qp.multicast_groups, "multicast groups")?;
            resources.note_change(qp.context.qpn);
            reset(qp, resources);
            if let Some(schedule) = &mut resources.schedule {
                schedule.qps.remove(&qp.context.qpn);
            }
            resources.cqs[qp.context.send_cq].users -= 1;
            resources.cqs[qp.context.recv_cq].users -= 1;
            if let Some(srq) = qp.receiver.srq {
                resources.srqs.get_mut(srq)?.detach(qp.context.kind);
            }
            resources.devices.remove_from_pd(qp.context.pd, Counted::Qp);
            Ok(())
        })?;
        self.forget_work(id);
        self.qps.remove(id);
        Ok(())
    }

    pub fn find_qp(&self, qpn: Qpn) -> Option<QpId> {
        self.qps.find(qpn)
    }

    pub fn summary(&self, qp: QpId) -> Option<QpSummary> {
        self.qps.get(qp).map(|qp| summarise(&qp.context))
    }

    pub fn summaries(&self) -> impl Iterator<Item = QpSummary> {
        self.qps.iter().map(|qp| summarise(&qp.context))
    }
}

fn build(
    resources: &mut Resources,
    pd: PdId,
    qpn: Qpn,
    init: &QpInit,
    operations: SendOperations,
) -> Result<Qp, Refusal> {
    let device = resources.devices.device_of(pd)?;
    let limits = resources.devices.limits(device)?;
    let receives = matches!(init.kind, QpKind::Rc | QpKind::Uc | QpKind::Ud);
    let recv_cq = if receives { init.recv_cq } else { Some(init.send_cq) };
    let recv_cq =
        recv_cq.ok_or_else(|| Refusal::rule("the queue pair needs a receive completion queue"))?;
    resources.cqs.on_device(init.send_cq, device)?;
    let entries = resources.cqs.on_device(recv_cq, device)?.capacity;
    let srq = init.srq.filter(|_| receives);
    if let Some(srq) = srq.map(|srq| resources.srqs.working(srq)).transpose()?
        && (srq.device != device || srq.xrc.is_some())
    {
        return Err(Refusal::rule("the shared receive queue is on another device, or is for XRC"));
    }
    let adapter = &resources.devices.tables(device)?.device;
    let hidden = adapter.model.hidden;
    match init.kind {
        QpKind::Uc => Refusal::needs(Capability::Uc, hidden)?,
        QpKind::XrcSend | QpKind::XrcRecv => Refusal::needs(Capability::Xrc, hidden)?,
        QpKind::Rc | QpKind::Ud => {}
    }
    let mut capabilities = sizing::grant(
        (init.kind, operations),
        init.capabilities,
        receives && srq.is_none(),
        adapter,
    )?;
    if resources.is_strict && capabilities.max_recv_wr > entries {
        resources.events.report(Event::Hazard {
            qpn,
            hazard: Hazard::SmallCq { entries, receives: capabilities.max_recv_wr },
            site: resources.events.site,
        });
    }
    if let Some(schedule) = &mut resources.schedule {
        let ordinal;
        (ordinal, capabilities) = schedule.size_qp(capabilities, &limits, &mut resources.events);
        let is_reliable = init.kind.is_reliable();
        schedule.qps.insert(qpn, QpRecord { ordinal, is_reliable, ..QpRecord::default() });
    }
    let context = QpContext {
        id: QpId::default(),
        qpn,
        kind: init.kind,
        device,
        pd,
        send_cq: init.send_cq,
        recv_cq,
        user_context: init.context,
        max_message: limits.max_msg_sz.min(1 << 31),
        state: QpState::Reset,
        attributes: QpAttributes::default(),
        path: Default::default(),
        alternate: None,
        hint: 0,
        has_heard: false,
        created: resources.events.site,
        modified: Default::default(),
    };
    let receiver =
        Receiver::new(ReceiveQueue::new(capabilities.max_recv_wr, capabilities.max_recv_sge)?, srq);
    Ok(Qp::new(context, SendQueue::new(capabilities, init.signal_all)?.without(hidden), receiver))
}

/// Discards all work without completions, and forgets every attribute.
fn reset(qp: &mut Qp, resources: &mut Resources) {
    let context = &mut qp.context;
    resources.cqs.purge([context.send_cq, context.recv_cq], context.qpn, &mut resources.srqs);
    if let Some(schedule) = &mut resources.schedule {
        schedule.purge(context.qpn, &mut resources.srqs);
    }
    qp.send_queue.discard(&mut resources.ahs);
    qp.receiver.discard(&mut resources.srqs);
    (qp.requester, qp.completer, qp.responder) = Default::default();
    (context.state, context.attributes, context.path, context.alternate) = Default::default();
    (context.hint, context.has_heard, qp.is_draining, qp.has_late_replies) = Default::default();
}

fn apply(qp: &mut Qp, resources: &mut Resources, transition: Transition, change: &QpAttributes) {
    let context = &mut qp.context;
    let (from, old_migration) = (context.state, context.attributes.migration);
    (context.state, context.attributes) = (transition.to, transition.attributes);
    context.alternate = transition.alternate.or(context.alternate);
    if let Some(path) = transition.path {
        (context.path, context.hint) = (path, 0);
    }
    if change.migration == Some(MigrationState::Migrated)
        && old_migration == Some(MigrationState::Armed)
    {
        context.attributes.migration = old_migration;
        context.migrate(resources);
    }
    if let Some(psn) = change.rq_psn {
        qp.responder = Responder::new(psn);
    }
    if let Some(psn) = change.sq_psn {
        qp.requester = Requester::new(psn);
    }
    if (from, transition.to) == (QpState::Rts, QpState::Sqd) {
        (qp.is_draining, context.attributes.notify_drained) = (true, change.notify_drained);
    }
    let port = resources
        .devices
        .tables(context.device)
        .and_then(|tables| tables.port(context.path.port.number));
    if let (Some(path_mtu), Ok(port)) = (change.path_mtu, port)
        && path_mtu > port.active_mtu
    {
        let hazard = Hazard::PathMtu { path_mtu, active_mtu: port.active_mtu };
        resources.events.report(Event::Hazard {
            qpn: context.qpn,
            hazard,
            site: resources.events.site,
        });
    }
    qp.check_send_queue(resources);
    qp.schedule(resources);
}
