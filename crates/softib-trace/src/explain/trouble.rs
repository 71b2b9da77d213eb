//! Repeats of a cause, folded.

use std::time::Duration;

use super::cause::Cause;
use super::{At, Frame, Side};

const MAX_FRAMES: usize = 16;

pub(super) struct Trouble {
    /// With the values of its first time.
    pub cause: Cause,
    pub side: Side,
    pub first: At,
    pub count: u64,
    /// The first few that show it, or lead to it.
    pub frames: Vec<Frame>,
    pub has_more_frames: bool,
    pub time_lost: Duration,
    pub resent_packets: u64,
}

impl Trouble {
    pub fn add_frame(&mut self, frame: Frame) {
        match self.frames.binary_search(&frame) {
            Ok(_) => {}
            Err(_) if self.frames.len() == MAX_FRAMES => self.has_more_frames = true,
            Err(place) => self.frames.insert(place, frame),
        }
    }

    pub fn lose(&mut self, time: Duration) {
        self.time_lost = self.time_lost.saturating_add(time);
    }
}

#[derive(Default)]
pub(super) struct Troubles(pub Vec<Trouble>);

impl Troubles {
    /// Counts one more of `cause`.
    pub fn note(&mut self, cause: Cause, side: Side, at: At) -> &mut Trouble {
        let place =
            self.0.iter().position(|known| known.side == side && known.cause.is_like(&cause));
        let place = place.unwrap_or_else(|| {
            self.0.push(Trouble {
                cause,
                side,
                first: at,
                count: 0,
                frames: Vec::new(),
                has_more_frames: false,
                time_lost: Duration::ZERO,
                resent_packets: 0,
            });
            self.0.len() - 1
        });
        let trouble = &mut self.0[place];
        trouble.count += 1;
        trouble.add_frame(at.frame);
        trouble
    }

    pub fn find(&mut self, like: &Cause, side: Side) -> Option<&mut Trouble> {
        self.0.iter_mut().find(|known| known.side == side && known.cause.is_like(like))
    }
}
