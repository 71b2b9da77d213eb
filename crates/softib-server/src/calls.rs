//! Carries out the calls that come over a session.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use softib_cm::rdma_cm;
use softib_core::errno::Errno;
use softib_core::id::ClientId;
use softib_fabric::fabric::{FileKind, Reply, Request, Resolution};
use softib_ipc::channel::{Message, Wait};
use softib_ipc::control_ring::ControlRing;
use softib_ipc::directory::Mark;
use softib_ipc::protocol::{self, Answer, Call, GREETING, Peer, exactly, invalid};
use softib_os::{pid_namespace, time_slice};

use crate::gateway::Gateway;
use crate::poller::Token;
use crate::sessions::Role;
use crate::{Observer, Server, nodes};

type Outcome = io::Result<(Answer, Vec<OwnedFd>)>;

fn plain(answer: Answer) -> Outcome {
    Ok((answer, Vec::new()))
}

impl<O: Observer> Server<O> {
    /// Reads once, handles the calls that are complete, and says whether there may be more.
    pub(crate) fn read_session(&mut self, id: u32) -> bool {
        match self.sessions.identify(id, &self.poller) {
            Ok(true) => {}
            Ok(false) => return false,
            Err(error) => {
                self.report_trouble("admit a program", &error);
                self.end_session(id);
                return false;
            }
        }
        let more = self.sessions.get_mut(id).and_then(|session| session.channel.read(Wait::No));
        // The control ring may hold the last words of a caller whose socket has closed.
        self.serve_session(id).and(more).unwrap_or_else(|_| {
            self.end_session(id);
            false
        })
    }

    pub(crate) fn read_control_ring(&mut self, id: u32) {
        if self.serve_session(id).is_err() {
            self.end_session(id);
        }
    }

    fn serve_session(&mut self, id: u32) -> io::Result<()> {
        while let Some(message) = self.sessions.get_mut(id)?.channel.take_received()? {
            self.handle_message(id, message)?;
        }
        self.finish_serving(id)
    }

    fn finish_serving(&mut self, id: u32) -> io::Result<()> {
        self.busy_poll.watch(id, &self.sessions);
        self.sessions.get_mut(id)?.flush(id, &self.poller);
        Ok(())
    }

    /// Serves what programs have sent without waiting. To them it has happened, so it precedes whatever comes next.
    pub(crate) fn serve_posted(&mut self, except: Option<u32>) {
        for id in self.busy_poll.senders(&self.sessions) {
            if Some(id) != except {
                self.serve_posted_by(id);
            }
        }
    }

    pub(crate) fn serve_posted_by(&mut self, id: u32) {
        if self.serve_until_answer_is_wanted(id).and_then(|()| self.finish_serving(id)).is_err() {
            self.end_session(id);
        }
    }

    fn serve_until_answer_is_wanted(&mut self, id: u32) -> io::Result<()> {
        /// More than a control ring and a socket hold, so that only a program that goes on sending is cut short.
        const MOST_CALLS: usize = 4096;
        for served in 0.. {
            let session = self.sessions.get_mut(id)?;
            let Role::Adapter(client) = session.role else { break };
            let message = match session.channel.take_received()? {
                None if session.channel.has_incoming() => {
                    // The poller reports a socket that has closed.
                    session.channel.receive(Wait::No).unwrap_or_default()
                }
                message => message,
            };
            let Some(message) = message else { break };
            let call: Call = protocol::decode(&message)?;
            if call.wants_answer() || served == MOST_CALLS {
                session.channel.put_back(message);
                break;
            }
            self.carry_out(id, client, call, message.descriptors)?;
        }
        Ok(())
    }

    pub(crate) fn end_session(&mut self, id: u32) {
        let Some(session) = self.sessions.remove(id, &self.poller) else { return };
        let Role::Adapter(client) = session.role else { return };
        self.read_taps();
        self.taps.remove(client);
        self.relay_from(client);
        self.steer(|network| network.reclaim_socket(client));
        self.usage.remove_client(client);
        self.takeovers.forget(client);
        self.adapters.detach(self.clock.now(), client, &mut self.fabric, &self.poller);
    }

