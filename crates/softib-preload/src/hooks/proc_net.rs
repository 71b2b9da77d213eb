//! A named node's files in /proc/net. Each function gives one's text, or `None` to leave it to the machine.

use std::fmt::Write;
use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, SocketAddr};

use rustix::fs::{Mode, OFlags};
use softib_ipc::aliases::{self, Alias, Role, in_family, may_be_alias, wildcard};
use softib_ipc::identity;
use softib_ipc::interface::{self, Address, firsts, network_of, octets};

use super::interfaces::{has_node_network, with_entries};
use super::ports::name_toward;
use crate::runtime::{node_root, settings};

fn table(heading: &str, rows: impl FnOnce(&[Address]) -> Vec<String>) -> Option<String> {
    with_entries(|all| heading.to_owned() + &rows(all).concat()).filter(|_| has_node_network())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// As the kernel prints an address: each four bytes as a number of this machine.
fn hex_words(bytes: &[u8]) -> String {
    bytes.as_chunks().0.iter().map(|word| format!("{:08X}", u32::from_ne_bytes(*word))).collect()
}

/// The interfaces count no IP traffic.
pub(super) fn dev() -> Option<String> {
    let heading = "Inter-|   Receive                                                |  Transmit\n \
        face |bytes    packets errs drop fifo frame compressed multicast\
        |bytes    packets errs drop fifo colls carrier compressed\n";
    table(heading, |all| {
        firsts(all).map(|it| format!("{:>6}:{}\n", it.name, "       0".repeat(16))).collect()
    })
}

pub(super) fn route() -> Option<String> {
    let heading =
        "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT\n";
    let row = |(it, length): (&Address, u8)| {
        let [network, mask] =
            [&it.octets()[..], &[0xff; 4]].map(|it| hex_words(&network_of(it, length)));
        format!("{}\t{network}\t00000000\t0001\t0\t0\t0\t{mask}\t0\t0\t0\n", it.name)
    };
    table(heading, |all| {
        interface::routes(all).filter(|it| it.0.address.is_ipv4()).map(row).collect()
    })
}

pub(super) fn ipv6_route() -> Option<String> {
    let row = |(it, length): (&Address, u8)| {
        let (network, none) = (hex(&network_of(&it.octets(), length)), hex(&[0; 16]));
        let rest = "00000100 00000001 00000000 00000001";
        format!("{network} {length:02x} {none} 00 {none} {rest} {:>8}\n", it.name)
    };
    table("", |all| interface::routes(all).filter(|it| it.0.address.is_ipv6()).map(row).collect())
}

pub(super) fn if_inet6() -> Option<String> {
    let row = |it: &Address| {
        let IpAddr::V6(address) = it.address else { return None };
        let scope = 0x10 * u8::from(address.is_loopback())
            + 0x20 * u8::from(address.is_unicast_link_local());
        let (address, index, length) = (hex(&address.octets()), it.index, it.prefix_length);
        Some(format!("{address} {index:02x} {length:02x} {scope:02x} 80 {:>8}\n", it.name))
    };
    table("", |all| all.iter().filter_map(row).collect())
}

pub(super) fn tcp() -> Option<String> {
    sockets("/proc/thread-self/net/tcp")
}

pub(super) fn tcp6() -> Option<String> {
    sockets("/proc/thread-self/net/tcp6")
}

pub(super) fn udp() -> Option<String> {
    sockets("/proc/thread-self/net/udp")
}

pub(super) fn udp6() -> Option<String> {
    sockets("/proc/thread-self/net/udp6")
}

fn print(address: SocketAddr) -> String {
    format!("{}:{:04X}", hex_words(&octets(address.ip())), address.port())
}

/// The machine's table, with only the node's sockets, under their names.
fn sockets(path: &str) -> Option<String> {
    let root = node_root::path(settings::on_named_node().filter(|_| has_node_network())?);
    let (node, aliases) = (identity::node_of(root)?, aliases::Reader::open(root));
    let mut real = String::new();
    let file = rustix::fs::open(path, OFlags::CLOEXEC, Mode::empty()).ok()?;
    File::from(file).read_to_string(&mut real).ok()?;
    let rename = |line: &str| {
        let (number, rest) = line.split_once(": ")?;
        let [own, peer, rest] = rest.splitn(3, ' ').collect::<Vec<_>>()[..] else { return None };
        let (own, peer) = (aliases::parse_in_proc(own)?, aliases::parse_in_proc(peer)?);
        let aliases = aliases.as_ref().filter(|_| may_be_alias(own.ip()))?;
        let is_ours = |it: &Alias| it.node == node && matches!(it.role, Role::Own { .. });
        aliases.get(own.ip()).filter(is_ours)?;
        let far = aliases.get(peer.ip()).map_or((wildcard(own.is_ipv6()), 0).into(), |it| it.name);
        let (own, far) = (name_toward(aliases, own, Some(peer))?, in_family(far, own.is_ipv6()));
        Some(format!("{number}: {} {} {rest}", print(own), print(far)))
    };
    let (heading, mut text) = (real.lines().next()?.to_owned(), String::new());
    for line in [heading].into_iter().chain(real.lines().filter_map(rename)) {
        writeln!(text, "{line}").ok()?;
    }
    Some(text)
}
