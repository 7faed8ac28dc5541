//! Tables that give each distinct value a small number.
//!
//! Only adding a value takes a lock. Finding a value takes none, and neither does learning that a
//! new value does not fit in a full table. So a program that is past a limit does not wait for a
//! lock at every span.

use std::hash::Hash;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU64, fence};

use super::once_map::OnceMap;
use super::paged::AppendOnly;
use super::sync::lock;
use super::text::{MAX_BYTES, cut};

pub(crate) struct Interner<T> {
    /// The values, by number. A value that is pushed here directly gets a number, but `number` will
    /// never find it.
    pub(crate) values: AppendOnly<T>,
    /// Finds a value's number from its key.
    numbers: OnceMap<u32>,
    adding: Mutex<()>,
    /// The hash of the key that was added last, or that is being added.
    latest_hash: AtomicU64,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self {
            values: AppendOnly::default(),
            numbers: OnceMap::default(),
            adding: Mutex::default(),
            latest_hash: AtomicU64::default(),
        }
    }
}

impl<T> Interner<T> {
    /// Returns the number of the value that belongs to `key`. Keys are not stored, so `is_for_key`
    /// has to tell whether a value is the right one.
    ///
    /// If there is no such value and `has_room` returns true, the value from `make` is added. If
    /// there is no room, the result is `None`.
    pub(crate) fn number(
        &self,
        key: impl Hash,
        is_for_key: impl Fn(&T) -> bool,
        has_room: impl Fn() -> bool,
        make: impl FnOnce() -> T,
    ) -> Option<u32> {
        let is_for_key = |&number: &u32| self.values.get(number).is_some_and(&is_for_key);
        let find = || self.numbers.find(&key, is_for_key).copied();
        if let Some(number) = find() {
            return Some(number);
        }
        let hash = self.numbers.hash(&key);
        if !has_room() && !self.is_latest_key(hash) {
            // Another thread may have added the value since the first look.
            return find();
        }

        let _adding = lock(&self.adding);
        if let Some(number) = find() {
            return Some(number);
        }
        if !has_room() {
            return None;
        }
        self.latest_hash.store(hash, Release);
        fence(Release);
        let number = self.values.push(make());
        self.numbers.insert(&key, number);
        Some(number)
    }

    /// Whether this is the hash of the key that was added last, or that is being added.
    ///
    /// Say that two threads ask for the same new key, and the first takes the table's last room. A
    /// value takes up room before it can be found, so the second thread may see a full table
    /// without the key. It must then wait for the lock, and not give up. The two fences ensure that
    /// a thread which sees the table full also sees the latest hash.
    fn is_latest_key(&self, hash: u64) -> bool {
        fence(Acquire);
        self.latest_hash.load(Acquire) == hash
    }
}

/// Numbers the names that are made at run time, up to a limit, and keeps a value for each.
pub(crate) struct Names<T> {
    /// The most values that the table may hold, the unnamed ones included.
    max_len: usize,
    interner: Interner<(Option<Box<str>>, T)>,
}

impl<T> Names<T> {
    /// Makes a table for up to `limit` names. The `unnamed` values get the first numbers, from
    /// zero. The caller uses them as overflow rows, for the names that are past the limit.
    pub(crate) fn new(limit: usize, unnamed: impl IntoIterator<Item = T>) -> Self {
        let interner = Interner::default();
        for value in unnamed {
            interner.values.push((None, value));
        }
        Self { max_len: limit + interner.values.len(), interner }
    }

    /// The number of a name, or `None` if the name is new and the table is full. A long name is cut
    /// first. For a new name, `new` makes the value.
    pub(crate) fn number(&self, name: &str, new: impl FnOnce() -> T) -> Option<u32> {
        let name = cut(name, MAX_BYTES);
        self.interner.number(
            name,
            |(known, _)| known.as_deref() == Some(name),
            || self.interner.values.len() < self.max_len,
            || (Some(name.into()), new()),
        )
    }

    pub(crate) fn get(&self, number: u32) -> Option<&T> {
        self.interner.values.get(number).map(|(_, value)| value)
    }

    /// The name that has this number. It is `None` for an unnamed value.
    pub(crate) fn name(&self, number: u32) -> Option<&str> {
        self.interner.values.get(number)?.0.as_deref()
    }

    pub(crate) fn numbers(&self) -> impl Iterator<Item = u32> {
        self.interner.values.iter().map(|(number, _)| number)
    }
}
