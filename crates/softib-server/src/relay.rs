//! Packets that pass through the fabric: multicast, those for nobody, and those that meet a slow link or a rule
//! that their sender cannot judge.

use std::collections::VecDeque;
use std::io;
use std::time::Instant;

use softib_core::device::PortId;
use softib_core::id::ClientId;
use softib_core::route::Frame;
use softib_fabric::link::packets_in;
use softib_ipc::packet_ring::{RouteNumber, RxRing, TxRing};
use softib_ipc::ring::{MAX_PAYLOAD, Producer, copying};
use softib_ipc::stall::CHECK_EVERY;
use softib_ipc::wake::barrier;
use softib_wire::Mtu;
use softib_wire::packet::Service;

/// How many packets may wait for one adapter before those who send to it are held back, as link credits would do.
const BACKLOG_LIMIT: usize = 1024;
/// A stopped adapter loses what does not fit. Reliable packets get this much room, since a loss costs them a retry.
const RELIABLE_BACKLOG_LIMIT: usize = 16 * BACKLOG_LIMIT;
const BATCH: usize = 64;
/// Enough batches to empty a full ring.
pub(crate) const BATCHES_PER_RING: usize = 16;

/// One adapter's rings to and from the fabric.
#[derive(Debug, Default)]
pub(crate) struct Relay {
    pub receiver: Option<RxRing>,
    pub sender: Option<TxRing>,
    /// The ring that the adapter has set aside for our first packet.
    pub unused_ring: Option<Producer>,
    /// Each packet, or run of packets of this MTU, with the port where it arrives.
    backlog: VecDeque<(PortId, Frame, Option<Mtu>)>,
    backlog_packets: usize,
    /// When to look whether the adapter still takes packets.
    pub next_check: Option<Instant>,
    needs_wakeup: bool,
    /// See [`TxRing::is_slow`].
    stall_mark: Option<u32>,
    /// The adapter whose backlog this one's last packets filled.
    pub held_by: Option<ClientId>,
}

impl Relay {
    /// The next packet for the adapter makes a new one.
    pub fn close_tx_ring(&mut self) {
        (self.sender, self.backlog, self.next_check) = (None, VecDeque::new(), None);
        self.backlog_packets = 0;
    }

    /// Whether its senders must wait. A stopped adapter holds nobody back, and loses its packets instead.
    pub fn holds_senders(&self) -> bool {
        self.backlog_packets >= BACKLOG_LIMIT && !self.is_abandoned()
    }

    fn is_abandoned(&self) -> bool {
        self.sender.as_ref().is_some_and(TxRing::is_abandoned)
    }

    /// Whether it is time to find out if the adapter is stopped.
    pub fn is_suspect(&mut self) -> bool {
        let (Some(at), Some(ring)) = (self.next_check, &mut self.sender) else { return false };
        let now = Instant::now();
        if now < at {
            return false;
        }
        let finding = ring.stall.check(&ring.producer, now);
        self.next_check = finding.next_check;
        finding.is_suspect
    }

    /// Says whether the backlog is now full.
    pub fn enqueue(&mut self, port: PortId, frame: Frame, run: Option<Mtu>) -> bool {
        let limit = match frame.headers.bth.opcode.service() {
            Some(Service::Rc | Service::Xrc) => RELIABLE_BACKLOG_LIMIT,
            _ => BACKLOG_LIMIT,
        };
        let is_lost = self.backlog_packets >= limit && self.is_abandoned();
        if !is_lost && frame.payload.len() <= MAX_PAYLOAD {
            self.backlog_packets += packets_in(&frame, run) as usize;
            self.backlog.push_back((port, frame, run));
        }
        self.flush();
        self.holds_senders()
    }

    pub fn flush(&mut self) -> bool {
        let Some(sender) = &mut self.sender else { return false };
        let mut moved = false;
        while !self.backlog.is_empty()
            && sender.producer.has_room()
            && let Some((port, frame, run)) = self.backlog.pop_front()
        {
            self.backlog_packets -= packets_in(&frame, run) as usize;
            let mut number = RouteNumber::default();
            sender.name_route(&mut number, port, &frame.route);
            let Ok(()) = sender.send(
                number,
                &frame.headers,
                run,
                frame.payload.len(),
                copying(&frame.payload),
            );
            moved = true;
        }
        if moved {
            self.needs_wakeup = true;
            let soon = Instant::now() + CHECK_EVERY;
            self.next_check = Some(self.next_check.map_or(soon, |at| at.min(soon)));
        }
        moved
    }

    pub fn has_incoming(&self) -> bool {
        self.receiver.as_ref().is_some_and(|receiver| !receiver.consumer.is_empty())
    }

    /// Hands on a batch of the adapter's packets. A ring that proves broken is dropped.
    pub fn receive_batch(
        &mut self,
        mut handle: impl FnMut(PortId, Frame, Option<Mtu>),
    ) -> io::Result<()> {
        let Some(receiver) = &mut self.receiver else { return Ok(()) };
        let mut outcome = Ok(true);
        for _ in 0..BATCH {
            outcome = receiver.receive(|arrival, payload| {
                let (route, headers) = (*arrival.route, *arrival.headers);
                handle(
                    arrival.port,
                    Frame { route, headers, payload: payload.to_vec() },
                    arrival.run,
                );
            });
            if !matches!(outcome, Ok(true)) {
                break;
            }
        }
        receiver.consumer.publish_answered();
        barrier();
        receiver.offer_room();
        if outcome.is_err() {
            self.receiver = None;
        }
        outcome.map(drop)
    }

    /// Wakes the adapter if it has new packets. A [`barrier`] is due first.
    pub fn wake(&mut self) {
        if std::mem::take(&mut self.needs_wakeup)
            && let Some(sender) = &mut self.sender
        {
            sender.doorbell.wake();
        }
    }

    /// Whether the adapter has yet to take what it was sent before the stall.
    pub fn is_behind(&mut self, is_new_stall: bool) -> bool {
        if is_new_stall {
            self.stall_mark = None;
        }
        let queued = self.backlog.len() as u32;
        self.sender.as_ref().is_some_and(|sender| sender.is_slow_with(queued, &mut self.stall_mark))
    }
}