    /// Reads a dead process's last words first. A child that it forked may keep the socket open.
    pub(crate) fn end_dead_session(&mut self, id: u32) {
        while self.read_session(id) {}
        self.end_session(id);
    }

    /// A kernel has freed a process's share of a device by the time that `wait` returns, so a program may count on it.
    fn end_dead_sessions_beside(&mut self, client: ClientId) {
        for neighbor in self.usage.neighbors(client) {
            if let Some(id) = self.adapters.get(neighbor).map(|adapter| adapter.session)
                && self.sessions.get(id).is_some_and(|session| session.is_dead())
            {
                self.end_dead_session(id);
            }
        }
    }

    fn handle_message(&mut self, id: u32, message: Message) -> io::Result<()> {
        let session = self.sessions.get_mut(id)?;
        let client = match session.role {
            Role::New => {
                session.channel.push(GREETING.as_bytes(), Vec::new());
                session.channel.flush(Wait::No)?;
                session.role = Role::Control;
                return if message.bytes == GREETING.as_bytes() {
                    Ok(())
                } else {
                    Err(invalid("another release"))
                };
            }
            Role::Adapter(client) => client,
            Role::Control | Role::Watcher { .. } => ClientId::OPERATOR,
        };
        let call: Call = protocol::decode(&message)?;
        if call.wants_answer() {
            self.serve_posted(Some(id));
        }
        self.carry_out(id, client, call, message.descriptors)
    }

    fn carry_out(
        &mut self,
        id: u32,
        client: ClientId,
        call: Call,
        descriptors: Vec<OwnedFd>,
    ) -> io::Result<()> {
        match call {
            Call::Tell(Request::Calling(site)) => {
                self.fabric.note_calling(client, site);
                return Ok(());
            }
            Call::Tell(Request::PromisedRdmaCm(..)) => self.busy_poll.expect_handshake(),
            _ => {}
        }
        let wants_answer = call.wants_answer();
        // What it sent before it called, such as the acknowledgement before a disconnect, goes first.
        self.read_taps();
        self.relay_from(client);
        if let Call::Request(Request::RdmaCm(file, rdma_cm::Request::Destroy(_))) = call
            && let Some(adapter) = self.adapters.get(client)
        {
            adapter.doorbell.unmask_events(file);
        }
        let outcome = self.handle_call(id, client, call, descriptors);
        self.dispatch_outputs();

        if !wants_answer {
            return Ok(());
        }
        let (answer, descriptors) = outcome.unwrap_or_else(|error| {
            (
                error.raw_os_error().map_or_else(
                    || Answer::Failed(error.to_string()),
                    |errno| Answer::Refused(Errno(errno)),
                ),
                Vec::new(),
            )
        });
        protocol::push(&mut self.sessions.get_mut(id)?.channel, &answer, descriptors)
    }

