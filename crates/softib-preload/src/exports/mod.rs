//! The one list of verbs: every public name of libibverbs, and what its header calls through tables.
//!
//! A public function that we did not export would run the stock code on our objects, and crash.
//! docs/verbs.md is generated from this list, doc comments included.

mod declare;
pub mod newer;
#[cfg(test)]
mod tests;

use std::ffi::{c_char, c_int};
use std::ptr::NonNull;

use declare::{Export, exports};
use softib_core::errno::Errno;
use softib_devfile::uverbs::*;
use softib_transport::Sge;

use crate::abi::*;
use crate::runtime::guard::{
    Code, Count, MinusOne, Nothing, Number, Pointer, Rereg, Result, refusal,
};
use crate::verbs::address::{Ah, GrhBytes};
use crate::verbs::buffer::Buffer;
use crate::verbs::channel::Channel;
use crate::verbs::context::{EntryPoints, Open};
use crate::verbs::cq::Cq;
use crate::verbs::device::Device;
use crate::verbs::device_memory::Dm;
use crate::verbs::domain::{Pd, Td};
use crate::verbs::object::Owned;
use crate::verbs::qp::Qp;
use crate::verbs::region::Mr;
use crate::verbs::srq::Srq;
use crate::verbs::window::Mw;
use crate::verbs::*;

fn unsupported<T>() -> Result<T> {
    Err(refusal!(EOPNOTSUPP, "softib does not support this verb"))
}

/// UCX and NCCL ask whether dma-buf works by registering descriptor -1. Their answer is no failure.
fn register_dmabuf(_: *const Pd, _: u64, _: usize, _: u64, fd: c_int) -> Result<*const ()> {
    if fd < 0 { Err(Errno::EOPNOTSUPP.into()) } else { unsupported() }
}

pub fn is_exported(name: &[u8]) -> bool {
    EXPORTS.iter().any(|export| export.is_symbol && export.name.as_bytes() == name)
}

fn open_device(device: &Device) -> Result<*const ibv_context> {
    context::open(device, &ENTRY_POINTS).map(Open::as_c)
}

fn open_mlx5_device(
    device: &Device,
    attr: Option<&mlx5dv_context_attr>,
) -> Result<*const ibv_context> {
    mlx5::open_device(device, attr, &ENTRY_POINTS)
}

