//! The same on [loom](https://docs.rs/loom)'s atomics, for the scenes in `loom/`.
//!
//! Each fence and each shared word can be weakened, so that the scenes can show that they would notice.

use std::cell::{Cell, RefCell, UnsafeCell};
use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::panic::Location;
use std::rc::{Rc, Weak};
use std::time::Duration;

pub use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use loom::sync::atomic::{AtomicU64, Ordering};
pub use loom::sync::{Mutex, MutexGuard};
pub use loom::thread::yield_now;
use softib_os::{Source, Target};

pub const BIAS_STREAK: u32 = 1;
const LINE: usize = 64;
/// Where a ring keeps its consumer's cursor.
const CONSUMED_AT: usize = 0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    /// The barriers in the file with this name do nothing.
    NoBarrierIn(&'static str),
    /// The store that publishes a record is relaxed.
    RelaxedPublish,
    /// The load that finds a record is relaxed.
    RelaxedTake,
    /// The store that gives a record's room back is relaxed.
    RelaxedFree,
    /// The load that finds room is relaxed.
    RelaxedReuse,
}

// All of loom's threads run on the thread that started the model.
thread_local! {
    static PLANTED: Cell<Option<Bug>> = const { Cell::new(None) };
    static BY_INODE: RefCell<HashMap<u64, Weak<Memory>>> = RefCell::default();
}

impl Bug {
    /// For the rest of the calling test.
    pub fn plant(self) {
        PLANTED.set(Some(self));
    }
}

#[track_caller]
pub fn barrier() {
    let caller = Location::caller().file();
    if !matches!(PLANTED.get(), Some(Bug::NoBarrierIn(file)) if caller.ends_with(file)) {
        loom::sync::atomic::fence(Ordering::SeqCst);
    }
}

pub use barrier as light_barrier;

pub fn register_heavy_barrier() -> bool {
    true
}

#[track_caller]
pub fn heavy_barrier() -> bool {
    barrier();
    true
}

pub fn this_thread() -> usize {
    loom::thread_local!(static CONTROL_BLOCK: Box<u64> = Box::new(0));
    CONTROL_BLOCK.with(|block| (&raw const **block).addr())
}

pub fn nap(_: Duration) {
    yield_now();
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
    words: Pool<Word>,
    /// A view is watched by its first line. In the scenes, views that overlap start in the same one.
    lines: Pool<loom::cell::UnsafeCell<()>>,
    bytes: UnsafeCell<Box<[u8]>>,
}

/// Memory whose words are loom's atomics, and whose other bytes loom watches for races.
#[derive(Debug, Clone)]
pub struct SharedMemory<const SIZE: usize>(Rc<Memory>);

impl<const SIZE: usize> SharedMemory<SIZE> {
    /// The descriptor only names it.
    pub fn create(_: &str) -> io::Result<(Self, OwnedFd)> {
        let memory = Rc::new(Memory {
            words: Pool::new(|| Word { atomic: AtomicU64::new(0), is_cursor: Cell::new(false) }),
            lines: Pool::new(|| loom::cell::UnsafeCell::new(())),
            bytes: vec![0; SIZE].into_boxed_slice().into(),
        });
        let file = OwnedFd::from(io::pipe()?.0);
        let inode = rustix::fs::fstat(&file)?.st_ino;
        BY_INODE.with_borrow_mut(|all| all.insert(inode, Rc::downgrade(&memory)));
        Ok((Self(memory), file))
    }

    pub fn open(file: impl AsFd) -> io::Result<Self> {
        let inode = rustix::fs::fstat(file)?.st_ino;
        let memory = BY_INODE.with_borrow(|all| all.get(&inode)?.upgrade());
        memory.map(Self).ok_or(io::ErrorKind::NotFound.into())
    }

    pub fn word(&self, offset: usize) -> &Word {
        let word = self.0.words.at(offset);
        word.is_cursor.set(offset == CONSUMED_AT);
        word
    }

    pub fn discard(&self, _: std::ops::Range<usize>) {}

    /// A wait may always end early.
    pub fn wait(&self, _: usize, _: u64, _: Duration) {
        yield_now();
    }

    pub fn wake(&self, _: usize) {}

    fn bytes(&self, offset: usize, length: usize) -> *mut [u8] {
        assert!(offset + length <= SIZE);
        // SAFETY: loom's threads take turns, and no reference to the whole is ever made.
        let start = unsafe { (&raw mut **self.0.bytes.get()).cast::<u8>().add(offset) };
        std::ptr::slice_from_raw_parts_mut(start, length)
    }

    pub fn source(&self, offset: usize, length: usize) -> Source<'_> {
        self.0.lines.at(offset / LINE).with(|_| ());
        // SAFETY: the bytes live as long as `self`, and the view keeps only their address.
        unsafe { &*self.bytes(offset, length) }.into()
    }

    pub fn target(&self, offset: usize, length: usize) -> Target<'_> {
        self.0.lines.at(offset / LINE).with_mut(|_| ());
        // SAFETY: as in `source`.
        unsafe { &mut *self.bytes(offset, length) }.into()
    }
}

#[derive(Debug)]
pub struct ReadOnlyMemory<const SIZE: usize>(SharedMemory<SIZE>);

impl<const SIZE: usize> ReadOnlyMemory<SIZE> {
    pub fn open(file: impl AsFd) -> io::Result<Self> {
        SharedMemory::open(file).map(Self)
    }

    pub fn wake(&self, _: usize) {}

    pub fn load(&self, offset: usize) -> u64 {
        self.0.word(offset).load(Ordering::Relaxed)
    }
}

#[derive(Debug)]
pub struct Word {
    atomic: AtomicU64,
    is_cursor: Cell<bool>,
}

impl Word {
    fn weakened(&self, ordering: Ordering, in_record: Bug, in_cursor: Bug) -> Ordering {
        let bug = if self.is_cursor.get() { in_cursor } else { in_record };
        if PLANTED.get() == Some(bug) { Ordering::Relaxed } else { ordering }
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
        unreachable!("no scene hands a word to the kernel")
    }
}

/// An eventfd is one shared word.
pub mod eventfd {
    use super::{Ordering, OwnedFd, RefCell, SharedMemory, io};

    thread_local!(static COUNTERS: RefCell<Vec<SharedMemory<8>>> = RefCell::default());

    pub fn create() -> io::Result<OwnedFd> {
        let (counter, file) = SharedMemory::create("event")?;
        COUNTERS.with_borrow_mut(|all| all.push(counter));
        Ok(file)
    }

    /// Due at the start of each run of a scene.
    pub fn close_all() {
        COUNTERS.take();
    }

    fn replace(event: &OwnedFd, is_set: bool) -> bool {
        let counter = SharedMemory::<8>::open(event).expect("the eventfd is open");
        counter.word(0).atomic.swap(is_set.into(), Ordering::AcqRel) != 0
    }

    pub fn set(event: &OwnedFd) {
        replace(event, true);
    }

    pub fn clear(event: &OwnedFd) -> bool {
        replace(event, false)
    }
}

/// No scene has a process die.
pub mod liveness_mutex {
    pub fn hold<Memory>(_: &Memory, _: usize, run: impl FnOnce()) {
        run();
    }

    pub fn is_held<Memory>(_: &Memory, _: usize) -> bool {
        true
    }
}
