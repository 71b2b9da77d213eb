//! The Unix datagram socket that stands for a netlink socket. gVisor has no netlink family that we could use.
//!
//! It carries its protocol as its `F_SETSIG` number and its port in its name, so both follow it through `dup` and `exec`.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use libc::sockaddr_nl;
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType, sockopt};
use softib_os::sigio;

/// Each protocol's mark. These signals are ignored by default.
const MARKS: [(c_int, c_int); 2] =
    [(libc::NETLINK_ROUTE, libc::SIGCHLD), (libc::NETLINK_RDMA, libc::SIGCONT)];
/// How an abstract name starts. With the mark and the port, its address is as long as a netlink address.
const PREFIX: [u8; 4] = *b"sibn";

#[derive(Clone, Copy)]
pub(super) struct NetlinkSocket {
    socket: BorrowedFd<'static>,
    pub protocol: c_int,
    mark: c_int,
}

/// `kind` has the type and the flags, as `socket` takes them.
pub(super) fn open(protocol: c_int, kind: c_int) -> std::io::Result<OwnedFd> {
    let flags = SocketFlags::from_bits_retain((kind & !0xf).cast_unsigned());
    if !matches!(kind & 0xf, libc::SOCK_RAW | libc::SOCK_DGRAM) {
        return Err(Errno::SOCKTNOSUPPORT.into());
    }
    let (_, mark) = MARKS.into_iter().find(|it| it.0 == protocol).ok_or(Errno::PROTONOSUPPORT)?;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None)?;
    sigio::set_signal(socket.as_fd(), mark)?;
    Ok(socket)
}

/// Whether the kernel has written the name of such a socket here.
///
/// # Safety
/// `address` has the size of a netlink address.
#[inline]
pub(super) unsafe fn is_name(address: *const c_void) -> bool {
    // SAFETY: the caller's promise.
    let bytes = unsafe { address.cast::<[u8; size_of::<sockaddr_nl>()]>().read() };
    bytes[..2] == (libc::AF_UNIX as u16).to_ne_bytes() && bytes[2] == 0 && bytes[3..7] == PREFIX
}

impl NetlinkSocket {
    /// It may be used only until the hook that got `fd` returns.
    pub fn of(fd: c_int) -> Option<Self> {
        // SAFETY: a closed descriptor only makes calls fail.
        let socket = (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) })?;
        let signal = sigio::signal(socket);
        let (protocol, mark) = MARKS.into_iter().find(|it| it.1 == signal)?;
        let is_unix = sockopt::socket_domain(socket) == Ok(AddressFamily::UNIX);
        is_unix.then_some(Self { socket, protocol, mark })
    }

    fn name(self, port: u32) -> Result<SocketAddrUnix> {
        let mut name = [self.mark as u8; 9];
        name[..4].copy_from_slice(&PREFIX);
        name[5..].copy_from_slice(&port.to_ne_bytes());
        SocketAddrUnix::new_abstract_name(&name)
    }

    /// Zero until it is bound.
    pub fn port(self) -> u32 {
        let own = rustix::net::getsockname(self.socket).and_then(SocketAddrUnix::try_from).ok();
        own.and_then(|it| it.abstract_name()?.last_chunk().copied()).map_or(0, u32::from_ne_bytes)
    }

    /// Returns its port. As in netlink, asking for zero gives the process's ID, or else a negative number.
    pub fn bind(self, asked: u32) -> Result<u32> {
        const TRIES: u32 = 4096;
        let bind = |port| rustix::net::bind(self.socket, &self.name(port)?).map(|()| port);
        match (self.port(), asked) {
            (0, 0) => {
                let process = std::process::id();
                let others =
                    (0..TRIES).map(|at| process.wrapping_mul(TRIES).wrapping_add(at) | 1 << 31);
                let mut attempts = [process].into_iter().chain(others).map(bind);
                attempts.find(|it| *it != Err(Errno::ADDRINUSE)).unwrap_or(Err(Errno::ADDRINUSE))
            }
            (0, asked) => bind(asked),
            (port, asked) if asked == 0 || asked == port => Ok(port),
            _ => Err(Errno::INVAL),
        }
    }

    /// Makes a datagram arrive at the socket, which has this port.
    pub fn deliver(self, port: u32, datagram: &[u8]) -> Result<()> {
        rustix::net::sendto(self.socket, datagram, SendFlags::DONTWAIT, &self.name(port)?).map(drop)
    }
}
