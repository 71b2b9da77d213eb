//! UDP sockets that can carry RoCEv2 without privileges.
//!
//! The ICRC covers the IPv4 identification, which a socket cannot set. An unconnected socket that forbids
//! fragmentation makes it predictable: 0, or 0, 1, 2 and so on within a segmented batch.

mod filter;
mod message;

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

pub use filter::{MAX_ROUTES, Numbering, Steer, probe_numbering};
use libc::c_int;
pub use message::{Marks, Received};
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

/// The most bytes that one call sends.
pub const MAX_BATCH: usize = 65_507;
/// Receive offload may join a little more than a sender could send.
pub const MAX_RECEIVED: usize = 1 << 16;
/// The most segments that every kernel takes in one call.
pub const MAX_SEGMENTS: usize = 64;

/// The kernel cuts this down to `net.core.rmem_max` and `wmem_max`.
const BUFFER_SIZE: usize = 16 << 20;
/// Long enough for a busy interface to drain, and short enough for an unreachable peer not to stall others.
const LONGEST_SEND: Duration = Duration::from_millis(2);
const UDP_NO_CHECK6_RX: c_int = 102;
const SO_BINDTOIFINDEX: c_int = 62;

#[derive(Debug)]
pub struct Socket {
    descriptor: OwnedFd,
    address: SocketAddr,
}

impl Socket {
    /// A socket to send from, on a port that the kernel chooses.
    pub fn sender(mut address: SocketAddr) -> io::Result<Self> {
        let descriptor = unbound(address)?;
        match address {
            SocketAddr::V4(_) => {
                sockopt::set_ip_mtu_discover(&descriptor, sockopt::Ipv4PathMtuDiscovery::DO)
            }
            SocketAddr::V6(_) => {
                sockopt::set_ipv6_mtu_discover(&descriptor, sockopt::Ipv6PathMtuDiscovery::DO)
            }
        }?;
        sockopt::set_socket_send_buffer_size(&descriptor, BUFFER_SIZE)?;
        sockopt::set_socket_recv_buffer_size(&descriptor, 0)?;
        sockopt::set_socket_timeout(&descriptor, sockopt::Timeout::Send, Some(LONGEST_SEND))?;
        address.set_port(0);
        Self::bound(descriptor, address)
    }

    /// The first socket of a group that receives on `address`. Fails if anything else has the port.
    pub fn receiver(address: SocketAddr) -> io::Result<Self> {
        let socket = Self::bound(unbound_receiver(address)?, address)?;
        // Only now, so that we never join the group of another fabric.
        sockopt::set_socket_reuseport(&socket, true)?;
        Ok(socket)
    }

    /// Adds a socket to this one's group. Members are numbered from 0, for as long as none is closed.
    pub fn add_member(&self) -> io::Result<Self> {
        let descriptor = unbound_receiver(self.address)?;
        sockopt::set_socket_reuseport(&descriptor, true)?;
        Self::bound(descriptor, self.address)
    }

    /// A socket that receives what is sent to `group` on one interface. Others on the machine may do so too.
    pub fn group_member(group: SocketAddr, interface_index: u32) -> io::Result<Self> {
        let descriptor = unbound_receiver(group)?;
        sockopt::set_socket_reuseaddr(&descriptor, true)?;
        // Both keep out the group's packets on an interface where only another socket has joined it.
        match group.ip() {
            IpAddr::V4(ip) => {
                set(&descriptor, libc::SOL_IP, libc::IP_MULTICAST_ALL, 0)?;
                let any = Ipv4Addr::UNSPECIFIED;
                sockopt::set_ip_add_membership_with_ifindex(
                    &descriptor,
                    &ip,
                    &any,
                    interface_index,
                )?;
            }
            IpAddr::V6(ip) => {
                // Before Linux 5.7 this needs a privilege.
                let _ = set(&descriptor, libc::SOL_SOCKET, SO_BINDTOIFINDEX, interface_index);
                sockopt::set_ipv6_add_membership(&descriptor, &ip, interface_index)?;
            }
        }
        Self::bound(descriptor, group)
    }

    /// Chooses the interface for multicast, whatever the routes say. Over IPv4 the bound address has done that.
    pub fn send_multicast_by(&self, interface_index: u32) -> io::Result<()> {
        match self.address {
            SocketAddr::V4(_) => Ok(()),
            SocketAddr::V6(_) => {
                set(self, libc::SOL_IPV6, libc::IPV6_MULTICAST_IF, interface_index)
            }
        }
    }

