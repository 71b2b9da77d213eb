//! The adapter that each program plays for itself.
//!
//! One engine sits behind one lock. The program's own calls drive it, and a thread takes over when they stop.

mod direct;
mod link;
mod lock;
mod machine;
mod mail;
mod memory;
mod network;
mod pace;
mod progress;
mod qpns;
mod ways;

use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::{env, fmt, io};

use softib_os::channel::Channel;
use softib_os::doorbell::Doorbell;
use softib_os::process::{Inheritable, random_seed};
use softib_os::{MemoryChange, Region};
use softib_proto::device::Node;
use softib_proto::errno::Errno;
use softib_proto::event::Event;
use softib_proto::fabric::{FileId, FileKind, Reply, Request};
use softib_proto::time::Instant;
use softib_proto::transport::{Engine, MemoryId, Notification};
use softib_wire::Qpn;

use self::link::Outlet;
use self::lock::{Fair, Held, unpoisoned};
use self::machine::{Batch, Machine};
use self::progress::Progress;
use self::qpns::Qpns;
use self::ways::Ways;
use crate::clock::Clock;
use crate::connection::{Control, unexpected};
use crate::directory::{FABRIC_VARIABLE, NODE_VARIABLE};
use crate::protocol::{Answer, Call, Peer, exactly};
use crate::tally::Tally;

/// This process's place on a fabric. It detaches when the last clone is dropped.
#[derive(Clone)]
pub struct Adapter {
    shared: Arc<Shared>,
    _attachment: Arc<Attachment>,
}

struct Shared {
    machine: Fair<Machine>,
    signs: Arc<Signs>,
    qpns: Mutex<Qpns>,
    /// As it was on attaching. The engine has the devices as they are now.
    node: Node,
    sockets: [Inheritable; 3],
}

/// What can be used without the machine's lock.
struct Signs {
    identity: Peer,
    caller: Caller,
    clock: Clock,
    doorbell: Doorbell,
    polls: AtomicU64,
    closed: AtomicBool,
    has_failing_verbs: AtomicBool,
    failing_verbs: Mutex<Vec<String>>,
}

/// Stops the progress thread on drop. The thread holds the last reference to the rest.
struct Attachment(Arc<Signs>);

impl Drop for Attachment {
    fn drop(&mut self) {
        self.0.closed.store(true, Relaxed);
        self.0.doorbell.ring();
    }
}

impl Adapter {
    /// Joins the fabric of the enclosing `softib run`, on its node. Outside one, fails with `NotFound`.
    pub fn from_environment() -> io::Result<Self> {
        let outside = || {
            io::Error::new(
                io::ErrorKind::NotFound,
                "this program is not running under `softib run`",
            )
        };
        let directory = env::var_os(FABRIC_VARIABLE).ok_or_else(outside)?;
        Self::attach(directory.as_ref(), env::var(NODE_VARIABLE).ok().as_deref())
    }

