//! What a capture needs of packets that went straight to their receiver.

use softib_core::route::Route;
use softib_transport::packet_of_run;
use softib_wire::Mtu;
use softib_wire::packet::Headers;

/// A packet or a run, with the start of each packet's payload.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Excerpt {
    pub route: Route,
    pub headers: Headers,
    /// Of the whole payload.
    pub length: u32,
    pub run: Option<Mtu>,
    pub snap_length: u32,
    /// Up to `snap_length` bytes for each packet.
    pub bytes: Vec<u8>,
}

impl Excerpt {
    /// How many packets it stands for.
    pub fn count(&self) -> u32 {
        self.run.map_or(1, |mtu| mtu.packets(self.length))
    }

    /// One packet's headers, the start of its payload, and that payload's whole length.
    pub fn packet(&self, index: u32) -> Option<(Headers, &[u8], u32)> {
        let (headers, bytes) = match self.run {
            Some(mtu) => packet_of_run(&self.headers, self.length, mtu, index),
            None => (self.headers, 0..self.length),
        };
        Some((headers, self.start(index)?, bytes.end - bytes.start))
    }

    /// The start of one packet's payload.
    pub fn start(&self, index: u32) -> Option<&[u8]> {
        let stride = self.run.map_or(self.length, Mtu::bytes);
        let (kept, rest) = (stride.min(self.snap_length), self.length.checked_sub(index * stride)?);
        self.bytes.get((index * kept) as usize..)?.get(..kept.min(rest) as usize)
    }
}
