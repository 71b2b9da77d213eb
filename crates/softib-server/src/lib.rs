//! The fabric process: carries requests and packets to the fabric machine, and notices when programs die.
//!
//! This crate is internal: any release may change it. The `softib` crate is the API to depend on.
#![forbid(unsafe_code)]

mod adapters;
mod admission;
mod busy_poll;
mod calls;
mod files;
mod gateway;
mod groups;
mod inventory;
mod listen_grace;
mod network;
mod nodes;
mod observer;
mod outputs;
mod poller;
mod relay;
mod sessions;
mod stand_in;
mod stand_in_memory;
mod stopped;
mod store;
mod sysfs;
mod takeovers;
mod taps;
mod usage;

use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use softib_core::device::NodeId;
use softib_core::time::Duration;
use softib_fabric::fabric::Fabric;
use softib_ipc::clock::Clock;
use softib_ipc::directory::Directory;
use softib_ipc::doorbell::Doorbell;
use softib_ipc::identity;
use softib_ipc::network::Endpoint;
use softib_ipc::wake::WakeState;

use self::adapters::Adapters;
use self::busy_poll::BusyPoll;
use self::files::Files;
use self::gateway::Gateway;
use self::listen_grace::ListenGrace;
use self::network::Network;
use self::nodes::NodeTrees;
pub use self::observer::Observer;
use self::poller::{Poller, Token};
use self::sessions::Sessions;
use self::store::Store;
use self::takeovers::Takeovers;
use self::taps::Taps;

/// Why [`Server::serve`] returned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// The caller's descriptor is readable.
    Interrupted,
    TimedOut,
    /// Someone asked for the fabric to end.
    Shutdown,
}

/// A live fabric. Dropping it ends the fabric and removes its directory.
///
/// Its parts have their own state. It runs the event loop over them, in this file, and passes things between them
/// in `calls` and `outputs`.
pub struct Server<O> {
    /// First, so that it is gone by the time that anyone sees a socket close.
    directory: Directory,
    fabric: Fabric,
    observer: O,
    clock: Clock,
    poller: Poller,
    doorbell: Doorbell,
    sessions: Sessions,
    busy_poll: BusyPoll,
    adapters: Adapters,
    usage: usage::Nodes,
    takeovers: Takeovers,
    taps: Taps,
    files: Files,
    store: Store,
    /// Made when a named node first uses TCP or UDP.
    gateway: Option<Gateway>,
    listen_grace: ListenGrace,
    network: Option<Network>,
    node_trees: NodeTrees,
    shutting_down: bool,
}

