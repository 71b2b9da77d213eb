//! What programs ask of the fabric, and what it tells them.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use softib_cm::{ib_cm, rdma_cm};
use softib_core::device::{Device, DeviceId, NodeId, PortId};
use softib_core::errno::Errno;
use softib_core::id::{ClientId, FileId};
use softib_core::route::Frame;
use softib_core::schedule::Chooser;
use softib_core::site::{SiteId, Stack};
use softib_core::time::Instant;
use softib_core::verb::Verb;
use softib_subnet::umad;
use softib_transport::{QpSummary, xrc};
use softib_wire::adapter::MadIfcModifiers;
use softib_wire::{Gid, Mtu, PKey, Qpn};

use super::Status;
use crate::activity::{Activity, ProcessActivity};
use crate::event::{Event, Record};
use crate::fault::AdapterFaults;
use crate::link::FlowId;

/// How many queue pair numbers a client reserves at once. A block starts at a multiple of this.
pub const QPNS_PER_BLOCK: u32 = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    RdmaCm,
    /// The InfiniBand connection manager itself, which only the Rust API reaches.
    Cm,
    Umad(PortId),
    Issm(PortId),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Answered by [`Reply::Qpns`]. The block is the client's until it detaches.
    ReserveQpns,
    Open {
        file: FileId,
        kind: FileKind,
    },
    /// One for each queue pair. The client gets one copy of the group's packets until it has detached as often.
    AttachMulticast {
        device: DeviceId,
        group: Gid,
    },
    DetachMulticast {
        device: DeviceId,
        group: Gid,
    },
    /// A rule in the language of [`crate::fault`]. Answered by [`Reply::Fault`].
    Fault(String),
    /// Fails with the rule's errno if this call of the verb is to fail.
    CheckVerb(Verb),
    /// Answered by [`Reply::RdmaCm`].
    RdmaCm(FileId, rdma_cm::Request),
    /// Answered by [`Reply::Cm`].
    Cm(FileId, ib_cm::Request),
    /// Answered by [`Reply::Ends`].
    ResolveAddress {
        device: DeviceId,
        destination: IpAddr,
    },
    /// Fails unless the RoCE port could learn a link address for the GID.
    FindNeighbor {
        port: PortId,
        gid: Gid,
    },
    /// Answered by [`Reply::Umad`].
    Umad(FileId, umad::Request),
    /// Answered by [`Reply::Xrc`].
    Xrc(xrc::Request),
    /// Answered by [`Reply::Status`].
    Status,
    /// Hands a MAD to a port's own agents. Answered by [`Reply::Mad`].
    MadIfc {
        port: PortId,
        mad: Vec<u8>,
        modifiers: MadIfcModifiers,
    },
    /// A queue pair as it is now, or that it is gone. Needs no answer.
    QueuePair(Qpn, Option<QpSummary>),
    /// Needs no answer.
    Report(Event),
    /// The client's next call stack, numbered from 1. Needs no answer.
    DefineSite(Stack),
    /// Where the program makes the client's next request. Needs no answer.
    Calling(SiteId),
    /// What the client is doing, or `None` once it is busy again. Needs no answer.
    Activity {
        activity: Option<Activity>,
        answers_inspection: bool,
    },
    /// Has every client say what it is doing.
    Inspect,
    /// What they have said. Answered by [`Reply::Activities`].
    Activities,
    /// An rdma_cm command that was promised to succeed. Needs no answer.
    PromisedRdmaCm(FileId, rdma_cm::Request),
}

impl Request {
    pub fn listens(&self) -> bool {
        matches!(self, Self::RdmaCm(_, rdma_cm::Request::Listen { .. }))
    }

    pub fn accepts_connection(&self) -> bool {
        matches!(self, Self::PromisedRdmaCm(_, rdma_cm::Request::Accept { .. }))
    }

    pub fn destroys_cm_id(&self) -> bool {
        use rdma_cm::Request::Destroy;
        matches!(self, Self::RdmaCm(_, Destroy(_)) | Self::PromisedRdmaCm(_, Destroy(_)))
    }

    /// Whether it only changes the fabric's books: it fails for no program, and no peer waits for it.
    pub fn is_bookkeeping(&self) -> bool {
        use rdma_cm::Request::{Acknowledge, CreateReserved};
        matches!(
            self,
            Self::RdmaCm(_, Acknowledge(_))
                | Self::PromisedRdmaCm(_, Acknowledge(_) | CreateReserved { .. })
        )
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// The first of [`QPNS_PER_BLOCK`] numbers.
    Qpns(Qpn),
    /// Why the rule was refused, if it was.
    Fault(Result<(), String>),
    Status(Box<Status>),
    Activities(Vec<ProcessActivity>),
    RdmaCm(rdma_cm::Reply),
    Cm(ib_cm::Reply),
    Ends(Ends),
    Mad(Vec<u8>),
    Umad(umad::Reply),
    Xrc(xrc::Reply),
    /// The client need not check this verb at this call site again, until its [`AdapterFaults`] change.
    Exempt,
}

/// How a device reaches an IP address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ends {
    pub port: PortId,
    pub source: IpAddr,
    pub sgid: Gid,
    pub dgid: Gid,
    pub pkey: PKey,
}

