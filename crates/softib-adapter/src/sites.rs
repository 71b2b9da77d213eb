//! Numbers the program's call stacks, and tells the fabric of each new one.

use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use softib_core::site::{Module, SiteId, Stack};
use softib_fabric::fabric::Request;
use softib_ipc::lock::Lock;
use softib_os::modules;
use softib_os::stack::{StackCache, Trace};
use softib_os::thread::uncancellable;

use crate::caller::FabricConnection;

/// Its locks are taken after the adapter's, in the order of its fields, and before the caller's.
pub(crate) struct Sites {
    /// For the calls that do not take the adapter's lock. Those that do have a cache behind it.
    cache: Lock<StackCache<SiteId>>,
    ids: Lock<FxHashMap<Box<[usize]>, SiteId>>,
    /// That of each shard.
    callers: Lock<Vec<FabricConnection>>,
    pub are_taken: AtomicBool,
}

impl Sites {
    pub fn new(caller: FabricConnection) -> Self {
        let (cache, ids) = (Lock::new(StackCache::default()), Lock::new(FxHashMap::default()));
        Self { cache, ids, callers: Lock::new(vec![caller]), are_taken: AtomicBool::new(true) }
    }

    /// Makes the numbers mean the same on a new shard's connection.
    pub fn tell_also(&self, caller: FabricConnection) {
        let ids = self.ids.lock();
        let mut known: Vec<_> = ids.iter().collect();
        known.sort_unstable_by_key(|(_, id)| id.0);
        for (addresses, _) in known {
            caller.tell(Request::DefineSite(locate(addresses)));
        }
        self.callers.lock().push(caller);
    }

    pub fn here(&self) -> SiteId {
        if !self.are_taken.load(Relaxed) {
            return SiteId::UNKNOWN;
        }
        self.cache.lock().lookup(|trace| self.number(trace))
    }

    pub fn number(&self, trace: &Trace) -> SiteId {
        let (mut ids, addresses) = (self.ids.lock(), trace.addresses());
        if let Some(&id) = ids.get(addresses) {
            return id;
        }
        if addresses.is_empty() || ids.len() == SiteId::MOST {
            return SiteId::UNKNOWN;
        }
        let id = SiteId(ids.len() as u32 + 1);
        ids.insert(addresses.into(), id);
        uncancellable(|| {
            let stack = locate(addresses);
            for caller in self.callers.lock().iter() {
                caller.tell(Request::DefineSite(stack.clone()));
            }
        });
        id
    }
}

/// Turns addresses into offsets in files, while those are still loaded.
fn locate(return_addresses: &[usize]) -> Stack {
    let addresses: Vec<_> = return_addresses.iter().map(|address| address - 1).collect();
    let loaded = modules::holding(&addresses);
    let frame = |address: &usize| match loaded.iter().position(|it| it.span.contains(address)) {
        Some(index) => (index as u8, address.wrapping_sub(loaded[index].bias) as u64),
        None => (loaded.len() as u8, *address as u64),
    };
    let frames = addresses.iter().map(frame).collect();
    let module = |modules::Loaded { path, build_id, .. }| Module {
        path: path.into_os_string().into_vec(),
        build_id,
    };
    Stack { modules: loaded.into_iter().map(module).collect(), frames }
}
