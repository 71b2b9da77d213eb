//! Open devices and what they report.

use std::ffi::c_int;
use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering};

use softib_proto::device::{self, DeviceId, LOCAL_CA_ACK_DELAY};
use softib_proto::errno::Errno;

use super::device::Device;
use super::events::Queue;
use super::{fill, lock, only_known, resource};
use crate::abi::*;
use crate::exports;
use crate::guard::{Argument, Result, refusal, require};
use crate::process::{self, Process};

pub const COMPLETION_VECTORS: u32 = 16;

/// An open device. Unlike the objects made from it, it keeps working in a forked child.
#[repr(C)]
pub struct Context {
    verbs: verbs_context,
    pub device: DeviceId,
    /// A leaked box. A forked child leaves the parent's alone, since its lock may be held.
    binding: AtomicPtr<Binding>,
}

struct Binding {
    process: &'static Process,
    events: Queue,
}

/// The addresses of a process's contexts, to which the events of ports go.
#[derive(Default)]
pub struct Contexts(Mutex<Vec<usize>>);

impl Contexts {
    pub fn for_each(&self, mut visit: impl FnMut(&Context)) {
        for &address in lock(&self.0).iter() {
            // SAFETY: a context leaves the list before it is freed.
            visit(unsafe { &*std::ptr::with_exposed_provenance(address) });
        }
    }
}

/// A context as C passes it: a pointer to the `ibv_context` in its middle.
#[derive(Clone, Copy)]
pub struct Open(NonNull<Context>);

impl Argument for Open {
    type Raw = *const ibv_context;

    unsafe fn from_raw(raw: *const ibv_context) -> Option<Self> {
        let inner = NonNull::new(raw.cast_mut())?;
        // SAFETY: every `ibv_context` that we hand out lies at this place in a `Context`.
        Some(Self(unsafe { inner.byte_sub(offset_of!(verbs_context, context)) }.cast()))
    }
}

impl std::ops::Deref for Open {
    type Target = Context;

    fn deref(&self) -> &Context {
        // SAFETY: C uses a context, and the objects made from it, only while it is open.
        unsafe { self.0.as_ref() }
    }
}

impl Open {
    /// The context that one of our objects names.
    pub fn of(field: *const ibv_context) -> Self {
        // SAFETY: we set that field to a context of ours.
        unsafe { Self::from_raw(field) }.expect("an object has a context")
    }

    pub fn as_c(self) -> *const ibv_context {
        self.0.as_ptr().wrapping_byte_add(offset_of!(verbs_context, context)).cast()
    }

    /// This process's adapter, to which an inherited context moves now.
    pub fn process(self) -> Result<&'static Process> {
        let process = process::current()?;
        let is_bound = || self.binding().is_some_and(|it| std::ptr::eq(it.process, process));
        if !is_bound() {
            let mut contexts = lock(&process.contexts.0);
            if !is_bound() {
                let events = Queue::new()?;
                self.verbs.context.async_fd.set(events.fd());
                let binding = Box::into_raw(Box::new(Binding { process, events }));
                self.binding.store(binding, Ordering::Release);
                contexts.push(self.0.as_ptr().expose_provenance());
            }
        }
        Ok(process)
    }

    /// Reads the device's current description.
    pub fn describe<T>(self, read: impl FnOnce(&device::Device) -> T) -> Result<T> {
        let found = self.process()?.adapter.with(|engine, _| engine.device(self.device).map(read));
        Ok(found.ok_or(Errno::ENODEV)?)
    }

    /// Refuses an object of another context, as the kernel would not find its handle.
    pub fn require_owner(self, field: &str, owner: *const ibv_context) -> Result<()> {
        require!(owner == self.as_c(), EINVAL, "{field} belongs to another ibv_context");
        Ok(())
    }
}

impl Context {
    fn binding(&self) -> Option<&Binding> {
        // SAFETY: a binding is freed only with its context.
        unsafe { self.binding.load(Ordering::Acquire).as_ref() }
    }

    pub fn events(&self) -> &Queue {
        &self.binding().expect("an open context is bound").events
    }
}

pub fn open(device: &Device) -> Result<*const ibv_context> {
    let node = process::current()?.adapter.node();
    let found = node.devices.iter().find(|it| it.name == device.name);
    let found = found.ok_or_else(|| refusal!(ENODEV, "the node has no {}", device.name))?;
    let mut verbs = exports::tables();
    verbs.sz = size_of::<verbs_context>();
    verbs.context.device = &device.c;
    verbs.context.num_comp_vectors = COMPLETION_VECTORS as c_int;
    verbs.context.abi_compat = usize::MAX;
    let context = Context { verbs, device: found.id, binding: AtomicPtr::default() };
    let context = Open(NonNull::from(Box::leak(Box::new(context))));
    // SAFETY: C has not seen the context, and nothing else refers to this field.
    unsafe {
        context.process().inspect_err(|_| drop(Box::from_raw(context.0.as_ptr())))?;
        // There is no command file, but programs expect a descriptor that they can `dup`.
        (*context.0.as_ptr()).verbs.context.cmd_fd = context.events().fd();
    }
    Ok(context.as_c())
}

pub fn close(context: Open) -> Result<()> {
    if let Some(Binding { process, .. }) = context.binding()
        && !process.is_inherited()
    {
        resource::release_all(process, context.as_c());
        lock(&process.contexts.0).retain(|&address| address != context.0.addr().get());
    }
    // SAFETY: both came from boxes, C has given them up, and no event can reach them any more.
    unsafe {
        let context = Box::from_raw(context.0.as_ptr());
        drop(Box::from_raw(context.binding.into_inner()));
    }
    Ok(())
}