// Each entry is `symbol` (exported) or `inline` (reached through a table). `declare.rs` explains the rest.
exports! {
    "Devices" {
        symbol control ibv_get_device_list(count: Option<&mut c_int>) -> Pointer<*const Device> = device::list;
        symbol plain ibv_free_device_list(list: *mut *const Device) -> () = unsafe(device::free_list);
        symbol plain ibv_get_device_name(device: Option<&Device>) -> *const c_char = device::name;
        symbol plain ibv_get_device_guid(device: Option<&Device>) -> u64 = device::guid;
        symbol plain ibv_get_device_index(device: Option<&Device>) -> c_int = device::index;
        symbol control[OpenDevice] ibv_open_device(device: &Device) -> Pointer<ibv_context> = open_device;
        /// Destroys what the context still owns.
        symbol control ibv_close_device(context: Open) -> MinusOne = context::close;
        symbol control[QueryDevice] ibv_query_device(context: Open, attr: &mut ibv_device_attr) -> Code = capabilities::query;
        inline control[QueryDevice] ibv_query_device_ex(context: Open, input: Option<&u32>, attr: NonNull<ibv_device_attr_ex>, size: usize) -> Code = unsafe(capabilities::query_ex);
        /// The clock counts nanoseconds.
        inline control ibv_query_rt_values_ex(context: Open, values: &mut ibv_values_ex) -> Code = capabilities::query_clock;
        symbol waiting ibv_get_async_event(context: Open, event: &mut ibv_async_event) -> MinusOne = events::get_async;
        symbol control ibv_ack_async_event(event: &ibv_async_event) -> Nothing = unsafe(events::acknowledge_async);
    }
    "Ports" {
        symbol control[QueryPort] ibv_query_port(context: Open, port: u8, attr: NonNull<ibv_port_attr>) -> Code = unsafe(port::query);
        inline control[QueryPort] ___ibv_query_port(context: Open, port: u8, attr: NonNull<ibv_port_attr>, size: usize) -> Code = unsafe(port::query_sized);
        symbol control ibv_query_port_speed(context: Open, port: u32, speed: &mut u64) -> Code = port::query_speed;
        symbol control[QueryGid] ibv_query_gid(context: Open, port: u8, index: c_int, gid: &mut [u8; 16]) -> MinusOne = port::query_gid;
        symbol control[QueryGid] _ibv_query_gid_ex(context: Open, port: u32, index: u32, entry: NonNull<ibv_gid_entry>, flags: u32, size: usize) -> Code = unsafe(port::query_gid_ex);
        symbol control _ibv_query_gid_table(context: Open, entries: NonNull<ibv_gid_entry>, room: usize, flags: u32, size: usize) -> Count = unsafe(port::query_gid_table);
        symbol control ibv_query_gid_type(context: Open, port: u8, index: u32, kind: &mut u32) -> MinusOne = port::query_gid_type;
        symbol control[QueryPkey] ibv_query_pkey(context: Open, port: u8, index: c_int, pkey: &mut u16) -> MinusOne = port::query_pkey;
        symbol control ibv_get_pkey_index(context: Open, port: u8, pkey: u16) -> Number = port::pkey_index;
    }
    "Domains" {
        symbol control[AllocPd] ibv_alloc_pd(context: Open) -> Pointer<Pd> = domain::alloc;
        symbol control[DeallocPd] ibv_dealloc_pd(pd: Owned<Pd>) -> Code = domain::dealloc;
        /// Custom allocators are never called, since there are no DMA buffers to allocate.
        inline control ibv_alloc_parent_domain(context: Open, attr: &ibv_parent_domain_init_attr) -> Pointer<Pd> = unsafe(domain::alloc_parent);
        /// Objects in a thread domain keep their locks.
        inline control ibv_alloc_td(context: Open, init_attr: &u32) -> Pointer<Td> = domain::alloc_thread;
        inline control ibv_dealloc_td(td: Owned<Td>) -> Code = domain::dealloc_thread;
    }
    "Memory" {
        /// Zero-based and on-demand regions, explicit and implicit, included.
        symbol control[RegMr] ibv_reg_mr(pd: &Pd, address: usize, length: usize, access: u32) -> Pointer<Mr> = region::register;
        symbol control[RegMr] ibv_reg_mr_iova(pd: &Pd, address: usize, length: usize, iova: u64, access: u32) -> Pointer<Mr> = region::register_at;
        symbol control[RegMr] ibv_reg_mr_iova2(pd: &Pd, address: usize, length: usize, iova: u64, access: u32) -> Pointer<Mr> = region::register_at;
        /// Without dma-buf and DMA handles.
        symbol control[RegMr] ibv_reg_mr_ex(pd: &Pd, attr: &ibv_mr_init_attr) -> Pointer<Mr> = region::register_ex;
        /// The keys stay the same.
        symbol control[ReregMr] ibv_rereg_mr(mr: &Mr, flags: u32, pd: *const Pd, address: usize, length: usize, access: u32) -> Rereg = unsafe(region::reregister);
        symbol control[DeregMr] ibv_dereg_mr(mr: Owned<Mr>) -> Code = region::deregister;
        /// Checks keys, ranges and rights. Pages come in when they are first copied.
        inline control[AdviseMr] ibv_advise_mr(pd: &Pd, advice: u32, flags: u32, list: *const Sge, count: u32) -> Code = unsafe(region::advise);
        symbol control ibv_alloc_buf(pd: &Pd, size: usize, buf: &mut *const Buffer) -> Pointer<u8> = buffer::alloc;
        symbol control ibv_reg_buf_mr(pd: &Pd, buf: &Buffer, address: usize, length: usize, access: u32) -> Pointer<Mr> = buffer::register;
        symbol control ibv_free_buf(buf: Owned<Buffer>) -> Nothing = buffer::free;
        /// Types 1 and 2B.
        inline control[AllocMw] ibv_alloc_mw(pd: &Pd, kind: u32) -> Pointer<Mw> = window::alloc;
        inline control ibv_bind_mw(qp: &Qp, mw: &Mw, mw_bind: &ibv_mw_bind) -> Code = unsafe(window::bind);
        inline control[DeallocMw] ibv_dealloc_mw(mw: Owned<Mw>) -> Code = window::dealloc;

        inline control[AllocDm] ibv_alloc_dm(context: Open, attr: &ibv_alloc_dm_attr) -> Pointer<Dm> = device_memory::alloc;
        /// Offset and length are multiples of 4.
        inline control ibv_memcpy_to_dm(dm: &Dm, offset: u64, host_addr: NonNull<u8>, length: usize) -> Code = unsafe(device_memory::copy_to);
        /// Offset and length are multiples of 4.
        inline control ibv_memcpy_from_dm(host_addr: NonNull<u8>, dm: &Dm, offset: u64, length: usize) -> Code = unsafe(device_memory::copy_from);
        inline control ibv_reg_dm_mr(pd: &Pd, dm: &Dm, offset: u64, length: usize, access: u32) -> Pointer<Mr> = device_memory::register;
        inline control ibv_free_dm(dm: Owned<Dm>) -> Code = device_memory::free;
    }
    "Completion queues" {
        symbol control[CreateCompChannel] ibv_create_comp_channel(context: Open) -> Pointer<Channel> = channel::create;
        symbol control ibv_destroy_comp_channel(channel: Owned<Channel>) -> Code = channel::destroy;
        /// Holds exactly the entries asked for, unless a profile rounds them.
        symbol control[CreateCq] ibv_create_cq(context: Open, entries: u32, cq_context: usize, channel: *const Channel, vector: u32) -> Pointer<Cq> = unsafe(cq::create);
        /// The standard fields and both kinds of timestamp.
        inline control[CreateCq] ibv_create_cq_ex(context: Open, cq_attr: &ibv_cq_init_attr_ex) -> Pointer<Cq> = unsafe(cq::create_ex);
        symbol control[ResizeCq] ibv_resize_cq(cq: &Cq, entries: u32) -> Code = cq::resize;
        symbol control[DestroyCq] ibv_destroy_cq(cq: Owned<Cq>) -> Code = cq::destroy;
        inline fast[PollCq] ibv_poll_cq(cq: &Cq, room: c_int, wc: *mut ibv_wc) -> Number = unsafe(cq::poll);
        inline fast[PollCq] ibv_start_poll(cq: &Cq, attr: Option<&u32>) -> Code = cq_ex::start;
        inline fast[PollCq] ibv_next_poll(cq: &Cq) -> Code = unsafe(cq_ex::next);
        inline fast ibv_end_poll(cq: &Cq) -> Nothing = cq_ex::end;
        inline control[ReqNotifyCq] ibv_req_notify_cq(cq: &Cq, solicited_only: c_int) -> Code = cq::arm;
        symbol waiting ibv_get_cq_event(channel: &Channel, cq: &mut *const Cq, cq_context: &mut usize) -> MinusOne = events::get_completion;
        symbol fast ibv_ack_cq_events(cq: &Cq, count: u32) -> Nothing = events::acknowledge_completions;
    }
    "Queue pairs" {
        /// RC, UC and UD.
        symbol control[CreateQp] ibv_create_qp(pd: &Pd, init_attr: &mut ibv_qp_init_attr) -> Pointer<Qp> = unsafe(qp_create::create);
        /// XRC too. No creation flags, TSO or receive hashing.
        inline control[CreateQp] ibv_create_qp_ex(context: Open, init_attr: &mut ibv_qp_init_attr_ex) -> Pointer<Qp> = unsafe(qp_create::create_ex);
        /// No rate limit.
        symbol control[ModifyQp] ibv_modify_qp(qp: &Qp, attr: &ibv_qp_attr, mask: u32) -> Code = qp::modify;
        symbol control[QueryQp] ibv_query_qp(qp: &Qp, attr: &mut ibv_qp_attr, mask: u32, init_attr: &mut ibv_qp_init_attr) -> Code = qp::query;
        symbol control[DestroyQp] ibv_destroy_qp(qp: Owned<Qp>) -> Code = qp::destroy;
        inline fast[PostSend] ibv_post_send(qp: &Qp, wr: *const ibv_send_wr, bad: Option<&mut *const ibv_send_wr>) -> Code = unsafe(post::send);
        inline fast[PostRecv] ibv_post_recv(qp: &Qp, wr: *const ibv_recv_wr, bad: Option<&mut *const ibv_recv_wr>) -> Code = unsafe(post::receive);
        symbol plain ibv_qp_to_qp_ex(qp: Option<&Qp>) -> *const Qp = qp::to_extended;
        /// With every `ibv_wr_*` builder but TSO: atomic write and flush included.
        inline fast ibv_wr_start(qp: &Qp) -> Nothing = builders::start;
        inline fast[PostSend] ibv_wr_complete(qp: &Qp) -> Code = unsafe(builders::complete);
        inline fast ibv_wr_abort(qp: &Qp) -> Nothing = unsafe(builders::abort);
        /// Returns 0: only a message's last byte is sure to land last.
        symbol plain ibv_query_qp_data_in_order() -> c_int = qp::data_in_order;
        /// The device has no options to negotiate, so they are always 0.
        symbol control ibv_query_ece(qp: &Qp, ece: &mut ibv_ece) -> Code = qp::query_ece;
        symbol control ibv_set_ece(qp: &Qp, ece: &mut ibv_ece) -> Code = qp::set_ece;
        symbol control[AttachMcast] ibv_attach_mcast(qp: &Qp, gid: &[u8; 16], lid: u16) -> Code = qp::attach_multicast;
        symbol control[DetachMcast] ibv_detach_mcast(qp: &Qp, gid: &[u8; 16], lid: u16) -> Code = qp::detach_multicast;
    }
    "Shared receive queues" {
        symbol control[CreateSrq] ibv_create_srq(pd: &Pd, init_attr: &mut ibv_srq_init_attr) -> Pointer<Srq> = srq::create;
        /// No tag matching.
        inline control[CreateSrq] ibv_create_srq_ex(context: Open, init_attr: &mut ibv_srq_init_attr_ex) -> Pointer<Srq> = unsafe(srq::create_ex);
        symbol control[ModifySrq] ibv_modify_srq(srq: &Srq, attr: &ibv_srq_attr, mask: u32) -> Code = srq::modify;
        symbol control[QuerySrq] ibv_query_srq(srq: &Srq, attr: &mut ibv_srq_attr) -> Code = srq::query;
        symbol control[DestroySrq] ibv_destroy_srq(srq: Owned<Srq>) -> Code = srq::destroy;
        inline fast[PostSrqRecv] ibv_post_srq_recv(srq: &Srq, wr: *const ibv_recv_wr, bad: Option<&mut *const ibv_recv_wr>) -> Code = unsafe(post::receive_shared);
    }
    "XRC" {
        /// Processes on one node share a domain by opening the same file.
        inline control[OpenXrcd] ibv_open_xrcd(context: Open, init_attr: &ibv_xrcd_init_attr) -> Pointer<xrc::Xrcd> = xrc::open_domain;
        inline control ibv_close_xrcd(xrcd: Owned<xrc::Xrcd>) -> Code = xrc::close_domain;
        /// The queue pair lives until its last handle, in any process, is destroyed.
        inline control ibv_open_qp(context: Open, attr: &ibv_qp_open_attr) -> Pointer<Qp> = unsafe(qp_create::open_target);
        inline control ibv_get_srq_num(srq: &Srq, srq_num: &mut u32) -> Code = srq::number;
    }
    "Address handles" {
        symbol control[CreateAh] ibv_create_ah(pd: &Pd, attr: &ibv_ah_attr) -> Pointer<Ah> = address::create;
        symbol control ibv_init_ah_from_wc(context: Open, port: u8, wc: &ibv_wc, grh: Option<&GrhBytes>, attr: &mut ibv_ah_attr) -> MinusOne = address::init_from_completion;
        symbol control ibv_create_ah_from_wc(pd: &Pd, wc: &ibv_wc, grh: Option<&GrhBytes>, port: u8) -> Pointer<Ah> = address::create_from_completion;
        symbol control[DestroyAh] ibv_destroy_ah(ah: Owned<Ah>) -> Code = address::destroy;
    }
    "Helpers" {
        symbol plain ibv_fork_init() -> c_int = device::needs_nothing_for_fork;
        /// Returns `IBV_FORK_UNNEEDED`.
        symbol plain ibv_is_fork_initialized() -> c_int = device::fork_status;
        symbol plain ibv_dontfork_range() -> c_int = device::needs_nothing_for_fork;
        symbol plain ibv_dofork_range() -> c_int = device::needs_nothing_for_fork;
        symbol plain ibv_get_sysfs_path() -> *const c_char = device::sysfs_path;
        symbol control ibv_read_sysfs_file(directory: NonNull<c_char>, file: NonNull<c_char>, buffer: NonNull<u8>, size: usize) -> Number = unsafe(device::read_sysfs_file);
        symbol plain ibv_wc_status_str(code: c_int) -> *const c_char = names::completion_status;
        symbol plain ibv_event_type_str(code: c_int) -> *const c_char = names::event_type;
        symbol plain ibv_port_state_str(code: c_int) -> *const c_char = names::port_state;
        symbol plain ibv_node_type_str(code: c_int) -> *const c_char = names::node_type;
        symbol plain ibv_wr_opcode_str(code: c_int) -> *const c_char = names::opcode;
        symbol plain ibv_rate_to_mult(rate: c_int) -> c_int = rate::to_multiple;
        symbol plain mult_to_ibv_rate(multiple: c_int) -> c_int = rate::from_multiple;
        symbol plain ibv_rate_to_mbps(rate: c_int) -> c_int = rate::to_mbps;
        symbol plain mbps_to_ibv_rate(mbps: c_int) -> c_int = rate::from_mbps;
        symbol fast ibv_copy_ah_attr_from_kern(to: &mut ibv_ah_attr, from: &ib_uverbs_ah_attr) -> Nothing = from_kernel::address;
        symbol fast ibv_copy_qp_attr_from_kern(to: &mut ibv_qp_attr, from: &ib_uverbs_qp_attr) -> Nothing = from_kernel::qp_attributes;
        symbol fast ibv_copy_path_rec_from_kern(to: &mut ibv_sa_path_rec, from: &ib_user_path_rec) -> Nothing = from_kernel::path;
        symbol fast ibv_copy_path_rec_to_kern(to: &mut ib_user_path_rec, from: &ibv_sa_path_rec) -> Nothing = from_kernel::path_back;
    }
    "libmlx5, on a device with NVIDIA's vendor ID" {
        /// Reports none of the optional capabilities.
        symbol control mlx5dv_query_device(context: Open, attrs_out: &mut mlx5dv_context) -> Code = mlx5::query_device;
        symbol control _mlx5dv_query_port(context: Open, port: u32, info: NonNull<u64>, size: usize) -> Code = unsafe(mlx5::query_port);
        /// Declines DevX.
        symbol control mlx5dv_open_device(device: &Device, attr: Option<&mlx5dv_context_attr>) -> Pointer<ibv_context> = open_mlx5_device;
    }
    "Not supported: importing objects" {
        symbol control ibv_import_device() -> Pointer<()> = unsupported;
        symbol control ibv_import_pd() -> Pointer<()> = unsupported;
        symbol control ibv_import_mr() -> Pointer<()> = unsupported;
        symbol control ibv_import_dm() -> Pointer<()> = unsupported;
        symbol control ibv_unimport_pd() -> Nothing = unsupported;
        symbol control ibv_unimport_mr() -> Nothing = unsupported;
        symbol control ibv_unimport_dm() -> Nothing = unsupported;
    }
    "Not supported: dma-buf and DMA handles" {
        symbol control ibv_reg_dmabuf_mr(pd: *const Pd, offset: u64, length: usize, iova: u64, fd: c_int) -> Pointer<()> = register_dmabuf;
        symbol control ibv_dm_export_dmabuf_fd() -> MinusOne = unsupported;
        symbol control ibv_export_buf_dmabuf_fd() -> MinusOne = unsupported;
        symbol control ibv_alloc_dmah() -> Pointer<()> = unsupported;
        symbol control ibv_dealloc_dmah() -> Code = unsupported;
    }
    "Not supported: completion counters" {
        symbol control _ibv_query_comp_cntr_caps() -> Code = unsupported;
        symbol control ibv_create_comp_cntr() -> Pointer<()> = unsupported;
        symbol control ibv_destroy_comp_cntr() -> Code = unsupported;
        symbol control ibv_qp_attach_comp_cntr() -> Code = unsupported;
        symbol control ibv_set_comp_cntr() -> Code = unsupported;
        symbol control ibv_set_err_comp_cntr() -> Code = unsupported;
        symbol control ibv_inc_comp_cntr() -> Code = unsupported;
        symbol control ibv_inc_err_comp_cntr() -> Code = unsupported;
        symbol control ibv_read_comp_cntr() -> Code = unsupported;
        symbol control ibv_read_err_comp_cntr() -> Code = unsupported;
    }
    "Not supported: services for drivers" {
        symbol control ibv_register_driver() -> Nothing = unsupported;
        symbol control ibv_resolve_eth_l2_from_gid() -> MinusOne = unsupported;
    }
}

