//! Finds the connection that a packet belongs to.

use std::collections::{HashMap, VecDeque};

use softib_wire::Qpn;
use softib_wire::cm::{CommId, Message, Path};
use softib_wire::packet::{Headers, Syndrome};

use super::connection::Connection;
use super::handshake::State;
use super::{At, Side};
use crate::address::Address;

/// Bounds the memory that any capture can take.
pub(super) const MAX_CONNECTIONS: usize = 250_000;
/// How many one-way connections a response is compared with.
const MAX_CANDIDATES: usize = 4096;

/// A connection, and which of its sides is meant.
type Place = (usize, Side);

/// The packets from one port to one queue pair.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Flow {
    /// The source and the destination.
    addresses: [Address; 2],
    dest_qp: Qpn,
    /// Only datagrams name it.
    source_qp: Option<Qpn>,
}

#[derive(Default)]
pub(super) struct Directory {
    pub has_ladders: bool,
    /// In order of appearance. One that turned out to be part of another leaves a gap.
    connections: Vec<Option<Connection>>,
    /// The sender of each flow.
    flows: HashMap<Flow, Place>,
    /// The owner of each communication ID.
    ids: HashMap<(Address, CommId), Place>,
    /// By source and destination, the connections of which we know only one direction.
    one_way: HashMap<[Address; 2], VecDeque<usize>>,
}

impl Directory {
    pub fn into_connections(self) -> impl Iterator<Item = Connection> {
        self.connections.into_iter().flatten()
    }

    pub fn get(&mut self, index: usize) -> Option<&mut Connection> {
        self.connections[index].as_mut()
    }

    fn open(&mut self, addresses: [Address; 2], at: At) -> Option<usize> {
        (self.connections.len() < MAX_CONNECTIONS).then(|| {
            self.connections.push(Some(Connection::new(addresses, at, self.has_ladders)));
            self.connections.len() - 1
        })
    }

    /// The connection of a CM message, and the side that sent it.
    pub fn place_message(
        &mut self,
        message: &Message,
        [from, to]: [Address; 2],
        at: At,
    ) -> Option<Place> {
        let (sender_id, receiver_id) = message.comm_ids();
        let owner = |address, id| {
            let place = self.ids.get(&(address, id)).copied();
            place.filter(|&(index, _)| self.connections[index].is_some())
        };
        let by_sender = owner(from, sender_id);
        let by_receiver = owner(to, receiver_id).map(|(index, side)| (index, side.other()));
        let known = match message {
            Message::Req(_) | Message::SidrReq(_) => by_sender.filter(|&(index, _)| {
                self.get(index).is_some_and(|known| known.handshake.is_opened_by(message))
            }),
            _ => by_receiver.or(by_sender),
        };
        // Peer to peer, both ends send a REQ, and the one that replies gives up its own.
        if let (Message::Rep(_), Some((own, Side::Active)), Some((other, _))) =
            (message, by_sender, by_receiver)
            && own != other
        {
            self.connections[own].take_if(|own| own.handshake.state == State::Connecting);
        }
        let place = match (known, message) {
            (Some(place), _) => place,
            (None, Message::Rep(_) | Message::Rej(_) | Message::Mra(_) | Message::SidrRep(_)) => {
                (self.open([to, from], at)?, Side::Passive)
            }
            (None, _) => (self.open([from, to], at)?, Side::Active),
        };
        for (address, id, side) in [(from, sender_id, place.1), (to, receiver_id, place.1.other())]
        {
            if id != CommId(0) && self.ids.len() < 4 * MAX_CONNECTIONS {
                self.ids.insert((address, id), (place.0, side));
            }
        }
        Some(place)
    }

