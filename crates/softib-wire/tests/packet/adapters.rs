use softib_wire::adapter::*;
use softib_wire::packet::Grh;
use softib_wire::{Lid, Qpn};

use crate::{GIDS, hex, with_route};

#[test]
fn an_ehca_address_vector_in_both_layouts() {
    let grh = Grh { flow_label: 0x4def1, ..with_route(Grh::default()) };
    // The driver shifts the traffic class, 0xab, left by 19 bits and not by 20.
    for (layout, wd_0) in
        [(EhcaGrhLayout::Driver, 0x655c_def1), (EhcaGrhLayout::Standard, 0x6ab4_def1)]
    {
        let vector = EhcaUdAv {
            service_level: 5,
            lnh: EhcaUdAv::GLOBAL,
            dlid: Lid(0x1234),
            source_path_bits: 3,
            inter_packet_delay: 11,
            mtu_code: 4,
            grh: EhcaGrh::new(&grh, layout).unwrap(),
        };
        let front = "05 01 1234 000000 03 00 0b 00 04 00000000 0000000000000000";
        let bytes = hex(&format!("{front} {wd_0:08x} 0000 1b 40 {GIDS}"));
        assert_eq!(vector.to_bytes()[..], bytes);
        assert_eq!(EhcaUdAv::parse(&bytes), Ok(vector));
        assert_eq!(vector.grh.to_grh(layout), grh);

        let wide = [u64::from(wd_0) << 32 | 0x1b40, 0xfe80 << 48, 1, 0xfe80 << 48, 2];
        let narrow = [wd_0, 0x1b40, 0xfe80_0000, 0, 0, 1, 0xfe80_0000, 0, 0, 2];
        assert_eq!((vector.grh.words64(), vector.grh.words32()), (wide, narrow));
        assert_eq!([EhcaGrh::from_words64(wide), EhcaGrh::from_words32(narrow)], [vector.grh; 2]);
    }
}

#[test]
fn the_ehca_drivers_layout_has_no_room_for_a_20_bit_flow_label() {
    let error = EhcaGrh::new(&with_route(Grh::default()), EhcaGrhLayout::Driver).unwrap_err();
    assert_eq!(error.to_string(), "eHCA flow label at offset 25 cannot be 0xcdef1");
}

#[test]
fn the_inter_packet_delay_follows_from_the_rates() {
    // A 12x link of 2.5 Gb/s lanes.
    for (rate_code, delay, back) in
        [(0, 0, 0), (2, 11, 2), (5, 5, 5), (3, 2, 3), (6, 1, 6), (4, 0, 0), (10, 0, 0)]
    {
        assert_eq!(EhcaUdAv::delay_for_rate(rate_code, 12), Ok(delay));
        let vector = EhcaUdAv { inter_packet_delay: delay, ..EhcaUdAv::default() };
        assert_eq!(vector.rate_code(12), back);
    }
    assert!(EhcaUdAv::delay_for_rate(1, 12).is_err());
}

#[test]
fn a_mad_ifc_mailbox_in_both_layouts() {
    let source = MadIfcSource {
        local_qpn: Qpn::new(0x111213),
        remote_qpn: Qpn::new(0x212223),
        service_level: 0xa,
        path_bits: 0x35,
        remote_lid: Lid(0x4142),
        pkey_index: 0x5152,
        grh: Some(with_route(Grh::default())),
    };
    let mailbox = MadIfcMailbox { mad: std::array::from_fn(|index| index as u8), source };
    for (layout, words) in [
        (MadIfcLayout::Ipxe, "00111213 00212223 a0b54142 00005152 00000000"),
        (MadIfcLayout::Mthca, "00111213 00000000 00212223 a0b54142 00005152"),
    ] {
        let mut bytes = [0; 512];
        bytes[..0x100].copy_from_slice(&mailbox.mad);
        bytes[0x100..0x114].copy_from_slice(&hex(words));
        bytes[0x140..0x168].copy_from_slice(&hex(&format!("6abcdef1 0000 1b 40 {GIDS}")));
        assert_eq!(mailbox.to_bytes(layout), bytes);
        assert_eq!(MadIfcMailbox::parse(layout, &bytes), Ok(mailbox));
        assert!(MadIfcMailbox::parse(layout, &bytes[..511]).is_err());
    }
}

#[test]
fn mad_ifc_modifiers_in_both_layouts() {
    let plain = MadIfcModifiers { port: 2, ..MadIfcModifiers::default() };
    let sourced = MadIfcModifiers { has_source: true, remote_lid: Lid(0x4142), ..plain };
    for (layout, modifiers, opcode, input) in [
        (MadIfcLayout::Mthca, MadIfcModifiers { skip_m_key_check: true, ..plain }, 1, 2),
        (MadIfcLayout::Ipxe, MadIfcModifiers { skip_b_key_check: true, ..plain }, 2, 2),
        (MadIfcLayout::Mthca, sourced, 4, 0x4142_0002),
        (MadIfcLayout::Ipxe, sourced, 0, 0x4142_0102),
    ] {
        assert_eq!(modifiers.to_raw(layout), (opcode, input));
        assert_eq!(MadIfcModifiers::from_raw(layout, opcode, input), modifiers);
    }
}

#[test]
fn the_command_register() {
    let register = CommandRegister {
        input_address: 0x1112131415161718,
        input_modifier: 0x21222324,
        output_address: 0x3132333435363738,
        token: 0x4142,
        status: 0x51,
        go: true,
        event: false,
        opcode_modifier: 3,
        opcode: CommandRegister::MAD_IFC,
    };
    let bytes = hex("1112131415161718 21222324 3132333435363738 41420000 51803024");
    assert_eq!(register.to_bytes()[..], bytes);
    assert_eq!(CommandRegister::parse(&bytes), Ok(register));
    assert_eq!(CommandRegister { event: true, ..register }.to_bytes()[25], 0xc0);
}
