//! Living among a C program's threads: its signals, its cancellations and its end.

use std::ffi::c_void;
use std::thread::{Builder, JoinHandle};
use std::{fs, io};

use crate::signal::{change_mask, set_of};

/// Starts a thread that never receives a signal, so that the program's signals reach the program's threads.
pub fn spawn_deaf(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let old = change_mask(libc::SIG_SETMASK, &set_of(None));
    let thread = Builder::new().name(name.to_owned()).spawn(run);
    change_mask(libc::SIG_SETMASK, &old);
    // The C library says `EAGAIN`, which names no cause and would be taken for "wait and try again".
    thread.map_err(|_| {
        let text = "cannot start a thread: memory or the limit on processes has run out";
        io::Error::new(io::ErrorKind::OutOfMemory, text)
    })
}

/// `struct _pthread_cleanup_buffer`, which the C library fills.
type CleanupBuffer = [usize; 4];

unsafe extern "C" {
    safe fn pthread_setcancelstate(state: i32, old: &mut i32) -> i32;
    fn _pthread_cleanup_push(
        buffer: *mut CleanupBuffer,
        routine: unsafe extern "C" fn(*mut c_void),
        argument: *mut c_void,
    );
    fn _pthread_cleanup_pop(buffer: *mut CleanupBuffer, execute: i32);
}

/// Runs `work` with `pthread_cancel` held off. Closing a descriptor, say, would else unwind through our frames.
pub fn uncancellable<T>(work: impl FnOnce() -> T) -> T {
    const PTHREAD_CANCEL_DISABLE: i32 = 1;
    let mut state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut state);
    let result = work();
    pthread_setcancelstate(state, &mut 0);
    result
}

/// Lends `value` to `wait`, and drops it even if the thread is cancelled there, when no destructor may be pending.
///
/// # Safety
/// `wait` does not panic.
pub unsafe fn holding<T, R>(value: T, wait: impl FnOnce(&T) -> R + Copy) -> R {
    unsafe extern "C" fn release<T>(value: *mut c_void) {
        // SAFETY: it is the value below, whose frame is still there. The C library calls this once.
        uncancellable(|| unsafe { value.cast::<T>().drop_in_place() });
    }
    let (mut value, mut buffer) = (std::mem::ManuallyDrop::new(value), CleanupBuffer::default());
    let value = &raw mut *value;
    // SAFETY: the buffer leaves the C library's list before this frame ends: by the pop, or else by the
    // cancellation or `longjmp` that ends it. The value is not used after that.
    unsafe {
        _pthread_cleanup_push(&raw mut buffer, release::<T>, value.cast());
        let result = std::mem::ManuallyDrop::new(wait(&*value));
        _pthread_cleanup_pop(&raw mut buffer, 1);
        std::mem::ManuallyDrop::into_inner(result)
    }
}

/// Whether every live thread of this process has this name.
pub fn are_all_called(name: &str) -> bool {
    let is_other = |task: fs::DirEntry| {
        let status = fs::read(task.path().join("stat")).unwrap_or_default();
        // The name, in parentheses, may hold anything. The state follows it.
        let end = status.iter().rposition(|&byte| byte == b')').unwrap_or(0);
        let (named, state) = status.split_at(end);
        !state.starts_with(b") Z") && !named.ends_with(format!("({name}").as_bytes())
    };
    let count = || {
        let mut tasks = fs::read_dir("/proc/self/task").ok()?;
        tasks.try_fold(0, |count, task| (!is_other(task.ok()?)).then_some(count + 1))
    };
    // A listing can miss a thread that another makes as it ends, but the next listing then shows it.
    count().is_some_and(|first| count() == Some(first))
}
