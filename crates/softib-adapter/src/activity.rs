//! What the program's threads wait for, and the watchdog that notices when their work has hung.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use softib_core::site::SiteId;
use softib_core::time::{Duration, Instant};
use softib_fabric::activity::{Activity, ThreadWait, Wait};
use softib_ipc::doorbell::Doorbell;
use softib_ipc::lock::Lock;
use softib_transport::{Engine, HangFinder};

use crate::cm_destroys::CmDestroys;

/// The real time between two looks of the watchdog's.
pub(crate) const WATCH_PERIOD: Duration = Duration::from_millis(500);
/// A thread still counts as polling for this long, in real time, after its last round of polls.
pub(crate) const POLL_MEMORY: Duration = Duration::from_millis(250);
/// How many waits, and how many queues, an activity names.
const LISTED: usize = 64;
/// A thread that is cancelled in its wait leaves its entry behind.
const MOST_WAITS: usize = 4096;

/// The part that is used without the adapter's lock.
pub(crate) struct Waits {
    /// All shards have it, and the first tells of it.
    by_thread: Arc<Lock<BTreeMap<u32, ThreadWait>>>,
    is_first: bool,
    pub cm_destroys: Lock<CmDestroys>,
    /// Whether the progress thread will look at the program again. An idle adapter has no timer.
    pub is_watched: AtomicBool,
}

impl Waits {
    pub fn new(first: Option<&Self>) -> Self {
        Self {
            by_thread: first.map(|it| Arc::clone(&it.by_thread)).unwrap_or_default(),
            is_first: first.is_none(),
            cm_destroys: Lock::new(CmDestroys::default()),
            is_watched: AtomicBool::new(false),
        }
    }

    pub fn begin(&self, wait: ThreadWait) {
        let mut by_thread = self.by_thread.lock();
        if by_thread.len() == MOST_WAITS {
            by_thread.pop_first();
        }
        by_thread.insert(wait.thread, wait);
    }

    pub fn end(&self, thread: u32) {
        self.by_thread.lock().remove(&thread);
    }

    /// Due after anything that may lead to a hang.
    #[inline(always)]
    pub fn watch(&self, doorbell: &Doorbell) {
        if !self.is_watched.load(Relaxed) {
            self.is_watched.store(true, Relaxed);
            doorbell.ring();
        }
    }

    fn list(&self) -> Vec<ThreadWait> {
        self.by_thread.lock().values().copied().collect()
    }
}

/// The part behind the adapter's lock.
#[derive(Default)]
pub(crate) struct Watchdog {
    hangs: HangFinder,
    /// The end of the last round of polls.
    pub polled_at: Instant,
    /// Who polls, and where. Each look asks for it anew.
    poller: Option<ThreadWait>,
    pub knows_poller: bool,
    calls_seen: u64,
    seen: Option<Activity>,
    /// What the fabric has.
    pub told: Option<Activity>,
}

impl Watchdog {
    pub fn note_poller(&mut self, site: SiteId) {
        self.poller = Some(ThreadWait { thread: this_thread(), wait: Wait::Polling, site });
        self.knows_poller = true;
    }

    pub fn activity(&self, engine: &Engine, waits: &Waits, is_polling: bool) -> Activity {
        let (is_first, mut waits) = (waits.is_first, waits.list());
        let is_free = |poller: &ThreadWait| waits.iter().all(|it| it.thread != poller.thread);
        let poller = self.poller.filter(|poller| is_polling && is_free(poller));
        waits.retain(|_| is_first);
        waits.extend(poller);
        waits.truncate(LISTED);
        let mut all = engine.backlog();
        let backlog = all.by_ref().take(LISTED).collect();
        let (pid, pid_namespace) = (std::process::id(), softib_os::pid_namespace::current());
        Activity { pid, pid_namespace, waits, backlog, omitted: all.count() as u32 }
    }

    /// Has the engine report what has hung. Returns the activity if it is as it was at the last look, and whether
    /// to look again.
    pub fn look(
        &mut self,
        engine: &mut Engine,
        waits: &Waits,
        calls: u64,
        is_polling: bool,
    ) -> (Option<Activity>, bool) {
        let slept_on = |it: &ThreadWait| match it.wait {
            Wait::CompletionEvent(cq) => Some(cq),
            _ => None,
        };
        self.hangs.look(engine, &Vec::from_iter(waits.list().iter().filter_map(slept_on)));
        self.knows_poller = false;
        let activity = Some(self.activity(engine, waits, is_polling));
        let is_steady = std::mem::replace(&mut self.seen, activity.clone()) == activity;
        let has_called = std::mem::replace(&mut self.calls_seen, calls) != calls;
        let looks_again = !is_steady || has_called || is_polling || self.hangs.has_suspects();
        (activity.filter(|_| is_steady), looks_again)
    }
}

pub(crate) fn this_thread() -> u32 {
    rustix::thread::gettid().as_raw_pid().cast_unsigned()
}
