//! What the program's threads and the progress thread share.

use std::sync::{Arc, OnceLock, Weak};

use softib_core::device::Node;
use softib_ipc::lock::{Guard, Lock};
use softib_os::pin::MOST_SHARES;
use softib_os::process::Inheritable;

use crate::lock_free::LockFreeState;
use crate::neighbors::Neighbors;
use crate::qpns::Qpns;
use crate::state::{AdapterState, KeyHold};

pub(crate) struct Shared {
    pub state: Lock<AdapterState>,
    pub lock_free: Arc<LockFreeState>,
    /// Held by the one thread that asks the fabric for paths. It is taken before the state.
    pub resolver: Lock<()>,
    pub qpns: Lock<Qpns>,
    pub neighbors: Lock<Neighbors>,
    /// As it was on attaching. The engine has the devices as they are now.
    pub node: Node,
    /// The one for calls, the notice socket, and the progress thread's copy of that.
    pub sockets: [Inheritable; 3],
    pub shards: Arc<Shards>,
}

/// The adapters of one process, which share its keys. There is one until threads use queues of their own.
#[derive(Default)]
pub(crate) struct Shards {
    /// In the order of their making.
    pub all: [OnceLock<Weak<Shared>>; MOST_SHARES],
    /// Held while a shard is added, or memory is added to all. It is taken before any other lock.
    pub members: Lock<()>,
    /// Held while the keys move. It is taken before any shard's state, of which one is held at a time.
    transfer: Lock<()>,
}

impl Shards {
    pub fn iter(&self) -> impl Iterator<Item = Arc<Shared>> {
        self.all.iter().map_while(OnceLock::get).filter_map(Weak::upgrade)
    }

    pub fn is_held(&self) -> bool {
        self.members.is_held() || self.transfer.is_held()
    }
}

impl Shared {
    /// The state, with the keys to read.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, AdapterState> {
        // Lending the guard to `hold_keys` would put it in memory, and returning it from there stalls a small message.
        loop {
            let state = self.state.lock();
            if state.key_hold >= KeyHold::Shared {
                return state;
            }
            drop(state);
            self.fetch_keys(KeyHold::Shared);
        }
    }

    /// Lets go of the lock during `work`.
    #[inline(always)]
    pub fn unlocked(&self, state: &mut Guard<'_, AdapterState>, work: impl FnOnce()) {
        state.unlocked(work);
        self.hold_keys(state, KeyHold::Shared);
    }

    /// It may let go of the lock meanwhile.
    #[inline(always)]
    pub fn hold_keys(&self, state: &mut Guard<'_, AdapterState>, needed: KeyHold) {
        while state.key_hold < needed {
            state.unlocked(|| self.fetch_keys(needed));
        }
    }

    pub fn others(&self) -> impl Iterator<Item = Arc<Self>> {
        let all = self.shards.all.iter().map_while(OnceLock::get);
        all.filter(|it| !std::ptr::eq(it.as_ptr(), self)).filter_map(Weak::upgrade)
    }

    #[cold]
    #[inline(never)]
    fn fetch_keys(&self, needed: KeyHold) {
        let _transfer = self.shards.transfer.lock();
        if self.state.lock().key_hold >= needed {
            return;
        }
        let (mut keys, mut hold) = (None, KeyHold::Sole);
        for other in self.others() {
            let mut state = other.state.lock();
            if state.key_hold == KeyHold::None {
                continue;
            }
            keys = Some(state.engine.share_keys());
            if needed == KeyHold::Shared && !state.engine.has_windows() {
                (state.key_hold, hold) = (KeyHold::Shared, KeyHold::Shared);
                break;
            }
            // It would not see the changes that void them.
            state.revoke_leases();
            state.engine.swap_keys(&mut Default::default());
            state.key_hold = KeyHold::None;
        }
        let mut state = self.state.lock();
        if let Some(mut keys) = keys {
            state.engine.swap_keys(&mut keys);
        }
        state.key_hold = hold;
    }
}
