//! The adapters that are attached: their notices, their rings to each other, and the traffic that they count.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use softib_core::device::{NodeId, PortId};
use softib_core::errno::Errno;
use softib_core::id::ClientId;
use softib_core::route::{Frame, Route};
use softib_core::time::Instant;
use softib_fabric::fabric::{Fabric, Resolution};
use softib_fabric::link::FlowId;
use softib_ipc::channel::{Channel, Wait};
use softib_ipc::doorbell::{Doorbell, PeerDoorbell};
use softib_ipc::hw_counters::{self, HwCounters};
use softib_ipc::packet_ring::{RxRing, TxRing};
use softib_ipc::port_counters::{Direction, PortCounters, Traffic};
use softib_ipc::protocol::{self, Notice, Peer, duplicates, exactly};
use softib_ipc::ring::Producer;
use softib_ipc::takeover::TakeoverWords;
use softib_ipc::wake::barrier;
use softib_wire::{Mtu, Qpn};

use crate::poller::{Poller, Token};
use crate::relay::Relay;
use crate::store::{Store, Stored};

#[derive(Debug)]
pub(crate) struct Attached {
    client: ClientId,
    pub session: u32,
    /// The further adapters of its process, if it is the first.
    pub shards: Vec<ClientId>,
    pub node: NodeId,
    notice_socket: Channel,
    pub doorbell: Doorbell,
    doorbell_page: Stored,
    pub relay: Relay,
    /// The adapters that it has a ring to or from, and that must hear of its death.
    peers: Vec<ClientId>,
    counters: PortCounters,
    paths: Vec<CountedPath>,
    counted_from_network: Traffic,
    /// Whether it holds resolutions of the current epoch.
    has_resolved: bool,
    /// Whether it has failed to open a peer's ring.
    has_declined: bool,
}

#[derive(Debug, Default)]
struct CountedPath {
    from: PortId,
    to: PortId,
    route: Route,
    counted: [Traffic; 2],
}

impl Attached {
    fn post(&mut self, poller: &Poller, notice: &Notice, descriptors: Vec<OwnedFd>) {
        if protocol::push(&mut self.notice_socket, notice, descriptors).is_ok() {
            self.flush_notices(poller);
        }
    }

    /// An error means that the adapter is gone, which its other socket will show.
    pub fn flush_notices(&mut self, poller: &Poller) {
        if self.notice_socket.flush(Wait::No).is_ok() && self.notice_socket.backlog() != 0 {
            poller.forget(&self.notice_socket);
            poller.watch_for_room(&self.notice_socket, Token::NoticeSocket(self.client));
        }
        self.advance_notice_seq();
    }

    pub fn notice_seq(&self) -> u64 {
        self.doorbell.notice_seq()
    }

    pub fn advance_notice_seq(&self) {
        self.doorbell.advance_notice_seq();
    }

