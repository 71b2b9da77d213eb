//! Follows each packet that was sent.

use softib_wire::packet::{Check, Dissection, Link};

use super::cause::Cause;
use super::directory::Directory;
use super::report::Totals;
use super::timeline::{Bucket, Timeline};
use super::trouble::Troubles;
use super::{At, Side};
use crate::address::Address;
use crate::capture::Content;
use crate::decode::summary::{cm_of, mad_of};

#[derive(Default)]
pub(super) struct Traffic {
    pub directory: Directory,
    /// Those that count packets.
    pub totals: Totals,
    /// Damage, which leaves no address to trust.
    pub damage: Troubles,
    pub timeline: Timeline,
}

impl Traffic {
    pub fn new(with_diagrams: bool) -> Self {
        let mut traffic = Self::default();
        traffic.directory.has_ladders = with_diagrams;
        traffic
    }

    pub fn add(&mut self, content: &Content<'_>, is_copy: bool, at: At) {
        let (bytes, is_trouble) = match content {
            _ if is_copy => return self.totals.copies += 1,
            Content::Transport(found) => (found.len, self.packet(found, at)),
            Content::Raw(raw) => (4 * usize::from(raw.lrh.packet_words), false),
            Content::Malformed(error) => (0, self.note_damage(Cause::Malformed(*error), at)),
            _ => return,
        };
        self.totals.packets += 1;
        self.totals.bytes += bytes as u64;
        self.timeline
            .add(at.time, Bucket { packets: 1, bytes: bytes as u64, troubles: is_trouble.into() });
    }

    fn note_damage(&mut self, cause: Cause, at: At) -> bool {
        self.damage.note(cause, Side::Active, at);
        true
    }

    /// Says whether the packet shows trouble.
    fn packet(&mut self, found: &Dissection<'_>, at: At) -> bool {
        match (found.icrc, found.vcrc, found.defect) {
            (Check::Bad, _, _) => {
                let is_roce = !matches!(found.packet.link, Link::InfiniBand(_));
                return self.note_damage(Cause::BadIcrc { is_roce }, at);
            }
            (_, _, Some(defect)) => return self.note_damage(Cause::Malformed(defect), at),
            // The ICRC vouches for all that we read.
            (_, Check::Bad, _) => _ = self.note_damage(Cause::BadVcrc, at),
            (Check::Unknown, ..) => self.totals.cut_packets += 1,
            _ => {}
        }
        let is_trouble = self.follow(found, at);
        self.totals.untracked_packets += u64::from(is_trouble.is_none());
        is_trouble == Some(true) || found.vcrc == Check::Bad
    }

    /// Says whether the packet shows trouble, unless there is no room for its connection.
    fn follow(&mut self, found: &Dissection<'_>, at: At) -> Option<bool> {
        let addresses = Address::of(&found.packet);
        let datagram = match cm_of(found) {
            Some(Ok(datagram)) => datagram,
            Some(Err(error)) => return Some(self.note_damage(Cause::Malformed(error), at)),
            None if mad_of(&found.packet).is_some() => {
                self.totals.management_packets += 1;
                return Some(false);
            }
            None => {
                let (index, side) =
                    self.directory.place_packet(&found.packet.headers, addresses, at)?;
                return Some(self.directory.get(index)?.on_packet(found, side, at));
            }
        };
        let place = self.directory.place_message(&datagram.message, addresses, at)?;
        let is_trouble = self.directory.get(place.0)?.on_cm(&datagram, place.1, at);
        self.directory.learn_flows(&datagram.message, place);
        Some(is_trouble)
    }
}