    /// Joins the fabric in `directory`, on the node with this name or else on the first.
    pub fn attach(directory: &Path, node: Option<&str>) -> io::Result<Self> {
        let mut control = Control::connect(directory)?;
        let (doorbell, [page, event]) = Doorbell::create()?;
        let (tally, tally_file) = Tally::create()?;
        let (mailbox, mail_sender) = UnixStream::pair()?;
        let call = Call::Attach { node: node.map(str::to_owned), label: process_label() };
        let (client, node, clock, routine_events) =
            match control.call(&call, vec![page, event, tally_file, mail_sender.into()])?.0 {
                Answer::Attached { client, node, clock, routine_events, ancestor } => {
                    ancestor.into_iter().for_each(direct::admit_descendants_of);
                    (client, node, clock, routine_events)
                }
                other => return Err(unexpected(&other)),
            };

        let watched_mailbox = OwnedFd::from(mailbox.try_clone()?);
        let sockets =
            [control.as_fd(), mailbox.as_fd(), watched_mailbox.as_fd()].map(Inheritable::new);
        let caller = Caller(Arc::new(Fair::new(control)));
        let signs = Arc::new(Signs {
            identity: Peer::Adapter(client),
            caller: caller.clone(),
            clock,
            doorbell,
            polls: AtomicU64::new(0),
            closed: AtomicBool::new(false),
            has_failing_verbs: AtomicBool::new(false),
            failing_verbs: Mutex::default(),
        });
        let mut machine = Machine {
            engine: Engine::new(node.devices.clone(), random_seed()?),
            memory: memory::Memory::default(),
            outlet: Outlet::new(Ways::new(caller), tally),
            receivers: Vec::new(),
            listening: None,
            signs: Arc::clone(&signs),
            mailbox: Channel::new(mailbox),
            mail_seen: 0,
            has_fabric: true,
            listeners: Vec::new(),
            routine_events,
            pace: pace::Pace::default(),
            permits: direct::Permits::default(),
            unsettled: false,
        };
        machine.step(clock.now(), Batch::All);

        let watched_socket =
            machine.listening.as_ref().map(network::Listening::socket).transpose()?;
        let attachment = Arc::new(Attachment(Arc::clone(&signs)));
        let shared = Arc::new(Shared {
            machine: Fair::new(machine),
            signs,
            qpns: Mutex::default(),
            node,
            sockets,
        });
        let progress = Progress::new(Arc::clone(&shared), watched_mailbox, watched_socket);
        softib_os::signal::spawn_deaf("softib", || progress.run())?;
        Ok(Self { shared, _attachment: attachment })
    }

    /// The node and its devices, as they are now.
    pub fn node(&self) -> Node {
        let Node { id, name, .. } = &self.shared.node;
        Node {
            id: *id,
            name: name.clone(),
            devices: self.with(|engine, _| engine.devices().cloned().collect()),
        }
    }

    pub fn clock(&self) -> Clock {
        self.shared.signs.clock
    }

    pub fn request(&self, request: Request) -> Result<Reply, Errno> {
        Ok(self.shared.signs.caller.lock().request(request)?)
    }

    /// Makes a request without waiting for its answer.
    pub fn tell(&self, request: Request) {
        self.shared.signs.caller.tell(request);
    }

    pub fn report(&self, event: impl Into<Event>) {
        self.tell(Request::Report(event.into()));
    }

    /// Fails if a fault rule says that this call of `verb` must.
    #[inline]
    pub fn check_verb(&self, verb: &str) -> Result<(), Errno> {
        let signs = &self.shared.signs;
        if signs.has_failing_verbs.load(Relaxed)
            && unpoisoned(signs.failing_verbs.lock()).iter().any(|name| name == verb)
        {
            self.request(Request::CheckVerb(verb.to_owned()))?;
        }
        Ok(())
    }

    /// Opens a device file: the reading end of a pipe, readable exactly while the file has something to read.
    /// Its ID is the pipe's inode. The fabric closes the file when the last descriptor is closed.
    pub fn open_file(&self, kind: FileKind) -> Result<(OwnedFd, FileId), Errno> {
        match self.shared.signs.caller.call(&Call::Open(kind), Vec::new())? {
            (Answer::Opened(file), descriptors) => {
                Ok(exactly(descriptors).map(|[descriptor]| (descriptor, file))?)
            }
            (other, _) => Err(unexpected(&other).into()),
        }
    }

    /// Runs `verb` after every packet that has arrived, and sends what follows from it.
    pub fn with<R>(&self, verb: impl FnOnce(&mut Engine, Instant) -> R) -> R {
        self.run(true, verb)
    }

    /// Like [`Self::with`], but leaves arrived packets to the next poll.
    #[inline]
    pub fn post<R>(&self, verb: impl FnOnce(&mut Engine, Instant) -> R) -> R {
        self.run(false, verb)
    }

    #[inline]
    fn run<R>(&self, catch_up: bool, verb: impl FnOnce(&mut Engine, Instant) -> R) -> R {
        let mut machine = self.shared.lock();
        let now = machine.now();
        if catch_up || machine.has_mail() {
            machine.step(now, Batch::All);
        }
        let result = verb(&mut machine.engine, now);
        machine.pace.calls += 1;
        machine.pace.fruitful = true;
        machine.send_out(now);
        machine.hand_over(now);
        result
    }

