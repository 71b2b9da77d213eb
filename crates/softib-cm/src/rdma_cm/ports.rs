//! Port numbers: which IDs hold each, and the listener that those share on each device.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use softib_core::device::DeviceId;
use softib_core::errno::Errno;
use softib_wire::ServiceId;
use softib_wire::cm::PortSpace;

use super::id::{Id, Phase};
use super::ids::Ids;
use super::managers::{Managers, User};
use super::{Address, Handle};
use crate::ib_cm::{self, Call, Listen, Refusal};

/// Linux's default `ip_local_port_range`.
pub(super) const EPHEMERAL_PORTS: RangeInclusive<u16> = 32768..=60999;
const PRIVILEGED_PORTS: RangeInclusive<u16> = 1..=1023;

/// A port number within its space is a service ID.
pub(super) struct Ports {
    holders: BTreeMap<ServiceId, Vec<Handle>>,
    /// The manager's ID that listens on each port number, and for how many rdma_cm IDs.
    listeners: BTreeMap<(DeviceId, ServiceId), (ib_cm::Id, u32)>,
    random: ChaCha8Rng,
}

impl Ports {
    pub fn new(seed: u64) -> Self {
        let random = ChaCha8Rng::seed_from_u64(seed);
        Self { holders: BTreeMap::new(), listeners: BTreeMap::new(), random }
    }

    /// Gives the ID the port number of `address`, or a free one, and makes that its source.
    pub fn acquire(
        &mut self,
        handle: Handle,
        address: Address,
        is_privileged: bool,
        ids: &mut Ids,
    ) -> Result<(), Refusal> {
        let space = space_of(ids[handle].space, address)?;
        if PRIVILEGED_PORTS.contains(&address.port()) && !is_privileged {
            let reason =
                format!("binding to {address} takes CAP_NET_BIND_SERVICE: its port is below 1024");
            return Err(Refusal::new(Errno::EACCES, reason));
        }
        ids[handle].source = Some(address);
        let id = &ids[handle];
        let number = match address.port() {
            0 => self.free_number(id, space, ids),
            number => self
                .check(id, space.service_id(number), id.settings.reuse_address, ids)
                .map(|()| number),
        };
        let id = &mut ids[handle];
        id.source = number.as_ref().ok().map(|&number| address.with_port(space, number));
        let port = space.service_id(number?);
        id.held = Some(port);
        self.holders.entry(port).or_default().push(handle);
        Ok(())
    }

    pub fn holders<'a>(&'a self, port: ServiceId, ids: &'a Ids) -> impl Iterator<Item = &'a Id> {
        self.holders.get(&port).into_iter().flatten().map(|&handle| &ids[handle])
    }

    pub fn holder_in<'a>(&'a self, phase: Phase, port: ServiceId, ids: &'a Ids) -> Option<&'a Id> {
        self.holders(port, ids).find(|id| id.phase == phase)
    }

    fn check(&self, id: &Id, port: ServiceId, reuse: bool, ids: &Ids) -> Result<(), Refusal> {
        for other in self.holders(port, ids).filter(|other| other.handle != id.handle) {
            let (Some(own), Some(theirs)) = (id.source, other.source) else { continue };
            let are_apart = id.takes_own_family_only()
                && other.takes_own_family_only()
                && !own.has_family_of(theirs);
            let errno = match () {
                () if are_apart || reuse && other.settings.reuse_address => continue,
                () if id.takes_any_address || other.takes_any_address => Errno::EADDRNOTAVAIL,
                () if own.has_host_of(theirs) => Errno::EADDRINUSE,
                () => continue,
            };
            let reason =
                format!("{own} is taken by an ID on {theirs}, which {}", other.phase.describe());
            return Err(Refusal::new(errno, reason));
        }
        Ok(())
    }

