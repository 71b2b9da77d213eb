//! The rows of a sequence diagram: a connection's start, its troubles and its end.

use std::collections::VecDeque;

use softib_wire::Psn;
use softib_wire::packet::{Headers, Message, Opcode, Operation, Position, Syndrome};

use super::{At, Side};
use crate::text::{counted, size};

const FIRST_ROWS: usize = 20;
const MAX_ROWS: usize = 80;
/// Rows kept before and after a notable one, and at the end.
const CONTEXT: usize = 4;

pub(super) enum Label {
    Cm(String),
    Packets { opcode: Opcode, psn: Psn, syndrome: Option<Syndrome>, bytes: u64 },
}

impl Label {
    pub fn of(headers: &Headers, payload_len: usize) -> Self {
        let syndrome = headers.aeth.map(|aeth| aeth.syndrome);
        Self::Packets {
            opcode: headers.bth.opcode,
            psn: headers.bth.psn,
            syndrome,
            bytes: payload_len as u64,
        }
    }
}

/// One packet, or consecutive packets of one message.
pub(super) struct Row {
    pub at: At,
    pub from: Side,
    pub label: Label,
    pub is_trouble: bool,
    pub packets: u32,
    /// The packets left out before it.
    pub skipped: u64,
}

impl Row {
    pub fn new(at: At, from: Side, label: Label, is_trouble: bool) -> Self {
        Self { at, from, label, is_trouble, packets: 1, skipped: 0 }
    }

    /// Takes in `next` if it is the next packet of the same message.
    fn absorb(&mut self, next: &Self) -> bool {
        let (
            Label::Packets { opcode, psn, bytes, .. },
            Label::Packets { opcode: next_opcode, psn: next_psn, bytes: more, .. },
        ) = (&mut self.label, &next.label)
        else {
            return false;
        };
        let continues =
            opcode.operation().zip(next_opcode.operation()).is_some_and(|(one, next)| {
                one.message() == next.message()
                    && !one.position().ends()
                    && !next.position().starts()
            }) && (self.from, self.is_trouble, psn.plus(self.packets))
                == (next.from, next.is_trouble, *next_psn);
        if continues {
            self.packets = self.packets.saturating_add(1);
            *bytes += more;
        }
        continues
    }

    pub fn text(&self) -> String {
        let (opcode, psn, syndrome, bytes) = match &self.label {
            Label::Cm(text) => return text.clone(),
            Label::Packets { opcode, psn, syndrome, bytes } => (opcode, psn, syndrome, *bytes),
        };
        let name = match (opcode.operation(), syndrome) {
            (Some(Operation::Acknowledge), Some(Syndrome::Ack { .. })) => "ACK".into(),
            (Some(Operation::Acknowledge), Some(syndrome)) => syndrome.to_string(),
            (Some(operation), _) if self.packets > 1 => {
                let whole = operation.at(Position::Only).name().trim_end_matches(" Only");
                format!("{whole}, {}", counted(self.packets.into(), "packet"))
            }
            (Some(operation), _) => operation.to_string(),
            (None, _) => opcode.to_string(),
        };
        let carries_data = opcode.operation().is_some_and(|operation| {
            matches!(operation.message(), Message::Send | Message::Write | Message::ReadResponse)
        });
        let size = if carries_data { format!(", {}", size(bytes)) } else { String::new() };
        let again = if self.is_trouble && !opcode.is_response() { " (again)" } else { "" };
        format!("{name}{size}, PSN {psn}{again}")
    }
}

#[derive(Default)]
pub(super) struct Ladder {
    kept: Vec<Row>,
    /// The latest rows, which are kept only if a notable one or the end comes soon.
    tail: VecDeque<Row>,
    /// Rows still to keep after a notable one.
    following: usize,
}

impl Ladder {
    pub fn push(&mut self, row: Row) {
        if self.tail.back_mut().or(self.kept.last_mut()).is_some_and(|last| last.absorb(&row)) {
            return;
        }
        let is_notable = row.is_trouble || matches!(row.label, Label::Cm(_));
        let is_wanted = is_notable || self.following > 0 || self.kept.len() < FIRST_ROWS;
        self.following = if is_notable { CONTEXT } else { self.following.saturating_sub(1) };
        self.tail.push_back(row);
        if is_wanted && self.kept.len() < MAX_ROWS {
            self.kept.extend(self.tail.drain(..));
        } else if self.tail.len() > CONTEXT
            && let Some(dropped) = self.tail.pop_front()
        {
            self.tail[0].skipped += dropped.skipped + u64::from(dropped.packets);
        }
    }

    /// Takes in the rows of a connection that turned out to be this one, seen from its other end.
    pub fn merge_reversed(&mut self, other: Self) {
        let reversed =
            other.into_rows().into_iter().map(|row| Row { from: row.from.other(), ..row });
        self.kept.extend(self.tail.drain(..).chain(reversed));
        self.kept.sort_by_key(|row| row.at.frame);
    }

    pub fn into_rows(mut self) -> Vec<Row> {
        self.kept.extend(self.tail);
        self.kept
    }
}
