//! The library that `softib run` preloads: softib's C face. It checks, converts and delegates.
//!
//! Its layers, each of which uses only those above it:
//!
//! - `abi` has the C structs of libibverbs.
//! - `runtime` has the process's adapter, and what any call from C needs.
//! - `verbs` implements the verbs, and `files` the calls on the device files under the stock
//!   librdmacm and libibumad.
//! - `exports` lists every verb, and `hooks` stands in front of libc.
//! - `self_test` calls all that from outside, for `softib doctor`.
//!
//! It rides in every process of a run. Until that process opens a device, it starts no thread, keeps
//! no file open and prints nothing.
//!
//! This crate is internal: only `softib run` of the same release can use it.

mod abi;
mod exports;
mod files;
mod hooks;
mod runtime;
mod self_test;
mod verbs;

use hooks::loader::{namespace, rebind};
use runtime::{guard, main_thread, process, settings};
use softib_os::thread_sanitizer::ThreadSanitizer;

extern "C" fn on_load() {
    // SAFETY: this is a constructor.
    unsafe { hooks::prepare() };
    settings::get();
    ThreadSanitizer::detect();
    if namespace::is_base() {
        // SAFETY: `main` has not begun.
        unsafe { settings::correct_environment() };
        main_thread::watch();
        #[cfg(target_arch = "x86_64")]
        hooks::go::redirect();
    } else {
        rebind::expect_deep_binding();
    }
    process::watch_forks();
    // SAFETY: this is a constructor.
    unsafe { rebind::rebind_new_images() };
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn at_exit() {
    if let Some(process) = process::attached()
        && !process.adapter.has_lost_descriptors()
    {
        // It is refused if a signal handler has called `exit` in the middle of a verb.
        let _ = guard::unnested(|| {
            process.adapter.flush_for_exit();
            verbs::resource::report_leftovers(process);
        });
    }
}

/// Runs after the program's own exit handlers and destructors, which may still destroy objects.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;
