//! A device's tables, and the paths that address vectors select from them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use softib_core::device::{Device, LinkLayer, Port, PortId};
use softib_core::route::{AddressVector, GlobalRoute, GlobalVector, Route};
use softib_wire::{Gid, Lid, PKey};

use crate::event::Refusal;

/// `ibv_rate`, from 2.5 to 1600 Gb/s.
const STATIC_RATES: std::ops::RangeInclusive<u8> = 2..=25;

/// An address vector, with its indexes looked up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Path {
    pub port: PortId,
    pub route: Route,
    pub pkey: PKey,
}

impl Path {
    /// Hardware looks up the source LID and the P_Key for every packet, so a path follows its port's changes.
    pub fn refresh(&mut self, port: &Port, path_bits: u8, pkey_index: u16) {
        if self.port == port.id {
            self.route.slid = source_lid(port, path_bits);
            self.pkey = port.pkeys.get(usize::from(pkey_index)).copied().unwrap_or_default();
        }
    }

    /// Whether a packet came from this path's far end (IBTA 9.6.1.5).
    #[inline(always)]
    pub fn leads_to_sender(&self, port: PortId, route: &Route) -> bool {
        port == self.port
            && (route.slid == self.route.dlid || self.route.dlid == Lid::PERMISSIVE)
            && match (&route.global, &self.route.global) {
                (Some(theirs), Some(ours)) => {
                    theirs.sgid == ours.dgid && theirs.is_roce_v1 == ours.is_roce_v1
                }
                // Without LIDs, the GID is all that tells senders apart.
                (None, Some(_)) => route.slid != Lid(0),
                (_, None) => true,
            }
    }
}

#[derive(Debug)]
pub(crate) struct Tables {
    pub device: Device,
    /// What each emptied or rewritten entry last held, by port and index.
    former_gids: BTreeMap<(u8, usize), Gid>,
}

/// The LID that `path_bits` select among a port's.
fn source_lid(port: &Port, path_bits: u8) -> Lid {
    match port.link_layer {
        LinkLayer::InfiniBand => Lid(port.lid.0 | u16::from(path_bits & path_bits_mask(port))),
        LinkLayer::Roce => Lid(0),
    }
}

pub(crate) fn path_bits_mask(port: &Port) -> u8 {
    (1 << port.lmc.min(7)) - 1
}

impl Tables {
    pub fn new(device: Device) -> Self {
        Self { device, former_gids: BTreeMap::new() }
    }

    /// Returns the previous snapshot.
    pub fn replace(&mut self, device: Device) -> Device {
        for (old, new) in self.device.ports.iter().zip(&device.ports) {
            for (index, &gid) in old.gids.iter().enumerate() {
                if gid != Gid::ZERO && new.gids.get(index) != Some(&gid) {
                    self.former_gids.insert((old.id.number, index), gid);
                }
            }
        }
        std::mem::replace(&mut self.device, device)
    }

    pub fn port(&self, number: u8) -> Result<&Port, Refusal> {
        let ports = self.device.ports.len() as u8;
        self.device.port(number).ok_or(Refusal::NoSuchPort { port: number, ports })
    }

    pub fn pkey(&self, port: u8, index: u16) -> Result<PKey, Refusal> {
        let table = &self.port(port)?.pkeys;
        let highest = table.len().saturating_sub(1) as u64;
        let pkey = table.get(usize::from(index)).copied();
        pkey.ok_or_else(|| Refusal::over("pkey_index", index, highest))
    }

    pub fn resolve(&self, address: &AddressVector, pkey_index: u16) -> Result<Path, Refusal> {
        let port = self.port(address.port)?;
        Refusal::at_most("sl", address.service_level, 15u8)?;
        if address.static_rate != 0 && !STATIC_RATES.contains(&address.static_rate) {
            return Err(Refusal::NoSuchRate(address.static_rate));
        }
        let is_roce = port.link_layer == LinkLayer::Roce;
        let global = match &address.global {
            Some(global) => Some(self.resolve_global(port, global)?),
            None if is_roce => return Err(Refusal::RoceNeedsGrh { port: address.port }),
            None => None,
        };
        let route = Route {
            slid: source_lid(port, address.source_path_bits),
            dlid: if is_roce { Lid(0) } else { address.dlid },
            service_level: address.service_level,
            global,
        };
        Ok(Path { port: port.id, route, pkey: self.pkey(address.port, pkey_index)? })
    }

    fn resolve_global(&self, port: &Port, vector: &GlobalVector) -> Result<GlobalRoute, Refusal> {
        let &GlobalVector { dgid, sgid_index: index, flow_label, hop_limit, traffic_class } =
            vector;
        let highest = port.gids.len().saturating_sub(1) as u64;
        let sgid = port.gids.get(usize::from(index)).copied();
        let sgid = sgid.ok_or_else(|| Refusal::over("sgid_index", index, highest))?;
        let is_v1 = |index: u8| port.has_roce_v1 && index.is_multiple_of(2);
        let find = |wanted: &dyn Fn(Gid) -> bool| {
            let mut entries = (0..=u8::MAX).zip(port.gids.iter().copied());
            entries.find(|&(other, gid)| {
                gid != Gid::ZERO && is_v1(other) == is_v1(index) && wanted(gid)
            })
        };
        if sgid == Gid::ZERO {
            let former = self.former_gids.get(&(port.id.number, index.into())).copied();
            let moved_to = find(&|gid| Some(gid) == former).map(|(index, _)| index);
            return Err(Refusal::EmptyGid { port: port.id.number, index, former, moved_to });
        }
        if port.link_layer == LinkLayer::Roce && !dgid.is_multicast() {
            let is_same_family = |gid: Gid| gid.to_ip().is_ipv4() == dgid.to_ip().is_ipv4();
            let reaches =
                |gid: Gid| is_same_family(gid) && (!gid.is_link_local() || dgid.is_link_local());
            if dgid == Gid::ZERO {
                return Err(Refusal::ZeroGid { is_from_ipv4: sgid.to_ip().is_ipv4() });
            } else if !is_same_family(sgid) {
                return Err(Refusal::GidFamily { index, sgid, dgid, better: find(&reaches) });
            } else if !reaches(sgid) {
                return Err(Refusal::UnroutableGid { index, sgid, dgid, better: find(&reaches) });
            }
        }
        let flow_label = flow_label & 0xf_ffff;
        Ok(GlobalRoute {
            sgid,
            dgid,
            flow_label,
            hop_limit,
            traffic_class,
            is_roce_v1: is_v1(index),
        })
    }
}
