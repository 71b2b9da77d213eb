//! Netlink families that we answer in the kernel's place.
//!
//! Such a socket is really [an unconnected one](super::netlink_socket) of Unix. So a request fails, and we then send the
//! answer from the socket to itself. Other sockets pay only for a look at a result.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{c_int, c_void};
use std::os::fd::IntoRawFd;
use std::slice;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libc::{sockaddr_nl, socklen_t};
use softib_core::errno::Errno;
use softib_devfile::rtnetlink;

use super::interfaces::{has_node_network, with_entries};
use super::netlink_socket::{self, NetlinkSocket};
use super::rdma_netlink;
use crate::runtime::errno::{errno, fail};
use crate::runtime::guard::contained;
use crate::runtime::settings;

#[derive(Clone, Copy)]
enum Family {
    Route,
    Rdma,
}

impl Family {
    const ALL: [Self; 2] = [Self::Route, Self::Rdma];

    /// `Ok(None)` leaves the protocol to the kernel.
    fn of(protocol: c_int) -> Result<Option<Self>, Errno> {
        match protocol {
            libc::NETLINK_RDMA if settings::get().is_some() => Ok(Some(Self::Rdma)),
            // It would list the machine's sockets. Without it `ss` reads /proc.
            libc::NETLINK_SOCK_DIAG if has_node_network() => Err(Errno::EPROTONOSUPPORT),
            libc::NETLINK_ROUTE if has_node_network() => Ok(Some(Self::Route)),
            _ => Ok(None),
        }
    }

    fn protocol(self) -> c_int {
        match self {
            Self::Route => libc::NETLINK_ROUTE,
            Self::Rdma => libc::NETLINK_RDMA,
        }
    }

    /// The datagrams that answer `request` from the socket with this port.
    fn answer(self, request: &[u8], port: u32) -> Option<Vec<Vec<u8>>> {
        match self {
            Self::Route => with_entries(|all| rtnetlink::answer(all, request, port)),
            Self::Rdma => rdma_netlink::answer(request, port),
        }
    }
}

fn emulated(fd: c_int) -> Option<NetlinkSocket> {
    settings::get().and_then(|_| NetlinkSocket::of(fd))
}

/// The protocol that the socket stands for, if it is one of ours.
pub(super) fn protocol_of(fd: c_int) -> Option<c_int> {
    Some(emulated(fd)?.protocol)
}

/// Makes a netlink socket. `None` leaves that to the kernel.
pub(super) fn socket(kind: c_int, protocol: c_int) -> Option<c_int> {
    let open = |_| Ok(netlink_socket::open(protocol, kind)?.into_raw_fd());
    Some(Family::of(protocol).transpose()?.and_then(open).unwrap_or_else(fail))
}

/// Does what `bind`, or else `connect`, does with a netlink address. `None` unless the socket is one of ours.
///
/// # Safety
/// `address` is null or has `size` readable bytes.
#[inline]
pub(super) unsafe fn bind(
    fd: c_int,
    (address, size): (*const c_void, socklen_t),
    is_own: bool,
) -> Option<c_int> {
    let is_whole = !address.is_null() && size as usize >= size_of::<sockaddr_nl>();
    // SAFETY: the caller's promise.
    let address = is_whole.then(|| unsafe { address.cast::<sockaddr_nl>().read_unaligned() })?;
    let socket = (address.nl_family == libc::AF_NETLINK as u16).then(|| emulated(fd))??;
    // We send nothing to any group.
    let bound = socket.bind(if is_own { address.nl_pid } else { 0 });
    Some(bound.map_or_else(|error| fail(Errno(error.raw_os_error())), |_| 0))
}

fn address_of(port: u32) -> sockaddr_nl {
    // SAFETY: it holds only integers.
    let mut address: sockaddr_nl = unsafe { std::mem::zeroed() };
    (address.nl_family, address.nl_pid) = (libc::AF_NETLINK as u16, port);
    address
}

