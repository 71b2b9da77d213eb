//! Packet headers, framing and CRCs (IBTA volume 1, chapters 5 and 9).

mod bth;
mod cursor;
mod extensions;
mod headers;
mod opcode;
mod syndrome;

pub use bth::Bth;
pub use extensions::{Aeth, AtomicEth, Deth, Feth, Rdeth, Reth, Xrceth};
pub use headers::Headers;
pub use opcode::{Extensions, Message, Opcode, Operation, Position, Service};
pub use syndrome::{NakCode, Syndrome};
