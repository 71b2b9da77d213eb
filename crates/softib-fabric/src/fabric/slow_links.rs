//! Passes packets through the slow links before they are carried, and answers ECN marks with CNPs.

use softib_core::device::PortId;
use softib_core::id::ClientId;
use softib_core::route::{Frame, Route};
use softib_transport::Awaited;
use softib_wire::packet::{Bth, Headers, Opcode};
use softib_wire::{Mtu, Psn, Qpn};

use super::outbox::Occasion;
use super::{Fabric, Output};
use crate::link::{self, Congestion, FlowId, packets_in};

/// The two low bits of an IP header's traffic class.
const CONGESTION_EXPERIENCED: u8 = 0b11;
const CNP_PAYLOAD: usize = 16;

impl Fabric {
    /// Says that the clock moves by itself, so that the fabric may be late for its timeouts.
    pub fn set_real_time(&mut self) {
        self.links.is_real_time = true;
    }

    /// Whether a slow link lies on this route from the port `from`.
    pub fn slows(&self, from: PortId, route: &Route) -> bool {
        self.links.slows(from, route, &self.subnet)
    }

    /// What the last [`Output::Pause`] said.
    pub fn is_paused(&self, client: ClientId, flow: FlowId) -> bool {
        self.links.is_paused(client, flow)
    }

    /// Whether a request from the port `from` to `responder`, or its answer, is waiting for a slow link.
    pub fn is_queued(&self, from: PortId, route: &Route, responder: Qpn, awaited: Awaited) -> bool {
        let is_request = |bth: &Bth| bth.dest_qp == responder && !bth.opcode.is_response();
        if self.links.is_queued(FlowId::new(from, route), is_request) {
            return true;
        }
        let hops = self.subnet.forward(from, route).ok();
        let Some(&port) = hops.as_ref().and_then(|hops| hops.to.first()) else { return false };
        let back = FlowId::new(port, &route.reversed());
        let is_answer = |bth: &Bth| bth.dest_qp == awaited.requester && bth.opcode.is_response();
        let owner = self.hosts.owner_at(port, responder, &self.subnet);
        self.links.is_queued(back, is_answer)
            || awaited.may_be_paused && owner.is_some_and(|owner| self.is_paused(owner, back))
    }

    /// Sends a packet or a run, at once unless slow links lie in its way.
    pub(super) fn transmit(
        &mut self,
        sender: Option<ClientId>,
        from: PortId,
        frame: Frame,
        run: Option<Mtu>,
    ) {
        if let Some(frame) = self.links.admit(self.now, (sender, from), (frame, run), &self.subnet)
        {
            self.send_run(from, frame, run);
        }
        self.drain_links();
    }

    pub(super) fn run_links(&mut self) {
        self.links.run(self.now, &mut self.subnet);
        self.drain_links();
    }

    pub(super) fn reroute_links(&mut self) {
        self.links.reroute(self.now, &self.subnet);
        self.drain_links();
    }

    fn drain_links(&mut self) {
        while let Some(output) = self.links.poll_output() {
            match output {
                link::Output::Crossed { from, mut frame, run, congestion, .. } => {
                    if let Some(congestion) = congestion {
                        self.mark(from, &mut frame, run, congestion);
                    }
                    let occasion = Occasion::packet(from, &frame.headers);
                    let outer = std::mem::replace(&mut self.outbox.occasion, occasion);
                    self.send_run(from, frame, run);
                    self.outbox.occasion = outer;
                }
                link::Output::Pause { client, flow, is_paused } => {
                    self.outbox.push(Output::Pause { client, flow, is_paused });
                }
                link::Output::Event(event) => self.outbox.record(self.now, None, None, event),
            }
        }
    }

    /// Plays both the switch that marks the packet and the port that it is for.
    fn mark(
        &mut self,
        from: PortId,
        frame: &mut Frame,
        run: Option<Mtu>,
        Congestion { needs_cnp }: Congestion,
    ) {
        let (route, packets) = (frame.route.reversed(), packets_in(frame, run));
        let Some(global) = &mut frame.route.global else { return };
        global.traffic_class |= CONGESTION_EXPERIENCED;
        let Some(to) = self.subnet.port_by_gid(global.dgid) else { return };
        self.subnet.counters_mut(to).ecn_marked += u64::from(packets);
        if needs_cnp && let Some(source) = self.source_qp(to, &frame.headers) {
            let bth = Bth::new(Opcode::ROCE_CNP, source, Psn::new(0));
            let headers = Headers::new(Bth { becn: true, pkey: frame.headers.bth.pkey, ..bth });
            self.subnet.counters_mut(to).cnps_sent += 1;
            self.subnet.counters_mut(from).cnps_handled += 1;
            let cnp = Frame { route, headers, payload: vec![0; CNP_PAYLOAD] };
            if let Some(cnp) = self.links.admit(self.now, (None, to), (cnp, None), &self.subnet) {
                self.send(to, cnp);
            }
        }
    }

    /// The queue pair that sent a packet, as the one that it arrives for knows it.
    fn source_qp(&self, at: PortId, headers: &Headers) -> Option<Qpn> {
        let qpn = headers.bth.dest_qp;
        let owner = self.hosts.client(self.hosts.owner_at(at, qpn, &self.subnet)?)?;
        let source = headers.deth.map(|deth| deth.source_qp);
        source.or_else(|| owner.queue_pairs.get(&qpn)?.peer).filter(|&source| source > Qpn::GSI)
    }
}
