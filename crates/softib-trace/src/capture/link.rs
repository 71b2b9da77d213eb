//! Finds the RDMA packet in a record of any link type.

use pcap_file::DataLink;
use softib_wire::Error;
use softib_wire::packet::{Dissection, EtherType, RawPacket, Start};

use super::erf;

/// What a record holds.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub enum Content<'a> {
    Transport(Dissection<'a>),
    Raw(RawPacket<'a>),
    /// InfiniBand or RoCE, but broken before the end of its BTH.
    Malformed(Error),
    /// Cut by a snap length before the end of a BTH.
    Cut,
    /// Another protocol.
    Other,
    /// A link type that we cannot read.
    UnknownLink(u32),
}

impl<'a> Content<'a> {
    pub(super) fn new(link_type: DataLink, data: &'a [u8], original_len: usize) -> Self {
        let after = |len: usize, start: Option<Start>| {
            Some((start?, data.get(len..)?, original_len.saturating_sub(len)))
        };
        let cooked = |at: usize| {
            let ether_type = u16::from_be_bytes(*data.get(at..)?.first_chunk()?);
            Some(Start::After(EtherType(ether_type)))
        };
        let packet = match link_type {
            DataLink::ETHERNET => after(0, Some(Start::Ethernet)),
            DataLink::INFINIBAND => after(0, Some(Start::Lrh)),
            DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 => after(0, Some(Start::Ip)),
            // What older tools wrote for raw IP.
            DataLink::Unknown(12 | 14) => after(0, Some(Start::Ip)),
            DataLink::NULL | DataLink::LOOP => after(4, Some(Start::Ip)),
            DataLink::LINUX_SLL => after(16, cooked(14)),
            DataLink::LINUX_SLL2 => after(20, cooked(0)),
            DataLink::ERF => erf::unwrap(data),
            other => return Self::UnknownLink(other.into()),
        };
        match packet {
            Some((start, bytes, wire_len)) => Self::of_packet(start, bytes, wire_len),
            None => Self::Other,
        }
    }

    fn of_packet(start: Start, bytes: &'a [u8], wire_len: usize) -> Self {
        let refused = |error| match error {
            Error::Truncated { .. } if bytes.len() < wire_len => Self::Cut,
            Error::Truncated { field: "LRH" | "BTH", .. } => Self::Malformed(error),
            Error::Truncated { .. } if start == Start::Lrh => Self::Malformed(error),
            Error::Truncated { .. } | Error::Foreign { .. } => Self::Other,
            _ => Self::Malformed(error),
        };
        match Dissection::new(start, bytes) {
            Ok(mut found) => {
                // Some adapters strip the VCRC, so a packet may be up to that much shorter.
                let (needed, available) = (found.len, wire_len.max(bytes.len()));
                if needed > available + 2 {
                    let short = Error::Truncated { field: "packet", offset: 0, needed, available };
                    found.defect.get_or_insert(short);
                }
                Self::Transport(found)
            }
            Err(Error::Foreign { .. }) if start == Start::Lrh => {
                RawPacket::parse(bytes).map_or_else(refused, Self::Raw)
            }
            Err(error) => refused(error),
        }
    }
}
