//! IP socket addresses as C has them.

use std::ffi::c_void;
use std::mem::zeroed;
use std::net::SocketAddr;

use libc::socklen_t;
use softib_os::interfaces::ip_address;

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) union SocketAddress {
    pub any: libc::sockaddr,
    pub v4: libc::sockaddr_in,
    pub v6: libc::sockaddr_in6,
    pub link: libc::sockaddr_ll,
}

impl SocketAddress {
    pub fn new(address: impl Into<SocketAddr>) -> Self {
        // SAFETY: these are plain integers.
        let mut result: Self = unsafe { zeroed() };
        match address.into() {
            SocketAddr::V4(address) => {
                result.v4.sin_family = libc::AF_INET as u16;
                result.v4.sin_port = address.port().to_be();
                result.v4.sin_addr.s_addr = u32::from_ne_bytes(address.ip().octets());
            }
            SocketAddr::V6(address) => {
                result.v6.sin6_family = libc::AF_INET6 as u16;
                result.v6.sin6_port = address.port().to_be();
                result.v6.sin6_addr.s6_addr = address.ip().octets();
            }
        }
        result
    }

    pub fn as_ptr(&self) -> *const c_void {
        std::ptr::from_ref(self).cast()
    }
}

pub(super) fn size_for(address: SocketAddr) -> socklen_t {
    let (v4, v6) = (size_of::<libc::sockaddr_in>(), size_of::<libc::sockaddr_in6>());
    (if address.is_ipv4() { v4 } else { v6 }) as socklen_t
}

/// `None` for another family, or one that is cut short.
///
/// # Safety
/// `address` is null or has `size` readable bytes.
#[inline]
pub(super) unsafe fn read(address: *const c_void, size: socklen_t) -> Option<SocketAddr> {
    /// Linux also takes an IPv6 address without its scope.
    const SHORTEST_IPV6: usize = 24;
    let size = (size as usize).min(size_of::<SocketAddress>());
    if address.is_null() || size < size_of::<libc::sockaddr_in>() {
        return None;
    }
    // SAFETY: the caller's promise. The copy is whole and aligned, and both families have the port in one place.
    unsafe {
        let mut copy: SocketAddress = zeroed();
        (&raw mut copy).cast::<u8>().copy_from_nonoverlapping(address.cast(), size);
        let ip =
            ip_address(copy.as_ptr().cast()).filter(|it| it.is_ipv4() || size >= SHORTEST_IPV6)?;
        Some((ip, u16::from_be(copy.v4.sin_port)).into())
    }
}

/// # Safety
/// `to` has `room` writable bytes.
pub(super) unsafe fn write(address: SocketAddr, to: *mut c_void, room: socklen_t) {
    let (size, address) = (size_for(address).min(room) as usize, SocketAddress::new(address));
    // SAFETY: the caller's promise.
    unsafe { to.cast::<u8>().copy_from_nonoverlapping(address.as_ptr().cast(), size) };
}
