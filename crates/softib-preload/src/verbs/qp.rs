//! Queue pairs, once they are made.

use std::ffi::c_int;

use rustix::thread::CapabilitySet;
use softib_adapter::Adapter;
use softib_core::device::LinkLayer;
use softib_fabric::fabric::Request;
use softib_transport::{QpAttributes, QpId, QpKind, SendOperations};
use softib_wire::{Gid, Lid, Qpn};

use super::batch::Batch;
use super::event_queue::Unacknowledged;
use super::object::{Object, Owned, State, Users};
use super::resource::Resource;
use super::section::Section;
use super::shard::Shard;
use super::{address, only_known, qp_attributes, xrc};
use crate::abi::{ibv_ece, ibv_qp_attr, ibv_qp_ex, ibv_qp_init_attr};
use crate::runtime::guard::{Result, require};

/// Every queue pair has room to be an extended one, which begins with a plain one.
pub type Qp = Object<ibv_qp_ex, QpState>;

pub struct QpState {
    pub id: QpId,
    pub(super) shard: Shard,
    pub(super) adapter: &'static Adapter,
    pub kind: QpKind,
    /// What `ibv_wr_*` may post, if the queue pair was made for that.
    pub send_operations: Option<SendOperations>,
    pub batch: Section<Batch>,
    pub events: Unacknowledged,
    pub(super) signals_all: bool,
    /// A parent domain or an XRC domain.
    pub(super) _domain: Option<Users>,
}

impl State<ibv_qp_ex> for QpState {
    #[inline(always)]
    fn shard(&self) -> Option<&'static Adapter> {
        Some(self.adapter)
    }
}

impl Qp {
    fn number(&self) -> Qpn {
        Qpn::new(self.c.qp_base.qp_num)
    }
}

pub fn to_extended(qp: Option<&Qp>) -> *const Qp {
    qp.filter(|qp| qp.send_operations.is_some()).map_or(std::ptr::null(), std::ptr::from_ref)
}

/// What Linux does with the attributes before the adapter sees them.
fn pass_through_kernel(qp: &Qp, adapter: &Adapter, attributes: &mut QpAttributes) -> Result<()> {
    const PRIVILEGED: u32 = 1 << 31;
    if let Some(qkey) = attributes.qkey.filter(|qkey| qkey.0 & PRIVILEGED != 0) {
        let held = rustix::thread::capabilities(None).map_err(std::io::Error::from)?.effective;
        let may_set = held.contains(CapabilitySet::NET_RAW);
        require!(may_set, EPERM, "qkey {qkey} has its top bit set, which needs CAP_NET_RAW");
    }
    if let Some(alternate) = &attributes.alternate {
        let is_roce = qp.context.describe(|device| {
            let port = device.port(alternate.address.port);
            port.is_some_and(|port| port.link_layer == LinkLayer::Roce)
        })?;
        require!(!is_roce, EINVAL, "Linux allows no alternate path on RoCE");
    }
    if let Some(vector) = &mut attributes.address {
        address::route(adapter, qp.context.device, vector)?;
    }
    Ok(())
}

pub fn modify(qp: &Qp, attributes: &ibv_qp_attr, mask: u32) -> Result<()> {
    let mut attributes = qp_attributes::from_c(attributes, mask)?;
    let adapter = qp.adapter()?;
    pass_through_kernel(qp, adapter, &mut attributes)?;
    if qp.kind == QpKind::XrcRecv {
        xrc::modify_target(adapter, qp.number(), &attributes)?;
    } else {
        let summary = adapter.with(|engine, now| {
            engine.modify_qp(now, qp.id, &attributes).map(|()| engine.summary(qp.id))
        })?;
        adapter.tell(Request::QueuePair(qp.number(), summary));
    }
    if let Some(state) = attributes.state {
        qp.c.qp_base.state.set(state as u32);
    }
    Ok(())
}

/// The mask is only a hint, so everything is filled in.
pub fn query(
    qp: &Qp,
    attributes: &mut ibv_qp_attr,
    _mask: u32,
    init: &mut ibv_qp_init_attr,
) -> Result<()> {
    let status = match qp.kind {
        QpKind::XrcRecv => xrc::query_target(qp.adapter()?, qp.number())?,
        _ => qp.adapter()?.with(|engine, _| engine.query_qp(qp.id))?,
    };
    let c = &qp.c.qp_base;
    *attributes = qp_attributes::to_c(&status);
    *init = ibv_qp_init_attr {
        qp_context: c.qp_context.get(),
        send_cq: c.send_cq,
        recv_cq: c.recv_cq,
        srq: c.srq,
        cap: attributes.cap,
        qp_type: c.qp_type,
        sq_sig_all: qp.signals_all.into(),
    };
    c.state.set(attributes.qp_state);
    Ok(())
}

pub fn destroy(qp: Owned<Qp>) -> Result<()> {
    let resource = match qp.kind {
        QpKind::XrcRecv => Resource::XrcTarget(qp.number(), qp.address()),
        _ => Resource::Qp(qp.shard, qp.id, qp.number()),
    };
    qp.destroy(resource, |qp| qp.context.wait_for_acks(&qp.events, resource))
}

/// A message's last byte lands last, but the rest is copied in any order, so we promise nothing.
pub fn data_in_order() -> c_int {
    0
}

pub fn attach_multicast(qp: &Qp, group: &[u8; 16], lid: u16) -> Result<()> {
    let (adapter, device) = (qp.adapter()?, qp.context.device);
    let (group, lid) = (Gid(*group), Lid(lid));
    if adapter.with(|engine, _| engine.attach_multicast(qp.id, group, lid))?
        && let Err(errno) = adapter.request(Request::AttachMulticast { device, group })
    {
        adapter.with(|engine, _| engine.detach_multicast(qp.id, group, lid))?;
        return Err(errno.into());
    }
    qp.context.own(Resource::Membership { qp: qp.id, device, group, lid });
    Ok(())
}

pub fn detach_multicast(qp: &Qp, group: &[u8; 16], lid: u16) -> Result<()> {
    qp.context.allow_destroying()?;
    qp.check_handle()?;
    qp.data_path_adapter()?;
    let device = qp.context.device;
    Resource::Membership { qp: qp.id, device, group: Gid(*group), lid: Lid(lid) }
        .destroy(qp.process)
}

/// Enhanced connection establishment negotiates a vendor's options. Ours are the empty set.
pub fn query_ece(qp: &Qp, ece: &mut ibv_ece) -> Result<()> {
    qp.adapter()?;
    let vendor_id = qp.context.describe(|device| device.vendor_id)?;
    *ece = ibv_ece { vendor_id, options: 0, comp_mask: 0 };
    Ok(())
}

/// Leaves in `ece` the options that were accepted.
pub fn set_ece(qp: &Qp, ece: &mut ibv_ece) -> Result<()> {
    qp.adapter()?;
    only_known("comp_mask", ece.comp_mask, 0)?;
    ece.options = 0;
    Ok(())
}
