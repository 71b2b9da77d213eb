//! Follows the PSNs of one side's requests, and the responses to them.

use softib_wire::packet::{Dissection, Message, NakCode, Operation, Syndrome};
use softib_wire::{Mtu, Psn};

use super::cause::Cause;
use super::history::{History, Likeness, WINDOW};
use super::trouble::{Trouble, Troubles};
use super::{At, Side};

/// A responder that expects a PSN this far from all that were sent was set up with another.
const MISMATCH: i32 = 1 << 12;

/// Why packets are being sent again, and which side's trouble that is.
type Round = (Cause, Side);

#[derive(Default)]
pub(super) struct Requester {
    pub resent: u64,
    /// PSNs that were skipped and have not turned up since.
    pub missing: u64,
    /// The PSN after the highest one used.
    next: Psn,
    /// How many PSNs before `next` were used, up to the window.
    span: i32,
    /// Whether a READ of unknown length in packets may have used PSNs beyond `next`.
    is_next_vague: bool,
    latest: Psn,
    /// The PSN after the highest one answered.
    answered: Option<Psn>,
    /// The latest stretch of skipped PSNs.
    hole: Option<(Psn, Psn)>,
    last_activity: At,
    history: History,
    /// A NAK that asks for a resend which has not begun.
    nak: Option<Round>,
    round: Option<Round>,
    /// Rounds of resending since the last response.
    silent_rounds: u32,
    /// RNR NAKs since the last other response.
    rnr_naks: u32,
}

impl Requester {
    /// Whether a response with this PSN could answer one of its requests.
    pub fn awaits(&self, psn: Psn) -> bool {
        self.span > 0 && (0..=self.span).contains(&self.next.since(psn))
    }

    /// Takes a request that `side` sent, and says whether its PSN was used before.
    pub fn on_request(
        &mut self,
        found: &Dissection<'_>,
        mtu: Option<Mtu>,
        (side, at): (Side, At),
        troubles: &mut Troubles,
    ) -> bool {
        let headers = &found.packet.headers;
        let (opcode, psn) = (headers.bth.opcode, headers.bth.psn);
        let is_read = opcode.operation() == Some(Operation::ReadRequest);
        let is_reliable = opcode.service().is_some_and(|service| service.is_reliable());
        let mut is_old = (1..=self.span).contains(&self.next.since(psn));
        let fills_hole = is_old && self.fill_hole(psn);
        let is_repeated =
            is_old && is_reliable && (!fills_hole || self.nak.is_some() || self.round.is_some());
        match is_repeated.then(|| self.history.compare(found)) {
            Some(Likeness::Other(other)) => {
                let cause = Cause::PsnReused { psn, opcode, frame: at.frame, other };
                troubles.note(cause, side, at).add_frame(other);
                self.rewind(psn);
                is_old = false;
            }
            Some(likeness) => {
                let has_other_data = matches!(likeness, Likeness::OtherData);
                self.resend(psn, (is_read, has_other_data), (side, at), troubles);
            }
            None => {}
        }
        if !is_old {
            let read = headers.reth.zip(mtu).filter(|_| is_read);
            let packets = read.map(|(reth, mtu)| mtu.packets(reth.length));
            self.advance(psn, packets.unwrap_or(1));
            self.is_next_vague = is_read && packets.is_none();
            self.round = None;
            self.history.add(found, packets.unwrap_or(1), at.frame);
        }
        (self.latest, self.last_activity) = (psn, at);
        is_repeated
    }

    /// The sender counts on from `psn`, so the requests after it are new too.
    fn rewind(&mut self, psn: Psn) {
        self.span -= self.next.since(psn);
        (self.next, self.answered, self.hole, self.nak) = (psn, None, None, None);
        self.history.rewind(psn);
    }

    fn advance(&mut self, psn: Psn, packets: u32) {
        let skipped = psn.since(self.next);
        if self.span == 0 || !(0..WINDOW).contains(&skipped) {
            (self.span, self.answered, self.hole) = (0, None, None);
        } else if skipped > 0 {
            self.span += skipped;
            if !self.is_next_vague {
                self.missing += skipped as u64;
                self.hole = Some((self.next, psn));
            }
        }
        self.span = self.span.saturating_add_unsigned(packets).min(WINDOW);
        self.next = psn.plus(packets);
    }

    fn fill_hole(&mut self, psn: Psn) -> bool {
        let Some((start, end)) = &mut self.hole else { return false };
        let is_inside = psn.since(*start) >= 0 && end.since(psn) > 0;
        if is_inside {
            *start = psn.plus(1);
            self.missing -= 1;
        }
        is_inside
    }

