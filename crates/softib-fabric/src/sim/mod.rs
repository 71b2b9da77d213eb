//! Many nodes in one thread, on virtual time. The same calls with the same seed give the same run.

mod process;

use std::collections::{BTreeMap, VecDeque};

pub use process::Memory;
use softib_core::device::{NodeId, PortId};
use softib_core::errno::Errno;
use softib_core::id::{ClientId, FileId};
use softib_core::route::Frame;
use softib_core::schedule::{Choice, Schedule};
use softib_core::time::{Duration, Instant};
use softib_subnet::topology::Topology;
use softib_transport::{Engine, LocalUsage, Notification};

use self::process::Process;
use crate::driver::{self, EngineOutput};
use crate::event::{Event, Record};
use crate::fabric::{Answer, Fabric, Options, Output, Request};
use crate::fault;

/// From leaving an adapter to entering the next.
const LATENCY: Duration = Duration::from_micros(1);
/// Longer than any packet waits in an adapter, so that a hang-up never overtakes the data before it.
const AGENT_DELAY: Duration = Duration::from_micros(20);

/// What the simulated programs, or whoever watches them, should know.
#[derive(Debug, Clone, PartialEq)]
pub enum SimEvent {
    Notification(ClientId, Notification),
    Readable(FileId),
    Event(Box<Record>),
}

enum Due {
    Arrival(ClientId, PortId, Box<Frame>),
    Wake(ClientId),
}

/// A fabric, its clock, and the adapters of its processes.
pub struct World {
    now: Instant,
    seed: u64,
    fabric: Fabric,
    processes: BTreeMap<ClientId, Box<Process>>,
    usage: BTreeMap<NodeId, LocalUsage>,
    /// The counter keeps entries of one time in order.
    agenda: BTreeMap<(Instant, u64), Due>,
    entries: u64,
    events: VecDeque<SimEvent>,
    choices: Vec<Choice>,
}

impl World {
    pub fn new(topology: &Topology, options: Options) -> Result<Self, fault::Error> {
        let seed = options.seed;
        let mut fabric = Fabric::new(topology, options)?;
        fabric.set_agent_delay(AGENT_DELAY);
        let (processes, usage, agenda, events, choices) = Default::default();
        let mut world = Self {
            now: Instant(0),
            seed,
            fabric,
            processes,
            usage,
            agenda,
            entries: 0,
            events,
            choices,
        };
        world.drain_fabric();
        Ok(world)
    }

    pub fn now(&self) -> Instant {
        self.now
    }

    pub fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    /// Starts a process on one of the fabric's nodes.
    pub fn attach(&mut self, node: NodeId, label: String) -> ClientId {
        let client = self.fabric.attach(node, label);
        self.fabric.start_schedule(client, None);
        let seed = self.seed ^ u64::from(client.0).rotate_right(16);
        let engine = Engine::new(self.fabric.subnet().node(node).devices, seed)
            .sharing_limits(self.usage.entry(node).or_default().share());
        self.processes.insert(client, Box::new(Process::new(node, engine)));
        self.drain_fabric();
        client
    }

    pub fn detach(&mut self, client: ClientId) {
        self.processes.remove(&client);
        self.fabric.detach(self.now, client);
        self.drain_fabric();
    }

    pub fn request(&mut self, client: ClientId, request: Request) -> Answer {
        let answer = self.fabric.handle_request(self.now, client, request);
        self.drain_fabric();
        answer
    }

    pub fn close_file(&mut self, file: FileId) {
        self.fabric.close_file(self.now, file);
        self.drain_fabric();
    }

    /// Calls verbs of the client, and sends what follows from them.
    pub fn with<R>(
        &mut self,
        client: ClientId,
        verbs: impl FnOnce(&mut Engine, Instant) -> R,
    ) -> Result<R, Errno> {
        let process = self.processes.get_mut(&client).ok_or(Errno::ENODEV)?;
        let result = verbs(&mut process.engine, self.now);
        process.end_due_delays(self.now);
        self.drain_process(client);
        self.drain_fabric();
        Ok(result)
    }

    pub fn memory(&mut self, client: ClientId) -> Result<&mut Memory, Errno> {
        Ok(self.processes.get_mut(&client).ok_or(Errno::ENODEV)?.memory())
    }

    pub fn poll_event(&mut self) -> Option<SimEvent> {
        self.events.pop_front()
    }

