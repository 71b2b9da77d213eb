//! Management datagrams (IBTA volume 1, chapters 13 to 16).

mod header;

pub use header::{Class, Header, Method, Status};

/// The size of every management datagram.
pub const LEN: usize = 256;
