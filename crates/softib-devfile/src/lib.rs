//! The files in `/dev/infiniband`, as librdmacm and libibumad see them: `rdma_cm`, `umadN` and `issmN`.
//!
//! It decodes their system calls into requests to the fabric, and encodes the replies. No call waits:
//! the preloaded library adds the blocking, and is the [`Process`] that makes the calls.
//!
//! It also answers RDMA netlink, and route netlink for a named node.
//!
//! This crate is internal: any release may change it. The `softib` crate is the API to depend on.
#![forbid(unsafe_code)]

mod accepted_sends;
mod calls;
mod channel_cache;
mod declare;
mod file;
mod id_cache;
mod netlink;
mod process;
mod rdma_cm;
pub mod rdma_netlink;
pub mod rtnetlink;
mod ticket_lock;
mod umad;
pub mod uverbs;

pub use calls::{ioctl, open, read, write, write_may_wait};
pub use file::{File, ScratchPipe, device_file};
pub use process::{Process, State};
