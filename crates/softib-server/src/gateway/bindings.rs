//! Binds the sockets of nodes to aliases, and finds the one that an address leads to.
//!
//! All are bound to one real port, so the kernel still knows which names are taken, and frees them at the last close.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use softib_core::device::NodeId;
use softib_ipc::aliases::{self, Alias, Role, canonical, in_family};
use softib_os::ip_options;

/// Linux's default.
const EPHEMERAL: RangeInclusive<u16> = 32_768..=60_999;
/// Every fabric holds its real port here, so no two have the same.
const RESERVED: Ipv4Addr = Ipv4Addr::new(127, 127, 255, 255);
/// A node's sockets ignore packets with a lower TTL, which lets us close a connection unheard.
pub(super) const LEAST_HEARD_TTL: u8 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Tcp,
    Udp,
}

impl Protocol {
    pub fn socket(self, like: IpAddr) -> rustix::io::Result<OwnedFd> {
        let family = if like.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let kind = if self == Self::Tcp { SocketType::STREAM } else { SocketType::DGRAM };
        rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
    }

    pub fn bound(self, address: SocketAddr) -> rustix::io::Result<OwnedFd> {
        let socket = self.socket(address.ip())?;
        rustix::net::bind(&socket, &address)?;
        Ok(socket)
    }
}

pub(super) fn real_name(socket: impl AsFd) -> rustix::io::Result<SocketAddr> {
    rustix::net::getsockname(socket)?.try_into()
}

/// The options that let sockets share a name.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Reuse {
    pub address: bool,
    pub port: bool,
}

/// Whether a socket with these options would find `real` taken.
pub(super) fn is_taken(protocol: Protocol, real: SocketAddr, reuse: Reuse) -> bool {
    let bound = protocol.socket(real.ip()).and_then(|probe| {
        sockopt::set_socket_reuseaddr(&probe, reuse.address)?;
        sockopt::set_socket_reuseport(&probe, reuse.port)?;
        rustix::net::bind(&probe, &real)
    });
    bound == Err(Errno::ADDRINUSE)
}

fn takes(own: &Alias, address: IpAddr) -> bool {
    let is_dual_stack = own.role == Role::Own { is_dual_stack: true };
    let ip = own.name.ip();
    ip == address || ip.is_unspecified() && (is_dual_stack || ip.is_ipv4() == address.is_ipv4())
}

#[derive(Debug)]
pub(super) struct Bindings {
    aliases: aliases::Writer,
    real_port: u16,
    _reservation: [OwnedFd; 2],
    /// Every name that was ever bound, by its port.
    names: FxHashMap<u16, Vec<(Alias, SocketAddr)>>,
    last_ephemeral: u16,
}

impl Bindings {
    pub fn new(roots: &Path) -> io::Result<Self> {
        let (real_port, reservation) = reserve_port()?;
        Ok(Self {
            aliases: aliases::Writer::create(roots, real_port)?,
            real_port,
            _reservation: reservation,
            names: FxHashMap::default(),
            last_ephemeral: real_port,
        })
    }

    pub fn alias_at(&self, real: SocketAddr) -> Option<Alias> {
        self.aliases.get(real.ip())
    }

    /// The name of a node's socket. `None` if it has none, or one of the machine's.
    pub fn name_of(&self, socket: BorrowedFd<'_>) -> io::Result<Option<SocketAddr>> {
        Ok(self.alias_at(real_name(socket)?).map(|own| own.name))
    }

    /// The address that stands for `peer` among the sockets of `node` that have the address `local`.
    pub fn peer(&mut self, node: NodeId, local: IpAddr, peer: SocketAddr) -> io::Result<Ipv4Addr> {
        self.aliases.address_of(Alias { node, name: peer, role: Role::Peer { local } })
    }