/// `ibv_device_cap_flags`.
mod capability {
    const BAD_PKEY_CNTR: u32 = 1 << 1;
    const BAD_QKEY_CNTR: u32 = 1 << 2;
    const AUTO_PATH_MIG: u32 = 1 << 4;
    const UD_AV_PORT_ENFORCE: u32 = 1 << 6;
    const CURR_QP_STATE_MOD: u32 = 1 << 7;
    const PORT_ACTIVE_EVENT: u32 = 1 << 10;
    const SYS_IMAGE_GUID: u32 = 1 << 11;
    const RC_RNR_NAK_GEN: u32 = 1 << 12;
    const SRQ_RESIZE: u32 = 1 << 13;
    const MEM_WINDOW: u32 = 1 << 17;
    const XRC: u32 = 1 << 20;
    const MEM_MGT_EXTENSIONS: u32 = 1 << 21;
    const MEM_WINDOW_TYPE_2B: u32 = 1 << 24;

    pub const OURS: u32 = BAD_PKEY_CNTR
        | BAD_QKEY_CNTR
        | AUTO_PATH_MIG
        | UD_AV_PORT_ENFORCE
        | CURR_QP_STATE_MOD
        | PORT_ACTIVE_EVENT
        | SYS_IMAGE_GUID
        | RC_RNR_NAK_GEN
        | SRQ_RESIZE
        | XRC
        | MEM_WINDOW
        | MEM_MGT_EXTENSIONS
        | MEM_WINDOW_TYPE_2B;
}

fn attributes(device: &device::Device) -> ibv_device_attr {
    const IBV_ATOMIC_GLOB: u32 = 2;
    let limits = &device.limits;
    let int = |limit: u32| c_int::try_from(limit).unwrap_or(c_int::MAX);
    ibv_device_attr {
        fw_ver: c_text(softib_host::sysfs::FIRMWARE_VERSION),
        node_guid: device.node_guid.0.to_be(),
        sys_image_guid: device.system_image_guid.0.to_be(),
        max_mr_size: limits.max_mr_size,
        page_size_cap: !(rustix::param::page_size() as u64 - 1),
        vendor_id: device.vendor_id,
        vendor_part_id: device.part_id.into(),
        max_qp: int(limits.max_qp),
        max_qp_wr: int(limits.max_qp_wr),
        device_cap_flags: capability::OURS,
        max_sge: int(limits.max_sge),
        max_sge_rd: int(limits.max_sge),
        max_cq: int(limits.max_cq),
        max_cqe: int(limits.max_cqe),
        max_mr: int(limits.max_mr),
        max_pd: int(limits.max_pd),
        max_qp_rd_atom: limits.max_qp_rd_atom.into(),
        max_res_rd_atom: int(limits.max_qp.saturating_mul(limits.max_qp_rd_atom.into())),
        max_qp_init_rd_atom: limits.max_qp_init_rd_atom.into(),
        atomic_cap: IBV_ATOMIC_GLOB,
        max_mw: int(limits.max_mw),
        max_mcast_grp: int(limits.max_mcast_grp),
        max_mcast_qp_attach: int(limits.max_mcast_qp_attach),
        max_total_mcast_qp_attach: int(limits
            .max_mcast_grp
            .saturating_mul(limits.max_mcast_qp_attach)),
        max_ah: int(limits.max_ah),
        max_srq: int(limits.max_srq),
        max_srq_wr: int(limits.max_srq_wr),
        max_srq_sge: int(limits.max_srq_sge),
        max_pkeys: device.ports.iter().map(|port| port.pkeys.len() as u16).max().unwrap_or(0),
        local_ca_ack_delay: LOCAL_CA_ACK_DELAY,
        phys_port_cnt: device.ports.len() as u8,
        ..Default::default()
    }
}

fn extended_attributes(device: &device::Device) -> ibv_device_attr_ex {
    const ODP_EXPLICIT_AND_IMPLICIT: u64 = 0b11;
    const SEND_AND_RECEIVE: u32 = 1 | 1 << 1 | 1 << 5;
    const WRITE: u32 = 1 << 2;
    const EVERY_OPERATION: u32 = 0xff;
    // The kernel's numbering, which programs get unchanged.
    const FLUSH_GLOBAL: u64 = 1 << 38;
    const ATOMIC_WRITE: u64 = 1 << 40;
    const KILOHERTZ_FOR_NANOSECONDS: u64 = 1_000_000;
    ibv_device_attr_ex {
        orig_attr: attributes(device),
        odp_caps: ibv_odp_caps {
            general_caps: ODP_EXPLICIT_AND_IMPLICIT,
            per_transport_caps: [EVERY_OPERATION, SEND_AND_RECEIVE | WRITE, SEND_AND_RECEIVE],
        },
        xrc_odp_caps: EVERY_OPERATION,
        completion_timestamp_mask: u64::MAX,
        hca_core_clock: KILOHERTZ_FOR_NANOSECONDS,
        device_cap_flags_ex: u64::from(capability::OURS) | FLUSH_GLOBAL | ATOMIC_WRITE,
        max_dm_size: device.limits.max_dm_size,
        phys_port_cnt_ex: device.ports.len() as u32,
        ..Default::default()
    }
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
        let now = context.process()?.adapter.with(|_, now| now);
        values.raw_clock = libc::timespec { tv_sec: 0, tv_nsec: now.0.cast_signed() };
    }
    Ok(())
}
