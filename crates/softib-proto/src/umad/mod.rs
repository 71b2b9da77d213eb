//! Management datagrams for programs: agents, transactions and multi-packet transfers.

mod message;

pub use message::{Address, Grh, Kind, Message, Registration, Reply, Request};
