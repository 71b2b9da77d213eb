//! What wakes a program: completion events and asynchronous events.

use serde::{Deserialize, Serialize};
use softib_core::device::DeviceId;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notification {
    /// An armed completion queue got an entry.
    Completion {
        context: u64,
    },
    Async {
        device: DeviceId,
        kind: AsyncKind,
        element: Element,
    },
}

/// `ibv_event_type`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum AsyncKind {
    CqError = 0,
    QpFatal = 1,
    QpRequestError = 2,
    QpAccessError = 3,
    CommunicationEstablished = 4,
    SqDrained = 5,
    PathMigrated = 6,
    PathMigrationError = 7,
    DeviceFatal = 8,
    PortActive = 9,
    PortError = 10,
    LidChange = 11,
    PKeyChange = 12,
    SmChange = 13,
    SrqError = 14,
    SrqLimitReached = 15,
    LastWqeReached = 16,
    ClientReregister = 17,
    GidChange = 18,
}

/// What an asynchronous event is about. Objects are named by the context that they were created with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Element {
    Device,
    /// The device, which has been unplugged.
    RemovedDevice,
    Port(u8),
    Cq(u64),
    Srq(u64),
    Qp(u64),
}
