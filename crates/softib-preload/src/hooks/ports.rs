//! A named node's own TCP and UDP ports: turns the addresses that a program gives into aliases, and back.

use std::cell::Cell;
use std::ffi::c_int;
use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;

use rustix::net::{SocketType, sockopt};
use softib_core::errno::Errno;
use softib_ipc::aliases::{self, Role, in_family, may_be_alias};
use softib_ipc::protocol::SocketCall;
use softib_ipc::{Control, interface};

use super::interfaces::{has_node_network, with_entries};
use crate::runtime::guard::contained;
use crate::runtime::{node_root, settings};

const REMEMBERED: usize = 8;

thread_local! {
    /// Recent destinations of datagrams, and where they are really sent. The answers never change.
    static PEERS: [Cell<Option<(SocketAddr, SocketAddr)>>; REMEMBERED] =
        const { [const { Cell::new(None) }; REMEMBERED] };
}

fn borrow(fd: c_int) -> Option<BorrowedFd<'static>> {
    // SAFETY: it is used only until the hook returns, for calls that fail if it is not open.
    (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) })
}

fn real_name(socket: BorrowedFd<'_>) -> Option<SocketAddr> {
    rustix::net::getsockname(socket).ok()?.try_into().ok()
}

/// The address with which to make `call`, or `None` if the fabric has made it.
pub(super) fn prepare(
    fd: c_int,
    call: SocketCall,
    address: SocketAddr,
) -> Result<Option<SocketAddr>, Errno> {
    let socket = borrow(fd).filter(|&it| real_name(it).is_some() && has_node_network());
    let (Some(settings), Some(socket)) = (settings::on_named_node(), socket) else {
        return Ok(Some(address));
    };
    let ask = || {
        if call == SocketCall::Bind && is_privileged_port(address.port()) {
            return Err(Errno::EACCES.into());
        }
        let node = settings.node.as_deref().unwrap_or_default();
        Control::connect(&settings.fabric)?.prepare_socket(node, socket, call, address)
    };
    match contained(ask).unwrap_or_else(|| Err(io::ErrorKind::Other.into())) {
        Ok(real) => Ok(real),
        // A node whose fabric has ended still has the machine's network.
        Err(_) if is_gone(&settings.fabric) => Ok(Some(address)),
        Err(error) => Err(error.into()),
    }
}

/// A socket that listens without a name gets any port, and that must be one of its node's.
pub(super) fn name_listener(fd: c_int) -> Result<(), Errno> {
    let unnamed = settings::on_named_node().and(borrow(fd)).and_then(real_name);
    match unnamed.filter(|it| it.port() == 0) {
        Some(any) => prepare(fd, SocketCall::Bind, any).map(drop),
        None => Ok(()),
    }
}

fn is_gone(directory: &std::path::Path) -> bool {
    rustix::fs::stat(directory).is_err_and(|it| it == rustix::io::Errno::NOENT)
}

/// The real port is a high one, so the kernel cannot apply this rule of its own.
fn is_privileged_port(port: u16) -> bool {
    const USUAL: u16 = 1024;
    let first_free = || {
        let text = std::fs::read_to_string("/proc/sys/net/ipv4/ip_unprivileged_port_start");
        text.ok().and_then(|it| it.trim().parse().ok()).unwrap_or(USUAL)
    };
    let needed = rustix::thread::CapabilitySet::NET_BIND_SERVICE;
    (1..USUAL).contains(&port)
        && port < first_free()
        && !rustix::thread::capabilities(None).is_ok_and(|it| it.effective.contains(needed))
}

/// Where to send what is meant for `to`.
pub(super) fn destination(fd: c_int, to: SocketAddr, flags: c_int) -> Result<SocketAddr, Errno> {
    let ask = |call| Ok(prepare(fd, call, to)?.unwrap_or(to));
    if flags & libc::MSG_FASTOPEN != 0 {
        return ask(SocketCall::Connect);
    }
    let Some(own) = borrow(fd).and_then(real_name) else { return Ok(to) };
    if !may_be_alias(own.ip()) {
        return if own.port() == 0 { ask(SocketCall::Send) } else { Ok(to) };
    }
    let is_for_to = |slot: &Cell<Option<(SocketAddr, _)>>| slot.get().filter(|it| it.0 == to);
    if let Some((_, real)) = PEERS.with(|peers| peers.iter().find_map(is_for_to)) {
        return Ok(in_family(aliases::canonical(real), own.is_ipv6()));
    }
    let real = ask(SocketCall::Send)?;
    if real != to {
        PEERS.with(|peers| {
            // The oldest ends up first, and is replaced.
            peers[1..].iter().for_each(|slot| slot.swap(&peers[0]));
            peers[0].set(Some((to, real)));
        });
    }
    Ok(real)
}

