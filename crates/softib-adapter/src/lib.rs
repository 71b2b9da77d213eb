//! The adapter that each program plays for itself.
//!
//! One engine sits behind one lock. The program's own calls drive it, and a thread takes over when they stop.
//!
//! This crate is internal: any release may change it. The `softib` crate is the API to depend on.
#![forbid(unsafe_code)]

mod activity;
mod caller;
mod checked_calls;
mod checks;
mod cm_destroys;
mod fenced;
mod fingerprint;
mod leases;
mod link;
mod lock_free;
mod memory;
mod neighbors;
mod network;
mod notices;
mod path_cache;
mod placement;
mod poll_policy;
mod polling;
mod posting;
mod progress;
mod qpns;
mod relay;
mod reports;
mod resolver;
mod resume;
mod ring_windows;
mod schedule;
mod shards;
mod shared;
mod sites;
mod stalls;
mod state;
mod tap;
mod usage;
mod verbs;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::{env, fmt, io};

use softib_core::device::{Node, PortId};
use softib_core::errno::Errno;
use softib_core::id::FileId;
use softib_core::site::SiteId;
use softib_core::verb::Verb;
use softib_fabric::activity::{ThreadWait, Wait};
use softib_fabric::event::Event;
use softib_fabric::fabric::{FileKind, Reply, Request};
use softib_ipc::channel::Channel;
use softib_ipc::clock::Clock;
use softib_ipc::connection::{Control, unexpected};
use softib_ipc::directory::{FABRIC_VARIABLE, NODE_VARIABLE};
use softib_ipc::doorbell::Doorbell;
use softib_ipc::lock::Lock;
use softib_ipc::port_counters::PortCounters;
use softib_ipc::protocol::{Answer, Call, Peer, exactly};
use softib_os::pin::{Subscription, record_frees};
use softib_os::process::{Inheritable, random_seed};
use softib_os::sanitizer::Sanitizer;
use softib_os::sigio::kill_handle;
use softib_os::stack::{StackCache, Trace};
use softib_os::thread::uncancellable;
use softib_transport::{Completion, CqId, Engine, Notification};
use softib_wire::{Gid, Qpn};

use self::activity::{Waits, Watchdog};
use self::caller::FabricConnection;
use self::checks::SanitizerPoisoner;
pub use self::fingerprint::{count_fork, note_forked};
use self::link::TxState;
use self::lock_free::LockFreeState;
use self::neighbors::Neighbors;
use self::network::Listening;
use self::path_cache::PathCache;
use self::poll_policy::Batch;
pub use self::polling::Pause;
pub use self::posting::Posting;
use self::progress::Progress;
use self::qpns::Qpns;
use self::shared::{Shards, Shared};
use self::sites::Sites;
use self::state::{AdapterState, KeyHold};
use self::usage::SharedUsage;

/// This process's place on a fabric. It detaches when the last clone is dropped.
#[derive(Clone)]
pub struct Adapter {
    shared: Arc<Shared>,
    _attachment: Arc<Attachment>,
}

