//! Memory that two processes share, and that neither can pull from under the other.

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{Advice, MapFlags, ProtFlags};
use rustix::thread::futex;

use crate::view::{Source, Target};

/// Pages that are unmapped when the last clone is dropped.
#[derive(Debug, Clone)]
pub(crate) struct Mapping {
    /// A copy of the owner's, which spares each access a load.
    address: usize,
    _owner: Arc<Owner>,
}

#[derive(Debug)]
struct Owner {
    address: usize,
    length: usize,
}

impl Mapping {
    /// # Safety
    /// The pages must be mapped, and nothing else may unmap them.
    pub(crate) unsafe fn new(start: *mut c_void, length: usize) -> Self {
        let address = start as usize;
        Self { address, _owner: Arc::new(Owner { address, length }) }
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.address as *mut u8
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: we own the pages, and every view of them borrows from a `Mapping`.
        let _ = unsafe { rustix::mm::munmap(self.address as *mut c_void, self.length) };
    }
}

/// A mapped memfd of `SIZE` bytes. A forked child does not inherit it, and so must neither use nor drop it.
#[derive(Debug, Clone)]
pub struct SharedMemory<const SIZE: usize>(Mapping);

impl<const SIZE: usize> SharedMemory<SIZE> {
    /// New zeroed memory, and the descriptor for the other process.
    pub fn create(name: &str) -> io::Result<(Self, OwnedFd)> {
        let file = rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::fs::ftruncate(&file, SIZE as u64)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::open(&file)?, file))
    }

    /// Maps what another process created.
    pub fn open(file: impl AsFd) -> io::Result<Self> {
        map_sealed(file, SIZE, ProtFlags::READ | ProtFlags::WRITE).map(Self)
    }

    /// The word at `offset`, which comes from our own layout and never from the peer.
    #[inline]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset <= SIZE - 8);
        // SAFETY: the word is aligned and inside the mapping, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.0.start().add(offset).cast()) }
    }

    /// Gives back the whole pages within `bytes`, which then read as zeros in every process.
    pub fn discard(&self, bytes: Range<usize>) {
        let page = rustix::param::page_size();
        let end =
            if bytes.end >= SIZE { SIZE.next_multiple_of(page) } else { bytes.end / page * page };
        let start = bytes.start.next_multiple_of(page);
        if start < end {
            // SAFETY: the pages are inside the mapping, and stay mapped. The peer could write zeros just as well.
            let _ = unsafe {
                rustix::mm::madvise(
                    self.0.start().add(start).cast(),
                    end - start,
                    Advice::LinuxRemove,
                )
            };
        }
    }

    /// Sleeps until another process [wakes](ReadOnlyMemory::wake) the word, unless its low half is not `seen`'s.
    pub fn wait(&self, offset: usize, seen: u64, limit: Duration) {
        let limit = limit.try_into().ok();
        let _ = futex::wait(self.futex(offset), futex::Flags::empty(), seen as u32, limit.as_ref());
    }

    pub fn wake(&self, offset: usize) {
        let _ = futex::wake(self.futex(offset), futex::Flags::empty(), i32::MAX as u32);
    }

    fn futex(&self, offset: usize) -> &AtomicU32 {
        const { assert!(cfg!(target_endian = "little")) };
        // SAFETY: it is the low half of a word, and only the kernel reads it at this size.
        unsafe { AtomicU32::from_ptr(self.word(offset).as_ptr().cast()) }
    }

    #[inline]
    pub fn source(&self, offset: usize, length: usize) -> Source<'_> {
        assert!(length <= SIZE && offset <= SIZE - length);
        // SAFETY: the bytes are inside the mapping, which lives as long as `self`.
        unsafe { Source::new(self.0.start().add(offset), length) }
    }

    #[inline]
    pub fn target(&self, offset: usize, length: usize) -> Target<'_> {
        assert!(length <= SIZE && offset <= SIZE - length);
        // SAFETY: the bytes are inside the mapping, which lives as long as `self`.
        unsafe { Target::new(self.0.start().add(offset), length) }
    }
}

/// [`SharedMemory`] that this process cannot write, even by mistake.
#[derive(Debug)]
pub struct ReadOnlyMemory<const SIZE: usize>(SharedMemory<SIZE>);

impl<const SIZE: usize> ReadOnlyMemory<SIZE> {
    pub fn open(file: impl AsFd) -> io::Result<Self> {
        Ok(Self(SharedMemory(map_sealed(file, SIZE, ProtFlags::READ)?)))
    }

    /// The load is relaxed, which is the one atomic access that read-only memory allows.
    #[inline]
    pub fn load(&self, offset: usize) -> u64 {
        self.0.word(offset).load(Relaxed)
    }

    pub fn wake(&self, offset: usize) {
        self.0.wake(offset);
    }
}

/// Refuses a file that could shrink, and so raise SIGBUS here.
fn map_sealed(file: impl AsFd, size: usize, protection: ProtFlags) -> io::Result<Mapping> {
    let sealed = rustix::fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK);
    if !sealed || rustix::fs::fstat(&file)?.st_size != size as i64 {
        let text = "shared memory is not sealed at the agreed size";
        return Err(io::Error::new(io::ErrorKind::InvalidData, text));
    }
    // SAFETY: the kernel chooses the address, so nothing is replaced, and the new mapping is ours alone.
    unsafe {
        let start =
            rustix::mm::mmap(std::ptr::null_mut(), size, protection, MapFlags::SHARED, file, 0)?;
        let mapping = Mapping::new(start, size);
        rustix::mm::madvise(start, size, Advice::LinuxDontFork)?;
        Ok(mapping)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_could_shrink_is_refused() {
        let file = rustix::fs::memfd_create("test", MemfdFlags::ALLOW_SEALING).unwrap();
        rustix::fs::ftruncate(&file, 4096).unwrap();
        assert_eq!(
            SharedMemory::<4096>::open(&file).unwrap_err().kind(),
            io::ErrorKind::InvalidData
        );
    }

    #[test]
    fn memory_of_another_size_is_refused() {
        let (_, file) = SharedMemory::<4096>::create("test").unwrap();
        assert_eq!(
            SharedMemory::<8192>::open(&file).unwrap_err().kind(),
            io::ErrorKind::InvalidData
        );
    }
}
