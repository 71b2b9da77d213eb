//! What `softib doctor` tries on a fabric. Each test makes the calls of a C program, by the same symbols.

mod connection;
mod query;
mod stock;
mod transfer;

use std::ffi::{CStr, c_char, c_int};

use self::stock::Failure;

/// Runs the test with this name, in a process that has one thread and ends afterwards. Returns its exit status.
///
/// # Safety
/// `name` is a C string.
#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
unsafe extern "C" fn softib_self_test(name: *const c_char) -> c_int {
    // SAFETY: the caller's promise.
    let outcome = match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"transfer" => transfer::run(),
        b"connection" => connection::run(),
        b"query" => query::run(),
        _ => Err(Failure("there is no such test".into())),
    };
    outcome.inspect_err(|Failure(text)| eprintln!("{text}")).is_err().into()
}
