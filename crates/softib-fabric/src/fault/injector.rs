//! The rules in force, and what they do to each packet and call.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use softib_core::device::PortId;
use softib_core::distribution::Delay;
use softib_core::route::Frame;
use softib_core::time::{Duration, Instant};
use softib_core::verb::Verb;
use softib_transport::CompletionDelay;

use super::call::{Call, Callers};
use super::rule::{Action, CallEffect, Effect, Rule, Trigger};
use super::tracer::Tracer;
use super::traffic::{is_counted, is_mad};
use super::{Event, Loss, Traffic};
use crate::fault::AdapterFaults;

pub type Ports = BTreeSet<PortId>;
/// The ports that each name in a rule stands for.
pub type Places = BTreeMap<String, Ports>;

/// The ports that a packet passes. An end on a real network is `None`.
#[derive(Debug, Clone, Copy)]
pub struct PacketPath<'a> {
    pub from: Option<PortId>,
    pub to: Option<PortId>,
    pub via: &'a [PortId],
}

/// What becomes of a packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Verdict {
    /// Zero if it is lost.
    pub copies: u8,
    pub corrupt: bool,
    pub arrives: Instant,
}

/// What becomes of a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CallVerdict {
    /// No rule in force can ever strike this process's calls from this site.
    Exempt,
    Spared,
    Struck(CallEffect),
}

/// The management datagrams, or the data, from one port to another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Stream {
    from: Option<PortId>,
    to: Option<PortId>,
    is_data: bool,
}

struct InForce {
    rule: Rule,
    places: Places,
    seen: u64,
    hit: u64,
    callers: Callers,
}

pub struct Injector {
    rng: ChaCha8Rng,
    seed: u64,
    rules: Vec<InForce>,
    /// How many rules on calls there have been.
    call_rules: u64,
    tracer: Option<Tracer>,
    /// When the last delayed packet arrives that each stream must stay behind.
    last_arrivals: BTreeMap<Stream, Instant>,
    events: VecDeque<Event>,
}