    fn handle_call(
        &mut self,
        id: u32,
        client: ClientId,
        call: Call,
        descriptors: Vec<OwnedFd>,
    ) -> Outcome {
        if matches!(call, Call::Attach { .. } | Call::OpenNode { .. } | Call::Inventory { .. }) {
            Mark::Used.set(self.directory.path());
        }
        match call {
            Call::Attach { node, label, fingerprint, beside } if client == ClientId::OPERATOR => {
                self.become_adapter(id, node.as_deref(), (label, fingerprint, beside), descriptors)
            }
            Call::Attach { .. } => Err(Errno::EISCONN.into()),
            Call::Request(request) | Call::Tell(request) => {
                plain(Answer::Reply(self.request(client, request)?))
            }
            Call::Open(kind) => self.open_file(client, kind),
            Call::Flush => plain(Answer::Reply(Reply::Done)),
            Call::OpenUsage => {
                Ok((Answer::Usage, self.usage.open(client, self.fabric.subnet(), &mut self.store)?))
            }
            Call::ReclaimUsage => {
                self.end_dead_sessions_beside(client);
                plain(Answer::Reply(Reply::Done))
            }
            Call::Resolve { path, from, route, qpn, mtu } => {
                let adapter = self.adapters.get_mut(client).ok_or(Errno::ENODEV)?;
                let resolution = adapter.resolve(path, from, route, qpn, mtu, &mut self.fabric);
                let is_tapped = matches!(resolution, Resolution::Tapped { .. });
                let orders =
                    is_tapped.then(|| self.fabric.tap_orders(client, from, &route)).flatten();
                if let Some(orders) = &orders {
                    self.taps.define(client, path, (from, route, orders.clone()));
                }
                plain(Answer::Resolved(resolution, orders))
            }
            Call::OpenTap => {
                let [ring] = exactly(descriptors)?;
                let doorbell = self.adapters.open_doorbell(Peer::Adapter(client))?;
                self.taps.open(client, ring, doorbell)?;
                plain(Answer::Reply(Reply::Done))
            }
            Call::Connect(peer) => {
                let [ring] = exactly(descriptors)?;
                Ok((Answer::Connected, self.adapters.connect(client, peer, ring, &self.poller)?))
            }
            Call::OpenRelay => {
                let doorbell =
                    self.adapters.open_relay(client, exactly(descriptors)?, &self.poller)?;
                Ok((Answer::Connected, doorbell))
            }
            Call::Forward { to, port, frame, run } => {
                self.adapters.deliver(to, port, (frame, run), &self.poller)?;
                self.adapters.wake_receivers();
                plain(Answer::Reply(Reply::Done))
            }
            Call::Decline(peer) => {
                self.adapters.decline(client, peer, &self.poller);
                plain(Answer::Reply(Reply::Done))
            }
            Call::IsSlow { owner, is_new_stall } => {
                plain(Answer::Slow(self.is_slow(client, owner, is_new_stall)))
            }
            Call::IsQueued { from, route, responder, awaited } => {
                plain(Answer::Slow(self.fabric.is_queued(from, &route, responder, awaited)))
            }
            Call::Stalled(peer) => {
                self.handle_stall(client, peer);
                plain(Answer::Reply(Reply::Done))
            }
            Call::SetTimeSlice { thread, is_short } => {
                if let Some(thread) = self.sessions.get_mut(id)?.own_thread(thread) {
                    time_slice::set_short(thread, is_short);
                }
                plain(Answer::Reply(Reply::Done))
            }
            Call::RingMoved(peer, routes) => {
                self.move_ring((client, peer), routes, descriptors);
                plain(Answer::Reply(Reply::Done))
            }
            Call::Resume => {
                let handed_back =
                    self.takeovers.hand_back(client, &mut self.adapters, &self.poller);
                let (epoch, finished) = handed_back.ok_or(Errno::EPROTO)?;
                plain(Answer::Resumed { epoch, finished })
            }
            Call::Resumed { epoch } => {
                self.takeovers.end(client, epoch);
                plain(Answer::Reply(Reply::Done))
            }
            Call::Prepare { node } => {
                let (root, name) = self.prepare_node(node.as_deref())?;
                plain(Answer::Prepared { root, name })
            }
            Call::OpenNode { node } => {
                let (root, name) = self.prepare_node(node.as_deref())?;
                let descriptor = self.node_trees.open(&self.directory.node_roots(), &root)?;
                Ok((Answer::Prepared { root, name }, vec![descriptor]))
            }
            Call::Socket { node, call, address } => {
                let [socket] = exactly(descriptors)?;
                let node = nodes::find(self.fabric.subnet(), Some(&node))?;
                let gateway = match &mut self.gateway {
                    Some(gateway) => gateway,
                    none => {
                        let gateway = Gateway::new(&self.directory.node_roots())?;
                        self.poller.watch(&gateway, Token::Gateway)?;
                        none.insert(gateway)
                    }
                };
                let real =
                    gateway.handle_call(&self.fabric, node, socket.as_fd(), call, address)?;
                plain(Answer::Socket(real))
            }
            Call::ReadSysfs { node, path } => {
                plain(Answer::Text(self.read_sysfs(node.as_deref(), &path)?))
            }
            Call::Inventory { node, has_queue_pairs } if client == ClientId::OPERATOR => {
                plain(Answer::Inventory(self.inventory(id, node.as_deref(), has_queue_pairs)?))
            }
            Call::Watch { routine_events } if client == ClientId::OPERATOR => {
                self.sessions.get_mut(id)?.role = Role::Watcher { routine_events };
                plain(Answer::Reply(Reply::Done))
            }
            Call::Unwatch if client == ClientId::OPERATOR => {
                self.sessions.get_mut(id)?.role = Role::Control;
                plain(Answer::Reply(Reply::Done))
            }
            Call::Inventory { .. } | Call::Watch { .. } | Call::Unwatch => {
                Err(Errno::EISCONN.into())
            }
            Call::Stray(frame) => {
                self.fabric.handle_network_frame(self.clock.now(), frame);
                plain(Answer::Reply(Reply::Done))
            }
            Call::Shutdown => {
                self.shutting_down = true;
                plain(Answer::Reply(Reply::Done))
            }
        }
    }

