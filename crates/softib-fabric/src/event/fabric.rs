//! Packets that found nobody to take them, or no room to wait, links that are too fast for the machine, and the end
//! of the fabric itself.

use std::fmt;

use serde::{Deserialize, Serialize};
use softib_core::timing::Bandwidth;
use softib_wire::packet::Opcode;
use softib_wire::{Gid, Qpn, mad};

use crate::fault::Packet;

/// The most packets that rules hold back. A sender that waits for no answer would otherwise fill the memory.
pub(crate) const MAX_DELAYED: usize = 1 << 16;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    NoOwner {
        port: String,
        packet: Packet,
        is_response: bool,
    },
    NotManagement {
        port: String,
        opcode: Opcode,
        length: u32,
    },
    NotOurAddress {
        gid: Gid,
    },
    TooManyDelayed {
        packet: Packet,
    },
    LinkQueueFull {
        port: String,
        packet: Packet,
    },
    /// While there was data for it, the link of `port` was in use for only this much of the time.
    MachineTooSlow {
        port: String,
        bandwidth: Bandwidth,
        percent: u8,
    },
    /// A queue pair was put on a port whose link is down. `active` is one of the node's that is not.
    PortDown {
        qpn: Qpn,
        port: String,
        active: Option<String>,
    },
    Ended,
}

impl Event {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::NoOwner { .. } => "no_qp_owner",
            Self::NotManagement { .. } => "not_a_mad",
            Self::NotOurAddress { .. } => "not_our_address",
            Self::TooManyDelayed { .. } => "too_many_delayed",
            Self::LinkQueueFull { .. } => "link_queue_full",
            Self::MachineTooSlow { .. } => "machine_too_slow",
            Self::PortDown { .. } => "port_down",
            Self::Ended => "fabric_ended",
        }
    }

    pub fn advice(&self) -> Option<String> {
        Some(match self {
            Self::NoOwner { .. } => {
                "check that the peer's QP number and address are the ones it sent".into()
            }
            Self::PortDown { active: Some(active), .. } => {
                format!("choose a port that ibv_query_port reports as ACTIVE, such as {active}")
            }
            Self::PortDown { .. } => "bring its link up".into(),
            Self::MachineTooSlow { .. } => {
                "lower all bandwidths by one factor, or give the run more idle CPUs".into()
            }
            _ => return None,
        })
    }

    /// A program that has all it needs often exits before the last acknowledgement reaches it.
    pub fn is_failure(&self) -> bool {
        !matches!(self, Self::NoOwner { is_response: true, .. })
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoOwner { port, packet, .. } => {
                write!(f, "{port} dropped {packet}: no running process has that QP number")
            }
            Self::NotManagement { port, opcode, length } => write!(
                f,
                "{port} dropped {opcode} of {length} bytes: QPs 0 and 1 take only UD sends of {} bytes",
                mad::LEN
            ),
            Self::TooManyDelayed { packet } => {
                write!(f, "{packet} was dropped: rules already hold back {MAX_DELAYED} packets")
            }
            Self::LinkQueueFull { port, packet } => {
                write!(f, "{port} dropped {packet}: too much waits for a slow link already")
            }
            Self::MachineTooSlow { port, bandwidth, percent } => write!(
                f,
                "this machine cannot keep up with the {bandwidth} link of {port}, which has reached about \
                 {percent}% of that"
            ),
            Self::PortDown { qpn, port, .. } => {
                write!(
                    f,
                    "QP {qpn} is on port {port}, which is down, so it can neither send nor receive"
                )
            }
            Self::Ended => f.write_str("the fabric ended, or was killed, while the command ran"),
            Self::NotOurAddress { gid } => {
                write!(
                    f,
                    "a packet from the network was dropped: no port has its address {}",
                    gid.to_ip()
                )
            }
        }
    }
}
