//! The IPv4 socket options that rustix lacks. The calls bypass the C library, whose functions a run hooks.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use libc::c_int;
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType, sockopt};

fn set_option<T>(socket: BorrowedFd<'_>, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    let (socket, size) = (socket.as_raw_fd(), size_of::<T>());
    // SAFETY: the value has that size.
    match unsafe { libc::syscall(libc::SYS_setsockopt, socket, level, name, value, size) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Makes a TCP socket drop segments with a lower TTL, where the kernel can.
pub fn set_least_ttl(socket: BorrowedFd<'_>, ttl: u8) {
    let _ = set_option(socket, libc::IPPROTO_IP, libc::IP_MINTTL, &c_int::from(ttl));
}

fn udp_socket() -> rustix::io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    rustix::net::socket_with(AddressFamily::INET, SocketType::DGRAM, flags, None)
}

/// A UDP socket that has one port at every loopback address.
#[derive(Debug)]
pub struct EveryLoopback {
    socket: OwnedFd,
    port: u16,
    /// Whether a datagram leaves from the address that `IP_PKTINFO` names. Under gVisor it does not.
    picks_source: bool,
}

/// The control message that holds a datagram's local address.
#[repr(C)]
struct PacketInfo {
    header: libc::cmsghdr,
    info: libc::in_pktinfo,
}

impl EveryLoopback {
    pub fn new() -> io::Result<Self> {
        let (first, source) = (Self::bind(true)?, Ipv4Addr::new(127, 0, 0, 2));
        first.send(&[], source, SocketAddrV4::new(Ipv4Addr::LOCALHOST, first.port));
        match first.receive(&mut []) {
            Ok((_, from, _)) if *from.ip() != source => Self::bind(false),
            _ => Ok(first),
        }
    }

    fn bind(picks_source: bool) -> io::Result<Self> {
        const BUFFER: usize = 4 << 20;
        let socket = udp_socket()?;
        sockopt::set_socket_reuseaddr(&socket, !picks_source)?;
        set_option(socket.as_fd(), libc::IPPROTO_IP, libc::IP_PKTINFO, &c_int::from(true))?;
        // Before Linux 5.7 this needs privilege. Then other interfaces' datagrams arrive too, but not for a loopback address.
        let _ = set_option(socket.as_fd(), libc::SOL_SOCKET, libc::SO_BINDTODEVICE, b"lo\0");
        sockopt::set_socket_recv_buffer_size(&socket, BUFFER)?;
        rustix::net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0))?;
        let port = SocketAddrV4::try_from(rustix::net::getsockname(&socket)?)?.port();
        Ok(Self { socket, port, picks_source })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// A datagram's length, its sender, and the address that it was sent to.
    pub fn receive(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddrV4, Ipv4Addr)> {
        let piece = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let nobody = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);
        // SAFETY: the piece is writable.
        unsafe { self.transfer(libc::SYS_recvmsg, piece, Ipv4Addr::UNSPECIFIED, nobody) }
    }

    /// A datagram that finds no room is lost.
    pub fn send(&self, bytes: &[u8], from: Ipv4Addr, to: SocketAddrV4) {
        if !self.picks_source {
            let _ = self.send_by_own_socket(bytes, from, to);
            return;
        }
        let piece =
            libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        // SAFETY: the piece is readable.
        let _ = unsafe { self.transfer(libc::SYS_sendmsg, piece, from, to) };
    }

    fn send_by_own_socket(&self, bytes: &[u8], from: Ipv4Addr, to: SocketAddrV4) -> io::Result<()> {
        let (socket, own) = (udp_socket()?, SocketAddrV4::new(from, self.port));
        sockopt::set_socket_reuseaddr(&socket, true)?;
        rustix::net::bind(&socket, &own)?;
        // So that the answer comes to the lasting socket.
        rustix::net::connect(&socket, &own)?;
        Ok(rustix::net::sendto(&socket, bytes, SendFlags::empty(), &to).map(drop)?)
    }

    /// # Safety
    /// `piece` suits the call.
    unsafe fn transfer(
        &self,
        call: libc::c_long,
        mut piece: libc::iovec,
        local: Ipv4Addr,
        remote: SocketAddrV4,
    ) -> io::Result<(usize, SocketAddrV4, Ipv4Addr)> {
        // SAFETY: these are plain integers and pointers.
        let (mut name, mut control, mut message): (libc::sockaddr_in, PacketInfo, libc::msghdr) =
            unsafe { std::mem::zeroed() };
        name.sin_family = libc::AF_INET as u16;
        (name.sin_addr.s_addr, name.sin_port) =
            (remote.ip().to_bits().to_be(), remote.port().to_be());
        control.header.cmsg_len = size_of::<libc::cmsghdr>() + size_of::<libc::in_pktinfo>();
        (control.header.cmsg_level, control.header.cmsg_type) =
            (libc::IPPROTO_IP, libc::IP_PKTINFO);
        control.info.ipi_spec_dst.s_addr = local.to_bits().to_be();
        (message.msg_name, message.msg_namelen) = ((&raw mut name).cast(), size_of_val(&name) as _);
        (message.msg_iov, message.msg_iovlen) = (&raw mut piece, 1);
        message.msg_control = (&raw mut control).cast();
        message.msg_controllen = size_of::<PacketInfo>();
        // SAFETY: the message points to locals of those sizes, and to the caller's piece.
        let length = unsafe { libc::syscall(call, self.socket.as_raw_fd(), &raw mut message, 0) };
        let length = usize::try_from(length).map_err(|_| io::Error::last_os_error())?;
        let ip = |address: libc::in_addr| Ipv4Addr::from_bits(u32::from_be(address.s_addr));
        let remote = SocketAddrV4::new(ip(name.sin_addr), u16::from_be(name.sin_port));
        Ok((length, remote, ip(control.info.ipi_addr)))
    }
}

impl AsFd for EveryLoopback {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