impl Injector {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: ChaCha8Rng::seed_from_u64(seed),
            seed,
            rules: Vec::new(),
            call_rules: 0,
            tracer: None,
            last_arrivals: BTreeMap::new(),
            events: VecDeque::new(),
        }
    }

    /// Keeps `rule` in force. `places` has an entry for each of its [`Rule::places`].
    pub fn add(&mut self, rule: Rule, places: Places) {
        self.call_rules += u64::from(matches!(rule.action, Action::Calls { .. } | Action::Trace));
        if rule.action == Action::Trace {
            self.tracer = Some(Tracer::default());
        }
        self.rules.push(InForce { rule, places, seen: 0, hit: 0, callers: Callers::default() });
    }

    /// Drops what these ports send each other, which crosses no cable.
    pub fn cut_loopback(&mut self, ports: Ports) {
        let (side, text) = (vec![String::new()], "unplug".to_owned());
        let rule = Rule { text, at: Duration::ZERO, action: Action::Partition(side.clone(), side) };
        let places = Places::from([(String::new(), ports)]);
        if !self.rules.iter().any(|it| it.rule == rule && it.places == places) {
            self.add(rule, places);
        }
    }

    pub fn clear(&mut self) {
        self.rules.clear();
        self.tracer = None;
        self.last_arrivals.clear();
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(|in_force| !in_force.is_spent()).map(|in_force| &in_force.rule)
    }

    pub fn is_partitioned(&self, from: PortId, to: PortId) -> bool {
        let path = PacketPath { from: Some(from), to: Some(to), via: &[] };
        self.rules.iter().any(|in_force| in_force.separates(path))
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Whether any rule names data, on whatever path.
    pub fn names_data(&self) -> bool {
        self.rules.iter().any(InForce::names_data)
    }

    /// The rules that data on this path can meet, if its sender can judge them all. If not, it must come here.
    pub fn losses(&self, path: PacketPath<'_>) -> Option<Vec<Loss>> {
        let met = self.rules.iter().filter(|in_force| in_force.wants_data(path));
        let losses: Vec<_> = met.map(InForce::as_loss).collect::<Option<_>>()?;
        (losses.len() <= Loss::MOST).then_some(losses)
    }

    pub fn judge(&mut self, now: Instant, path: PacketPath<'_>, frame: &Frame) -> Verdict {
        let mut verdict = Verdict { copies: 1, corrupt: false, arrives: now };
        let (mut delayed, mut overtaken) = (Duration::ZERO, Duration::ZERO);
        let mut delayed_as_data = Duration::ZERO;
        self.events.extend(self.tracer.as_mut().and_then(|tracer| tracer.packet(frame)));
        for in_force in &mut self.rules {
            let Some(effect) = in_force.effect_on(path, frame, &mut self.rng) else { continue };
            let (rule, packet) = (in_force.rule.text.clone(), frame.into());
            self.events.push_back(match effect {
                Effect::Drop => {
                    verdict.copies = 0;
                    Event::Dropped { rule, packet }
                }
                Effect::Corrupt => {
                    verdict.corrupt = true;
                    Event::Corrupted { rule, packet }
                }
                Effect::Duplicate => {
                    verdict.copies = verdict.copies.saturating_add(1);
                    Event::Duplicated { rule, packet }
                }
                Effect::Delay(delay) => {
                    let by = delay.sample(&mut self.rng);
                    delayed += by;
                    delayed_as_data += if in_force.names_data() { by } else { Duration::ZERO };
                    Event::Delayed { rule, packet, by }
                }
                Effect::Reorder(longest) => {
                    let by = Delay { by: longest / 2, jitter: longest / 2 }.sample(&mut self.rng);
                    overtaken += by;
                    Event::Delayed { rule, packet, by }
                }
            });
            if verdict.copies == 0 || verdict.corrupt {
                return verdict;
            }
        }
        let stream = |is_data| Stream { from: path.from, to: path.to, is_data };
        let ahead = self.last_arrivals.get(&stream(!is_mad(frame))).copied();
        let in_order = ahead.unwrap_or(now).max(now + delayed);
        // Data that no rule names takes the direct path, and must fare the same when something else brings it here.
        for (is_data, delay) in [(false, delayed), (true, delayed_as_data)] {
            if !delay.is_zero() {
                let last = self.last_arrivals.entry(stream(is_data)).or_default();
                *last = (now + delay).max(*last);
            }
        }
        verdict.arrives = in_order + overtaken;
        verdict
    }

    pub fn judge_call(&mut self, call: &Call) -> CallVerdict {
        self.events.extend(self.tracer.as_mut().and_then(|tracer| tracer.call(call)));
        let mut verdict = CallVerdict::Exempt;
        for in_force in &mut self.rules {
            let Some((effect, trigger)) = in_force.aimed_at(call) else { continue };
            verdict = CallVerdict::Spared;
            if in_force.fires(trigger, &mut self.rng) {
                let (rule, verb) = (in_force.rule.text.clone(), call.verb);
                self.events.push_back(match effect {
                    CallEffect::Fail(errno) => {
                        Event::VerbFailed { rule, verb: verb.to_string(), errno }
                    }
                    CallEffect::Kill => Event::Killed { rule, verb },
                    CallEffect::Unplug => Event::Unplugged { rule, verb },
                });
                return CallVerdict::Struck(effect);
            }
        }
        verdict
    }

    /// Takes out a rule whose `after=` has run out, as the rule that is now due.
    pub fn take_due(&mut self) -> Option<(Rule, Places)> {
        let is_due = |it: &InForce| matches!(it.rule.action, Action::After { .. }) && it.hit != 0;
        let InForce { rule, places, .. } = self.rules.remove(self.rules.iter().position(is_due)?);
        Some((Rule { action: rule.action.in_the_end().clone(), ..rule }, places))
    }

    /// Forgets the rules that have used up their count, and says whether there were any.
    ///
    /// A delay stays while any data is held, or what follows would overtake that on the direct path.
    pub fn retire_spent(&mut self, now: Instant) -> bool {
        let before = self.rules.len();
        let is_data_held = || self.last_arrivals.iter().any(|(it, &last)| it.is_data && last > now);
        self.rules.retain(|in_force| {
            let delays =
                matches!(in_force.rule.action, Action::Packets { effect: Effect::Delay(_), .. });
            !in_force.is_spent() || delays && in_force.names_data() && is_data_held()
        });
        self.rules.len() != before
    }

    /// What the adapters of the node that has `port` must apply themselves.
    pub fn adapter_faults(&self, port: PortId) -> AdapterFaults {
        let mut faults = AdapterFaults::default();
        for in_force in &self.rules {
            match &in_force.rule.action {
                Action::Trace => faults.verbs.extend(Verb::ALL),
                Action::Calls { verb, node, .. } if in_force.covers(node.as_ref(), Some(port)) => {
                    faults.verbs.push(*verb);
                }
                Action::DelayCompletions { delay: Delay { by, jitter }, node, rate }
                    if in_force.covers(node.as_ref(), Some(port)) =>
                {
                    faults.completion_delay = Some(CompletionDelay {
                        by: *by,
                        jitter: *jitter,
                        parts_per_million: rate.0,
                        seed: self.seed,
                    });
                }
                _ => {}
            }
        }
        if !faults.verbs.is_empty() {
            faults.call_rules = self.call_rules;
        }
        faults
    }
}

