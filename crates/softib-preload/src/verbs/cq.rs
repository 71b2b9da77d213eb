//! Completion queues.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

use softib_core::capability::Capability;
use softib_core::errno::Errno;
use softib_core::verb::Verb;
use softib_transport::{Completion, CompletionFlags, CqId};

use super::channel::Channel;
use super::context::{COMPLETION_VECTORS, Open};
use super::cq_parts::CqParts;
use super::domain::Pd;
use super::event_queue::Unacknowledged;
use super::object::{Heir, Inherit, Object, Owned, State, Users};
use super::resource::Resource;
use super::section::Section;
use super::shard::Shard;
use super::{only_known, only_supported};
use crate::abi::{ibv_cq_ex, ibv_cq_init_attr_ex, ibv_wc};
use crate::runtime::guard::{Result, require};
use crate::runtime::process::Process;

const STANDARD: u64 = 0x7f;
const TIMESTAMP: u64 = 1 << 7;
const WALLCLOCK: u64 = 1 << 11;
/// The `ibv_create_cq_wc_flags` that can be read.
const FIELDS: u64 = STANDARD | TIMESTAMP | WALLCLOCK;

/// Every queue is an extended one, which begins as a plain one does.
pub type Cq = Object<ibv_cq_ex, CqState>;

pub struct CqState {
    pub parts: CqParts,
    vector: u32,
    pub events: Unacknowledged,
    /// The completion that the `ibv_wc_read_*` calls read.
    pub current: Section<Completion>,
    ignores_overrun: bool,
    was_armed: AtomicBool,
    parent_domain: Option<Users>,
}

impl CqState {
    /// Makes the queue that will be at `address`, and returns its state, its handle and its size.
    fn new(
        context: Open,
        (entries, vector): (u32, u32),
        address: u64,
        ignores_overrun: bool,
        parent_domain: Option<Users>,
    ) -> Result<(Self, u32, u32)> {
        let (id, entries) = context.process()?.adapter.with(|engine, _| {
            let id = engine.create_cq(context.device, entries, address)?;
            if ignores_overrun {
                engine.ignore_overrun(id);
            }
            Ok::<_, Errno>((id, engine.cq_capacity(id).unwrap_or(entries)))
        })?;
        let (events, current, was_armed) = Default::default();
        let parts = CqParts::new(id);
        let state =
            Self { parts, vector, events, current, ignores_overrun, was_armed, parent_domain };
        Ok((state, context.own(Resource::Cq(id)), entries))
    }

    /// The child's queue starts empty: what the parent's queue pairs complete stays the parent's.
    fn inherit(cq: &Cq, heir: &Heir) -> Result<Self> {
        if let Some(channel) = cq.channel() {
            heir.inherit(channel)?;
        }
        let (entries, domain) = (cq.c.cqe.get() as u32, cq.parent_domain.clone());
        let (state, ..) =
            Self::new(cq.context, (entries, cq.vector), cq.address(), cq.ignores_overrun, domain)?;
        if cq.was_armed.load(Ordering::Relaxed) {
            state.arm(heir.process, false)?;
        }
        Ok(state)
    }

    fn arm(&self, process: &Process, solicited_only: bool) -> Result<()> {
        self.was_armed.store(true, Ordering::Relaxed);
        Ok(self.parts.arm(process, solicited_only)?)
    }
}

impl State<ibv_cq_ex> for CqState {
    const INHERIT: Option<Inherit<ibv_cq_ex, Self>> = Some(Self::inherit);
}

impl Cq {
    /// Where its first queue pair goes, if that is free to go anywhere.
    pub fn preferred_shard(&self) -> Shard {
        Shard::for_thread(self.process, self.vector, self.context.entry_points.deliver)
    }

    /// What a new user on `shard` knows this queue by.
    pub fn id_on(&self, shard: Shard) -> Result<CqId> {
        let own = |part| _ = self.context.own(Resource::CqPart(shard, part));
        Ok(self.parts.for_user(self.process, shard, own)?)
    }

    pub fn channel(&self) -> Option<&Channel> {
        // SAFETY: a channel cannot be destroyed while a queue uses it.
        unsafe { self.c.channel.cast::<Channel>().as_ref() }
    }
}

/// # Safety
/// `channel` is null or live.
pub unsafe fn create(
    context: Open,
    entries: u32,
    cq_context: usize,
    channel: *const Channel,
    comp_vector: u32,
) -> Result<*const Cq> {
    let channel = channel.cast();
    let attributes = ibv_cq_init_attr_ex {
        cqe: entries,
        cq_context,
        channel,
        comp_vector,
        ..Default::default()
    };
    // SAFETY: the caller's promise.
    unsafe { create_ex(context, &attributes) }
}

