//! This process's adapter, which is attached at first use. A forked child attaches one of its own.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Once, OnceLock};

use rustix::process::{Pid, getpid};
use softib_adapter::Adapter;
use softib_core::errno::Errno;
use softib_core::verb::Verb;
use softib_os::pin::MOST_SHARES;
use softib_os::thread::uncancellable;

use super::errno::{errno, set_errno};
use super::{main_thread, settings, signals};

/// One attachment to the fabric. It is never freed, so its address tells it from those of ancestors.
pub struct Process {
    pub adapter: Adapter,
    /// The shards after that one. `None` for one that could not be made.
    pub shards: [OnceLock<Option<Adapter>>; MOST_SHARES - 1],
    /// The first verb that a fault rule made fail.
    pub first_failed_verb: OnceLock<Verb>,
    pid: Pid,
    /// It lies in a page that the kernel zeroes in any child, even one that runs no `pthread_atfork` handler.
    is_usable: &'static AtomicBool,
}

/// Null, or the `Process` that this process or an ancestor attached last.
static LATEST: AtomicPtr<Process> = AtomicPtr::new(null_mut());

impl Process {
    /// Fails if a fault rule says that this call of `verb` must.
    #[inline(never)]
    pub fn check_verb(&self, verb: Verb) -> Result<(), Errno> {
        let outcome = self.adapter.check_verb(verb);
        if outcome.is_err() {
            self.first_failed_verb.get_or_init(|| verb);
        }
        outcome
    }

    /// Whether this is an ancestor's adapter, seen from a forked child, or one whose descriptors were closed.
    #[inline(always)]
    pub fn is_stale(&self) -> bool {
        !self.is_usable.load(Ordering::Relaxed)
    }

    pub fn is_ancestors(&self) -> bool {
        self.pid != getpid()
    }

    fn abandon(&self) {
        self.is_usable.store(false, Ordering::Relaxed);
        self.adapter.abandon();
    }
}

#[inline]
fn latest() -> Option<&'static Process> {
    // SAFETY: a `Process` is never freed once it is in `LATEST`.
    unsafe { LATEST.load(Ordering::Acquire).as_ref() }
}

/// The adapter, if the process has needed one yet.
#[inline]
pub fn attached() -> Option<&'static Process> {
    latest().filter(|process| !process.is_stale())
}

/// The adapter, attached now if need be.
pub fn current() -> Result<&'static Process, Errno> {
    match latest() {
        Some(process) if !process.is_stale() => Ok(process),
        stale => attach(stale),
    }
}

/// Like [`current`], for opening something. A daemon that has closed every descriptor gets a new adapter.
pub fn for_opening() -> Result<&'static Process, Errno> {
    if let Some(old) = attached().filter(|old| old.adapter.has_lost_descriptors()) {
        old.adapter.halt();
        old.abandon();
    }
    current()
}

#[cold]
fn attach(stale: Option<&'static Process>) -> Result<&'static Process, Errno> {
    let settings = settings::get().ok_or(Errno::ENODEV)?;
    // Other libraries' constructors run before ours.
    watch_forks();
    if stale.is_some_and(Process::is_ancestors) {
        main_thread::forget_threads();
    }
    let adapter = Adapter::attach(&settings.fabric, settings.node.as_deref()).map_err(|error| {
        // There is no fabric to report this to, and an errno alone would leave the user guessing.
        eprintln!("softib: cannot reach the fabric in {}: {error}", settings.fabric.display());
        error.raw_os_error().filter(|&code| code != libc::ENOENT).map_or(Errno::ENODEV, Errno)
    })?;
    let is_usable = softib_os::fork::true_until_fork().ok_or(Errno::ENOMEM)?;
    let (shards, first_failed_verb) = Default::default();
    let process = Process { adapter, shards, first_failed_verb, pid: getpid(), is_usable };
    let new = Box::into_raw(Box::new(process));
    let old = stale.map_or(null_mut(), |it| std::ptr::from_ref(it).cast_mut());
    if LATEST.compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire).is_err() {
        // SAFETY: another thread was faster, so nothing else has seen this one.
        drop(unsafe { Box::from_raw(new) });
    }
    main_thread::note_adapter();
    softib_os::pin::catch_faults();
    signals::wrap_all();
    attached().ok_or(Errno::ENODEV)
}

pub fn watch_forks() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // SAFETY: the handler lives as long as the process, since a preload is never unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), None, Some(in_forked_child)) };
    });
}

extern "C" fn before_fork() {
    softib_adapter::count_fork();
}

/// Lets go of the parent's sockets, so that the fabric sees them close when the parent calls `exec`.
extern "C" fn in_forked_child() {
    softib_os::heap::forget_parents();
    let saved = errno();
    softib_adapter::note_forked();
    match latest() {
        // An earlier handler has already attached the child.
        Some(own) if !own.is_stale() && !own.is_ancestors() => {}
        parents => {
            main_thread::forget_threads();
            if let Some(parents) = parents {
                uncancellable(|| parents.abandon());
            }
        }
    }
    main_thread::watch_again();
    set_errno(saved);
}