impl InForce {
    fn effect_on(
        &mut self,
        path: PacketPath<'_>,
        frame: &Frame,
        rng: &mut impl Rng,
    ) -> Option<Effect> {
        if let Action::After { packets: skip, .. } = self.rule.action {
            let trigger = Trigger { skip, count: Some(1), ..Trigger::default() };
            return (self.would_cut(path) && is_counted(frame) && self.fires(trigger, rng))
                .then_some(Effect::Drop);
        }
        let Action::Packets { effect, traffic, trigger, .. } = self.rule.action else {
            return self.separates(path).then_some(Effect::Drop);
        };
        (self.is_in_scope(path) && Traffic::matches(&traffic, frame) && self.fires(trigger, rng))
            .then_some(effect)
    }

    fn wants_data(&self, path: PacketPath<'_>) -> bool {
        match self.rule.action {
            Action::After { .. } | Action::Partition(..) => self.would_cut(path),
            _ => self.names_data() && self.is_in_scope(path),
        }
    }

    fn as_loss(&self) -> Option<Loss> {
        let Action::Packets {
            effect: effect @ (Effect::Drop | Effect::Corrupt),
            traffic,
            trigger: Trigger { skip: 0, count: None, rate },
            ..
        } = self.rule.action
        else {
            return None;
        };
        let (rule, corrupts) = (self.rule.text.clone(), effect == Effect::Corrupt);
        Some(Loss { rule, corrupts, traffic: traffic.of_data()?, rate })
    }

    fn is_in_scope(&self, path: PacketPath<'_>) -> bool {
        let Action::Packets { scope, .. } = &self.rule.action else { return false };
        let passed = || path.via.iter().copied().chain(path.from).chain(path.to);
        self.covers(scope.from.as_ref(), path.from)
            && self.covers(scope.to.as_ref(), path.to)
            && scope
                .through
                .iter()
                .all(|place| passed().any(|port| self.covers(Some(place), Some(port))))
    }

    fn aimed_at(&mut self, call: &Call) -> Option<(CallEffect, Trigger)> {
        let Action::Calls { effect, verb, ref node, site, process, trigger } = self.rule.action
        else {
            return None;
        };
        let matches = verb == call.verb
            && self.covers(node.as_ref(), Some(call.port))
            && site.is_none_or(|site| site == call.site_hash())
            && process.is_none_or(|process| process == self.callers.note(call.client).0);
        matches.then_some((effect, trigger))
    }

    fn is_spent(&self) -> bool {
        matches!(self.rule.action, Action::Packets { trigger, .. } | Action::Calls { trigger, .. } if trigger.count == Some(self.hit))
    }

