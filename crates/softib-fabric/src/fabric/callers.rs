//! What is known of each process's calls: their stacks, and which of them made, ended or awaits what.

use std::collections::{BTreeMap, VecDeque};

use softib_core::device::NodeId;
use softib_core::errno::Errno;
use softib_core::id::ClientId;
use softib_core::site::{Role, Site, SiteId, Stack};
use softib_core::time::Instant;
use softib_transport::QpSummary;
use softib_wire::Qpn;

use crate::activity::Activity;

/// How many ended processes are remembered, since their peers may yet send to them.
const ENDED: usize = 64;
/// How many queue pairs of each process are remembered after their end.
const GONE_QPS: usize = 256;

pub(super) struct Caller {
    pub label: String,
    pub node: NodeId,
    /// The first client of its process, if it is a further one.
    pub shard_of: Option<ClientId>,
    /// That of site 1 first.
    stacks: Vec<Stack>,
    /// Where its next request comes from.
    pub calling: SiteId,
    /// Where each unreliable queue pair has sent from.
    pub send_sites: BTreeMap<Qpn, Vec<SiteId>>,
    /// With the call that destroyed each, or none if it ended with the process. Newest first.
    gone: VecDeque<(Qpn, Option<SiteId>)>,
    /// Its last rdma_cm call of each role on each port number.
    pub cm_calls: BTreeMap<(u16, Role), (Instant, SiteId)>,
    pub activity: Option<Activity>,
    pub owes_activity: bool,
}

impl Caller {
    pub fn define(&mut self, stack: Stack) {
        if self.stacks.len() < SiteId::MOST {
            self.stacks.push(stack);
        }
    }

    pub fn has_stacks(&self) -> bool {
        !self.stacks.is_empty()
    }

    pub fn site(&self, (role, id): (Role, SiteId)) -> Option<Site> {
        let stack = self.stacks.get(id.0.checked_sub(1)? as usize)?.clone();
        Some(Site { role, process: self.label.clone(), stack })
    }

    pub fn note_send_site(&mut self, qpn: Qpn, site: SiteId) {
        let sites = self.send_sites.entry(qpn).or_default();
        // An engine names only a few, but a number may be used again.
        if !sites.contains(&site) {
            sites.truncate(3);
            sites.insert(0, site);
        }
    }

    pub fn note_gone(&mut self, qpn: Qpn, destroyed: Option<SiteId>) {
        if self.gone.len() == GONE_QPS
            && let Some((forgotten, _)) = self.gone.pop_back()
        {
            self.send_sites.remove(&forgotten);
        }
        self.gone.push_front((qpn, destroyed));
    }

    /// `None` if it is not known to be gone.
    pub fn end_of(&self, qpn: Qpn) -> Option<Option<SiteId>> {
        self.gone.iter().find(|(gone, _)| *gone == qpn).map(|&(_, destroyed)| destroyed)
    }
}

#[derive(Default)]
pub(super) struct Callers {
    pub live: BTreeMap<ClientId, Caller>,
    /// Each with the time of its end. Newest first.
    pub ended: VecDeque<(ClientId, Instant, Caller)>,
}

impl Callers {
    pub fn add(&mut self, client: ClientId, node: NodeId, label: String) {
        let (stacks, calling, send_sites, gone, cm_calls, activity, owes_activity) =
            Default::default();
        let caller = Caller {
            label,
            node,
            shard_of: None,
            stacks,
            calling,
            send_sites,
            gone,
            cm_calls,
            activity,
            owes_activity,
        };
        self.live.insert(client, caller);
    }

    pub fn end(&mut self, now: Instant, client: ClientId, queue_pairs: &BTreeMap<Qpn, QpSummary>) {
        let Some(mut caller) = self.live.remove(&client) else { return };
        for &qpn in queue_pairs.keys() {
            caller.note_gone(qpn, None);
        }
        self.ended.truncate(ENDED - 1);
        self.ended.push_front((client, now, caller));
    }

    pub fn get_mut(&mut self, client: ClientId) -> Result<&mut Caller, Errno> {
        self.live.get_mut(&client).ok_or(Errno::ENODEV)
    }

    pub fn get(&self, client: ClientId) -> Option<&Caller> {
        let ended = || self.ended.iter().find(|(id, ..)| *id == client).map(|(.., caller)| caller);
        self.live.get(&client).or_else(ended)
    }

    /// The ended process that last had this queue pair.
    pub fn former_owner(&self, node: NodeId, qpn: Qpn) -> Option<&Caller> {
        let mut ended = self.ended.iter().map(|(.., caller)| caller);
        ended.find(|caller| caller.node == node && caller.end_of(qpn).is_some())
    }
}
