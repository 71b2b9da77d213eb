//! Copies and atomics that fail, instead of crashing, when their memory faults.
//!
//! This is Linux's exception table in small. Each routine is a leaf that keeps nothing on the stack, so the signal
//! handler can resume a faulting one at `failed`, which returns to its caller.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use self::aarch64 as arch;
pub(super) use self::arch::{copy, program_counter};
#[cfg(target_arch = "x86_64")]
use self::x86_64 as arch;

/// Where to resume after a fault at `instruction`, if that is one of ours.
pub(super) fn recovery(instruction: usize) -> Option<usize> {
    let contains = |start: &*const ()| instruction.wrapping_sub(start.addr()) < arch::ROUTINE_SIZE;
    arch::ROUTINES
        .iter()
        .chain(&super::gate::ROUTINES)
        .any(contains)
        .then_some(arch::failed as *const () as usize)
}

/// Atomically replaces an aligned word by what `change` makes of it, and returns the old value.
///
/// # Safety
/// Rust code holds no reference to the word.
pub(super) unsafe fn update(word: usize, change: &dyn Fn(u64) -> u64) -> Option<u64> {
    let mut expected = 0u64;
    // SAFETY: the target is a local, and the caller vouches for the source.
    unsafe { copy((&raw mut expected) as usize, word, size_of::<u64>()) }.then_some(())?;
    loop {
        let mut found = expected;
        // SAFETY: the caller's promise.
        unsafe { arch::compare_exchange(word, &mut found, change(expected)) }.then_some(())?;
        if found == expected {
            return Some(found);
        }
        expected = found;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_moves_every_length_at_every_alignment_and_no_byte_more() {
        let source: Vec<u8> = (0..5000).map(|index| (index % 255 + 1) as u8).collect();
        let cases = (0..=200).map(|length| (length % 7, length));
        for (offset, length) in cases.chain((0..=64).map(|offset| (offset, 2030 + 41 * offset))) {
            let mut bytes = vec![0u8; 5100];
            let to = bytes.as_mut_ptr() as usize + offset;
            // SAFETY: the vectors are distinct, and long enough.
            assert!(unsafe { copy(to, source.as_ptr() as usize, length) });
            assert_eq!(bytes[offset..][..length], source[..length]);
            assert_eq!(bytes.iter().filter(|&&byte| byte != 0).count(), length);
        }
    }
}
