//! Asks the kernel what this process has mapped, without touching it.

use std::ffi::CStr;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, RawFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{Dev, Mode, OFlags};
use rustix::io::Errno;
use rustix::mm::{MsyncFlags, msync};
use rustix::param::page_size;

/// The pages that hold these bytes.
pub(super) fn pages_of(bytes: &Range<usize>) -> Option<Range<usize>> {
    Some(bytes.start & !(page_size() - 1)..bytes.end.checked_next_multiple_of(page_size())?)
}

/// Whether all of `range` allows the access.
pub(super) fn is_listed(mut range: Range<usize>, write: bool) -> bool {
    for mapping in list().into_iter().flatten() {
        let allows = if write { mapping.is_writable } else { mapping.is_readable };
        if allows && mapping.addresses.contains(&range.start) {
            range.start = mapping.addresses.end;
            if range.is_empty() {
                return true;
            }
        }
    }
    false
}

pub(super) fn program_break() -> usize {
    // SAFETY: no break is that low, so the call only reports the present one.
    unsafe { libc::syscall(libc::SYS_brk, 0usize) as usize }
}

pub(super) fn are_mapped(pages: &Range<usize>) -> bool {
    probe(pages) != Err(Errno::NOMEM)
}

/// Whether `mlock` holds any of the pages.
pub(super) fn is_locked(pages: &Range<usize>) -> bool {
    probe(pages) == Err(Errno::BUSY)
}

/// The first unmapped gap that has any of `pages`, whole if `/proc` can tell.
pub(super) fn gap_among(pages: &Range<usize>) -> Option<Range<usize>> {
    let is_unmapped = |&page: &usize| probe(&(page..page + page_size())) == Err(Errno::NOMEM);
    let page = pages.clone().step_by(page_size()).find(is_unmapped)?;
    Some(gaps().find(|gap| gap.contains(&page)).unwrap_or(page..page + page_size()))
}

/// Whether the page at `address` is in memory. `None` if it is not mapped.
pub(super) fn is_resident(address: usize) -> Option<bool> {
    let (page, mut state) = (address & !(page_size() - 1), 0u8);
    // SAFETY: the call writes one byte for one page.
    (unsafe { libc::mincore(page as *mut _, page_size(), &mut state) } == 0)
        .then_some(state & 1 != 0)
}

fn probe(pages: &Range<usize>) -> Result<(), Errno> {
    // SAFETY: on Linux these flags only check the range.
    unsafe { msync(pages.start as *mut _, pages.len(), MsyncFlags::ASYNC | MsyncFlags::INVALIDATE) }
}

/// The unmapped addresses below each mapping.
pub(super) fn gaps() -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    let gap_below = move |mapping: Mapping| {
        std::mem::replace(&mut end, mapping.addresses.end)..mapping.addresses.start
    };
    list().into_iter().flatten().map(gap_below).filter(|gap| !gap.is_empty())
}

/// Whether `pages` are all known to be present, private and anonymous. Unlike [`list`], this takes no longer in a
/// process with many mappings.
pub(super) fn are_anonymous(pages: &Range<usize>) -> bool {
    const PRESENT: u64 = 1 << 63;
    const FILE_OR_SHARED: u64 = 1 << 61;
    let Some(pagemap) = open(c"/proc/thread-self/pagemap", OFlags::RDONLY) else { return false };
    let mut buffer = [[0; 8]; 512];
    let (mut page, end) = (pages.start / page_size(), pages.end / page_size());
    while page < end {
        let entries = &mut buffer[..(end - page).min(512)];
        let read = rustix::io::pread(&pagemap, entries.as_flattened_mut(), 8 * page as u64);
        let is_anonymous =
            |entry: &[u8; 8]| u64::from_ne_bytes(*entry) & (PRESENT | FILE_OR_SHARED) == PRESENT;
        if read != Ok(8 * entries.len()) || !entries.iter().all(is_anonymous) {
            return false;
        }
        page += entries.len();
    }
    true
}

/// The type of the file system on `device`, if it writes dirty pages back.
pub(super) fn disk_file_system(device: Dev) -> Option<String> {
    /// Spares a program that registers shared memory piece by piece the table of mounts.
    static LAST_IN_MEMORY: AtomicU64 = AtomicU64::new(0);
    if LAST_IN_MEMORY.load(Relaxed) == device {
        return None;
    }
    let number = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
    let mounts = std::fs::read("/proc/thread-self/mountinfo").ok()?;
    let mounts = String::from_utf8_lossy(&mounts);
    let mount = mounts.lines().find(|line| line.split(' ').nth(2) == Some(&number));
    // The kernel's own mounts for shared memory are not listed, and have no block device.
    let unlisted = (rustix::fs::major(device) != 0).then_some("a block device");
    let kind = mount.and_then(|line| line.split_once(" - ")?.1.split(' ').next()).or(unlisted);
    let kind = kind.filter(|kind| !["tmpfs", "devtmpfs", "hugetlbfs", "rootfs"].contains(kind));
    if kind.is_none() {
        LAST_IN_MEMORY.store(device, Relaxed);
    }
    kind.map(str::to_owned)
}