fn with_aliases<T>(read: impl FnOnce(&aliases::Reader) -> Option<T>) -> Option<T> {
    let settings = settings::on_named_node()?;
    contained(|| read(&aliases::Reader::open(node_root::path(settings))?))?
}

/// What the program is to see in place of a peer's address, if anything.
#[inline]
pub(super) fn peer_name(real: SocketAddr) -> Option<SocketAddr> {
    let real = Some(real).filter(|it| may_be_alias(it.ip()))?;
    with_aliases(|aliases| Some(in_family(aliases.get(real.ip())?.name, real.is_ipv6())))
}

/// The same for the socket's own.
pub(super) fn own_name(fd: c_int, real: SocketAddr) -> Option<SocketAddr> {
    let socket = borrow(fd)?;
    let peer = rustix::net::getpeername(socket).ok().flatten();
    let peer = peer.and_then(|it| SocketAddr::try_from(it).ok());
    if may_be_alias(real.ip()) {
        return with_aliases(|aliases| name_toward(aliases, real, peer));
    }
    // Programs learn their host's address by connecting a UDP socket to somewhere far away.
    let ip = real.ip().to_canonical();
    let is_datagram = || sockopt::socket_type(socket) == Ok(SocketType::DGRAM);
    if ip.is_loopback() || peer.is_none() || !is_datagram() || !has_node_network() {
        return None;
    }
    let own = with_entries(|all| Some(interface::default_source(all, ip.is_ipv4())?.address))??;
    Some(in_family((own, real.port()).into(), real.is_ipv6()))
}

/// The name of the socket at `real`. One on the wildcard has the address by which it talks to its peer.
pub(super) fn name_toward(
    aliases: &aliases::Reader,
    real: SocketAddr,
    peer: Option<SocketAddr>,
) -> Option<SocketAddr> {
    let mut name = aliases.get(real.ip())?.name;
    if let Some(Role::Peer { local }) = peer.and_then(|it| Some(aliases.get(it.ip())?.role)) {
        name.set_ip(local);
    }
    Some(in_family(name, real.is_ipv6()))
}

/// Whether a socket option that names one of the node's interfaces, which the kernel does not know, is to do nothing.
/// The gateway picks interfaces by address, and gives a group's datagrams to every socket on their port.
pub(super) fn ignores_option(fd: c_int, level: c_int, option: c_int, value: &[u8]) -> bool {
    let is_about_groups = match level {
        libc::IPPROTO_IP => matches!(
            option,
            libc::IP_ADD_MEMBERSHIP
                | libc::IP_DROP_MEMBERSHIP
                | libc::IP_MULTICAST_IF
                | libc::MCAST_JOIN_GROUP
                | libc::MCAST_LEAVE_GROUP
        ),
        libc::IPPROTO_IPV6 => matches!(
            option,
            libc::IPV6_ADD_MEMBERSHIP
                | libc::IPV6_DROP_MEMBERSHIP
                | libc::IPV6_MULTICAST_IF
                | libc::MCAST_JOIN_GROUP
                | libc::MCAST_LEAVE_GROUP
        ),
        _ => false,
    };
    let names_interface = || {
        let name = value.split(|&byte| byte == 0).next();
        with_entries(|all| all.iter().any(|it| Some(it.name.as_bytes()) == name)) == Some(true)
    };
    let binds_to_device = (level, option) == (libc::SOL_SOCKET, libc::SO_BINDTODEVICE);
    (is_about_groups || binds_to_device && names_interface())
        && borrow(fd).and_then(real_name).is_some()
        && has_node_network()
}
