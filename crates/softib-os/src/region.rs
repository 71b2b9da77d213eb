//! Registered memory.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags};

use crate::mapping::is_accessible;
use crate::shared::Mapping;
use crate::view::{Source, Target};

/// The bytes asked for are outside the region, or are no longer mapped for that access.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the bytes are outside the region or no longer mapped")]
pub struct BadAccess;

/// What a program is about to do to some of its pages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemoryChange {
    /// `munmap` or `mremap`: whatever comes to these addresses later is other memory.
    Unmapped,
    /// `mprotect`.
    Protected,
}

#[derive(Debug, Clone)]
enum Backing {
    Owned {
        _mapping: Arc<Mapping>,
    },
    /// An adapter would have pinned these pages. We cannot, so we keep track of those that went away.
    Pinned {
        lost: Vec<Range<usize>>,
    },
    OnDemand,
}

/// Memory that peers read and write. A clone names the same bytes.
#[derive(Debug, Clone)]
pub struct Region {
    address: usize,
    length: usize,
    writable: bool,
    /// Whether each access first asks the kernel if the pages are there.
    probed: bool,
    backing: Backing,
}

impl Region {
    /// New zeroed memory, page-aligned, which lives as long as any clone.
    pub fn allocate(length: usize) -> io::Result<Self> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        let mapped = length.max(1);
        // SAFETY: the kernel chooses the address, so nothing is replaced, and the new mapping is ours alone.
        let mapping = unsafe {
            Mapping::new(
                rustix::mm::mmap_anonymous(
                    std::ptr::null_mut(),
                    mapped,
                    protection,
                    MapFlags::PRIVATE,
                )?,
                mapped,
            )
        };
        let address = mapping.start() as usize;
        Ok(Self {
            address,
            length,
            writable: true,
            probed: false,
            backing: Backing::Owned { _mapping: Arc::new(mapping) },
        })
    }

    /// A program's own memory. Fails with `EFAULT` unless all of it is mapped for that access.
    ///
    /// # Safety
    /// Rust code must hold no reference to the bytes while the region or a clone exists, and each of them
    /// must [hear of it](Self::note_change) before any byte is unmapped or protected.
    pub unsafe fn pinned(address: usize, length: usize, writable: bool) -> io::Result<Self> {
        let end = address.checked_add(length).ok_or(Errno::INVAL)?;
        if !is_accessible(address..end, writable) {
            return Err(Errno::FAULT.into());
        }
        Ok(Self {
            address,
            length,
            writable,
            probed: false,
            // An allocator may unmap with its own lock held, so noting a loss should not allocate.
            backing: Backing::Pinned { lost: Vec::with_capacity(2) },
        })
    }

    /// Addresses that mean whatever is mapped there at the time of each access.
    ///
    /// # Safety
    /// The program must only direct accesses at bytes to which Rust code holds no reference.
    pub unsafe fn on_demand(address: usize, length: usize, writable: bool) -> io::Result<Self> {
        address.checked_add(length).ok_or(Errno::INVAL)?;
        Ok(Self { address, length, writable, probed: true, backing: Backing::OnDemand })
    }

    #[inline]
    pub fn address(&self) -> usize {
        self.address
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.length
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// The addresses whose changes it must hear of.
    pub fn pinned_addresses(&self) -> Range<usize> {
        match self.backing {
            Backing::Pinned { .. } => self.address..self.address + self.length,
            Backing::Owned { .. } | Backing::OnDemand => 0..0,
        }
    }

    /// Whether its addresses still are the memory that was registered, so that another process may use them.
    pub fn is_intact(&self) -> bool {
        !self.probed || matches!(self.backing, Backing::OnDemand)
    }

    /// Makes later accesses to `pages` fail instead of crashing or hitting other memory. False if it has none of them.
    pub fn note_change(&mut self, pages: &Range<usize>, change: MemoryChange) -> bool {
        let affected = overlap(pages, &(self.address..self.address + self.length));
        let (true, Backing::Pinned { lost }) = (affected, &mut self.backing) else { return false };
        self.probed = true;
        if change == MemoryChange::Unmapped {
            // An allocator may reuse the addresses for ever, and merging keeps the list short.
            let mut merged = pages.clone();
            lost.retain(|other| {
                let is_apart = !overlap(other, pages);
                if !is_apart {
                    merged = merged.start.min(other.start)..merged.end.max(other.end);
                }
                is_apart
            });
            lost.push(merged);
        }
        true
    }

    #[inline(always)]
    pub fn source(&self, offset: u64, length: usize) -> Result<Source<'_>, BadAccess> {
        let address = self.locate(offset, length, false)?;
        // SAFETY: `locate` found the bytes inside the region and readable.
        Ok(unsafe { Source::new(address as *const u8, length) })
    }

    #[inline(always)]
    pub fn target(&self, offset: u64, length: usize) -> Result<Target<'_>, BadAccess> {
        let address = self.locate(offset, length, true)?;
        // SAFETY: `locate` found the bytes inside the region and writable.
        Ok(unsafe { Target::new(address as *mut u8, length) })
    }

    /// The aligned word at `offset`.
    #[inline]
    pub fn word(&self, offset: u64) -> Result<&AtomicU64, BadAccess> {
        let address = self.locate(offset, size_of::<u64>(), true)?;
        if !address.is_multiple_of(align_of::<AtomicU64>()) {
            return Err(BadAccess);
        }
        // SAFETY: the word is inside the region, writable and aligned.
        Ok(unsafe { AtomicU64::from_ptr(address as *mut u64) })
    }

    pub fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), BadAccess> {
        let source = self.source(offset, into.len())?;
        Target::from(into).copy_from(source);
        Ok(())
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BadAccess> {
        self.target(offset, bytes.len())?.place(bytes.into());
        Ok(())
    }

    #[inline(always)]
    fn locate(&self, offset: u64, length: usize, write: bool) -> Result<usize, BadAccess> {
        let offset = usize::try_from(offset).map_err(|_| BadAccess)?;
        if offset.checked_add(length).is_none_or(|end| end > self.length)
            || (write && !self.writable)
        {
            return Err(BadAccess);
        }
        let address = self.address + offset;
        if self.probed && !self.probe(address..address + length, write) {
            return Err(BadAccess);
        }
        Ok(address)
    }

    #[cold]
    fn probe(&self, range: Range<usize>, write: bool) -> bool {
        let lost = matches!(&self.backing, Backing::Pinned { lost } if lost.iter().any(|pages| overlap(pages, &range)));
        !lost && is_accessible(range, write)
    }
}

