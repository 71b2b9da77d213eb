//! Keeps each node's counts of what its devices have in use, and takes back the share of an adapter that ends.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::os::fd::OwnedFd;

use softib_core::device::NodeId;
use softib_core::errno::Errno;
use softib_core::id::ClientId;
use softib_ipc::usage::Counts;
use softib_subnet::subnet::Subnet;

use crate::store::{Store, Stored};

#[derive(Debug, Default)]
pub(crate) struct Nodes {
    node_of: BTreeMap<ClientId, NodeId>,
    /// Only those that have adapters.
    nodes: BTreeMap<NodeId, NodeUsage>,
}

#[derive(Debug)]
struct NodeUsage {
    devices: usize,
    totals: Counts,
    file: Stored,
    shares: BTreeMap<ClientId, Counts>,
}

impl Nodes {
    pub fn add_client(&mut self, client: ClientId, node: NodeId) {
        self.node_of.insert(client, node);
    }

    /// The files with the totals of the client's node, and with the client's own share.
    pub fn open(
        &mut self,
        client: ClientId,
        subnet: &Subnet,
        store: &mut Store,
    ) -> io::Result<Vec<OwnedFd>> {
        let &node = self.node_of.get(&client).ok_or(Errno::ENODEV)?;
        let usage = match self.nodes.entry(node) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let (totals, file) = Counts::create()?;
                let (devices, file) = (subnet.node(node).devices.len(), store.keep(file));
                entry.insert(NodeUsage { devices, totals, file, shares: BTreeMap::new() })
            }
        };
        let Entry::Vacant(entry) = usage.shares.entry(client) else {
            return Err(Errno::EISCONN.into());
        };
        let (share, share_file) = Counts::create()?;
        entry.insert(share);
        Ok(vec![usage.file.open_memory()?, share_file])
    }

    pub fn remove_client(&mut self, client: ClientId) {
        let Some(node) = self.node_of.remove(&client) else { return };
        let Some(usage) = self.nodes.get_mut(&node) else { return };
        if let Some(share) = usage.shares.remove(&client) {
            usage.totals.subtract_all(&share, usage.devices);
        }
        if usage.shares.is_empty() {
            self.nodes.remove(&node);
        }
    }

    pub fn total(&self, node: NodeId, counter: usize) -> u64 {
        self.nodes.get(&node).map_or(0, |usage| usage.totals.get(counter))
    }

    /// The other adapters that have a share of the client's node.
    pub fn neighbors(&self, client: ClientId) -> Vec<ClientId> {
        let usage = self.node_of.get(&client).and_then(|node| self.nodes.get(node));
        let clients = usage.into_iter().flat_map(|usage| usage.shares.keys().copied());
        clients.filter(|&other| other != client).collect()
    }
}
