//! Joins each TCP connection of a node from two real ones, which end here.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, Shutdown, SocketFlags, sockopt};
use softib_core::device::NodeId;
use softib_ipc::aliases::canonical;
use softib_os::ip_options;
use softib_subnet::subnet::Destination;

use super::bindings::{LEAST_HEARD_TTL, Protocol, Reuse, is_taken, real_name};
use super::{Context, routes};

/// Linux stops sending SYNs after 127 s.
const LONGEST_CONNECT: Duration = Duration::from_secs(130);
/// How many buffers one direction may move before others get their turn.
const BURST: usize = 16;
const EVENTS: EventFlags = EventFlags::IN.union(EventFlags::OUT).union(EventFlags::ET);

/// A connection as its nodes see it.
#[derive(Debug, Clone, Copy)]
struct Ends {
    node: NodeId,
    from: SocketAddr,
    to: SocketAddr,
    destination: Destination,
}

/// The real connection to the server, and its node unless it is the machine's.
type Dialed = (OwnedFd, Option<NodeId>);

/// A connection whose client has yet to reach us.
#[derive(Debug)]
struct Awaited {
    ends: Ends,
    listener: OwnedFd,
    client: SocketAddr,
    /// `None` if the way was cut: the client may give up before it is mended.
    server: Option<Dialed>,
    /// Whether a server beyond the machine has yet to answer. The client is not heard until then.
    is_dialing: bool,
    since: Instant,
}

impl Awaited {
    /// A client that the kernel refuses or accepts is never long in coming, but one that is not heard may give up.
    fn has_client(&self) -> bool {
        self.server.is_some() && !self.is_dialing
            || is_taken(Protocol::Tcp, self.client, Reuse::default())
    }
}

#[derive(Debug)]
struct Connection {
    ends: Ends,
    /// The client's, then the server's.
    legs: [OwnedFd; 2],
    nodes: [Option<NodeId>; 2],
    /// Whether each leg's FIN has been passed on.
    has_ended: [bool; 2],
    is_cut: bool,
    is_broken: bool,
}

#[derive(Debug, Default)]
pub(super) struct Proxy {
    awaited: BTreeMap<u64, Awaited>,
    open: BTreeMap<u64, Connection>,
    last_key: u64,
}

impl Proxy {
    /// Where the program is to connect `socket` instead, if anywhere.
    pub fn connect(
        &mut self,
        context: &mut Context<'_>,
        socket: BorrowedFd<'_>,
        node: NodeId,
        to: SocketAddr,
    ) -> io::Result<Option<SocketAddr>> {
        self.awaited.retain(|_, it| it.since.elapsed() < LONGEST_CONNECT && it.has_client());
        if !is_unconnected(socket) {
            return Ok(None);
        }
        let (subnet, to) = (context.fabric.subnet(), routes::meant(to));
        let bound = context.bindings.name_of(socket)?;
        let source = routes::source(subnet, node, bound.map(|it| it.ip()), to.ip());
        let from = (source, bound.map_or(0, |it| it.port())).into();
        let mut ends = Ends { node, from, to, destination: subnet.ip_destination(node, to.ip()) };
        match ends.destination {
            Destination::Vacant => return Err(Errno::HOSTUNREACH.into()),
            Destination::Everyone => return Err(Errno::NETUNREACH.into()),
            Destination::Node(_) => {}
            _ if bound.is_none() && !ends.has_listener(context) => return Ok(None),
            _ => {}
        }
        if bound.is_none() {
            ends.from = context.bindings.bind_implicitly(socket, Protocol::Tcp, node, from)?;
        }

        let alias = context.bindings.peer(node, ends.from.ip(), to)?;
        let listener = Protocol::Tcp.bound((alias, 0).into())?;
        let real = real_name(&listener)?;
        let is_cut = !ends.is_open(context);
        let server = if is_cut { None } else { ends.dial(context)? };
        // Otherwise the listener closes here, and the kernel refuses the program in its usual way.
        if is_cut || server.is_some() {
            self.last_key += 1;
            let is_afar =
                |(leg, node): &&Dialed| node.is_none() && rustix::net::getpeername(leg).is_err();
            let dialing = server.as_ref().filter(is_afar);
            if let Some((leg, _)) = dialing {
                epoll::add(context.epoll, leg, EventData::new_u64(self.last_key), EventFlags::OUT)?;
            }
            let is_dialing = dialing.is_some();
            set_deaf(&listener, is_cut || is_dialing);
            rustix::net::listen(&listener, 1)?;
            epoll::add(
                context.epoll,
                &listener,
                EventData::new_u64(self.last_key),
                EventFlags::IN,
            )?;
            let (client, since) = (canonical(real_name(socket)?), Instant::now());
            self.awaited.insert(
                self.last_key,
                Awaited { ends, listener, client, server, is_dialing, since },
            );
        }
        Ok(Some(real))
    }

