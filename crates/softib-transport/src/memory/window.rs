//! Memory windows (IBTA 10.6.7).

use slotmap::SlotMap;
use softib_wire::{Qpn, RKey};

use super::grant::{Grant, GrantKind};
use super::keys::{KeyEntry, KeyTable, retag};
use super::region::RegionTable;
use crate::attributes::{Access, WindowKind};
use crate::devices::DeviceTable;
use crate::event::{Refusal, WindowFault, WindowProblem as Problem};
use crate::handle::{MemoryId, MrId, MwId, PdId};
use crate::usage::Counted;
use crate::work::Bind;

#[derive(Debug)]
struct MemoryWindow {
    pd: PdId,
    key: RKey,
    kind: WindowKind,
    region: Option<MrId>,
}

#[derive(Debug, Default)]
pub(crate) struct WindowTable(SlotMap<MwId, MemoryWindow>);

impl WindowTable {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn alloc(
        &mut self,
        devices: &mut DeviceTable,
        keys: &mut KeyTable,
        pd: PdId,
        kind: WindowKind,
    ) -> Result<(MwId, RKey), Refusal> {
        let key = keys.draw().ok_or(Refusal::OutOfMemory)?;
        devices.add_to_pd(pd, Counted::Mw)?;
        let id = self.0.insert(MemoryWindow { pd, key, kind, region: None });
        keys.put(KeyEntry { grant: unbound(pd, key), window: Some(id) });
        Ok((id, key))
    }

    pub fn dealloc(
        &mut self,
        devices: &mut DeviceTable,
        regions: &mut RegionTable,
        keys: &mut KeyTable,
        id: MwId,
    ) -> Result<RKey, Refusal> {
        let window = self.0.remove(id).ok_or_else(|| Refusal::stale("memory window"))?;
        regions.move_window(window.region, None);
        keys.remove(window.key);
        devices.remove_from_pd(window.pd, Counted::Mw);
        Ok(window.key)
    }

    /// Carries out a bind that was posted to the queue pair with this domain and number.
    pub fn bind(
        &mut self,
        regions: &mut RegionTable,
        keys: &mut KeyTable,
        qp: (PdId, Qpn),
        bind: &Bind,
    ) -> Result<(), WindowFault> {
        let grant = self
            .check_bind(regions, qp, bind)
            .map_err(|problem| WindowFault { key: bind.key, problem })?;
        let (window, region) = (&mut self.0[bind.window], bind.region.filter(|_| bind.length > 0));
        regions.move_window(window.region, region);
        (window.key, window.region) = (grant.key, region);
        keys.put(KeyEntry { grant, window: Some(bind.window) });
        Ok(())
    }

    /// Gives a replica's keys the windows that a peer may invalidate.
    pub fn restore(&mut self, keys: &mut KeyTable) {
        let is_type_2 = |grant: &Grant| {
            matches!(grant.kind, GrantKind::Type2Window(_) | GrantKind::UnboundWindow)
        };
        for grant in keys.grants().filter(is_type_2).collect::<Vec<_>>() {
            let (pd, key, kind) = (grant.pd, grant.key, WindowKind::Type2);
            let window = Some(self.0.insert(MemoryWindow { pd, key, kind, region: None }));
            keys.put(KeyEntry { grant, window });
        }
    }

    fn check_bind(
        &self,
        regions: &RegionTable,
        (pd, qpn): (PdId, Qpn),
        bind: &Bind,
    ) -> Result<Grant, Problem> {
        let require = |condition: bool, problem| if condition { Ok(()) } else { Err(problem) };
        let window = self.0.get(bind.window).ok_or(Problem::NoWindow)?;
        let key = retag(window.key, bind.key);
        let is_zero_based = bind.access.contains(Access::ZERO_BASED);
        require(window.pd == pd, Problem::OtherDomain)?;
        let kind = match window.kind {
            WindowKind::Type1 if bind.length == 0 => return Ok(unbound(pd, key)),
            WindowKind::Type1 if is_zero_based => return Err(Problem::ZeroBasedType1),
            WindowKind::Type1 => GrantKind::Type1Window,
            WindowKind::Type2 if window.region.is_some() => return Err(Problem::StillBound),
            WindowKind::Type2 if bind.length == 0 => return Err(Problem::EmptyType2),
            WindowKind::Type2 => GrantKind::Type2Window(qpn),
        };
        let region = bind.region.and_then(|id| regions.get(id)).ok_or(Problem::NoRegion)?.grant();
        require(region.pd == pd, Problem::OtherDomain)?;
        let mut needs = Access::MW_BIND;
        needs.set(
            Access::LOCAL_WRITE,
            bind.access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC),
        );
        require(
            region.access.contains(needs),
            Problem::RegionRights { needs, has: region.access },
        )?;
        let offset = region.locate(bind.address, bind.length).ok_or(Problem::OutsideRegion)?;
        let iova = if is_zero_based { 0 } else { bind.address };
        let access =
            bind.access & (Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
        Ok(Grant {
            key,
            kind,
            pd,
            access,
            iova,
            length: bind.length,
            memory: region.memory,
            offset,
        })
    }

    /// A type 2 window. Only the queue pair that bound it may unbind it, by a request of its own or of its peer.
    pub fn find_to_invalidate(
        &self,
        keys: &KeyTable,
        (pd, qpn): (PdId, Qpn),
        key: RKey,
    ) -> Result<MwId, WindowFault> {
        let fault = |problem| WindowFault { key, problem };
        let &KeyEntry { grant, window } = keys.get(key).ok_or(fault(Problem::NoWindow))?;
        let id = window
            .filter(|&id| self.0[id].kind == WindowKind::Type2)
            .ok_or(fault(Problem::NotType2))?;
        if grant.pd != pd {
            return Err(fault(Problem::OtherDomain));
        }
        if matches!(grant.kind, GrantKind::Type2Window(owner) if owner != qpn) {
            return Err(fault(Problem::OtherQp));
        }
        Ok(id)
    }

    pub fn invalidate(
        &mut self,
        regions: &mut RegionTable,
        keys: &mut KeyTable,
        id: MwId,
        key: RKey,
    ) {
        regions.move_window(self.0[id].region.take(), None);
        keys.put(KeyEntry { grant: unbound(self.0[id].pd, key), window: Some(id) });
    }
}

fn unbound(pd: PdId, key: RKey) -> Grant {
    let (kind, access, memory) = (GrantKind::UnboundWindow, Access::empty(), MemoryId::default());
    Grant { key, kind, pd, access, iova: 0, length: 0, memory, offset: 0 }
}
