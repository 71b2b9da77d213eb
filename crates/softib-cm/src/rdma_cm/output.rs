//! What a node's connection managers put out.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use softib_core::device::PortId;
use softib_core::id::FileId;
use softib_core::route::Frame;
use softib_core::time::Duration;
use softib_subnet::subnet;

use super::{Event, Notification, Prefetch};
use crate::ib_cm;

#[derive(Debug, Clone, PartialEq)]
pub enum Output {
    Transmit(PortId, Frame),
    /// For the program that reads this file.
    Record(FileId, Box<EventRecord>),
    /// The file has more to read, which its program must ask for.
    Fetch(FileId),
    /// What the file's program has not read yet is withdrawn.
    ClearPipe(FileId),
    /// The prefetches that came through this file no longer hold.
    Outdated(FileId),
    /// A request waits for the program with this file to listen, while it uses less CPU time than `grace`.
    Awaited {
        file: FileId,
        grace: Duration,
    },
    /// With the file that it concerns, if that is known.
    Event(Option<FileId>, Event),
    /// From a device's connection manager.
    CmEvent(Option<FileId>, ib_cm::Event),
    /// From the subnet, about an address that could not be resolved.
    SubnetEvent(FileId, subnet::Event),
}

pub(super) type Outputs = VecDeque<Output>;

/// A notification as it goes through a channel's pipe.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventRecord {
    /// What its reader gives to [`super::Request::Acknowledge`].
    pub serial: u64,
    pub notification: Notification,
    pub prefetch: Option<Prefetch>,
}

impl EventRecord {
    /// The most that the smallest pipe holds at once.
    pub const MAX_UNREAD: usize = 4;
}
