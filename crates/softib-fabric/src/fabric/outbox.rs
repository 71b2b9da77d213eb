//! What the fabric's parts put out: outputs for the driver, packets for the switches, and events.

use std::collections::{BTreeMap, VecDeque};

use softib_core::device::{NodeId, PortId};
use softib_core::id::ClientId;
use softib_core::route::Frame;
use softib_core::site::{Role, SiteId};
use softib_core::time::Instant;
use softib_wire::Qpn;
use softib_wire::packet::Headers;

use super::message::{Notice, Output};
use crate::event::{Event, Record};

/// What the fabric is dealing with.
#[derive(Debug, Clone, Copy, Default)]
pub(super) enum Occasion {
    #[default]
    Other,
    Call(ClientId, Role, SiteId),
    /// A packet that a client sent from this port. Only a datagram names its source.
    Packet {
        from: PortId,
        source: Option<Qpn>,
        destination: Qpn,
    },
}

impl Occasion {
    pub fn packet(from: PortId, headers: &Headers) -> Self {
        let source = headers.deth.map(|deth| deth.source_qp);
        Self::Packet { from, source, destination: headers.bth.dest_qp }
    }
}

/// A failure that has yet to get its circumstance and its sites.
pub(super) struct Failure {
    pub record: Record,
    pub node: Option<NodeId>,
    pub client: Option<ClientId>,
    pub occasion: Occasion,
}

pub(super) enum Outgoing {
    Ready(Output),
    Failure(Failure),
    /// It has yet to get its sites, which are this client's.
    Choice(Record, ClientId),
}

#[derive(Default)]
pub(super) struct Outbox {
    outputs: VecDeque<Outgoing>,
    pub occasion: Occasion,
    /// Packets that the fabric's own agents have sent.
    transmits: VecDeque<(PortId, Frame)>,
    /// What records call each node and each attached process.
    node_names: Vec<Option<String>>,
    labels: BTreeMap<ClientId, String>,
    failures: BTreeMap<&'static str, u64>,
}

impl Outbox {
    pub fn new(node_names: Vec<Option<String>>) -> Self {
        Self { node_names, ..Self::default() }
    }

    pub fn push(&mut self, output: Output) {
        self.outputs.push_back(Outgoing::Ready(output));
    }

    pub fn notify(&mut self, client: ClientId, notice: Notice) {
        self.push(Output::Notice { client, notice });
    }

    pub fn transmit(&mut self, from: PortId, frame: Frame) {
        self.transmits.push_back((from, frame));
    }

    pub fn record(
        &mut self,
        time: Instant,
        node: Option<NodeId>,
        client: Option<ClientId>,
        event: impl Into<Event>,
    ) {
        let record = Record {
            node: node.and_then(|node| self.node_name(node)),
            process: client.and_then(|client| self.label(client)),
            ..Record::new(time, event.into())
        };
        if let (Event::Schedule(_), Some(client)) = (&record.event, client) {
            return self.outputs.push_back(Outgoing::Choice(record, client));
        }
        if !record.event.is_failure() {
            return self.push(Output::Event(record));
        }
        *self.failures.entry(record.event.kind()).or_default() += 1;
        let occasion = self.occasion;
        self.outputs.push_back(Outgoing::Failure(Failure { record, node, client, occasion }));
    }

    pub fn node_name(&self, node: NodeId) -> Option<String> {
        self.node_names.get(node.0 as usize)?.clone()
    }

    pub fn poll_output(&mut self) -> Option<Outgoing> {
        self.outputs.pop_front()
    }

    pub fn poll_transmit(&mut self) -> Option<(PortId, Frame)> {
        self.transmits.pop_front()
    }

    pub fn add_label(&mut self, client: ClientId, label: String) {
        self.labels.insert(client, label);
    }

    pub fn remove_label(&mut self, client: ClientId) {
        self.labels.remove(&client);
    }

    pub fn label(&self, client: ClientId) -> Option<String> {
        self.labels.get(&client).cloned()
    }

    /// How often each kind of failure has been recorded.
    pub fn failures(&self) -> Vec<(String, u64)> {
        self.failures.iter().map(|(&kind, &count)| (kind.to_owned(), count)).collect()
    }
}
