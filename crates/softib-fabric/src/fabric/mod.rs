//! The kernels and switches of a whole fabric, as one machine driven by typed requests.
//!
//! Each field of [`Fabric`] is a part with its own state. `Fabric` itself only passes things between
//! them: requests here, packets in `relay`, `slow_links` and `tap`, fault rules in `rules` and
//! what programs do in `inspection`.

mod addresses;
mod agenda;
mod callers;
mod choices;
mod connections;
mod excerpt;
mod explainer;
mod faults;
mod files;
mod hosts;
mod inspection;
mod ip;
mod message;
mod options;
mod outbox;
mod pairing;
mod places;
mod queue_pairs;
mod relay;
mod rules;
mod slow_links;
mod snapshot;
mod status;
mod survey;
mod tap;
#[cfg(test)]
mod tests;
mod xrc;

use softib_cm::rdma_cm::NodeCm;
use softib_core::device::{Device, DeviceId, NodeId, PortId};
use softib_core::errno::Errno;
use softib_core::id::{ClientId, FileId};
use softib_core::route::Frame;
use softib_core::site::SiteId;
use softib_core::time::{Duration, Instant};
use softib_subnet::subnet::{self, Subnet, Violation};
use softib_subnet::topology::Topology;
use softib_transport::KeyViolation;
use softib_wire::adapter::MadIfcModifiers;

use self::agenda::{Agenda, Scheduled};
use self::callers::Callers;
use self::choices::Choices;
use self::connections::ConnectionManagers;
pub use self::excerpt::Excerpt;
use self::explainer::Explainer;
use self::faults::Faults;
use self::files::{File, Files};
use self::hosts::{BlockOwner, Hosts};
pub use self::message::{
    Answer, Ends, FileKind, FileRecord, Notice, Output, QPNS_PER_BLOCK, Reply, Request, Resolution,
};
pub use self::options::Options;
use self::outbox::{Occasion, Outbox, Outgoing};
pub use self::status::{
    ConnectionStatus, ListenerStatus, NodeStatus, PortCounters, QpStatus, Status,
};
pub use self::tap::TapOrders;
use self::xrc::XrcDomains;
use crate::event::Event as AnyEvent;
pub use crate::event::fabric::Event;
use crate::fault;
use crate::link::Links;

/// How long, in real time, one end's report of a failure waits for the other's.
const PAIRING_PATIENCE: Duration = Duration::from_millis(250);

pub struct Fabric {
    now: Instant,
    subnet: Subnet,
    hosts: Hosts,
    files: Files,
    connections: ConnectionManagers,
    xrc: XrcDomains,
    faults: Faults,
    links: Links,
    agenda: Agenda,
    choices: Option<Choices>,
    outbox: Outbox,
    callers: Callers,
    explainer: Explainer,
    time_scale: u32,
    epoch: u64,
    agent_delay: Duration,
    /// Under a capture, the most bytes of a packet that it keeps.
    snap_length: Option<u32>,
    last_captured: Instant,
    /// Whether GIDs that no port has are on a real network.
    is_on_network: bool,
}

impl Fabric {
    /// Makes a fabric whose clock reads zero.
    pub fn new(topology: &Topology, options: Options) -> Result<Self, fault::Error> {
        let manager = match options.built_in_manager {
            true => subnet::Manager::BuiltIn,
            false => subnet::Manager::None,
        };
        let is_on_network = topology.networks.iter().any(|network| network.external);
        let mut fabric = Self {
            now: Instant::default(),
            subnet: Subnet::new(topology, manager),
            hosts: Hosts::default(),
            files: Files::default(),
            connections: ConnectionManagers::new(&options),
            xrc: XrcDomains::default(),
            faults: Faults::new(&options),
            links: Links::new(topology.timings.clone()),
            agenda: Agenda::default(),
            choices: options.schedule.clone().map(Choices::new),
            outbox: Outbox::new(topology.hosts.clone()),
            callers: Callers::default(),
            explainer: Explainer::new(PAIRING_PATIENCE * options.time_scale, is_on_network),
            time_scale: options.time_scale,
            epoch: 0,
            agent_delay: Duration::ZERO,
            snap_length: options.capture.then(|| options.snap_length.unwrap_or(u32::MAX)),
            last_captured: Instant::default(),
            is_on_network,
        };
        for rule in &topology.faults {
            fabric.add_rule(&rule.text).map_err(|error| error.on_line(rule.line))?;
        }
        for rule in &options.faults {
            fabric.add_rule(rule)?;
        }
        fabric.drain_outputs();
        Ok(fabric)
    }

