//! Reads the adapters' taps, and merges their records by time.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use softib_core::device::PortId;
use softib_core::id::ClientId;
use softib_core::route::Route;
use softib_core::time::{Duration, Instant};
use softib_fabric::fabric::{Excerpt, Fabric, TapOrders};
use softib_fabric::fault::Loss;
use softib_ipc::clock::Clock;
use softib_ipc::doorbell::PeerDoorbell;
use softib_ipc::protocol::invalid;
use softib_ipc::tap::{RECORDS, TapReader, TapRecord};

/// Only a tap that is filling up wakes us, so we look at them all: more often the busier they are.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
struct Tap {
    ring: Option<(TapReader, PeerDoorbell)>,
    paths: BTreeMap<u16, (PortId, Route, TapOrders)>,
}

#[derive(Debug)]
struct Entry {
    time: Instant,
    from: PortId,
    excerpt: Excerpt,
    loss: Option<Loss>,
}

#[derive(Debug, Default)]
pub(crate) struct Taps {
    taps: BTreeMap<ClientId, Tap>,
    /// Read, and not yet given to the fabric.
    entries: Vec<Entry>,
    last_busy: Instant,
    /// Why a tap was given up.
    pub failure: Option<io::Error>,
}

impl Taps {
    pub fn open(
        &mut self,
        client: ClientId,
        file: OwnedFd,
        doorbell: PeerDoorbell,
    ) -> io::Result<()> {
        self.taps.entry(client).or_default().ring = Some((TapReader::open(file)?, doorbell));
        Ok(())
    }

    /// Says what the client's records mean by `path` from now on.
    pub fn define(&mut self, client: ClientId, path: u16, meaning: (PortId, Route, TapOrders)) {
        self.taps.entry(client).or_default().paths.insert(path, meaning);
    }

    pub fn remove(&mut self, client: ClientId) {
        self.taps.remove(&client);
    }

    /// Gives the fabric all that was sent until now. Due before it handles anything that may have followed from that.
    ///
    /// A record that came while we read waits for the next time, since its cause may be in a tap that we had passed.
    pub fn read(&mut self, clock: &Clock, fabric: &mut Fabric) {
        if self.is_idle() {
            return;
        }
        let began = clock.now();
        for tap in self.taps.values_mut() {
            if let Err(error) = tap.read(clock, &mut self.entries) {
                (tap.ring, self.failure) = (None, Some(error));
            }
        }
        self.entries.sort_by_key(|entry| entry.time);
        let due = self.entries.partition_point(|entry| entry.time <= began);
        if !self.entries.is_empty() {
            self.last_busy = began;
        }
        for Entry { time, from, excerpt, loss } in self.entries.drain(..due) {
            fabric.handle_excerpt(time, from, excerpt, loss);
        }
    }

    fn is_idle(&self) -> bool {
        self.taps.is_empty() && self.entries.is_empty()
    }

    /// When to read next.
    pub fn next_read(&self, clock: &Clock) -> Option<Duration> {
        let quiet = || clock.real(clock.now() - self.last_busy);
        (!self.is_idle()).then(|| (quiet() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
    }
}

impl Tap {
    fn read(&mut self, clock: &Clock, entries: &mut Vec<Entry>) -> io::Result<()> {
        let Some((reader, doorbell)) = &mut self.ring else { return Ok(()) };
        let first = entries.len();
        for _ in 0..RECORDS {
            let Some(TapRecord { sent, headers, length, bytes }) = reader.pop()? else { break };
            let path = self.paths.get(&sent.path);
            let (from, route, orders) =
                path.ok_or_else(|| invalid("a tap names an unknown path"))?;
            let snap_length = orders.snap_length.unwrap_or(0);
            let excerpt =
                Excerpt { route: *route, headers, length, run: sent.run, snap_length, bytes };
            let loss = sent.loss.and_then(|index| orders.losses.get(usize::from(index)).cloned());
            entries.push(Entry { time: sent.time, from: *from, excerpt, loss });
        }
        if entries.len() > first {
            if reader.writer_wants_room() {
                doorbell.ring();
            }
            // A time in the future would keep its record here.
            let now = clock.now();
            entries[first..].iter_mut().for_each(|entry| entry.time = entry.time.min(now));
        }
        Ok(())
    }
}