    /// Takes over a socket that another process made.
    pub fn adopt(descriptor: OwnedFd) -> io::Result<Self> {
        let address = rustix::net::getsockname(&descriptor)?.try_into()?;
        Ok(Self { descriptor, address })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    fn bound(descriptor: OwnedFd, address: SocketAddr) -> io::Result<Self> {
        rustix::net::bind(&descriptor, &address)?;
        Self::adopt(descriptor)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

/// What a network interface can carry.
#[derive(Debug, Clone, Copy)]
pub struct Interface {
    pub index: u32,
    pub mtu: u32,
}

impl Interface {
    pub fn named(name: &str) -> io::Result<Self> {
        let socket = unbound((IpAddr::from([0; 4]), 0).into())?;
        let index = rustix::net::netdevice::name_to_index(&socket, name)?;
        // SAFETY: all zeros is an empty request.
        let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
        let name = name.bytes().take(libc::IFNAMSIZ - 1);
        request.ifr_name.iter_mut().zip(name).for_each(|(to, byte)| *to = byte as _);
        // SAFETY: SIOCGIFMTU reads the request's name and writes its MTU, which makes that the union's field.
        unsafe {
            if libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, &mut request) != 0 {
                return Err(io::Error::last_os_error());
            }
            Ok(Self { index, mtu: request.ifr_ifru.ifru_mtu as u32 })
        }
    }
}

fn unbound(address: SocketAddr) -> io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    Ok(rustix::net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?)
}

fn unbound_receiver(address: SocketAddr) -> io::Result<OwnedFd> {
    let descriptor = unbound(address)?;
    sockopt::set_socket_recv_buffer_size(&descriptor, BUFFER_SIZE)?;
    if address.is_ipv6() {
        // Linux and adapters send a UDP checksum of 0, over IPv6 too.
        set(&descriptor, libc::SOL_UDP, UDP_NO_CHECK6_RX, 1)?;
        sockopt::set_ipv6_recvtclass(&descriptor, true)?;
        set(&descriptor, libc::SOL_IPV6, libc::IPV6_RECVHOPLIMIT, 1)?;
    } else {
        sockopt::set_ip_recvtos(&descriptor, true)?;
        set(&descriptor, libc::SOL_IP, libc::IP_RECVTTL, 1)?;
    }
    // Without receive offload, datagrams simply come one at a time.
    let _ = set(&descriptor, libc::SOL_UDP, libc::UDP_GRO, 1);
    Ok(descriptor)
}

/// Sets an option that rustix lacks.
fn set<T>(socket: &impl AsFd, level: c_int, name: c_int, value: T) -> io::Result<()> {
    let (descriptor, length) = (socket.as_fd().as_raw_fd(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel only reads, and `value` has `length` bytes.
    match unsafe { libc::setsockopt(descriptor, level, name, (&raw const value).cast(), length) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Wait;

    const MARKS: Marks = Marks { traffic_class: 0x68, hop_limit: 7 };

    fn datagrams(socket: &Socket) -> Vec<Vec<u8>> {
        let mut buffer = vec![0; MAX_RECEIVED];
        let mut found = Vec::new();
        let mut wait = Duration::from_secs(5);
        while filter::is_readable(socket, std::mem::take(&mut wait)) {
            let received = socket.receive(&mut buffer).unwrap();
            assert_eq!(received.marks, MARKS);
            found.extend(received.datagrams(&buffer).map(<[u8]>::to_vec));
        }
        found
    }

    #[test]
    fn a_batch_arrives_as_its_segments_with_their_marks() {
        let receiver = Socket::receiver("127.0.0.1:0".parse().unwrap()).unwrap();
        let sender = Socket::sender(receiver.address()).unwrap();
        sender.send(receiver.address(), MARKS, b"one.two.3", 4, Wait::Yes).unwrap();
        assert_eq!(datagrams(&receiver), [&b"one."[..], b"two.", b"3"]);
    }

    #[test]
    fn a_second_group_cannot_share_the_port() {
        let first = Socket::receiver("127.0.0.1:0".parse().unwrap()).unwrap();
        let _member = first.add_member().unwrap();
        assert_eq!(Socket::receiver(first.address()).unwrap_err().kind(), io::ErrorKind::AddrInUse);
    }

    #[test]
    fn datagrams_are_steered_by_a_word_and_all_others_reach_the_first_socket() {
        let first = Socket::receiver("127.0.0.1:0".parse().unwrap()).unwrap();
        let [second, third] = [(); 2].map(|()| first.add_member().unwrap());
        let routes = [Steer { value: 0x200, member: 1 }, Steer { value: 0x300, member: 2 }];
        first.steer(1, 0xff00, &routes).unwrap();
        let sender = Socket::sender(first.address()).unwrap();
        let [two, three, four, short] =
            [&[0, 0, 0, 2, 9][..], &[0, 9, 9, 3, 9], &[0, 0, 0, 4, 0], &[1]];
        for (bytes, socket) in [(two, &second), (three, &third), (four, &first), (short, &first)] {
            sender.send(first.address(), MARKS, bytes, bytes.len(), Wait::Yes).unwrap();
            assert_eq!(datagrams(socket), [bytes]);
        }
    }

    #[test]
    fn this_kernel_numbers_packets_as_we_assume() {
        assert_eq!(probe_numbering("127.0.0.1:0".parse().unwrap()), Numbering::AsAssumed);
    }
}
