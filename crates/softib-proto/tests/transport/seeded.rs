//! Random traffic both ways on a wire that loses, duplicates and reorders.
//!
//! `SOFTIB_SEEDS=FIRST..END` chooses the seeds. `docs/transport.md` has the command for a million.

use std::collections::BTreeMap;
use std::ops::Range;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use softib_proto::time::{Duration, Instant};
use softib_proto::transport::*;
use softib_wire::packet::Headers;
use softib_wire::{Mtu, Psn, RKey};

use crate::host::{Datum, Host, Setup, pattern};
use crate::pair::Pair;

const MESSAGES: u32 = 12;
/// Each message has one slot in each area of memory.
const SLOT: u32 = 2048;
const SOURCE: u32 = 0;
const WRITTEN: u32 = MESSAGES * SLOT;
const READ: u32 = 2 * MESSAGES * SLOT;
const RECEIVED: u32 = 3 * MESSAGES * SLOT;
const COUNTER: u32 = 4 * MESSAGES * SLOT;
const RECEIVE_IDS: u64 = 1000;

#[derive(Clone, Copy)]
struct Message {
    work: Work,
    length: u32,
    is_forbidden: bool,
}

fn slot(area: u32, index: usize, length: u32) -> Range<u32> {
    let start = area + index as u32 * SLOT;
    start..start + length
}

fn bytes(host: &Host, range: Range<u32>) -> Vec<u8> {
    host.memory.get(range.start as usize..range.end as usize)
}

enum Happening {
    Arrive(Box<Datum>),
    Post(usize),
    Receive,
}

/// How the engines are driven.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    /// As an adapter does: by the express paths where they apply, and with one turn to send after each batch.
    Adapter,
    /// The same, with a turn after each happening, so that sending early changes no order.
    Express,
    /// Like `Express`, but by the general paths alone.
    General,
}

struct Run {
    style: Style,
    /// Every packet that was sent, with its time.
    sent: Vec<(Instant, Headers)>,
    sent_at_once: usize,
    random: ChaCha8Rng,
    hosts: [Host; 2],
    plans: [Vec<Message>; 2],
    receives_posted: [usize; 2],
    /// By time, then by order of insertion. The number is the host that it happens to.
    agenda: BTreeMap<(Instant, u32), (usize, Happening)>,
    scheduled: u32,
    loss: f64,
    duplication: f64,
    reordering: f64,
    retry_count: u8,
    rnr_retry: u8,
    timeout: Duration,
    last_progress: [Instant; 2],
    completions: [Vec<Completion>; 2],
    /// Whether to print every arrival and event, as a replay of one seed does.
    is_traced: bool,
}

