//! Calls functions by name, so that the library needs none of rdma-core to load.

use std::ffi::{CStr, c_int};
use std::io;

pub struct Failure(pub String);
pub type Result<T = ()> = std::result::Result<T, Failure>;

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self(error.to_string())
    }
}

pub fn ensure(holds: bool, otherwise: &str) -> Result {
    if holds { Ok(()) } else { Err(Failure(otherwise.into())) }
}

pub fn load(library: &CStr) -> Result {
    // SAFETY: the name is a C string.
    let handle = unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL) };
    ensure(!handle.is_null(), &format!("{} does not load", library.to_string_lossy()))
}

/// An argument that points to `value`.
pub fn at<T: ?Sized>(value: &mut T) -> usize {
    std::ptr::from_mut(value).expose_provenance()
}

/// # Safety
/// The function takes these integers and pointers.
unsafe fn call(name: &CStr, arguments: &[usize]) -> Result<usize> {
    type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;
    let [a, b, c, d, e, f] = std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    // SAFETY: the caller's promise, and a function ignores arguments beyond its own.
    unsafe {
        let function: Option<Function> =
            std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()));
        let missing = || Failure(format!("{} is missing", name.to_string_lossy()));
        Ok(function.ok_or_else(missing)?(a, b, c, d, e, f))
    }
}

fn failed(name: &CStr) -> Failure {
    let cause = io::Error::last_os_error();
    Failure(format!("{} failed: {cause}", name.to_string_lossy()))
}

/// Calls a function that returns an object, or null.
///
/// # Safety
/// It takes these integers and pointers.
pub unsafe fn make(name: &CStr, arguments: &[usize]) -> Result<usize> {
    // SAFETY: the caller's promise.
    Some(unsafe { call(name, arguments) }?).filter(|&it| it != 0).ok_or_else(|| failed(name))
}

/// Calls a function whose `int` is negative if it fails.
///
/// # Safety
/// It takes these integers and pointers.
pub unsafe fn number(name: &CStr, arguments: &[usize]) -> Result<usize> {
    // SAFETY: the caller's promise.
    usize::try_from(unsafe { call(name, arguments) }? as c_int).map_err(|_| failed(name))
}

/// Calls a function whose `int` is zero unless it fails.
///
/// # Safety
/// It takes these integers and pointers.
pub unsafe fn check(name: &CStr, arguments: &[usize]) -> Result {
    // SAFETY: the caller's promise.
    if unsafe { number(name, arguments) }? == 0 { Ok(()) } else { Err(failed(name)) }
}
