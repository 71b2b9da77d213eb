//! An engine's devices, their protection domains, and the counting of objects against their limits.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use slotmap::SlotMap;
use softib_core::capability::Capability;
use softib_core::device::{Device, DeviceId, Limits};

use crate::event::Refusal;
use crate::handle::PdId;
use crate::path::Tables;
use crate::usage::{Counted, DeviceUsage, LocalUsage};

#[derive(Debug)]
struct Pd {
    device: DeviceId,
    users: u32,
}

#[derive(Debug)]
struct Domains {
    pds: SlotMap<PdId, Pd>,
    usage: Box<dyn DeviceUsage>,
}

/// A process's protection domains, and its counts of objects.
#[derive(Debug, Clone)]
pub struct SharedDomains(Arc<Mutex<Domains>>);

impl SharedDomains {
    pub(crate) fn counting_in(usage: impl DeviceUsage + 'static) -> Self {
        Self(Arc::new(Mutex::new(Domains { pds: SlotMap::default(), usage: Box::new(usage) })))
    }

    fn lock(&self) -> MutexGuard<'_, Domains> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug)]
pub(crate) struct DeviceTable {
    devices: Vec<Tables>,
    pub domains: SharedDomains,
    /// Nothing new can be made once it is set.
    pub has_failed: bool,
}

impl DeviceTable {
    pub fn new(devices: Vec<Device>) -> Self {
        let devices = devices.into_iter().map(Tables::new).collect();
        Self {
            devices,
            domains: SharedDomains::counting_in(LocalUsage::default()),
            has_failed: false,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Device> {
        self.devices.iter().map(|tables| &tables.device)
    }

    fn index_of(&self, device: DeviceId) -> Result<usize, Refusal> {
        self.iter().position(|known| known.id == device).ok_or_else(|| Refusal::stale("device"))
    }

    pub fn tables(&self, device: DeviceId) -> Result<&Tables, Refusal> {
        Ok(&self.devices[self.index_of(device)?])
    }

    pub fn limits(&self, device: DeviceId) -> Result<Limits, Refusal> {
        Ok(self.tables(device)?.device.limits)
    }

    pub fn require(&self, device: DeviceId, capability: Capability) -> Result<(), Refusal> {
        Refusal::needs(capability, self.tables(device)?.device.model.hidden)
    }

    /// Takes a newer snapshot of a device, and returns the previous one.
    pub fn replace(&mut self, device: Device) -> Option<Device> {
        let index = self.index_of(device.id).ok()?;
        Some(self.devices[index].replace(device))
    }

    /// Counts a new object. Call it after every other check.
    pub fn count(&mut self, device: DeviceId, kind: Counted) -> Result<(), Refusal> {
        self.take(device, kind, 1)
    }

    pub fn uncount(&mut self, device: DeviceId, kind: Counted) {
        self.give_back(device, kind, 1);
    }

    pub fn take(&mut self, device: DeviceId, kind: Counted, amount: u64) -> Result<(), Refusal> {
        if self.has_failed {
            return Err(Refusal::DeviceFailed);
        }
        let index = self.index_of(device)?;
        if self.devices[index].device.removed {
            return Err(Refusal::DeviceRemoved);
        }
        let (field, limit) = kind.limit(&self.devices[index].device.limits);
        if !self.domains.lock().usage.add(kind.counter(index), amount, limit) {
            return Err(Refusal::TooMany { field: field.into(), limit });
        }
        Ok(())
    }

    pub fn give_back(&mut self, device: DeviceId, kind: Counted, amount: u64) {
        if let Ok(index) = self.index_of(device) {
            self.domains.lock().usage.subtract(kind.counter(index), amount);
        }
    }

    pub fn alloc_pd(&mut self, device: DeviceId) -> Result<PdId, Refusal> {
        self.count(device, Counted::Pd)?;
        Ok(self.domains.lock().pds.insert(Pd { device, users: 0 }))
    }

    pub fn dealloc_pd(&mut self, pd: PdId) -> Result<(), Refusal> {
        let device = self.device_of(pd)?;
        Refusal::unused(
            self.domains.lock().pds[pd].users,
            "regions, windows, queues or address handles",
        )?;
        self.domains.lock().pds.remove(pd);
        self.uncount(device, Counted::Pd);
        Ok(())
    }

    pub fn device_of(&self, pd: PdId) -> Result<DeviceId, Refusal> {
        self.domains
            .lock()
            .pds
            .get(pd)
            .map(|pd| pd.device)
            .ok_or_else(|| Refusal::stale("protection domain"))
    }

    /// Counts a new object that keeps `pd` alive.
    pub fn add_to_pd(&mut self, pd: PdId, kind: Counted) -> Result<(), Refusal> {
        self.count(self.device_of(pd)?, kind)?;
        self.domains.lock().pds[pd].users += 1;
        Ok(())
    }

    pub fn remove_from_pd(&mut self, pd: PdId, kind: Counted) {
        let device = {
            let pd = &mut self.domains.lock().pds[pd];
            pd.users -= 1;
            pd.device
        };
        self.uncount(device, kind);
    }

    pub fn move_between_pds(&mut self, from: PdId, to: PdId) -> Result<(), Refusal> {
        if self.device_of(to)? != self.device_of(from)? {
            return Err(Refusal::rule("the new protection domain is on another device"));
        }
        self.domains.lock().pds[from].users -= 1;
        self.domains.lock().pds[to].users += 1;
        Ok(())
    }
}
