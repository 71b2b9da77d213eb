//! What each port has counted.

use serde::{Deserialize, Serialize};
use softib_core::time::Duration;

/// The LRH, the BTH and the ICRC.
const BYTES_AROUND_PAYLOAD: u64 = 24;

/// A port's counters since it was made, or since a manager cleared them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub transmitted: Traffic,
    pub received: Traffic,
    pub link_downed: u32,
    /// Packets that came in by this port of a switch and had no route.
    pub switch_relay_errors: u32,
    /// Packets that could not leave by this port.
    pub transmit_discards: u32,
    /// For how long a slow link has kept this port's packets waiting.
    pub transmit_wait: Duration,
    /// RoCE packets that came with an ECN mark.
    pub ecn_marked: u64,
    pub cnps_sent: u64,
    pub cnps_handled: u64,
}

/// One direction of a port's traffic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// Payload, and the headers and CRC that every packet has.
    pub bytes: u64,
    pub packets: u64,
    pub unicast_packets: u64,
    pub multicast_packets: u64,
}

impl Counters {
    pub(super) fn add(&mut self, more: &Self) {
        self.transmitted.add(&more.transmitted);
        self.received.add(&more.received);
        self.link_downed = self.link_downed.saturating_add(more.link_downed);
        self.switch_relay_errors =
            self.switch_relay_errors.saturating_add(more.switch_relay_errors);
        self.transmit_discards = self.transmit_discards.saturating_add(more.transmit_discards);
        self.transmit_wait = self.transmit_wait.saturating_add(more.transmit_wait);
    }
}

impl Traffic {
    pub fn of(packets: u64, payload_bytes: u64, is_multicast: bool) -> Self {
        Self {
            bytes: payload_bytes.saturating_add(packets.saturating_mul(BYTES_AROUND_PAYLOAD)),
            packets,
            unicast_packets: if is_multicast { 0 } else { packets },
            multicast_packets: if is_multicast { packets } else { 0 },
        }
    }

    pub(super) fn add(&mut self, more: &Self) {
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.packets = self.packets.saturating_add(more.packets);
        self.unicast_packets = self.unicast_packets.saturating_add(more.unicast_packets);
        self.multicast_packets = self.multicast_packets.saturating_add(more.multicast_packets);
    }
}
