//! Each CM message against bytes worked out from the specification's tables, not from our encoder.

use std::net::IpAddr;

use proptest::prelude::*;
use softib_wire::cm::*;
use softib_wire::{Error, Gid, Guid, Lid, PKey, Psn, QKey, Qpn, ServiceId};

const LOCAL: CommId = CommId(0x1112_1314);
const REMOTE: CommId = CommId(0x2122_2324);
const SERVICE: ServiceId = ServiceId(0x3132_3334_3536_3738);
const GUID: Guid = Guid(0x4142_4344_4546_4748);

fn hex(text: &str) -> Vec<u8> {
    let digits: String = text.split_whitespace().collect();
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&digits[at..][..2], 16).unwrap())
        .collect()
}

/// Counts up from `first`, so that an area which is misplaced or cut shows.
fn area<const N: usize>(first: u8) -> Area<N> {
    Area(std::array::from_fn(|index| first.wrapping_add(index as u8)))
}

/// `areas` are the lengths of the additional information and of the private data.
#[track_caller]
fn check(message: impl Into<Message>, attribute: &str, fields: &str, areas: (u8, u8)) {
    let mut expected =
        hex(&format!("01 07 02 03 0000 0000 0102030405060708 {attribute} 0000 00000000 {fields}"));
    expected.extend((0..areas.0).map(|index| 0x80 + index).chain(1..=areas.1));
    let datagram = Datagram::new(0x0102_0304_0506_0708, message);
    assert_eq!(datagram.to_bytes().unwrap().to_vec(), expected);
    assert_eq!(Datagram::parse(&expected).unwrap(), datagram);
}

fn primary() -> Path {
    Path {
        local_lid: Lid(0x0a01),
        remote_lid: Lid(0x0a02),
        local_gid: Gid::new(0xfe80 << 48, Guid(0xa1)),
        remote_gid: Gid::new(0xfe80 << 48, Guid(0xa2)),
        flow_label: 0xabcde,
        packet_rate: 0x2b,
        traffic_class: 0xa3,
        hop_limit: 0xa4,
        service_level: 0xd,
        subnet_local: true,
        local_ack_timeout: 0x13,
    }
}

fn alternate() -> Path {
    Path {
        local_lid: Lid(0x0b01),
        remote_lid: Lid(0x0b02),
        local_gid: Gid::new(0xfec0 << 48, Guid(0xb1)),
        remote_gid: Gid::new(0xfec0 << 48, Guid(0xb2)),
        flow_label: 0x98765,
        packet_rate: 0x31,
        traffic_class: 0xb3,
        hop_limit: 0xb4,
        service_level: 0x9,
        subnet_local: false,
        local_ack_timeout: 0x15,
    }
}

#[test]
fn req() {
    let req = Req {
        local_comm_id: LOCAL,
        vendor_id: 0xc1_c2c3,
        service_id: SERVICE,
        local_ca_guid: GUID,
        local_qkey: QKey(0x5152_5354),
        local_qpn: Qpn::new(0x61_6263),
        responder_resources: 0x64,
        local_eecn: 0x71_7273,
        initiator_depth: 0x74,
        remote_eecn: 0x81_8283,
        remote_cm_response_timeout: 0b10101,
        transport_type: TransportType::RD,
        end_to_end_flow_control: true,
        starting_psn: Psn::new(0x91_9293),
        local_cm_response_timeout: 0b10011,
        retry_count: 0b110,
        pkey: PKey(0x8765),
        path_mtu: 0b0101,
        rdc_exists: true,
        rnr_retry_count: 0b011,
        max_cm_retries: 0b1110,
        srq: true,
        extended_transport_type: 0b001,
        primary_path: primary(),
        alternate_path: alternate(),
        sap_supported: true,
        private_data: area(1),
    };
    let fields = "11121314 00c1c2c3 3132333435363738 4142434445464748 00000000 51525354
        616263 64  717273 74  818283 ad  919293 9e  8765 5b e9
        0a01 0a02 fe80000000000000 00000000000000a1 fe80000000000000 00000000000000a2 abcde02b a3 a4 d8 98
        0b01 0b02 fec0000000000000 00000000000000b1 fec0000000000000 00000000000000b2 98765031 b3 b4 90 ac";
    check(req, "0010", fields, (0, 92));
}

