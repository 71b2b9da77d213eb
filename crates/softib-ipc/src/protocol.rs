//! What programs and the fabric process say to each other. It is private, and may differ in every release.
//!
//! A program makes calls on one socket and waits there for each answer. What the fabric tells it unasked comes on a
//! second socket, so that its progress thread and its callers never read each other's messages.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use softib_core::device::{Node, PortId};
use softib_core::errno::Errno;
use softib_core::id::{ClientId, FileId};
use softib_core::route::{Frame, Route};
use softib_fabric::event::Record;
use softib_fabric::fabric::{self, FileKind, Reply, Request, Resolution, TapOrders};
use softib_transport::{Awaited, Journal, Position};
use softib_wire::{Mtu, Qpn};

use crate::channel::{Channel, Message};
use crate::clock::Clock;
pub use crate::error::invalid;
use crate::inventory::Inventory;
use crate::network::Endpoint;
use crate::packet_ring::{Bookmark, Routes};
pub use crate::peer::Peer;

/// The first message each way, as plain text so that any two releases can name each other.
/// The last number changes with this file, the types that it carries, or the layout of shared memory.
pub const GREETING: &str = concat!("softib ", env!("CARGO_PKG_VERSION"), " (protocol 7)");

#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    /// Makes the caller an adapter. Carries its doorbell, its port counters, the socket for [`Notice`], and a
    /// [handle](softib_os::sigio::kill_handle) to kill it by.
    Attach {
        node: Option<String>,
        label: String,
        /// Tells it from the run's other processes, in the same way in every run.
        fingerprint: u64,
        /// The process's first adapter, if this is a further shard.
        beside: Option<Peer>,
    },
    Request(Request),
    /// A request whose answer nobody waits for.
    Tell(Request),
    Open(FileKind),
    /// Asks how to reach `qpn`, and says that traffic this way is counted in entry `path` of the caller's port counters.
    Resolve {
        path: u16,
        from: PortId,
        route: Route,
        qpn: Qpn,
        /// The longest packet that the caller will send this way.
        mtu: Mtu,
    },
    /// Is answered once the packets that the caller gave the fabric have been relayed, as is any call.
    Flush,
    /// Asks for the counts of what the node's devices have in use.
    OpenUsage,
    /// Has the counts of the node's dead processes given back now, in case the fabric has not yet noticed them.
    ReclaimUsage,
    /// Carries a new ring from the caller to this peer.
    Connect(Peer),
    /// Carries a ring to the fabric and one from it, and is answered like [`Call::Connect`].
    OpenRelay,
    /// Carries the caller's tap.
    OpenTap,
    /// A packet, or a run of them, from the caller's ring that this adapter has declined.
    Forward {
        to: ClientId,
        port: PortId,
        frame: Frame,
        run: Option<Mtu>,
    },
    /// The caller cannot read this peer's ring.
    Decline(Peer),
    /// Asks whether packets relayed to this adapter may merely be waiting for it to run.
    IsSlow {
        owner: ClientId,
        is_new_stall: bool,
    },
    /// Asks whether a request to `responder`, or its answer, is waiting for a slow link.
    IsQueued {
        from: PortId,
        route: Route,
        responder: Qpn,
        awaited: Awaited,
    },
    /// The caller's ring to this adapter has stalled.
    Stalled(ClientId),
    /// Gives a thread of the caller's short time slices, or the usual ones. The caller's seccomp filter may forbid that.
    SetTimeSlice {
        thread: u32,
        is_short: bool,
    },
    /// Carries the copy of the caller's ring to this adapter that [`Notice::MoveRing`] asked for.
    RingMoved(ClientId, Routes),
    /// The caller runs again, and has found itself fenced. A [`Notice::HandBack`] follows.
    Resume,
    /// The caller has caught up with every takeover up to this one.
    Resumed {
        epoch: u64,
    },
    /// Writes this node's sysfs tree, and keeps it current.
    Prepare {
        node: Option<String>,
    },
    /// Does the same, and its answer carries a descriptor of the tree.
    OpenNode {
        node: Option<String>,
    },
    /// Carries a socket of a program on this node, which is about to make such a call with this address.
    Socket {
        node: String,
        call: SocketCall,
        address: SocketAddr,
    },
    /// Asks for the text of a file of that tree, or to have one of its directories filled.
    ReadSysfs {
        node: Option<String>,
        path: String,
    },
    Inventory {
        node: Option<String>,
        has_queue_pairs: bool,
    },
    /// Turns the connection into a stream of [`Answer::Event`].
    Watch {
        routine_events: bool,
    },
    /// Its answer follows the last event.
    Unwatch,
    /// A packet from a real network that reached the caller, but may be for another adapter.
    Stray(Frame),
    Shutdown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SocketCall {
    Bind,
    Connect,
    Send,
}

