//! The fabric's share of a real network: it holds the port, steers packets to adapters, and takes all the rest.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use softib_core::id::ClientId;
use softib_core::route::Frame;
use softib_fabric::fabric::{Fabric, QPNS_PER_BLOCK};
use softib_ipc::channel::Wait;
use softib_ipc::clock::Clock;
use softib_ipc::network::{Endpoint, Inbox, Outbox};
use softib_ipc::protocol::Notice;
use softib_os::udp::{MAX_RECEIVED, MAX_ROUTES, Socket, Steer};
use softib_wire::{Gid, Qpn};

use crate::groups::Groups;
use crate::poller::{Poller, Token};

/// Where in a BTH the word with the destination queue pair is.
const QPN_OFFSET: u32 = 4;
const BLOCK_MASK: u32 = Qpn::MULTICAST.get() & !(QPNS_PER_BLOCK - 1);
/// How many batches to take before programs get their turn, however fast they come.
const BATCHES_PER_TURN: usize = 64;

#[derive(Debug)]
pub(crate) struct Network {
    endpoint: Endpoint,
    inbox: Inbox,
    outbox: Outbox,
    /// Members 1 and up of the port's group. None is ever closed, since that would renumber the others.
    members: Vec<Member>,
    groups: Groups,
    /// Off while a capture or a fault rule must see every packet.
    is_steering: bool,
}

#[derive(Debug)]
struct Member {
    socket: Socket,
    client: Option<ClientId>,
    blocks: Vec<Qpn>,
}

impl Network {
    pub fn new(endpoint: Endpoint, poller: &Poller) -> io::Result<Self> {
        let inbox = Inbox::new(endpoint.bind()?);
        let outbox = Outbox::new(endpoint.clone(), Wait::No);
        let mut network = Self {
            endpoint,
            inbox,
            outbox,
            members: Vec::new(),
            groups: Groups::default(),
            is_steering: true,
        };
        // Without a filter the kernel would spread packets over the group at random, so then there is no group.
        if network.add_member().and_then(|()| network.steer()).is_err() {
            network.members.clear();
        }
        poller.watch(&network.inbox.socket, Token::Network)?;
        Ok(network)
    }

    fn add_member(&mut self) -> io::Result<()> {
        self.members.push(Member {
            socket: self.inbox.socket.add_member()?,
            client: None,
            blocks: Vec::new(),
        });
        Ok(())
    }

    /// A socket for the client's own packets. Without one, they are relayed.
    fn lend_socket(&mut self, client: ClientId) -> Option<OwnedFd> {
        let is_vacant = |member: &Member| member.client.is_none();
        if (1..MAX_ROUTES).contains(&self.members.len()) && !self.members.iter().any(is_vacant) {
            self.add_member().ok()?;
        }
        let member = self.members.iter_mut().find(|member| is_vacant(member))?;
        let descriptor = member.socket.as_fd().try_clone_to_owned().ok()?;
        // What is left was for its last holder.
        let mut discarded = vec![0; MAX_RECEIVED];
        while member.socket.receive(&mut discarded).is_some() {}
        member.client = Some(client);
        Some(descriptor)
    }

    fn steer(&self) -> io::Result<()> {
        if self.members.is_empty() {
            return Ok(());
        }
        let routes = (1..).zip(&self.members).flat_map(|(number, member)| {
            member.blocks.iter().map(move |first| Steer { value: first.get(), member: number })
        });
        let routes: Vec<_> = routes.take(if self.is_steering { MAX_ROUTES } else { 0 }).collect();
        self.inbox.socket.steer(QPN_OFFSET, BLOCK_MASK, &routes)
    }

    /// What tells a new adapter how to use the network.
    pub fn introduce(&mut self, client: ClientId) -> (Notice, Vec<OwnedFd>) {
        (Notice::Network(self.endpoint.clone()), Vec::from_iter(self.lend_socket(client)))
    }

    /// Steers the block of queue pair numbers that starts at `first` to the client's socket.
    pub fn add_block(&mut self, client: ClientId, first: Qpn) -> io::Result<()> {
        let Some(member) = self.member_of(client) else { return Ok(()) };
        member.blocks.push(first);
        self.steer()
    }

    pub fn reclaim_socket(&mut self, client: ClientId) -> io::Result<()> {
        let Some(member) = self.member_of(client) else { return Ok(()) };
        (member.client, member.blocks) = (None, Vec::new());
        self.steer()
    }

    fn member_of(&mut self, client: ClientId) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| member.client == Some(client))
    }

    pub fn set_steering(&mut self, is_on: bool) -> io::Result<()> {
        if std::mem::replace(&mut self.is_steering, is_on) == is_on { Ok(()) } else { self.steer() }
    }

    pub fn set_membership(
        &mut self,
        group: Gid,
        is_member: bool,
        poller: &Poller,
    ) -> io::Result<()> {
        if is_member {
            return self.groups.join(group.to_ip(), &self.endpoint, poller);
        }
        self.groups.leave(group.to_ip(), poller);
        Ok(())
    }

    /// Reads the socket that `token` stands for.
    pub fn receive(&mut self, token: Token, clock: Clock, fabric: &mut Fabric) {
        let inbox = match token {
            Token::Group(descriptor) => self.groups.inbox(descriptor),
            _ => Some(&mut self.inbox),
        };
        let Some(inbox) = inbox else { return };
        for _ in 0..BATCHES_PER_TURN {
            let Some(packets) = inbox.receive() else { break };
            let now = clock.now();
            for packet in packets {
                match packet {
                    Ok(packet) if self.endpoint.is_own_multicast(&packet.route) => {}
                    Ok(packet) => fabric.handle_network_frame(now, packet.to_frame()),
                    Err(event) => fabric.report(now, event),
                }
            }
        }
    }

    pub fn send(&mut self, frame: &Frame, is_corrupt: bool) {
        self.outbox.push_frame(frame, is_corrupt);
    }

    /// Ends a round of the fabric's outputs. A failure to send becomes a further output.
    pub fn flush(&mut self, clock: Clock, fabric: &mut Fabric) {
        self.outbox.flush();
        if let Some(event) = self.outbox.failure.take() {
            fabric.report(clock.now(), event);
        }
    }
}
