//! Takes the calling thread's stack, and knows it again without unwinding.

use std::ffi::{c_int, c_void};
use std::fs::{self, File};
use std::mem::replace;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use crate::fault_mask::{with_faults_unblocked, with_only_faults_unblocked};
use crate::{fork, modules, recovery};

/// How many frames of the program's are kept, when ours can be told from them.
const DEPTH: usize = 12;
/// How many frames are looked at, ours included.
const MOST_FRAMES: usize = 48;
/// No unmapped page fits between two words that are this close.
const NEAR: usize = 4096;
const BUCKET_BITS: u32 = 8;
/// How many stacks of one bucket are remembered.
const WAYS: usize = 64;

// The unwinder that Rust's panics use too (Itanium C++ ABI, level I).
unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        argument: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
    #[cfg(target_arch = "aarch64")]
    fn _Unwind_GetGR(context: *mut c_void, register: c_int) -> usize;
}

/// The return addresses on a stack, innermost first, but for those of the preloaded library.
#[derive(Debug, Clone, Copy)]
pub struct Trace {
    addresses: [usize; MOST_FRAMES],
    /// Where each lay.
    places: [usize; MOST_FRAMES],
    length: usize,
}

impl Trace {
    /// Unwinds, which takes some microseconds. It does not allocate.
    pub fn here() -> Self {
        Walk::above(usize::MAX).trace
    }

    pub fn addresses(&self) -> &[usize] {
        &self.addresses[..self.length]
    }

    /// Whether `thread`, whose stack this was, is still in the same call of `library`, asleep on a futex.
    pub fn sleeps_in(&self, thread: u32, library: &str) -> bool {
        let call =
            fs::read_to_string(format!("/proc/self/task/{thread}/syscall")).unwrap_or_default();
        if call.split(' ').next().and_then(|number| number.parse().ok()) != Some(libc::SYS_futex) {
            return false;
        }
        let loaded = modules::holding(self.addresses());
        let is_library = |it: &&modules::Loaded| {
            it.path.file_name().is_some_and(|name| name.as_bytes().starts_with(library.as_bytes()))
        };
        let (Some(library), Ok(memory)) =
            (loaded.iter().find(is_library), File::open("/proc/self/mem"))
        else {
            return false;
        };
        // Any later call of its caller's would have overwritten the return address.
        let is_intact = |(&address, place): (&usize, usize)| {
            let mut word = [0; size_of::<usize>()];
            memory.read_exact_at(&mut word, place as u64).is_ok()
                && holds_address(usize::from_ne_bytes(word), address)
        };
        let frames = self.addresses().iter().zip(self.places);
        let mut callers =
            frames.skip_while(|(address, _)| library.span.contains(address)).peekable();
        callers.peek().is_some() && callers.all(is_intact)
    }
}

/// Where a return address is saved, and the word that is there.
#[derive(Debug, Clone, Copy, Default)]
struct Slot {
    address: usize,
    word: usize,
}

struct Walk {
    trace: Trace,
    /// Those of every frame above `floor`, ours included.
    slots: [Slot; MOST_FRAMES],
    slot_count: usize,
    floor: usize,
    own_code: std::ops::Range<usize>,
    /// The stack pointer of the frame visited last.
    callee_stack: usize,
    #[cfg(target_arch = "aarch64")]
    callee_frame_pointer: usize,
}

impl Walk {
    /// The walk ends at a frame above `floor` whose return address it cannot find on the stack.
    #[inline(never)]
    fn above(floor: usize) -> Self {
        unsafe extern "C" fn visit(context: *mut c_void, walk: *mut c_void) -> c_int {
            const URC_NO_REASON: c_int = 0;
            const URC_END_OF_STACK: c_int = 5;
            // SAFETY: these are the unwinder's context, and the `Walk` below.
            if unsafe { (*walk.cast::<Walk>()).visit(context) } {
                URC_NO_REASON
            } else {
                URC_END_OF_STACK
            }
        }
        let mut walk = Self {
            trace: Trace { addresses: [0; MOST_FRAMES], places: [0; MOST_FRAMES], length: 0 },
            slots: [Slot::default(); MOST_FRAMES],
            slot_count: 0,
            floor,
            own_code: modules::preloaded_code(),
            callee_stack: 0,
            #[cfg(target_arch = "aarch64")]
            callee_frame_pointer: 0,
        };
        // SAFETY: the argument is what `visit` takes it for. The unwinder reads a stack with no lock held.
        let unwind = || unsafe {
            recovery::call(_Unwind_Backtrace as _, visit as _, (&raw mut walk).cast());
        };
        with_only_faults_unblocked(|| fork::excluded(unwind));
        walk
    }

    /// Says whether to go on.
    ///
    /// # Safety
    /// `context` is the unwinder's, for a frame of this thread.
    unsafe fn visit(&mut self, context: *mut c_void) -> bool {
        // SAFETY: the caller's promise.
        let (address, stack, slot) = unsafe {
            (_Unwind_GetIP(context), _Unwind_GetCFA(context), self.slot_address(context))
        };
        let callee_frame = replace(&mut self.callee_stack, stack)..stack;
        if address == 0 {
            return false;
        }
        if stack > self.floor {
            let word = callee_frame.contains(&slot).then(|| recovery::load(slot));
            // A signal's frame has the address elsewhere.
            let Some(word) = word.filter(|&word| holds_address(word, address)) else {
                return false;
            };
            self.slots[self.slot_count] = Slot { address: slot, word };
            self.slot_count += 1;
        }
        if !self.own_code.contains(&address) {
            self.trace.addresses[self.trace.length] = address;
            self.trace.places[self.trace.length] = slot;
            self.trace.length += 1;
        }
        let depth = if self.own_code.is_empty() { MOST_FRAMES } else { DEPTH };
        self.trace.length < depth && self.slot_count < MOST_FRAMES
    }

