//! A thread with a descriptor table of its own, which holds open files for the process.
//!
//! `RLIMIT_NOFILE` bounds each table, not the process. The thread is made by `clone`, since Docker forbids `unshare`.
//! So it has no thread-local storage, and must not call the C library, allocate or panic.

use std::ffi::{c_int, c_void};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, Shutdown, SocketFlags, SocketType,
};
use rustix::process::Resource;
use rustix::thread::futex;

use crate::fault_mask::with_all_blocked;

const STACK_SIZE: usize = 128 << 10;

/// A message is one of these and a descriptor's number. An answer has the number, or -1.
type Message = [c_int; 2];
const HOLD: c_int = 0;
const LEND: c_int = 1;
const CLOSE: c_int = 2;

/// What the thread uses of our memory.
#[derive(Debug)]
struct Start {
    socket: RawFd,
    /// No descriptor that it inherits has a higher number.
    highest: RawFd,
    /// The kernel clears this once the thread has ended.
    is_running: AtomicU32,
}

#[derive(Debug)]
pub struct Holder {
    socket: Mutex<OwnedFd>,
    thread: c_int,
    is_full: AtomicBool,
    start: Box<Start>,
    _stack: Box<[MaybeUninit<u128>]>,
}

/// An open file in a holder's table. It stays in any epoll set that it was in, until this is dropped.
#[derive(Debug)]
pub struct Held {
    holder: Arc<Holder>,
    number: RawFd,
}

impl Holder {
    pub fn spawn() -> io::Result<Arc<Self>> {
        let highest = highest_descriptor()?;
        let (kind, flags) = (SocketType::SEQPACKET, SocketFlags::CLOEXEC);
        let (socket, theirs) = rustix::net::socketpair(AddressFamily::UNIX, kind, flags, None)?;
        let start = Box::new(Start { socket: theirs.as_raw_fd(), highest, is_running: 1.into() });
        let mut stack = Box::<[u128]>::new_uninit_slice(STACK_SIZE / size_of::<u128>());
        let shared = libc::CLONE_VM | libc::CLONE_FS | libc::CLONE_SIGHAND | libc::CLONE_SYSVSEM;
        let flags = shared | libc::CLONE_THREAD | libc::CLONE_CHILD_CLEARTID;
        let (top, none) = (stack.as_mut_ptr_range().end.cast(), std::ptr::null_mut::<c_void>());
        let argument = std::ptr::from_ref(&*start).cast_mut().cast();
        let thread = with_all_blocked(|| {
            // SAFETY: `drop` keeps the stack and `start` until the thread has ended, and no handler runs on it.
            match unsafe {
                libc::clone(serve, top, flags, argument, none, none, start.is_running.as_ptr())
            } {
                -1 => Err(io::Error::last_os_error()),
                thread => Ok(thread),
            }
        })?;
        let (socket, is_full) = (Mutex::new(socket), AtomicBool::new(false));
        Ok(Arc::new(Self { socket, thread, is_full, start, _stack: stack }))
    }

    /// Takes a copy of `file`. `None` if the table is full.
    pub fn hold(self: &Arc<Self>, file: BorrowedFd<'_>) -> io::Result<Option<Held>> {
        if self.is_full.load(Relaxed) {
            return Ok(None);
        }
        let ([_, number], _) = self.ask([HOLD, 0], Some(file))?;
        self.is_full.store(number < 0, Relaxed);
        Ok((number >= 0).then(|| Held { holder: Arc::clone(self), number }))
    }

    fn ask(
        &self,
        question: Message,
        file: Option<BorrowedFd<'_>>,
    ) -> io::Result<(Message, Option<OwnedFd>)> {
        let socket = self.socket.lock().unwrap_or_else(PoisonError::into_inner);
        send(socket.as_fd(), question, file)?;
        Ok(receive(socket.as_fd())?)
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        let socket = self.socket.get_mut().unwrap_or_else(PoisonError::into_inner);
        // Closing is not enough where a forked child has a copy.
        let _ = rustix::net::shutdown(socket, Shutdown::Both);
        while self.start.is_running.load(Acquire) != 0 {
            let _ = futex::wait(&self.start.is_running, futex::Flags::empty(), 1, None);
        }
    }
}

