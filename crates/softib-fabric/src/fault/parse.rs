//! Text to [`Rule`]. A wrong rule is refused with the nearest right one.

use std::str::FromStr;

use softib_core::distribution::{Delay, Probability};
use softib_core::errno::Errno;
use softib_core::spelling::{is_typo_of, nearest};
use softib_core::time::Duration;
use softib_core::verb::Verb;

use super::rule::{Action, CallEffect, Effect, Rule, Scope, Trigger};
use super::{Error, Traffic, value};

/// Each action, with a whole rule that uses it.
const ACTIONS: &[(&str, &str)] = &[
    ("drop", "drop any rate=5%"),
    ("delay", "delay any by=2ms jitter=1ms"),
    ("duplicate", "duplicate any rate=1%"),
    ("corrupt", "corrupt any rate=1%"),
    ("reorder", "reorder any rate=1%"),
    ("fail", "fail ibv_reg_mr nth=2 errno=ENOMEM"),
    ("down", "down a"),
    ("up", "up a"),
    ("throttle", "throttle a to=1Gb/s"),
    ("partition", "partition a b"),
    ("heal", "heal"),
    ("crash", "crash a"),
    ("kill", "kill rdma_accept"),
    ("unplug", "unplug ibv_post_send nth=5"),
    ("trace", "trace"),
    ("remove", "remove a"),
    ("add", "add a"),
];
const COMPLETIONS: &str = "completions";
const SRQ: &str = "srq";
const PACKET_KEYS: [&str; 10] =
    ["at", "rate", "count", "nth", "after", "node", "link", "from", "to", "opcode"];
const CALL_KEYS: [&str; 8] = ["at", "rate", "count", "nth", "after", "node", "site", "process"];
const CUT_KEYS: [&str; 2] = ["at", "after"];
const DEFAULT_REORDER: Duration = Duration::from_micros(200);
const MAX_WORDS: usize = 20;
const MAX_LENGTH: usize = 4096;

/// What is wrong, and the same words with that mended.
struct Mistake {
    cause: String,
    mended: Vec<String>,
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let words: Vec<String> = text.split_whitespace().map(str::to_owned).collect();
        if words.len() > MAX_WORDS || text.len() > MAX_LENGTH {
            let cause = format!("a rule has at most {MAX_WORDS} words and {MAX_LENGTH} bytes");
            return Err(Error::new(&text.chars().take(40).collect::<String>(), cause, None));
        }
        let first = match Words(&words).rule() {
            Ok(rule) => return Ok(rule),
            Err(mistake) => mistake,
        };
        // Mending one mistake may uncover the next; suggest only what parses.
        let mut mended = first.mended;
        let nearest = (0..3 * MAX_WORDS).find_map(|_| match Words(&mended).rule() {
            Ok(rule) => Some(rule.text),
            Err(next) => {
                mended = next.mended;
                None
            }
        });
        Err(Error::new(&words.join(" "), first.cause, nearest))
    }
}

#[derive(Clone, Copy)]
struct Words<'a>(&'a [String]);

