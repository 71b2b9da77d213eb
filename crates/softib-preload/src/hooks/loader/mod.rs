//! Gives our verbs to programs that load libraries by hand.
//!
//! The loader goes by its caller's address (for RUNPATH, `$ORIGIN` and `RTLD_NEXT`), so these hooks
//! jump to the real function and do not call it.

mod image;
pub mod namespace;
pub mod rebind;
pub mod withdraw;

use std::ffi::{CStr, c_char, c_int, c_void};

use crate::exports;
use crate::runtime::guard::contained;
use crate::runtime::next::{DLVSYM, Next};

static DLOPEN: Next = Next::new("dlopen\0");

/// Defines `$name`, which shows its three arguments to `$route` and jumps where that says.
macro_rules! trampoline {
    ($name:ident => $route:ident) => {
        #[cfg_attr(not(test), unsafe(no_mangle))]
        #[cfg_attr(test, allow(dead_code))]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(
                "push rdx", "push rsi", "push rdi",
                "mov rdi, rsp",
                "call {route}",
                "pop rdi", "pop rsi", "pop rdx",
                "jmp rax",
                route = sym $route,
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(
                "stp x0, x1, [sp, #-32]!", "stp x2, x30, [sp, #16]",
                "mov x0, sp",
                "bl {route}",
                "mov x16, x0",
                "ldp x2, x30, [sp, #16]", "ldp x0, x1, [sp], #32",
                "br x16",
                route = sym $route,
            );
        }
    };
}

trampoline!(dlopen => route_dlopen);
trampoline!(dlmopen => route_dlmopen);
// AddressSanitizer calls it while it starts, before the code that it checks can run.
#[cfg(not(feature = "address-sanitizer"))]
trampoline!(dlvsym => route_dlvsym);

/// Opening libibverbs yields our own handle, whether or not the stock library is installed.
///
/// # Safety
/// `path` is null or a C string.
unsafe fn prepare_to_open(path: &mut *const c_char, flags: *const c_char) {
    if flags.addr() as c_int & libc::RTLD_DEEPBIND != 0 {
        rebind::expect_deep_binding();
    }
    // SAFETY: the caller's promise.
    if !path.is_null() && rebind::is_libibverbs(unsafe { CStr::from_ptr(*path) }.to_bytes()) {
        *path = namespace::own_path().unwrap_or(*path);
    }
}

unsafe extern "C" fn route_dlopen([path, flags, _]: &mut [*const c_char; 3]) -> *mut c_void {
    // SAFETY: `dlopen` takes null or a C string.
    unsafe { prepare_to_open(path, *flags) };
    DLOPEN.address()
}

unsafe extern "C" fn route_dlmopen([id, path, flags]: &mut [*const c_char; 3]) -> *mut c_void {
    if id.addr() as libc::Lmid_t == libc::LM_ID_NEWLM
        && !path.is_null()
        && let Some(Some(prepared)) = contained(namespace::prepared)
    {
        *id = std::ptr::without_provenance(prepared as usize);
    }
    // SAFETY: `dlmopen` takes null or a C string.
    unsafe { prepare_to_open(path, *flags) };
    namespace::DLMOPEN.address()
}

/// Our exports have no version, so `dlvsym` would pass them over. `dlsym` finds them.
#[cfg_attr(feature = "address-sanitizer", expect(dead_code))]
unsafe extern "C" fn route_dlvsym([_, name, _]: &mut [*const c_char; 3]) -> *mut c_void {
    // SAFETY: `dlvsym` takes a C string.
    if exports::is_exported(unsafe { CStr::from_ptr(*name) }.to_bytes()) {
        libc::dlsym as *mut c_void
    } else {
        DLVSYM.address()
    }
}