    /// Makes management datagrams take this long to leave, for a clock that does not move by itself.
    pub fn set_agent_delay(&mut self, delay: Duration) {
        self.agent_delay = delay;
    }

    /// For finding nodes and ports.
    pub fn subnet(&self) -> &Subnet {
        &self.subnet
    }

    /// Changes whenever an earlier [`Resolution`] may have become wrong.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// `node` must be one of the subnet's.
    pub fn attach(&mut self, node: NodeId, label: String) -> ClientId {
        let client = self.hosts.add_client(node);
        self.callers.add(client, node, label.clone());
        self.outbox.add_label(client, label);
        if let Some(entry) = self.hosts.client_mut(client) {
            self.faults.announce(client, entry, &self.subnet, &mut self.outbox);
        }
        client
    }

    /// False from the instant that a rule kills the client, which may be in the midst of its packets.
    pub fn is_attached(&self, client: ClientId) -> bool {
        self.hosts.client(client).is_some()
    }

    /// Has a client that has just attached follow the schedule, if there is one.
    ///
    /// The `fingerprint` tells a real process from others, in the same way in every run. A simulated one needs none.
    pub fn start_schedule(&mut self, client: ClientId, fingerprint: Option<u64>) {
        if let (Some(choices), Some(entry)) = (&mut self.choices, self.hosts.client(client)) {
            let time_scale = fingerprint.map(|_| self.time_scale);
            let chooser =
                choices.add((client, entry.node), fingerprint.unwrap_or(0), time_scale).into();
            self.outbox
                .notify(client, Notice::Schedule { chooser, has_secret_keys: self.is_on_network });
        }
    }

    /// Frees the client's numbers and groups. Its files stay open until they are closed.
    pub fn detach(&mut self, now: Instant, client: ClientId) {
        self.now = now;
        self.forget_client(client);
        self.drain_outputs();
    }

    fn forget_client(&mut self, client: ClientId) {
        if let (Some(entry), Some(label)) = (self.hosts.client(client), self.outbox.label(client)) {
            self.callers.end(self.now, client, &entry.queue_pairs);
            self.explainer.pairing.give_up_on(&label);
        }
        let Some(node) = self.hosts.remove_client(client, &mut self.subnet) else { return };
        self.outbox.remove_label(client);
        if let Some(choices) = &mut self.choices {
            choices.remove(client);
        }
        self.xrc.forget_client(self.now, node, client, &self.hosts, &mut self.outbox);
        self.epoch += 1;
    }

    /// Never waits. Anyone may inspect the fabric or give a fault rule; all else is for attached clients.
    pub fn handle_request(&mut self, now: Instant, client: ClientId, request: Request) -> Answer {
        self.now = now;
        let caller = self.callers.live.get_mut(&client);
        let site = caller.map(|it| std::mem::take(&mut it.calling)).unwrap_or_default();
        let (role, cm_id) = inspection::role_of(&request);
        self.outbox.occasion = Occasion::Call(client, role, site);
        let answer = match request {
            Request::Status => {
                // Whoever asks must also have heard of every failure that it counts.
                self.explainer.pairing.release_all();
                Ok(Reply::Status(Box::new(self.status())))
            }
            Request::Inspect => {
                self.inspect();
                Ok(Reply::Done)
            }
            Request::Activities => Ok(Reply::Activities(self.activities())),
            Request::Fault(rule) => {
                Ok(Reply::Fault(self.add_rule(&rule).map_err(|error| error.to_string())))
            }
            request => self.serve(client, request, site),
        };
        if let (Ok(_), Some(id)) = (&answer, cm_id) {
            self.note_cm_call(client, id, role, site);
        }
        self.drain_outputs();
        self.outbox.occasion = Occasion::Other;
        answer
    }

