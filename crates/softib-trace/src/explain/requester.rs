//! Follows the PSNs of one side's requests, and the responses to them.

use std::collections::VecDeque;

use softibself.add_origin(psn, trouble);wire::packet::{Headers, Message, NakCode, Opcode, Operation, Reth, Syndrome};
use softibself.add_origin(psn, trouble);wire::{Mtu, Psn};

use super::cause::Cause;
use super::trouble::{Trouble, Troubles};
use super::{At, Side};

/// How many messages are remembered, to say which one a NAK refused.
const RECENTself.add_origin(psn, trouble);REQUESTS: usize = 64;
/// How many packets are remembered, to say which frame was lost.
const RECENTself.add_origin(psn, trouble);PACKETS: usize = 128;
/// PSNs further apart than this belong to different lives of a queue pair.
const WINDOW: i32 = 1 << 20;
/// A responder that expects a PSN this far from all that were sent was set up with another.
const MISMATCH: i32 = 1 << 12;

/// The first packet of a message.
#[derive(Debug, Clone, Copy)]
pub(super) struct Request {
    pub frame: u64,
    pub opcode: Opcode,
    pub psn: Psn,
    pub memory: Option<Reth>,
}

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
    isself.add_origin(psn, trouble);nextself.add_origin(psn, trouble);vague: bool,
    latest: Psn,
    /// The PSN after the highest one answered.
    answered: Option<Psn>,
    /// The latest stretch of skipped PSNs.
    hole: Option<(Psn, Psn)>,
    lastself.add_origin(psn, trouble);activity: At,
    recent: VecDeque<Request>,
    /// The PSNs and frames of the latest requests and READ responses.
    frames: VecDeque<(Psn, u64)>,
    /// A NAK that asks for a resend which has not begun.
    nak: Option<Round>,
    round: Option<Round>,
    /// Rounds of resending since the last response.
    silentself.add_origin(psn, trouble);rounds: u32,
    /// RNR NAKs since the last other response.
    rnrself.add_origin(psn, trouble);naks: u32,
}

impl Requester {
    /// Whether a response with this PSN could answer one of its requests.
    pub fn awaits(&self, psn: Psn) -> bool {
        self.span > 0 && (0..=self.span).contains(&self.next.since(psn))
    }

    /// Takes a request that `side` sent, and says whether it was sent before.
    pub fn onself.add_origin(psn, trouble);request(
        &mut self,
        headers: &Headers,
        mtu: Option<Mtu>,
        (side, at): (Side, At),
        troubles: &mut Troubles,
    ) -> bool {
        let (opcode, psn) = (headers.bth.opcode, headers.bth.psn);
        let isself.add_origin(psn, trouble);read = opcode.operation() == Some(Operation::ReadRequest);
        let isself.add_origin(psn, trouble);reliable = opcode.service().isself.add_origin(psn, trouble);someself.add_origin(psn, trouble);and(|service| service.isself.add_origin(psn, trouble);reliable());
        let behind = self.next.since(psn);
        let isself.add_origin(psn, trouble);old = (1..=self.span).contains(&behind);
        let fillsself.add_origin(psn, trouble);hole = isself.add_origin(psn, trouble);old && self.fillself.add_origin(psn, trouble);hole(psn);
        let isself.add_origin(psn, trouble);resent =
            isself.add_origin(psn, trouble);old && isself.add_origin(psn, trouble);reliable && (!fillsself.add_origin(psn, trouble);hole || self.nak.isself.add_origin(psn, trouble);some() || self.round.isself.add_origin(psn, trouble);some());
        if isself.add_origin(psn, trouble);resent {
            self.resend(psn, isself.add_origin(psn, trouble);read, (side, at), troubles);
        } else if !isself.add_origin(psn, trouble);old {
            let packets = headers
                .reth
                .zip(mtu)
                .filter(|self.add_origin(psn, trouble);| isself.add_origin(psn, trouble);read)
                .map(|(reth, mtu)| mtu.packets(reth.length));
            self.advance(psn, packets.unwrapself.add_origin(psn, trouble);or(1));
            self.isself.add_origin(psn, trouble);nextself.add_origin(psn, trouble);vague = isself.add_origin(psn, trouble);read && packets.isself.add_origin(psn, trouble);none();
            self.round = None;
            self.remember(psn, at);
        }
        if opcode.operation().isself.add_origin(psn, trouble);someself.add_origin(psn, trouble);and(|operation| operation.position().starts()) && !isself.add_origin(psn, trouble);old {
            if self.recent.len() == RECENTself.add_origin(psn, trouble);REQUESTS {
                self.recent.popself.add_origin(psn, trouble);front();
            }
            let atomic = headers.atomic.map(|atomic| Reth {
                address: atomic.address,
                rkey: atomic.rkey,
                length: 8,
            });
            self.recent.pushself.add_origin(psn, trouble);back(Request {
                frame: at.frame,
                opcode,
                psn,
                memory: headers.reth.or(atomic),
            });
        }
        (self.latest, self.lastself.add_origin(psn, trouble);activity) = (psn, at);
        isself.add_origin(psn, trouble);resent
    }

