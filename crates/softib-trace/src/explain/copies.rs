//! Tells a packet that was captured twice from one that was sent twice.

use std::hash::BuildHasher;
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap};
use softib_wire::packet::{Dissection, Link, Network};

use super::identity::{identity, ip_id};
use crate::address::Address;

/// At least this many of the latest packets are remembered.
const WINDOW: usize = 50_000;
const MAX_POINTS: usize = 4;
/// Interfaces of one host show a packet again within this time.
const COPY_DELAY: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sighting {
    /// The packet was sent: for the first time, or for the third, fifth...
    Odd,
    /// It was sent again, unless the whole capture is doubled.
    Even,
    Copy,
}

#[derive(Default)]
struct Seen {
    /// How often at each point.
    counts: [(u32, u16); MAX_POINTS],
    /// How often it was sent: the most that one point saw.
    sent: u16,
    /// Whether a late repeat at one point has been taken for a copy.
    has_late_copy: bool,
    time: Duration,
}

#[derive(Default)]
pub(super) struct Copies {
    /// By identity: the latest packets, and those before them.
    seen: [FxHashMap<u64, Seen>; 2],
    /// By flow: the latest IPv4 identification, and whether the packet before had it too.
    ip_ids: FxHashMap<u64, (u16, bool)>,
    distinct: u64,
    repeated: u64,
    latest_source: Option<Address>,
    /// How often the sender changed.
    turns: u64,
}

impl Copies {
    /// `point` stands for the file and the interface.
    pub fn see(&mut self, found: &Dissection<'_>, point: u64, time: Duration) -> Sighting {
        if self.seen[0].len() == WINDOW {
            self.seen.swap(0, 1);
            self.seen[0].clear();
        }
        let (key, addresses, id) = (identity(found), Address::of(&found.packet), ip_id(found));
        let flow = FxBuildHasher.hash_one((addresses, found.packet.headers.bth.dest_qp));
        let [latest, older] = &mut self.seen;
        let seen = latest.entry(key).or_insert_with(|| older.remove(&key).unwrap_or_default());
        let is_late = time.abs_diff(std::mem::replace(&mut seen.time, time)) >= COPY_DELAY;
        let point = FxBuildHasher.hash_one((point, hop(found))) as u32;
        let slot = seen.counts.iter_mut().find(|(known, count)| *known == point || *count == 0);
        let Some((known, count)) = slot else { return Sighting::Copy };
        if *count < seen.sent {
            (*known, *count) = (point, *count + 1);
            return Sighting::Copy;
        }
        // A packet that is sent again gets a new identification, unless its sender has only one.
        if seen.sent > 0
            && id != 0
            && !self.ip_ids.get(&flow).is_some_and(|&(_, is_fixed)| is_fixed)
        {
            let is_copy = !is_late || id != 1 && !seen.has_late_copy;
            seen.has_late_copy |= is_late;
            if is_copy {
                return Sighting::Copy;
            }
        }
        seen.sent = seen.sent.saturating_add(1);
        (*known, *count) = (point, seen.sent);
        let sent = seen.sent;
        match sent {
            1 => self.note_new(addresses[0], flow, id),
            2 => self.repeated += 1,
            _ => {}
        }
        if sent % 2 == 1 { Sighting::Odd } else { Sighting::Even }
    }

    fn note_new(&mut self, source: Address, flow: u64, id: u16) {
        self.distinct += 1;
        self.turns += u64::from(self.latest_source.replace(source).is_some_and(|it| it != source));
        if self.ip_ids.len() == WINDOW {
            self.ip_ids.clear();
        }
        self.ip_ids
            .entry(flow)
            .and_modify(|held| *held = (id, held.0 == id))
            .or_insert((id, false));
    }

    /// Whether all of a conversation came twice. Merging two captures does that, and loss hardly does.
    pub fn is_doubled(&self) -> bool {
        self.turns >= 3 && (self.distinct - self.repeated) * 50 <= self.distinct
    }

    pub fn may_be_doubled(&self) -> bool {
        self.distinct - self.repeated <= 2 * WINDOW as u64
    }
}

/// What routers and switches change, and so what shows where on its way a packet is.
fn hop(found: &Dissection<'_>) -> ([u8; 6], Option<u16>, u8) {
    let hops_left = match found.packet.network {
        Network::Ipv4(ip, _) => ip.time_to_live,
        Network::Ipv6(ip, _) | Network::Grh(ip) => ip.hop_limit,
        _ => 0,
    };
    match found.packet.link {
        Link::Ethernet(ethernet, [vlan, _]) => (ethernet.source, vlan.map(|it| it.id), hops_left),
        _ => ([0; 6], None, hops_left),
    }
}
