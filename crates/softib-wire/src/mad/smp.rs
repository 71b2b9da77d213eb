//! Subnet management packets and their attributes (IBTA 14.2).

use super::layout::layouts;
use crate::{Gid, Guid, Lid, PKey, QKey};

/// The version of both subnet management classes.
pub const CLASS_VERSION: u8 = 1;
/// Where [`Keys`] starts.
pub const KEYS_OFFSET: usize = 24;
/// Where the attribute starts.
pub const DATA_OFFSET: usize = 64;
/// Where a directed route lists the ports to leave by. Entry 0 is unused.
pub const INITIAL_PATH_OFFSET: usize = 128;
/// Where a directed route records the ports it came in by.
pub const RETURN_PATH_OFFSET: usize = 192;
/// The most hops of a directed route.
pub const MAX_HOPS: u8 = 63;
/// Set in the status of a directed-route packet on its way back.
pub const RETURNING: u16 = 0x8000;

/// Bits of [`PortInfo::capability_mask`].
pub mod capability {
    /// A subnet manager runs at this port.
    pub const IS_SM: u32 = 1 << 1;
    /// The port sends traps.
    pub const TRAP: u32 = 1 << 3;
    /// The port can migrate to an alternate path.
    pub const AUTOMATIC_MIGRATION: u32 = 1 << 5;
    /// The port maps service levels to virtual lanes.
    pub const SL_MAPPING: u32 = 1 << 6;
    /// The node has a system image GUID.
    pub const SYSTEM_IMAGE_GUID: u32 = 1 << 11;
    /// The extended link speeds are valid.
    pub const EXTENDED_SPEEDS: u32 = 1 << 14;
    /// The second capability mask is valid.
    pub const MASK_2: u32 = 1 << 15;
    /// A connection manager runs at this port.
    pub const COMMUNICATION_MANAGEMENT: u32 = 1 << 16;
    /// The port sends a trap when its capabilities change.
    pub const CAPABILITY_NOTICE: u32 = 1 << 22;
    /// On RoCE, Linux's mark that GIDs are IP addresses.
    pub const IP_BASED_GIDS: u32 = 1 << 26;
}

