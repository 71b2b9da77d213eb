//! Each finding in plain words: what happened, and what to change.

use softib_wire::cm::{Kind, RejectReason, SidrStatus};
use softib_wire::packet::{NakCode, Syndrome};

use super::cause::{Cause, Request};
use super::connection::Connection;
use super::trouble::Trouble;
use super::{Side, timeout};
use crate::address::Address;
use crate::decode::summary::service;
use crate::text::{counted, duration};

pub(super) struct Words {
    pub message: String,
    pub advice: String,
}

/// The sender of the packet that shows a trouble, its peer, and what was asked for.
#[derive(Default)]
struct Names {
    us: String,
    peer: String,
    service: String,
    is_roce: bool,
    /// Whether the connection has no packet from the peer, CM messages aside.
    is_peer_unseen: bool,
}

impl Names {
    fn find_loss(&self) -> &'static str {
        if self.is_roce {
            "Look at the drop and error counters along the path. Check that priority flow control or ECN covers this traffic, and that every link carries the path MTU."
        } else {
            "Look for discards and link errors along the path, with ibtracert and ibqueryerrors."
        }
    }
}

pub(super) fn describe(trouble: &Trouble, connection: Option<&Connection>) -> Words {
    let names = connection.map_or_else(Names::default, |connection| {
        let asked = connection.handshake.service().map(|(id, _)| service(id).to_string());
        Names {
            us: connection.name(trouble.side),
            peer: connection.name(trouble.side.other()),
            service: asked.unwrap_or("a service that the capture does not show".into()),
            is_roce: matches!(connection.end(trouble.side).address, Address::Ip(_)),
            is_peer_unseen: connection.end(trouble.side.other()).packets == 0,
        }
    });
    let (mut message, advice) = of_refusal(trouble, &names)
        .or_else(|| of_slow_handshake(trouble, &names))
        .or_else(|| of_nak(trouble, &names))
        .or_else(|| of_resend(trouble, &names))
        .unwrap_or_else(|| of_damage(trouble));
    if trouble.resent_packets > 0 {
        let resent = counted(trouble.resent_packets, "packet");
        let is_unprompted =
            matches!(trouble.cause, Cause::ReadRetry { .. } | Cause::Retransmission { .. });
        message += &if is_unprompted && trouble.time_lost.is_zero() {
            format!(
                " But {resent} came again with no wait, which mere duplication on the way would also explain."
            )
        } else {
            format!(" Retransmitted: {resent}, after waiting {}.", duration(trouble.time_lost))
        };
    }
    Words { message, advice: advice.into() }
}

fn times(count: u64) -> String {
    if count == 1 { "once".into() } else { counted(count, "time") }
}

fn of_refusal(
    trouble: &Trouble,
    Names { us, peer, service, .. }: &Names,
) -> Option<(String, &'static str)> {
    Some(match &trouble.cause {
        Cause::Rejected { reason, private_data } => {
            let (why, advice) = of_reject(*reason);
            let whose = if trouble.side == Side::Passive { "from" } else { "with" };
            let mut message = format!(
                "{us} rejected the connection {whose} {peer} on {service} with reason {} ({reason}): {why}.",
                reason.0
            );
            if !private_data.is_empty() {
                message += &format!(" Its private data is \"{}\".", private_data.escape_ascii());
            }
            (message, advice)
        }
        Cause::LookupRefused(SidrStatus::UNSUPPORTED) => (
            format!("{us} refused the lookup by {peer}: nobody listens on {service}."),
            "Start the server first, and check its port and port space.",
        ),
        Cause::LookupRefused(status) => (
            format!(
                "{us} refused the lookup of {service} by {peer} with status {} ({status}).",
                status.0
            ),
            "See the server's log for its reason.",
        ),
        Cause::PathRefused(status) => (
            format!(
                "{us} refused the alternate path from {peer} with status {} ({status}).",
                status.0
            ),
            "The connection cannot fail over. Load a path that both ends have.",
        ),
        _ => return None,
    })
}