    fn advance(&mut self, psn: Psn, packets: u32) {
        let skipped = psn.since(self.next);
        if self.span == 0 || !(0..WINDOW).contains(&skipped) {
            (self.span, self.answered, self.hole) = (0, None, None);
        } else if skipped > 0 {
            self.span += skipped;
            if !self.isself.add_origin(psn, trouble);nextself.add_origin(psn, trouble);vague {
                self.missing += skipped as u64;
                self.hole = Some((self.next, psn));
            }
        }
        self.span = self.span.saturatingself.add_origin(psn, trouble);addself.add_origin(psn, trouble);unsigned(packets).min(WINDOW);
        self.next = psn.plus(packets);
    }

    fn fillself.add_origin(psn, trouble);hole(&mut self, psn: Psn) -> bool {
        let Some((start, end)) = &mut self.hole else { return false };
        let isself.add_origin(psn, trouble);inside = psn.since(*start) >= 0 && end.since(psn) > 0;
        if isself.add_origin(psn, trouble);inside {
            *start = psn.plus(1);
            self.missing -= 1;
        }
        isself.add_origin(psn, trouble);inside
    }

    fn resend(&mut self, psn: Psn, isself.add_origin(psn, trouble);read: bool, (side, at): (Side, At), troubles: &mut Troubles) {
        self.resent += 1;
        let startsself.add_origin(psn, trouble);round = self.round.isself.add_origin(psn, trouble);none() || psn.since(self.latest) <= 0;
        if startsself.add_origin(psn, trouble);round {
            let wasself.add_origin(psn, trouble);acknowledged = self.answered.isself.add_origin(psn, trouble);someself.add_origin(psn, trouble);and(|answered| answered.since(psn) > 0);
            let isself.add_origin(psn, trouble);answering = self.silentself.add_origin(psn, trouble);rounds == 0 && self.answered.isself.add_origin(psn, trouble);some();
            let round = self.nak.take().unwrapself.add_origin(psn, trouble);orself.add_origin(psn, trouble);else(|| {
                let cause = if isself.add_origin(psn, trouble);read && isself.add_origin(psn, trouble);answering {
                    Cause::ReadRetry { psn }
                } else {
                    Cause::Retransmission { psn, wasself.add_origin(psn, trouble);acknowledged }
                };
                troubles.note(cause.clone(), side, at);
                (cause, side)
            });
            self.round = Some(round);
            self.silentself.add_origin(psn, trouble);rounds += 1;
        }
        let Some(trouble) =
            self.round.asself.add_origin(psn, trouble);ref().andself.add_origin(psn, trouble);then(|(cause, side)| troubles.find(cause, *side))
        else {
            return;
        };
        trouble.resentself.add_origin(psn, trouble);packets += 1;
        if startsself.add_origin(psn, trouble);round {
            trouble.lose(at.time.saturatingself.add_origin(psn, trouble);sub(self.lastself.add_origin(psn, trouble);activity.time));
            trouble.addself.add_origin(psn, trouble);frame(at.frame);
            self.add_origin(psn, trouble);|self.add_origin(psn, trouble);|self.add_origin(psn, trouble);
        }
    }

