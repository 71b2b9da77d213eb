//! Sends on a tapped path: judges the rules that lose packets, and tells the fabric what a capture or a rule needs.

use softib_fabric::fabric::TapOrders;
use softib_fabric::fault::{Loss, LossDraws};
use softib_ipc::clock::Clock;
use softib_ipc::tap::{Sent, TapWriter};
use softib_os::Source;
use softib_transport::Room;
use softib_wire::Mtu;
use softib_wire::packet::Headers;

#[derive(Debug)]
pub(crate) struct Tap {
    writer: TapWriter,
    draws: LossDraws,
    clock: Clock,
    /// Whether the fabric should be woken to read it.
    pub is_filling: bool,
}

impl Tap {
    pub fn new(writer: TapWriter, orders: &TapOrders, clock: Clock) -> Self {
        Self { writer, draws: LossDraws::new(orders.seed, orders.stream), clock, is_filling: false }
    }

    pub fn has_room(&mut self, has_payload: bool) -> bool {
        let ring = &mut self.writer.producer;
        if has_payload { ring.has_room() } else { ring.has_room_for_head() }
    }

    /// A run ends before the next packet that a rule may hit, and that one goes alone.
    ///
    /// [`Room::Packet`] brings in the requester's window, so it must not depend on the draw. A sender would stop in
    /// front of a fatal draw, which then always hit the first packet that it sent again.
    pub fn room(&mut self, orders: &TapOrders, mtu: Mtu, longest_run: usize) -> Room {
        if !self.has_room(true) {
            return Room::Full;
        }
        if Loss::are_heavy(&orders.losses) {
            return Room::Packet;
        }
        let spared = self.draws.spared(&orders.losses, longest_run as u32 / mtu.bytes());
        Room::Run(spared.max(1) * mtu.bytes())
    }

    /// Says whether what is about to leave by `path` will arrive.
    ///
    /// This is due before the receiver can see it. Then no answer is recorded first, and nothing that arrived is
    /// missing if we are killed.
    pub fn admits(
        &mut self,
        (path, orders): (u16, &TapOrders),
        (headers, run): (&Headers, Option<Mtu>),
        payload: Source<'_>,
    ) -> bool {
        let packets = run.map_or(1, |mtu| mtu.packets(payload.len() as u32));
        let loss = self.draws.judge(&orders.losses, headers, packets).map(|index| index as u8);
        if loss.is_some() || orders.snap_length.is_some() {
            let sent = Sent { time: self.clock.now(), path, run, loss };
            self.is_filling |=
                self.writer.push(sent, headers, payload, orders.snap_length.unwrap_or(0));
        }
        loss.is_none()
    }
}
