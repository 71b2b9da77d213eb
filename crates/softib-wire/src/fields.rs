//! Packing and unpacking by a caller's table of fields, as Linux's `ib_pack` and `ib_unpack` do.
//!
//! ```
//! use softib_wire::fields::{self, Field};
//!
//! // A structure of two one-byte members, packed into the halves of one byte.
//! let table = [Field::new("lane", 0..1, 0, 0, 4), Field::new("version", 1..2, 0, 4, 4)];
//! let mut wire = [0];
//! fields::pack(&table, &[15, 2], &mut wire)?;
//! assert_eq!(wire, [0xf2]);
//! # Ok::<(), softib_wire::Error>(())
//! ```

use core::ops::Range;

use crate::Error;
use crate::packet::cursor::truncated;

/// Ties a member of a structure to a field on the wire.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    name: &'static str,
    member: Range<usize>,
    first_bit: u64,
    bits: u32,
}

impl Field {
    /// A field of `bits` bits that starts `bit` bits after the most significant bit of 32-bit word
    /// number `word`, and whose value is in the bytes `member` of the structure.
    ///
    /// For up to 64 bits the member is a big-endian number of 1, 2, 4 or 8 bytes. A longer field
    /// is whole bytes, as many as its member has.
    pub const fn new(
        name: &'static str,
        member: Range<usize>,
        word: u32,
        bit: u32,
        bits: u32,
    ) -> Self {
        Self { name, member, first_bit: 32 * word as u64 + bit as u64, bits }
    }

    /// Bits that are packed as zeros and skipped when unpacking.
    pub const fn reserved(word: u32, bit: u32, bits: u32) -> Self {
        Self::new("reserved", 0..0, word, bit, bits)
    }

    fn is_number(&self) -> bool {
        self.bits <= u64::BITS
    }

    fn invalid(&self, value: u64) -> Error {
        Error::Invalid { field: self.name, offset: self.wire_bytes().start, value }
    }

    fn wire_bytes(&self) -> Range<usize> {
        let index = |bytes| usize::try_from(bytes).unwrap_or(usize::MAX);
        index(self.first_bit / 8)..index((self.first_bit + u64::from(self.bits)).div_ceil(8))
    }

    /// The bits of its last byte that come after it.
    fn slack(&self) -> u64 {
        (self.first_bit + u64::from(self.bits)).wrapping_neg() % 8
    }

    fn check(&self, structure_len: usize, wire_len: usize) -> Result<(), Error> {
        for (range, len) in [(self.member.clone(), structure_len), (self.wire_bytes(), wire_len)] {
            if range.end > len {
                return Err(truncated(self.name, range.start, range.len(), len));
            }
        }
        let is_sound = if self.is_number() {
            matches!(self.member.len(), 0 | 1 | 2 | 4 | 8)
        } else {
            self.first_bit.is_multiple_of(8)
                && self.bits.is_multiple_of(8)
                && [0, self.wire_bytes().len()].contains(&self.member.len())
        };
        if is_sound && self.member.start <= self.member.end {
            return Ok(());
        }
        Err(Error::BadField { field: self.name, bits: self.bits, member_len: self.member.len() })
    }
}

fn load(bytes: &[u8]) -> u128 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u128::from(byte))
}

fn store(number: u128, bytes: &mut [u8]) {
    bytes.copy_from_slice(&number.to_be_bytes()[size_of::<u128>() - bytes.len()..]);
}

/// Writes each field's member into `wire`, and keeps every bit that no field covers.
///
/// A value too wide for its field is an error. The fields before a failed one are written.
pub fn pack(table: &[Field], structure: &[u8], wire: &mut [u8]) -> Result<(), Error> {
    for field in table {
        field.check(structure.len(), wire.len())?;
        let (member, bytes) = (&structure[field.member.clone()], &mut wire[field.wire_bytes()]);
        if field.is_number() {
            let (value, mask) = (load(member), (1 << field.bits) - 1);
            if value > mask {
                return Err(field.invalid(value as u64));
            }
            store((load(bytes) & !(mask << field.slack())) | (value << field.slack()), bytes);
        } else if member.is_empty() {
            bytes.fill(0);
        } else {
            bytes.copy_from_slice(member);
        }
    }
    Ok(())
}

/// Reads each field of `wire` into its member, and keeps every other byte of `structure`.
///
/// A value too wide for its member is an error. The fields before a failed one are read.
pub fn unpack(table: &[Field], wire: &[u8], structure: &mut [u8]) -> Result<(), Error> {
    for field in table {
        field.check(structure.len(), wire.len())?;
        let (member, bytes) = (&mut structure[field.member.clone()], &wire[field.wire_bytes()]);
        if member.is_empty() {
            continue;
        }
        if field.is_number() {
            let value = (load(bytes) >> field.slack()) & ((1 << field.bits) - 1);
            if value >> (8 * member.len()) != 0 {
                return Err(field.invalid(value as u64));
            }
            store(value, member);
        } else {
            member.copy_from_slice(bytes);
        }
    }
    Ok(())
}