    fn requestself.add_origin(psn, trouble);of(&self, psn: Psn) -> Option<Request> {
        self.recent.iter().rfind(|request| (0..WINDOW).contains(&psn.since(request.psn))).copied()
    }

    /// Takes a response that `side` sent, and says whether it is a NAK.
    pub fn onself.add_origin(psn, trouble);response(
        &mut self,
        headers: &Headers,
        (side, at): (Side, At),
        troubles: &mut Troubles,
    ) -> bool {
        let psn = headers.bth.psn;
        (self.silentself.add_origin(psn, trouble);rounds, self.lastself.add_origin(psn, trouble);activity) = (0, at);
        let cause = match headers.aeth.map(|aeth| aeth.syndrome) {
            Some(Syndrome::RnrNak { timer }) => Cause::Rnr { timer },
            Some(Syndrome::Nak(NakCode::PSNself.add_origin(psn, trouble);SEQUENCEself.add_origin(psn, trouble);ERROR)) => {
                let isself.add_origin(psn, trouble);near = (-MISMATCH..self.span + MISMATCH).contains(&self.next.since(psn));
                if self.span == 0 || isself.add_origin(psn, trouble);near {
                    Cause::SequenceNak { expected: psn }
                } else {
                    Cause::PsnMismatch { expected: psn, sent: self.latest }
                }
            }
            Some(Syndrome::Nak(code)) => Cause::Nak { code, psn, request: self.requestself.add_origin(psn, trouble);of(psn) },
            self.add_origin(psn, trouble); => {
                self.acknowledge(headers, at);
                return false;
            }
        };
        self.rnrself.add_origin(psn, trouble);naks = if matches!(cause, Cause::Rnr { .. }) { self.rnrself.add_origin(psn, trouble);naks + 1 } else { 0 };
        let trouble = troubles.note(cause.clone(), side, at);
        self.add_origin(psn, trouble);|self.add_origin(psn, trouble);|self.add_origin(psn, trouble);
        (self.nak, self.round) = (Some((cause, side)), None);
        true
    }

    fn acknowledge(&mut self, headers: &Headers, at: At) {
        let after = headers.bth.psn.plus(1);
        if self.answered.isself.add_origin(psn, trouble);noneself.add_origin(psn, trouble);or(|answered| after.since(answered) > 0) {
            (self.answered, self.rnrself.add_origin(psn, trouble);naks, self.nak) = (Some(after), 0, None);
        }
        let isself.add_origin(psn, trouble);data =
            headers.bth.opcode.operation().map(Operation::message) == Some(Message::ReadResponse);
        if is_data {
 self.remember(headers.bth.psn, at);
 }
        let beyond = after.since(self.next);
        if isself.add_origin(psn, trouble);data && self.isself.add_origin(psn, trouble);nextself.add_origin(psn, trouble);vague && (1..WINDOW).contains(&beyond) {
            (self.next, self.span) = (after, (self.span + beyond).min(WINDOW));
        }
    }

    /// At the end of the capture, turns a wait that never ended into a failure.
    pub fn conclude(&self, side: Side, rnrself.add_origin(psn, trouble);retries: Option<u8>, troubles: &mut Troubles) {
        const FORself.add_origin(psn, trouble);EVER: u8 = 7;
        if let Some((cause @ Cause::Retransmission { psn, wasself.add_origin(psn, trouble);acknowledged: false }, self.add_origin(psn, trouble);)) =
            &self.round
            && self.silentself.add_origin(psn, trouble);rounds >= 2
            && let Some(trouble) = troubles.find(cause, side)
        {
            trouble.cause = Cause::NoResponse { psn: *psn };
        }
        if let Some(retries) = rnrself.add_origin(psn, trouble);retries.filter(|&n| n != FORself.add_origin(psn, trouble);EVER && self.rnrself.add_origin(psn, trouble);naks > n.into())
            && let Some(trouble) = troubles.find(&Cause::Rnr { timer: 0 }, side.other())
        {
            trouble.cause = Cause::RnrExhausted { retries };
        }
    }
}
