//! Transfers longer than one datagram (IBTA 13.6).

use super::layout::layouts;
use super::{Class, sa};

/// The only version there is.
pub const VERSION: u8 = 1;
/// Where [`Header`] starts.
pub const HEADER_OFFSET: usize = 24;
/// Where the bytes start that a payload length counts: the class's header, then the data.
pub const PAYLOAD_OFFSET: usize = 36;

/// Values of [`Header::kind`].
pub mod kind {
    /// A segment.
    pub const DATA: u8 = 1;
    /// Acknowledges segments and opens the window.
    pub const ACK: u8 = 2;
    /// The receiver has no room.
    pub const STOP: u8 = 3;
    /// The transfer broke a rule.
    pub const ABORT: u8 = 4;
}

layouts! {
    /// What follows the common header in the classes that use the protocol.
    pub struct Header {
        version: u8 = 8, kind: u8 = 8, response_time: u8 = 5, last: bool = 1, first: bool = 1, active: bool = 1,
        status: u8 = 8, segment: u32 = 32, length_or_window: u32 = 32,
    }
}

/// The size of the headers that every segment repeats, if `class` uses the protocol.
pub const fn data_offset(class: Class) -> Option<usize> {
    match class {
        Class::SUBNET_ADMINISTRATION => Some(sa::DATA_OFFSET),
        Class::DEVICE | Class::DEVICE_ADMINISTRATION | Class::BOOT_INFORMATION => Some(64),
        _ if class.has_oui() => Some(40),
        _ => None,
    }
}