impl Run {
    fn new(seed: u64, sources: &[Vec<u8>; 2], style: Style, is_traced: bool) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let (depth, timeout) = (Some(random.random_range(1..=4)), random.random_range(8..=12));
        let psn = Some(Psn::new(0u32.wrapping_sub(random.random_range(0..64))));
        let (retry_count, rnr_retry) =
            *[(7, 7), (7, 7), (7, 7), (7, 2), (2, 7)].choose(&mut random).unwrap();
        let attributes = QpAttributes {
            path_mtu: Some(Mtu::B256),
            timeout: Some(timeout),
            retry_count: Some(retry_count),
            rnr_retry: Some(rnr_retry),
            min_rnr_timer: Some(random.random_range(6..=12)),
            max_rd_atomic: depth,
            max_dest_rd_atomic: depth,
            rq_psn: psn,
            sq_psn: psn,
            ..QpAttributes::default()
        };
        let Pair { a, b, .. } = Pair::connected(Setup {
            room: *[Room::Packet, Room::Run(700), Room::Run(u32::MAX)].choose(&mut random).unwrap(),
            capacity: *[1, 3, usize::MAX].choose(&mut random).unwrap(),
            is_lossy: random.random(),
            memory: COUNTER as usize + 8,
            attributes,
            ..Setup::default()
        });
        a.memory.set(SOURCE as usize, &sources[0]);
        b.memory.set(SOURCE as usize, &sources[1]);
        let mut run = Self {
            plans: [&b, &a].map(|peer| {
                (0..MESSAGES as usize).map(|index| message(&mut random, peer, index)).collect()
            }),
            hosts: [a, b],
            style,
            sent: Vec::new(),
            sent_at_once: 0,
            receives_posted: [0; 2],
            agenda: BTreeMap::new(),
            scheduled: 0,
            loss: f64::from(random.random_range(0..=20)) / 100.0,
            duplication: f64::from(random.random_range(0..=10)) / 100.0,
            reordering: f64::from(random.random_range(0..=10)) / 100.0,
            retry_count,
            rnr_retry,
            timeout: Duration::from_nanos(4096 << timeout),
            last_progress: [Instant(0); 2],
            completions: Default::default(),
            is_traced,
            random,
        };
        for side in 0..2 {
            let (mut posting, mut receiving) = (0, 0);
            for index in 0..MESSAGES as usize {
                posting += run.random.random_range(0..30);
                receiving += run.random.random_range(0..80);
                run.schedule(posting, side, Happening::Post(index));
                run.schedule(receiving, side, Happening::Receive);
            }
        }
        run
    }

    fn schedule(&mut self, microseconds: u64, side: usize, happening: Happening) {
        self.scheduled += 1;
        let at = self.hosts[0].now + Duration::from_micros(microseconds);
        self.agenda.insert((at, self.scheduled), (side, happening));
    }

    fn carry(&mut self, datum: Datum, to: usize) {
        if datum.run.is_some() && self.random.random() {
            return datum.packets().into_iter().for_each(|packet| self.carry(packet, to));
        }
        for _ in 0..1 + u8::from(self.random.random_bool(self.duplication)) {
            let late = if self.random.random_bool(self.reordering) {
                self.random.random_range(1..300)
            } else {
                0
            };
            if !self.random.random_bool(self.loss) {
                self.schedule(10 + late, to, Happening::Arrive(datum.clone().into()));
            }
        }
    }

    fn happen(&mut self, side: usize, happening: Happening) {
        let host = &mut self.hosts[side];
        match happening {
            Happening::Arrive(mut datum) => {
                if self.style == Style::General {
                    // A run of one packet means the same, and is never taken for an expected one.
                    datum.run.get_or_insert(Mtu::B256);
                }
                host.take_in(&datum);
                if self.is_traced {
                    let (bth, syndrome) =
                        (datum.headers.bth, datum.headers.aeth.map(|aeth| aeth.syndrome));
                    println!("{:?} to {side}: {} {} {syndrome:?}", host.now, bth.opcode, bth.psn);
                    std::iter::from_fn(|| host.engine.poll_event())
                        .for_each(|event| println!("  {event}"));
                }
            }
            Happening::Post(index) => {
                let Message { work, length, .. } = self.plans[side][index];
                let area = if matches!(work, Work::Read { .. } | Work::FetchAdd { .. }) {
                    READ
                } else {
                    SOURCE
                };
                let (id, range) = (index as u64, slot(area, index, length));
                if self.style != Style::General && host.send_at_once(id, work, range.clone()) {
                    self.sent_at_once += 1;
                } else {
                    host.post(id, work, range);
                }
            }
            Happening::Receive => {
                let index = self.receives_posted[side];
                host.receive(RECEIVE_IDS + index as u64, slot(RECEIVED, index, SLOT));
                self.receives_posted[side] += 1;
            }
        }
    }

    fn transmit(&mut self, side: usize) {
        while self.hosts[side].engine.has_transmit() || !self.hosts[side].link.outbox.is_empty() {
            for datum in self.hosts[side].transmit() {
                self.sent.push((self.hosts[side].now, datum.headers));
                self.carry(datum, 1 - side);
            }
        }
    }

    fn play(&mut self) {
        for _ in 0..100_000 {
            let timers = self.hosts.iter().filter_map(|host| host.engine.poll_timeout());
            let Some(now) = timers.chain(self.agenda.keys().next().map(|key| key.0)).min() else {
                return;
            };
            self.hosts.iter_mut().for_each(|host| host.advance_to(now));
            if self.style != Style::Adapter {
                (0..2).for_each(|side| self.transmit(side));
            }
            while let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 == now) {
                let (side, happening) = entry.remove();
                self.happen(side, happening);
                if self.style != Style::Adapter {
                    self.transmit(side);
                }
            }
            for side in 0..2 {
                self.transmit(side);
                while let Some(completion) = self.hosts[side].engine.poll_cq(self.hosts[side].cq) {
                    self.check_completion(side, &completion);
                    self.completions[side].push(completion);
                }
            }
        }
        panic!("the run never ends");
    }

    /// The checks that must hold at the very moment when a completion appears.
    fn check_completion(&mut self, side: usize, done: &Completion) {
        let (host, peer) = (&self.hosts[side], &self.hosts[1 - side]);
        if done.id >= RECEIVE_IDS {
            return match done.status {
                Status::Success => self.check_receive(side, done),
                status => assert_eq!(status, Status::Flushed),
            };
        }
        let index = done.id as usize;
        let Message { work, length, is_forbidden } = self.plans[side][index];
        let (ours, theirs) = (
            |area| bytes(host, slot(area, index, length)),
            |area| bytes(peer, slot(area, index, length)),
        );
        match (done.status, work) {
            (Status::Success, _) if is_forbidden => panic!("a forbidden request succeeded"),
            (Status::Success, Work::Write { .. }) => assert!(theirs(WRITTEN) == ours(SOURCE)),
            (Status::Success, Work::Read { .. }) => assert!(ours(READ) == theirs(SOURCE)),
            (Status::Success, Work::FetchAdd { .. }) => {
                assert_eq!(ours(READ), self.atomics(side, index).to_ne_bytes())
            }
            (Status::Success | Status::Flushed, _) => {}
            (Status::RemoteAccess, _) => assert!(is_forbidden),
            (Status::RnrRetryExceeded, _) => assert!(self.rnr_retry < 7 && uses_receive(work)),
            (Status::RetryExceeded, _) => {
                let is_peer_dead = peer.engine.summary(peer.qp).unwrap().state == QpState::Error;
                assert!(is_peer_dead || self.loss + self.reordering + self.duplication > 0.0);
                // Every other retry may go on a NAK rather than on a timeout.
                assert!(
                    host.now - self.last_progress[side]
                        >= self.timeout * u32::from(self.retry_count / 2)
                );
            }
            (status, _) => panic!("{status} is never right here"),
        }
        self.last_progress[side] = host.now;
    }

    fn check_receive(&self, side: usize, done: &Completion) {
        let (host, peer, nth) =
            (&self.hosts[side], &self.hosts[1 - side], (done.id - RECEIVE_IDS) as usize);
        let mut senders = self.plans[1 - side]
            .iter()
            .enumerate()
            .filter(|(_, message)| uses_receive(message.work));
        let (index, message) = senders.nth(nth).expect("a message arrived twice");
        assert_eq!((done.immediate as usize, done.length), (index, message.length));
        let landed = if done.kind == CompletionKind::Receive {
            slot(RECEIVED, nth, SLOT)
        } else {
            slot(WRITTEN, index, SLOT)
        };
        let mut expected = bytes(peer, slot(SOURCE, index, message.length));
        expected.resize(SLOT as usize, 0);
        assert!(bytes(host, landed) == expected);
    }

    /// How many of a side's first `messages` are atomics.
    fn atomics(&self, side: usize, messages: usize) -> u64 {
        self.plans[side][..messages]
            .iter()
            .filter(|message| matches!(message.work, Work::FetchAdd { .. }))
            .count() as u64
    }

    /// Returns how many of a side's messages succeeded.
    fn check_end(&mut self, side: usize) -> usize {
        let sends: Vec<_> =
            self.completions[side].iter().filter(|done| done.id < RECEIVE_IDS).collect();
        assert!(
            sends.iter().map(|done| done.id).eq(0..MESSAGES.into()),
            "each request completes once, in order"
        );
        let succeeded = sends.iter().take_while(|done| done.status == Status::Success).count();
        assert!(sends.iter().skip(succeeded + 1).all(|done| done.status == Status::Flushed));
        if sends.get(succeeded).is_some_and(|done| done.status == Status::Flushed) {
            assert_eq!(
                self.hosts[side].async_events(),
                [AsyncKind::QpAccessError],
                "a flush needs a cause"
            );
        }
        let receives = self.completions[1 - side].iter().filter(|done| done.id >= RECEIVE_IDS);
        assert!(receives.clone().zip(RECEIVE_IDS..).all(|(done, id)| done.id == id));
        let acknowledged = self.plans[side][..succeeded]
            .iter()
            .filter(|message| uses_receive(message.work))
            .count();
        assert!(receives.filter(|done| done.status == Status::Success).count() >= acknowledged);
        let counter = u64::from_ne_bytes(
            bytes(&self.hosts[1 - side], COUNTER..COUNTER + 8).try_into().unwrap(),
        );
        assert!(
            (self.atomics(side, succeeded)..=self.atomics(side, MESSAGES as usize))
                .contains(&counter)
        );
        succeeded
    }
}

