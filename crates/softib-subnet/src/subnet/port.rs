//! One port's state, and the snapshot that programs see of it.

use std::collections::BTreeMap;

use softib_core::device::{LinkLayer, Port, PortId, PortState, admitting_key};
use softib_core::rate::{Rate, Speed};
use softib_core::time::Instant;
use softib_wire::mad::smp::{PortInfo, SlToVlTable, VlArbitrationTable, capability};
use softib_wire::{Gid, Guid, Lid, Mtu, PKey};

use super::Counters;
use crate::topology::{PKEY_TABLE_LEN, PortSpec};

/// The entries of an InfiniBand port's GID table: one block of GUIDInfo.
pub(super) const GUID_TABLE_LEN: usize = 8;
/// The code for data lanes 0 to 7.
const EIGHT_LANES: u8 = 4;
/// Bits of the second capability mask.
const WIDTH_2X: u16 = 1 << 4;
const SPEED_HDR: u16 = 1 << 5;
const SPEED_NDR: u16 = 1 << 10;
const EXTENDED_SPEEDS_2: u16 = 1 << 11;
const SPEED_XDR: u16 = 1 << 12;

/// Values of PortInfo's physical state.
pub(super) mod physical {
    pub const POLLING: u8 = 2;
    pub const DISABLED: u8 = 3;
    pub const LINK_UP: u8 = 5;
}

pub(super) struct PortEntry {
    pub spec: PortSpec,
    pub info: PortInfo,
    /// What the link runs at: the best that both ends allow.
    pub rate: Rate,
    /// What a manager last set in Mellanox's extended PortInfo.
    pub is_fdr10_enabled: bool,
    /// The same for all ports that cables join: they form one subnet.
    pub island: PortId,
    /// Whether this end of the cable is pulled.
    pub unplugged: bool,
    /// The start of the table. The rest is empty.
    pub pkeys: Vec<PKey>,
    /// The GUIDs from index 1 on, which a manager may assign.
    pub alias_guids: Vec<Guid>,
    /// By input port. Like the next, it holds only what a manager has set.
    pub lane_maps: BTreeMap<u8, SlToVlTable>,
    /// By block.
    pub arbitration: BTreeMap<u8, VlArbitrationTable>,
    /// Runs from a wrong M_Key until the right one is seen.
    pub m_key_lease_end: Option<Instant>,
    pub counters: Counters,
}

impl PortEntry {
    /// The port as it is at power-on, before its link trains.
    pub fn new(spec: PortSpec, is_switch: bool) -> Self {
        let rate = spec.rate;
        let widths = rate.supported_widths();
        let speeds = rate.speed_code() * 2 - 1;
        let extended_speeds = (rate.extended_speed_code() * 2).saturating_sub(1);
        let info = PortInfo {
            gid_prefix: Gid::DEFAULT_PREFIX,
            capability_mask: capabilities(&spec, is_switch),
            capability_mask2: WIDTH_2X | SPEED_HDR | SPEED_NDR | EXTENDED_SPEEDS_2 | SPEED_XDR,
            link_width_supported: widths,
            link_width_enabled: widths,
            link_width_active: rate.width_code(),
            link_speed_supported: speeds,
            link_speed_enabled: speeds,
            link_speed_active: rate.speed_code(),
            link_speed_ext_supported: extended_speeds,
            link_speed_ext_enabled: extended_speeds,
            link_speed_ext_active: rate.extended_speed_code(),
            port_state: PortState::Down as u8,
            port_physical_state: physical::POLLING,
            link_down_default_state: physical::POLLING,
            mtu_cap: spec.mtu.code(),
            neighbor_mtu: spec.mtu.code(),
            vl_cap: EIGHT_LANES,
            operational_vls: EIGHT_LANES,
            vl_arbitration_high_cap: 8,
            vl_arbitration_low_cap: 8,
            guid_cap: GUID_TABLE_LEN as u8,
            response_time: 16,
            ..PortInfo::default()
        };
        Self {
            spec,
            info,
            rate,
            is_fdr10_enabled: rate.speed >= Speed::Fdr10,
            island: PortId::default(),
            unplugged: false,
            pkeys: vec![PKey::DEFAULT],
            alias_guids: Vec::new(),
            lane_maps: BTreeMap::new(),
            arbitration: BTreeMap::new(),
            m_key_lease_end: None,
            counters: Counters::default(),
        }
    }

    pub fn state(&self) -> PortState {
        port_state(self.info.port_state).unwrap_or(PortState::Down)
    }

    pub fn is_up(&self) -> bool {
        self.state() != PortState::Down
    }