/// Stops the progress thread on drop. The thread holds the last reference to the rest.
struct Attachment(Arc<LockFreeState>);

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
        let adapter = Self::attach_beside(directory, node, None)?;
        adapter.shared.shards.all[0].get_or_init(|| Arc::downgrade(&adapter.shared));
        Ok(adapter)
    }

    /// With the process's `first` adapter, the new one is a further shard.
    fn attach_beside(
        directory: &Path,
        node: Option<&str>,
        first: Option<&Self>,
    ) -> io::Result<Self> {
        let shards = first.map_or_else(Arc::<Shards>::default, |it| Arc::clone(&it.shared.shards));
        let first = first.map(|it| &*it.shared.lock_free);
        let mut control = Control::connect(directory)?;
        let (doorbell, [page, event]) = Doorbell::create()?;
        let (counters, counters_file) = PortCounters::create()?;
        let (notice_socket, notice_sender) = UnixStream::pair()?;
        let call = Call::Attach {
            node: node.map(str::to_owned),
            label: process_label(),
            fingerprint: fingerprint::of_this_process(),
            beside: first.map(|it| it.identity),
        };
        let descriptors = vec![page, event, counters_file, notice_sender.into(), kill_handle()?];
        let (client, node, clock, routine_events) = match control.call(&call, descriptors)?.0 {
            Answer::Attached { client, node, clock, routine_events, process } => {
                leases::admit_descendants_of(process);
                (client, node, clock, routine_events)
            }
            other => return Err(unexpected(&other)),
        };

        let watched_notice_socket = OwnedFd::from(notice_socket.try_clone()?);
        let sockets = [control.as_fd(), notice_socket.as_fd(), watched_notice_socket.as_fd()]
            .map(Inheritable::new);
        let caller = FabricConnection::new(control);
        let lock_free = Arc::new(LockFreeState {
            identity: Peer::Adapter(client),
            caller: caller.clone(),
            clock,
            doorbell,
            polls: AtomicU64::new(0),
            is_yielding: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            has_failing_data_verbs: AtomicBool::new(false),
            has_posted_accept: AtomicBool::new(false),
            checked_calls: Lock::new(Default::default()),
            sites: first
                .map_or_else(|| Arc::new(Sites::new(caller.clone())), |it| Arc::clone(&it.sites)),
            waits: Waits::new(first.map(|it| &it.waits)),
        });
        let (to_fabric, from_fabric) = relay::open(&caller)?;
        let mut state = AdapterState {
            engine: Engine::new(node.devices.clone(), random_seed()?)
                .sharing_limits(SharedUsage::open(caller.clone())?),
            key_hold: KeyHold::Sole,
            memory: memory::Memory::default(),
            tx: TxState::new(PathCache::new(caller, to_fabric), counters),
            rx_rings: Vec::new(),
            unused_relay: Some(from_fabric),
            listening: None,
            lock_free: Arc::clone(&lock_free),
            notice_socket: Channel::new(notice_socket),
            notice_seq_seen: 0,
            has_fabric: true,
            listeners: Vec::new(),
            routine_events,
            poll_policy: poll_policy::PollPolicy::default(),
            leases: leases::GrantedLeases::new(),
            owes_answers: false,
            is_held_up: false,
            epoch: 0,
            stall_timer: stalls::StallTimer::default(),
            _page_changes: Subscription::new(Arc::clone(&lock_free) as _),
            stacks: StackCache::default(),
            watchdog: Watchdog::default(),
            last_summary: None,
            checks: state::CheckState::default(),
        };
        record_frees(true);
        if let Some(sanitizer) = Sanitizer::find() {
            state.engine.set_poisoner(Box::new(SanitizerPoisoner(sanitizer)));
            state.memory.may_be_poisoned = true;
        }
        state.checkpoint();
        // valgrind would not see the fabric write, and would call the bytes uninitialised.
        if !softib_os::symbol::is_under_valgrind() {
            lock_free.doorbell.takeover_words().publish_logs(state.engine.log_addresses());
        }
        state.step(clock.now(), Batch::All);

        let watched_socket = state.listening.as_ref().map(Listening::socket).transpose()?;
        let attachment = Arc::new(Attachment(Arc::clone(&lock_free)));
        let shared = Arc::new(Shared {
            state: Lock::biased(state),
            lock_free,
            resolver: Lock::new(()),
            qpns: Lock::new(Qpns::default()),
            neighbors: Lock::new(Neighbors::default()),
            node,
            sockets,
            shards,
        });
        let progress = Progress::new(Arc::clone(&shared), watched_notice_socket, watched_socket);
        softib_os::thread::spawn_sigblocked("softib", || progress.run())?;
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
        self.shared.lock_free.clock
    }

    pub fn request(&self, request: Request) -> Result<Reply, Errno> {
        self.watch_for_cm_destroy(&request);
        let site = self.site();
        if request.listens() {
            let delay = self.shared.lock().delay_of_listen(site);
            delay.inspect(|&delay| uncancellable(|| std::thread::sleep(delay)));
        }
        Ok(self.shared.lock_free.caller.calling_from(site).request(request)?)
    }

    /// Makes a request without waiting for its answer.
    pub fn tell(&self, request: Request) {
        self.watch_for_cm_destroy(&request);
        let site = self.site_for(&request);
        // If the fabric has ended, nobody is left to tell.
        let _ = self.shared.lock_free.caller.calling_from(site).tell(request);
    }

    /// Makes a request without waiting, though no call that any process makes later overtakes it.
    pub fn post(&self, request: Request) -> Result<(), Errno> {
        self.watch_for_cm_destroy(&request);
        let (lock_free, site) = (&self.shared.lock_free, self.site_for(&request));
        let must_precede_data = request.accepts_connection();
        let mut control = lock_free.caller.calling_from(site);
        lock_free.has_posted_accept.fetch_or(must_precede_data, Relaxed);
        Ok(control.post(request)?)
    }

    /// Due before a send. Data travels apart from a REP or an RTU, and must not overtake it.
    #[inline(always)]
    pub fn await_posted_accept(&self) {
        if self.shared.lock_free.has_posted_accept.load(Relaxed) {
            self.await_posted();
        }
    }

    #[cold]
    #[inline(never)]
    fn await_posted(&self) {
        let lock_free = &self.shared.lock_free;
        let mut control = lock_free.caller.lock();
        // If the fabric has ended, the send fails by itself.
        let _ = control.call(&Call::Flush, Vec::new());
        lock_free.has_posted_accept.store(false, Relaxed);
    }

    fn site_for(&self, request: &Request) -> SiteId {
        // A summary has its sites in it.
        let is_summary = matches!(request, Request::QueuePair(_, Some(_)));
        if is_summary || request.is_bookkeeping() { SiteId::UNKNOWN } else { self.site() }
    }

    /// Where the program made the call that this thread is in.
    pub fn site(&self) -> SiteId {
        self.shared.lock_free.sites.here()
    }

    /// The same, for a stack that was taken earlier, where it was not safe to allocate or lock.
    pub fn site_of(&self, trace: &Trace) -> SiteId {
        self.shared.lock_free.sites.number(trace)
    }

    /// Says that this thread is about to sleep, and returns its number for [`Self::end_wait`].
    pub fn begin_wait(&self, wait: Wait) -> u32 {
        self.flush();
        let (lock_free, thread) = (&self.shared.lock_free, activity::this_thread());
        lock_free.waits.begin(ThreadWait { thread, wait, site: self.site() });
        for shard in self.shared.shards.iter() {
            shard.lock_free.waits.watch(&shard.lock_free.doorbell);
        }
        thread
    }

    /// After this request, librdmacm may wait for events to be acknowledged.
    fn watch_for_cm_destroy(&self, request: &Request) {
        let lock_free = &self.shared.lock_free;
        if request.destroys_cm_id() && lock_free.sites.are_taken.load(Relaxed) {
            lock_free.waits.cm_destroys.lock().note(activity::this_thread());
            lock_free.waits.watch(&lock_free.doorbell);
        }
    }

    pub fn end_wait(&self, thread: u32) {
        let lock_free = &self.shared.lock_free;
        lock_free.waits.end(thread);
        lock_free.waits.watch(&lock_free.doorbell);
    }

    /// Changes when the fabric has a notice for this process, which voids what rdma_cm has prefetched.
    pub fn notice_seq(&self) -> u64 {
        self.shared.lock_free.doorbell.notice_seq()
    }

    /// See [`Doorbell::mask_events`].
    pub fn mask_events(&self, file: FileId) {
        self.shared.lock_free.doorbell.mask_events(file);
    }

    pub fn report(&self, event: impl Into<Event>) {
        self.tell(Request::Report(event.into()));
    }

    /// Whether a fault rule names a verb that posts or polls. Until one does, those verbs need not be checked.
    #[inline(always)]
    pub fn has_failing_data_verbs(&self) -> bool {
        self.shared.lock_free.has_failing_data_verbs.load(Relaxed)
    }

    /// Fails if a fault rule says that this call of `verb` must.
    pub fn check_verb(&self, verb: Verb) -> Result<(), Errno> {
        let lock_free = &self.shared.lock_free;
        if !lock_free.checked_calls.lock().verbs.contains(&verb) {
            return Ok(());
        }
        let call = (verb, self.site());
        let asked_under = match &*lock_free.checked_calls.lock() {
            checked if checked.exempt.contains(&call) => return Ok(()),
            checked => checked.call_rules,
        };
        let reply = lock_free.caller.calling_from(call.1).request(Request::CheckVerb(verb))?;
        let mut checked = lock_free.checked_calls.lock();
        if reply == Reply::Exempt && checked.call_rules == asked_under {
            checked.exempt.insert(call);
        }
        Ok(())
    }

    /// Opens a device file: the reading end of a pipe, readable exactly while the file has something to read.
    /// Its ID is the pipe's inode. The fabric closes the file when the last descriptor is closed.
    pub fn open_file(&self, kind: FileKind) -> Result<(OwnedFd, FileId), Errno> {
        match self.shared.lock_free.caller.call(&Call::Open(kind), Vec::new())? {
            (Answer::Opened(file), descriptors) => {
                Ok(exactly(descriptors).map(|[descriptor]| (descriptor, file))?)
            }
            (other, _) => Err(unexpected(&other).into()),
        }
    }

    /// For the verbs that post. Unlike [`Self::with`], it leaves arrived packets to the next poll.
    #[inline(always)]
    pub fn posting(&self) -> Posting<'_> {
        Posting::new(&self.shared)
    }

    /// Takes packets in, and hands up to `most` of a queue's completions to `take`, each with its index.
    #[inline(always)]
    pub fn poll(&self, cq: CqId, most: usize, take: impl FnMut(usize, Completion)) -> usize {
        self.poll_with(Pause::Nap, cq, most, take)
    }

    /// The same, with the longest `pause` that an idle poller may make.
    #[inline(always)]
    pub fn poll_with(
        &self,
        pause: Pause,
        cq: CqId,
        most: usize,
        mut take: impl FnMut(usize, Completion),
    ) -> usize {
        let mut state = self.shared.lock();
        if state.is_holding() {
            state.end_own_hold();
        }
        // Yielding comes first. Otherwise "empty" would be a time slice old when the program sees it,
        // and the peer's disconnect could overtake the completions that came meanwhile.
        if state.count_poll() && pause != Pause::None {
            polling::give_way(&self.shared, &mut state, pause, cq);
        }
        let is_stocked = state.engine.completions_waiting(cq) >= most.max(1);
        if state.poll_policy.should_look(is_stocked)
            && (state.listening.as_mut().is_some_and(Listening::count_poll)
                || state.has_arrivals()
                || state.engine.has_transmit())
        {
            state.step_while_polling();
        }
        self.shared.send_held_acknowledgements(&mut state);
        let mut found = 0;
        while found < most
            && let Some(completion) = state.engine.poll_cq(cq)
        {
            take(found, completion);
            found += 1;
        }
        if found == 0 {
            state.tx.burst = 0;
        } else {
            state.poll_policy.fruitful = true;
            if state.tx.has_relayed_unreliably {
                state.wait_for_relay();
            }
        }
        found
    }

    /// Adds a listener for completion and asynchronous events. It runs under the lock, on any thread.
    pub fn on_notification(&self, listener: impl FnMut(Notification) + Send + 'static) {
        self.shared.lock().listeners.push(Box::new(listener));
    }

    /// Whether this thread is in the middle of a call, and so was interrupted by whatever asks: a signal handler, or
    /// the program's allocator. Another call would wait for ever.
    pub fn is_in_use_here(&self) -> bool {
        let is_held = |it: &Shared| {
            it.state.is_held() || it.resolver.is_held() || it.lock_free.caller.is_held()
        };
        is_held(&self.shared)
            || self.shared.others().any(|it| is_held(&it))
            || self.shared.shards.is_held()
    }

    /// Fails if nobody would answer this RoCE port's ARP or neighbor discovery for `gid`.
    pub fn find_neighbor(&self, port: PortId, gid: Gid) -> Result<(), Errno> {
        let ask = || self.request(Request::FindNeighbor { port, gid }).map(drop);
        self.shared.neighbors.lock().find(port, gid, ask)
    }

    pub fn allocate_qpn(&self) -> Result<Qpn, Errno> {
        self.shared.qpns.lock().allocate(|| match self.request(Request::ReserveQpns)? {
            Reply::Qpns(first) => Ok(first),
            _ => Err(Errno::EPROTO),
        })
    }

    pub fn release_qpn(&self, qpn: Qpn) {
        self.shared.qpns.lock().release(qpn);
    }

    /// Whether the program has closed our descriptors, as some daemons do. It must then be halted and abandoned.
    pub fn has_lost_descriptors(&self) -> bool {
        !self.shared.sockets.iter().all(Inheritable::is_intact)
    }

    /// Stops the progress thread without using a descriptor. It touches no memory of the program's after this.
    pub fn halt(&self) {
        for shard in self.shared.shards.iter() {
            shard.lock_free.closed.store(true, Relaxed);
            shard.state.lock().revoke_leases();
        }
    }

    /// In a forked child, lets go of the parent's sockets without taking a lock. The child has neither the thread
    /// nor the shared memory, so it must not use the adapter again. Nothing of it is ever dropped.
    pub fn abandon(&self) {
        for shard in self.shared.shards.iter() {
            shard.sockets.iter().for_each(Inheritable::release);
        }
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