fn uses_receive(work: Work) -> bool {
    matches!(work, Work::Send { .. } | Work::Write { immediate: Some(_), .. })
}

fn message(random: &mut ChaCha8Rng, peer: &Host, index: usize) -> Message {
    let length = if random.random() {
        random.random_range(0..SLOT)
    } else {
        *[0, 8, 256, 257, 512].choose(random).unwrap()
    };
    let (at, immediate) = (|area| peer.at(slot(area, index, 0).start.into()), Some(index as u32));
    let is_forbidden = random.random_ratio(1, 300);
    let (work, length) = match random.random_range(0..5) {
        _ if is_forbidden => (
            Work::Write { to: Remote { key: RKey(0), ..at(WRITTEN) }, immediate: None },
            length + 1,
        ),
        0 => (Work::Send { immediate }, length),
        1 => (Work::Write { to: at(WRITTEN), immediate }, length),
        2 => (Work::Write { to: at(WRITTEN), immediate: None }, length),
        3 => (Work::Read { from: at(SOURCE) }, length),
        _ => (Work::FetchAdd { at: peer.at(COUNTER.into()), add: 1 }, 8),
    };
    Message { work, length, is_forbidden }
}

fn sources() -> [Vec<u8>; 2] {
    [1, 2].map(|salt| pattern((MESSAGES * SLOT) as usize, salt))
}

