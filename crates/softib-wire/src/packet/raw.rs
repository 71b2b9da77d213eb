//! Native packets that carry another protocol, with no BTH and no ICRC (IBTA 5.3).

use zerocopy::big_endian::U16;

use super::checksum::VCRC_LEN;
use super::cursor::{Reader, Writer, expect, fit, truncated};
use super::{EtherType, Grh, Lrh, NextHeader, vcrc};
use crate::Error;

/// What follows the LRH of a [`RawPacket`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum RawHeader {
    /// LNH 0: the raw header, which names the protocol.
    EtherType(EtherType),
    /// LNH 1: an IPv6 header.
    Ipv6(Grh),
}

/// A native packet with LNH 0 or 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct RawPacket<'a> {
    /// The local route header.
    pub lrh: Lrh,
    /// The header after it.
    pub header: RawHeader,
    /// The rest. Nothing records its padding, so a parsed one is a whole number of words.
    pub payload: &'a [u8],
}

impl<'a> RawPacket<'a> {
    /// Reads a packet that is complete and has a sound VCRC. Bytes after its end are ignored.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(bytes);
        let lrh: Lrh = reader.header()?;
        expect("LRH link version", 0, lrh.version, 0)?;
        let header = match lrh.next_header {
            NextHeader::Raw => {
                let [_, ether_type]: [U16; 2] = reader.read("raw header")?;
                RawHeader::EtherType(EtherType(ether_type.get()))
            }
            NextHeader::RawIpv6 => RawHeader::Ipv6(reader.header()?),
            other => return Err(Error::Invalid { field: "LNH", offset: 1, value: other as u64 }),
        };
        let end = 4 * usize::from(lrh.packet_words);
        if bytes.len() < end + VCRC_LEN {
            return Err(truncated("packet", 0, end + VCRC_LEN, bytes.len()));
        }
        let value = lrh.packet_words.into();
        let too_short = Error::Invalid { field: "LRH packet length", offset: 4, value };
        let payload = bytes.get(reader.offset..end).ok_or(too_short)?;
        let found = u16::from_be_bytes([bytes[end], bytes[end + 1]]);
        expect("VCRC", end, found, u16::from_be_bytes(vcrc(&bytes[..end])))?;
        Ok(Self { lrh, header, payload })
    }

    /// Writes the packet, padded with zeros, and says how long it is.
    ///
    /// The LNH, the LRH's length and the VCRC are worked out here.
    pub fn emit(&self, buffer: &mut [u8]) -> Result<usize, Error> {
        let (next_header, header): (_, &[u8]) = match self.header {
            RawHeader::EtherType(kind) => (NextHeader::Raw, &u32::from(kind.0).to_be_bytes()),
            RawHeader::Ipv6(ip) => (NextHeader::RawIpv6, &ip.to_bytes()),
        };
        let len = Lrh::LEN + header.len() + self.payload.len().next_multiple_of(4);
        let packet_words = fit("LRH packet length", len, Lrh::MAX_PACKET_LEN)? / 4;
        let mut writer = Writer::new(buffer);
        writer.header(&Lrh { next_header, packet_words, ..self.lrh })?;
        writer.put("raw header", header)?;
        writer.put("payload", self.payload)?;
        writer.put("padding", &[0; 3][..len - writer.offset])?;
        writer.put("VCRC", &vcrc(writer.written()))?;
        Ok(writer.offset)
    }
}
