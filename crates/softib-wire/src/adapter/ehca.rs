//! The UD address vector of IBM's eHCA.

use bitfield_struct::bitfield;
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, transmute};

use crate::packet::Grh;
use crate::packet::cursor::{Header, public_codec};
use crate::{Error, Lid};

/// Where the traffic class and flow label lie in the first word of an [`EhcaGrh`].
///
/// It is not known which of the two the hardware wants.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EhcaGrhLayout {
    /// As Linux's driver writes it: nine bits of traffic class, and 19 of flow label.
    #[default]
    Driver,
    /// As in a GRH on the wire: eight bits and 20.
    Standard,
}

#[bitfield(u32, order = Msb, debug = false)]
struct DriverFlow {
    #[bits(4)]
    version: u8,
    __: bool,
    traffic_class: u8,
    #[bits(19)]
    label: u32,
}

/// The GRH of an [`EhcaUdAv`], which the driver views both as 64-bit and as 32-bit words.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct EhcaGrh(pub [u8; Grh::LEN]);

impl Default for EhcaGrh {
    fn default() -> Self {
        Self([0; Grh::LEN])
    }
}

impl EhcaGrh {
    /// Lays out `grh`. A flow label of 20 bits does not fit the driver's layout, and is an error.
    pub fn new(grh: &Grh, layout: EhcaGrhLayout) -> Result<Self, Error> {
        let mut words = Self(grh.to_bytes()).words32();
        if layout == EhcaGrhLayout::Driver {
            let value = grh.flow_label.into();
            let too_wide = |()| Error::Invalid { field: "eHCA flow label", offset: 25, value };
            let flow = DriverFlow::new()
                .with_version(grh.version & 0xf)
                .with_traffic_class(grh.traffic_class);
            words[0] = flow.with_label_checked(grh.flow_label).map_err(too_wide)?.into_bits();
        }
        Ok(Self::from_words32(words))
    }

    /// Its fields.
    pub fn to_grh(&self, layout: EhcaGrhLayout) -> Grh {
        let grh = Grh::from_wire(transmute!(self.0));
        let flow = DriverFlow::from_bits(self.words32()[0]);
        match layout {
            EhcaGrhLayout::Standard => grh,
            EhcaGrhLayout::Driver => {
                Grh { traffic_class: flow.traffic_class(), flow_label: flow.label(), ..grh }
            }
        }
    }

    /// The view `word_0` to `word_4`.
    pub fn words64(&self) -> [u64; 5] {
        <[U64; 5]>::map(transmute!(self.0), U64::get)
    }

    /// The inverse of [`words64`](Self::words64).
    pub fn from_words64(words: [u64; 5]) -> Self {
        Self(transmute!(words.map(U64::new)))
    }

    /// The view `wd_0`, `wd_1`, `sgid_wd3` down to `sgid_wd0`, and `dgid_wd3` down to `dgid_wd0`.
    pub fn words32(&self) -> [u32; 10] {
        <[U32; 10]>::map(transmute!(self.0), U32::get)
    }

    /// The inverse of [`words32`](Self::words32).
    pub fn from_words32(words: [u32; 10]) -> Self {
        Self(transmute!(words.map(U32::new)))
    }
}

/// `struct ehca_ud_av`: where a datagram goes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct EhcaUdAv {
    /// `sl`.
    pub service_level: u8,
    /// The address handle's flags, not the LRH's code. See [`EhcaUdAv::is_global`].
    pub lnh: u8,
    /// The destination.
    pub dlid: Lid,
    /// `slid_path_bits`: the low bits of the source LID.
    pub source_path_bits: u8,
    /// `ipd`: how many packet times the link idles after each packet.
    pub inter_packet_delay: u8,
    /// `pmtu`: the code of the adapter's largest MTU, not of the path's.
    pub mtu_code: u8,
    /// The GRH. The driver fills all but its source even if none is sent.
    pub grh: EhcaGrh,
}

/// The rate codes that the adapter knows, fastest first, with their multiples of 2.5 Gb/s.
const RATES: [(u8, u32); 9] =
    [(10, 48), (9, 32), (8, 24), (7, 16), (4, 12), (6, 8), (3, 4), (5, 2), (2, 1)];

impl EhcaUdAv {
    /// The value of `lnh` that asks for a GRH.
    pub const GLOBAL: u8 = 1;

    /// Whether the packet gets a GRH.
    pub const fn is_global(&self) -> bool {
        self.lnh & Self::GLOBAL != 0
    }

    /// The inter-packet delay that slows a link of `link_units` times 2.5 Gb/s to a static rate.
    ///
    /// Rate code 0 is the link's own rate. An unknown code is an error.
    pub fn delay_for_rate(rate_code: u8, link_units: u32) -> Result<u8, Error> {
        if rate_code == 0 {
            return Ok(0);
        }
        let unknown = Error::Invalid { field: "static rate", offset: 9, value: rate_code.into() };
        let (_, path) = RATES.into_iter().find(|(code, _)| *code == rate_code).ok_or(unknown)?;
        let delay = (link_units.saturating_add(path / 2) / path).saturating_sub(1);
        Ok(u8::try_from(delay).unwrap_or(u8::MAX))
    }

    /// The code of the known rate nearest to what this delay leaves of a link; 0 with no delay.
    pub fn rate_code(&self, link_units: u32) -> u8 {
        let share = u32::from(self.inter_packet_delay) + 1;
        let nearest = RATES.into_iter().min_by_key(|(_, path)| (path * share).abs_diff(link_units));
        nearest.filter(|_| share > 1).map_or(0, |(code, _)| code)
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Wire {
    sl: u8,
    lnh: u8,
    dlid: U16,
    reserved_1_to_3: [u8; 3],
    slid_path_bits: u8,
    reserved_4: u8,
    ipd: u8,
    reserved_5: u8,
    pmtu: u8,
    reserved_6_and_7: [u8; 12],
    grh: [u8; Grh::LEN],
}

impl Header for EhcaUdAv {
    const NAME: &'static str = "eHCA address vector";
    type Wire = Wire;

    fn from_wire(wire: Wire) -> Self {
        Self {
            service_level: wire.sl,
            lnh: wire.lnh,
            dlid: Lid(wire.dlid.get()),
            source_path_bits: wire.slid_path_bits,
            inter_packet_delay: wire.ipd,
            mtu_code: wire.pmtu,
            grh: EhcaGrh(wire.grh),
        }
    }

    fn to_wire(&self) -> Wire {
        Wire {
            sl: self.service_level,
            lnh: self.lnh,
            dlid: self.dlid.0.into(),
            slid_path_bits: self.source_path_bits,
            ipd: self.inter_packet_delay,
            pmtu: self.mtu_code,
            grh: self.grh.0,
            ..Wire::new_zeroed()
        }
    }
}

public_codec!(EhcaUdAv: 64);
