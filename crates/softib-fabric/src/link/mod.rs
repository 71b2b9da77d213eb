//! Links with a bandwidth or a latency, as a discrete-event model.
//!
//! Each step happens at its own time, however late the driver comes for it. So lateness bunches packets, but takes
//! nothing from a link's rate as long as its queue lasts.

mod flow;
mod meter;
mod packet;
mod queue;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use softib_core::device::PortId;
use softib_core::id::ClientId;
use softib_core::route::{Frame, Route};
use softib_core::time::{Duration, Instant};
use softib_core::timing::LinkTiming;
use softib_subnet::subnet::Subnet;
use softib_wire::packet::{Bth, Headers};
use softib_wire::{Mtu, Qpn};

use self::flow::Flow;
use self::meter::Meter;
pub use self::packet::{FlowId, packets_in};
use self::packet::{Packet, wire_bytes};
use self::queue::FairQueue;
pub use self::settings::Settings;
use self::settings::{Direction, is_roce};
use crate::event::fabric::Event;

/// A RoCE packet gets an ECN mark if it has waited this long for a link, with this many others still waiting.
const MARK_AFTER: Duration = Duration::from_millis(3);
const STANDING_QUEUE: usize = 8;
/// A run crosses each link whole, so it holds up other flows, and its own first packet, by at most this.
const LONGEST_RUN: Duration = Duration::from_micros(30);
/// On a real clock, steps are taken in batches this far apart while the links hold this many packets.
const BATCH_PERIOD: Duration = Duration::from_micros(100);
const LEAST_BATCHED: usize = 32;

#[derive(Debug)]
pub enum Output {
    /// A packet has crossed its slow links.
    Crossed {
        sender: Option<ClientId>,
        from: PortId,
        frame: Frame,
        run: Option<Mtu>,
        congestion: Option<Congestion>,
    },
    Pause {
        client: ClientId,
        flow: FlowId,
        is_paused: bool,
    },
    Event(Event),
}

/// Goes with a packet that is to get an ECN mark.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Congestion {
    pub needs_cnp: bool,
}

enum Step {
    /// At its next link, or past its last.
    Arrive(Box<Packet>),
    /// The link has sent its packet.
    Finish(Direction),
}

pub struct Links {
    /// A change takes effect with [`Self::reroute`].
    pub settings: Settings,
    /// Whether the clock moves by itself, so that the driver may be late.
    pub is_real_time: bool,
    flows: BTreeMap<FlowId, Flow>,
    queues: BTreeMap<Direction, FairQueue>,
    meters: BTreeMap<Direction, Meter>,
    /// The number keeps steps of one time in order.
    steps: BTreeMap<(Instant, u64), Step>,
    last_number: u64,
    held: usize,
    /// When a step was last taken.
    now: Instant,
    /// How far each port's waiting has been counted.
    waited_until: BTreeMap<PortId, Instant>,
    /// The senders whose packets are lost when they have crossed.
    silenced: BTreeSet<ClientId>,
    outputs: VecDeque<Output>,
}

impl Links {
    pub fn new(timings: BTreeMap<PortId, LinkTiming>) -> Self {
        Self {
            settings: Settings::new(timings),
            is_real_time: false,
            flows: BTreeMap::new(),
            queues: BTreeMap::new(),
            meters: BTreeMap::new(),
            steps: BTreeMap::new(),
            last_number: 0,
            held: 0,
            now: Instant::default(),
            waited_until: BTreeMap::new(),
            silenced: BTreeSet::new(),
            outputs: VecDeque::new(),
        }
    }

    pub fn slows(&self, from: PortId, route: &Route, subnet: &Subnet) -> bool {
        !self.settings.path(from, route, subnet).is_empty()
    }

    /// The most payload that a run on this route should carry.
    pub fn longest_run(&self, from: PortId, route: &Route, subnet: &Subnet) -> u32 {
        let path = self.settings.path(from, route, subnet);
        let least = path.iter().filter_map(|(_, timing)| timing.bandwidth).min();
        least.and_then(|it| it.bytes_in(LONGEST_RUN).try_into().ok()).unwrap_or(u32::MAX)
    }

