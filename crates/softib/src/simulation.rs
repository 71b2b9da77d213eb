//! A whole fabric and its programs in one thread, on virtual time.

use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;
use std::{fmt, thread};

use futures_channel::oneshot;
use futures_executor::LocalPool;
use futures_task::LocalSpawn;
use softib_core::id::ClientId;
use softib_core::schedule::Choice;
use softib_fabric::fabric::{Options, Request};
use softib_fabric::sim::{SimEvent, World};
use softib_subnet::topology::Topology;

use crate::backend::simulated::{self, SharedWorld};
use crate::event::Log;
use crate::node::fault_outcome;
use crate::process::{Notice, WeakShared, unpoisoned};
use crate::{Error, Event, Node, Result, Schedule};

/// How many of the latest failures a panic is shown with.
const SHOWN: usize = 8;

/// A whole fabric and its programs in one thread, on virtual time.
///
/// Time moves only when every task waits, and then jumps to the next packet or timer. Links carry 100 Gb/s with a
/// latency of 1 µs. The same code with the same seed gives the same run, and a panic prints the seed.
pub struct Simulation {
    driver: Driver,
    tasks: LocalPool,
    seed: u64,
    schedule: Option<Schedule>,
}

/// The output of a task that [`Simulation::spawn`] started, as a future.
///
/// Awaiting it panics if the simulation was dropped before the task ended.
#[derive(Debug)]
pub struct Task<T>(oneshot::Receiver<T>);

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        Pin::new(&mut self.0)
            .poll(context)
            .map(|output| output.expect("the simulation outlives its tasks"))
    }
}

/// Moves the world on.
struct Driver {
    shared_world: Arc<Mutex<SharedWorld>>,
    log: Log,
}

impl Simulation {
    pub(crate) fn of(topology: &Topology, options: Options) -> Result<Self> {
        let (seed, schedule) = (options.seed, options.schedule.clone().map(Schedule));
        let world = World::new(topology, options).map_err(Error::invalid)?;
        let shared_world = SharedWorld {
            world,
            processes: Default::default(),
            alarms: Default::default(),
            is_running: false,
        };
        let driver =
            Driver { shared_world: Arc::new(Mutex::new(shared_world)), log: Log::default() };
        Ok(Self { driver, tasks: LocalPool::new(), seed, schedule })
    }

    /// Starts a new process on the node called `name`.
    pub fn node(&self, name: &str) -> Result<Node> {
        let node = self.driver.shared_world().world.fabric().subnet().find_node(name);
        let node =
            node.ok_or_else(|| Error::invalid(format!("the fabric has no node called {name:?}")))?;
        Node::new(simulated::start(&self.driver.shared_world, node)?)
    }

    /// Starts a new process on the first node, which need not have a name.
    pub fn first_node(&self) -> Result<Node> {
        if self.driver.shared_world().world.fabric().subnet().node_count() == 0 {
            return Err(Error::invalid("the fabric has no nodes"));
        }
        let node = self.driver.shared_world().world.fabric().subnet().default_node();
        Node::new(simulated::start(&self.driver.shared_world, node)?)
    }

    /// Puts a rule in the language of `softib run --fault` into force. With `at=`, it can strike during a run.
    pub fn fault(&self, rule: &str) -> Result<()> {
        fault_outcome(
            self.driver
                .shared_world()
                .world
                .request(ClientId::OPERATOR, Request::Fault(rule.to_owned()))?,
        )
    }

