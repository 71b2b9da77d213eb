//! What the fabric, which writes a node's `sys` and `dev`, and the preload, which shows them, must agree on.

use std::fmt;

/// The PCI domain of all our devices, which is far from any that a machine has.
pub const PCI_DOMAIN: &str = "1b00";

/// In the mode of a directory whose entries the fabric writes only when it is asked for them.
pub const UNFILLED: u32 = libc::S_ISVTX;

pub const UVERBS_ABI: u8 = 6;
pub const UMAD_ABI: u8 = 5;
pub const RDMA_CM_ABI: u8 = 4;

/// A file in `/dev/infiniband`. Ports are counted across the node's devices.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeviceFile {
    RdmaCm,
    Uverbs(usize),
    Umad(usize),
    Issm(usize),
}

impl DeviceFile {
    pub fn parse(name: &[u8]) -> Option<Self> {
        let name = str::from_utf8(name).ok()?;
        let index = |prefix| name.strip_prefix(prefix)?.parse().ok();
        (name == "rdma_cm")
            .then_some(Self::RdmaCm)
            .or_else(|| index("uverbs").map(Self::Uverbs))
            .or_else(|| index("umad").map(Self::Umad))
            .or_else(|| index("issm").map(Self::Issm))
    }

    /// Its major and minor number. Linux has fixed ones for the first few, and chooses the others when it boots.
    pub fn numbers(self) -> (u32, u32) {
        let (major, minor) = match self {
            Self::RdmaCm => (10, 121),
            Self::Uverbs(index @ ..32) => (231, 192 + index),
            Self::Umad(index @ ..64) => (231, index),
            Self::Issm(index @ ..64) => (231, 64 + index),
            Self::Uverbs(index) => (511, index - 32),
            Self::Umad(index) => (510, index - 64),
            Self::Issm(index) => (509, index - 64),
        };
        (major, minor as u32)
    }
}

impl fmt::Display for DeviceFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RdmaCm => f.write_str("rdma_cm"),
            Self::Uverbs(index) => write!(f, "uverbs{index}"),
            Self::Umad(index) => write!(f, "umad{index}"),
            Self::Issm(index) => write!(f, "issm{index}"),
        }
    }
}
