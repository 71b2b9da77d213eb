//! What a capture needs of packets that went straight to their receiver.

use softib_core::route::Route;
use softib_transport::split_run;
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
    /// Each packet's headers, the start of its payload, and that payload's whole length.
    pub fn packets(&self) -> impl Iterator<Item = (Headers, &[u8], u32)> {
        let single = self.run.is_none().then_some((self.headers, 0..self.length));
        let run = self.run.into_iter().flat_map(|mtu| split_run(&self.headers, self.length, mtu));
        let mut rest = &self.bytes[..];
        run.chain(single).map_while(move |(headers, range)| {
            let length = range.end - range.start;
            Some((headers, rest.split_off(..length.min(self.snap_length) as usize)?, length))
        })
    }
}
