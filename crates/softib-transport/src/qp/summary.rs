//! What a queue pair tells the fabric about itself, so that two ends can be compared.

use serde::{Deserialize, Serialize};
use softib_core::device::{DeviceId, PortId};
use softib_core::route::Route;
use softib_core::site::{Role, SiteId};
use softib_wire::{Mtu, PKey, Psn, Qpn};

use super::context::QpContext;
use crate::attributes::{QpKind, QpState};
use crate::event::{Event, Mismatch};

/// A queue pair's settings. Each is `None` until it has been set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct QpSummary {
    pub qpn: Qpn,
    pub kind: QpKind,
    pub state: QpState,
    pub device: DeviceId,
    pub port: Option<PortId>,
    pub pkey: Option<PKey>,
    pub route: Option<Route>,
    pub peer: Option<Qpn>,
    pub mtu: Option<Mtu>,
    /// The first PSN that it sends.
    pub sq_psn: Option<Psn>,
    /// The first PSN that it expects.
    pub rq_psn: Option<Psn>,
    pub created: SiteId,
    pub modified: SiteId,
}

impl QpSummary {
    /// The call with this role, or else the one that created it.
    pub fn site(&self, role: Role) -> (Role, SiteId) {
        match role {
            Role::Modified if self.modified != SiteId::UNKNOWN => (role, self.modified),
            _ => (Role::Created, self.created),
        }
    }

    /// What will go wrong between this queue pair and `peer`, the one that it names.
    pub fn mismatches(&self, peer: &Self) -> Vec<Event> {
        let is_live = |end: &Self| end.state.receives() && end.kind != QpKind::Ud;
        if !is_live(self) || !is_live(peer) || self.peer != Some(peer.qpn) {
            return Vec::new();
        }
        let event = |from: &Self, to: &Self, mismatch| Event::Mismatched {
            qpn: from.qpn,
            peer: to.qpn,
            mismatch,
        };
        if let Some(other) = peer.peer.filter(|&other| other != self.qpn) {
            return vec![event(self, peer, Mismatch::Peer { other })];
        }
        let kinds = match (self.kind, peer.kind) {
            (QpKind::Rc, QpKind::Rc) | (QpKind::Uc, QpKind::Uc) => None,
            (QpKind::XrcSend, QpKind::XrcRecv) | (QpKind::XrcRecv, QpKind::XrcSend) => None,
            (ours, theirs) => Some(Mismatch::Kind { ours, theirs }),
        };
        let mtus = self.mtu.zip(peer.mtu).filter(|(ours, theirs)| ours != theirs);
        let pkeys = self.pkey.zip(peer.pkey).filter(|(ours, theirs)| !ours.matches(*theirs));
        let mutual = [
            kinds,
            mtus.map(|(ours, theirs)| Mismatch::Mtu { ours, theirs }),
            pkeys.map(|(ours, theirs)| Mismatch::PKey { ours, theirs }),
        ];
        let psns = [(self, peer), (peer, self)].map(|(from, to)| {
            let (sent, expected) = from.sq_psn.zip(to.rq_psn)?;
            let matters = matches!(from.kind, QpKind::Rc | QpKind::XrcSend);
            (matters && sent != expected).then(|| event(from, to, Mismatch::Psn { sent, expected }))
        });
        mutual
            .map(|mismatch| Some(event(self, peer, mismatch?)))
            .into_iter()
            .chain(psns)
            .flatten()
            .collect()
    }
}

pub(crate) fn summarise(context: &QpContext) -> QpSummary {
    let (attributes, path) = (&context.attributes, context.path);
    QpSummary {
        qpn: context.qpn,
        kind: context.kind,
        state: context.state,
        device: context.device,
        port: attributes.port.map(|_| path.port),
        pkey: attributes.pkey_index.map(|_| path.pkey),
        route: attributes.address.map(|_| path.route),
        peer: attributes.dest_qpn,
        mtu: attributes.path_mtu,
        sq_psn: attributes.sq_psn,
        rq_psn: attributes.rq_psn,
        created: context.created,
        modified: context.modified,
    }
}
