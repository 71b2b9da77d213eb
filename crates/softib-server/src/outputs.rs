//! Feeds the fabric machine relayed packets, and does what it says is to be done.

use std::io;

use softib_core::errno::Errno;
use softib_core::id::ClientId;
use softib_fabric::event::{Event, Record};
use softib_fabric::fabric::Output;
use softib_ipc::protocol::Notice;

use crate::adapters::Attached;
use crate::network::Network;
use crate::relay::BATCHES_PER_RING;
use crate::{Observer, Server};

impl<O: Observer> Server<O> {
    /// Due before any answer, so that a caller finds its request's effects already in place.
    pub(crate) fn dispatch_outputs(&mut self) {
        while let Some(output) = self.fabric.poll_output() {
            self.dispatch(output);
        }
        if let Some(network) = &mut self.network {
            network.flush(self.clock, &mut self.fabric);
            let may_steer = !self.fabric.relays_everything();
            self.steer(|network| network.set_steering(may_steer));
        }
        if let Some(gateway) = &mut self.gateway {
            gateway.follow(&self.fabric);
        }
        self.adapters.set_epoch(self.fabric.epoch(), &self.poller);
    }

    fn dispatch(&mut self, output: Output) {
        match output {
            Output::Deliver { client, port, frame, run } => {
                if let Err(error) = self.adapters.deliver(client, port, (frame, run), &self.poller)
                {
                    self.report_trouble("deliver a packet", &error);
                }
            }
            Output::Network { frame, corrupt, .. } => {
                if let Some(network) = &mut self.network {
                    network.send(&frame, corrupt);
                }
            }
            Output::Membership { group, is_member } => {
                if let Some(network) = &mut self.network
                    && let Err(error) = network.set_membership(group, is_member, &self.poller)
                {
                    let task = format!("join the multicast group {}", group.to_ip());
                    self.report_trouble(&task, &error);
                }
            }
            Output::Captured { time, port, frame, corrupt } => {
                self.observer.packet(&self.fabric, time, port, &frame, corrupt)
            }
            Output::CapturedExcerpt { time, excerpt, corrupt } => {
                self.observer.excerpt(time, &excerpt, corrupt);
            }
            Output::Pause { client, flow, is_paused } => {
                if let Some(adapter) = self.adapters.get(client) {
                    adapter.pause(flow, is_paused);
                }
            }
            Output::Notice { client, notice } => {
                self.adapters.post(client, &Notice::Engine(notice), Vec::new(), &self.poller);
            }
            Output::Outdated(client) => {
                if let Some(adapter) = self.adapters.get(client) {
                    adapter.advance_notice_seq();
                }
            }
            Output::Awaited { file, client, grace } => match self.adapters.get(client) {
                Some(adapter) => self.listen_grace.start(file, adapter.session, grace),
                None => self.fabric.stop_awaiting(self.clock.now(), file),
            },
            Output::Record { file, reader, record } => {
                let reader = self.adapters.get(reader);
                // What is left out while events are masked is written again once the ID is destroyed.
                if reader.is_some_and(|reader| reader.doorbell.are_events_masked(file)) {
                    return;
                }
                let notice_seq = reader.map_or(u64::MAX, Attached::notice_seq);
                if let Err(error) = self.files.write(file, &record, notice_seq) {
                    self.report_trouble("tell a program of an event", &error);
                }
            }
            Output::ClearPipe(file) => {
                if let Err(error) = self.files.clear(file) {
                    self.report_trouble("withdraw a program's events", &error);
                }
            }
            Output::NodeChanged(node) => {
                let root = self.directory.node_root(node);
                if let Err(error) = self.node_trees.update(&root, node, self.fabric.subnet()) {
                    self.report_trouble("update a node's sysfs files", &error);
                }
            }
            Output::Crashed(node) => {
                if let Some(gateway) = &mut self.gateway {
                    gateway.crash(node);
                }
            }
            Output::Event(record) => self.publish(&record),
            Output::Kill { client } => {
                let Some(id) = self.adapters.get(client).map(|adapter| adapter.session) else {
                    return;
                };
                if let Some(session) = self.sessions.get(id).filter(|it| !it.hosts_this_fabric()) {
                    if let Err(error) = session.kill() {
                        self.report_trouble("end a program", &error);
                    }
                    self.adapters.post(client, &Notice::Killed, Vec::new(), &self.poller);
                }
                self.end_session(id);
            }
        }
    }

