//! Ports and their tables of GIDs and P_Keys.

use std::ffi::{CString, c_int};
use std::mem::offset_of;
use std::ptr::NonNull;

use softib_core::device::{Device, GidType, LinkLayer, Port, PortState};
use softib_core::errno::Errno;
use softib_core::rate::Speed;
use softib_ipc::directory::Mark;
use softib_wire::PKey;

use super::context::Open;
use super::{fill, only_known};
use crate::abi::{self, ibv_gid_entry, ibv_port_attr};
use crate::runtime::guard::{Result, refusal, require};
use crate::runtime::hints::mark;

/// Reads a port's current description.
pub fn describe<T>(
    context: Open,
    number: impl Into<u32>,
    read: impl FnOnce(&Device, &Port) -> Result<T>,
) -> Result<T> {
    let number = number.into();
    context.describe(|device| {
        let port = u8::try_from(number).ok().and_then(|number| device.port(number));
        let (name, count) = (&device.name, device.ports.len());
        read(
            device,
            port.ok_or_else(|| refusal!(EINVAL, "{name} has ports 1 to {count}, not {number}"))?,
        )
    })?
}

fn attributes(device: &Device, port: &Port) -> Result<ibv_port_attr> {
    const IBV_QPF_GRH_REQUIRED: u8 = 1;
    if port.state != PortState::Active {
        mark(Mark::SawInactivePort);
    }
    let is_roce = port.link_layer == LinkLayer::Roce;
    Ok(ibv_port_attr {
        state: port.state as u32,
        max_mtu: port.max_mtu.code().into(),
        active_mtu: port.active_mtu.code().into(),
        gid_tbl_len: port.gids.len() as c_int,
        port_cap_flags: port.capabilities,
        max_msg_sz: device.limits.max_msg_sz,
        bad_pkey_cntr: port.bad_pkey_count.into(),
        qkey_viol_cntr: port.bad_qkey_count.into(),
        pkey_tbl_len: port.pkeys.len() as u16,
        lid: port.lid.0,
        sm_lid: port.sm_lid.0,
        lmc: port.lmc,
        max_vl_num: 1,
        sm_sl: port.sm_service_level,
        subnet_timeout: port.subnet_timeout,
        active_width: port.active_width,
        // Linux shows XDR as NDR in the narrow field.
        active_speed: port.active_speed.min(Speed::Ndr.bit()) as u8,
        active_speed_ex: port.active_speed.into(),
        phys_state: port.physical_state,
        link_layer: if is_roce { 2 } else { 1 },
        flags: if is_roce { IBV_QPF_GRH_REQUIRED } else { 0 },
        ..Default::default()
    })
}

/// # Safety
/// `result` has room for `size` bytes.
pub unsafe fn query_sized(
    context: Open,
    number: u8,
    result: NonNull<ibv_port_attr>,
    size: usize,
) -> Result<()> {
    let attributes = describe(context, number, attributes)?;
    // SAFETY: the caller's promise.
    unsafe { fill(result, size, &attributes) };
    Ok(())
}

/// # Safety
/// `result` has room for the struct as it was before `port_cap_flags2`.
pub unsafe fn query(context: Open, number: u8, result: NonNull<ibv_port_attr>) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { query_sized(context, number, result, offset_of!(ibv_port_attr, port_cap_flags2)) }
}

/// The port's speed, in units of 100 Mb/s.
pub fn query_speed(context: Open, number: u32, speed: &mut u64) -> Result<()> {
    *speed = describe(context, number, |_, port| Ok(u64::from(port.rate().megabits() / 100)))?;
    Ok(())
}

fn table_entry<T: Copy>(name: &str, table: &[T], index: impl Into<i64>) -> Result<T> {
    let (index, length) = (index.into(), table.len());
    let entry = usize::try_from(index).ok().and_then(|index| table.get(index)).copied();
    entry.ok_or_else(|| refusal!(EINVAL, "index {index} is outside the {name} table of {length}"))
}

