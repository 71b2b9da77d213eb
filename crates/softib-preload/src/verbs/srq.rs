//! Shared receive queues.

use softib_proto::transport::{SrqId, SrqInit};

use super::context::Open;
use super::domain::Pd;
use super::events::Unacknowledged;
use super::object::Users;
use super::resource::Resource;
use super::{Object, Owned, only_known};
use crate::abi::{ibv_srq, ibv_srq_attr, ibv_srq_init_attr, ibv_srq_init_attr_ex};
use crate::guard::{Result, require};

pub type Srq = Object<ibv_srq, SrqState>;

pub struct SrqState {
    pub id: SrqId,
    pub events: Unacknowledged,
    _parent_domain: Option<Users>,
}

fn make(pd: &Pd, srq_context: usize, attributes: &mut ibv_srq_attr) -> Result<*const Srq> {
    let place = Srq::reserve();
    let ibv_srq_attr { max_wr, max_sge, .. } = *attributes;
    let init = SrqInit { max_wr, max_sge, xrc: None, context: place.address() };
    let (id, granted) = pd.adapter()?.with(|engine, _| {
        engine.create_srq(pd.id, init).and_then(|id| Ok((id, engine.query_srq(id)?)))
    })?;
    (attributes.max_wr, attributes.max_sge) = (granted.max_wr, granted.max_sge);
    let c = ibv_srq {
        context: pd.c.context,
        srq_context: srq_context.into(),
        pd: &pd.c,
        handle: pd.process.own(pd.c.context, Resource::Srq(id)),
        ..Default::default()
    };
    let state = SrqState { id, events: Default::default(), _parent_domain: pd.hold() };
    Ok(place.fill(pd.process, c, state))
}

pub fn create(pd: &Pd, init: &mut ibv_srq_init_attr) -> Result<*const Srq> {
    make(pd, init.srq_context, &mut init.attr)
}

/// # Safety
/// The objects that `init` selects are null or live.
pub unsafe fn create_ex(context: Open, init: &mut ibv_srq_init_attr_ex) -> Result<*const Srq> {
    const TYPE: u32 = 1;
    const PD: u32 = 1 << 1;
    const BASIC: u32 = 0;
    only_known("comp_mask", init.comp_mask, 0x1f)?;
    require!(init.comp_mask & PD != 0, EINVAL, "comp_mask lacks IBV_SRQ_INIT_ATTR_PD");
    // SAFETY: the caller's promise.
    let pd = unsafe { Pd::from_c("pd", init.pd) }?;
    context.require_owner("pd", pd.c.context)?;
    let kind = if init.comp_mask & TYPE != 0 { init.srq_type } else { BASIC };
    require!(kind == BASIC, EOPNOTSUPP, "softib has no shared receive queues of type {kind}");
    make(pd, init.srq_context, &mut init.attr)
}

pub fn modify(srq: &Srq, attributes: &ibv_srq_attr, mask: u32) -> Result<()> {
    const MAX_WR: u32 = 1;
    const LIMIT: u32 = 1 << 1;
    only_known("srq_attr_mask", mask, (MAX_WR | LIMIT).into())?;
    let max_wr = (mask & MAX_WR != 0).then_some(attributes.max_wr);
    let limit = (mask & LIMIT != 0).then_some(attributes.srq_limit);
    Ok(srq.adapter()?.with(|engine, _| engine.modify_srq(srq.id, max_wr, limit))?)
}

pub fn query(srq: &Srq, result: &mut ibv_srq_attr) -> Result<()> {
    let found = srq.adapter()?.with(|engine, _| engine.query_srq(srq.id))?;
    *result = ibv_srq_attr { max_wr: found.max_wr, max_sge: found.max_sge, srq_limit: found.limit };
    Ok(())
}

pub fn destroy(srq: Owned<Srq>) -> Result<()> {
    let resource = Resource::Srq(srq.id);
    srq.destroy(resource, |srq| srq.events.settle(srq.c.context, resource))
}