    /// Returns the name, with its port.
    pub fn bind(
        &mut self,
        socket: BorrowedFd<'_>,
        protocol: Protocol,
        node: NodeId,
        name: SocketAddr,
    ) -> io::Result<SocketAddr> {
        let is_ipv6 = real_name(socket)?.is_ipv6();
        let is_ipv6_only = is_ipv6 && sockopt::ipv6_v6only(socket)?;
        let is_dual_stack = name.is_ipv6() && name.ip().is_unspecified() && !is_ipv6_only;
        let mut own = Alias { node, name, role: Role::Own { is_dual_stack } };
        let reuse = if name.port() == 0 {
            own.name.set_port(self.free_port(protocol, node)?);
            Reuse::default()
        } else {
            let address = sockopt::socket_reuseaddr(socket)?;
            Reuse { address, port: sockopt::socket_reuseport(socket)? }
        };
        let overlaps = |other: &Alias| takes(other, name.ip()) || takes(&own, other.name.ip());
        let mut rivals =
            self.on_port(own.name.port()).filter(|(it, _)| it.node == node && overlaps(it));
        if rivals.any(|&(other, real)| other != own && is_taken(protocol, real, reuse)) {
            return Err(Errno::ADDRINUSE.into());
        }
        drop(rivals);

        let real = SocketAddr::from((self.aliases.address_of(own)?, self.real_port));
        if is_ipv6_only {
            sockopt::set_ipv6_v6only(socket, false)?;
        }
        if let Err(errno) = rustix::net::bind(socket, &in_family(real, is_ipv6)) {
            if is_ipv6_only {
                sockopt::set_ipv6_v6only(socket, true)?;
            }
            return Err(errno.into());
        }
        if protocol == Protocol::Tcp {
            ip_options::set_least_ttl(socket, LEAST_HEARD_TTL);
        }
        let names = self.names.entry(own.name.port()).or_default();
        if !names.contains(&(own, real)) {
            names.push((own, real));
        }
        Ok(own.name)
    }

    /// Like [`Self::bind`], for a socket that needs a name to send. One that the machine has bound keeps its own.
    pub fn bind_implicitly(
        &mut self,
        socket: BorrowedFd<'_>,
        protocol: Protocol,
        node: NodeId,
        name: SocketAddr,
    ) -> io::Result<SocketAddr> {
        match self.bind(socket, protocol, node, name) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => {
                Ok(canonical(real_name(socket)?))
            }
            result => result,
        }
    }

    fn on_port(&self, port: u16) -> impl Iterator<Item = &(Alias, SocketAddr)> {
        self.names.get(&port).into_iter().flatten()
    }

    fn free_port(&mut self, protocol: Protocol, node: NodeId) -> io::Result<u16> {
        for _ in EPHEMERAL {
            let next = self.last_ephemeral.wrapping_add(1);
            self.last_ephemeral = if EPHEMERAL.contains(&next) { next } else { *EPHEMERAL.start() };
            let mut names = self.on_port(self.last_ephemeral).filter(|(it, _)| it.node == node);
            if !names.any(|&(_, real)| is_taken(protocol, real, Reuse::default())) {
                return Ok(self.last_ephemeral);
            }
        }
        Err(Errno::ADDRINUSE.into())
    }

    /// The names that would take traffic for `to`, with their nodes: those of `first`, and then exact ones, come first.
    /// Their sockets may be gone.
    pub fn takers(&self, first: NodeId, to: SocketAddr) -> Vec<(NodeId, SocketAddr)> {
        let mut all: Vec<_> = self.on_port(to.port()).filter(|it| takes(&it.0, to.ip())).collect();
        all.sort_by_key(|(own, _)| (own.node != first, own.node, own.name.ip().is_unspecified()));
        all.into_iter().map(|&(own, real)| (own.node, real)).collect()
    }
}

/// Finds a port that is free at every address for TCP and UDP, and holds it.
fn reserve_port() -> io::Result<(u16, [OwnedFd; 2])> {
    const TRIES: usize = 100;
    for _ in 0..TRIES {
        let port = real_name(Protocol::Tcp.bound((Ipv4Addr::UNSPECIFIED, 0).into())?)?.port();
        let held = [Protocol::Tcp, Protocol::Udp].map(|it| it.bound((RESERVED, port).into()));
        match held {
            [Ok(tcp), Ok(udp)] => return Ok((port, [tcp, udp])),
            [Err(errno), _] | [_, Err(errno)] if errno != Errno::ADDRINUSE => {
                return Err(errno.into());
            }
            _ => {}
        }
    }
    Err(Errno::ADDRINUSE.into())
}
