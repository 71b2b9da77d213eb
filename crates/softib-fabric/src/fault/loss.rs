//! The rules that a sender judges itself: those that lose packets at a rate, and remember nothing.

use std::collections::VecDeque;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use softib_core::distribution::Probability;
use softib_wire::packet::Headers;

use super::traffic::DataTraffic;

/// Each packet gets a random number below this.
const DRAWS: u64 = 1 << u32::BITS;

/// A `drop` or `corrupt` rule with no count, as it applies to one path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub rule: String,
    pub corrupts: bool,
    pub(super) traffic: DataTraffic,
    pub(super) rate: Probability,
}

impl Loss {
    /// The most that a sender judges on one path, so that a byte can name one or none.
    pub const MOST: usize = u8::MAX as usize - 1;

    /// Whether these may hit so many packets that a sender with no window would mostly send in vain.
    pub fn are_heavy(losses: &[Self]) -> bool {
        Self::at_risk(losses) > DRAWS / 64
    }

    /// No draw from this one on is hit.
    fn at_risk(losses: &[Self]) -> u64 {
        losses.iter().fold(0, |taken, loss| loss.extend(taken))
    }

    /// Earlier rules hit the draws below `taken`, and this one its share of the rest. Returns where that ends.
    fn extend(&self, taken: u64) -> u64 {
        taken + (DRAWS - taken) * u64::from(self.rate.0) / u64::from(Probability::ALWAYS.0)
    }
}

/// One sender's random numbers. Its nth packet gets the nth, however the packets are grouped into runs.
#[derive(Debug)]
pub struct LossDraws {
    rng: ChaCha8Rng,
    ahead: VecDeque<u32>,
}

impl LossDraws {
    pub fn new(seed: u64, stream: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        rng.set_stream(stream);
        Self { rng, ahead: VecDeque::new() }
    }

    /// How many of the next `most` packets in a row no rule will hit, whatever they are.
    pub fn spared(&mut self, losses: &[Loss], most: u32) -> u32 {
        if losses.is_empty() {
            return most;
        }
        self.draw_ahead(most);
        let at_risk = Loss::at_risk(losses);
        let draws = self.ahead.iter().take(most as usize);
        draws.take_while(|&&draw| u64::from(draw) >= at_risk).count() as u32
    }

    /// The index of the rule that hits the next packet. A run of several must be one that is [spared](Self::spared).
    pub fn judge(&mut self, losses: &[Loss], headers: &Headers, packets: u32) -> Option<usize> {
        if losses.is_empty() {
            return None;
        }
        self.draw_ahead(packets);
        let (draw, mut taken) = (self.ahead.drain(..packets as usize).next()?, 0);
        losses.iter().position(|loss| {
            if loss.traffic.matches(headers) {
                taken = loss.extend(taken);
            }
            u64::from(draw) < taken
        })
    }

    fn draw_ahead(&mut self, packets: u32) {
        while self.ahead.len() < packets as usize {
            self.ahead.push_back(self.rng.next_u32());
        }
    }
}

#[cfg(test)]
mod tests {
    use softib_wire::{QKey, Qpn};

    use super::*;
    use crate::fault::Traffic;

    fn loss(traffic: &str, percent: u32) -> Loss {
        let traffic = Traffic::named(traffic).unwrap().of_data().unwrap();
        Loss { rule: String::new(), corrupts: false, traffic, rate: Probability(percent * 10_000) }
    }

    /// The fate of each of 20,000 datagrams that are sent in runs of up to `longest`.
    fn fates(losses: &[Loss], (seed, stream): (u64, u64), longest: u32) -> Vec<Option<usize>> {
        let headers = Headers::datagram(Qpn::new(0x100), QKey(1), Qpn::new(0x101));
        let (mut draws, mut fates) = (LossDraws::new(seed, stream), Vec::new());
        while fates.len() < 20_000 {
            let packets = draws.spared(losses, longest).max(1);
            fates.extend(vec![draws.judge(losses, &headers, packets); packets as usize]);
        }
        fates.truncate(20_000);
        fates
    }

    #[test]
    fn each_rule_hits_its_share_of_what_earlier_ones_left() {
        let losses = [loss("rc", 30), loss("data", 50), loss("ud.send", 10), loss("any", 100)];
        let fates = fates(&losses, (1, 1), 8);
        let hits = [0, 1, 2, 3].map(|rule| fates.iter().filter(|it| **it == Some(rule)).count());
        for (hits, expected) in hits.into_iter().zip([0, 10_000, 1000, 9000]) {
            assert!(hits.abs_diff(expected) <= expected / 10, "{hits} for {expected}");
        }
        assert!(!fates.contains(&None));
    }

    #[test]
    fn the_seed_and_the_sender_decide_and_the_length_of_runs_does_not() {
        let losses = [loss("rc", 2), loss("data", 1)];
        let single = fates(&losses, (1, 1), 1);
        assert!((150..250).contains(&single.iter().flatten().count()));
        assert_eq!(single, fates(&losses, (1, 1), 128));
        assert_ne!(single, fates(&losses, (2, 1), 1));
        assert_ne!(single, fates(&losses, (1, 2), 1));
    }
}
