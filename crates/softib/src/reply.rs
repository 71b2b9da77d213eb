//! The active side of a handshake, stopped at the REP.

use std::time::Duration;

use softib_wire::cm::{Kind, RejectReason};

use crate::process::Owned;
use crate::{Connection, Error, Node, Result};

/// A peer's acceptance that awaits our answer, from [`Options::request_service`](crate::Options::request_service).
/// Dropping it rejects it.
#[derive(Debug)]
pub struct Reply {
    session: Owned,
    node: Node,
    private_data: Vec<u8>,
}

impl Reply {
    pub(crate) fn new(node: &Node, session: Owned) -> Self {
        let private_data = session.with(|process, id| process.private_data(id, Kind::REP));
        Self { session, node: node.clone(), private_data: private_data.unwrap_or_default() }
    }

    /// What the peer sent with it, padded with zeros.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// Sends an MRA, as [`Request::acknowledge`](crate::Request::acknowledge) does.
    pub fn acknowledge(&self, patience: Duration, private_data: &[u8]) -> Result<()> {
        self.session.with(|process, id| process.acknowledge(id, patience, private_data))
    }

    /// Sends the RTU, with at most 224 bytes of private data.
    pub async fn confirm(self, private_data: &[u8]) -> Result<Connection> {
        Error::check_private_data(Kind::RTU, 0, private_data)?;
        self.session.with(|process, id| process.confirm(id, private_data))?;
        Connection::established(&self.node, self.session, None).await
    }

    /// Rejects it as `CONSUMER_DEFINED`, with at most 148 bytes of private data.
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        self.reject_with(RejectReason::CONSUMER_DEFINED, &[], private_data)
    }

    /// Rejects it for any reason, with at most 72 bytes of additional information.
    pub fn reject_with(self, reason: RejectReason, info: &[u8], private_data: &[u8]) -> Result<()> {
        self.session.with(|process, id| process.reject(id, reason, info, private_data))
    }
}