    pub fn handle_ready(&mut self, context: &mut Context<'_>, key: u64) {
        if let Some(connection) = self.open.get_mut(&key) {
            if !connection.is_cut && !connection.pump(context, key) {
                self.open.remove(&key);
            }
        } else if let Some(awaited) = self.awaited.get_mut(&key) {
            if let (true, Some((leg, _))) =
                (std::mem::take(&mut awaited.is_dialing), &awaited.server)
            {
                let _ = epoll::delete(context.epoll, leg);
                match rustix::net::getpeername(leg) {
                    Ok(_) => set_deaf(&awaited.listener, false),
                    Err(_) => drop(self.awaited.remove(&key)),
                }
                return;
            }
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let client = match rustix::net::acceptfrom_with(&awaited.listener, flags) {
                Ok((client, Some(from))) if from.clone().try_into() == Ok(awaited.client) => {
                    Some(client)
                }
                Ok(_) | Err(Errno::AGAIN) => return,
                Err(_) => None,
            };
            if let Some((awaited, client)) = self.awaited.remove(&key).zip(client) {
                self.open.extend(join(context, key, awaited, client).map(|it| (key, it)));
            }
        }
    }

    pub fn follow_routes(&mut self, context: &mut Context<'_>) {
        self.awaited.retain(|_, Awaited { ends, listener, server, is_dialing, .. }| {
            let is_open = ends.is_open(context);
            set_deaf(&*listener, !is_open || *is_dialing);
            !is_open || server.is_some() || ends.has_listener(context)
        });
        self.open.retain(|&key, connection| {
            let is_cut = !connection.ends.is_open(context);
            if std::mem::replace(&mut connection.is_cut, is_cut) == is_cut {
                return true;
            }
            // What was sent before a cut still arrives.
            let lives = connection.pump(context, key);
            connection.legs.iter().for_each(|leg| set_deaf(leg, is_cut));
            lives
        });
    }

    /// The node forgets its connections. Their peers hear nothing, until they send and are reset.
    pub fn crash(&mut self, node: NodeId) {
        self.awaited.retain(|_, awaited| awaited.ends.node != node);
        self.open.retain(|_, connection| {
            let is_struck = connection.nodes.contains(&Some(node));
            for (leg, owner) in connection.legs.iter().zip(connection.nodes).filter(|_| is_struck) {
                if owner != Some(node) {
                    let _ = sockopt::set_ip_ttl(leg, u32::from(LEAST_HEARD_TTL) - 1);
                }
                reset_on_close(leg);
            }
            !is_struck
        });
    }
}

impl Ends {
    fn is_open(&self, context: &mut Context<'_>) -> bool {
        context.routes.is_open(context.fabric, self.from.ip(), self.to.ip())
    }

    /// The sockets of nodes that may be listening. At a loopback address, those of any node will do.
    fn takers(&self, context: &Context<'_>) -> Vec<(NodeId, SocketAddr)> {
        let mut takers = context.bindings.takers(self.node, self.to);
        takers.retain(|&(node, _)| match self.destination {
            Destination::Node(owner) => node == owner,
            other => other == Destination::Loopback,
        });
        takers
    }

    fn has_listener(&self, context: &Context<'_>) -> bool {
        let reuse = Reuse { address: true, port: false };
        self.takers(context).into_iter().any(|(_, real)| is_taken(Protocol::Tcp, real, reuse))
    }

    /// `None` if the server refuses.
    fn dial(&self, context: &mut Context<'_>) -> io::Result<Option<Dialed>> {
        for (node, real) in self.takers(context) {
            let alias: Ipv4Addr = context.bindings.peer(node, self.to.ip(), self.from)?;
            let socket = Protocol::Tcp.bound((alias, 0).into())?;
            if begin_connecting(&socket, real)? {
                return Ok(Some((socket, Some(node))));
            }
        }
        if matches!(self.destination, Destination::Node(_)) {
            return Ok(None);
        }
        let socket = Protocol::Tcp.socket(self.to.ip())?;
        Ok(begin_connecting(&socket, self.to)?.then_some((socket, None)))
    }
}

