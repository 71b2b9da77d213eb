//! What a reliable responder owes its peer, and remembers in case it is asked again (IBTA 9.7.5).

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use softib_wire::packet::{Aeth, Headers, Operation, Position, Reth, Syndrome};
use softib_wire::{Mtu, Psn};

use super::context::QpContext;
use crate::attributes::Access;
use crate::event::Denial;
use crate::io::{PacketOutput, Payload, Room};
use crate::memory::keys::KeyTable;
use crate::run::distance;
use crate::scheduler::{BURST, Turn};
use crate::work::Sge;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Answer {
    /// What is left to send. The memory is read as the packets leave.
    Read(Reth),
    Atomic(u64),
    /// For a flush or an atomic write.
    Empty,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Reply {
    first_psn: Psn,
    packets: u32,
    msn: u32,
    answer: Answer,
    /// The next PSN to send, while any is owed.
    owed: Option<Psn>,
    has_begun: bool,
    was_sent: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Replies {
    /// The last `max_dest_rd_atomic` READs and atomics, oldest first.
    history: VecDeque<Reply>,
    owed: u8,
    /// Goes out after all else. A newer one replaces it, which is how ACKs coalesce.
    pub acknowledgement: Option<(Psn, Aeth)>,
}

impl Replies {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.owed == 0 && self.acknowledgement.is_none()
    }

    /// Whether a READ or atomic reply is unsent.
    #[inline]
    pub fn owes_data(&self) -> bool {
        self.owed != 0
    }

    /// Whether one more READ or atomic fits in `depth`, after forgetting those that were answered.
    #[inline]
    pub fn make_room(&mut self, depth: u8) -> bool {
        while self.history.len() >= depth.into() {
            let Some(oldest) = self.history.pop_front_if(|reply| reply.was_sent) else {
                return false;
            };
            self.owed -= u8::from(oldest.owed.is_some());
        }
        true
    }

    #[inline]
    pub fn owe(&mut self, first_psn: Psn, packets: u32, msn: u32, answer: Answer) {
        let owed = Some(first_psn);
        self.history.push_back(Reply {
            first_psn,
            packets,
            msn,
            answer,
            owed,
            has_begun: false,
            was_sent: false,
        });
        self.owed += 1;
        // The reply acknowledges everything before it.
        self.acknowledgement = None;
    }

    /// Answers a duplicate again, unless it is forgotten. A READ may ask for just its remainder.
    pub fn replay(&mut self, psn: Psn, read: Option<Reth>, mtu: Mtu) -> bool {
        let covers = |reply: &&mut Reply| distance(reply.first_psn, psn) < reply.packets;
        let Some(reply) = self.history.iter_mut().rfind(covers) else { return false };
        let rest = reply.packets - distance(reply.first_psn, psn);
        match (&mut reply.answer, read) {
            (Answer::Read(old), Some(new)) if mtu.packets(new.length) <= rest => *old = new,
            (Answer::Atomic(_) | Answer::Empty, None) => {}
            _ => return false,
        }
        reply.has_begun = false;
        self.owed += u8::from(reply.owed.replace(psn).is_none());
        true
    }

    /// Sends the READ and atomic replies. If a READ has lost its memory, says at which PSN.
    #[inline]
    pub fn send_owed(
        &mut self,
        context: &mut QpContext,
        keys: &KeyTable,
        output: &mut dyn PacketOutput,
    ) -> Result<Turn, (Psn, Box<Denial>)> {
        for _ in 0..BURST {
            if self.owed == 0 {
                return Ok(Turn::Done);
            }
            let mut replies = self.history.iter_mut();
            let Some((psn, reply)) = replies.find_map(|reply| Some((reply.owed?, reply))) else {
                break;
            };
            let room = output.room(&mut context.destination());
            if room == Room::Full {
                return Ok(Turn::Blocked(context.hint));
            }
            if let Err(denial) = reply.send(psn, room, context, keys, output) {
                self.history.clear();
                self.owed = 0;
                return Err((psn, denial));
            }
            if reply.owed.is_none() {
                reply.was_sent = true;
                self.owed -= 1;
            }
        }
        Ok(if self.owed == 0 { Turn::Done } else { Turn::More })
    }

    #[inline(always)]
    pub fn send_acknowledgement(
        &mut self,
        context: &mut QpContext,
        output: &mut impl PacketOutput,
    ) -> Turn {
        let Some((psn, aeth)) = self.acknowledgement else { return Turn::Done };
        let headers = Headers {
            aeth: Some(aeth),
            ..Headers::new(context.bth(Operation::Acknowledge, psn, 0))
        };
        let to = &mut context.destination();
        if !output.try_send(to, &headers, Payload::Bytes(&[])) {
            if !output.has_room_for_acknowledgement(to) {
                return Turn::Blocked(*to.hint);
            }
            // Only registered memory can fault.
            let _ = output.send(to, &{ headers }, Payload::Bytes(&[]), None);
        }
        self.acknowledgement = None;
        Turn::Done
    }
}

impl Reply {
    #[inline]
    fn send(
        &mut self,
        psn: Psn,
        room: Room,
        context: &mut QpContext,
        keys: &KeyTable,
        output: &mut dyn PacketOutput,
    ) -> Result<(), Box<Denial>> {
        let aeth = Some(Aeth { syndrome: Syndrome::ACK, msn: self.msn });
        let (operation, atomic_ack) = match &mut self.answer {
            Answer::Read(rest) if rest.length > 0 => {
                let mtu = context.mtu();
                let most = room.bytes(mtu);
                let ends = rest.length <= most;
                let length = if ends { rest.length } else { most - most % mtu.bytes() };
                let position = Position::new(!self.has_begun, ends);
                let bth = context.bth(Operation::ReadResponseOnly.at(position), psn, length);
                let aeth = aeth.filter(|_| position != Position::Middle);
                let (headers, packets) =
                    (Headers { aeth, ..Headers::new(bth) }, mtu.packets(length));
                let source = Sge { address: rest.address, length, key: rest.rkey.0 };
                keys.access(context.remote_accessor(Access::REMOTE_READ), source, |span| {
                    let run = (packets > 1).then_some(mtu);
                    output.send(&mut context.destination(), &headers, Payload::Spans(&[span]), run)
                })?;
                rest.address = rest.address.wrapping_add(length.into());
                rest.length -= length;
                (self.has_begun, self.owed) = (true, (!ends).then_some(psn.plus(packets)));
                return Ok(());
            }
            Answer::Read(_) | Answer::Empty => (Operation::ReadResponseOnly, None),
            Answer::Atomic(found) => (Operation::AtomicAcknowledge, Some(*found)),
        };
        let headers = Headers { aeth, atomic_ack, ..Headers::new(context.bth(operation, psn, 0)) };
        // Only registered memory can fault.
        let _ = output.send(&mut context.destination(), &headers, Payload::Bytes(&[]), None);
        self.owed = None;
        Ok(())
    }
}
