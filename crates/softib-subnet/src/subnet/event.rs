//! What went wrong, or changed, in the subnet and its management.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use softib_core::device::PortState;
use softib_core::errno::Errno;
use softib_wire::mad::{Class, Method, Status};
use softib_wire::{Gid, Lid, Mtu, PKey, QKey};

/// Ports are named as `node/device/port` or `switch/port`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    Dropped {
        from: String,
        destination: String,
        at: String,
        loss: Loss,
        is_management: bool,
    },
    /// No RoCE port of the fabric has this GID. A real network may.
    UnknownGid {
        from: String,
        gid: Gid,
    },
    BadPKey {
        from: String,
        port: String,
        sent: PKey,
        held: Vec<PKey>,
    },
    BadQKey {
        from: String,
        port: String,
        sent: QKey,
    },
    BadManagementKey {
        port: String,
        sent: u64,
    },
    AddressUnresolved {
        destination: IpAddr,
        cause: Unresolved,
    },
    PathRefused {
        port: String,
        dgid: Gid,
        cause: Refusal,
    },
    JoinRefused {
        port: String,
        mgid: Gid,
        cause: Refusal,
    },
    ServiceRefused {
        port: String,
        service: String,
        cause: Refusal,
    },
    LinkChanged {
        port: String,
        up: bool,
    },
    /// An agent answered with an error, or nobody took the datagram.
    MadRefused {
        port: String,
        class: Class,
        method: Method,
        attribute: u16,
        status: Status,
    },
    MadTimedOut {
        port: String,
        class: Class,
        attribute: u16,
        transaction_id: u64,
    },
    /// A transfer of several datagrams was given up, with this status of IBTA 13.6.2.2.
    TransferAborted {
        port: String,
        transaction_id: u64,
        status: u8,
    },
    FileRefused {
        errno: Errno,
        reason: String,
    },
}

/// Why a packet did not arrive.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Loss {
    #[error("that port is {state:?}, not Active")]
    PortNotActive { state: PortState },
    #[error("the link of its destination {owner} is down")]
    DestinationDown { owner: String },
    #[error("no port has that LID")]
    UnknownLid,
    #[error("no port has that GID")]
    UnknownGid,
    #[error("no path joins the sending port and {owner}: they are on separate networks")]
    Apart { owner: String },
    #[error("the switch's forwarding table has no route to {owner}")]
    NoRoute { owner: String },
    #[error("that port's LID is {own}")]
    WrongLid { own: Lid },
    #[error("the forwarding tables lead it in a circle")]
    RoutingLoop,
    #[error("the GID {gid} is link-local, and routers do not forward those")]
    LinkLocal { gid: Gid },
    #[error(
        "its sgid_index selects RoCE v1, which reaches only ports on the same network that have v1 too"
    )]
    RoceV1,
    #[error("it has no GRH, which RoCE needs")]
    NoGlobalRoute,
    #[error("its {length} bytes exceed that link's MTU of {mtu}")]
    TooLong { length: u32, mtu: Mtu },
    #[error("its directed route is malformed or names a port that is not there")]
    BadDirectedRoute,
    #[error("there is no such port")]
    NoSuchPort,
}

/// Why an IP address led to no port.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Unresolved {
    #[error("the source {address} is not an address of this node")]
    NotLocal { address: IpAddr },
    #[error("this node has no address of that family to send from")]
    NoSource,
    #[error("rdma_cm does not take IPv4-mapped addresses")]
    V4Mapped,
    #[error("the source {address} is a loopback address, which leads to no other host")]
    LoopbackSource { address: IpAddr },
    #[error("the timeout is 0, which leaves no time to ask for a neighbour's link address")]
    ZeroTimeout,
    #[error("no port of the fabric has that address")]
    NoOwner,
    #[error("no path joins {from} and {owner}: they are on separate networks")]
    Apart { from: String, owner: String },
}

