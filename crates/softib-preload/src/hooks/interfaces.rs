//! A named node's network interfaces: the loopback, and those that hold its ports' addresses.

use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong, c_void};
use std::mem::zeroed;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use softib_core::errno::Errno;
use softib_ipc::identity;
use softib_ipc::interface::{Address, MTU, firsts};

use super::declare::hooks;
use super::socket_address::SocketAddress;
use crate::runtime::errno::{fail, set_errno};
use crate::runtime::guard::contained;
use crate::runtime::text::{c_text, copy_text};
use crate::runtime::{node_root, settings};

fn mask(held: &Address) -> IpAddr {
    let bits = !u128::MAX.checked_shr(held.prefix_length.into()).unwrap_or(0);
    match held.address {
        IpAddr::V4(_) => Ipv4Addr::from_bits((bits >> 96) as u32).into(),
        IpAddr::V6(_) => Ipv6Addr::from_bits(bits).into(),
    }
}

/// Runs `answer` on the node's addresses. `None` on the default node, which has the machine's.
pub(super) fn with_entries<T>(answer: impl FnOnce(&[Address]) -> T) -> Option<T> {
    let root = node_root::path(settings::on_named_node()?);
    contained(|| Some(answer(&identity::interfaces(root).ok()?)))?
}

/// False too in a network namespace of the process's own, which it may have to set up.
pub(super) fn has_node_network() -> bool {
    let is_shared = |it| contained(|| identity::shares_network(node_root::path(it)));
    settings::on_named_node().and_then(is_shared).unwrap_or(false)
}

fn socket_address(address: IpAddr) -> SocketAddress {
    SocketAddress::new((address, 0))
}

fn link_address(first: &Address) -> SocketAddress {
    let (sll_hatype, mac) = first.hardware();
    let mut link = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: 0,
        sll_ifindex: first.index as c_int,
        sll_hatype,
        sll_pkttype: 0,
        sll_halen: mac.len() as u8,
        sll_addr: [0; 8],
    };
    link.sll_addr[..mac.len()].copy_from_slice(&mac);
    SocketAddress { link }
}

/// An entry of `getifaddrs`, with all that it points to.
#[repr(C)]
struct Listed {
    c: libc::ifaddrs,
    name: [c_char; libc::IFNAMSIZ],
    address: SocketAddress,
    mask: SocketAddress,
}

/// One block from `calloc`, which is what libc's `freeifaddrs` frees. Null if memory is short.
fn list(entries: &[Address]) -> *mut libc::ifaddrs {
    let links = firsts(entries).map(|first| (first, true));
    let all: Vec<_> = links.chain(entries.iter().map(|entry| (entry, false))).collect();
    // SAFETY: the block has room for every entry, and zeros are a valid `Listed`.
    unsafe {
        let block = libc::calloc(all.len(), size_of::<Listed>()).cast::<Listed>();
        for (index, &(entry, is_link)) in all.iter().enumerate().take_while(|_| !block.is_null()) {
            let listed = block.add(index);
            (*listed).name = c_text(&entry.name);
            (*listed).c.ifa_name = (&raw mut (*listed).name).cast();
            (*listed).c.ifa_addr = (&raw mut (*listed).address).cast();
            (*listed).c.ifa_flags = entry.flags() as c_uint;
            if index + 1 < all.len() {
                (*listed).c.ifa_next = listed.add(1).cast();
            }
            if is_link {
                (*listed).address = link_address(entry);
                continue;
            }
            (*listed).address = socket_address(entry.address);
            if matches!(entry.address, IpAddr::V6(address) if address.is_unicast_link_local()) {
                (*listed).address.v6.sin6_scope_id = entry.index;
            }
            (*listed).mask = socket_address(mask(entry));
            (*listed).c.ifa_netmask = (&raw mut (*listed).mask).cast();
        }
        block.cast()
    }
}

/// The list and each name come from `malloc`, since libc's `if_freenameindex` frees them. Null if memory is short.
fn name_index(entries: &[Address]) -> *mut libc::if_nameindex {
    // SAFETY: the block has room for every interface and the zeros that end it.
    unsafe {
        let size = size_of::<libc::if_nameindex>();
        let block = libc::calloc(entries.len() + 1, size).cast::<libc::if_nameindex>();
        for (at, first) in firsts(entries).enumerate().take_while(|_| !block.is_null()) {
            let if_name = libc::strdup(c_text::<{ libc::IFNAMSIZ }>(&first.name).as_ptr());
            if if_name.is_null() {
                libc::if_freenameindex(block);
                return std::ptr::null_mut();
            }
            block.add(at).write(libc::if_nameindex { if_index: first.index, if_name });
        }
        block
    }
}

/// `SIOCGIFCONF`: the IPv4 addresses that fit or, without a buffer, the room that they need.
///
/// # Safety
/// The buffer is null or as long as `request` says.
unsafe fn configuration(entries: &[Address], request: &mut libc::ifconf) {
    // SAFETY: both members of the union are pointers.
    let buffer = unsafe { request.ifc_ifcu.ifcu_req };
    let room = usize::try_from(request.ifc_len).unwrap_or(0) / size_of::<libc::ifreq>();
    let room = if buffer.is_null() { usize::MAX } else { room };
    let mut count = 0;
    for entry in entries.iter().filter(|entry| entry.address.is_ipv4()).take(room) {
        if !buffer.is_null() {
            // SAFETY: `count` is below `room`, and the structs are plain integers.
            unsafe {
                let mut one = libc::ifreq { ifr_name: c_text(&entry.name), ..zeroed() };
                one.ifr_ifru.ifru_addr = socket_address(entry.address).any;
                buffer.add(count).write_unaligned(one);
            }
        }
        count += 1;
    }
    request.ifc_len = (count * size_of::<libc::ifreq>()) as c_int;
}

