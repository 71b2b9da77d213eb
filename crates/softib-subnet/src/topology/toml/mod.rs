//! Reads our own topology format.

mod adapters;
mod document;
mod schema;
mod timing;
mod wiring;

use std::net::IpAddr;
use std::rc::Rc;

use adapters::Kind;
use document::Placed;
pub(super) use document::recognizes;
use rustc_hash::FxHashMap;
use schema::{File, PortKeys, Text};
use softib_core::device::{DeviceId, InterfaceAddress, LinkLayer, NodeId, PortId};
use softib_core::rate::Rate;
use softib_wire::{Gid, Guid, Mtu, PKey};
use toml::Spanned;

use super::builder::{Builder, Cause, OWN_LINK_LOCAL};
use super::{Error, Ethernet, EthernetNetwork, FaultRule, Include, Profile, Settings, Topology};

const DEFAULT_SWITCH_PORTS: usize = 36;
/// An address handle names its GID by one byte.
const MAX_GIDS: usize = 255;
const MAX_NETWORKS: usize = 8192;

/// Gives the outcome of using `value` the place of `value`.
fn at<T, V>(value: &Spanned<V>, outcome: Result<T, Cause>) -> Result<T, Placed> {
    outcome.map_err(|cause| (value.span().start, cause))
}

fn refuse<T, V>(value: &Spanned<V>, cause: impl Into<Cause>) -> Result<T, Placed> {
    at(value, Err(cause.into()))
}

pub(super) fn parse(text: &str, read_file: Include<'_>) -> Result<Topology, Error> {
    let line_ends: Vec<_> = text.match_indices('\n').map(|(offset, _)| offset as u32).collect();
    let line_of = |offset| line_ends.partition_point(|&end| (end as usize) < offset) + 1;
    let locate = |(offset, cause): Placed| Error::at(line_of(offset), cause);
    let file = document::read(text).map_err(locate)?;
    let mut builder = Loader::load(&file, read_file).map_err(locate)?;
    let faults = file
        .faults
        .iter()
        .map(|rule| FaultRule { text: rule.get_ref().clone(), line: line_of(rule.span().start) });
    builder.topology.faults = faults.collect();
    builder.finish().map_err(Error::new)
}

struct Loader<'a> {
    file: &'a File,
    builder: Builder,
    /// The ports that named their switch.
    uplinks: Vec<(PortId, &'a Text)>,
    read_file: Include<'a>,
    profiles: FxHashMap<&'a str, Rc<Profile>>,
    /// What the top of the file says of every adapter.
    kind: Kind<'a>,
}

impl<'a> Loader<'a> {
    fn load(file: &'a File, read_file: Include<'a>) -> Result<Builder, Placed> {
        let mut builder = Builder::new(settings(&file.subnet)?);
        builder.mtu = file.mtu.as_ref().map(mtu).transpose()?.unwrap_or(builder.mtu);
        builder.rate = file.rate.as_ref().map(rate).transpose()?.unwrap_or(builder.rate);
        let (uplinks, profiles, kind) = Default::default();
        let mut loader = Self { file, builder, uplinks, read_file, profiles, kind };
        loader.kind = loader.kind_within(
            &Kind::default(),
            file.profile.as_ref(),
            Some(file.limits),
            file.hide.as_deref(),
        )?;
        if let Some((profile, _)) = loader.kind.profile.as_ref().filter(|_| file.rate.is_none()) {
            // The switches keep up with the adapters.
            loader.builder.rate = profile.rate.unwrap_or_default();
        }
        for network in &file.network {
            loader.add_network(network)?;
        }
        for node in &file.node {
            loader.add_node(node)?;
        }
        for switch in &file.switch {
            loader.add_switch(switch)?;
        }
        loader.wire()?;
        for partition in &file.partition {
            loader.add_partition(partition)?;
        }
        Ok(loader.builder)
    }

    fn add_network(&mut self, network: &schema::Network) -> Result<(), Placed> {
        let (networks, name) = (&mut self.builder.topology.networks, network.name.get_ref());
        if networks.iter().any(|known| known.name == *name) {
            return refuse(&network.name, format!("there are two networks called {name:?}"));
        }
        if networks.len() == MAX_NETWORKS {
            return refuse(&network.name, format!("a fabric has at most {MAX_NETWORKS} networks"));
        }
        timing::of_ports_on(network)?;
        networks.push(EthernetNetwork {
            name: name.clone(),
            routed: network.routed,
            external: false,
        });
        Ok(())
    }

    fn add_node(&mut self, table: &'a Spanned<schema::Node>) -> Result<(), Placed> {
        let node = table.get_ref();
        let host = at(&node.name, self.builder.add_host(Some(node.name.get_ref())))?;
        let kind = self.kind_within(
            &self.kind.clone(),
            node.profile.as_ref(),
            node.limits,
            node.hide.as_deref(),
        )?;
        if node.device.is_empty() {
            let device = at(&node.name, self.add_adapter(host, None, 1, &kind))?;
            self.set_up_port(PortId { device, number: 1 }, node.port_keys(), &kind)?;
            self.finish_adapter(device, &kind)?;
        } else if node.port_keys() != PortKeys::default() {
            return refuse(
                table,
                "this node lists its devices, so the keys of ports belong in those",
            );
        }
        node.device.iter().try_for_each(|device| self.add_device(host, device, &kind))
    }