/// On InfiniBand a port has one GID. RoCE's routable ones come after it.
fn note_gid_index(index: u32) {
    if index > 0 {
        mark(Mark::SoughtRoceGid);
    }
}

pub fn query_gid(context: Open, number: u8, index: c_int, gid: &mut [u8; 16]) -> Result<()> {
    note_gid_index(index.cast_unsigned());
    *gid = describe(context, number, |_, port| table_entry("GID", &port.gids, index))?.0;
    Ok(())
}

/// In the numbering of `ibv_gid_type_sysfs`.
pub fn query_gid_type(context: Open, number: u8, index: u32, kind: &mut u32) -> Result<()> {
    mark(Mark::SoughtRoceGid);
    *kind = describe(context, number, |_, port| {
        table_entry("GID", &port.gids, index)?;
        Ok((port.gid_type(index as usize) == Some(GidType::RoceV2)).into())
    })?;
    Ok(())
}

fn gid_entry(port: &Port, index: usize) -> Option<ibv_gid_entry> {
    let gid_type = port.gid_type(index)? as u32;
    let mut entry = ibv_gid_entry {
        gid: abi::Gid(port.gids[index].0),
        gid_index: index as u32,
        port_num: port.id.number.into(),
        gid_type,
        ..Default::default()
    };
    if let Some(Ok(name)) = port.gid_interface(index).map(CString::new) {
        // SAFETY: the name is a C string.
        entry.ndev_ifindex = unsafe { libc::if_nametoindex(name.as_ptr()) };
    }
    Some(entry)
}

fn check_entry_form(flags: u32, size: usize) -> Result<()> {
    require!(size >= size_of::<ibv_gid_entry>(), EINVAL, "an entry holds only {size} bytes");
    only_known("flags", flags, 0)
}

/// # Safety
/// `result` has room for `size` bytes.
pub unsafe fn query_gid_ex(
    context: Open,
    number: u32,
    index: u32,
    result: NonNull<ibv_gid_entry>,
    flags: u32,
    size: usize,
) -> Result<()> {
    check_entry_form(flags, size)?;
    note_gid_index(index);
    let port = describe(context, number, |_, port| Ok(port.clone()))?;
    table_entry("GID", &port.gids, index)?;
    let entry = gid_entry(&port, index as usize).ok_or(Errno::ENODATA)?;
    // SAFETY: the caller's promise.
    unsafe { fill(result, size, &entry) };
    Ok(())
}

/// # Safety
/// `results` has room for `room` entries of `size` bytes.
pub unsafe fn query_gid_table(
    context: Open,
    results: NonNull<ibv_gid_entry>,
    room: usize,
    flags: u32,
    size: usize,
) -> Result<usize> {
    check_entry_form(flags, size)?;
    mark(Mark::SoughtRoceGid);
    let ports = context.describe(|device| device.ports.clone())?;
    let places = ports.iter().flat_map(|port| (0..port.gids.len()).map(move |it| (port, it)));
    let entries: Vec<_> = places.filter_map(|(port, index)| gid_entry(port, index)).collect();
    let count = entries.len();
    require!(room > 0 && count <= room, EINVAL, "there are {count} GIDs, and room for {room}");
    for (index, entry) in entries.iter().enumerate() {
        // SAFETY: `index` is below `room`.
        unsafe { fill(results.byte_add(index * size), size, entry) };
    }
    Ok(count)
}

pub fn query_pkey(context: Open, number: u8, index: c_int, pkey: &mut u16) -> Result<()> {
    *pkey =
        describe(context, number, |_, port| table_entry("P_Key", &port.pkeys, index))?.0.to_be();
    Ok(())
}

pub fn pkey_index(context: Open, number: u8, big_endian: u16) -> Result<c_int> {
    let pkey = PKey(u16::from_be(big_endian));
    describe(context, number, |_, port| {
        let index = port.pkeys.iter().position(|it| *it == pkey);
        Ok(index.ok_or(Errno::ENOENT)? as c_int)
    })
}