    pub fn is_roce(&self) -> bool {
        self.spec.ethernet.is_some()
    }

    pub fn has_roce_v1(&self) -> bool {
        self.spec.ethernet.as_ref().is_some_and(|ethernet| ethernet.layout.has_roce_v1)
    }

    pub fn mtu(&self) -> Mtu {
        Mtu::from_code(self.info.neighbor_mtu).unwrap_or(self.spec.mtu)
    }

    /// The GID at index 0 of an InfiniBand port.
    pub fn gid(&self) -> Gid {
        Gid::new(self.info.gid_prefix, self.spec.guid)
    }

    pub fn lids(&self) -> impl Iterator<Item = Lid> + use<> {
        let first = self.info.lid;
        let count = if first.is_unicast() { 1 << self.info.lmc } else { 0 };
        (first.0..=u16::MAX).take(count).map(Lid)
    }

    pub fn has_lid(&self, lid: Lid) -> bool {
        self.info.lid.is_unicast() && lid.0 >> self.info.lmc == self.info.lid.0 >> self.info.lmc
    }

    pub fn admits(&self, key: PKey) -> bool {
        admitting_key(&self.pkeys, key).is_some()
    }

    /// The mask of the speeds that it may train to. FDR10 goes off with QDR, and XDR with NDR.
    pub fn enabled_speeds(&self) -> u16 {
        let mut speeds =
            Speed::mask(self.info.link_speed_enabled, self.info.link_speed_ext_enabled);
        if self.is_fdr10_enabled && speeds & Speed::Qdr.bit() != 0 {
            speeds |= Speed::Fdr10.bit();
        }
        if self.spec.rate.speed == Speed::Xdr && speeds & Speed::Ndr.bit() != 0 {
            speeds |= Speed::Xdr.bit();
        }
        speeds
    }

    pub fn set_rate(&mut self, rate: Rate) {
        self.rate = rate;
        self.info.link_width_active = rate.width_code();
        self.info.link_speed_active = rate.speed_code();
        self.info.link_speed_ext_active = rate.extended_speed_code();
    }

    pub fn snapshot(&self, id: PortId) -> Port {
        let info = &self.info;
        let (link_layer, gids, pkeys) = match &self.spec.ethernet {
            Some(ethernet) => (LinkLayer::Roce, ethernet.table(), self.pkeys.clone()),
            None => {
                let gid = |&guid| {
                    if guid == Guid(0) { Gid::ZERO } else { Gid::new(info.gid_prefix, guid) }
                };
                let mut gids: Vec<_> =
                    [self.spec.guid].iter().chain(&self.alias_guids).map(gid).collect();
                gids.resize(GUID_TABLE_LEN, Gid::ZERO);
                let mut pkeys = self.pkeys.clone();
                pkeys.resize(PKEY_TABLE_LEN, PKey(0));
                (LinkLayer::InfiniBand, gids, pkeys)
            }
        };
        Port {
            id,
            guid: self.spec.guid,
            link_layer,
            state: self.state(),
            physical_state: info.port_physical_state,
            lid: info.lid,
            lmc: info.lmc,
            sm_lid: info.master_sm_lid,
            sm_service_level: info.master_sm_sl,
            subnet_timeout: info.subnet_timeout,
            capabilities: info.capability_mask,
            max_mtu: if self.is_roce() { Mtu::B4096 } else { self.spec.mtu },
            active_mtu: self.mtu(),
            active_width: self.rate.width_code(),
            active_speed: self.rate.verbs_speed_code(),
            bad_pkey_count: info.p_key_violations,
            bad_qkey_count: info.q_key_violations,
            gids,
            has_roce_v1: self.has_roce_v1(),
            pkeys,
            addresses: self.spec.addresses.clone(),
        }
    }
}

pub(super) fn port_state(code: u8) -> Option<PortState> {
    let states = [PortState::Down, PortState::Init, PortState::Armed, PortState::Active];
    states.into_iter().find(|&state| state as u8 == code)
}

fn capabilities(spec: &PortSpec, is_switch: bool) -> u32 {
    use capability::*;
    if spec.ethernet.is_some() {
        return COMMUNICATION_MANAGEMENT | IP_BASED_GIDS;
    }
    let common =
        TRAP | SL_MAPPING | SYSTEM_IMAGE_GUID | EXTENDED_SPEEDS | MASK_2 | CAPABILITY_NOTICE;
    if is_switch { common } else { common | AUTOMATIC_MIGRATION | COMMUNICATION_MANAGEMENT }
}