    /// Takes a packet or a run that leaves the port `from`, or gives it back if no slow link is in its way.
    pub fn admit(
        &mut self,
        now: Instant,
        (sender, from): (Option<ClientId>, PortId),
        (frame, run): (Frame, Option<Mtu>),
        subnet: &Subnet,
    ) -> Option<Frame> {
        // Subnet management has a lane of its own, which nothing holds up.
        if self.settings.slow_nothing() || frame.headers.bth.dest_qp == Qpn::SMI {
            return Some(frame);
        }
        let id = FlowId::new(from, &frame.route);
        let flow = match self.flows.entry(id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => match self.settings.path(from, &frame.route, subnet) {
                path if path.is_empty() => return Some(frame),
                path => entry.insert(Flow::new(frame.route, path)),
            },
        };
        if flow.is_full_for(sender) {
            let (port, packet) = (subnet.port_name(from), (&frame).into());
            self.outputs.push_back(Output::Event(Event::LinkQueueFull { port, packet }));
            return None;
        }
        let wire_bytes = wire_bytes(&frame, run);
        if let (true, Some(client)) = (flow.add(sender, wire_bytes), sender) {
            self.outputs.push_back(Output::Pause { client, flow: id, is_paused: true });
        }
        self.held += 1;
        let number = self.last_number + 1;
        let packet = Packet {
            flow: id,
            sender,
            frame,
            run,
            wire_bytes,
            number,
            leg: 0,
            arrived: now,
            is_marked: false,
        };
        self.plan(now, Step::Arrive(Box::new(packet)));
        None
    }

    /// Due after the settings or the forwarding have changed. If a flow's path has, all packets start anew.
    pub fn reroute(&mut self, now: Instant, subnet: &Subnet) {
        let is_current = |(id, flow): (&FlowId, &Flow)| {
            flow.path == self.settings.path(id.from, &flow.route, subnet)
        };
        if self.flows.iter().all(is_current) {
            return;
        }
        for (id, flow) in std::mem::take(&mut self.flows) {
            let resume = |client| Output::Pause { client, flow: id, is_paused: false };
            self.outputs.extend(flow.paused().map(resume));
        }
        let on_wires =
            std::mem::take(&mut self.steps).into_values().filter_map(|step| match step {
                Step::Arrive(packet) => Some(packet),
                Step::Finish(_) => None,
            });
        let queued =
            std::mem::take(&mut self.queues).into_values().flat_map(FairQueue::into_packets);
        let mut packets: Vec<_> = on_wires.chain(queued).collect();
        packets.sort_unstable_by_key(|packet| packet.number);
        (self.held, self.meters) = (0, BTreeMap::new());
        for packet in packets {
            let Packet { flow: FlowId { from, .. }, sender, frame, run, .. } = *packet;
            if let Some(frame) = self.admit(now, (sender, from), (frame, run), subnet) {
                self.outputs.push_back(Output::Crossed {
                    sender,
                    from,
                    frame,
                    run,
                    congestion: None,
                });
            }
        }
    }

    /// Loses what the client has queued, since that would still be in its node, which has lost its power.
    pub fn silence(&mut self, client: ClientId) {
        self.silenced.insert(client);
    }

    pub fn is_paused(&self, client: ClientId, flow: FlowId) -> bool {
        self.flows.get(&flow).is_some_and(|flow| flow.paused().any(|paused| paused == client))
    }

    /// Whether the flow has such a packet that some link has yet to send.
    pub fn is_queued(&self, flow: FlowId, is_wanted: impl Fn(&Bth) -> bool) -> bool {
        let path = self.flows.get(&flow).into_iter().flat_map(|flow| &flow.path);
        let mut packets =
            path.filter_map(|(link, _)| self.queues.get(link)).flat_map(FairQueue::packets);
        packets.any(|packet| packet.flow == flow && is_wanted(&packet.frame.headers.bth))
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let &(next, _) = self.steps.first_key_value()?.0;
        let is_batched = self.is_real_time && self.held >= LEAST_BATCHED;
        Some(if is_batched { next.max(self.now + BATCH_PERIOD) } else { next })
    }

    /// What has come of earlier calls.
    pub fn poll_output(&mut self) -> Option<Output> {
        while let Some(output) = self.outputs.pop_front() {
            match output {
                Output::Crossed { sender: Some(client), .. } if self.silenced.contains(&client) => {
                }
                output => return Some(output),
            }
        }
        if self.held == 0 {
            self.silenced.clear();
        }
        None
    }

    /// Takes the steps that are due.
    pub fn run(&mut self, now: Instant, subnet: &mut Subnet) {
        while let Some(first) = self.steps.first_entry().filter(|first| first.key().0 <= now) {
            self.now = now;
            match first.remove_entry() {
                ((time, _), Step::Arrive(packet)) => self.arrive(time, packet, subnet),
                ((time, _), Step::Finish(link)) => self.finish(time, link, subnet),
            }
        }
    }

    fn plan(&mut self, time: Instant, step: Step) {
        self.last_number += 1;
        self.steps.insert((time, self.last_number), step);
    }

