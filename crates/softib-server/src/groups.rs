//! The IP multicast groups of a real network that the port has joined.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd};

use softib_ipc::network::{Endpoint, Inbox};

use crate::poller::{Poller, Token};

/// A socket for each, since Linux limits the groups of one socket to 20, and the ICRC covers the group's address.
#[derive(Debug, Default)]
pub(crate) struct Groups {
    by_descriptor: BTreeMap<u32, Inbox>,
}

impl Groups {
    pub fn join(&mut self, group: IpAddr, endpoint: &Endpoint, poller: &Poller) -> io::Result<()> {
        let Some(socket) = endpoint.join(group)? else { return Ok(()) };
        let descriptor = socket.as_fd().as_raw_fd() as u32;
        poller.watch(&socket, Token::Group(descriptor))?;
        self.by_descriptor.insert(descriptor, Inbox::new(socket));
        Ok(())
    }

    pub fn leave(&mut self, group: IpAddr, poller: &Poller) {
        let is_group = |_: &u32, inbox: &mut Inbox| inbox.socket.address().ip() == group;
        for (_, inbox) in self.by_descriptor.extract_if(.., is_group) {
            poller.forget(&inbox.socket);
        }
    }

    pub fn inbox(&mut self, descriptor: u32) -> Option<&mut Inbox> {
        self.by_descriptor.get_mut(&descriptor)
    }
}
