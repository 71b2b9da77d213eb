//! What the adapters say of their queue pairs, for the status and for checking one end against the other.

use softib_wire::Qpn;

use super::{ClientId, Fabric};
use crate::device::NodeId;
use crate::event::Event;
use crate::subnet::Violation;
use crate::transport::{KeyViolation, QpState, QpSummary};

impl Fabric {
    pub(super) fn note_queue_pair(
        &mut self,
        client: ClientId,
        node: NodeId,
        qpn: Qpn,
        summary: Option<QpSummary>,
    ) {
        let Some(entry) = self.clients.get_mut(&client) else { return };
        let Some(summary) = summary else {
            entry.queue_pairs.remove(&qpn);
            return;
        };
        let before = entry.queue_pairs.insert(qpn, summary);
        let is_new = before.is_none_or(|before| before.state != summary.state);
        if is_new
            && matches!(summary.state, QpState::Rtr | QpState::Rts)
            && let Some(peer) = self.peer_of(&summary)
        {
            let known = before.map(|before| before.mismatches(&peer)).unwrap_or_default();
            for event in
                summary.mismatches(&peer).into_iter().filter(|event| !known.contains(event))
            {
                self.record(Some(node), Some(client), event);
            }
        }
    }

    fn peer_of(&self, summary: &QpSummary) -> Option<QpSummary> {
        let (from, qpn) = (summary.port.filter(|port| self.subnet.has_port(*port))?, summary.peer?);
        let to = *self.subnet.forward(from, summary.route.as_ref()?).ok()?.to.first()?;
        self.clients.get(&self.host_at(to)?.owner(qpn)?)?.queue_pairs.get(&qpn).copied()
    }

    pub(super) fn take_report(&mut self, client: ClientId, node: NodeId, event: Event) {
        if let Event::Transport(event) = &event
            && let Some((port, violation)) = event.key_violation()
        {
            let violation =
                if violation == KeyViolation::PKey { Violation::PKey } else { Violation::QKey };
            self.subnet.count_violation(self.now, port, violation);
        }
        self.record(Some(node), Some(client), event);
    }
}
