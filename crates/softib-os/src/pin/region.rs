//! Memory that the adapter reads and writes on behalf of peers and work requests.

use std::cell::Cell;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence, fence};

use rustix::io::Errno;

use super::access::{self, Operation};
use super::extent::{CHECKED, Extent, RegionState};
use super::freed::{Freed, StaleAccess};
use super::gate::{self, Gate};
use super::populate::populate;
use super::registry::Registry;
use super::{aside, mappings, redirect};
use crate::allocation::Allocation;
use crate::fault_mask::with_faults_unblocked;
use crate::sanitizer;
use crate::view::{BadAccess, Source, Target};

/// Why memory cannot be registered.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PinError {
    #[error("they run past the end of the address space")]
    Wraps,
    #[error("they are not all mapped")]
    Unmapped,
    #[error("they are not all mapped and writable")]
    NotWritable,
    #[error(
        "they are a shared mapping of a file on {0}, which Linux does not pin for writing; \
         use MAP_PRIVATE, a file on tmpfs or hugetlbfs, or IBV_ACCESS_ON_DEMAND"
    )]
    DiskFile(String),
    #[error("memory has run out")]
    OutOfMemory,
}

impl PinError {
    pub fn errno(&self) -> Errno {
        match self {
            Self::Wraps => Errno::INVAL,
            Self::Unmapped | Self::NotWritable | Self::DiskFile(_) => Errno::FAULT,
            Self::OutOfMemory => Errno::NOMEM,
        }
    }
}

#[derive(Clone, Copy)]
enum Backing {
    Allocated,
    Pinned(&'static Registry),
    OnDemand,
}

/// Registered memory. No access to it raises a signal.
pub struct Region {
    address: usize,
    length: usize,
    writable: bool,
    state: Arc<Owner>,
    backing: Backing,
    /// A flag in the state, which serves one access at a time.
    is_in_access: NonNull<AtomicBool>,
}

// SAFETY: the flag lies in the state, which is shared by `Arc`.
unsafe impl Send for Region {}

/// What ends with a region's last share.
struct Owner {
    state: RegionState,
    backing: Backing,
    _memory: Option<Allocation>,
}

impl std::ops::Deref for Owner {
    type Target = RegionState;

    #[inline(always)]
    fn deref(&self) -> &RegionState {
        &self.state
    }
}

impl From<Allocation> for Region {
    fn from(memory: Allocation) -> Self {
        let (address, length) = (memory.address(), memory.len());
        Self::new(address..address + length, true, Backing::Allocated, Some(memory))
    }
}

impl Region {
    fn new(
        bytes: Range<usize>,
        writable: bool,
        backing: Backing,
        memory: Option<Allocation>,
    ) -> Self {
        gate::prepare();
        let state = Arc::new(Owner { state: RegionState::default(), backing, _memory: memory });
        let is_in_access = NonNull::from(&state.is_in_access);
        Self { address: bytes.start, length: bytes.len(), writable, state, backing, is_in_access }
    }

    /// The same pages, for another thread to use at the same time. `None` beyond [`MOST_SHARES`](super::MOST_SHARES) in all.
    pub fn share(&mut self) -> Option<Self> {
        let flags = self.state.access_flags.get_or_init(Box::default);
        let index = self.state.shares.fetch_add(1, Relaxed) + 1;
        if index == 1 {
            // The others read the line that held our flag.
            self.is_in_access = NonNull::from(&flags[0].0);
        }
        let is_in_access = NonNull::from(&flags.get(index)?.0);
        Some(Self { state: Arc::clone(&self.state), is_in_access, ..*self })
    }

    #[inline(always)]
    fn is_in_access(&self) -> &AtomicBool {
        // SAFETY: it lives as long as the state.
        unsafe { self.is_in_access.as_ref() }
    }

