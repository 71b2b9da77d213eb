//! The eleven messages (IBTA volume 1, 12.6 to 12.11). Offsets count from the start of the body.

use super::layout::{Part, Walker, bits, message};
use super::path::{Path, PathIn};
use super::{
    AprStatus, Area, CommId, Failover, INFO_LEN, RejectReason, SidrStatus, Subject, TransportType,
};
use crate::{Guid, PKey, Psn, QKey, Qpn, ServiceId};

message! {
    /// REQ: asks for a connection.
    Req {
        /// The sender's name for the connection.
        local_comm_id: CommId = bits(0, 0, 32),
        /// Whose ECE options the MAD's attribute modifier holds.
        vendor_id: u32 = bits(5, 0, 24),
        /// The service wanted.
        service_id: ServiceId = bits(8, 0, 64),
        /// The sender's node GUID.
        local_ca_guid: Guid = bits(16, 0, 64),
        /// RD only.
        local_qkey: QKey = bits(28, 0, 32),
        /// The sender's queue pair.
        local_qpn: Qpn = bits(32, 0, 24),
        /// How many reads and atomics the sender can serve at once.
        responder_resources: u8 = bits(35, 0, 8),
        /// RD only.
        local_eecn: u32 = bits(36, 0, 24),
        /// How many reads and atomics the sender wants in flight.
        initiator_depth: u8 = bits(39, 0, 8),
        /// RD only.
        remote_eecn: u32 = bits(40, 0, 24),
        /// How long the receiver may take to answer, as a 5-bit time.
        remote_cm_response_timeout: u8 = bits(43, 0, 5),
        /// The transport wanted.
        transport_type: TransportType = bits(43, 5, 2),
        /// Whether the sender's queue pair gives credits.
        end_to_end_flow_control: bool = bits(43, 7, 1),
        /// The first PSN that the receiver of this message must send.
        starting_psn: Psn = bits(44, 0, 24),
        /// How long the sender may take to answer, as a 5-bit time.
        local_cm_response_timeout: u8 = bits(47, 0, 5),
        /// For both queue pairs.
        retry_count: u8 = bits(47, 5, 3),
        /// The partition of both paths.
        pkey: PKey = bits(48, 0, 16),
        /// The MTU of both paths, as a code for [`Mtu::from_code`](crate::Mtu::from_code).
        path_mtu: u8 = bits(50, 0, 4),
        /// RD only.
        rdc_exists: bool = bits(50, 4, 1),
        /// For the receiver's queue pair.
        rnr_retry_count: u8 = bits(50, 5, 3),
        /// How often either connection manager may repeat a message.
        max_cm_retries: u8 = bits(51, 0, 4),
        /// Whether the sender's queue pair uses a shared receive queue.
        srq: bool = bits(51, 4, 1),
        /// [`Req::XRC`] for XRC, when the transport type is `EXTENDED`.
        extended_transport_type: u8 = bits(51, 5, 3),
        /// The path to use.
        primary_path: Path = PathIn::Req(52),
        /// The path to migrate to. There is none if its local LID is zero.
        alternate_path: Path = PathIn::Req(96),
        /// Whether the sender accepts suggested alternate paths.
        sap_supported: bool = bits(139, 5, 1),
        /// For the receiving program.
        private_data: Area<92> = 140,
    }
}

message! {
    /// MRA: says that a message arrived, and that its answer will take longer.
    Mra {
        /// The sender's name for the connection.
        local_comm_id: CommId = bits(0, 0, 32),
        /// The receiver's name for it.
        remote_comm_id: CommId = bits(4, 0, 32),
        /// The message that arrived.
        subject: Subject = bits(8, 0, 2),
        /// How long the answer may take, as a 5-bit time.
        service_timeout: u8 = bits(9, 0, 5),
        /// For the receiving program.
        private_data: Area<222> = 10,
    }
}

message! {
    /// REJ: refuses a connection or gives it up.
    Rej {
        /// The sender's name for the connection.
        local_comm_id: CommId = bits(0, 0, 32),
        /// The receiver's name for it.
        remote_comm_id: CommId = bits(4, 0, 32),
        /// The message refused.
        subject: Subject = bits(8, 0, 2),
        /// How much of `info` is in use.
        info_length: u8 = bits(9, 0, 7),
        /// Why.
        reason: RejectReason = bits(10, 0, 16),
        /// Additional information, whose meaning depends on the reason.
        info: Area<INFO_LEN> = 12,
        /// For the receiving program.
        private_data: Area<148> = 84,
    }
}

