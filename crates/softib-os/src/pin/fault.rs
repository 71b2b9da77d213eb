//! Catches the faults of guarded accesses, and passes every other SIGSEGV and SIGBUS on to the program.
//!
//! Our handler is installed with the mask and flags of the program's, so that it can simply call that one.
//! `sigaction` shows and changes the program's.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicUsize};

use libc::{SA_RESETHAND, SA_SIGINFO, SIG_DFL, SIG_IGN, SIGBUS, SIGSEGV, sigaction, siginfo_t};

use super::guarded;
use crate::{fault_mask, recovery};

pub(super) type Sigaction =
    unsafe extern "C-unwind" fn(c_int, *const sigaction, *mut sigaction) -> c_int;
type Handler = unsafe extern "C-unwind" fn(c_int, *mut siginfo_t, *mut c_void);

/// The flags in which our action differs from the program's.
const OWN_FLAGS: c_int = SA_SIGINFO | SA_RESETHAND;

struct ProgramAction {
    handler: AtomicUsize,
    flags: AtomicI32,
}

static ACTIONS: [ProgramAction; 2] =
    [const { ProgramAction { handler: AtomicUsize::new(SIG_DFL), flags: AtomicI32::new(0) } }; 2];
/// The C library's own, past any sanitizer's.
static SIGACTION: OnceLock<Sigaction> = OnceLock::new();
/// The process whose actions those are. A `vfork` child shares our memory, but not our actions.
static OWNER: AtomicU32 = AtomicU32::new(0);

fn program_action(signal: c_int) -> &'static ProgramAction {
    &ACTIONS[usize::from(signal == SIGBUS)]
}

fn own_handler() -> usize {
    handle as *const () as usize
}

/// Puts our handler in front of the program's, unless it is there.
pub(super) fn install(libc_sigaction: Sigaction) {
    SIGACTION.get_or_init(|| libc_sigaction);
    OWNER.store(std::process::id(), Release);
    for signal in [SIGSEGV, SIGBUS] {
        if let Some(current) = exchange(signal, None) {
            exchange(signal, Some(current));
        }
    }
}

pub(super) fn is_installed() -> bool {
    SIGACTION.get().is_some()
}

/// Gets and sets the program's action.
fn exchange(signal: c_int, new: Option<sigaction>) -> Option<sigaction> {
    let (libc_sigaction, stored) = (SIGACTION.get()?, program_action(signal));
    let (handler, flags) = (stored.handler.load(Acquire), stored.flags.load(Relaxed));
    let mut installed = new;
    if let Some(action) = &mut installed
        && OWNER.load(Acquire) == std::process::id()
    {
        if action.sa_sigaction != own_handler() {
            stored.flags.store(action.sa_flags, Relaxed);
            stored.handler.store(action.sa_sigaction, Release);
        }
        action.sa_sigaction = own_handler();
        action.sa_flags = action.sa_flags & !OWN_FLAGS | SA_SIGINFO;
    }
    // SAFETY: all-zero bytes are an action.
    let mut old: sigaction = unsafe { std::mem::zeroed() };
    let installed = installed.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: the handler is the program's choice, or ours, which is never unloaded.
    if unsafe { libc_sigaction(signal, installed, &mut old) } != 0 {
        return None;
    }
    if old.sa_sigaction == own_handler() {
        old.sa_sigaction = handler;
        old.sa_flags = old.sa_flags & !OWN_FLAGS | flags & OWN_FLAGS;
    }
    Some(old)
}

/// Stands in for `sigaction`, which `next` calls if the signal does not concern us.
///
/// # Safety
/// The pointers are as `sigaction` needs them.
pub unsafe fn intercept_sigaction(
    signal: c_int,
    new: *const sigaction,
    old: *mut sigaction,
    next: impl FnOnce() -> c_int,
) -> c_int {
    if !matches!(signal, SIGSEGV | SIGBUS) || OWNER.load(Acquire) == 0 {
        return next();
    }
    // SAFETY: the caller's promise.
    let Some(previous) = exchange(signal, unsafe { new.as_ref() }.copied()) else { return -1 };
    if !old.is_null() {
        // SAFETY: the caller's promise.
        unsafe { old.write(previous) };
    }
    0
}

/// The program's handler may throw or jump through this frame, which therefore has no destructor.
unsafe extern "C-unwind" fn handle(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both to a handler with `SA_SIGINFO`.
    let (details, registers) =
        unsafe { (info.as_ref(), context.cast::<libc::ucontext_t>().as_mut()) };
    let is_fault = details.is_some_and(|details| details.si_code > 0);
    if let Some(registers) = registers.filter(|_| is_fault) {
        let counter = guarded::program_counter(registers);
        if let Some(recovery) = guarded::recovery(*counter as usize) {
            *counter = recovery as _;
            return;
        }
        if recovery::resume(registers) {
            return;
        }
    }
    let stored = program_action(signal);
    match stored.handler.load(Acquire) {
        SIG_IGN if !is_fault => {}
        SIG_DFL | SIG_IGN => take_default_action(signal, is_fault),
        handler => {
            if stored.flags.load(Relaxed) & SA_RESETHAND != 0 {
                stored.handler.store(SIG_DFL, Release);
            }
            // SAFETY: it is the program's handler. One that takes only the number ignores the other registers.
            unsafe { std::mem::transmute::<usize, Handler>(handler)(signal, info, context) }
        }
    }
}

/// A fault comes again when the handler returns, so that a core dump shows its own address and registers.
fn take_default_action(signal: c_int, is_fault: bool) {
    if let Some(libc_sigaction) = SIGACTION.get() {
        // SAFETY: all-zero bytes are the default action.
        unsafe { libc_sigaction(signal, &std::mem::zeroed(), std::ptr::null_mut()) };
    }
    if !is_fault {
        // SAFETY: the default action runs no code.
        unsafe { libc::raise(signal) };
    }
}

/// Due when the program changes a thread's signal mask.
#[inline]
pub fn note_signal_mask() {
    if OWNER.load(Relaxed) != 0 {
        fault_mask::note_change();
    }
}
