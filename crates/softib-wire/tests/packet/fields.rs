use softib_wire::Error;
use softib_wire::fields::{Field, pack, unpack};

use crate::hex;

const TABLE: [Field; 7] = [
    Field::new("nibble", 0..1, 0, 0, 4),
    Field::reserved(0, 4, 1),
    Field::new("eleven", 1..3, 0, 5, 11),
    // The second half of word 0 and the first byte of word 1 belong to no field.
    Field::new("twenty_four", 3..7, 1, 8, 24),
    Field::new("forty_eight", 7..15, 2, 4, 48),
    Field::reserved(3, 20, 12),
    Field::new("bytes", 15..24, 4, 0, 72),
];
const STRUCTURE: &str = "0a 0567 00112233 0000414243444546 818283848586878889";

#[test]
fn packing_writes_each_field_and_keeps_the_other_bits() {
    let mut wire = [0xff; 26];
    pack(&TABLE, &hex(STRUCTURE), &mut wire).unwrap();
    assert_eq!(wire[..], hex("a567ffff ff112233 f4142434 44546000 818283848586878889 ff"));
}

#[test]
fn unpacking_finds_a_wide_field_beyond_the_first_word() {
    let mut structure = [0xff; 24];
    let wire = hex("ad67ffff ff112233 f4142434 44546fff 818283848586878889");
    unpack(&TABLE, &wire, &mut structure).unwrap();
    assert_eq!(structure[..], hex(STRUCTURE));
}

#[test]
fn a_table_touches_no_byte_beyond_its_last_field() {
    let mut wire = [0; 14];
    pack(&[Field::new("type", 0..2, 3, 0, 16)], &[0x89, 0x15], &mut wire).unwrap();
    assert_eq!(wire[12..], [0x89, 0x15]);
}

#[test]
fn what_does_not_fit_is_refused_by_name() {
    let packing = |field, structure: &[u8]| pack(&[field], structure, &mut [0; 16]).unwrap_err();
    assert_eq!(
        packing(Field::new("lane", 0..1, 1, 0, 4), &[16]),
        Error::Invalid { field: "lane", offset: 4, value: 16 }
    );
    assert_eq!(
        packing(Field::new("late", 0..2, 3, 24, 16), &[0; 2]),
        Error::Truncated { field: "late", offset: 15, needed: 2, available: 1 }
    );
    assert_eq!(
        packing(Field::new("odd", 0..3, 0, 0, 24), &[0; 3]),
        Error::BadField { field: "odd", bits: 24, member_len: 3 }
    );
    assert_eq!(
        packing(Field::new("askew", 0..9, 0, 4, 72), &[0; 9]),
        Error::BadField { field: "askew", bits: 72, member_len: 9 }
    );
    assert_eq!(
        unpack(&[Field::new("narrow", 0..1, 0, 0, 16)], &[1, 0], &mut [0]),
        Err(Error::Invalid { field: "narrow", offset: 0, value: 0x100 })
    );
}

#[cfg(feature = "serde")]
#[test]
fn serde_makes_no_number_wider_than_its_field() {
    use serde::Deserialize;
    use serde::de::value::{Error, SeqDeserializer};
    use softib_wire::{Psn, Qpn};

    let holding = |value: u32| SeqDeserializer::<_, Error>::new([value].into_iter());
    assert_eq!(Qpn::deserialize(holding(0xff_ffff)), Ok(Qpn::MULTICAST));
    assert!(Qpn::deserialize(holding(1 << 24)).unwrap_err().to_string().contains("24 bits"));
    assert!(Psn::deserialize(holding(1 << 24)).is_err());
}
