//! Takes over from adapters whose processes are stopped, and hands back when they run again.
//!
//! docs/architecture.md has the protocol.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::process::Pid;
use softib_core::id::ClientId;
use softib_core::time::Instant as FabricTime;
use softib_fabric::fabric::{Fabric, Request};
use softib_ipc::clock::Clock;
use softib_ipc::packet_ring::{Routes, RxRing};
use softib_ipc::protocol::{HandBack, Notice, Peer};
use softib_os::hold::is_stopped;
use softib_transport::Position;

use crate::adapters::{Adapters, Attached};
use crate::poller::Poller;
use crate::stand_in::{StandIn, read_replica};
use crate::taps::Taps;

/// Senders ring the stopped process's doorbell and not ours, so we look at their rings: more often the busier they are.
const SHORTEST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// What a sender should do about a ring that has stalled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Wait,
    /// Its receiver is stopped, and nobody takes its place.
    GiveUp,
    /// Give the stand-in a copy.
    Move,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The process has yet to be seen stopped behind the fence.
    Fenced,
    Serving,
    /// The stand-in is kept until the adapter has caught up, since it may be stopped again before that.
    HandedBack,
}

#[derive(Debug)]
struct Takeover {
    epoch: u64,
    stage: Stage,
    /// The last epoch in which the stand-in served. It is ahead of any log from before that.
    last_served: u64,
    stand_in: Option<StandIn>,
}

impl Takeover {
    fn serving(&mut self) -> Option<&mut StandIn> {
        self.stand_in.as_mut().filter(|_| self.stage == Stage::Serving)
    }

