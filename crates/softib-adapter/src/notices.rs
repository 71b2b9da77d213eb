//! Acts on what the fabric tells an adapter unasked.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;

use softib_core::id::ClientId;
use softib_core::time::Instant;
use softib_fabric::fault::AdapterFaults;
use softib_fabric::{driver, fabric};
use softib_ipc::channel::Wait;
use softib_ipc::doorbell::PeerDoorbell;
use softib_ipc::network::Outbox;
use softib_ipc::packet_ring::RxRing;
use softib_ipc::protocol::{self, Call, Notice, Peer, exactly};
use softib_os::thread::uncancellable;
use softib_transport::Position;

use crate::checked_calls::CheckedCalls;
use crate::memory::Arrived;
use crate::network::Listening;
use crate::poll_policy::Batch;
use crate::relay;
use crate::state::AdapterState;

impl AdapterState {
    #[cold]
    pub(crate) fn read_notices(&mut self, now: Instant) {
        uncancellable(|| self.empty_notice_socket(now));
    }

    fn empty_notice_socket(&mut self, now: Instant) {
        self.notice_seq_seen = self.lock_free.doorbell.notice_seq();
        loop {
            if self.is_fenced() {
                self.resume(now);
            }
            let Some(notice) = self.next_notice(now, Wait::No) else { return };
            self.handle_notice(now, notice);
        }
    }

    /// `None` once the fabric has ended, too.
    pub(crate) fn next_notice(
        &mut self,
        now: Instant,
        wait: Wait,
    ) -> Option<(Notice, Vec<OwnedFd>)> {
        while self.has_fabric {
            match self.notice_socket.receive(wait) {
                Ok(None) => break,
                Ok(Some(message)) => match protocol::decode(&message) {
                    Ok(notice) => return Some((notice, message.descriptors)),
                    Err(error) => self.report_failure(error),
                },
                Err(_) => self.lose_fabric(now),
            }
        }
        None
    }

    pub(crate) fn handle_notice(
        &mut self,
        now: Instant,
        (notice, descriptors): (Notice, Vec<OwnedFd>),
    ) {
        if let Err(error) = self.act_on(now, notice, descriptors) {
            self.report_failure(error);
        }
    }

    fn act_on(
        &mut self,
        now: Instant,
        notice: Notice,
        descriptors: Vec<OwnedFd>,
    ) -> io::Result<()> {
        match notice {
            Notice::Engine(notice) => self.tell_engine(now, notice),
            Notice::Ring(peer) => {
                self.drop_ring_from(peer);
                let open = |[ring, page, event]: [OwnedFd; 3]| {
                    RxRing::open(peer, ring, PeerDoorbell::open([page, event])?)
                };
                let unused = self.unused_relay.take_if(|_| peer == Peer::Fabric);
                match unused.map_or_else(|| exactly(descriptors).and_then(open), Ok) {
                    Ok(ring) => self.rx_rings.push(ring),
                    Err(error) => {
                        self.decline(peer);
                        // Any other peer's packets then come through the fabric.
                        return if peer == Peer::Fabric { Err(error) } else { Ok(()) };
                    }
                }
                // An earlier ring from this peer had its own count.
                self.engine.log_position(Position { source: peer.source(), count: 0 });
            }
            Notice::RingMoved(peer) => self.follow_ring(peer, descriptors)?,
            Notice::MoveRing(client) => self.move_ring(client)?,
            Notice::Unserved(client) => {
                if let Some(ring) = self.tx.paths.ring_of(Peer::Adapter(client)) {
                    ring.stall.give_up(&ring.producer);
                }
            }
            Notice::HandBack(_) => return Err(protocol::invalid("the fabric had not taken over")),
            Notice::Gone(client) => {
                // What it sent before it died still counts.
                self.take_in(now, Batch::All);
                self.send_out(now);
                self.drop_ring_from(Peer::Adapter(client));
                self.tx.paths.remove_peer(Peer::Adapter(client));
            }
            Notice::Network(endpoint) => {
                self.tx.outbox = Some(Box::new(Outbox::new(endpoint, Wait::Yes)));
                self.listening = descriptors.into_iter().next().map(Listening::new).transpose()?;
            }
            Notice::Declined(client) => {
                self.send_out(now);
                if let Some(ring) = self.tx.paths.remove_peer(Peer::Adapter(client)) {
                    relay::forward(&self.lock_free.caller, client, ring);
                }
            }
            Notice::Killed => softib_os::process::exit_as_if_killed(),
            Notice::Rerouted => self.tx.paths.forget(),
        }
        Ok(())
    }

