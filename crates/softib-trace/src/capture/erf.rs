//! Endace's record format, the only wrapping in which Wireshark 4.0 decodes native InfiniBand.

use std::time::Duration;

use softib_wire::packet::Start;
use zerocopy::{FromBytes, Immutable, IntoBytes, big_endian, little_endian};

const ETHERNET: u8 = 2;
const INFINIBAND: u8 = 21;
const VARYING_LENGTH: u8 = 0x04;
/// Set in the type, and then in each extension header, when another extension header follows.
const EXTENDED: u8 = 0x80;
const EXTENSION_LEN: usize = 8;
const ETHERNET_PADDING: usize = 2;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Header {
    /// Seconds, with 32 bits of fraction.
    time: little_endian::U64,
    kind: u8,
    flags: u8,
    record_len: big_endian::U16,
    lost: big_endian::U16,
    wire_len: big_endian::U16,
}

impl Header {
    pub const LEN: usize = size_of::<Self>();

    pub fn infiniband(time: Duration, captured_len: usize, wire_len: usize) -> Self {
        let fraction = (u64::from(time.subsec_nanos()) << 32) / 1_000_000_000;
        Self {
            time: (time.as_secs() << 32 | fraction).into(),
            kind: INFINIBAND,
            flags: VARYING_LENGTH,
            record_len: ((Self::LEN + captured_len) as u16).into(),
            lost: 0.into(),
            wire_len: (wire_len as u16).into(),
        }
    }
}

pub(super) fn wrap_ethernet(time: Duration, frame: &[u8]) -> Vec<u8> {
    let header = Header::infiniband(time, ETHERNET_PADDING + frame.len(), frame.len());
    [Header { kind: ETHERNET, ..header }.as_bytes(), &[0; ETHERNET_PADDING], frame].concat()
}

/// The packet in a record, if it may be RDMA, and its length on the wire.
pub(super) fn unwrap(record: &[u8]) -> Option<(Start, &[u8], usize)> {
    let (header, mut rest) = Header::read_from_prefix(record).ok()?;
    let mut kind = header.kind;
    while kind & EXTENDED != 0 {
        (kind, rest) = (*rest.first()?, rest.get(EXTENSION_LEN..)?);
    }
    let (start, bytes) = match header.kind & !EXTENDED {
        INFINIBAND => (Start::Lrh, rest),
        ETHERNET | 11 | 16 | 20 => (Start::Ethernet, rest.get(ETHERNET_PADDING..)?),
        22 | 23 => (Start::Ip, rest),
        _ => return None,
    };
    let wire_len = usize::from(header.wire_len.get());
    Some((start, &bytes[..wire_len.min(bytes.len())], wire_len))
}
