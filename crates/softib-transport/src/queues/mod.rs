//! Send, receive and completion queues.

pub mod cq;
pub mod delay;
pub mod occupancy;
pub mod receive;
pub mod ring;
pub mod send;
pub mod sizing;
