//! The send queue: requests from posting until their completion is polled.

use softib_core::capability::{Capability, Hidden};
use softib_core::site::SiteId;
use softib_wire::{Psn, Qpn};
use zerocopy::{IntoBytes, transmute_mut, transmute_ref};

use super::cq::{Cqe, Frees};
use super::ring::Ring;
use crate::address::AhTable;
use crate::attributes::{Capabilities, QpKind, QpState};
use crate::completion::{Completion, Status};
use crate::event::{PostedSend, Refusal};
use crate::handle::QpId;
use crate::work::{Bind, Data, SendFlags, SendRequest, Sge, Target, Work};

/// The most that ConnectX adapters bind a window to.
const MAX_WINDOW_LENGTH: u64 = 1 << 31;

/// One scatter entry or 16 inline bytes. An array of integers can be allocated as untouched zero pages.
type DataSegment = [u64; 2];

/// A posted request: a work queue element.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SendWqe {
    pub id: u64,
    pub work: Work,
    pub target: Target,
    pub flags: SendFlags,
    /// Saturates, so a sum past 32 bits is still too long.
    pub length: u32,
    slot: u32,
    /// `None` for inline data.
    sges: Option<u32>,
    /// Anything but success stops the requester here, and is reported once all before it are done.
    pub status: Status,
    /// This and the next two are set when the requester starts it.
    pub first_psn: Psn,
    /// Zero for work that sends nothing.
    pub packets: u32,
    /// The most packets that one READ request asks for.
    pub stride: u32,
    pub site: SiteId,
    /// Whether the [checks](crate::checks::hold) keep it from starting.
    pub is_held: bool,
    /// Whether a [schedule](crate::schedule) does.
    pub is_late: bool,
    /// Whether a schedule has the peer answer it late.
    pub allows_late_response: bool,
}

impl SendWqe {
    #[inline(always)]
    pub fn new(
        &SendRequest { id, work, data, flags, target }: &SendRequest<'_>,
        site: SiteId,
    ) -> Self {
        let (length, sges) = match data {
            Data::Registered(sges) => {
                let length = sges.iter().fold(0u32, |sum, sge| sum.saturating_add(sge.length));
                (length, Some(sges.len() as u32))
            }
            Data::Inline(pieces) => (pieces.iter().map(|piece| piece.len() as u32).sum(), None),
        };
        let length = match work {
            Work::AtomicWrite { value, .. } => value.len() as u32,
            Work::Flush { .. } | Work::Bind(_) | Work::Invalidate(_) => 0,
            _ => length,
        };
        let (status, first_psn) = (Status::Success, Psn::default());
        Self {
            id,
            work,
            target,
            flags,
            length,
            slot: 0,
            sges,
            status,
            first_psn,
            packets: 0,
            stride: 1,
            site,
            is_held: false,
            is_late: false,
            allows_late_response: false,
        }
    }

    pub fn summary(&self) -> PostedSend {
        let &Self { id, work, length, site, .. } = self;
        PostedSend { id, work: work.completion_kind(), length, site }
    }

    /// Whether only a response of its own completes it, and no plain ACK.
    #[inline]
    pub fn awaits_response(&self) -> bool {
        matches!(
            self.work,
            Work::Read { .. }
                | Work::CompareSwap { .. }
                | Work::FetchAdd { .. }
                | Work::AtomicWrite { .. }
                | Work::Flush { .. }
        )
    }

    #[inline]
    pub fn uses_receive(&self) -> bool {
        matches!(
            self.work,
            Work::Send { .. } | Work::SendInvalidate(_) | Work::Write { immediate: Some(_), .. }
        )
    }

    #[inline]
    pub fn end_psn(&self) -> Psn {
        self.first_psn.plus(self.packets)
    }

    /// How many packets remain, from the one at `index`, in the READ request that covers it.
    #[inline]
    pub fn rest_of_stride(&self, index: u32) -> u32 {
        (self.stride - index % self.stride).min(self.packets - index)
    }
}