impl<'a> Words<'a> {
    fn rule(self) -> Result<Rule, Mistake> {
        let name = self.0.first().map_or("", String::as_str);
        let action = match name {
            "drop" => self.packets(Effect::Drop, &[])?,
            "duplicate" => self.packets(Effect::Duplicate, &[])?,
            "corrupt" => self.packets(Effect::Corrupt, &[])?,
            "reorder" => {
                let by = self.option("by", value::duration)?.unwrap_or(DEFAULT_REORDER);
                self.packets(Effect::Reorder(by), &["by"])?
            }
            "delay" if self.operand(1)? == COMPLETIONS => self.delay_completions()?,
            "delay" => self.packets(Effect::Delay(self.delay()?), &["by", "jitter"])?,
            "fail" if self.operand(1)? == SRQ => {
                self.check_shape(1, &["at", "node"])?;
                Action::FailSrqs { node: self.option("node", value::place)? }
            }
            "fail" => {
                let errno = self.option("errno", value::errno)?.unwrap_or(Errno::EIO);
                self.calls(CallEffect::Fail(errno), &["errno"])?
            }
            "kill" => self.calls(CallEffect::Kill, &[])?,
            "unplug" => self.calls(CallEffect::Unplug, &[])?,
            "trace" => self.check_shape(0, &["at"]).map(|()| Action::Trace)?,
            "down" | "up" => {
                self.check_shape(1, if name == "up" { &["at"] } else { &CUT_KEYS })?;
                let (place, toward) = self.cables()?;
                Action::SetLink { place, toward, up: name == "up" }
            }
            "throttle" => self.throttle()?,
            "partition" => {
                self.check_shape(2, &CUT_KEYS)?;
                let side = |index| Ok(self.operand(index)?.split(',').map(str::to_owned).collect());
                Action::Partition(side(1)?, side(2)?)
            }
            "heal" => self.check_shape(0, &["at"]).map(|()| Action::Heal)?,
            "remove" | "add" => {
                self.check_shape(1, if name == "add" { &["at"] } else { &CUT_KEYS })?;
                Action::SetDevice { place: self.operand(1)?.to_owned(), present: name == "add" }
            }
            "crash" => {
                self.check_shape(1, &CUT_KEYS)?;
                Action::Crash(self.operand(1)?.to_owned())
            }
            "" => return Err(self.insert(0, "drop", "the rule is empty".to_owned())),
            _ => {
                let right = nearest(name, ACTIONS.iter().map(|(action, _)| *action));
                return Err(self.replace(0, right, format!("`{name}` is not an action")));
            }
        };
        let action = match self.option("after", value::count)? {
            Some(packets) if matches!(name, "down" | "partition" | "crash" | "remove") => {
                Action::After { packets, then: Box::new(action) }
            }
            _ => action,
        };
        let at = self.option("at", value::duration)?.unwrap_or_default();
        Ok(Rule { text: self.0.join(" "), at, action })
    }