fn of_slow_handshake(
    trouble: &Trouble,
    names @ Names { us, peer, service, .. }: &Names,
) -> Option<(String, &'static str)> {
    let (sent, waited) = (times(trouble.count + 1), duration(trouble.time_lost));
    Some(match &trouble.cause {
        Cause::CmRetry(kind) => (
            format!(
                "{us} sent its {kind} to {peer} {sent}. The capture does not show whether the message was lost, or its answer was lost or slow. The retries cost {waited}."
            ),
            names.find_loss(),
        ),
        Cause::CmUnanswered(Kind::DREQ) => (
            format!(
                "{us} sent its DREQ to {peer} {sent} in {waited}, and the capture holds no answer."
            ),
            "Check that the peer is up, and that its program calls rdma_disconnect.",
        ),
        Cause::CmUnanswered(kind) => (
            format!(
                "{us} sent its {kind} for {service} to {peer} {sent} in {waited}, and the capture holds no answer. If none came, then when the retries run out, rdma_cm reports UNREACHABLE with a timeout."
            ),
            if names.is_roce {
                "A live host would reject a request that nobody listens for. Check that the peer is up and has an RDMA device on that address, and that no firewall drops UDP port 4791."
            } else {
                "A live host would reject a request that nobody listens for. Check that the peer's port is ACTIVE and has that LID, and that the partitions match."
            },
        ),
        Cause::SlowAnswer { service_timeout } => {
            let mut message = format!(
                "{us} was slow to accept, so it sent {peer} an MRA asking it to wait up to {}.",
                duration(timeout(*service_timeout))
            );
            if !trouble.time_lost.is_zero() {
                message += &format!(" The answer took {waited}.");
            }
            (
                message,
                "The request arrived. Have the program accept sooner, or prepare its resources before it listens.",
            )
        }
        _ => return None,
    })
}

fn of_reject(reason: RejectReason) -> (&'static str, &'static str) {
    match reason {
        RejectReason::INVALID_SERVICE_ID => (
            "nobody listens there",
            "Start the server first, and check its port and the address that it binds.",
        ),
        RejectReason::CONSUMER_DEFINED => (
            "the program itself refused",
            "See that program's log. rdma_cm also gives this reason for a full backlog, and when an ID is destroyed before it is accepted.",
        ),
        RejectReason::STALE_CONN => (
            "it still has an older connection to that queue pair number on that adapter",
            "Retry with a new queue pair. The old connection ends by itself.",
        ),
        RejectReason::TIMEOUT => (
            "it gave up waiting for an answer",
            "The peer's program was too slow, or its messages were lost.",
        ),
        RejectReason::INVALID_MTU => {
            ("it cannot use the path MTU", "Ask for an MTU that both ports support.")
        }
        RejectReason::NO_QP
        | RejectReason::NO_EEC
        | RejectReason::NO_RESOURCES
        | RejectReason::INSUFFICIENT_RESP_RESOURCES => (
            "it lacks the resources",
            "Ask for less, such as fewer reads in flight, or free some on that side.",
        ),
        RejectReason(12..=23 | 32 | 33) => (
            "it cannot use that part of the path",
            "Compare the request's path (softib decode -v) with that port's GID table and LID.",
        ),
        RejectReason::PORT_CM_REDIRECT | RejectReason::PORT_REDIRECT => (
            "the service is at another port",
            "Send the request to the address in the reject's additional information.",
        ),
        _ => ("it cannot serve such a request", "See the reject's fields with softib decode -v."),
    }
}

fn of_nak(
    trouble: &Trouble,
    names @ Names { us, peer, .. }: &Names,
) -> Option<(String, &'static str)> {
    let naks = |name| counted(trouble.count, name);
    Some(match &trouble.cause {
        Cause::Rnr { timer } => {
            let wait = duration(Syndrome::rnr_delay(*timer));
            let advice = match timer {
                0 => {
                    "Post receives before the sender needs them. RNR timer code 0 is the longest wait, not the shortest: min_rnr_timer 12 waits 0.64 ms."
                }
                _ => {
                    "Post receives before the sender needs them, or make the receive queue deeper."
                }
            };
            (
                format!(
                    "{us} had no receive posted, and stalled {peer} with {} asking it to wait {wait} (timer code {timer}).",
                    naks("RNR NAK")
                ),
                advice,
            )
        }
        Cause::RnrExhausted { retries } => (
            format!(
                "{us} had no receive posted and sent {}. {peer} may retry {}, so its send fails with RNR_RETRY_EXC_ERR.",
                naks("RNR NAK"),
                times((*retries).into())
            ),
            "Post receives before the sender needs them, or set the RNR retry count to 7, which retries for ever.",
        ),
        Cause::SequenceNak { expected } => (
            format!(
                "Packets from {peer} were lost or reordered: {us} sent {}, first for PSN {expected}.",
                naks("PSN sequence error NAK")
            ),
            names.find_loss(),
        ),
        Cause::PsnMismatch { expected, sent } => (
            format!(
                "{us} expects PSN {expected}, but {peer} sends {sent}, and gets a PSN sequence error NAK."
            ),
            "Set each side's rq_psn to the other's sq_psn.",
        ),
        Cause::Nak { code, psn, request } => {
            let request = request.map_or_else(|| format!("request with PSN {psn}"), of_request);
            let (name, status, advice) = of_nak_code(*code);
            (
                format!(
                    "{us} refused the {request} from {peer} with a NAK: {name}. The sender gets {status}, and its queue pair fails."
                ),
                advice,
            )
        }
        _ => return None,
    })
}