fn join(
    context: &mut Context<'_>,
    key: u64,
    awaited: Awaited,
    client: OwnedFd,
) -> Option<Connection> {
    let Awaited { ends, server, .. } = awaited;
    let Some((server, server_node)) = server.or_else(|| ends.dial(context).ok()?) else {
        reset_on_close(&client);
        return None;
    };
    let (legs, is_cut) = ([client, server], !ends.is_open(context));
    for leg in &legs {
        // Each program's own socket has already waited for more data, if it is meant to.
        sockopt::set_tcp_nodelay(leg, true).ok()?;
        sockopt::set_socket_oobinline(leg, true).ok()?;
        set_deaf(leg, is_cut);
        epoll::add(context.epoll, leg, EventData::new_u64(key), EVENTS).ok()?;
    }
    let nodes = [Some(ends.node), server_node];
    Some(Connection { ends, legs, nodes, has_ended: [false; 2], is_cut, is_broken: false })
}

impl Connection {
    /// Moves what can be moved each way, and says whether the connection lives on.
    fn pump(&mut self, context: &mut Context<'_>, key: u64) -> bool {
        self.is_broken = self.pump_from(0, context, key).is_err();
        if self.pump_from(1, context, key).is_err() || self.is_broken {
            self.legs.iter().for_each(reset_on_close);
            return false;
        }
        self.has_ended != [true; 2]
    }

    fn pump_from(&mut self, side: usize, context: &mut Context<'_>, key: u64) -> Result<(), Errno> {
        let (from, to) = (&self.legs[side], &self.legs[1 - side]);
        if self.has_ended[side] {
            return sockopt::socket_error(from)?;
        }
        for _ in 0..BURST {
            // Bytes stay in the kernel until the other leg has taken them, so a connection needs no buffer.
            let sent = match rustix::net::recv(from, &mut *context.buffer, RecvFlags::PEEK) {
                // Sending to a leg takes its error, after which it reads as if it had ended well.
                Ok((0, _)) if self.is_broken => return Ok(()),
                Ok((0, _)) => {
                    self.has_ended[side] = true;
                    return rustix::net::shutdown(to, Shutdown::Write);
                }
                Ok((length, _)) => {
                    rustix::net::send(to, &context.buffer[..length], SendFlags::NOSIGNAL)
                }
                Err(errno) => Err(errno),
            };
            match sent {
                Ok(sent) => rustix::net::recv(from, &mut context.buffer[..sent], RecvFlags::TRUNC)?,
                Err(Errno::AGAIN) => return Ok(()),
                Err(errno) => return Err(errno),
            };
        }
        // Reports the socket again, although no more may arrive.
        epoll::modify(context.epoll, from, EventData::new_u64(key), EVENTS)
    }
}

/// False while it connects, is connected, or has a failure to report: then the kernel answers the call.
fn is_unconnected(socket: BorrowedFd<'_>) -> bool {
    let mut asked = [PollFd::new(&socket, PollFlags::RDHUP)];
    let _ = rustix::event::poll(&mut asked, Some(&Timespec::default()));
    let state = asked[0].revents();
    state.contains(PollFlags::HUP)
        && !state.contains(PollFlags::ERR)
        && rustix::net::getpeername(socket).is_err()
}

/// False if it is refused at once, as on the loopback it would be.
fn begin_connecting(socket: &OwnedFd, to: SocketAddr) -> io::Result<bool> {
    let outcome = match rustix::net::connect(socket, &to) {
        Err(Errno::INPROGRESS) => sockopt::socket_error(socket)?,
        outcome => outcome,
    };
    match outcome {
        Ok(()) => Ok(true),
        Err(Errno::CONNREFUSED) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

/// A deaf socket acknowledges nothing, so the program's kernel retransmits and times out as on a broken network.
fn set_deaf(socket: impl AsFd, is_deaf: bool) {
    ip_options::set_least_ttl(socket.as_fd(), if is_deaf { u8::MAX } else { 0 });
}

fn reset_on_close(socket: &OwnedFd) {
    let _ = sockopt::set_socket_linger(socket, Some(Duration::ZERO));
}