/// Why the subnet administrator gave no path, membership or service.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("the port is {state:?}, not Active")]
    PortNotActive { state: PortState },
    #[error("the subnet manager at LID {lid} did not answer")]
    NoAnswer { lid: Lid },
    #[error("the subnet manager answered with status {status}")]
    Status { status: Status },
    #[error("no port has that GID")]
    UnknownGid,
    #[error("{owner} cannot be reached: at {at}, {loss}")]
    Unreachable { owner: String, at: String, loss: Box<Loss> },
    #[error(
        "the ports share no partition in which one is a full member: this one holds {own:?}, {owner} holds {theirs:?}"
    )]
    NoSharedPartition { owner: String, own: Vec<PKey>, theirs: Vec<PKey> },
    #[error("the port is not in the group's partition {pkey}")]
    NotInPartition { pkey: PKey },
    #[error("the group has another {field}")]
    GroupDiffers { field: String },
    #[error("there is no such group, and the request lacks what creating one takes")]
    NoSuchGroup,
    #[error("that is not a multicast GID")]
    NotMulticast,
    #[error("the request names no membership that the port could have")]
    NotMember,
    #[error("every multicast LID is taken")]
    NoMulticastLid,
    #[error("nobody has registered it with the subnet administrator")]
    NoSuchService,
}

/// A key that a port refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Violation {
    PKey,
    QKey,
}

impl Refusal {
    /// What Linux's client of the administrator reports.
    pub fn errno(&self) -> Errno {
        match self {
            Self::PortNotActive { .. } => Errno::ENETDOWN,
            Self::NoAnswer { .. } => Errno::ETIMEDOUT,
            Self::NoSuchService => Errno::ENOENT,
            _ => Errno::EINVAL,
        }
    }
}

