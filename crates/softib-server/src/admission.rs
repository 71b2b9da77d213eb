//! Who may use a fabric: its own user and, on root's, the programs of its runs that have given up root.

use std::fs;

use rustix::process::{Pid, Uid, geteuid};
use softib_os::credentials::Credentials;
use softib_os::pid_namespace;
use softib_os::proc_stat::Stat;

/// Process IDs are reused, so a chain of parents that is read step by step may have no end.
const MOST_GENERATIONS: usize = 4096;

/// `is_member` says whether a process runs the fabric or is connected to it.
pub(crate) fn is_allowed(caller: Credentials, is_member: impl Fn(Pid) -> bool) -> bool {
    if caller.user == geteuid() {
        return true;
    }
    let Some(process) = caller.process else { return false };
    // `softib run` adopts orphans, so a daemon still descends from it.
    let lineage = std::iter::successors(Some(process), |&pid| Stat::of(pid).ok()?.parent);
    geteuid().is_root()
        && pid_namespace::current() != pid_namespace::UNKNOWN
        && lineage.take(MOST_GENERATIONS).any(is_member)
        && runs_as(process, caller.user)
}

/// False if the caller has gone, and its process ID to another user's process.
fn runs_as(process: Pid, user: Uid) -> bool {
    let status = fs::read(format!("/proc/{}/status", process.as_raw_pid())).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let users = status.lines().find_map(|line| line.strip_prefix("Uid:")).unwrap_or_default();
    users.split_whitespace().any(|it| it.parse() == Ok(user.as_raw()))
}
