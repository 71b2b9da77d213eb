//! Sends calls that no symbol can interpose through [`intercept`](super::intercept), by changing their targets.

mod c_library;
#[cfg(target_arch = "x86_64")]
pub(super) mod go;
mod patch;

use std::sync::Once;

use self::c_library::Libc;
use super::fault;

/// Redirects the calls and catches faults, unless `once` says that this process has.
pub(super) fn install(once: &Once) {
    if once.is_completed() {
        return;
    }
    // Not inside the `Once`: these take the loader's lock, under which a constructor may be registering memory.
    let libc = Libc::find();
    #[cfg(target_arch = "x86_64")]
    let go = go::Runtime::find();
    once.call_once(|| {
        if let Some(libc) = libc {
            fault::install(libc.sigaction());
            libc.redirect();
        }
        #[cfg(target_arch = "x86_64")]
        if let Some(go) = go {
            go.redirect();
        }
    });
}
