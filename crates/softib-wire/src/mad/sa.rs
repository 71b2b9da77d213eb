//! Subnet administration: the records that describe a subnet (IBTA 15.2).

use super::Status;
use super::layout::layouts;
use super::smp::{
    GuidInfo, LinearForwardingTable, MulticastForwardingTable, NodeDescription, NodeInfo,
    PKeyTable, PortInfo, SlToVlTable, SmInfo, SwitchInfo, VlArbitrationTable,
};
use crate::{Gid, Lid, PKey, QKey, ServiceId};

/// The version of the class.
pub const CLASS_VERSION: u8 = 2;
/// Where [`Header`] starts.
pub const HEADER_OFFSET: usize = 36;
/// Where the records start.
pub const DATA_OFFSET: usize = 56;

/// The administrator has no room for the request.
pub const NO_RESOURCES: Status = Status(0x0100);
/// The request breaks a rule of its record.
pub const REQUEST_INVALID: Status = Status(0x0200);
/// Nothing matches a `GET`.
pub const NO_RECORDS: Status = Status(0x0300);
/// More than one record matches a `GET`.
pub const TOO_MANY_RECORDS: Status = Status(0x0400);
/// A GID in the request is not valid.
pub const INVALID_GID: Status = Status(0x0500);
/// The component mask lacks a field that the request needs.
pub const INSUFFICIENT_COMPONENTS: Status = Status(0x0600);

/// How a record's MTU, rate or lifetime must compare with the one asked for.
pub mod selector {
    /// It must be greater.
    pub const GREATER: u8 = 0;
    /// It must be less.
    pub const LESS: u8 = 1;
    /// It must be the same.
    pub const EXACTLY: u8 = 2;
    /// It must be the best there is.
    pub const BEST: u8 = 3;
}

layouts! {
    /// What follows the RMPP header. `attribute_offset` is the distance between records, in units of 8 bytes.
    pub struct Header { sm_key: u64 = 64, attribute_offset: u16 = 16 + 16, component_mask: u64 = 64, }

    /// An end port and its node.
    pub struct NodeRecord = 0x0011 { lid: Lid = 16 + 16, info: NodeInfo = 320, description: NodeDescription = 512, }

    /// A port.
    pub struct PortInfoRecord = 0x0012 {
        end_port_lid: Lid = 16, port_num: u8 = 8, options: u8 = 8, info: PortInfo = 512,
    }

    /// The lanes between a pair of ports.
    pub struct SlToVlTableRecord = 0x0013 {
        lid: Lid = 16, input_port_num: u8 = 8, output_port_num: u8 = 8 + 32, table: SlToVlTable = 64,
    }

    /// A switch.
    pub struct SwitchInfoRecord = 0x0014 { lid: Lid = 16 + 16, info: SwitchInfo = 160, }

    /// A block of a switch's unicast routes.
    pub struct LinearForwardingTableRecord = 0x0015 {
        lid: Lid = 16, block_num: u16 = 16 + 32, table: LinearForwardingTable = 512,
    }

    /// A block of a switch's multicast routes.
    pub struct MulticastForwardingTableRecord = 0x0017 {
        lid: Lid = 16, position: u8 = 4 + 3, block_num: u16 = 9 + 32, table: MulticastForwardingTable = 512,
    }

    /// A subnet manager.
    pub struct SmInfoRecord = 0x0018 { lid: Lid = 16 + 16, info: SmInfo = 168, }

    /// One direction of a link.
    pub struct LinkRecord = 0x0020 { from_lid: Lid = 16, from_port: u8 = 8, to_port: u8 = 8, to_lid: Lid = 16 + 16, }

    /// A block of a port's GUIDs.
    pub struct GuidInfoRecord = 0x0030 { lid: Lid = 16, block_num: u8 = 8 + 8 + 32, info: GuidInfo = 512, }

    /// A service that a port offers.
    pub struct ServiceRecord = 0x0031 {
        service_id: ServiceId = 64, service_gid: Gid = 128, service_pkey: PKey = 16 + 16, lease: u32 = 32,
        key: [u8; 16] = 128, name: [u8; 64] = 512, data: [u8; 64] = 512,
    }

    /// A block of a port's partition keys.
    pub struct PKeyTableRecord = 0x0033 {
        lid: Lid = 16, block_num: u16 = 16, port_num: u8 = 8 + 24, table: PKeyTable = 512,
    }

    /// A way from one port to another. The service ID takes two bits of the component mask.
    pub struct PathRecord = 0x0035 {
        service_id: ServiceId = 64 + 0, dgid: Gid = 128, sgid: Gid = 128, dlid: Lid = 16, slid: Lid = 16,
        raw_traffic: bool = 1 + 3, flow_label: u32 = 20, hop_limit: u8 = 8, traffic_class: u8 = 8,
        reversible: bool = 1, num_paths: u8 = 7, pkey: PKey = 16, qos_class: u16 = 12, sl: u8 = 4,
        mtu_selector: u8 = 2, mtu: u8 = 6, rate_selector: u8 = 2, rate: u8 = 6,
        packet_life_selector: u8 = 2, packet_life: u8 = 6, preference: u8 = 8 + 48,
    }

    /// A block of a port's arbitration tables.
    pub struct VlArbitrationTableRecord = 0x0036 {
        lid: Lid = 16, output_port_num: u8 = 8, block_num: u8 = 8 + 32, table: VlArbitrationTable = 512,
    }

    /// A multicast group, and a port's membership of it.
    pub struct McMemberRecord = 0x0038 {
        mgid: Gid = 128, port_gid: Gid = 128, qkey: QKey = 32, mlid: Lid = 16, mtu_selector: u8 = 2, mtu: u8 = 6,
        traffic_class: u8 = 8, pkey: PKey = 16, rate_selector: u8 = 2, rate: u8 = 6,
        packet_life_selector: u8 = 2, packet_life: u8 = 6, sl: u8 = 4, flow_label: u32 = 20, hop_limit: u8 = 8,
        scope: u8 = 4, join_state: u8 = 4, proxy_join: bool = 1 + 23,
    }

    /// A subscription to traps.
    pub struct InformInfoRecord = 0x00f3 { subscriber_gid: Gid = 128, number: u16 = 16 + 48, info: [u8; 36] = 288, }
}
