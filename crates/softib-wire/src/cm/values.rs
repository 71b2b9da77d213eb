//! The identifiers, codes and byte areas that CM messages carry.

use core::fmt;

use crate::Error;
use crate::codes::codes;
use crate::numbers::number;

number!(
    /// A communication ID: what one connection manager calls its end of a connection. Zero is none.
    #[derive(PartialOrd, Ord)]
    CommId(pub u32), "{:#010x}"
);

/// The four kinds of exchange, each of which opens with a new transaction ID.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Sequence {
    /// REQ, REP and RTU, with any MRA or REJ.
    Req,
    /// LAP and APR, with any MRA.
    Lap,
    /// DREQ and DREP.
    Dreq,
    /// SIDR_REQ and SIDR_REP.
    Sidr,
}

impl Sequence {
    const SHIFT: u32 = 30;

    /// A transaction ID of this kind: `agent`, then the kind, then the low 30 bits of `number`.
    pub const fn transaction_id(self, agent: u32, number: u32) -> u64 {
        let low = (self as u32) << Self::SHIFT | number & ((1 << Self::SHIFT) - 1);
        (agent as u64) << 32 | low as u64
    }

    /// The kind of a transaction ID that [`Self::transaction_id`] made. A peer's IDs are opaque.
    pub const fn of(transaction_id: u64) -> Self {
        [Self::Req, Self::Lap, Self::Dreq, Self::Sidr]
            [(transaction_id as u32 >> Self::SHIFT) as usize]
    }
}

/// Private data or additional information: `N` bytes, padded with zeros.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Area<const N: usize>(pub [u8; N]);

impl<const N: usize> Area<N> {
    /// Pads `bytes`. More than fit are refused, never cut.
    pub fn new(bytes: &[u8]) -> Result<Self, Error> {
        let field = if N == super::INFO_LEN { "additional information" } else { "private data" };
        let mut area = Self::default();
        let too_long = Error::TooLong { field, length: bytes.len(), limit: N };
        area.0.get_mut(..bytes.len()).ok_or(too_long)?.copy_from_slice(bytes);
        Ok(area)
    }

    /// The bytes up to the last that is not zero. The wire carries no length.
    pub fn trimmed(&self) -> &[u8] {
        &self.0[..self.0.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
    }
}

impl<const N: usize> Default for Area<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> fmt::Debug for Area<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.trimmed().escape_ascii())
    }
}

codes! {
    /// Which message a MAD holds: its attribute ID.
    pub struct Kind(u16) {
        /// Connect request.
        REQ = 0x10,
        /// Message receipt acknowledgement.
        MRA = 0x11,
        /// Reject.
        REJ = 0x12,
        /// Connect reply.
        REP = 0x13,
        /// Ready to use.
        RTU = 0x14,
        /// Disconnect request.
        DREQ = 0x15,
        /// Disconnect reply.
        DREP = 0x16,
        /// Service ID resolution request.
        SIDR_REQ = 0x17,
        /// Service ID resolution reply.
        SIDR_REP = 0x18,
        /// Load alternate path.
        LAP = 0x19,
        /// Alternate path response.
        APR = 0x1a,
    }
}

codes! {
    /// Which message an MRA or REJ answers.
    pub struct Subject(u8) {
        /// A connect request.
        REQ = 0,
        /// A connect reply.
        REP = 1,
        /// In an MRA, a LAP; in a REJ, no message.
        OTHER = 2,
    }
}

codes! {
    /// The transport that a REQ asks for.
    pub struct TransportType(u8) {
        /// Reliable connection.
        RC = 0,
        /// Unreliable connection.
        UC = 1,
        /// Reliable datagram.
        RD = 2,
        /// See the REQ's extended transport type.
        EXTENDED = 3,
    }
}

codes! {
    /// What a REP says to the alternate path of its REQ.
    pub struct Failover(u8) {
        /// The path is loaded.
        ACCEPTED = 0,
        /// The adapter cannot migrate.
        UNSUPPORTED = 1,
        /// The path is not acceptable.
        REFUSED = 2,
    }
}