/// # Safety
/// The objects that `attributes` selects are null or live.
pub unsafe fn create_ex(context: Open, attributes: &ibv_cq_init_attr_ex) -> Result<*const Cq> {
    const MASK_FLAGS: u32 = 1;
    const MASK_PD: u32 = 1 << 1;
    const SINGLE_THREADED: u32 = 1;
    const IGNORE_OVERRUN: u32 = 1 << 1;
    let &ibv_cq_init_attr_ex { cqe, comp_vector, comp_mask, .. } = attributes;
    only_known("comp_mask", comp_mask, (MASK_FLAGS | MASK_PD).into())?;
    let flags = if comp_mask & MASK_FLAGS != 0 { attributes.flags } else { 0 };
    only_supported("flags", flags, (SINGLE_THREADED | IGNORE_OVERRUN).into())?;
    only_supported("wc_flags", attributes.wc_flags, FIELDS)?;
    if attributes.wc_flags & (TIMESTAMP | WALLCLOCK) != 0 {
        context.require(Capability::Timestamps)?;
    }
    require!(
        comp_vector < COMPLETION_VECTORS,
        EINVAL,
        "comp_vector is {comp_vector}, and num_comp_vectors {COMPLETION_VECTORS}"
    );
    let mut parent_domain = None;
    if comp_mask & MASK_PD != 0 {
        // SAFETY: the caller's promise.
        parent_domain = unsafe { Pd::from_c("parent_domain", attributes.parent_domain) }?.hold();
        require!(parent_domain.is_some(), EINVAL, "parent_domain is a plain protection domain");
    }
    // SAFETY: the caller's promise.
    let channel = unsafe { Channel::optional(attributes.channel) }?;
    if let Some(channel) = channel {
        context.require_owner("channel", channel.context)?;
    }

    let place = Cq::reserve();
    let ignores_overrun = flags & IGNORE_OVERRUN != 0;
    let (state, handle, cqe) =
        CqState::new(context, (cqe, comp_vector), place.address(), ignores_overrun, parent_domain)?;
    if let Some(channel) = channel {
        channel.c.refcnt.fetch_add(1, Ordering::Relaxed);
    }
    let c = ibv_cq_ex {
        context: context.as_c(),
        channel: attributes.channel,
        cq_context: attributes.cq_context.into(),
        handle,
        cqe: (cqe as c_int).into(),
        ..(context.entry_points.cq)()
    };
    Ok(place.fill(context, c, state))
}

pub fn resize(cq: &Cq, entries: u32) -> Result<()> {
    cq.adapter()?;
    for (shard, part) in cq.parts.further() {
        shard.adapter(cq.process).with(|engine, _| engine.resize_cq(part, entries))?;
    }
    let granted = cq.adapter()?.with(|engine, _| {
        engine.resize_cq(cq.parts.first, entries).map(|()| engine.cq_capacity(cq.parts.first))
    })?;
    cq.c.cqe.set(granted.unwrap_or(entries) as c_int);
    Ok(())
}

pub fn destroy(cq: Owned<Cq>) -> Result<()> {
    let (resource, channel) = (Resource::Cq(cq.parts.first), cq.c.channel);
    let is_in_use = |&(shard, part): &(Shard, CqId)| {
        !cq.process.is_stale()
            && shard.adapter(cq.process).with(|engine, _| engine.is_cq_in_use(part))
    };
    // A refusal must leave every part, so one that will refuse goes first.
    if let Some((shard, part)) = cq.parts.further().find(is_in_use) {
        cq.check_handle()?;
        Resource::CqPart(shard, part).destroy(cq.process)?;
    }
    cq.destroy(resource, |cq| {
        for (shard, part) in cq.parts.further() {
            let _ = Resource::CqPart(shard, part).destroy(cq.process);
        }
        if let Some(channel) = cq.channel() {
            channel.queue.withdraw(&cq.events);
        }
        cq.context.wait_for_acks(&cq.events, resource);
    })?;
    // SAFETY: the queue still counts as a user of its channel.
    if let Some(channel) = unsafe { channel.as_ref() } {
        channel.refcnt.fetch_sub(1, Ordering::Relaxed);
    }
    Ok(())
}

/// The `imm_data` field, which holds an immediate in wire order or a key in host order.
#[inline]
pub fn immediate(completion: &Completion) -> u32 {
    if completion.flags.contains(CompletionFlags::INVALIDATED) {
        completion.immediate
    } else {
        completion.immediate.to_be()
    }
}

#[inline]
fn to_c(completion: &Completion) -> ibv_wc {
    ibv_wc {
        wr_id: completion.id,
        status: completion.status as u32,
        opcode: completion.kind as u32,
        vendor_err: 0,
        byte_len: completion.length,
        imm_data: immediate(completion),
        qp_num: completion.qpn.get(),
        src_qp: completion.source_qpn.get(),
        wc_flags: completion.flags.bits().into(),
        pkey_index: completion.pkey_index,
        slid: completion.slid.0,
        sl: completion.service_level,
        dlid_path_bits: completion.dlid_path_bits,
    }
}

/// # Safety
/// `results` has room for `room` completions.
#[inline]
pub unsafe fn poll(cq: &Cq, room: c_int, results: *mut ibv_wc) -> Result<c_int> {
    cq.adapter_for(Verb::PollCq)?;
    let room = usize::try_from(room).unwrap_or(0);
    require!(room == 0 || !results.is_null(), EINVAL, "wc is null");
    // SAFETY: each index is below `room`.
    let count =
        cq.parts.poll(cq.process, room, |index, it| unsafe { results.add(index).write(to_c(&it)) });
    Ok(count as c_int)
}

pub fn arm(cq: &Cq, solicited_only: c_int) -> Result<()> {
    cq.data_path_adapter()?;
    cq.arm(cq.process, solicited_only != 0)
}
