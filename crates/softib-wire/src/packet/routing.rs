//! The local and global route headers (IBTA 7.7 and 8.3).

use zerocopy::big_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::cursor::{Header, public_codec, word};
use crate::{Gid, Lid};

/// The LRH's LNH field: what comes after it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum NextHeader {
    /// A raw header with an EtherType.
    Raw = 0,
    /// A raw IPv6 packet.
    RawIpv6 = 1,
    /// A BTH.
    #[default]
    Bth = 2,
    /// A GRH.
    Grh = 3,
}

impl NextHeader {
    const fn from_bits(bits: u8) -> Self {
        match bits {
            0 => Self::Raw,
            1 => Self::RawIpv6,
            2 => Self::Bth,
            _ => Self::Grh,
        }
    }

    const fn into_bits(self) -> u8 {
        self as u8
    }
}

/// The local route header, which every native packet starts with.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Lrh {
    /// The virtual lane, 4 bits.
    pub virtual_lane: u8,
    /// The link version, 4 bits. Only 0 is defined.
    pub version: u8,
    /// The service level, 4 bits.
    pub service_level: u8,
    /// What comes next.
    pub next_header: NextHeader,
    /// The destination.
    pub dlid: Lid,
    /// The four-byte words from here up to the VCRC, 11 bits.
    pub packet_words: u16,
    /// The source.
    pub slid: Lid,
}

impl Lrh {
    /// The virtual lane of subnet management.
    pub const MANAGEMENT_LANE: u8 = 15;
    pub(super) const MAX_PACKET_LEN: usize = 4 * 0x7ff;
}

word!(LrhFirst {
    #[bits(4)]
    virtual_lane: u8,
    #[bits(4)]
    version: u8,
    #[bits(4)]
    service_level: u8,
    #[bits(2)]
    __: u8,
    #[bits(2)]
    next_header: NextHeader,
    dlid: u16,
});

word!(LrhSecond {
    #[bits(5)]
    __: u8,
    #[bits(11)]
    packet_words: u16,
    slid: u16,
});

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct LrhWire(LrhFirst, LrhSecond);

impl Header for Lrh {
    const NAME: &'static str = "LRH";
    type Wire = LrhWire;

    fn from_wire(LrhWire(first, second): LrhWire) -> Self {
        Self {
            virtual_lane: first.virtual_lane(),
            version: first.version(),
            service_level: first.service_level(),
            next_header: first.next_header(),
            dlid: Lid(first.dlid()),
            packet_words: second.packet_words(),
            slid: Lid(second.slid()),
        }
    }

    fn to_wire(&self) -> LrhWire {
        LrhWire(
            LrhFirst::new()
                .with_virtual_lane(self.virtual_lane & 0xf)
                .with_version(self.version & 0xf)
                .with_service_level(self.service_level & 0xf)
                .with_next_header(self.next_header)
                .with_dlid(self.dlid.0),
            LrhSecond::new().with_packet_words(self.packet_words & 0x7ff).with_slid(self.slid.0),
        )
    }
}

/// The global route header. An IPv6 header has the same layout, so this type serves for both.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Grh {
    /// The IP version, 4 bits: 6.
    pub version: u8,
    /// The traffic class.
    pub traffic_class: u8,
    /// The flow label, 20 bits.
    pub flow_label: u32,
    /// The bytes after this header, through the ICRC.
    pub payload_len: u16,
    /// [`Grh::NEXT_BTH`], or on RoCEv2 [`Udp::PROTOCOL`](super::Udp::PROTOCOL).
    pub next_header: u8,
    /// The routers that it may still pass.
    pub hop_limit: u8,
    /// The source.
    pub sgid: Gid,
    /// The destination.
    pub dgid: Gid,
}

impl Grh {
    /// The only version.
    pub const VERSION: u8 = 6;
    /// Says that a BTH comes next.
    pub const NEXT_BTH: u8 = 0x1b;

    /// A header in front of a BTH, with every other number zero.
    pub const fn new(sgid: Gid, dgid: Gid) -> Self {
        Self {
            version: Self::VERSION,
            traffic_class: 0,
            flow_label: 0,
            payload_len: 0,
            next_header: Self::NEXT_BTH,
            hop_limit: 0,
            sgid,
            dgid,
        }
    }
}

impl Default for Grh {
    fn default() -> Self {
        Self::new(Gid::ZERO, Gid::ZERO)
    }
}

word!(Flow {
    #[bits(4)]
    version: u8,
    traffic_class: u8,
    #[bits(20)]
    label: u32,
});

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct GrhWire(Flow, U16, u8, u8, [u8; 16], [u8; 16]);

impl Header for Grh {
    const NAME: &'static str = "GRH";
    type Wire = GrhWire;

    fn from_wire(GrhWire(flow, len, next_header, hop_limit, sgid, dgid): GrhWire) -> Self {
        Self {
            version: flow.version(),
            traffic_class: flow.traffic_class(),
            flow_label: flow.label(),
            payload_len: len.get(),
            next_header,
            hop_limit,
            sgid: Gid(sgid),
            dgid: Gid(dgid),
        }
    }

    fn to_wire(&self) -> GrhWire {
        let flow = Flow::new()
            .with_version(self.version & 0xf)
            .with_traffic_class(self.traffic_class)
            .with_label(self.flow_label & 0xf_ffff);
        let len = self.payload_len.into();
        GrhWire(flow, len, self.next_header, self.hop_limit, self.sgid.0, self.dgid.0)
    }
}

public_codec!(Lrh: 8, Grh: 40);