/// Answers a question about the interface that `request` names.
fn describe(
    entries: &[Address],
    question: c_ulong,
    request: &mut libc::ifreq,
) -> Result<(), Errno> {
    if question == libc::SIOCGIFNAME {
        // SAFETY: the union holds plain integers.
        let index = unsafe { request.ifr_ifru.ifru_ifindex };
        let entry = entries.iter().find(|it| it.index as c_int == index).ok_or(Errno::ENODEV)?;
        request.ifr_name = c_text(&entry.name);
        return Ok(());
    }
    let name = request.ifr_name.iter().take_while(|byte| **byte != 0).map(|byte| *byte as u8);
    let named = || entries.iter().filter(|entry| name.clone().eq(entry.name.bytes()));
    let first = named().next().ok_or(Errno::ENODEV)?;
    let ipv4 = || named().find(|entry| entry.address.is_ipv4()).ok_or(Errno::EADDRNOTAVAIL);
    // SAFETY: a socket address is plain integers.
    let plain = |address| unsafe { socket_address(address).any };
    let answer = &mut request.ifr_ifru;
    match question {
        libc::SIOCGIFFLAGS => answer.ifru_flags = first.flags() as i16,
        libc::SIOCGIFINDEX => answer.ifru_ifindex = first.index as c_int,
        libc::SIOCGIFMTU => answer.ifru_mtu = MTU as c_int,
        libc::SIOCGIFADDR => answer.ifru_addr = plain(ipv4()?.address),
        libc::SIOCGIFNETMASK => answer.ifru_netmask = plain(mask(ipv4()?)),
        libc::SIOCGIFHWADDR => answer.ifru_hwaddr = hardware_address(first),
        // The machine may have an interface of the same name, which must not answer.
        _ => return Err(Errno::EOPNOTSUPP),
    }
    Ok(())
}

fn hardware_address(entry: &Address) -> libc::sockaddr {
    let (sa_family, mac) = entry.hardware();
    let mut address = libc::sockaddr { sa_family, sa_data: [0; 14] };
    address.sa_data[..6].copy_from_slice(&mac.map(|byte| byte as c_char));
    address
}

/// Answers an `ioctl` that asks about interfaces. `None` for any other.
///
/// # Safety
/// `argument` is null or what `question` calls for.
#[inline]
pub(super) unsafe fn ioctl(question: c_ulong, argument: *mut c_void) -> Option<Result<(), Errno>> {
    use libc::{
        SIOCGIFADDR, SIOCGIFFLAGS, SIOCGIFHWADDR, SIOCGIFINDEX, SIOCGIFMTU, SIOCGIFNETMASK,
    };
    // SAFETY: the caller's promise.
    unsafe {
        match question {
            libc::SIOCGIFCONF => {
                let request = argument.cast::<libc::ifconf>().as_mut()?;
                with_entries(|entries| configuration(entries, request)).map(Ok)
            }
            SIOCGIFFLAGS
            | SIOCGIFINDEX
            | SIOCGIFMTU
            | SIOCGIFADDR
            | SIOCGIFNETMASK
            | SIOCGIFHWADDR
            | libc::SIOCGIFNAME
            | libc::SIOCETHTOOL => {
                let request = argument.cast::<libc::ifreq>().as_mut()?;
                with_entries(|entries| describe(entries, question, request))
            }
            _ => None,
        }
    }
}

hooks! { |next, forward|
    fn getifaddrs(found: *mut *mut libc::ifaddrs) -> c_int {
        let Some(first) = with_entries(list) else { return forward() };
        // SAFETY: the caller's promise.
        unsafe { found.write(first) };
        if first.is_null() { fail(Errno::ENOMEM) } else { 0 }
    }
    fn if_nameindex() -> *mut libc::if_nameindex {
        with_entries(name_index).unwrap_or_else(forward)
    }
    fn if_nametoindex(name: *const c_char) -> c_uint {
        // SAFETY: the caller's promise.
        let wanted = unsafe { CStr::from_ptr(name) }.to_bytes();
        let is_named = |entry: &&Address| entry.name.as_bytes() == wanted;
        match with_entries(|entries| entries.iter().find(is_named).map(|entry| entry.index)) {
            Some(Some(index)) => index,
            Some(None) => {
                set_errno(Errno::ENODEV);
                0
            }
            None => forward(),
        }
    }
    fn if_indextoname(index: c_uint, name: *mut c_char) -> *mut c_char {
        // SAFETY: the caller's promise.
        let copy = |entry: &Address| entry.index == index && unsafe { copy_text(&entry.name, name, libc::IFNAMSIZ) };
        match with_entries(|entries| entries.iter().any(copy)) {
            Some(true) => name,
            Some(false) => {
                set_errno(Errno::ENXIO);
                std::ptr::null_mut()
            }
            None => forward(),
        }
    }
}
