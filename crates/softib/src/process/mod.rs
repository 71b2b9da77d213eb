//! All that one process holds on a fabric, behind one lock.
//!
//! Every buffer, request and connection lives here, and the public types only name them. So a future that is
//! dropped or forgotten can leak an entry, but never free something that the adapter still uses.

mod backend;
mod groups;
mod handshake;
mod listening;
mod lookups;
mod operations;
mod queues;
mod regions;
mod sessions;
mod settings;
mod shared;
mod shared_queues;
mod windows;
mod xrc;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::time::Duration;

use rustc_hash::FxHashMap;
use softib_cm::ib_cm;
use softib_core::device::{Device, DeviceId};
use softib_core::errno::Errno;
use softib_core::time::Instant;
use softib_fabric::fabric::{Reply, Request};
use softib_transport::{AsyncKind, Element, Notification, PdId, XrcDomainId};

pub use self::backend::{Backend, Notice};
use self::groups::Membership;
pub use self::handshake::Manner;
use self::listening::Listening;
pub use self::listening::{Asked, Offered, Purpose, Waiting};
use self::lookups::Lookup;
use self::operations::Operation;
pub use self::operations::{Destination, Local};
use self::queues::Queue;
pub use self::queues::{Received, Receives};
use self::regions::Regions;
pub use self::sessions::Phase;
use self::sessions::Session;
pub use self::settings::{MAX_HANDSHAKE_RETRIES, Settings};
use self::shared::Waiters;
pub use self::shared::{Owned, Shared, WeakShared, unpoisoned};
use self::windows::Window;
use crate::{Error, Result};

/// Names an entry of a [`Process`]. A connection or socket has the same ID as its queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id(u64);

pub struct Process {
    pub backend: Box<dyn Backend>,
    last_id: u64,
    domains: BTreeMap<DeviceId, PdId>,
    xrc_domains: BTreeMap<DeviceId, (XrcDomainId, Option<File>)>,
    regions: Regions,
    windows: FxHashMap<Id, Window>,
    queues: FxHashMap<Id, Queue>,
    operations: FxHashMap<Id, Operation>,
    sessions: FxHashMap<Id, Session>,
    listeners: FxHashMap<Id, Listening>,
    lookups: FxHashMap<Id, Lookup>,
    memberships: BTreeMap<Id, Membership>,
    owners: FxHashMap<ib_cm::Handle, Id>,
    sleepers: BTreeMap<Id, Instant>,
    alarms: BTreeSet<(Instant, Id)>,
    waiters: Waiters,
    pub has_failed: bool,
}

impl Process {
    fn new(backend: Box<dyn Backend>) -> Self {
        Self {
            backend,
            last_id: 0,
            domains: BTreeMap::new(),
            xrc_domains: BTreeMap::new(),
            regions: Regions::default(),
            windows: FxHashMap::default(),
            queues: FxHashMap::default(),
            operations: FxHashMap::default(),
            sessions: FxHashMap::default(),
            listeners: FxHashMap::default(),
            lookups: FxHashMap::default(),
            memberships: BTreeMap::new(),
            owners: FxHashMap::default(),
            sleepers: BTreeMap::new(),
            alarms: BTreeSet::new(),
            waiters: Waiters::default(),
            has_failed: false,
        }
    }

    fn next_id(&mut self) -> Id {
        self.last_id += 1;
        Id(self.last_id)
    }

    /// Lets go of whatever has this ID.
    fn remove(&mut self, id: Id) {
        self.abandon_operation(id);
        self.remove_listener(id);
        self.remove_lookup(id);
        // Every finished transfer comes here too, and must not pay for a search.
        if self.memberships.contains_key(&id) || self.queues.contains_key(&id) {
            self.leave(id);
        }
        // The queue pair must be silent before the peer hears that we have gone.
        self.remove_queue(id);
        self.remove_session(id);
        self.release_window(id);
        self.release_region(id);
        if let Some(time) = self.sleepers.remove(&id) {
            self.alarms.remove(&(time, id));
        }
    }

    pub fn handle(&mut self, notice: Notice) {
        match notice {
            Notice::Notification(Notification::Completion { context }) => self.collect(Id(context)),
            Notice::Notification(Notification::Async { kind, element, .. }) => {
                match (kind, element) {
                    (AsyncKind::CommunicationEstablished, Element::Qp(id)) => {
                        self.note_first_data(Id(id))
                    }
                    (AsyncKind::PathMigrated, Element::Qp(id)) => self.note_migration(Id(id)),
                    // The work on it has been flushed, and the process's other devices go on.
                    (_, Element::RemovedDevice)
                        if self
                            .backend
                            .with(|engine, _| engine.devices().any(|it| !it.removed)) => {}
                    (AsyncKind::DeviceFatal, _) => {
                        self.has_failed = true;
                        self.waiters.wake_all();
                    }
                    _ => {}
                }
            }
            Notice::Readable => self.read_indications(),
            Notice::Alarm => self.wake_sleepers(),
        }
    }

