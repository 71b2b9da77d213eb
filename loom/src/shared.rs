//! Shared memory whose words are loom's atomics, and whose other bytes loom watches for races.

use std::cell::{RefCell, UnsafeCell};
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::panic::Location;
use std::rc::{Rc, Weak};

use loom::sync::atomic::{AtomicU64, Ordering};

use crate::{Bug, Source, Target};

const LINE: usize = 64;
/// Where a ring keeps its consumer's cursor.
const CONSUMED_AT: usize = 0;

#[track_caller]
pub fn barrier() {
    let caller = Location::caller().file();
    if !matches!(Bug::planted(), Some(Bug::NoBarrierIn(file)) if caller.ends_with(file)) {
        loom::sync::atomic::fence(Ordering::SeqCst);
    }
}

/// Loom's objects must exist before the threads do, and one for every offset would be too many.
#[derive(Debug)]
struct Pool<T> {
    items: [T; 20],
    offsets: RefCell<Vec<usize>>,
}

impl<T> Pool<T> {
    fn new(make: impl Fn() -> T) -> Self {
        Self { items: std::array::from_fn(|_| make()), offsets: RefCell::default() }
    }

    fn at(&self, offset: usize) -> &T {
        let mut offsets = self.offsets.borrow_mut();
        let index = offsets.iter().position(|&known| known == offset).unwrap_or_else(|| {
            offsets.push(offset);
            offsets.len() - 1
        });
        &self.items[index]
    }
}

#[derive(Debug)]
struct Memory {
    words: Pool<AtomicU64>,
    /// A view is watched by its first line. In the scenes, views that overlap start in the same one.
    lines: Pool<loom::cell::UnsafeCell<()>>,
    bytes: UnsafeCell<Box<[u8]>>,
}

thread_local!(static BY_INODE: RefCell<HashMap<u64, Weak<Memory>>> = RefCell::default());

fn inode(file: impl AsFd) -> io::Result<u64> {
    Ok(File::from(file.as_fd().try_clone_to_owned()?).metadata()?.ino())
}

#[derive(Debug)]
pub struct SharedMemory<const SIZE: usize>(Rc<Memory>);

impl<const SIZE: usize> SharedMemory<SIZE> {
    /// The descriptor only names it.
    pub fn create(_: &str) -> io::Result<(Self, OwnedFd)> {
        let memory = Rc::new(Memory {
            words: Pool::new(|| AtomicU64::new(0)),
            lines: Pool::new(|| loom::cell::UnsafeCell::new(())),
            bytes: vec![0; SIZE].into_boxed_slice().into(),
        });
        let file = OwnedFd::from(io::pipe()?.0);
        let inode = inode(&file)?;
        BY_INODE.with_borrow_mut(|all| all.insert(inode, Rc::downgrade(&memory)));
        Ok((Self(memory), file))
    }

    pub fn open(file: impl AsFd) -> io::Result<Self> {
        let inode = inode(file)?;
        Ok(Self(BY_INODE.with_borrow(|all| all[&inode].upgrade()).unwrap()))
    }

    pub fn word(&self, offset: usize) -> Word<'_> {
        Word { atomic: self.0.words.at(offset), is_cursor: offset == CONSUMED_AT }
    }

    fn start(&self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset + length <= SIZE);
        // SAFETY: loom's threads take turns, and no reference to the bytes is ever made.
        unsafe { (&raw mut **self.0.bytes.get()).cast::<u8>().add(offset) }
    }

    pub fn source(&self, offset: usize, length: usize) -> Source<'_> {
        self.0.lines.at(offset / LINE).with(|_| ());
        // SAFETY: `start` has checked the bounds.
        unsafe { Source::new(self.start(offset, length), length) }
    }

    pub fn target(&self, offset: usize, length: usize) -> Target<'_> {
        self.0.lines.at(offset / LINE).with_mut(|_| ());
        // SAFETY: `start` has checked the bounds.
        unsafe { Target::new(self.start(offset, length), length) }
    }
}

pub struct Word<'a> {
    pub atomic: &'a AtomicU64,
    is_cursor: bool,
}

impl Word<'_> {
    fn weakened(&self, ordering: Ordering, in_record: Bug, in_cursor: Bug) -> Ordering {
        let bug = if self.is_cursor { in_cursor } else { in_record };
        if Bug::planted() == Some(bug) { Ordering::Relaxed } else { ordering }
    }

    pub fn load(&self, ordering: Ordering) -> u64 {
        self.atomic.load(self.weakened(ordering, Bug::RelaxedTake, Bug::RelaxedReuse))
    }

    pub fn store(&self, value: u64, ordering: Ordering) {
        self.atomic.store(value, self.weakened(ordering, Bug::RelaxedPublish, Bug::RelaxedFree));
    }

    pub fn fetch_add(&self, value: u64, ordering: Ordering) -> u64 {
        self.atomic.fetch_add(value, ordering)
    }

    pub fn as_ptr(&self) -> *mut u64 {
        unreachable!("no scene uses the doorbell's mutex")
    }
}
