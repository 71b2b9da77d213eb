//! A named node's network interfaces, as libc, netlink, /proc and sysfs all describe them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};
use softib_core::device::{Node, PortId, PortState};

pub const LOOPBACK: &str = "lo";
pub const MTU: u32 = 1500;

/// One address of an interface.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Address {
    pub name: String,
    pub index: u32,
    pub address: IpAddr,
    pub prefix_length: u8,
    /// `None` for the loopback.
    pub port: Option<PortId>,
    pub has_carrier: bool,
}

/// The loopback's come first, and then the others by the numbers of their interfaces. The lowest has a link if any has.
pub fn of_node(node: &Node) -> Vec<Address> {
    let loopback = [(Ipv4Addr::LOCALHOST.into(), 8), (Ipv6Addr::LOCALHOST.into(), 128)];
    let mut all = Vec::from(loopback.map(|(address, prefix_length)| Address {
        name: LOOPBACK.into(),
        index: 1,
        address,
        prefix_length,
        port: None,
        has_carrier: true,
    }));
    let ports = node.devices.iter().flat_map(|device| &device.ports);
    let mut held: Vec<_> =
        ports.flat_map(|port| port.addresses.iter().map(move |it| (port, it))).collect();
    held.sort_by_key(|(_, it)| {
        it.interface.trim_start_matches(char::is_alphabetic).parse::<u32>().ok()
    });
    for (port, it) in held {
        let known = all.iter().find(|other| other.name == it.interface).map(|other| other.index);
        let next = all.iter().map(|other| other.index).max().unwrap_or(0) + 1;
        all.push(Address {
            name: it.interface.clone(),
            index: known.unwrap_or(next),
            address: it.address,
            prefix_length: it.prefix_length,
            port: Some(port.id),
            has_carrier: port.state != PortState::Down,
        });
    }
    all
}

/// The first address of each interface.
pub fn firsts(all: &[Address]) -> impl Iterator<Item = &Address> {
    let mut last = 0;
    all.iter().filter(move |it| {
        let is_new = it.index > last;
        last = last.max(it.index);
        is_new
    })
}

/// A node reaches the machine's network as if by its first interface.
pub fn default_source(all: &[Address], is_ipv4: bool) -> Option<&Address> {
    all.iter().find(|it| !it.is_loopback() && it.address.is_ipv4() == is_ipv4)
}

/// Each route's interface and prefix length: the default ones, and one for each IP subnet.
pub fn routes(all: &[Address]) -> impl Iterator<Item = (&Address, u8)> {
    let defaults = [true, false].into_iter().filter_map(|is_ipv4| default_source(all, is_ipv4));
    let on_link = all.iter().filter(|it| !it.is_loopback()).map(|it| (it, it.prefix_length));
    defaults.map(|it| (it, 0)).chain(on_link)
}

pub fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// `octets`, cut to a prefix.
pub fn network_of(octets: &[u8], prefix_length: u8) -> Vec<u8> {
    let kept = |index: usize| usize::from(prefix_length).saturating_sub(8 * index).min(8);
    octets.iter().enumerate().map(|(index, byte)| byte & (0xff00u16 >> kept(index)) as u8).collect()
}

impl Address {
    pub fn is_loopback(&self) -> bool {
        self.name == LOOPBACK
    }

    /// As `SIOCGIFFLAGS` gives them.
    pub fn flags(&self) -> i32 {
        let kind = if self.is_loopback() { libc::IFF_LOOPBACK } else { libc::IFF_MULTICAST };
        let carrier = if self.has_carrier { libc::IFF_RUNNING | libc::IFF_LOWER_UP } else { 0 };
        libc::IFF_UP | carrier | kind
    }

    /// The interface's `ARPHRD` type, and a locally administered MAC address, if this is its first address.
    pub fn hardware(&self) -> (u16, [u8; 6]) {
        let [.., a, b, c, d] = softib_wire::Gid::from(self.address).0;
        match self.is_loopback() {
            true => (libc::ARPHRD_LOOPBACK, [0; 6]),
            false => (libc::ARPHRD_ETHER, [2, 0, a, b, c, d]),
        }
    }

    pub fn octets(&self) -> Vec<u8> {
        octets(self.address)
    }
}
