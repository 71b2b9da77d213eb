//! The socket calls. It hands IP addresses to `ports`, and netlink's messages to `netlink`.

use std::ffi::{c_int, c_uint, c_void};
use std::net::SocketAddr;
use std::slice;

use libc::{mmsghdr, msghdr, socklen_t};
use softib_core::errno::Errno;
use softib_ipc::protocol::SocketCall;

use super::declare::hooks;
use super::netlink::{self, is_refused, piece, sent};
use super::ports;
use super::socket_address::{self, SocketAddress, size_for};
use crate::runtime::errno::{errno, fail};
use crate::runtime::settings;

type Address = *const c_void;

/// The address, if it is one of IP and this is a named node.
///
/// # Safety
/// `address` is null or has `size` readable bytes.
#[inline]
unsafe fn on_node(address: Address, size: socklen_t) -> Option<SocketAddr> {
    settings::on_named_node()?;
    // SAFETY: the caller's promise.
    unsafe { socket_address::read(address, size) }
}

/// Makes `call` with `real` in place of `given`, or else `unchanged`, which keeps an IPv6 scope.
fn with_real<R: From<i8>>(
    given: SocketAddr,
    real: Result<Option<SocketAddr>, Errno>,
    unchanged: impl FnOnce() -> R,
    call: impl FnOnce(Address, socklen_t) -> R,
) -> R {
    match real {
        Ok(None) => R::from(0),
        Ok(Some(real)) if real == given => unchanged(),
        Ok(Some(real)) => call(SocketAddress::new(real).as_ptr(), size_for(real)),
        Err(errno) => R::from(fail(errno) as i8),
    }
}

/// Makes a call that reports an address, and lets `rename` replace it.
///
/// # Safety
/// The pointers are those that `call` gives the kernel.
#[inline]
unsafe fn reporting<R: Copy + Default + PartialOrd>(
    fd: c_int,
    (address, size): (*mut c_void, *mut socklen_t),
    call: impl FnOnce() -> R,
    rename: impl FnOnce(SocketAddr) -> Option<SocketAddr>,
) -> R {
    if address.is_null() || size.is_null() {
        return call();
    }
    // SAFETY: the caller's promise.
    let read_size = || unsafe { size.read_unaligned() };
    let (room, result) = (read_size(), call());
    if result >= R::default() {
        // SAFETY: the same.
        unsafe { reported(fd, address, room.min(read_size()), rename) };
    }
    result
}

/// # Safety
/// The kernel has just written `size` bytes at `address`.
#[inline]
unsafe fn reported(
    fd: c_int,
    address: *mut c_void,
    size: socklen_t,
    rename: impl FnOnce(SocketAddr) -> Option<SocketAddr>,
) {
    // SAFETY: the caller's promise.
    unsafe {
        match on_node(address, size).and_then(rename) {
            Some(name) => socket_address::write(name, address, size),
            None => netlink::received(fd, address, size),
        }
    }
}

