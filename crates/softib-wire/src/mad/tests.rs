use super::performance::{PortCounters, PortCountersExtended};
use super::sa::{McMemberRecord, NodeRecord, PathRecord, PortInfoRecord, ServiceRecord};
use super::smp::{NodeInfo, Notice, PortInfo, SwitchInfo};
use super::*;
use crate::Error;

#[test]
fn the_header_has_the_specified_bytes() {
    let bytes =
        [1, 0x81, 2, 0x92, 0x80, 0x1c, 3, 4, 9, 8, 7, 6, 5, 4, 3, 2, 0, 0x15, 0xa, 0xb, 0, 0, 1, 2];
    let header = Header {
        base_version: 1,
        class: Class::SUBNET_DIRECTED,
        class_version: 2,
        method: Method::GET_TABLE_RESPONSE,
        status: Status(0x801c),
        class_specific: 0x0304,
        transaction_id: 0x0908_0706_0504_0302,
        attribute: 0x15,
        reserved: 0x0a0b,
        modifier: 0x102,
    };
    assert_eq!((Header::parse(&bytes), header.to_bytes()), (Ok(header), bytes));
}

#[test]
fn attributes_have_the_specified_sizes() {
    assert_eq!(
        [ClassPortInfo::LEN, Notice::LEN, NodeInfo::LEN, SwitchInfo::LEN, PortInfo::LEN],
        [72, 64, 40, 20, 64]
    );
    assert_eq!(
        [NodeRecord::LEN, PathRecord::LEN, McMemberRecord::LEN, ServiceRecord::LEN],
        [108, 64, 52, 176]
    );
    assert_eq!(
        [PortCounters::LEN, PortCountersExtended::LEN, rmpp::Header::LEN, sa::Header::LEN],
        [44, 72, 12, 20]
    );
}

#[test]
fn component_masks_have_the_specified_bits() {
    assert_eq!(
        PathRecord::mask(&["dgid", "slid", "pkey", "rate"]),
        1 << 2 | 1 << 5 | 1 << 13 | 1 << 19
    );
    assert_eq!(McMemberRecord::mask(&["qkey", "sl", "join_state"]), 1 << 2 | 1 << 12 | 1 << 16);
    assert_eq!(NodeRecord::mask(&["node_type", "port_guid", "text"]), 1 << 4 | 1 << 8 | 1 << 14);
    assert_eq!(PortInfoRecord::mask(&["capability_mask", "lmc"]), 1 << 7 | 1 << 20);
}

#[test]
fn a_field_keeps_to_its_own_bits() {
    let path = PathRecord {
        raw_traffic: true,
        flow_label: 0xfff1_2345,
        hop_limit: 0x67,
        sl: 0x1a,
        ..PathRecord::default()
    };
    let mut bytes = [0xff; 66];
    path.emit(&mut bytes, 1).unwrap();
    assert_eq!(bytes[44..56], [0, 0x81, 0x23, 0x45, 0x67, 0, 0, 0, 0, 0, 0x0a, 0]);
    assert_eq!((bytes[0], bytes[65]), (0xff, 0xff));
    assert_eq!(
        PathRecord::parse(&bytes, 1),
        Ok(PathRecord { flow_label: 0x1_2345, sl: 0xa, ..path })
    );
    assert_eq!(
        PathRecord::parse(&bytes, 3),
        Err(Error::Truncated { field: "PathRecord", offset: 3, needed: 64, available: 63 })
    );
}
