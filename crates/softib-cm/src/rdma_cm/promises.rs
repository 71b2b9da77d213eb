//! Which command an event lets its program send one way.

use super::channels::{QueuePlace, Subject};
use super::connect::REP_PRIVATE_DATA;
use super::id::{Id, Phase};
use super::ids::Ids;
use super::managers::Managers;
use super::{EventType, Notification, Prefetch, Promise, describe};
use crate::ib_cm::State;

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
