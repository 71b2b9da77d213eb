//! Fetches from the fabric what RDMA netlink is asked for.

use std::ffi::CString;

use softib_core::errno::Errno;
use softib_devfile::rdma_netlink::{self, Source};
use softib_ipc::Control;
use softib_ipc::inventory::Inventory;

use crate::runtime::settings::{self, Settings};

impl Source for Settings {
    fn inventory(&self, has_queue_pairs: bool) -> Result<Inventory, Errno> {
        Ok(Control::connect(&self.fabric)?.inventory(self.node.as_deref(), has_queue_pairs)?)
    }

    fn interface_index(&self, name: &str) -> u32 {
        // SAFETY: it is a C string. On a named node this reaches our own hook.
        CString::new(name).map_or(0, |name| unsafe { libc::if_nametoindex(name.as_ptr()) })
    }
}

pub(super) fn answer(requests: &[u8], port: u32) -> Option<Vec<Vec<u8>>> {
    Some(rdma_netlink::answer(settings::get()?, requests, port))
}
