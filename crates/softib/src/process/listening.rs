//! Listeners, for connection requests and for lookups of a datagram socket.

use std::collections::VecDeque;

use softib_proto::cm::{self, Call, IndicationKind};
use softib_proto::device::DeviceId;
use softib_proto::errno::Errno;
use softib_wire::ServiceId;
use softib_wire::cm::SidrStatus;

use super::sessions::{Phase, Session};
use super::{Id, Process};
use crate::Result;

pub(super) struct Listening {
    handle: cm::Handle,
    waiting: VecDeque<Waiting>,
    /// For a datagram socket: its port, and the answer to lookups that come by it.
    answer: Option<(u8, cm::Service)>,
}

/// A request that the user has not yet taken.
pub struct Waiting {
    pub session: Id,
    pub request: Box<cm::Incoming>,
}

impl Process {
    /// Returns the service ID, which the manager may have chosen.
    pub fn listen(
        &mut self,
        id: Id,
        device: DeviceId,
        listen: cm::Listen,
        answer: Option<(u8, cm::Service)>,
    ) -> Result<ServiceId> {
        let handle = self.create_handle(id, device)?;
        if let Err(error) = self.call(handle, Call::Listen(listen)) {
            self.destroy_handle(handle);
            return Err(if error.errno() == Errno::EBUSY {
                Errno::EADDRINUSE.into()
            } else {
                error
            });
        }
        self.listeners.insert(id, Listening { handle, waiting: VecDeque::new(), answer });
        Ok(self.describe(handle)?.service_id)
    }

    pub(super) fn remove_listener(&mut self, id: Id) {
        if let Some(listening) = self.listeners.remove(&id) {
            self.destroy_handle(listening.handle);
            listening.waiting.into_iter().for_each(|waiting| self.remove(waiting.session));
        }
    }

    /// Takes the new ID `handle` that a listener has made. Destroying it refuses the requester.
    pub(super) fn admit(&mut self, listener: cm::Handle, handle: cm::Handle, kind: IndicationKind) {
        let session = self.next_id();
        let owner = self.owners.get(&listener).copied();
        let Some((owner, listening)) =
            owner.zip(owner.and_then(|owner| self.listeners.get_mut(&owner)))
        else {
            return self.destroy_handle(handle);
        };
        match (kind, listening.answer.clone()) {
            (IndicationKind::Request(request), None) => {
                // Requests whose senders gave up no longer count against the manager's backlog, so they must go here too.
                let is_live =
                    |waiting: &Waiting| self.sessions[&waiting.session].phase == Phase::Requested;
                let live =
                    listening.waiting.iter().position(is_live).unwrap_or(listening.waiting.len());
                let stale: Vec<_> = listening.waiting.drain(..live).collect();
                listening.waiting.push_back(Waiting { session, request });
                self.sessions.insert(session, Session::new(handle, Phase::Requested));
                self.owners.insert(handle, session);
                stale.into_iter().for_each(|waiting| self.remove(waiting.session));
                self.waiters.wake(owner);
            }
            (IndicationKind::Lookup { port, .. }, Some((own_port, mut service))) => {
                if port != own_port {
                    service.status = SidrStatus::NO_QP;
                }
                // If this is lost, the asker asks again.
                let _ = self.call(handle, Call::AnswerLookup(service));
                self.destroy_handle(handle);
            }
            _ => self.destroy_handle(handle),
        }
    }

    pub fn take_waiting(&mut self, id: Id) -> Option<Result<Waiting>> {
        self.listeners.get_mut(&id)?.waiting.pop_front().map(Ok)
    }
}
