//! Answers that travel with a notification, before the program asks for them.
//!
//! After most events librdmacm queries the ID and its queue pair's attributes. Those are system calls on Linux, and
//! would each be a trip to the fabric here.

use serde::{Deserialize, Serialize};
use softib_transport::{QpAttributes, QpState};

use super::{Description, Parameters, Reply, Request};

/// Holds until the program's next command that changes the ID, or until [`super::Output::Outdated`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prefetch {
    pub(super) description: Description,
    pub(super) qp_attributes: Vec<(QpState, QpAttributes)>,
    pub promise: Option<Promise>,
    /// Whether the listener that a request came to is far from dropping any.
    pub has_backlog_to_spare: bool,
}

/// The next command for an ID that is certain to succeed, so that its program need not wait for the answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Promise {
    ResolveRoute,
    Connect {
        most_private_data: u8,
    },
    Accept {
        most_private_data: u8,
    },
    Establish,
    /// Any number of times.
    Disconnect,
    /// Also after any number of disconnects. The ID has no notification left to withdraw.
    Destroy {
        events_reported: u32,
    },
}

impl Prefetch {
    /// What the fabric would reply to a request about this ID that changes nothing.
    pub fn answer(&self, request: &Request) -> Option<Reply> {
        match request {
            Request::Query(_) => Some(Reply::Description(Box::new(self.description.clone()))),
            Request::QpAttributes(_, wanted) => {
                let (_, found) = self.qp_attributes.iter().find(|(state, _)| state == wanted)?;
                Some(Reply::QpAttributes(Box::new(*found)))
            }
            _ => None,
        }
    }
}

impl Promise {
    /// What the fabric will reply to this request about the ID, if that is certain.
    pub fn reply(self, request: &Request) -> Option<Reply> {
        const VENDOR_IDS: u32 = 1 << 24;
        let fits = |given: &Parameters, most_private_data: u8| {
            given.private_data.len() <= most_private_data.into() && given.ece.vendor_id < VENDOR_IDS
        };
        match (self, request) {
            (Self::Connect { most_private_data }, Request::Connect(_, given))
            | (
                Self::Accept { most_private_data },
                Request::Accept { parameters: Some(given), .. },
            ) => fits(given, most_private_data).then_some(Reply::Done),
            (Self::ResolveRoute, Request::ResolveRoute(_))
            | (Self::Establish, Request::Accept { parameters: None, .. })
            | (Self::Disconnect | Self::Destroy { .. }, Request::Disconnect(_)) => {
                Some(Reply::Done)
            }
            (Self::Destroy { events_reported }, Request::Destroy(_)) => {
                Some(Reply::EventsReported(events_reported))
            }
            _ => None,
        }
    }
}
