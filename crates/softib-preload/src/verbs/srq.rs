//! Shared receive queues.

use softib_transport::{SrqId, SrqInit, XrcSrq};
use softib_wire::Qpn;

use super::context::Open;
use super::cq::Cq;
use super::domain::Pd;
use super::event_queue::Unacknowledged;
use super::object::{Object, Owned, State, Users};
use super::only_known;
use super::resource::Resource;
use super::shard::Shard;
use super::xrc::Xrcd;
use crate::abi::{ibv_srq, ibv_srq_attr, ibv_srq_init_attr, ibv_srq_init_attr_ex};
use crate::runtime::guard::{Result, refusal, require};

pub type Srq = Object<ibv_srq, SrqState>;

pub struct SrqState {
    pub id: SrqId,
    pub events: Unacknowledged,
    xrc_number: Option<Qpn>,
    _parent_domain: Option<Users>,
    _xrc_domain: Option<Users>,
}

impl State<ibv_srq> for SrqState {}

fn make(
    pd: &Pd,
    srq_context: usize,
    attributes: &mut ibv_srq_attr,
    xrc: Option<(&Xrcd, XrcSrq)>,
) -> Result<*const Srq> {
    let (place, xrc_number) = (Srq::reserve(), xrc.map(|(_, xrc)| xrc.number));
    let ibv_srq_attr { max_wr, max_sge, .. } = *attributes;
    let init = SrqInit { max_wr, max_sge, xrc: xrc.map(|(_, xrc)| xrc), context: place.address() };
    let (id, granted) = pd.adapter()?.with(|engine, _| {
        engine.create_srq(pd.id, init).and_then(|id| Ok((id, engine.query_srq(id)?)))
    })?;
    (attributes.max_wr, attributes.max_sge) = (granted.max_wr, granted.max_sge);
    let c = ibv_srq {
        context: pd.context.as_c(),
        srq_context: srq_context.into(),
        pd: &pd.c,
        handle: pd.context.own(Resource::Srq(id, xrc_number)),
        ..Default::default()
    };
    let state = SrqState {
        id,
        events: Default::default(),
        xrc_number,
        _parent_domain: pd.hold(),
        _xrc_domain: xrc.map(|(domain, _)| domain.users.clone()),
    };
    Ok(place.fill(pd.context, c, state))
}

pub fn create(pd: &Pd, init: &mut ibv_srq_init_attr) -> Result<*const Srq> {
    make(pd, init.srq_context, &mut init.attr, None)
}

/// # Safety
/// The objects that `init` selects are null or live.
pub unsafe fn create_ex(context: Open, init: &mut ibv_srq_init_attr_ex) -> Result<*const Srq> {
    const TYPE: u32 = 1;
    const PD: u32 = 1 << 1;
    const XRCD_AND_CQ: u32 = 0b11 << 2;
    const BASIC: u32 = 0;
    const XRC: u32 = 1;
    only_known("comp_mask", init.comp_mask, 0x1f)?;
    require!(init.comp_mask & PD != 0, EINVAL, "comp_mask lacks IBV_SRQ_INIT_ATTR_PD");
    // SAFETY: the caller's promise.
    let pd = unsafe { Pd::from_c("pd", init.pd) }?;
    context.require_owner("pd", pd.context)?;
    let kind = if init.comp_mask & TYPE != 0 { init.srq_type } else { BASIC };
    if kind == BASIC {
        return make(pd, init.srq_context, &mut init.attr, None);
    }
    require!(kind == XRC, EOPNOTSUPP, "softib has no shared receive queues of type {kind}");
    require!(
        init.comp_mask & XRCD_AND_CQ == XRCD_AND_CQ,
        EINVAL,
        "comp_mask must select xrcd and cq"
    );
    // SAFETY: the caller's promise.
    let (domain, cq) = unsafe { (Xrcd::from_c("xrcd", init.xrcd)?, Cq::from_c("cq", init.cq)?) };
    context.require_owner("xrcd", domain.context)?;
    context.require_owner("cq", cq.context)?;
    cq.check_handle()?;
    let adapter = pd.adapter()?;
    let cq = cq.id_on(Shard::FIRST)?;
    let xrc = XrcSrq { domain: domain.id, number: adapter.allocate_qpn()?, cq };
    make(pd, init.srq_context, &mut init.attr, Some((domain, xrc)))
        .inspect_err(|_| adapter.release_qpn(xrc.number))
}

pub fn number(srq: &Srq, result: &mut u32) -> Result<()> {
    let number =
        srq.xrc_number.ok_or_else(|| refusal!(EOPNOTSUPP, "only an XRC queue has a number"))?;
    *result = number.get();
    Ok(())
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
    let resource = Resource::Srq(srq.id, srq.xrc_number);
    srq.destroy(resource, |srq| srq.context.wait_for_acks(&srq.events, resource))
}
