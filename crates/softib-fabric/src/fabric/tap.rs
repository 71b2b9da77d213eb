//! Direct traffic that a capture or a rule must know of. Its sender judges it, and tells the fabric afterwards.

use serde::{Deserialize, Serialize};
use softib_core::device::PortId;
use softib_core::id::ClientId;
use softib_core::route::{Frame, Route};
use softib_core::time::Instant;

use super::excerpt::Excerpt;
use super::outbox::Occasion;
use super::{Fabric, Output};
use crate::fault::{self, Loss};

/// What the sender on a [tapped](super::Resolution::Tapped) path is to do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TapOrders {
    /// Under a capture, tell of every packet, with this many bytes of its payload.
    pub snap_length: Option<u32>,
    /// Judge these in order, and tell of each packet that they hit.
    pub losses: Vec<Loss>,
    /// For [`fault::LossDraws`].
    pub seed: u64,
    pub stream: u64,
}

impl Fabric {
    /// What goes with a resolution that is tapped.
    pub fn tap_orders(
        &mut self,
        client: ClientId,
        from: PortId,
        route: &Route,
    ) -> Option<TapOrders> {
        let losses = self.losses_on(from, &self.subnet.forward(from, route).ok()?)?;
        // Senders are numbered by their first packet. The order in which they attached is no part of the traffic.
        let stream = self.hosts.client_mut(client)?.loss_stream.get_or_insert_with(|| {
            self.faults.loss_streams += 1;
            self.faults.loss_streams
        });
        let (snap_length, seed) = (self.snap_length, self.faults.seed);
        Some(TapOrders { snap_length, losses, seed, stream: *stream })
    }

    /// Takes note of what left the port `from` at `time`, and of the rule that it was lost to.
    pub fn handle_excerpt(
        &mut self,
        time: Instant,
        from: PortId,
        excerpt: Excerpt,
        loss: Option<Loss>,
    ) {
        let (route, headers) = (excerpt.route, excerpt.headers);
        if self.snap_length.is_some() {
            let (time, corrupt) =
                (self.capture_time(time), loss.as_ref().is_some_and(|it| it.corrupts));
            self.outbox.push(Output::CapturedExcerpt { time, excerpt, corrupt });
        }
        if let Some(Loss { rule, corrupts, .. }) = loss {
            let packet = (&Frame { route, headers, payload: Vec::new() }).into();
            let event = match corrupts {
                true => fault::Event::Corrupted { rule, packet },
                false => fault::Event::Dropped { rule, packet },
            };
            self.outbox.occasion = Occasion::packet(from, &headers);
            self.outbox.record(time, self.subnet.node_of(from.device), None, event);
            self.outbox.occasion = Occasion::Other;
        }
    }
}
