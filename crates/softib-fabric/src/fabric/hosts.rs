//! What each node's kernel knows of its processes: their queue pair numbers and multicast groups.

use std::collections::{BTreeMap, BTreeSet};

use softib_core::device::{DeviceId, NodeId, PortId};
use softib_core::errno::Errno;
use softib_core::id::ClientId;
use softib_subnet::subnet::Subnet;
use softib_transport::QpSummary;
use softib_wire::{Gid, Qpn};

use super::message::QPNS_PER_BLOCK;
use crate::fault::AdapterFaults;

/// The first block holds the management queue pairs, and the last the multicast number.
const BLOCKS: std::ops::Range<u32> = 1..Qpn::MULTICAST.get() / QPNS_PER_BLOCK;

/// Who has a block of queue pair numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BlockOwner {
    Client(ClientId),
    XrcTargets,
}

pub(super) struct Client {
    pub node: NodeId,
    /// As last told to it.
    pub faults: AdapterFaults,
    pub queue_pairs: BTreeMap<Qpn, QpSummary>,
    /// Which stream of random numbers it judges its packets by.
    pub loss_stream: Option<u64>,
}

#[derive(Default)]
struct Host {
    clients: BTreeSet<ClientId>,
    blocks: BTreeMap<u32, BlockOwner>,
    last_block: u32,
    /// How often each client has attached to each group.
    groups: BTreeMap<(DeviceId, Gid), BTreeMap<ClientId, u32>>,
    /// How many of those groups each device has.
    group_counts: BTreeMap<DeviceId, u32>,
}

#[derive(Default)]
pub(super) struct Hosts {
    /// Only the nodes that have been used.
    hosts: BTreeMap<NodeId, Host>,
    clients: BTreeMap<ClientId, Client>,
    next_client: u32,
}

impl Hosts {
    pub fn add_client(&mut self, node: NodeId) -> ClientId {
        let client = ClientId(self.next_client);
        self.next_client += 1;
        let entry = Client {
            node,
            faults: AdapterFaults::default(),
            queue_pairs: BTreeMap::new(),
            loss_stream: None,
        };
        self.clients.insert(client, entry);
        self.host(node).clients.insert(client);
        client
    }

    /// Frees the client's numbers and groups, and returns its node.
    pub fn remove_client(&mut self, client: ClientId, subnet: &mut Subnet) -> Option<NodeId> {
        let node = self.clients.remove(&client)?.node;
        let host = self.host(node);
        host.clients.remove(&client);
        host.blocks.retain(|_, owner| *owner != BlockOwner::Client(client));
        for (device, group) in host.groups.keys().copied().collect::<Vec<_>>() {
            host.leave_group(client, device, group, subnet);
        }
        Some(node)
    }

    /// Forgets a node that has no clients left, so that it gives out its numbers from the start.
    pub fn reset(&mut self, node: NodeId) {
        self.hosts.remove(&node);
    }

    pub fn client(&self, client: ClientId) -> Option<&Client> {
        self.clients.get(&client)
    }

    pub fn client_mut(&mut self, client: ClientId) -> Option<&mut Client> {
        self.clients.get_mut(&client)
    }

    pub fn all_clients_mut(&mut self) -> impl Iterator<Item = (ClientId, &mut Client)> {
        self.clients.iter_mut().map(|(&client, entry)| (client, entry))
    }

    pub fn clients_on(&self, node: NodeId) -> impl Iterator<Item = (ClientId, &Client)> {
        let clients = self.hosts.get(&node).into_iter().flat_map(|host| &host.clients);
        clients.map(|&client| (client, &self.clients[&client]))
    }

    /// Goes round all blocks before reusing one, so that stray packets do not find a new owner.
    pub fn reserve_qpns(&mut self, node: NodeId, owner: BlockOwner) -> Result<Qpn, Errno> {
        let host = self.host(node);
        let mut blocks = (host.last_block + 1..BLOCKS.end).chain(BLOCKS);
        host.last_block =
            blocks.find(|block| !host.blocks.contains_key(block)).ok_or(Errno::ENOMEM)?;
        host.blocks.insert(host.last_block, owner);
        Ok(Qpn::new(host.last_block * QPNS_PER_BLOCK))
    }