    fn resend(
        &mut self,
        psn: Psn,
        (is_read, has_other_data): (bool, bool),
        (side, at): (Side, At),
        troubles: &mut Troubles,
    ) {
        self.resent += 1;
        let starts_round = self.round.is_none() || psn.since(self.latest) <= 0;
        if starts_round {
            let was_acknowledged = self.answered.is_some_and(|answered| answered.since(psn) > 0);
            let is_answering = self.silent_rounds == 0 && self.answered.is_some();
            let round = self.nak.take().unwrap_or_else(|| {
                let cause = if is_read && is_answering {
                    Cause::ReadRetry { psn }
                } else {
                    Cause::Retransmission { psn, was_acknowledged, has_other_data }
                };
                troubles.note(cause.clone(), side, at);
                (cause, side)
            });
            self.round = Some(round);
            self.silent_rounds += 1;
        }
        let Some(trouble) =
            self.round.as_ref().and_then(|(cause, side)| troubles.find(cause, *side))
        else {
            return;
        };
        trouble.resent_packets += 1;
        if starts_round {
            trouble.lose(at.time.saturating_sub(self.last_activity.time));
            trouble.add_frame(at.frame);
            self.add_origin(psn, trouble);
        }
    }

    /// Adds the frame that last had `psn`, if the capture has it.
    fn add_origin(&self, psn: Psn, trouble: &mut Trouble) {
        if let Some(frame) = self.history.frame_of(psn) {
            trouble.add_frame(frame);
        }
    }

    /// Takes a response that `side` sent, and says whether it shows trouble.
    pub fn on_response(
        &mut self,
        found: &Dissection<'_>,
        (side, at): (Side, At),
        troubles: &mut Troubles,
    ) -> bool {
        let headers = &found.packet.headers;
        let psn = headers.bth.psn;
        (self.silent_rounds, self.last_activity) = (0, at);
        let cause = match headers.aeth.map(|aeth| aeth.syndrome) {
            Some(Syndrome::RnrNak { timer }) => Cause::Rnr { timer },
            Some(Syndrome::Nak(NakCode::PSN_SEQUENCE_ERROR)) => {
                let is_near = (-MISMATCH..self.span + MISMATCH).contains(&self.next.since(psn));
                if self.span == 0 || is_near {
                    Cause::SequenceNak { expected: psn }
                } else {
                    Cause::PsnMismatch { expected: psn, sent: self.latest }
                }
            }
            Some(Syndrome::Nak(code)) => {
                Cause::Nak { code, psn, request: self.history.request_of(psn) }
            }
            _ => return self.acknowledge(found, (side, at), troubles),
        };
        self.rnr_naks = if matches!(cause, Cause::Rnr { .. }) { self.rnr_naks + 1 } else { 0 };
        let trouble = troubles.note(cause.clone(), side, at);
        self.add_origin(psn, trouble);
        (self.nak, self.round) = (Some((cause, side)), None);
        true
    }

    /// Says whether a READ's response runs into the PSN of a later request.
    fn acknowledge(
        &mut self,
        found: &Dissection<'_>,
        (side, at): (Side, At),
        troubles: &mut Troubles,
    ) -> bool {
        let (opcode, psn) = (found.packet.headers.bth.opcode, found.packet.headers.bth.psn);
        let after = psn.plus(1);
        if self.answered.is_none_or(|answered| after.since(answered) > 0) {
            (self.answered, self.rnr_naks, self.nak) = (Some(after), 0, None);
        }
        if opcode.operation().map(Operation::message) != Some(Message::ReadResponse) {
            return false;
        }
        let intruder = self.history.intruder(psn);
        if let Some(request) = intruder {
            let (opcode, frame) = (request.opcode, request.frame);
            let cause = Cause::PsnReused { psn, opcode, frame, other: at.frame };
            troubles.note(cause, side.other(), at).add_frame(frame);
        } else {
            self.history.add(found, 1, at.frame);
        }
        let beyond = after.since(self.next);
        if self.is_next_vague && (1..WINDOW).contains(&beyond) {
            (self.next, self.span) = (after, (self.span + beyond).min(WINDOW));
        }
        intruder.is_some()
    }

    /// At the end of the capture, turns a wait that never ended into a failure.
    pub fn conclude(&self, side: Side, rnr_retries: Option<u8>, troubles: &mut Troubles) {
        const FOR_EVER: u8 = 7;
        if let Some((cause @ Cause::Retransmission { psn, was_acknowledged: false, .. }, _)) =
            &self.round
            && self.silent_rounds >= 2
            && let Some(trouble) = troubles.find(cause, side)
        {
            trouble.cause = Cause::NoResponse { psn: *psn };
        }
        if let Some(retries) = rnr_retries.filter(|&n| n != FOR_EVER && self.rnr_naks > n.into())
            && let Some(trouble) = troubles.find(&Cause::Rnr { timer: 0 }, side.other())
        {
            trouble.cause = Cause::RnrExhausted { retries };
        }
    }
}
