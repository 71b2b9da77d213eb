//! The commands of the rdma_cm file and their results, typed.

use serde::{Deserialize, Serialize};
use softib_core::device::PortId;
use softib_core::id::FileId;
use softib_core::route::AddressVector;
use softib_subnet::subnet::ServiceQuery;
use softib_transport::{QpAttributes, QpKind, QpState};
use softib_wire::cm::{PortSpace, RejectReason};
use softib_wire::{Gid, Guid, PKey, QKey, Qpn};

use super::{Address, Handle};
use crate::ib_cm::{Ece, Path};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Answered by [`Reply::Handle`]. `uid` comes back in the ID's notifications. Only the IB space
    /// heeds `kind`, and a listener there without one takes every transport.
    Create {
        uid: u64,
        space: PortSpace,
        kind: Option<QpKind>,
    },
    /// Answered by [`Reply::EventsReported`].
    Destroy(Handle),
    /// Only a privileged caller may have a port below 1024.
    Bind {
        id: Handle,
        address: Address,
        is_privileged: bool,
    },
    /// Binds the ID first, unless it is bound.
    ResolveAddress {
        id: Handle,
        source: Option<Address>,
        destination: Address,
        timeout_ms: u32,
        is_privileged: bool,
    },
    ResolveRoute(Handle),
    /// Asks the subnet administrator where a service is.
    ResolveService(Handle, Box<ServiceQuery>),
    /// Answered by [`Reply::Services`].
    QueryServices(Handle),
    /// Answered by [`Reply::Description`].
    Query(Handle),
    Connect(Handle, Parameters),
    /// Zero asks for the longest backlog.
    Listen {
        id: Handle,
        backlog: u32,
    },
    /// With parameters it answers a request, and `uid` starts the new ID's notifications.
    /// Without, it confirms a [`EventType::ConnectResponse`].
    Accept {
        id: Handle,
        uid: u64,
        parameters: Option<Parameters>,
    },
    Reject {
        id: Handle,
        reason: RejectReason,
        private_data: Vec<u8>,
    },
    Disconnect(Handle),
    /// Answered by [`Reply::QpAttributes`].
    QpAttributes(Handle, QpState),
    /// The program has read the [`super::EventRecord`] with this serial number.
    Acknowledge(u64),
    /// The program has read all that its pipe held, and was told to fetch more.
    Refill,
    /// Queues a notification of the program's own, or of librdmacm's.
    WriteEvent {
        id: Handle,
        is_internal: bool,
        status: i32,
        argument: u64,
    },
    Set(Handle, Setting),
    NotifyEstablished(Handle),
    NotifyMigrated(Handle),
    /// Answered by [`Reply::Handle`].
    Join {
        id: Handle,
        uid: u64,
        group: Address,
        send_only: bool,
    },
    /// Answered by [`Reply::EventsReported`].
    Leave(Handle),
    /// Moves an ID to this file. Answered by [`Reply::EventsReported`].
    Migrate {
        id: Handle,
        from: FileId,
    },
    /// Has this many handles set aside for the file, counting those that it has. Answered by [`Reply::Reserved`].
    Reserve(u8),
    /// As `Create`, with a handle that is reserved for the file.
    CreateReserved {
        id: Handle,
        uid: u64,
        space: PortSpace,
        kind: Option<QpKind>,
    },
}

