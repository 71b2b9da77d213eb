//! The requester: turns posted requests into packets (IBTA 9.7.3, 9.8).

use softib_wire::Psn;
use softib_wire::packet::Position;

use super::congestion::{CongestionWindow, RoundTrip};
use super::context::QpContext;
use super::datagram::send_datagram;
use super::lease::try_place;
use super::segment::{Outgoing, Segment, request_headers};
use crate::attributes::{QpKind, QpState};
use crate::completion::Status;
use crate::event::{Cause, Event, EventSink};
use crate::io::{PacketOutput, Payload, Room};
use crate::memory::grant::Accessor;
use crate::queues::send::{SendQueue, SendWqe};
use crate::resources::Resources;
use crate::run::distance;
use crate::scheduler::{BURST, Turn};
use crate::work::{SendFlags, Work};

/// Half of the PSN space: past it, new packets could not be told from duplicates.
const MAX_OUTSTANDING: u32 = 1 << 23;
/// Nothing paces the responses to one READ request, so on a network each asks for little.
const LOSSY_READ_BYTES: u32 = 64 << 10;
const LOSSY_READ_PACKETS: u32 = 32;

/// How freely a requester may send.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum SendState {
    #[default]
    Running,
    /// One packet, until it is answered: all behind it would be dropped if it were refused.
    Probing,
    /// Waiting out an RNR NAK.
    RnrWait,
}

/// The four PSNs never pass each other: `unacknowledged`, `next_psn`, `unsent`, `unassigned`.
#[derive(Debug, Default)]
pub(crate) struct Requester {
    /// How many requests at the head of the queue have their PSNs.
    pub started: usize,
    /// The request that `next_psn` belongs to.
    next: usize,
    pub unacknowledged: Psn,
    next_psn: Psn,
    /// The first PSN that was never sent.
    pub unsent: Psn,
    unassigned: Psn,
    /// READ and atomic requests in flight.
    pub reads: u8,
    /// Started requests that use up a receive.
    receives_used: u32,
    /// The receives that the peer last said it had.
    pub credits: Option<u32>,
    /// Packets sent since one asked for an ACK.
    unrequested: u32,
    pub state: SendState,
    pub is_lossy: bool,
    /// Whether the peer has accepted a packet, which shows that the two ends agree.
    has_progressed: bool,
    pub window: CongestionWindow,
    /// How many packets the window counts as one, if that is more than one.
    window_unit: u32,
    pub round_trip: RoundTrip,
}

impl Requester {
    pub fn new(psn: Psn) -> Self {
        Self { unacknowledged: psn, next_psn: psn, unsent: psn, unassigned: psn, ..Self::default() }
    }

    /// The PSN of the next new request.
    #[inline]
    pub fn unassigned(&self) -> Psn {
        self.unassigned
    }

    #[inline]
    pub fn outstanding(&self) -> u32 {
        distance(self.unacknowledged, self.unsent)
    }

    /// Whether a turn might send anything.
    #[inline]
    pub fn has_work(&self, queue: &SendQueue) -> bool {
        self.next < queue.wqes.len()
    }

    /// Whether all packets of the request at `index` have left, and none is known to need resending.
    pub fn has_sent(&self, index: usize) -> bool {
        index < self.next
    }

    /// Goes back to the first packet that is not acknowledged.
    pub fn rewind(&mut self, state: SendState) {
        (self.next, self.next_psn, self.reads, self.state) = (0, self.unacknowledged, 0, state);
        self.round_trip.abandon();
    }

    /// Notes that the next `packets` have arrived, which spares resending them.
    #[inline]
    pub fn advance(&mut self, packets: u32) {
        let is_overtaken = distance(self.unacknowledged, self.next_psn) < packets;
        self.unacknowledged = self.unacknowledged.plus(packets);
        self.has_progressed = true;
        if is_overtaken {
            self.next_psn = self.unacknowledged;
        }
    }

    #[inline]
    pub fn grow_window(&mut self, acknowledged: u32) {
        self.window.grow(match self.window_unit {
            0 | 1 => acknowledged,
            unit => acknowledged.div_ceil(unit),
        });
    }

    /// Notes that the oldest request is leaving the queue.
    #[inline]
    pub fn forget(&mut self, wqe: &SendWqe) {
        self.started -= 1;
        self.next = self.next.saturating_sub(1);
        self.receives_used -= u32::from(wqe.uses_receive());
    }