    fn read_indications(&mut self) {
        while let Ok(reply) = self.ask_cm(ib_cm::Request::NextIndication) {
            match reply {
                ib_cm::Reply::Indication(device, indication) => self.dispatch(device, indication),
                ib_cm::Reply::Path { context, path } => self.finish_path(Id(context), path),
                ib_cm::Reply::Joined { context, address } => self.finish_join(Id(context), address),
                _ => {}
            }
        }
    }

    fn dispatch(
        &mut self,
        device: DeviceId,
        ib_cm::Indication { id, kind, .. }: ib_cm::Indication,
    ) {
        let handle = ib_cm::Handle { device, id };
        if let Some(listener) = kind.listener() {
            return self.admit(ib_cm::Handle { device, id: listener }, handle, kind);
        }
        let Some(&owner) = self.owners.get(&handle) else { return };
        if let Some(session) = self.sessions.get(&owner) {
            if let Some(listener) = session.listener {
                self.waiters.wake(listener);
            }
            self.advance(owner, kind);
        } else {
            self.finish_lookup(owner, kind);
        }
        self.waiters.wake(owner);
    }

    fn ask_cm(&mut self, request: ib_cm::Request) -> Result<ib_cm::Reply> {
        let file = self.backend.cm_file();
        match self.backend.request(Request::Cm(file, request))? {
            Reply::Cm(reply) => Ok(reply),
            _ => Err(Errno::EPROTO.into()),
        }
    }

    fn create_handle(&mut self, owner: Id, device: DeviceId) -> Result<ib_cm::Handle> {
        let ib_cm::Reply::Created(handle) = self.ask_cm(ib_cm::Request::Create(device))? else {
            return Err(Errno::EPROTO.into());
        };
        self.owners.insert(handle, owner);
        Ok(handle)
    }

    /// It fails only when the fabric has ended, and has taken the ID with it.
    fn destroy_handle(&mut self, handle: ib_cm::Handle) {
        self.owners.remove(&handle);
        let _ = self.ask_cm(ib_cm::Request::Destroy(handle));
    }

    fn call(&mut self, handle: ib_cm::Handle, call: ib_cm::Call) -> Result<()> {
        self.ask_cm(ib_cm::Request::Call(handle, call)).map(drop)
    }

    fn describe(&mut self, handle: ib_cm::Handle) -> Result<ib_cm::Summary> {
        match self.ask_cm(ib_cm::Request::Describe(handle))? {
            ib_cm::Reply::Summary(summary) => Ok(*summary),
            _ => Err(Errno::EPROTO.into()),
        }
    }

    /// Looks at the device as it is now.
    pub fn inspect<R>(&mut self, device: DeviceId, look: impl FnOnce(&Device) -> R) -> R {
        self.backend.with(|engine, _| look(engine.device(device).expect("a node's own device")))
    }

    fn domain(&mut self, device: DeviceId) -> Result<PdId> {
        if self.has_failed {
            return Err(Error::DeviceFailed);
        }
        if let Some(&domain) = self.domains.get(&device) {
            return Ok(domain);
        }
        let domain = self.backend.with(|engine, _| engine.alloc_pd(device))?;
        self.domains.insert(device, domain);
        Ok(domain)
    }

    /// A number that differs from call to call, and is the same in each replay of a simulation.
    pub fn scramble(&mut self) -> u32 {
        use std::hash::BuildHasher;
        let unique = (self.next_id(), self.backend.now(), self.backend.cm_file());
        (rustc_hash::FxBuildHasher.hash_one(unique) >> 32) as u32
    }

    pub fn start_sleep(&mut self, id: Id, duration: Duration) {
        let time = self.backend.now() + duration;
        self.sleepers.insert(id, time);
        self.alarms.insert((time, id));
        self.wake_sleepers();
    }

    pub fn is_asleep(&self, id: Id) -> bool {
        self.sleepers.contains_key(&id)
    }

    fn wake_sleepers(&mut self) {
        let now = self.backend.now();
        for (_, id) in self.alarms.extract_if(..=(now, Id(u64::MAX)), |_| true) {
            self.sleepers.remove(&id);
            self.waiters.wake(id);
        }
        self.backend.set_alarm(self.alarms.first().map(|&(time, _)| time));
    }
}
