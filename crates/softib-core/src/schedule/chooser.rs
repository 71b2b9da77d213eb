//! Decides, for one process, which choices its schedule takes and how long their delays last.

use std::collections::BTreeMap;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};

use super::choice::{Call, Choice, ChoiceId};
use super::kind::Kind;
use super::token::Schedule;
use crate::site::SiteId;
use crate::time::Duration;

/// The most choices that are drawn for one process, so that a token can list those of several.
const MOST_DRAWN: u32 = 1000;
/// What the delays of a listed schedule may add up to. The fewer it lists, the longer each lasts, and the surer it is
/// to outlast whatever else a loaded machine is doing.
const REPLAY_BUDGET: Duration = Duration::from_millis(120);
const LONGEST_DELAY: Duration = Duration::from_millis(40);

/// A hash that is the same in every build of one release.
pub fn digest(words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().fold(0, |sum, word| Xoshiro256PlusPlus::seed_from_u64(sum ^ word).next_u64())
}

/// How often a seed delays things, and for how long. Each costs a run about the same time.
struct Style {
    delay: Duration,
    /// After this many visits to a call site its odds have halved, so that rare calls get their share.
    visits_to_halve: f64,
    /// The same, for the choices taken anywhere in the process.
    choices_to_halve: f64,
    /// What a site's odds never fall below.
    least_odds: f64,
}

const BRIEF: Style = Style {
    delay: Duration::from_micros(50),
    visits_to_halve: 4.0,
    choices_to_halve: 200.0,
    least_odds: 1.0 / 32.0,
};
const MIDDLING: Style = Style {
    delay: Duration::from_micros(600),
    visits_to_halve: 2.0,
    choices_to_halve: 16.0,
    least_odds: 0.0,
};
const LONG: Style = Style {
    delay: Duration::from_millis(7),
    visits_to_halve: 0.5,
    choices_to_halve: 4.0,
    least_odds: 0.0,
};

/// For the choices of set-up, which are few. Its delays outlast what a program does between two of its steps.
const SETUP: Style = Style {
    delay: Duration::from_millis(3),
    visits_to_halve: 2.0,
    choices_to_halve: 100.0,
    least_odds: 0.0,
};

/// Where a choice can be made, in terms of the program's own order of calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Point {
    pub kind: Kind,
    /// Which of the process's objects, by the order in which they were made.
    pub object: u64,
    /// Which of that object's requests or messages.
    pub index: u64,
    pub call: Call,
}

/// It is counted in ticks of a timer, so that a pause of the process, as at a breakpoint, uses up only one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Delay {
    pub tick: Duration,
    pub ticks: u32,
}

