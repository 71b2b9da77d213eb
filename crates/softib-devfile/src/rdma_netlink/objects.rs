//! Devices, ports, queue pairs and counters, as RDMA netlink's attributes.

use softib_core::device::{Device, LinkLayer, Port};
use softib_ipc::hw_counters::COUNTERS;
use softib_ipc::inventory::{DeviceUse, Inventory};
use softib_ipc::sysfs::DeviceFile;
use softib_transport::{QpKind, QpState, QpSummary};
use zerocopy::{Immutable, IntoBytes};

use super::abi::attr;
use crate::netlink::Message;

const NODE_CA: u8 = 1;
/// The number of each management queue pair is also its type.
const SMI: u8 = 0;
const GSI: u8 = 1;
/// So many fit in a datagram.
const QPS_PER_MESSAGE: usize = 48;

pub struct Attributes(Message);

impl Attributes {
    pub fn new() -> Self {
        Self(Message(0, Vec::new()))
    }

    pub fn with(self, kind: u16, value: impl IntoBytes + Immutable) -> Self {
        Self(self.0.with(kind, value.as_bytes()))
    }

    fn with_some(self, kind: u16, value: Option<u32>) -> Self {
        value.into_iter().fold(self, |all, value| all.with(kind, value))
    }

    fn with_text(self, kind: u16, text: &str) -> Self {
        Self(self.0.with_text(kind, text))
    }

    fn with_table(self, [table, row]: [u16; 2], rows: impl Iterator<Item = Self>) -> Self {
        let rows = rows.fold(Self::new().0, |all, one| all.with(row, &one.into_bytes()));
        Self(self.0.with(table, &rows.1))
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0.1
    }
}

/// Given a device number, rdma-core would meet a failure to open the file by trying the machine's in /dev/char.
pub fn device_file(file: DeviceFile, abi: u8) -> Attributes {
    Attributes::new()
        .with(attr::CHARDEV, 0u64)
        .with(attr::CHARDEV_ABI, u64::from(abi))
        .with_text(attr::CHARDEV_NAME, &file.to_string())
}

pub struct Adapter<'a> {
    pub device: &'a Device,
    /// Its place among the node's devices.
    pub number: usize,
    /// How many ports the devices before it have.
    first_port: usize,
    used: &'a DeviceUse,
}

pub fn adapters(Inventory { node, uses }: &Inventory) -> impl Iterator<Item = Adapter<'_>> {
    let mut ports = 0;
    node.devices
        .iter()
        .zip(uses)
        .enumerate()
        .map(move |(number, (device, used))| {
            ports += device.ports.len();
            Adapter { device, number, first_port: ports - device.ports.len(), used }
        })
        .filter(|adapter| !adapter.device.removed)
}