    /// The first [`Schedule::MOST_LISTED`] choices that were taken. Under a listed schedule, also those that were not.
    pub fn choices(&self) -> &[Choice] {
        &self.choices
    }

    pub fn forget_choices(&mut self) {
        self.choices.clear();
    }

    fn note_choice(&mut self, choice: Choice) {
        if choice.overtaker.is_none() {
            if self.choices.len() < Schedule::MOST_LISTED {
                self.choices.push(choice);
            }
        } else if let Some(earlier) = self.choices.iter_mut().rfind(|it| it.id == choice.id) {
            *earlier = choice;
        }
    }

    /// Does the next thing that is due by `limit`. If there is none, moves the clock there and returns false.
    pub fn step(&mut self, limit: Option<Instant>) -> bool {
        let first = self.agenda.first_key_value().map(|(&(time, _), _)| time);
        let next = first.into_iter().chain(self.fabric.poll_timeout()).min();
        let Some(time) = next.filter(|time| limit.is_none_or(|limit| *time <= limit)) else {
            self.now = self.now.max(limit.unwrap_or_default());
            return false;
        };
        self.now = self.now.max(time);
        match self
            .agenda
            .first_entry()
            .filter(|entry| entry.key().0 == time)
            .map(|entry| entry.remove())
        {
            Some(Due::Arrival(client, port, frame)) => {
                if self.processes.get(&client).is_none_or(|process| !process.is_dead) {
                    self.fabric.handle_frame_of(self.now, Some(client), port, *frame, None);
                }
            }
            Some(Due::Wake(client)) => {
                if let Some(process) = self.processes.get_mut(&client) {
                    process.wake(self.now, &self.fabric);
                    self.drain_process(client);
                }
            }
            None => self.fabric.handle_timeout(self.now),
        }
        self.drain_fabric();
        true
    }

    fn plan(&mut self, time: Instant, due: Due) -> (Instant, u64) {
        self.entries += 1;
        self.agenda.insert((time, self.entries), due);
        (time, self.entries)
    }

    fn drain_process(&mut self, client: ClientId) {
        let Some(mut process) = self.processes.remove(&client) else { return };
        for (left, port, frame) in process.transmit(self.now, &self.fabric) {
            self.plan(left + LATENCY, Due::Arrival(client, port, Box::new(frame)));
        }
        while let Some(output) = driver::poll_output(&mut process.engine) {
            let request = match output {
                EngineOutput::Request(request) => request,
                EngineOutput::Event(event) => Request::Report(event.into()),
                EngineOutput::Notification(notification) => {
                    self.events.push_back(SimEvent::Notification(client, notification));
                    continue;
                }
            };
            // Only a client whose node has crashed is refused, and it has nobody to tell.
            let _ = self.fabric.handle_request(self.now, client, request);
        }
        if let Some(stale) = process.alarm.take() {
            self.agenda.remove(&stale);
        }
        process.alarm = process.next_wake(self.now).map(|time| self.plan(time, Due::Wake(client)));
        self.processes.insert(client, process);
    }

    fn drain_fabric(&mut self) {
        while let Some(output) = self.fabric.poll_output() {
            let now = self.now;
            match output {
                // Simulated processes send no runs.
                Output::Deliver { client, port, frame, .. } => {
                    self.tell(client, |process, fabric| process.receive(now, port, &frame, fabric));
                }
                Output::Notice { client, notice } => {
                    self.tell(client, |process, fabric| process.notice(now, notice, fabric))
                }
                Output::Pause { client, flow, is_paused } => {
                    self.tell(client, |process, _| process.pause(flow, is_paused));
                }
                Output::Kill { client } => {
                    if let Some(process) = self.processes.get(&client) {
                        // The node comes back with nothing in use.
                        self.usage.remove(&process.node);
                    }
                    self.tell(client, |process, _| process.kill(now));
                }
                Output::Record { file, .. } => self.events.push_back(SimEvent::Readable(file)),
                Output::Event(Record { event: Event::Schedule(choice), .. }) => {
                    self.note_choice(choice)
                }
                Output::Event(record) => self.events.push_back(SimEvent::Event(record.into())),
                _ => {}
            }
        }
    }

    fn tell(&mut self, client: ClientId, news: impl FnOnce(&mut Process, &Fabric)) {
        if let Some(process) = self.processes.get_mut(&client) {
            news(process, &self.fabric);
            self.drain_process(client);
        }
    }
}
