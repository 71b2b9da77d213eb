//! One node's share of connection management, and what drives it: frames, answers, timers and closed files.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use softib_core::device::{Device, DeviceId, Node, PortId};
use softib_core::errno::Errno;
use softib_core::id::FileId;
use softib_core::route::Frame;
use softib_core::time::Instant;
use softib_subnet::subnet::{self, Answer, QueryId, Subnet};
use softib_wire::ServiceId;

use super::channels::{Channels, Subject};
use super::direct::DirectFiles;
use super::held_requests::HeldRequests;
use super::id::{Id, Phase};
use super::ids::Ids;
use super::incoming::IncomingRequest;
use super::managers::{Managers, User};
use super::multicast::Memberships;
use super::output::Outputs;
use super::ports::Ports;
use super::queries::{self, Queries};
use super::resolver::Resolver;
use super::{Event, Output, indications, promises};
use crate::ib_cm::{self, Indication, Path};

/// Each part has its own state. This type passes things between them: here, and in `commands`.
pub struct NodeCm {
    pub(super) backlog_limit: u32,
    pub(super) is_strict: bool,
    pub(super) has_promised_ports: bool,
    pub(super) managers: Managers,
    pub(super) ids: Ids,
    pub(super) ports: Ports,
    pub(super) resolver: Resolver,
    pub(super) queries: Queries,
    pub(super) memberships: Memberships,
    pub(super) channels: Channels,
    pub(super) held_requests: HeldRequests,
    pub(super) direct: DirectFiles,
    pub(super) outputs: Outputs,
}