impl Held {
    /// Opens the same pipe or memfd anew. Unlike [`Self::fetch`], it works however many descriptors are in flight.
    pub fn reopen(&self, flags: OFlags) -> io::Result<OwnedFd> {
        let path = format!("/proc/self/task/{}/fd/{}", self.holder.thread, self.number);
        Ok(rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty())?)
    }

    /// A descriptor of the very same open file.
    pub fn fetch(&self) -> io::Result<OwnedFd> {
        Ok(self.holder.ask([LEND, self.number], None)?.1.ok_or(Errno::MFILE)?)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let socket = self.holder.socket.lock().unwrap_or_else(PoisonError::into_inner);
        // If this fails, the file is closed when the thread ends.
        let _ = send(socket.as_fd(), [CLOSE, self.number], None);
        self.holder.is_full.store(false, Relaxed);
    }
}

/// The limit may have been lowered since some were opened.
fn highest_descriptor() -> io::Result<RawFd> {
    let open = std::fs::read_dir("/proc/thread-self/fd")?;
    let numbers = open.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let limit = rustix::process::getrlimit(Resource::Nofile).current;
    Ok(numbers.chain(limit.and_then(|limit| limit.try_into().ok())).max().unwrap_or(0))
}

extern "C" fn serve(start: *mut c_void) -> c_int {
    // SAFETY: it outlives the thread.
    let &Start { socket, highest, .. } = unsafe { &*start.cast::<Start>() };
    for inherited in (0..=highest).filter(|&number| number != socket) {
        // SAFETY: no Rust value owns a descriptor of this table, and a closed one only makes the first call fail.
        unsafe {
            if rustix::io::fcntl_getfd(BorrowedFd::borrow_raw(inherited)).is_ok() {
                rustix::io::close(inherited);
            }
        }
    }
    // SAFETY: it stays open until the thread ends.
    let socket = unsafe { BorrowedFd::borrow_raw(socket) };
    while let Ok(([command, number], file)) = receive(socket) {
        let received = file.map_or(-1, IntoRawFd::into_raw_fd);
        let answered = match command {
            HOLD => send(socket, [HOLD, received], None),
            LEND => {
                // SAFETY: a `Held` has the number, so it is open.
                let file = unsafe { BorrowedFd::borrow_raw(number) };
                send(socket, [LEND, number], Some(file)).or_else(|_| send(socket, [LEND, -1], None))
            }
            _ => {
                // SAFETY: the `Held` that had the number is gone.
                unsafe { rustix::io::close(number) };
                Ok(())
            }
        };
        if answered.is_err() {
            break;
        }
    }
    0
}

fn send(
    socket: BorrowedFd<'_>,
    message: Message,
    file: Option<BorrowedFd<'_>>,
) -> Result<(), Errno> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if file.is_some() {
        control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
    }
    let bytes: [u8; 8] = zerocopy::transmute!(message);
    let pieces = [IoSlice::new(&bytes)];
    retry_on_intr(|| rustix::net::sendmsg(socket, &pieces, &mut control, SendFlags::NOSIGNAL))
        .map(drop)
}

/// The descriptor is left out if the table is full.
fn receive(socket: BorrowedFd<'_>) -> Result<(Message, Option<OwnedFd>), Errno> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, mut bytes) = (RecvAncillaryBuffer::new(&mut space), [0u8; 8]);
    let received = retry_on_intr(|| {
        let pieces = &mut [IoSliceMut::new(&mut bytes)];
        rustix::net::recvmsg(socket, pieces, &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    if received.bytes == 0 { Err(Errno::PIPE) } else { Ok((zerocopy::transmute!(bytes), file)) }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_held_file_stays_open_until_it_is_dropped_and_no_other_does() {
        let (mut reader, writer) = io::pipe().unwrap();
        let holder = Holder::spawn().unwrap();
        let held = holder.hold(writer.as_fd()).unwrap().unwrap();
        drop(writer);
        rustix::io::write(held.reopen(OFlags::WRONLY).unwrap(), b"one ").unwrap();
        rustix::io::write(held.fetch().unwrap(), b"two").unwrap();
        drop(held);
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        assert_eq!(text, "one two");
    }
}