fn overlap(first: &Range<usize>, second: &Range<usize>) -> bool {
    first.start < second.end && second.start < first.end
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accesses_stop_at_the_end_of_the_region() {
        let region = Region::allocate(10).unwrap();
        assert_eq!(region.write(8, &[1, 2]), Ok(()));
        assert_eq!(region.write(9, &[3, 4]), Err(BadAccess));
        assert_eq!(region.write(u64::MAX, &[3, 4]), Err(BadAccess));
        assert_eq!(region.source(7, 3).unwrap().to_vec(), [0, 1, 2]);
        assert!(region.word(0).is_ok() && region.word(1).is_err() && region.word(8).is_err());
    }

    #[test]
    fn read_only_memory_cannot_be_registered_for_writing() {
        static CONSTANT: [u8; 4] = [7; 4];
        // SAFETY: the region is only read.
        let pin = |writable| unsafe { Region::pinned(CONSTANT.as_ptr() as usize, 4, writable) };
        assert_eq!(pin(true).unwrap_err().raw_os_error(), Some(libc::EFAULT));
        assert_eq!(pin(false).unwrap().write(0, &[0]), Err(BadAccess));
    }

    #[test]
    fn unmapped_pages_stay_lost_when_their_addresses_are_used_again() {
        let page = rustix::param::page_size();
        let memory = Region::allocate(2 * page).unwrap();
        // SAFETY: `memory` outlives the region, and nothing refers to its bytes.
        let mut region = unsafe { Region::pinned(memory.address(), 2 * page, true) }.unwrap();
        region.note_change(&(memory.address()..memory.address() + page), MemoryChange::Unmapped);
        assert_eq!(region.write(page as u64 - 1, &[1, 1]), Err(BadAccess));
        assert_eq!(region.write(page as u64, &[1, 1]), Ok(()));
    }
}