    /// The pages that are at these addresses now, for as long as the region lives.
    ///
    /// # Safety
    /// Rust code holds no reference to the bytes meanwhile, and each call that could replace their pages goes
    /// through [`intercept`](super::intercept).
    pub unsafe fn pinned(address: usize, length: usize, writable: bool) -> Result<Self, PinError> {
        let pages = pages_to_pin(address, length)?;
        if !populate(&pages, writable) {
            return Err(if writable { PinError::NotWritable } else { PinError::Unmapped });
        }
        let registry = installed();
        let region =
            Self::new(address..address + length, writable, Backing::Pinned(registry), None);
        let (extents, has_file) = survey(&region.state, &pages, writable)?;
        // Only a careful access keeps memcheck from reporting it.
        if has_file || !registry.has_membarrier || sanitizer::is_under_memcheck() {
            region.state.irregular.store(CHECKED, Relaxed);
        }
        // SAFETY: `drop` removes them.
        let was_added = registry.with(|table| unsafe { table.add(&extents) });
        if was_added { Ok(region) } else { Err(PinError::OutOfMemory) }
    }

    /// Addresses that mean whatever is mapped there at the time of each access.
    ///
    /// # Safety
    /// The program only directs accesses at bytes to which Rust code holds no reference.
    pub unsafe fn on_demand(
        address: usize,
        length: usize,
        writable: bool,
    ) -> Result<Self, PinError> {
        let bytes = address..address.checked_add(length).ok_or(PinError::Wraps)?;
        installed();
        let region = Self::new(bytes, writable, Backing::OnDemand, None);
        region.state.irregular.store(CHECKED, Relaxed);
        Ok(region)
    }

    /// Where it was registered, if the memory is the program's.
    pub fn address(&self) -> Option<usize> {
        (!matches!(self.backing, Backing::Allocated)).then_some(self.address)
    }

    /// Tells that the program has given up some of these bytes, unless a use of such bytes was told of before.
    #[inline]
    pub fn take_freed(&self, offset: u64, length: usize) -> Option<Freed> {
        let (&Backing::Pinned(registry), state) = (&self.backing, &self.state.state) else {
            return None;
        };
        if state.irregular.load(Relaxed) & !CHECKED == 0 || state.is_known_stale.load(Relaxed) {
            return None;
        }
        let start = self.locate(offset, length, false).ok()?;
        let freed = registry.with(|table| {
            let next = |last: &Extent| table.find(state, last.home + last.length);
            std::iter::successors(table.find(state, start), next)
                .take_while(|extent| extent.home < start + length)
                .find_map(|extent| table.frees.judge(&extent, extent.home.max(start)))
        });
        state.is_known_stale.store(freed.is_some(), Relaxed);
        freed
    }

    pub fn made(&self, access: &StaleAccess) -> bool {
        std::ptr::from_ref(&self.state.state).addr() == access.region
    }

    /// How much of the limit on locked memory it uses.
    pub fn locked_bytes(&self) -> usize {
        let is_pinned = matches!(self.backing, Backing::Pinned(_));
        if is_pinned { locked_bytes(self.address, self.length).unwrap_or(0) } else { 0 }
    }

    #[inline(always)]
    pub fn read(&self, offset: u64, into: Target<'_>) -> Result<(), BadAccess> {
        // SAFETY: the view is valid for its length.
        unsafe { self.access(offset, into.len(), Operation::Read { into: into.address() }) }
    }

    /// The end arrives last: programs spin on it to learn that the rest is there.
    #[inline(always)]
    pub fn write(&self, offset: u64, from: Source<'_>) -> Result<(), BadAccess> {
        // SAFETY: the view is valid for its length.
        unsafe { self.access(offset, from.len(), Operation::Write { from: from.address() }) }
    }

    /// Atomically replaces an aligned word by what `change` makes of it, and returns the old value.
    pub fn update(&self, offset: u64, change: impl Fn(u64) -> u64) -> Result<u64, BadAccess> {
        if !self.address.wrapping_add(offset as usize).is_multiple_of(size_of::<u64>()) {
            return Err(BadAccess);
        }
        let old = Cell::new(0);
        // SAFETY: the operation is of one aligned word.
        unsafe {
            self.access(offset, size_of::<u64>(), Operation::Update { change: &change, old: &old })
        }?;
        Ok(old.get())
    }

