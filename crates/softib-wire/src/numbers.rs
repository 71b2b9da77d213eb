//! The numbers and keys that packets carry, each as its own type.

use core::fmt;

const MASK_24: u32 = 0x00ff_ffff;

macro_rules! number {
    ($(#[$meta:meta])* $name:ident($(#[$field:meta])* $visibility:vis $raw:ty), $format:literal) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        pub struct $name($(#[$field])* $visibility $raw);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    };
}
pub(crate) use number;

#[cfg(feature = "serde")]
fn at_most_24_bits<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    use serde::de::{Deserialize, Error, Unexpected};
    match u32::deserialize(deserializer)? {
        value @ ..=MASK_24 => Ok(value),
        value => Err(Error::invalid_value(Unexpected::Unsigned(value.into()), &"at most 24 bits")),
    }
}

macro_rules! twenty_four_bits {
    ($name:ident) => {
        impl $name {
            /// Keeps the low 24 bits of `value`.
            pub const fn new(value: u32) -> Self {
                Self(value & MASK_24)
            }

            /// The number.
            pub const fn get(self) -> u32 {
                self.0 & MASK_24
            }

            pub(crate) const fn from_bits(bits: u32) -> Self {
                Self::new(bits)
            }

            pub(crate) const fn into_bits(self) -> u32 {
                self.get()
            }
        }
    };
}

number!(
    /// A queue pair number.
    #[derive(PartialOrd, Ord)]
    Qpn(#[cfg_attr(feature = "serde", serde(deserialize_with = "at_most_24_bits"))] u32), "{:#x}"
);
twenty_four_bits!(Qpn);

impl Qpn {
    /// Subnet management.
    pub const SMI: Self = Self(0);
    /// General services, such as the connection manager.
    pub const GSI: Self = Self(1);
    /// The destination of every multicast packet.
    pub const MULTICAST: Self = Self(MASK_24);
}

number!(
    /// A packet sequence number. It wraps at 24 bits, so it has no `Ord`.
    Psn(#[cfg_attr(feature = "serde", serde(deserialize_with = "at_most_24_bits"))] u32), "{:#x}"
);
twenty_four_bits!(Psn);

impl Psn {
    /// The PSN `count` packets later.
    #[must_use]
    pub const fn plus(self, count: u32) -> Self {
        Self::new(self.0.wrapping_add(count))
    }

    /// The PSN `count` packets earlier.
    #[must_use]
    pub const fn minus(self, count: u32) -> Self {
        Self::new(self.0.wrapping_sub(count))
    }

    /// How many packets `self` is ahead of `other`; negative when it is behind.
    pub const fn since(self, other: Self) -> i32 {
        (self.0.wrapping_sub(other.0) << 8) as i32 >> 8
    }
}

number!(
    /// A partition key.
    #[derive(PartialOrd, Ord)]
    PKey(pub u16), "{:#06x}"
);

impl PKey {
    /// Full membership of the default partition.
    pub const DEFAULT: Self = Self(0xffff);

    /// The partition, without the membership bit. Zero is no partition.
    pub const fn partition(self) -> u16 {
        self.0 & 0x7fff
    }

    /// Whether its holder may talk to limited members too.
    pub const fn is_full_member(self) -> bool {
        self.0 & 0x8000 != 0
    }

    /// Whether the holders of these two keys may talk (IBTA 10.9.3).
    pub const fn matches(self, other: Self) -> bool {
        self.partition() == other.partition()
            && self.partition() != 0
            && (self.is_full_member() || other.is_full_member())
    }
}

number!(
    /// The key that a datagram must carry to enter a queue pair.
    QKey(pub u32), "{:#010x}"
);

impl QKey {
    /// The key of queue pair 1.
    pub const GSI: Self = Self(0x8001_0000);
}

number!(
    /// The key that grants remote access to memory.
    #[derive(PartialOrd, Ord)]
    RKey(pub u32), "{:#x}"
);

number!(
    /// What a connection request asks for.
    #[derive(PartialOrd, Ord)]
    ServiceId(pub u64), "{:#018x}"
);

/// The most payload that one packet carries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Mtu {
    /// 256 bytes.
    B256 = 1,
    /// 512 bytes.
    B512,
    /// 1,024 bytes.
    B1024,
    /// 2,048 bytes.
    B2048,
    /// 4,096 bytes.
    B4096,
}

impl Mtu {
    const ALL: [Self; 5] = [Self::B256, Self::B512, Self::B1024, Self::B2048, Self::B4096];

    /// The MTU with this wire code, 1 to 5.
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code).checked_sub(1)?).copied()
    }

    /// The largest MTU of at most `bytes`.
    pub fn fitting(bytes: u32) -> Option<Self> {
        Self::ALL.into_iter().rfind(|mtu| mtu.bytes() <= bytes)
    }

    /// The wire code.
    pub const fn code(self) -> u8 {
        self as u8
    }

    /// The size.
    pub const fn bytes(self) -> u32 {
        128 << self.code()
    }

    /// How many packets a message of `length` bytes takes. An empty one takes one.
    pub const fn packets(self, length: u32) -> u32 {
        (length.saturating_sub(1) >> (7 + self.code())) + 1
    }
}

impl fmt::Display for Mtu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bytes().fmt(f)
    }
}
