//! Gathers the [`Status`] from the fabric's parts.

use softib_cm::rdma_cm::{Connected, Listening, NodeCm};
use softib_core::device::{Node, NodeId};
use softib_core::id::ClientId;
use softib_subnet::subnet::Subnet;
use softib_transport::QpSummary;

use super::{ConnectionStatus, Fabric, ListenerStatus, NodeStatus, PortCounters, QpStatus, Status};

impl Fabric {
    pub(super) fn status(&self) -> Status {
        let nodes = (0..self.subnet.node_count() as u32).map(NodeId);
        Status {
            nodes: nodes.map(|node| self.node_status(node)).collect(),
            faults: [self.faults.describe(&self.subnet), self.links.settings.rules()].concat(),
            waiting_faults: self.agenda.rules().map(|rule| rule.text.clone()).collect(),
            failures: self.outbox.failures(),
            is_strict: self.faults.is_strict,
        }
    }

    /// The node's queue pairs, each with its client, which an XRC target has not.
    pub fn queue_pairs(&self, node: NodeId) -> impl Iterator<Item = (QpSummary, Option<ClientId>)> {
        let owned = self.hosts.clients_on(node).flat_map(|(client, entry)| {
            entry.queue_pairs.values().map(move |summary| (*summary, Some(client)))
        });
        owned.chain(self.xrc.targets(node).map(|target| (target, None)))
    }

    fn node_status(&self, id: NodeId) -> NodeStatus {
        let (node, cm) = (self.subnet.node(id), self.connections.get(id));
        let owner = |file| self.outbox.label(self.files.client_of(file)?);
        let listener = |Listening { file, address, port }| ListenerStatus {
            address,
            port,
            process: owner(file),
        };
        let connection = |Connected { file, local, peer, state }| ConnectionStatus {
            local,
            peer,
            state,
            process: owner(file),
        };
        let label = |client: Option<ClientId>| self.outbox.label(client?);
        let queue_pairs =
            self.queue_pairs(id).map(|(it, client)| qp_status(&it, label(client))).collect();
        NodeStatus {
            processes: self
                .hosts
                .clients_on(id)
                .filter(|&(client, _)| {
                    self.callers.get(client).is_none_or(|it| it.shard_of.is_none())
                })
                .filter_map(|(client, _)| label(Some(client)))
                .collect(),
            counters: counters(&self.subnet, &node),
            listeners: cm.into_iter().flat_map(NodeCm::listeners).map(listener).collect(),
            connections: cm.into_iter().flat_map(NodeCm::connections).map(connection).collect(),
            queue_pairs,
            node,
        }
    }
}

fn qp_status(summary: &QpSummary, process: Option<String>) -> QpStatus {
    QpStatus {
        number: summary.qpn.get(),
        service: summary.kind.to_string(),
        state: summary.state.to_string(),
        peer: summary.peer.map(|peer| peer.get()),
        process,
    }
}

fn counters(subnet: &Subnet, node: &Node) -> Vec<PortCounters> {
    let mut all = Vec::new();
    for device in &node.devices {
        for port in &device.ports {
            let counters = subnet.counters(port.id);
            all.push(PortCounters {
                device: device.name.clone(),
                port: port.id.number,
                sent_packets: counters.transmitted.packets,
                sent_bytes: counters.transmitted.bytes,
                received_packets: counters.received.packets,
                received_bytes: counters.received.bytes,
                transmit_wait: counters.transmit_wait,
                ecn_marked: counters.ecn_marked,
                cnps_sent: counters.cnps_sent,
                cnps_handled: counters.cnps_handled,
            });
        }
    }
    all
}
