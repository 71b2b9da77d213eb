//! What each kind of request does to memory and to the receive queue, once the responder has found it in sequence.

use serde::{Deserialize, Serialize};
use softib_wire::packet::{Message, Reth};

use super::context::QpContext;
use super::receiver::Receiver;
use super::replies::Answer;
use crate::attributes::Access;
use crate::completion::{Completion, CompletionFlags, CompletionKind};
use crate::event::Violation;
use crate::io::{AccessFault, Atomic, MemoryAccess, Span};
use crate::resources::Resources;
use crate::run::Packets;
use crate::work::Sge;

/// `ibv_placement_type`.
const PLACEMENTS: [(u8, Access); 2] = [(1, Access::FLUSH_GLOBAL), (2, Access::FLUSH_PERSISTENT)];
/// The `ibv_selectivity_level` that flushes a whole region, whatever the range.
const WHOLE_REGION: u8 = 1;

/// A message of which only the first packets have come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Partial {
    Send { received: u32 },
    Write { rest: Reth, total: u32 },
}

/// The receiving half of a queue pair, as a responder works on it.
pub(crate) struct Receiving<'a> {
    pub context: &'a QpContext,
    pub receiver: &'a mut Receiver,
    pub resources: &'a mut Resources,
}

impl Receiving<'_> {
    #[inline]
    pub fn require(&self, needs: Access) -> Result<(), Violation> {
        let enabled = self.context.attributes.access.unwrap_or_default();
        if enabled.contains(needs) { Ok(()) } else { Err(Violation::NotEnabled { needs, enabled }) }
    }

    /// Hands `access` the memory that a request names. An empty range names none, and needs no key.
    #[inline(always)]
    fn access(
        &self,
        needs: Access,
        Reth { address, rkey, length }: Reth,
        access: impl FnOnce(Span) -> Result<(), AccessFault>,
    ) -> Result<(), Violation> {
        if length == 0 {
            return Ok(());
        }
        let (accessor, range) =
            (self.context.remote_accessor(needs), Sge { address, length, key: rkey.0 });
        self.resources.keys.access(accessor, range, access).map_err(Violation::Denied)
    }

    /// The checks on the range that a WRITE, READ, atomic or flush begins with.
    #[inline(always)]
    pub fn check(&self, needs: Access, reth: Reth) -> Result<(), Violation> {
        self.require(needs)?;
        let limit = self.context.max_message;
        if reth.length > limit {
            return Err(Violation::TooLong { length: reth.length, limit });
        }
        self.access(needs, reth, |_| Ok(()))
    }

    #[inline(always)]
    pub fn acquire(&mut self) -> Result<(), Violation> {
        if self.receiver.acquire(self.context, self.resources) {
            Ok(())
        } else {
            Err(Violation::NoReceive)
        }
    }

    #[inline(always)]
    fn complete(&mut self, request: &Packets<'_>, kind: CompletionKind, length: u32) {
        let (flags, immediate) = match (request.headers.immediate, request.headers.invalidate) {
            (Some(immediate), _) => (CompletionFlags::IMMEDIATE, immediate),
            (_, Some(key)) => (CompletionFlags::INVALIDATED, key.0),
            _ => (CompletionFlags::empty(), 0),
        };
        let route = &self.context.path.route;
        let mut completion = Completion { kind, length, flags, immediate, ..Completion::default() };
        // The specification defines these for datagrams only, but adapters fill them in.
        if !self.resources.is_strict {
            completion.source_qpn = self.context.peer();
            (completion.slid, completion.service_level) = (route.dlid, route.service_level);
        }
        self.receiver.complete(
            self.context,
            self.resources,
            completion,
            request.headers.bth.solicited,
        );
    }
}

#[inline(always)]
pub(crate) fn execute_send(
    receiving: &mut Receiving<'_>,
    request: &Packets<'_>,
    received: u32,
    memory: &mut (impl MemoryAccess + ?Sized),
) -> Result<Option<Partial>, Violation> {
    receiving.acquire()?;
    let (skip, bytes) = (request.skip, (received, request.length));
    receiving.receiver.fill(
        &receiving.resources.keys,
        bytes,
        #[inline(always)]
        |done, to| memory.place(skip + done, to),
    )?;
    let received = received + request.length;
    if !request.operation.position().ends() {
        return Ok(Some(Partial::Send { received }));
    }
    if let Some(key) = request.headers.invalidate {
        let QpContext { pd, qpn, .. } = *receiving.context;
        receiving.resources.invalidate_window((pd, qpn), key).map_err(Violation::Invalidate)?;
    }
    receiving.complete(request, CompletionKind::Receive, received);
    Ok(None)
}

