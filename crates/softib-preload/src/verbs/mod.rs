//! The verbs. Each checks what only C can get wrong, converts, and delegates to the engine.

pub mod address;
mod batch;
pub mod buffer;
pub mod builders;
pub mod capabilities;
pub mod channel;
pub mod context;
pub mod cq;
pub mod cq_ex;
mod cq_parts;
pub mod device;
pub mod device_memory;
pub mod domain;
mod event_queue;
pub mod events;
pub mod from_kernel;
mod handle;
mod locked_memory;
pub mod mlx5;
pub mod names;
pub mod object;
pub mod port;
pub mod post;
pub mod qp;
pub mod qp_attributes;
pub mod qp_create;
pub mod rate;
pub mod region;
mod registration;
pub mod resource;
mod section;
mod shard;
pub mod srq;
pub mod window;
pub mod xrc;

use crate::runtime::guard::{Result, require};

/// A C array, which may be null if it is empty.
///
/// # Safety
/// `start` is null or points to `count` values.
#[inline]
unsafe fn array<'a, T>(start: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    require!(!start.is_null(), EINVAL, "a list of {count} entries is null");
    require!(count <= isize::MAX as usize / size_of::<T>(), EINVAL, "a list has {count} entries");
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}

/// Fills a struct that has grown over the releases, of which the caller knows `size` bytes.
///
/// # Safety
/// `to` is valid for `size` bytes.
unsafe fn fill<T>(to: std::ptr::NonNull<T>, size: usize, value: &T) {
    let to = to.as_ptr().cast::<u8>();
    // SAFETY: neither end is passed, and `value` is ours, so they do not overlap.
    unsafe {
        to.write_bytes(0, size);
        to.copy_from_nonoverlapping(std::ptr::from_ref(value).cast(), size.min(size_of::<T>()));
    }
}

/// Refuses the bits of a `comp_mask` or of flags that are not in `known`.
fn only_known(field: &str, bits: impl Into<u64>, known: u64) -> Result<()> {
    let unknown = bits.into() & !known;
    require!(unknown == 0, EINVAL, "{field} has the unknown bits {unknown:#x}");
    Ok(())
}

/// Refuses bits that ask for something which verbs defines and softib lacks.
fn only_supported(field: &str, bits: impl Into<u64>, supported: u64) -> Result<()> {
    let lacking = bits.into() & !supported;
    require!(lacking == 0, EOPNOTSUPP, "softib does not support the bits {lacking:#x} of {field}");
    Ok(())
}

/// Locks, whether or not a panic has passed: the guard has dealt with that.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
