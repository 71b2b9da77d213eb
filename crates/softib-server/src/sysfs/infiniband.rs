//! An adapter as an RDMA device: its ports, their tables, and its device files.

use softib_core::device::{Device, GidType, LinkLayer, Port, PortState};
use softib_core::rate::Rate;
use softib_ipc::sysfs::{DeviceFile, RDMA_CM_ABI, UMAD_ABI, UVERBS_ABI};

use super::counters;
use super::tree::{Entry, Tree};

/// What is there even without a device.
pub fn add_classes(tree: &mut Tree) {
    const RDMA_CM: &str = "/sys/devices/virtual/misc/rdma_cm";
    tree.add("/sys/class/infiniband".into(), Entry::Directory);
    tree.text("/sys/class/infiniband_mad", "abi_version", UMAD_ABI);
    tree.text("/sys/class/infiniband_verbs", "abi_version", UVERBS_ABI);
    tree.text(RDMA_CM, "abi_version", RDMA_CM_ABI);
    tree.join_class(RDMA_CM, "misc");
    add_device_file(tree, RDMA_CM, DeviceFile::RdmaCm);
}

/// Adds the node's device with this number under its PCI `function`. `first_port` counts the ports before its own.
pub fn add(tree: &mut Tree, function: &str, (number, first_port): (usize, usize), device: &Device) {
    let at = format!("{function}/infiniband/{}", device.name);
    tree.join_class(&at, "infiniband");
    tree.link(&at, "device", function);
    tree.text(&at, "node_type", "1: CA");
    tree.text(&at, "node_desc", &device.description);
    tree.text(&at, "node_guid", hex_groups(&device.node_guid.0.to_be_bytes()));
    tree.text(&at, "sys_image_guid", hex_groups(&device.system_image_guid.0.to_be_bytes()));
    tree.text(&at, "fw_ver", &device.model.firmware);
    tree.text(&at, "hca_type", device.hca_type());
    tree.text(&at, "hw_rev", format_args!("{:#x}", device.model.hardware_version));
    if !device.model.board_id.is_empty() {
        tree.text(&at, "board_id", &device.model.board_id);
    }
    tree.text(&at, "uevent", format_args!("NAME={}", device.name));

    let add_file = |tree: &mut Tree, class: &str, file: DeviceFile, port: Option<u8>| {
        let at = &format!("{function}/{class}/{file}");
        add_device_file(tree, at, file);
        tree.join_class(at, class);
        tree.link(at, "device", function);
        tree.text(at, "ibdev", &device.name);
        match port {
            Some(port) => tree.text(at, "port", port),
            None => tree.text(at, "abi_version", 1),
        }
    };
    add_file(tree, "infiniband_verbs", DeviceFile::Uverbs(number), None);
    for (port, index) in device.ports.iter().zip(first_port..) {
        tree.on_demand(format!("{at}/ports/{}", port.id.number), |tree, at| {
            add_port(tree, at, port)
        });
        add_file(tree, "infiniband_mad", DeviceFile::Umad(index), Some(port.id.number));
        if port.link_layer == LinkLayer::InfiniBand {
            add_file(tree, "infiniband_mad", DeviceFile::Issm(index), Some(port.id.number));
        }
    }
}

/// The preload shows the link in /dev as a character device, and emulates it.
fn add_device_file(tree: &mut Tree, at: &str, file: DeviceFile) {
    let (major, minor) = file.numbers();
    tree.add(format!("/dev/infiniband/{file}"), Entry::Link("/dev/null".into()));
    tree.text(at, "dev", format_args!("{major}:{minor}"));
}

fn add_port(tree: &mut Tree, at: &str, port: &Port) {
    let link_layer = match port.link_layer {
        LinkLayer::InfiniBand => "InfiniBand",
        LinkLayer::Roce => "Ethernet",
    };
    tree.text(at, "link_layer", link_layer);
    tree.text(at, "lid", format_args!("{:#x}", port.lid.0));
    tree.text(at, "lid_mask_count", port.lmc);
    tree.text(at, "sm_lid", format_args!("{:#x}", port.sm_lid.0));
    tree.text(at, "sm_sl", port.sm_service_level);
    tree.text(at, "state", state(port.state));
    tree.text(at, "phys_state", physical_state(port.physical_state));
    tree.text(at, "rate", rate(port.rate()));
    tree.text(at, "cap_mask", format_args!("{:#010x}", port.capabilities));
    add_tables(tree, at, port);
    counters::add(tree, at, port.id);
}

fn add_tables(tree: &mut Tree, at: &str, port: &Port) {
    tree.on_demand(format!("{at}/pkeys"), |tree, at| {
        for (index, pkey) in port.pkeys.iter().enumerate() {
            tree.text(at, index, pkey);
        }
    });
    tree.on_demand(format!("{at}/gids"), |tree, at| {
        for (index, gid) in port.gids.iter().enumerate() {
            tree.text(at, index, hex_groups(&gid.0));
        }
    });
    tree.on_demand(format!("{at}/gid_attrs/types"), |tree, at| {
        for index in 0..port.gids.len() {
            tree.optional(at, index, port.gid_type(index).map(GidType::sysfs_name));
        }
    });
    tree.on_demand(format!("{at}/gid_attrs/ndevs"), |tree, at| {
        for index in 0..port.gids.len() {
            tree.optional(at, index, port.gid_interface(index));
        }
    });
}

fn hex_groups(bytes: &[u8]) -> String {
    let groups = bytes.chunks_exact(2).map(|pair| format!("{:02x}{:02x}", pair[0], pair[1]));
    groups.collect::<Vec<_>>().join(":")
}

fn state(state: PortState) -> &'static str {
    match state {
        PortState::Down => "1: DOWN",
        PortState::Init => "2: INIT",
        PortState::Armed => "3: ARMED",
        PortState::Active => "4: ACTIVE",
    }
}

fn physical_state(code: u8) -> String {
    let name = match code {
        1 => "Sleep",
        2 => "Polling",
        3 => "Disabled",
        4 => "PortConfigurationTraining",
        5 => "LinkUp",
        6 => "LinkErrorRecovery",
        7 => "Phy Test",
        _ => "<unknown>",
    };
    format!("{code}: {name}")
}

fn rate(rate: Rate) -> String {
    format!("{} Gb/sec ({}X {})", f64::from(rate.megabits()) / 1000.0, rate.lanes, rate.speed)
}
