//! The widths and speeds that each end of a cable allows.

use softib_core::rate::{Rate, Speed};

use super::syntax::number;
use crate::topology::builder::Cause;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Masks {
    widths: u8,
    speeds: u16,
}

/// ibsim's, where a file says nothing.
impl Default for Masks {
    fn default() -> Self {
        let rate = Rate { lanes: 4, speed: Speed::Sdr };
        Self { widths: rate.width_code(), speeds: rate.speed.bit() }
    }
}

impl From<Rate> for Masks {
    fn from(rate: Rate) -> Self {
        Self { widths: rate.supported_widths(), speeds: rate.speed.and_slower() }
    }
}

impl Masks {
    /// Sets PortInfo's mask of widths (`w`), speeds (`s`) or extended speeds (`e`). Other keys mean nothing here.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), Cause> {
        let mask = |least, most| match number(value) {
            Some(mask) if (least..=most).contains(&mask) => Ok(mask as u8),
            _ => Err(format!("{key} is a mask from {least} to {most}, not {value:?}")),
        };
        let basic = Speed::Qdr.and_slower();
        match key {
            "w" | "width" => self.widths = mask(1, 31)?,
            "s" | "speed" => {
                // A port that runs at an extended speed may report none of these.
                let speeds = Some(Speed::mask(mask(0, 7)?, 0)).filter(|&speeds| speeds != 0);
                self.speeds = self.speeds & !basic | speeds.unwrap_or(basic);
            }
            "e" | "extspeed" => self.speeds = self.speeds & basic | Speed::mask(0, mask(0, 15)?),
            _ => {}
        }
        Ok(())
    }

    /// The best that both ends allow. An end that says nothing, and so shares nothing, leaves it to the other.
    pub fn link_rate(self, other: Self) -> Result<Rate, Cause> {
        let (widths, speeds) = (self.widths & other.widths, self.speeds & other.speeds);
        match (self, other) {
            _ if widths != 0 && speeds != 0 => Ok(Rate::of_verbs_codes(widths, speeds)),
            (silent, end) | (end, silent) if silent == Self::default() => end.link_rate(end),
            _ => Err("the two ends of this cable have no width or no speed in common".into()),
        }
    }
}
