use softib_wire::packet::*;
use softib_wire::{Error, Lid, PKey, Psn, Qpn, RKey};

use crate::{GIDS, emitted, hex, with_route};

const ACK: &str = "1100ffff0000001100000064 1f000001";
const LOCAL_ACK: &str = "1002000200070001 1100ffff0000001100000064 1f000001 599c9759 0c22";
const WRITE: &str = "0a f0 8001 80 000011 80 000064  0102030405060708 0a0b0c0d 00000001  aa 000000";

fn ack(link: Link, network: Network) -> Packet<'static> {
    Packet::new(link, network, Headers::parse(&hex(ACK)).unwrap().0, &[])
}

fn write(link: Link) -> Packet<'static> {
    let opcode = Opcode::new(Service::Rc, Operation::WriteOnly);
    let bth = Bth {
        solicited: true,
        migrated: true,
        pkey: PKey(0x8001),
        fecn: true,
        ack_request: true,
        ..Bth::new(opcode, Qpn::new(0x11), Psn::new(0x64))
    };
    let reth = Some(Reth { address: 0x0102030405060708, rkey: RKey(0x0a0b0c0d), length: 1 });
    let network = Network::Grh(with_route(Grh::default()));
    Packet::new(link, network, Headers { reth, ..Headers::new(bth) }, &[0xaa])
}

fn lrh() -> Lrh {
    Lrh {
        virtual_lane: 2,
        service_level: 5,
        dlid: Lid(0x0102),
        slid: Lid(0x0304),
        ..Lrh::default()
    }
}

#[track_caller]
fn assert_wire(start: Start, packet: Packet<'_>, text: &str) {
    let bytes = hex(text);
    assert_eq!(emitted(|buffer| packet.emit(buffer)), bytes);
    assert_eq!(packet.wire_len(), bytes.len());
    let parsed = Packet::parse(start, &bytes).unwrap();
    assert_eq!(parsed.payload, packet.payload);
    assert_eq!(emitted(|buffer| parsed.emit(buffer)), bytes);
}

#[test]
fn a_native_packet_within_a_subnet() {
    let lrh = Lrh { virtual_lane: 1, dlid: Lid(2), slid: Lid(1), ..Lrh::default() };
    assert_wire(Start::Lrh, ack(Link::InfiniBand(lrh), Network::None), LOCAL_ACK);
}

#[test]
fn a_native_packet_with_a_grh() {
    let text = format!("20 53 0102 0015 0304  6abcdef1 0024 1b 40 {GIDS} {WRITE} 64656f33 580d");
    assert_wire(Start::Lrh, write(Link::InfiniBand(lrh())), &text);
}

#[test]
fn roce_v1_inside_two_vlan_tags() {
    let ether_type = EtherType::SERVICE_VLAN;
    let ethernet = Ethernet { destination: [2; 6], source: [4; 6], ether_type };
    let outer = Vlan { priority: 3, id: 0x123, ..Vlan::default() };
    let inner = Vlan { drop_eligible: true, id: 0x456, ..Vlan::default() };
    let link = "020202020202 040404040404 88a8  6123 8100  1456 8915";
    let text = format!("{link} 6abcdef1 0024 1b 40 {GIDS} {WRITE} 64656f33");
    assert_wire(
        Start::Ethernet,
        write(Link::Ethernet(ethernet, [Some(outer), Some(inner)])),
        &text,
    );
}

#[test]
fn roce_v2_over_ipv4() {
    let ip = Ipv4 { id: 1, ..Ipv4::new([192, 0, 2, 1].into(), [192, 0, 2, 2].into()) };
    let text = format!("45000030000140004011b6b8c0000201c0000202 c00012b7001c0000 {ACK} 7375d482");
    assert_wire(Start::Ip, ack(Link::None, Network::Ipv4(ip, Udp::new(0xc000))), &text);
    assert_eq!(Udp::port_of_flow(0xc2087), 0xe0b7);
}

#[test]
fn raw_packets_have_a_vcrc_and_no_icrc() {
    let ip = with_route(Grh { payload_len: 0x24, ..Grh::default() });
    for (header, text) in [
        (
            RawHeader::EtherType(EtherType::IPV4),
            "20 50 0102 0004 0304  0000 0800  aabbcc00 b512".into(),
        ),
        (
            RawHeader::Ipv6(ip),
            format!("20 51 0102 000d 0304  6abcdef1 0024 1b 40 {GIDS} aabbcc00 c96a"),
        ),
    ] {
        let mut bytes = hex(&text);
        let packet = RawPacket { lrh: lrh(), header, payload: &[0xaa, 0xbb, 0xcc] };
        assert_eq!(emitted(|buffer| packet.emit(buffer)), bytes);
        let parsed = RawPacket::parse(&bytes).unwrap();
        assert_eq!((parsed.header, parsed.payload), (header, &[0xaa, 0xbb, 0xcc, 0][..]));
        assert!(matches!(
            Packet::parse(Start::Lrh, &bytes),
            Err(Error::Foreign { field: "LNH", .. })
        ));
        bytes[2] ^= 1;
        assert!(matches!(RawPacket::parse(&bytes), Err(Error::Invalid { field: "VCRC", .. })));
    }
}

#[test]
fn a_switch_may_change_the_virtual_lane_but_not_the_psn() {
    let checks = |at: usize, flip| {
        let mut bytes = hex(LOCAL_ACK);
        bytes[at] ^= flip;
        Dissection::new(Start::Lrh, &bytes).map(|found| (found.icrc, found.vcrc))
    };
    assert_eq!(checks(0, 0x20), Ok((Check::Ok, Check::Bad)));
    assert_eq!(checks(19, 0x01), Ok((Check::Bad, Check::Bad)));
}

#[test]
fn a_cut_packet_shows_its_bth_and_cannot_be_checked() {
    let bytes = &hex(LOCAL_ACK)[..21];
    let found = Dissection::new(Start::Lrh, bytes).unwrap();
    assert_eq!((found.packet.headers.bth.psn, found.packet.headers.aeth), (Psn::new(0x64), None));
    assert_eq!((found.icrc, found.len, found.defect), (Check::Unknown, 30, None));
    assert!(matches!(Packet::parse(Start::Lrh, bytes), Err(Error::Truncated { needed: 30, .. })));
}

#[test]
fn a_length_too_small_for_the_headers_is_named() {
    let mut bytes = hex(LOCAL_ACK);
    bytes[5] = 6;
    let error = Packet::parse(Start::Lrh, &bytes).unwrap_err();
    assert_eq!(error.to_string(), "LRH packet length at offset 4 cannot be 0x6");
}

#[test]
fn a_payload_beyond_the_length_field_is_refused() {
    let mut packet = write(Link::InfiniBand(lrh()));
    packet.payload = &[0; 8192];
    assert!(matches!(packet.emit(&mut [0; 9000]), Err(Error::TooLong { limit: 8188, .. })));
}
