//! A port's `counters` and `hw_counters`.

use softib_core::device::PortId;
use softib_ipc::hw_counters::{self, HwCounters};
use softib_subnet::subnet::Counters;

use super::tree::{Counter, Entry, Tree};

/// The specification counts data in words.
const WORD: u64 = 4;

type Read = fn(&Counters) -> u64;

const TRAFFIC: [(&str, Read); 12] = [
    ("port_xmit_data", |it| it.transmitted.bytes / WORD),
    ("port_rcv_data", |it| it.received.bytes / WORD),
    ("port_xmit_packets", |it| it.transmitted.packets),
    ("port_rcv_packets", |it| it.received.packets),
    ("unicast_xmit_packets", |it| it.transmitted.unicast_packets),
    ("unicast_rcv_packets", |it| it.received.unicast_packets),
    ("multicast_xmit_packets", |it| it.transmitted.multicast_packets),
    ("multicast_rcv_packets", |it| it.received.multicast_packets),
    ("link_downed", |it| it.link_downed.into()),
    ("port_xmit_discards", |it| it.transmit_discards.into()),
    ("port_rcv_switch_relay_errors", |it| it.switch_relay_errors.into()),
    ("port_xmit_wait", |it| it.transmit_wait.as_micros() as u64),
];

/// What our ports do not count. Their performance agents report zero too.
const UNCOUNTED: [&str; 9] = [
    "VL15_dropped",
    "excessive_buffer_overrun_errors",
    "link_error_recovery",
    "local_link_integrity_errors",
    "port_rcv_constraint_errors",
    "port_rcv_errors",
    "port_rcv_remote_physical_errors",
    "port_xmit_constraint_errors",
    "symbol_error",
];

/// A counter's index is among [`TRAFFIC`], and then the hardware counters.
pub fn value(Counter { index, .. }: Counter, traffic: &Counters, hardware: &HwCounters) -> u64 {
    TRAFFIC.get(index).map_or_else(|| hardware[index - TRAFFIC.len()], |(_, read)| read(traffic))
}

pub fn add(tree: &mut Tree, at: &str, port: PortId) {
    tree.on_demand(format!("{at}/counters"), |tree, at| {
        for (index, (name, _)) in TRAFFIC.iter().enumerate() {
            tree.add(format!("{at}/{name}"), Entry::Counter(Counter { port, index }));
        }
        for name in UNCOUNTED {
            tree.text(at, name, 0);
        }
    });
    tree.on_demand(format!("{at}/hw_counters"), |tree, at| {
        for (counter, index) in hw_counters::COUNTERS.iter().zip(TRAFFIC.len()..) {
            tree.add(format!("{at}/{}", counter.name), Entry::Counter(Counter { port, index }));
        }
        // For how many milliseconds a value may be cached.
        tree.text(at, "lifespan", 0);
    });
}
