//! Memory regions (IBTA 10.6.3).

use slotmap::SlotMap;
use softib_core::capability::Capability;
use softib_wire::RKey;

use super::grant::{Grant, GrantKind};
use super::keys::{KeyEntry, KeyTable};
use crate::attributes::{Access, Registration};
use crate::devices::DeviceTable;
use crate::event::Refusal;
use crate::handle::{MemoryId, MrId, PdId};
use crate::usage::Counted;

#[derive(Debug)]
pub(crate) struct MemoryRegion {
    pub pd: PdId,
    pub key: RKey,
    pub registration: Registration,
    /// How many windows are bound to it.
    pub windows: u32,
}

impl MemoryRegion {
    pub fn grant(&self) -> Grant {
        let &Self { pd, key, registration, .. } = self;
        let Registration { memory, offset, iova, length, access } = registration;
        let iova = if access.contains(Access::ZERO_BASED) { 0 } else { iova };
        Grant { key, kind: GrantKind::Region, pd, access, iova, length, memory, offset }
    }
}

#[derive(Debug, Default)]
pub(crate) struct RegionTable(SlotMap<MrId, MemoryRegion>);

impl RegionTable {
    pub fn get(&self, id: MrId) -> Option<&MemoryRegion> {
        self.0.get(id)
    }

    /// That of a region which lies in `memory`.
    pub fn grant_for(&self, memory: MemoryId) -> Option<Grant> {
        self.0.values().find(|it| it.registration.memory == memory).map(MemoryRegion::grant)
    }

    pub fn register(
        &mut self,
        devices: &mut DeviceTable,
        keys: &mut KeyTable,
        pd: PdId,
        registration: Registration,
    ) -> Result<(MrId, RKey), Refusal> {
        let registration = admit(devices, pd, registration)?;
        let key = keys.draw().ok_or(Refusal::OutOfMemory)?;
        devices.add_to_pd(pd, Counted::Mr)?;
        let region = MemoryRegion { pd, key, registration, windows: 0 };
        keys.put(KeyEntry { grant: region.grant(), window: None });
        Ok((self.0.insert(region), key))
    }

    pub fn reregister(
        &mut self,
        devices: &mut DeviceTable,
        keys: &mut KeyTable,
        id: MrId,
        pd: PdId,
        registration: Registration,
    ) -> Result<RKey, Refusal> {
        let region = self.without_windows(id)?;
        let registration = admit(devices, pd, registration)?;
        devices.move_between_pds(region.pd, pd)?;
        (region.pd, region.registration) = (pd, registration);
        keys.put(KeyEntry { grant: region.grant(), window: None });
        Ok(region.key)
    }

    pub fn deregister(
        &mut self,
        devices: &mut DeviceTable,
        keys: &mut KeyTable,
        id: MrId,
    ) -> Result<RKey, Refusal> {
        let &mut MemoryRegion { pd, key, .. } = self.without_windows(id)?;
        self.0.remove(id);
        keys.remove(key);
        devices.remove_from_pd(pd, Counted::Mr);
        Ok(key)
    }

    /// Notes that a window is no longer bound to `from`, and is now bound to `to`.
    pub fn move_window(&mut self, from: Option<MrId>, to: Option<MrId>) {
        if let Some(from) = from {
            self.0[from].windows -= 1;
        }
        if let Some(to) = to {
            self.0[to].windows += 1;
        }
    }

    fn without_windows(&mut self, id: MrId) -> Result<&mut MemoryRegion, Refusal> {
        let region = self.0.get_mut(id).ok_or_else(|| Refusal::stale("memory region"))?;
        Refusal::unused(region.windows, "bound memory windows")?;
        Ok(region)
    }
}

/// Checks a registration, and returns what the device makes of it.
fn admit(
    devices: &DeviceTable,
    pd: PdId,
    registration: Registration,
) -> Result<Registration, Refusal> {
    let Registration { iova, length, mut access, .. } = registration;
    let device = &devices.tables(devices.device_of(pd)?)?.device;
    access.check_for_region().map_err(Refusal::rule)?;
    if !access.contains(Access::ZERO_BASED) && iova.checked_add(length.saturating_sub(1)).is_none()
    {
        return Err(Refusal::rule("the region runs past the end of the address space"));
    }
    let is_implicit = access.contains(Access::ON_DEMAND) && length == u64::MAX;
    for (is_used, capability) in [
        (access.contains(Access::ON_DEMAND), Capability::Odp),
        (is_implicit, Capability::ImplicitOdp),
        (access.contains(Access::FLUSH_GLOBAL), Capability::Flush),
    ] {
        if is_used {
            Refusal::needs(capability, device.model.hidden)?;
        }
    }
    if !is_implicit {
        Refusal::at_most("the region's length", length, device.limits.max_mr_size)?;
    }
    // An adapter without atomics takes the flag, and still refuses its peers' atomics.
    if !device.model.has(Capability::Atomics) {
        access -= Access::REMOTE_ATOMIC;
    }
    Ok(Registration { access, ..registration })
}