    pub fn takeover_words(&self) -> TakeoverWords<'_> {
        self.doorbell.takeover_words()
    }

    /// Begins a takeover, which the adapter notices as soon as it runs. Returns its epoch.
    pub fn fence(&self) -> u64 {
        let epoch = self.takeover_words().fence();
        self.advance_notice_seq();
        self.doorbell.ring();
        epoch
    }

    pub fn open_doorbell(&self) -> io::Result<PeerDoorbell> {
        self.doorbell.open_as_peer(self.doorbell_page.open_memory()?)
    }

    fn doorbell_descriptors(&self) -> io::Result<Vec<OwnedFd>> {
        Ok(vec![self.doorbell_page.open_memory()?, self.doorbell.as_fd().try_clone_to_owned()?])
    }

    /// Also notes that the adapter counts this traffic in its counters' entry `path`.
    pub fn resolve(
        &mut self,
        path: u16,
        from: PortId,
        route: Route,
        qpn: Qpn,
        mtu: Mtu,
        fabric: &mut Fabric,
    ) -> Resolution {
        if self.paths.len() <= usize::from(path) {
            self.paths.resize_with(usize::from(path) + 1, CountedPath::default);
        }
        let entry = &mut self.paths[usize::from(path)];
        entry.count(&self.counters, path, fabric);
        (entry.from, entry.route) = (from, route);
        self.has_resolved = true;
        let resolution = fabric.resolve(from, &route, qpn, mtu);
        match resolution {
            Resolution::Direct { port, .. } | Resolution::Tapped { port, .. } => entry.to = port,
            Resolution::Paced { .. } => {
                let is_paused = fabric.is_paused(self.client, FlowId::new(from, &route));
                self.counters.set_paused(path, is_paused);
            }
            Resolution::Relay { .. } | Resolution::Network => {}
        }
        resolution
    }

    /// Pauses the paths that belong to this flow, or lets them go on.
    pub fn pause(&self, flow: FlowId, is_paused: bool) {
        for (path, entry) in self.paths.iter().enumerate() {
            if FlowId::new(entry.from, &entry.route) == flow {
                self.counters.set_paused(path as u16, is_paused);
            }
        }
        if !is_paused {
            self.doorbell.ring();
        }
    }

    fn count_traffic(&mut self, fabric: &mut Fabric) {
        for (path, entry) in self.paths.iter_mut().enumerate() {
            entry.count(&self.counters, path as u16, fabric);
        }
        if let Some(more) = self.counted_from_network.advance(self.counters.total_from_network()) {
            fabric.count_from_network(self.node, more.packets, more.bytes);
        }
    }

    fn count_events(&self, totals: &mut BTreeMap<PortId, HwCounters>, fabric: &Fabric) {
        let subnet = fabric.subnet();
        for (port, more) in self.counters.take_hw() {
            if subnet.has_port(port) && subnet.node_of(port.device) == Some(self.node) {
                for (total, more) in totals.entry(port).or_default().iter_mut().zip(more) {
                    *total = total.saturating_add(more);
                }
            }
        }
    }

    fn add_peer(&mut self, peer: ClientId) {
        if !self.peers.contains(&peer) {
            self.peers.push(peer);
        }
    }
}

impl CountedPath {
    fn count(&mut self, counters: &PortCounters, path: u16, fabric: &mut Fabric) {
        let ends = [
            (Direction::Out, self.from, self.route),
            (Direction::Back, self.to, self.route.reversed()),
        ];
        for ((direction, from, route), counted) in ends.into_iter().zip(&mut self.counted) {
            if let Some(more) = counted.advance(counters.total(path, direction)) {
                fabric.count_direct(from, &route, more.packets, more.bytes);
            }
        }
    }
}

#[derive(Debug)]
pub(crate) struct Adapters {
    attached: BTreeMap<ClientId, Attached>,
    /// The fabric's own doorbell, for those who exchange packets with it.
    doorbell_descriptors: [OwnedFd; 2],
    /// The last adapter to get a packet while its backlog was full.
    pub congested: Option<ClientId>,
    /// The epoch that the adapters' resolutions belong to.
    epoch: u64,
    /// As of the last count.
    hw_counters: BTreeMap<PortId, HwCounters>,
}

impl Adapters {
    pub fn new(doorbell_descriptors: [OwnedFd; 2], epoch: u64) -> Self {
        let (attached, hw_counters) = Default::default();
        Self { attached, doorbell_descriptors, congested: None, epoch, hw_counters }
    }

    pub fn get(&self, client: ClientId) -> Option<&Attached> {
        self.attached.get(&client)
    }

    pub fn get_mut(&mut self, client: ClientId) -> Option<&mut Attached> {
        self.attached.get_mut(&client)
    }

    pub fn open_doorbell(&self, peer: Peer) -> io::Result<PeerDoorbell> {
        match peer {
            Peer::Adapter(client) => self.get(client).ok_or(Errno::ENODEV)?.open_doorbell(),
            Peer::Fabric => PeerDoorbell::open(exactly(duplicates(&self.doorbell_descriptors)?)?),
        }
    }

