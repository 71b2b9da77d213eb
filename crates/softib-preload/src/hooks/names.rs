//! A named node's host name, and the lookup of the fabric's nodes by name and by address.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::net::IpAddr;

use softib_core::errno::Errno;
use softib_ipc::identity::find_host;
use softib_os::interfaces::ip_address;

use super::declare::hooks;
use crate::runtime::errno::fail;
use crate::runtime::guard::contained;
use crate::runtime::text::{c_text, copy_text};
use crate::runtime::{node_root, settings};

type Name = *const c_char;
type Pointer = *mut c_void;

/// An IP address as a C string.
type Numeric = [c_char; 46];

fn host_name() -> Option<&'static str> {
    settings::get()?.node.as_deref()
}

/// The address of the node called `name`, in `family` unless that is `AF_UNSPEC`.
///
/// # Safety
/// `name` is null or a C string.
unsafe fn address_of(name: Name, family: c_int) -> Option<Numeric> {
    let root = node_root::path(settings::on_named_node()?);
    // SAFETY: the caller's promise.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) })?.to_str().ok()?;
    let is_usable = |address: IpAddr| match address {
        IpAddr::V4(_) => family != libc::AF_INET6,
        IpAddr::V6(_) => family != libc::AF_INET,
    };
    contained(|| {
        let is_wanted = |address, host: &str| is_usable(address) && host.eq_ignore_ascii_case(name);
        find_host(root, is_wanted).map(|(address, _)| c_text(&address.to_string()))
    })?
}

/// Writes the name of the node that has `address`. `None` if no node has, else whether it fit.
///
/// # Safety
/// `address` is null or a socket address, and `name` has room for `room` bytes.
unsafe fn name_of(address: *const libc::sockaddr, name: *mut c_char, room: usize) -> Option<bool> {
    let root = node_root::path(settings::on_named_node()?);
    // SAFETY: the caller's promise.
    unsafe {
        let address = ip_address(address)?.to_canonical();
        contained(|| Some(copy_text(&find_host(root, |it, _| it == address)?.1, name, room)))?
    }
}

/// # Safety
/// `found` is a result of libc's `getaddrinfo`, and `name` a C string.
unsafe fn set_canonical_name(found: &mut libc::addrinfo, name: Name) {
    if !found.ai_canonname.is_null() {
        // SAFETY: libc frees this field by itself, with `free`.
        unsafe {
            libc::free(found.ai_canonname.cast());
            found.ai_canonname = libc::strdup(name);
        }
    }
}

/// Makes the host entry for a numeric address bear `name`.
///
/// # Safety
/// `entry` is null or a result of libc's, and `name` is a C string.
unsafe fn set_entry_name(entry: *mut libc::hostent, name: Name) {
    // SAFETY: the caller's promise.
    if let Some(entry) = unsafe { entry.as_mut() } {
        // SAFETY: likewise.
        entry.h_name =
            contained(|| interned(unsafe { CStr::from_ptr(name) })).unwrap_or(entry.h_name);
    }
}

/// A copy that lasts, since a host entry has no room for one. There is one for each node looked up.
fn interned(name: &CStr) -> *mut c_char {
    // Never destroyed, since exit handlers look up hosts too.
    type Names = RefCell<ManuallyDrop<Vec<&'static CStr>>>;
    thread_local!(static NAMES: Names = const { RefCell::new(ManuallyDrop::new(Vec::new())) });
    NAMES.with_borrow_mut(|names| {
        let known = names.iter().copied().find(|known| *known == name);
        let kept = known.unwrap_or_else(|| {
            let new = &*Box::leak(CString::from(name).into_boxed_c_str());
            names.push(new);
            new
        });
        kept.as_ptr().cast_mut()
    })
}

