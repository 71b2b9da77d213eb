//! The Ethernet, IPv4 and UDP headers that carry RoCE.

use core::net::Ipv4Addr;

use etherparse::checksum::Sum16BitWords;
use zerocopy::big_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::cursor::{Header, public_codec, word};
use crate::codes::codes;

codes! {
    /// What follows an Ethernet header or VLAN tag.
    pub struct EtherType(u16) {
        /// IPv4.
        IPV4 = 0x0800,
        /// An 802.1Q tag.
        VLAN = 0x8100,
        /// IPv6.
        IPV6 = 0x86dd,
        /// An 802.1ad service tag.
        SERVICE_VLAN = 0x88a8,
        /// A GRH: RoCEv1.
        ROCE = 0x8915,
        /// The service tag of switches older than 802.1ad.
        OLD_SERVICE_VLAN = 0x9100,
    }
}

impl EtherType {
    /// Whether a [`Vlan`] follows.
    pub const fn is_vlan(self) -> bool {
        matches!(self, Self::VLAN | Self::SERVICE_VLAN | Self::OLD_SERVICE_VLAN)
    }
}

/// An Ethernet II header.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Ethernet {
    /// The destination MAC address.
    pub destination: [u8; 6],
    /// The source MAC address.
    pub source: [u8; 6],
    /// What comes next.
    pub ether_type: EtherType,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct EthernetWire([u8; 6], [u8; 6], U16);

impl Header for Ethernet {
    const NAME: &'static str = "Ethernet header";
    type Wire = EthernetWire;

    fn from_wire(EthernetWire(destination, source, ether_type): EthernetWire) -> Self {
        Self { destination, source, ether_type: EtherType(ether_type.get()) }
    }

    fn to_wire(&self) -> EthernetWire {
        EthernetWire(self.destination, self.source, self.ether_type.0.into())
    }
}

/// A VLAN tag, and the EtherType inside it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Vlan {
    /// The priority, 3 bits.
    pub priority: u8,
    /// Whether a congested switch should drop the frame first.
    pub drop_eligible: bool,
    /// The VLAN, 12 bits.
    pub id: u16,
    /// What comes next.
    pub ether_type: EtherType,
}

word!(VlanWire {
    #[bits(3)]
    priority: u8,
    drop_eligible: bool,
    #[bits(12)]
    id: u16,
    ether_type: u16,
});

impl Header for Vlan {
    const NAME: &'static str = "VLAN tag";
    type Wire = VlanWire;

    fn from_wire(wire: VlanWire) -> Self {
        Self {
            priority: wire.priority(),
            drop_eligible: wire.drop_eligible(),
            id: wire.id(),
            ether_type: EtherType(wire.ether_type()),
        }
    }

    fn to_wire(&self) -> VlanWire {
        VlanWire::new()
            .with_priority(self.priority & 0x7)
            .with_drop_eligible(self.drop_eligible)
            .with_id(self.id & 0xfff)
            .with_ether_type(self.ether_type.0)
    }
}

/// An IPv4 header without options, which RoCEv2 forbids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Ipv4 {
    /// DSCP and ECN.
    pub type_of_service: u8,
    /// The bytes of the packet, this header included.
    pub total_len: u16,
    /// The identification. The ICRC covers it.
    pub id: u16,
    /// The flags and the fragment offset.
    pub fragment: u16,
    /// The routers that it may still pass.
    pub time_to_live: u8,
    /// What comes next.
    pub protocol: u8,
    /// The header checksum. See [`Ipv4::with_checksum`].
    pub checksum: u16,
    /// The source.
    pub source: Ipv4Addr,
    /// The destination.
    pub destination: Ipv4Addr,
}

impl Ipv4 {
    /// The value of `fragment` that RoCEv2 requires.
    pub const DONT_FRAGMENT: u16 = 0x4000;
    /// Version 4, five words.
    pub(super) const FIRST_BYTE: u8 = 0x45;

    /// The header of a UDP datagram that must not be fragmented, with a time to live of 64.
    pub const fn new(source: Ipv4Addr, destination: Ipv4Addr) -> Self {
        Self {
            type_of_service: 0,
            total_len: 0,
            id: 0,
            fragment: Self::DONT_FRAGMENT,
            time_to_live: 64,
            protocol: Udp::PROTOCOL,
            checksum: 0,
            source,
            destination,
        }
    }

    /// The same header with the checksum of its other fields.
    #[must_use]
    pub fn with_checksum(self) -> Self {
        let sum = Sum16BitWords::new().add_slice(&Self { checksum: 0, ..self }.to_bytes());
        Self { checksum: u16::from_be(sum.ones_complement()), ..self }
    }

    pub(super) const fn is_fragment(&self) -> bool {
        self.fragment & 0x3fff != 0
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Ipv4Wire {
    version_and_words: u8,
    type_of_service: u8,
    total_len: U16,
    id: U16,
    fragment: U16,
    time_to_live: u8,
    protocol: u8,
    checksum: U16,
    source: [u8; 4],
    destination: [u8; 4],
}

impl Header for Ipv4 {
    const NAME: &'static str = "IPv4 header";
    type Wire = Ipv4Wire;

    fn from_wire(wire: Ipv4Wire) -> Self {
        Self {
            type_of_service: wire.type_of_service,
            total_len: wire.total_len.get(),
            id: wire.id.get(),
            fragment: wire.fragment.get(),
            time_to_live: wire.time_to_live,
            protocol: wire.protocol,
            checksum: wire.checksum.get(),
            source: wire.source.into(),
            destination: wire.destination.into(),
        }
    }

    fn to_wire(&self) -> Ipv4Wire {
        Ipv4Wire {
            version_and_words: Self::FIRST_BYTE,
            type_of_service: self.type_of_service,
            total_len: self.total_len.into(),
            id: self.id.into(),
            fragment: self.fragment.into(),
            time_to_live: self.time_to_live,
            protocol: self.protocol,
            checksum: self.checksum.into(),
            source: self.source.octets(),
            destination: self.destination.octets(),
        }
    }
}

/// A UDP header.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Udp {
    /// On RoCEv2, a number that spreads flows over paths.
    pub source_port: u16,
    /// On RoCEv2, [`Udp::ROCE_PORT`].
    pub destination_port: u16,
    /// The bytes of the datagram, this header included.
    pub len: u16,
    /// On RoCEv2, normally zero: no checksum.
    pub checksum: u16,
}

impl Udp {
    /// UDP's number in an IP header.
    pub const PROTOCOL: u8 = 17;
    /// The port that RoCEv2 is sent to.
    pub const ROCE_PORT: u16 = 4791;

    /// A header for RoCEv2, without a checksum.
    pub const fn new(source_port: u16) -> Self {
        Self { source_port, destination_port: Self::ROCE_PORT, len: 0, checksum: 0 }
    }

    /// The source port that Linux gives the packets of a flow.
    pub const fn port_of_flow(flow_label: u32) -> u16 {
        let (high, low) = ((flow_label >> 14) & 0x3f, flow_label & 0x3fff);
        0xc000 | (high ^ low) as u16
    }
}

impl Header for Udp {
    const NAME: &'static str = "UDP header";
    type Wire = [U16; 4];

    fn from_wire(wire: Self::Wire) -> Self {
        let [source_port, destination_port, len, checksum] = wire.map(U16::get);
        Self { source_port, destination_port, len, checksum }
    }

    fn to_wire(&self) -> Self::Wire {
        [self.source_port, self.destination_port, self.len, self.checksum].map(U16::new)
    }
}

public_codec!(Ethernet: 14, Vlan: 4, Ipv4: 20, Udp: 8);