    pub fn clients(&self) -> Vec<ClientId> {
        self.attached.keys().copied().collect()
    }

    pub fn attach(
        &mut self,
        session: u32,
        node: NodeId,
        label: String,
        descriptors: Vec<OwnedFd>,
        fabric: &mut Fabric,
        store: &mut Store,
    ) -> io::Result<ClientId> {
        let [page, event, counters, notice_socket] = exactly(descriptors)?;
        let doorbell = Doorbell::open([page.try_clone()?, event])?;
        let counters = PortCounters::open(counters)?;
        let client = fabric.attach(node, label);
        let attached = Attached {
            client,
            session,
            shards: Vec::new(),
            node,
            notice_socket: Channel::new(notice_socket),
            doorbell,
            doorbell_page: store.keep(page),
            relay: Relay::default(),
            peers: Vec::new(),
            counters,
            paths: Vec::new(),
            counted_from_network: Traffic::default(),
            has_resolved: false,
            has_declined: false,
        };
        self.attached.insert(client, attached);
        Ok(client)
    }

    pub fn detach(&mut self, now: Instant, client: ClientId, fabric: &mut Fabric, poller: &Poller) {
        let Some(mut adapter) = self.attached.remove(&client) else { return };
        adapter.count_traffic(fabric);
        adapter.count_events(&mut self.hw_counters, fabric);
        for peer in adapter.peers {
            if let Some(peer) = self.attached.get_mut(&peer) {
                peer.peers.retain(|&other| other != client);
                peer.post(poller, &Notice::Gone(client), Vec::new());
            }
        }
        fabric.detach(now, client);
    }

    pub fn post(
        &mut self,
        client: ClientId,
        notice: &Notice,
        descriptors: Vec<OwnedFd>,
        poller: &Poller,
    ) {
        if let Some(adapter) = self.attached.get_mut(&client) {
            adapter.post(poller, notice, descriptors);
        }
    }

    /// Hands `client`'s new ring to `peer`, and returns the peer's doorbell.
    pub fn connect(
        &mut self,
        client: ClientId,
        peer: Peer,
        ring: OwnedFd,
        poller: &Poller,
    ) -> io::Result<Vec<OwnedFd>> {
        let adapter = self.attached.get_mut(&client).ok_or(Errno::ENODEV)?;
        let Peer::Adapter(other) = peer else {
            let receiver = RxRing::open(Peer::Adapter(client), ring, adapter.open_doorbell()?)?;
            adapter.relay.receiver = Some(receiver);
            return duplicates(&self.doorbell_descriptors);
        };
        let mut descriptors = adapter.doorbell_descriptors()?;
        descriptors.insert(0, ring);
        adapter.add_peer(other);
        let other = self.attached.get_mut(&other).ok_or(Errno::ENODEV)?;
        // Each ring that waits for a stopped adapter holds our descriptors. The relay serves instead.
        if other.has_declined || other.notice_socket.backlog() != 0 {
            return Err(Errno::ENOBUFS.into());
        }
        let doorbell = other.doorbell_descriptors()?;
        other.add_peer(client);
        other.post(poller, &Notice::Ring(Peer::Adapter(client)), descriptors);
        Ok(doorbell)
    }

    /// Takes `client`'s rings to and from the fabric, and returns the fabric's doorbell.
    pub fn open_relay(
        &mut self,
        client: ClientId,
        [out, back]: [OwnedFd; 2],
        poller: &Poller,
    ) -> io::Result<Vec<OwnedFd>> {
        self.get_mut(client).ok_or(Errno::ENODEV)?.relay.unused_ring = Some(Producer::open(back)?);
        self.connect(client, Peer::Fabric, out, poller)
    }

    pub fn decline(&mut self, client: ClientId, peer: Peer, poller: &Poller) {
        let Some(adapter) = self.attached.get_mut(&client) else { return };
        match peer {
            Peer::Fabric => adapter.relay.close_tx_ring(),
            Peer::Adapter(sender) => {
                adapter.has_declined = true;
                if let Some(sender) = self.attached.get_mut(&sender) {
                    sender.post(poller, &Notice::Declined(client), Vec::new());
                }
            }
        }
    }

