//! Faults pages in, as pinning them would do, and so learns whether they allow an access.

use std::ops::Range;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;
use rustix::mm::{Advice, madvise};
use rustix::param::page_size;

use super::{fault, guarded, mappings};
use crate::fault_mask::with_faults_unblocked;
use crate::sanitizer;

/// Whether all of `pages` allows the access.
pub(super) fn populate(pages: &Range<usize>, write: bool) -> bool {
    if !has_advice() && fault::is_installed() && !sanitizer::is_under_memcheck() {
        return mappings::are_mapped(pages) && with_faults_unblocked(|| touch(pages, write));
    }
    let advice = if write { Advice::LinuxPopulateWrite } else { Advice::LinuxPopulateRead };
    // SAFETY: populating changes neither the contents nor the protection of any page.
    match unsafe { madvise(pages.start as *mut _, pages.len(), advice) } {
        Ok(()) => true,
        Err(Errno::NOMEM | Errno::FAULT | Errno::HWPOISON) => false,
        // The protection is wrong, or the pages are a device's.
        Err(_) => mappings::is_listed(pages.clone(), write),
    }
}

/// Linux has it since 5.14. Reading `/proc` instead would take longer with each mapping of the process.
fn has_advice() -> bool {
    const UNKNOWN: u8 = 2;
    static ANSWER: AtomicU8 = AtomicU8::new(UNKNOWN);
    if ANSWER.load(Relaxed) == UNKNOWN {
        let page = ANSWER.as_ptr().map_addr(|address| address & !(page_size() - 1));
        // SAFETY: populating changes nothing.
        let result = unsafe { madvise(page.cast(), page_size(), Advice::LinuxPopulateRead) };
        ANSWER.store(result.is_ok().into(), Relaxed);
    }
    ANSWER.load(Relaxed) != 0
}

fn touch(pages: &Range<usize>, write: bool) -> bool {
    let mut byte = 0u8;
    pages.clone().step_by(page_size()).all(|page| {
        // SAFETY: only a local changes, since the word is atomically replaced by itself.
        unsafe {
            match write {
                true => guarded::update(page, &|word| word).is_some(),
                false => guarded::copy((&raw mut byte) as usize, page, 1),
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_of_asking_know_constants_from_variables_and_holes() {
        static CONSTANT: [u8; 4] = [1; 4];
        let variable = vec![1u8; 4];
        let pages = |start: usize| mappings::pages_of(&(start..start + 4)).unwrap();
        let [constant, variable] = [&CONSTANT[..], &variable].map(|it| pages(it.as_ptr().addr()));
        let is_listed = |range: &Range<usize>, write| mappings::is_listed(range.clone(), write);
        for ask in [populate, is_listed] {
            assert!(ask(&variable, true));
            assert!(ask(&constant, false));
            assert!(!ask(&constant, true));
            assert!(!ask(&pages(8), false));
        }
    }
}