    /// Learns from a CM message, once its connection has taken it, where data will flow.
    pub fn learn_flows(&mut self, message: &Message, (index, side): Place) {
        let Some(connection) = &self.connections[index] else { return };
        let [active, passive] = &connection.ends;
        let Some((active_qp, passive_qp)) = active.qpn.zip(passive.qpn) else { return };
        let ends = |path: &Path| match active.address {
            Address::Lid(_) => [path.local_lid, path.remote_lid].map(Address::Lid),
            Address::Ip(_) => [path.local_gid, path.remote_gid].map(Address::from),
        };
        let paths = match (message, &connection.handshake.req) {
            (Message::Rep(_), Some(req)) => {
                vec![
                    [active.address, passive.address],
                    ends(&req.primary_path),
                    ends(&req.alternate_path),
                ]
            }
            (Message::Lap(lap), _) if side == Side::Active => vec![ends(&lap.alternate_path)],
            _ => return,
        };
        for [from, to] in paths {
            for (addresses, dest_qp, sender) in
                [([from, to], passive_qp, Side::Active), ([to, from], active_qp, Side::Passive)]
            {
                if self.flows.len() < 8 * MAX_CONNECTIONS {
                    self.flows
                        .insert(Flow { addresses, dest_qp, source_qp: None }, (index, sender));
                }
            }
        }
    }

    /// The connection of any other packet, and the side that sent it.
    pub fn place_packet(
        &mut self,
        headers: &Headers,
        addresses: [Address; 2],
        at: At,
    ) -> Option<Place> {
        let source_qp = headers.deth.filter(|_| headers.rdeth.is_none()).map(|deth| deth.source_qp);
        let flow = Flow { addresses, dest_qp: headers.bth.dest_qp, source_qp };
        let place = match self.flows.get(&flow) {
            Some(&place) if self.connections[place.0].is_some() => place,
            _ => self.open_flow(flow, at)?,
        };
        let is_one_way = self.get(place.0)?.end(place.1).qpn.is_none();
        if is_one_way
            && headers.bth.opcode.is_response()
            && let Some(partner) = self.take_partner(place.0, headers, addresses)
        {
            let reversed = self.connections[place.0].take()?;
            self.get(partner)?.merge_reversed(reversed);
            self.flows.insert(flow, (partner, Side::Passive));
            return Some((partner, Side::Passive));
        }
        Some(place)
    }

    fn open_flow(&mut self, flow: Flow, at: At) -> Option<Place> {
        let index = self.open(flow.addresses, at)?;
        let connection = self.get(index)?;
        connection.end_mut(Side::Active).qpn = flow.source_qp;
        connection.end_mut(Side::Passive).qpn = Some(flow.dest_qp);
        if let Some(dest_qp) = flow.source_qp {
            let [from, to] = flow.addresses;
            let back = Flow { addresses: [to, from], dest_qp, source_qp: Some(flow.dest_qp) };
            self.flows.insert(back, (index, Side::Passive));
        } else {
            self.one_way.entry(flow.addresses).or_default().push_back(index);
        }
        self.flows.insert(flow, (index, Side::Active));
        Some((index, Side::Active))
    }

    /// A connected packet does not name its sender, so only its PSN ties a response to its request.
    fn take_partner(
        &mut self,
        own: usize,
        response: &Headers,
        [from, to]: [Address; 2],
    ) -> Option<usize> {
        let candidates = self.one_way.get_mut(&[to, from])?;
        let others = || {
            let places = candidates
                .iter()
                .enumerate()
                .take(MAX_CANDIDATES)
                .filter(|&(_, &index)| index != own);
            places.filter_map(|(place, &index)| Some((place, self.connections[index].as_ref()?)))
        };
        let by_psn =
            others().find(|(_, other)| other.end(Side::Active).requester.awaits(response.bth.psn));
        // A NAK may name a PSN that was never sent.
        let is_nak = response.aeth.is_some_and(|aeth| matches!(aeth.syndrome, Syndrome::Nak(_)));
        let only = || others().next().filter(|_| is_nak && others().nth(1).is_none());
        let (place, _) = by_psn.or_else(only)?;
        let partner = candidates.remove(place);
        if let Some(same_way) = self.one_way.get_mut(&[from, to])
            && let Ok(place) = same_way.binary_search(&own)
        {
            same_way.remove(place);
        }
        partner
    }
}
