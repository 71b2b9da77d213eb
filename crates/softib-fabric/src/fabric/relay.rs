//! Carries packets: through the switches, past the fault rules, to a client or an agent.

use softib_core::device::{NodeId, PortId};
use softib_core::id::ClientId;
use softib_core::route::{Frame, Route};
use softib_core::time::Instant;
use softib_subnet::subnet::{self, Hops, Traffic};
use softib_transport::split_run;
use softib_wire::{Mtu, Qpn, mad};

use super::agenda::{InFlight, Scheduled};
use super::outbox::Occasion;
use super::{Event, Fabric, Output, Resolution};
use crate::fault::{Loss, PacketPath};

impl Fabric {
    /// How a client is to send from its port `from` to the block that holds `qpn`.
    ///
    /// Packets of up to `mtu` that may not fit a link are relayed, so that the link can drop those that do not.
    pub fn resolve(&self, from: PortId, route: &Route, qpn: Qpn, mtu: Mtu) -> Resolution {
        if !self.subnet.has_port(from) {
            return Resolution::Relay { owner: None };
        }
        let is_paced = self.slows(from, route);
        let relayed = |owner| {
            if is_paced {
                Resolution::Paced { owner, longest_run: 0 }
            } else {
                Resolution::Relay { owner }
            }
        };
        if route.is_multicast() {
            return relayed(None);
        }
        let hops = match self.subnet.forward(from, route) {
            Ok(hops) => hops,
            Err(lost) if self.is_for_network(&lost) && !is_paced && !self.relays_everything() => {
                return Resolution::Network;
            }
            Err(_) => return relayed(None),
        };
        let owner = |&port| Some((port, self.hosts.owner_at(port, qpn, &self.subnet)?));
        let Some((port, client)) = hops.to.first().and_then(owner) else { return relayed(None) };
        let is_judged = || self.losses_on(from, &hops).is_some() && self.subnet.fits(&hops, mtu);
        match (is_paced, self.is_undisturbed(from, &hops, mtu)) {
            (false, true) => Resolution::Direct { client, port },
            (true, true) => {
                let longest_run = self.links.longest_run(from, route, &self.subnet);
                Resolution::Paced { owner: Some(client), longest_run }
            }
            (false, false) if is_judged() => Resolution::Tapped { client, port },
            (_, false) => relayed(Some(client)),
        }
    }

    /// Whether no rule, capture or narrow link needs to see each packet on these hops.
    fn is_undisturbed(&self, from: PortId, hops: &Hops, mtu: Mtu) -> bool {
        self.snap_length.is_none()
            && self.subnet.fits(hops, mtu)
            && self.losses_on(from, hops).is_some_and(|losses| losses.is_empty())
    }

    /// The rules that data on these hops can meet, if its sender can judge them all.
    pub(super) fn losses_on(&self, from: PortId, hops: &Hops) -> Option<Vec<Loss>> {
        let (to, via) = (hops.to.first().copied(), &ports_passed(hops));
        self.faults.injector.losses(PacketPath { from: Some(from), to, via })
    }

    /// Whether packets to and from the real network must all pass through the fabric.
    pub fn relays_everything(&self) -> bool {
        self.snap_length.is_some() || self.faults.injector.names_data()
    }

    /// Counts packets that went straight from client to client, or to the real network.
    pub fn count_direct(&mut self, from: PortId, route: &Route, packets: u64, bytes: u64) {
        if !self.subnet.has_port(from) {
            return;
        }
        match self.subnet.forward(from, route) {
            Ok(hops) => self.subnet.count(&hops, packets, bytes),
            Err(lost) if self.is_for_network(&lost) => {
                self.subnet.count_sent_outside(from, packets, bytes);
            }
            Err(_) => {}
        }
    }

    /// Counts packets that a client on `node` took straight from the real network.
    pub fn count_from_network(&mut self, node: NodeId, packets: u64, bytes: u64) {
        if let Some(port) = self.subnet.external_port(node) {
            self.subnet.count_received_from_outside(port, &Traffic::of(packets, bytes, false));
        }
    }

