//! InfiniBand and RoCE on the wire: bytes to values and back.
#![no_std]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod adapter;
mod address;
pub mod cm;
mod codes;
mod error;
pub mod fields;
pub mod mad;
mod numbers;
pub mod packet;

pub use address::{Gid, Guid, Lid};
pub use error::Error;
pub use numbers::{Mtu, PKey, Psn, QKey, Qpn, RKey, ServiceId};
