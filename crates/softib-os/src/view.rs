//! Views of memory that another party may write, which therefore is never a `&[u8]`.
//!
//! A copy may race with that party, as with an adapter's DMA. Rust has no bytewise atomic copy, so we rely on a plain
//! one then yielding torn bytes and nothing worse. No decision rests on such bytes before they have been copied out.

use std::marker::PhantomData;
use std::ptr;

use crate::cpu;

/// The bytes asked for are outside the memory, or their pages are gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the bytes are outside the memory, or their pages are gone")]
pub struct BadAccess;

/// Bytes to copy from.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    start: *const u8,
    length: usize,
    memory: PhantomData<&'a [u8]>,
}

/// Bytes to copy to.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    start: *mut u8,
    length: usize,
    memory: PhantomData<&'a mut [u8]>,
}

macro_rules! view {
    ($name:ident, $pointer:ty) => {
        impl $name<'_> {
            /// # Safety
            /// The bytes must allow this view's access for its whole lifetime.
            #[inline]
            pub(crate) unsafe fn new(start: $pointer, length: usize) -> Self {
                Self { start, length, memory: PhantomData }
            }

            #[inline]
            pub fn len(&self) -> usize {
                self.length
            }

            #[inline]
            pub fn is_empty(&self) -> bool {
                self.length == 0
            }

            /// The `length` bytes from `offset` on, if the view has them.
            #[inline]
            pub fn part(&self, offset: usize, length: usize) -> Option<Self> {
                (offset.checked_add(length)? <= self.length).then(|| Self {
                    start: self.start.wrapping_add(offset),
                    length,
                    memory: PhantomData,
                })
            }

            #[inline]
            pub(crate) fn address(&self) -> usize {
                self.start as usize
            }

            pub(crate) fn to_iovec(self) -> libc::iovec {
                libc::iovec { iov_base: self.start as *mut libc::c_void, iov_len: self.length }
            }
        }
    };
}

view!(Source, *const u8);
view!(Target, *mut u8);

impl Source<'_> {
    /// Starts to fetch as many bytes again from `distance` further on, where a reader will soon be.
    #[inline]
    pub fn prepare_to_read_beyond(self, distance: usize) {
        for offset in (0..self.length).step_by(cpu::LINE) {
            cpu::prepare_to_read(self.start.wrapping_add(distance + offset));
        }
    }

    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.length);
        // SAFETY: the vector has room for the bytes, and the copy initialises them all.
        unsafe {
            Target::new(bytes.as_mut_ptr(), self.length).copy_from(self);
            bytes.set_len(self.length);
        }
        bytes
    }
}

impl<'a> Target<'a> {
    /// The same bytes, to read back what was copied here.
    #[inline]
    pub fn as_source(self) -> Source<'a> {
        Source { start: self.start, length: self.length, memory: PhantomData }
    }

    /// Copies as many bytes as both views hold.
    #[inline(always)]
    pub fn copy_from(self, source: Source<'_>) {
        let length = self.length.min(source.length);
        // SAFETY: each view is valid for `length` bytes, and both ways of copying allow them to overlap.
        unsafe {
            // A call would cost more than such a copy.
            if let Some(last @ ..=8) = length.checked_sub(size_of::<u64>()) {
                let words = [0, last].map(|at| source.start.add(at).cast::<u64>().read_unaligned());
                self.start.cast::<u64>().write_unaligned(words[0]);
                self.start.add(last).cast::<u64>().write_unaligned(words[1]);
            } else if length >= cpu::BULK && self.address().abs_diff(source.address()) >= length {
                cpu::copy_bulk(self.start, source.start, length);
            } else if length != 0 {
                ptr::copy(source.start, self.start, length);
            }
        }
    }
}

impl<'a> From<&'a [u8]> for Source<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self { start: bytes.as_ptr(), length: bytes.len(), memory: PhantomData }
    }
}

impl<'a> From<&'a mut [u8]> for Target<'a> {
    #[inline]
    fn from(bytes: &'a mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), length: bytes.len(), memory: PhantomData }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_stays_inside_its_view() {
        let source = Source::from(&[1, 2, 3][..]);
        assert_eq!(source.part(1, 2).unwrap().to_vec(), [2, 3]);
        assert!(source.part(2, 2).is_none());
        assert!(source.part(usize::MAX, 2).is_none());
    }
}