impl Adapter<'_> {
    pub fn index(&self) -> u32 {
        self.device.index
    }

    /// Among all the node's ports.
    pub fn place_of(&self, port: &Port) -> usize {
        self.first_port + usize::from(port.id.number) - 1
    }

    fn name(&self) -> Attributes {
        Attributes::new()
            .with(attr::DEV_INDEX, self.index())
            .with_text(attr::DEV_NAME, &self.device.name)
    }

    pub fn name_port(&self, port: &Port) -> Attributes {
        self.name().with(attr::PORT_INDEX, u32::from(port.id.number))
    }

    pub fn describe(&self) -> Attributes {
        let device = self.device;
        let is_roce = device.ports.first().is_some_and(|port| port.link_layer == LinkLayer::Roce);
        self.name()
            .with(attr::PORT_INDEX, device.ports.len() as u32)
            .with(attr::CAP_FLAGS, device.model.flags())
            .with_text(attr::FW_VERSION, &device.model.firmware)
            .with(attr::NODE_GUID, device.node_guid.0)
            .with(attr::SYS_IMAGE_GUID, device.system_image_guid.0)
            .with(attr::DEV_NODE_TYPE, NODE_CA)
            .with_text(attr::DEV_PROTOCOL, if is_roce { "roce" } else { "ib" })
    }

    pub fn link(&self, port: &Port, index_of: impl Fn(&str) -> u32) -> Attributes {
        let states = self
            .name_port(port)
            .with(attr::PORT_STATE, port.state as u8)
            .with(attr::PORT_PHYS_STATE, port.physical_state);
        match (port.link_layer, port.addresses.first().map(|it| &it.interface)) {
            (LinkLayer::InfiniBand, _) => {
                let prefix =
                    port.gids.first().map_or(0, |gid| (u128::from_be_bytes(gid.0) >> 64) as u64);
                states
                    .with(attr::CAP_FLAGS, u64::from(port.capabilities))
                    .with(attr::SUBNET_PREFIX, prefix)
                    .with(attr::LID, u32::from(port.lid.0))
                    .with(attr::SM_LID, u32::from(port.sm_lid.0))
                    .with(attr::LMC, port.lmc)
            }
            (_, Some(name)) => {
                states.with(attr::NDEV_INDEX, index_of(name)).with_text(attr::NDEV_NAME, name)
            }
            _ => states,
        }
    }

    /// The port and number of each queue pair on which the kernel takes management datagrams.
    fn management_qps(&self) -> impl Iterator<Item = (u8, u8)> {
        self.device.ports.iter().flat_map(|port| {
            let first = if port.link_layer == LinkLayer::InfiniBand { SMI } else { GSI };
            (first..=GSI).map(|qpn| (port.id.number, qpn))
        })
    }

    pub fn resources(&self) -> Attributes {
        let row = |(name, count): &(String, u64)| {
            let count = count.saturating_add(if name == "qp" {
                self.management_qps().count() as u64
            } else {
                0
            });
            Attributes::new()
                .with_text(attr::RES_SUMMARY_ENTRY_NAME, name)
                .with(attr::RES_SUMMARY_ENTRY_CURR, count)
        };
        self.name().with_table(
            [attr::RES_SUMMARY, attr::RES_SUMMARY_ENTRY],
            self.used.objects.iter().map(row),
        )
    }

    /// Tables of those at a port, or at any. One that is `wanted` by its number comes without a table.
    pub fn queue_pairs(&self, at: Option<u8>, wanted: Option<u32>) -> Vec<Attributes> {
        let management = self.management_qps().map(|(port, qpn)| {
            let row = Attributes::new()
                .with(attr::RES_SQ_PSN, 0u32)
                .with(attr::RES_TYPE, qpn)
                .with(attr::RES_STATE, QpState::Rts as u8)
                .with_text(attr::RES_KERN_NAME, "ib_core");
            (Some(port), qpn.into(), row)
        });
        let others = self.used.queue_pairs.iter().map(|(summary, process)| {
            (summary.port.map(|it| it.number), summary.qpn.get(), queue_pair(summary, *process))
        });
        let mut rows = management
            .chain(others)
            .filter(|&(port, qpn, _)| {
                at.is_none_or(|_| port == at) && wanted.is_none_or(|it| it == qpn)
            })
            .map(|(port, qpn, row)| {
                row.with_some(attr::PORT_INDEX, port.map(u32::from)).with(attr::RES_LQPN, qpn)
            })
            .peekable();
        if wanted.is_some() {
            return rows
                .map(|row| {
                    Attributes(Message(0, [self.name().into_bytes(), row.into_bytes()].concat()))
                })
                .collect();
        }
        let table = || {
            rows.peek()?;
            Some(self.name().with_table(
                [attr::RES_QP, attr::RES_QP_ENTRY],
                rows.by_ref().take(QPS_PER_MESSAGE),
            ))
        };
        std::iter::from_fn(table).collect()
    }

    /// Their values, or else their indices.
    pub fn hw_counters(&self, port: &Port, has_values: bool) -> Attributes {
        let values =
            self.used.hw_counters.get(usize::from(port.id.number) - 1).copied().unwrap_or_default();
        let rows = COUNTERS.iter().zip(values).zip(0u32..).map(|((counter, value), index)| {
            let row = Attributes::new().with_text(attr::STAT_HWCOUNTER_ENTRY_NAME, counter.name);
            match has_values {
                true => row.with(attr::STAT_HWCOUNTER_ENTRY_VALUE, value),
                false => row.with(attr::STAT_HWCOUNTER_INDEX, index),
            }
        });
        self.name_port(port).with_table([attr::STAT_HWCOUNTERS, attr::STAT_HWCOUNTER_ENTRY], rows)
    }
}

fn queue_pair(summary: &QpSummary, process: Option<u32>) -> Attributes {
    let is_connected = matches!(summary.kind, QpKind::Rc | QpKind::Uc);
    let row = Attributes::new()
        .with_some(attr::RES_RQPN, is_connected.then(|| summary.peer.map_or(0, |it| it.get())))
        .with_some(attr::RES_RQ_PSN, is_connected.then(|| summary.rq_psn.map_or(0, |it| it.get())))
        .with(attr::RES_SQ_PSN, summary.sq_psn.map_or(0, |it| it.get()))
        .with(attr::RES_TYPE, summary.kind as u8)
        .with(attr::RES_STATE, summary.state as u8);
    match process {
        Some(process) => row.with(attr::RES_PID, process),
        None => row.with_text(attr::RES_KERN_NAME, "ib_uverbs"),
    }
}
