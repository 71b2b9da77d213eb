//! Carries out the commands that a program sends one way, and reserves what they need.
//!
//! A promise can be overtaken by the peer or by a change of a port. The program's call has returned by then, so it
//! counts as having come first, and the program hears of the change from an event.

use softib_core::errno::Errno;
use softib_core::id::FileId;
use softib_core::time::Instant;
use softib_subnet::subnet::Subnet;

use super::ports::EPHEMERAL_PORTS;
use super::{Detail, EventType, NodeCm, Output, Reply, Request, Reservation};

/// Ports are promised while the node has fewer IDs than this. The other half is for commands on their way.
const MOST_IDS_WITH_PORTS: usize = (*EPHEMERAL_PORTS.end() - *EPHEMERAL_PORTS.start()) as usize / 2;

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