/// Looks up a node's name by `look_up`, which takes a numeric address. `None` if no node has that name.
///
/// # Safety
/// `name` is null or a C string, and `found` gives null or the entry that `look_up` has made.
unsafe fn by_name<R: Copy>(
    (name, family): (Name, c_int),
    look_up: impl FnOnce(Name) -> R,
    found: impl FnOnce(R) -> *mut libc::hostent,
) -> Option<R> {
    // SAFETY: the caller's promise.
    unsafe {
        let result = look_up(address_of(name, family)?.as_ptr());
        set_entry_name(found(result), name);
        Some(result)
    }
}

/// The same for a node's address, of `size` bytes.
///
/// # Safety
/// `address` is null or has that size. `found` is as above.
unsafe fn by_address<R: Copy>(
    (address, size, family): (*const u8, u32, c_int),
    look_up: impl FnOnce(Name) -> R,
    found: impl FnOnce(R) -> *mut libc::hostent,
) -> Option<R> {
    let root = node_root::path(settings::on_named_node().filter(|_| !address.is_null())?);
    // SAFETY: the caller's promise.
    unsafe {
        let address: IpAddr = match (family, size) {
            (libc::AF_INET, 4) => address.cast::<[u8; 4]>().read().into(),
            (libc::AF_INET6, 16) => address.cast::<[u8; 16]>().read().into(),
            _ => return None,
        };
        let (numeric, name): (Numeric, [c_char; 64]) = contained(|| {
            let (_, name) = find_host(root, |it, _| it == address.to_canonical())?;
            Some((c_text(&address.to_string()), c_text(&name)))
        })??;
        let result = look_up(numeric.as_ptr());
        set_entry_name(found(result), name.as_ptr());
        Some(result)
    }
}

/// `struct gaicb`.
#[repr(C)]
struct Lookup {
    name: Name,
    service: Name,
    hints: *const libc::addrinfo,
    found: *mut libc::addrinfo,
    result: c_int,
}

