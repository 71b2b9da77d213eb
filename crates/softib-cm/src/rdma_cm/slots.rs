//! A table that gives out the lowest free handle, as Linux does: librdmacm indexes an array by it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use serde::{Deserialize, Serialize};

/// Names an ID, or a membership of a group, on its node. The lowest free number is given out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Handle(pub u32);

pub(super) struct Slots<T> {
    slots: Vec<Option<Box<T>>>,
    free: BinaryHeap<Reverse<u32>>,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), free: BinaryHeap::new() }
    }
}

impl<T> Slots<T> {
    /// Takes a handle, which stays empty until [`Self::fill`] or [`Self::release`].
    pub fn reserve(&mut self) -> Handle {
        let Reverse(index) = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            Reverse(self.slots.len() as u32 - 1)
        });
        Handle(index)
    }

    pub fn fill(&mut self, reserved: Handle, value: T) {
        self.slots[reserved.0 as usize] = Some(Box::new(value));
    }

    pub fn release(&mut self, reserved: Handle) {
        self.free.push(Reverse(reserved.0));
    }

    /// How many handles are filled or reserved.
    pub fn taken(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    pub fn insert(&mut self, make: impl FnOnce(Handle) -> T) -> Handle {
        let handle = self.reserve();
        self.fill(handle, make(handle));
        handle
    }

    pub fn remove(&mut self, handle: Handle) -> Option<Box<T>> {
        let value = self.slots.get_mut(handle.0 as usize)?.take()?;
        self.release(handle);
        Some(value)
    }

    pub fn get(&self, handle: Handle) -> Option<&T> {
        self.slots.get(handle.0 as usize)?.as_deref()
    }

    pub fn get_mut(&mut self, handle: Handle) -> Option<&mut T> {
        self.slots.get_mut(handle.0 as usize)?.as_deref_mut()
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().filter_map(Option::as_deref)
    }
}