impl<O: Observer> Server<O> {
    pub fn new(
        directory: Directory,
        mut fabric: Fabric,
        clock: Clock,
        observer: O,
    ) -> io::Result<Self> {
        fabric.set_real_time();
        let subnet = fabric.subnet();
        let nodes = (0..).take(subnet.node_count()).map(|index| subnet.node(NodeId(index)));
        identity::write_hosts(&directory.node_roots(), nodes)?;
        let poller = Poller::new()?;
        let sessions = Sessions::new(directory.listen()?, &poller)?;
        let (doorbell, doorbell_descriptors) = Doorbell::create()?;
        poller.watch(&doorbell, Token::Doorbell)?;
        Ok(Self {
            directory,
            adapters: Adapters::new(doorbell_descriptors, fabric.epoch()),
            fabric,
            observer,
            clock,
            poller,
            doorbell,
            sessions,
            busy_poll: BusyPoll::default(),
            usage: usage::Nodes::default(),
            takeovers: Takeovers::default(),
            taps: Taps::default(),
            files: Files::default(),
            store: Store::default(),
            gateway: None,
            listen_grace: ListenGrace::default(),
            network: None,
            node_trees: NodeTrees::default(),
            shutting_down: false,
        })
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn observer(&mut self) -> &mut O {
        &mut self.observer
    }

    /// Writes the sysfs tree of the named node, or else of the first. Returns its root and the node's name.
    pub fn prepare_node(&mut self, name: Option<&str>) -> io::Result<(PathBuf, Option<String>)> {
        let subnet = self.fabric.subnet();
        let node = subnet.node(nodes::find(subnet, name)?);
        let root = self.directory.node_root(node.id);
        self.node_trees.prepare(&root, &node)?;
        Ok((root, node.name))
    }

    /// Puts the fabric's port on a real network. Its topology must be the endpoint's.
    pub fn join_network(&mut self, endpoint: Endpoint) -> io::Result<()> {
        self.network = Some(Network::new(endpoint, &self.poller)?);
        Ok(())
    }

    /// Runs the fabric until `interrupt` is readable, `limit` has passed, or it is told to end.
    pub fn serve(
        &mut self,
        interrupt: BorrowedFd<'_>,
        limit: Option<Duration>,
    ) -> io::Result<Stop> {
        self.poller.watch(interrupt, Token::Interrupt)?;
        let end = limit.map(|limit| std::time::Instant::now() + limit);
        let stop = loop {
            match self.turn(end) {
                Ok(None) => {}
                Ok(Some(stop)) => break Ok(stop),
                Err(error) => break Err(error),
            }
        };
        self.poller.forget(interrupt);
        self.observer.flush();
        stop
    }

    /// Takes in what programs said before they ended, so that no event or captured packet is missed.
    pub fn catch_up(&mut self) -> io::Result<()> {
        const MOST_TURNS: usize = 10_000;
        for _ in 0..MOST_TURNS {
            self.read_taps();
            self.dispatch_outputs();
            let relayed = self.relay();
            let ready = self.poll_ready()?;
            if ready.is_empty() && !relayed {
                break;
            }
            for token in ready {
                self.handle_ready(token);
            }
        }
        self.observer.flush();
        Ok(())
    }

    fn turn(&mut self, end: Option<std::time::Instant>) -> io::Result<Option<Stop>> {
        self.read_taps();
        let now = self.clock.now();
        if self.fabric.poll_timeout().is_some_and(|deadline| deadline <= now) {
            self.serve_posted(None);
            self.adapters.count_direct_traffic(&mut self.fabric);
            self.fabric.handle_timeout(self.clock.now());
        }
        for file in self.listen_grace.take_ended(&self.sessions) {
            self.fabric.stop_awaiting(self.clock.now(), file);
        }
        self.dispatch_outputs();
        let left = end.map(|end| end.saturating_duration_since(std::time::Instant::now()));
        let stays_awake = self.relay() || self.busy_poll.lingers();
        let ready = if stays_awake { self.poll_ready()? } else { self.sleep(left)? };
        let interrupted = ready.contains(&Token::Interrupt);
        for token in ready {
            self.handle_ready(token);
        }
        Ok(if self.shutting_down {
            Some(Stop::Shutdown)
        } else if interrupted {
            Some(Stop::Interrupted)
        } else {
            (left == Some(Duration::ZERO)).then_some(Stop::TimedOut)
        })
    }

    /// What is ready now. The control rings come first, so that we see what their callers closed before calling.
    fn poll_ready(&mut self) -> io::Result<Vec<Token>> {
        let control_rings = self.busy_poll.used_control_rings(&self.sessions);
        Ok(in_order(self.poller.wait(Some(Duration::ZERO))?, control_rings))
    }

    fn sleep(&mut self, limit: Option<Duration>) -> io::Result<Vec<Token>> {
        self.observer.flush();
        self.doorbell.announce(WakeState::Asleep);
        let busy_poll = self.busy_poll.pause(&self.sessions);
        let ready = if self.relay() || busy_poll == Some(Duration::ZERO) {
            self.poll_ready()
        } else {
            let timer = self.fabric.poll_timeout().map(|deadline| self.clock.until(deadline));
            let (stall, stand_ins) = (self.adapters.next_stall(), self.takeovers.next_turn());
            let (taps, grace) = (self.taps.next_read(&self.clock), self.listen_grace.next_check());
            let timeouts = [limit, timer, stall, stand_ins, busy_poll, taps, grace];
            let ready = self.poller.wait(timeouts.into_iter().flatten().min());
            // What was left in a control ring meanwhile is in no hurry, but is older than the call that woke us.
            ready.map(|ready| in_order(ready, self.busy_poll.used_control_rings(&self.sessions)))
        };
        self.doorbell.announce(WakeState::Awake);
        ready
    }

    fn handle_ready(&mut self, token: Token) {
        match token {
            Token::File(file) => {
                let user = self.fabric.client_of(file).and_then(|it| self.adapters.get(it));
                if let Some(session) = user.map(|adapter| adapter.session) {
                    self.serve_posted_by(session);
                }
                // A program's last packets must arrive before the hang-up that closing its file sends.
                self.read_taps();
                for client in self.adapters.clients() {
                    self.relay_from(client);
                }
                self.files.remove(file);
                self.fabric.close_file(self.clock.now(), file);
            }
            Token::Process(session) => self.end_dead_session(session),
            Token::ControlRing(session) => self.read_control_ring(session),
            Token::Session(session) => drop(self.read_session(session)),
            Token::NoticeSocket(client) => {
                if let Some(adapter) = self.adapters.get_mut(client) {
                    adapter.flush_notices(&self.poller);
                }
            }
            Token::Network | Token::Group(_) => {
                if let Some(network) = &mut self.network {
                    network.receive(token, self.clock, &mut self.fabric);
                }
                self.dispatch_outputs();
                self.adapters.wake_receivers();
            }
            Token::Gateway => {
                if let Some(gateway) = &mut self.gateway {
                    gateway.handle_ready(&self.fabric);
                }
            }
            Token::Listener => {
                if let Err(error) = self.sessions.accept(&self.poller, &mut self.store) {
                    self.report_trouble("admit a program", &error);
                }
            }
            Token::Doorbell => _ = self.doorbell.clear(),
            Token::Timer | Token::Interrupt => {}
        }
        self.dispatch_outputs();
    }
}

fn in_order(mut tokens: Vec<Token>, more: Vec<Token>) -> Vec<Token> {
    tokens.extend(more);
    tokens.sort_unstable();
    tokens
}
