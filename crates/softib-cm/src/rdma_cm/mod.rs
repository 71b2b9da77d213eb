//! A node's share of connection management: Linux's rdma_cm, over one [`crate::ib_cm::Manager`] a device.

mod address;
mod channels;
mod commands;
mod connect;
mod describe;
mod direct;
mod direct_groups;
mod event;
mod held_requests;
mod id;
mod ids;
mod incoming;
mod indications;
mod managers;
mod message;
mod multicast;
mod node;
mod one_way;
mod output;
mod ports;
mod prefetch;
mod promises;
mod queries;
mod resolver;
mod slots;
mod status;

pub use address::{Address, IbAddress};
pub use commands::is_port_space;
pub use event::Event;
pub use message::{
    Description, Detail, EventType, Notification, Parameters, Reply, Request, Reservation, Setting,
};
pub use node::NodeCm;
pub use output::{EventRecord, Output};
pub use prefetch::{Prefetch, Promise};
pub use slots::Handle;
pub use status::{Connected, Listening};