    fn serve(&mut self, client: ClientId, request: Request, site: SiteId) -> Answer {
        let Self { now, ref mut subnet, ref mut hosts, ref mut outbox, .. } = *self;
        let node = hosts.client(client).ok_or(Errno::ENODEV)?.node;
        match request {
            Request::ReserveQpns => {
                if let Some(choices) = &mut self.choices
                    && let Some(random) = choices.high_qpns(now, (client, site), outbox)
                {
                    hosts.skip_to_high_qpns(node, random);
                }
                return hosts.reserve_qpns(node, BlockOwner::Client(client)).map(Reply::Qpns);
            }
            Request::Umad(file, request) => {
                return subnet.handle_umad(now, file, request).map(Reply::Umad);
            }
            Request::RdmaCm(file, request) => {
                let node = self.files.node_of(file, FileKind::RdmaCm)?;
                self.files.set_client(file, client);
                let reply = self
                    .with_cm(node, |cm, now, subnet| cm.handle_request(now, file, request, subnet));
                return reply.map(Reply::RdmaCm);
            }
            Request::PromisedRdmaCm(file, request) => {
                let node = self.files.node_of(file, FileKind::RdmaCm)?;
                let reply = self.with_cm(node, |cm, now, subnet| {
                    cm.handle_promised_request(now, file, request, subnet)
                });
                return reply.map(Reply::RdmaCm);
            }
            Request::Cm(file, request) => {
                let node = self.files.node_of(file, FileKind::Cm)?;
                let reply = self.with_cm(node, |cm, now, subnet| {
                    cm.handle_cm_request(now, file, request, subnet)
                });
                return reply.map(Reply::Cm);
            }
            Request::ResolveAddress { device, destination } => {
                return match addresses::find_ends(subnet, node, device, destination) {
                    Ok(ends) => Ok(Reply::Ends(ends)),
                    Err(failure) => {
                        if let Some(event) = failure {
                            outbox.record(now, Some(node), None, *event);
                        }
                        Err(Errno::EHOSTUNREACH)
                    }
                };
            }
            Request::MadIfc { port, mad, modifiers } => {
                return mad_ifc(now, node, port, &mad, modifiers, subnet).map(Reply::Mad);
            }
            Request::Xrc(request) => {
                let reply = self.xrc.handle_request(now, client, request, subnet, hosts, outbox);
                return reply.map(Reply::Xrc);
            }
            Request::Open { file, kind } => {
                self.files.open(now, file, File { node, kind, client }, subnet)?;
            }
            Request::AttachMulticast { device, group } => {
                if let Some(reason) = hosts.multicast_refusal(node, device, group, subnet) {
                    let (verb, errno) = ("ibv_attach_mcast".to_owned(), Errno::ENOMEM);
                    let event = AnyEvent::Verb { verb, errno, reason };
                    outbox.record(now, Some(node), Some(client), event);
                    return Err(errno);
                }
                hosts.attach_multicast(client, node, device, group, subnet)?;
            }
            Request::FindNeighbor { port, gid } => subnet.find_link_address(port, gid)?,
            Request::DetachMulticast { device, group } => {
                hosts.detach_multicast(client, node, device, group, subnet)?;
            }
            Request::CheckVerb(verb) => return self.check_verb(client, node, verb, site),
            Request::QueuePair(qpn, summary) => {
                self.note_queue_pair(client, node, qpn, summary, site)
            }
            Request::Report(event) => {
                count_violation(now, &event, subnet);
                if self.screen_report(client, node, &event) {
                    self.outbox.record(now, Some(node), Some(client), event);
                }
            }
            Request::DefineSite(stack) => self.callers.get_mut(client)?.define(stack),
            Request::Calling(site) => self.note_calling(client, site),
            Request::Activity { activity, answers_inspection } => {
                let caller = self.callers.get_mut(client)?;
                caller.activity = activity;
                caller.owes_activity &= !answers_inspection;
            }
            Request::Status | Request::Fault(_) | Request::Inspect | Request::Activities => {
                return Err(Errno::EINVAL);
            }
        }
        Ok(Reply::Done)
    }