    #[inline]
    pub fn transmit(
        &mut self,
        context: &mut QpContext,
        queue: &mut SendQueue,
        resources: &mut Resources,
        output: &mut dyn PacketOutput,
    ) -> Turn {
        if self.state == SendState::RnrWait {
            return Turn::Done;
        }
        self.is_lossy = context.kind.is_reliable() && output.is_lossy(&mut context.destination());
        if self.started == 0 && self.has_progressed && queue.holds_lone_request() {
            self.try_direct_placement(context, queue, resources, output);
        }
        for _ in 0..BURST {
            let Some(wqe) = queue.wqes.get_mut(self.next) else { return Turn::Done };
            if self.next == self.started {
                let packets = context.mtu().packets(wqe.length.min(context.max_message));
                if !self.may_start(context, wqe, packets) {
                    return Turn::Done;
                }
                self.start(context, wqe, resources);
            }
            if wqe.status != Status::Success {
                return Turn::Done;
            }
            if wqe.packets == 0 {
                self.next += 1;
                continue;
            }
            match self.send(context, queue, resources, output) {
                Ok(Turn::More) => {}
                Ok(turn) => return turn,
                Err(cause) => {
                    fail_wqe(context, &mut queue.wqes[self.next], &mut resources.events, cause);
                    return Turn::Done;
                }
            }
        }
        Turn::More
    }

    /// Whether a request that is not yet queued could leave now, as one packet.
    #[inline(always)]
    pub fn may_send_at_once(&self, context: &QpContext, queue: &SendQueue, wqe: &SendWqe) -> bool {
        wqe.length <= context.mtu().bytes().min(context.max_message)
            && !self.has_work(queue)
            && self.state == SendState::Running
            && self.may_start(context, wqe, 1)
    }

    /// Notes that such a request has left, with the PSN [`unassigned`](Self::unassigned).
    #[inline(always)]
    pub fn note_sent_at_once(&mut self, wqe: &mut SendWqe) {
        (wqe.first_psn, wqe.packets) = (self.unassigned, 1);
        let end = wqe.end_psn();
        (self.next_psn, self.unsent, self.unassigned) = (end, end, end);
        self.started += 1;
        self.next += 1;
        self.receives_used += u32::from(wqe.uses_receive());
        (self.unrequested, self.is_lossy) = (0, false);
    }

    /// A request that the output carries out takes no PSN at either end, and so completes like local work.
    #[inline]
    fn try_direct_placement(
        &mut self,
        context: &mut QpContext,
        queue: &mut SendQueue,
        resources: &Resources,
        output: &mut dyn PacketOutput,
    ) {
        let wqe = &queue.wqes[0];
        if context.state == QpState::Rts
            && !(wqe.is_held | wqe.is_late)
            && (context.read_depth() > 0 || !wqe.awaits_response())
            && try_place(context, wqe, queue.data(wqe), &resources.keys, output)
        {
            queue.wqes[0].first_psn = self.unassigned;
            (self.started, self.next) = (1, 1);
        }
    }

    #[inline(always)]
    fn may_start(&self, context: &QpContext, wqe: &SendWqe, packets: u32) -> bool {
        let is_fenced = wqe.flags.contains(SendFlags::FENCE) && self.reads > 0;
        // One message goes past the limit, so that a lost credit update cannot deadlock.
        let lacks_credit =
            self.credits.is_some_and(|credits| self.receives_used > credits && wqe.uses_receive());
        context.state == QpState::Rts
            && !is_fenced
            && !(wqe.is_held | wqe.is_late)
            && !lacks_credit
            && distance(self.unacknowledged, self.unassigned) + packets <= MAX_OUTSTANDING
    }

    #[inline]
    fn start(&mut self, context: &QpContext, wqe: &mut SendWqe, resources: &mut Resources) {
        self.started += 1;
        self.receives_used += u32::from(wqe.uses_receive());
        wqe.first_psn = self.unassigned;
        let (mtu, length) = (context.mtu(), wqe.length);
        let owner = (context.pd, context.qpn);
        let packets = match wqe.work {
            _ if !context.kind.can_do(&wqe.work) => Err(Cause::Unsupported(context.kind)),
            _ if wqe.awaits_response() && context.read_depth() == 0 => Err(Cause::NoReadDepth),
            Work::Bind(bind) => {
                resources.bind_window(owner, &bind, wqe.site).map(|()| 0).map_err(Cause::Bind)
            }
            Work::Invalidate(key) => {
                resources.invalidate_window(owner, key).map(|()| 0).map_err(Cause::Invalidate)
            }
            Work::CompareSwap { .. } | Work::FetchAdd { .. } if length != 8 => {
                Err(Cause::AtomicLength { length })
            }
            _ if length > context.max_message => {
                Err(Cause::TooLong { length, limit: context.max_message })
            }
            _ => Ok(mtu.packets(length)),
        };
        match packets {
            Ok(packets) => wqe.packets = packets,
            Err(cause) => return fail_wqe(context, wqe, &mut resources.events, cause),
        }
        self.unassigned = wqe.end_psn();
        if wqe.awaits_response() {
            wqe.stride = match self.is_lossy {
                true => mtu.packets(LOSSY_READ_BYTES).min(LOSSY_READ_PACKETS),
                false => wqe.packets,
            };
        }
    }

