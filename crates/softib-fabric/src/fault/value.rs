//! The values that follow `key=`.

use softib_core::distribution::Probability;
use softib_core::errno::Errno;
use softib_core::spelling::nearest;
use softib_core::time::Duration;
use softib_core::timing::Bandwidth;

use super::SiteHash;

const LONGEST_SECONDS: f64 = 86_400.0;
const UNITS: [(&str, f64); 4] = [("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3), ("s", 1.0)];

/// What a key takes, and the nearest such value.
pub struct Wrong {
    pub expected: &'static str,
    pub nearest: String,
}

fn wrong(expected: &'static str, nearest: impl ToString) -> Wrong {
    Wrong { expected, nearest: nearest.to_string() }
}

/// Splits `1.5ms` into 1.5 and `ms`.
fn quantity(text: &str) -> Option<(f64, &str)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    Some((text[..end].parse().ok()?, &text[end..]))
}

pub fn duration(text: &str) -> Result<Duration, Wrong> {
    const EXPECTED: &str = "a time of at most a day in ns, us, ms or s";
    let (number, unit) = quantity(text).ok_or_else(|| wrong(EXPECTED, "2ms"))?;
    // The micro sign, and the Greek letter that looks the same.
    let unit = if matches!(unit, "\u{b5}s" | "\u{3bc}s") { "us" } else { unit };
    match UNITS.iter().find(|(name, _)| *name == unit) {
        Some((_, scale)) if number * scale <= LONGEST_SECONDS => {
            Ok(Duration::from_nanos((number * scale * 1e9).round() as u64))
        }
        Some(_) => Err(wrong(EXPECTED, format!("{LONGEST_SECONDS}s"))),
        None if unit.is_empty() => Err(wrong(EXPECTED, format!("{number}ms"))),
        None => {
            let unit = nearest(unit, UNITS.iter().map(|(name, _)| *name));
            Err(wrong(EXPECTED, format!("{number}{unit}")))
        }
    }
}

pub fn rate(text: &str) -> Result<Probability, Wrong> {
    const EXPECTED: &str = "a percentage from 0% to 100%";
    match quantity(text).ok_or_else(|| wrong(EXPECTED, "5%"))? {
        (percent, "%") if percent > 0.0 && percent < 1e-4 => {
            Err(wrong("0%, or at least 0.0001%", "0.0001%"))
        }
        (percent @ ..=100.0, "%") => Ok(Probability((percent * 1e4).round() as u32)),
        (fraction @ ..1.0, "") => {
            Err(wrong(EXPECTED, format!("{}%", (fraction * 1e6).round() / 1e4)))
        }
        (percent, _) => Err(wrong(EXPECTED, format!("{}%", percent.min(100.0)))),
    }
}

pub fn bandwidth(text: &str) -> Result<Bandwidth, Wrong> {
    text.parse().map_err(|_| wrong(Bandwidth::EXPECTED, Bandwidth::nearest(text)))
}

pub fn count(text: &str) -> Result<u64, Wrong> {
    text.parse().map_err(|_| wrong("a whole number", 1))
}

pub fn positive(text: &str) -> Result<u64, Wrong> {
    text.parse()
        .ok()
        .filter(|number| *number > 0)
        .ok_or_else(|| wrong("a whole number from 1 up", 1))
}

pub fn opcode(text: &str) -> Result<u8, Wrong> {
    let number =
        text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u8::from_str_radix(hex, 16));
    number.map_err(|_| wrong("a BTH opcode from 0x00 to 0xff", "0x04"))
}

pub fn errno(text: &str) -> Result<Errno, Wrong> {
    let named = Errno::NAMED.iter().find(|(name, _)| *name == text).map(|(_, errno)| *errno);
    let numbered = text.parse().ok().filter(|number| (1..4096).contains(number)).map(Errno);
    named.or(numbered).ok_or_else(|| {
        wrong(
            "an error's name or number",
            nearest(text, Errno::NAMED.iter().map(|(name, _)| *name)),
        )
    })
}

pub fn site(text: &str) -> Result<SiteHash, Wrong> {
    let hash = u32::from_str_radix(text, 16).ok().filter(|_| text.len() == 8).map(SiteHash);
    hash.ok_or_else(|| wrong("eight hex digits, as the rule `trace` gives them", "0123abcd"))
}

pub fn place(text: &str) -> Result<String, Wrong> {
    if text.is_empty() { Err(wrong("the name of a node", "a")) } else { Ok(text.to_owned()) }
}

pub fn link(text: &str) -> Result<[String; 2], Wrong> {
    const EXPECTED: &str = "two names with a colon between";
    let ends = |separators: &[char]| {
        text.split_once(separators).filter(|(one, other)| !one.is_empty() && !other.is_empty())
    };
    match (ends(&[':']), ends(&[',', '-'])) {
        (Some((one, other)), _) => Ok([one.to_owned(), other.to_owned()]),
        (None, Some((one, other))) => Err(wrong(EXPECTED, format!("{one}:{other}"))),
        (None, None) => Err(wrong(EXPECTED, "a:b")),
    }
}

/// The key that a value of this form was probably meant for.
pub fn likely_key(text: &str) -> Option<&'static str> {
    [
        ("rate", rate(text).is_ok()),
        ("by", duration(text).is_ok()),
        ("to", bandwidth(text).is_ok()),
        ("count", positive(text).is_ok()),
        ("errno", errno(text).is_ok()),
    ]
    .into_iter()
    .find_map(|(key, fits)| fits.then_some(key))
}