    /// Makes the node go on from a random place in the upper half of the numbers.
    pub fn skip_to_high_qpns(&mut self, node: NodeId, random: u64) {
        let half = BLOCKS.end.div_ceil(2);
        self.host(node).last_block = half + (random % u64::from(half / 2)) as u32;
    }

    /// The process that has this queue pair number.
    pub fn owner(&self, node: NodeId, qpn: Qpn) -> Option<ClientId> {
        match self.hosts.get(&node)?.blocks.get(&(qpn.get() / QPNS_PER_BLOCK))? {
            BlockOwner::Client(client) => Some(*client),
            BlockOwner::XrcTargets => None,
        }
    }

    pub fn owner_at(&self, port: PortId, qpn: Qpn, subnet: &Subnet) -> Option<ClientId> {
        self.owner(subnet.node_of(port.device)?, qpn)
    }

    /// Which limit of the device keeps one more queue pair from the group.
    pub fn multicast_refusal(
        &self,
        node: NodeId,
        device: DeviceId,
        group: Gid,
        subnet: &Subnet,
    ) -> Option<String> {
        let host = self.hosts.get(&node).filter(|_| subnet.node_of(device) == Some(node))?;
        let limits = subnet.device(device).limits;
        let members = host.groups.get(&(device, group));
        let attached: u32 = members.into_iter().flat_map(BTreeMap::values).sum();
        let groups = host.group_counts.get(&device).copied().unwrap_or(0);
        let (name, limit) = if members.is_none() && groups >= limits.max_mcast_grp {
            ("max_mcast_grp", limits.max_mcast_grp)
        } else if attached >= limits.max_mcast_qp_attach {
            ("max_mcast_qp_attach", limits.max_mcast_qp_attach)
        } else {
            return None;
        };
        Some(format!("the device's processes have together reached its {name} of {limit}"))
    }

    pub fn attach_multicast(
        &mut self,
        client: ClientId,
        node: NodeId,
        device: DeviceId,
        group: Gid,
        subnet: &mut Subnet,
    ) -> Result<(), Errno> {
        if subnet.node_of(device) != Some(node) {
            return Err(Errno::ENODEV);
        }
        let Host { groups, group_counts, .. } = self.host(node);
        let members = groups.entry((device, group)).or_default();
        *group_counts.entry(device).or_default() += u32::from(members.is_empty());
        *members.entry(client).or_default() += 1;
        for port in subnet.device(device).ports {
            subnet.attach_multicast(port.id, group);
        }
        Ok(())
    }

    pub fn detach_multicast(
        &mut self,
        client: ClientId,
        node: NodeId,
        device: DeviceId,
        group: Gid,
        subnet: &mut Subnet,
    ) -> Result<(), Errno> {
        let host = self.host(node);
        let members = host.groups.get_mut(&(device, group));
        let count = members.and_then(|members| members.get_mut(&client)).ok_or(Errno::EINVAL)?;
        *count -= 1;
        if *count == 0 {
            host.leave_group(client, device, group, subnet);
        }
        Ok(())
    }

    pub fn members(
        &self,
        node: NodeId,
        device: DeviceId,
        group: Gid,
    ) -> impl Iterator<Item = ClientId> {
        let members = self.hosts.get(&node).and_then(|host| host.groups.get(&(device, group)));
        members.into_iter().flat_map(BTreeMap::keys).copied()
    }

    fn host(&mut self, node: NodeId) -> &mut Host {
        self.hosts.entry(node).or_default()
    }
}

impl Host {
    fn leave_group(&mut self, client: ClientId, device: DeviceId, group: Gid, subnet: &mut Subnet) {
        let Some(members) = self.groups.get_mut(&(device, group)) else { return };
        members.remove(&client);
        if members.is_empty() {
            self.groups.remove(&(device, group));
            *self.group_counts.entry(device).or_default() -= 1;
            for port in subnet.device(device).ports {
                subnet.detach_multicast(port.id, group);
            }
        }
    }
}