    /// Takes a packet that is sent from the port `from`, by someone whom slow links cannot pause.
    pub fn handle_frame(&mut self, now: Instant, from: PortId, frame: Frame) {
        self.handle_frame_of(now, None, from, frame, None);
    }

    /// Takes a packet, or a run at the MTU `run`, that `client` sends from its port `from`.
    pub fn handle_frame_of(
        &mut self,
        now: Instant,
        client: Option<ClientId>,
        from: PortId,
        frame: Frame,
        run: Option<Mtu>,
    ) {
        self.now = now;
        self.run_agenda();
        if self.subnet.has_port(from) {
            self.outbox.occasion = Occasion::packet(from, &frame.headers);
            self.transmit(client, from, frame, run);
            self.outbox.occasion = Occasion::Other;
        }
        self.drain_outputs();
    }

    /// Takes a packet with a good ICRC from the real network.
    pub fn handle_network_frame(&mut self, now: Instant, frame: Frame) {
        self.now = now;
        self.run_agenda();
        let dgid = frame.route.global.unwrap_or_default().dgid;
        match self.subnet.port_from_outside(dgid) {
            Some(to) => {
                let traffic = Traffic::of(1, frame.payload.len() as u64, dgid.is_multicast());
                self.subnet.count_received_from_outside(to, &traffic);
                if dgid.is_multicast() {
                    self.capture(to, &frame, false);
                }
                self.inject(PacketPath { from: None, to: Some(to), via: &[] }, frame);
            }
            // The group has just been left, or the port is down.
            None if dgid.is_multicast() => {}
            None => self.outbox.record(now, None, None, Event::NotOurAddress { gid: dgid }),
        }
        self.drain_outputs();
    }

    fn is_for_network(&self, lost: &subnet::Event) -> bool {
        self.is_on_network && matches!(lost, subnet::Event::UnknownGid { .. })
    }

    /// A run stays whole if nothing has come in its way since its sender was told to make it.
    pub(super) fn send_run(&mut self, from: PortId, frame: Frame, run: Option<Mtu>) {
        let Some(mtu) = run else { return self.send(from, frame) };
        let (route, length) = (frame.route, frame.payload.len() as u32);
        if !route.is_multicast()
            && let Ok(hops) = self.subnet.forward(from, &route)
            && let Some(&port) = hops.to.first()
            && let Some(client) = self.hosts.owner_at(port, frame.headers.bth.dest_qp, &self.subnet)
            && self.is_undisturbed(from, &hops, mtu)
        {
            self.subnet.count(&hops, mtu.packets(length).into(), length.into());
            return self.outbox.push(Output::Deliver { client, port, frame, run });
        }
        for (headers, bytes) in split_run(&frame.headers, length, mtu) {
            let payload = frame.payload[bytes.start as usize..bytes.end as usize].to_vec();
            self.outbox.occasion = Occasion::packet(from, &headers);
            self.send(from, Frame { route, headers, payload });
        }
    }

    pub(super) fn send(&mut self, from: PortId, mut frame: Frame) {
        let hops = match self.subnet.carry(self.now, from, &mut frame) {
            Ok(hops) => hops,
            Err(lost) if self.is_for_network(&lost) => {
                self.subnet.count_sent_outside(from, 1, frame.payload.len() as u64);
                return self.inject(PacketPath { from: Some(from), to: None, via: &[] }, frame);
            }
            Err(lost) => {
                self.capture(from, &frame, false);
                return self.outbox.record(self.now, self.subnet.node_of(from.device), None, lost);
            }
        };
        let via = ports_passed(&hops);
        let path = |to| PacketPath { from: Some(from), to: Some(to), via: &via };
        if frame.route.is_multicast() {
            self.capture(from, &frame, false);
            for &to in &hops.to {
                self.inject(path(to), frame.clone());
            }
            if self.subnet.sends_group_outside(from, &frame.route) {
                self.inject(PacketPath { from: Some(from), to: None, via: &[] }, frame);
            }
        } else if let Some(&to) = hops.to.first() {
            self.inject(path(to), frame);
        }
    }

