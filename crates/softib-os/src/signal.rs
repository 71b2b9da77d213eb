//! Signals, read as data by a supervisor.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

pub use rustix::process::Signal;

pub(crate) fn set_of(signals: Option<&[Signal]>) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: `set` is a place for a signal set, which all-zero bytes already are.
    unsafe {
        match signals {
            None => libc::sigfillset(set.as_mut_ptr()),
            Some(_) => libc::sigemptyset(set.as_mut_ptr()),
        };
        for signal in signals.unwrap_or_default() {
            libc::sigaddset(set.as_mut_ptr(), signal.as_raw());
        }
        set.assume_init()
    }
}

/// Changes this thread's mask, and returns the old one.
pub(crate) fn change_mask(how: i32, set: &libc::sigset_t) -> libc::sigset_t {
    let mut old = *set;
    // SAFETY: both pointers are to signal sets.
    unsafe { libc::pthread_sigmask(how, set, &mut old) };
    old
}

/// A signal that was read instead of handled.
#[derive(Debug, Clone, Copy)]
pub struct Caught {
    pub signal: Signal,
    /// The kernel sent it, as a terminal does to its whole foreground group.
    pub from_kernel: bool,
}

/// Signals turned into data. The descriptor is readable while one is pending.
pub struct Signals {
    file: OwnedFd,
    old_mask: libc::sigset_t,
    children_were_ignored: bool,
}

impl Signals {
    /// Blocks `signals`, which must be done before the process has a second thread.
    pub fn catch(signals: &[Signal]) -> io::Result<Self> {
        let set = set_of(Some(signals));
        let old_mask = change_mask(libc::SIG_BLOCK, &set);
        // SAFETY: the default action runs no code of ours. Were SIGCHLD ignored, exit statuses would be lost.
        let children_were_ignored =
            unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) } == libc::SIG_IGN;
        // SAFETY: `set` is a signal set.
        match unsafe { libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) } {
            -1 => Err(io::Error::last_os_error()),
            raw => Ok(Self {
                // SAFETY: the descriptor is new, so nothing else owns it.
                file: unsafe { OwnedFd::from_raw_fd(raw) },
                old_mask,
                children_were_ignored,
            }),
        }
    }

    pub fn take(&self) -> Option<Caught> {
        let mut bytes = [0u8; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.file, &mut bytes).ok()?;
        // SAFETY: the structure is plain integers, and `bytes` is as long as it.
        let info = unsafe { bytes.as_ptr().cast::<libc::signalfd_siginfo>().read_unaligned() };
        Some(Caught {
            signal: Signal::from_named_raw(info.ssi_signo as i32)?,
            from_kernel: info.ssi_code > 0,
        })
    }

    /// Gives `command` the mask and dispositions that this process started with.
    pub fn pass_on_to(&self, command: &mut Command) {
        let (mask, children_were_ignored) = (self.old_mask, self.children_were_ignored);
        let restore = move || {
            change_mask(libc::SIG_SETMASK, &mask);
            if children_were_ignored {
                // SAFETY: ignoring a signal runs no code of ours.
                unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
            }
            Ok(())
        };
        // SAFETY: the closure makes only async-signal-safe calls.
        unsafe { command.pre_exec(restore) };
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Ends this process by the signal with this number, without a core dump. Returns if that signal ends nobody.
pub fn die_by(signal: i32) {
    let no_core = rustix::process::Rlimit { current: Some(0), maximum: Some(0) };
    let _ = rustix::process::setrlimit(rustix::process::Resource::Core, no_core);
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    // SAFETY: the default action runs no code of ours.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    change_mask(libc::SIG_SETMASK, &set_of(Some(&[])));
}