    /// Brings the ports' counters up to date. Due before anything reads them or changes a path.
    pub fn count_direct_traffic(&mut self, fabric: &mut Fabric) {
        for adapter in self.attached.values_mut() {
            adapter.count_traffic(fabric);
            adapter.count_events(&mut self.hw_counters, fabric);
        }
    }

    pub fn hw_counters(&self, port: PortId, fabric: &Fabric) -> HwCounters {
        let counted = self.hw_counters.get(&port).copied().unwrap_or_default();
        hw_counters::totals(counted, &fabric.subnet().counters(port))
    }

    /// Tells those that hold resolutions of an earlier epoch.
    pub fn set_epoch(&mut self, epoch: u64, poller: &Poller) {
        if std::mem::replace(&mut self.epoch, epoch) == epoch {
            return;
        }
        for adapter in self.attached.values_mut() {
            if std::mem::take(&mut adapter.has_resolved) {
                adapter.post(poller, &Notice::Rerouted, Vec::new());
            }
        }
    }

    /// Queues a relayed packet, or a run of packets of one MTU, for an adapter.
    pub fn deliver(
        &mut self,
        client: ClientId,
        port: PortId,
        (frame, run): (Frame, Option<Mtu>),
        poller: &Poller,
    ) -> io::Result<()> {
        let Some(adapter) = self.attached.get_mut(&client) else { return Ok(()) };
        if adapter.relay.sender.is_none() {
            let (doorbell, mut descriptors) = (adapter.open_doorbell()?, Vec::new());
            let ring = match adapter.relay.unused_ring.take() {
                Some(ring) => ring,
                None => {
                    let (ring, file) = Producer::create()?;
                    descriptors = duplicates(&self.doorbell_descriptors)?;
                    descriptors.insert(0, file);
                    ring
                }
            };
            adapter.relay.sender = Some(TxRing::new(Peer::Adapter(client), ring, doorbell));
            adapter.post(poller, &Notice::Ring(Peer::Fabric), descriptors);
        }
        if adapter.relay.enqueue(port, frame, run) {
            self.congested = Some(client);
        }
        Ok(())
    }

    /// Moves the backlogs into the rings. Returns whether anything moved, and who has packets for the fabric.
    pub fn flush_relays(&mut self) -> (bool, Vec<ClientId>) {
        let (mut moved, mut senders) = (false, Vec::new());
        for (&client, adapter) in &mut self.attached {
            moved |= adapter.relay.flush();
            if adapter.relay.has_incoming() {
                senders.push(client);
            }
        }
        (moved, senders)
    }

    pub fn is_held_back(&self, client: ClientId) -> bool {
        let holder = self.get(client).and_then(|adapter| adapter.relay.held_by);
        holder
            .and_then(|holder| self.get(holder))
            .is_some_and(|holder| holder.relay.holds_senders())
    }

    pub fn is_behind(&mut self, client: ClientId, is_new_stall: bool) -> bool {
        self.get_mut(client).is_some_and(|adapter| adapter.relay.is_behind(is_new_stall))
    }

    pub fn wake_receivers(&mut self) {
        barrier();
        for adapter in self.attached.values_mut() {
            adapter.relay.wake();
        }
    }

    /// The adapters that may have stopped taking relayed packets.
    pub fn stalled_relays(&mut self) -> Vec<ClientId> {
        let is_stalled =
            |(&client, adapter): (_, &mut Attached)| adapter.relay.is_suspect().then_some(client);
        self.attached.iter_mut().filter_map(is_stalled).collect()
    }

    /// When to look for [those](Self::stalled_relays) next.
    pub fn next_stall(&self) -> Option<Duration> {
        let next = self.attached.values().filter_map(|adapter| adapter.relay.next_check).min()?;
        Some(next.saturating_duration_since(std::time::Instant::now()))
    }
}