impl Delay {
    pub fn total(self) -> Duration {
        self.tick * self.ticks
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chooser {
    schedule: Schedule,
    process: u64,
    /// How many times faster than real time the clock runs. `None` in a simulation.
    time_scale: Option<u32>,
    visits: BTreeMap<(Kind, SiteId), u32>,
    /// How many were taken on the data path, and in set-up.
    drawn: [u32; 2],
}

impl Chooser {
    /// `process` tells this process from the others, in the same way in every run.
    pub fn new(schedule: Schedule, process: u64, time_scale: Option<u32>) -> Self {
        Self { schedule, process, time_scale, visits: BTreeMap::new(), drawn: [0; 2] }
    }

    /// A number that is this process's own under this seed.
    pub fn seed(&self) -> u64 {
        digest([self.schedule.seed(), self.process])
    }

    /// Returns the choice if it is taken. Whatever goes to `report` is for the fabric's record.
    pub fn offer(&mut self, point: Point, report: impl FnOnce(Choice)) -> Option<Choice> {
        let Point { kind, object, index, call } = point;
        let hash = digest([self.seed(), kind as u64, object, index]);
        let id = ChoiceId(hash as u32);
        let is_taken = match self.schedule.listed() {
            Some(ids) => ids.binary_search(&id).is_ok(),
            None => self.draws(kind, call.site, (hash >> 32) as u32),
        };
        let choice = Choice { id, kind, call, overtaker: None, is_taken };
        if is_taken || self.time_scale.is_none() && self.schedule.listed().is_some() {
            report(choice);
        }
        is_taken.then_some(choice)
    }

    fn draws(&mut self, kind: Kind, site: SiteId, random: u32) -> bool {
        // One kind of delay can hide another, so each seed leaves some out (swarm testing).
        let is_left_out = digest([self.schedule.seed(), kind as u64]).is_multiple_of(4);
        if is_left_out || self.schedule.skips(kind) || self.drawn.iter().sum::<u32>() == MOST_DRAWN
        {
            return false;
        }
        let (style, visits) = (self.style(kind), self.visits.entry((kind, site)).or_default());
        let drawn = &mut self.drawn[usize::from(kind.is_of_setup())];
        let decay = |half: f64, count: u32| half / (half + f64::from(count));
        let at_site = (decay(style.visits_to_halve, *visits) / 2.0).max(style.least_odds);
        *visits = visits.saturating_add(1);
        let odds = at_site * decay(style.choices_to_halve, *drawn);
        let is_taken = f64::from(random) < odds * f64::from(u32::MAX);
        *drawn += u32::from(is_taken);
        is_taken
    }

    fn style(&self, kind: Kind) -> &'static Style {
        let by_seed = [&MIDDLING, &LONG, &MIDDLING, &BRIEF][(self.schedule.seed() % 4) as usize];
        if kind.is_of_setup() { &SETUP } else { by_seed }
    }

    /// How long a choice delays things. Their lengths differ, so that two can end in either order.
    ///
    /// `None` stands for a late response that the peer has chosen.
    pub fn delay(&self, choice: Option<Choice>) -> Delay {
        let mut length = self.style(choice.map_or(Kind::LateResponse, |it| it.kind)).delay;
        if let (Some(ids), Some(_)) = (self.schedule.listed(), self.time_scale) {
            length = length.max(LONGEST_DELAY.min(REPLAY_BUDGET / ids.len().max(1) as u32));
        }
        let ticks = (length.as_micros() as u32 / 300).clamp(1, 8);
        let sixteenths = choice.map_or(16, |it| 12 + it.id.0 % 8);
        Delay { tick: self.scaled(length * sixteenths / 16 / ticks), ticks }
    }

    /// How far the fabric's clock moves in a real `duration`.
    pub fn scaled(&self, duration: Duration) -> Duration {
        duration * self.time_scale.unwrap_or(1)
    }

    /// A number that comes with a choice.
    pub fn value(&self, id: ChoiceId) -> u64 {
        digest([id.0.into()])
    }
}

#[cfg(test)]
mod tests {
    use super::super::choice::Subject;
    use super::*;

    fn taken(schedule: Schedule, indexes: impl Iterator<Item = u64>) -> Vec<ChoiceId> {
        let mut chooser = Chooser::new(schedule, 1, Some(1));
        let call = Call { subject: Subject::Send, site: SiteId(1) };
        let point = |index| Point { kind: Kind::LateStart, object: 0, index, call };
        indexes.filter_map(|index| Some(chooser.offer(point(index), drop)?.id)).collect()
    }

    #[test]
    fn listed_choices_are_taken_whatever_else_happens_and_drawn_ones_are_few() {
        let mut total = 0;
        for drawn in (0..8).map(Schedule::drawn) {
            let ids = taken(drawn.clone(), 0..5000);
            assert!(ids.len() < 200, "{}", ids.len());
            let mut some = Vec::from_iter(ids.iter().copied().step_by(2));
            let replayed = taken(drawn.only(some.clone()), (0..5000).rev());
            some.reverse();
            assert_eq!(replayed, some);
            assert_eq!(taken(drawn.without([Kind::LateStart]), 0..100), []);
            total += ids.len();
        }
        assert!(total > 20);
    }
}
