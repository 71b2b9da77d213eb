//! Leads to our functions the lookups that pass a preloaded library by.
//!
//! `dlsym` on a handle searches only that library and what it depends on, and a library that was opened with
//! `RTLD_DEEPBIND` searches those first. So we rewrite the symbol table of the stock libibverbs and libmlx5, and the imports
//! of such libraries, before any of their constructors runs.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::image::{self, Image};
use crate::exports;
use crate::runtime::guard::contained;

/// How many images the process had loaded when we last looked. Zero until our own constructor has run.
static LOADS_SEEN: AtomicU64 = AtomicU64::new(0);

/// Until this is set, the loader binds every import as we would.
static HAS_STRAY_IMPORTS: AtomicBool = AtomicBool::new(false);

fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// Whether a file is libibverbs, or a copy of it renamed as in a Python wheel.
pub fn is_libibverbs(path: &[u8]) -> bool {
    [&b"libibverbs.so"[..], b"libibverbs-"].iter().any(|name| file_name(path).starts_with(name))
}

/// Whether a file is one of those whose functions we replace, in whole or in part.
fn is_replaced(path: &[u8]) -> bool {
    is_libibverbs(path)
        || [&b"libmlx5.so"[..], b"libmlx5-"].iter().any(|name| file_name(path).starts_with(name))
}

/// Before glibc 2.34, some of what we hook lay outside libc.so.
fn is_libc(path: &[u8]) -> bool {
    [&b"libc.so.6"[..], b"libpthread.so.0", b"libdl.so.2"].contains(&file_name(path))
}

/// Due before a `dlopen` with `RTLD_DEEPBIND`, or where our `dlopen` may not be the one that is called.
pub fn expect_deep_binding() {
    HAS_STRAY_IMPORTS.store(true, Relaxed);
}

/// The `_init` of every library calls this hook of gprof's, if anyone defines it. By then the loader has
/// relocated all that one `dlopen` brings in, and has run none of that library's constructors.
#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
unsafe extern "C" fn __gmon_start__() {
    if LOADS_SEEN.load(Relaxed) != 0 {
        // SAFETY: only `_init` calls this.
        unsafe { rebind_new_images() };
    }
}

/// # Safety
/// The loader is running constructors on this thread.
pub unsafe fn rebind_new_images() {
    contained(|| {
        // SAFETY: the caller's promise.
        let (images, loads) = unsafe { image::all() };
        // They are the last ones. Counting a few too many does no harm.
        let count = (loads - LOADS_SEEN.swap(loads, Relaxed)) as usize;
        rebind(&images, &images[images.len().saturating_sub(count)..]);
    });
}

fn rebind(all: &[Image<'_>], new: &[Image<'_>]) {
    let mut stock_libraries = new.iter().filter(|image| is_replaced(image.path)).peekable();
    if stock_libraries.peek().is_none() && !HAS_STRAY_IMPORTS.load(Relaxed) {
        return;
    }
    let is_us = |image: &&Image<'_>| image.contains((&raw const LOADS_SEEN).addr());
    let Some(us) = all.iter().find(is_us) else { return };
    let mut ours: Functions<'_> = us.definitions().iter().map(|it| (it.name, it.address)).collect();
    for stock in stock_libraries {
        replace_verbs(stock, &mut ours);
    }
    if HAS_STRAY_IMPORTS.load(Relaxed) {
        let hidden: Vec<_> =
            all.iter().filter(|it| is_libc(it.path) || is_replaced(it.path)).collect();
        for image in new.iter().filter(|image| !is_us(image) && !is_libc(image.path)) {
            rebind_imports(image, &ours, &hidden);
        }
    }
}

type Functions<'a> = BTreeMap<&'a CStr, usize>;

/// No public function of the stock library may run, since it would take our objects for its own.
fn replace_verbs<'a>(stock: &Image<'a>, ours: &mut Functions<'a>) {
    let mut changes = Vec::new();
    for definition in stock.definitions() {
        let is_private = |version: &CStr| version.to_bytes().starts_with(b"IBVERBS_PRIVATE");
        if !ours.contains_key(definition.name)
            && !stock.version_of(&definition).is_some_and(is_private)
            && let Some(refusal) = exports::newer::stand_in(definition.name.to_bytes())
        {
            ours.insert(definition.name, refusal.addr());
            HAS_STRAY_IMPORTS.store(true, Relaxed);
        }
        if let Some(&address) = ours.get(definition.name) {
            changes.push((definition, address));
        }
    }
    // SAFETY: each is our function of the same name, or one that only fails.
    unsafe { stock.redefine(&changes) };
}

/// `hidden` are the libraries that we stand in front of.
fn rebind_imports(image: &Image<'_>, ours: &Functions<'_>, hidden: &[&Image<'_>]) {
    for import in image.imports() {
        let Some(&own) = ours.get(import.name) else { continue };
        let address = if image.contains(import.target) {
            // It is not bound yet, and the image may be an ordinary one, so whoever precedes us keeps that place.
            // SAFETY: the name is a C string.
            unsafe { libc::dlsym(libc::RTLD_DEFAULT, import.name.as_ptr()) }.addr()
        } else if hidden.iter().any(|library| library.contains(import.target)) {
            own
        } else {
            continue;
        };
        if address != 0 {
            // SAFETY: it is a function of the same name.
            unsafe { image.rebind(&import, address) };
        }
    }
}
