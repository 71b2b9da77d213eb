//! Decides when a server, for which a connection request is held, has had its chance to listen.
//!
//! Only the time that it runs counts, so that a busy machine does not lose it the race. A server that sleeps or works
//! before it listens loses, as it would on hardware.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use rustix::process::Pid;
use softib_core::id::FileId;
use softib_os::proc_stat::{Stat, State, threads_of};

use crate::sessions::Sessions;

const CHECK_EVERY: Duration = Duration::from_millis(1);
/// A server whose CPU time we cannot read is taken to run for one in this many moments.
const ASSUMED_CROWDING: u32 = 20;

/// The files whose servers a request waits for.
#[derive(Debug, Default)]
pub(crate) struct ListenGrace(BTreeMap<FileId, Grace>);

#[derive(Debug)]
struct Grace {
    session: u32,
    /// The CPU time that the server may take, from the request's arrival.
    allowance: Duration,
    /// The server's CPU time at the first check.
    started_at: Option<Duration>,
    since: Instant,
    next_check: Instant,
}

impl ListenGrace {
    pub fn start(&mut self, file: FileId, session: u32, allowance: Duration) {
        self.0.entry(file).or_insert(Grace {
            session,
            allowance,
            started_at: None,
            since: Instant::now(),
            next_check: Instant::now(),
        });
    }

    /// Takes out the files whose servers have had their chance.
    pub fn take_ended(&mut self, sessions: &Sessions) -> Vec<FileId> {
        self.0.extract_if(.., |_, grace| grace.has_ended(sessions)).map(|(file, _)| file).collect()
    }

    pub fn next_check(&self) -> Option<Duration> {
        let next = self.0.values().map(|grace| grace.next_check).min()?;
        Some(next.saturating_duration_since(Instant::now()))
    }
}

impl Grace {
    fn has_ended(&mut self, sessions: &Sessions) -> bool {
        let now = Instant::now();
        if now < self.next_check {
            return false;
        }
        self.next_check = now + CHECK_EVERY;
        let Some(session) = sessions.get(self.session) else { return true };
        let assumed =
            Activity { is_runnable: true, cpu_time: (now - self.since) / ASSUMED_CROWDING };
        let Activity { is_runnable, cpu_time } =
            session.in_proc.and_then(Activity::of).unwrap_or(assumed);
        let used = cpu_time.saturating_sub(*self.started_at.get_or_insert(cpu_time));
        // One that sleeps until we answer is held up too.
        let is_held_up = session.channel.has_incoming() || is_runnable && used < self.allowance;
        !is_held_up
    }
}

#[derive(Debug)]
struct Activity {
    is_runnable: bool,
    cpu_time: Duration,
}

impl Activity {
    /// Of all its threads, but for any that ends meanwhile.
    fn of(process: Pid) -> Option<Self> {
        threads_of(process).ok()?.filter_map(Self::of_thread).reduce(|a, b| Self {
            is_runnable: a.is_runnable || b.is_runnable,
            cpu_time: a.cpu_time.saturating_add(b.cpu_time),
        })
    }

    fn of_thread(thread: Pid) -> Option<Self> {
        let times = fs::read_to_string(format!("/proc/{}/schedstat", thread.as_raw_pid())).ok()?;
        Some(Self {
            is_runnable: Stat::of(thread).ok()?.state == State::Runnable,
            cpu_time: Duration::from_nanos(times.split(' ').next()?.parse().ok()?),
        })
    }
}
