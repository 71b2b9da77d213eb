//! `fts(3)`, for walks that meet the node's tree.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

use softib_core::errno::Errno;

use super::lookup::Path;
use super::walk::{Compare, Entry, Walk, concerns_us};
use crate::hooks::declare::hooks;
use crate::runtime::errno::set_errno;
use crate::runtime::guard::contained;

const FTS_OPTIONMASK: c_int = 0xff;
/// Among the options, tells our streams from libc's.
const IS_OURS: c_int = 1 << 30;

/// An `FTS` as far as `options`.
#[repr(C)]
struct Stream {
    private: [usize; 8],
    options: c_int,
    walk: Walk,
}

/// # Safety
/// `stream` came from `fts_open`.
unsafe fn walk_of<'a>(stream: *mut Stream) -> Option<&'a mut Walk> {
    // SAFETY: libc's stream has the options too, and with that mark it is ours.
    unsafe { (!stream.is_null() && (*stream).options & IS_OURS != 0).then(|| &mut (*stream).walk) }
}

/// At the end `errno` is zero.
fn entry(result: Option<Result<*mut Entry, Errno>>) -> *mut Entry {
    let result = result.unwrap_or(Err(Errno::EIO));
    set_errno(result.err().unwrap_or(Errno(0)));
    result.unwrap_or_default()
}

hooks! { |next, forward|
    fn fts_open, fts64_open(paths: *const Path, options: c_int, compare: Option<Compare>) -> *mut Stream {
        // SAFETY: the caller's promise: C strings, and then a null pointer.
        let open = || unsafe {
            let roots = (0..).map(|index| *paths.add(index)).take_while(|it| !it.is_null());
            roots.clone().any(|root| concerns_us(libc::AT_FDCWD, root)).then(|| {
                let walk = Walk::new(roots.map(|it| CStr::from_ptr(it).into()).collect(), options, compare);
                Box::into_raw(Box::new(Stream { private: [0; _], options: options | IS_OURS, walk }))
            })
        };
        (options & !FTS_OPTIONMASK == 0).then(|| contained(open)?).flatten().unwrap_or_else(forward)
    }
    fn fts_read, fts64_read(stream: *mut Stream) -> *mut Entry {
        // SAFETY: the caller's promise.
        let Some(walk) = (unsafe { walk_of(stream) }) else { return forward() };
        entry(contained(|| Ok(walk.advance().unwrap_or(null_mut()))))
    }
    fn fts_children, fts64_children(stream: *mut Stream, options: c_int) -> *mut Entry {
        // SAFETY: the caller's promise.
        let Some(walk) = (unsafe { walk_of(stream) }) else { return forward() };
        entry(contained(|| walk.children()))
    }
    // `fts_set` needs no hook: it only stores its instruction in the entry.
    fn fts_close, fts64_close(stream: *mut c_void) -> c_int {
        // SAFETY: the caller's promise, and ours came from a box.
        unsafe {
            if walk_of(stream.cast()).is_none() {
                return forward();
            }
            contained(|| drop(Box::from_raw(stream.cast::<Stream>())));
        }
        0
    }
}
