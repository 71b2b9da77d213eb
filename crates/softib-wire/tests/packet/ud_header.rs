use softib_wire::packet::*;
use softib_wire::{Error, Lid, PKey, Psn, QKey, Qpn};

use crate::{GIDS, emitted, hex, with_route};

fn filled(layout: UdLayout) -> UdHeader {
    let mut header = UdHeader::new(layout, 5).unwrap();
    if let Some(lrh) = &mut header.lrh {
        *lrh =
            Lrh { virtual_lane: 15, service_level: 9, dlid: Lid(0x102), slid: Lid(0x304), ..*lrh };
    }
    if let Some(ethernet) = &mut header.ethernet {
        (ethernet.destination, ethernet.source) = ([0xd0; 6], [0x50; 6]);
    }
    if let Some(vlan) = &mut header.vlan {
        (vlan.priority, vlan.drop_eligible, vlan.id) = (5, true, 0x678);
    }
    match &mut header.network {
        Network::Grh(grh) | Network::Ipv6(grh, _) => *grh = with_route(*grh),
        Network::Ipv4(ip, _) => {
            (ip.source, ip.destination) = ([10, 0, 0, 1].into(), [10, 0, 0, 2].into());
            (ip.type_of_service, ip.id, ip.time_to_live, ip.checksum) = (0xab, 0x1234, 9, 0x5678);
        }
        _ => {}
    }
    if let Network::Ipv4(_, udp) | Network::Ipv6(_, udp) = &mut header.network {
        udp.source_port = 0xc001;
    }
    header.bth.solicited = true;
    header.bth.pkey = PKey(0x8001);
    (header.bth.dest_qp, header.bth.psn) = (Qpn::new(0x111213), Psn::new(0x212223));
    header.deth = Deth { qkey: QKey(0x31323334), source_qp: Qpn::new(0x414243) };
    header.immediate = header.immediate.map(|_| 0x51525354);
    header
}

/// Five payload bytes take eight, so BTH through ICRC is 32 bytes, or 36 with immediate data.
fn specified(layout: UdLayout) -> String {
    let len = if layout.immediate { 36 } else { 32 };
    let udp = format!("c001 12b7 {:04x} 0000", len + 8);
    let (ether_type, network) = match layout.network {
        UdNetwork::Grh => ("8915", format!("6abcdef1 {len:04x} 1b 40 {GIDS}")),
        UdNetwork::Ipv6 => ("86dd", format!("6abcdef1 {:04x} 11 40 {GIDS} {udp}", len + 8)),
        UdNetwork::Ipv4 => {
            ("0800", format!("45 ab {:04x} 1234 4000 09 11 5678 0a000001 0a000002 {udp}", len + 28))
        }
        _ => ("0000", String::new()),
    };
    let lnh = if network.is_empty() { 2 } else { 3 };
    let words = (8 + hex(&network).len() + len) / 4;
    let outer_type = if layout.vlan { "8100" } else { ether_type };
    let opcode = if layout.immediate { "65" } else { "64" };
    let parts = [
        (layout.lrh, format!("f0 9{lnh} 0102 {words:04x} 0304")),
        (layout.ethernet, format!("d0d0d0d0d0d0 505050505050 {outer_type}")),
        (layout.vlan, format!("b678 {ether_type}")),
        (true, network),
        (true, format!("{opcode} b0 8001 00 111213 00 212223  31323334 00 414243")),
        (layout.immediate, "51525354".into()),
    ];
    parts.into_iter().filter_map(|(is_present, text)| is_present.then_some(text)).collect()
}

#[test]
fn every_mix_of_headers_has_the_specified_bytes() {
    for network in [UdNetwork::None, UdNetwork::Grh, UdNetwork::Ipv4, UdNetwork::Ipv6] {
        for mix in 0..16 {
            let [lrh, ethernet, vlan, immediate] = [1, 2, 4, 8].map(|bit| mix & bit != 0);
            let layout = UdLayout { lrh, ethernet, vlan, network, immediate };
            let (header, bytes) = (filled(layout), hex(&specified(layout)));
            assert_eq!(emitted(|buffer| header.emit(buffer)), bytes, "{layout:?}");
            assert_eq!(UdHeader::parse_as(layout, &bytes), Ok((header, bytes.len())), "{layout:?}");
            assert!(header.emit(&mut vec![0; bytes.len() - 1]).is_err(), "{layout:?}");
        }
    }
}

#[test]
fn a_mad_is_72_words_or_82_with_a_grh() {
    let words = |network| {
        let layout = UdLayout { lrh: true, network, ..UdLayout::default() };
        UdHeader::new(layout, 256).unwrap().lrh.unwrap().packet_words
    };
    assert_eq!([words(UdNetwork::None), words(UdNetwork::Grh)], [72, 82]);
}

#[test]
fn parsing_refuses_what_linux_refuses() {
    let layout = UdLayout { lrh: true, network: UdNetwork::Grh, ..UdLayout::default() };
    let sound = hex(&specified(layout));
    assert_eq!(UdHeader::parse(&sound), Ok((filled(layout), 68)));
    for (field, offset, byte, value) in [
        ("LRH link version", 0, 0xf1, 1),
        ("LNH", 1, 0x91, 1),
        ("GRH version", 8, 0x4a, 4),
        ("GRH next header", 14, 0x11, 0x11),
        ("BTH opcode", 48, 0x04, 4),
        ("BTH version", 49, 0xb2, 2),
    ] {
        let mut bytes = sound.clone();
        bytes[offset] = byte;
        assert_eq!(UdHeader::parse(&bytes), Err(Error::Invalid { field, offset, value }));
    }
}
