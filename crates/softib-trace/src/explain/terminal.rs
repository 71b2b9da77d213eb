//! A report as text. The page shares its phrases.

use std::fmt;
use std::net::SocketAddr;

use super::directory::MAX_CONNECTIONS;
use super::handshake::State;
use super::report::{Agreement, Comment, File, Finding, Party, Report, Summary};
use crate::address::Address;
use crate::text::{counted, duration, grouped, printable, size};

const MAX_SHOWN: usize = 50;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.overview())?;
        for caveat in self.caveats() {
            writeln!(f, "{}", printable(&caveat))?;
        }
        writeln!(f, "\n{}", self.verdict())?;
        for finding in self.findings.iter().take(MAX_SHOWN) {
            let connection = finding.connection.map(|id| format!("connection {id}, "));
            let (severity, frames) = (finding.severity.name(), finding.frame_list());
            writeln!(
                f,
                "\n{severity}: {} ({}{frames})",
                finding.kind,
                connection.unwrap_or_default()
            )?;
            writeln!(f, "  {}\n  What to do: {}", finding.message, finding.advice)?;
        }
        if let Some(rest) = left_out(self.findings.len(), MAX_SHOWN, "more finding") {
            writeln!(f, "\n{rest}")?;
        }
        if !self.comments.is_empty() {
            writeln!(f, "\nComments in the capture")?;
        }
        for comment in &self.comments {
            writeln!(f, "  {}: {}", comment.place(), printable(&comment.text))?;
        }
        for summary in self.chosen_connections(MAX_SHOWN) {
            writeln!(
                f,
                "\nConnection {}: {}, {}",
                summary.id,
                summary.title(),
                summary.state.phrase()
            )?;
            for (name, fact) in summary.facts() {
                writeln!(f, "  {name:8} {fact}")?;
            }
        }
        left_out(self.connections.len(), MAX_SHOWN, "more connection")
            .map_or(Ok(()), |rest| writeln!(f, "\n{rest}"))
    }
}

pub(super) fn left_out(total: usize, shown: usize, noun: &str) -> Option<String> {
    (total > shown)
        .then(|| format!("And {}. --json lists them all.", counted((total - shown) as u64, noun)))
}

impl Report {
    pub(super) fn overview(&self) -> String {
        let totals = &self.totals;
        format!(
            "{} ({}) among {} over {}, in {}.",
            counted(totals.packets, "RDMA packet"),
            size(totals.bytes),
            counted(totals.frames, "frame"),
            duration(totals.duration),
            counted(self.connections.len() as u64, "connection"),
        )
    }

    pub(super) fn verdict(&self) -> String {
        match (self.findings.len(), self.totals.packets) {
            (0, 0) => "There is no InfiniBand or RoCE packet to explain.".into(),
            (0, _) => "No findings.".into(),
            (count, _) => format!("{}.", counted(count as u64, "finding")),
        }
    }

    /// What the analysis could not see.
    pub(super) fn caveats(&self) -> Vec<String> {
        let totals = &self.totals;
        let limit = format!(
            "belong to connections after the first {}, and were not followed",
            grouped(MAX_CONNECTIONS as u64)
        );
        let copied = if totals.is_doubled {
            "came twice, which is all or nearly all. They count once, as two merged captures would explain that"
        } else {
            "were captured again at another point, and count once"
        };
        let counts = [
            (totals.cut_packets, "were cut by a snap length, so their CRCs are unchecked"),
            (totals.copies, copied),
            (totals.untracked_packets, &limit),
        ];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0);
        let stopped =
            self.stopped.iter().map(|why| format!("This is only part of the capture: {why}."));
        let files = self.files.iter().zip(1..).map(|(File { name, clock_lead }, number)| {
            let (by, way) = (clock_lead.abs(), if *clock_lead > 0.0 { "ahead" } else { "behind" });
            let clock = (by > 0.0).then(|| format!(", whose clock is {by:.6} s {way}"));
            format!("Frames {number}:N are those of {name}{}.", clock.unwrap_or_default())
        });
        files
            .chain(stopped)
            .chain(
                counts.map(|(count, what)| format!("Of the packets, {} {what}.", grouped(count))),
            )
            .collect()
    }
}

