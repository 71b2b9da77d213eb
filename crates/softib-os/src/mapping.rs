//! Asks the kernel whether this process may touch a range of addresses, without touching it.

use std::io::{self, BufRead, BufReader};
use std::ops::Range;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mm::{Advice, madvise};

use crate::signal::uncancellable;

/// Whether all of `range` allows the access. Its pages are faulted in, as pinning them would do.
pub(crate) fn is_accessible(range: Range<usize>, write: bool) -> bool {
    if range.is_empty() {
        return true;
    }
    let first_page = range.start & !(rustix::param::page_size() - 1);
    let advice = if write { Advice::LinuxPopulateWrite } else { Advice::LinuxPopulateRead };
    // SAFETY: populating changes neither the contents nor the protection of any page.
    match unsafe { madvise(first_page as *mut _, range.end - first_page, advice) } {
        Ok(()) => true,
        Err(Errno::NOMEM | Errno::FAULT | Errno::HWPOISON) => false,
        // EINVAL means either a wrong protection or a kernel older than 5.14.
        Err(_) => uncancellable(|| is_listed(range, write)).unwrap_or(false),
    }
}

fn is_listed(mut range: Range<usize>, write: bool) -> io::Result<bool> {
    let maps =
        rustix::fs::open("/proc/self/maps", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    for line in BufReader::new(std::fs::File::from(maps)).split(b'\n') {
        let line = line?;
        let line = String::from_utf8_lossy(&line);
        let Some((mapping, protection)) = parse_line(&line) else { continue };
        if mapping.contains(&range.start) && protection.starts_with(if write { "rw" } else { "r" })
        {
            range.start = mapping.end;
            if range.is_empty() {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn parse_line(line: &str) -> Option<(Range<usize>, &str)> {
    let (start, rest) = line.split_once('-')?;
    let (end, protection) = rest.split_once(' ')?;
    Some((usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?, protection))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_of_asking_know_constants_from_variables_and_holes() {
        static CONSTANT: [u8; 4] = [1; 4];
        let variable = vec![0u8; 4];
        let range = |bytes: &[u8]| bytes.as_ptr() as usize..bytes.as_ptr() as usize + bytes.len();
        for ask in [is_accessible, |range, write| is_listed(range, write).unwrap()] {
            assert!(ask(range(&variable), true));
            assert!(ask(range(&CONSTANT), false));
            assert!(!ask(range(&CONSTANT), true));
            assert!(!ask(8..16, false));
        }
    }
}
