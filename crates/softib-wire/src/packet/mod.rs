//! Packet headers, framing and CRCs (IBTA volume 1, chapters 5 and 9).
//!
//! [`Packet`] reads and writes whole packets on native InfiniBand, RoCEv1 and RoCEv2.
//! [`Headers`] is the part that all three share, and [`Icrc`] serves senders on a UDP socket.

mod bth;
mod checksum;
pub(crate) mod cursor;
mod dissection;
mod envelope;
mod extensions;
mod headers;
mod internet;
mod opcode;
mod raw;
mod routing;
mod syndrome;
mod ud_header;
mod whole;

pub use bth::Bth;
pub use checksum::{Check, Icrc, vcrc};
pub use dissection::{Dissection, Start};
pub use envelope::{Link, Network};
pub use extensions::{Aeth, AtomicEth, Deth, Feth, Rdeth, Reth, Xrceth};
pub use headers::Headers;
pub use internet::{EtherType, Ethernet, Ipv4, Udp, Vlan};
pub use opcode::{Extensions, Message, Opcode, Operation, Position, Service};
pub use raw::{RawHeader, RawPacket};
pub use routing::{Grh, Lrh, NextHeader};
pub use syndrome::{NakCode, Syndrome};
pub use ud_header::{UdHeader, UdLayout, UdNetwork};
pub use whole::Packet;
