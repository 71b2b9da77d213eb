//! A table without a lock, which an engine changes only while no other has it.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// Changing it panics unless this is its only holder.
#[derive(Debug, Default)]
pub(crate) struct ReadMostly<T>(Arc<T>);

impl<T> From<T> for ReadMostly<T> {
    fn from(table: T) -> Self {
        Self(Arc::new(table))
    }
}

impl<T> Clone for ReadMostly<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Deref for ReadMostly<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for ReadMostly<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::get_mut(&mut self.0).expect("the host has taken the keys from the other engines")
    }
}
