//! What one side's latest PSNs were used for.

use std::collections::VecDeque;

use softib_wire::Psn;
use softib_wire::packet::{Dissection, Message, Operation, Reth};

use super::Frame;
use super::cause::Request;

/// How many messages are remembered, to say which one a NAK refused.
const RECENT_REQUESTS: usize = 64;
/// How many packets are remembered, to say which frame was lost.
const RECENT_PACKETS: usize = 128;
/// PSNs further apart than this belong to different lives of a queue pair.
pub(super) const WINDOW: i32 = 1 << 20;

/// A request packet, or a READ response, which uses one of the requester's PSNs too.
#[derive(Clone, Copy)]
struct Packet {
    psn: Psn,
    frame: Frame,
    operation: Option<Operation>,
    len: usize,
    /// Of its payload, if that is all there.
    checksum: Option<u32>,
}

impl Packet {
    fn new(found: &Dissection<'_>, frame: Frame) -> Self {
        let (bth, payload) = (found.packet.headers.bth, found.packet.payload);
        let is_known = payload.len() == found.payload_len && !bth.opcode.is_response();
        let checksum = is_known.then(|| crc32fast::hash(payload));
        Self {
            psn: bth.psn,
            frame,
            operation: bth.opcode.operation(),
            len: found.payload_len,
            checksum,
        }
    }
}

/// How a request compares with what had its PSN before.
pub(super) enum Likeness {
    /// Nothing that the capture shows differs.
    Same,
    /// A program may change its buffer once the peer has the data, so this may still be a retransmission.
    OtherData,
    /// It is another request than the one in this frame.
    Other(Frame),
}

#[derive(Default)]
pub(super) struct History {
    /// Each with how many PSNs it is known to use.
    requests: VecDeque<(Request, u32)>,
    packets: VecDeque<Packet>,
}

fn memory_of(found: &Dissection<'_>) -> Option<Reth> {
    let headers = &found.packet.headers;
    let atomic = headers.atomic.map(|it| Reth { address: it.address, rkey: it.rkey, length: 8 });
    headers.reth.or(atomic)
}

/// A READ's request and its responses count as one kind.
fn kind(operation: Option<Operation>) -> Option<Message> {
    operation.map(Operation::message).map(|message| match message {
        Message::ReadResponse => Message::ReadRequest,
        other => other,
    })
}

impl History {
    /// Takes a packet that has its PSN for the first time, or a READ response.
    pub fn add(&mut self, found: &Dissection<'_>, psns: u32, frame: Frame) {
        let packet = Packet::new(found, frame);
        if self.packets.len() == RECENT_PACKETS {
            self.packets.pop_front();
        }
        self.packets.push_back(packet);
        let opcode = found.packet.headers.bth.opcode;
        if !opcode.is_response() && packet.operation.is_some_and(|it| it.position().starts()) {
            if self.requests.len() == RECENT_REQUESTS {
                self.requests.pop_front();
            }
            let request = Request { frame, opcode, psn: packet.psn, memory: memory_of(found) };
            self.requests.push_back((request, psns));
        }
    }

    /// Forgets `psn` and all after it.
    pub fn rewind(&mut self, psn: Psn) {
        self.packets.retain(|packet| packet.psn.since(psn) < 0);
        self.requests.retain(|(request, _)| request.psn.since(psn) < 0);
    }

    /// The frame that last had `psn`.
    pub fn frame_of(&self, psn: Psn) -> Option<Frame> {
        self.packets.iter().rfind(|packet| packet.psn == psn).map(|packet| packet.frame)
    }

    /// The latest request that starts at or before `psn`.
    pub fn request_of(&self, psn: Psn) -> Option<Request> {
        self.entry_of(psn).map(|&(request, _)| request)
    }

    fn entry_of(&self, psn: Psn) -> Option<&(Request, u32)> {
        self.requests.iter().rfind(|(request, _)| (0..WINDOW).contains(&psn.since(request.psn)))
    }

    /// The request that is no READ, and yet has the PSN of a READ response.
    pub fn intruder(&self, psn: Psn) -> Option<Request> {
        let is_no_read = |it: &Request| kind(it.opcode.operation()) != Some(Message::ReadRequest);
        self.request_of(psn).filter(|request| request.psn == psn).filter(is_no_read)
    }

    pub fn compare(&self, found: &Dissection<'_>) -> Likeness {
        let new = Packet::new(found, Frame::default());
        let is_read = kind(new.operation) == Some(Message::ReadRequest);
        let covering =
            self.entry_of(new.psn).filter(|(it, psns)| new.psn.since(it.psn) < *psns as i32);
        if let Some((old, _)) = covering
            && (kind(old.opcode.operation()) != kind(new.operation)
                || old.memory.zip(memory_of(found)).is_some_and(|(old, new)| !is_within(new, old)))
        {
            return Likeness::Other(old.frame);
        }
        match self.packets.iter().rfind(|old| old.psn == new.psn) {
            Some(old) if kind(old.operation) != kind(new.operation) => Likeness::Other(old.frame),
            Some(old) if !is_read && old.len != new.len => Likeness::Other(old.frame),
            Some(old) if old.checksum.zip(new.checksum).is_some_and(|(old, new)| old != new) => {
                Likeness::OtherData
            }
            _ => Likeness::Same,
        }
    }
}

/// A READ that is retried may ask for only a part.
fn is_within(part: Reth, whole: Reth) -> bool {
    let offset = part.address.wrapping_sub(whole.address);
    part.rkey == whole.rkey && offset.saturating_add(part.length.into()) <= whole.length.into()
}
