//! Polling an extended completion queue, one completion and one field at a time.

use softib_core::errno::Errno;
use softib_core::verb::Verb;

use super::cq::{self, Cq};
use super::only_known;
use crate::abi::{Function, ibv_cq_ex};
use crate::runtime::guard::Result;

/// A function that reads the current completion.
macro_rules! reader {
    (|$completion:ident| -> $type:ty $body:block) => {{
        unsafe extern "C" fn read(cq: &Cq) -> $type {
            // SAFETY: C reads only between a successful `ibv_start_poll` and `ibv_end_poll`.
            let $completion = unsafe { &*cq.current.state() };
            $body
        }
        read as Function
    }};
}

pub fn table() -> ibv_cq_ex {
    ibv_cq_ex {
        read_opcode: reader!(|it| -> u32 { it.kind as u32 }),
        read_vendor_err: reader!(|_it| -> u32 { 0 }),
        read_byte_len: reader!(|it| -> u32 { it.length }),
        read_imm_data: reader!(|it| -> u32 { cq::immediate(it) }),
        read_qp_num: reader!(|it| -> u32 { it.qpn.get() }),
        read_src_qp: reader!(|it| -> u32 { it.source_qpn.get() }),
        read_wc_flags: reader!(|it| -> u32 { it.flags.bits().into() }),
        read_slid: reader!(|it| -> u32 { it.slid.0.into() }),
        read_sl: reader!(|it| -> u8 { it.service_level }),
        read_dlid_path_bits: reader!(|it| -> u8 { it.dlid_path_bits }),
        read_completion_ts: reader!(|it| -> u64 { it.timestamp.0 }),
        read_completion_wallclock_ns: read_wallclock as Function,
        ..Default::default()
    }
}

unsafe extern "C" fn read_wallclock(cq: &Cq) -> u64 {
    // SAFETY: as for the other readers.
    let then = unsafe { cq.current.state() }.timestamp;
    cq.process.adapter.clock().since_unix_epoch(then).as_nanos() as u64
}

#[inline]
pub fn start(cq: &Cq, comp_mask: Option<&u32>) -> Result<()> {
    only_known("comp_mask", comp_mask.copied().unwrap_or(0), 0)?;
    cq.adapter_for(Verb::PollCq)?;
    cq.current.enter();
    // SAFETY: we have just entered.
    let found = unsafe { next(cq) };
    if found.is_err() {
        cq.current.leave();
    }
    found
}

/// # Safety
/// The thread is between a successful [`start`] and [`end`].
#[inline]
pub unsafe fn next(cq: &Cq) -> Result<()> {
    // SAFETY: the caller's promise.
    let current = unsafe { cq.current.state() };
    cq.data_path_adapter()?;
    if cq.parts.poll(cq.process, 1, |_, completion| *current = completion) == 0 {
        return Err(Errno::ENOENT.into());
    }
    cq.c.status.set(current.status as u32);
    cq.c.wr_id.set(current.id);
    Ok(())
}

#[inline]
pub fn end(cq: &Cq) -> Result<()> {
    cq.current.leave();
    Ok(())
}
