//! Slurm's lists of names, such as `gpu[01-16,20],login1`.
//!
//! The crates for this expand a list of any length, and a few bytes can ask for more than memory holds.

use crate::topology::builder::Cause;

const MAX_NAME_LEN: usize = 64;

/// The names in `list`, if they are at most `limit`.
pub fn expand(list: &str, limit: usize) -> Result<Vec<String>, Cause> {
    let mut names = Vec::new();
    let mut is_in_brackets = false;
    let ends_pattern = |c: char| {
        is_in_brackets = c == '[' || is_in_brackets && c != ']';
        !is_in_brackets && (c == ',' || c.is_whitespace())
    };
    for pattern in list.split(ends_pattern).filter(|pattern| !pattern.is_empty()) {
        names.append(&mut expand_pattern(pattern, limit - names.len())?);
    }
    Ok(names)
}

fn too_many() -> Cause {
    "the lists hold more names than a subnet has room for".into()
}

fn expand_pattern(pattern: &str, limit: usize) -> Result<Vec<String>, Cause> {
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while !rest.is_empty() {
        let (text, ranges) =
            rest.split_once('[').map_or((rest, None), |(text, it)| (text, Some(it)));
        let mut numbers = vec![String::new()];
        rest = "";
        if let Some(ranges) = ranges {
            let (ranges, after) =
                ranges.split_once(']').ok_or("a `[` in this list is not closed")?;
            (numbers, rest) = (expand_ranges(ranges, limit)?, after);
        }
        if names.len() * numbers.len() > limit {
            return Err(too_many());
        }
        if names[0].len() + text.len() > MAX_NAME_LEN {
            return Err(format!("a name in this list has more than {MAX_NAME_LEN} characters"));
        }
        let longer = |name| numbers.iter().map(move |number| format!("{name}{text}{number}"));
        names = names.iter().flat_map(longer).collect();
    }
    Ok(names)
}

/// Each number has as many digits as the first of its range.
fn expand_ranges(ranges: &str, limit: usize) -> Result<Vec<String>, Cause> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let bounds = first.parse::<u64>().ok().zip(last.parse::<u64>().ok());
        let (low, high) = bounds
            .filter(|(low, high)| low <= high && first.len() <= 20)
            .ok_or_else(|| format!("{range:?} is not a number or a range such as 01-16"))?;
        if high - low >= (limit - numbers.len()) as u64 {
            return Err(too_many());
        }
        numbers.extend((low..=high).map(|number| format!("{number:0width$}", width = first.len())));
    }
    Ok(numbers)
}
