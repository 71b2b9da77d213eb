//! Who is at the other end of a Unix socket. rustix cannot say, where that process has no ID in our namespace.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::process::{Pid, Uid};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Credentials {
    /// `None` if our PID namespace does not show the process.
    pub process: Option<Pid>,
    pub user: Uid,
}

impl From<libc::ucred> for Credentials {
    fn from(raw: libc::ucred) -> Self {
        Self { process: Pid::from_raw(raw.pid.max(0)), user: Uid::from_raw_unchecked(raw.uid) }
    }
}

const NOBODY: libc::ucred = libc::ucred { pid: 0, uid: u32::MAX - 1, gid: u32::MAX - 1 };

/// Those of whoever connected. gVisor gives the asker's own instead.
pub fn of_peer(socket: BorrowedFd<'_>) -> io::Result<Credentials> {
    let (mut raw, mut size) = (NOBODY, size_of::<libc::ucred>() as libc::socklen_t);
    let (socket, level, name) = (socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED);
    // SAFETY: the value has that size.
    match unsafe {
        libc::syscall(libc::SYS_getsockopt, socket, level, name, &raw mut raw, &raw mut size)
    } {
        0 => Ok(raw.into()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Those of whoever sent the next byte, which stays unread. The socket must have `SO_PASSCRED`.
pub fn of_sender(socket: BorrowedFd<'_>) -> io::Result<Credentials> {
    #[repr(C)]
    struct Control {
        header: libc::cmsghdr,
        raw: libc::ucred,
    }
    // SAFETY: these are plain integers and pointers.
    let (mut control, mut message): (Control, libc::msghdr) = unsafe { std::mem::zeroed() };
    let mut byte = 0u8;
    let mut piece = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    (message.msg_iov, message.msg_iovlen) = (&raw mut piece, 1);
    (message.msg_control, message.msg_controllen) =
        ((&raw mut control).cast(), size_of::<Control>());
    let flags = libc::MSG_PEEK | libc::MSG_DONTWAIT;
    // SAFETY: the message points to locals of those sizes.
    match unsafe { libc::syscall(libc::SYS_recvmsg, socket.as_raw_fd(), &raw mut message, flags) } {
        ..0 => Err(io::Error::last_os_error()),
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ if control.header.cmsg_type == libc::SCM_CREDENTIALS => Ok(control.raw.into()),
        _ => Ok(NOBODY.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use rustix::process::{getpid, getuid};

    use super::*;

    #[test]
    fn both_ways_name_this_process_and_leave_the_byte() {
        let (mut sender, mut receiver) = UnixStream::pair().unwrap();
        let own = Credentials { process: Some(getpid()), user: getuid() };
        assert_eq!(of_peer(receiver.as_fd()).unwrap(), own);
        rustix::net::sockopt::set_socket_passcred(&receiver, true).unwrap();
        assert_eq!(of_sender(receiver.as_fd()).unwrap_err().kind(), io::ErrorKind::WouldBlock);
        sender.write_all(b"x").unwrap();
        assert_eq!(of_sender(receiver.as_fd()).unwrap(), own);
        assert_eq!(receiver.read(&mut [0; 2]).unwrap(), 1);
    }
}