/// What the fabric tells a client unasked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Notice {
    /// One of the node's devices changed.
    Device(Box<Device>),
    /// Replaces the last. Also sent on attaching, unless it is the default.
    Faults(AdapterFaults),
    /// A rule has made the client's shared receive queues fail.
    FailSrqs,
    /// Sent on attaching, if there is a schedule. Keys must stay secret from a real network.
    Schedule {
        chooser: Box<Chooser>,
        has_secret_keys: bool,
    },
    Xrc(xrc::Notice),
    /// Asks for a [`Request::Activity`], and for the queue pairs that have failed.
    Inspect,
}

/// What goes through a device file's pipe, so that reading it mostly takes no request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum FileRecord {
    /// There is more to read, which takes a request. Only further fetches follow until then.
    Fetch,
    Mad(umad::Message),
    CmEvent(Box<rdma_cm::EventRecord>),
}

impl From<umad::UmadRecord> for FileRecord {
    fn from(record: umad::UmadRecord) -> Self {
        match record {
            umad::UmadRecord::Message(message) => Self::Mad(message),
            umad::UmadRecord::Fetch => Self::Fetch,
        }
    }
}

/// What the fabric's driver is to do next.
#[derive(Debug, Clone, PartialEq)]
pub enum Output {
    /// Hand the client a packet that arrived at `port`.
    Deliver {
        client: ClientId,
        port: PortId,
        frame: Frame,
        /// If the frame is a run, the MTU of its packets.
        run: Option<Mtu>,
    },
    /// Send a packet to the real network that `port` stands on, with a wrong ICRC if `corrupt`.
    Network {
        port: PortId,
        frame: Frame,
        corrupt: bool,
    },
    /// Join or leave a multicast group of the real network.
    Membership {
        group: Gid,
        is_member: bool,
    },
    /// Record a packet that left or entered by `port`, with a wrong ICRC if `corrupt`.
    Captured {
        time: Instant,
        port: PortId,
        frame: Frame,
        corrupt: bool,
    },
    /// The same, for packets that went straight to their receiver.
    CapturedExcerpt {
        time: Instant,
        excerpt: super::excerpt::Excerpt,
        corrupt: bool,
    },
    /// The client is to stop sending on this flow, or may go on. Acknowledgements may always be sent.
    Pause {
        client: ClientId,
        flow: FlowId,
        is_paused: bool,
    },
    Notice {
        client: ClientId,
        notice: Notice,
    },
    /// Write the record to the file's pipe, for `reader`.
    Record {
        file: FileId,
        reader: ClientId,
        record: FileRecord,
    },
    /// Take back all that is in the file's pipe.
    ClearPipe(FileId),
    /// The client's [`rdma_cm::Prefetch`]s no longer hold. Any notice to it means that too.
    Outdated(ClientId),
    /// A request waits for the client that has this file to listen.
    /// Call [`super::Fabric::stop_awaiting`] once it sleeps, or has used `grace` of CPU time.
    Awaited {
        file: FileId,
        client: ClientId,
        grace: std::time::Duration,
    },
    /// The node's snapshot changed, and with it what sysfs shows.
    NodeChanged(NodeId),
    /// A rule has cut the node's power. It comes before the kills.
    Crashed(NodeId),
    Event(Record),
    /// A rule has killed the client, or cut its node's power. The fabric has already forgotten the client.
    Kill {
        client: ClientId,
    },
}

/// How packets reach a block of queue pairs, until the fabric's epoch changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Resolution {
    /// Straight to that client, arriving at `port`.
    Direct { client: ClientId, port: PortId },
    /// The same, under the [`super::TapOrders`] of a capture or a rule.
    Tapped { client: ClientId, port: PortId },
    /// Through the fabric. `owner` would get them, if no fault rule stood in the way.
    Relay { owner: Option<ClientId> },
    /// The same, over slow links, and so subject to [`Output::Pause`]. A run may carry so many bytes.
    Paced { owner: Option<ClientId>, longest_run: u32 },
    /// To the real network that the port stands on.
    Network,
}

/// What a refused request returns.
pub type Answer = Result<Reply, Errno>;
