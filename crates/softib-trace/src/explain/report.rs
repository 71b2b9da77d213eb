//! The result of an analysis. Its JSON form is in docs/captures.md, and we keep its fields.

use std::time::Duration;

use serde::{Serialize, Serializer};
use softib_wire::Mtu;

use super::cause::Severity;
use super::connection::Connection;
use super::handshake::State;
use super::ladder::{Ladder, Row};
use super::timeline::Timeline;
use super::trouble::{Trouble, Troubles};
use super::wording::{Words, describe};
use super::{Frame, Side, timeout};
use crate::address::Address;
use crate::decode::mad::ip_header;

fn seconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    crate::text::seconds(*time).serialize(serializer)
}

fn any_seconds<S: Serializer>(time: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(crate::text::seconds).serialize(serializer)
}

/// What a capture holds. `Display` gives the form for a terminal.
#[derive(Serialize)]
pub struct Report {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) files: Vec<File>,
    pub(super) findings: Vec<Finding>,
    pub(super) connections: Vec<Summary>,
    pub(super) comments: Vec<Comment>,
    pub(super) totals: Totals,
    pub(super) stopped: Option<String>,
    #[serde(skip)]
    pub(super) timeline: Timeline,
}

/// One of several captures.
#[derive(Serialize)]
pub(super) struct File {
    pub name: String,
    /// The seconds that were taken off its times.
    pub clock_lead: f64,
}

#[derive(Default, Serialize)]
pub(super) struct Totals {
    pub frames: u64,
    /// The frames that are InfiniBand or RoCE.
    pub packets: u64,
    pub bytes: u64,
    #[serde(serialize_with = "seconds")]
    pub duration: Duration,
    /// MADs other than readable CM messages.
    pub management_packets: u64,
    pub cut_packets: u64,
    /// Frames that show a packet again, as it was captured at another point.
    pub copies: u64,
    /// Whether only their number shows that they are copies.
    #[serde(skip)]
    pub is_doubled: bool,
    /// Packets of connections beyond the most that we follow.
    pub untracked_packets: u64,
    pub comments: u64,
}

/// A comment in the file, such as an event that `softib run --capture` recorded.
#[derive(Serialize)]
pub(super) struct Comment {
    pub frame: Frame,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<u32>,
    pub count: u64,
    pub text: String,
}

#[derive(Serialize)]
pub(super) struct Finding {
    pub kind: &'static str,
    pub severity: Severity,
    pub connection: Option<usize>,
    pub message: String,
    pub advice: String,
    pub count: u64,
    pub frames: Vec<Frame>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub frame_files: Vec<u32>,
    #[serde(skip)]
    pub has_more_frames: bool,
    #[serde(serialize_with = "seconds")]
    pub time: Duration,
    #[serde(serialize_with = "seconds")]
    pub time_lost: Duration,
}

#[derive(Serialize)]
pub(super) struct Summary {
    pub id: usize,
    pub transport: Option<&'static str>,
    pub state: State,
    pub service_id: Option<String>,
    pub active: Party,
    pub passive: Party,
    pub agreed: Option<Agreement>,
    pub first_frame: Frame,
    pub last_frame: Frame,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_file: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_file: Option<u32>,
    #[serde(serialize_with = "seconds")]
    pub start: Duration,
    #[serde(serialize_with = "seconds")]
    pub duration: Duration,
    /// From the request to the RTU, the first data or the SIDR reply.
    #[serde(serialize_with = "any_seconds")]
    pub setup_time: Option<Duration>,
    #[serde(skip)]
    pub worst: Option<Severity>,
    #[serde(skip)]
    pub rows: Vec<Row>,
}

#[derive(Serialize)]
pub(super) struct Party {
    pub address: Address,
    /// What rdma_cm's request says. On InfiniBand the packets themselves have no IP address.
    pub ip: Option<std::net::IpAddr>,
    pub port: Option<u16>,
    pub qp: Option<u32>,
    pub packets: u64,
    pub bytes: u64,
    pub retransmitted: u64,
    pub missing: u64,
    pub congestion_notices: u64,
}

/// Pairs are the active side's value, then the passive side's.
#[derive(Serialize)]
pub(super) struct Agreement {
    pub mtu: Option<u32>,
    pub pkey: u16,
    pub retry_count: u8,
    #[serde(serialize_with = "any_seconds")]
    pub ack_timeout: Option<Duration>,
    pub first_psn: [u32; 2],
    pub rnr_retry_count: [u8; 2],
    pub initiator_depth: [u8; 2],
    pub responder_resources: [u8; 2],
}

