//! Finds functions that only some processes have.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::NonNull;

pub(crate) fn find(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the name is a C string.
    let address = NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) });
    if address.is_none() {
        // SAFETY: takes no arguments. It clears the error, which is not the program's.
        unsafe { libc::dlerror() };
    }
    address
}

/// valgrind preloads a library of its own, which has this function.
pub fn is_under_valgrind() -> bool {
    find(c"_vgnU_freeres").is_some()
}

/// Runs one of the preload library's tests, if that is loaded, and gives its exit status. The process must then end.
pub fn run_self_test(name: &CStr) -> Option<u8> {
    type Test = unsafe extern "C" fn(*const c_char) -> c_int;
    let test = find(c"softib_self_test")?;
    // SAFETY: that is its signature.
    Some(unsafe { std::mem::transmute::<NonNull<c_void>, Test>(test)(name.as_ptr()) } as u8)
}