impl Finding {
    pub(super) fn frame_list(&self) -> String {
        let frames: Vec<_> = self.frames.iter().map(ToString::to_string).collect();
        let noun = if frames.len() == 1 { "frame" } else { "frames" };
        format!(
            "{noun} {}{}",
            frames.join(", "),
            if self.has_more_frames { " and more" } else { "" }
        )
    }
}

impl Comment {
    pub(super) fn place(&self) -> String {
        match self.count {
            1 => format!("frame {}", self.frame),
            count => format!("frame {} and {} more", self.frame, grouped(count - 1)),
        }
    }
}

impl State {
    pub(super) fn phrase(self) -> &'static str {
        match self {
            Self::NoHandshake => "no handshake seen",
            Self::Connecting => "still connecting",
            Self::Unanswered => "unanswered",
            Self::Rejected => "rejected",
            Self::Resolved => "resolved by SIDR",
            Self::Established => "established",
            Self::Disconnecting => "disconnecting",
            Self::Disconnected => "disconnected",
        }
    }
}

impl Party {
    pub(super) fn name(&self) -> String {
        let place = match (self.address, self.ip.zip(self.port).map(SocketAddr::from)) {
            (Address::Ip(ip), Some(socket)) if ip == socket.ip() => socket.to_string(),
            (address, Some(socket)) => format!("{socket} at {address}"),
            (address, None) => address.to_string(),
        };
        self.qp.map_or(place.clone(), |qp| format!("{place} QP {qp:#x}"))
    }

    fn traffic(&self) -> String {
        let extras = [
            (self.retransmitted, "retransmitted"),
            (self.missing, "not in the capture"),
            (self.congestion_notices, "of them congestion notices"),
        ];
        let extras = extras.iter().filter(|(count, _)| *count > 0);
        let extras: String =
            extras.map(|(count, what)| format!(", {} {what}", grouped(*count))).collect();
        format!("{} in {}{extras}", size(self.bytes), counted(self.packets, "packet"))
    }
}

impl Summary {
    pub(super) fn title(&self) -> String {
        let transport = self.transport.map(|name| format!("{name} ")).unwrap_or_default();
        format!("{transport}{} to {}", self.active.name(), self.passive.name())
    }

    pub(super) fn facts(&self) -> Vec<(&'static str, String)> {
        let setup = self.setup_time.map(|time| format!(", set up in {}", duration(time)));
        let (first, last, start) = (self.first_frame, self.last_frame, self.start.as_secs_f64());
        let time = if first == last {
            format!("frame {first}, at {start:.6} s")
        } else {
            let (lasting, setup) = (duration(self.duration), setup.unwrap_or_default());
            format!("frames {first} to {last}, starting at {start:.6} s, lasting {lasting}{setup}")
        };
        let mut facts = vec![("Time", time)];
        facts.extend(
            self.service_id
                .clone()
                .filter(|_| self.passive.port.is_none())
                .map(|id| ("Service", id)),
        );
        facts.extend(self.agreed.as_ref().map(|agreed| ("Agreed", agreed.shared())));
        for (side, (name, party)) in
            [("Active", &self.active), ("Passive", &self.passive)].into_iter().enumerate()
        {
            let terms = self.agreed.as_ref().map(|agreed| agreed.of_side(side));
            if party.packets > 0 || terms.is_some() {
                facts
                    .push((name, format!("sent {}{}", party.traffic(), terms.unwrap_or_default())));
            }
        }
        facts
    }
}

impl Agreement {
    fn shared(&self) -> String {
        let mtu = self.mtu.map_or("invalid".into(), |mtu| mtu.to_string());
        let ack_timeout = self.ack_timeout.map_or("none".into(), duration);
        format!(
            "MTU {mtu}, P_Key {:#06x}, ack timeout {ack_timeout}, retry count {}",
            self.pkey, self.retry_count
        )
    }

    fn of_side(&self, side: usize) -> String {
        format!(
            "; first PSN {:#x}, RNR retry count {}, reads in flight {} out and {} in",
            self.first_psn[side],
            self.rnr_retry_count[side],
            self.initiator_depth[side],
            self.responder_resources[side],
        )
    }
}