message! {
    /// REP: accepts a connection.
    Rep {
        /// The sender's name for the connection.
        local_comm_id: CommId = bits(0, 0, 32),
        /// The receiver's name for it.
        remote_comm_id: CommId = bits(4, 0, 32),
        /// RD only.
        local_qkey: QKey = bits(8, 0, 32),
        /// The sender's queue pair; zero for XRC.
        local_qpn: Qpn = bits(12, 0, 24),
        /// Whose ECE options the MAD's attribute modifier holds.
        vendor_id: u32 = [bits(15, 0, 8), bits(19, 0, 8), bits(23, 0, 8)],
        /// For RD the end-to-end context; for XRC the target queue pair.
        local_eecn: u32 = bits(16, 0, 24),
        /// The first PSN that the receiver of this message must send.
        starting_psn: Psn = bits(20, 0, 24),
        /// How many reads and atomics the sender can serve at once.
        responder_resources: u8 = bits(24, 0, 8),
        /// How many reads and atomics the sender wants in flight.
        initiator_depth: u8 = bits(25, 0, 8),
        /// How long the sender's adapter may take to acknowledge, as a 5-bit time.
        target_ack_delay: u8 = bits(26, 0, 5),
        /// The answer to the alternate path.
        failover: Failover = bits(26, 5, 2),
        /// Whether the sender's queue pair gives credits.
        end_to_end_flow_control: bool = bits(26, 7, 1),
        /// For the receiver's queue pair.
        rnr_retry_count: u8 = bits(27, 0, 3),
        /// Whether the sender's queue pair uses a shared receive queue.
        srq: bool = bits(27, 3, 1),
        /// The sender's node GUID.
        local_ca_guid: Guid = bits(28, 0, 64),
        /// For the receiving program.
        private_data: Area<196> = 36,
    }
}

message! {
    /// RTU: confirms a REP.
    Rtu {
        /// The sender's name for the connection.
        local_comm_id: CommId = bits(0, 0, 32),
        /// The receiver's name for it.
        remote_comm_id: CommId = bits(4, 0, 32),
        /// For the receiving program.
        private_data: Area<224> = 8,
    }
}

message! {
    /// DREQ: ends a connection.
    Dreq {
        /// The sender's name for the connection.
        local_comm_id: CommId = bits(0, 0, 32),
        /// The receiver's name for it.
        remote_comm_id: CommId = bits(4, 0, 32),
        /// The receiver's queue pair.
        remote_qpn: Qpn = bits(8, 0, 24),
        /// For the receiving program.
        private_data: Area<220> = 12,
    }
}

message! {
    /// DREP: confirms a DREQ.
    Drep {
        /// The sender's name for the connection.
        local_comm_id: CommId = bits(0, 0, 32),
        /// The receiver's name for it.
        remote_comm_id: CommId = bits(4, 0, 32),
        /// For the receiving program.
        private_data: Area<224> = 8,
    }
}

message! {
    /// LAP: proposes an alternate path.
    Lap {
        /// The sender's name for the connection.
        local_comm_id: CommId = bits(0, 0, 32),
        /// The receiver's name for it.
        remote_comm_id: CommId = bits(4, 0, 32),
        /// The receiver's queue pair.
        remote_qpn: Qpn = bits(12, 0, 24),
        /// How long the receiver may take to answer, as a 5-bit time.
        remote_cm_response_timeout: u8 = bits(15, 0, 5),
        /// The path proposed.
        alternate_path: Path = PathIn::Lap(20),
        /// For the receiving program.
        private_data: Area<168> = 64,
    }
}

message! {
    /// APR: answers a LAP.
    Apr {
        /// The sender's name for the connection.
        local_comm_id: CommId = bits(0, 0, 32),
        /// The receiver's name for it.
        remote_comm_id: CommId = bits(4, 0, 32),
        /// How much of `info` is in use.
        info_length: u8 = bits(8, 0, 8),
        /// The answer.
        status: AprStatus = bits(9, 0, 8),
        /// Additional information, whose meaning depends on the status.
        info: Area<INFO_LEN> = 12,
        /// For the receiving program.
        private_data: Area<148> = 84,
    }
}

message! {
    /// SIDR_REQ: asks which datagram queue pair offers a service.
    SidrReq {
        /// The sender's name for the request.
        request_id: CommId = bits(0, 0, 32),
        /// The partition to ask in.
        pkey: PKey = bits(4, 0, 16),
        /// The service wanted.
        service_id: ServiceId = bits(8, 0, 64),
        /// For the receiving program.
        private_data: Area<216> = 16,
    }
}

message! {
    /// SIDR_REP: answers a SIDR_REQ.
    SidrRep {
        /// As in the request.
        request_id: CommId = bits(0, 0, 32),
        /// The answer.
        status: SidrStatus = bits(4, 0, 8),
        /// How much of `info` is in use. Linux leaves it zero.
        info_length: u8 = bits(5, 0, 8),
        /// Whose ECE options the MAD's attribute modifier holds.
        vendor_id: u32 = [bits(6, 0, 16), bits(11, 0, 8)],
        /// The queue pair that offers the service.
        qpn: Qpn = bits(8, 0, 24),
        /// As in the request.
        service_id: ServiceId = bits(12, 0, 64),
        /// That queue pair's Q_Key.
        qkey: QKey = bits(20, 0, 32),
        /// Additional information, whose meaning depends on the status.
        info: Area<INFO_LEN> = 24,
        /// For the receiving program.
        private_data: Area<136> = 96,
    }
}

impl Req {
    /// The extended transport type of XRC.
    pub const XRC: u8 = 1;
}