#[test]
fn mra() {
    let (local_comm_id, remote_comm_id, private_data) = (LOCAL, REMOTE, area(1));
    let mra = Mra {
        local_comm_id,
        remote_comm_id,
        subject: Subject::OTHER,
        service_timeout: 0b11001,
        private_data,
    };
    check(mra, "0011", "11121314 21222324 80 c8", (0, 222));
}

#[test]
fn rej() {
    let rej = Rej {
        local_comm_id: LOCAL,
        remote_comm_id: REMOTE,
        subject: Subject::REP,
        info_length: 71,
        reason: RejectReason::CONSUMER_DEFINED,
        info: area(0x80),
        private_data: area(1),
    };
    check(rej, "0012", "11121314 21222324 40 8e 001c", (72, 148));
}

#[test]
fn rep() {
    let rep = Rep {
        local_comm_id: LOCAL,
        remote_comm_id: REMOTE,
        local_qkey: QKey(0x5152_5354),
        local_qpn: Qpn::new(0x61_6263),
        vendor_id: 0xc1_c2c3,
        local_eecn: 0x71_7273,
        starting_psn: Psn::new(0x91_9293),
        responder_resources: 0x64,
        initiator_depth: 0x74,
        target_ack_delay: 0b10011,
        failover: Failover::REFUSED,
        end_to_end_flow_control: true,
        rnr_retry_count: 0b110,
        srq: true,
        local_ca_guid: GUID,
        private_data: area(1),
    };
    let fields =
        "11121314 21222324 51525354 616263 c1 717273 c2 919293 c3 64 74 9d d0 4142434445464748";
    check(rep, "0013", fields, (0, 196));
}

#[test]
fn rtu() {
    let rtu = Rtu { local_comm_id: LOCAL, remote_comm_id: REMOTE, private_data: area(1) };
    check(rtu, "0014", "11121314 21222324", (0, 224));
}

#[test]
fn dreq() {
    let remote_qpn = Qpn::new(0x61_6263);
    let dreq =
        Dreq { local_comm_id: LOCAL, remote_comm_id: REMOTE, remote_qpn, private_data: area(1) };
    check(dreq, "0015", "11121314 21222324 616263 00", (0, 220));
}

#[test]
fn drep() {
    let drep = Drep { local_comm_id: LOCAL, remote_comm_id: REMOTE, private_data: area(1) };
    check(drep, "0016", "11121314 21222324", (0, 224));
}

#[test]
fn sidr_req() {
    let req = SidrReq {
        request_id: LOCAL,
        pkey: PKey(0x8765),
        service_id: SERVICE,
        private_data: area(1),
    };
    check(req, "0017", "11121314 8765 0000 3132333435363738", (0, 216));
}

#[test]
fn sidr_rep() {
    let rep = SidrRep {
        request_id: LOCAL,
        status: SidrStatus::REDIRECT,
        info_length: 72,
        vendor_id: 0xc1_c2c3,
        qpn: Qpn::new(0x61_6263),
        service_id: SERVICE,
        qkey: QKey(0x5152_5354),
        info: area(0x80),
        private_data: area(1),
    };
    check(rep, "0018", "11121314 04 48 c1c2 616263 c3 3132333435363738 51525354", (72, 136));
}

#[test]
fn lap() {
    let lap = Lap {
        local_comm_id: LOCAL,
        remote_comm_id: REMOTE,
        remote_qpn: Qpn::new(0x61_6263),
        remote_cm_response_timeout: 0b10101,
        alternate_path: primary(),
        private_data: area(1),
    };
    let fields = "11121314 21222324 00000000 616263 a8 00000000 0a01 0a02
        fe80000000000000 00000000000000a1 fe80000000000000 00000000000000a2 abcde0 a3 a4 2b d8 98";
    check(lap, "0019", fields, (0, 168));
}

#[test]
fn apr() {
    let apr = Apr {
        local_comm_id: LOCAL,
        remote_comm_id: REMOTE,
        info_length: 16,
        status: AprStatus::INVALID_SL,
        info: area(0x80),
        private_data: area(1),
    };
    check(apr, "001a", "11121314 21222324 10 0d 0000", (72, 148));
}

#[test]
fn transaction_ids_carry_their_sequence() {
    let kinds = [Sequence::Req, Sequence::Lap, Sequence::Dreq, Sequence::Sidr];
    let ids = kinds.map(|kind| kind.transaction_id(0x10, 0xe948_8627));
    assert_eq!(ids, [0x10_2948_8627, 0x10_6948_8627, 0x10_a948_8627, 0x10_e948_8627]);
    assert_eq!(ids.map(Sequence::of), kinds);
}

