//! Sends the system calls that Go makes by itself through the hooks of the functions of the same names.

use std::ffi::{CStr, c_long};
use std::sync::OnceLock;

use softib_os::pin;

use crate::runtime::settings;

type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> isize;

/// What a function returns. The upper half of an `int` is undefined.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Width {
    Int,
    Long,
    /// A path or null, where the system call gives the size of the path.
    Text,
}
use Width::{Int, Long, Text};

/// Each of these functions takes the arguments of its system call.
const PATH_CALLS: &[(c_long, &CStr, Width)] = &[
    (libc::SYS_openat, c"openat", Int),
    (libc::SYS_newfstatat, c"fstatat", Int),
    (libc::SYS_statx, c"statx", Int),
    (libc::SYS_statfs, c"statfs", Int),
    (libc::SYS_readlinkat, c"readlinkat", Long),
    (libc::SYS_getdents64, c"getdents64", Long),
    (libc::SYS_chdir, c"chdir", Int),
    (libc::SYS_fchdir, c"fchdir", Int),
    (libc::SYS_getcwd, c"getcwd", Text),
    (libc::SYS_mkdirat, c"mkdirat", Int),
    (libc::SYS_unlinkat, c"unlinkat", Int),
    (libc::SYS_renameat, c"renameat", Int),
];
const HOST_CALLS: &[(c_long, &CStr, Width)] = &[
    (libc::SYS_uname, c"uname", Int),
    (libc::SYS_ioctl, c"ioctl", Int),
    (libc::SYS_socket, c"socket", Int),
    (libc::SYS_bind, c"bind", Int),
    (libc::SYS_listen, c"listen", Int),
    (libc::SYS_connect, c"connect", Int),
    (libc::SYS_accept, c"accept", Int),
    (libc::SYS_accept4, c"accept4", Int),
    (libc::SYS_getsockname, c"getsockname", Int),
    (libc::SYS_getpeername, c"getpeername", Int),
    (libc::SYS_setsockopt, c"setsockopt", Int),
    (libc::SYS_sendto, c"sendto", Long),
    (libc::SYS_sendmsg, c"sendmsg", Long),
    (libc::SYS_sendmmsg, c"sendmmsg", Int),
    (libc::SYS_recvfrom, c"recvfrom", Long),
    (libc::SYS_recvmsg, c"recvmsg", Long),
    (libc::SYS_recvmmsg, c"recvmmsg", Int),
];

static FUNCTIONS: OnceLock<Vec<(c_long, Function, Width)>> = OnceLock::new();

/// Does nothing in other programs.
pub fn redirect() {
    let Some(runtime) = settings::get().and_then(|_| pin::GoRuntime::find()) else { return };
    let host_calls = if settings::on_named_node().is_some() { HOST_CALLS } else { &[] };
    let find = |&(number, name, width): &(c_long, &CStr, Width)| {
        // SAFETY: the name is a C string, and a function ignores arguments beyond its own.
        let function: Option<Function> =
            unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) };
        Some((number, function?, width))
    };
    let functions =
        FUNCTIONS.get_or_init(|| PATH_CALLS.iter().chain(host_calls).filter_map(find).collect());
    runtime.divert(functions.iter().map(|it| it.0), make_call);
}

/// # Safety
/// The arguments are those of the system call.
unsafe fn make_call(number: c_long, [a, b, c, d, e, f]: [usize; 6]) -> Option<isize> {
    let &(_, function, width) = FUNCTIONS.get()?.iter().find(|it| it.0 == number)?;
    // SAFETY: the caller's promise.
    let result = unsafe { function(a, b, c, d, e, f) };
    Some(match width {
        Int => result as i32 as isize,
        Long => result,
        Text if result == 0 => -1,
        // SAFETY: the function has put a C string there.
        Text => unsafe { libc::strlen(result as *const _) }.cast_signed() + 1,
    })
}