    fn arrive(&mut self, time: Instant, mut packet: Box<Packet>, subnet: &mut Subnet) {
        if packet.leg == 0 && self.is_real_time {
            self.measure_gap(time, &packet, subnet);
        }
        let Some(flow) = self.flows.get_mut(&packet.flow) else { return };
        let Some(&(link, timing)) = flow.path.get(packet.leg) else {
            return self.leave(time, *packet);
        };
        if timing.bandwidth.is_none() {
            return self.propagate(time, packet, timing.latency);
        }
        packet.arrived = time;
        let (queue, finish_tag) =
            (self.queues.entry(link).or_default(), &mut flow.finish_tags[packet.leg]);
        queue.push(packet, finish_tag);
        if queue.sending.is_none() {
            self.start(time, link, subnet);
        }
    }

    /// Has a free link begin with its next packet.
    fn start(&mut self, time: Instant, link: Direction, subnet: &mut Subnet) {
        let Some(queue) = self.queues.get_mut(&link) else { return };
        let Some(mut packet) = queue.pop() else { return };
        let bandwidth = self.flows[&packet.flow].path[packet.leg].1.bandwidth;
        let takes = bandwidth.map_or(Duration::ZERO, |it| it.time_for(packet.wire_bytes));
        let (arrived, source) = (packet.arrived, packet.flow.from);
        packet.is_marked |= time - arrived >= MARK_AFTER && queue.len() >= STANDING_QUEUE;
        let packets = packets_in(&packet.frame, packet.run);
        self.meters.entry(link).or_default().note_sent(&packet.frame.headers.bth, packets, takes);
        (queue.sending, queue.free_at) = (Some(packet), time + takes);
        self.plan(time + takes, Step::Finish(link));
        // For want of credits, the wait spreads back to the port that the packet came from.
        self.count_wait(source, (arrived, time), subnet);
        if let Direction::OutOf(port) = link {
            self.count_wait(port, (arrived, time), subnet);
        }
    }

    fn finish(&mut self, time: Instant, link: Direction, subnet: &mut Subnet) {
        let Some(packet) = self.queues.get_mut(&link).and_then(|queue| queue.sending.take()) else {
            return;
        };
        self.meters.entry(link).or_default().note_finished(self.now);
        let latency = self.flows[&packet.flow].path[packet.leg].1.latency;
        self.propagate(time, packet, latency);
        self.start(time, link, subnet);
    }

    fn propagate(&mut self, time: Instant, mut packet: Box<Packet>, latency: Duration) {
        packet.leg += 1;
        self.plan(time + latency, Step::Arrive(packet));
    }

    fn leave(&mut self, time: Instant, packet: Packet) {
        let Packet { flow: id, sender, frame, run, wire_bytes, is_marked, .. } = packet;
        let Some(flow) = self.flows.get_mut(&id) else { return };
        if let (true, Some(client)) = (flow.remove(sender, wire_bytes), sender) {
            self.outputs.push_back(Output::Pause { client, flow: id, is_paused: false });
        }
        let qpn = frame.headers.bth.dest_qp;
        let congestion = (is_marked && takes_ecn(&frame))
            .then(|| Congestion { needs_cnp: flow.take_cnp_turn(time, qpn) });
        if flow.is_empty() {
            self.flows.remove(&id);
        }
        self.held -= 1;
        self.outputs.push_back(Output::Crossed { sender, from: id.from, frame, run, congestion });
    }

    fn count_wait(&mut self, port: PortId, (from, to): (Instant, Instant), subnet: &mut Subnet) {
        if from < to {
            let counted = self.waited_until.insert(port, to).unwrap_or_default();
            subnet.counters_mut(port).transmit_wait += to - from.max(counted);
        }
    }

    /// If a new packet finds all its links idle, asks whose fault that is.
    fn measure_gap(&mut self, time: Instant, packet: &Packet, subnet: &Subnet) {
        let flow = &self.flows[&packet.flow];
        let free_at = flow.path.iter().filter_map(|(link, _)| Some(self.queues.get(link)?.free_at));
        let (Some((link, bandwidth)), Some(since)) = (flow.bottleneck, free_at.max()) else {
            return;
        };
        let (meter, bth) = (self.meters.entry(link).or_default(), &packet.frame.headers.bth);
        if since < time
            && let Some(percent) = meter.note_gap((since, time), bth, 2 * flow.latency)
        {
            let port = subnet.port_name(link.port());
            self.outputs.push_back(Output::Event(Event::MachineTooSlow {
                port,
                bandwidth,
                percent,
            }));
        }
    }
}

/// Only data between two programs on RoCEv2 does.
fn takes_ecn(Frame { route, headers: Headers { bth, .. }, payload }: &Frame) -> bool {
    is_roce(route)
        && route.global.is_some_and(|global| !global.is_roce_v1)
        && !route.is_multicast()
        && bth.dest_qp > Qpn::GSI
        && !bth.opcode.is_cnp()
        && !payload.is_empty()
}