    /// Takes packets in, then lets `harvest` poll completion queues and say how many entries it found.
    #[inline]
    pub fn poll(&self, harvest: impl FnOnce(&mut Engine) -> usize) -> usize {
        let mut machine = self.shared.lock();
        // Yielding comes first. Otherwise "empty" would be a time slice old when the program sees it,
        // and the peer's disconnect could overtake the completions that came meanwhile.
        if machine.count_poll() {
            drop(machine);
            rustix::thread::sched_yield();
            machine = self.shared.lock();
        }
        if !machine.pace.is_gathering()
            && (machine.is_network_due() || machine.has_arrivals() || machine.engine.has_transmit())
        {
            let now = machine.now();
            let sent = machine.outlet.sent;
            machine.pace.moved = machine.step(now, Batch::Some) as u64 + machine.outlet.sent - sent;
            machine.pace.fruitful |= machine.pace.moved != 0;
            machine.hand_over(now);
        }
        let found = harvest(&mut machine.engine);
        if found == 0 {
            machine.outlet.burst = 0;
        } else {
            machine.pace.fruitful = true;
        }
        found
    }

    /// Adds a listener for completion and asynchronous events. It runs under the lock, on any thread.
    pub fn on_notification(&self, listener: impl FnMut(Notification) + Send + 'static) {
        self.shared.lock().listeners.push(Box::new(listener));
    }

    pub fn add_memory(&self, region: Region) -> MemoryId {
        self.shared.lock().memory.add(region)
    }

    /// The engine must no longer have a registration of it.
    pub fn remove_memory(&self, memory: MemoryId) {
        self.shared.lock().memory.remove(memory);
    }

    /// Must precede the change. Does nothing when we are the cause ourselves, through the program's allocator.
    pub fn memory_changed(&self, pages: Range<usize>, change: MemoryChange) {
        if !lock::is_held() {
            let mut machine = self.shared.lock();
            if machine.memory.note_change(&pages, change) {
                machine.withdraw_permits();
            }
        }
    }

    pub fn allocate_qpn(&self) -> Result<Qpn, Errno> {
        unpoisoned(self.shared.qpns.lock()).allocate(|| {
            match self.request(Request::ReserveQpns)? {
                Reply::Qpns(first) => Ok(first),
                _ => Err(Errno::EPROTO),
            }
        })
    }

    pub fn release_qpn(&self, qpn: Qpn) {
        unpoisoned(self.shared.qpns.lock()).release(qpn);
    }

    /// In a forked child, lets go of the parent's sockets without taking a lock. The child has neither the thread
    /// nor the shared memory, so it must not use the adapter again. Nothing of it is ever dropped.
    pub fn abandon(&self) {
        self.shared.sockets.iter().for_each(Inheritable::release);
        std::mem::forget(self.clone());
    }
}

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Adapter").field("node", &self.shared.node.name).finish_non_exhaustive()
    }
}

/// Such as `rping[4711]`.
fn process_label() -> String {
    let program = env::current_exe().unwrap_or_default();
    format!("{}[{}]", program.file_name().unwrap_or_default().display(), std::process::id())
}

/// The connection to the fabric, shared by all threads. Its lock is taken after the machine's, never before.
#[derive(Debug, Clone)]
struct Caller(Arc<Fair<Control>>);

impl Caller {
    fn lock(&self) -> Held<'_, Control> {
        self.0.lock()
    }

    fn call(&self, call: &Call, descriptors: Vec<OwnedFd>) -> io::Result<(Answer, Vec<OwnedFd>)> {
        self.lock().call(call, descriptors)
    }

    /// If the fabric has ended, nobody is left to tell.
    fn tell(&self, request: Request) {
        let _ = self.lock().tell(request);
    }
}

impl Shared {
    #[inline]
    fn lock(&self) -> Held<'_, Machine> {
        self.machine.lock()
    }
}