    fn packets(self, effect: Effect, more_keys: &[&'static str]) -> Result<Action, Mistake> {
        let name = self.operand(1)?;
        let Some(mut traffic) = Traffic::named(name) else {
            let mut names = Traffic::names();
            if matches!(effect, Effect::Delay(_)) {
                names.push(COMPLETIONS.to_owned());
            }
            let right = nearest(name, names.iter().map(String::as_str));
            return Err(self.replace(1, right, format!("`{name}` is not a kind of packet")));
        };
        self.check_shape(1, &[&PACKET_KEYS, more_keys].concat())?;
        traffic.opcode = self.option("opcode", value::opcode)?;
        let mut through = Vec::from_iter(self.option("node", value::place)?);
        through.extend(self.option("link", value::link)?.into_iter().flatten());
        let from = self.option("from", value::place)?;
        let scope = Scope { from, to: self.option("to", value::place)?, through };
        Ok(Action::Packets { effect, traffic, scope, trigger: self.trigger()? })
    }

    /// `PLACE`, or `PLACE:TOWARD`.
    fn cables(self) -> Result<(String, Option<String>), Mistake> {
        let place = self.operand(1)?;
        let (place, toward) = place.split_once(':').map_or((place, None), |(a, b)| (a, Some(b)));
        Ok((place.to_owned(), toward.map(str::to_owned)))
    }

    fn throttle(self) -> Result<Action, Mistake> {
        // It looks more like `at`, but means `to`.
        if let Some((index, value)) = self.find("rate") {
            let cause = "`throttle` takes to, at, not `rate`".to_owned();
            return Err(self.replace(index, &format!("to={value}"), cause));
        }
        self.check_shape(1, &["to", "at"])?;
        let (place, toward) = self.cables()?;
        match self.option("to", value::bandwidth)? {
            Some(to) => Ok(Action::Throttle { place, toward, to }),
            None => Err(self.insert(2, "to=1Gb/s", "`throttle` needs `to=`".to_owned())),
        }
    }

    fn delay_completions(self) -> Result<Action, Mistake> {
        self.check_shape(1, &["at", "by", "jitter", "rate", "node"])?;
        Ok(Action::DelayCompletions {
            delay: self.delay()?,
            node: self.option("node", value::place)?,
            rate: self.option("rate", value::rate)?.unwrap_or_default(),
        })
    }

    fn calls(self, effect: CallEffect, more_keys: &[&'static str]) -> Result<Action, Mistake> {
        let name = self.operand(1)?;
        let Some(&verb) = Verb::ALL.iter().find(|verb| verb.name() == name) else {
            let right = nearest(name, Verb::ALL.iter().map(|verb| verb.name()));
            return Err(self.replace(1, right, format!("`{name}` is not a verb that can fail")));
        };
        self.check_shape(1, &[&CALL_KEYS, more_keys].concat())?;
        Ok(Action::Calls {
            effect,
            verb,
            node: self.option("node", value::place)?,
            site: self.option("site", value::site)?,
            process: self.option("process", value::positive)?,
            trigger: self.trigger()?,
        })
    }

    fn delay(self) -> Result<Delay, Mistake> {
        let jitter = self.option("jitter", value::duration)?.unwrap_or_default();
        let Some(by) = self.option("by", value::duration)? else {
            self.check_shape(1, &[&PACKET_KEYS[..], &["by", "jitter"]].concat())?;
            return Err(self.insert(2, "by=2ms", "a delay needs `by=`".to_owned()));
        };
        Ok(Delay { by, jitter })
    }

    fn trigger(self) -> Result<Trigger, Mistake> {
        let rate: Probability = self.option("rate", value::rate)?.unwrap_or_default();
        let count = self.option("count", value::positive)?;
        let after = self.option("after", value::count)?;
        match (self.option("nth", value::positive)?, self.find("after")) {
            (Some(_), Some((index, _))) => {
                Err(self.remove(index, "`nth=` and `after=` both say where to start".to_owned()))
            }
            (Some(nth), None) => Ok(Trigger { skip: nth - 1, count: count.or(Some(1)), rate }),
            (None, _) => Ok(Trigger { skip: after.unwrap_or(0), count, rate }),
        }
    }

    fn operand(self, index: usize) -> Result<&'a str, Mistake> {
        if let Some(word) = self.0.get(index).filter(|word| !word.contains('=')) {
            return Ok(word);
        }
        let action = self.0[0].as_str();
        let example = ACTIONS.iter().find(|(name, _)| *name == action).map_or("", |(_, rule)| rule);
        let cause = match action {
            "partition" => "`partition` needs two sides".to_owned(),
            "fail" | "kill" | "unplug" => format!("`{action}` needs a verb"),
            "down" | "up" | "throttle" | "crash" => format!("`{action}` needs a node"),
            "remove" | "add" => format!("`{action}` needs a device"),
            _ => format!("`{action}` needs a kind of packet"),
        };
        Err(self.insert(index, example.split(' ').nth(index).unwrap_or("any"), cause))
    }

    /// After the operands, each word must set one of `keys`, once.
    fn check_shape(self, operands: usize, keys: &[&str]) -> Result<(), Mistake> {
        (1..=operands).try_for_each(|index| self.operand(index).map(drop))?;
        for (index, word) in self.0.iter().enumerate().skip(operands + 1) {
            let Some((key, value)) = word.split_once('=') else {
                let cause = format!("`{word}` is not of the form key=value");
                return Err(match value::likely_key(word).filter(|key| keys.contains(key)) {
                    Some(key) => self.replace(index, &format!("{key}={word}"), cause),
                    None => self.remove(index, cause),
                });
            };
            if !keys.contains(&key) {
                let cause = format!("`{}` takes {}, not `{key}`", self.0[0], keys.join(", "));
                let right = nearest(key, keys.iter().copied());
                let right =
                    if is_typo_of(key, right) { Some(right) } else { value::likely_key(value) };
                return Err(match right.filter(|key| keys.contains(key)) {
                    Some(right) => self.replace(index, &format!("{right}={value}"), cause),
                    None => self.remove(index, cause),
                });
            }
            if self.find(key).is_some_and(|(first, _)| first != index) {
                return Err(self.remove(index, format!("`{key}` is given twice")));
            }
        }
        Ok(())
    }

    fn find(self, key: &str) -> Option<(usize, &'a str)> {
        let value = |word: &'a String| word.strip_prefix(key)?.strip_prefix('=');
        self.0.iter().enumerate().find_map(|(index, word)| Some((index, value(word)?)))
    }

    fn option<T>(
        self,
        key: &str,
        parse: fn(&str) -> Result<T, value::Wrong>,
    ) -> Result<Option<T>, Mistake> {
        let Some((index, text)) = self.find(key) else { return Ok(None) };
        parse(text).map(Some).map_err(|wrong| {
            let cause = format!("`{key}` takes {}, not `{text}`", wrong.expected);
            self.replace(index, &format!("{key}={}", wrong.nearest), cause)
        })
    }

    fn replace(self, index: usize, word: &str, cause: String) -> Mistake {
        let mut mended = self.0.to_vec();
        word.clone_into(&mut mended[index]);
        Mistake { cause, mended }
    }

    fn insert(self, index: usize, word: &str, cause: String) -> Mistake {
        let mut mended = self.0.to_vec();
        mended.insert(index.min(mended.len()), word.to_owned());
        Mistake { cause, mended }
    }

    fn remove(self, index: usize, cause: String) -> Mistake {
        let mut mended = self.0.to_vec();
        mended.remove(index);
        Mistake { cause, mended }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn action(text: &str) -> Action {
        text.parse::<Rule>().unwrap().action
    }

    #[test]
    fn every_example_parses() {
        for (_, example) in ACTIONS {
            assert_eq!(example.parse::<Rule>().unwrap().text, *example);
        }
    }

    #[test]
    fn nth_hits_one_call() {
        let trigger = Trigger { skip: 1, count: Some(1), rate: Probability::ALWAYS };
        assert_eq!(
            action("fail ibv_reg_mr nth=2 errno=ENOMEM"),
            Action::Calls {
                effect: CallEffect::Fail(Errno::ENOMEM),
                verb: Verb::RegMr,
                node: None,
                site: None,
                process: None,
                trigger
            }
        );
    }

    #[test]
    fn a_rule_is_narrowed_by_place_direction_and_opcode() {
        let rule =
            action(" delay\trc by=1.5ms jitter=20µs from=a link=s1:s2 opcode=0x04 rate=0.1%");
        let Action::Packets { effect, traffic, scope, trigger } = rule else { panic!("{rule:?}") };
        let (by, jitter) = (Duration::from_micros(1500), Duration::from_micros(20));
        assert_eq!(effect, Effect::Delay(Delay { by, jitter }));
        assert_eq!((traffic.opcode, trigger.rate), (Some(4), Probability(1000)));
        let through = vec!["s1".into(), "s2".into()];
        assert_eq!(scope, Scope { from: Some("a".into()), to: None, through });
    }

    #[test]
    fn a_wrong_rule_is_refused_with_the_nearest_right_one() {
        for (wrong, right) in [
            ("", "drop any"),
            ("dorp cm.req count=3", "drop cm.req count=3"),
            ("drop cm.rqe cuont=3", "drop cm.req count=3"),
            ("drop req", "drop cm.req"),
            ("drop rate=5%", "drop any rate=5%"),
            ("drop any 5%", "drop any rate=5%"),
            ("drop any rate=5", "drop any rate=5%"),
            ("drop any rate=0.05", "drop any rate=5%"),
            ("drop any rate=150%", "drop any rate=100%"),
            ("drop any rate=0.00001%", "drop any rate=0.0001%"),
            ("drop any probability=5%", "drop any rate=5%"),
            ("drop any count=0", "drop any count=1"),
            ("drop any count=1 count=2", "drop any count=1"),
            ("delay any", "delay any by=2ms"),
            ("delay any 7ms", "delay any by=7ms"),
            ("delay any by=2", "delay any by=2ms"),
            ("delay completion by=1ms", "delay completions by=1ms"),
            ("fail reg_mr errno=enomem", "fail ibv_reg_mr errno=ENOMEM"),
            ("fail srq nth=2", "fail srq"),
            ("kill rdma_acept errno=EIO", "kill rdma_accept"),
            ("fail ibv_reg_mr site=store.c:88", "fail ibv_reg_mr site=0123abcd"),
            ("partition a", "partition a b"),
            ("heal now", "heal"),
            ("add a after=3", "add a"),
            ("remove a afer=3", "remove a after=3"),
            ("throttle a", "throttle a to=1Gb/s"),
            ("throttle a 100Mb/s", "throttle a to=100Mb/s"),
            ("throttle a rate=100Mb/s", "throttle a to=100Mb/s"),
            ("throttle a:b to=1GB/s", "throttle a:b to=8Gb/s"),
        ] {
            let error = wrong.parse::<Rule>().unwrap_err();
            assert_eq!(error.nearest.as_deref(), Some(right), "{error}");
        }
    }

    proptest! {
        #[test]
        fn any_words_give_a_rule_or_a_suggestion_that_parses(
            text in "(drop|delay|fail|kill|trace|up|heal|partition|reorder|throttle|\\PC{0,4})( (any|completions|a:b|(rate|to|by|nth|after|errno|link|opcode|\\PC{0,3})=(5%|1e99s|-1|2ms|\\PC{0,4})|\\PC{0,5})){0,5}"
        ) {
            if let Err(error) = text.parse::<Rule>() {
                prop_assert!(error.nearest.unwrap().parse::<Rule>().is_ok());
            }
        }
    }
}
