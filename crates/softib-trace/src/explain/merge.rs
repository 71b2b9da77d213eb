//! Puts the frames of several captures in one order, though their hosts' clocks differ.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::Analysis;
use super::analysis::Origin;
use super::identity::identity;
use crate::address::Address;
use crate::capture::{Content, Next, Record, Timestamp, elapsed};

const SAMPLE_LEN: usize = 20_000;
/// Two captures show the same traffic if they share this many packets, or half of the smaller sample.
const ENOUGH_IN_COMMON: usize = 256;
/// Bounds the work for a long row of files.
const MAX_REFERENCES: usize = 16;

/// The first packets of a capture, by which its clock is compared with the others.
#[derive(Default)]
pub struct Sample {
    /// By identity. `None` for one that came twice, and so has no one time.
    packets: FxHashMap<u64, Option<(Address, Timestamp)>>,
    frames: usize,
}

impl Sample {
    pub fn add(&mut self, record: &Record<'_>) {
        self.frames += 1;
        if let Content::Transport(found) = &record.content {
            let first = Some((Address::of(&found.packet)[0], record.timestamp));
            self.packets.entry(identity(found)).and_modify(|known| *known = None).or_insert(first);
        }
    }

    pub fn is_full(&self) -> bool {
        self.packets.len() >= SAMPLE_LEN || self.frames >= 10 * SAMPLE_LEN
    }

    /// How far its clock is ahead of the other's. As in NTP, the two directions cancel the time on the way.
    fn lead_over(&self, other: &Self) -> Option<Timestamp> {
        let mut by_sender: FxHashMap<Address, Vec<Timestamp>> = FxHashMap::default();
        for (key, own) in &self.packets {
            if let (Some((sender, own)), Some(Some((_, theirs)))) = (own, other.packets.get(key)) {
                by_sender.entry(*sender).or_default().push(own - theirs);
            }
        }
        let common: usize = by_sender.values().map(Vec::len).sum();
        let enough = (self.packets.len().min(other.packets.len()) / 2).clamp(2, ENOUGH_IN_COMMON);
        let median = |mut leads: Vec<Timestamp>| {
            let middle = leads.len() / 2;
            *leads.select_nth_unstable(middle).1
        };
        let medians: Vec<_> = by_sender.into_values().map(median).collect();
        let lead = medians.iter().min()?.midpoint(*medians.iter().max()?);
        (common >= enough).then_some(lead)
    }
}

/// How far each capture's clock is ahead of that of the first which shows the same traffic.
fn clock_leads(samples: &[Sample]) -> Vec<Timestamp> {
    let mut leads = Vec::new();
    for sample in samples {
        let mut earlier = samples.iter().zip(&leads).take(MAX_REFERENCES);
        let lead = earlier.find_map(|(other, lead)| Some(lead + sample.lead_over(other)?));
        leads.push(lead.unwrap_or(0));
    }
    leads
}

impl Analysis {
    /// Takes all frames of some captures, each with its name and a sample, which may be empty.
    ///
    /// `read` visits the frames of the capture with that index up to a time, as `Reader::read_until` does.
    pub fn add_captures(
        &mut self,
        captures: Vec<(String, Sample)>,
        mut read: impl FnMut(usize, Timestamp, &mut dyn FnMut(&Record<'_>)) -> Next,
    ) {
        let (names, samples): (Vec<_>, Vec<_>) = captures.into_iter().unzip();
        let leads = clock_leads(&samples);
        drop(samples);
        self.name_files(names.into_iter().zip(leads.iter().copied()));
        let mut waiting: BinaryHeap<_> =
            (0..leads.len()).map(|file| Reverse((Timestamp::MIN, file))).collect();
        // A file that starts after another has ended continues it, as those of `tcpdump -C` do.
        let (mut places, mut vacant, mut start) = (vec![None; leads.len()], Vec::new(), None);
        while let Some(Reverse((_, file))) = waiting.pop() {
            let lead = leads[file];
            let limit = waiting.peek().map_or(Timestamp::MAX, |next| next.0.0.saturating_add(lead));
            let mut visit = |record: &Record<'_>| {
                let place = *places[file].get_or_insert_with(|| vacant.pop().unwrap_or(file));
                let time = record.timestamp - lead;
                let time = elapsed(*start.get_or_insert(time), time);
                self.add_from(record, Origin { file, place, time });
            };
            match std::iter::repeat_with(|| read(file, limit, &mut visit))
                .find(|&next| next != Next::More)
            {
                Some(Next::At(time)) => waiting.push(Reverse((time - lead, file))),
                _ => vacant.extend(places[file]),
            }
        }
    }
}
