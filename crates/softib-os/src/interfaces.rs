//! The machine's own IP addresses.

use std::ffi::CStr;
use std::io;
use std::net::{IpAddr, Ipv4Addr};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostAddress {
    pub interface: String,
    pub address: IpAddr,
    pub prefix_length: u8,
}

/// The addresses of every interface that is up.
pub fn host_addresses() -> io::Result<Vec<HostAddress>> {
    let mut list = std::ptr::null_mut();
    // SAFETY: `list` is a place for the result.
    if unsafe { libc::getifaddrs(&mut list) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let mut found = Vec::new();
    // SAFETY: the entries, and the names and addresses that they point to, are valid until freed at the end.
    unsafe {
        for entry in std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let up = entry.ifa_flags & libc::IFF_UP as u32 != 0;
            if let (true, Some(address), Some(mask)) =
                (up, ip_address(entry.ifa_addr), ip_address(entry.ifa_netmask))
            {
                let prefix_length = match mask {
                    IpAddr::V4(mask) => mask.to_bits().leading_ones(),
                    IpAddr::V6(mask) => mask.to_bits().leading_ones(),
                } as u8;
                let interface = CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned();
                found.push(HostAddress { interface, address, prefix_length });
            }
        }
        libc::freeifaddrs(list);
    }
    Ok(found)
}

/// # Safety
/// `address` must be null or point to a socket address as long as its family implies.
pub unsafe fn ip_address(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: the family says which structure this is.
    unsafe {
        match i32::from(address.as_ref()?.sa_family) {
            libc::AF_INET => {
                let bits = address.cast::<libc::sockaddr_in>().read_unaligned().sin_addr.s_addr;
                Some(Ipv4Addr::from(bits.to_ne_bytes()).into())
            }
            libc::AF_INET6 => {
                Some(address.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr.into())
            }
            _ => None,
        }
    }
}