impl Report {
    pub(super) fn new(
        files: Vec<File>,
        totals: Totals,
        comments: Vec<Comment>,
        timeline: Timeline,
        stopped: Option<String>,
    ) -> Self {
        Self {
            files,
            findings: Vec::new(),
            connections: Vec::new(),
            comments,
            totals,
            stopped,
            timeline,
        }
    }

    pub(super) fn add_findings(
        &mut self,
        damage: Troubles,
        connections: impl Iterator<Item = Connection>,
    ) {
        self.findings.extend(damage.0.iter().map(|trouble| Finding::new(trouble, None)));
        for (mut connection, id) in connections.zip(1..) {
            connection.conclude();
            let troubles = connection.troubles.0.iter();
            self.findings
                .extend(troubles.map(|trouble| Finding::new(trouble, Some((id, &connection)))));
            self.connections.push(Summary::new(id, connection));
        }
        self.findings.sort_by_key(|finding| (finding.severity, finding.frames.first().copied()));
    }

    /// Up to `limit` connections in their order, chosen with those that have findings first.
    pub(super) fn chosen_connections(&self, limit: usize) -> Vec<&Summary> {
        let mut chosen: Vec<_> = self.connections.iter().collect();
        chosen.sort_by_key(|summary| (summary.worst.is_none(), summary.worst));
        chosen.truncate(limit);
        chosen.sort_by_key(|summary| summary.id);
        chosen
    }
}

impl Finding {
    fn new(trouble: &Trouble, connection: Option<(usize, &Connection)>) -> Self {
        let Words { message, advice } =
            describe(trouble, connection.map(|(_, connection)| connection));
        Self {
            kind: trouble.cause.kind(),
            severity: trouble.cause.severity(),
            connection: connection.map(|(id, _)| id),
            message,
            advice,
            count: trouble.count,
            frames: trouble.frames.clone(),
            frame_files: trouble.frames.iter().filter_map(|frame| frame.file).collect(),
            has_more_frames: trouble.has_more_frames,
            time: trouble.first.time,
            time_lost: trouble.time_lost,
        }
    }
}

impl Summary {
    fn new(id: usize, connection: Connection) -> Self {
        let (handshake, first) = (&connection.handshake, connection.first);
        let established = handshake.established.filter(|_| handshake.service().is_some());
        Self {
            id,
            transport: connection.service.map(|service| service.name()),
            state: handshake.state,
            service_id: handshake.service().map(|(id, _)| id.to_string()),
            active: Party::new(&connection, Side::Active),
            passive: Party::new(&connection, Side::Passive),
            agreed: Agreement::new(&connection),
            first_frame: first.frame,
            last_frame: connection.last.frame,
            first_file: first.frame.file,
            last_file: connection.last.frame.file,
            start: first.time,
            duration: connection.last.time.saturating_sub(first.time),
            setup_time: established.map(|at| at.time.saturating_sub(first.time)),
            worst: connection.troubles.0.iter().map(|trouble| trouble.cause.severity()).min(),
            rows: connection.ladder.map(Ladder::into_rows).unwrap_or_default(),
        }
    }
}

impl Party {
    fn new(connection: &Connection, side: Side) -> Self {
        let end = connection.end(side);
        let header = connection.handshake.service().and_then(|(id, data)| ip_header(id, data));
        Self {
            address: end.address,
            ip: header.map(|(header, _)| [header.source.ip(), header.destination][side as usize]),
            port: connection.port(side),
            qp: end.qpn.map(|qpn| qpn.get()),
            packets: end.packets,
            bytes: end.bytes,
            retransmitted: end.requester.resent,
            missing: end.requester.missing,
            congestion_notices: end.congestion_notices,
        }
    }
}

impl Agreement {
    fn new(connection: &Connection) -> Option<Self> {
        let (req, rep) = (connection.handshake.req.as_ref()?, connection.handshake.rep.as_ref()?);
        let ack_timeout = req.primary_path.local_ack_timeout;
        Some(Self {
            mtu: connection.mtu().map(Mtu::bytes),
            pkey: req.pkey.0,
            retry_count: req.retry_count,
            ack_timeout: (ack_timeout != 0).then(|| timeout(ack_timeout)),
            // Each of these two is for the side that receives it.
            first_psn: [rep.starting_psn.get(), req.starting_psn.get()],
            rnr_retry_count: [rep.rnr_retry_count, req.rnr_retry_count],
            initiator_depth: [req.initiator_depth, rep.initiator_depth],
            responder_resources: [req.responder_resources, rep.responder_resources],
        })
    }
}
