//! Takes what adapters say of their programs' calls, and says what each process is doing.

use std::collections::BTreeMap;

use softib_cm::rdma_cm;
use softib_core::device::NodeId;
use softib_core::id::ClientId;
use softib_core::site::{Role, SiteId};
use softib_core::time::Duration;
use softib_transport::{self as transport, Backlog, QpSummary};
use softib_wire::Qpn;

use super::callers::Caller;
use super::survey::Survey;
use super::{Event, Fabric, Notice, Request, queue_pairs};
use crate::activity::{Liveness, ProcessActivity, Remark, ThreadWait};
use crate::event::Event as AnyEvent;

/// A signal to a whole process group may end the programs a moment before their run asks about them.
const JUST_ENDED: Duration = Duration::from_secs(1);

/// The part that a request has in what follows from it, and the rdma_cm ID that is to remember that.
pub(super) fn role_of(request: &Request) -> (Role, Option<rdma_cm::Handle>) {
    use rdma_cm::Request::{Accept, Connect, Destroy, Listen, Reject};
    let (Request::RdmaCm(_, command) | Request::PromisedRdmaCm(_, command)) = request else {
        return (Role::Called, None);
    };
    match *command {
        Connect(id, _) => (Role::Connected, Some(id)),
        Listen { id, .. } => (Role::Listened, Some(id)),
        Accept { id, parameters: Some(_), .. } => (Role::Accepted, Some(id)),
        Reject { id, .. } => (Role::Rejected, Some(id)),
        Destroy(_) => (Role::Destroyed, None),
        _ => (Role::Called, None),
    }
}

impl Fabric {
    fn survey(&self) -> Survey<'_> {
        Survey {
            hosts: &self.hosts,
            callers: &self.callers,
            connections: &self.connections,
            subnet: &self.subnet,
        }
    }

    /// Does what [`Request::Calling`] does, which needs no time and puts nothing out.
    pub fn note_calling(&mut self, client: ClientId, site: SiteId) {
        if let Some(caller) = self.callers.live.get_mut(&client) {
            caller.calling = site;
        }
    }

    pub(super) fn note_cm_call(
        &mut self,
        client: ClientId,
        id: rdma_cm::Handle,
        role: Role,
        site: SiteId,
    ) {
        if let Some(caller) = self.callers.live.get_mut(&client)
            && let Some(cm) = self.connections.get(caller.node)
            && let Some(port) = cm.service_port(id, role == Role::Connected)
        {
            caller.cm_calls.insert((port, role), (self.now, site));
        }
    }

    pub(super) fn note_queue_pair(
        &mut self,
        client: ClientId,
        node: NodeId,
        qpn: Qpn,
        summary: Option<QpSummary>,
        site: SiteId,
    ) {
        let Self { now, ref subnet, ref mut hosts, ref mut outbox, .. } = *self;
        let old_port = hosts.client(client).and_then(|it| it.queue_pairs.get(&qpn)?.port);
        let new_port = summary.and_then(|it| it.port).filter(|&port| Some(port) != old_port);
        if let Some((port, active)) = new_port.and_then(|port| queue_pairs::down_port(subnet, port))
        {
            outbox.record(now, Some(node), Some(client), Event::PortDown { qpn, port, active });
        }
        for mismatch in queue_pairs::update(hosts, subnet, client, qpn, summary) {
            outbox.record(now, Some(node), Some(client), mismatch);
        }
        if let (None, Some(caller)) = (summary, self.callers.live.get_mut(&client)) {
            caller.note_gone(qpn, Some(site));
        }
    }

    /// Whether an adapter's event is one to record. A request may be stuck for a good reason, such as a breakpoint.
    pub(super) fn screen_report(
        &mut self,
        client: ClientId,
        node: NodeId,
        event: &AnyEvent,
    ) -> bool {
        match *event {
            AnyEvent::Transport(transport::Event::NewSendSite { qpn, site }) => {
                if let Some(caller) = self.callers.live.get_mut(&client) {
                    caller.note_send_site(qpn, site);
                    if let Some(site) = caller.site((Role::Posted, site)) {
                        self.explainer.pairing.add_send_site((node, qpn), &site);
                    }
                }
                false
            }
            AnyEvent::Transport(transport::Event::FirstRequest { .. }) => {
                if let Some(choices) = &mut self.choices {
                    choices.note_first_request(self.now);
                }
                false
            }
            AnyEvent::Transport(transport::Event::Stuck { qpn, lacks_receive: false, .. }) => {
                let found =
                    self.explainer.silence(self.survey(), self.survey().get(node, qpn), None);
                found.is_some_and(|circumstance| circumstance.is_lasting())
            }
            _ => true,
        }
    }

    /// Says that `client` is a further adapter of the process whose first is `first`.
    pub fn note_shard(&mut self, client: ClientId, first: ClientId) {
        if let Ok(caller) = self.callers.get_mut(client) {
            caller.shard_of = Some(first);
        }
    }

    pub(super) fn inspect(&mut self) {
        for (&client, caller) in &mut self.callers.live {
            caller.owes_activity = true;
            self.outbox.notify(client, Notice::Inspect);
        }
    }

    pub(super) fn activities(&self) -> Vec<ProcessActivity> {
        let live = self.callers.live.iter().map(|(client, caller)| {
            (
                client,
                caller,
                if caller.owes_activity { Liveness::Silent } else { Liveness::Answered },
            )
        });
        let ended = self.callers.ended.iter().rev().filter_map(|(client, time, caller)| {
            let is_recent = self.now - *time <= JUST_ENDED * self.time_scale;
            (is_recent && caller.activity.is_some()).then_some((client, caller, Liveness::Ended))
        });
        let (mut all, mut places) = (Vec::<ProcessActivity>::new(), BTreeMap::new());
        for (&client, caller, liveness) in live.chain(ended) {
            let activity = self.activity(caller, liveness);
            let place = *places.entry(caller.shard_of.unwrap_or(client)).or_insert(all.len());
            let Some(process) = all.get_mut(place) else {
                all.push(activity);
                continue;
            };
            process.waits.extend(activity.waits);
            process.outstanding.extend(activity.outstanding);
            process.omitted += activity.omitted;
            if liveness == Liveness::Silent {
                process.liveness = liveness;
            }
        }
        all
    }

    fn activity(&self, caller: &Caller, liveness: Liveness) -> ProcessActivity {
        let activity = caller.activity.clone().unwrap_or_default();
        let remark = |kind: &str, message, site| Remark {
            kind: kind.into(),
            message,
            sites: Vec::from_iter(caller.site(site)),
        };
        let wait = |&ThreadWait { thread, wait, site }: &ThreadWait| {
            (thread, remark(wait.kind(), wait.to_string(), (wait.role(), site)))
        };
        let outstanding = |backlog: &Backlog| {
            let obstacle = match *backlog {
                Backlog::Sends { qpn, lacks_receive: false, .. } => {
                    self.explainer.silence(self.survey(), self.survey().get(caller.node, qpn), None)
                }
                _ => None,
            };
            let message = match obstacle.filter(|it| it.is_lasting()) {
                Some(obstacle) => format!("{backlog}; {obstacle}"),
                None => backlog.to_string(),
            };
            remark(backlog.kind(), message, backlog.site())
        };
        ProcessActivity {
            process: caller.label.clone(),
            node: self.outbox.node_name(caller.node),
            liveness,
            pid: activity.pid,
            pid_namespace: activity.pid_namespace,
            waits: activity.waits.iter().map(wait).collect(),
            outstanding: activity.backlog.iter().map(outstanding).collect(),
            omitted: activity.omitted,
        }
    }
}
