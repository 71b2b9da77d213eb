use std::time::Duration;

use softib_wire::packet::*;
use softib_wire::{Error, PKey, Psn, QKey, Qpn, RKey};

use crate::{emitted, hex};

const RDETH: &str = "00 e1e2e3";
const DETH: &str = "d1d2d3d4 00 d5d6d7";
const XRCETH: &str = "00 c1c2c3";
const FETH: &str = "000000 12";
const RETH: &str = "1112131415161718 21222324 31323334";
const ATOMIC: &str = "4142434445464748 51525354 6162636465666768 7172737475767778";
const AETH: &str = "62 a1a2a3";
const ATOMIC_ACK: &str = "8182838485868788";
const IMMEDIATE: &str = "91929394";
const IETH: &str = "b1b2b3b4";

fn every_header(opcode: u8) -> Headers {
    Headers {
        bth: Bth::new(Opcode(opcode), Qpn::new(0x11), Psn::new(0x22)),
        rdeth: Some(Rdeth { ee_context: 0xe1e2e3 }),
        deth: Some(Deth { qkey: QKey(0xd1d2d3d4), source_qp: Qpn::new(0xd5d6d7) }),
        xrceth: Some(Xrceth { srq: 0xc1c2c3 }),
        feth: Some(Feth { selectivity: 1, placement: 2 }),
        reth: Some(Reth {
            address: 0x1112131415161718,
            rkey: RKey(0x21222324),
            length: 0x31323334,
        }),
        atomic: Some(AtomicEth {
            address: 0x4142434445464748,
            rkey: RKey(0x51525354),
            swap_or_add: 0x6162636465666768,
            compare: 0x7172737475767778,
        }),
        aeth: Some(Aeth { syndrome: Syndrome::Nak(NakCode::REMOTE_ACCESS_ERROR), msn: 0xa1a2a3 }),
        atomic_ack: Some(0x8182838485868788),
        immediate: Some(0x91929394),
        invalidate: Some(RKey(0xb1b2b3b4)),
    }
}

/// What the specification puts after the BTH, if it defines the opcode.
fn specified(opcode: u8) -> Option<Vec<&'static str>> {
    let (base, operation) = (opcode & 0xe0, opcode & 0x1f);
    let is_response = (0x0d..=0x12).contains(&operation);
    let mut headers = match (base, operation) {
        (0x00, ..=0x14 | 0x16 | 0x17 | 0x1c | 0x1d) | (0x20, ..=0x0b) => vec![],
        (0x40, _) if is_response => vec![RDETH],
        (0x40, ..=0x15 | 0x1c) => vec![RDETH, DETH],
        (0x60, 0x04 | 0x05) => vec![DETH],
        (0xa0, _) if is_response => vec![],
        (0xa0, ..=0x14 | 0x16 | 0x17) => vec![XRCETH],
        _ => return None,
    };
    headers.extend_from_slice(match operation {
        0x03 | 0x05 | 0x09 => &[IMMEDIATE],
        0x06 | 0x0a | 0x0c | 0x1d => &[RETH],
        0x0b => &[RETH, IMMEDIATE],
        0x0d | 0x0f | 0x10 | 0x11 => &[AETH],
        0x12 => &[AETH, ATOMIC_ACK],
        0x13 | 0x14 => &[ATOMIC],
        0x16 | 0x17 => &[IETH],
        0x1c => &[FETH, RETH],
        _ => &[],
    });
    Some(headers)
}

#[test]
fn every_opcode_has_the_specified_headers_in_order() {
    let mut longest = 0;
    for opcode in 0..=255 {
        let extensions = specified(opcode);
        assert_eq!(Opcode(opcode).operation().is_some(), extensions.is_some(), "{opcode:#x}");
        let extensions = extensions.unwrap_or_default().concat();
        let bytes = hex(&format!("{opcode:02x} 00 ffff 00 000011 00 000022 {extensions}"));

        assert_eq!(emitted(|buffer| every_header(opcode).emit(buffer)), bytes, "{opcode:#x}");
        let (parsed, len) = Headers::parse(&bytes).unwrap();
        assert_eq!((len, parsed.wire_len()), (bytes.len(), bytes.len()), "{opcode:#x}");
        assert_eq!(emitted(|buffer| parsed.emit(buffer)), bytes, "{opcode:#x}");
        longest = longest.max(len);
    }
    assert_eq!(longest, Headers::MAX_LEN);
}

#[test]
fn each_field_of_the_bth_has_its_own_bits() {
    let zero = Bth::default();
    for (bth, bytes) in [
        (Bth { opcode: Opcode(0xa5), ..zero }, "a5 00 0000 00 000000 00 000000"),
        (Bth { solicited: true, ..zero }, "00 80 0000 00 000000 00 000000"),
        (Bth { migrated: true, ..zero }, "00 40 0000 00 000000 00 000000"),
        (Bth { pad_count: 3, ..zero }, "00 30 0000 00 000000 00 000000"),
        (Bth { version: 15, ..zero }, "00 0f 0000 00 000000 00 000000"),
        (Bth { pkey: PKey(0x8102), ..zero }, "00 00 8102 00 000000 00 000000"),
        (Bth { fecn: true, ..zero }, "00 00 0000 80 000000 00 000000"),
        (Bth { becn: true, ..zero }, "00 00 0000 40 000000 00 000000"),
        (Bth { dest_qp: Qpn::new(0xabcdef), ..zero }, "00 00 0000 00 abcdef 00 000000"),
        (Bth { ack_request: true, ..zero }, "00 00 0000 00 000000 80 000000"),
        (Bth { psn: Psn::new(0xfedcba), ..zero }, "00 00 0000 00 000000 00 fedcba"),
    ] {
        assert_eq!(bth.to_bytes()[..], hex(bytes));
        assert_eq!(Bth::parse(&hex(bytes)), Ok(bth));
    }
}

#[test]
fn syndromes_have_their_meanings_and_all_survive_a_round_trip() {
    assert_eq!(Syndrome::from_bits(0x1f), Syndrome::ACK);
    assert_eq!(Syndrome::from_bits(0x2c), Syndrome::RnrNak { timer: 12 });
    assert_eq!(Syndrome::from_bits(0x60), Syndrome::Nak(NakCode::PSN_SEQUENCE_ERROR));
    assert!((0..=255).all(|bits| Syndrome::from_bits(bits).into_bits() == bits));
    let delays = [0, 1, 12, 31].map(Syndrome::rnr_delay);
    assert_eq!(delays, [655_360, 10, 640, 491_520].map(Duration::from_micros));
}

#[test]
fn only_the_packet_that_ends_a_message_keeps_its_immediate() {
    let write = Operation::WriteOnlyWithImmediate;
    assert_eq!(write.at(Position::First), Operation::WriteFirst);
    assert_eq!(write.at(Position::Middle), Operation::WriteMiddle);
    assert_eq!(write.at(Position::Last), Operation::WriteLastWithImmediate);
    assert_eq!(Operation::FetchAdd.at(Position::First), Operation::FetchAdd);
}

#[test]
fn errors_name_the_header_and_its_offset() {
    let cut = Headers::parse(&hex("0a00ffff 00000011 00000022 1112")).unwrap_err();
    assert_eq!(cut.to_string(), "RETH at offset 12 needs 16 bytes, but 2 remain");
    let lacking = Headers { immediate: None, ..every_header(0x0b) };
    assert_eq!(lacking.emit(&mut [0; 64]), Err(Error::Missing { field: "ImmDt", offset: 28 }));
}
