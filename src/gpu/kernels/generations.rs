//! A map with a cap, which makes room by forgetting its older half.

use std::hash::Hash;

use foldhash::HashMap;

/// Entries go into the newer of two generations. Once that has `SIZE` entries, the older generation
/// is forgotten, and the newer takes its place.
pub(super) struct Generations<K, V, const SIZE: usize> {
    newer: HashMap<K, V>,
    older: HashMap<K, V>,
}

impl<K, V, const SIZE: usize> Default for Generations<K, V, SIZE> {
    fn default() -> Self {
        Self { newer: HashMap::default(), older: HashMap::default() }
    }
}

impl<K: Copy + Eq + Hash, V: Copy, const SIZE: usize> Generations<K, V, SIZE> {
    pub(super) fn insert(&mut self, key: K, value: V) {
        if self.newer.len() == SIZE {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(key, value);
    }

    pub(super) fn get(&self, key: K) -> Option<V> {
        self.newer.get(&key).or_else(|| self.older.get(&key)).copied()
    }

    /// Like `get`, but it also moves the entry to the newer generation, so that an entry which is
    /// in use is not forgotten.
    pub(super) fn get_and_keep(&mut self, key: K) -> Option<V> {
        if let Some(&value) = self.newer.get(&key) {
            return Some(value);
        }
        let value = self.older.remove(&key)?;
        self.insert(key, value);
        Some(value)
    }
}
