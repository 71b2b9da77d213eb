//! The addresses of ports and adapters (IBTA volume 1, chapter 4).

use core::fmt;
use core::net::{IpAddr, Ipv6Addr};

use crate::numbers::number;

/// A local identifier: a port's address within one subnet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Lid(pub u16);

impl Lid {
    /// The highest LID that a port can have.
    pub const LAST_UNICAST: Self = Self(0xbfff);
    /// The lowest LID of a multicast group.
    pub const FIRST_MULTICAST: Self = Self(0xc000);
    /// Accepted by whichever port receives it.
    pub const PERMISSIVE: Self = Self(0xffff);

    /// Whether it names one port.
    pub const fn is_unicast(self) -> bool {
        self.0 != 0 && self.0 <= Self::LAST_UNICAST.0
    }

    /// Whether it names a multicast group.
    pub const fn is_multicast(self) -> bool {
        self.0 >= Self::FIRST_MULTICAST.0 && self.0 != Self::PERMISSIVE.0
    }
}

impl fmt::Display for Lid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

number!(
    /// The globally unique identifier of a node or port.
    #[derive(PartialOrd, Ord)]
    Guid(pub u64), "{:#018x}"
);

/// A global identifier, in wire order. On RoCEv2 it is an IP address.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// What an empty entry of a GID table holds.
    pub const ZERO: Self = Self([0; 16]);
    /// The link-local subnet prefix.
    pub const DEFAULT_PREFIX: u64 = 0xfe80 << 48;

    /// The GID of the port `guid` on the subnet `prefix`.
    pub const fn new(prefix: u64, guid: Guid) -> Self {
        Self(((prefix as u128) << 64 | guid.0 as u128).to_be_bytes())
    }

    /// The upper half.
    pub const fn prefix(self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64
    }

    /// The lower half.
    pub const fn guid(self) -> Guid {
        Guid(u128::from_be_bytes(self.0) as u64)
    }

    /// The IP address that it stands for on RoCEv2.
    pub fn to_ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }

    /// Whether it names a multicast group, IPv4 groups included.
    pub fn is_multicast(self) -> bool {
        self.to_ip().is_multicast()
    }

    /// Whether routers refuse to forward it.
    pub fn is_link_local(self) -> bool {
        Ipv6Addr::from(self.0).is_unicast_link_local()
    }
}

impl From<IpAddr> for Gid {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(v4) => Self(v4.to_ipv6_mapped().octets()),
            IpAddr::V6(v6) => Self(v6.octets()),
        }
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv6Addr::from(self.0).fmt(f)
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
