//! The cables of a topology file, and the names that find their ends.

use std::collections::BTreeSet;

use softib_core::device::PortId;
use softib_core::spelling;

use super::schema::{PortKeys, Text};
use super::{Loader, Placed, at, refuse};
use crate::topology::PlaceName;
use crate::topology::builder::{Cause, Named};

impl Loader<'_> {
    pub(super) fn wire(&mut self) -> Result<(), Placed> {
        let file = self.file;
        if let Some(tree) = &file.fat_tree {
            let kind = self.kind.clone();
            for number in 1..=tree.get_ref().hosts {
                let host = at(tree, self.builder.add_host(Some(&format!("node{number}"))))?;
                let device = at(tree, self.add_adapter(host, None, 1, &kind))?;
                self.set_up_port(PortId { device, number: 1 }, PortKeys::default(), &kind)?;
                self.finish_adapter(device, &kind)?;
            }
        }
        self.add_links()?;
        let mut loose = self.loose_ports();
        match &file.fat_tree {
            Some(tree) if loose.is_empty() => {
                refuse(tree, "there is no InfiniBand port to put on the fat tree")
            }
            Some(tree) => at(tree, self.builder.wire_fat_tree(&loose, tree.get_ref().ports)),
            None => {
                // A file that says nothing of cables means one switch. Otherwise a loose port stays down.
                loose.retain(|_| file.switch.is_empty() && file.link.is_empty());
                if loose.is_empty() {
                    Ok(())
                } else {
                    self.builder.wire_star(&loose).map_err(|cause| (0, cause))
                }
            }
        }
    }

    fn add_links(&mut self) -> Result<(), Placed> {
        let file = self.file;
        let uplinks = std::mem::take(&mut self.uplinks);
        // An end that leaves its port open must not take one that a later line asks for.
        let mut asked_for: BTreeSet<_> = uplinks.iter().map(|&(port, _)| port).collect();
        let ends = file.link.iter().flat_map(|link| link.ends.get_ref());
        for name in ends.chain(uplinks.iter().map(|&(_, switch)| switch)) {
            if let [port] = self.ports_named(name)?[..] {
                asked_for.insert(port);
            }
        }
        for (port, switch) in uplinks {
            let far = self.end_named(switch, &asked_for, Some(port))?;
            at(switch, self.builder.connect(port, far))?;
        }
        for link in &file.link {
            let [one, other] = &link.ends.get_ref()[..] else {
                return refuse(&link.ends, "a link has two ends");
            };
            let one = self.end_named(one, &asked_for, None)?;
            let other = self.end_named(other, &asked_for, Some(one))?;
            at(&link.ends, self.builder.connect(one, other))?;
            self.time_link([one, other], link)?;
            [one, other]
                .into_iter()
                .try_for_each(|end| self.set_speed(end, link.mtu.as_ref(), link.rate.as_ref()))?;
        }
        Ok(())
    }

    /// The InfiniBand ports of nodes that have no cable yet.
    fn loose_ports(&self) -> Vec<PortId> {
        let devices = self
            .builder
            .topology
            .devices
            .iter()
            .zip(0..)
            .filter(|(device, _)| device.host.is_some());
        let ports = devices.flat_map(|(device, id)| {
            device.ports.iter().zip(self.builder.external_ports(softib_core::device::DeviceId(id)))
        });
        ports
            .filter(|(port, _)| port.peer.is_none() && port.ethernet.is_none())
            .map(|(_, id)| id)
            .collect()
    }

    /// The port that `name` names, or the first free one of several.
    fn end_named(
        &mut self,
        name: &Text,
        asked_for: &BTreeSet<PortId>,
        except: Option<PortId>,
    ) -> Result<PortId, Placed> {
        let ports = self.ports_named(name)?;
        if let [port] = ports[..] {
            return Ok(port);
        }
        let mut candidates =
            ports.into_iter().filter(|port| !asked_for.contains(port) && except != Some(*port));
        let free = candidates.find(|&port| {
            self.builder.port(port).peer.is_none() && self.builder.port(port).ethernet.is_none()
        });
        at(name, free.ok_or_else(|| format!("{} has no free port", name.get_ref())))
    }

    /// The ports of `NODE[/DEVICE][/PORT]` or `SWITCH[/PORT]`.
    pub(super) fn ports_named(&self, name: &Text) -> Result<Vec<PortId>, Placed> {
        at(name, self.find_ports(name.get_ref()))
    }

    fn find_ports(&self, name: &str) -> Result<Vec<PortId>, Cause> {
        let builder = &self.builder;
        let no_port = || format!("{name:?} names no port: write NODE/DEVICE/PORT or SWITCH/PORT");
        let PlaceName { owner, device, port } = PlaceName::parse(name).ok_or_else(no_port)?;
        let mut devices = match builder.find(owner).ok_or_else(|| self.unknown(owner))? {
            Named::Host(host) => builder.adapters_of(host).to_vec(),
            Named::Switch(switch) => vec![switch],
        };
        if let Some(device) = device {
            devices.retain(|&id| builder.device_name(id) == format!("{owner}/{device}"));
            if devices.is_empty() {
                return Err(format!("{owner} has no device called {device:?}"));
            }
        }
        match port {
            None => {
                Ok(devices.into_iter().flat_map(|device| builder.external_ports(device)).collect())
            }
            Some(number) if devices.len() == 1 => Ok(vec![builder.port_id(devices[0], number)?]),
            Some(_) => Err(no_port()),
        }
    }

    fn unknown(&self, name: &str) -> Cause {
        let missing = format!("there is no node or switch called {name:?}");
        match spelling::nearest(name, self.builder.names()) {
            nearest if spelling::is_typo_of(name, nearest) => {
                format!("{missing}; the nearest is {nearest:?}")
            }
            _ => missing,
        }
    }
}
