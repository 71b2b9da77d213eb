//! The way to the directory that holds the node's `sys` and `dev`.
//!
//! Only the fabric's user can follow its path. A program that has given up root asks the fabric for a descriptor.

use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicPtr, Ordering};

use softib_ipc::Control;
use softib_os::process::Inheritable;

use super::guard::contained;
use super::settings::Settings;

struct Opened {
    descriptor: Inheritable,
    path: PathBuf,
}

/// Null, or a leaked box. It is replaced if the program closes the descriptor.
static OPENED: AtomicPtr<Opened> = AtomicPtr::new(std::ptr::null_mut());

/// What the kernel calls it.
pub fn real_path(settings: &Settings) -> &[u8] {
    settings.root.as_os_str().as_encoded_bytes()
}

#[cold]
pub fn path(settings: &'static Settings) -> &'static Path {
    let is_barred =
        rustix::fs::stat(&settings.root).is_err_and(|it| it == rustix::io::Errno::ACCESS);
    if !is_barred {
        return &settings.root;
    }
    // SAFETY: it is never freed.
    let known = unsafe { OPENED.load(Ordering::Acquire).as_ref() };
    match known.filter(|it| it.descriptor.is_intact()).or_else(|| contained(|| open(settings))?) {
        Some(opened) => &opened.path,
        None => &settings.root,
    }
}

fn open(settings: &Settings) -> Option<&'static Opened> {
    let root = Control::connect(&settings.fabric).ok()?.open_node(settings.node.as_deref()).ok()?;
    let path = format!("/proc/thread-self/fd/{}", root.as_raw_fd()).into();
    let opened = &*Box::leak(Box::new(Opened { descriptor: Inheritable::new(root.as_fd()), path }));
    std::mem::forget(root);
    OPENED.store(std::ptr::from_ref(opened).cast_mut(), Ordering::Release);
    Some(opened)
}
