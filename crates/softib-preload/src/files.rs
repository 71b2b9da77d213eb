//! The calls on emulated device files. `softib_devfile` serves them, and this adds what a kernel
//! does around that: waiting, and access to the caller's memory.

use std::ffi::{CStr, c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::fs::OFlags;
use softib_core::device::Node;
use softib_core::errno::Errno;
use softib_core::id::FileId;
use softib_core::verb::Verb;
use softib_devfile::{File, State};
use softib_fabric::activity::Wait;
use softib_fabric::fabric::{FileKind, Reply, Request};
use softib_ipc::file_pipe::is_readable;
use softib_ipc::sysfs::DeviceFile;
use softib_ipc::yielding::yield_until;
use softib_os::sigio;
use softib_os::thread_sanitizer::ThreadSanitizer;

use crate::runtime::errno::errno;
use crate::runtime::guard;
use crate::runtime::hints::waiting;
use crate::runtime::process::{self, Process};
use crate::runtime::process_local::ProcessLocal;

static STATE: ProcessLocal<State> = ProcessLocal::new();

/// Until this is set, `read` and `write` need not look at their descriptor.
static ANY_OPENED: AtomicBool = AtomicBool::new(false);

// Cancellation points, which unwind.
unsafe extern "C-unwind" {
    safe fn tee(from: c_int, to: c_int, length: usize, flags: u32) -> isize;
    safe fn pause() -> c_int;
    safe fn usleep(microseconds: u32) -> c_int;
}

/// The process, during one call whose pointers are what the file's protocol calls for.
struct Attachment(&'static Process);

impl softib_devfile::Process for Attachment {
    fn state(&self) -> &State {
        STATE.of(self.0)
    }

    fn node(&self) -> Node {
        self.0.adapter.node()
    }

    fn open_file(&self, kind: FileKind) -> Result<OwnedFd, Errno> {
        self.0.adapter.open_file(kind).map(|(pipe, _)| pipe)
    }

    fn request(&self, request: Request) -> Result<Reply, Errno> {
        self.0.adapter.request(request)
    }

    fn tell(&self, request: Request) {
        self.0.adapter.tell(request);
    }

    fn post(&self, request: Request) -> Result<(), Errno> {
        self.0.adapter.post(request)
    }

    fn notice_seq(&self) -> u64 {
        self.0.adapter.notice_seq()
    }

    fn mask_events(&self, file: FileId) {
        self.0.adapter.mask_events(file);
    }

    fn check_verb(&self, verb: Verb) -> Result<(), Errno> {
        self.0.check_verb(verb)
    }

    fn catch_up(&self) {
        self.0.adapter.with(|_, _| ());
    }

    fn file_id(&self, fd: c_int) -> Option<FileId> {
        find(fd).map(|file| file.id)
    }

    fn claim(&self, pipe: BorrowedFd<'_>) -> Result<(), Errno> {
        Ok(sigio::claim(pipe)?)
    }

    fn has_claimed(&self, pipe: BorrowedFd<'_>) -> bool {
        sigio::is_claimed(pipe)
    }

    fn interface_name(&self, index: u32) -> Option<String> {
        let mut name = [0u8; libc::IFNAMSIZ];
        // SAFETY: the buffer has the size that it needs. On a named node this reaches our own hook.
        let found = unsafe { libc::if_indextoname(index, name.as_mut_ptr().cast()) };
        let name = CStr::from_bytes_until_nul(&name).ok().filter(|_| !found.is_null())?;
        Some(name.to_string_lossy().into_owned())
    }

    fn copy_in(&self, address: u64, to: &mut [u8]) -> Result<(), Errno> {
        let from = with_exposed_provenance::<u8>(address as usize);
        check_buffer(from, to.len())?;
        // SAFETY: the promise of whoever called `write` or `ioctl`.
        unsafe { from.copy_to(to.as_mut_ptr(), to.len()) };
        Ok(())
    }

    fn copy_out(&self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        let to = with_exposed_provenance_mut::<u8>(address as usize);
        check_buffer(to, bytes.len())?;
        // SAFETY: the promise of whoever called `write` or `ioctl`.
        unsafe { to.copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }
}

fn check_buffer(start: *const u8, length: usize) -> Result<(), Errno> {
    if start.is_null() || isize::try_from(length).is_err() { Err(Errno::EFAULT) } else { Ok(()) }
}

fn guarded<T>(call: impl FnOnce(&Attachment) -> Result<T, Errno>) -> Result<T, Errno> {
    guard::unnested(|| call(&Attachment(process::current()?)))?
}

/// The emulated file that `fd` is, if it is one.
#[inline]
pub fn find<'fd>(fd: c_int) -> Option<File<'fd>> {
    if fd < 0 || !ANY_OPENED.load(Ordering::Relaxed) {
        return None;
    }
    // SAFETY: it is not -1, and a closed descriptor only makes calls fail.
    File::of(unsafe { BorrowedFd::borrow_raw(fd) })
}

/// Opens a file. As on Linux, an `issm` that another holds is waited for.
pub fn open(name: DeviceFile, flags: c_int) -> Result<c_int, Errno> {
    const ISSM_RETRY: Duration = Duration::from_millis(50);
    let attempt = || {
        let pipe = softib_devfile::open(&Attachment(process::for_opening()?), name, flags)?;
        ANY_OPENED.store(true, Ordering::Relaxed);
        Ok(pipe.into_raw_fd())
    };
    loop {
        match guard::unnested(attempt)? {
            Err(Errno::EAGAIN) if flags & libc::O_NONBLOCK == 0 => {
                if usleep(ISSM_RETRY.as_micros() as u32) != 0 {
                    return Err(Errno::EINTR);
                }
            }
            result => return result,
        }
    }
}

/// # Safety
/// As for `write`. Pointers inside the bytes are those that the file's protocol calls for.
pub unsafe fn write(file: File<'_>, bytes: *const u8, length: usize) -> Result<usize, Errno> {
    check_buffer(bytes, length)?;
    // SAFETY: the caller's promise.
    let bytes = unsafe { std::slice::from_raw_parts(bytes, length) };
    let attempt = || guarded(|caller| softib_devfile::write(caller, file, bytes));
    if softib_devfile::write_may_wait(file, bytes) {
        return blocking(file, attempt);
    }
    // What precedes a command happens before what follows the events that it causes.
    if let Some(sanitizer) = ThreadSanitizer::get() {
        sanitizer.release();
    }
    attempt()
}

/// # Safety
/// As for `read`.
pub unsafe fn read(file: File<'_>, buffer: *mut u8, length: usize) -> Result<usize, Errno> {
    check_buffer(buffer, length)?;
    // SAFETY: the caller's promise.
    let buffer = unsafe { std::slice::from_raw_parts_mut(buffer, length) };
    blocking(file, || guarded(|caller| softib_devfile::read(caller, file, buffer)))
}

/// # Safety
/// `argument` is what `request` calls for.
pub unsafe fn ioctl(file: File<'_>, request: u32, argument: *mut c_void) -> Result<(), Errno> {
    let address = argument.expose_provenance() as u64;
    guarded(|caller| softib_devfile::ioctl(caller, file, request, address))
}

/// Repeats `attempt` while it gives `EAGAIN`, waiting in between as a read of the file would.
fn blocking<T>(file: File<'_>, mut attempt: impl FnMut() -> Result<T, Errno>) -> Result<T, Errno> {
    // Asked first: once the descriptor is closed, nothing says how it was opened.
    let flags = rustix::fs::fcntl_getfl(file.pipe).map_err(|error| Errno(error.raw_os_error()))?;
    loop {
        match attempt() {
            Err(Errno::EAGAIN) if !flags.contains(OFlags::NONBLOCK) => {}
            Err(errno) => return Err(errno),
            Ok(value) => {
                if let Some(sanitizer) = ThreadSanitizer::get() {
                    sanitizer.acquire();
                }
                return Ok(value);
            }
        }
        match if file.is_closed() { Err(Errno::EBADF) } else { wait(file) } {
            // On Linux a call that has begun keeps the file open, and waits on. rping counts on that.
            Err(Errno::EBADF) => {
                pause();
                return Err(Errno::EINTR);
            }
            waited => waited?,
        }
    }
}

/// Waits until the pipe is readable, and leaves it so. Unlike `poll`, `tee` acts as `read` does:
/// it honours `SA_RESTART`.
fn wait(file: File<'_>) -> Result<(), Errno> {
    let (scratch, sink) = guarded(|caller| {
        let scratch = &STATE.of(caller.0).scratch_pipe;
        Ok((scratch, scratch.sink()?))
    })?;
    let wait = if file.is_rdma_cm() { Wait::CmEvent } else { Wait::Mad };
    let sleep = || {
        let has_come = file.is_rdma_cm() && yield_until(|| is_readable(file.pipe) == Ok(true));
        (!has_come).then(|| tee(file.pipe.as_raw_fd(), sink.as_raw_fd(), 1, 0))
    };
    match waiting(wait, sleep) {
        None => Ok(()),
        Some(0) => Err(Errno::ENODEV),
        Some(-1) => Err(errno()),
        Some(_) => {
            scratch.drain();
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::thread::JoinHandleExt;

    use super::*;

    #[test]
    fn a_wait_outlasts_the_closing_of_its_descriptor_until_a_signal_comes() {
        extern "C" fn ignore(_: c_int) {}
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(libc::SIGUSR2, ignore as *const () as libc::sighandler_t) };
        let waiter = std::thread::spawn(|| {
            let (reader, _writer) = rustix::pipe::pipe().unwrap();
            sigio::set_signal(std::os::fd::AsFd::as_fd(&reader), libc::SIGCHLD).unwrap();
            // SAFETY: a closed descriptor only makes calls fail.
            let file = File::of(unsafe { BorrowedFd::borrow_raw(reader.as_raw_fd()) }).unwrap();
            let mut reader = Some(reader);
            blocking(file, || {
                drop(reader.take());
                Err::<(), _>(Errno::EAGAIN)
            })
        });
        while !waiter.is_finished() {
            // SAFETY: the thread has not been joined.
            unsafe { libc::pthread_kill(waiter.as_pthread_t(), libc::SIGUSR2) };
            std::thread::yield_now();
        }
        assert_eq!(waiter.join().unwrap(), Err(Errno::EINTR));
    }
}