    /// Like [`Self::write`], unless `gate` closes first. Says whether it stayed open, or `None` if only that can do it.
    #[inline(always)]
    pub fn write_through(&self, gate: Gate<'_>, offset: u64, from: Source<'_>) -> Option<bool> {
        let address = self.locate(offset, from.len(), true).ok()?;
        // SAFETY: the bytes are inside the region and stay in place, and the view is valid for its length.
        self.while_in_place(|| unsafe { gate::copy(gate, address, from.address(), from.len()) })
    }

    /// The same for [`Self::update`]. `change` also gets the word's address.
    pub fn update_through(
        &self,
        gate: Gate<'_>,
        offset: u64,
        change: impl Fn(u64, u64) -> u64,
    ) -> Option<Option<u64>> {
        let address = self.locate(offset, size_of::<u64>(), true).ok()?;
        let mut bytes = [0; size_of::<u64>()];
        self.read(offset, (&mut bytes[..]).into()).ok().filter(|()| address.is_multiple_of(8))?;
        let mut old = u64::from_ne_bytes(bytes);
        loop {
            let new = change(address as u64, old);
            // SAFETY: the word is inside the region, aligned, and stays in place.
            let exchange = || unsafe { gate::compare_exchange(gate, address, old, new) };
            match self.while_in_place(exchange)? {
                Some(found) if found != old => old = found,
                outcome => return Some(outcome),
            }
        }
    }

    /// Runs an access that may fault, if it can go straight to the registered address.
    #[inline(always)]
    fn while_in_place<T>(&self, access: impl FnOnce() -> Option<T>) -> Option<T> {
        match (self.state.irregular.load(Relaxed), &self.backing) {
            (0, _) => self.while_regular(access)?,
            (CHECKED, Backing::Pinned(_)) => {
                self.while_regular(|| with_faults_unblocked(access))?
            }
            _ => None,
        }
    }

    /// [Lends](Self::lend) the region's address for as long as it lives, with that of a word that says whether the
    /// pages [are still there](Self::is_in_place).
    pub fn lend_for_good(&self) -> Option<[u64; 2]> {
        self.lend(|address| [address as u64, self.state.irregular.as_ptr() as u64])
    }

    pub fn is_in_place(word: u64) -> bool {
        word as usize & !CHECKED == 0
    }

    /// Lets `publish` give the region's address to another process, unless pages have left theirs.
    /// Each [`Lessor`](super::Lessor) is told before any do.
    pub fn lend<T>(&self, publish: impl FnOnce(usize) -> T) -> Option<T> {
        self.while_regular(|| {
            self.state.was_lent.store(true, Relaxed);
            publish(self.address)
        })
    }