    fn add_device(
        &mut self,
        host: NodeId,
        table: &'a Spanned<schema::Device>,
        of_node: &Kind<'a>,
    ) -> Result<(), Placed> {
        let spec = table.get_ref();
        let kind =
            self.kind_within(of_node, spec.profile.as_ref(), spec.limits, spec.hide.as_deref())?;
        let device =
            at(table, self.add_adapter(host, spec.name.as_deref(), spec.port.len().max(1), &kind))?;
        self.identify(device, spec.guid.as_ref(), spec.description.as_ref())?;
        if spec.port.is_empty() {
            self.set_up_port(PortId { device, number: 1 }, spec.port_keys(), &kind)?;
        } else if spec.port_keys() != PortKeys::default() {
            return refuse(
                table,
                "this device lists its ports, so the keys of ports belong in those",
            );
        }
        for (port, id) in spec.port.iter().zip(self.builder.external_ports(device)) {
            if let Some(guid) = &port.guid {
                at(guid, self.builder.set_port_guid(id, Guid(*guid.get_ref())))?;
            }
            self.set_up_port(id, port.port_keys(), &kind)?;
        }
        self.finish_adapter(device, &kind)
    }

    fn identify(
        &mut self,
        device: DeviceId,
        guid: Option<&Spanned<u64>>,
        description: Option<&String>,
    ) -> Result<(), Placed> {
        if let Some(description) = description {
            self.builder.device(device).identity.description.clone_from(description);
        }
        guid.map_or(Ok(()), |guid| {
            at(guid, self.builder.set_node_guid(device, Guid(*guid.get_ref())))
        })
    }

    fn set_up_port(
        &mut self,
        port: PortId,
        keys: PortKeys<'a>,
        kind: &Kind<'a>,
    ) -> Result<(), Placed> {
        let implied = keys
            .network
            .map(|_| schema::LinkLayer::Roce)
            .or(keys.switch.map(|_| schema::LinkLayer::InfiniBand));
        let profile = kind.profile.as_ref().map(|(profile, _)| profile);
        let link = match keys.link_layer.or(implied).or(self.file.link_layer) {
            Some(schema::LinkLayer::Roce) => LinkLayer::Roce,
            Some(schema::LinkLayer::InfiniBand) => LinkLayer::InfiniBand,
            None => profile.map(|profile| profile.link).unwrap_or_default(),
        };
        if let Some(profile) = profile {
            let spec = self.builder.port(port);
            spec.mtu = profile.mtu_on(link).filter(|_| self.file.mtu.is_none()).unwrap_or(spec.mtu);
            spec.rate = profile.rate.filter(|_| self.file.rate.is_none()).unwrap_or(spec.rate);
        }
        self.set_speed(port, keys.mtu, keys.rate)?;
        if let Some(extra) = keys.addresses.get(MAX_GIDS - 1) {
            return refuse(extra, format!("a port has at most {} addresses", MAX_GIDS - 1));
        }
        for text in keys.addresses {
            at(
                text,
                address(text.get_ref()).and_then(|address| self.builder.add_address(port, address)),
            )?;
        }
        self.uplinks.extend(keys.switch.map(|switch| (port, switch)));
        let moving_gids = keys.moving_gids.filter(|key| *key.get_ref());
        if link == LinkLayer::InfiniBand {
            const CAUSE: &str = "only a RoCE port has a network, a list of GIDs or moving GIDs";
            return match (keys.network.or(keys.gids.first()), moving_gids) {
                (Some(key), _) => refuse(key, CAUSE),
                (_, Some(key)) => refuse(key, CAUSE),
                (None, None) => Ok(()),
            };
        }
        let network = match keys.network {
            None => self.builder.default_network(),
            Some(name) => {
                let found = self
                    .builder
                    .topology
                    .networks
                    .iter()
                    .position(|network| network.name == *name.get_ref());
                at(
                    name,
                    found.ok_or_else(|| {
                        format!("there is no [[network]] called {:?}", name.get_ref())
                    }),
                )?
            }
        };
        if let Some(network) = self.file.network.get(network) {
            self.set_timing(port, timing::of_ports_on(network)?);
        }
        let gids = gid_table(keys.gids, &self.builder.port(port).addresses)?;
        self.builder.set_ethernet(
            port,
            Ethernet { network, gids, moving_gids: moving_gids.is_some(), ..Ethernet::default() },
        );
        Ok(())
    }

    fn set_speed(
        &mut self,
        port: PortId,
        bytes: Option<&Spanned<u32>>,
        text: Option<&Text>,
    ) -> Result<(), Placed> {
        let spec = self.builder.port(port);
        spec.mtu = bytes.map(mtu).transpose()?.unwrap_or(spec.mtu);
        spec.rate = text.map(rate).transpose()?.unwrap_or(spec.rate);
        Ok(())
    }

