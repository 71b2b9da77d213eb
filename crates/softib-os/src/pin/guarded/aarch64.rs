//! The guarded routines for AArch64.

use std::arch::naked_asm;

/// Each routine is padded to this size, and does not assemble if it is longer.
pub const ROUTINE_SIZE: usize = 256;
pub const ROUTINES: [*const (); 2] = [copy_in_order as *const (), compare_exchange as *const ()];

pub fn program_counter(context: &mut libc::ucontext_t) -> &mut u64 {
    &mut context.uc_mcontext.pc
}

/// The last word, or else the last byte, arrives last: programs spin on it to learn that the rest is there.
///
/// # Safety
/// Rust code holds no reference to the target, which the source does not overlap.
#[inline(always)]
pub unsafe fn copy(to: usize, from: usize, length: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe { copy_in_order(to, from, length) }
}

#[unsafe(naked)]
unsafe extern "C" fn copy_in_order(to: usize, from: usize, length: usize) -> bool {
    naked_asm!(
        "20:",
        "cbz x2, 28f",
        // The body is all but the last word, or of a shorter copy all but the last byte.
        "subs x3, x2, #8",
        "b.hs 22f",
        "sub x3, x2, #1",
        "b 26f",
        "21:",
        "ldp q0, q1, [x1], #32",
        "stp q0, q1, [x0], #32",
        "sub x3, x3, #32",
        "22:",
        "cmp x3, #32",
        "b.hs 21b",
        "23:",
        "cmp x3, #8",
        "b.lo 26f",
        "ldr x4, [x1], #8",
        "str x4, [x0], #8",
        "sub x3, x3, #8",
        "b 23b",
        "25:",
        "ldrb w4, [x1], #1",
        "strb w4, [x0], #1",
        "sub x3, x3, #1",
        "26:",
        "cbnz x3, 25b",
        "dmb ishst",
        "cmp x2, #8",
        "b.lo 27f",
        "ldr x4, [x1]",
        "str x4, [x0]",
        "b 28f",
        "27:",
        "ldrb w4, [x1]",
        "strb w4, [x0]",
        "28:",
        "mov w0, #1",
        "ret",
        ".org 20b + {size}",
        size = const ROUTINE_SIZE,
    );
}

/// Leaves what it found in `expected`.
#[unsafe(naked)]
pub unsafe extern "C" fn compare_exchange(word: usize, expected: &mut u64, new: u64) -> bool {
    naked_asm!(
        "20:",
        "ldr x3, [x1]",
        "21:",
        "ldaxr x4, [x0]",
        "cmp x4, x3",
        "b.ne 22f",
        "stlxr w5, x2, [x0]",
        "cbnz w5, 21b",
        "22:",
        "str x4, [x1]",
        "mov w0, #1",
        "ret",
        ".org 20b + {size}",
        size = const ROUTINE_SIZE,
    );
}

#[unsafe(naked)]
pub unsafe extern "C" fn failed() -> bool {
    naked_asm!("mov w0, #0", "ret");
}
