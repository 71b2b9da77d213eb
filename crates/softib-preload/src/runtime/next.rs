//! Finds the definition that a hook hides.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use softib_core::errno::Errno;

use super::errno::{errno, fail, set_errno};
use super::substitutes;

type Dlvsym = unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char) -> *mut c_void;

pub static DLVSYM: Next = Next::new("dlvsym\0");

fn real_dlvsym() -> Dlvsym {
    // SAFETY: this is its signature.
    unsafe { std::mem::transmute::<*mut c_void, Dlvsym>(DLVSYM.address()) }
}

/// The next definition of a function in the lookup order: libc's, or another interposer's.
pub struct Next {
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Next {
    /// `name` ends in a NUL.
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicPtr::new(null_mut()) }
    }

    #[inline]
    pub fn address(&self) -> *mut c_void {
        let address = self.address.load(Relaxed);
        if address.is_null() { self.find() } else { address }
    }

    pub fn name(&self) -> &'static str {
        self.name.trim_end_matches('\0')
    }

    pub fn is_missing(&self) -> bool {
        self.address() == missing as *mut c_void
    }

    #[cold]
    pub fn find(&self) -> *mut c_void {
        let saved = errno();
        let mut address = self.look_up();
        if address.is_null() {
            // SAFETY: takes no arguments. It clears the error, which is not the program's.
            unsafe { libc::dlerror() };
            address = substitutes::find(self.name()).unwrap_or(missing as *mut c_void);
        }
        self.address.store(address, Relaxed);
        set_errno(saved);
        address
    }

    fn look_up(&self) -> *mut c_void {
        let name = self.name.as_ptr().cast();
        // SAFETY: the name ends in a NUL.
        let plain = || unsafe { libc::dlsym(libc::RTLD_NEXT, name) };
        let versioned = |version: *const c_char| {
            // SAFETY: both strings end in a NUL.
            let address = unsafe { real_dlvsym()(libc::RTLD_NEXT, name, version) };
            (!address.is_null()).then_some(address)
        };
        // Before glibc 2.36 a plain lookup finds the oldest version of a function, not the default.
        let default = match self.name {
            "realpath\0" if cfg!(target_arch = "x86_64") => versioned(c"GLIBC_2.3".as_ptr()),
            "glob\0" | "glob64\0" => versioned(c"GLIBC_2.27".as_ptr()),
            _ => None,
        };
        default.unwrap_or_else(plain)
    }
}

/// Stands in for a function that this libc lacks, should its hook be called before it is withdrawn.
extern "C" fn missing() -> isize {
    fail(Errno::ENOSYS) as isize
}