    fn request(&mut self, client: ClientId, request: Request) -> Result<Reply, Errno> {
        if matches!(request, Request::Status | Request::Fault(_) | Request::Umad(..)) {
            self.adapters.count_direct_traffic(&mut self.fabric);
        }
        if matches!(request, Request::AttachMulticast { .. }) {
            self.end_dead_sessions_beside(client);
        }
        let reply = self.fabric.handle_request(self.clock.now(), client, request)?;
        if let Reply::Qpns(first) = reply {
            self.steer(|network| network.add_block(client, first));
        }
        Ok(reply)
    }

    fn become_adapter(
        &mut self,
        id: u32,
        node: Option<&str>,
        (label, fingerprint, beside): (String, u64, Option<Peer>),
        mut descriptors: Vec<OwnedFd>,
    ) -> Outcome {
        let kill_handle = descriptors.pop().ok_or(Errno::EMFILE)?;
        let node = nodes::find(self.fabric.subnet(), node)?;
        let (control_ring, control_ring_files) = ControlRing::create()?;
        if beside.is_none() {
            self.observer.attached(self.sessions.get_mut(id)?.in_proc, &label);
        }
        let client = self.adapters.attach(
            id,
            node,
            label,
            descriptors,
            &mut self.fabric,
            &mut self.store,
        )?;
        if let Some(Peer::Adapter(first)) = beside
            && first != client
            && let Some(adapter) = self.adapters.get_mut(first)
        {
            adapter.shards.push(client);
            self.fabric.note_shard(client, first);
        }
        self.fabric.start_schedule(client, Some(fingerprint));
        self.usage.add_client(client, node);
        if let Some(network) = &mut self.network {
            let (notice, socket) = network.introduce(client);
            self.adapters.post(client, &notice, socket, &self.poller);
        }
        let session = self.sessions.get_mut(id)?;
        session.role = Role::Adapter(client);
        session.channel.add_control_ring(control_ring);
        session.watch_process(id, kill_handle, &self.poller, &mut self.store)?;
        let routine_events = self.wants_routine_events();
        let answer = Answer::Attached {
            client,
            node: self.fabric.subnet().node(node),
            clock: self.clock,
            routine_events,
            process: (pid_namespace::current(), std::process::id()),
        };
        Ok((answer, control_ring_files.into()))
    }

    pub(crate) fn wants_routine_events(&self) -> bool {
        self.sessions.is_watched_for_routine_events() || self.observer.wants_routine_events()
    }

    fn open_file(&mut self, client: ClientId, kind: FileKind) -> Outcome {
        let (file, descriptor) = self.files.open(&self.poller, &mut self.store)?;
        if let Err(errno) = self.request(client, Request::Open { file, kind }) {
            self.files.remove(file);
            return Err(errno.into());
        }
        self.fabric.set_pipe_capacity(file, self.files.event_capacity(file));
        Ok((Answer::Opened(file), vec![descriptor]))
    }
}
