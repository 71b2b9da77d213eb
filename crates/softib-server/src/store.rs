//! Keeps the descriptors that the fabric only watches or seldom uses, so that its limit does not bound their number.
//!
//! Once half of the table is in use they move to [holders](Holder), and each use then costs a few system calls.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use rustix::fs::OFlags;
use rustix::process::{Resource, getrlimit};
use softib_os::holder::{Held, Holder};

#[derive(Debug)]
enum Place {
    Here(OwnedFd),
    Held(Held),
}

/// An open file, which is closed when this is dropped. The poller must report it by edges, since it cannot forget it.
#[derive(Debug)]
pub(crate) struct Stored(Arc<Mutex<Place>>);

#[derive(Debug, Default)]
pub(crate) struct Store {
    here: Vec<Weak<Mutex<Place>>>,
    holders: Vec<Arc<Holder>>,
}

impl Store {
    pub fn keep(&mut self, file: OwnedFd) -> Stored {
        if self.here.len() == self.here.capacity() {
            self.here.retain(|place| place.strong_count() != 0);
            self.here.reserve(self.here.len());
        }
        let is_crowded = is_crowded(file.as_fd());
        let place = Arc::new(Mutex::new(Place::Here(file)));
        self.here.push(Arc::downgrade(&place));
        if is_crowded {
            self.move_out();
        }
        Stored(place)
    }

    /// Makes room if `newest`, which was just opened, shows that it is running short.
    pub fn make_room(&mut self, newest: BorrowedFd<'_>) {
        if !self.here.is_empty() && is_crowded(newest) {
            self.move_out();
        }
    }

    /// What cannot be moved now stays for the next time.
    fn move_out(&mut self) {
        while let Some(next) = self.here.last() {
            if let Some(place) = next.upgrade() {
                let mut place = lock(&place);
                if let Place::Here(file) = &*place {
                    let Ok(held) = self.hold(file.as_fd()) else { return };
                    *place = Place::Held(held);
                }
            }
            self.here.pop();
        }
    }

    fn hold(&mut self, file: BorrowedFd<'_>) -> io::Result<Held> {
        for holder in &self.holders {
            if let Some(held) = holder.hold(file)? {
                return Ok(held);
            }
        }
        let holder = Holder::spawn()?;
        let held = holder.hold(file)?.ok_or(rustix::io::Errno::MFILE)?;
        self.holders.push(holder);
        Ok(held)
    }
}

/// A new descriptor gets the lowest free number.
fn is_crowded(newest: BorrowedFd<'_>) -> bool {
    getrlimit(Resource::Nofile).current.is_some_and(|limit| newest.as_raw_fd() as u64 >= limit / 2)
}

fn lock(place: &Mutex<Place>) -> MutexGuard<'_, Place> {
    place.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Stored {
    /// Uses a pipe or a memfd, which was opened with `flags`.
    pub fn with<T>(
        &self,
        flags: OFlags,
        work: impl FnOnce(BorrowedFd<'_>) -> io::Result<T>,
    ) -> io::Result<T> {
        match &*lock(&self.0) {
            Place::Here(file) => work(file.as_fd()),
            Place::Held(held) => work(held.reopen(flags)?.as_fd()),
        }
    }

    /// Another descriptor of a memfd.
    pub fn open_memory(&self) -> io::Result<OwnedFd> {
        match &*lock(&self.0) {
            Place::Here(file) => file.try_clone(),
            Place::Held(held) => held.reopen(OFlags::RDWR),
        }
    }

    /// Another descriptor of the very same open file.
    pub fn duplicate(&self) -> io::Result<OwnedFd> {
        match &*lock(&self.0) {
            Place::Here(file) => file.try_clone(),
            Place::Held(held) => held.fetch(),
        }
    }
}
