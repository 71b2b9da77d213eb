//! What a node's kernel would know of its devices and their use, which RDMA netlink shows.

use serde::{Deserialize, Serialize};
use softib_core::device::Node;
use softib_transport::QpSummary;

use crate::hw_counters::HwCounters;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Inventory {
    pub node: Node,
    /// One for each of the node's devices.
    pub uses: Vec<DeviceUse>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct DeviceUse {
    /// How many objects it has of each kind, by netlink's name for the kind.
    pub objects: Vec<(String, u64)>,
    /// One for each port.
    pub hw_counters: Vec<HwCounters>,
    /// With the ID of their process, which an XRC target has not. Empty unless they were asked for.
    pub queue_pairs: Vec<(QpSummary, Option<u32>)>,
}