impl Call {
    pub fn wants_answer(&self) -> bool {
        !matches!(
            self,
            Self::Tell(_)
                | Self::Decline(_)
                | Self::Forward { .. }
                | Self::Stray(_)
                | Self::Stalled(_)
                | Self::SetTimeSlice { .. }
                | Self::RingMoved(..)
                | Self::Resumed { .. }
        )
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    /// Carries the control ring for this connection.
    Attached {
        client: ClientId,
        node: Node,
        clock: Clock,
        routine_events: bool,
        /// The fabric's PID namespace, and its process ID there.
        process: (u64, u32),
    },
    Reply(Reply),
    /// Carries the file.
    Opened(FileId),
    Resolved(Resolution, Option<TapOrders>),
    /// Carries the node's counts, and the caller's share of them.
    Usage,
    /// Carries the peer's doorbell.
    Connected,
    Slow(bool),
    Resumed {
        epoch: u64,
        /// The record that the caller was stopped in, if the fabric has carried it out, with what an atomic found.
        finished: Option<(Position, u64)>,
    },
    Prepared {
        root: PathBuf,
        name: Option<String>,
    },
    /// The address with which to make the call, unless the fabric has made it.
    Socket(Option<SocketAddr>),
    Text(Vec<u8>),
    Inventory(Inventory),
    /// Comes unasked, to a watcher.
    Event(Box<Record>),
    Refused(Errno),
    /// A refusal that a person will read.
    Failed(String),
}

/// What the fabric tells an adapter unasked.
#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    Engine(fabric::Notice),
    /// Carries a new ring from this peer, and its doorbell. The fabric's first is that of [`Call::OpenRelay`] instead.
    Ring(Peer),
    Gone(ClientId),
    /// This adapter cannot read our ring, so packets for it must be relayed.
    Declined(ClientId),
    /// Every resolution so far is void.
    Rerouted,
    /// The port stands on a real network. May carry a socket that gets the adapter's packets.
    Network(Endpoint),
    /// This adapter is stopped, and nobody takes its place.
    Unserved(ClientId),
    /// This adapter is stopped. The fabric takes its place, and needs a copy of our ring to it.
    MoveRing(ClientId),
    /// Carries the copy of this peer's ring that it goes on in.
    RingMoved(Peer),
    HandBack(HandBack),
    /// The adapter's node has crashed. Only the first process of a PID namespace outlives the signal to read this.
    Killed,
}

/// What the fabric did in an adapter's place during one takeover.
#[derive(Debug, Serialize, Deserialize)]
pub struct HandBack {
    pub epoch: u64,
    pub journal: Journal,
    pub bookmarks: Vec<(Peer, Bookmark)>,
}

pub fn push(
    channel: &mut Channel,
    value: &impl Serialize,
    descriptors: Vec<OwnedFd>,
) -> io::Result<()> {
    channel
        .push_with(descriptors, |buffer| postcard::to_io(value, buffer).map(drop))
        .map_err(invalid)
}

pub fn decode<T: DeserializeOwned>(message: &Message) -> io::Result<T> {
    postcard::from_bytes(&message.bytes).map_err(invalid)
}

/// The descriptors that a message must carry. The kernel leaves them out for a process that has too many.
pub fn exactly<const COUNT: usize>(descriptors: Vec<OwnedFd>) -> io::Result<[OwnedFd; COUNT]> {
    descriptors.try_into().map_err(|_| Errno::EMFILE.into())
}

pub fn duplicates(descriptors: &[OwnedFd]) -> io::Result<Vec<OwnedFd>> {
    descriptors.iter().map(OwnedFd::try_clone).collect()
}