    fn start_serving(&mut self, process: Pid, adapter: &Attached, fabric: &Fabric) {
        let (words, devices) =
            (adapter.takeover_words(), fabric.subnet().node(adapter.node).devices);
        let Some(replica) = read_replica(process, devices, words) else { return };
        if self.stand_in.is_none() || replica.epoch() >= self.last_served {
            let doorbell = adapter.open_doorbell().ok();
            self.stand_in = doorbell.map(|doorbell| StandIn::new(process, doorbell, replica));
        }
        if let Some(stand_in) = &mut self.stand_in {
            stand_in.inspect(words);
            (self.stage, self.last_served) = (Stage::Serving, self.epoch);
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Takeovers {
    all: BTreeMap<ClientId, Takeover>,
    last_busy: Option<Instant>,
}

impl Takeovers {
    /// Takes over from `client` if its process is stopped, and judges the ring from `sender` to it.
    pub fn judge(
        &mut self,
        (client, process): (ClientId, Pid),
        sender: Peer,
        adapter: &Attached,
        fabric: &Fabric,
    ) -> Verdict {
        let stage = self.all.get(&client).map(|takeover| takeover.stage);
        if stage != Some(Stage::Serving) && !is_stopped(process) {
            return Verdict::Wait;
        }
        let takeover = self.all.entry(client).or_insert(Takeover {
            epoch: 0,
            stage: Stage::HandedBack,
            last_served: 0,
            stand_in: None,
        });
        if takeover.stage == Stage::HandedBack {
            (takeover.epoch, takeover.stage) = (adapter.fence(), Stage::Fenced);
            if !is_stopped(process) {
                return Verdict::Wait;
            }
        }
        if takeover.stage == Stage::Fenced {
            takeover.start_serving(process, adapter, fabric);
        }
        self.last_busy = Some(Instant::now());
        match takeover.serving().filter(|stand_in| stand_in.can_serve(sender)) {
            None => Verdict::GiveUp,
            Some(stand_in) => stand_in.ring_from(sender).map_or(Verdict::Move, |_| Verdict::Wait),
        }
    }

    /// `sender` now writes to this copy of its ring to `client`.
    pub fn move_ring(
        &mut self,
        now: FabricTime,
        (sender, client): (Peer, ClientId),
        (file, routes): (OwnedFd, Routes),
        adapters: &mut Adapters,
        poller: &Poller,
    ) -> io::Result<()> {
        let mut takeover = self.all.get_mut(&client);
        if let Some(ring) = takeover.as_mut().and_then(|it| it.stand_in.as_mut()?.ring_from(sender))
        {
            // The sender was asked twice.
            ring.move_to(file.try_clone()?)?;
        } else if let Some(stand_in) = takeover.and_then(Takeover::serving)
            && stand_in.can_serve(sender)
            && let Some(adapter) = adapters.get(client)
        {
            let ring = RxRing::open(sender, file.try_clone()?, adapters.open_doorbell(sender)?)?;
            stand_in.adopt(now, ring.resumed(routes), adapter.takeover_words());
        }
        adapters.post(client, &Notice::RingMoved(sender), vec![file], poller);
        Ok(())
    }

    /// Stops serving `client`, which runs again. Returns the epoch, and the interrupted record if we finished it.
    pub fn hand_back(
        &mut self,
        client: ClientId,
        adapters: &mut Adapters,
        poller: &Poller,
    ) -> Option<(u64, Option<(Position, u64)>)> {
        let takeover = self.all.get_mut(&client)?;
        let epoch = takeover.epoch;
        if takeover.stage != Stage::HandedBack {
            let work = takeover.serving().map(|it| (it.replica.take_journal(), it.bookmarks()));
            takeover.stage = Stage::HandedBack;
            let (journal, bookmarks) = work.unwrap_or_default();
            let notice = Notice::HandBack(HandBack { epoch, journal, bookmarks });
            adapters.post(client, &notice, Vec::new(), poller);
        }
        Some((epoch, takeover.stand_in.as_ref().and_then(|stand_in| stand_in.finished)))
    }

    /// `client` has replayed all up to `epoch`.
    pub fn end(&mut self, client: ClientId, epoch: u64) {
        if self.all.get(&client).is_some_and(|takeover| takeover.epoch == epoch) {
            self.all.remove(&client);
        }
    }

    pub fn forget(&mut self, client: ClientId) {
        self.all.remove(&client);
    }

    /// The adapters that a stand-in plays.
    pub fn clients(&self) -> Vec<ClientId> {
        let served = self.all.iter().filter(|(_, takeover)| takeover.stage == Stage::Serving);
        served.map(|(&client, _)| client).collect()
    }

    /// Gives `client`'s stand-in a turn, and the fabric what comes of it. Says whether anything moved.
    pub fn step(
        &mut self,
        clock: &Clock,
        (client, adapter): (ClientId, &Attached),
        routine_events: bool,
        (fabric, taps): (&mut Fabric, &mut Taps),
    ) -> bool {
        let Some(stand_in) = self.all.get_mut(&client).and_then(Takeover::serving) else {
            return false;
        };
        let now = clock.now();
        let moved = stand_in.step(now, adapter.takeover_words());
        // The requests come before their answers.
        taps.read(clock, fabric);
        for (port, frame) in stand_in.frames.drain(..) {
            fabric.handle_frame(now, port, frame);
        }
        while let Some(event) = stand_in.replica.poll_event() {
            let event = softib_fabric::event::Event::from(event);
            if routine_events || event.is_failure() {
                // Only a client whose node has crashed is refused.
                let _ = fabric.handle_request(now, client, Request::Report(event));
            }
        }
        if moved {
            self.last_busy = Some(Instant::now());
        }
        moved
    }

    pub fn publish_progress(&mut self, client: ClientId) {
        if let Some(stand_in) = self.all.get_mut(&client).and_then(Takeover::serving) {
            stand_in.publish_progress();
        }
    }

    /// When the stand-ins must next have a turn.
    pub fn next_turn(&self) -> Option<Duration> {
        self.all.values().find(|takeover| takeover.stage == Stage::Serving)?;
        Some((self.last_busy?.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
    }
}
