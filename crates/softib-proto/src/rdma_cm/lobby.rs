//! Holds a request for a moment while its server is between two listeners.
//!
//! perftest, for one, ends its listener, tells its client to go on, and only then listens again.
//! On hardware it wins that race, because the client takes milliseconds to resolve its route. Here
//! both share the processors, and slowness must not look like absence. So while a port has lost its
//! listener but still has connections, a request for it waits, as if the network were slow.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use softib_wire::ServiceId;
use softib_wire::cm::{Datagram, Message};

use crate::device::PortId;
use crate::route::Frame;
use crate::time::{Duration, Instant};

/// Well below the four seconds after which a client repeats itself.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const MOST_WAITING: usize = 256;

struct Waiting {
    until: Instant,
    service_id: ServiceId,
    port: PortId,
    frame: Frame,
}

#[derive(Default)]
pub(super) struct Lobby {
    /// How many IDs that each port's listeners made are still there.
    connections: BTreeMap<ServiceId, u32>,
    /// The ports that have such IDs, and have lost a listener since they last gained one.
    lapsed: BTreeSet<ServiceId>,
    waiting: VecDeque<Waiting>,
}

impl Lobby {
    pub fn connection_opened(&mut self, port: ServiceId) {
        *self.connections.entry(port).or_default() += 1;
    }

    pub fn connection_closed(&mut self, port: ServiceId) {
        match self.connections.remove(&port) {
            Some(count @ 2..) => drop(self.connections.insert(port, count - 1)),
            _ => drop(self.lapsed.remove(&port)),
        }
    }

    pub fn listener_opened(&mut self, port: ServiceId) {
        self.lapsed.remove(&port);
    }

    pub fn last_listener_closed(&mut self, port: ServiceId) {
        if self.connections.contains_key(&port) {
            self.lapsed.insert(port);
        }
    }

    /// Keeps the frame if it is a request that should wait.
    pub fn hold(&mut self, now: Instant, port: PortId, frame: &Frame) -> bool {
        if self.lapsed.is_empty() || self.waiting.len() >= MOST_WAITING {
            return false;
        }
        match Datagram::parse(&frame.payload).map(|datagram| datagram.message) {
            Ok(Message::Req(req)) if self.lapsed.contains(&req.service_id) => {
                let (until, service_id) = (now + LONGEST_WAIT, req.service_id);
                self.waiting.push_back(Waiting { until, service_id, port, frame: frame.clone() });
                true
            }
            _ => false,
        }
    }

    /// The oldest request that has no more reason to wait.
    pub fn release(&mut self, now: Instant) -> Option<(PortId, Frame)> {
        let is_due = |it: &Waiting| it.until <= now || !self.lapsed.contains(&it.service_id);
        let Waiting { port, frame, .. } =
            self.waiting.remove(self.waiting.iter().position(is_due)?)?;
        Some((port, frame))
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.waiting.front().map(|waiting| waiting.until)
    }
}
