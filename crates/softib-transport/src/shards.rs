//! What the engines of one process share, when its threads have one each.
//!
//! Every packet reads the keys, so they have no lock. An engine changes them only while no other has them.

use crate::devices::SharedDomains;
use crate::engine::Engine;
use crate::memory::keys::KeyTable;
use crate::memory::region::RegionTable;
use crate::memory::window::WindowTable;
use crate::read_mostly::ReadMostly;

/// A process's keys, regions and windows.
///
/// An engine must be their only holder for any verb on memory, and for all its work while it [has windows](Engine::has_windows).
#[derive(Debug)]
pub struct Keys(ReadMostly<KeyTable>, ReadMostly<RegionTable>, ReadMostly<WindowTable>);

impl Default for Keys {
    /// Empty ones, for an engine that is not to run until it has the real ones again.
    fn default() -> Self {
        Self(KeyTable::new(0).into(), ReadMostly::default(), ReadMostly::default())
    }
}

impl Engine {
    pub fn share_keys(&self) -> Keys {
        let resources = &self.resources;
        Keys(resources.keys.clone(), resources.regions.clone(), resources.windows.clone())
    }

    pub fn swap_keys(&mut self, Keys(keys, regions, windows): &mut Keys) {
        std::mem::swap(&mut self.resources.keys, keys);
        std::mem::swap(&mut self.resources.regions, regions);
        std::mem::swap(&mut self.resources.windows, windows);
    }

    /// Requests and packets can bind and invalidate windows, and so change the keys.
    pub fn has_windows(&self) -> bool {
        !self.resources.windows.is_empty()
    }

    pub fn share_domains(&self) -> SharedDomains {
        self.resources.devices.domains.clone()
    }

    /// Uses another engine's protection domains and counts. This one must have no objects yet.
    pub fn join_domains(&mut self, domains: SharedDomains) {
        self.resources.devices.domains = domains;
    }
}
