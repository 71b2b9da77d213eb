//! Hands calls on emulated files to `files`.

use std::ffi::{c_int, c_ulong, c_void};

use softib_core::errno::Errno;

use super::declare::hooks;
use super::paths::attributes::before_read;
use super::{interfaces, netlink};
use crate::files;
use crate::runtime::errno::fail;

/// The type of the umad file's ioctls.
const RDMA_IOCTL: c_ulong = 0x1b;

fn count(result: Result<usize, Errno>) -> isize {
    result.map_or_else(|errno| fail(errno) as isize, usize::cast_signed)
}

#[inline]
fn read_other(fd: c_int, read: impl FnOnce() -> isize) -> isize {
    before_read(fd, None).map_or_else(|errno| count(Err(errno)), |()| read())
}

hooks! { |next, forward|
    fn write(fd: c_int, bytes: *const u8, length: usize) -> isize {
        let Some(file) = files::find(fd) else {
            // SAFETY: the caller's promise.
            return unsafe { netlink::sent(fd, forward(), &netlink::piece(bytes, length)) };
        };
        // SAFETY: the caller's promise.
        count(unsafe { files::write(file, bytes, length) })
    }
    fn read(fd: c_int, buffer: *mut u8, length: usize) -> isize {
        let Some(file) = files::find(fd) else { return read_other(fd, forward) };
        // SAFETY: the caller's promise.
        count(unsafe { files::read(file, buffer, length) })
    }
    fn __read_chk(fd: c_int, buffer: *mut u8, length: usize, room: usize) -> isize {
        let Some(file) = files::find(fd).filter(|_| length <= room) else { return read_other(fd, forward) };
        // SAFETY: the caller's promise.
        count(unsafe { files::read(file, buffer, length) })
    }
    fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
        let answer = if request >> 8 & 0xff == RDMA_IOCTL {
            // SAFETY: the caller's promise.
            files::find(fd).map(|file| unsafe { files::ioctl(file, request as u32, argument) })
        } else {
            // SAFETY: the caller's promise.
            unsafe { interfaces::ioctl(request, argument) }
        };
        answer.map_or_else(forward, |answer| answer.map_or_else(fail, |()| 0))
    }
}
