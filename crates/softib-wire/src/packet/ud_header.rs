//! The headers of a datagram, for an adapter that lets software build them.

use core::net::Ipv4Addr;

use super::cursor::{Reader, Writer, expect};
use super::{
    Bth, Deth, EtherType, Ethernet, Grh, Icrc, Ipv4, Link, Lrh, Network, NextHeader, Opcode,
    Operation, Service, Udp, Vlan,
};
use crate::Error;

const WITH_IMMEDIATE: Opcode = Opcode::new(Service::Ud, Operation::SendOnlyWithImmediate);

/// Which [`Network`] a [`UdHeader`] has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum UdNetwork {
    /// None.
    #[default]
    None,
    /// A GRH.
    Grh,
    /// IPv4 and UDP.
    Ipv4,
    /// IPv6 and UDP.
    Ipv6,
}

/// Which parts a [`UdHeader`] has. Any mix is allowed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct UdLayout {
    /// An LRH.
    pub lrh: bool,
    /// An Ethernet header.
    pub ethernet: bool,
    /// A VLAN tag.
    pub vlan: bool,
    /// The network layer.
    pub network: UdNetwork,
    /// Immediate data.
    pub immediate: bool,
}

/// Everything in front of a datagram's payload, in wire order.
///
/// `new`, `emit` and `parse` do the work of Linux's `ib_ud_header_init`, `ib_ud_header_pack` and
/// `ib_ud_header_unpack`. Unlike in Linux, every length counts the immediate data and the padding.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct UdHeader {
    /// The local route header.
    pub lrh: Option<Lrh>,
    /// The Ethernet header.
    pub ethernet: Option<Ethernet>,
    /// The VLAN tag.
    pub vlan: Option<Vlan>,
    /// The GRH, or IP and UDP.
    pub network: Network,
    /// The base transport header.
    pub bth: Bth,
    /// The datagram header.
    pub deth: Deth,
    /// Immediate data, read as a big-endian number.
    pub immediate: Option<u32>,
}

impl UdHeader {
    /// Headers with the lengths, types, opcode and pad count for this much payload.
    ///
    /// Addresses and keys are zero. After filling in an IPv4 header, renew its checksum with
    /// [`Ipv4::with_checksum`].
    pub fn new(layout: UdLayout, payload_len: u16) -> Result<Self, Error> {
        let opcode = if layout.immediate { WITH_IMMEDIATE } else { Opcode::UD_SEND_ONLY };
        let payload_len = usize::from(payload_len);
        let transport_len = opcode.header_len() + payload_len.next_multiple_of(4) + Icrc::LEN;
        let network = match layout.network {
            UdNetwork::None => Network::None,
            UdNetwork::Grh => Network::Grh(Grh::default()),
            UdNetwork::Ipv4 => {
                Network::Ipv4(Ipv4::new(Ipv4Addr::UNSPECIFIED, Ipv4Addr::UNSPECIFIED), Udp::new(0))
            }
            UdNetwork::Ipv6 => Network::roce_v2(Grh::default(), 0),
        };
        let inner_type = network.ether_type().unwrap_or_default();
        let ether_type = if layout.vlan { EtherType::VLAN } else { inner_type };
        let lrh = layout.lrh.then(|| Link::fit_lrh(Lrh::default(), &network, transport_len));
        Ok(Self {
            lrh: lrh.transpose()?,
            ethernet: layout.ethernet.then_some(Ethernet { ether_type, ..Ethernet::default() }),
            vlan: layout.vlan.then_some(Vlan { ether_type: inner_type, ..Vlan::default() }),
            network: network.fitted(transport_len)?,
            bth: Bth { opcode, pad_count: Bth::pad_for(payload_len), ..Bth::default() },
            deth: Deth::default(),
            immediate: layout.immediate.then_some(0),
        })
    }

    /// Writes the parts that are present, exactly as they are, and says how long they are.
    pub fn emit(&self, buffer: &mut [u8]) -> Result<usize, Error> {
        let mut writer = Writer::new(buffer);
        writer.header_if(self.lrh.is_some(), self.lrh)?;
        writer.header_if(self.ethernet.is_some(), self.ethernet)?;
        writer.header_if(self.vlan.is_some(), self.vlan)?;
        self.network.write(&mut writer)?;
        writer.header(&self.bth)?;
        writer.header(&self.deth)?;
        writer.header_if(self.immediate.is_some(), self.immediate)?;
        Ok(writer.offset)
    }

    /// Reads the headers of a native datagram, and says how long they are.
    pub fn parse(bytes: &[u8]) -> Result<(Self, usize), Error> {
        let network = match Lrh::parse(bytes)?.next_header {
            NextHeader::Bth => UdNetwork::None,
            NextHeader::Grh => UdNetwork::Grh,
            raw => return Err(Error::Invalid { field: "LNH", offset: 1, value: raw as u64 }),
        };
        Self::parse_as(UdLayout { lrh: true, network, ..UdLayout::default() }, bytes)
    }

    /// Reads headers of any mix, and says how long they are.
    ///
    /// The opcode, not `layout`, decides whether there is immediate data.
    pub fn parse_as(layout: UdLayout, bytes: &[u8]) -> Result<(Self, usize), Error> {
        let mut reader = Reader::new(bytes);
        let lrh: Option<Lrh> = reader.header_if(layout.lrh)?;
        expect("LRH link version", 0, lrh.map_or(0, |lrh| lrh.version), 0)?;
        let ethernet = reader.header_if(layout.ethernet)?;
        let vlan = reader.header_if(layout.vlan)?;
        let network = match layout.network {
            UdNetwork::None => Network::None,
            UdNetwork::Grh => Network::read_grh(&mut reader)?,
            UdNetwork::Ipv4 => Network::read_ipv4(&mut reader)?,
            UdNetwork::Ipv6 => Network::read_ipv6(&mut reader)?,
        };
        let offset = reader.offset;
        let bth: Bth = reader.header()?;
        if bth.opcode != WITH_IMMEDIATE {
            expect("BTH opcode", offset, bth.opcode.0, Opcode::UD_SEND_ONLY.0)?;
        }
        expect("BTH version", offset + 1, bth.version, 0)?;
        let deth = reader.header()?;
        let immediate = reader.header_if(bth.opcode == WITH_IMMEDIATE)?;
        Ok((Self { lrh, ethernet, vlan, network, bth, deth, immediate }, reader.offset))
    }
}
