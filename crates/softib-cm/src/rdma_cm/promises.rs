//! Commands that a program sends one way: which it may, and what happens when one fails after all.
//!
//! A promise can be overtaken by the peer or by a change of a port. The program's call has returned by then, so it
//! counts as having come first, and the program hears of the change from an event.

use softib_core::errno::Errno;
use softib_core::id::FileId;
use softib_core::time::Instant;
use softib_subnet::subnet::Subnet;

use super::channels::{QueuePlace, Subject};
use super::connect::REP_PRIVATE_DATA;
use super::id::{Id, Phase};
use super::ids::Ids;
use super::managers::Managers;
use super::ports::EPHEMERAL_PORTS;
use super::{
    Detail, EventType, NodeCm, Notification, Output, Prefetch, Promise, Reply, Request,
    Reservation, describe,
};
use crate::ib_cm::State;

/// Ports are promised while the node has fewer IDs than this. The other half is for commands on their way.
const MOST_IDS_WITH_PORTS: usize = (*EPHEMERAL_PORTS.end() - *EPHEMERAL_PORTS.start()) as usize / 2;
/// A place in the backlog may be freed a little late while this many others are free.
const SPARE_BACKLOG: u32 = 64;

/// What goes into the pipe along with a notification.
pub(super) fn prefetch(
    notification: &Notification,
    place: QueuePlace,
    ids: &mut Ids,
    managers: &Managers,
) -> Option<Prefetch> {
    let has_backlog_to_spare = matches!(place.subject, Subject::Id(listener)
        if ids.get(listener).is_some_and(|it| it.backlog >= SPARE_BACKLOG));
    let id = ids.get_mut(notification.id)?;
    let answers = describe::prefetch(id, notification.kind, managers)?;
    let promise = promise(id, notification.kind, place, managers);
    Some(Prefetch { promise, has_backlog_to_spare, ..answers })
}

fn promise(id: &Id, kind: EventType, place: QueuePlace, managers: &Managers) -> Option<Promise> {
    let state = || Some(managers.summary(id.cm?)?.state);
    match (kind, id.phase) {
        (EventType::AddressResolved, Phase::AddressResolved) => Some(Promise::ResolveRoute),
        (EventType::RouteResolved, _) => {
            Some(Promise::Connect { most_private_data: id.room_to_connect(managers)? })
        }
        (EventType::ConnectRequest, Phase::Connecting) => {
            matches!(state()?, State::ReqRcvd | State::MraReqSent)
                .then_some(Promise::Accept { most_private_data: REP_PRIVATE_DATA })
        }
        (EventType::ConnectResponse, Phase::Connecting) => {
            matches!(state()?, State::RepRcvd | State::MraRepSent).then_some(Promise::Establish)
        }
        (EventType::Disconnected, Phase::Disconnected) => {
            let events_reported = id.events_reported.wrapping_add(place.unread_before + 1);
            let is_done = place.is_last && id.memberships.is_empty();
            Some(if is_done { Promise::Destroy { events_reported } } else { Promise::Disconnect })
        }
        _ => None,
    }
}

impl NodeCm {
    /// Carries out a command whose program has taken its success for granted.
    pub fn handle_promised_request(
        &mut self,
        now: Instant,
        file: FileId,
        request: Request,
        subnet: &mut Subnet,
    ) -> Result<Reply, Errno> {
        self.managers.now = now;
        let (function, handle) = (request.function(), request.id());
        let (failure_event, accepted_as) = match request {
            Request::ResolveAddress { .. } => (Some(EventType::AddressError), None),
            Request::Connect(..) => (Some(EventType::Unreachable), None),
            Request::Accept { uid, parameters: Some(_), .. } => (None, Some(uid)),
            // What overtook any other has queued an event of its own.
            _ => (None, None),
        };
        let result = self.serve(file, request, subnet).map_err(|failure| {
            let errno = match failure_event {
                Some(_) => self.report(file, function, failure),
                None => failure.errno(),
            };
            let id = handle.and_then(|handle| self.ids.get_mut(handle));
            if let Some(id) = id.filter(|id| id.file == file) {
                id.uid = id.uid.or(accepted_as);
                let unreachable = accepted_as.map(|_| EventType::Unreachable);
                let own = failure_event.or(unreachable).map(|kind| (kind, -errno.0, Detail::None));
                if let Some((kind, status, detail)) = id.missed.take().map(|it| *it).or(own) {
                    self.channels.notify(id, kind, status, detail);
                }
            }
            errno
        });
        self.drain_outputs(Some(file));
        result
    }

    pub(super) fn reserve(&mut self, file: FileId, count: u8) -> Reservation {
        let handles = self.ids.reserve(file, count.into()).to_vec();
        let has_ports = self.ids.taken() < MOST_IDS_WITH_PORTS;
        self.has_promised_ports |= has_ports;
        Reservation { handles, has_ports }
    }

    /// Takes back the promise of ephemeral ports well before they can run out.
    pub(super) fn check_promised_ports(&mut self) {
        if self.has_promised_ports && self.ids.taken() >= MOST_IDS_WITH_PORTS {
            self.has_promised_ports = false;
            self.outputs.extend(self.ids.reserving_files().map(Output::Outdated));
        }
    }
}
