//! The libc functions that we stand in front of.
//!
//! These run in every process under `softib run`. Unless a call concerns RDMA or a named node, a hook compares an
//! argument and calls the next definition: it takes no lock and allocates nothing, so it is as
//! async-signal-safe as that function. `pthread_cancel` unwinds through the hooks, which is why
//! they are `C-unwind` and hold nothing that has a destructor.

mod declare;
mod descriptors;
#[cfg(target_arch = "x86_64")]
pub mod go;
mod interfaces;
pub mod loader;
mod mappings;
mod names;
mod netlink;
mod netlink_socket;
mod paths;
mod ports;
mod proc_net;
mod rdma_netlink;
mod seccomp;
mod signals;
mod socket_address;
mod sockets;

/// Looks up every hidden function, so that no signal handler has to.
///
/// # Safety
/// The loader is running constructors on this thread.
pub unsafe fn prepare() {
    let all = [
        descriptors::HIDDEN,
        interfaces::HIDDEN,
        mappings::HIDDEN,
        names::HIDDEN,
        seccomp::HIDDEN,
        signals::HIDDEN,
        sockets::HIDDEN,
    ];
    let missing = all.into_iter().chain(paths::HIDDEN).flatten().filter(|next| next.is_missing());
    let missing: Vec<_> = missing.map(|next| next.name()).collect();
    if !missing.is_empty() {
        // SAFETY: the caller's promise.
        unsafe { loader::withdraw::withdraw(&missing) };
    }
    paths::prepare();
}
