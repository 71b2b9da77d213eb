//! Why a verb returned an error.

use std::fmt;

use serde::{Deserialize, Serialize};
use softib_core::capability::{Capability, Hidden};
use softib_core::errno::Errno;
use softib_wire::Gid;

use super::memory::Denial;
use crate::attributes::{AttributeMask, QpKind, QpState};
use crate::completion::CompletionKind;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// A rule that involves no values, in words.
    Rule(String),
    Stale {
        object: String,
    },
    InUse {
        users: u32,
        by: String,
    },
    OverLimit {
        field: String,
        value: u64,
        limit: u64,
    },
    TooMany {
        field: String,
        limit: u64,
    },
    /// A send request does not fit the size that its queue's entries were given.
    WqeTooLarge {
        field: String,
        value: u64,
        limit: u32,
    },
    SendQueueTooLarge {
        depth: u32,
        wqe_bytes: u32,
        deepest: u32,
    },
    WindowTooLong {
        length: u64,
        limit: u64,
    },
    NoSuchRate(u8),
    ZeroGid {
        is_from_ipv4: bool,
    },
    GidFamily {
        index: u8,
        sgid: Gid,
        dgid: Gid,
        better: Option<(u8, Gid)>,
    },
    TooSmall {
        size: u32,
        held: u32,
    },
    OutOfMemory,
    DeviceFailed,
    DeviceRemoved,
    /// The device's profile lacks it, or it was hidden.
    Lacks(Capability),
    NoXrcDomain,
    State(QpState),
    AssumedState {
        assumed: QpState,
        actual: QpState,
    },
    NoTransition {
        from: QpState,
        to: QpState,
    },
    Attributes {
        kind: QpKind,
        from: QpState,
        to: QpState,
        missing: AttributeMask,
        forbidden: AttributeMask,
    },
    NoSuchPort {
        port: u8,
        ports: u8,
    },
    PortMismatch {
        port: u8,
        in_address: u8,
    },
    RoceNeedsGrh {
        port: u8,
    },
    EmptyGid {
        port: u8,
        index: u8,
        former: Option<Gid>,
        moved_to: Option<u8>,
    },
    UnroutableGid {
        index: u8,
        sgid: Gid,
        dgid: Gid,
        better: Option<(u8, Gid)>,
    },
    SendQueueFull {
        depth: u32,
        is_unsignalled: bool,
    },
    ReceiveQueueFull {
        depth: u32,
        unpolled: u32,
    },
    Misaddressed {
        work: CompletionKind,
        kind: QpKind,
    },
    Denied(Box<Denial>),
}

impl Refusal {
    #[cold]
    pub(crate) fn rule(text: &str) -> Self {
        Self::Rule(text.into())
    }

    #[cold]
    pub(crate) fn stale(object: &str) -> Self {
        Self::Stale { object: object.into() }
    }

    #[cold]
    pub(crate) fn over(field: &str, value: impl Into<u64>, limit: u64) -> Self {
        Self::OverLimit { field: field.into(), value: value.into(), limit }
    }

    #[inline]
    pub(crate) fn at_most(
        field: &str,
        value: impl Into<u64>,
        limit: impl Into<u64>,
    ) -> Result<(), Self> {
        let (value, limit) = (value.into(), limit.into());
        if value <= limit { Ok(()) } else { Err(Self::over(field, value, limit)) }
    }

    #[inline]
    pub(crate) fn fits_wqe(field: &str, value: u64, limit: u32) -> Result<(), Self> {
        if value <= limit.into() {
            Ok(())
        } else {
            Err(Self::too_large_for_wqe(field, value, limit))
        }
    }

    #[cold]
    fn too_large_for_wqe(field: &str, value: u64, limit: u32) -> Self {
        Self::WqeTooLarge { field: field.into(), value, limit }
    }

    #[inline]
    pub(crate) fn needs(capability: Capability, hidden: Hidden) -> Result<(), Self> {
        if hidden.contains(capability) { Err(Self::Lacks(capability)) } else { Ok(()) }
    }

    pub(crate) fn unused(users: u32, by: &str) -> Result<(), Self> {
        if users == 0 { Ok(()) } else { Err(Self::InUse { users, by: by.into() }) }
    }

