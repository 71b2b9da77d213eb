//! Performance management: the counters of ports (IBTA 16.1).

use super::layout::layouts;

/// The version of the class.
pub const CLASS_VERSION: u8 = 1;
/// Where the attribute starts.
pub const DATA_OFFSET: usize = 64;
/// The `port_select` that sums every port of a node.
pub const ALL_PORTS: u8 = 0xff;

layouts! {
    /// Errors and traffic, in counters that stop at their highest value. Data counts in units of 4 bytes.
    pub struct PortCounters = 0x0012 {
        reserved: u8 = 8, port_select: u8 = 8, counter_select: u16 = 16, symbol_errors: u16 = 16,
        link_error_recoveries: u8 = 8, link_downed: u8 = 8, receive_errors: u16 = 16,
        receive_remote_physical_errors: u16 = 16, receive_switch_relay_errors: u16 = 16, transmit_discards: u16 = 16,
        transmit_constraint_errors: u8 = 8, receive_constraint_errors: u8 = 8, counter_select2: u8 = 8,
        local_link_integrity_errors: u8 = 4, excessive_buffer_overruns: u8 = 4, qp1_dropped: u16 = 16,
        vl15_dropped: u16 = 16, transmit_data: u32 = 32, receive_data: u32 = 32, transmit_packets: u32 = 32,
        receive_packets: u32 = 32, transmit_wait: u32 = 32,
    }

    /// Traffic, in 64-bit counters.
    pub struct PortCountersExtended = 0x001d {
        reserved: u8 = 8, port_select: u8 = 8, counter_select: u16 = 16 + 32, transmit_data: u64 = 64,
        receive_data: u64 = 64, transmit_packets: u64 = 64, receive_packets: u64 = 64,
        unicast_transmit_packets: u64 = 64, unicast_receive_packets: u64 = 64,
        multicast_transmit_packets: u64 = 64, multicast_receive_packets: u64 = 64,
    }
}