#[test]
fn ip_headers() {
    let zeros = "00".repeat(12);
    let v4 =
        ("192.0.2.3:4660", "192.0.2.2", format!("00 40 1234 {zeros} c0000203 {zeros} c0000202"));
    let v6 =
        ("[fd00::3]:4660", "fd00::2", format!("00 60 1234 fd00 {zeros} 0003 fd00 {zeros} 0002"));
    for (source, destination, bytes) in [v4, v6] {
        let header =
            IpHeader { source: source.parse().unwrap(), destination: destination.parse().unwrap() };
        assert_eq!(header.to_bytes().unwrap().to_vec(), hex(&bytes));
        assert_eq!(IpHeader::parse(&hex(&(bytes + "ab"))), Ok((header, &[0xab][..])));
    }
    let mixed =
        IpHeader { source: "[::1]:1".parse().unwrap(), destination: IpAddr::from([1, 2, 3, 4]) };
    assert!(mixed.to_bytes().is_err());
    assert!(matches!(IpHeader::parse(&[0; 36]), Err(Error::Invalid { offset: 1, .. })));
}

#[test]
fn service_ids_stand_for_ports() {
    assert_eq!(PortSpace::TCP.service_id(7174), ServiceId(0x0106_1c06));
    assert_eq!(PortSpace::split(ServiceId(0x0111_1c06)), Some((PortSpace::UDP, 7174)));
    assert_eq!(PortSpace::split(ServiceId(0x1000_0000_0106_1c06)), None);
}

#[test]
fn what_does_not_fit_is_refused_by_name() {
    let too_long = Area::<92>::new(&[1; 93]).unwrap_err();
    assert_eq!(too_long.to_string(), "private data holds 92 bytes, but 93 were given");
    let too_wide =
        Datagram::new(0, Req { retry_count: 8, ..Req::default() }).to_bytes().unwrap_err();
    assert_eq!(too_wide.to_string(), "retry_count at offset 71 cannot be 0x8");
}

#[test]
fn malformed_datagrams_name_the_field() {
    let rej = Datagram::new(0, Rej::default()).to_bytes().unwrap();
    let with = |offset: usize, byte| {
        let mut bytes = rej;
        bytes[offset] = byte;
        Datagram::parse(&bytes).unwrap_err().to_string()
    };
    assert_eq!(with(1, 3), "management class at offset 1 cannot be 0x3");
    assert_eq!(with(17, 0x1b), "CM attribute ID at offset 16 cannot be 0x1b");
    assert_eq!(with(33, 73 << 1), "info_length at offset 33 cannot be 0x49");
    let short = Datagram::parse(&rej[..255]).unwrap_err();
    assert_eq!(short.to_string(), "REJ at offset 24 needs 232 bytes, but 231 remain");
}

#[test]
fn unknown_codes_survive() {
    let datagram =
        Datagram::new(0, Rej { reason: RejectReason(34), subject: Subject(3), ..Rej::default() });
    assert_eq!(Datagram::parse(&datagram.to_bytes().unwrap()), Ok(datagram));
    assert_eq!(RejectReason(34).to_string(), "0x22");
}

#[test]
fn fields_are_listed_with_their_paths() {
    let mut lines = Vec::new();
    Message::from(Lap { alternate_path: primary(), ..Lap::default() }).for_each_field(|field| {
        if let (Some(group), Value::Number { text, .. }) = (field.group, field.value) {
            lines.push(format!("{} {group}.{} {text}", field.offset, field.name));
        }
    });
    assert_eq!((lines.len(), lines[2].as_str()), (11, "48 alternate_path.local_gid fe80::a1"));
}

proptest! {
    #[test]
    fn any_bytes_that_parse_mean_the_same_when_written_again(
        attribute in 0x10u8..=0x1a,
        mut bytes in prop::collection::vec(any::<u8>(), 250..260),
    ) {
        (bytes[1], bytes[16], bytes[17]) = (7, 0, attribute);
        if let Ok(datagram) = Datagram::parse(&bytes) {
            prop_assert_eq!(Datagram::parse(&datagram.to_bytes().unwrap()), Ok(datagram));
        }
    }
}
