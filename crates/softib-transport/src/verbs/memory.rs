//! The verbs of protection domains, memory regions and memory windows.

use softib_core::capability::Capability;
use softib_core::device::DeviceId;
use softib_core::errno::Errno;
use softib_core::site::Role;
use softib_wire::RKey;

use crate::attributes::{Access, Registration, WindowKind};
use crate::engine::Engine;
use crate::event::Refusal;
use crate::handle::{MemoryId, MrId, MwId, PdId};
use crate::io::Span;
use crate::memory::grant::{Accessor, Grant};
use crate::qp::lease::{LeaseCandidate, RkeyLease};
use crate::resources::Resources;
use crate::usage::Counted;
use crate::work::Sge;

impl Engine {
    pub fn alloc_pd(&mut self, device: DeviceId) -> Result<PdId, Errno> {
        self.verb("ibv_alloc_pd", |resources| resources.devices.alloc_pd(device))
    }

    pub fn dealloc_pd(&mut self, pd: PdId) -> Result<(), Errno> {
        self.verb("ibv_dealloc_pd", |resources| resources.devices.dealloc_pd(pd))
    }

    /// The key serves as both the local and the remote one.
    pub fn register(
        &mut self,
        pd: PdId,
        registration: Registration,
    ) -> Result<(MrId, RKey), Errno> {
        self.verb("ibv_reg_mr", |Resources { regions, devices, keys, events, .. }| {
            let (id, key) = regions.register(devices, keys, pd, registration)?;
            keys.sites.note_made(key, (Role::Registered, events.site));
            Ok((id, key))
        })
    }

    /// Replaces all of a region's values but its key.
    pub fn reregister(
        &mut self,
        id: MrId,
        pd: PdId,
        registration: Registration,
    ) -> Result<(), Errno> {
        self.verb("ibv_rereg_mr", |Resources { regions, devices, keys, events, .. }| {
            let key = regions.reregister(devices, keys, id, pd, registration)?;
            keys.sites.note_made(key, (Role::Registered, events.site));
            Ok(())
        })
    }

    pub fn registration(&self, id: MrId) -> Option<(PdId, Registration)> {
        self.resources.regions.get(id).map(|region| (region.pd, region.registration))
    }

    /// Afterwards the engine never names the region's memory again.
    pub fn deregister(&mut self, id: MrId) -> Result<(), Errno> {
        self.verb(
            "ibv_dereg_mr",
            |Resources { regions, devices, keys, events, schedule, .. }| {
                let memory = regions.get(id).map(|region| region.registration.memory);
                let key = regions.deregister(devices, keys, id)?;
                if let (Some(schedule), Some(memory)) = (schedule, memory) {
                    schedule.qps.values_mut().for_each(|record| record.staged.forget(memory));
                }
                keys.sites.note_ended(key, (Role::Deregistered, events.site));
                Ok(())
            },
        )
    }

    pub fn alloc_window(&mut self, pd: PdId, kind: WindowKind) -> Result<(MwId, RKey), Errno> {
        self.verb("ibv_alloc_mw", |Resources { windows, devices, keys, events, .. }| {
            let device = devices.device_of(pd)?;
            devices.require(device, Capability::Windows)?;
            if kind == WindowKind::Type2 {
                devices.require(device, Capability::Type2Windows)?;
            }
            let (id, key) = windows.alloc(devices, keys, pd, kind)?;
            keys.sites.note_made(key, (Role::Created, events.site));
            Ok((id, key))
        })
    }

    pub fn dealloc_window(&mut self, id: MwId) -> Result<(), Errno> {
        self.verb(
            "ibv_dealloc_mw",
            |Resources { windows, devices, regions, keys, events, .. }| {
                let key = windows.dealloc(devices, regions, keys, id)?;
                keys.sites.note_ended(key, (Role::Destroyed, events.site));
                Ok(())
            },
        )
    }

    /// Takes `length` bytes of the device's `max_dm_size`. The host allocates the memory itself.
    pub fn reserve_device_memory(&mut self, device: DeviceId, length: u64) -> Result<(), Errno> {
        self.verb("ibv_alloc_dm", |resources| {
            resources.devices.take(device, Counted::DeviceMemory, length)
        })
    }

    pub fn release_device_memory(&mut self, device: DeviceId, length: u64) {
        self.resources.devices.give_back(device, Counted::DeviceMemory, length);
    }

    /// What `key` allows just now.
    pub fn grant(&self, key: RKey) -> Option<Grant> {
        self.resources.keys.get(key).map(|entry| entry.grant)
    }

    /// The memory that `sge` names, and its region's flags.
    pub fn check_local(
        &mut self,
        pd: PdId,
        sge: Sge,
        writes: bool,
    ) -> Result<(Span, Access), Errno> {
        self.verb("ibv_advise_mr", |Resources { keys, .. }| {
            let (accessor, key) = (Accessor::local(pd, writes), RKey(sge.key));
            let span =
                keys.check(accessor, key, sge.address, sge.length).map_err(Refusal::Denied)?;
            Ok((span, keys.get(key).map(|entry| entry.grant.access).unwrap_or_default()))
        })
    }

    /// Changes whenever a lease may have become wrong. The host must then withdraw them all, before it sends
    /// another packet or lets the program see a completion.
    #[inline]
    pub fn revocations(&self) -> u64 {
        self.resources.revocations + self.resources.keys.revocations
    }

    /// A lease for requests like this one, if it was just carried out, and where in which memory its range starts.
    pub fn lease(&self, request: LeaseCandidate) -> Option<(RkeyLease, MemoryId, u64)> {
        let qp = self.qps.get(self.qps.find(request.responder)?)?;
        request.grant(&qp.context, &qp.responder, &self.resources.keys)
    }
}
