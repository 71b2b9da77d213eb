//! `glob` and `scandir`. Inside libc they would list directories past the hooks.

use std::ffi::{CStr, c_int, c_void};

use libc::{AT_FDCWD, dirent64};
use softib_core::errno::Errno;

use super::lookup::Path;
use super::walk::{Compare, concerns_us, list};
use crate::hooks::declare::hooks;
use crate::runtime::errno::fail;
use crate::runtime::guard::contained;
use crate::runtime::settings;

/// `glob_t`.
#[repr(C)]
struct Matches {
    count: usize,
    paths: *mut c_void,
    reserved: usize,
    flags: c_int,
    /// `closedir`, `readdir`, `opendir`, `lstat` and `stat`.
    functions: [*const (); 5],
}

type Filter = unsafe extern "C" fn(*const dirent64) -> c_int;

/// `None` if libc's function will do.
///
/// # Safety
/// As for `scandirat`.
unsafe fn scan(
    (at, path): (c_int, Path),
    result: *mut *mut *mut dirent64,
    filter: Option<Filter>,
    compare: Option<Compare>,
) -> Option<c_int> {
    // SAFETY: the caller's promise. Each block is checked, and has room for what is copied.
    let scan = || unsafe {
        let mut entries = list(at, CStr::from_ptr(path))?;
        entries.retain(|entry| filter.is_none_or(|filter| filter(entry) != 0));
        let copies =
            libc::calloc(entries.len().max(1), size_of::<*mut dirent64>()).cast::<*mut dirent64>();
        if copies.is_null() {
            return Err(Errno::ENOMEM);
        }
        for (index, entry) in entries.iter().enumerate() {
            let copy = libc::malloc(size_of::<dirent64>()).cast::<dirent64>();
            if copy.is_null() {
                (0..index).for_each(|earlier| libc::free(copies.add(earlier).read().cast()));
                libc::free(copies.cast());
                return Err(Errno::ENOMEM);
            }
            copy.write(*entry);
            copies.add(index).write(copy);
        }
        if compare.is_some() {
            libc::qsort(copies.cast(), entries.len(), size_of::<*mut dirent64>(), compare);
        }
        result.write(copies);
        Ok(entries.len() as c_int)
    };
    // SAFETY: the caller's promise.
    let ours = contained(|| unsafe { concerns_us(at, path) }.then(scan))?;
    ours.map(|count| count.unwrap_or_else(fail))
}

hooks! { |next, forward|
    fn glob, glob64(pattern: Path, flags: c_int, on_error: *const c_void, found: *mut Matches) -> c_int {
        if flags & libc::GLOB_ALTDIRFUNC != 0 || found.is_null() || settings::get().is_none() {
            return forward();
        }
        // SAFETY: the caller's promise. These functions reach the hooks, and have the types that `glob` needs.
        unsafe {
            (*found).functions = [
                libc::closedir as *const (),
                libc::readdir64 as *const (),
                libc::opendir as *const (),
                libc::lstat as *const (),
                libc::stat as *const (),
            ];
            let result = next(pattern, flags | libc::GLOB_ALTDIRFUNC, on_error, found);
            (*found).flags &= !libc::GLOB_ALTDIRFUNC;
            result
        }
    }
    fn scandir, scandir64(path: Path, result: *mut *mut *mut dirent64, filter: Option<Filter>, compare: Option<Compare>) -> c_int {
        // SAFETY: the caller's promise.
        unsafe { scan((AT_FDCWD, path), result, filter, compare) }.unwrap_or_else(forward)
    }
    fn scandirat, scandirat64(at: c_int, path: Path, result: *mut *mut *mut dirent64, filter: Option<Filter>, compare: Option<Compare>) -> c_int {
        // SAFETY: the caller's promise.
        unsafe { scan((at, path), result, filter, compare) }.unwrap_or_else(forward)
    }
}