codes! {
    /// Why a connection was rejected.
    pub struct RejectReason(u16) {
        /// No queue pair is available.
        NO_QP = 1,
        /// No end-to-end context is available.
        NO_EEC = 2,
        /// Some other resource is short.
        NO_RESOURCES = 3,
        /// The sender gave up waiting. The information is its CA GUID.
        TIMEOUT = 4,
        /// The request is not supported.
        UNSUPPORTED = 5,
        /// The communication ID is unknown.
        INVALID_COMM_ID = 6,
        /// The IDs and queue pair do not belong together.
        INVALID_COMM_INSTANCE = 7,
        /// Nobody listens for that service.
        INVALID_SERVICE_ID = 8,
        /// The transport is not supported.
        INVALID_TRANSPORT_TYPE = 9,
        /// The sender's queue pair is still part of an older connection.
        STALE_CONN = 10,
        /// The reliable datagram channel does not exist.
        RDC_NOT_EXIST = 11,
        /// The primary path's GID is not acceptable.
        INVALID_GID = 12,
        /// The primary path's LID is not acceptable.
        INVALID_LID = 13,
        /// The primary path's service level is not acceptable.
        INVALID_SL = 14,
        /// The primary path's traffic class is not acceptable.
        INVALID_TRAFFIC_CLASS = 15,
        /// The primary path's hop limit is not acceptable.
        INVALID_HOP_LIMIT = 16,
        /// The primary path's rate is not acceptable.
        INVALID_PACKET_RATE = 17,
        /// The alternate path's GID is not acceptable.
        INVALID_ALT_GID = 18,
        /// The alternate path's LID is not acceptable.
        INVALID_ALT_LID = 19,
        /// The alternate path's service level is not acceptable.
        INVALID_ALT_SL = 20,
        /// The alternate path's traffic class is not acceptable.
        INVALID_ALT_TRAFFIC_CLASS = 21,
        /// The alternate path's hop limit is not acceptable.
        INVALID_ALT_HOP_LIMIT = 22,
        /// The alternate path's rate is not acceptable.
        INVALID_ALT_PACKET_RATE = 23,
        /// Ask another connection manager.
        PORT_CM_REDIRECT = 24,
        /// Ask at another port.
        PORT_REDIRECT = 25,
        /// The path MTU is not acceptable.
        INVALID_MTU = 26,
        /// Too few responder resources were offered.
        INSUFFICIENT_RESP_RESOURCES = 27,
        /// The program refused. The private data may say why.
        CONSUMER_DEFINED = 28,
        /// The RNR retry count is not acceptable.
        INVALID_RNR_RETRY = 29,
        /// The sender's communication ID is already in use.
        DUPLICATE_LOCAL_COMM_ID = 30,
        /// The MAD's class version is not supported.
        INVALID_CLASS_VERSION = 31,
        /// The primary path's flow label is not acceptable.
        INVALID_FLOW_LABEL = 32,
        /// The alternate path's flow label is not acceptable.
        INVALID_ALT_FLOW_LABEL = 33,
        /// The ECE options are not supported.
        VENDOR_OPTION_NOT_SUPPORTED = 35,
    }
}

codes! {
    /// The answer to a LAP.
    pub struct AprStatus(u8) {
        /// The path is loaded.
        SUCCESS = 0,
        /// The communication ID is unknown.
        INVALID_COMM_ID = 1,
        /// Alternate paths are not supported.
        UNSUPPORTED = 2,
        /// The program refused.
        REJECT = 3,
        /// Use another port.
        REDIRECT = 4,
        /// The path is the primary one.
        IS_CURRENT = 5,
        /// The queue pair is not the connection's.
        INVALID_QPN_EECN = 6,
        /// The LID is not acceptable.
        INVALID_LID = 7,
        /// The GID is not acceptable.
        INVALID_GID = 8,
        /// The flow label is not acceptable.
        INVALID_FLOW_LABEL = 9,
        /// The traffic class is not acceptable.
        INVALID_TCLASS = 10,
        /// The hop limit is not acceptable.
        INVALID_HOP_LIMIT = 11,
        /// The rate is not acceptable.
        INVALID_PACKET_RATE = 12,
        /// The service level is not acceptable.
        INVALID_SL = 13,
    }
}

codes! {
    /// The answer to a SIDR_REQ.
    pub struct SidrStatus(u8) {
        /// The queue pair and Q_Key are valid.
        SUCCESS = 0,
        /// Nobody listens for that service.
        UNSUPPORTED = 1,
        /// The program refused.
        REJECT = 2,
        /// No queue pair is available.
        NO_QP = 3,
        /// Ask at another port.
        REDIRECT = 4,
        /// The MAD's class version is not supported.
        UNSUPPORTED_VERSION = 5,
    }
}
