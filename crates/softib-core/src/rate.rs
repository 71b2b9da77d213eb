//! The widths and speeds of links.

use std::fmt;
use std::str::FromStr;

/// The speed of one lane, in the order of the bits of `ibv_port_attr`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Speed {
    Sdr,
    Ddr,
    Qdr,
    /// Mellanox's variant of QDR, which PortInfo reports as that.
    Fdr10,
    Fdr,
    Edr,
    Hdr,
    Ndr,
    /// PortInfo has a field of its own for it, and reports NDR in the older one.
    Xdr,
}

/// With its name, and a lane's megabits a second.
const SPEEDS: [(Speed, &str, u32); 9] = [
    (Speed::Sdr, "SDR", 2_500),
    (Speed::Ddr, "DDR", 5_000),
    (Speed::Qdr, "QDR", 10_000),
    (Speed::Fdr10, "FDR10", 10_000),
    (Speed::Fdr, "FDR", 14_000),
    (Speed::Edr, "EDR", 25_000),
    (Speed::Hdr, "HDR", 50_000),
    (Speed::Ndr, "NDR", 100_000),
    (Speed::Xdr, "XDR", 200_000),
];

impl Speed {
    /// Its bit in a mask of speeds.
    pub const fn bit(self) -> u16 {
        1 << self as u16
    }

    /// The mask of it and all slower speeds.
    pub const fn and_slower(self) -> u16 {
        self.bit() * 2 - 1
    }

    /// The mask that PortInfo's fields of speeds and of extended speeds make.
    pub fn mask(speeds: u8, extended_speeds: u8) -> u16 {
        u16::from(speeds & 0b111) | u16::from(extended_speeds & 0b1111) << Self::Fdr as u16
    }
}

/// Lane counts in the order of their bits in PortInfo.
const WIDTHS: [u8; 5] = [1, 4, 8, 12, 2];

/// Megabits a second for each rate code of a path record, from code 2 on.
const CODED_RATES: [u32; 23] = [
    2_500, 10_000, 30_000, 5_000, 20_000, 40_000, 60_000, 80_000, 120_000, 14_000, 56_000, 112_000,
    168_000, 25_000, 100_000, 200_000, 300_000, 28_000, 50_000, 400_000, 600_000, 800_000,
    1_200_000,
];

/// The code of the highest rate that `megabits` a second can carry.
pub fn rate_code(megabits: u32) -> u8 {
    let fitting = (2..).zip(CODED_RATES).filter(|&(_, rate)| rate <= megabits);
    fitting.max_by_key(|&(_, rate)| rate).map_or(2, |(code, _)| code)
}

/// The megabits a second that a rate code stands for.
pub fn rate_of_code(code: u8) -> Option<u32> {
    CODED_RATES.get(usize::from(code).checked_sub(2)?).copied()
}

/// A link's width and speed, written like `4xEDR`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    pub lanes: u8,
    pub speed: Speed,
}

impl Default for Rate {
    fn default() -> Self {
        Self { lanes: 4, speed: Speed::Edr }
    }
}

impl Rate {
    /// The best in PortInfo's mask of widths and a mask of speeds. Every port can do 1xSDR.
    ///
    /// So it is also the inverse of [`Self::width_code`] and [`Self::verbs_speed_code`].
    pub fn of_verbs_codes(widths: u8, speeds: u16) -> Self {
        let lanes = WIDTHS
            .iter()
            .enumerate()
            .filter(|(bit, _)| widths >> bit & 1 != 0)
            .map(|(_, &lanes)| lanes);
        let speeds = SPEEDS.iter().map(|&(speed, ..)| speed).filter(|it| speeds & it.bit() != 0);
        Self { lanes: lanes.max().unwrap_or(1), speed: speeds.max().unwrap_or(Speed::Sdr) }
    }

    /// The mask of the widths that a port of this rate can run at. 2x came with HDR.
    pub fn supported_widths(self) -> u8 {
        let is_supported = |&lanes: &u8| {
            lanes == self.lanes || lanes < self.lanes && (lanes != 2 || self.speed >= Speed::Hdr)
        };
        WIDTHS
            .into_iter()
            .filter(is_supported)
            .map(|lanes| Self { lanes, ..self }.width_code())
            .sum()
    }

    pub fn megabits(self) -> u32 {
        SPEEDS[self.speed as usize].2 * u32::from(self.lanes)
    }

    /// The width's bit in PortInfo and `ibv_port_attr`.
    pub fn width_code(self) -> u8 {
        WIDTHS.iter().position(|&lanes| lanes == self.lanes).map_or(0, |bit| 1 << bit)
    }

    /// The speed's bit in PortInfo's first field of speeds, which ends at QDR.
    pub fn speed_code(self) -> u8 {
        1 << self.speed.min(Speed::Qdr) as u8
    }

    /// The speed's bit in PortInfo's field of extended speeds, or zero.
    pub fn extended_speed_code(self) -> u8 {
        (self.speed.min(Speed::Ndr).bit() >> Speed::Fdr as u16) as u8
    }

    /// The speed's bit in `ibv_port_attr`.
    pub fn verbs_speed_code(self) -> u16 {
        self.speed.bit()
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.split_once(['x', 'X']).and_then(|(lanes, speed)| {
            let lanes = lanes.parse().ok().filter(|lanes| WIDTHS.contains(lanes))?;
            let named = SPEEDS.iter().find(|(_, name, _)| name.eq_ignore_ascii_case(speed.trim()));
            Some(Self { lanes, speed: named?.0 })
        });
        parsed.ok_or_else(|| {
            format!(
                "{text:?} is not a rate: write 1x, 2x, 4x, 8x or 12x, then SDR, DDR, QDR, FDR10, FDR, \
                 EDR, HDR, NDR or XDR, as in \"4xEDR\""
            )
        })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.lanes, self.speed)
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(SPEEDS[*self as usize].1)
    }
}
