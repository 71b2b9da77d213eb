//! Netlink families that we answer in the kernel's place.
//!
//! Such a socket is really one of `NETLINK_USERSOCK`, which takes the same calls but has no kernel behind it. So a
//! request fails, and we then send the answer from the socket to itself. Other sockets pay only for a look at a result.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{c_int, c_void};
use std::os::fd::BorrowedFd;
use std::slice;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libc::{sockaddr_nl, socklen_t};
use rustix::net::netlink::{self, SocketAddrNetlink};
use rustix::net::{SendFlags, sockopt};
use softib_core::errno::Errno;
use softib_devfile::rtnetlink;

use super::interfaces::{has_node_network, with_entries};
use super::rdma_netlink;
use crate::runtime::errno::{errno, fail};
use crate::runtime::guard::contained;
use crate::runtime::settings;

const NETLINK_RDMA: c_int = 20;

/// A socket carries its family as its `SO_PRIORITY`, which netlink ignores, and which follows it through `dup` and `exec`.
#[derive(Clone, Copy)]
enum Family {
    Route = 1,
    Rdma,
}

impl Family {
    const ALL: [Self; 2] = [Self::Route, Self::Rdma];

    /// `Ok(None)` leaves the protocol to the kernel.
    fn of(protocol: c_int) -> Result<Option<Self>, Errno> {
        match protocol {
            NETLINK_RDMA if settings::get().is_some() => Ok(Some(Self::Rdma)),
            // It would list the machine's sockets. Without it `ss` reads /proc.
            libc::NETLINK_SOCK_DIAG if has_node_network() => Err(Errno::EPROTONOSUPPORT),
            libc::NETLINK_ROUTE if has_node_network() => Ok(Some(Self::Route)),
            _ => Ok(None),
        }
    }

    fn protocol(self) -> c_int {
        match self {
            Self::Route => libc::NETLINK_ROUTE,
            Self::Rdma => NETLINK_RDMA,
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

struct Emulated {
    socket: BorrowedFd<'static>,
    port: u32,
    family: Family,
}

/// Reads or sets a socket's priority, past our own hooks.
fn priority(call: libc::c_long, fd: c_int, mut value: c_int) -> c_int {
    let mut size = size_of::<c_int>() as socklen_t;
    let size = if call == libc::SYS_getsockopt { &raw mut size as usize } else { size as usize };
    // SAFETY: the value has that size.
    unsafe { libc::syscall(call, fd, libc::SOL_SOCKET, libc::SO_PRIORITY, &raw mut value, size) };
    value
}

fn emulated(fd: c_int) -> Option<Emulated> {
    settings::get().filter(|_| fd >= 0)?;
    // SAFETY: a call on it has just reached a socket, and it is used only until that call's hook returns.
    let socket = unsafe { BorrowedFd::borrow_raw(fd) };
    let own = SocketAddrNetlink::try_from(rustix::net::getsockname(socket).ok()?).ok()?;
    sockopt::socket_protocol(socket).ok().filter(|it| *it == Some(netlink::USERSOCK))?;
    let mark = priority(libc::SYS_getsockopt, fd, 0);
    let family = Family::ALL.into_iter().find(|it| *it as c_int == mark)?;
    Some(Emulated { socket, port: own.pid(), family })
}

/// The protocol that the socket stands for, if it is one of ours.
pub(super) fn protocol_of(fd: c_int) -> Option<c_int> {
    Some(emulated(fd)?.family.protocol())
}

/// Makes a netlink socket by `open`, which takes a protocol.
pub(super) fn socket(protocol: c_int, open: impl Fn(c_int) -> c_int) -> c_int {
    match Family::of(protocol) {
        Ok(Some(family)) => match open(libc::NETLINK_USERSOCK) {
            // The kernel's RDMA netlink would list the machine's devices. Without any, the libraries read sysfs.
            ..0 if protocol == NETLINK_RDMA => -1,
            ..0 => open(protocol),
            fd => {
                priority(libc::SYS_setsockopt, fd, family as c_int);
                fd
            }
        },
        Ok(None) => open(protocol),
        Err(errno) => fail(errno),
    }
}

/// For each port, the rest of a dump that was too long for its socket. It follows as the program reads.
static BACKLOGS: Mutex<BTreeMap<u32, VecDeque<Vec<u8>>>> = Mutex::new(BTreeMap::new());
/// Few programs ever need that lock.
static HAS_BACKLOGS: AtomicBool = AtomicBool::new(false);

fn send_what_fits(
    socket: BorrowedFd<'_>,
    port: u32,
    datagrams: &mut VecDeque<Vec<u8>>,
) -> rustix::io::Result<()> {
    while let Some(first) = datagrams.front() {
        match rustix::net::sendto(
            socket,
            first,
            SendFlags::DONTWAIT,
            &SocketAddrNetlink::new(port, 0),
        ) {
            Err(rustix::io::Errno::AGAIN) => break,
            result => result?,
        };
        datagrams.pop_front();
    }
    Ok(())
}

#[cold]
fn continue_dump(Emulated { socket, port, .. }: Emulated) {
    contained(|| send_what_fits(socket, port, BACKLOGS.lock().ok()?.get_mut(&port)?).ok());
}

/// Whether a call that sends may have failed only because no kernel listens.
#[inline]
pub(super) fn is_refused(result: isize) -> bool {
    result < 0 && errno() == Errno::ECONNREFUSED
}

/// Gives the `result` of sending these pieces, or answers them if they were for the kernel.
///
/// # Safety
/// Each piece is readable.
#[inline]
pub(super) unsafe fn sent(fd: c_int, result: isize, pieces: &[libc::iovec]) -> isize {
    let Some(Emulated { socket, port, family }) =
        is_refused(result).then(|| emulated(fd)).flatten()
    else {
        return result;
    };
    let answered = contained(|| {
        // SAFETY: the caller's promise.
        let bytes =
            |it: &libc::iovec| unsafe { slice::from_raw_parts(it.iov_base.cast(), it.iov_len) };
        let request: Vec<u8> =
            pieces.iter().filter(|it| it.iov_len != 0).flat_map(bytes).copied().collect();
        // A socket that is connected to the kernel would take nothing from itself.
        let _ = rustix::net::connect_unspec(socket);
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
    let sender = sender.cast::<sockaddr_nl>();
    if size != size_of::<sockaddr_nl>() as socklen_t {
        return;
    }
    // SAFETY: the caller's promise.
    unsafe {
        let mut address = sender.read_unaligned();
        if address.nl_family == libc::AF_NETLINK as u16
            && let Some(own) = emulated(fd).filter(|it| it.port == address.nl_pid)
        {
            address.nl_pid = 0;
            sender.write_unaligned(address);
            if HAS_BACKLOGS.load(Relaxed) {
                continue_dump(own);
            }
        }
    }
}
