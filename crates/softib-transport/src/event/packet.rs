//! Why an arriving packet was dropped or refused.

use std::fmt;

use serde::{Deserialize, Serialize};
use softib_core::route::Route;
use softib_core::site::SiteId;
use softib_wire::packet::NakCode;
use softib_wire::{Gid, Lid, Mtu, PKey, QKey, Qpn};

use super::memory::{Denial, WindowFault};
use super::setup::{MATCH_MTUS, MATCH_PKEYS};
use crate::attributes::{Access, QpKind, QpState};
use crate::completion::Status;
use crate::io::Arrival;

/// The far end of a packet's path, as far as it is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub lid: Lid,
    pub gid: Option<Gid>,
    pub qpn: Option<Qpn>,
}

impl Endpoint {
    pub(crate) fn destination(route: &Route, qpn: Qpn) -> Self {
        Self { lid: route.dlid, gid: route.global.map(|global| global.dgid), qpn: Some(qpn) }
    }

    pub(crate) fn source(Arrival { route, headers, .. }: &Arrival<'_>) -> Self {
        let qpn = headers.deth.map(|deth| deth.source_qp);
        Self { lid: route.slid, gid: route.global.map(|global| global.sgid), qpn }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(qpn) = self.qpn {
            write!(f, "QP {qpn} at ")?;
        }
        match (self.lid, self.gid) {
            (Lid(0), Some(gid)) => gid.to_ip().fmt(f),
            (lid, Some(gid)) => write!(f, "LID {lid} (GID {gid})"),
            (lid, None) => write!(f, "LID {lid}"),
        }
    }
}

/// Why a packet was dropped in silence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Discard {
    NoQp,
    NoMember {
        group: Gid,
    },
    State(QpState),
    /// The opcode is not one that this kind of queue pair takes.
    Service(QpKind),
    Malformed,
    OtherPort {
        expected: u8,
    },
    WrongSource {
        peer: Endpoint,
    },
    /// The packet is of one version of RoCE, and the queue pair of the other.
    RoceVersion {
        is_v1: bool,
    },
    PKey {
        sent: PKey,
        expected: PKey,
    },
    QKey {
        sent: QKey,
        expected: QKey,
    },
    TooLong {
        length: u32,
        mtu: Mtu,
    },
    NoReceive,
}

impl Discard {
    pub(super) fn advice(&self) -> Option<&'static str> {
        Some(match self {
            Self::NoQp => "check the sender's dest_qp_num or remote_qpn",
            Self::State(QpState::Reset | QpState::Init) => {
                "move the queue pair to RTR before its peer sends"
            }
            Self::WrongSource { .. } | Self::OtherPort { .. } => {
                "give each end's address vector the port and GID or LID that the other end sends from"
            }
            Self::RoceVersion { .. } => {
                "give both ends an sgid_index of one type: `ibv_devinfo -v` lists them"
            }
            Self::PKey { .. } => MATCH_PKEYS,
            Self::QKey { .. } => "set the sender's remote_qkey to the receiver's qkey",
            Self::NoReceive => "post receives before the peer sends: datagrams are not retried",
            _ => return None,
        })
    }
}

impl fmt::Display for Discard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoQp => f.write_str("there is no such queue pair"),
            Self::NoMember { group } => write!(f, "no queue pair is attached to group {group}"),
            Self::State(state) => write!(f, "the queue pair is in state {state}"),
            Self::Service(kind) => write!(f, "the queue pair is of type {kind}"),
            Self::Malformed => f.write_str("its headers make no sense"),
            Self::OtherPort { expected } => {
                write!(f, "it came by another port than the queue pair's, {expected}")
            }
            Self::RoceVersion { is_v1 } => {
                let (sent, own) = if *is_v1 { (1, 2) } else { (2, 1) };
                write!(f, "it is RoCE v{sent}, but the queue pair's sgid_index selects RoCE v{own}")
            }
            Self::WrongSource { peer } => write!(f, "the queue pair is connected to {peer}"),
            Self::PKey { sent, expected } => {
                write!(f, "it has P_Key {sent}, but the queue pair has {expected}")
            }
            Self::QKey { sent, expected } => {
                write!(f, "it has Q_Key {sent}, but the queue pair has {expected}")
            }
            Self::TooLong { length, mtu } => {
                write!(f, "its {length} bytes exceed the port's MTU of {mtu}")
            }
            Self::NoReceive => f.write_str("no receive is posted"),
        }
    }
}