impl Request {
    /// The function of librdmacm that sends it.
    pub fn function(&self) -> &'static str {
        self.function_and_id().0
    }

    /// The ID that it acts on.
    pub fn id(&self) -> Option<Handle> {
        self.function_and_id().1
    }

    /// The ID whose [`super::Prefetch`] it ends.
    pub fn changed_id(&self) -> Option<Handle> {
        self.id().filter(|_| {
            !matches!(
                self,
                Self::Query(_)
                    | Self::QueryServices(_)
                    | Self::QpAttributes(..)
                    | Self::WriteEvent { .. }
            )
        })
    }

    fn function_and_id(&self) -> (&'static str, Option<Handle>) {
        match *self {
            Self::Create { .. } | Self::Reserve(_) | Self::CreateReserved { .. } => {
                ("rdma_create_id", None)
            }
            Self::Acknowledge(_) | Self::Refill => ("rdma_get_cm_event", None),
            Self::Leave(_) => ("rdma_leave_multicast", None),
            Self::Destroy(id) => ("rdma_destroy_id", Some(id)),
            Self::Bind { id, .. } => ("rdma_bind_addr", Some(id)),
            Self::ResolveAddress { id, .. } => ("rdma_resolve_addr", Some(id)),
            Self::ResolveRoute(id) => ("rdma_resolve_route", Some(id)),
            Self::ResolveService(id, _) => ("rdma_resolve_addrinfo", Some(id)),
            Self::WriteEvent { id, .. } => ("rdma_write_cm_event", Some(id)),
            Self::Query(id) | Self::QueryServices(id) => ("querying an rdma_cm ID", Some(id)),
            Self::Connect(id, _) => ("rdma_connect", Some(id)),
            Self::Listen { id, .. } => ("rdma_listen", Some(id)),
            Self::Accept { id, parameters: Some(_), .. } => ("rdma_accept", Some(id)),
            Self::Accept { id, parameters: None, .. } => ("rdma_establish", Some(id)),
            Self::Reject { id, .. } => ("rdma_reject", Some(id)),
            Self::Disconnect(id) => ("rdma_disconnect", Some(id)),
            Self::QpAttributes(id, _) => ("rdma_init_qp_attr", Some(id)),
            Self::Set(id, _) => ("rdma_set_option", Some(id)),
            Self::NotifyEstablished(id) | Self::NotifyMigrated(id) => ("rdma_notify", Some(id)),
            Self::Join { id, .. } => ("rdma_join_multicast", Some(id)),
            Self::Migrate { id, .. } => ("rdma_migrate_id", Some(id)),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Setting {
    TypeOfService(u8),
    ReuseAddress(bool),
    OwnFamilyOnly(bool),
    AckTimeout(u8),
    /// Stands in for resolving the route.
    Path(Path),
}

/// `rdma_conn_param`. In a notification the peer's two depths are swapped, ready for accepting with.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameters {
    pub qpn: Qpn,
    /// Heeded only on `AF_IB` addresses. Zero is the port space's own.
    pub qkey: QKey,
    pub private_data: Vec<u8>,
    pub srq: bool,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub flow_control: bool,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
    pub ece: Ece,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Handle(Handle),
    /// How many notifications have been handed out, each of which librdmacm waits to have acknowledged.
    EventsReported(u32),
    Description(Box<Description>),
    QpAttributes(Box<QpAttributes>),
    /// Service records, as the administrator sends them.
    Services(Vec<Vec<u8>>),
    Reserved(Reservation),
}

/// Holds until [`super::Output::Outdated`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    /// The lowest is last.
    pub handles: Vec<Handle>,
    /// Whether each of these IDs is certain to find an ephemeral port.
    pub has_ports: bool,
}

/// What is known of an ID's two ends.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    pub space: PortSpace,
    pub source: Option<Address>,
    pub destination: Option<Address>,
    /// The port that it is bound to, and that device's node GUID and index.
    pub port: Option<(PortId, Guid, u32)>,
    pub sgid: Gid,
    pub dgid: Gid,
    pub pkey: PKey,
    /// The primary path, then any alternate.
    pub paths: Vec<Path>,
}

/// `rdma_cm_event_type`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventType {
    AddressResolved = 0,
    AddressError,
    RouteResolved,
    RouteError,
    ConnectRequest,
    ConnectResponse,
    Unreachable = 7,
    Rejected,
    Established,
    Disconnected,
    DeviceRemoval,
    MulticastJoin,
    MulticastError,
    TimewaitExit = 15,
    AddressInfoResolved,
    AddressInfoError,
    User,
    /// librdmacm's own, which programs see as one of the two before `User`.
    Internal,
}

/// `rdma_cm_event`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notification {
    /// For a request, the listener's; for a group, the membership's.
    pub uid: u64,
    /// For a request, the new ID; for a group, the membership.
    pub id: Handle,
    pub kind: EventType,
    /// Zero, a negated errno, or the peer's reject reason or SIDR status.
    pub status: i32,
    pub detail: Detail,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    None,
    Connection(Parameters),
    /// Of the parameters, only the queue pair, Q_Key, private data and ECE have meaning.
    Datagram(Parameters, Option<AddressVector>),
    /// What the writer of the event gave.
    Argument(u64),
}