    /// Says how many events an rdma_cm file's pipe holds.
    pub fn set_pipe_capacity(&mut self, file: FileId, records: usize) {
        if let Ok(node) = self.files.node_of(file, FileKind::RdmaCm) {
            self.with_cm(node, |cm, _, _| cm.set_pipe_capacity(file, records));
        }
    }

    /// Who uses the file.
    pub fn client_of(&self, file: FileId) -> Option<ClientId> {
        self.files.client_of(file)
    }

    /// Call when the last descriptor of the file is closed.
    pub fn close_file(&mut self, now: Instant, file: FileId) {
        self.now = now;
        let Some(File { node, kind, .. }) = self.files.get(file) else { return };
        match kind {
            FileKind::Umad(_) | FileKind::Issm(_) => self.subnet.close_file(now, file),
            FileKind::RdmaCm | FileKind::Cm => {
                self.with_cm(node, |cm, now, subnet| cm.close_file(now, file, subnet));
            }
        }
        self.files.remove(file);
        self.drain_outputs();
    }

    /// Answers [`Output::Awaited`].
    pub fn stop_awaiting(&mut self, now: Instant, file: FileId) {
        self.now = now;
        if let Ok(node) = self.files.node_of(file, FileKind::RdmaCm) {
            self.with_cm(node, |cm, now, _| cm.stop_awaiting(now, file));
            self.drain_outputs();
        }
    }

    /// Records an event of the driver's own.
    pub fn report(&mut self, now: Instant, event: impl Into<AnyEvent>) {
        self.now = now;
        self.outbox.record(now, None, None, event);
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let timeouts = [
            self.agenda.poll_timeout(),
            self.links.poll_timeout(),
            self.choices.as_ref().and_then(Choices::poll_timeout),
            self.connections.poll_timeout(),
            self.subnet.poll_timeout(),
            self.explainer.pairing.poll_timeout(),
        ];
        timeouts.into_iter().flatten().min()
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        self.now = now;
        self.run_agenda();
        while let Some((from, frame)) = self.choices.as_mut().and_then(|it| it.pop_due(now)) {
            self.send_for_agent(from, frame);
        }
        self.explainer.pairing.handle_timeout(now);
        for node in self.connections.due(now) {
            self.with_cm(node, |cm, now, _| cm.handle_timeout(now));
        }
        if self.subnet.poll_timeout().is_some_and(|deadline| deadline <= now) {
            self.subnet.handle_timeout(now);
        }
        self.drain_outputs();
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        let Self { hosts, callers, connections, subnet, explainer, outbox, .. } = self;
        loop {
            if let Some(record) = explainer.pairing.poll_record() {
                return Some(Output::Event(record));
            }
            let output = match outbox.poll_output()? {
                Outgoing::Ready(output) => output,
                Outgoing::Choice(mut record, client) => {
                    let site = |site| callers.get(client)?.site(site);
                    record.sites.extend(record.event.sites().into_iter().map_while(site));
                    Output::Event(record)
                }
                Outgoing::Failure(failure) => {
                    let survey = survey::Survey { hosts, callers, connections, subnet };
                    let Some(record) = explainer.explain(survey, failure) else { continue };
                    Output::Event(record)
                }
            };
            if let Output::Event(record) = &output {
                explainer.note_fault(&record.event);
            }
            return Some(output);
        }
    }

    /// Runs `call` on the node's connection managers, and takes what they put out.
    fn with_cm<R>(
        &mut self,
        node: NodeId,
        call: impl FnOnce(&mut NodeCm, Instant, &mut Subnet) -> R,
    ) -> R {
        let cm = self.connections.get_or_boot(node, &self.subnet);
        let result = call(cm, self.now, &mut self.subnet);
        self.connections.drain(self.now, node, &self.files, &mut self.outbox);
        result
    }

