//! What programs ask of libmlx5 once they have seen NVIDIA's vendor ID.
//!
//! Its other functions, `mlx5dv_is_supported` among them, find that our devices are not theirs, and decline. A yes
//! would make UCX write to the adapter's queues itself. Probes are no failures, so nothing here is reported.

use std::ptr::NonNull;

use softib_core::errno::Errno;
use softib_core::model::{Driver, NVIDIA};

use super::context::{self, EntryPoints, Open};
use super::device::Device;
use super::{fill, port};
use crate::abi::{ibv_context, mlx5dv_context, mlx5dv_context_attr};
use crate::runtime::guard::Result;

fn require_nvidia(context: Open) -> Result<()> {
    let is_nvidia =
        context.describe(|it| it.vendor_id == NVIDIA || it.model.driver == Driver::Mlx5)?;
    Ok(is_nvidia.then_some(()).ok_or(Errno::EOPNOTSUPP)?)
}

pub fn query_device(context: Open, result: &mut mlx5dv_context) -> Result<()> {
    require_nvidia(context)?;
    (result.version, result.flags, result.comp_mask) = (0, 0, 0);
    Ok(())
}

/// All that it could tell is about a port of the adapter's own switch.
///
/// # Safety
/// `result` has room for `size` bytes.
pub unsafe fn query_port(
    context: Open,
    number: u32,
    result: NonNull<u64>,
    size: usize,
) -> Result<()> {
    require_nvidia(context)?;
    port::describe(context, number, |_, _| Ok(()))?;
    // SAFETY: the caller's promise.
    unsafe { fill(result, size, &0) };
    Ok(())
}

/// Its one flag asks for DevX.
pub fn open_device(
    device: &Device,
    attributes: Option<&mlx5dv_context_attr>,
    entry_points: &'static EntryPoints,
) -> Result<*const ibv_context> {
    if attributes.is_some_and(|it| it.flags != 0 || it.comp_mask != 0) {
        return Err(Errno::EOPNOTSUPP.into());
    }
    let context = context::open(device, entry_points)?;
    if let Err(refusal) = require_nvidia(context) {
        context::close(context)?;
        return Err(refusal);
    }
    Ok(context.as_c())
}
