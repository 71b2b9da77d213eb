//! Has AddressSanitizer or valgrind's memcheck, if the program runs under one, report its use of some bytes.

use std::arch::{asm, global_asm};
use std::ffi::CStr;
use std::ops::Range;

use crate::symbol;

// From valgrind.h and memcheck.h.
const CHANGE_ERROR_DISABLEMENT: usize = 0x1801;
const MAKE_NOACCESS: usize = 0x4d43_0000;
const MAKE_DEFINED: usize = MAKE_NOACCESS + 2;
const GET_VBITS: usize = MAKE_NOACCESS + 8;

/// What AddressSanitizer's shadow holds for a freed block.
const FREED: u8 = 0xfd;

#[derive(Debug, Clone, Copy)]
pub enum Sanitizer {
    Address(Asan),
    Memcheck,
}

/// The functions of sanitizer/asan_interface.h.
#[derive(Debug, Clone, Copy)]
pub struct Asan {
    poison: unsafe extern "C" fn(usize, usize),
    unpoison: unsafe extern "C" fn(usize, usize),
    first_poisoned: unsafe extern "C" fn(usize, usize) -> usize,
    shadow_mapping: unsafe extern "C" fn(&mut usize, &mut usize),
}

impl Sanitizer {
    pub fn find() -> Option<Self> {
        if is_under_memcheck() { Some(Self::Memcheck) } else { Asan::find().map(Self::Address) }
    }

    /// Does nothing, and returns false, if AddressSanitizer already forbids some of the bytes.
    ///
    /// Only the tool's own records change, and a [`Region`](crate::Region) can still use the bytes.
    pub fn poison(&self, bytes: Range<usize>) -> bool {
        match self {
            // SAFETY: both take any of the program's addresses, and touch only their shadow.
            Self::Address(asan) => unsafe {
                if (asan.first_poisoned)(bytes.start, bytes.len()) != 0 {
                    return false;
                }
                (asan.poison)(bytes.start, bytes.len());
            },
            Self::Memcheck => _ = client_request(MAKE_NOACCESS, [bytes.start, bytes.len(), 0]),
        }
        true
    }

    pub fn unpoison(&self, bytes: Range<usize>) {
        match self {
            // A use after `free` must still be reported.
            Self::Address(asan) if asan.shadow(bytes.start) == FREED => {}
            // SAFETY: as in `poison`.
            Self::Address(asan) => unsafe { (asan.unpoison)(bytes.start, bytes.len()) },
            Self::Memcheck => _ = client_request(MAKE_DEFINED, [bytes.start, bytes.len(), 0]),
        }
    }
}

impl Asan {
    fn find() -> Option<Self> {
        // SAFETY: these are the functions' signatures.
        unsafe {
            Some(Self {
                poison: function(c"__asan_poison_memory_region")?,
                unpoison: function(c"__asan_unpoison_memory_region")?,
                first_poisoned: function(c"__asan_region_is_poisoned")?,
                shadow_mapping: function(c"__asan_get_shadow_mapping")?,
            })
        }
    }

    fn shadow(&self, address: usize) -> u8 {
        let (mut scale, mut offset) = (0, 0);
        // SAFETY: each address of the program's has a shadow byte, at this place.
        unsafe {
            (self.shadow_mapping)(&mut scale, &mut offset);
            let place = (address >> scale) + offset;
            load_unchecked(place & !7).to_ne_bytes()[place & 7]
        }
    }
}

/// A load that our own build with AddressSanitizer does not check, for its shadow and for others' stack frames.
///
/// # Safety
/// The word is readable.
#[inline(always)]
pub(crate) unsafe fn load_unchecked(address: usize) -> usize {
    let word;
    // SAFETY: the caller's promise.
    unsafe {
        cfg_select! {
            target_arch = "aarch64" => asm!(
                "ldr {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags),
            ),
            _ => asm!(
                "mov {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags),
            ),
        }
    }
    word
}

/// # Safety
/// `F` is the type of a pointer to the function `name`.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    let address = symbol::find(name)?;
    // SAFETY: the caller's promise.
    Some(unsafe { std::mem::transmute_copy(&address) })
}

// A weak reference, since `dlsym` may allocate, or run before a sanitizer has started.
global_asm!(
    ".weak __lsan_do_leak_check",
    ".pushsection .data.rel.ro.softib_leak_check, \"aw\"",
    ".balign 8",
    ".globl softib_leak_check",
    ".hidden softib_leak_check",
    "softib_leak_check: .quad __lsan_do_leak_check",
    ".popsection",
);

/// Whether LeakSanitizer or memcheck looks for pointers to the program's blocks.
pub(crate) fn has_leak_checker() -> bool {
    unsafe extern "C" {
        safe static softib_leak_check: usize;
    }
    softib_leak_check != 0 || is_under_memcheck()
}

/// Valgrind's other tools do not answer this request.
pub(crate) fn is_under_memcheck() -> bool {
    let (byte, mut bits) = (0u8, 0u8);
    let [byte, bits] =
        [&raw const byte, (&raw mut bits).cast_const()].map(|it| it.expose_provenance());
    client_request(GET_VBITS, [byte, bits, 1]) == 1
}

/// Runs `work`, of which valgrind then reports nothing.
pub(crate) fn unreported<T>(work: impl FnOnce() -> T) -> T {
    client_request(CHANGE_ERROR_DISABLEMENT, [1, 0, 0]);
    let result = work();
    client_request(CHANGE_ERROR_DISABLEMENT, [usize::MAX, 0, 0]);
    result
}

/// Lets us compute with bytes that the program may never have set.
pub fn mark_defined(bytes: &mut [u8]) {
    client_request(MAKE_DEFINED, [bytes.as_mut_ptr().expose_provenance(), bytes.len(), 0]);
}

/// Without valgrind, the instructions do nothing, and the result is zero.
fn client_request(request: usize, [first, second, third]: [usize; 3]) -> usize {
    let (arguments, mut result) = ([request, first, second, third, 0, 0], 0usize);
    // SAFETY: the rotations add up to whole turns. Valgrind reads the arguments, and writes only where they say.
    unsafe {
        cfg_select! {
            target_arch = "aarch64" => asm!(
                "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61",
                "orr x10, x10, x10",
                inout("x3") result, in("x4") arguments.as_ptr(), options(nostack),
            ),
            _ => asm!(
                "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51",
                "xchg rbx, rbx",
                inout("rdx") result, in("rax") arguments.as_ptr(), options(nostack),
            ),
        }
    }
    result
}
