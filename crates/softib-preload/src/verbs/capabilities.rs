//! What an open device reports of itself.

use std::ffi::c_int;
use std::ptr::NonNull;

use softib_core::capability::Capability;
use softib_core::device::{self, LOCAL_CA_ACK_DELAY};
use softib_core::model::Model;

use super::context::Open;
use super::{fill, only_known};
use crate::abi::{ibv_device_attr, ibv_device_attr_ex, ibv_odp_caps, ibv_values_ex};
use crate::runtime::guard::{Result, require};
use crate::runtime::text::c_text;

fn attributes(device: &device::Device) -> ibv_device_attr {
    let (limits, model) = (&device.limits, &device.model);
    let int = |limit: u32| c_int::try_from(limit).unwrap_or(c_int::MAX);
    let int_if = |capability, limit| if model.has(capability) { int(limit) } else { 0 };
    ibv_device_attr {
        fw_ver: c_text(&model.firmware),
        node_guid: device.node_guid.0.to_be(),
        sys_image_guid: device.system_image_guid.0.to_be(),
        max_mr_size: limits.max_mr_size,
        page_size_cap: !(rustix::param::page_size() as u64 - 1),
        vendor_id: device.vendor_id,
        vendor_part_id: device.part_id.into(),
        hw_ver: model.hardware_version,
        max_qp: int(limits.max_qp),
        max_qp_wr: int(limits.max_qp_wr),
        device_cap_flags: model.flags() as u32,
        max_sge: int(limits.max_sge),
        max_sge_rd: int(limits.max_sge),
        max_cq: int(limits.max_cq),
        max_cqe: int(limits.max_cqe),
        max_mr: int(limits.max_mr),
        max_pd: int(limits.max_pd),
        max_qp_rd_atom: limits.max_qp_rd_atom.into(),
        max_res_rd_atom: int(limits.max_qp.saturating_mul(limits.max_qp_rd_atom.into())),
        max_qp_init_rd_atom: limits.max_qp_init_rd_atom.into(),
        // IBV_ATOMIC_NONE, _HCA or _GLOB.
        atomic_cap: u32::from(model.has(Capability::Atomics))
            << u32::from(model.has_global_atomics),
        max_mw: int_if(Capability::Windows, limits.max_mw),
        max_mcast_grp: int(limits.max_mcast_grp),
        max_mcast_qp_attach: int(limits.max_mcast_qp_attach),
        max_total_mcast_qp_attach: int(limits
            .max_mcast_grp
            .saturating_mul(limits.max_mcast_qp_attach)),
        max_ah: int(limits.max_ah),
        max_srq: int_if(Capability::Srq, limits.max_srq),
        max_srq_wr: int_if(Capability::Srq, limits.max_srq_wr),
        max_srq_sge: int_if(Capability::Srq, limits.max_srq_sge),
        max_pkeys: device.ports.iter().map(|port| port.pkeys.len() as u16).max().unwrap_or(0),
        local_ca_ack_delay: LOCAL_CA_ACK_DELAY,
        phys_port_cnt: device.ports.len() as u8,
        ..Default::default()
    }
}

fn extended_attributes(device: &device::Device) -> ibv_device_attr_ex {
    const KILOHERTZ_FOR_NANOSECONDS: u64 = 1_000_000;
    let model = &device.model;
    let only_if = |capability, value: u64| if model.has(capability) { value } else { 0 };
    let [rc, uc, ud, xrc] = paged_operations(model);
    ibv_device_attr_ex {
        orig_attr: attributes(device),
        odp_caps: ibv_odp_caps {
            general_caps: only_if(Capability::Odp, 1) | only_if(Capability::ImplicitOdp, 1 << 1),
            per_transport_caps: [rc, uc, ud],
        },
        xrc_odp_caps: xrc,
        completion_timestamp_mask: only_if(Capability::Timestamps, u64::MAX),
        hca_core_clock: only_if(Capability::Timestamps, KILOHERTZ_FOR_NANOSECONDS),
        device_cap_flags_ex: model.flags(),
        max_dm_size: only_if(Capability::DeviceMemory, device.limits.max_dm_size),
        phys_port_cnt_ex: device.ports.len() as u32,
        ..Default::default()
    }
}

/// The `ibv_odp_transport_cap_bits` of RC, UC, UD and XRC.
fn paged_operations(model: &Model) -> [u32; 4] {
    const SEND_AND_RECEIVE: u32 = 0b11;
    const WRITE: u32 = 1 << 2;
    const READ: u32 = 1 << 3;
    let only_if = |capability, bits: u32| if model.has(capability) { bits } else { 0 };
    let datagram = SEND_AND_RECEIVE | only_if(Capability::Srq, 1 << 5);
    let reliable = datagram
        | WRITE
        | READ
        | only_if(Capability::Atomics, 1 << 4)
        | only_if(Capability::Flush, 1 << 6)
        | only_if(Capability::AtomicWrite, 1 << 7);
    let ours = [
        reliable,
        only_if(Capability::Uc, datagram | WRITE),
        datagram,
        only_if(Capability::Xrc, reliable),
    ];
    std::array::from_fn(|at| only_if(Capability::Odp, ours[at] & model.paged_operations[at]))
}

pub fn query(context: Open, result: &mut ibv_device_attr) -> Result<()> {
    *result = context.describe(attributes)?;
    Ok(())
}

/// # Safety
/// `result` has room for `size` bytes.
pub unsafe fn query_ex(
    context: Open,
    comp_mask: Option<&u32>,
    result: NonNull<ibv_device_attr_ex>,
    size: usize,
) -> Result<()> {
    only_known("comp_mask", comp_mask.copied().unwrap_or(0), 0)?;
    require!(size >= size_of::<ibv_device_attr>(), EINVAL, "attr holds only {size} bytes");
    let attributes = context.describe(extended_attributes)?;
    // SAFETY: the caller's promise.
    unsafe { fill(result, size, &attributes) };
    Ok(())
}

/// Reads the clock of completion timestamps. As on hardware, `tv_nsec` holds all the ticks.
pub fn query_clock(context: Open, values: &mut ibv_values_ex) -> Result<()> {
    const IBV_VALUES_MASK_RAW_CLOCK: u64 = 1;
    only_known("comp_mask", values.comp_mask, IBV_VALUES_MASK_RAW_CLOCK)?;
    if values.comp_mask != 0 {
        context.require(Capability::Timestamps)?;
        let adapter = &context.process()?.adapter;
        let now = adapter.with(|engine, _| engine.timestamp(adapter.clock().now()));
        values.raw_clock = libc::timespec { tv_sec: 0, tv_nsec: now.0.cast_signed() };
    }
    Ok(())
}
