//! An engine's devices, their protection domains, and the counting of objects against their limits.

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
pub(crate) struct DeviceTable {
    devices: Vec<Tables>,
    pub usage: Box<dyn DeviceUsage>,
    pds: SlotMap<PdId, Pd>,
    /// Nothing new can be made once it is set.
    pub has_failed: bool,
}

impl DeviceTable {
    pub fn new(devices: Vec<Device>) -> Self {
        let devices = devices.into_iter().map(Tables::new).collect();
        Self {
            devices,
            usage: Box::new(LocalUsage::default()),
            pds: SlotMap::default(),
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
        if !self.usage.add(kind.counter(index), amount, limit) {
            return Err(Refusal::TooMany { field: field.into(), limit });
        }
        Ok(())
    }

    pub fn give_back(&mut self, device: DeviceId, kind: Counted, amount: u64) {
        if let Ok(index) = self.index_of(device) {
            self.usage.subtract(kind.counter(index), amount);
        }
    }

    pub fn alloc_pd(&mut self, device: DeviceId) -> Result<PdId, Refusal> {
        self.count(device, Counted::Pd)?;
        Ok(self.pds.insert(Pd { device, users: 0 }))
    }

    pub fn dealloc_pd(&mut self, pd: PdId) -> Result<(), Refusal> {
        let device = self.device_of(pd)?;
        Refusal::unused(self.pds[pd].users, "regions, windows, queues or address handles")?;
        self.pds.remove(pd);
        self.uncount(device, Counted::Pd);
        Ok(())
    }

    pub fn device_of(&self, pd: PdId) -> Result<DeviceId, Refusal> {
        self.pds.get(pd).map(|pd| pd.device).ok_or_else(|| Refusal::stale("protection domain"))
    }

    /// Counts a new object that keeps `pd` alive.
    pub fn add_to_pd(&mut self, pd: PdId, kind: Counted) -> Result<(), Refusal> {
        self.count(self.device_of(pd)?, kind)?;
        self.pds[pd].users += 1;
        Ok(())
    }

    pub fn remove_from_pd(&mut self, pd: PdId, kind: Counted) {
        self.pds[pd].users -= 1;
        self.uncount(self.pds[pd].device, kind);
    }

    pub fn move_between_pds(&mut self, from: PdId, to: PdId) -> Result<(), Refusal> {
        if self.device_of(to)? != self.device_of(from)? {
            return Err(Refusal::rule("the new protection domain is on another device"));
        }
        self.pds[from].users -= 1;
        self.pds[to].users += 1;
        Ok(())
    }
}
