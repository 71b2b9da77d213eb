//! Every refusal, drop, NAK and reject, as one type.

pub(crate) mod fabric;

mod circumstance;

use std::fmt;

use serde::{Deserialize, Serialize};
use softib_cm::{ib_cm, rdma_cm};
use softib_core::errno::Errno;
use softib_core::schedule::Choice;
use softib_core::severity::Severity;
use softib_core::site::{Role, Site, SiteId};
use softib_core::time::Instant;
use softib_subnet::subnet;
use softib_transport as transport;

use crate::{fault, network, program};

pub use self::circumstance::Circumstance;

macro_rules! events {
    ($($variant:ident($area:ident),)*) => {
        /// Something that went wrong, or a step on the way that helps to explain it.
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        pub enum Event {
            /// A refusal made before the call reached any protocol machine.
            Verb { verb: String, errno: Errno, reason: String },
            Schedule(Choice),
            $($variant($area::Event),)*
        }

        impl Event {
            /// A stable name in snake case.
            pub fn kind(&self) -> &'static str {
                match self {
                    Self::Verb { .. } => "verb_refused",
                    Self::Schedule(_) => "schedule_choice",
                    $(Self::$variant(event) => event.kind(),)*
                }
            }

            /// What to change.
            pub fn advice(&self) -> Option<String> {
                match self {
                    Self::Verb { .. } | Self::Schedule(_) => None,
                    $(Self::$variant(event) => event.advice(),)*
                }
            }

            /// False for routine steps.
            pub fn is_failure(&self) -> bool {
                match self {
                    Self::Verb { .. } => true,
                    Self::Schedule(_) => false,
                    $(Self::$variant(event) => event.is_failure(),)*
                }
            }
        }

        impl fmt::Display for Event {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    Self::Verb { verb, errno, reason } => {
                        write!(f, "{verb} failed with {errno}: {reason}")
                    }
                    Self::Schedule(choice) => choice.fmt(f),
                    $(Self::$variant(event) => event.fmt(f),)*
                }
            }
        }

        $(impl From<$area::Event> for Event {
            fn from(event: $area::Event) -> Self {
                Self::$variant(event)
            }
        })*
    };
}

events! {
    Cm(ib_cm),
    Fabric(fabric),
    Fault(fault),
    Transport(transport),
    Program(program),
    Network(network),
    RdmaCm(rdma_cm),
    Subnet(subnet),
}

impl From<Choice> for Event {
    fn from(choice: Choice) -> Self {
        Self::Schedule(choice)
    }
}

impl Event {
    /// `None` for routine steps.
    pub fn severity(&self) -> Option<Severity> {
        self.is_failure().then(|| match self {
            Self::Transport(event) => event.severity(),
            Self::Program(event) => event.severity(),
            Self::RdmaCm(rdma_cm::Event::ListenedLate { .. }) => Severity::Hazard,
            _ => Severity::Failure,
        })
    }

    /// Whether it may be only the answer to a question. Trying is the one way to learn of some features and limits.
    pub fn may_be_probe(&self) -> bool {
        match self {
            Self::Verb { errno, .. } => *errno == Errno::EOPNOTSUPP,
            Self::Transport(transport::Event::Refused {
                refusal: transport::Refusal::OverLimit { field, .. },
                ..
            }) => field == "max_inline_data",
            _ => false,
        }
    }

    /// Whether it is told at once, however slight: a hang, or a warning that the run's timings mislead.
    pub fn is_urgent(&self) -> bool {
        self.is_hang() || matches!(self, Self::Fabric(fabric::Event::MachineTooSlow { .. }))
    }

    /// Whether the program may now wait for ever, so that its end is no time to tell of it.
    fn is_hang(&self) -> bool {
        use program::Event::{
            SurplusAcknowledgements, UnacknowledgedCmEvent, UnacknowledgedEvents,
        };
        use transport::Event::{Stuck, UnpolledCq};
        matches!(
            self,
            Self::Transport(Stuck { .. } | UnpolledCq { .. })
                | Self::Program(
                    UnacknowledgedEvents { .. }
                        | UnacknowledgedCmEvent { .. }
                        | SurplusAcknowledgements { .. }
                )
                | Self::Fabric(fabric::Event::PortDown { .. })
        )
    }

    /// The calls, of the process that reports it, which it names itself.
    pub fn sites(&self) -> Vec<(Role, SiteId)> {
        match self {
            Self::Transport(event) => event.sites(),
            Self::Program(event) => event.sites(),
            Self::Schedule(choice) => choice.sites(),
            _ => Vec::new(),
        }
    }
}

/// An event with when and where it happened.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub time: Instant,
    /// `None` for the default node, and for what happens between nodes.
    pub node: Option<String>,
    /// The label that the process attached with, such as `rping[4711]`.
    pub process: Option<String>,
    pub event: Event,
    pub circumstance: Option<Circumstance>,
    /// The calls that had a part in it, in any process.
    pub sites: Vec<Site>,
}

impl Record {
    /// One that concerns no node or process.
    pub fn new(time: Instant, event: Event) -> Self {
        Self { time, node: None, process: None, event, circumstance: None, sites: Vec::new() }
    }

    /// What happened, and why.
    pub fn message(&self) -> String {
        match &self.circumstance {
            Some(circumstance) => format!("{}; {circumstance}", self.event),
            None => self.event.to_string(),
        }
    }

    /// What to change.
    pub fn advice(&self) -> Option<String> {
        self.circumstance.as_ref().map_or_else(|| self.event.advice(), Circumstance::advice)
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.process, &self.node) {
            (Some(process), Some(node)) => write!(f, "{process} on {node}: ")?,
            (Some(place), None) | (None, Some(place)) => write!(f, "{place}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.message())
    }
}
