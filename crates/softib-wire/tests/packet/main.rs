//! Packets against the specification's layouts, recordings and random input.
//!
//! The byte strings are worked out from the layouts, and their CRCs with other code than ours.

mod adapters;
mod captures;
mod fields;
mod framing;
mod headers;
mod properties;
mod ud_header;

use softib_wire::Gid;
use softib_wire::packet::Grh;

fn hex(text: &str) -> Vec<u8> {
    let digits: String = text.split_whitespace().collect();
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

/// The bytes that an `emit` function writes.
fn emitted(emit: impl FnOnce(&mut [u8]) -> Result<usize, softib_wire::Error>) -> Vec<u8> {
    let mut buffer = vec![0xee; 9000];
    let len = emit(&mut buffer).unwrap();
    buffer.truncate(len);
    buffer
}

const GIDS: &str = "fe800000000000000000000000000001 fe800000000000000000000000000002";

/// Traffic class 0xab, flow label 0xcdef1, hop limit 0x40 and [`GIDS`].
fn with_route(grh: Grh) -> Grh {
    let [sgid, dgid] = [1, 2].map(|guid| Gid::new(Gid::DEFAULT_PREFIX, softib_wire::Guid(guid)));
    Grh { traffic_class: 0xab, flow_label: 0xcdef1, hop_limit: 0x40, sgid, dgid, ..grh }
}
