//! What another process's threads are doing, by `/proc`.

use std::fs;

use rustix::process::Pid;

use crate::proc_stat::{Stat, State};

/// The calls in which programs sleep, by the names that they use for them.
const SLEEPS: &[(libc::c_long, &str)] = &[
    (libc::SYS_accept, "accept"),
    (libc::SYS_accept4, "accept"),
    (libc::SYS_clock_nanosleep, "sleep"),
    (libc::SYS_connect, "connect"),
    (libc::SYS_epoll_pwait, "epoll_wait"),
    (libc::SYS_futex, "a lock, a condition variable or a join"),
    (libc::SYS_nanosleep, "sleep"),
    (libc::SYS_ppoll, "poll"),
    (libc::SYS_pselect6, "select"),
    (libc::SYS_read, "read"),
    (libc::SYS_recvfrom, "recv"),
    (libc::SYS_recvmsg, "recvmsg"),
    (libc::SYS_rt_sigsuspend, "sigsuspend"),
    (libc::SYS_rt_sigtimedwait, "sigwait"),
    (libc::SYS_sendto, "send"),
    (libc::SYS_wait4, "wait"),
    (libc::SYS_waitid, "wait"),
    (libc::SYS_write, "write"),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_epoll_wait, "epoll_wait"),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_pause, "pause"),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_poll, "poll"),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_select, "select"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Thread {
    pub id: u32,
    /// What it sleeps in. `None` if it runs, or if we may not see.
    pub system_call: Option<&'static str>,
}

/// The program's own threads. `None` unless the process has an adapter: another may have its ID by now.
pub fn of(process: Pid) -> Option<Vec<Thread>> {
    let (mut threads, mut has_adapter) = (Vec::new(), false);
    for entry in fs::read_dir(format!("/proc/{}/task", process.as_raw_pid())).ok()?.flatten() {
        let read = |name| fs::read_to_string(entry.path().join(name)).unwrap_or_default();
        if matches!(read("comm").trim_end(), "softib" | "softib-last") {
            has_adapter = true;
            continue;
        }
        let number = read("syscall").split(' ').next().and_then(|number| number.parse().ok());
        let system_call = SLEEPS.iter().find(|(it, _)| Some(*it) == number).map(|&(_, name)| name);
        threads.push(Thread { id: entry.file_name().to_str()?.parse().ok()?, system_call });
    }
    has_adapter.then_some(threads)
}

pub fn is_stopped(process: Pid) -> bool {
    Stat::of(process).is_ok_and(|stat| stat.state == State::Stopped)
}