    /// A port number that is unused, or used only towards other destinations.
    fn free_number(&mut self, id: &Id, space: PortSpace, ids: &Ids) -> Result<u16, Refusal> {
        let (low, high) = EPHEMERAL_PORTS.into_inner();
        let start = low + (self.random.next_u32() % u32::from(high - low + 1)) as u16;
        let is_distinct = |other: &Id| {
            let both = id.destination.zip(other.destination);
            both.is_some_and(|(own, theirs)| {
                own != theirs && !own.is_wildcard() && !theirs.is_wildcard()
            })
        };
        (start..=high)
            .chain(low..start)
            .find(|&number| self.holders(space.service_id(number), ids).all(is_distinct))
            .ok_or_else(|| {
                Refusal::new(Errno::EADDRNOTAVAIL, format!("ports {low} to {high} are all taken"))
            })
    }

    /// Has the managers listen for a bound ID, and returns its port.
    pub fn listen(
        &mut self,
        id: &Id,
        ids: &Ids,
        managers: &mut Managers,
    ) -> Result<ServiceId, Refusal> {
        let port = id.held.filter(|_| id.phase == Phase::Bound).ok_or_else(|| id.wrong_phase())?;
        // Several IDs may share a port number for connecting, but only one for listening.
        if id.settings.reuse_address {
            self.check(id, port, false, ids)?;
        }
        let devices = listening_devices(id, managers);
        for (done, &device) in devices.iter().enumerate() {
            if let Err(refusal) = self.share_listener(device, port, managers) {
                for &device in &devices[..done] {
                    self.unshare_listener(device, port, managers);
                }
                return Err(Refusal { errno: Errno::EADDRINUSE, ..refusal });
            }
        }
        Ok(port)
    }

    /// Undoes what [`Self::acquire`] and [`Self::listen`] did for the ID.
    pub fn release(&mut self, id: &Id, managers: &mut Managers) {
        let Some(port) = id.held else { return };
        if id.phase == Phase::Listening {
            for device in listening_devices(id, managers) {
                self.unshare_listener(device, port, managers);
            }
        }
        let holders = self.holders.entry(port).or_default();
        holders.retain(|&other| other != id.handle);
        if holders.is_empty() {
            self.holders.remove(&port);
        }
    }

    fn share_listener(
        &mut self,
        device: DeviceId,
        port: ServiceId,
        managers: &mut Managers,
    ) -> Result<(), Refusal> {
        if let Some((_, sharers)) = self.listeners.get_mut(&(device, port)) {
            *sharers += 1;
            return Ok(());
        }
        // The backlog that counts is each rdma_cm ID's own.
        let listen = Call::Listen(Listen { backlog: u32::MAX, ..Listen::new(port) });
        let listener = managers.create_with(device, User::Port, listen)?;
        self.listeners.insert((device, port), (listener.id, 1));
        Ok(())
    }

    fn unshare_listener(&mut self, device: DeviceId, port: ServiceId, managers: &mut Managers) {
        let Some((id, sharers)) = self.listeners.get_mut(&(device, port)) else { return };
        *sharers -= 1;
        if *sharers == 0 {
            managers.destroy(ib_cm::Handle { device, id: *id });
            self.listeners.remove(&(device, port));
        }
    }
}

fn listening_devices(id: &Id, managers: &Managers) -> Vec<DeviceId> {
    match id.binding {
        Some(binding) => vec![binding.port.device],
        None => managers.devices().collect(),
    }
}

/// The space that `address` takes its port number from. An `AF_IB` address may name it.
fn space_of(own: PortSpace, address: Address) -> Result<PortSpace, Refusal> {
    let Address::Ib(address) = address else { return Ok(own) };
    let mask = address.mask & !0xffff;
    [PortSpace::IB, PortSpace::TCP, PortSpace::UDP]
        .into_iter()
        .filter(|&space| own == PortSpace::IB || own == space)
        .find(|space| (space.service_id(0).0 ^ address.service_id.0) & mask == 0)
        .ok_or_else(|| {
            let reason =
                format!("service ID {} is outside the {own} port space", address.service_id);
            Refusal::new(Errno::EPROTONOSUPPORT, reason)
        })
}
