//! The server's part in serving stopped processes: carries things between [`Takeovers`](crate::takeovers) and the rest.

use std::io;
use std::os::fd::OwnedFd;

use softib_core::id::ClientId;
use softib_ipc::packet_ring::Routes;
use softib_ipc::protocol::{Notice, Peer, exactly};

use crate::takeovers::Verdict;
use crate::{Observer, Server};

impl<O: Observer> Server<O> {
    fn judge(&mut self, sender: Peer, client: ClientId) -> Option<Verdict> {
        let adapter = self.adapters.get(client)?;
        // Of a process that we cannot see, we cannot tell that it is stopped.
        let process = self.sessions.get(adapter.session)?.in_proc?;
        Some(self.takeovers.judge((client, process), sender, adapter, &self.fabric))
    }

    /// `sender`'s ring to `client` has stalled.
    pub(crate) fn handle_stall(&mut self, sender: ClientId, client: ClientId) {
        let notice = match self.judge(Peer::Adapter(sender), client) {
            Some(Verdict::GiveUp) => Notice::Unserved(client),
            Some(Verdict::Move) => Notice::MoveRing(client),
            Some(Verdict::Wait) | None => return,
        };
        self.adapters.post(sender, &notice, Vec::new(), &self.poller);
    }

    pub(crate) fn move_ring(
        &mut self,
        (sender, client): (ClientId, ClientId),
        routes: Routes,
        descriptors: Vec<OwnedFd>,
    ) {
        let moved = exactly(descriptors).and_then(|[file]| {
            self.take_moved_ring((Peer::Adapter(sender), client), (file, routes))
        });
        if let Err(error) = moved {
            self.report_trouble("take over a stopped program's ring", &error);
            self.adapters.post(sender, &Notice::Declined(client), Vec::new(), &self.poller);
        }
    }

    fn take_moved_ring(
        &mut self,
        ends: (Peer, ClientId),
        ring: (OwnedFd, Routes),
    ) -> io::Result<()> {
        self.takeovers.move_ring(self.clock.now(), ends, ring, &mut self.adapters, &self.poller)?;
        // Its answer to the interrupted record must not wait for a turn that a hand-back could take away.
        self.step_stand_in(ends.1);
        self.adapters.wake_receivers();
        Ok(())
    }

    /// Does for the relay's rings what an adapter does for its own.
    fn check_relays(&mut self) {
        for client in self.adapters.stalled_relays() {
            let verdict = self.judge(Peer::Fabric, client);
            let Some(adapter) = self.adapters.get_mut(client) else { continue };
            match (verdict, &mut adapter.relay.sender) {
                (Some(Verdict::GiveUp), Some(ring)) => ring.stall.give_up(&ring.producer),
                (Some(Verdict::Move), Some(ring)) => {
                    // Without a copy, the old ring stays in use.
                    if let Ok(copy) = ring.move_to_copy()
                        && let Err(error) = self.take_moved_ring((Peer::Fabric, client), copy)
                    {
                        self.report_trouble("take over a stopped program's ring", &error);
                        self.adapters.decline(client, Peer::Fabric, &self.poller);
                    }
                }
                _ => {}
            }
        }
    }

    /// Gives each stand-in a turn, and says whether anything moved.
    pub(crate) fn serve_stopped(&mut self) -> bool {
        self.check_relays();
        let mut moved = false;
        for client in self.takeovers.clients() {
            moved |= !self.adapters.is_held_back(client) && self.step_stand_in(client);
        }
        moved
    }

    fn step_stand_in(&mut self, client: ClientId) -> bool {
        let routine_events = self.wants_routine_events();
        let Some(adapter) = self.adapters.get(client) else { return false };
        let moved = self.takeovers.step(
            &self.clock,
            (client, adapter),
            routine_events,
            (&mut self.fabric, &mut self.taps),
        );
        self.dispatch_packets_of(client);
        self.takeovers.publish_progress(client);
        moved
    }
}
