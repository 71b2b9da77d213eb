//! All that is known of one pair of queue pairs.

use std::fmt::Write;

use softib_wire::cm::{Datagram, Message, PortSpace, Rep, Req, TransportType};
use softib_wire::packet::{Dissection, Service};
use softib_wire::{Mtu, Qpn};

use super::handshake::Handshake;
use super::ladder::{Label, Ladder, Row};
use super::requester::Requester;
use super::trouble::Troubles;
use super::{At, Side};
use crate::address::Address;
use crate::decode::summary::service;

pub(super) struct End {
    pub address: Address,
    pub qpn: Option<Qpn>,
    /// What it sent, CM messages aside.
    pub packets: u64,
    pub bytes: u64,
    pub congestion_notices: u64,
    pub requester: Requester,
}

pub(super) struct Connection {
    pub ends: [End; 2],
    pub service: Option<Service>,
    pub first: At,
    pub last: At,
    pub handshake: Handshake,
    pub troubles: Troubles,
    /// Only if diagrams are wanted.
    pub ladder: Option<Ladder>,
}

impl Connection {
    pub fn new(addresses: [Address; 2], at: At, has_ladder: bool) -> Self {
        let end = |address| End {
            address,
            qpn: None,
            packets: 0,
            bytes: 0,
            congestion_notices: 0,
            requester: Requester::default(),
        };
        Self {
            ends: addresses.map(end),
            service: None,
            first: at,
            last: at,
            handshake: Handshake::default(),
            troubles: Troubles::default(),
            ladder: has_ladder.then(Ladder::default),
        }
    }

    pub fn end(&self, side: Side) -> &End {
        &self.ends[side as usize]
    }

    pub fn end_mut(&mut self, side: Side) -> &mut End {
        &mut self.ends[side as usize]
    }

    pub fn mtu(&self) -> Option<Mtu> {
        Mtu::from_code(self.handshake.req.as_ref()?.path_mtu)
    }

    /// Takes a CM message that `side` sent, and says whether it shows trouble.
    pub fn on_cm(&mut self, datagram: &Datagram, side: Side, at: At) -> bool {
        match &datagram.message {
            Message::Req(req) => {
                (self.service, self.end_mut(side).qpn) = (service_of(req), Some(req.local_qpn))
            }
            Message::Rep(rep) => self.end_mut(side).qpn = Some(qpn_of(rep)),
            Message::SidrReq(_) => self.service = Some(Service::Ud),
            Message::SidrRep(rep) => {
                self.end_mut(side).qpn = Some(rep.qpn).filter(|qpn| qpn.get() != 0)
            }
            _ => {}
        }
        let is_trouble = self.handshake.on_message(datagram, (side, at), &mut self.troubles);
        self.last = at;
        if let Some(ladder) = &mut self.ladder {
            ladder.push(Row::new(at, side, Label::Cm(label(&datagram.message)), is_trouble));
        }
        is_trouble
    }

    /// Takes any other packet that `side` sent, and says whether it shows trouble.
    pub fn on_packet(&mut self, found: &Dissection<'_>, side: Side, at: At) -> bool {
        let (headers, mtu) = (&found.packet.headers, self.mtu());
        let opcode = headers.bth.opcode;
        self.service = self.service.or(opcode.service());
        self.handshake.on_data(side, at);
        self.last = at;
        let sender = self.end_mut(side);
        sender.packets += 1;
        if opcode.is_cnp() {
            sender.congestion_notices += 1;
        } else {
            sender.bytes += found.payload_len as u64;
        }
        let is_trouble = if opcode.operation().is_none() || opcode.service() == Some(Service::Ud) {
            false
        } else if opcode.is_response() {
            self.ends[side.other() as usize].requester.on_response(
                found,
                (side, at),
                &mut self.troubles,
            )
        } else {
            self.ends[side as usize].requester.on_request(
                found,
                mtu,
                (side, at),
                &mut self.troubles,
            )
        };
        if let Some(ladder) = &mut self.ladder {
            ladder.push(Row::new(at, side, Label::of(headers, found.payload_len), is_trouble));
        }
        is_trouble
    }

    /// Takes in the other direction. Until now each knew only what its own active side sent.
    pub fn merge_reversed(&mut self, other: Self) {
        let [sender, receiver] = other.ends;
        self.end_mut(Side::Active).qpn = receiver.qpn;
        self.ends[Side::Passive as usize] = End { qpn: self.end(Side::Passive).qpn, ..sender };
        self.first = std::cmp::min_by_key(self.first, other.first, |at| at.frame);
        for mut trouble in other.troubles.0 {
            trouble.side = trouble.side.other();
            self.troubles.0.push(trouble);
        }
        if let Some((ladder, other)) = self.ladder.as_mut().zip(other.ladder) {
            ladder.merge_reversed(other);
        }
    }

    pub fn conclude(&mut self) {
        self.handshake.conclude(&mut self.troubles);
        // Each side tells the other how often to retry.
        let rnr_retries = [
            self.handshake.rep.as_ref().map(|rep| rep.rnr_retry_count),
            self.handshake.req.as_ref().map(|req| req.rnr_retry_count),
        ];
        for (side, retries) in Side::BOTH.into_iter().zip(rnr_retries) {
            self.ends[side as usize].requester.conclude(side, retries, &mut self.troubles);
        }
    }

    /// The rdma_cm port of `side`.
    pub fn port(&self, side: Side) -> Option<u16> {
        let (service_id, private_data) = self.handshake.service()?;
        match side {
            Side::Active => {
                Some(crate::decode::mad::ip_header(service_id, private_data)?.0.source.port())
            }
            Side::Passive => Some(PortSpace::split(service_id)?.1),
        }
    }

    /// `side` as a message names it: `192.0.2.2 (QP 0x11)`.
    pub fn name(&self, side: Side) -> String {
        let end = self.end(side);
        let mut name = end.address.to_string();
        if let Some(qpn) = end.qpn {
            let _ = write!(name, " (QP {qpn})");
        }
        name
    }
}

fn service_of(req: &Req) -> Option<Service> {
    match req.transport_type {
        TransportType::RC => Some(Service::Rc),
        TransportType::UC => Some(Service::Uc),
        TransportType::RD => Some(Service::Rd),
        _ => (req.extended_transport_type == Req::XRC).then_some(Service::Xrc),
    }
}

/// XRC puts its target's number in another field.
fn qpn_of(rep: &Rep) -> Qpn {
    if rep.local_qpn.get() == 0 { Qpn::new(rep.local_eecn) } else { rep.local_qpn }
}

fn label(message: &Message) -> String {
    let kind = message.kind();
    match message {
        Message::Req(req) => format!("{kind} to {}", service(req.service_id)),
        Message::SidrReq(req) => format!("{kind} to {}", service(req.service_id)),
        Message::Rej(rej) => format!("{kind}, reason {} ({})", rej.reason.0, rej.reason),
        Message::SidrRep(rep) => format!("{kind}, {}", rep.status),
        Message::Apr(apr) => format!("{kind}, {}", apr.status),
        _ => kind.to_string(),
    }
}