    fn names_data(&self) -> bool {
        matches!(self.rule.action, Action::Packets { traffic, .. } if traffic.includes_data())
            || matches!(self.rule.action, Action::After { .. })
    }

    fn separates(&self, path: PacketPath<'_>) -> bool {
        matches!(self.rule.action, Action::Partition(..)) && self.would_cut(path)
    }

    /// Whether the path ends once the rule has taken effect.
    fn would_cut(&self, path: PacketPath<'_>) -> bool {
        let is_at = |place, port| self.covers(Some(place), port);
        match self.rule.action.in_the_end() {
            Action::Partition(left, right) => {
                let is_on =
                    |side: &[String], port| side.iter().any(|place| self.covers(Some(place), port));
                (is_on(left, path.from) && is_on(right, path.to))
                    || (is_on(right, path.from) && is_on(left, path.to))
            }
            Action::SetLink { place, toward: Some(toward), .. } => {
                path.via.chunks_exact(2).any(|hop| {
                    let [one, other] = [hop[0], hop[1]].map(Some);
                    is_at(place, one) && is_at(toward, other)
                        || is_at(place, other) && is_at(toward, one)
                })
            }
            Action::SetLink { place, .. }
            | Action::SetDevice { place, .. }
            | Action::Crash(place) => path
                .via
                .iter()
                .copied()
                .map(Some)
                .chain([path.from, path.to])
                .any(|port| is_at(place, port)),
            _ => false,
        }
    }

    /// A place that is not given covers everything.
    fn covers(&self, place: Option<&String>, port: Option<PortId>) -> bool {
        place.is_none_or(|place| {
            self.places.get(place).zip(port).is_some_and(|(ports, port)| ports.contains(&port))
        })
    }

    fn fires(&mut self, trigger: Trigger, rng: &mut impl Rng) -> bool {
        self.seen += 1;
        let fires =
            self.seen > trigger.skip && trigger.count != Some(self.hit) && trigger.rate.sample(rng);
        self.hit += u64::from(fires);
        fires
    }
}

#[cfg(test)]
mod tests {
    use softib_core::device::DeviceId;
    use softib_core::errno::Errno;
    use softib_core::id::ClientId;
    use softib_core::site::{Module, Role, Site, Stack};
    use softib_wire::packet::Headers;
    use softib_wire::{QKey, Qpn};

    use super::CallVerdict::{Exempt, Spared, Struck};
    use super::*;

    fn port(device: u32) -> PortId {
        PortId { device: DeviceId(device), number: 1 }
    }

    fn injector(seed: u64, rule: &str) -> Injector {
        let places = ["a", "b", "c"].into_iter().zip(0..);
        let places = places.map(|(name, device)| (name.to_owned(), Ports::from([port(device)])));
        let mut injector = Injector::new(seed);
        injector.add(rule.parse().unwrap(), places.collect());
        injector
    }

    fn send(injector: &mut Injector, from: u32, to: u32) -> Verdict {
        let headers = Headers::datagram(Qpn::new(0x100), QKey(1), Qpn::new(0x101));
        let frame = Frame { route: Default::default(), headers, payload: Vec::new() };
        let path = PacketPath { from: Some(port(from)), to: Some(port(to)), via: &[] };
        injector.judge(Instant(0), path, &frame)
    }

    #[test]
    fn a_counted_rule_skips_hits_and_retires() {
        let mut injector = injector(0, "drop ud.send after=1 count=2");
        let copies: Vec<u8> = (0..4).map(|_| send(&mut injector, 0, 1).copies).collect();
        assert_eq!(copies, [1, 0, 0, 1]);
        assert!(injector.retire_spent(Instant(0)));
        assert!(!injector.names_data());
    }

