//! The headers in front of the BTH, by layer.

use core::net::IpAddr;

use super::cursor::{Reader, Writer, expect, expect_rdma, fit};
use super::{EtherType, Ethernet, Grh, Ipv4, Lrh, NextHeader, Udp, Vlan};
use crate::{Error, Gid};

/// A packet's link layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Link {
    /// Native InfiniBand.
    InfiniBand(Lrh),
    /// Ethernet, with up to two VLAN tags, the outer one first.
    Ethernet(Ethernet, [Option<Vlan>; 2]),
    /// None is known, as in a raw IP or Linux cooked capture.
    None,
}

impl Link {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::InfiniBand(_) => Lrh::LEN,
            Self::Ethernet(_, vlans) => Ethernet::LEN + Vlan::LEN * vlans.iter().flatten().count(),
            Self::None => 0,
        }
    }

    pub(super) fn fit_lrh(lrh: Lrh, network: &Network, transport_len: usize) -> Result<Lrh, Error> {
        let len = Lrh::LEN + network.len() + transport_len;
        let packet_words = fit("LRH packet length", len, Lrh::MAX_PACKET_LEN)? / 4;
        let next_header = if *network == Network::None { NextHeader::Bth } else { NextHeader::Grh };
        Ok(Lrh { packet_words, next_header, ..lrh })
    }

    /// The same link with the types and length that suit what follows it.
    pub(super) fn fitted(mut self, network: &Network, transport_len: usize) -> Result<Self, Error> {
        match &mut self {
            Self::InfiniBand(lrh) => *lrh = Self::fit_lrh(*lrh, network, transport_len)?,
            Self::Ethernet(ethernet, vlans) => {
                let mut last = &mut ethernet.ether_type;
                for vlan in vlans.iter_mut().flatten() {
                    if !last.is_vlan() {
                        *last = EtherType::VLAN;
                    }
                    last = &mut vlan.ether_type;
                }
                *last = network.ether_type().unwrap_or(*last);
            }
            Self::None => {}
        }
        Ok(self)
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) -> Result<(), Error> {
        match self {
            Self::InfiniBand(lrh) => writer.header(lrh),
            Self::Ethernet(ethernet, vlans) => {
                writer.header(ethernet)?;
                vlans.iter().flatten().try_for_each(|vlan| writer.header(vlan))
            }
            Self::None => Ok(()),
        }
    }
}

/// A packet's network layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Network {
    /// None: native InfiniBand within one subnet.
    None,
    /// A GRH: native InfiniBand, or RoCEv1.
    Grh(Grh),
    /// RoCEv2 over IPv4.
    Ipv4(Ipv4, Udp),
    /// RoCEv2 over IPv6.
    Ipv6(Grh, Udp),
}

impl Network {
    /// The RoCEv2 headers for a route: IPv4 if both GIDs are IPv4 addresses, otherwise IPv6.
    pub fn roce_v2(route: Grh, source_port: u16) -> Self {
        let udp = Udp::new(source_port);
        match (route.sgid.to_ip(), route.dgid.to_ip()) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                let ip = Ipv4 {
                    type_of_service: route.traffic_class,
                    time_to_live: route.hop_limit,
                    ..Ipv4::new(source, destination)
                };
                Self::Ipv4(ip, udp)
            }
            _ => Self::Ipv6(Grh { next_header: Udp::PROTOCOL, ..route }, udp),
        }
    }

    /// The source and destination GIDs.
    pub fn gids(&self) -> Option<(Gid, Gid)> {
        match self {
            Self::None => None,
            Self::Grh(grh) | Self::Ipv6(grh, _) => Some((grh.sgid, grh.dgid)),
            Self::Ipv4(ip, _) => {
                Some((IpAddr::V4(ip.source).into(), IpAddr::V4(ip.destination).into()))
            }
        }
    }

    /// The same headers with the lengths and IPv4 checksum that suit `transport_len` bytes from
    /// the BTH through the ICRC.
    pub fn fitted(self, transport_len: usize) -> Result<Self, Error> {
        let plus = |field, len: usize| fit(field, transport_len.saturating_add(len), 0xffff);
        Ok(match self {
            Self::None => Self::None,
            Self::Grh(grh) => Self::Grh(Grh { payload_len: plus("GRH payload length", 0)?, ..grh }),
            Self::Ipv4(ip, udp) => Self::Ipv4(
                Ipv4 { total_len: plus("IPv4 total length", self.len())?, ..ip }.with_checksum(),
                Udp { len: plus("UDP length", Udp::LEN)?, ..udp },
            ),
            Self::Ipv6(ip, udp) => {
                let len = plus("UDP length", Udp::LEN)?;
                Self::Ipv6(Grh { payload_len: len, ..ip }, Udp { len, ..udp })
            }
        })
    }

    pub(super) const fn len(&self) -> usize {
        match self {
            Self::None => 0,
            Self::Grh(_) => Grh::LEN,
            Self::Ipv4(..) => Ipv4::LEN + Udp::LEN,
            Self::Ipv6(..) => Grh::LEN + Udp::LEN,
        }
    }

    pub(super) const fn ether_type(&self) -> Option<EtherType> {
        match self {
            Self::None => None,
            Self::Grh(_) => Some(EtherType::ROCE),
            Self::Ipv4(..) => Some(EtherType::IPV4),
            Self::Ipv6(..) => Some(EtherType::IPV6),
        }
    }

    pub(super) fn read_grh(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let start = reader.offset;
        let grh: Grh = reader.header()?;
        expect("GRH version", start, grh.version, Grh::VERSION)?;
        expect("GRH next header", start + 6, grh.next_header, Grh::NEXT_BTH)?;
        Ok(Self::Grh(grh))
    }

    pub(super) fn read_ipv4(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let (start, first_byte) = (reader.offset, reader.rest().first().copied().unwrap_or(0));
        let ip: Ipv4 = reader.header()?;
        expect_rdma("IPv4 version and header length", start, first_byte, Ipv4::FIRST_BYTE)?;
        expect_rdma("IP protocol", start + 9, ip.protocol, Udp::PROTOCOL)?;
        if ip.is_fragment() {
            expect_rdma("IPv4 fragment", start + 6, ip.fragment, Ipv4::DONT_FRAGMENT)?;
        }
        Ok(Self::Ipv4(ip, Self::read_udp(reader)?))
    }

    pub(super) fn read_ipv6(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let start = reader.offset;
        let ip: Grh = reader.header()?;
        expect_rdma("IP version", start, ip.version, Grh::VERSION)?;
        expect_rdma("IP protocol", start + 6, ip.next_header, Udp::PROTOCOL)?;
        Ok(Self::Ipv6(ip, Self::read_udp(reader)?))
    }

    fn read_udp(reader: &mut Reader<'_>) -> Result<Udp, Error> {
        let start = reader.offset;
        let udp: Udp = reader.header()?;
        expect_rdma("UDP destination port", start + 2, udp.destination_port, Udp::ROCE_PORT)?;
        Ok(udp)
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) -> Result<(), Error> {
        match self {
            Self::None => Ok(()),
            Self::Grh(grh) => writer.header(grh),
            Self::Ipv4(ip, udp) => writer.header(ip).and_then(|()| writer.header(udp)),
            Self::Ipv6(ip, udp) => writer.header(ip).and_then(|()| writer.header(udp)),
        }
    }
}
