//! The things that go wrong.

use serde::Serialize;
use softib_wire::cm::{AprStatus, Kind, RejectReason, SidrStatus};
use softib_wire::packet::{NakCode, Opcode, Reth};
use softib_wire::{Error, Psn};

use super::Frame;

/// The first packet of a message.
#[derive(Debug, Clone, Copy)]
pub(super) struct Request {
    pub frame: Frame,
    pub opcode: Opcode,
    pub psn: Psn,
    pub memory: Option<Reth>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Severity {
    /// A program got an error.
    Failure,
    /// It cost time, or may have.
    Warning,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Failure => "failure",
            Self::Warning => "warning",
        }
    }
}

/// Each belongs to the side that sent the packet which shows it.
#[derive(Debug, Clone)]
pub(super) enum Cause {
    Rejected { reason: RejectReason, private_data: Vec<u8> },
    LookupRefused(SidrStatus),
    PathRefused(AprStatus),
    CmRetry(Kind),
    CmUnanswered(Kind),
    SlowAnswer { service_timeout: u8 },
    Rnr { timer: u8 },
    RnrExhausted { retries: u8 },
    SequenceNak { expected: Psn },
    PsnMismatch { expected: Psn, sent: Psn },
    Nak { code: NakCode, psn: Psn, request: Option<Request> },
    PsnReused { psn: Psn, opcode: Opcode, frame: Frame, other: Frame },
    ReadRetry { psn: Psn },
    Retransmission { psn: Psn, was_acknowledged: bool, has_other_data: bool },
    NoResponse { psn: Psn },
    BadIcrc { is_roce: bool },
    BadVcrc,
    Malformed(Error),
}

impl Cause {
    /// A name that we keep. Causes of one kind and side fold into one finding.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Rejected { .. } => "rejected",
            Self::LookupRefused(_) => "sidr_refused",
            Self::PathRefused(_) => "alternate_path_refused",
            Self::CmRetry(_) => "cm_retry",
            Self::CmUnanswered(_) => "cm_unanswered",
            Self::SlowAnswer { .. } => "slow_accept",
            Self::Rnr { .. } => "rnr_nak",
            Self::RnrExhausted { .. } => "rnr_retry_exceeded",
            Self::SequenceNak { .. } => "sequence_nak",
            Self::PsnMismatch { .. } => "psn_mismatch",
            Self::Nak { code: NakCode::REMOTE_ACCESS_ERROR, .. } => "remote_access_nak",
            Self::Nak { code: NakCode::REMOTE_OPERATION_ERROR, .. } => "remote_operation_nak",
            Self::Nak { .. } => "invalid_request_nak",
            Self::PsnReused { .. } => "psn_reused",
            Self::ReadRetry { .. } => "read_retry",
            Self::Retransmission { .. } => "retransmission",
            Self::NoResponse { .. } => "no_response",
            Self::BadIcrc { .. } => "bad_icrc",
            Self::BadVcrc => "bad_vcrc",
            Self::Malformed(_) => "malformed",
        }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::CmRetry(one), Self::CmRetry(other)) => one == other,
            _ => self.kind() == other.kind(),
        }
    }

    pub fn severity(&self) -> Severity {
        match self {
            Self::CmUnanswered(Kind::DREQ) => Severity::Warning,
            Self::Rejected { .. }
            | Self::LookupRefused(_)
            | Self::PathRefused(_)
            | Self::CmUnanswered(_)
            | Self::RnrExhausted { .. }
            | Self::PsnMismatch { .. }
            | Self::Nak { .. }
            | Self::NoResponse { .. } => Severity::Failure,
            _ => Severity::Warning,
        }
    }
}