    fn run_agenda(&mut self) {
        self.run_links();
        while let Some(due) = self.agenda.pop_due(self.now) {
            match due {
                Scheduled::Transmit(from, frame) => self.transmit(None, from, frame, None),
                Scheduled::Delivery(packet) => {
                    self.deliver(packet);
                    self.retire_spent_rules();
                }
                Scheduled::Rule(rule, places) => self.apply_rule(rule, places),
            }
        }
    }

    /// Passes what each part has put out to the others, until all are quiet.
    fn drain_outputs(&mut self) {
        loop {
            if let Some(output) = self.subnet.poll_output() {
                self.handle_subnet_output(output);
            } else if let Some((from, frame)) = self.outbox.poll_transmit() {
                let prompt = match &mut self.choices {
                    Some(choices) => choices.delay(self.now, (from, frame), &mut self.outbox),
                    None => Some((from, frame)),
                };
                if let Some((from, frame)) = prompt {
                    self.send_for_agent(from, frame);
                }
            } else {
                return;
            }
        }
    }

    fn send_for_agent(&mut self, from: PortId, frame: Frame) {
        match self.agent_delay {
            Duration::ZERO => self.transmit(None, from, frame, None),
            delay => self.agenda.add(self.now + delay, Scheduled::Transmit(from, frame)),
        }
    }

    fn handle_subnet_output(&mut self, output: subnet::Output) {
        match output {
            subnet::Output::Transmit(from, frame) => self.outbox.transmit(from, frame),
            subnet::Output::Device(device) => self.announce_device(device),
            subnet::Output::Forwarding => {
                self.epoch += 1;
                self.reroute_links();
            }
            subnet::Output::Membership { group, is_member } => {
                self.outbox.push(Output::Membership { group, is_member });
            }
            subnet::Output::UmadRecord(file, record) => {
                self.files.write(file, record.into(), &mut self.outbox);
            }
            subnet::Output::Answer { node, query, answer } => {
                self.with_cm(node, |cm, now, subnet| cm.handle_answer(now, query, answer, subnet));
            }
            subnet::Output::Event(node, event) => self.outbox.record(self.now, node, None, event),
        }
    }

    fn announce_device(&mut self, device: DeviceId) {
        let Some(node) = self.subnet.node_of(device) else { return };
        self.outbox.push(Output::NodeChanged(node));
        let device = self.subnet.device(device);
        self.connections.update_device(node, &device);
        self.xrc.update_device(node, &device);
        self.notify_of_device(node, &device);
    }

    fn notify_of_device(&mut self, node: NodeId, device: &Device) {
        // A process's first client tells its program, so its further ones must know by then.
        let clients: Vec<_> = self.hosts.clients_on(node).map(|(client, _)| client).collect();
        for client in clients.into_iter().rev() {
            self.outbox.notify(client, Notice::Device(Box::new(device.clone())));
        }
    }
}

fn mad_ifc(
    now: Instant,
    node: NodeId,
    port: PortId,
    mad: &[u8],
    modifiers: MadIfcModifiers,
    subnet: &mut Subnet,
) -> Result<Vec<u8>, Errno> {
    let is_own = subnet.node_of(port.device) == Some(node);
    let mad = mad.try_into().ok().filter(|_| is_own).ok_or(Errno::EINVAL)?;
    subnet.mad_ifc(now, port, mad, !modifiers.skip_m_key_check, modifiers.remote_lid).map(Vec::from)
}

/// A port counts the bad keys that its adapter's queue pairs report.
fn count_violation(now: Instant, event: &AnyEvent, subnet: &mut Subnet) {
    if let AnyEvent::Transport(event) = event
        && let Some((port, violation)) = event.key_violation()
    {
        let violation = match violation {
            KeyViolation::PKey => Violation::PKey,
            KeyViolation::QKey => Violation::QKey,
        };
        subnet.count_violation(now, port, violation);
    }
}
