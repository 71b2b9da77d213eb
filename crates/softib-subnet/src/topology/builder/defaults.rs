//! Gives ports the GUIDs, addresses, LIDs and tables that the topology did not.

use std::collections::hash_map::Entry;
use std::net::{IpAddr, Ipv4Addr};

use rustc_hash::FxHashSet;
use softib_core::device::{InterfaceAddress, PortId};
use softib_core::model::Driver;
use softib_wire::{Gid, Guid, Lid, PKey};

use super::{Builder, Cause, FIRST_GUID, OWN_LINK_LOCAL, too_many_lids};
use crate::topology::{GID_TABLE_LEN, Identity, PortSpec, Topology};

const DEFAULT_PARTITION: u16 = PKey::DEFAULT.partition();

impl Builder {
    /// Fills in all that was left unsaid.
    pub fn finish(mut self) -> Result<Topology, Cause> {
        if self.topology.hosts.is_empty() {
            return Err("the topology has no host".into());
        }
        self.assign_guids();
        self.assign_addresses();
        self.assign_lids()?;
        for Identity { model, vendor_id, part_id, .. } in
            self.topology.devices.iter_mut().map(|device| &mut device.identity)
        {
            if model.driver == Driver::Softib {
                model.driver = Driver::of(*vendor_id, *part_id);
            }
        }
        for port in self.topology.devices.iter_mut().flat_map(|device| &mut device.ports) {
            fill_tables(port);
        }
        Ok(self.topology)
    }

    fn assign_guids(&mut self) {
        let taken: FxHashSet<u64> = self.guids.keys().map(|guid| guid.0 >> 8).collect();
        let mut blocks = ((FIRST_GUID >> 8) + 1..).filter(|block| !taken.contains(block));
        for (device, block) in self.topology.devices.iter_mut().zip(&mut blocks) {
            let (identity, is_switch) = (&mut device.identity, device.host.is_none());
            if identity.guid == Guid(0) {
                identity.guid = Guid(block << 8);
            }
            if identity.system_image_guid == Guid(0) {
                identity.system_image_guid = identity.guid;
            }
            for (port, number) in device.ports.iter_mut().zip(1..=u8::MAX) {
                let beside_node = Guid(identity.guid.0.wrapping_add(number.into()));
                if is_switch {
                    port.guid = identity.guid;
                } else if port.guid == Guid(0) {
                    port.guid = match self.guids.entry(beside_node) {
                        Entry::Occupied(_) => Guid(block << 8 | u64::from(number)),
                        Entry::Vacant(entry) => {
                            entry.insert(PortId::default());
                            beside_node
                        }
                    };
                }
            }
        }
    }

    /// The first ports of the hosts get 127.0.1.1 and on, the second ports 127.1.1.1 and on.
    fn assign_addresses(&mut self) {
        let mut rails: Vec<_> = (0..=u8::MAX).map(loopback_addresses).collect();
        for host in 0..self.adapters.len() {
            for (rail, id) in self.rails_of(host).into_iter().enumerate() {
                let port = &mut self.topology.devices[id.device.0 as usize].ports
                    [usize::from(id.number) - 1];
                if let Some(unused) = rails.get_mut(rail).filter(|_| port.addresses.is_empty()) {
                    let free = unused.find(|held| !self.addresses.contains_key(&held.address));
                    port.addresses = free.into_iter().collect();
                }
                let kind = if port.ethernet.is_some() { "eth" } else { "ib" };
                for held in port.addresses.iter_mut().filter(|held| held.interface.is_empty()) {
                    held.interface = format!("{kind}{rail}");
                }
            }
        }
    }

    /// A host's ports, starting at the first that has a link, since the host's name leads there.
    fn rails_of(&mut self, host: usize) -> Vec<PortId> {
        let mut ports: Vec<_> =
            self.adapters[host].iter().flat_map(|&it| self.external_ports(it)).collect();
        let first = ports
            .iter()
            .position(|&id| self.port(id).peer.is_some() || self.port(id).ethernet.is_some());
        ports.rotate_left(first.unwrap_or(0));
        ports
    }

    /// Keeps each LID that was asked for if it is free and aligned. Adapters come first.
    fn assign_lids(&mut self) -> Result<(), Cause> {
        let lmc = self.topology.settings.lmc;
        let mut wanting: Vec<(&mut Lid, usize)> = Vec::new();
        let (adapters, switches): (Vec<_>, Vec<_>) =
            self.topology.devices.iter_mut().partition(|device| device.host.is_some());
        let adapter_ports = adapters.into_iter().flat_map(|adapter| &mut adapter.ports);
        wanting.extend(
            adapter_ports
                .filter(|port| port.ethernet.is_none())
                .map(|port| (&mut port.lid, 1 << lmc)),
        );
        wanting.extend(switches.into_iter().map(|switch| (&mut switch.ports[0].lid, 1)));

        let mut taken = vec![false; usize::from(Lid::FIRST_MULTICAST.0)];
        let mut take = |first: usize, count: usize| match taken.get_mut(first..first + count) {
            Some(range) if first != 0 && first.is_multiple_of(count) && !range.contains(&true) => {
                range.fill(true);
                true
            }
            _ => false,
        };
        wanting.retain(|(lid, count)| !take(lid.0.into(), *count));
        let (mut next, mut stride) = (0, 0);
        for (lid, count) in wanting {
            if count != stride {
                (next, stride) = (0, count);
            }
            let mut candidates = (next..usize::from(Lid::FIRST_MULTICAST.0)).step_by(count);
            next = candidates.find(|&first| take(first, count)).ok_or_else(too_many_lids)?;
            *lid = Lid(next as u16);
        }
        Ok(())
    }
}

fn loopback_addresses(rail: u8) -> impl Iterator<Item = InterfaceAddress> {
    let addresses = (1..=255)
        .flat_map(move |high| (1..=254).map(move |low| Ipv4Addr::new(127, rail, high, low)));
    addresses.map(|address| InterfaceAddress {
        address: address.into(),
        prefix_length: 16,
        interface: String::new(),
    })
}

fn fill_tables(port: &mut PortSpec) {
    // Every port must reach the subnet administrator, which is a full member of the default partition.
    if port.pkeys.is_empty() {
        port.pkeys = vec![PKey::DEFAULT];
    } else if port.pkeys.iter().all(|key| key.partition() != DEFAULT_PARTITION) {
        port.pkeys.push(PKey(DEFAULT_PARTITION));
    }
    let Some(ethernet) = &mut port.ethernet else { return };
    let link_local = Gid::new(Gid::DEFAULT_PREFIX, port.guid);
    for gid in ethernet.gids.iter_mut().filter(|gid| **gid == OWN_LINK_LOCAL) {
        *gid = link_local;
    }
    if ethernet.gids.is_empty() {
        let mut addresses: Vec<_> = port.addresses.iter().map(|held| held.address).collect();
        addresses.sort_by_key(IpAddr::is_ipv6);
        ethernet.gids.push(link_local);
        ethernet.gids.extend(addresses.into_iter().map(Gid::from));
    }
    ethernet.gids.resize(ethernet.gids.len().max(GID_TABLE_LEN), Gid::ZERO);
}
