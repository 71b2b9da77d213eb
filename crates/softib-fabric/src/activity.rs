//! What a process is waiting for, and the work that it has outstanding.

use std::fmt;

use serde::{Deserialize, Serialize};
use softib_core::site::{Role, Site, SiteId};
use softib_transport::Backlog;

/// As an adapter tells it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    pub pid: u32,
    /// Names the namespace in which `pid` holds.
    pub pid_namespace: u64,
    pub waits: Vec<ThreadWait>,
    pub backlog: Vec<Backlog>,
    /// How many more queues are not empty.
    pub omitted: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadWait {
    pub thread: u32,
    pub wait: Wait,
    pub site: SiteId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wait {
    Polling,
    /// With the context of the queue that the channel's last event was for, or zero.
    CompletionEvent(u64),
    AsyncEvent,
    CmEvent,
    Mad,
    Acknowledgements,
}

impl Wait {
    pub fn kind(self) -> &'static str {
        match self {
            Self::Polling => "polling",
            Self::CompletionEvent(_) => "completion_event",
            Self::AsyncEvent => "async_event",
            Self::CmEvent => "cm_event",
            Self::Mad => "mad",
            Self::Acknowledgements => "acknowledgements",
        }
    }

    pub fn role(self) -> Role {
        if self == Self::Polling { Role::Polled } else { Role::Called }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Polling => "polls a completion queue",
            Self::CompletionEvent(_) => "waits for a completion event",
            Self::AsyncEvent => "waits for an asynchronous event",
            Self::CmEvent => "waits for an rdma_cm event",
            Self::Mad => "waits for a management datagram",
            Self::Acknowledgements => {
                "destroys an object, and waits for its events to be acknowledged"
            }
        })
    }
}

/// An [`Activity`] in words, with its stacks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessActivity {
    pub process: String,
    pub node: Option<String>,
    pub liveness: Liveness,
    pub pid: u32,
    /// Names the namespace in which `pid` holds.
    pub pid_namespace: u64,
    /// Each with its thread.
    pub waits: Vec<(u32, Remark)>,
    pub outstanding: Vec<Remark>,
    pub omitted: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Liveness {
    Answered,
    /// It has not answered the last inspection. The activity is what it said when it last fell quiet.
    Silent,
    /// It has just ended, and the activity is its last.
    Ended,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remark {
    pub kind: String,
    pub message: String,
    pub sites: Vec<Site>,
}
