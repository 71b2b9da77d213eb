//! Asks the kernel what this process has mapped, without touching it.

use std::io::{self, BufRead, BufReader};
use std::ops::Range;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mm::{Advice, madvise};

use crate::thread::uncancellable;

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
    for Listed { addresses, protection, .. } in list()? {
        if addresses.contains(&range.start)
            && protection.starts_with(if write { "rw" } else { "r" })
        {
            range.start = addresses.end;
            if range.is_empty() {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// The addresses that `shmdt` would detach, given the first.
pub fn shared_segment_at(start: usize) -> Option<Range<usize>> {
    let mut mappings = list().ok()?.skip_while(|it| it.addresses.start != start);
    let first = mappings.next().filter(|it| it.path.starts_with("/SYSV"))?;
    // `mprotect` splits a segment into several mappings, and another attachment of it starts at offset 0.
    let rest = mappings
        .take_while(|it| it.inode == first.inode && it.offset == it.addresses.start - start);
    Some(start..rest.last().map_or(first.addresses.end, |last| last.addresses.end))
}

/// A line of `maps` in `/proc`.
struct Listed {
    addresses: Range<usize>,
    protection: String,
    offset: usize,
    inode: u64,
    path: String,
}

fn list() -> io::Result<impl Iterator<Item = Listed>> {
    let open = |path| -> io::Result<_> {
        let maps = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(BufReader::new(std::fs::File::from(maps)))
    };
    // Emulators translate only the first, but that is empty once the main thread has ended.
    let mut maps = open("/proc/self/maps")?;
    if maps.fill_buf()?.is_empty() {
        maps = open("/proc/thread-self/maps")?;
    }
    let lines = maps.split(b'\n').map_while(Result::ok);
    Ok(lines.filter_map(|line| parse_line(&String::from_utf8_lossy(&line))))
}

fn parse_line(line: &str) -> Option<Listed> {
    let hex = |digits| usize::from_str_radix(digits, 16).ok();
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    Some(Listed {
        addresses: hex(start)?..hex(end)?,
        protection: fields.next()?.to_owned(),
        offset: hex(fields.next()?)?,
        inode: fields.nth(1)?.parse().ok()?,
        path: fields.next().unwrap_or_default().to_owned(),
    })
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
