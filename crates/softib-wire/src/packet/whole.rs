//! Whole transport packets, from the link header through the CRCs.

use super::checksum::VCRC_LEN;
use super::cursor::Writer;
use super::{Bth, Headers, Icrc, Link, Network, vcrc};
use crate::Error;

/// A transport packet on native InfiniBand, RoCEv1 or RoCEv2.
///
/// ```
/// use softib_wire::packet::{Headers, Link, Lrh, Network, Packet, Start};
/// use softib_wire::{Lid, QKey, Qpn};
///
/// let link = Link::InfiniBand(Lrh { slid: Lid(1), dlid: Lid(2), ..Lrh::default() });
/// let headers = Headers::datagram(Qpn::new(0x12), QKey(0x1111), Qpn::new(0x11));
/// let mut bytes = [0; 64];
/// let len = Packet::new(link, Network::None, headers, b"hello").emit(&mut bytes)?;
/// assert_eq!(Packet::parse(Start::Lrh, &bytes[..len])?.payload, b"hello");
/// # Ok::<(), softib_wire::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packet<'a> {
    /// The link layer.
    pub link: Link,
    /// The network layer.
    pub network: Network,
    /// The transport headers.
    pub headers: Headers,
    /// The payload, without padding.
    pub payload: &'a [u8],
    /// The pad bytes, as many of them as the payload needs. Some senders do not clear them.
    pub padding: [u8; 3],
}

impl<'a> Packet<'a> {
    /// A packet padded with zeros.
    pub const fn new(link: Link, network: Network, headers: Headers, payload: &'a [u8]) -> Self {
        Self { link, network, headers, payload, padding: [0; 3] }
    }

    /// The bytes that [`emit`](Self::emit) writes.
    pub fn wire_len(&self) -> usize {
        let transport_len = self.transport_len(self.payload.len());
        self.link.len() + self.network.len() + transport_len + self.trailer_len()
    }

    /// Writes the packet and says how long it is.
    ///
    /// Lengths, the LNH, EtherTypes, the pad count, the IPv4 checksum and the CRCs are worked out
    /// here. The UDP checksum is written as given.
    pub fn emit(&self, buffer: &mut [u8]) -> Result<usize, Error> {
        let mut writer = Writer::new(buffer);
        let bth_offset = self.write_headers(self.payload.len(), &mut writer)?;
        let mut icrc = Icrc::after(&self.network, &writer.written()[..bth_offset]);
        writer.put("payload", self.payload)?;
        writer.put("padding", &self.padding[..Bth::pad_for(self.payload.len()).into()])?;
        icrc.update(&writer.written()[bth_offset..]);
        writer.put("ICRC", &icrc.finish())?;
        if matches!(self.link, Link::InfiniBand(_)) {
            writer.put("VCRC", &vcrc(writer.written()))?;
        }
        Ok(writer.offset)
    }

    /// Writes only what comes before the payload, as if that had `payload_len` bytes, and says how long it is.
    ///
    /// This is for a capture that cuts packets short, and so needs no CRCs.
    pub fn emit_headers(&self, payload_len: u16, buffer: &mut [u8]) -> Result<usize, Error> {
        let mut writer = Writer::new(buffer);
        self.write_headers(payload_len.into(), &mut writer)?;
        Ok(writer.offset)
    }

    /// Returns the offset of the BTH.
    fn write_headers(&self, payload_len: usize, writer: &mut Writer<'_>) -> Result<usize, Error> {
        match (matches!(self.link, Link::InfiniBand(_)), self.network) {
            (true, Network::None | Network::Grh(_)) => {}
            (true, _) | (false, Network::None) => {
                return Err(Error::Missing { field: "GRH", offset: self.link.len() });
            }
            (false, _) => {}
        }
        let transport_len = self.transport_len(payload_len);
        self.link.fitted(&self.network, transport_len)?.write(writer)?;
        self.network.fitted(transport_len)?.write(writer)?;
        let (mut headers, bth_offset) = (self.headers, writer.offset);
        headers.bth.pad_count = Bth::pad_for(payload_len);
        headers.write(writer)?;
        Ok(bth_offset)
    }

    fn transport_len(&self, payload_len: usize) -> usize {
        self.headers.wire_len() + payload_len.next_multiple_of(4) + Icrc::LEN
    }

    pub(super) fn trailer_len(&self) -> usize {
        if matches!(self.link, Link::InfiniBand(_)) { VCRC_LEN } else { 0 }
    }
}
