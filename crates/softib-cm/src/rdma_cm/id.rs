//! What is remembered about one rdma_cm ID.

use softib_core::device::PortId;
use softib_core::errno::Errno;
use softib_core::id::FileId;
use softib_subnet::subnet::QueryId;
use softib_transport::QpKind;
use softib_wire::cm::PortSpace;
use softib_wire::mad::Layout;
use softib_wire::mad::sa::ServiceRecord;
use softib_wire::{Gid, PKey, Psn, QKey, ServiceId};

use super::{Address, Detail, EventType, Handle};
use crate::ib_cm::{self, Path, Refusal};

/// The Q_Key of IPoIB's broadcast group, as subnet managers set it up.
const IPOIB_QKEY: QKey = QKey(0x0b1b);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Idle,
    Bound,
    Listening,
    ResolvingService(QueryId),
    ServiceResolved,
    AddressResolved,
    ResolvingRoute(QueryId),
    RouteResolved,
    /// From the first message until a disconnect.
    Connecting,
    Disconnected,
    /// Its device has been unplugged. It can only be destroyed.
    Removed,
}

impl Phase {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Idle => "is not bound",
            Self::Bound => "is bound, with no address resolved",
            Self::Listening => "is listening",
            Self::ResolvingService(_) => "is still looking up a service",
            Self::ServiceResolved => "has found its service, but no route",
            Self::AddressResolved => "has its address resolved, but no route",
            Self::ResolvingRoute(_) => "is still resolving its route",
            Self::RouteResolved => "has its route resolved, and is not connected",
            Self::Connecting => "has already been used to connect",
            Self::Disconnected => "is disconnected",
            Self::Removed => "has lost its device, and can only be destroyed",
        }
    }
}

/// The port that an ID is bound to, and the addresses that it uses there.
#[derive(Debug, Clone, Copy)]
pub(super) struct PortBinding {
    pub port: PortId,
    pub sgid: Gid,
    pub dgid: Gid,
    pub pkey: PKey,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Settings {
    pub type_of_service: Option<u8>,
    pub reuse_address: bool,
    pub own_family_only: Option<bool>,
    pub ack_timeout: Option<u8>,
}

pub(super) struct Id {
    pub handle: Handle,
    pub file: FileId,
    /// An ID made for a request has none, and gets no notifications, until it is accepted.
    pub uid: Option<u64>,
    /// It was made for a request that its program has yet to read.
    pub is_unread: bool,
    pub space: PortSpace,
    pub kind: Option<QpKind>,
    pub phase: Phase,
    pub source: Option<Address>,
    /// Whether its source stands for all of the node's addresses.
    pub takes_any_address: bool,
    pub destination: Option<Address>,
    pub binding: Option<PortBinding>,
    pub paths: Vec<Path>,
    pub services: Vec<ServiceRecord>,
    /// The port number that it holds, within its space.
    pub held: Option<ServiceId>,
    /// The port number whose listener made it.
    pub made_on: Option<ServiceId>,
    pub cm: Option<ib_cm::Handle>,
    /// How many more requests may wait to be read.
    pub backlog: u32,
    pub settings: Settings,
    /// Chosen at once, since a queue pair goes to RTR before its ID accepts.
    pub psn: Psn,
    pub qkey: Option<QKey>,
    pub events_reported: u32,
    /// Whether its program may be relying on a [`super::Prefetch`].
    pub is_prefetched: bool,
    /// The last notification that it did not get, for want of a `uid`.
    pub missed: Option<Box<(EventType, i32, Detail)>>,
    pub memberships: Vec<Handle>,
}

impl Id {
    pub fn new(
        handle: Handle,
        file: FileId,
        space: PortSpace,
        kind: Option<QpKind>,
        psn: Psn,
    ) -> Self {
        Self {
            handle,
            file,
            uid: None,
            is_unread: false,
            space,
            kind,
            phase: Phase::Idle,
            source: None,
            takes_any_address: false,
            destination: None,
            binding: None,
            paths: Vec::new(),
            services: Vec::new(),
            held: None,
            made_on: None,
            cm: None,
            backlog: 0,
            settings: Settings::default(),
            psn,
            qkey: None,
            events_reported: 0,
            is_prefetched: false,
            missed: None,
            memberships: Vec::new(),
        }
    }

    pub fn is_datagram(&self) -> bool {
        self.kind == Some(QpKind::Ud)
    }

    pub fn has_ib_address(&self) -> bool {
        matches!(self.source, Some(Address::Ib(_)))
    }

    /// As with sockets, an IPv6 wildcard takes IPv4 too unless told otherwise.
    pub fn takes_own_family_only(&self) -> bool {
        let is_ipv4 = matches!(self.source, Some(Address::Ip(address)) if address.is_ipv4());
        self.settings.own_family_only.unwrap_or(is_ipv4)
    }

    /// Its Q_Key, which from now on cannot change.
    pub fn fix_qkey(&mut self) -> QKey {
        let default =
            if self.space == PortSpace::IPOIB { IPOIB_QKEY } else { PortSpace::DEFAULT_QKEY };
        *self.qkey.get_or_insert(default)
    }

    pub fn set_reuse_address(&mut self, reuse: bool) -> Result<(), Refusal> {
        if !reuse || self.phase == Phase::Listening {
            self.require(&[Phase::Idle])?;
        }
        self.settings.reuse_address = reuse;
        Ok(())
    }

    pub fn set_own_family_only(&mut self, only: bool) -> Result<(), Refusal> {
        self.require(&[Phase::Idle, Phase::Bound])?;
        self.settings.own_family_only = Some(only);
        Ok(())
    }

    pub fn set_ack_timeout(&mut self, timeout: u8) -> Result<(), Refusal> {
        if !matches!(self.kind, Some(QpKind::Rc | QpKind::XrcSend)) {
            return Err(Refusal::invalid("only RC and XRC senders have an ack timeout"));
        }
        self.settings.ack_timeout = Some(timeout);
        Ok(())
    }

    /// The service records that it has found, in their form on the wire.
    pub fn packed_services(&self) -> Result<Vec<Vec<u8>>, Refusal> {
        if self.services.is_empty() {
            return Err(Refusal::new(Errno::ENODATA, "the ID has not found a service"));
        }
        let pack = |record: &ServiceRecord| {
            let mut bytes = vec![0; ServiceRecord::LEN];
            record.emit(&mut bytes, 0)?;
            Ok(bytes)
        };
        self.services.iter().map(pack).collect()
    }

    pub fn require(&self, phases: &[Phase]) -> Result<(), Refusal> {
        if phases.contains(&self.phase) { Ok(()) } else { Err(self.wrong_phase()) }
    }

    pub fn wrong_phase(&self) -> Refusal {
        Refusal::invalid(format!("the ID {}", self.phase.describe()))
    }

    pub fn binding(&self) -> Result<PortBinding, Refusal> {
        let reason = "the ID has no device: bind it to a port's own address, not a wildcard or loopback one, or resolve an address";
        self.binding.ok_or_else(|| Refusal::invalid(reason))
    }

    pub fn cm(&self) -> Result<ib_cm::Handle, Refusal> {
        self.cm.ok_or_else(|| self.wrong_phase())
    }
}
