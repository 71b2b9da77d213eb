//! From the fields that `ibv_devinfo -v` prints to a profile.

use softib_core::capability::{Capability, FLAGGED, Hidden, PLAIN_FLAGS, flag};
use softib_core::device::{Limits, LinkLayer, PortState};
use softib_core::model::{Driver, Model};
use softib_core::rate::Rate;
use softib_wire::Mtu;

use super::Profile;
use super::devinfo::{Block, Field, Listing};
use crate::topology::builder::check_device_name;
use crate::topology::{Error, GidLayout};

/// The length of `fw_ver` in `ibv_device_attr`, less its NUL.
const MAX_TEXT: usize = 63;
const MAX_GID_TABLE: usize = 1024;
const CONNECTX_GID_TABLE: usize = 255;

const FLAG_NAMES: [(&str, u64); 6] = [
    ("AUTO_PATH_MIG", flag::AUTO_PATH_MIG),
    ("SRQ_RESIZE", flag::SRQ_RESIZE),
    ("MEM_WINDOW", flag::MEM_WINDOW),
    ("XRC", flag::XRC),
    ("MEM_WINDOW_TYPE_2A", flag::MEM_WINDOW_TYPE_2A),
    ("MEM_WINDOW_TYPE_2B", flag::MEM_WINDOW_TYPE_2B),
];

/// In the order of their bits in `ibv_odp_transport_cap_bits`.
const PAGED_OPERATIONS: [&str; 8] = [
    "SUPPORT_SEND",
    "SUPPORT_RECV",
    "SUPPORT_WRITE",
    "SUPPORT_READ",
    "SUPPORT_ATOMIC",
    "SUPPORT_SRQ",
    "SUPPORT_FLUSH",
    "SUPPORT_ATOMIC_WRITE",
];