impl NodeCm {
    pub fn new(node: Node, seed: u64, backlog_limit: u32, is_strict: bool) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        Self {
            backlog_limit,
            is_strict,
            has_promised_ports: false,
            managers: Managers::new(node.devices, &mut random),
            ids: Ids::new(random.next_u64()),
            ports: Ports::new(random.next_u64()),
            resolver: Resolver::new(node.id),
            queries: Queries::default(),
            memberships: Memberships::default(),
            channels: Channels::default(),
            held_requests: HeldRequests::default(),
            direct: DirectFiles::new(backlog_limit),
            outputs: Outputs::new(),
        }
    }

    pub fn update_device(&mut self, device: Device) {
        self.managers.update_device(device);
    }

    /// Lets the file's pipe hold this many events, if that is more than [`super::EventRecord::MAX_UNREAD`].
    pub fn set_pipe_capacity(&mut self, file: FileId, records: usize) {
        self.channels.set_capacity(file, records);
    }

    /// A request on a file that uses the connection managers directly.
    pub fn handle_cm_request(
        &mut self,
        now: Instant,
        file: FileId,
        request: ib_cm::Request,
        subnet: &mut Subnet,
    ) -> Result<ib_cm::Reply, Errno> {
        self.managers.now = now;
        let result = self.direct.serve(file, request, &mut self.managers, subnet);
        self.drain_outputs(Some(file));
        result
    }

    /// Destroys the file's IDs, so its peers are disconnected and its ports are free.
    pub fn close_file(&mut self, now: Instant, file: FileId, subnet: &mut Subnet) {
        self.managers.now = now;
        while let Some(id) = self.ids.first_of(file) {
            self.destroy(id, subnet);
        }
        self.direct.close(file, &mut self.managers, subnet);
        self.ids.release_reserved(file);
        self.channels.close(file);
        self.drain_outputs(Some(file));
    }

    /// Ends the node as a loss of power would: its peers are told nothing.
    pub fn crash(mut self, now: Instant, subnet: &mut Subnet) {
        self.direct.groups.leave(now, .., subnet);
        self.memberships.leave_all(now, subnet);
    }

    /// Takes a packet that arrived at `port`, for queue pair 1, in the CM's class.
    pub fn handle_frame(&mut self, now: Instant, port: PortId, frame: &Frame) {
        self.managers.now = now;
        let binder = |port| binder(port, &self.ports, &self.ids);
        if !self.held_requests.hold(now, port, frame, binder, &mut self.outputs) {
            self.managers.handle_frame(port, frame);
            self.drain_outputs(None);
        }
    }

    pub fn handle_answer(
        &mut self,
        now: Instant,
        query: QueryId,
        answer: Answer,
        subnet: &mut Subnet,
    ) {
        self.managers.now = now;
        let Self { managers, ids, channels, outputs, .. } = self;
        match (answer, self.queries.finish(query, ids)) {
            (Answer::Path(path), Some(id)) => {
                outdate(id, outputs);
                queries::finish_route(id, path.map(path_of), managers, channels);
            }
            (Answer::Path(path), None) => self.direct.finish_path(query, path.map(path_of)),
            (Answer::Services(records), Some(id)) => {
                outdate(id, outputs);
                queries::finish_service(id, records, channels);
            }
            (Answer::Services(_), None) => {}
            (Answer::Joined(group), _) => {
                self.direct.finish_join(query, group, managers, subnet);
                let told = self.memberships.finish_join(query, group, managers, subnet);
                if let Some((member, notification)) = told {
                    channels.push(
                        ids[member].file,
                        Subject::Membership(notification.id),
                        notification,
                    );
                }
            }
        }
        self.flush_pipes();
    }

    /// Answers [`Output::Awaited`]: the requests that wait for this file to listen go on.
    pub fn stop_awaiting(&mut self, now: Instant, file: FileId) {
        self.managers.now = now;
        self.held_requests.stop_awaiting(now, file);
        self.drain_outputs(None);
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        self.managers.now = now;
        self.managers.handle_timeout();
        self.drain_outputs(None);
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.managers.poll_timeout().into_iter().chain(self.held_requests.poll_timeout()).min()
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// Hands on all that the managers have put out. `file` made the call that caused it.
    pub(super) fn drain_outputs(&mut self, mut file: Option<FileId>) {
        self.release_held_requests();
        while let Some((device, indication)) = self.managers.poll_indication() {
            let told = self.indicate(device, indication);
            // Events are put down to the file that was told, if only one was.
            self.managers.drain(told.or(file), &mut self.outputs);
            file = file.filter(|_| told.is_none());
        }
        self.managers.drain(file, &mut self.outputs);
        self.flush_pipes();
    }

    fn flush_pipes(&mut self) {
        self.check_promised_ports();
        self.channels.flush(&mut self.outputs, |notification, place| {
            promises::prefetch(notification, place, &mut self.ids, &self.managers)
        });
        self.direct.flush(&mut self.outputs);
    }

    fn release_held_requests(&mut self) {
        let binder = |port| binder(port, &self.ports, &self.ids);
        while let Some(request) = self.held_requests.release(self.managers.now, binder) {
            self.managers.handle_frame(request.port, &request.frame);
        }
    }

    /// Tells the user of a manager's ID, and returns that user's file.
    fn indicate(&mut self, device: DeviceId, indication: Indication) -> Option<FileId> {
        let known_as = indication.kind.listener().unwrap_or(indication.id);
        let Self { managers, ids, channels, outputs, .. } = self;
        match *managers.users.get(&ib_cm::Handle { device, id: known_as })? {
            User::Id(handle) => {
                let id = &mut ids[handle];
                outdate(id, outputs);
                indications::indicate(id, indication.kind, managers, channels, outputs);
                Some(id.file)
            }
            User::File(file) => {
                self.direct.indicate(file, device, indication, managers);
                Some(file)
            }
            User::Port => self.take_request(IncomingRequest::of(device, indication)?),
        }
    }

    /// Gives a new request to its listener, and returns that listener's file.
    fn take_request(&mut self, request: IncomingRequest) -> Option<FileId> {
        let listener = match request.choose_listener(&self.ports, &self.ids) {
            Ok(listener) => listener,
            Err(event) => {
                self.outputs.push_back(Output::Event(None, event));
                self.managers.destroy(request.cm);
                return None;
            }
        };
        let Id { handle, file, backlog, source, .. } = *listener;
        if backlog == 0 {
            let (listener, peer, limit) = (source?, request.peer(), self.backlog_limit);
            let event = Event::BacklogFull { listener, peer, limit };
            self.outputs.push_back(Output::Event(Some(file), event));
            self.managers.discard(request.cm);
        } else {
            self.held_requests.connection_opened(request.service_id);
            let notification = request.admit(handle, &mut self.ids, &mut self.managers);
            self.resolver.learn(self.ids[notification.id].destination?);
            self.channels.push(file, Subject::Id(handle), notification);
        }
        Some(file)
    }
}

/// Due when an ID changes, unless its program knows of the change and has read all its prefetches.
pub(super) fn outdate(id: &mut Id, outputs: &mut Outputs) {
    if std::mem::take(&mut id.is_prefetched) {
        outputs.push_back(Output::Outdated(id.file));
    }
}

/// The file of an ID that has only bound `port`, if nobody listens there.
fn binder(port: ServiceId, ports: &Ports, ids: &Ids) -> Option<FileId> {
    let bound = ports.holder_in(Phase::Bound, port, ids)?;
    ports.holder_in(Phase::Listening, port, ids).is_none().then_some(bound.file)
}

fn path_of(found: subnet::Path) -> Path {
    let subnet::Path { route, pkey, mtu, rate, packet_life } = found;
    Path { mtu, rate, packet_life, ..Path::along(&route, pkey) }
}
