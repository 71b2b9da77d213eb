//! A node's rdma_cm IDs, by handle and by file.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use softib_core::id::FileId;
use softib_transport::QpKind;
use softib_wire::Psn;
use softib_wire::cm::PortSpace;

use super::Handle;
use super::id::Id;
use super::slots::Slots;

pub(super) struct Ids {
    slots: Slots<Id>,
    by_file: BTreeSet<(FileId, Handle)>,
    /// The unused handles of each file that has asked for any, highest first.
    reserved: BTreeMap<FileId, Vec<Handle>>,
    /// Draws their first PSNs.
    random: ChaCha8Rng,
}

impl Ids {
    pub fn new(seed: u64) -> Self {
        let random = ChaCha8Rng::seed_from_u64(seed);
        Self {
            slots: Slots::default(),
            by_file: BTreeSet::new(),
            reserved: BTreeMap::new(),
            random,
        }
    }

    pub fn create(&mut self, file: FileId, space: PortSpace, kind: Option<QpKind>) -> &mut Id {
        let handle = self.slots.reserve();
        self.fill(handle, file, space, kind)
    }

    /// `None` unless the handle is reserved for the file.
    pub fn create_reserved(
        &mut self,
        handle: Handle,
        file: FileId,
        space: PortSpace,
        kind: Option<QpKind>,
    ) -> Option<&mut Id> {
        let reserved = self.reserved.get_mut(&file)?;
        reserved.remove(reserved.iter().rposition(|&it| it == handle)?);
        Some(self.fill(handle, file, space, kind))
    }

    fn fill(
        &mut self,
        handle: Handle,
        file: FileId,
        space: PortSpace,
        kind: Option<QpKind>,
    ) -> &mut Id {
        let psn = Psn::new(self.random.next_u32());
        self.slots.fill(handle, Id::new(handle, file, space, kind, psn));
        self.by_file.insert((file, handle));
        &mut self[handle]
    }

    /// Brings the file's reserved handles up to `count`, and returns them all.
    pub fn reserve(&mut self, file: FileId, count: usize) -> &[Handle] {
        let reserved = self.reserved.entry(file).or_default();
        reserved.resize_with(count.max(reserved.len()), || self.slots.reserve());
        reserved.sort_unstable_by(|first, second| second.cmp(first));
        reserved
    }

    pub fn release_reserved(&mut self, file: FileId) {
        for handle in self.reserved.remove(&file).into_iter().flatten() {
            self.slots.release(handle);
        }
    }

    pub fn reserving_files(&self) -> impl Iterator<Item = FileId> {
        self.reserved.keys().copied()
    }

    /// How many IDs there are or may come to be without a word from the fabric.
    pub fn taken(&self) -> usize {
        self.slots.taken()
    }

    pub fn remove(&mut self, handle: Handle) -> Option<Box<Id>> {
        let id = self.slots.remove(handle)?;
        self.by_file.remove(&(id.file, handle));
        Some(id)
    }

    /// Returns the file that it was in.
    pub fn move_to(&mut self, handle: Handle, file: FileId) -> FileId {
        let from = std::mem::replace(&mut self[handle].file, file);
        self.by_file.remove(&(from, handle));
        self.by_file.insert((file, handle));
        from
    }

    pub fn get(&self, handle: Handle) -> Option<&Id> {
        self.slots.get(handle)
    }

    pub fn get_mut(&mut self, handle: Handle) -> Option<&mut Id> {
        self.slots.get_mut(handle)
    }

    pub fn first_of(&self, file: FileId) -> Option<Handle> {
        let mut own = self.by_file.range((file, Handle(0))..=(file, Handle(u32::MAX)));
        own.next().map(|&(_, handle)| handle)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Id> {
        self.slots.values()
    }
}

/// For handles that have been checked.
impl Index<Handle> for Ids {
    type Output = Id;

    fn index(&self, handle: Handle) -> &Id {
        self.get(handle).expect("the handle was checked")
    }
}

impl IndexMut<Handle> for Ids {
    fn index_mut(&mut self, handle: Handle) -> &mut Id {
        self.get_mut(handle).expect("the handle was checked")
    }
}
