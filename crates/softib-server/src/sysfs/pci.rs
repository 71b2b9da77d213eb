//! An adapter as a PCI function. Each has a root bus of its own, on the machine's first NUMA node.

use std::fs;
use std::sync::LazyLock;

use softib_core::device::{Device, LinkLayer};
use softib_ipc::sysfs::PCI_DOMAIN;

use super::tree::{Entry, Tree};

const INFINIBAND_CONTROLLER: u32 = 0x02_0700;
const ETHERNET_CONTROLLER: u32 = 0x02_0000;

/// Fast enough for a port of 400 Gb/s.
const LINK: [(&str, &str); 2] = [("speed", "32.0 GT/s PCIe"), ("width", "16")];

static LOCALITY: LazyLock<Vec<(&str, String)>> = LazyLock::new(|| {
    let read = |path| {
        Some(fs::read_to_string(format!("/sys/devices/system/{path}")).ok()?.trim_end().to_owned())
    };
    let (map, list) = (read("node/node0/cpumap"), read("node/node0/cpulist"));
    let node = if map.is_some() { "0" } else { "-1" };
    let all = [
        ("numa_node", Some(node.to_owned())),
        ("local_cpus", map),
        ("local_cpulist", list.or_else(|| read("cpu/online"))),
    ];
    all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
});

/// Adds the node's device with this number, and returns its directory.
pub fn add(tree: &mut Tree, number: usize, device: &Device) -> String {
    let bus = format!("{PCI_DOMAIN}:{number:02x}");
    let address = format!("{bus}:00.0");
    let at = format!("/sys/devices/pci{bus}/{address}");
    tree.join_class(&format!("/sys/devices/pci{bus}/pci_bus/{bus}"), "pci_bus");
    tree.link("/sys/bus/pci/devices", &address, &at);
    tree.link(&at, "subsystem", "/sys/bus/pci");

    let driver = device.model.driver.name();
    let bound = format!("/sys/bus/pci/drivers/{driver}");
    tree.link(&bound, &address, &at);
    tree.link(&at, "driver", &bound);

    let (vendor, part) = device.pci_ids();
    let is_roce = device.ports.iter().all(|port| port.link_layer == LinkLayer::Roce);
    let class = if is_roce { ETHERNET_CONTROLLER } else { INFINIBAND_CONTROLLER };
    for (name, id) in [
        ("vendor", vendor),
        ("device", part),
        ("subsystem_vendor", vendor),
        ("subsystem_device", 0),
    ] {
        tree.text(&at, name, format_args!("{id:#06x}"));
    }
    tree.text(&at, "class", format_args!("{class:#08x}"));
    tree.text(&at, "revision", "0x00");
    tree.text(&at, "irq", 0);
    tree.add(format!("{at}/config"), Entry::File(configuration_space(vendor, part, class)));
    // Six base address registers and a ROM, all unused.
    tree.text(&at, "resource", vec![format!("{0:#018x} {0:#018x} {0:#018x}", 0); 7].join("\n"));
    let [_, base, sub, _] = class.to_be_bytes();
    let alias =
        format!("pci:v{vendor:08X}d{part:08X}sv{vendor:08X}sd00000000bc{base:02X}sc{sub:02X}i00");
    let ids = format!(
        "PCI_CLASS={class:X}\nPCI_ID={vendor:04X}:{part:04X}\nPCI_SUBSYS_ID={vendor:04X}:0000"
    );
    tree.text(
        &at,
        "uevent",
        format_args!("DRIVER={driver}\n{ids}\nPCI_SLOT_NAME={address}\nMODALIAS={alias}"),
    );
    tree.text(&at, "modalias", alias);
    for (name, value) in LINK {
        tree.text(&at, format_args!("max_link_{name}"), value);
        tree.text(&at, format_args!("current_link_{name}"), value);
    }
    for (name, value) in &*LOCALITY {
        tree.text(&at, name, value);
    }
    at
}

/// A header of type 0, with no capabilities.
fn configuration_space(vendor: u16, part: u16, class: u32) -> Vec<u8> {
    const MEMORY_SPACE_AND_BUS_MASTER: u32 = 0b110;
    let mut words = [0; 64];
    words[..3].copy_from_slice(&[
        u32::from(part) << 16 | u32::from(vendor),
        MEMORY_SPACE_AND_BUS_MASTER,
        class << 8,
    ]);
    words[11] = vendor.into();
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}
