//! Reading and writing a buffer front to back, with errors that name the field.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Error;

/// A header of fixed size, and the struct that lays it out.
pub(crate) trait Header: Sized {
    const NAME: &'static str;
    type Wire: FromBytes + IntoBytes + Immutable;

    fn from_wire(wire: Self::Wire) -> Self;
    fn to_wire(&self) -> Self::Wire;
}

/// Gives a [`Header`] its public `LEN`, `parse` and `to_bytes`.
macro_rules! public_codec {
    ($($header:ty: $len:literal),*) => {$(
        impl $header {
            /// Its size on the wire.
            pub const LEN: usize = $len;

            /// Reads it from the start of `bytes`.
            #[inline]
            pub fn parse(bytes: &[u8]) -> Result<Self, $crate::Error> {
                $crate::packet::cursor::Reader::new(bytes).header()
            }

            /// Its wire form. A value too wide for its field loses its high bits.
            #[inline]
            pub fn to_bytes(&self) -> [u8; $len] {
                zerocopy::transmute!($crate::packet::cursor::Header::to_wire(self))
            }
        }
    )*};
}
pub(crate) use public_codec;

#[cold]
pub(crate) fn truncated(field: &'static str, offset: usize, needed: usize, len: usize) -> Error {
    Error::Truncated { field, offset, needed, available: len.saturating_sub(offset) }
}

/// Refuses a field that does not hold the one value that it may.
pub(crate) fn expect<T: PartialEq + Into<u64>>(
    field: &'static str,
    offset: usize,
    found: T,
    wanted: T,
) -> Result<(), Error> {
    unexpected(found, wanted).map_or(Ok(()), |value| Err(Error::Invalid { field, offset, value }))
}

/// As [`expect`], where another value means another protocol.
pub(crate) fn expect_rdma<T: PartialEq + Into<u64>>(
    field: &'static str,
    offset: usize,
    found: T,
    wanted: T,
) -> Result<(), Error> {
    unexpected(found, wanted).map_or(Ok(()), |value| Err(Error::Foreign { field, offset, value }))
}

fn unexpected<T: PartialEq + Into<u64>>(found: T, wanted: T) -> Option<u64> {
    (found != wanted).then(|| found.into())
}

/// The value for a length field that counts up to `limit` bytes.
pub(crate) fn fit(field: &'static str, length: usize, limit: usize) -> Result<u16, Error> {
    u16::try_from(length).ok().filter(|_| length <= limit).ok_or(Error::TooLong {
        field,
        length,
        limit,
    })
}

pub(crate) struct Reader<'a> {
    bytes: &'a [u8],
    pub offset: usize,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, offset: 0 }
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.bytes.get(self.offset..).unwrap_or_default()
    }

    #[inline(always)]
    pub fn read<T: FromBytes>(&mut self, field: &'static str) -> Result<T, Error> {
        let Ok((value, _)) = T::read_from_prefix(self.rest()) else {
            return Err(truncated(field, self.offset, size_of::<T>(), self.bytes.len()));
        };
        self.offset += size_of::<T>();
        Ok(value)
    }

    #[inline(always)]
    pub fn header<H: Header>(&mut self) -> Result<H, Error> {
        Ok(H::from_wire(self.read(H::NAME)?))
    }

    #[inline(always)]
    pub fn header_if<H: Header>(&mut self, is_present: bool) -> Result<Option<H>, Error> {
        Ok(if is_present { Some(self.header()?) } else { None })
    }
}

pub(crate) struct Writer<'a> {
    bytes: &'a mut [u8],
    pub offset: usize,
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self { bytes, offset: 0 }
    }

    pub fn written(&self) -> &[u8] {
        &self.bytes[..self.offset]
    }

    #[inline(always)]
    pub fn put(&mut self, field: &'static str, bytes: &[u8]) -> Result<(), Error> {
        let len = self.bytes.len();
        let Some(room) = self.bytes.get_mut(self.offset..self.offset + bytes.len()) else {
            return Err(truncated(field, self.offset, bytes.len(), len));
        };
        room.copy_from_slice(bytes);
        self.offset += bytes.len();
        Ok(())
    }

    #[inline(always)]
    pub fn header<H: Header>(&mut self, header: &H) -> Result<(), Error> {
        self.put(H::NAME, header.to_wire().as_bytes())
    }

    #[inline(always)]
    pub fn header_if<H: Header>(&mut self, is_due: bool, header: Option<H>) -> Result<(), Error> {
        match (is_due, header) {
            (false, _) => Ok(()),
            (true, Some(header)) => self.header(&header),
            (true, None) => Err(Error::Missing { field: H::NAME, offset: self.offset }),
        }
    }
}

/// Declares a big-endian 32-bit word whose fields run from the most significant bit down.
macro_rules! word {
    ($name:ident { $($fields:tt)* }) => {
        #[bitfield_struct::bitfield(
            u32,
            order = Msb,
            repr = zerocopy::big_endian::U32,
            from = zerocopy::big_endian::U32::new,
            into = zerocopy::big_endian::U32::get,
            debug = false
        )]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        pub(crate) struct $name { $($fields)* }
    };
}
pub(crate) use word;