    fn add_switch(&mut self, switch: &schema::Switch) -> Result<(), Placed> {
        let ports = switch.ports.unwrap_or(DEFAULT_SWITCH_PORTS);
        let device = at(&switch.name, self.builder.add_switch(switch.name.get_ref(), ports))?;
        self.identify(device, switch.guid.as_ref(), switch.description.as_ref())?;
        (0..=ports as u8).try_for_each(|number| {
            self.set_speed(PortId { device, number }, switch.mtu.as_ref(), switch.rate.as_ref())
        })
    }

    fn add_partition(&mut self, partition: &schema::Partition) -> Result<(), Placed> {
        let key = PKey(*partition.key.get_ref()).partition();
        if key == 0 {
            return refuse(&partition.key, "a partition's key is 0x1 to 0x7fff");
        }
        for (members, key) in
            [(&partition.full, PKey(key | 0x8000)), (&partition.limited, PKey(key))]
        {
            for name in members {
                for port in self.ports_named(name)? {
                    if self.builder.device(port.device).host.is_none()
                        || self.builder.port(port).ethernet.is_some()
                    {
                        return refuse(
                            name,
                            "only the InfiniBand ports of nodes can be in a partition",
                        );
                    }
                    at(name, self.builder.join_partition(port, key))?;
                }
            }
        }
        Ok(())
    }
}

fn settings(subnet: &schema::Subnet) -> Result<Settings, Placed> {
    let up_to = |value: &Option<Spanned<u8>>, name, most| match value {
        Some(value) if *value.get_ref() > most => refuse(value, format!("{name} is 0 to {most}")),
        _ => Ok(value.as_ref().map_or(0, |value| *value.get_ref())),
    };
    let prefix = match &subnet.prefix {
        None => Gid::DEFAULT_PREFIX,
        Some(prefix) => match Gid(prefix.get_ref().octets()) {
            gid if gid.guid() == Guid(0) && gid.prefix() != 0 && !gid.is_multicast() => {
                gid.prefix()
            }
            _ => {
                return refuse(
                    prefix,
                    "a subnet prefix is the upper 64 bits of a unicast GID, as in \"fe80::\"",
                );
            }
        },
    };
    Ok(Settings {
        prefix,
        lmc: up_to(&subnet.lmc, "lmc", 7)?,
        m_key: subnet.m_key.unwrap_or(0),
        m_key_protection: up_to(&subnet.m_key_protection, "m_key_protection", 3)?,
    })
}

fn mtu(value: &Spanned<u32>) -> Result<Mtu, Placed> {
    let bytes = *value.get_ref();
    let exact = Mtu::fitting(bytes).filter(|mtu| mtu.bytes() == bytes);
    at(value, exact.ok_or_else(|| format!("an MTU is 256, 512, 1024, 2048 or 4096, not {bytes}")))
}

fn rate(text: &Text) -> Result<Rate, Placed> {
    at(text, text.get_ref().parse())
}

fn address(text: &str) -> Result<InterfaceAddress, Cause> {
    let wrong = || {
        format!(
            "{text:?} is not an IP address with an optional prefix length, as in \"10.0.0.1/24\""
        )
    };
    let (address, prefix) =
        text.split_once('/').map_or((text, None), |(address, prefix)| (address, Some(prefix)));
    let address = address.parse::<IpAddr>().map_err(|_| wrong())?.to_canonical();
    let (usual, longest) = if address.is_ipv4() { (24, 32) } else { (64, 128) };
    let prefix_length = prefix
        .map_or(Some(usual), |prefix| prefix.parse().ok().filter(|&length| length <= longest));
    Ok(InterfaceAddress {
        address,
        prefix_length: prefix_length.ok_or_else(wrong)?,
        interface: String::new(),
    })
}

fn gid_table(entries: &[Text], addresses: &[InterfaceAddress]) -> Result<Vec<Gid>, Placed> {
    let held: Vec<Gid> = addresses.iter().map(|held| held.address.into()).collect();
    let mut table = Vec::new();
    for entry in entries {
        let gid = match entry.get_ref().as_str() {
            "" => Some(Gid::ZERO),
            "link-local" => Some(OWN_LINK_LOCAL),
            text => text.parse::<IpAddr>().ok().map(Gid::from).filter(|gid| held.contains(gid)),
        };
        match gid {
            _ if table.len() == MAX_GIDS => {
                return refuse(entry, format!("a port has at most {MAX_GIDS} GIDs"));
            }
            Some(gid) if gid == Gid::ZERO || !table.contains(&gid) => table.push(gid),
            Some(_) => return refuse(entry, "this GID is in the table twice"),
            None => {
                return refuse(
                    entry,
                    "a GID is \"link-local\", one of the port's addresses, or \"\" for a gap",
                );
            }
        }
    }
    match (entries.first(), addresses.iter().find(|held| !table.contains(&held.address.into()))) {
        (Some(first), Some(missing)) => {
            refuse(first, format!("the GIDs lack the address {}", missing.address))
        }
        (Some(first), None) if addresses.is_empty() => {
            refuse(first, "a port that lists its GIDs must list its addresses")
        }
        _ => Ok(table),
    }
}
