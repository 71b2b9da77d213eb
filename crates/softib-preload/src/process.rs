//! This process's adapter: attached at first use, and dropped by a forked child.

use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};
use std::sync::{Once, OnceLock};

use softib_host::adapter::Adapter;
use softib_os::MemoryChange;
use softib_proto::errno::Errno;

use crate::{files, guard, settings, verbs};

/// Every lock that threads share is in here, so a forked child inherits none that it will take.
pub struct Process {
    pub adapter: Adapter,
    pub contexts: verbs::context::Contexts,
    pub resources: verbs::resource::Resources,
    pub registered: Registered,
    pub scratch_pipe: files::ScratchPipe,
    pub umad_sends: files::umad::Accepted,
    pub turns: files::Turns,
    pub cm_ids: files::Knowledge,
    /// The first verb that a fault rule made fail.
    pub first_failed_verb: OnceLock<&'static str>,
    is_inherited: AtomicBool,
}

/// Null, or a leaked `Process`.
static CURRENT: AtomicPtr<Process> = AtomicPtr::new(null_mut());

impl Process {
    /// Fails if a fault rule says that this call of `verb` must.
    #[inline(never)]
    pub fn check_verb(&self, verb: &'static str) -> Result<(), Errno> {
        self.adapter.check_verb(verb).inspect_err(|_| _ = self.first_failed_verb.set(verb))
    }

    /// Whether this is the parent's adapter, seen from a forked child.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.is_inherited.load(Ordering::Relaxed)
    }
}

/// The adapter, if the process has needed one yet.
#[inline]
pub fn attached() -> Option<&'static Process> {
    // SAFETY: a `Process` is never freed once it is in `CURRENT`.
    unsafe { CURRENT.load(Ordering::Acquire).as_ref() }
}

/// The adapter, attached now if need be.
pub fn current() -> Result<&'static Process, Errno> {
    attached().map_or_else(attach, Ok)
}

#[cold]
fn attach() -> Result<&'static Process, Errno> {
    static FORK_HANDLER: Once = Once::new();
    let settings = settings::get().ok_or(Errno::ENODEV)?;
    FORK_HANDLER.call_once(|| {
        // SAFETY: the handler lives as long as the process, since a preload is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) };
    });
    let adapter = Adapter::attach(&settings.fabric, settings.node.as_deref()).map_err(|error| {
        // There is no fabric to report this to, and an errno alone would leave the user guessing.
        eprintln!("softib: cannot reach the fabric in {}: {error}", settings.fabric.display());
        error.raw_os_error().filter(|&code| code != libc::ENOENT).map_or(Errno::ENODEV, Errno)
    })?;
    adapter.on_notification(verbs::events::deliver);
    let new = Box::into_raw(Box::new(Process {
        adapter,
        contexts: Default::default(),
        resources: Default::default(),
        registered: Registered([const { AtomicU32::new(0) }; BUCKETS]),
        scratch_pipe: Default::default(),
        umad_sends: Default::default(),
        turns: Default::default(),
        cm_ids: Default::default(),
        first_failed_verb: OnceLock::new(),
        is_inherited: AtomicBool::new(false),
    }));
    if CURRENT.compare_exchange(null_mut(), new, Ordering::AcqRel, Ordering::Acquire).is_err() {
        // SAFETY: another thread was faster, so nothing else has seen this one.
        drop(unsafe { Box::from_raw(new) });
    }
    attached().ok_or(Errno::ENODEV)
}

extern "C" fn in_forked_child() {
    if let Some(parent) = attached() {
        CURRENT.store(null_mut(), Ordering::Release);
        parent.is_inherited.store(true, Ordering::Relaxed);
        guard::contained(|| parent.adapter.abandon());
    }
}

/// Runs after the program's own exit handlers and destructors, which may still destroy objects.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;

extern "C" fn at_exit() {
    if let Some(process) = attached() {
        guard::contained(|| verbs::resource::report_leftovers(process));
    }
}

const BUCKETS: usize = 4096;
const BUCKET_BYTES: usize = 256 << 10;

/// A counting filter over the registered addresses.
///
/// Allocators unmap memory all the time, some with their own lock held. With this, they take the
/// adapter's lock only for addresses that may be registered.
pub struct Registered([AtomicU32; BUCKETS]);

impl Registered {
    fn buckets(&self, range: &Range<usize>) -> impl Iterator<Item = &AtomicU32> {
        let chunks = range.start / BUCKET_BYTES..range.end.div_ceil(BUCKET_BYTES);
        chunks.take(BUCKETS).map(|chunk| &self.0[chunk % BUCKETS])
    }

    pub fn insert(&self, range: &Range<usize>) {
        self.buckets(range).for_each(|count| _ = count.fetch_add(1, Ordering::Relaxed));
    }

    pub fn remove(&self, range: &Range<usize>) {
        self.buckets(range).for_each(|count| _ = count.fetch_sub(1, Ordering::Relaxed));
    }

    fn may_overlap(&self, range: &Range<usize>) -> bool {
        self.buckets(range).any(|count| count.load(Ordering::Relaxed) != 0)
    }
}

/// Called before the program unmaps or protects pages.
#[inline]
pub fn memory_changing(address: usize, length: usize, change: MemoryChange) {
    let Some(process) = attached() else { return };
    let page = rustix::param::page_size();
    let end = address.checked_add(length).and_then(|end| end.checked_next_multiple_of(page));
    // The kernel refuses anything else, and then nothing changes.
    if let Some(end) = end.filter(|_| address.is_multiple_of(page))
        && process.registered.may_overlap(&(address..end))
    {
        guard::contained(|| process.adapter.memory_changed(address..end, change));
    }
}
