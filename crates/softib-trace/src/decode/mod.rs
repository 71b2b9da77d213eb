//! Lists the packets of a capture, and decodes pasted dumps.

mod dump;
mod hex;
mod json;
mod listing;
pub(crate) mod mad;
mod packet;
mod sections;
pub(crate) mod summary;

pub use dump::{DumpError, Structure};
pub use hex::{HexError, parse_hex};
pub use listing::{Listing, Style};
pub use sections::Sections;
