//! What this process knows of its rdma_cm IDs, and so need not wait for the fabric to say.

use std::collections::BTreeMap;

use softib_cm::rdma_cm::{Handle, Prefetch, Promise, Reply, Request};
use softib_core::id::FileId;
use softib_ipc::lock::Lock;
use softib_wire::cm::PortSpace;

/// A node reuses its lowest handles, so what closed files leave here is soon replaced.
#[derive(Default)]
pub struct IdCache(Lock<BTreeMap<Handle, (Source, CachedId)>>);

/// The file that an entry came through, and the adapter's count of notices before it did. It holds while both are the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Source {
    pub file: FileId,
    pub notice_seq: u64,
}

pub enum CachedId {
    /// It is new, and certain to find an ephemeral port.
    Unbound(PortSpace),
    Prefetched(Box<Prefetch>),
    Promised(Promise),
}

impl CachedId {
    pub fn promise(&self) -> Option<Promise> {
        match self {
            Self::Unbound(_) => None,
            Self::Prefetched(prefetch) => prefetch.promise,
            Self::Promised(promise) => Some(*promise),
        }
    }
}

impl IdCache {
    pub fn answer(&self, source: Source, request: &Request) -> Option<Reply> {
        match self.0.lock().get(&request.id()?)? {
            (known, CachedId::Prefetched(prefetch)) if *known == source => prefetch.answer(request),
            _ => None,
        }
    }

    pub fn promises(&self, source: Source, request: &Request) -> bool {
        let ids = self.0.lock();
        let cached = request.id().and_then(|id| ids.get(&id)).filter(|(known, _)| *known == source);
        cached.and_then(|(_, cached)| cached.promise()?.reply(request)).is_some()
    }

    /// Forgets the ID that `request` changes, and returns what held for it.
    pub fn remove(&self, source: Source, request: &Request) -> Option<CachedId> {
        let (known, cached) = self.0.lock().remove(&request.changed_id()?)?;
        (known == source).then_some(cached)
    }

    pub fn insert(&self, source: Source, id: Handle, cached: CachedId) {
        self.0.lock().insert(id, (source, cached));
    }
}