    /// Where the callee keeps its return address into the frame of `context`.
    ///
    /// # Safety
    /// As for [`Self::visit`].
    unsafe fn slot_address(&mut self, context: *mut c_void) -> usize {
        cfg_select! {
            target_arch = "aarch64" => {
                // SAFETY: the caller's promise. Our own frames have saved x29.
                let frame_pointer = unsafe { _Unwind_GetGR(context, 29) };
                replace(&mut self.callee_frame_pointer, frame_pointer).wrapping_add(8)
            }
            _ => {
                // SAFETY: the caller's promise.
                unsafe { _Unwind_GetCFA(context) }.wrapping_sub(size_of::<usize>())
            }
        }
    }
}

/// Whether `word` is `address`, but for the upper bits that pointer authentication signs it with.
fn holds_address(word: usize, address: usize) -> bool {
    (word ^ address) << 16 == 0
}

/// # Safety
/// `address` is in the calling thread's stack.
#[inline(always)]
unsafe fn read(address: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { crate::sanitizer::load_unchecked(address) }
}

/// Maps call stacks to values, at the cost of one load for each frame.
///
/// An entry holds the stack pointer of the lookup, and where each return address lay. While the inner ones are the
/// same, the frames between them are as large as they were, so the next is in its old place. Only `alloca` can
/// break that, and it then costs an unwind, or at worst names an earlier caller.
pub struct StackCache<T> {
    /// Newest first.
    buckets: Box<[Vec<Entry<T>>; 1 << BUCKET_BITS]>,
}

struct Entry<T> {
    floor: usize,
    slots: Box<[Slot]>,
    /// Those past a large frame, which may be a switch to a stack that has been unmapped since.
    far_slots: Box<[Slot]>,
    value: T,
}

fn are_intact(far_slots: &[Slot]) -> bool {
    with_faults_unblocked(|| far_slots.iter().all(|slot| recovery::load(slot.address) == slot.word))
}

impl<T> Default for StackCache<T> {
    fn default() -> Self {
        Self { buckets: Box::new(std::array::from_fn(|_| Vec::new())) }
    }
}

impl<T: Copy> StackCache<T> {
    /// The value for the caller's stack. `name` makes it, if the stack is new or was forgotten.
    #[inline(never)]
    pub fn lookup(&mut self, name: impl FnOnce(&Trace) -> T) -> T {
        let marker = std::mem::MaybeUninit::<u8>::uninit();
        let floor = marker.as_ptr().expose_provenance();
        let hash = floor.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - BUCKET_BITS);
        let bucket = &mut self.buckets[hash];
        for entry in bucket.iter() {
            // SAFETY: each slot is read only once all below it have matched: see above.
            let is_intact = |slot: &Slot| unsafe { read(slot.address) } == slot.word;
            if entry.floor == floor
                && entry.slots.iter().all(is_intact)
                && (entry.far_slots.is_empty() || are_intact(&entry.far_slots))
            {
                return entry.value;
            }
        }
        let value = Self::learn(bucket, floor, name);
        // As a tail call, `learn` would take this frame's place, and its slots would not be ours.
        std::hint::black_box(&marker);
        value
    }

    #[cold]
    #[inline(never)]
    fn learn(bucket: &mut Vec<Entry<T>>, floor: usize, name: impl FnOnce(&Trace) -> T) -> T {
        let walk = Walk::above(floor);
        let value = name(&walk.trace);
        bucket.truncate(WAYS - 1);
        let (slots, mut below) = (&walk.slots[..walk.slot_count], floor);
        let is_near = |it: &&Slot| it.address.abs_diff(replace(&mut below, it.address)) <= NEAR;
        let (near, far) = slots.split_at(slots.iter().take_while(is_near).count());
        bucket.insert(0, Entry { floor, slots: near.into(), far_slots: far.into(), value });
        value
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    /// Numbers each stack by how many had been unwound before it.
    #[derive(Default)]
    struct Counter {
        cache: StackCache<usize>,
        unwound: usize,
    }

    impl Counter {
        #[inline(never)]
        fn helper(&mut self) -> usize {
            black_box(self.cache.lookup(|_| {
                self.unwound += 1;
                self.unwound
            }))
        }

        #[inline(never)]
        fn at_depth(&mut self, depth: usize) -> usize {
            black_box(if depth == 0 { self.helper() } else { self.at_depth(depth - 1) })
        }
    }

    #[test]
    fn callers_of_one_helper_are_told_apart_and_each_is_unwound_once() {
        let mut counter = Counter::default();
        for _ in 0..black_box(100) {
            assert_eq!(counter.helper(), 1);
            assert_eq!(counter.helper(), 2);
            assert_eq!(counter.at_depth(3), 3);
            assert_eq!(counter.at_depth(3), 4);
        }
        assert_eq!(counter.unwound, 4);
    }

    #[test]
    fn a_deep_stack_is_cut_short() {
        let mut counter = Counter::default();
        for _ in 0..black_box(3) {
            assert_eq!(counter.at_depth(4 * MOST_FRAMES), 1);
        }
    }
}
