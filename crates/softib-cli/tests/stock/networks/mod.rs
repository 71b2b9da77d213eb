//! `softib run --udp`: RoCEv2 on loopback, between network namespaces, and with Linux.

mod counters;
mod guest;
mod hostile;
mod linux;
mod loopback;
mod multicast;
mod namespaces;

use crate::harness::{Port, Shell};

/// A fabric on a loopback address of its own, which needs no privileges.
struct LoopbackHost {
    shell: Shell,
    address: String,
    _claim: Port,
}

impl LoopbackHost {
    fn new(options: &str) -> Self {
        let (address, claim) = loopback_address();
        Self {
            shell: Shell::on_fabric(&format!("--udp {address} {options}")),
            address,
            _claim: claim,
        }
    }
}

/// An address that no other test uses while the port is held.
fn loopback_address() -> (String, Port) {
    let claim = Port::claim();
    let [high, low] = claim.number.to_be_bytes();
    (format!("127.{high}.{low}.1"), claim)
}

/// How often the shell's fabric has seen this kind of failure.
fn failures(shell: &Shell, kind: &str) -> u64 {
    shell.status()["failures"][kind].as_u64().unwrap_or(0)
}

/// A counter of the port, as `softib status` has it.
fn counter(shell: &Shell, name: &str) -> u64 {
    shell.status()["nodes"][0]["ports"][0]["counters"][name].as_u64().unwrap()
}
