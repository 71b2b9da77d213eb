//! Answers `rtnetlink(7)`'s questions about a named node's links, addresses and routes.

use std::net::IpAddr;

use softib_core::errno::Errno;
use softib_ipc::interface::{self, Address, MTU, network_of};
use zerocopy::IntoBytes;

use crate::netlink::{self, Message, Reply, attribute};

fn family_of(held: &Address) -> u8 {
    (if held.address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 }) as u8
}

fn is_of(held: &Address, family: u8) -> bool {
    family == libc::AF_UNSPEC as u8 || family == family_of(held)
}

fn link(first: &Address) -> Message {
    const IF_OPER_DOWN: u8 = 2;
    const IF_OPER_UP: u8 = 6;
    let (kind, mac) = first.hardware();
    let flags = first.flags().cast_unsigned();
    Message(libc::RTM_NEWLINK, [[0, kind].as_bytes(), [first.index, flags, 0].as_bytes()].concat())
        .with_text(libc::IFLA_IFNAME, &first.name)
        .with(libc::IFLA_MTU, MTU.as_bytes())
        .with(libc::IFLA_TXQLEN, 1000u32.as_bytes())
        .with(libc::IFLA_OPERSTATE, &[if first.has_carrier { IF_OPER_UP } else { IF_OPER_DOWN }])
        .with(libc::IFLA_CARRIER, &[first.has_carrier.into()])
        .with(libc::IFLA_ADDRESS, &mac)
}

fn address(held: &Address) -> Message {
    let scope = match held.address {
        _ if held.is_loopback() => libc::RT_SCOPE_HOST,
        IpAddr::V6(address) if address.is_unicast_link_local() => libc::RT_SCOPE_LINK,
        _ => libc::RT_SCOPE_UNIVERSE,
    };
    let fixed = [family_of(held), held.prefix_length, libc::IFA_F_PERMANENT as u8, scope];
    Message(libc::RTM_NEWADDR, [&fixed, held.index.as_bytes()].concat())
        .with(libc::IFA_ADDRESS, &held.octets())
        .with(libc::IFA_LOCAL, &held.octets())
        .with_text(libc::IFA_LABEL, &held.name)
}

/// The route to a network by the interface that has `source`.
fn route(source: &Address, network: &[u8], prefix_length: u8, is_local: bool) -> Message {
    let (kind, index) =
        if is_local { (libc::RTN_LOCAL, 1) } else { (libc::RTN_UNICAST, source.index) };
    let (table, protocol, scope) = (libc::RT_TABLE_MAIN, libc::RTPROT_KERNEL, libc::RT_SCOPE_LINK);
    let fixed =
        vec![family_of(source), prefix_length, 0, 0, table, protocol, scope, kind, 0, 0, 0, 0];
    let route = Message(libc::RTM_NEWROUTE, fixed);
    if prefix_length == 0 { route } else { route.with(libc::RTA_DST, network) }
        .with(libc::RTA_OIF, index.as_bytes())
        .with(libc::RTA_PREFSRC, &source.octets())
}

fn routes(all: &[Address], family: u8) -> Vec<Message> {
    let wanted = interface::routes(all).filter(|(it, _)| is_of(it, family));
    wanted.map(|(it, length)| route(it, &network_of(&it.octets(), length), length, false)).collect()
}

fn find_route(all: &[Address], request: &[u8]) -> Result<Message, Errno> {
    const RTMSG: usize = 12;
    let destination = attribute(request, RTMSG, libc::RTA_DST).ok_or(Errno::EINVAL)?;
    let interface = attribute(request, RTMSG, libc::RTA_OIF).filter(|it| *it != [0; 4]);
    let from = attribute(request, RTMSG, libc::RTA_SRC);
    let usable = all.iter().filter(|it| {
        it.octets().len() == destination.len()
            && interface.is_none_or(|index| index == it.index.as_bytes())
    });
    let own = usable.clone().find(|it| it.octets() == destination);
    // Of several rails on one subnet, the sender's own serves, and else the first.
    let on_link = usable
        .clone()
        .filter(|it| {
            network_of(&it.octets(), it.prefix_length) == network_of(destination, it.prefix_length)
        })
        .rev()
        .max_by_key(|it| (it.prefix_length, !it.is_loopback(), from == Some(&it.octets())));
    let source = own.or(on_link).or_else(|| usable.clone().find(|it| !it.is_loopback()));
    let source = source.ok_or(Errno::ENETUNREACH)?;
    Ok(route(
        source,
        destination,
        8 * destination.len() as u8,
        own.is_some() || source.is_loopback(),
    ))
}

fn find_link(all: &[Address], request: &[u8]) -> Result<Message, Errno> {
    const IFINFOMSG: usize = 16;
    let name = attribute(request, IFINFOMSG, libc::IFLA_IFNAME);
    let name = name.and_then(|it| it.split(|&byte| byte == 0).next());
    let is_meant = |it: &&Address| {
        request.get(4..8) == Some(it.index.as_bytes()) || name == Some(it.name.as_bytes())
    };
    all.iter().find(is_meant).map(link).ok_or(Errno::ENODEV)
}

fn dump(all: &[Address], kind: u16, family: u8) -> Vec<Message> {
    match kind {
        libc::RTM_GETLINK => interface::firsts(all).map(link).collect(),
        libc::RTM_GETADDR => all.iter().filter(|it| is_of(it, family)).map(address).collect(),
        libc::RTM_GETROUTE => routes(all, family),
        _ => Vec::new(),
    }
}

/// The datagrams that answer the messages in `requests`, from a socket with this port.
pub fn answer(all: &[Address], requests: &[u8], port: u32) -> Vec<Vec<u8>> {
    netlink::answer(requests, port, |header, body| {
        // Each kind of object has four types: new, delete, get and set.
        let is_question = header.kind % 4 == 2;
        match header.kind {
            kind if is_question && header.asks_for_dump() => {
                Ok(Reply::Dump(dump(all, kind, body.first().copied().unwrap_or(0))))
            }
            libc::RTM_GETLINK => find_link(all, body).map(Reply::One),
            libc::RTM_GETROUTE => find_route(all, body).map(Reply::One),
            _ => Err(if is_question { Errno::EOPNOTSUPP } else { Errno::EPERM }),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::netlink::Header;

    #[test]
    fn a_request_that_is_cut_or_damaged_anywhere_gets_at_most_one_answer() {
        let held = |name: &str, index, address: [u8; 4]| Address {
            name: name.into(),
            index,
            address: address.into(),
            prefix_length: 8,
            port: None,
            has_carrier: true,
        };
        let all = [held("lo", 1, [127, 0, 0, 1]), held("eth0", 2, [10, 0, 0, 1])];
        let body = Message(0, vec![0; 12]).with(libc::RTA_DST, &[10, 0, 0, 2]).1;
        let header =
            Header { length: 36, kind: libc::RTM_GETROUTE, flags: 0, sequence: 1, port: 0 };
        let request = [header.as_bytes(), &body].concat();
        let whole = answer(&all, &request, 7);
        assert_eq!(attribute(&whole[0], 28, libc::RTA_OIF), Some(2u32.as_bytes()));
        for at in 0..request.len() {
            assert_eq!(answer(&all, &request[..at], 7).len(), 0);
            for byte in [0, 0x80] {
                let mut damaged = request.clone();
                damaged[at] = byte;
                assert!(answer(&all, &damaged, 7).len() <= 1);
            }
        }
    }
}
