//! Carries the TCP and UDP traffic of named nodes, so that each has its own ports and rules can cut it.
//!
//! docs/architecture.md has the design. Sockets here are made by raw system calls, since this process may itself run
//! on a node of another fabric.

mod bindings;
mod routes;
mod tcp;
mod udp;

use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::event::{Timespec, epoll};
use rustix::net::{ipproto, sockopt};
use softib_core::device::NodeId;
use softib_fabric::fabric::Fabric;
use softib_ipc::aliases::{canonical, in_family, wildcard};
use softib_ipc::protocol::SocketCall;

use self::bindings::{Bindings, Protocol};
use self::routes::Routes;

/// Marks the keys of UDP's sockets in the epoll set.
const UDP_KEY: u64 = 1 << 63;

#[derive(Debug)]
pub(crate) struct Gateway {
    epoll: OwnedFd,
    bindings: Bindings,
    routes: Routes,
    tcp: tcp::Proxy,
    udp: udp::Router,
    buffer: Vec<u8>,
}

/// What TCP and UDP both work with.
struct Context<'a> {
    fabric: &'a Fabric,
    epoll: BorrowedFd<'a>,
    bindings: &'a mut Bindings,
    routes: &'a mut Routes,
    buffer: &'a mut [u8],
}

impl Gateway {
    pub fn new(roots: &Path) -> io::Result<Self> {
        Ok(Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            bindings: Bindings::new(roots)?,
            routes: Routes::default(),
            tcp: tcp::Proxy::default(),
            udp: udp::Router::default(),
            buffer: vec![0; 1 << 16],
        })
    }

    fn parts<'a>(
        &'a mut self,
        fabric: &'a Fabric,
    ) -> (&'a mut tcp::Proxy, &'a mut udp::Router, Context<'a>) {
        let Self { epoll, bindings, routes, tcp, udp, buffer } = self;
        (tcp, udp, Context { fabric, epoll: OwnedFd::as_fd(epoll), bindings, routes, buffer })
    }

    /// Does our part of a call on a program's socket. Returns the address, if any, with which the program is to make it.
    pub fn handle_call(
        &mut self,
        fabric: &Fabric,
        node: NodeId,
        socket: BorrowedFd<'_>,
        call: SocketCall,
        given: SocketAddr,
    ) -> io::Result<Option<SocketAddr>> {
        let protocol = match sockopt::socket_protocol(socket)? {
            Some(ipproto::TCP | ipproto::MPTCP) => Protocol::Tcp,
            Some(ipproto::UDP) => Protocol::Udp,
            _ => return Ok(Some(given)),
        };
        let (is_ipv6, address) = (bindings::real_name(socket)?.is_ipv6(), canonical(given));
        // The kernel refuses a wrong family, but for UDP to IPv4 from a socket of IPv6.
        let takes_ipv4 = is_ipv6 && protocol == Protocol::Udp && call != SocketCall::Bind;
        if given.is_ipv6() != is_ipv6 && !takes_ipv4 {
            return Ok(Some(given));
        }
        if is_ipv6 && address.is_ipv4() && sockopt::ipv6_v6only(socket)? {
            return Ok(Some(given));
        }
        let (tcp, udp, mut context) = self.parts(fabric);
        let real = match (call, protocol) {
            (SocketCall::Bind, _) => {
                if !routes::is_bindable(fabric.subnet(), node, address.ip())? {
                    return Ok(Some(given));
                }
                context.bindings.bind(socket, protocol, node, address)?;
                return Ok(None);
            }
            (SocketCall::Connect, Protocol::Tcp) => {
                tcp.connect(&mut context, socket, node, address)?
            }
            (SocketCall::Send, Protocol::Tcp) => None,
            (_, Protocol::Udp) => {
                let own = (wildcard(is_ipv6), 0).into();
                udp.direct(&mut context, socket, (node, own), address, call)?
            }
        };
        Ok(Some(real.map_or(given, |real| in_family(real, is_ipv6))))
    }

    /// Moves a bounded amount of what is waiting.
    pub fn handle_ready(&mut self, fabric: &Fabric) {
        let mut events = [MaybeUninit::uninit(); 256];
        let Ok((events, _)) = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default()))
        else {
            return;
        };
        let (tcp, udp, mut context) = self.parts(fabric);
        for key in events.iter().map(|event| event.data.u64()) {
            match key & UDP_KEY {
                0 => tcp.handle_ready(&mut context, key),
                _ => udp.handle_ready(&mut context, key),
            }
        }
    }

    /// Cuts and mends connections, if the fabric has changed.
    pub fn follow(&mut self, fabric: &Fabric) {
        if self.routes.renew(fabric) {
            let (tcp, _, mut context) = self.parts(fabric);
            tcp.follow_routes(&mut context);
        }
    }

    pub fn crash(&mut self, node: NodeId) {
        self.tcp.crash(node);
    }
}

impl AsFd for Gateway {
    /// Readable while [`Self::handle_ready`] has work.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
