//! The kind of adapter that a device stands for.

use serde::{Deserialize, Serialize};

use crate::capability::{Capability, FLAGGED, Hidden, PLAIN_FLAGS};

/// The OUI of Mellanox, now NVIDIA.
pub const NVIDIA: u32 = 0x02c9;
/// irdma reports the PCI vendor in place of an OUI.
pub const INTEL: u32 = 0x8086;

/// The default is softib's own adapter.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Model {
    pub driver: Driver,
    pub firmware: String,
    /// Empty if the adapter has none.
    pub board_id: String,
    pub hardware_version: u32,
    /// Whose way of sizing queues it has.
    pub rounding: Driver,
    pub hidden: Hidden,
    /// Those of [`PLAIN_FLAGS`] that it reports.
    pub plain_flags: u64,
    /// Whether it says that its atomics are atomic for the CPUs too.
    pub has_global_atomics: bool,
    /// The `ibv_odp_transport_cap_bits` that it may report for RC, UC, UD and XRC.
    pub paged_operations: [u32; 4],
}

impl Default for Model {
    fn default() -> Self {
        Self {
            driver: Driver::Softib,
            firmware: env!("CARGO_PKG_VERSION").into(),
            board_id: "softib".into(),
            hardware_version: 0,
            rounding: Driver::Softib,
            hidden: Hidden::default(),
            plain_flags: PLAIN_FLAGS,
            has_global_atomics: true,
            paged_operations: [u32::MAX; 4],
        }
    }
}

impl Model {
    #[inline]
    pub fn has(&self, capability: Capability) -> bool {
        !self.hidden.contains(capability)
    }

    /// `device_cap_flags_ex`.
    pub fn flags(&self) -> u64 {
        let shown = FLAGGED.iter().filter(|(capability, _)| self.has(*capability));
        shown.fold(self.plain_flags, |flags, (_, flag)| flags | flag)
    }
}

/// The Linux driver of an adapter.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Driver {
    /// Also any that is not listed.
    #[default]
    Softib,
    Mlx4,
    Mlx5,
    Irdma,
    Rxe,
}

impl Driver {
    pub fn of(vendor_id: u32, part_id: u16) -> Self {
        match (vendor_id, part_id) {
            // Connect-IB, ConnectX-4 and later, and BlueField.
            (NVIDIA, 0x1011..=0x10ff | 0xa2d2..=0xa2ff) => Self::Mlx5,
            (NVIDIA, _) => Self::Mlx4,
            (INTEL, _) => Self::Irdma,
            (0xff_ffff, _) | (0, 0) => Self::Rxe,
            _ => Self::Softib,
        }
    }

    /// The module that the adapter's bus device is bound to.
    pub fn name(self) -> &'static str {
        match self {
            Self::Softib => "softib",
            Self::Mlx4 => "mlx4_core",
            Self::Mlx5 => "mlx5_core",
            Self::Irdma => "ice",
            Self::Rxe => "rdma_rxe",
        }
    }
}
