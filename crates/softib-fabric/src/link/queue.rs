//! The packets that wait for one direction of a link.

use std::collections::BTreeMap;

use softib_core::time::Instant;

use super::packet::Packet;

/// Start-time fair queueing: each flow with packets waiting gets an equal share of the bytes.
///
/// A packet's start tag counts the bytes that its flow has had before it, from the present virtual time on. The
/// packet with the lowest tag goes next.
#[derive(Default)]
pub(super) struct FairQueue {
    /// By start tag and number.
    waiting: BTreeMap<(u64, u64), Box<Packet>>,
    /// The start tag of the packet that was last taken.
    virtual_time: u64,
    /// The packet that the link is sending.
    pub sending: Option<Box<Packet>>,
    /// When it has sent that one, or sent its last.
    pub free_at: Instant,
}

impl FairQueue {
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn push(&mut self, packet: Box<Packet>, finish_tag: &mut u64) {
        let start_tag = self.virtual_time.max(*finish_tag);
        *finish_tag = start_tag + u64::from(packet.wire_bytes);
        self.waiting.insert((start_tag, packet.number), packet);
    }

    pub fn pop(&mut self) -> Option<Box<Packet>> {
        let ((start_tag, _), packet) = self.waiting.pop_first()?;
        self.virtual_time = start_tag;
        Some(packet)
    }

    pub fn packets(&self) -> impl Iterator<Item = &Packet> {
        self.sending.iter().chain(self.waiting.values()).map(Box::as_ref)
    }

    pub fn into_packets(self) -> impl Iterator<Item = Box<Packet>> {
        self.sending.into_iter().chain(self.waiting.into_values())
    }
}
