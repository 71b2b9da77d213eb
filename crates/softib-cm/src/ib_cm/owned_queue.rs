//! A queue from which one owner's items can be withdrawn without a scan.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct OwnedQueue<Owner, Item> {
    items: BTreeMap<i64, (Owner, Item)>,
    places: BTreeSet<(Owner, i64)>,
}

impl<Owner, Item> Default for OwnedQueue<Owner, Item> {
    fn default() -> Self {
        Self { items: BTreeMap::new(), places: BTreeSet::new() }
    }
}

impl<Owner: Copy + Ord, Item> OwnedQueue<Owner, Item> {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn has_any_of(&self, owner: Owner) -> bool {
        self.places.range((owner, i64::MIN)..=(owner, i64::MAX)).next().is_some()
    }

    pub fn push(&mut self, owner: Owner, item: Item) {
        let place = self.items.last_key_value().map_or(0, |(last, _)| last + 1);
        self.items.insert(place, (owner, item));
        self.places.insert((owner, place));
    }

    pub fn push_front(&mut self, owner: Owner, item: Item) {
        let place = self.items.first_key_value().map_or(0, |(first, _)| first - 1);
        self.items.insert(place, (owner, item));
        self.places.insert((owner, place));
    }

    pub fn pop(&mut self) -> Option<(Owner, Item)> {
        let (place, (owner, item)) = self.items.pop_first()?;
        self.places.remove(&(owner, place));
        Some((owner, item))
    }

    /// Takes out the owner's items, oldest first.
    pub fn withdraw(&mut self, owner: Owner) -> Vec<Item> {
        let places = self.places.extract_if((owner, i64::MIN)..=(owner, i64::MAX), |_| true);
        places.filter_map(|(_, place)| self.items.remove(&place)).map(|(_, item)| item).collect()
    }
}