    /// See [`Taps::read`](crate::taps::Taps::read).
    pub(crate) fn read_taps(&mut self) {
        self.taps.read(&self.clock, &mut self.fabric);
        if let Some(error) = self.taps.failure.take() {
            self.report_trouble("record a program's packets", &error);
        }
    }

    /// Relays a batch from every adapter, and says whether anything moved.
    pub(crate) fn relay(&mut self) -> bool {
        let (mut moved, senders) = self.adapters.flush_relays();
        moved |= self.serve_stopped();
        for client in senders {
            moved |= !self.adapters.is_held_back(client) && self.relay_batch(client);
        }
        self.adapters.wake_receivers();
        moved
    }

    /// Relays all that `client` has sent, held back or not.
    pub(crate) fn relay_from(&mut self, client: ClientId) {
        for shard in self.adapters.get(client).map(|it| it.shards.clone()).unwrap_or_default() {
            self.relay_ring(shard);
        }
        self.relay_ring(client);
    }

    fn relay_ring(&mut self, client: ClientId) {
        let mut batches = 0;
        while batches < BATCHES_PER_RING && self.relay_batch(client) {
            batches += 1;
        }
        if batches != 0 {
            self.adapters.wake_receivers();
        }
    }

    fn relay_batch(&mut self, client: ClientId) -> bool {
        let adapter = self.adapters.get_mut(client);
        let Some(adapter) = adapter.filter(|adapter| adapter.relay.has_incoming()) else {
            return false;
        };
        let now = self.clock.now();
        let handle = |port, frame, run| {
            self.taps.read(&self.clock, &mut self.fabric);
            if self.fabric.is_attached(client) {
                self.fabric.handle_frame_of(now, Some(client), port, frame, run);
            }
        };
        if let Err(error) = adapter.relay.receive_batch(handle) {
            self.report_trouble("relay a program's packets", &error);
        }
        self.dispatch_packets_of(client);
        true
    }

    /// Delivers what comes of `client`'s packets, and notes whether they have filled a backlog.
    pub(crate) fn dispatch_packets_of(&mut self, client: ClientId) {
        self.adapters.congested = None;
        self.dispatch_outputs();
        let congested = self.adapters.congested;
        if let Some(adapter) = self.adapters.get_mut(client) {
            adapter.relay.held_by = congested;
        }
    }

    /// Whether an answer from `owner` to `asker` may only be late because one of them has not run.
    pub(crate) fn is_slow(&mut self, asker: ClientId, owner: ClientId, is_new_stall: bool) -> bool {
        let is_owner_slow = self.adapters.is_behind(owner, is_new_stall);
        // Only now, so that an owner who has caught up has no answer left on its way to us.
        self.relay_from(owner);
        self.adapters.is_behind(asker, is_new_stall) || is_owner_slow
    }

    /// Changes where the real network's packets go, if there is one.
    pub(crate) fn steer(&mut self, change: impl FnOnce(&mut Network) -> io::Result<()>) {
        if let Some(network) = &mut self.network
            && let Err(error) = change(network)
        {
            self.report_trouble("steer UDP packets to programs", &error);
        }
    }

    fn publish(&mut self, record: &Record) {
        self.observer.event(record);
        self.sessions.tell_watchers(record, &self.poller);
    }

    /// Reports that the fabric process itself could not do something, for want of descriptors or disk, say.
    pub(crate) fn report_trouble(&mut self, task: &str, error: &io::Error) {
        let errno = error.raw_os_error().map_or(Errno::EIO, Errno);
        let event = Event::Verb {
            verb: "the fabric".to_owned(),
            errno,
            reason: format!("it could not {task}: {error}"),
        };
        self.publish(&Record::new(self.clock.now(), event));
    }
}
