//! Completion queues.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

use softib_adapter::Adapter;
use softib_core::capability::Capability;
use softib_core::errno::Errno;
use softib_core::verb::Verb;
use softib_transport::{Completion, CompletionFlags, CqId};

use super::channel::Channel;
use super::context::{COMPLETION_VECTORS, Open};
use super::domain::Pd;
use super::event_queue::Unacknowledged;
use super::object::{Heir, Inherit, Object, Owned, State, Users};
use super::resource::Resource;
use super::section::Section;
use super::{only_known, only_supported};
use crate::abi::{ibv_cq_ex, ibv_cq_init_attr_ex, ibv_wc};
use crate::runtime::guard::{Result, require};

const STANDARD: u64 = 0x7f;
const TIMESTAMP: u64 = 1 << 7;
const WALLCLOCK: u64 = 1 << 11;
/// The `ibv_create_cq_wc_flags` that can be read.
const FIELDS: u64 = STANDARD | TIMESTAMP | WALLCLOCK;

/// Every queue is an extended one, which begins as a plain one does.
pub type Cq = Object<ibv_cq_ex, CqState>;

pub struct CqState {
    pub id: CqId,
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
        entries: u32,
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
        let state = Self { id, events, current, ignores_overrun, was_armed, parent_domain };
        Ok((state, context.own(Resource::Cq(id)), entries))
    }

    /// The child's queue starts empty: what the parent's queue pairs complete stays the parent's.
    fn inherit(cq: &Cq, heir: &Heir) -> Result<Self> {
        if let Some(channel) = cq.channel() {
            heir.inherit(channel)?;
        }
        let (entries, domain) = (cq.c.cqe.get() as u32, cq.parent_domain.clone());
        let (state, ..) = Self::new(cq.context, entries, cq.address(), cq.ignores_overrun, domain)?;
        if cq.was_armed.load(Ordering::Relaxed) {
            state.arm(&heir.process.adapter, false)?;
        }
        Ok(state)
    }

    fn arm(&self, adapter: &Adapter, solicited_only: bool) -> Result<()> {
        self.was_armed.store(true, Ordering::Relaxed);
        Ok(adapter.with(|engine, now| engine.arm_cq(now, self.id, solicited_only))?)
    }
}

impl State<ibv_cq_ex> for CqState {
    const INHERIT: Option<Inherit<ibv_cq_ex, Self>> = Some(Self::inherit);
}

impl Cq {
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
        CqState::new(context, cqe, place.address(), ignores_overrun, parent_domain)?;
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
    let granted = cq
        .adapter()?
        .with(|engine, _| engine.resize_cq(cq.id, entries).map(|()| engine.cq_capacity(cq.id)))?;
    cq.c.cqe.set(granted.unwrap_or(entries) as c_int);
    Ok(())
}

pub fn destroy(cq: Owned<Cq>) -> Result<()> {
    let (resource, channel) = (Resource::Cq(cq.id), cq.c.channel);
    cq.destroy(resource, |cq| {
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
    let adapter = cq.adapter_for(Verb::PollCq)?;
    let room = usize::try_from(room).unwrap_or(0);
    require!(room == 0 || !results.is_null(), EINVAL, "wc is null");
    // SAFETY: each index is below `room`.
    let count =
        adapter.poll(cq.id, room, |index, it| unsafe { results.add(index).write(to_c(&it)) });
    Ok(count as c_int)
}

pub fn arm(cq: &Cq, solicited_only: c_int) -> Result<()> {
    let adapter = cq.data_path_adapter()?;
    cq.arm(adapter, solicited_only != 0)
}