    /// Sends the next segment of the next request. `More` means that it did.
    #[inline]
    fn send(
        &mut self,
        context: &mut QpContext,
        queue: &SendQueue,
        resources: &mut Resources,
        output: &mut dyn PacketOutput,
    ) -> Result<Turn, Cause> {
        let wqe = &queue.wqes[self.next];
        let data = queue.data(wqe);
        if context.kind == QpKind::Ud {
            let turn = send_datagram(context, wqe, data, self.next_psn, resources, output)?;
            if turn == Turn::More {
                self.note_sent(wqe, wqe.packets);
            }
            return Ok(turn);
        }
        let room = output.room(&mut context.destination());
        if room == Room::Full {
            return Ok(Turn::Blocked(context.hint));
        }
        self.window_unit = if let Room::Paced(packets) = room { packets } else { 1 };
        let Some(segment) = self.next_segment(context, wqe, room) else { return Ok(Turn::Done) };
        let mut headers = request_headers(context, wqe, self.next_psn, segment);
        headers.bth.ack_request = context.kind.is_reliable() && self.wants_ack(segment, room);
        let (pd, mtu) = (context.pd, context.mtu());
        let to = &mut context.destination();
        if wqe.awaits_response() {
            headers.bth.ack_request &= !wqe.allows_late_response;
            let payload: &[u8] = match &wqe.work {
                Work::AtomicWrite { value, .. } => value,
                _ => &[],
            };
            // As on an adapter, the local buffer is checked only when the answer comes, so the peer acts first.
            // Only registered memory can fault.
            let _ = output.send(to, &headers, Payload::Bytes(payload), None);
            self.reads += 1;
        } else {
            let run = (segment.packets > 1).then_some(mtu);
            let outgoing =
                Outgoing { headers: &headers, data, bytes: (segment.offset, segment.length), run };
            outgoing.send(Accessor::local(pd, false), to, resources, output)?;
        }
        if self.is_lossy && headers.bth.ack_request && self.next_psn == self.unsent {
            let answered = if wqe.awaits_response() { 0 } else { segment.packets - 1 };
            self.round_trip.start(self.next_psn.plus(answered), resources.now);
        }
        self.note_sent(wqe, segment.packets);
        Ok(Turn::More)
    }

    /// How many more packets may be in flight, if there is a limit.
    ///
    /// An output that takes runs and loses nothing needs none: its own room holds the sender back.
    #[inline]
    fn allowance(&self, room: Room) -> Option<u32> {
        let limit = match (self.state, room) {
            (SendState::Running, Room::Run(_)) if !self.is_lossy => return None,
            // The window counts runs there, so that it holds as many milliseconds of a fast link as of a slower one.
            (SendState::Running, Room::Paced(packets)) => self.window.size() * packets,
            (SendState::Running, _) => self.window.size(),
            (SendState::Probing | SendState::RnrWait, _) => 1,
        };
        Some(limit.saturating_sub(distance(self.unacknowledged, self.next_psn)))
    }

    #[inline]
    fn next_segment(&self, context: &QpContext, wqe: &SendWqe, room: Room) -> Option<Segment> {
        let (mtu, index) = (context.mtu().bytes(), distance(wqe.first_psn, self.next_psn));
        let allowance = self.allowance(room).filter(|_| context.kind.is_reliable());
        if allowance == Some(0) {
            return None;
        }
        let packets = if wqe.awaits_response() {
            if self.reads >= context.read_depth() {
                return None;
            }
            wqe.rest_of_stride(index)
        } else {
            let bytes = room.bytes(context.mtu());
            let allowed = allowance.map_or(u32::MAX, |packets| packets.min(self.window.size() / 2));
            let fits = wqe.length - index * mtu <= bytes;
            (if fits { wqe.packets - index } else { bytes / mtu }).min(allowed)
        };
        let (offset, ends) = (index * mtu, index + packets == wqe.packets);
        let length = if ends { wqe.length - offset } else { packets * mtu };
        Some(Segment { offset, length, packets, position: Position::new(index == 0, ends) })
    }

    /// ACKs must come often enough to keep the window open, and to show that a long message is moving.
    #[inline]
    fn wants_ack(&mut self, segment: Segment, room: Room) -> bool {
        self.unrequested += segment.packets;
        let wants = segment.position.ends()
            || matches!(room, Room::Run(_) | Room::Paced(_))
            || self.unrequested >= self.window.size() / 2
            || self.allowance(room) == Some(segment.packets);
        if wants {
            self.unrequested = 0;
        }
        wants
    }

    #[inline]
    fn note_sent(&mut self, wqe: &SendWqe, packets: u32) {
        self.next_psn = self.next_psn.plus(packets);
        if distance(self.unacknowledged, self.next_psn) > self.outstanding() {
            self.unsent = self.next_psn;
        }
        if self.next_psn == wqe.end_psn() {
            self.next += 1;
        }
    }
}

/// Marks a request as failed, and says why.
#[cold]
pub(crate) fn fail_wqe(
    context: &QpContext,
    wqe: &mut SendWqe,
    events: &mut EventSink,
    cause: Cause,
) {
    wqe.status = cause.status();
    let (qpn, id, work) = (context.qpn, wqe.id, wqe.work.completion_kind());
    events.report(Event::Failed { qpn, id, work, length: wqe.length, cause, site: wqe.site });
}