/// Does what `getsockname` does. `None` unless the socket is one of ours.
///
/// # Safety
/// The pointers are null, or those that the call takes.
pub(super) unsafe fn name(fd: c_int, address: *mut c_void, size: *mut socklen_t) -> Option<c_int> {
    let own = address_of(emulated(fd).filter(|_| !address.is_null() && !size.is_null())?.port());
    // SAFETY: the caller's promise.
    unsafe {
        let room = (size.read_unaligned() as usize).min(size_of_val(&own));
        address.cast::<u8>().copy_from((&raw const own).cast(), room);
        size.write_unaligned(size_of_val(&own) as socklen_t);
    }
    Some(0)
}

/// Whether a socket of ours is to take this option and do nothing. Its send buffer holds our answers.
#[inline]
pub(super) fn ignores_option(fd: c_int, level: c_int, option: c_int) -> bool {
    (level == libc::SOL_NETLINK || (level, option) == (libc::SOL_SOCKET, libc::SO_SNDBUF))
        && emulated(fd).is_some()
}

/// For each port, the rest of a dump that was too long for its socket. It follows as the program reads.
static BACKLOGS: Mutex<BTreeMap<u32, VecDeque<Vec<u8>>>> = Mutex::new(BTreeMap::new());
/// Few programs ever need that lock.
static HAS_BACKLOGS: AtomicBool = AtomicBool::new(false);

fn send_what_fits(
    socket: NetlinkSocket,
    port: u32,
    datagrams: &mut VecDeque<Vec<u8>>,
) -> rustix::io::Result<()> {
    while let Some(first) = datagrams.front() {
        match socket.deliver(port, first) {
            Err(rustix::io::Errno::AGAIN) => break,
            result => result?,
        };
        datagrams.pop_front();
    }
    Ok(())
}

#[cold]
fn continue_dump(socket: NetlinkSocket) {
    let port = socket.port();
    contained(|| send_what_fits(socket, port, BACKLOGS.lock().ok()?.get_mut(&port)?).ok());
}

/// Whether a call that sends may have failed only because no kernel listens.
#[inline]
pub(super) fn is_refused(result: isize) -> bool {
    result < 0 && matches!(errno().0, libc::ENOTCONN | libc::EINVAL)
}

/// Gives the `result` of sending these pieces, or answers them if they were for the kernel.
///
/// # Safety
/// Each piece is readable.
#[inline]
pub(super) unsafe fn sent(fd: c_int, result: isize, pieces: &[libc::iovec]) -> isize {
    let Some(socket) = is_refused(result).then(|| emulated(fd)).flatten() else { return result };
    let answered = contained(|| {
        // SAFETY: the caller's promise.
        let bytes =
            |it: &libc::iovec| unsafe { slice::from_raw_parts(it.iov_base.cast(), it.iov_len) };
        let request: Vec<u8> =
            pieces.iter().filter(|it| it.iov_len != 0).flat_map(bytes).copied().collect();
        let family = Family::ALL.into_iter().find(|it| it.protocol() == socket.protocol)?;
        let port = socket.bind(0).ok()?;
        let mut answer = family.answer(&request, port)?.into();
        send_what_fits(socket, port, &mut answer).ok()?;
        if !answer.is_empty() || HAS_BACKLOGS.load(Relaxed) {
            HAS_BACKLOGS.store(true, Relaxed);
            BACKLOGS.lock().ok()?.insert(port, answer);
        }
        Some(request.len().cast_signed())
    });
    answered.flatten().unwrap_or_else(|| fail(Errno::ENOBUFS) as isize)
}

pub(super) fn piece(bytes: *const u8, length: usize) -> [libc::iovec; 1] {
    [libc::iovec { iov_base: bytes.cast_mut().cast(), iov_len: length }]
}

/// Makes an answer of ours come from port 0, as programs require.
///
/// # Safety
/// `sender` has `size` bytes in which the kernel has just said where a datagram came from.
#[inline]
pub(super) unsafe fn received(fd: c_int, sender: *mut c_void, size: socklen_t) {
    if size == size_of::<sockaddr_nl>() as socklen_t
        // SAFETY: the caller's promise.
        && unsafe { netlink_socket::is_name(sender) }
        && let Some(own) = emulated(fd)
    {
        // SAFETY: the same.
        unsafe { sender.cast::<sockaddr_nl>().write_unaligned(address_of(0)) };
        if HAS_BACKLOGS.load(Relaxed) {
            continue_dump(own);
        }
    }
}
