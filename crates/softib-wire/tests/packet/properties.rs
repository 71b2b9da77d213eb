use std::net::SocketAddr;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use softib_wire::fields::{self, Field};
use softib_wire::packet::*;

use crate::{emitted, with_route};

const STARTS: [Start; 4] = [Start::Lrh, Start::Ethernet, Start::Ip, Start::After(EtherType::VLAN)];

/// A sound packet of any framing and opcode, and its payload.
fn packet() -> impl Strategy<Value = (Start, Vec<u8>, Vec<u8>)> {
    let native = Link::InfiniBand(Lrh::default());
    let tagged = Link::Ethernet(Ethernet::default(), [Some(Vlan::default()), None]);
    let grh = with_route(Grh::default());
    let ipv4 = Network::Ipv4(Ipv4::new([10, 0, 0, 1].into(), [10, 0, 0, 2].into()), Udp::new(1));
    let framings = vec![
        (Start::Lrh, native, Network::None),
        (Start::Lrh, native, Network::Grh(grh)),
        (Start::Ethernet, tagged, Network::Grh(grh)),
        (Start::Ethernet, tagged, ipv4),
        (Start::Ip, Link::None, Network::roce_v2(grh, 1)),
    ];
    (select(framings), any::<[u8; Headers::MAX_LEN]>(), vec(any::<u8>(), 0..40)).prop_map(
        |((start, link, network), headers, payload)| {
            let packet = Packet::new(link, network, Headers::parse(&headers).unwrap().0, &payload);
            (start, emitted(|buffer| packet.emit(buffer)), payload)
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_packet_survives_a_round_trip((start, bytes, payload) in packet()) {
        let parsed = Packet::parse(start, &bytes).unwrap();
        prop_assert_eq!(parsed.payload, payload);
        prop_assert_eq!(emitted(|buffer| parsed.emit(buffer)), bytes);
    }

    #[test]
    fn a_cut_packet_is_never_accepted((start, bytes, _) in packet(), cut: Index) {
        prop_assert!(Packet::parse(start, &bytes[..cut.index(bytes.len())]).is_err());
    }

    #[test]
    fn damage_never_panics(
        (_, mut bytes, _) in packet(),
        changes in vec(any::<(Index, u8)>(), 1..4),
        cut in 0..200usize,
    ) {
        for (at, byte) in changes {
            *at.get_mut(&mut bytes) = byte;
        }
        bytes.truncate(cut);
        let _ = (RawPacket::parse(&bytes), UdHeader::parse(&bytes));
        for start in STARTS {
            if let Ok(packet) = Packet::parse(start, &bytes) {
                prop_assert!(packet.wire_len() <= bytes.len());
            }
        }
    }

    #[test]
    fn a_receiver_recovers_any_ipv4_id_and_notices_a_flipped_bit(
        id: u16,
        mut datagram in vec(any::<u8>(), 12..300),
        split: Index,
        flip: Index,
    ) {
        let [from, to] = ["10.0.0.1:50000", "10.0.0.2:4791"].map(|a| a.parse::<SocketAddr>().unwrap());
        let mut icrc = Icrc::for_udp(from, to, id, datagram.len() + Icrc::LEN).unwrap();
        let (first, second) = datagram.split_at(split.index(12));
        icrc.update(first);
        icrc.update(second);
        datagram.extend(icrc.finish());
        prop_assert_eq!(Icrc::check_udp(from, to, &datagram), Some(id));
        *flip.get_mut(&mut datagram[5..]) ^= 0x10;
        prop_assert_eq!(Icrc::check_udp(from, to, &datagram), None);
    }

    #[test]
    fn whatever_a_table_unpacks_it_packs_again(
        (start, end) in (0..20usize, 0..20usize),
        (word, bit, bits) in (0..6u32, 0..40u32, 0..100u32),
        wire: [u8; 24],
    ) {
        let (table, mut structure) = ([Field::new("field", start..end, word, bit, bits)], [0; 16]);
        if fields::unpack(&table, &wire, &mut structure).is_ok() && start < end {
            let mut packed = wire;
            fields::pack(&table, &structure, &mut packed).unwrap();
            prop_assert_eq!(packed, wire);
        }
    }
}
