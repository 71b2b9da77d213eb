//! Go's system calls on x86-64, which it makes without the C library.
//!
//! A program's go through one assembly function since Go 1.19, and the collector's `madvise` through another. We know
//! them by their code, since programs are often stripped. A runtime that has neither is left alone.

use std::arch::naked_asm;
use std::ffi::c_long;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::patch::{self, Wrapped};
use crate::pin::calls::{INTERCEPTED, intercept};

/// `Syscall6`: four moves from Go's registers to the kernel's, the call, and the test for an error.
const SYSTEM_CALL: &[u8] =
    b"\x49\x89\xf2\x48\x89\xfa\x48\x89\xce\x48\x89\xdf\x0f\x05\x48\x3d\x01\xf0\xff\xff";
/// `runtime.madvise`: three loads from the stack, the number, the call, and the store of its result.
const MADVISE: &[u8] = b"\x48\x8b\x7c\x24\x08\x48\x8b\x74\x24\x10\x8b\x54\x24\x18\
    \x48\xc7\xc0\x1c\x00\x00\x00\x0f\x05\x89\x44\x24\x20\xc3";

const STACK_SIZE: usize = 256 << 10;
const NUMBERS: usize = 512;

/// By the number of a system call.
static IS_INTERCEPTED: [AtomicBool; NUMBERS] = [const { AtomicBool::new(false) }; NUMBERS];

/// Makes a system call in another way, and returns its result as the C library does. `None` declines.
pub type Handler = unsafe fn(c_long, [usize; 6]) -> Option<isize>;

static HANDLER: OnceLock<Handler> = OnceLock::new();

static ORIGINAL_SYSTEM_CALL: AtomicUsize = AtomicUsize::new(0);

/// The code of a Go program.
pub struct Runtime(Range<usize>);

impl Runtime {
    pub fn find() -> Option<Self> {
        // SAFETY: the name is a C string. Every Go program that calls C exports it.
        let symbol = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"_cgo_topofstack".as_ptr()) };
        if symbol.is_null() {
            // SAFETY: takes no arguments. It clears the error, which is not the program's.
            unsafe { libc::dlerror() };
            return None;
        }
        Some(Self(crate::modules::segment_of(symbol as usize)))
    }

    fn function(&self, start: &[u8], wrapper: unsafe extern "C" fn()) -> Option<Wrapped> {
        let Self(code) = self;
        // SAFETY: the segment is mapped and readable.
        let found = unsafe {
            libc::memmem(code.start as *const _, code.len(), start.as_ptr().cast(), start.len())
        };
        (!found.is_null())
            .then_some(Wrapped { function: found as usize, wrapper: wrapper as usize })
    }

    /// Has `handler` make the calls with these numbers.
    pub fn divert(&self, numbers: impl IntoIterator<Item = c_long>, handler: Handler) {
        HANDLER.get_or_init(|| handler);
        self.intercept(numbers);
    }

    pub(super) fn redirect(&self) {
        self.intercept(INTERCEPTED);
    }

    fn intercept(&self, numbers: impl IntoIterator<Item = c_long>) {
        for number in numbers {
            IS_INTERCEPTED[number as usize].store(true, SeqCst);
        }
        let Some(general) = self.function(SYSTEM_CALL, system_call) else { return };
        if ORIGINAL_SYSTEM_CALL.swap(general.function, SeqCst) == 0 {
            let wrapped: Vec<_> =
                [general].into_iter().chain(self.function(MADVISE, madvise)).collect();
            // SAFETY: each wrapper follows its function's convention, and makes the same call.
            unsafe { patch::redirect(&self.0, &wrapped) };
        }
    }
}

/// Takes the number in `rax` and the arguments in `rbx`, `rcx`, `rdi`, `rsi`, `r8` and `r9`. Returns the result in
/// `rax`, a second one in `rbx`, and the error in `rcx`.
#[unsafe(naked)]
unsafe extern "C" fn system_call() {
    naked_asm!(
        "cmp rax, {numbers}",
        "jae 2f",
        "lea r10, [rip + {is_intercepted}]",
        "cmp byte ptr [r10 + rax], 0",
        "jne 3f",
        "2:",
        "jmp [rip + {original}]",
        "3:",
        "call {on_large_stack}",
        "xor ebx, ebx",
        "xor ecx, ecx",
        "cmp rax, -4095",
        "jb 4f",
        "sub rcx, rax",
        "mov rax, -1",
        "4:",
        "ret",
        numbers = const NUMBERS,
        is_intercepted = sym IS_INTERCEPTED,
        original = sym ORIGINAL_SYSTEM_CALL,
        on_large_stack = sym on_large_stack,
    );
}

/// Takes its arguments on the stack, and leaves the kernel's result above them.
#[unsafe(naked)]
unsafe extern "C" fn madvise() {
    naked_asm!(
        "mov eax, {number}",
        "mov rbx, [rsp + 8]",
        "mov rcx, [rsp + 16]",
        "mov edi, [rsp + 24]",
        "call {on_large_stack}",
        "mov [rsp + 32], eax",
        "ret",
        number = const libc::SYS_madvise,
        on_large_stack = sym on_large_stack,
    );
}

/// Takes the registers of [`system_call`], and returns the kernel's result. A goroutine's stack has no room for `run`.
#[unsafe(naked)]
unsafe extern "C" fn on_large_stack() {
    naked_asm!(
        "push rbp",
        "mov rbp, rsp",
        "push r9", "push r8", "push rsi", "push rdi", "push rcx", "push rbx", "push rax",
        // 8 TiB below our code, the stack is in no gap that the program is about to use.
        "lea rdi, [rip]",
        "and rdi, -4096",
        "mov rax, 1 << 43",
        "sub rdi, rax",
        "mov esi, {size}",
        "mov edx, {protection}",
        "mov r10d, {flags}",
        "mov r8, -1",
        "xor r9d, r9d",
        "mov eax, {mmap}",
        "syscall",
        "cmp rax, -4095",
        "jae 2f",
        "mov rbx, rax",
        "mov rdi, rsp",
        "lea rsp, [rbx + {size}]",
        "call {run}",
        "mov rsp, rbp",
        "mov rdi, rbx",
        "mov rbx, rax",
        "mov esi, {size}",
        "mov eax, {munmap}",
        "syscall",
        "mov rax, rbx",
        // Go keeps zero there.
        "xorps xmm15, xmm15",
        "2:",
        "leave",
        "ret",
        size = const STACK_SIZE,
        protection = const libc::PROT_READ | libc::PROT_WRITE,
        flags = const libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK,
        mmap = const libc::SYS_mmap,
        munmap = const libc::SYS_munmap,
        run = sym run,
    );
}

unsafe extern "C" fn run(&[number, a, b, c, d, e, f]: &[usize; 7]) -> isize {
    let number = number as c_long;
    // SAFETY: the program has asked for just this call.
    let call = || unsafe { libc::syscall(number, a, b, c, d, e, f) as isize };
    // SAFETY: these are its arguments.
    let handled = HANDLER.get().and_then(|handler| unsafe { handler(number, [a, b, c, d, e, f]) });
    // SAFETY: likewise.
    match handled.unwrap_or_else(|| unsafe { intercept(number, &[a, b, c, d, e], call) }) {
        -1 => -(std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO) as isize),
        result => result,
    }
}
