//! What softib can do and some real adapters cannot.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

macro_rules! capabilities {
    ($($variant:ident $name:literal $words:literal,)*) => {
        /// It displays as words for a sentence, and parses from its [name](Self::name).
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Capability {
            $($variant,)*
        }

        impl Capability {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// What `--hide` calls it.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        impl fmt::Display for Capability {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $words,)*
                })
            }
        }
    };
}

capabilities! {
    Odp "odp" "on-demand paging",
    ImplicitOdp "implicit-odp" "implicit on-demand paging",
    Atomics "atomics" "atomic operations",
    AtomicWrite "atomic-write" "atomic write",
    Flush "flush" "flush operation",
    Uc "uc" "UC queue pairs",
    Xrc "xrc" "XRC",
    Srq "srq" "shared receive queues",
    SrqResize "srq-resize" "resizing of shared receive queues",
    Windows "mw" "memory windows",
    Type2Windows "mw-type-2" "memory windows of type 2",
    DeviceMemory "dm" "device memory",
    Migration "apm" "automatic path migration",
    Timestamps "timestamps" "completion timestamps",
}

impl Capability {
    /// The one that it is a part of.
    fn whole(self) -> Self {
        match self {
            Self::ImplicitOdp => Self::Odp,
            Self::Xrc | Self::SrqResize => Self::Srq,
            Self::Type2Windows => Self::Windows,
            other => other,
        }
    }
}

impl FromStr for Capability {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.iter().copied().find(|it| it.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|it| it.name()).collect();
            format!("there is no capability called {name:?}; there are {}", names.join(", "))
        })
    }
}

/// The capabilities that a device lacks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hidden(u32);

impl Hidden {
    /// Hiding a capability hides its parts.
    #[inline]
    pub fn contains(self, capability: Capability) -> bool {
        self.0 & (1 << capability as u32 | 1 << capability.whole() as u32) != 0
    }

    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromIterator<Capability> for Hidden {
    fn from_iter<I: IntoIterator<Item = Capability>>(capabilities: I) -> Self {
        Self(capabilities.into_iter().fold(0, |bits, it| bits | 1 << it as u32))
    }
}

/// `ibv_device_cap_flags`. The last two have the kernel's numbers, which programs get unchanged.
pub mod flag {
    pub const BAD_PKEY_CNTR: u64 = 1 << 1;
    pub const BAD_QKEY_CNTR: u64 = 1 << 2;
    pub const AUTO_PATH_MIG: u64 = 1 << 4;
    pub const UD_AV_PORT_ENFORCE: u64 = 1 << 6;
    pub const CURR_QP_STATE_MOD: u64 = 1 << 7;
    pub const PORT_ACTIVE_EVENT: u64 = 1 << 10;
    pub const SYS_IMAGE_GUID: u64 = 1 << 11;
    pub const RC_RNR_NAK_GEN: u64 = 1 << 12;
    pub const SRQ_RESIZE: u64 = 1 << 13;
    pub const MEM_WINDOW: u64 = 1 << 17;
    pub const XRC: u64 = 1 << 20;
    pub const MEM_MGT_EXTENSIONS: u64 = 1 << 21;
    pub const MEM_WINDOW_TYPE_2A: u64 = 1 << 23;
    pub const MEM_WINDOW_TYPE_2B: u64 = 1 << 24;
    pub const FLUSH_GLOBAL: u64 = 1 << 38;
    pub const ATOMIC_WRITE: u64 = 1 << 40;
}

/// The flags that announce a capability.
pub const FLAGGED: [(Capability, u64); 7] = [
    (Capability::Migration, flag::AUTO_PATH_MIG),
    (Capability::SrqResize, flag::SRQ_RESIZE),
    (Capability::Windows, flag::MEM_WINDOW),
    (Capability::Type2Windows, flag::MEM_WINDOW_TYPE_2B),
    (Capability::Xrc, flag::XRC),
    (Capability::Flush, flag::FLUSH_GLOBAL),
    (Capability::AtomicWrite, flag::ATOMIC_WRITE),
];

/// The other flags that are true of softib. They change nothing that it does.
pub const PLAIN_FLAGS: u64 = flag::BAD_PKEY_CNTR
    | flag::BAD_QKEY_CNTR
    | flag::UD_AV_PORT_ENFORCE
    | flag::CURR_QP_STATE_MOD
    | flag::PORT_ACTIVE_EVENT
    | flag::SYS_IMAGE_GUID
    | flag::RC_RNR_NAK_GEN
    | flag::MEM_MGT_EXTENSIONS;
