//! Makes queue pairs, and handles to XRC targets.

use softib_core::capability::Capability;
use softib_transport::xrc::Request;
use softib_transport::{QpId, QpInit, QpKind, SendOperations};
use softib_wire::Qpn;

use super::context::Open;
use super::cq::Cq;
use super::domain::Pd;
use super::only_supported;
use super::qp::{Qp, QpState};
use super::qp_attributes::{capabilities_from_c, capabilities_to_c};
use super::resource::Resource;
use super::shard::Shard;
use super::srq::Srq;
use super::xrc::{self, Xrcd};
use crate::abi::{
    ibv_pd, ibv_qp, ibv_qp_ex, ibv_qp_init_attr, ibv_qp_init_attr_ex, ibv_qp_open_attr,
};
use crate::runtime::guard::{Result, refusal, require};

fn kind_of(code: u32) -> Result<QpKind> {
    const RAW_PACKET: u32 = 8;
    const DRIVER: u32 = 0xff;
    require!(!matches!(code, RAW_PACKET | DRIVER), EOPNOTSUPP, "softib has no qp_type {code}");
    QpKind::from_code(code).ok_or_else(|| refusal!(EINVAL, "qp_type cannot be {code}"))
}

/// # Safety
/// The queues in `init` are null or live.
unsafe fn make(
    pd: &Pd,
    init: &mut ibv_qp_init_attr,
    send_ops_flags: Option<u64>,
) -> Result<*const Qp> {
    pd.adapter()?;
    let context = pd.context;
    let kind = kind_of(init.qp_type)?;
    require!(
        kind != QpKind::XrcRecv,
        EINVAL,
        "XRC_RECV needs ibv_create_qp_ex with IBV_QP_INIT_ATTR_XRCD"
    );
    let supported = SendOperations::of(kind);
    only_supported("send_ops_flags", send_ops_flags.unwrap_or(0), supported.bits())?;
    let send_operations = send_ops_flags.map(SendOperations::from_bits_retain);
    for (operations, capability) in [
        (SendOperations::CMP_AND_SWP | SendOperations::FETCH_AND_ADD, Capability::Atomics),
        (SendOperations::ATOMIC_WRITE, Capability::AtomicWrite),
        (SendOperations::FLUSH, Capability::Flush),
        (SendOperations::BIND_MW, Capability::Windows),
    ] {
        if send_operations.is_some_and(|asked| asked.intersects(operations)) {
            context.require(capability)?;
        }
    }
    let receives = kind != QpKind::XrcSend;
    // SAFETY: the caller's promise.
    let (send_cq, recv_cq, srq) = unsafe {
        (
            Cq::from_c("send_cq", init.send_cq)?,
            receives.then(|| Cq::from_c("recv_cq", init.recv_cq)).transpose()?,
            if receives { Srq::optional(init.srq)? } else { None },
        )
    };
    context.require_owner("send_cq", send_cq.context)?;
    send_cq.check_handle()?;
    if let Some(cq) = recv_cq {
        cq.check_handle()?;
        context.require_owner("recv_cq", cq.context)?;
    }
    if let Some(srq) = srq {
        srq.check_handle()?;
        context.require_owner("srq", srq.context)?;
    }

    let shard = match (kind, srq) {
        (QpKind::Rc | QpKind::Uc, None) => {
            let used = [Some(send_cq), recv_cq].into_iter().find_map(|cq| cq?.parts.home());
            used.unwrap_or_else(|| send_cq.preferred_shard())
        }
        // Address handles, groups and shared receive queues are all there.
        _ => Shard::FIRST,
    };
    let adapter = shard.adapter(pd.process);
    let (place, signals_all) = (Qp::reserve(), init.sq_sig_all != 0);
    let request = QpInit {
        kind,
        send_cq: send_cq.id_on(shard)?,
        recv_cq: recv_cq.map(|cq| cq.id_on(shard)).transpose()?,
        srq: srq.map(|srq| srq.id),
        capabilities: capabilities_from_c(&init.cap),
        signal_all: signals_all,
        context: place.address(),
    };
    let qpn = adapter.allocate_qpn()?;
    // The place is filled under the lock, since a device that fails has events even for a new queue pair.
    let created = adapter.with(|engine, _| {
        let operations = send_operations.unwrap_or(supported);
        let (id, granted) = engine.create_qp_for(pd.id, qpn, request, operations)?;
        init.cap = capabilities_to_c(&granted);
        let qp_base = ibv_qp {
            context: pd.context.as_c(),
            qp_context: init.qp_context.into(),
            pd: &pd.c,
            send_cq: init.send_cq,
            recv_cq: init.recv_cq,
            srq: init.srq,
            handle: pd.context.own(Resource::Qp(shard, id, qpn)),
            qp_num: qpn.get(),
            qp_type: init.qp_type,
            ..Default::default()
        };
        let (batch, events, _domain) = (Default::default(), Default::default(), pd.hold());
        let state = QpState {
            id,
            shard,
            adapter,
            kind,
            send_operations,
            batch,
            events,
            signals_all,
            _domain,
        };
        Ok(place.fill(pd.context, ibv_qp_ex { qp_base, ..(context.entry_points.qp)() }, state))
    });
    if created.is_err() {
        adapter.release_qpn(qpn);
    }
    created
}

