//! The guarded routines for x86-64.

use std::arch::{asm, naked_asm};

use crate::cpu::BULK;

/// Each routine is padded to this size, and does not assemble if it is longer.
pub const ROUTINE_SIZE: usize = 256;
pub const ROUTINES: [*const (); 2] = [copy_in_order as *const (), compare_exchange as *const ()];

pub fn program_counter(context: &mut libc::ucontext_t) -> &mut libc::greg_t {
    &mut context.uc_mcontext.gregs[libc::REG_RIP as usize]
}

/// The last word, or else the last byte, arrives last: programs spin on it to learn that the rest is there.
///
/// # Safety
/// Rust code holds no reference to the target, which the source does not overlap.
#[inline(always)]
pub unsafe fn copy(to: usize, from: usize, length: usize) -> bool {
    let succeeded: u32;
    // SAFETY: the caller's promise. Naming the few registers that change spares a small message the rest's spills.
    unsafe {
        asm!(
            "call {routine}",
            routine = sym copy_in_order,
            inout("rdi") to => _, inout("rsi") from => _, inout("rcx") length => _,
            out("eax") succeeded, out("rdx") _, out("r8") _, out("xmm0") _, out("xmm1") _,
        );
    }
    succeeded != 0
}

/// Takes the length in `rcx`.
#[unsafe(naked)]
unsafe extern "C" fn copy_in_order() {
    naked_asm!(
        "20:",
        "sub rcx, 8",
        "jb 28f",
        // The last word waits in r8, for its place in rdx. The rest is the body.
        "mov r8, [rsi + rcx]",
        "lea rdx, [rdi + rcx]",
        "jnz 22f",
        "21:",
        "mov [rdx], r8",
        "mov eax, 1",
        "ret",
        "22:",
        "cmp rcx, 16",
        "jae 24f",
        "cmp rcx, 8",
        "jb 23f",
        "mov rax, [rsi]",
        "mov rcx, [rsi + rcx - 8]",
        "mov [rdi], rax",
        "mov [rdx - 8], rcx",
        "jmp 21b",
        "23:",
        "movzx eax, byte ptr [rsi + rcx - 1]",
        "mov [rdi + rcx - 1], al",
        "dec rcx",
        "jnz 23b",
        "jmp 21b",
        "24:",
        "cmp rcx, {bulk}",
        "jb 26f",
        "rep movsb",
        "jmp 21b",
        "25:",
        "movups xmm0, [rsi]",
        "movups xmm1, [rsi + 16]",
        "movups [rdi], xmm0",
        "movups [rdi + 16], xmm1",
        "add rsi, 32",
        "add rdi, 32",
        "sub rcx, 32",
        "26:",
        "cmp rcx, 32",
        "ja 25b",
        "cmp rcx, 16",
        "jbe 27f",
        "movups xmm0, [rsi]",
        "movups [rdi], xmm0",
        "27:",
        "movups xmm1, [rsi + rcx - 16]",
        "movups [rdx - 16], xmm1",
        "jmp 21b",
        // Less than a word.
        "28:",
        "add rcx, 8",
        "jz 30f",
        "29:",
        "movzx eax, byte ptr [rsi]",
        "mov [rdi], al",
        "inc rsi",
        "inc rdi",
        "dec rcx",
        "jnz 29b",
        "30:",
        "mov eax, 1",
        "ret",
        ".org 20b + {size}, 0xcc",
        bulk = const BULK,
        size = const ROUTINE_SIZE,
    );
}

/// Leaves what it found in `expected`.
#[unsafe(naked)]
pub unsafe extern "C" fn compare_exchange(word: usize, expected: &mut u64, new: u64) -> bool {
    naked_asm!(
        "20:",
        "mov rax, [rsi]",
        "lock cmpxchg [rdi], rdx",
        "mov [rsi], rax",
        "mov eax, 1",
        "ret",
        ".org 20b + {size}, 0xcc",
        size = const ROUTINE_SIZE,
    );
}

#[unsafe(naked)]
pub unsafe extern "C" fn failed() -> bool {
    naked_asm!("xor eax, eax", "ret");
}
