//! A hash table that only grows, and that any thread can read with no lock.
//!
//! It is a tree: each level uses two more bits of a key's hash to choose one of four children.
//! Nothing ever moves, so an insert never pauses to rehash.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::RandomState;

use super::sync::OnceLock;

struct Node<T> {
    hash: u64,
    value: T,
    children: [OnceLock<Box<Self>>; 4],
}

/// It does not keep keys, so they can be borrowed. The caller says whether a value is for its key.
pub(crate) struct OnceMap<T> {
    hasher: RandomState,
    root: OnceLock<Box<Node<T>>>,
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
        let (mut node, mut turns) = (self.root.get()?, hash);
        while node.hash != hash || !is_for_key(&node.value) {
            node = node.children[turns as usize % 4].get()?;
            turns = turns.rotate_right(2);
        }
        Some(&node.value)
    }

    /// Adds a value. If its key has one already, `find` goes on giving the earlier one.
    pub(crate) fn insert(&self, key: impl Hash, value: T) {
        let hash = self.hash(key);
        // It is allocated outside the cell, since an allocator that opens spans may come back here.
        let mut new = Some(Box::new(Node { hash, value, children: Default::default() }));
        let (mut link, mut turns) = (&self.root, hash);
        while new.is_some() {
            let node = link.get_or_init(|| new.take().expect("the loop has just checked it"));
            link = &node.children[turns as usize % 4];
            turns = turns.rotate_right(2);
        }
    }
}