static ENTRY_POINTS: EntryPoints = EntryPoints {
    context: context_tables,
    cq: || ibv_cq_ex {
        start_poll: ibv_start_poll as Function,
        next_poll: ibv_next_poll as Function,
        end_poll: ibv_end_poll as Function,
        ..cq_ex::table()
    },
    qp: || ibv_qp_ex {
        wr_start: ibv_wr_start as Function,
        wr_complete: ibv_wr_complete as Function,
        wr_abort: ibv_wr_abort as Function,
        ..builders::table()
    },
    dm: || ibv_dm {
        memcpy_to_dm: ibv_memcpy_to_dm as Function,
        memcpy_from_dm: ibv_memcpy_from_dm as Function,
        ..Default::default()
    },
    deliver: events::deliver,
};

/// A context's tables. The header answers `EOPNOTSUPP` for an entry that is left null.
fn context_tables() -> verbs_context {
    let ops = ibv_context_ops {
        _compat_query_device: ibv_query_device as Function,
        _compat_query_port: ibv_query_port as Function,
        alloc_mw: ibv_alloc_mw as Function,
        bind_mw: ibv_bind_mw as Function,
        dealloc_mw: ibv_dealloc_mw as Function,
        poll_cq: ibv_poll_cq as Function,
        req_notify_cq: ibv_req_notify_cq as Function,
        post_srq_recv: ibv_post_srq_recv as Function,
        post_send: ibv_post_send as Function,
        post_recv: ibv_post_recv as Function,
        ..Default::default()
    };
    verbs_context {
        query_port: ___ibv_query_port as Function,
        advise_mr: ibv_advise_mr as Function,
        reg_dm_mr: ibv_reg_dm_mr as Function,
        alloc_dm: ibv_alloc_dm as Function,
        free_dm: ibv_free_dm as Function,
        alloc_parent_domain: ibv_alloc_parent_domain as Function,
        alloc_td: ibv_alloc_td as Function,
        dealloc_td: ibv_dealloc_td as Function,
        query_rt_values: ibv_query_rt_values_ex as Function,
        create_cq_ex: ibv_create_cq_ex as Function,
        query_device_ex: ibv_query_device_ex as Function,
        create_qp_ex: ibv_create_qp_ex as Function,
        create_srq_ex: ibv_create_srq_ex as Function,
        open_xrcd: ibv_open_xrcd as Function,
        close_xrcd: ibv_close_xrcd as Function,
        open_qp: ibv_open_qp as Function,
        get_srq_num: ibv_get_srq_num as Function,
        context: ibv_context { ops, ..Default::default() },
        ..Default::default()
    }
}
