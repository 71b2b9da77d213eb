//! The devices, addresses and attributes that tests start from.

use softib_core::device::{Device, DeviceId, Limits, LinkLayer, Port, PortId, PortState};
use softib_core::rate::Rate;
use softib_core::route::{AddressVector, GlobalVector};
use softib_transport::*;
use softib_wire::{Gid, Guid, Lid, Mtu, PKey, Psn, Qpn};

use super::{QKEY, REMOTE};

/// How a test's hosts and queue pairs are made.
#[derive(Debug, Clone, Copy)]
pub struct Setup {
    pub kind: QpKind,
    pub link_layer: LinkLayer,
    pub room: Room,
    pub capacity: usize,
    pub is_lossy: bool,
    pub memory: usize,
    pub depth: u32,
    pub limits: Limits,
    /// Overrides for the way to RTS.
    pub attributes: QpAttributes,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            kind: QpKind::Rc,
            link_layer: LinkLayer::InfiniBand,
            room: Room::Packet,
            capacity: usize::MAX,
            is_lossy: false,
            memory: 64 << 10,
            depth: 16,
            limits: Limits::default(),
            attributes: QpAttributes::default(),
        }
    }
}

pub fn gid(text: &str) -> Gid {
    text.parse::<std::net::IpAddr>().unwrap().into()
}

/// Host `host`, with two ports. Each has a link-local GID at index 0 and an IPv4 one at index 1.
pub fn device(host: u8, setup: &Setup) -> Device {
    let id = DeviceId(host.into());
    let is_roce = setup.link_layer == LinkLayer::Roce;
    let port = |number: u8| Port {
        link_layer: setup.link_layer,
        lid: if is_roce { Lid(0) } else { lid(host, number) },
        gids: vec![
            gid(&format!("fe80::{host}:{number}")),
            gid(&format!("10.0.{number}.{host}")),
            Gid::ZERO,
        ],
        has_roce_v1: false,
        pkeys: vec![PKey::DEFAULT, PKey(0x8001)],
        id: PortId { device: id, number },
        guid: Guid(lid(host, number).0.into()),
        state: PortState::Active,
        physical_state: 5,
        lmc: 0,
        sm_lid: Lid(1),
        sm_service_level: 0,
        subnet_timeout: 18,
        capabilities: 0,
        max_mtu: Mtu::B4096,
        active_mtu: Mtu::B4096,
        active_width: Rate::default().width_code(),
        active_speed: Rate::default().verbs_speed_code(),
        bad_pkey_count: 0,
        bad_qkey_count: 0,
        addresses: Vec::new(),
    };
    Device {
        id,
        name: "softib0".into(),
        description: String::new(),
        node_guid: Guid(host.into()),
        system_image_guid: Guid(host.into()),
        vendor_id: 0,
        part_id: 0,
        model: Default::default(),
        limits: setup.limits,
        index: 0,
        removed: false,
        ports: vec![port(1), port(2)],
    }
}

fn lid(host: u8, port: u8) -> Lid {
    Lid(u16::from(host) * 10 + u16::from(port))
}

/// The way from a port to the same port of `host`.
pub fn address(link_layer: LinkLayer, host: u8, port: u8) -> AddressVector {
    let global = (link_layer == LinkLayer::Roce).then(|| GlobalVector {
        dgid: gid(&format!("10.0.{port}.{host}")),
        sgid_index: 1,
        hop_limit: 64,
        ..GlobalVector::default()
    });
    AddressVector { port, dlid: lid(host, port), global, ..AddressVector::default() }
}

/// The changes that take a queue pair to INIT, RTR and RTS, connected to `peer` on `host`.
pub fn steps(setup: &Setup, host: u8, peer: Qpn) -> [QpAttributes; 3] {
    use AttributeMask as Mask;
    // A few packets in, the PSNs wrap.
    let psn = Some(Psn::new(0xff_fffd));
    let all = setup.attributes.or(&QpAttributes {
        access: Some(REMOTE | Access::FLUSH_GLOBAL),
        pkey_index: Some(0),
        port: Some(1),
        qkey: Some(QKEY),
        address: Some(address(setup.link_layer, host, 1)),
        path_mtu: Some(Mtu::B1024),
        dest_qpn: Some(peer),
        timeout: Some(14),
        retry_count: Some(7),
        rnr_retry: Some(7),
        min_rnr_timer: Some(12),
        max_rd_atomic: Some(4),
        max_dest_rd_atomic: Some(4),
        rq_psn: psn,
        sq_psn: psn,
        ..QpAttributes::default()
    });
    let path = Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN | Mask::ALT_PATH;
    let responding = Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER;
    let requesting = Mask::TIMEOUT
        | Mask::RETRY_CNT
        | Mask::RNR_RETRY
        | Mask::MAX_QP_RD_ATOMIC
        | Mask::PATH_MIG_STATE;
    let (init, rtr, rts) = match setup.kind {
        QpKind::Ud => (Mask::QKEY, Mask::empty(), Mask::empty()),
        QpKind::Uc => (Mask::ACCESS_FLAGS, path, Mask::empty()),
        QpKind::Rc => (Mask::ACCESS_FLAGS, path | responding, requesting),
        QpKind::XrcSend => (Mask::ACCESS_FLAGS, path, requesting),
        QpKind::XrcRecv => (Mask::ACCESS_FLAGS, path | responding, Mask::TIMEOUT),
    };
    [
        (QpState::Init, init | Mask::PKEY_INDEX | Mask::PORT),
        (QpState::Rtr, rtr),
        (QpState::Rts, rts | Mask::SQ_PSN),
    ]
    .map(|(state, mask)| QpAttributes { state: Some(state), ..all.select(mask) })
}