/// Describes the first device that has an active port, or else the first.
pub(super) fn profile(listings: &[Listing<'_>]) -> Result<Profile, Error> {
    let has_active = |listing: &&Listing<'_>| listing.ports.iter().any(is_active);
    let Listing { device, ports } = listings.iter().find(has_active).unwrap_or(&listings[0]);
    let heading = device.heading();
    check_device_name(heading.value).map_err(|cause| heading.wrong(cause))?;
    let transport = device.required("transport")?;
    if transport.code::<u8>()? != 0 {
        let cause = format!("softib has InfiniBand and RoCE, but not {}", transport.value);
        return Err(transport.wrong(cause));
    }
    let vendor = device.required("vendor_id")?;
    let (vendor_id, part_id) = (vendor.number()?, device.required("vendor_part_id")?.number()?);
    if vendor_id > 0xff_ffff_u32 {
        return Err(vendor.wrong("vendor_id has at most 24 bits"));
    }
    // Server makers sell ConnectX under their own vendor IDs.
    let is_mlx5 = heading.value.starts_with("mlx5_");
    let driver = if is_mlx5 { Driver::Mlx5 } else { Driver::of(vendor_id, part_id) };
    let limits = limits(device, driver)?;
    let model = model(device, driver, &limits)?;
    let port = ports.iter().find(|port| is_active(port)).or(ports.first());
    let port = port.ok_or_else(|| {
        heading.wrong(format!("{:?} has no port: the file is cut short", heading.value))
    })?;
    let link = link_layer(port.required("link_layer")?)?;
    let (rate, mtu) = if is_active(port) { speeds(port)? } else { (None, None) };
    Ok(Profile {
        name: heading.value.into(),
        vendor_id,
        part_id,
        model,
        limits: Limits { max_msg_sz: positive(port.required("max_msg_sz")?)?, ..limits },
        gid_layout: gid_layout(port, link, driver)?,
        link,
        rate,
        mtu,
    })
}

fn is_active(port: &Block<'_>) -> bool {
    port.required("state").and_then(Field::code) == Ok(PortState::Active as u8)
}

fn positive(field: &Field<'_>) -> Result<u32, Error> {
    match field.number()? {
        0 => Err(field.wrong(format!("a device whose {} is 0 can do nothing", field.key))),
        number => Ok(number),
    }
}

fn limits(device: &Block<'_>, driver: Driver) -> Result<Limits, Error> {
    let usual = Limits::default();
    let count = |key| device.required(key)?.number::<u32>();
    let needed = |key| positive(device.required(key)?);
    let depth = |key| Ok(count(key)?.try_into().unwrap_or(u8::MAX));
    // Some drivers have these objects and leave the field at 0.
    let if_reported = |key, usual| Ok(Some(count(key)?).filter(|&it| it != 0).unwrap_or(usual));
    let max_srq = count("max_srq")?;
    let of_srq = |key| if max_srq == 0 { Ok(0) } else { count(key) };
    let memory = device.optional("maximum available device memory")?;
    let bytes = |it: &Field<'_>| it.number_in(it.value.trim_end_matches(char::is_alphabetic));
    let inline = device.optional("max_inline_data")?.map(Field::number).transpose()?;
    Ok(Limits {
        max_qp: needed("max_qp")?,
        max_qp_wr: needed("max_qp_wr")?,
        max_sge: needed("max_sge")?,
        // No verb reports it.
        max_inline_data: inline.unwrap_or(match driver {
            Driver::Mlx5 => 1004,
            Driver::Irdma => 101,
            Driver::Rxe | Driver::Mlx4 | Driver::Softib => usual.max_inline_data,
        }),
        max_cq: needed("max_cq")?,
        max_cqe: needed("max_cqe")?,
        max_mr: needed("max_mr")?,
        max_mr_size: device.required("max_mr_size")?.number()?,
        max_mw: if_reported("max_mw", usual.max_mw)?,
        max_pd: needed("max_pd")?,
        max_ah: if_reported("max_ah", usual.max_ah)?,
        max_srq,
        max_srq_wr: of_srq("max_srq_wr")?,
        max_srq_sge: of_srq("max_srq_sge")?,
        max_qp_rd_atom: depth("max_qp_rd_atom")?,
        max_qp_init_rd_atom: depth("max_qp_init_rd_atom")?,
        max_mcast_grp: count("max_mcast_grp")?,
        max_mcast_qp_attach: count("max_mcast_qp_attach")?,
        max_dm_size: memory.map(bytes).transpose()?.unwrap_or(0),
        ..usual
    })
}

/// The bits of a list that an older release has no name for.
fn unnamed(device: &Block<'_>, list: &Field<'_>) -> Result<u32, Error> {
    let next = device.0.iter().find(|it| it.line > list.line);
    next.filter(|it| it.key == "Unknown flags").map_or(Ok(0), Field::number)
}

/// The number, less any flag whose name has been taken out of the list below it.
fn flags(device: &Block<'_>) -> Result<u64, Error> {
    let field = device.required("device_cap_flags")?;
    let mut flags: u64 = field.number::<u32>()?.into();
    if !field.list.is_empty() {
        let unlisted = FLAG_NAMES.iter().filter(|(name, _)| !field.lists(name));
        flags &=
            !unlisted.fold(0, |all, (_, flag)| all | flag) | u64::from(unnamed(device, field)?);
    }
    let extended = device.optional("device_cap_flags_ex")?.map(Field::number::<u64>).transpose()?;
    Ok(flags | extended.unwrap_or(0) >> 32 << 32)
}

fn model(device: &Block<'_>, driver: Driver, limits: &Limits) -> Result<Model, Error> {
    const ATOMIC_GLOB: u8 = 2;
    let flags = flags(device)?;
    let atomics: u8 = device.required("atomic_cap")?.code()?;
    let paging = device.optional("general_odp_caps")?;
    let clock =
        device.optional("completion timestamp_mask")?.map(Field::number::<u64>).transpose()?;
    let others = [
        (Capability::Odp, paging.is_some_and(|it| it.lists("ODP_SUPPORT"))),
        (Capability::ImplicitOdp, paging.is_some_and(|it| it.lists("ODP_SUPPORT_IMPLICIT"))),
        (Capability::Atomics, atomics != 0),
        (Capability::Uc, driver != Driver::Irdma),
        (Capability::Srq, limits.max_srq != 0),
        (Capability::DeviceMemory, limits.max_dm_size != 0),
        (Capability::Timestamps, clock.is_some_and(|mask| mask != 0)),
    ];
    let flagged = FLAGGED.map(|(capability, flag)| (capability, flags & flag != 0));
    let lacking = flagged.into_iter().chain(others).filter(|(_, is_there)| !is_there);
    let paged = |key| {
        let Some(field) = device.optional(key)? else { return Ok(0) };
        let bits = (0..).zip(PAGED_OPERATIONS).filter(|(_, name)| field.lists(name));
        Ok(bits.fold(unnamed(device, field)?, |all, (bit, _)| all | 1 << bit))
    };
    Ok(Model {
        driver,
        firmware: text(device.optional("fw_ver")?)?,
        board_id: text(device.optional("board_id")?)?,
        hardware_version: device.optional("hw_ver")?.map(Field::number).transpose()?.unwrap_or(0),
        rounding: driver,
        hidden: lacking.map(|(capability, _)| capability).collect::<Hidden>(),
        plain_flags: flags & PLAIN_FLAGS,
        has_global_atomics: atomics == ATOMIC_GLOB,
        paged_operations: [
            paged("rc_odp_caps")?,
            paged("uc_odp_caps")?,
            paged("ud_odp_caps")?,
            paged("xrc_odp_caps")?,
        ],
    })
}

fn text(field: Option<&Field<'_>>) -> Result<String, Error> {
    match field {
        Some(it) if it.value.len() > MAX_TEXT || it.value.contains(char::is_control) => {
            Err(it.wrong(format!("{} is at most {MAX_TEXT} bytes of plain text", it.key)))
        }
        _ => Ok(field.map_or("", |it| it.value).into()),
    }
}

fn link_layer(field: &Field<'_>) -> Result<LinkLayer, Error> {
    match field.value {
        "InfiniBand" | "IB" => Ok(LinkLayer::InfiniBand),
        "Ethernet" => Ok(LinkLayer::Roce),
        other => Err(field.wrong(format!("link_layer is InfiniBand or Ethernet, not {other:?}"))),
    }
}

/// A release that is older than the link prints its speed as 0.
fn speeds(port: &Block<'_>) -> Result<(Option<Rate>, Option<Mtu>), Error> {
    let bit = |key| {
        let code = port.optional(key)?.map(Field::code::<u16>).transpose()?;
        Ok(code.filter(|it| it.is_power_of_two()))
    };
    let codes = bit("active_width")?.and_then(|it| it.try_into().ok()).zip(bit("active_speed")?);
    let mtu = port.optional("active_mtu")?.map(|field| {
        Mtu::from_code(field.code()?)
            .ok_or_else(|| field.wrong("active_mtu is 256 (1) to 4096 (5)"))
    });
    Ok((codes.map(|(width, speed)| Rate::of_verbs_codes(width, speed)), mtu.transpose()?))
}

/// An InfiniBand port, or a release that prints no types, leaves it to what the driver usually does.
fn gid_layout(port: &Block<'_>, link: LinkLayer, driver: Driver) -> Result<GidLayout, Error> {
    let is_connectx = matches!(driver, Driver::Mlx4 | Driver::Mlx5);
    let field = port.required("gid_tbl_len")?;
    let length = match (link, positive(field)? as usize) {
        (LinkLayer::Roce, length) if length > MAX_GID_TABLE => {
            return Err(field.wrong(format!("a GID table has at most {MAX_GID_TABLE} entries")));
        }
        (LinkLayer::Roce, length) => length,
        (LinkLayer::InfiniBand, _) if is_connectx => CONNECTX_GID_TABLE,
        (LinkLayer::InfiniBand, _) => GidLayout::default().length,
    };
    let has_roce_v1 = match (link, port.optional("RoCE v1")?, port.optional("RoCE v2")?) {
        (LinkLayer::Roce, v1, Some(_)) => v1.is_some(),
        _ => is_connectx,
    };
    Ok(GidLayout { has_roce_v1, length })
}