/// Why a responder would not carry out a request (IBTA 9.9.3).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Violation {
    NoReceive,
    Malformed,
    OutOfOrder,
    PacketLength { length: u32, mtu: Mtu },
    WriteLength { announced: u32, sent: u64 },
    TooLong { length: u32, limit: u32 },
    NotEnabled { needs: Access, enabled: Access },
    TooManyReads { depth: u8 },
    Misaligned { address: u64 },
    Denied(Box<Denial>),
    Invalidate(WindowFault),
    ReceiveTooSmall { id: u64, room: u64, needed: u64, site: SiteId },
    BadReceive { id: u64, denial: Box<Denial>, site: SiteId },
    NoXrcSrq { srq: Qpn },
}

impl Violation {
    /// What a reliable responder answers. `None` stands for an RNR NAK.
    pub fn nak(&self) -> Option<NakCode> {
        match self {
            Self::NoReceive => None,
            Self::Denied(_) => Some(NakCode::REMOTE_ACCESS_ERROR),
            Self::BadReceive { .. } => Some(NakCode::REMOTE_OPERATION_ERROR),
            _ => Some(NakCode::INVALID_REQUEST),
        }
    }

    /// How the receive that the message was filling completes.
    pub(crate) fn receive_status(&self) -> Status {
        match self {
            Self::ReceiveTooSmall { .. } => Status::LocalLength,
            Self::BadReceive { .. } => Status::LocalProtection,
            Self::Denied(_) => Status::LocalAccess,
            _ => Status::RemoteInvalidRequest,
        }
    }

    pub(super) fn advice(&self) -> Option<&'static str> {
        Some(match self {
            Self::NoReceive => "post receives before the peer sends",
            Self::PacketLength { .. } => MATCH_MTUS,
            Self::NotEnabled { .. } => "add the flag to this queue pair's qp_access_flags",
            Self::TooManyReads { .. } => {
                "raise max_dest_rd_atomic (responder_resources) to the peer's max_rd_atomic (initiator_depth)"
            }
            Self::Denied(denial) | Self::BadReceive { denial, .. } => denial.advice(),
            Self::ReceiveTooSmall { .. } => {
                "post larger receives; on UD they need 40 bytes more than the message"
            }
            Self::NoXrcSrq { .. } => {
                "set remote_srqn to the number of an SRQ in the target's XRC domain"
            }
            _ => return None,
        })
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoReceive => f.write_str("no receive is posted"),
            Self::Malformed => f.write_str("the request is malformed or not supported"),
            Self::OutOfOrder => f.write_str("its opcode does not follow from the packet before it"),
            Self::PacketLength { length, mtu } => {
                write!(f, "a packet of {length} bytes does not fit this end's path MTU of {mtu}")
            }
            Self::WriteLength { announced, sent } => {
                write!(f, "the write announced {announced} bytes but came to {sent}")
            }
            Self::TooLong { length, limit } => {
                write!(f, "{length} bytes exceed max_msg_sz, {limit}")
            }
            Self::NotEnabled { needs, enabled } => {
                write!(f, "it needs {needs}, but qp_access_flags has {enabled}")
            }
            Self::TooManyReads { depth } => {
                write!(f, "more reads and atomics are outstanding than max_dest_rd_atomic, {depth}")
            }
            Self::Misaligned { address } => write!(f, "{address:#x} is not aligned to 8 bytes"),
            Self::Denied(denial) => denial.fmt(f),
            Self::Invalidate(fault) => write!(f, "cannot invalidate {fault}"),
            Self::ReceiveTooSmall { id, room, needed, .. } => {
                write!(
                    f,
                    "the receive (wr_id {id:#x}) holds {room} bytes, but at least {needed} are needed"
                )
            }
            Self::BadReceive { id, denial, .. } => {
                write!(f, "the receive (wr_id {id:#x}) is unusable: {denial}")
            }
            Self::NoXrcSrq { srq } => write!(f, "the target's XRC domain has no SRQ {srq}"),
        }
    }
}
