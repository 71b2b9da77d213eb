//! What this process knows of the rdma_cm event channels that it has opened.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Instant;

use softib_cm::rdma_cm::{Address, Request, Reservation};
use softib_core::id::FileId;
use softib_ipc::lock::Lock;
use softib_wire::cm::PortSpace;

use crate::id_cache::Source;

/// Nothing tells us that a file was closed, so the oldest entries make room.
const MOST_CHANNELS: usize = 1024;
const MOST_RESOLUTIONS: usize = 4096;

#[derive(Default)]
pub struct ChannelCache(Lock<BTreeMap<FileId, CachedChannel>>);

#[derive(Default)]
pub struct CachedChannel {
    /// How many IDs have been made on it, up to the most that a reservation has.
    pub created: u8,
    /// The count of notices at the first destroy that went one way, since the pipe was last refilled.
    pub destroyed_at: Option<u64>,
    /// The thread that last took an event.
    pub reader: Option<usize>,
    pub no_grace_until: Option<Instant>,
    /// The count of notices for which the rest holds.
    notice_seq: u64,
    pub reservation: Option<Reservation>,
    /// Those that have not failed at once.
    resolutions: BTreeSet<Resolution>,
}

/// All that decides whether a new ID's `rdma_resolve_addr` fails at once, while ports are to be had.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resolution {
    space: u16,
    source: Option<SocketAddr>,
    destination: SocketAddr,
}

impl Resolution {
    pub fn of(space: PortSpace, request: &Request) -> Option<Self> {
        let Request::ResolveAddress {
            source,
            destination: Address::Ip(destination),
            timeout_ms: 1..,
            ..
        } = *request
        else {
            return None;
        };
        let source = match source {
            None => None,
            Some(Address::Ip(source)) if source.port() == 0 => Some(source),
            Some(_) => return None,
        };
        Some(Self { space: space.0, source, destination })
    }
}

impl CachedChannel {
    pub fn knows(&self, resolution: Resolution) -> bool {
        self.resolutions.contains(&resolution)
    }

    pub fn learn(&mut self, resolution: Resolution) {
        if self.resolutions.len() == MOST_RESOLUTIONS {
            self.resolutions.clear();
        }
        self.resolutions.insert(resolution);
    }
}

impl ChannelCache {
    /// Whether this process opened the file. `check` finds that out, the first time.
    pub fn is_own(&self, file: FileId, check: impl FnOnce() -> bool) -> bool {
        let is_known = self.0.lock().contains_key(&file);
        is_known || check() && self.with(Source { file, notice_seq: 0 }, |_| true)
    }

    pub fn with<R>(&self, source: Source, look: impl FnOnce(&mut CachedChannel) -> R) -> R {
        let mut channels = self.0.lock();
        if channels.len() == MOST_CHANNELS && !channels.contains_key(&source.file) {
            channels.pop_first();
        }
        let channel = channels.entry(source.file).or_default();
        if std::mem::replace(&mut channel.notice_seq, source.notice_seq) != source.notice_seq {
            channel.reservation = None;
            channel.resolutions.clear();
        }
        look(channel)
    }
}