    /// Goes on in a copy of our ring to this stopped peer, which the fabric then reads in its place.
    fn move_ring(&mut self, client: ClientId) -> io::Result<()> {
        let Some(ring) = self.tx.paths.ring_of(Peer::Adapter(client)) else { return Ok(()) };
        // Without a copy our requests wait, and we ask again.
        let Ok((file, routes)) = ring.move_to_copy() else { return Ok(()) };
        if !self.lock_free.caller.send(&Call::RingMoved(client, routes), vec![file]) {
            self.tx.announce();
            self.tx.paths.remove_peer(Peer::Adapter(client));
            return Err(io::Error::other("the fabric could not be given a ring"));
        }
        Ok(())
    }

    fn follow_ring(&mut self, peer: Peer, descriptors: Vec<OwnedFd>) -> io::Result<()> {
        self.revoke_leases();
        let is_fenced = self.is_fenced();
        let Some(ring) = self.rx_rings.iter_mut().find(|ring| ring.peer == peer) else {
            return Ok(());
        };
        if let Err(error) = exactly(descriptors).and_then(|[file]| ring.move_to(file)) {
            self.drop_ring_from(peer);
            self.decline(peer);
            return Err(error);
        }
        if !is_fenced {
            // We may have taken more since the copy was made.
            ring.consumer.release();
            self.owes_answers = true;
        }
        Ok(())
    }

    pub(crate) fn drop_ring_from(&mut self, peer: Peer) {
        if let Some(index) = self.rx_rings.iter().position(|receiver| receiver.peer == peer) {
            self.revoke_leases();
            uncancellable(|| drop(self.rx_rings.swap_remove(index)));
        }
    }

    /// Says that nobody reads this peer's ring, or the peer would wait for ever.
    pub(crate) fn decline(&self, peer: Peer) {
        self.lock_free.caller.send(&Call::Decline(peer), Vec::new());
    }

    fn tell_engine(&mut self, now: Instant, notice: fabric::Notice) {
        match &notice {
            fabric::Notice::Faults(faults) => self.note_faults(faults),
            fabric::Notice::Inspect => self.answer_inspection(now),
            _ => {}
        }
        let Self { engine, memory, tx, .. } = self;
        for (port, frame) in &driver::handle_notice(engine, now, notice) {
            let mut arrived = Arrived { memory, payload: frame.payload.as_slice().into() };
            engine.handle_packet(
                now,
                driver::arrival(*port, frame),
                &mut arrived,
                &mut tx.with(memory),
            );
        }
    }

    /// Keeps what the verbs need to know of them without the lock.
    fn note_faults(&self, faults: &AdapterFaults) {
        softib_os::pin::record_frees(!faults.no_checks);
        self.lock_free.sites.are_taken.store(!faults.no_checks, Relaxed);
        let moves_data = faults.verbs.iter().any(|verb| verb.is_on_data_path());
        self.lock_free.has_failing_data_verbs.store(moves_data, Relaxed);
        *self.lock_free.checked_calls.lock() = CheckedCalls::new(faults);
    }

    /// To the program, the device has failed.
    fn lose_fabric(&mut self, now: Instant) {
        self.has_fabric = false;
        // What it promised of rdma_cm commands is void.
        self.lock_free.doorbell.advance_notice_seq();
        self.notice_seq_seen = self.lock_free.doorbell.notice_seq();
        self.revoke_leases();
        self.rx_rings.clear();
        self.listening = None;
        self.engine.fail(now);
    }
}
