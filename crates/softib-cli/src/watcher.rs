//! Shows the events of a fabric that another process runs.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use softib_host::fabric::Observer;
use softib_host::{Control, Watch};

use crate::observer::Observers;
use crate::supervise::Background;

pub struct Watcher {
    /// `None` once that fabric has ended.
    watch: Option<Watch>,
    observers: Observers,
}

impl Watcher {
    pub fn new(control: Control, observers: Observers) -> io::Result<Self> {
        Ok(Self { watch: Some(control.watch(observers.wants_routine_events())?), observers })
    }

    pub fn finish(mut self, command_failed: bool) -> anyhow::Result<()> {
        self.take_events();
        self.observers.finish(command_failed)
    }

    fn take_events(&mut self) {
        while let Some(watch) = &mut self.watch {
            match watch.take() {
                Ok(Some(record)) => self.observers.event(&record),
                Ok(None) => break,
                Err(_) => self.watch = None,
            }
        }
        self.observers.flush();
    }
}

impl Background for Watcher {
    fn work(&mut self, interrupt: BorrowedFd<'_>, limit: Option<Duration>) -> io::Result<()> {
        let mut watched = vec![PollFd::new(&interrupt, PollFlags::IN)];
        watched.extend(self.watch.as_ref().map(|watch| PollFd::new(watch, PollFlags::IN)));
        let timeout = limit.and_then(|limit| Timespec::try_from(limit).ok());
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, timeout.as_ref()))?;
        self.take_events();
        Ok(())
    }
}