layouts! {
    /// What follows the common header. The LIDs are reserved unless the route is directed.
    pub struct Keys { m_key: u64 = 64, directed_slid: Lid = 16, directed_dlid: Lid = 16, }

    /// A generic trap.
    pub struct Notice = 0x0002 {
        is_generic: bool = 1, kind: u8 = 7, producer_type: u32 = 24, trap_number: u16 = 16, issuer_lid: Lid = 16,
        toggle: bool = 1, count: u16 = 15, details: [u8; 54] = 432,
    }

    /// The details of trap 128: a link of a switch changed state.
    pub struct LinkStateDetails { lid: Lid = 16, }

    /// The details of trap 144: a port's capabilities changed.
    pub struct CapabilityDetails { reserved: u16 = 16, lid: Lid = 16 + 16, capability_mask: u32 = 32, }

    /// The details of trap 256: a packet had the wrong M_Key.
    pub struct BadManagementKeyDetails {
        reserved: u16 = 16, lid: Lid = 16 + 16, method: u8 = 8 + 8, attribute: u16 = 16, modifier: u32 = 32,
        m_key: u64 = 64,
    }

    /// The details of traps 257 and 258: a packet had the wrong P_Key or Q_Key.
    pub struct BadKeyDetails {
        reserved: u16 = 16, source_lid: Lid = 16, destination_lid: Lid = 16, key: QKey = 32, sl: u8 = 4 + 4,
        source_qp: u32 = 24 + 8, destination_qp: u32 = 24, source_gid: Gid = 128, destination_gid: Gid = 128,
    }

    /// A node's name for people, in UTF-8 padded with zeros.
    pub struct NodeDescription = 0x0010 { text: [u8; 64] = 512, }

    /// What a node is, and which of its ports the request came in by.
    pub struct NodeInfo = 0x0011 {
        base_version: u8 = 8, class_version: u8 = 8, node_type: u8 = 8, num_ports: u8 = 8,
        system_image_guid: Guid = 64, node_guid: Guid = 64, port_guid: Guid = 64, partition_cap: u16 = 16,
        device_id: u16 = 16, revision: u32 = 32, local_port_num: u8 = 8, vendor_id: u32 = 24,
    }

    /// A switch's capacities and settings.
    pub struct SwitchInfo = 0x0012 {
        linear_fdb_cap: u16 = 16, random_fdb_cap: u16 = 16, multicast_fdb_cap: u16 = 16, linear_fdb_top: Lid = 16,
        default_port: u8 = 8, default_multicast_primary_port: u8 = 8, default_multicast_not_primary_port: u8 = 8,
        life_time_value: u8 = 5, port_state_change: bool = 1, optimized_sl_to_vl_programming: u8 = 2,
        lids_per_port: u16 = 16, partition_enforcement_cap: u16 = 16, inbound_enforcement_cap: bool = 1,
        outbound_enforcement_cap: bool = 1, filter_raw_inbound_cap: bool = 1, filter_raw_outbound_cap: bool = 1,
        enhanced_port_0: bool = 1 + 11, multicast_fdb_top: Lid = 16,
    }

    /// A block of a port's GUIDs.
    pub struct GuidInfo = 0x0014 { guids: [Guid; 8] = 512, }

    /// A port's addresses, state and settings.
    pub struct PortInfo = 0x0015 {
        m_key: u64 = 64, gid_prefix: u64 = 64, lid: Lid = 16, master_sm_lid: Lid = 16, capability_mask: u32 = 32,
        diag_code: u16 = 16, m_key_lease_period: u16 = 16, local_port_num: u8 = 8,
        link_width_enabled: u8 = 8, link_width_supported: u8 = 8, link_width_active: u8 = 8,
        link_speed_supported: u8 = 4, port_state: u8 = 4, port_physical_state: u8 = 4, link_down_default_state: u8 = 4,
        m_key_protect_bits: u8 = 2 + 3, lmc: u8 = 3, link_speed_active: u8 = 4, link_speed_enabled: u8 = 4,
        neighbor_mtu: u8 = 4, master_sm_sl: u8 = 4, vl_cap: u8 = 4, init_type: u8 = 4, vl_high_limit: u8 = 8,
        vl_arbitration_high_cap: u8 = 8, vl_arbitration_low_cap: u8 = 8, init_type_reply: u8 = 4, mtu_cap: u8 = 4,
        vl_stall_count: u8 = 3, hoq_life: u8 = 5, operational_vls: u8 = 4, partition_enforcement_inbound: bool = 1,
        partition_enforcement_outbound: bool = 1, filter_raw_inbound: bool = 1, filter_raw_outbound: bool = 1,
        m_key_violations: u16 = 16, p_key_violations: u16 = 16, q_key_violations: u16 = 16, guid_cap: u8 = 8,
        client_reregister: bool = 1, multicast_pkey_trap_suppression: u8 = 2, subnet_timeout: u8 = 5 + 3,
        response_time: u8 = 5, local_phy_errors: u8 = 4, overrun_errors: u8 = 4, max_credit_hint: u16 = 16 + 8,
        link_round_trip_latency: u32 = 24, capability_mask2: u16 = 16, link_speed_ext_active: u8 = 4,
        link_speed_ext_supported: u8 = 4 + 3, link_speed_ext_enabled: u8 = 5,
    }

    /// A block of a port's partition keys.
    pub struct PKeyTable = 0x0016 { keys: [PKey; 32] = 512, }

    /// The virtual lane of each service level.
    pub struct SlToVlTable = 0x0017 { lanes: [u8; 16] = 64, }

    /// A block of an arbitration table: a lane in each upper byte and its weight in the lower.
    pub struct VlArbitrationTable = 0x0018 { entries: [u16; 32] = 512, }

    /// The port that each of a block of LIDs leaves a switch by.
    pub struct LinearForwardingTable = 0x0019 { ports: [u8; 64] = 512, }

    /// Which of 16 ports each of a block of multicast LIDs leaves a switch by.
    pub struct MulticastForwardingTable = 0x001b { masks: [u16; 32] = 512, }

    /// The state of a subnet manager.
    pub struct SmInfo = 0x0020 {
        guid: Guid = 64, sm_key: u64 = 64, activity_count: u32 = 32, priority: u8 = 4, state: u8 = 4,
    }
}

impl NodeDescription {
    /// Holds as many whole characters of `text` as fit.
    pub fn new(text: &str) -> Self {
        let mut description = Self::default();
        let length = text.floor_char_boundary(description.text.len());
        description.text[..length].copy_from_slice(&text.as_bytes()[..length]);
        description
    }
}
