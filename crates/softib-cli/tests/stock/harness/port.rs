//! Port numbers that no other test uses, in this process or another.

use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fmt, fs};

/// Below the range that Linux gives to outgoing connections.
const NUMBERS: Range<u32> = 20_000..32_000;
const TCP_LISTEN: &str = "0A";

/// A number for TCP and rdma_cm alike, ours until dropped.
pub struct Port {
    pub number: u16,
    _claim: Option<UnixDatagram>,
}

impl Port {
    pub fn claim() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let first = std::process::id() * 97;
        let mut candidates = NUMBERS.map(|_| {
            let offset = (first + NEXT.fetch_add(1, Ordering::Relaxed)) % NUMBERS.len() as u32;
            (NUMBERS.start + offset) as u16
        });
        candidates.find_map(Self::try_claim).expect("no TCP port is free")
    }

    /// For a program with a fixed rdma_cm port, which its private fabric keeps apart from others.
    pub fn fixed(number: u16) -> Self {
        Self { number, _claim: None }
    }

    fn try_claim(number: u16) -> Option<Self> {
        let name = SocketAddr::from_abstract_name(format!("softib-test-port-{number}")).ok()?;
        let claim = UnixDatagram::bind_addr(&name).ok()?;
        // Binding to find out would leak the socket into a child that another test is starting.
        let is_free = tcp_states(std::process::id(), number).next().is_none();
        is_free.then_some(Self { number, _claim: Some(claim) })
    }

    /// Whether TCP listens on it in the network namespace of process `pid`.
    pub fn has_tcp_listener(&self, pid: u32) -> bool {
        tcp_states(pid, self.number).any(|state| state == TCP_LISTEN)
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}

/// The state of each TCP socket whose local port is `number`.
fn tcp_states(pid: u32, number: u16) -> impl Iterator<Item = String> {
    let suffix = format!(":{number:04X}");
    let mut states = Vec::new();
    for table in ["tcp", "tcp6"] {
        let table = fs::read_to_string(format!("/proc/{pid}/net/{table}")).unwrap_or_default();
        for line in table.lines() {
            if let [_, local, _, state, ..] = line.split_whitespace().collect::<Vec<_>>()[..]
                && local.ends_with(&suffix)
            {
                states.push(state.to_owned());
            }
        }
    }
    states.into_iter()
}