    /// Adds a task, which makes progress during every [`run`](Self::run).
    ///
    /// Awaiting the [`Task`] gives its output. Dropping that leaves the task running.
    pub fn spawn<F: Future + 'static>(&self, task: F) -> Task<F::Output> {
        let (sender, output) = oneshot::channel();
        let task = Box::new(async move { drop(sender.send(task.await)) });
        self.tasks.spawner().spawn_local_obj(task.into()).expect("the pool is alive");
        Task(output)
    }

    /// Runs the fabric and all tasks until `main` is done.
    ///
    /// # Panics
    ///
    /// If `main` still waits when nothing is left that could wake it, or if called from inside another `run` or a
    /// [`wait`](crate::Wait::wait).
    pub fn run<F: Future>(&mut self, main: F) -> F::Output {
        let Self { driver, tasks, .. } = self;
        driver.shared_world().is_running = true;
        let mut main = pin!(main);
        let (is_woken, waker) = Flag::raised();
        loop {
            if is_woken.take()
                && let Poll::Ready(output) = poll_as_task(main.as_mut(), &waker)
            {
                driver.shared_world().is_running = false;
                return output;
            }
            tasks.run_until_stalled();
            if !is_woken.is_raised() && !driver.advance() {
                panic!("deadlock: every task waits, and no packet or timer is left");
            }
        }
    }

    /// The time since the simulation began.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.driver.shared_world().world.now().0)
    }

    /// The schedule that it follows.
    pub fn schedule(&self) -> Option<Schedule> {
        self.schedule.clone()
    }

    /// Leaves the choices so far, such as those of the set-up, out of an exploration that goes through all sets.
    pub fn explore_from_here(&self) {
        self.driver.shared_world().world.forget_choices();
    }

    pub(crate) fn choices_met(&self) -> Vec<Choice> {
        self.driver.shared_world().world.choices().to_vec()
    }

    /// Prints how to repeat this run, its last choices and its last failures.
    pub(crate) fn tell_failure(&mut self) {
        let schedule = self.schedule.as_ref().map(|it| format!(".schedule(\"{it}\".parse()?)"));
        eprintln!(
            "softib: the simulation failed at {:?}; `Builder::seed({}){}` replays it",
            self.now(),
            self.seed,
            schedule.unwrap_or_default()
        );
        let mut choices = self.choices_met();
        choices.retain(|choice| choice.is_taken);
        for choice in &choices[choices.len().saturating_sub(SHOWN)..] {
            eprintln!("softib: {choice} ({})", choice.kind);
        }
        let events = self.driver.log.take();
        for event in &events[events.len().saturating_sub(SHOWN)..] {
            eprintln!("softib: {event}");
        }
    }

    /// The failures since the last call, up to the latest 10,000.
    pub fn take_events(&mut self) -> Vec<Event> {
        self.driver.dispatch_outputs();
        self.driver.log.take()
    }
}

impl Driver {
    fn shared_world(&self) -> MutexGuard<'_, SharedWorld> {
        unpoisoned(self.shared_world.lock())
    }

    /// Does the next thing there is to do. Returns false if there is none.
    fn advance(&mut self) -> bool {
        if self.dispatch_outputs() {
            return true;
        }
        let mut shared_world = self.shared_world();
        let alarm = shared_world.alarms.first().copied();
        if shared_world.world.step(alarm.map(|(time, _)| time)) {
            return true;
        }
        drop(shared_world);
        alarm.inspect(|&(_, client)| self.tell(client, Notice::Alarm)).is_some()
    }

    fn dispatch_outputs(&mut self) -> bool {
        let mut had_any = false;
        loop {
            let Some(event) = self.shared_world().world.poll_event() else {
                return had_any;
            };
            had_any = true;
            match event {
                SimEvent::Notification(client, notification) => {
                    self.tell(client, Notice::Notification(notification))
                }
                SimEvent::Readable(file) => self.tell(ClientId(file.0 as u32), Notice::Readable),
                SimEvent::Event(record) => self.log.push(*record),
            }
        }
    }

    fn tell(&self, client: ClientId, notice: Notice) {
        let process = self.shared_world().processes.get(&client).and_then(WeakShared::upgrade);
        if let Some(process) = process {
            process.lock().handle(notice);
        }
    }
}

/// Polls as the pool does, so that blocking panics. It would otherwise stop the clock that it waits for.
fn poll_as_task<F: Future>(future: Pin<&mut F>, waker: &Waker) -> Poll<F::Output> {
    let _entered = futures_executor::enter().expect("a simulation cannot run inside an executor");
    future.poll(&mut Context::from_waker(waker))
}

/// A waker that only remembers that it was woken.
struct Flag(AtomicBool);

impl Flag {
    fn raised() -> (Arc<Self>, Waker) {
        let flag = Arc::new(Self(AtomicBool::new(true)));
        (Arc::clone(&flag), flag.into())
    }

    fn is_raised(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }

    fn take(&self) -> bool {
        self.0.swap(false, Ordering::AcqRel)
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Release);
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        self.driver.shared_world().is_running = false;
        if thread::panicking() {
            self.tell_failure();
        }
    }
}

impl fmt::Debug for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulation")
            .field("seed", &self.seed)
            .field("now", &self.now())
            .finish_non_exhaustive()
    }
}