    pub(crate) fn holds(size: u32, held: u32) -> Result<(), Self> {
        if held <= size { Ok(()) } else { Err(Self::TooSmall { size, held }) }
    }

    /// What Linux returns in the same case.
    pub fn errno(&self) -> Errno {
        match self {
            Self::InUse { .. } => Errno::EBUSY,
            Self::TooMany { .. }
            | Self::WqeTooLarge { .. }
            | Self::OutOfMemory
            | Self::SendQueueFull { .. }
            | Self::ReceiveQueueFull { .. } => Errno::ENOMEM,
            Self::DeviceFailed | Self::DeviceRemoved => Errno::EIO,
            Self::Lacks(Capability::Atomics | Capability::SrqResize) => Errno::EINVAL,
            Self::Lacks(_) => Errno::EOPNOTSUPP,
            Self::NoXrcDomain => Errno::EAGAIN,
            Self::EmptyGid { .. } => Errno::ENODATA,
            // Linux waits in vain for a neighbour to answer.
            Self::UnroutableGid { .. } => Errno::ETIMEDOUT,
            // To Linux it is the IPv6 address `::`, which has no route.
            Self::ZeroGid { is_from_ipv4: false } => Errno::ENETUNREACH,
            Self::WindowTooLong { .. } => Errno::EOPNOTSUPP,
            Self::Denied(_) => Errno::EFAULT,
            _ => Errno::EINVAL,
        }
    }