    /// Lends bytes to a system call, unless pages have left their addresses.
    pub fn with_source<T>(
        &self,
        offset: u64,
        length: usize,
        call: impl FnOnce(Source<'_>) -> T,
    ) -> Option<T> {
        let address = self.locate(offset, length, false).ok()?;
        // SAFETY: the bytes are inside the region, and stay in place during the call.
        self.while_regular(|| call(unsafe { Source::new(address as *const u8, length) }))
    }

    /// Like [`Self::with_source`], for a call that writes.
    pub fn with_target<T>(
        &self,
        offset: u64,
        length: usize,
        call: impl FnOnce(Target<'_>) -> T,
    ) -> Option<T> {
        let address = self.locate(offset, length, true).ok()?;
        // SAFETY: the bytes are inside the region, writable, and stay in place during the call.
        self.while_regular(|| call(unsafe { Target::new(address as *mut u8, length) }))
    }

    #[inline(always)]
    fn locate(&self, offset: u64, length: usize, write: bool) -> Result<usize, BadAccess> {
        let offset = usize::try_from(offset).map_err(|_| BadAccess)?;
        let is_inside = offset.checked_add(length).is_some_and(|end| end <= self.length);
        if is_inside && (self.writable || !write) {
            Ok(self.address + offset)
        } else {
            Err(BadAccess)
        }
    }

    /// # Safety
    /// The operation's own bytes are valid for `length`.
    #[inline(always)]
    unsafe fn access(
        &self,
        offset: u64,
        length: usize,
        operation: Operation<'_>,
    ) -> Result<(), BadAccess> {
        let (address, state) =
            (self.locate(offset, length, operation.writes())?, &self.state.state);
        self.is_in_access().store(true, Relaxed);
        // `Table::quiesce` turns this into a full barrier, so either it sees the access or we see its change.
        compiler_fence(SeqCst);
        // SAFETY: the bytes are inside the region, and the caller vouches for the others.
        let is_done =
            state.irregular.load(Acquire) == 0 && unsafe { operation.at(address, length) };
        self.is_in_access().store(false, Release);
        if is_done {
            Ok(())
        } else {
            // SAFETY: the same.
            unsafe { self.access_unreported(address..address + length, operation) }
        }
    }

    /// The bytes may be poisoned, which forbids them to the program and not to us.
    ///
    /// # Safety
    /// As for [`Self::access_with_care`].
    #[cold]
    unsafe fn access_unreported(
        &self,
        bytes: Range<usize>,
        operation: Operation<'_>,
    ) -> Result<(), BadAccess> {
        // SAFETY: the caller's promise.
        sanitizer::unreported(|| unsafe { self.access_with_care(bytes, operation) })
    }

    /// # Safety
    /// The bytes are inside the region, and the operation's own are valid for their length.
    unsafe fn access_with_care(
        &self,
        bytes: Range<usize>,
        operation: Operation<'_>,
    ) -> Result<(), BadAccess> {
        // SAFETY: the caller's promise.
        let attempt =
            || with_faults_unblocked(|| unsafe { operation.at(bytes.start, bytes.len()) });
        let is_done = match self.backing {
            Backing::Pinned(registry) => {
                let is_checked = self.state.irregular.load(Relaxed) == CHECKED;
                if is_checked && self.while_regular(attempt) == Some(true) {
                    return Ok(());
                }
                // SAFETY: the caller's promise.
                return unsafe { access::through_table(registry, &self.state, bytes, operation) };
            }
            // Asking first keeps a wrong address from stopping a debugger. Only a race is left to fault.
            Backing::OnDemand => {
                let is_there = |pages| populate(&pages, operation.writes());
                bytes.is_empty() || mappings::pages_of(&bytes).is_some_and(is_there) && attempt()
            }
            Backing::Allocated => false,
        };
        if is_done { Ok(()) } else { Err(BadAccess) }
    }

    /// Runs `work` if all pages are at their registered addresses, and keeps them there meanwhile.
    #[inline]
    fn while_regular<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        self.is_in_access().store(true, Relaxed);
        match self.backing {
            Backing::Pinned(registry) if !registry.has_membarrier => fence(SeqCst),
            _ => compiler_fence(SeqCst),
        }
        let result = (self.state.irregular.load(Acquire) & !CHECKED == 0).then(work);
        self.is_in_access().store(false, Release);
        result
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if let Backing::Pinned(registry) = self.backing
            && registry.is_own()
        {
            registry.with(|table| table.remove_region(&self.state));
        }
    }
}

impl std::fmt::Debug for Region {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Region({} bytes at {:#x})", self.length, self.address)
    }
}

/// How much of the limit on locked memory a pinned region of these bytes uses.
pub fn locked_bytes(address: usize, length: usize) -> Result<usize, PinError> {
    pages_to_pin(address, length).map(|pages| pages.len())
}

fn pages_to_pin(address: usize, length: usize) -> Result<Range<usize>, PinError> {
    let end = address.checked_add(length);
    end.and_then(|end| mappings::pages_of(&(address..end))).ok_or(PinError::Wraps)
}

/// Lets stacks that were made by hand be unwound, which begins before any memory is registered.
pub fn catch_faults() {
    installed();
}

/// The registry, once faults are caught and the C library's own calls are seen.
fn installed() -> &'static Registry {
    let registry = Registry::own();
    redirect::install(&registry.installation);
    registry
}

/// The extents of a new region, and whether any of them lie in a file, which can shrink.
fn survey(
    state: &RegionState,
    pages: &Range<usize>,
    writable: bool,
) -> Result<(Vec<Extent>, bool), PinError> {
    if pages.is_empty() {
        return Ok((Vec::new(), false));
    }
    if mappings::are_anonymous(pages) {
        return Ok((vec![Extent::new(state, pages.clone(), false)], false));
    }
    let Some(list) = mappings::list() else {
        // Without `/proc` or a free descriptor, the one sign of shared pages is that they can be mapped twice.
        let first = pages.start..pages.start + rustix::param::page_size();
        let alias = aside::alias(&first);
        if let Some(alias) = alias {
            // SAFETY: nothing else knows of it.
            unsafe { aside::unmap(alias..alias + first.len()) };
        }
        return Ok((vec![Extent::new(state, pages.clone(), alias.is_some())], true));
    };
    let (mut extents, mut has_file, mut rest) = (Vec::new(), false, pages.clone());
    for mapping in list.skip_while(|mapping| mapping.addresses.end <= pages.start) {
        let end = mapping.addresses.end.min(rest.end);
        if end <= rest.start {
            // Mappings that merge while the list is read are shown twice.
            continue;
        }
        if writable
            && mapping.is_shared
            && let Some(kind) = mappings::disk_file_system(mapping.file.0)
        {
            return Err(PinError::DiskFile(kind));
        }
        has_file |= mapping.file != (0, 0);
        extents.push(Extent::new(state, rest.start..end, mapping.is_shared));
        rest.start = end;
        if rest.is_empty() {
            return Ok((extents, has_file));
        }
    }
    Err(PinError::Unmapped)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accesses_stop_at_the_end_of_the_region() {
        let (region, mut bytes) = (Region::from(Allocation::new(10).unwrap()), [9; 3]);
        assert_eq!(region.write(8, [1, 2][..].into()), Ok(()));
        assert_eq!(region.write(9, [3, 4][..].into()), Err(BadAccess));
        assert_eq!(region.write(u64::MAX, [3, 4][..].into()), Err(BadAccess));
        assert_eq!((region.read(7, (&mut bytes[..]).into()), bytes), (Ok(()), [0, 1, 2]));
        let add = |offset| region.update(offset, |word| word + 5);
        assert_eq!([0, 0, 1, 8].map(add), [Ok(0), Ok(5), Err(BadAccess), Err(BadAccess)]);
    }

    #[test]
    fn a_block_keeps_its_pages_when_the_c_library_unmaps_it() {
        // SAFETY: the block is too large for the heap, and only the region uses it.
        let region = unsafe {
            let block = libc::malloc(80 << 20);
            let region = Region::pinned(block as usize + 4096, 1 << 20, true).unwrap();
            region.write(8, [7][..].into()).unwrap();
            libc::free(block);
            region
        };
        assert_eq!((region.lend(|_| ()), region.update(8, |word| word)), (None, Ok(7)));
    }

    #[test]
    fn a_fault_fails_the_access() {
        use rustix::mm::{MapFlags, ProtFlags};
        let file = rustix::fs::memfd_create("test", rustix::fs::MemfdFlags::empty()).unwrap();
        rustix::fs::ftruncate(&file, 4096).unwrap();
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: only the region uses the new mapping.
        let region = unsafe {
            let page = rustix::mm::mmap(
                std::ptr::null_mut(),
                4096,
                protection,
                MapFlags::SHARED,
                &file,
                0,
            );
            Region::pinned(page.unwrap() as usize, 4096, true).unwrap()
        };
        rustix::fs::ftruncate(&file, 0).unwrap();
        assert_eq!(region.write(0, [1; 100][..].into()), Err(BadAccess));
        assert_eq!(region.read(0, (&mut [0; 4096][..]).into()), Err(BadAccess));
        assert_eq!(region.update(0, |word| word), Err(BadAccess));
    }

    #[test]
    fn read_only_memory_cannot_be_registered_for_writing() {
        static CONSTANT: [u8; 4] = [7; 4];
        // SAFETY: the region is only read.
        let pin = |writable| unsafe { Region::pinned(CONSTANT.as_ptr() as usize, 4, writable) };
        assert_eq!(pin(true).unwrap_err(), PinError::NotWritable);
        assert_eq!(pin(false).unwrap().write(0, [0][..].into()), Err(BadAccess));
    }
}