    #[test]
    fn a_cut_waits_for_the_packets_that_it_would_stop() {
        for rule in
            ["down b after=2", "partition a b after=2", "crash b after=2", "remove b after=2"]
        {
            let mut injector = injector(0, rule);
            let passed = [(0, 1), (0, 2), (1, 0), (2, 0)]
                .map(|(from, to)| send(&mut injector, from, to).copies);
            assert_eq!((passed, injector.take_due()), ([1; 4], None), "{rule}");
            assert_eq!(send(&mut injector, 0, 1).copies, 0);
            let plain: Rule = rule.trim_end_matches(" after=2").parse().unwrap();
            assert_eq!(injector.take_due().unwrap().0.action, plain.action);
            assert_eq!(injector.rules().count(), 0);
        }
    }

    #[test]
    fn a_rate_is_met_and_a_seed_repeats() {
        let run = |seed| {
            let mut injector = injector(seed, "drop any rate=5%");
            (0..10_000).map(|_| send(&mut injector, 0, 1).copies == 0).collect::<Vec<_>>()
        };
        assert!((400..600).contains(&run(1).iter().filter(|lost| **lost).count()));
        assert_eq!(run(1), run(1));
        assert_ne!(run(1), run(2));
    }

    #[test]
    fn only_reorder_lets_packets_overtake() {
        let arrivals = |rule| {
            let mut injector = injector(0, rule);
            (0..100).map(|_| send(&mut injector, 0, 1).arrives).collect::<Vec<_>>()
        };
        let delayed = arrivals("delay any by=2ms jitter=1ms");
        assert!(delayed.is_sorted());
        assert!(delayed.iter().all(|at| (1_000_000..=3_000_000).contains(&at.0)));
        assert!(!arrivals("reorder any rate=10%").is_sorted());
    }

    #[test]
    fn places_narrow_a_rule() {
        let lost = |rule| {
            let mut injector = injector(0, rule);
            [(0, 1), (1, 0), (0, 2), (1, 2)]
                .map(|(from, to)| send(&mut injector, from, to).copies == 0)
        };
        assert_eq!(lost("drop any from=a"), [true, false, true, false]);
        assert_eq!(lost("drop any to=a"), [false, true, false, false]);
        assert_eq!(lost("drop any node=a"), [true, true, true, false]);
        assert_eq!(lost("drop any link=a:b"), [true, true, false, false]);
        assert_eq!(lost("partition a b,c"), [true, true, true, false]);
        assert_eq!(lost("drop cm"), [false; 4]);
    }

    #[test]
    fn only_the_nth_call_on_that_node_fails() {
        let mut injector = injector(0, "fail ibv_reg_mr nth=2 errno=ENOMEM node=a");
        assert_eq!(injector.adapter_faults(port(0)).verbs, [Verb::RegMr]);
        assert_eq!(injector.adapter_faults(port(1)), AdapterFaults::default());
        let calls = [0, 1, 0, 0].map(|device| injector.judge_call(&call(device, 0, 0)));
        assert_eq!(calls, [Spared, Exempt, Struck(CallEffect::Fail(Errno::ENOMEM)), Spared]);
    }

    fn call(device: u32, client: u32, offset: u64) -> Call {
        let module = Module { path: format!("/{client}/store").into(), build_id: Vec::new() };
        let stack = Stack { modules: vec![module], frames: vec![(0, offset), (1, client.into())] };
        let site = Some(Site { role: Role::Called, process: String::new(), stack });
        Call { verb: Verb::RegMr, client: ClientId(client), port: port(device), site }
    }

    #[test]
    fn what_a_trace_names_is_what_a_rule_strikes() {
        let calls = [(7, 0x10), (7, 0x10), (7, 0x20), (3, 0x10)];
        let calls = calls.map(|(client, offset)| call(0, client, offset));
        let mut tracing = injector(0, "trace");
        assert!(calls.iter().all(|call| tracing.judge_call(call) == Exempt));
        let struck = std::iter::from_fn(|| tracing.poll_event()).map(|event| {
            let Event::TracedCall { verb, hash, process, .. } = event else { panic!("{event}") };
            let mut injector = injector(0, &format!("kill {verb} site={hash} process={process}"));
            calls.each_ref().map(|call| u8::from(injector.judge_call(call) != Exempt))
        });
        assert_eq!(struck.collect::<Vec<_>>(), [[1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]);
    }
}