// Every body relies on the caller's promise.
hooks! { |next, forward|
    fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int {
        if family != libc::AF_NETLINK {
            return forward();
        }
        netlink::socket(kind, protocol).unwrap_or_else(forward)
    }
    fn bind(fd: c_int, address: Address, size: socklen_t) -> c_int {
        // SAFETY: the caller's promise.
        if let Some(given) = unsafe { on_node(address, size) } {
            let real = ports::prepare(fd, SocketCall::Bind, given);
            // SAFETY: our address has that size.
            return with_real(given, real, forward, |real, size| unsafe { next(fd, real, size) });
        }
        // SAFETY: the caller's promise.
        unsafe { netlink::bind(fd, (address, size), true) }.unwrap_or_else(forward)
    }
    fn listen(fd: c_int, backlog: c_int) -> c_int {
        ports::name_listener(fd).map_or_else(fail, |()| forward())
    }
    fn connect(fd: c_int, address: Address, size: socklen_t) -> c_int {
        // SAFETY: the caller's promise.
        let Some(given) = (unsafe { on_node(address, size) }) else {
            // SAFETY: the same.
            return unsafe { netlink::bind(fd, (address, size), false) }.unwrap_or_else(forward);
        };
        with_real(given, ports::prepare(fd, SocketCall::Connect, given), forward, |real, size| {
            // SAFETY: our address has that size.
            let attempt = || unsafe { next(fd, real, size) };
            // That error ends an earlier attempt, whose failure has been read. The fabric awaits this one.
            match attempt() {
                ..0 if errno() == Errno(libc::ECONNABORTED) => attempt(),
                result => result,
            }
        })
    }
    fn accept, getpeername(fd: c_int, address: *mut c_void, size: *mut socklen_t) -> c_int {
        // SAFETY: the caller's promise.
        unsafe { reporting(-1, (address, size), forward, ports::peer_name) }
    }
    fn accept4(fd: c_int, address: *mut c_void, size: *mut socklen_t, flags: c_int) -> c_int {
        // SAFETY: the caller's promise.
        unsafe { reporting(-1, (address, size), forward, ports::peer_name) }
    }
    fn getsockname(fd: c_int, address: *mut c_void, size: *mut socklen_t) -> c_int {
        // SAFETY: the caller's promise.
        unsafe {
            netlink::name(fd, address, size)
                .unwrap_or_else(|| reporting(-1, (address, size), forward, |real| ports::own_name(fd, real)))
        }
    }
    fn send(fd: c_int, bytes: *const u8, length: usize, flags: c_int) -> isize {
        // SAFETY: the caller's promise.
        unsafe { sent(fd, forward(), &piece(bytes, length)) }
    }
    fn sendto(fd: c_int, bytes: *const u8, length: usize, flags: c_int, to: Address, size: socklen_t) -> isize {
        // SAFETY: the caller's promise, and our address has its size.
        unsafe {
            let Some(given) = on_node(to, size) else { return sent(fd, forward(), &piece(bytes, length)) };
            let real = ports::destination(fd, given, flags).map(Some);
            with_real(given, real, forward, |real, size| next(fd, bytes, length, flags, real, size))
        }
    }
    fn sendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> isize {
        // SAFETY: the caller's promise, and our address has its size.
        unsafe {
            let Some(&copy) = message.as_ref() else { return forward() };
            if let Some(given) = on_node(copy.msg_name, copy.msg_namelen) {
                let real = ports::destination(fd, given, flags).map(Some);
                return with_real(given, real, forward, |real, msg_namelen| {
                    next(fd, &msghdr { msg_name: real.cast_mut(), msg_namelen, ..copy }, flags)
                });
            }
            let result = forward();
            if !is_refused(result) || copy.msg_iovlen == 0 || netlink::protocol_of(fd).is_none() {
                return result;
            }
            sent(fd, result, slice::from_raw_parts(copy.msg_iov, copy.msg_iovlen))
        }
    }
    fn sendmmsg(fd: c_int, messages: *mut mmsghdr, count: c_uint, flags: c_int) -> c_int {
        if messages.is_null() || settings::on_named_node().is_none() && netlink::protocol_of(fd).is_none() {
            return forward();
        }
        for index in 0..count.min(libc::UIO_MAXIOV as c_uint) {
            // SAFETY: the caller's promise.
            let message = unsafe { &mut *messages.add(index as usize) };
            // SAFETY: the same.
            match c_uint::try_from(unsafe { sendmsg(fd, &message.msg_hdr, flags) }) {
                Ok(length) => message.msg_len = length,
                Err(_) => return if index == 0 { -1 } else { index as c_int },
            }
        }
        count.min(libc::UIO_MAXIOV as c_uint) as c_int
    }
    fn writev(fd: c_int, pieces: *const libc::iovec, count: c_int) -> isize {
        let result = forward();
        if !is_refused(result) || count <= 0 || netlink::protocol_of(fd).is_none() {
            return result;
        }
        // SAFETY: the caller's promise.
        unsafe { sent(fd, result, slice::from_raw_parts(pieces, count as usize)) }
    }
    fn setsockopt(fd: c_int, level: c_int, option: c_int, value: *const u8, size: socklen_t) -> c_int {
        if settings::on_named_node().is_some() && !value.is_null() {
            // SAFETY: the caller's promise.
            let start = unsafe { slice::from_raw_parts(value, (size as usize).min(libc::IFNAMSIZ)) };
            if ports::ignores_option(fd, level, option, start) {
                return 0;
            }
        }
        if netlink::ignores_option(fd, level, option) { 0 } else { forward() }
    }
    fn getsockopt(fd: c_int, level: c_int, option: c_int, value: *mut c_int, size: *mut socklen_t) -> c_int {
        if level == libc::SOL_NETLINK && netlink::protocol_of(fd).is_some() {
            return fail(Errno(libc::ENOPROTOOPT));
        }
        let result = forward();
        // SAFETY: the kernel has just written the size, and that many bytes of the value.
        unsafe {
            if (result, level) == (0, libc::SOL_SOCKET)
                && matches!(option, libc::SO_PROTOCOL | libc::SO_DOMAIN)
                && size.read_unaligned() == size_of::<c_int>() as socklen_t
                && let Some(protocol) = netlink::protocol_of(fd)
            {
                value.write_unaligned(if option == libc::SO_DOMAIN { libc::AF_NETLINK } else { protocol });
            }
        }
        result
    }
    fn recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> isize {
        if message.is_null() {
            return forward();
        }
        // SAFETY: the caller's promise.
        unsafe { reporting(fd, ((*message).msg_name, &raw mut (*message).msg_namelen), forward, ports::peer_name) }
    }
    fn recvmmsg(fd: c_int, messages: *mut mmsghdr, count: c_uint, flags: c_int, timeout: *mut c_void) -> c_int {
        if messages.is_null() {
            return forward();
        }
        // SAFETY: the caller's promise.
        let name = |index| unsafe { (*messages.add(index)).msg_hdr };
        let named = |count| (0..count).map(name).filter(|it| !it.msg_name.is_null());
        // The call overwrites each room, and no size that we write may exceed it.
        let room = named(count.min(libc::UIO_MAXIOV as c_uint) as usize).map(|it| it.msg_namelen).min();
        let result = forward();
        for message in named(result.max(0) as usize) {
            let size = message.msg_namelen.min(room.unwrap_or(0));
            // SAFETY: the kernel has just written at least that much.
            unsafe { reported(fd, message.msg_name, size, ports::peer_name) };
        }
        result
    }
    fn recvfrom(fd: c_int, buffer: *mut u8, length: usize, flags: c_int, sender: *mut c_void, size: *mut socklen_t) -> isize {
        // SAFETY: the caller's promise.
        unsafe { reporting(fd, (sender, size), forward, ports::peer_name) }
    }
    fn __recvfrom_chk(fd: c_int, buffer: *mut u8, length: usize, room: usize, flags: c_int, sender: *mut c_void, size: *mut socklen_t) -> isize {
        // SAFETY: the caller's promise.
        unsafe { reporting(fd, (sender, size), forward, ports::peer_name) }
    }
}
