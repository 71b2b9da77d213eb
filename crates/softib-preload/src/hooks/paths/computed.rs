//! Files of the machine's whose text a named node makes for itself, each time that one is read.

use crate::hooks::proc_net;

/// Gives the text, or `None` to leave the machine's file.
pub type Compute = fn() -> Option<String>;

const FILES: &[(&str, Compute)] = &[
    ("/proc/net/dev", proc_net::dev),
    ("/proc/net/if_inet6", proc_net::if_inet6),
    ("/proc/net/ipv6_route", proc_net::ipv6_route),
    ("/proc/net/route", proc_net::route),
    ("/proc/net/tcp", proc_net::tcp),
    ("/proc/net/tcp6", proc_net::tcp6),
    ("/proc/net/udp", proc_net::udp),
    ("/proc/net/udp6", proc_net::udp6),
];

#[inline]
pub fn find(path: &[u8]) -> Option<Compute> {
    let name = path.strip_prefix(b"/proc/")?;
    let own = name.strip_prefix(b"self/").or_else(|| name.strip_prefix(b"thread-self/"));
    let name = own.filter(|it| it.starts_with(b"net/")).unwrap_or(name);
    FILES
        .iter()
        .find(|(path, _)| path.as_bytes().strip_prefix(b"/proc/") == Some(name))
        .map(|it| it.1)
}
