//! How long a link really takes to carry a packet. Its [rate](crate::rate) is only reported.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::time::Duration;

const PREFIXES: [(&str, f64); 4] = [("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)];
const BITS: [&str; 4] = ["b/s", "bps", "bit/s", "bit"];
const LEAST: f64 = 1e3;
const MOST: f64 = 1e13;

/// One direction of a link. The default slows nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LinkTiming {
    pub bandwidth: Option<Bandwidth>,
    pub latency: Duration,
}

/// Bits a second, written like `2.5Gb/s`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bandwidth(u64);

impl Bandwidth {
    pub const EXPECTED: &str = "a bandwidth from 1kb/s to 10Tb/s, such as 100Mb/s or 2.5Gb/s";

    pub fn time_for(self, bytes: u32) -> Duration {
        Duration::from_nanos(u64::from(bytes).saturating_mul(8_000_000_000).div_ceil(self.0))
    }

    pub fn bytes_in(self, time: Duration) -> u64 {
        (self.0 as f64 / 8.0 * time.as_secs_f64()) as u64
    }

    /// What was probably meant by `text`, which may count bytes or lack its unit.
    pub fn nearest(text: &str) -> Self {
        let (number, scale, unit) = split(text).unwrap_or((1.0, None, ""));
        let bits = if unit.starts_with('B') { 8.0 } else { 1.0 };
        let scale = scale.unwrap_or(if unit.is_empty() && number < LEAST { 1e9 } else { 1.0 });
        Self((number * scale * bits).clamp(LEAST, MOST).round() as u64)
    }
}

/// The number, what its prefix stands for, and the rest.
fn split(text: &str) -> Option<(f64, Option<f64>, &str)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = (text[..end].parse().ok()?, text[end..].trim());
    let prefixed = unit.split_at_checked(1).and_then(|(first, rest)| {
        let (_, scale) = PREFIXES.iter().find(|(name, _)| name.eq_ignore_ascii_case(first))?;
        Some((number, Some(*scale), rest))
    });
    prefixed.or(Some((number, None, unit)))
}

impl FromStr for Bandwidth {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bits = split(text).filter(|(.., unit)| BITS.contains(unit));
        let bits = bits.map(|(number, scale, _)| number * scale.unwrap_or(1.0));
        match bits.filter(|bits| (LEAST..=MOST).contains(bits)) {
            Some(bits) => Ok(Self(bits.round() as u64)),
            None => {
                let (expected, nearest) = (Self::EXPECTED, Self::nearest(text));
                Err(format!("{text:?} is not {expected}; the nearest is \"{nearest}\""))
            }
        }
    }
}

impl fmt::Display for Bandwidth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = self.0 as f64;
        let (prefix, scale) =
            PREFIXES.into_iter().find(|&(_, scale)| bits >= scale).unwrap_or(("", 1.0));
        write!(f, "{}{prefix}b/s", bits / scale)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_are_read() {
        for text in ["2.5Gb/s", "2500 Mbps", "2.5gbit", "2500000Kbit/s", "2500000000b/s"] {
            let bandwidth: Bandwidth = text.parse().unwrap();
            assert_eq!(bandwidth.to_string(), "2.5Gb/s", "{text}");
            assert_eq!(bandwidth.time_for(1000), Duration::from_nanos(3200));
        }
    }

    #[test]
    fn anything_else_is_refused_with_the_nearest_bandwidth() {
        for (text, nearest) in [
            ("1GB/s", "8Gb/s"),
            ("10G", "10Gb/s"),
            ("25", "25Gb/s"),
            ("0Gb/s", "1kb/s"),
            ("99Tb/s", "10Tb/s"),
            ("-1Gb/s", "1Gb/s"),
            ("1é", "1kb/s"),
        ] {
            assert!(
                text.parse::<Bandwidth>().unwrap_err().ends_with(&format!("\"{nearest}\"")),
                "{text}"
            );
        }
    }
}
