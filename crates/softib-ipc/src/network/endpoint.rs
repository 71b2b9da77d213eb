//! The local address that a node's port stands on.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use serde::{Deserialize, Serialize};
use softib_core::device::InterfaceAddress;
use softib_core::route::Route;
use softib_os::interfaces::{HostAddress, host_addresses};
use softib_os::udp::{Interface, Numbering, Socket, probe_numbering};
use softib_subnet::topology::Topology;
use softib_wire::packet::Udp;
use softib_wire::{Gid, Mtu};

/// What Linux sets aside for the longest headers when it derives a port's MTU from its interface's.
const HEADER_ROOM: u32 = 96;

/// Why a port cannot stand on the address that was asked for.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{wanted:?} is neither an address of this machine nor an interface that is up and has one; choose from {choices}"
    )]
    NotLocal { wanted: String, choices: String },
    #[error("the MTU of {interface} is {mtu}, too small for RoCE; raise it to {} or more", HEADER_ROOM + 256)]
    SmallMtu { interface: String, mtu: u32 },
    #[error(
        "UDP port {} of {} is taken; join the softib that has it with --fabric, use another address, or remove \
         the kernel's Soft-RoCE with `modprobe -r rdma_rxe`", .0.port(), .0.ip()
    )]
    Taken(SocketAddr),
    #[error(
        "this kernel numbers IPv4 packets in a way that the ICRC cannot foresee; give --udp an IPv6 address"
    )]
    Numbering,
    #[error("cannot use {what}: {cause}")]
    System { what: String, cause: io::Error },
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::NotLocal { .. } => ErrorKind::AddrNotAvailable,
            Error::Taken(_) => ErrorKind::AddrInUse,
            Error::SmallMtu { .. } | Error::Numbering => ErrorKind::Unsupported,
            Error::System { cause, .. } => cause.kind(),
        };
        Self::new(kind, error)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    address: InterfaceAddress,
    pub(super) interface_index: u32,
    mtu: Mtu,
    pub(super) port: u16,
    /// Whether the kernel may be left to cut a batch into packets.
    pub(super) has_segmentation: bool,
}

impl Endpoint {
    /// Finds a local address, or an interface's best: IPv4 if it has that, and link-local only as a last resort.
    pub fn find(address_or_interface: &str) -> Result<Self, Error> {
        let known = host_addresses().map_err(system("the list of interfaces"))?;
        let HostAddress { interface, address, prefix_length } =
            choose(address_or_interface, &known)?;
        // An alias such as eth0:1 labels an address of eth0.
        let interface = interface.split(':').next().unwrap_or_default().to_owned();
        let Interface { index, mtu } = Interface::named(&interface).map_err(system(&interface))?;
        let Some(mtu) = Mtu::fitting(mtu.saturating_sub(HEADER_ROOM)) else {
            return Err(Error::SmallMtu { interface, mtu });
        };
        let mut endpoint = Self {
            address: InterfaceAddress { address, prefix_length, interface },
            interface_index: index,
            mtu,
            port: Udp::ROCE_PORT,
            has_segmentation: true,
        };
        match probe_numbering(endpoint.local()) {
            Numbering::AsAssumed | Numbering::Unknown => {}
            Numbering::SinglesOnly => endpoint.has_segmentation = false,
            Numbering::Unpredictable => return Err(Error::Numbering),
        }
        Ok(endpoint)
    }

    /// One node with one port, which stands here.
    pub fn topology(&self) -> Topology {
        Topology::external(vec![self.address.clone()], self.mtu)
    }

    /// Takes the port, as the first socket of its group.
    pub fn bind(&self) -> Result<Socket, Error> {
        Socket::receiver(self.local()).map_err(|cause| match cause.kind() {
            ErrorKind::AddrInUse => Error::Taken(self.local()),
            _ => system(self.local())(cause),
        })
    }

    /// A socket that hears `group` on our interface. There is none for a group of the other IP version.
    pub fn join(&self, group: IpAddr) -> io::Result<Option<Socket>> {
        let is_reachable = group.is_ipv4() == self.address.address.is_ipv4();
        let join = || Socket::group_member(self.socket_address(group), self.interface_index);
        is_reachable.then(join).transpose()
    }

    /// The kernel shows multicast to every member on the machine. Its sender's node has had it already.
    pub fn is_own_multicast(&self, route: &Route) -> bool {
        route.is_multicast()
            && route.global.is_some_and(|it| it.sgid.to_ip() == self.address.address)
    }

    pub(super) fn local(&self) -> SocketAddr {
        self.socket_address(self.address.address)
    }

    /// Where the packets for `ip` go. A link-local peer, and a group, is on our own link.
    pub(super) fn socket_address(&self, ip: IpAddr) -> SocketAddr {
        match ip {
            IpAddr::V6(ip) if ip.is_unicast_link_local() || ip.is_multicast() => {
                SocketAddrV6::new(ip, self.port, 0, self.interface_index).into()
            }
            _ => SocketAddr::new(ip, self.port),
        }
    }
}

fn system(what: impl ToString) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::System { what: what.to_string(), cause }
}

fn choose(wanted: &str, known: &[HostAddress]) -> Result<HostAddress, Error> {
    let found = match wanted.parse::<IpAddr>().map(|ip| ip.to_canonical()) {
        Ok(address) => {
            // Linux takes all of 127.0.0.0/8 as local, though it lists only one address.
            let is_loopback = |it: &&HostAddress| {
                address.is_ipv4()
                    && address.is_loopback()
                    && it.address.is_ipv4()
                    && it.address.is_loopback()
            };
            let holder = known
                .iter()
                .find(|it| it.address == address)
                .or_else(|| known.iter().find(is_loopback));
            holder.map(|holder| HostAddress { address, ..holder.clone() })
        }
        Err(_) => {
            let on_interface = known.iter().filter(|it| it.interface == wanted);
            on_interface
                .min_by_key(|it| (it.address.is_ipv6(), Gid::from(it.address).is_link_local()))
                .cloned()
        }
    };
    found.ok_or_else(|| {
        let choices: Vec<_> =
            known.iter().map(|it| format!("{} ({})", it.address, it.interface)).collect();
        Error::NotLocal { wanted: wanted.to_owned(), choices: choices.join(", ") }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(wanted: &str) -> Result<String, String> {
        let known = [
            ("lo", "127.0.0.1"),
            ("a", "fe80::1"),
            ("a", "fd00::1"),
            ("b", "fd00::2"),
            ("b", "192.0.2.1"),
        ];
        let known = known.map(|(interface, address)| HostAddress {
            interface: interface.into(),
            address: address.parse().unwrap(),
            prefix_length: 8,
        });
        choose(wanted, &known)
            .map(|it| format!("{} {}", it.interface, it.address))
            .map_err(|it| it.to_string())
    }

    #[test]
    fn an_interface_stands_for_its_best_address() {
        assert_eq!(chosen("a").unwrap(), "a fd00::1");
        assert_eq!(chosen("b").unwrap(), "b 192.0.2.1");
    }

    #[test]
    fn an_address_must_be_local() {
        assert_eq!(chosen("::ffff:192.0.2.1").unwrap(), "b 192.0.2.1");
        assert_eq!(chosen("127.3.2.1").unwrap(), "lo 127.3.2.1");
        for wanted in ["192.0.2.2", "0.0.0.0", "::", "c", ""] {
            assert!(
                chosen(wanted).unwrap_err().contains("choose from 127.0.0.1 (lo), fe80::1 (a)")
            );
        }
    }
}
