//! Listeners, for connection requests and for lookups.

use std::collections::VecDeque;

use softib_proto::cm::{self, Call, IndicationKind};
use softib_proto::device::{DeviceId, PortId};
use softib_proto::errno::Errno;
use softib_wire::ServiceId;
use softib_wire::cm::SidrStatus;

use super::lookups::Lookup;
use super::sessions::{Phase, Session};
use super::{Id, Process};
use crate::Result;

/// What a listener takes. It refuses all else.
#[derive(Clone)]
pub enum Purpose {
    Connections,
    Lookups,
    /// Lookups, which it answers itself if they come by this port.
    Socket {
        port: u8,
        answer: cm::Service,
    },
}

pub(super) struct Listening {
    handle: cm::Handle,
    purpose: Purpose,
    backlog: usize,
    requests: VecDeque<Waiting<cm::Incoming>>,
    lookups: VecDeque<Waiting<Asked>>,
}

/// What the user has not yet taken, and the entry that answers it.
pub struct Waiting<T> {
    pub id: Id,
    pub request: Box<T>,
}

/// A peer's lookup.
#[derive(Debug)]
pub struct Asked {
    pub service_id: ServiceId,
    pub port: PortId,
    pub path: cm::Path,
    pub private_data: Vec<u8>,
}

impl Process {
    /// Returns the service ID, which the manager may have chosen.
    pub fn listen(
        &mut self,
        id: Id,
        device: DeviceId,
        listen: cm::Listen,
        purpose: Purpose,
    ) -> Result<ServiceId> {
        let (handle, backlog) = (self.create_handle(id, device)?, listen.backlog as usize);
        if let Err(error) = self.call(handle, Call::Listen(listen)) {
            self.destroy_handle(handle);
            return Err(if error.errno() == Errno::EBUSY {
                Errno::EADDRINUSE.into()
            } else {
                error
            });
        }
        let (requests, lookups) = Default::default();
        self.listeners.insert(id, Listening { handle, purpose, backlog, requests, lookups });
        Ok(self.describe(handle)?.service_id)
    }

    pub(super) fn remove_listener(&mut self, id: Id) {
        if let Some(listening) = self.listeners.remove(&id) {
            self.destroy_handle(listening.handle);
            listening.requests.into_iter().for_each(|waiting| self.remove(waiting.id));
            listening.lookups.into_iter().for_each(|waiting| self.remove(waiting.id));
        }
    }

    /// Takes the new ID `handle` that a listener has made. Destroying it refuses the requester.
    pub(super) fn admit(&mut self, listener: cm::Handle, handle: cm::Handle, kind: IndicationKind) {
        let id = self.next_id();
        let owner = self.owners.get(&listener).copied();
        let Some((owner, listening)) =
            owner.zip(owner.and_then(|owner| self.listeners.get_mut(&owner)))
        else {
            return self.destroy_handle(handle);
        };
        match (kind, listening.purpose.clone()) {
            (IndicationKind::Request(request), Purpose::Connections) => {
                listening.requests.push_back(Waiting { id, request });
                self.sessions.insert(id, Session::new(handle, Phase::Requested));
                self.owners.insert(handle, id);
                self.forget_stale_requests(owner);
            }
            (
                IndicationKind::Lookup { service_id, port, path, private_data, .. },
                Purpose::Lookups,
            ) => {
                let port = PortId { device: handle.device, number: port };
                let request = Box::new(Asked { service_id, port, path, private_data });
                listening.lookups.push_back(Waiting { id, request });
                self.lookups.insert(id, Lookup::Asked(handle));
            }
            (IndicationKind::Lookup { port: asked, .. }, Purpose::Socket { port, mut answer }) => {
                if asked != port {
                    answer.status = SidrStatus::NO_QP;
                }
                // If this is lost, the asker asks again.
                let _ = self.call(handle, Call::AnswerLookup(answer));
                return self.destroy_handle(handle);
            }
            _ => return self.destroy_handle(handle),
        }
        self.waiters.wake(owner);
    }

    /// Requests whose senders gave up no longer count against the manager's backlog, so only this bounds them.
    fn forget_stale_requests(&mut self, id: Id) {
        let Some(listening) = self.listeners.get_mut(&id) else { return };
        if listening.requests.len() > 2 * listening.backlog {
            let is_live =
                |waiting: &Waiting<_>| self.sessions[&waiting.id].phase == Phase::Requested;
            let (live, stale): (_, VecDeque<_>) = listening.requests.drain(..).partition(is_live);
            listening.requests = live;
            stale.into_iter().for_each(|waiting| self.remove(waiting.id));
        }
    }

    /// The next request whose sender is not known to have given up.
    pub fn take_request(&mut self, id: Id) -> Option<Result<Waiting<cm::Incoming>>> {
        loop {
            let waiting = self.listeners.get_mut(&id)?.requests.pop_front()?;
            if self.phase(waiting.id) == Phase::Requested {
                return Some(Ok(waiting));
            }
            self.remove(waiting.id);
        }
    }

    pub fn take_lookup(&mut self, id: Id) -> Option<Result<Waiting<Asked>>> {
        self.listeners.get_mut(&id)?.lookups.pop_front().map(Ok)
    }
}
