//! How a process ended that need not be our child.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags, Signal};

use crate::proc_stat::{Stat, State};

/// The first version of the kernel's `struct pidfd_info`.
#[repr(C)]
#[derive(Default)]
struct PidfdInfo {
    mask: u64,
    cgroup: u64,
    ids: [u32; 11],
    exit_code: i32,
}

const PIDFD_GET_INFO: libc::Ioctl = libc::_IOWR::<PidfdInfo>(0xff, 11);
const PIDFD_INFO_EXIT: u64 = 1 << 3;

pub struct Watched {
    pid: Pid,
    handle: Handle,
}

/// Stands for one process, even once another has its ID.
enum Handle {
    Pidfd(OwnedFd),
    /// Its directory in `/proc`, before Linux 5.3.
    Directory(OwnedFd),
}

impl Watched {
    pub fn new(pid: Pid) -> io::Result<Self> {
        match rustix::process::pidfd_open(pid, PidfdFlags::empty()) {
            Ok(pidfd) => Ok(Self { pid, handle: Handle::Pidfd(pidfd) }),
            Err(_) => Self::without_pidfd(pid),
        }
    }

    fn without_pidfd(pid: Pid) -> io::Result<Self> {
        let directory = fs::File::open(format!("/proc/{}", pid.as_raw_pid()))?;
        Ok(Self { pid, handle: Handle::Directory(directory.into()) })
    }

    pub fn has_ended(&self) -> bool {
        match &self.handle {
            Handle::Pidfd(pidfd) => {
                let mut ending = [PollFd::new(pidfd, PollFlags::IN)];
                rustix::event::poll(&mut ending, Some(&Timespec::default())) == Ok(1)
            }
            Handle::Directory(directory) => !Stat::in_directory(directory.as_fd())
                .is_ok_and(|stat| stat.state != State::Dead || stat.threads > 1),
        }
    }

    /// Unlike a plain signal to its number, this does not reach a process that has the number since.
    pub fn kill(&self) {
        let _ = match &self.handle {
            Handle::Pidfd(pidfd) => rustix::process::pidfd_send_signal(pidfd, Signal::KILL),
            Handle::Directory(_) if self.has_ended() => Ok(()),
            Handle::Directory(_) => rustix::process::kill_process(self.pid, Signal::KILL),
        };
    }

    /// As `wait` gives it. `None` while the process lives, and before Linux 6.15 once it has been reaped.
    pub fn status(&self) -> Option<i32> {
        // In this order, since its number may be another's once it is reaped.
        let unreaped = self.status_of_zombie();
        self.status_of_reaped().or(unreaped)
    }

    fn status_of_reaped(&self) -> Option<i32> {
        let Handle::Pidfd(pidfd) = &self.handle else { return None };
        let mut info = PidfdInfo { mask: PIDFD_INFO_EXIT, ..PidfdInfo::default() };
        // SAFETY: the request's number holds the size of `info`, and the kernel writes no more.
        let result = unsafe { libc::ioctl(pidfd.as_raw_fd(), PIDFD_GET_INFO, &raw mut info) };
        (result == 0 && info.mask & PIDFD_INFO_EXIT != 0).then_some(info.exit_code)
    }

    fn status_of_zombie(&self) -> Option<i32> {
        const FROM_STATE_TO_EXIT_CODE: usize = 48;
        let line = fs::read(format!("/proc/{}/stat", self.pid.as_raw_pid())).ok()?;
        let after_name = str::from_utf8(line.rsplit(|&byte| byte == b')').next()?).ok()?;
        let mut fields = after_name.split_ascii_whitespace();
        fields.next().filter(|&state| state == "Z")?;
        fields.nth(FROM_STATE_TO_EXIT_CODE)?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use rustix::process::{WaitId, WaitIdOptions, waitid};

    use super::*;

    #[test]
    fn a_signal_is_known_without_reaping() {
        ends_by_signal(Watched::new);
        ends_by_signal(Watched::without_pidfd);
    }

    fn ends_by_signal(watch: fn(Pid) -> io::Result<Watched>) {
        let mut child = Command::new("sleep").arg("60").spawn().unwrap();
        let pid = Pid::from_child(&child);
        let watched = watch(pid).unwrap();
        assert_eq!(watched.status(), None);
        assert!(!watched.has_ended());
        watched.kill();
        waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
        assert_eq!(watched.status(), Some(libc::SIGKILL));
        assert!(watched.has_ended());
        child.wait().unwrap();
        assert!(watched.has_ended());
        assert!(matches!(watched.status(), None | Some(libc::SIGKILL)));
    }
}
