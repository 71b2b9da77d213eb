//! The header that every management datagram starts with (IBTA 13.4.2).

use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::Error;
use crate::codes::codes;

codes! {
    /// A management class.
    pub struct Class(u8) {
        /// Subnet management, routed by LID.
        SUBNET = 0x01,
        /// Subnet administration.
        SUBNET_ADMINISTRATION = 0x03,
        /// Performance management.
        PERFORMANCE = 0x04,
        /// Baseboard management.
        BASEBOARD = 0x05,
        /// Device management.
        DEVICE = 0x06,
        /// Connection management.
        COMMUNICATION = 0x07,
        /// SNMP tunnelling.
        SNMP = 0x08,
        /// Device administration.
        DEVICE_ADMINISTRATION = 0x10,
        /// Boot information.
        BOOT_INFORMATION = 0x12,
        /// Congestion control.
        CONGESTION = 0x21,
        /// Subnet management, routed by a list of ports.
        SUBNET_DIRECTED = 0x81,
    }
}

impl Class {
    /// Whether its datagrams go to queue pair 0.
    pub const fn is_subnet_management(self) -> bool {
        matches!(self, Self::SUBNET | Self::SUBNET_DIRECTED)
    }

    /// Whether it is a vendor's class whose datagrams carry the vendor's OUI.
    pub const fn has_oui(self) -> bool {
        matches!(self.0, 0x30..=0x4f)
    }
}

codes! {
    /// What a datagram asks for or answers. The top bit marks a response.
    pub struct Method(u8) {
        /// Reads an attribute.
        GET = 0x01,
        /// Writes an attribute.
        SET = 0x02,
        /// A message that expects no response.
        SEND = 0x03,
        /// An agent's notice to its manager.
        TRAP = 0x05,
        /// A manager's notice to a subscriber.
        REPORT = 0x06,
        /// Ends the repeats of a trap.
        TRAP_REPRESS = 0x07,
        /// Reads every matching record.
        GET_TABLE = 0x12,
        /// Reads the nodes along a path.
        GET_TRACE_TABLE = 0x13,
        /// Reads paths between several ports.
        GET_MULTI = 0x14,
        /// Removes a record.
        DELETE = 0x15,
        /// Answers `GET` and `SET`.
        GET_RESPONSE = 0x81,
        /// Answers `REPORT`.
        REPORT_RESPONSE = 0x86,
        /// Answers `GET_TABLE` and `GET_TRACE_TABLE`.
        GET_TABLE_RESPONSE = 0x92,
        /// Answers `GET_MULTI`.
        GET_MULTI_RESPONSE = 0x94,
        /// Answers `DELETE`.
        DELETE_RESPONSE = 0x95,
    }
}

impl Method {
    const RESPONSE_BIT: u8 = 0x80;

    /// Whether it ends a transaction.
    pub const fn is_response(self) -> bool {
        self.0 & Self::RESPONSE_BIT != 0 || matches!(self, Self::TRAP_REPRESS)
    }

    /// The method that answers this one.
    #[must_use]
    pub const fn response(self) -> Self {
        match self {
            Self::SET => Self::GET_RESPONSE,
            Self::TRAP => Self::TRAP_REPRESS,
            Self::GET_TRACE_TABLE => Self::GET_TABLE_RESPONSE,
            _ => Self(self.0 | Self::RESPONSE_BIT),
        }
    }
}

codes! {
    /// How a request ended (IBTA 13.4.7). The upper byte belongs to the class.
    pub struct Status(u16) {
        /// It was carried out.
        OK = 0,
        /// Try again later.
        BUSY = 0x0001,
        /// Ask the port that the attached ClassPortInfo names.
        REDIRECT = 0x0002,
        /// The base version, class or class version is not supported.
        BAD_VERSION = 0x0004,
        /// The method is not supported.
        BAD_METHOD = 0x0008,
        /// The method is not supported on this attribute.
        BAD_ATTRIBUTE = 0x000c,
        /// The attribute or its modifier holds an invalid value.
        BAD_VALUE = 0x001c,
    }
}

/// The common header of a management datagram.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Header {
    /// The version of this header: [`Header::BASE_VERSION`].
    pub base_version: u8,
    /// The management class.
    pub class: Class,
    /// The version of the class.
    pub class_version: u8,
    /// The method.
    pub method: Method,
    /// The outcome, in a response. A directed route keeps its direction in the top bit.
    pub status: Status,
    /// For the class's own use. A directed route keeps its hop pointer and hop count here.
    pub class_specific: u16,
    /// Pairs a response with its request.
    pub transaction_id: u64,
    /// The attribute, numbered within the class.
    pub attribute: u16,
    /// The field after the attribute, which the specification reserves.
    pub reserved: u16,
    /// Narrows the attribute: a port or a block of a table, say.
    pub modifier: u32,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Wire {
    base_version: u8,
    class: u8,
    class_version: u8,
    method: u8,
    status: U16,
    class_specific: U16,
    transaction_id: U64,
    attribute: U16,
    reserved: U16,
    modifier: U32,
}

impl Header {
    /// The header's size.
    pub const LEN: usize = size_of::<Wire>();
    /// The only base version there is.
    pub const BASE_VERSION: u8 = 1;

    /// A header of the current base version, with its other fields zero.
    pub fn new(class: Class, class_version: u8, method: Method, attribute: u16) -> Self {
        let base_version = Self::BASE_VERSION;
        Self { base_version, class, class_version, method, attribute, ..Self::default() }
    }

    /// Reads the header at the start of `bytes`.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let (wire, _) = Wire::ref_from_prefix(bytes).map_err(|_| Self::truncated(bytes.len()))?;
        Ok(Self {
            base_version: wire.base_version,
            class: Class(wire.class),
            class_version: wire.class_version,
            method: Method(wire.method),
            status: Status(wire.status.get()),
            class_specific: wire.class_specific.get(),
            transaction_id: wire.transaction_id.get(),
            attribute: wire.attribute.get(),
            reserved: wire.reserved.get(),
            modifier: wire.modifier.get(),
        })
    }

    /// Writes the header at the start of `bytes`.
    pub fn emit(&self, bytes: &mut [u8]) -> Result<(), Error> {
        let error = Self::truncated(bytes.len());
        *bytes.first_chunk_mut().ok_or(error)? = self.to_bytes();
        Ok(())
    }

    /// The header as it is on the wire.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        zerocopy::transmute!(Wire {
            base_version: self.base_version,
            class: self.class.0,
            class_version: self.class_version,
            method: self.method.0,
            status: self.status.0.into(),
            class_specific: self.class_specific.into(),
            transaction_id: self.transaction_id.into(),
            attribute: self.attribute.into(),
            reserved: self.reserved.into(),
            modifier: self.modifier.into(),
        })
    }

    /// The header of the answer to this request.
    #[must_use]
    pub fn response(&self, status: Status) -> Self {
        Self { method: self.method.response(), status, ..*self }
    }

    fn truncated(available: usize) -> Error {
        Error::Truncated { field: "MAD header", offset: 0, needed: Self::LEN, available }
    }
}
