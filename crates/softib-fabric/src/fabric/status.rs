//! A snapshot of a whole fabric, for people and scripts.

use serde::{Deserialize, Serialize};
use softib_core::device::Node;
use softib_core::time::Duration;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub nodes: Vec<NodeStatus>,
    /// The fault rules in force, as they were written.
    pub faults: Vec<String>,
    /// Those whose time has not come.
    pub waiting_faults: Vec<String>,
    /// How often each kind of failure has happened.
    pub failures: Vec<(String, u64)>,
    pub is_strict: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeStatus {
    pub node: Node,
    /// The labels of the attached processes.
    pub processes: Vec<String>,
    pub counters: Vec<PortCounters>,
    pub listeners: Vec<ListenerStatus>,
    pub connections: Vec<ConnectionStatus>,
    pub queue_pairs: Vec<QpStatus>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortCounters {
    pub device: String,
    pub port: u8,
    pub sent_packets: u64,
    pub sent_bytes: u64,
    pub received_packets: u64,
    pub received_bytes: u64,
    pub transmit_wait: Duration,
    pub ecn_marked: u64,
    pub cnps_sent: u64,
    pub cnps_handled: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListenerStatus {
    /// An address and port, or a service ID.
    pub address: String,
    /// `None` for a listener on a bare service ID.
    pub port: Option<u16>,
    pub process: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConnectionStatus {
    pub local: String,
    pub peer: String,
    pub state: String,
    pub process: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QpStatus {
    pub number: u32,
    pub service: String,
    pub state: String,
    pub peer: Option<u32>,
    pub process: Option<String>,
}
