//! Finds the RDMA packet in a record of any link type.

use std::hash::{Hash, Hasher};

use pcap_file::DataLink;
use softib_wire::Error;
use softib_wire::packet::{Dissection, EtherType, RawPacket, Start};

use super::{erf, tunnel};

const MAX_TUNNELS: usize = 4;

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
    /// What tells the places of capture on one interface apart goes to `point`.
    pub(super) fn new(
        link_type: u16,
        data: &'a [u8],
        original_len: usize,
        point: &mut impl Hasher,
    ) -> Self {
        let after = |len: usize, start: Option<Start>| {
            Some((start?, data.get(len..)?, original_len.saturating_sub(len)))
        };
        let mut cooked = |at: usize, origin: std::ops::Range<usize>| {
            data.get(origin)?.hash(point);
            let ether_type = u16::from_be_bytes(*data.get(at..)?.first_chunk()?);
            Some(Start::After(EtherType(ether_type)))
        };
        let packet = match DataLink::from(u32::from(link_type)) {
            DataLink::ETHERNET => after(0, Some(Start::Ethernet)),
            DataLink::INFINIBAND => after(0, Some(Start::Lrh)),
            DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 => after(0, Some(Start::Ip)),
            // What older tools wrote for raw IP.
            DataLink::Unknown(12 | 14) => after(0, Some(Start::Ip)),
            DataLink::NULL | DataLink::LOOP => after(4, Some(Start::Ip)),
            DataLink::LINUX_SLL => after(16, cooked(14, 0..2)),
            DataLink::LINUX_SLL2 => after(20, cooked(0, 4..11)),
            DataLink::ERF => erf::unwrap(data),
            other => return Self::UnknownLink(other.into()),
        };
        let Some((mut start, mut bytes, wire_len)) = packet else { return Self::Other };
        let mut content = Self::of_packet(start, bytes, wire_len);
        for _ in 0..MAX_TUNNELS {
            let Self::Other = content else { break };
            let Some(inner) = tunnel::unwrap(start, bytes, point) else { break };
            (start, bytes) = inner;
            // A switch may cut what it mirrors, and does not tell the length that it had.
            content = Self::of_packet(start, bytes, u16::MAX.into());
        }
        content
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
