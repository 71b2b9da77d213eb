//! Carries out the commands of the rdma_cm file.

use std::net::Ipv4Addr;

use softib_core::device::DeviceId;
use softib_core::errno::Errno;
use softib_core::id::FileId;
use softib_core::time::Instant;
use softib_subnet::subnet::Subnet;
use softib_transport::QpKind;
use softib_wire::cm::PortSpace;

use super::channels::Subject;
use super::id::Phase;
use super::node::outdate;
use super::resolver::Outcome;
use super::{
    Address, Detail, Event, EventType, Handle, NodeCm, Notification, Output, Reply, Request,
    Setting, connect, describe, queries,
};
use crate::ib_cm::{Call, Refusal};

/// Why a command fails.
pub(super) enum Failure {
    Refused(Refusal),
    /// An event of its own has named the cause.
    Reported(Errno),
}

impl Failure {
    pub fn errno(&self) -> Errno {
        match *self {
            Self::Refused(Refusal { errno, .. }) | Self::Reported(errno) => errno,
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl NodeCm {
    pub fn handle_request(
        &mut self,
        now: Instant,
        file: FileId,
        request: Request,
        subnet: &mut Subnet,
    ) -> Result<Reply, Errno> {
        self.managers.now = now;
        match request {
            Request::Destroy(_) => self.channels.refill_fewer(file),
            Request::Refill => self.channels.refill_more(file),
            _ => {}
        }
        let function = request.function();
        let result = self.serve(file, request, subnet);
        let result = result.map_err(|failure| self.report(file, function, failure));
        self.drain_outputs(Some(file));
        result
    }

    /// Says why a call of `function` fails, and returns its `errno`.
    pub(super) fn report(&mut self, file: FileId, function: &str, failure: Failure) -> Errno {
        let errno = failure.errno();
        if let Failure::Refused(Refusal { reason, .. }) = failure {
            let event = Event::Refused { function: function.into(), errno, reason };
            self.outputs.push_back(Output::Event(Some(file), event));
        }
        errno
    }

    /// Checks that the request's ID is the caller's, and ends the prefetch that it makes wrong.
    fn prepare(&mut self, file: FileId, request: &Request) -> Result<(), Refusal> {
        let Some(handle) = request.id() else { return Ok(()) };
        let id = self.ids.get_mut(handle).filter(|id| !id.is_unread);
        let id = id.ok_or_else(|| Refusal::new(Errno::ENOENT, "there is no such ID"))?;
        let owner = if let Request::Migrate { from, .. } = *request { from } else { file };
        if id.file != owner {
            return Err(Refusal::invalid("the ID is another channel's"));
        }
        if id.phase == Phase::Removed && !matches!(request, Request::Destroy(_)) {
            return Err(Refusal { errno: Errno::ENXIO, ..id.wrong_phase() });
        }
        if id.phase == Phase::Disconnected {
            match request {
                // A promised destroy outlasts a disconnect, but not another event.
                Request::Disconnect(_) => return Ok(()),
                Request::WriteEvent { .. } => outdate(id, &mut self.outputs),
                _ => {}
            }
        }
        if request.changed_id().is_some() {
            // The caller drops what it has cached, but not what is in the pipe or in another process.
            if owner != file || self.channels.is_in_pipe(file, Subject::Id(handle)) {
                outdate(id, &mut self.outputs);
            }
            id.is_prefetched = false;
        }
        Ok(())
    }

    pub(super) fn serve(
        &mut self,
        file: FileId,
        request: Request,
        subnet: &mut Subnet,
    ) -> Result<Reply, Failure> {
        self.prepare(file, &request)?;
        let Self { managers, ids, channels, .. } = self;
        match request {
            Request::Create { uid, space, kind } => {
                let id = ids.create(file, space, kind_in(space, kind)?);
                id.uid = Some(uid);
                return Ok(Reply::Handle(id.handle));
            }
            Request::Reserve(count) => return Ok(Reply::Reserved(self.reserve(file, count))),
            Request::CreateReserved { id, uid, space, kind } => {
                let id = ids.create_reserved(id, file, space, kind_in(space, kind)?);
                let id = id.ok_or_else(|| Refusal::invalid("the handle is not reserved"))?;
                id.uid = Some(uid);
                return Ok(Reply::Handle(id.handle));
            }
            Request::Destroy(id) => return Ok(Reply::EventsReported(self.destroy(id, subnet))),
            Request::Migrate { id, .. } => {
                return Ok(Reply::EventsReported(self.migrate(id, file)));
            }
            Request::Query(id) => {
                return Ok(Reply::Description(Box::new(describe::description(&ids[id], managers))));
            }
            Request::QpAttributes(id, state) => {
                let attributes = describe::qp_attributes(&mut ids[id], state, managers)?;
                return Ok(Reply::QpAttributes(Box::new(attributes)));
            }
            Request::QueryServices(id) => return Ok(Reply::Services(ids[id].packed_services()?)),
            Request::Join { id, uid, group, send_only } => {
                let id = &mut ids[id];
                let membership =
                    self.memberships.join(id, uid, group, send_only, managers, subnet)?;
                return Ok(Reply::Handle(membership));
            }
            Request::Leave(membership) => {
                self.memberships.check(membership, file, ids)?;
                return Ok(Reply::EventsReported(self.leave(membership, subnet)));
            }
            Request::Acknowledge(serial) => self.acknowledge(file, serial),
            Request::Refill => {}
            Request::WriteEvent { id, is_internal, status, argument } => {
                if ids[id].uid.is_none() {
                    return Err(Refusal::invalid("an ID has no events until it is accepted").into());
                }
                let kind = if is_internal { EventType::Internal } else { EventType::User };
                channels.notify(&ids[id], kind, status, Detail::Argument(argument));
            }
            Request::Bind { id, address, is_privileged } => {
                self.bind(id, address, is_privileged, subnet)?
            }
            Request::Listen { id, backlog } => self.listen(id, backlog, subnet)?,
            Request::ResolveAddress { id, source, destination, timeout_ms, is_privileged } => {
                if ids[id].phase == Phase::Idle {
                    // The choice of a port number depends on it.
                    ids[id].destination = Some(destination);
                    let bound = self.bind(
                        id,
                        source.unwrap_or(destination.source_for()),
                        is_privileged,
                        subnet,
                    );
                    self.ids[id].destination = None;
                    bound?;
                }
                let Self { managers, ids, channels, outputs, .. } = self;
                let may_wait = timeout_ms != 0;
                let id = &mut ids[id];
                match self.resolver.resolve(id, destination, may_wait, managers, subnet, outputs)? {
                    Outcome::Resolved => {
                        channels.notify(id, EventType::AddressResolved, 0, Detail::None)
                    }
                    Outcome::Unanswered(errno) => {
                        channels.notify(id, EventType::AddressError, -errno.0, Detail::None)
                    }
                    Outcome::NoRoute(errno) => return Err(Failure::Reported(errno)),
                }
            }
            Request::ResolveRoute(id) => {
                self.queries.resolve_route(&mut ids[id], managers, subnet)?
            }
            Request::ResolveService(id, service) => {
                self.queries.resolve_service(&mut ids[id], &service, managers, subnet)?;
            }
            Request::Set(id, Setting::Path(path)) => {
                ids[id].require(&[Phase::AddressResolved])?;
                queries::take_path(&mut ids[id], path, channels);
            }
            Request::Set(id, Setting::TypeOfService(value)) => {
                ids[id].settings.type_of_service = Some(value);
            }
            Request::Set(id, Setting::ReuseAddress(reuse)) => ids[id].set_reuse_address(reuse)?,
            Request::Set(id, Setting::OwnFamilyOnly(only)) => ids[id].set_own_family_only(only)?,
            Request::Set(id, Setting::AckTimeout(timeout)) => ids[id].set_ack_timeout(timeout)?,
            Request::Connect(id, parameters) => {
                connect::connect(&mut ids[id], parameters, managers)?
            }
            Request::Accept { id, uid, parameters } => {
                connect::accept(&mut ids[id], uid, parameters, managers)?;
            }
            Request::Reject { id, reason, private_data } => {
                connect::reject(&ids[id], reason, private_data, managers)?;
            }
            Request::Disconnect(id) => connect::disconnect(&ids[id], managers)?,
            Request::NotifyEstablished(id) => {
                managers.call(ids[id].cm()?, Call::NotifyEstablished)?
            }
            Request::NotifyMigrated(id) => managers.call(ids[id].cm()?, Call::NotifyMigrated)?,
        }
        Ok(Reply::Done)
    }

    fn bind(
        &mut self,
        handle: Handle,
        address: Address,
        is_privileged: bool,
        subnet: &Subnet,
    ) -> Result<(), Refusal> {
        let id = &mut self.ids[handle];
        id.require(&[Phase::Idle])?;
        let binding = self.resolver.find_own(address, id.space, &self.managers, subnet)?;
        id.takes_any_address = binding.is_none();
        self.ports.acquire(handle, address, is_privileged, &mut self.ids)?;
        let id = &mut self.ids[handle];
        (id.binding, id.phase) = (binding, Phase::Bound);
        Ok(())
    }

    fn listen(&mut self, handle: Handle, backlog: u32, subnet: &Subnet) -> Result<(), Refusal> {
        if self.ids[handle].phase == Phase::Idle {
            self.bind(handle, Address::Ip((Ipv4Addr::UNSPECIFIED, 0).into()), false, subnet)?;
        }
        let port = self.ports.listen(&self.ids[handle], &self.ids, &mut self.managers)?;
        let id = &mut self.ids[handle];
        if self.held_requests.listener_opened(self.managers.now, port) && self.is_strict {
            let event = Event::ListenedLate { service_id: port };
            self.outputs.push_back(Output::Event(Some(id.file), event));
        }
        (id.phase, id.settings.reuse_address) = (Phase::Listening, false);
        id.backlog =
            if backlog == 0 { self.backlog_limit } else { backlog.min(self.backlog_limit) };
        Ok(())
    }

    /// Counts a notification as handed out. Reading a request frees its place in the backlog.
    fn acknowledge(&mut self, file: FileId, serial: u64) {
        match self.channels.acknowledge(file, serial) {
            Some((Subject::Membership(handle), _)) => self.memberships.count_event(handle),
            Some((Subject::Id(handle), notification)) => {
                let id = &mut self.ids[handle];
                id.events_reported = id.events_reported.wrapping_add(1);
                if let Some(new) = new_id(&notification) {
                    id.backlog += 1;
                    self.ids[new].is_unread = false;
                }
            }
            None => {}
        }
    }

    /// Ends the IDs that are bound to an unplugged device. Their peers are told nothing, since its link has gone too.
    pub fn remove_device(&mut self, now: Instant, device: DeviceId) {
        self.managers.now = now;
        let bound =
            self.ids.iter().filter(|id| id.binding.is_some_and(|it| it.port.device == device));
        for handle in bound.map(|id| id.handle).collect::<Vec<_>>() {
            self.release_port(handle);
            let id = &mut self.ids[handle];
            outdate(id, &mut self.outputs);
            (id.phase, id.binding) = (Phase::Removed, None);
            if let Some(cm) = id.cm.take() {
                self.managers.discard(cm);
                self.managers.users.remove(&cm);
            }
            self.channels.notify(id, EventType::DeviceRemoval, 0, Detail::None);
        }
        self.drain_outputs(None);
    }

    fn release_port(&mut self, handle: Handle) {
        self.ports.release(&self.ids[handle], &mut self.managers);
        let id = &mut self.ids[handle];
        let (phase, file, held, made_on) = (id.phase, id.file, id.held.take(), id.made_on.take());
        if let (Phase::Listening, Some(port)) = (phase, held)
            && self.ports.holder_in(Phase::Listening, port, &self.ids).is_none()
        {
            self.held_requests.last_listener_closed(port, file);
        }
        if let Some(port) = made_on {
            self.held_requests.connection_closed(port);
        }
    }

    /// Returns how many of its notifications were handed out.
    pub(super) fn destroy(&mut self, handle: Handle, subnet: &mut Subnet) -> u32 {
        if self.ids.get(handle).is_none() {
            return 0;
        }
        while let Some(&membership) = self.ids[handle].memberships.last() {
            self.leave(membership, subnet);
        }
        self.release_port(handle);
        let Some(id) = self.ids.remove(handle) else { return 0 };
        if let Some(cm) = id.cm {
            self.managers.destroy(cm);
        }
        for unread in self.channels.withdraw(id.file, Subject::Id(handle)) {
            if let Some(new) = new_id(&unread) {
                self.destroy(new, subnet);
            }
        }
        id.events_reported
    }

    /// Returns how many of its notifications were handed out.
    fn leave(&mut self, membership: Handle, subnet: &mut Subnet) -> u32 {
        let left = self.memberships.leave(self.managers.now, membership, subnet);
        let Some((member, events_reported)) = left else { return 0 };
        let id = &mut self.ids[member];
        id.memberships.retain(|&other| other != membership);
        self.channels.withdraw(id.file, Subject::Membership(membership));
        events_reported
    }

    /// Returns how many of its notifications were handed out.
    fn migrate(&mut self, handle: Handle, to: FileId) -> u32 {
        let from = self.ids.move_to(handle, to);
        let memberships = self.ids[handle].memberships.clone().into_iter().map(Subject::Membership);
        for subject in [Subject::Id(handle)].into_iter().chain(memberships) {
            for unread in self.channels.withdraw(from, subject) {
                if let Some(new) = new_id(&unread) {
                    self.ids.move_to(new, to);
                }
                self.channels.push(to, subject, unread);
            }
        }
        self.ids[handle].events_reported
    }
}

/// The ID that a request brings. Until the request is read, nothing else names it.
fn new_id(notification: &Notification) -> Option<Handle> {
    (notification.kind == EventType::ConnectRequest).then_some(notification.id)
}

pub fn is_port_space(space: PortSpace) -> bool {
    kind_in(space, None).is_ok()
}

/// Only the IB port space lets the program choose.
fn kind_in(space: PortSpace, asked: Option<QpKind>) -> Result<Option<QpKind>, Refusal> {
    match space {
        PortSpace::TCP => Ok(Some(QpKind::Rc)),
        PortSpace::UDP | PortSpace::IPOIB => Ok(Some(QpKind::Ud)),
        PortSpace::IB => Ok(asked),
        _ => Err(Refusal::invalid(format!("{space} is not a port space"))),
    }
}
