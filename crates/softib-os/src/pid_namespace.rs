//! Whether a process ID that another process gave means the same process here.

use rustix::process::{Pid, getpid};

/// Stands for a namespace that is not known, and so equals no other.
pub const UNKNOWN: u64 = 0;

/// Names this process's PID namespace. It is [`UNKNOWN`] unless `/proc` shows that one too.
pub fn current() -> u64 {
    let mut name = [0; 16];
    let shown = rustix::fs::readlinkat_raw(rustix::fs::CWD, c"/proc/self", &mut name[..]).ok();
    let shown = shown.and_then(|length| str::from_utf8(&name[..length]).ok()?.parse().ok());
    if shown != Some(getpid().as_raw_pid()) {
        return UNKNOWN;
    }
    rustix::fs::stat(c"/proc/thread-self/ns/pid").map_or(UNKNOWN, |status| status.st_ino)
}

/// The process that has this ID in `namespace`, if that is ours.
pub fn resolve(namespace: u64, id: u32) -> Option<Pid> {
    let process = Pid::from_raw(id.try_into().ok()?)?;
    (namespace != UNKNOWN && namespace == current()).then_some(process)
}

/// False for a process of a namespace below ours, where it and we know others by different IDs.
pub fn is_shared_with(process: Pid) -> bool {
    let Ok(status) = std::fs::read(format!("/proc/{}/status", process.as_raw_pid())) else {
        return false;
    };
    let status = String::from_utf8_lossy(&status);
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    ids.is_none_or(|ids| ids.split_whitespace().count() == 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_id_of_our_own_namespace_is_resolved() {
        let id = std::process::id();
        assert_eq!(resolve(current(), id), Some(getpid()));
        assert!(is_shared_with(getpid()));
        assert_eq!([resolve(current() + 1, id), resolve(UNKNOWN, id)], [None; 2]);
        assert_eq!([resolve(current(), 0), resolve(current(), u32::MAX)], [None; 2]);
    }
}
