//! How rdma_cm maps IP addresses and ports onto the CM (IBTA annex A11).

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::codes::codes;
use crate::{Error, QKey, ServiceId};

codes! {
    /// A range of 65,536 service IDs that stand for port numbers.
    pub struct PortSpace(u16) {
        /// Datagrams that share multicast groups with IP over InfiniBand.
        IPOIB = 0x0002,
        /// Reliable connections.
        TCP = 0x0106,
        /// Datagrams.
        UDP = 0x0111,
        /// Any transport.
        IB = 0x013f,
    }
}

impl PortSpace {
    /// The Q_Key of the UDP and IB spaces, unless a program chooses another.
    pub const DEFAULT_QKEY: QKey = QKey(0x0123_4567);

    /// The service ID of `port` in this space.
    pub const fn service_id(self, port: u16) -> ServiceId {
        ServiceId((self.0 as u64) << 16 | port as u64)
    }

    /// The space and port that `service_id` stands for, if it lies in a named space.
    pub fn split(service_id: ServiceId) -> Option<(Self, u16)> {
        let space = Self(u16::try_from(service_id.0 >> 16).ok()?);
        space.name().map(|_| (space, service_id.0 as u16))
    }
}

/// What opens the private data of a REQ or SIDR_REQ between IP addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct IpHeader {
    /// The requester's address and port.
    pub source: SocketAddr,
    /// The address asked for. Its port is in the service ID.
    pub destination: IpAddr,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
struct Raw {
    version: u8,
    /// In the high four bits.
    ip_version: u8,
    source_port: U16,
    source: [u8; 16],
    destination: [u8; 16],
}

impl IpHeader {
    /// Its size.
    pub const LEN: usize = 36;

    /// Reads the header from the start of `private_data`, and returns the program's share too.
    pub fn parse(private_data: &[u8]) -> Result<(Self, &[u8]), Error> {
        let (raw, rest) = Raw::read_from_prefix(private_data).map_err(|_| Error::Truncated {
            field: "RDMA-CM IP header",
            offset: 0,
            needed: Self::LEN,
            available: private_data.len(),
        })?;
        if raw.version != 0 {
            let value = raw.version.into();
            return Err(Error::Invalid { field: "RDMA-CM version", offset: 0, value });
        }
        let address: fn([u8; 16]) -> IpAddr = match raw.ip_version >> 4 {
            4 => |[.., a, b, c, d]| Ipv4Addr::new(a, b, c, d).into(),
            6 => |octets| Ipv6Addr::from(octets).into(),
            other => {
                let value = other.into();
                return Err(Error::Invalid { field: "RDMA-CM IP version", offset: 1, value });
            }
        };
        let source = SocketAddr::new(address(raw.source), raw.source_port.get());
        Ok((Self { source, destination: address(raw.destination) }, rest))
    }

    /// The header's bytes. Both addresses must be of one family.
    pub fn to_bytes(&self) -> Result<[u8; Self::LEN], Error> {
        let (ip_version, source, destination) = match (self.source.ip(), self.destination) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                (0x40, from.to_ipv6_compatible(), to.to_ipv6_compatible())
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => (0x60, from, to),
            (_, to) => {
                let value = if to.is_ipv4() { 4 } else { 6 };
                return Err(Error::Invalid {
                    field: "destination's IP version",
                    offset: 20,
                    value,
                });
            }
        };
        Ok(zerocopy::transmute!(Raw {
            version: 0,
            ip_version,
            source_port: self.source.port().into(),
            source: source.octets(),
            destination: destination.octets(),
        }))
    }
}