    /// Lets the fault rules judge the packet, and delivers or schedules what is left of it.
    fn inject(&mut self, path: PacketPath<'_>, frame: Frame) {
        let PacketPath { from, to, .. } = path;
        let Some(port) = from.or(to) else { return };
        let node = self.subnet.node_of(port.device);
        let verdict = self.faults.injector.judge(self.now, path, &frame);
        // A capture shows a lost packet as its sender saw it, and a multicast packet once.
        if !frame.route.is_multicast() {
            for _ in 0..verdict.copies.max(1) {
                self.capture(port, &frame, verdict.corrupt);
            }
        }
        self.record_hits(node, None);
        let packet = InFlight { from, to, frame, corrupt: verdict.corrupt };
        for packet in std::iter::repeat_n(packet, verdict.copies.into()) {
            if verdict.arrives <= self.now {
                self.deliver(packet);
            } else if self.agenda.is_full() {
                let event = Event::TooManyDelayed { packet: (&packet.frame).into() };
                self.outbox.record(self.now, node, None, event);
            } else {
                self.agenda.add(verdict.arrives, Scheduled::Delivery(packet));
            }
        }
    }

    fn capture(&mut self, port: PortId, frame: &Frame, corrupt: bool) {
        if self.snap_length.is_some() {
            let (time, frame) = (self.capture_time(self.now), frame.clone());
            self.outbox.push(Output::Captured { time, port, frame, corrupt });
        }
    }

    /// A sender may be held up between reading the clock and telling us, but a capture's times must not go back.
    pub(super) fn capture_time(&mut self, time: Instant) -> Instant {
        self.last_captured = self.last_captured.max(time);
        self.last_captured
    }

    pub(super) fn deliver(&mut self, InFlight { from, to, frame, corrupt }: InFlight) {
        match (from, to) {
            (Some(port), None) => self.outbox.push(Output::Network { port, frame, corrupt }),
            (_, Some(port)) if !corrupt => self.deliver_at(port, frame),
            _ => {}
        }
    }

    fn deliver_at(&mut self, port: PortId, frame: Frame) {
        let (qpn, node) = (frame.headers.bth.dest_qp, self.subnet.node_of(port.device));
        if frame.route.is_multicast() {
            let Some(node) = node else { return };
            let group = frame.route.global.unwrap_or_default().dgid;
            for client in self.hosts.members(node, port.device, group) {
                self.outbox.push(Output::Deliver { client, port, frame: frame.clone(), run: None });
            }
            return;
        }
        if qpn <= Qpn::GSI {
            return self.deliver_to_agent(port, frame);
        }
        if let Some(node) = node {
            if let Some(client) = self.hosts.owner(node, qpn) {
                return self.outbox.push(Output::Deliver { client, port, frame, run: None });
            }
            if self.xrc.handle_frame(self.now, node, port, &frame, &self.hosts, &mut self.outbox) {
                return;
            }
        }
        let opcode = frame.headers.bth.opcode;
        let event = Event::NoOwner {
            port: self.subnet.port_name(port),
            packet: (&frame).into(),
            is_response: opcode.is_response() || opcode.is_cnp(),
        };
        self.outbox.record(self.now, node, None, event);
    }

    fn deliver_to_agent(&mut self, port: PortId, frame: Frame) {
        let node = self.subnet.node_of(port.device);
        let class = mad::Header::parse(&frame.payload).map(|header| header.class);
        if frame.headers.deth.is_none() || frame.payload.len() != mad::LEN {
            let (port, length) = (self.subnet.port_name(port), frame.payload.len() as u32);
            let opcode = frame.headers.bth.opcode;
            self.outbox.record(self.now, node, None, Event::NotManagement { port, opcode, length });
        } else if let Some(node) = node
            && class == Ok(mad::Class::COMMUNICATION)
            && frame.headers.bth.dest_qp == Qpn::GSI
        {
            self.with_cm(node, |cm, now, _| cm.handle_frame(now, port, &frame));
        } else {
            self.subnet.handle_mad(self.now, port, frame);
        }
    }
}

fn ports_passed(hops: &Hops) -> Vec<PortId> {
    hops.links.iter().flat_map(|hop| [hop.from, hop.to]).collect()
}