/// The code in words, the status that the sender gets, and the advice.
fn of_nak_code(code: NakCode) -> (&'static str, &'static str, &'static str) {
    match code {
        NakCode::REMOTE_ACCESS_ERROR => (
            "remote access error",
            "REM_ACCESS_ERR",
            "Check that the R_Key is current, that the range lies inside its region, and that both the region and the queue pair grant that remote access.",
        ),
        NakCode::REMOTE_OPERATION_ERROR => (
            "remote operation error",
            "REM_OP_ERR",
            "Look at the responder's completions. Most often a posted receive has a bad key or address.",
        ),
        _ => (
            "invalid request",
            "REM_INV_REQ_ERR",
            "Check that both sides use the same path MTU, that the receive is large enough, that the responder allows this operation and this many reads in flight, and that an atomic is aligned.",
        ),
    }
}

fn of_request(request: Request) -> String {
    let memory = request.memory.map(|memory| {
        format!(
            " ({} at {:#x}, R_Key {})",
            counted(memory.length.into(), "byte"),
            memory.address,
            memory.rkey
        )
    });
    format!("{} of frame {}{}", request.opcode, request.frame, memory.unwrap_or_default())
}

fn of_resend(
    trouble: &Trouble,
    names @ Names { us, peer, .. }: &Names,
) -> Option<(String, &'static str)> {
    let again = times(trouble.count);
    Some(match &trouble.cause {
        Cause::PsnReused { psn, opcode, frame, other } => (
            format!(
                "{us} gave PSN {psn} to the {opcode} of frame {frame}, but another request has it in frame {other}. This is no retransmission. Unless {peer} was reset in between, it takes the later one for a duplicate, and may acknowledge it without carrying it out."
            ),
            "Check how the sender counts PSNs: a READ uses one for each packet of its response, so both ends need the same path MTU. After a reset, both ends must start anew.",
        ),
        Cause::ReadRetry { psn } => (
            format!(
                "{us} retried a READ from {peer} {again}, first from PSN {psn}. The capture does not show why a response did not reach it."
            ),
            names.find_loss(),
        ),
        Cause::Retransmission { psn, was_acknowledged, has_other_data } => {
            let seen = if *was_acknowledged {
                "The capture holds its acknowledgement, but does not show whether that reached the sender in time."
            } else {
                "The capture holds no acknowledgement or NAK before that, and does not show why."
            };
            let data = if *has_other_data {
                " Its data differs from the first time: the program changed its buffer, or this is a new request with a used PSN."
            } else {
                ""
            };
            (
                format!(
                    "{us} went back to resend to {peer} {again}, first from PSN {psn}. {seen}{data}"
                ),
                names.find_loss(),
            )
        }
        Cause::NoResponse { psn } => {
            let doubt =
                if names.is_peer_unseen { ", nor any other packet in that direction" } else { "" };
            (
                format!(
                    "{us} retried PSN {psn} {again}, and the capture holds no answer from {peer}{doubt}. If none came, then when the retries run out, the sender gets RETRY_EXC_ERR."
                ),
                "Check that the peer is alive and its queue pair is in RTR or RTS, and that both sides have the right addresses, QP numbers and P_Key.",
            )
        }
        _ => return None,
    })
}

fn of_damage(trouble: &Trouble) -> (String, &'static str) {
    let packets = counted(trouble.count, "packet");
    match &trouble.cause {
        Cause::Malformed(error) => (
            format!("{packets} could not be read. In the first, {error}."),
            "Receivers drop such packets. Look at them with softib decode -v.",
        ),
        Cause::BadVcrc => (
            format!("{packets} had a bad VCRC."),
            "Check the cable and the port's error counters, unless the capturing adapter does not keep the VCRC.",
        ),
        cause => (
            format!(
                "{packets} had a bad ICRC where captured. Receivers drop such packets without an answer."
            ),
            if matches!(cause, Cause::BadIcrc { is_roce: true }) {
                "Check the cables and error counters, and for a device that rewrites addresses, ports or the IP identification. A capture on the sender may show packets before its adapter fills in the ICRC."
            } else {
                "Check the cables and error counters. A capture on the sender may show packets before its adapter fills in the ICRC."
            },
        ),
    }
}
