//! The C structs of libibverbs, under their C names. `check` holds them against the real headers.
//!
//! A field that changes while C code may hold the struct is a `Cell`.
#![allow(non_camel_case_types, non_snake_case, dead_code, reason = "these mirror C headers")]

#[cfg(test)]
pub mod check;
mod context;
mod device;
pub mod kernel;
mod memory;
mod queue;
mod work;

use std::cell::UnsafeCell;
use std::ffi::c_char;

pub use context::*;
pub use device::*;
pub use memory::*;
pub use queue::*;
pub use work::*;

/// An entry of a table of functions. Null means that the operation is not supported.
pub type Function = *const ();
/// libibverbs' own lock, which we leave in its initial, zeroed state.
pub type Mutex = UnsafeCell<libc::pthread_mutex_t>;
/// libibverbs' own condition variable, likewise.
pub type Condition = UnsafeCell<libc::pthread_cond_t>;

/// `union ibv_gid`.
#[repr(C, align(8))]
#[derive(Clone, Copy)]
pub struct Gid(pub [u8; 16]);

/// `text` as a C string, cut to fit.
pub fn c_text<const N: usize>(text: &str) -> [c_char; N] {
    let mut array = [0; N];
    array[..N - 1].iter_mut().zip(text.bytes()).for_each(|(to, from)| *to = from as c_char);
    array
}

/// Declares C structs whose `Default` is all zeros, and in tests their `LAYOUTS`.
///
/// `struct Name = "C type"` is for a type that C does not call `struct Name`.
macro_rules! c_structs {
    ($($(#[$meta:meta])* struct $name:ident $(= $c_type:literal)? { $($field:ident: $type:ty,)* })*) => {
        $(
            $(#[$meta])*
            #[repr(C)]
            pub struct $name {
                $(pub $field: $type,)*
            }

            impl Default for $name {
                #[inline]
                fn default() -> Self {
                    // SAFETY: the fields are integers, raw pointers and libc's locks, for all of which zero is valid.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        #[cfg(test)]
        #[cfg_attr(not(feature = "stock"), allow(dead_code, reason = "only the checks against the headers read it"))]
        pub(super) const LAYOUTS: &[$crate::abi::check::Layout] = &[$($crate::abi::check::Layout {
            c_type: [$($c_type,)? concat!("struct ", stringify!($name))][0],
            size: size_of::<$name>(),
            fields: &[$((stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>())),*],
        }),*];
    };
}
pub(crate) use c_structs;