// A node's name is replaced by its address, which libc then only has to parse.
hooks! { |next, forward|
    fn gethostname(name: *mut c_char, room: usize) -> c_int {
        let Some(ours) = host_name() else { return forward() };
        // SAFETY: the caller's promise.
        if unsafe { copy_text(ours, name, room) } { 0 } else { fail(Errno(libc::ENAMETOOLONG)) }
    }
    fn __gethostname_chk(name: *mut c_char, room: usize, real_room: usize) -> c_int {
        // SAFETY: the caller's promise.
        if room <= real_room { unsafe { gethostname(name, room) } } else { forward() }
    }
    fn uname(system: *mut libc::utsname) -> c_int {
        let result = forward();
        if let (0, Some(ours)) = (result, host_name()) {
            // SAFETY: the call has just filled it.
            unsafe { (*system).nodename = c_text(ours) };
        }
        result
    }
    fn getaddrinfo(name: Name, service: Name, hints: *const libc::addrinfo, found: *mut *mut libc::addrinfo) -> c_int {
        // SAFETY: the caller's promise. Hints of zeros ask for nothing.
        let mut hints = unsafe { hints.as_ref().copied().unwrap_or(std::mem::zeroed()) };
        if hints.ai_flags & libc::AI_NUMERICHOST != 0 {
            return forward();
        }
        let takes_both = hints.ai_flags & libc::AI_V4MAPPED != 0 && hints.ai_family == libc::AF_INET6;
        let family = if takes_both { libc::AF_UNSPEC } else { hints.ai_family };
        // SAFETY: the caller's promise.
        let Some(numeric) = (unsafe { address_of(name, family) }) else { return forward() };
        // That flag asks about the machine's interfaces, not the node's.
        hints.ai_flags &= !libc::AI_ADDRCONFIG;
        // SAFETY: the name is a C string, and the rest is the caller's promise.
        let result = unsafe { next(numeric.as_ptr(), service, &hints, found) };
        if result == 0 {
            // SAFETY: the call has just left its result there.
            unsafe { set_canonical_name(&mut **found, name) };
        }
        result
    }
    fn getnameinfo(address: *const libc::sockaddr, length: u32, name: *mut c_char, room: u32, service: *mut c_char, service_room: u32, flags: c_int) -> c_int {
        if host_name().is_none() || name.is_null() || flags & libc::NI_NUMERICHOST != 0 {
            return forward();
        }
        // This checks the address and fills in the service.
        let numeric = flags & !libc::NI_NAMEREQD | libc::NI_NUMERICHOST;
        let mut scratch = [0; libc::NI_MAXHOST as usize];
        // SAFETY: the scratch buffer has that room, and the rest is the caller's promise.
        if unsafe { next(address, length, scratch.as_mut_ptr(), libc::NI_MAXHOST, service, service_room, numeric) } != 0 {
            return forward();
        }
        // SAFETY: the caller's promise.
        match unsafe { name_of(address, name, room as usize) } {
            Some(true) => 0,
            Some(false) => libc::EAI_OVERFLOW,
            None => forward(),
        }
    }
    fn getaddrinfo_a(mode: c_int, lookups: *const *mut Lookup, count: c_int, event: Pointer) -> c_int {
        if host_name().is_none() || count <= 0 {
            return forward();
        }
        // SAFETY: the caller's promise. The copy has room for the list, and libc skips its null entries.
        unsafe {
            let rest = libc::calloc(count as usize, size_of::<Pointer>()).cast::<*mut Lookup>();
            if rest.is_null() {
                return libc::EAI_MEMORY;
            }
            for at in 0..count as usize {
                match lookups.add(at).read().as_mut() {
                    Some(it) if address_of(it.name, libc::AF_UNSPEC).is_some() => {
                        it.result = getaddrinfo(it.name, it.service, it.hints, &mut it.found);
                    }
                    _ => rest.add(at).write(lookups.add(at).read()),
                }
            }
            let result = next(mode, rest, count, event);
            libc::free(rest.cast());
            result
        }
    }
    fn gethostbyname(name: Name) -> *mut libc::hostent {
        // SAFETY: the caller's promise, and our address is a C string.
        unsafe { by_name((name, libc::AF_INET), |it| next(it), |entry| entry) }.unwrap_or_else(forward)
    }
    fn gethostbyname2(name: Name, family: c_int) -> *mut libc::hostent {
        // SAFETY: the caller's promise, and our address is a C string.
        unsafe { by_name((name, family), |it| next(it, family), |entry| entry) }.unwrap_or_else(forward)
    }
    fn gethostbyaddr(address: *const u8, size: u32, family: c_int) -> *mut libc::hostent {
        // SAFETY: the caller's promise, and our address is a C string.
        unsafe { by_address((address, size, family), |it| gethostbyname2(it, family), |entry| entry) }
            .unwrap_or_else(forward)
    }
    fn gethostbyname_r(name: Name, entry: Pointer, buffer: Pointer, room: usize, found: *mut *mut libc::hostent, error: Pointer) -> c_int {
        // SAFETY: the caller's promise, and our address is a C string.
        unsafe { by_name((name, libc::AF_INET), |it| next(it, entry, buffer, room, found, error), |_| *found) }
            .unwrap_or_else(forward)
    }
    fn gethostbyname2_r(name: Name, family: c_int, entry: Pointer, buffer: Pointer, room: usize, found: *mut *mut libc::hostent, error: Pointer) -> c_int {
        // SAFETY: the caller's promise, and our address is a C string.
        unsafe { by_name((name, family), |it| next(it, family, entry, buffer, room, found, error), |_| *found) }
            .unwrap_or_else(forward)
    }
    fn gethostbyaddr_r(address: *const u8, size: u32, family: c_int, entry: Pointer, buffer: Pointer, room: usize, found: *mut *mut libc::hostent, error: Pointer) -> c_int {
        // SAFETY: the caller's promise, and our address is a C string.
        unsafe {
            let look_up = |it| gethostbyname2_r(it, family, entry, buffer, room, found, error);
            by_address((address, size, family), look_up, |_| *found).unwrap_or_else(forward)
        }
    }
}