/// # Safety
/// The queues in `init` are null or live.
pub unsafe fn create(pd: &Pd, init: &mut ibv_qp_init_attr) -> Result<*const Qp> {
    // SAFETY: the caller's promise.
    unsafe { make(pd, init, None) }
}

/// # Safety
/// The objects that `init` selects are null or live.
pub unsafe fn create_ex(context: Open, init: &mut ibv_qp_init_attr_ex) -> Result<*const Qp> {
    const PD: u32 = 1;
    const XRCD: u32 = 1 << 1;
    const CREATE_FLAGS: u32 = 1 << 2;
    const SEND_OPS_FLAGS: u32 = 1 << 6;
    let mask = init.comp_mask;
    only_supported("comp_mask", mask, (PD | XRCD | CREATE_FLAGS | SEND_OPS_FLAGS).into())?;
    only_supported(
        "create_flags",
        if mask & CREATE_FLAGS != 0 { init.create_flags } else { 0 },
        0,
    )?;
    if init.qp_type == QpKind::XrcRecv as u32 && mask & XRCD != 0 {
        // SAFETY: the caller's promise.
        let domain = unsafe { Xrcd::from_c("xrcd", init.xrcd) }?;
        let pd = if mask & PD != 0 { init.pd } else { std::ptr::null() };
        return create_target(context, domain, init.qp_context, pd);
    }
    require!(mask & PD != 0, EINVAL, "comp_mask lacks IBV_QP_INIT_ATTR_PD");
    let send_ops_flags = (mask & SEND_OPS_FLAGS != 0).then_some(init.send_ops_flags);
    // SAFETY: the caller's promise. The extended attributes begin as the plain ones do.
    unsafe {
        let pd = Pd::from_c("pd", init.pd)?;
        context.require_owner("pd", pd.context)?;
        make(pd, &mut *std::ptr::from_mut(init).cast(), send_ops_flags)
    }
}

/// A target uses no protection domain, but librdmacm reads `pd` back from it.
fn create_target(
    context: Open,
    domain: &Xrcd,
    qp_context: usize,
    pd: *const ibv_pd,
) -> Result<*const Qp> {
    target_handle(context, domain, Request::CreateTarget(domain.id), qp_context, pd)
}

/// # Safety
/// The domain in `attributes` is null or live.
pub unsafe fn open_target(context: Open, attributes: &ibv_qp_open_attr) -> Result<*const Qp> {
    const CONTEXT: u32 = 1 << 2;
    const NUMBER_DOMAIN_AND_TYPE: u32 = 0b1011;
    let mask = attributes.comp_mask;
    require!(
        mask & !CONTEXT == NUMBER_DOMAIN_AND_TYPE,
        EINVAL,
        "comp_mask must select qp_num, xrcd and qp_type"
    );
    require!(
        attributes.qp_type == QpKind::XrcRecv as u32,
        EINVAL,
        "only an XRC_RECV queue pair can be opened"
    );
    // SAFETY: the caller's promise.
    let domain = unsafe { Xrcd::from_c("xrcd", attributes.xrcd) }?;
    let qp_context = if mask & CONTEXT != 0 { attributes.qp_context } else { 0 };
    target_handle(
        context,
        domain,
        Request::OpenTarget(domain.id, Qpn::new(attributes.qp_num)),
        qp_context,
        std::ptr::null(),
    )
}

fn target_handle(
    context: Open,
    domain: &Xrcd,
    asking: Request,
    qp_context: usize,
    pd: *const ibv_pd,
) -> Result<*const Qp> {
    context.require_owner("xrcd", domain.context)?;
    let (adapter, place) = (domain.adapter()?, Qp::reserve());
    let ((qpn, status), at) = (xrc::describe(adapter, asking)?, place.address());
    let qp_base = ibv_qp {
        context: context.as_c(),
        qp_context: qp_context.into(),
        pd,
        handle: context.own(Resource::XrcTarget(qpn, at)),
        qp_num: qpn.get(),
        qp_type: QpKind::XrcRecv as u32,
        ..Default::default()
    };
    qp_base.state.set(status.state as u32);
    let c = ibv_qp_ex { qp_base, ..Default::default() };
    let state = QpState {
        // The fabric has the queue pair itself, so the engine refuses all work for this handle.
        id: QpId::default(),
        shard: Shard::FIRST,
        adapter,
        kind: QpKind::XrcRecv,
        send_operations: None,
        batch: Default::default(),
        events: Default::default(),
        signals_all: false,
        _domain: Some(domain.users.clone()),
    };
    let qp = place.fill(context, c, state);
    adapter.with(|engine, _| engine.watch_target(qpn, at));
    Ok(qp)
}