/// The addresses that `shmdt` would detach, given the first.
pub(super) fn segment_at(start: usize) -> Option<Range<usize>> {
    let mut mappings = list()?.skip_while(|it| it.addresses.start != start);
    let first = mappings.next().filter(|it| it.is_system_v)?;
    // `mprotect` splits a segment into several mappings, and another attachment of it starts at offset 0.
    let rest =
        mappings.take_while(|it| it.file == first.file && it.offset == it.addresses.start - start);
    Some(start..rest.last().map_or(first.addresses.end, |last| last.addresses.end))
}

/// Unlike an `OwnedFd`, it is closed past the C library, whose `close` is a cancellation point.
pub(super) struct ProcFile(RawFd);

impl AsFd for ProcFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open until `drop`.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

impl Drop for ProcFile {
    fn drop(&mut self) {
        // SAFETY: nothing else closes it.
        unsafe { rustix::io::close(self.0) };
    }
}

pub(super) fn open(path: &CStr, access: OFlags) -> Option<ProcFile> {
    let file = rustix::fs::open(path, access | OFlags::CLOEXEC, Mode::empty()).ok()?;
    Some(ProcFile(file.into_raw_fd()))
}

/// A line of `maps` in `/proc`.
pub(super) struct Mapping {
    pub addresses: Range<usize>,
    is_readable: bool,
    is_writable: bool,
    pub is_shared: bool,
    pub offset: usize,
    /// Its device and inode, which are zero for private anonymous memory.
    pub file: (Dev, u64),
    is_system_v: bool,
}

/// The mappings, in ascending order.
pub(super) fn list() -> Option<Mappings> {
    // Emulators translate only the first, but that is empty once the main thread has ended.
    [c"/proc/self/maps", c"/proc/thread-self/maps"].into_iter().find_map(|path| {
        let file = open(path, OFlags::RDONLY)?;
        let mut mappings = Mappings { file, buffer: [0; 512], unread: 0..0 };
        mappings.refill().then_some(mappings)
    })
}

pub(super) struct Mappings {
    file: ProcFile,
    buffer: [u8; 512],
    unread: Range<usize>,
}

impl Mappings {
    fn refill(&mut self) -> bool {
        self.unread = 0..rustix::io::read(&self.file, &mut self.buffer).unwrap_or(0);
        !self.unread.is_empty()
    }
}

impl Iterator for Mappings {
    type Item = Mapping;

    fn next(&mut self) -> Option<Mapping> {
        // Only the start of a path matters.
        let (mut line, mut length) = ([0; 128], 0);
        while !self.unread.is_empty() || self.refill() {
            match self.buffer[self.unread.next()?] {
                b'\n' => return parse_line(line[..length].utf8_chunks().next()?.valid()),
                byte if length < line.len() => {
                    line[length] = byte;
                    length += 1;
                }
                _ => {}
            }
        }
        None
    }
}

fn parse_line(line: &str) -> Option<Mapping> {
    let hex = |digits| usize::from_str_radix(digits, 16).ok();
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let (permissions, offset) = (fields.next()?, fields.next()?);
    let (major, minor) = fields.next()?.split_once(':')?;
    let device = rustix::fs::makedev(hex(major)? as u32, hex(minor)? as u32);
    Some(Mapping {
        addresses: hex(start)?..hex(end)?,
        is_readable: permissions.contains('r'),
        is_writable: permissions.contains('w'),
        is_shared: permissions.contains('s'),
        offset: hex(offset)?,
        file: (device, fields.next()?.parse().ok()?),
        is_system_v: fields.next().is_some_and(|path| path.starts_with("/SYSV")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constants_are_known_from_variables_and_holes() {
        static CONSTANT: [u8; 4] = [1; 4];
        let variable = vec![1u8; 4];
        let pages = |start: usize| pages_of(&(start..start + 4)).unwrap();
        let [constant, variable] = [&CONSTANT[..], &variable].map(|it| pages(it.as_ptr().addr()));
        assert!(are_anonymous(&variable) && !are_anonymous(&constant));
        assert!(gap_among(&variable).is_none());
        assert!(gap_among(&pages(8)).is_some_and(|gap| gap.start == 0 && gap.len() > page_size()));
    }
}
