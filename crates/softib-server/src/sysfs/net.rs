//! The network interfaces of a node's ports.

use std::collections::BTreeMap;

use softib_core::device::{DeviceId, Node, Port};
use softib_ipc::interface::{self, Address, MTU};

use super::tree::Tree;

/// Interfaces count no IP traffic.
const STATISTICS: [&str; 10] = [
    "collisions",
    "multicast",
    "rx_bytes",
    "rx_dropped",
    "rx_errors",
    "rx_packets",
    "tx_bytes",
    "tx_dropped",
    "tx_errors",
    "tx_packets",
];

/// `functions` has the PCI directory of each device.
pub fn add(tree: &mut Tree, node: &Node, functions: &BTreeMap<DeviceId, String>) {
    let ports = || node.devices.iter().flat_map(|device| &device.ports);
    if node.name.is_none() {
        // The default node's ports borrow the machine's interfaces.
        for (port, function) in
            ports().filter_map(|port| Some((port, functions.get(&port.id.device)?)))
        {
            for name in port.addresses.iter().map(|it| &it.interface) {
                tree.link(&format!("{function}/net"), name, &format!("/sys/class/net/{name}"));
            }
        }
        return;
    }
    for first in interface::firsts(&interface::of_node(node)) {
        let port = ports().find(|port| Some(port.id) == first.port);
        let function = port.and_then(|port| functions.get(&port.id.device));
        let at = format!(
            "{}/net/{}",
            function.map_or("/sys/devices/virtual", String::as_str),
            first.name
        );
        tree.link("/sys/class/net", &first.name, &at);
        tree.on_demand(at, |tree, at| {
            tree.join_class(at, "net");
            if let Some(function) = function {
                tree.link(at, "device", function);
            }
            add_attributes(tree, at, first, port);
        });
    }
}

fn add_attributes(tree: &mut Tree, at: &str, interface: &Address, port: Option<&Port>) {
    /// `IFF_RUNNING` and `IFF_LOWER_UP`, which this file leaves out.
    const CARRIER_FLAGS: i32 = 0x1_0040;
    let Address { name, index, has_carrier, .. } = interface;
    let (kind, address) = interface.hardware();
    let colons = |bytes: [u8; 6]| bytes.map(|byte| format!("{byte:02x}")).join(":");
    tree.text(at, "address", colons(address));
    tree.text(at, "broadcast", colons([if interface.is_loopback() { 0 } else { 0xff }; 6]));
    tree.text(at, "addr_len", address.len());
    tree.text(at, "type", kind);
    tree.text(at, "ifindex", index);
    tree.text(at, "iflink", index);
    tree.text(at, "mtu", MTU);
    tree.text(at, "tx_queue_len", 1000);
    tree.text(at, "flags", format_args!("{:#x}", interface.flags() & !CARRIER_FLAGS));
    tree.text(at, "carrier", u8::from(*has_carrier));
    tree.text(at, "operstate", if *has_carrier { "up" } else { "down" });
    tree.text(at, "dormant", 0);
    tree.text(at, "dev_id", "0x0");
    tree.text(at, "dev_port", port.map_or(0, |port| port.id.number.saturating_sub(1)));
    tree.optional(
        at,
        "speed",
        port.map(|it| if *has_carrier { it.rate().megabits().into() } else { -1i64 }),
    );
    tree.optional(at, "duplex", port.map(|_| if *has_carrier { "full" } else { "unknown" }));
    tree.text(at, "uevent", format_args!("INTERFACE={name}\nIFINDEX={index}"));
    tree.on_demand(format!("{at}/statistics"), |tree, at| {
        for name in STATISTICS {
            tree.text(at, name, 0);
        }
    });
}
