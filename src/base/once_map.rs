//! A hash table that only grows, and that any thread can read with no lock.
//!
//! It is a tree: each level uses two more bits of a key's hash to choose one of four children.
//! Nothing ever moves, so an insert never pauses to rehash.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::RandomState;

use super::sync::OnceLock;

struct HashNode<T> {
    hash: u64,
    value: T,
    children: [OnceLock<Box<Self>>; 4],
}

/// The map stores only the hash of a key, so a caller can look up with borrowed data. Two keys can
/// have the same hash, so the caller also says whether a value belongs to its key.
pub(crate) struct OnceMap<T> {
    hasher: RandomState,
    root: OnceLock<Box<HashNode<T>>>,
}

impl<T> Default for OnceMap<T> {
    fn default() -> Self {
        Self { hasher: RandomState::default(), root: OnceLock::new() }
    }
}

impl<T> OnceMap<T> {
    #[inline]
    pub(crate) fn hash(&self, key: impl Hash) -> u64 {
        self.hasher.hash_one(key)
    }

    #[inline]
    pub(crate) fn find(&self, key: impl Hash, is_for_key: impl Fn(&T) -> bool) -> Option<&T> {
        let hash = self.hash(key);
        let (mut node, mut path) = (self.root.get()?, hash);
        while node.hash != hash || !is_for_key(&node.value) {
            node = node.children[path as usize % 4].get()?;
            path = path.rotate_right(2);
        }
        Some(&node.value)
    }

    /// Adds a value. If the key has a value already, `find` goes on returning the earlier one.
    pub(crate) fn insert(&self, key: impl Hash, value: T) {
        let hash = self.hash(key);
        // The node is allocated before `get_or_init`, and not inside it. The program's allocator
        // may open a span, whose hook could come back to this map and would then deadlock.
        let mut new = Some(Box::new(HashNode { hash, value, children: Default::default() }));
        let (mut link, mut path) = (&self.root, hash);
        // Walk down the tree until an empty link takes the new node.
        while new.is_some() {
            let node = link.get_or_init(|| new.take().expect("the loop has just checked it"));
            link = &node.children[path as usize % 4];
            path = path.rotate_right(2);
        }
    }
}