#[inline(always)]
pub(crate) fn execute_write(
    receiving: &mut Receiving<'_>,
    request: &Packets<'_>,
    (rest, total): (Reth, u32),
    memory: &mut (impl MemoryAccess + ?Sized),
) -> Result<Option<Partial>, Violation> {
    let (length, ends) = (request.length, request.operation.position().ends());
    if length > rest.length || ends != (length == rest.length) {
        let sent = u64::from(total - rest.length) + u64::from(length);
        return Err(Violation::WriteLength { announced: total, sent });
    }
    let uses_receive = ends && request.headers.immediate.is_some();
    if uses_receive {
        receiving.acquire()?;
    }
    receiving.access(Access::REMOTE_WRITE, Reth { length, ..rest }, |to| {
        memory.place(request.skip, to)
    })?;
    if uses_receive {
        receiving.complete(request, CompletionKind::ReceiveWrite, total);
    }
    let rest = Reth {
        address: rest.address.wrapping_add(length.into()),
        length: rest.length - length,
        ..rest
    };
    Ok((!ends).then_some(Partial::Write { rest, total }))
}

/// Carries out a READ, an atomic or a flush.
pub(crate) fn execute_for_answer(
    receiving: &Receiving<'_>,
    request: &Packets<'_>,
    memory: &mut dyn MemoryAccess,
) -> Result<Answer, Violation> {
    let (message, headers) = (request.operation.message(), request.headers);
    match (message, request.length, headers.reth, headers.atomic, headers.feth) {
        (Message::ReadRequest, 0, Some(reth), ..) => {
            receiving.check(Access::REMOTE_READ, reth).map(|()| Answer::Read(reth))
        }
        (Message::CompareSwap | Message::FetchAdd, 0, _, Some(eth), _) => {
            let operation = match message {
                Message::FetchAdd => Atomic::FetchAdd(eth.swap_or_add),
                _ => Atomic::CompareSwap { compare: eth.compare, swap: eth.swap_or_add },
            };
            let (word, mut found) = (Reth { address: eth.address, rkey: eth.rkey, length: 8 }, 0);
            access_word(receiving, Access::REMOTE_ATOMIC, word, |at| {
                found = memory.atomic(at, operation)?;
                Ok(())
            })?;
            Ok(Answer::Atomic(found))
        }
        (Message::AtomicWrite, 8, Some(word @ Reth { length: 8, .. }), ..) => {
            access_word(receiving, Access::REMOTE_WRITE, word, |at| match memory.word() {
                Some(bytes) => {
                    memory.atomic(at, Atomic::Store(u64::from_ne_bytes(bytes))).map(drop)
                }
                None => memory.place(request.skip, at),
            })?;
            Ok(Answer::Empty)
        }
        // Every earlier write has been placed by now, so a flush has only its rights to check.
        (Message::Flush, 0, Some(reth), _, Some(feth)) if (1..=3).contains(&feth.placement) => {
            let wanted = PLACEMENTS.into_iter().filter(|(bit, _)| feth.placement & bit != 0);
            let needs = wanted.map(|(_, access)| access).collect();
            let reth = match receiving.resources.keys.get(reth.rkey) {
                _ if feth.selectivity != WHOLE_REGION => reth,
                entry => {
                    Reth { address: entry.map_or(0, |entry| entry.grant.iova), length: 1, ..reth }
                }
            };
            receiving.require(needs)?;
            receiving.access(needs, reth, |_| Ok(())).map(|()| Answer::Empty)
        }
        _ => Err(Violation::Malformed),
    }
}

fn access_word(
    receiving: &Receiving<'_>,
    needs: Access,
    word: Reth,
    access: impl FnOnce(Span) -> Result<(), AccessFault>,
) -> Result<(), Violation> {
    receiving.require(needs)?;
    if !word.address.is_multiple_of(8) {
        return Err(Violation::Misaligned { address: word.address });
    }
    receiving.access(needs, word, access)
}
