//! The library that `softib run` preloads: softib's C face. It checks, converts and delegates.
//!
//! - `exports` lists every verb, and `verbs` implements them on the process's adapter.
//! - `hooks` stands in front of libc, and `files` emulates the device files under the stock
//!   librdmacm and libibumad.
//!
//! It rides in every process of a run. Until that process opens a device, it starts no thread, opens
//! no file and prints nothing.
//!
//! This crate is internal: only `softib run` of the same release can use it.

mod abi;
mod exports;
mod files;
mod guard;
mod hooks;
mod lifetime;
mod process;
mod registered;
mod settings;
mod verbs;

extern "C" fn on_load() {
    hooks::prepare();
    settings::get();
    lifetime::watch_main_thread();
    process::watch_forks();
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;