    pub(super) fn advice(&self) -> Option<String> {
        Some(match self {
            Self::OverLimit { limit, .. } => format!("ask for at most {limit}"),
            Self::InUse { .. } => "destroy or detach those first".into(),
            Self::State(_) => "move the queue pair to INIT before posting receives, and to RTS before posting sends".into(),
            Self::NoTransition { .. } => "go from RESET through INIT and RTR to RTS".into(),
            Self::Attributes { missing, forbidden, .. } if forbidden.is_empty() => format!("add {missing} to the mask"),
            Self::Attributes { forbidden, .. } => format!("take {forbidden} out of the mask"),
            Self::RoceNeedsGrh { .. } => "set is_global to 1, and fill in grh.dgid, grh.sgid_index and grh.hop_limit".into(),
            Self::EmptyGid { moved_to: Some(index), .. } => {
                format!("use sgid_index {index}, and look the GID up again after each IBV_EVENT_GID_CHANGE")
            }
            Self::UnroutableGid { better: Some((index, gid)), .. }
            | Self::GidFamily { better: Some((index, gid)), .. } => format!("use sgid_index {index}, which is {gid}"),
            Self::ZeroGid { .. } => "have the peer send the GID that ibv_query_gid gives it, and put that in grh.dgid".into(),
            Self::NoSuchRate(_) => "set static_rate to 0 for the port's own rate, or to an ibv_rate".into(),
            Self::WqeTooLarge { field, .. } if field == "num_sge" => "raise max_send_sge when creating the queue pair".into(),
            Self::WqeTooLarge { .. } => "raise max_inline_data when creating the queue pair, or send without IBV_SEND_INLINE".into(),
            Self::SendQueueTooLarge { deepest, .. } => {
                format!("ask for a max_send_wr of at most {deepest}, or for fewer scatter entries or less inline data")
            }
            Self::SendQueueFull { is_unsignalled: true, .. } => "signal at least one request in every queue's worth".into(),
            Self::SendQueueFull { .. } => "poll for completions before posting more, or raise max_send_wr".into(),
            Self::ReceiveQueueFull { unpolled: 1.., .. } => "poll for the receives that have completed before posting more, or raise the queue's depth".into(),
            Self::ReceiveQueueFull { .. } => "post no more receives than the queue was created for".into(),
            Self::Denied(denial) => denial.advice().into(),
            _ => return None,
        })
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rule(text) => f.write_str(text),
            Self::Stale { object } => write!(f, "the {object} does not exist, or no longer"),
            Self::InUse { users, by } => write!(f, "it is still in use by {by} ({users})"),
            Self::OverLimit { field, value, limit } => {
                write!(f, "{field} is {value}, but the limit is {limit}")
            }
            Self::TooMany { field, limit } => {
                write!(f, "the device's {field} of {limit} is reached")
            }
            Self::TooSmall { size, held } => {
                write!(f, "the queue holds {held} entries, which is more than {size}")
            }
            Self::OutOfMemory => f.write_str("there is no memory for it"),
            Self::NoXrcDomain => {
                f.write_str("there is no such XRC domain yet, and O_CREAT is not set")
            }
            Self::DeviceFailed => f.write_str("the device has failed"),
            Self::DeviceRemoved => f.write_str("the device has been removed"),
            Self::Lacks(capability) => write!(f, "the device has no {capability}"),
            Self::State(state) => write!(f, "the queue pair is in state {state}"),
            Self::AssumedState { assumed, actual } => {
                write!(f, "cur_qp_state is {assumed}, but the state is {actual}")
            }
            Self::NoTransition { from, to } => {
                write!(f, "a queue pair cannot go from {from} to {to}")
            }
            Self::Attributes { kind, from, to, missing, forbidden } => {
                write!(f, "going from {from} to {to} on {kind} ")?;
                match (missing.is_empty(), forbidden.is_empty()) {
                    (true, _) => write!(f, "forbids {forbidden}"),
                    (_, true) => write!(f, "needs {missing}"),
                    _ => write!(f, "needs {missing} and forbids {forbidden}"),
                }
            }
            Self::NoSuchPort { port, ports } => {
                write!(f, "there is no port {port}: the device has 1 to {ports}")
            }
            Self::PortMismatch { port, in_address } => {
                write!(
                    f,
                    "the address vector has port_num {in_address}, but the path is on port {port}"
                )
            }
            Self::RoceNeedsGrh { port } => {
                write!(f, "is_global is 0, but port {port} is RoCE, which needs a GRH")
            }
            Self::EmptyGid { port, index, former, moved_to } => {
                write!(f, "GID index {index} of port {port} is empty")?;
                match (former, moved_to) {
                    (Some(gid), Some(index)) => {
                        write!(f, "; it held {gid}, which is now at index {index}")
                    }
                    (Some(gid), None) => write!(f, "; it held {gid}, which the port no longer has"),
                    _ => Ok(()),
                }
            }
            Self::UnroutableGid { index, sgid, dgid, .. } => {
                write!(f, "GID index {index}, {sgid}, is link-local and so not routable to {dgid}")
            }
            Self::GidFamily { index, sgid, dgid, .. } => {
                write!(f, "GID index {index}, {sgid}, is of another IP version than dgid, {dgid}")
            }
            Self::ZeroGid { .. } => {
                f.write_str("dgid is zero, but on RoCE it is the peer's only address")
            }
            Self::NoSuchRate(rate) => write!(f, "static_rate is {rate}, which is no ibv_rate"),
            Self::WqeTooLarge { field, value, limit } => {
                write!(f, "{field} is {value}, but the queue pair's limit is {limit}")
            }
            Self::SendQueueTooLarge { depth, wqe_bytes, deepest } => write!(
                f,
                "max_send_wr is {depth}, but each request takes {wqe_bytes} bytes, and a send queue has room for {deepest} of those"
            ),
            Self::WindowTooLong { length, limit } => {
                write!(f, "a window of {length} bytes exceeds the limit of {limit}")
            }
            Self::SendQueueFull { depth, is_unsignalled } => {
                let note = if *is_unsignalled {
                    ", and none of them is signalled, so no slot will ever be freed"
                } else {
                    ""
                };
                write!(f, "the send queue is full at its depth of {depth} requests{note}")
            }
            Self::ReceiveQueueFull { depth, unpolled } => {
                write!(
                    f,
                    "the receive queue is full at its depth of {depth}, of which {unpolled} are used but not polled"
                )
            }
            Self::Misaddressed { work, kind } => {
                write!(
                    f,
                    "this {work} lacks the address that a queue pair of type {kind} needs, or has another kind"
                )
            }
            Self::Denied(denial) => denial.fmt(f),
        }
    }
}
