//! Further adapters for one process, so that threads with queues of their own share no lock.
//!
//! To the fabric and to peers each shard is a client like any other. docs/architecture.md has the design.

use std::io;
use std::path::Path;
use std::sync::Arc;

use softib_os::Region;
use softib_transport::{Element, MemoryId, Notification};

use crate::Adapter;
use crate::state::KeyHold;

impl Adapter {
    /// Whether new queue pairs may go on another shard. Schedules and the strict checks judge a process's queues together.
    pub fn may_use_shards(&self) -> bool {
        let state = self.shared.lock();
        let is_watched = state.engine.has_schedule() || state.engine.inspects_all();
        !is_watched && state.tx.outbox.is_none() && !state.engine.has_windows() && state.has_fabric
    }

    /// Adds a shard to the first adapter of a process. It has the same domains and regions, but its own queues.
    pub fn add_shard(&self, directory: &Path, listener: fn(Notification)) -> io::Result<Self> {
        let shards = &self.shared.shards;
        let _members = shards.members.lock();
        let free = shards.all.iter().find(|it| it.get().is_none());
        let free = free.ok_or(io::ErrorKind::QuotaExceeded)?;
        let shard = Self::attach_beside(directory, self.shared.node.name.as_deref(), Some(self))?;
        // The first shard tells what concerns the whole device.
        shard.on_notification(move |notification| match notification {
            Notification::Async {
                element: Element::Qp(_) | Element::Cq(_) | Element::Srq(_),
                ..
            }
            | Notification::Completion { .. } => listener(notification),
            Notification::Async { .. } => {}
        });

        let mut first = self.shared.lock();
        let (memory, domains) = (first.memory.share(), first.engine.share_domains());
        let [_, key_log] = first.engine.log_addresses();
        drop(first);
        let mut state = shard.shared.lock();
        state.memory = memory.ok_or(io::ErrorKind::QuotaExceeded)?;
        state.engine.join_domains(domains);
        let [queue_log, _] = state.engine.log_addresses();
        state.lock_free.doorbell.takeover_words().publish_logs([queue_log, key_log]);
        state.key_hold = KeyHold::None;
        free.get_or_init(|| Arc::downgrade(&shard.shared));
        drop(state);
        self.shared.lock_free.sites.tell_also(shard.shared.lock_free.caller.clone());
        Ok(shard)
    }

    pub fn add_memory(&self, mut region: Region) -> MemoryId {
        let _members = self.shared.shards.members.lock();
        let shares: Vec<_> = self.shared.others().map(|other| (other, region.share())).collect();
        let mut state = self.shared.lock();
        self.shared.hold_keys(&mut state, KeyHold::Sole);
        let location = region.lend_for_good();
        let memory = state.memory.add(region);
        state.engine.locate_memory(memory, location);
        drop(state);
        for (other, share) in shares {
            other.state.lock().memory.replace(memory, share);
        }
        memory
    }

    /// The engine must no longer have a registration of it.
    pub fn remove_memory(&self, memory: MemoryId) -> Option<Region> {
        let _members = self.shared.shards.members.lock();
        for other in self.shared.others() {
            other.state.lock().memory.replace(memory, None);
        }
        self.shared.state.lock().memory.remove(memory)
    }
}