impl Event {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Dropped { loss: Loss::Apart { .. }, .. } => "no_path",
            Self::Dropped { .. } => "packet_dropped",
            Self::UnknownGid { .. } => "unknown_gid",
            Self::BadPKey { .. } => "port_bad_pkey",
            Self::BadQKey { .. } => "port_bad_qkey",
            Self::BadManagementKey { .. } => "bad_m_key",
            Self::AddressUnresolved { .. } => "address_unresolved",
            Self::PathRefused { .. } => "path_refused",
            Self::JoinRefused { .. } => "join_refused",
            Self::ServiceRefused { .. } => "service_refused",
            Self::LinkChanged { .. } => "link_changed",
            Self::MadRefused { .. } => "mad_refused",
            Self::MadTimedOut { .. } => "mad_timed_out",
            Self::TransferAborted { .. } => "mad_transfer_aborted",
            Self::FileRefused { .. } => "umad_refused",
        }
    }

    /// Managers and diagnostics probe as a matter of course, so what they run into is routine.
    pub fn is_failure(&self) -> bool {
        !matches!(
            self,
            Self::Dropped { is_management: true, .. }
                | Self::LinkChanged { .. }
                | Self::MadRefused { .. }
                | Self::MadTimedOut { .. }
        )
    }

    /// What a program is told, if this event fails one of its calls.
    pub fn errno(&self) -> Errno {
        match self {
            Self::AddressUnresolved { cause: Unresolved::NotLocal { .. }, .. } => {
                Errno::EADDRNOTAVAIL
            }
            Self::AddressUnresolved {
                cause: Unresolved::NoSource | Unresolved::V4Mapped, ..
            } => Errno::ENETUNREACH,
            Self::PathRefused { cause, .. }
            | Self::JoinRefused { cause, .. }
            | Self::ServiceRefused { cause, .. } => cause.errno(),
            Self::AddressUnresolved { cause: Unresolved::LoopbackSource { .. }, .. } => {
                Errno::EINVAL
            }
            Self::FileRefused { errno, .. } => *errno,
            _ => Errno::ETIMEDOUT,
        }
    }

    pub fn advice(&self) -> Option<String> {
        const RAILS: &str = "pair ports that are on the same rail";
        const MANAGER: &str = "start a subnet manager and wait for the port to become ACTIVE";
        const PARTITION: &str =
            "put both ports in one partition, at least one of them as a full member";
        let advice = match self {
            Self::Dropped { loss, .. } => match loss {
                Loss::Apart { .. } => RAILS,
                Loss::PortNotActive { state: PortState::Init | PortState::Armed } => MANAGER,
                Loss::UnknownLid | Loss::WrongLid { .. } => {
                    "use the LID that ibv_query_port reports at the peer"
                }
                Loss::LinkLocal { .. } => "use the index of a GID that holds a routable IP address",
                Loss::RoceV1 => "use the next index, which has the same GID for RoCE v2",
                Loss::TooLong { .. } => "use the path's MTU, which can be less than either port's",
                _ => return None,
            },
            Self::UnknownGid { .. } => "use a GID that ibv_query_gid reports at the peer",
            Self::BadPKey { .. }
            | Self::PathRefused { cause: Refusal::NoSharedPartition { .. }, .. } => PARTITION,
            Self::BadManagementKey { .. } => "give the tool the subnet's M_Key",
            Self::AddressUnresolved { cause: Unresolved::Apart { .. }, .. } => RAILS,
            Self::AddressUnresolved { cause: Unresolved::V4Mapped, .. } => "use AF_INET for it",
            Self::AddressUnresolved { cause: Unresolved::LoopbackSource { .. }, .. } => {
                "bind to a port's own address, or to none"
            }
            Self::AddressUnresolved { cause: Unresolved::ZeroTimeout, .. } => {
                "give rdma_resolve_addr a timeout, such as 2000 ms"
            }
            Self::AddressUnresolved { .. } => "use an address that `softib status` lists",
            Self::PathRefused { cause, .. }
            | Self::JoinRefused { cause, .. }
            | Self::ServiceRefused { cause, .. } => match cause {
                Refusal::PortNotActive { state: PortState::Init | PortState::Armed } => MANAGER,
                Refusal::NoAnswer { .. } => {
                    "keep the subnet manager running: it also answers path queries"
                }
                _ => return None,
            },
            _ => return None,
        };
        Some(advice.into())
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dropped { from, destination, at, loss, .. } => {
                write!(f, "a packet from {from} to {destination} was dropped at {at}: {loss}")
            }
            Self::UnknownGid { from, gid } => {
                write!(f, "a packet from {from} was dropped: no port has its destination GID {gid}")
            }
            Self::BadPKey { from, port, sent, held } => {
                write!(
                    f,
                    "{port} dropped a management datagram from {from}: its P_Key {sent} matches none of {held:?}"
                )
            }
            Self::BadQKey { from, port, sent } => {
                write!(
                    f,
                    "{port} dropped a management datagram from {from}: its Q_Key is {sent}, not {}",
                    QKey::GSI
                )
            }
            Self::BadManagementKey { port, sent } => {
                write!(f, "{port} ignored a subnet management packet: {sent:#x} is not its M_Key")
            }
            Self::AddressUnresolved { destination, cause } => {
                write!(f, "cannot reach {destination}: {cause}")
            }
            Self::PathRefused { port, dgid, cause } => {
                write!(f, "{port} got no path to {dgid}: {cause}")
            }
            Self::JoinRefused { port, mgid, cause } => {
                write!(f, "{port} cannot join the group {mgid}: {cause}")
            }
            Self::ServiceRefused { port, service, cause } => {
                write!(f, "{port} cannot find {service}: {cause}")
            }
            Self::LinkChanged { port, up } => {
                write!(f, "the link of {port} went {}", if *up { "up" } else { "down" })
            }
            Self::MadRefused { port, class, method, attribute, status } => {
                write!(
                    f,
                    "{port} refused {method} of attribute {attribute:#06x} in class {class}: {status}"
                )
            }
            Self::MadTimedOut { port, class, attribute, transaction_id } => write!(
                f,
                "{port} got no response about attribute {attribute:#06x} in class {class} (transaction {transaction_id:#x})"
            ),
            Self::TransferAborted { port, transaction_id, status } => {
                write!(
                    f,
                    "{port} gave up the multi-packet transaction {transaction_id:#x} with RMPP status {status}"
                )
            }
            Self::FileRefused { errno, reason } => {
                write!(f, "a call on a umad file failed with {errno}: {reason}")
            }
        }
    }
}
