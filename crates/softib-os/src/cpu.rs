//! What only some CPUs offer, each with a plain fallback.

/// The bytes of a cache line.
pub const LINE: usize = 64;

/// A cheap counter that advances one to five times a nanosecond. It may jump when the thread changes CPU.
#[inline]
pub fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has this instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    crate::process::monotonic_nanoseconds()
}

/// Names the calling thread among the living ones. It is the address of a control block, and so aligned.
#[inline(always)]
pub fn thread_pointer() -> usize {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the ABI for thread-local storage keeps the block's own address in its first word.
    unsafe {
        let address;
        std::arch::asm!("mov {}, fs:0", out(reg) address, options(nostack, readonly, preserves_flags));
        address
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::pthread_self() as usize
    }
}

/// Starts to take a cache line from other cores, ahead of a store to it.
#[inline]
pub fn prepare_to_write<T>(_line: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and CPUs that lack this one ignore it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
    }
}

/// Starts to fetch a cache line, ahead of a load from it.
#[inline]
pub fn prepare_to_read<T>(_line: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(_line.cast());
    }
}

/// From this many bytes on, `rep movsb` pays for its start.
pub(crate) const BULK: usize = 2048;

/// Copies some kilobytes. Between distant cores `rep movsb` is three times as fast as the C library's vector loop.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline]
pub(crate) unsafe fn copy_bulk(to: *mut u8, from: *const u8, length: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "rep movsb",
            inout("rdi") to => _, inout("rsi") from => _, inout("rcx") length => _,
            options(nostack, preserves_flags),
        );
        #[cfg(not(target_arch = "x86_64"))]
        std::ptr::copy_nonoverlapping(from, to, length);
    }
}
