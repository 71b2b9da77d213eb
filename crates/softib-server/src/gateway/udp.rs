//! Forwards the UDP datagrams of nodes, to each other and to the machine's network.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::net::{RecvFlags, SendFlags};
use softib_core::device::NodeId;
use softib_ipc::aliases::Role;
use softib_ipc::protocol::SocketCall;
use softib_os::ip_options::EveryLoopback;
use softib_subnet::subnet::Destination;

use super::bindings::{Protocol, Reuse, is_taken, real_name};
use super::{Context, UDP_KEY, routes};

const BURST: usize = 64;
/// Beyond this the flow that has been idle longest is forgotten, as by a NAT.
const MOST_FLOWS: usize = 128;

/// What one socket of a node exchanges with one address of the machine's network.
#[derive(Debug)]
struct Flow {
    socket: OwnedFd,
    own: SocketAddrV4,
    /// The alias of the far end.
    peer: Ipv4Addr,
    last_use: u64,
}

#[derive(Debug, Default)]
pub(super) struct Router {
    /// Takes what is sent to any peer's alias, and sends from any.
    socket: Option<EveryLoopback>,
    flows: BTreeMap<u64, Flow>,
    /// Counts uses of flows, and so also names new ones.
    uses: u64,
}

impl Router {
    /// Where the program is to send or connect instead, if anywhere. A socket without a name gets `own`.
    pub fn direct(
        &mut self,
        context: &mut Context<'_>,
        socket: BorrowedFd<'_>,
        (node, own): (NodeId, SocketAddr),
        to: SocketAddr,
        call: SocketCall,
    ) -> io::Result<Option<SocketAddr>> {
        let (subnet, to) = (context.fabric.subnet(), routes::meant(to));
        let mut bound = context.bindings.name_of(socket)?;
        if bound.is_none() {
            let is_outside = subnet.ip_destination(node, to.ip()) == Destination::Outside;
            if real_name(socket)?.port() != 0 || is_outside && call == SocketCall::Connect {
                return Ok(None);
            }
            bound = Some(context.bindings.bind(socket, Protocol::Udp, node, own)?);
        }
        // A process sends from any of its sockets by one answer, but a connected one must match its replies.
        let bound = bound.filter(|_| call == SocketCall::Connect).map(|it| it.ip());
        let source = routes::source(subnet, node, bound, to.ip());
        let router = match &mut self.socket {
            Some(router) => router,
            none => {
                let router = EveryLoopback::new()?;
                epoll::add(context.epoll, &router, EventData::new_u64(UDP_KEY), EventFlags::IN)?;
                none.insert(router)
            }
        };
        Ok(Some((context.bindings.peer(node, source, to)?, router.port()).into()))
    }

    pub fn handle_ready(&mut self, context: &mut Context<'_>, key: u64) {
        for _ in 0..BURST {
            let Some(router) = &self.socket else { return };
            if key == UDP_KEY {
                let Ok((length, from, to)) = router.receive(context.buffer) else { return };
                self.forward(context, length, from, to);
            } else {
                let Some(flow) = self.flows.get(&key) else { return };
                let received =
                    rustix::net::recv(&flow.socket, &mut *context.buffer, RecvFlags::empty());
                let Ok((length, _)) = received else { return };
                router.send(&context.buffer[..length], flow.peer, flow.own);
            }
        }
    }

    /// `None` if the datagram is lost.
    fn forward(
        &mut self,
        context: &mut Context<'_>,
        length: usize,
        real_from: SocketAddrV4,
        real_to: Ipv4Addr,
    ) -> Option<()> {
        let own = context.bindings.alias_at(real_from.into())?;
        let peer = context.bindings.alias_at((real_to, 0).into())?;
        let (Role::Own { .. }, Role::Peer { local }) = (own.role, peer.role) else { return None };
        let (subnet, to) = (context.fabric.subnet(), peer.name);
        let bound = Some(own.name.ip()).filter(|it| !it.is_unspecified()).unwrap_or(local);
        let from = (routes::source(subnet, own.node, Some(bound), to.ip()), own.name.port()).into();

        let destination = subnet.ip_destination(own.node, to.ip());
        let takers = context.bindings.takers(own.node, to).into_iter();
        let mut takers = takers.filter(|&(node, real)| {
            let is_meant = match destination {
                Destination::Node(owner) => node == owner,
                other => matches!(other, Destination::Loopback | Destination::Everyone),
            };
            is_meant && is_taken(Protocol::Udp, real, Reuse::default())
        });
        if destination == Destination::Everyone {
            for (node, real) in takers {
                let local = routes::source(subnet, node, None, SocketAddr::ip(&from));
                self.deliver(context, length, from, (node, local), real);
            }
            return Some(());
        }
        match (takers.next(), destination) {
            (Some((node, real)), _) => self.deliver(context, length, from, (node, to.ip()), real),
            (None, Destination::Loopback | Destination::Outside) => {
                let flow = self.flow(context, real_from, real_to, to).ok()?;
                rustix::net::send(flow, &context.buffer[..length], SendFlags::empty())
                    .ok()
                    .map(drop)
            }
            (None, _) => None,
        }
    }

    fn deliver(
        &self,
        context: &mut Context<'_>,
        length: usize,
        from: SocketAddr,
        (node, local): (NodeId, IpAddr),
        real: SocketAddr,
    ) -> Option<()> {
        let SocketAddr::V4(real) = real else { return None };
        if context.routes.is_open(context.fabric, from.ip(), local) {
            let alias = context.bindings.peer(node, local, from).ok()?;
            self.socket.as_ref()?.send(&context.buffer[..length], alias, real);
        }
        Some(())
    }

    fn flow(
        &mut self,
        context: &Context<'_>,
        own: SocketAddrV4,
        peer: Ipv4Addr,
        to: SocketAddr,
    ) -> io::Result<BorrowedFd<'_>> {
        self.uses += 1;
        let known = self.flows.iter().find(|(_, it)| (it.own, it.peer) == (own, peer));
        let key = known.map_or(UDP_KEY | self.uses, |(&key, _)| key);
        if known.is_none() {
            let idlest = self.flows.iter().min_by_key(|(_, it)| it.last_use).map(|(&key, _)| key);
            if let Some(idlest) = idlest.filter(|_| self.flows.len() == MOST_FLOWS) {
                self.flows.remove(&idlest);
            }
            let socket = Protocol::Udp.socket(to.ip())?;
            rustix::net::connect(&socket, &to)?;
            epoll::add(context.epoll, &socket, EventData::new_u64(key), EventFlags::IN)?;
            self.flows.insert(key, Flow { socket, own, peer, last_use: 0 });
        }
        let flow = self.flows.get_mut(&key).ok_or(io::ErrorKind::NotFound)?;
        flow.last_use = self.uses;
        Ok(flow.socket.as_fd())
    }
}
