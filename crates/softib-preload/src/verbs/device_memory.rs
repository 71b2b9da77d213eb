//! Memory on the device, which a program reaches only by copying and by work requests.

use std::ptr::NonNull;

use softib_core::capability::Capability;
use softib_os::Allocation;
use softib_transport::Access;

use super::context::Open;
use super::domain::Pd;
use super::object::{Object, Owned, State, Users};
use super::only_known;
use super::region::{self, Mr, Placement};
use super::resource::Resource;
use crate::abi::{ibv_alloc_dm_attr, ibv_dm};
use crate::runtime::guard::{Result, refusal, require};

/// Adapters copy to and from their memory in words of this size.
const WORD: u64 = 4;

pub type Dm = Object<ibv_dm, DmState>;

pub struct DmState {
    memory: Allocation,
    resource: Resource,
    users: Users,
}

impl State<ibv_dm> for DmState {}

impl DmState {
    fn require_inside(&self, offset: u64, length: usize) -> Result<()> {
        let size = self.memory.len() as u64;
        let is_inside = offset.checked_add(length as u64).is_some_and(|end| end <= size);
        require!(is_inside, EINVAL, "{length} bytes at offset {offset} do not fit in {size}");
        Ok(())
    }

    fn check_copy(&self, offset: u64, length: usize) -> Result<()> {
        let is_aligned = (offset | length as u64).is_multiple_of(WORD);
        require!(
            is_aligned,
            EINVAL,
            "offset {offset} or length {length} is not a multiple of {WORD}"
        );
        self.require_inside(offset, length)
    }
}

pub fn alloc(context: Open, attributes: &ibv_alloc_dm_attr) -> Result<*const Dm> {
    const IBV_DM_MASK_HANDLE: u32 = 1;
    let (process, length) = (context.process()?, attributes.length as u64);
    context.require(Capability::DeviceMemory)?;
    only_known("comp_mask", attributes.comp_mask, 0)?;
    let size = context.describe(|device| device.limits.max_dm_size)?;
    require!((1..=size).contains(&length), EINVAL, "length is {length}, and max_dm_size {size}");
    require!(attributes.log_align_req < 32, EINVAL, "log_align_req is too large");
    let memory = Allocation::new(attributes.length)?;
    process.adapter.with(|engine, _| engine.reserve_device_memory(context.device, length))?;
    let resource =
        Resource::DeviceMemory { device: context.device, address: memory.address(), length };
    let c = ibv_dm {
        context: context.as_c(),
        comp_mask: IBV_DM_MASK_HANDLE,
        handle: context.own(resource),
        ..(context.entry_points.dm)()
    };
    Ok(Dm::create(context, c, DmState { memory, resource, users: Users::default() }))
}

pub fn free(dm: Owned<Dm>) -> Result<()> {
    dm.users.require_none("device memory")?;
    let resource = dm.resource;
    dm.destroy(resource, |_| ())
}

/// # Safety
/// `from` holds `length` bytes.
pub unsafe fn copy_to(dm: &Dm, offset: u64, from: NonNull<u8>, length: usize) -> Result<()> {
    dm.adapter()?;
    dm.check_copy(offset, length)?;
    // SAFETY: the caller's promise.
    let bytes = unsafe { std::slice::from_raw_parts(from.as_ptr(), length) };
    dm.memory.write(offset, bytes).map_err(|error| refusal!(EFAULT, "{error}"))
}

/// # Safety
/// `to` has room for `length` bytes.
pub unsafe fn copy_from(to: NonNull<u8>, dm: &Dm, offset: u64, length: usize) -> Result<()> {
    dm.adapter()?;
    dm.check_copy(offset, length)?;
    // SAFETY: the caller's promise.
    let bytes = unsafe { std::slice::from_raw_parts_mut(to.as_ptr(), length) };
    dm.memory.read(offset, bytes).map_err(|error| refusal!(EFAULT, "{error}"))
}

pub fn register(pd: &Pd, dm: &Dm, offset: u64, length: usize, access: u32) -> Result<*const Mr> {
    let access = Access::from_bits_retain(access);
    dm.adapter()?;
    pd.context.require_owner("dm", dm.context)?;
    require!(access.contains(Access::ZERO_BASED), EINVAL, "access lacks IBV_ACCESS_ZERO_BASED");
    require!(!access.contains(Access::ON_DEMAND), EINVAL, "device memory is not paged on demand");
    dm.require_inside(offset, length)?;
    let at =
        Placement { offset, iova: 0, address: 0, length, device_memory: Some(dm.users.clone()) };
    region::create(pd, dm.memory.clone().into(), at, access)
}