/// A request's local side, as the queue holds it.
#[derive(Debug, Clone, Copy)]
pub(crate) enum WqeData<'a> {
    Registered(&'a [Sge]),
    Inline(&'a [u8]),
}

#[derive(Debug, Default)]
pub(crate) struct SendQueue {
    /// Those that have not completed, oldest first.
    pub wqes: Ring<SendWqe>,
    segments: Vec<DataSegment>,
    segments_per_slot: usize,
    pub capabilities: Capabilities,
    pub signals_all: bool,
    /// What its device lacks.
    hidden: Hidden,
    /// This and the next two count requests, and wrap.
    posted: u32,
    last_signalled: u32,
    pub reclaimed: u32,
    /// Whether every completion had been polled when the last request was posted.
    was_caught_up: bool,
    /// The first few places that it was posted to from. The rest are unknown.
    known_sites: [SiteId; 4],
    /// The number of the last read or atomic that the checks saw.
    pub last_fetch: u32,
}

impl SendQueue {
    pub fn new(capabilities: Capabilities, signals_all: bool) -> Result<Self, Refusal> {
        let inline_segments =
            capabilities.max_inline_data.div_ceil(size_of::<DataSegment>() as u32);
        let segments_per_slot = capabilities.max_send_sge.max(inline_segments) as usize;
        let depth = capabilities.max_send_wr as usize;
        let mut wqes = Ring::default();
        wqes.set_depth(depth)?;
        // `vec!` aborts where this fails politely.
        Ring::<DataSegment>::default().set_depth(depth * segments_per_slot)?;
        let segments = vec![DataSegment::default(); depth * segments_per_slot];
        Ok(Self { wqes, segments, segments_per_slot, capabilities, signals_all, ..Self::default() })
    }

    pub fn without(self, hidden: Hidden) -> Self {
        Self { hidden, ..self }
    }

    /// Whether `request` can be posted once `ahead` others have been.
    #[inline(always)]
    pub fn check(
        &self,
        (kind, state): (QpKind, QpState),
        request: &SendRequest<'_>,
        ahead: u32,
    ) -> Result<(), Refusal> {
        if matches!(state, QpState::Reset | QpState::Init | QpState::Rtr) {
            return Err(Refusal::State(state));
        }
        let Capabilities { max_send_wr: depth, max_send_sge, max_inline_data, .. } =
            self.capabilities;
        if self.posted.wrapping_sub(self.reclaimed).saturating_add(ahead) >= depth {
            let is_unsignalled = self.last_signalled == self.reclaimed && ahead == 0 && depth > 0;
            return Err(Refusal::SendQueueFull { depth, is_unsignalled });
        }
        if !is_addressed(kind, request) {
            let work = request.work.completion_kind();
            return Err(Refusal::Misaddressed { work, kind });
        }
        match request.work {
            Work::CompareSwap { .. } | Work::FetchAdd { .. } => {
                Refusal::needs(Capability::Atomics, self.hidden)?
            }
            Work::AtomicWrite { .. } => Refusal::needs(Capability::AtomicWrite, self.hidden)?,
            Work::Flush { .. } => Refusal::needs(Capability::Flush, self.hidden)?,
            _ => {}
        }
        match (request.data, request.work) {
            (_, Work::Bind(Bind { length, .. })) if length > MAX_WINDOW_LENGTH => {
                Err(Refusal::WindowTooLong { length, limit: MAX_WINDOW_LENGTH })
            }
            (Data::Registered(sges), _) => {
                Refusal::fits_wqe("num_sge", sges.len() as u64, max_send_sge)
            }
            (_, Work::Read { .. } | Work::CompareSwap { .. } | Work::FetchAdd { .. }) => {
                Err(Refusal::rule("a read or an atomic cannot be inline"))
            }
            (Data::Inline(pieces), _) => {
                Refusal::fits_wqe("num_sge", pieces.len() as u64, max_send_sge)?;
                let length: u64 = pieces.iter().map(|piece| piece.len() as u64).sum();
                Refusal::fits_wqe("the inline data's length", length, max_inline_data)
            }
        }
    }

    /// Remembers `site`, and says whether it is new.
    #[inline]
    pub fn learn_site(&mut self, site: SiteId) -> bool {
        let mut places = self.known_sites.iter_mut();
        let place = places.find(|known| [site, SiteId::UNKNOWN].contains(known));
        place.is_some_and(|known| std::mem::replace(known, site) != site)
    }

    /// How many requests have completed. It wraps.
    pub fn completed(&self) -> u32 {
        self.posted.wrapping_sub(self.wqes.len() as u32)
    }

    /// The number of the newest request.
    pub fn posted(&self) -> u32 {
        self.posted
    }

    /// The request with this number, unless it has completed. They count from one, and wrap.
    pub fn numbered(&self, number: u32) -> Option<&SendWqe> {
        self.wqes.get(self.index_of(number))
    }

    pub fn numbered_mut(&mut self, number: u32) -> Option<&mut SendWqe> {
        self.wqes.get_mut(self.index_of(number))
    }

    fn index_of(&self, number: u32) -> usize {
        number.wrapping_sub(self.completed()).wrapping_sub(1) as usize
    }

    /// Empty for inline data.
    pub fn sges(&self, wqe: &SendWqe) -> &[Sge] {
        match self.data(wqe) {
            WqeData::Registered(sges) => sges,
            WqeData::Inline(_) => &[],
        }
    }

    /// Whether the only request is one that the program seems to be waiting for, and not part of a stream.
    #[inline]
    pub fn holds_lone_request(&self) -> bool {
        self.wqes.len() == 1 && self.was_caught_up
    }

    /// Whether nothing is queued, and every completion has been polled.
    #[inline]
    pub fn is_caught_up(&self) -> bool {
        self.wqes.is_empty() && self.last_signalled == self.reclaimed
    }

    /// Appends a request that has passed [`check`](Self::check).
    #[inline(always)]
    pub fn append(&mut self, mut wqe: SendWqe, data: Data<'_>) {
        wqe.slot = self.wqes.next_slot() as u32;
        let segments = &mut self.segments[wqe.slot as usize * self.segments_per_slot..];
        match data {
            Data::Registered(sges) => {
                let stored: &mut [Sge] = transmute_mut!(&mut segments[..sges.len()]);
                stored.copy_from_slice(sges);
            }
            Data::Inline(pieces) => {
                let mut stored = 0;
                for piece in pieces {
                    segments.as_mut_bytes()[stored..][..piece.len()].copy_from_slice(piece);
                    stored += piece.len();
                }
            }
        }
        self.was_caught_up = self.last_signalled == self.reclaimed;
        self.posted = self.posted.wrapping_add(1);
        if self.signals_all || wqe.flags.contains(SendFlags::SIGNALED) {
            wqe.flags |= SendFlags::SIGNALED;
            self.last_signalled = self.posted;
        }
        self.wqes.push(wqe);
    }

    #[inline]
    pub fn data(&self, wqe: &SendWqe) -> WqeData<'_> {
        let segments = &self.segments[wqe.slot as usize * self.segments_per_slot..];
        match wqe.sges {
            Some(count) => WqeData::Registered(transmute_ref!(&segments[..count as usize])),
            None => WqeData::Inline(&segments.as_bytes()[..wqe.length as usize]),
        }
    }

    /// Ends the oldest request, and returns its entry if it gets one. A failure does even if it was not signalled.
    #[inline(always)]
    pub fn complete(
        &mut self,
        (qp, qpn): (QpId, Qpn),
        status: Status,
        ahs: &mut AhTable,
    ) -> Option<Cqe> {
        let wqe = self.pop(ahs)?;
        if !wqe.flags.contains(SendFlags::SIGNALED) && status == Status::Success {
            return None;
        }
        let (id, kind, length) = (wqe.id, wqe.work.completion_kind(), wqe.length);
        let completion = Completion { id, status, kind, length, qpn, ..Completion::default() };
        let done = self.posted.wrapping_sub(self.wqes.len() as u32);
        Some(Cqe { completion, frees: Frees::Sends(qp, done), is_solicited: false })
    }

    #[inline(always)]
    fn pop(&mut self, ahs: &mut AhTable) -> Option<SendWqe> {
        let wqe = self.wqes.pop()?;
        if let Target::Datagram { ah, .. } = wqe.target {
            ahs.release(ah);
        }
        Some(wqe)
    }

    /// Drops every request without a completion.
    pub fn discard(&mut self, ahs: &mut AhTable) {
        while self.pop(ahs).is_some() {}
        (self.posted, self.last_signalled, self.reclaimed) = (0, 0, 0);
    }
}

/// Whether a request names the kind of target that its queue pair sends to.
#[inline(always)]
fn is_addressed(kind: QpKind, request: &SendRequest<'_>) -> bool {
    match (kind, request.target) {
        (QpKind::Rc | QpKind::Uc, Target::Connected)
        | (QpKind::Ud, Target::Datagram { .. })
        | (QpKind::XrcSend, Target::Xrc { .. }) => true,
        (QpKind::XrcSend, Target::Connected) => {
            matches!(request.work, Work::Bind(_) | Work::Invalidate(_))
        }
        _ => false,
    }
}
