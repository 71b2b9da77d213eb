//! Who sent a packet, and to whom.

use std::fmt;
use std::net::IpAddr;

use serde::{Serialize, Serializer};
use softib_wire::packet::{Link, Packet};
use softib_wire::{Gid, Lid};

/// A port: by its LID on native InfiniBand, and by its IP address or GID on RoCE.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Address {
    Lid(Lid),
    Ip(IpAddr),
}

impl Address {
    /// The source and the destination.
    pub(crate) fn of(packet: &Packet<'_>) -> [Self; 2] {
        match packet.link {
            Link::InfiniBand(lrh) => [lrh.slid, lrh.dlid].map(Self::Lid),
            _ => <[Gid; 2]>::from(packet.network.gids().unwrap_or_default()).map(Self::from),
        }
    }
}

impl From<Gid> for Address {
    fn from(gid: Gid) -> Self {
        Self::Ip(gid.to_ip())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lid(lid) => write!(f, "LID {lid}"),
            Self::Ip(ip) => write!(f, "{ip}"),
        }
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