#[test]
fn the_express_paths_send_the_same_packets_and_completions_as_the_general_ones() {
    let (sources, mut sent_at_once) = (sources(), 0);
    for seed in 0..500 {
        let [express, general] = [Style::Express, Style::General].map(|style| {
            let mut run = Run::new(seed, &sources, style, false);
            run.play();
            run
        });
        assert!(express.sent == general.sent, "the packets of seed {seed} differ");
        assert_eq!(express.completions, general.completions, "seed {seed}");
        sent_at_once += express.sent_at_once;
    }
    assert!(sent_at_once > 200, "only {sent_at_once} requests took the express path");
}

#[test]
fn every_message_arrives_once_in_order_and_intact_or_fails_with_the_right_status() {
    let range = std::env::var("SOFTIB_SEEDS").unwrap_or("0..1000".into());
    let bounds =
        range.split_once("..").and_then(|(first, end)| first.parse().ok().zip(end.parse().ok()));
    let (first, end): (u64, u64) = bounds.expect("SOFTIB_SEEDS must look like 0..1000");
    let sources = sources();
    let mut succeeded = 0;
    for seed in first..end {
        let outcome = std::panic::catch_unwind(|| {
            let mut run = Run::new(seed, &sources, Style::Adapter, end - first == 1);
            run.play();
            run.check_end(0) + run.check_end(1)
        });
        succeeded += outcome
            .unwrap_or_else(|_| panic!("replay with SOFTIB_SEEDS={seed}..{}", seed + 1))
            as u64;
    }
    let posted = (end - first) * 2 * u64::from(MESSAGES);
    println!("{} seeds: {succeeded} of {posted} messages succeeded", end - first);
    // Failing everything would pass the checks above.
    assert!(end - first < 100 || succeeded * 10 > posted * 8);
}
