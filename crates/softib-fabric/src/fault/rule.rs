//! What a rule says, before its names are looked up in a fabric.

use softib_core::distribution::{Delay, Probability};
use softib_core::errno::Errno;
use softib_core::time::Duration;
use softib_core::timing::Bandwidth;
use softib_core::verb::Verb;

use super::{SiteHash, Traffic};

/// One line of the fault language.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rule {
    /// The rule as it was written, with single spaces.
    pub text: String,
    /// How long after it is given the rule takes effect.
    pub at: Duration,
    pub action: Action,
}

impl Rule {
    /// Its text, with the place `from` called `to`.
    pub fn renamed(&self, from: &str, to: &str) -> String {
        const SEPARATORS: [char; 4] = [' ', '=', ':', ','];
        let pieces = self.text.split_inclusive(SEPARATORS).enumerate();
        let rename = |(index, piece): (usize, &str)| {
            let is_place = index > 0 && piece.trim_end_matches([' ', ':', ',']) == from;
            if is_place { piece.replacen(from, to, 1) } else { piece.to_owned() }
        };
        pieces.map(rename).collect()
    }

    /// Every place that it names.
    pub fn places(&self) -> Vec<&String> {
        match self.action.in_the_end() {
            Action::Packets { scope, .. } => {
                scope.through.iter().chain(&scope.from).chain(&scope.to).collect()
            }
            Action::DelayCompletions { node, .. }
            | Action::Calls { node, .. }
            | Action::FailSrqs { node } => node.iter().collect(),
            Action::SetLink { place, toward, .. } | Action::Throttle { place, toward, .. } => {
                toward.iter().chain([place]).collect()
            }
            Action::Partition(left, right) => left.iter().chain(right).collect(),
            Action::Crash(place) | Action::SetDevice { place, .. } => vec![place],
            Action::Heal | Action::Trace | Action::After { .. } => Vec::new(),
        }
    }
}

/// A place is a node or switch (`a`), one of its ports (`a/1`) or devices (`a/softib0`, `a/softib0/1`).
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    Packets {
        effect: Effect,
        traffic: Traffic,
        scope: Scope,
        trigger: Trigger,
    },
    DelayCompletions {
        delay: Delay,
        node: Option<String>,
        rate: Probability,
    },
    Calls {
        effect: CallEffect,
        verb: Verb,
        node: Option<String>,
        site: Option<SiteHash>,
        /// Which of the processes that make such a call, from 1, in the order of their first.
        process: Option<u64>,
        trigger: Trigger,
    },
    /// Once, to the shared receive queues that exist then.
    FailSrqs {
        node: Option<String>,
    },
    /// Every cable of `place`, or only those that lead to `toward`.
    SetLink {
        place: String,
        toward: Option<String>,
        up: bool,
    },
    /// The same cables, in both directions.
    Throttle {
        place: String,
        toward: Option<String>,
        to: Bandwidth,
    },
    Partition(Vec<String>, Vec<String>),
    Heal,
    Crash(String),
    Trace,
    /// Unplugs the devices at `place`, or plugs them in.
    SetDevice {
        place: String,
        present: bool,
    },
    /// Lets this many of the packets pass that `then` would cut off, and does it at the next.
    After {
        packets: u64,
        then: Box<Action>,
    },
}

impl Action {
    /// What it does once its packets have passed.
    pub fn in_the_end(&self) -> &Self {
        if let Self::After { then, .. } = self { then } else { self }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CallEffect {
    Fail(Errno),
    /// The caller gets SIGKILL.
    Kill,
    /// The cables of the caller's node are pulled, and then the call goes on.
    Unplug,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Drop,
    /// Keeps the packets between two ports in order.
    Delay(Delay),
    Duplicate,
    Corrupt,
    /// Lets later packets overtake for at most this long.
    Reorder(Duration),
}

/// Where a packet must travel for a rule to apply.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Scope {
    pub from: Option<String>,
    pub to: Option<String>,
    /// It must touch each of these: one for `node=`, two for `link=`.
    pub through: Vec<String>,
}

/// Which of the matching packets or calls a rule hits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Trigger {
    /// How many to let pass first.
    pub skip: u64,
    /// How many to hit in all.
    pub count: Option<u64>,
    pub rate: Probability,
}
