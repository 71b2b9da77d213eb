//! Reads `/proc/PID/stat`, for a process or for one thread.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::process::Pid;

/// What a thread is doing. A process has the state of its main thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// Running, or waiting for a CPU or a page.
    Runnable,
    Sleeping,
    /// By a signal or by a debugger.
    Stopped,
    Dead,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stat {
    pub state: State,
    pub parent: Option<Pid>,
    pub threads: u64,
}

impl Stat {
    /// Does not allocate, so the memory hooks may call it.
    pub fn of(task: Pid) -> io::Result<Self> {
        use std::io::Write;
        let (mut path, id) = ([0; 64], task.as_raw_pid());
        // `/proc/ID/stat` would add up the times of all threads.
        write!(&mut path[..], "/proc/{id}/task/{id}/stat")?;
        Self::read(CWD, std::ffi::CStr::from_bytes_until_nul(&path).unwrap_or_default())
    }

    pub fn of_this_process() -> io::Result<Self> {
        Self::read(CWD, c"/proc/self/stat")
    }

    /// `directory` is a process's own, in `/proc`.
    pub fn in_directory(directory: BorrowedFd<'_>) -> io::Result<Self> {
        Self::read(directory, c"stat")
    }

    fn read(at: BorrowedFd<'_>, path: &std::ffi::CStr) -> io::Result<Self> {
        let mut line = [0; 512];
        let file = rustix::fs::openat(at, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        let length = rustix::io::read(file, &mut line)?;
        Self::parse(&line[..length]).ok_or(io::ErrorKind::InvalidData.into())
    }

    fn parse(line: &[u8]) -> Option<Self> {
        // The name, in parentheses, may hold any byte.
        let after_name = str::from_utf8(line.rsplit(|&byte| byte == b')').next()?).ok()?;
        let mut fields = after_name.split_ascii_whitespace();
        let state = match fields.next()? {
            "R" | "D" => State::Runnable,
            "T" | "t" => State::Stopped,
            "Z" | "X" => State::Dead,
            _ => State::Sleeping,
        };
        let parent = Pid::from_raw(fields.next()?.parse().ok()?);
        Some(Self { state, parent, threads: fields.nth(15)?.parse().ok()? })
    }
}

/// The threads of a process.
pub fn threads_of(process: Pid) -> io::Result<impl Iterator<Item = Pid>> {
    let entries = std::fs::read_dir(format!("/proc/{}/task", process.as_raw_pid()))?;
    Ok(entries.filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_a_field() {
        let line = b"7 (a) R 1 \xff) t 42 7 7 0 -1 4194304 1 0 0 0 0 0 0 0 20 0 3 0 99";
        let expected = Stat { state: State::Stopped, parent: Pid::from_raw(42), threads: 3 };
        assert_eq!(Stat::parse(line), Some(expected));
    }

    #[test]
    fn the_calling_thread_is_listed_and_runnable() {
        let thread = rustix::thread::gettid();
        assert!(threads_of(rustix::process::getpid()).unwrap().any(|listed| listed == thread));
        assert_eq!(Stat::of(thread).unwrap().state, State::Runnable);
    }
}
