//! Chooses which of the process's adapters a new queue goes on.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use softib_adapter::Adapter;
use softib_os::pin::MOST_SHARES;
use softib_transport::Notification;

use crate::runtime::process::Process;
use crate::runtime::process_local::ProcessLocal;
use crate::runtime::settings;

/// One of the process's adapters, which exists.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shard(u8);

impl Shard {
    /// It has all objects but those that a [thread](Self::for_thread) has taken elsewhere.
    pub const FIRST: Self = Self(0);

    /// Threads take the shards in turns, as do the completion vectors of one thread.
    pub fn for_thread(process: &'static Process, vector: u32, listener: fn(Notification)) -> Self {
        // SAFETY: it takes only an integer. A thread's own affinity would be too few, since workers are often pinned.
        let cpus = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
        let count = usize::try_from(cpus).unwrap_or(1).clamp(1, MOST_SHARES);
        let index = (thread_ordinal(process) + vector as usize) % count;
        let Some(further) = index.checked_sub(1).filter(|_| process.adapter.may_use_shards())
        else {
            return Self::FIRST;
        };
        let add = || process.adapter.add_shard(&settings::get()?.fabric, listener).ok();
        process.shards[further].get_or_init(add).as_ref().map_or(Self::FIRST, |_| Self(index as u8))
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        self.0.into()
    }

    #[inline(always)]
    pub fn adapter(self, process: &Process) -> &Adapter {
        let further =
            self.index().checked_sub(1).and_then(|it| process.shards.get(it)?.get()?.as_ref());
        further.unwrap_or(&process.adapter)
    }

    /// Those whose [indexes](Self::index) are the bits of `set`.
    #[inline(always)]
    pub fn each_in(set: u8) -> impl Iterator<Item = Self> {
        (0..MOST_SHARES as u8).filter(move |index| set >> index & 1 != 0).map(Self)
    }
}

fn thread_ordinal(process: &'static Process) -> usize {
    static COUNT: ProcessLocal<AtomicUsize> = ProcessLocal::new();
    // With its process, since a forked child counts anew.
    thread_local!(static ORDINAL: Cell<(*const Process, usize)> = const { Cell::new((std::ptr::null(), 0)) });
    if !std::ptr::eq(ORDINAL.get().0, process) {
        ORDINAL.set((process, COUNT.of(process).fetch_add(1, Relaxed)));
    }
    ORDINAL.get().1
}
