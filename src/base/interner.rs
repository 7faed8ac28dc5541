//! Gives each distinct value a small number.
//!
//! Only adding a value takes a lock. Finding one takes none, and nor does being turned away from a
//! full table, so a program that is past a limit is never held up by it.

use std::hash::Hash;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU64, fence};

use super::once_map::OnceMap;
use super::paged::AppendOnly;
use super::sync::lock;
use super::text::{MAX_BYTES, cut};

pub(crate) struct Interner<T> {
    /// The values by number. One that is pushed here directly has a number, but cannot be found.
    pub(crate) values: AppendOnly<T>,
    numbers: OnceMap<u32>,
    adding: Mutex<()>,
    /// The hash of the key that was added last, or that is being added.
    latest: AtomicU64,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self {
            values: AppendOnly::default(),
            numbers: OnceMap::default(),
            adding: Mutex::default(),
            latest: AtomicU64::default(),
        }
    }
}

impl<T> Interner<T> {
    /// The number of the value for `key`. If there is none, `make` gives it, provided that there is
    /// room.
    pub(crate) fn number(
        &self,
        key: impl Hash,
        is_for_key: impl Fn(&T) -> bool,
        has_room: impl Fn() -> bool,
        make: impl FnOnce() -> T,
    ) -> Option<u32> {
        let is_for_key = |&number: &u32| self.values.get(number).is_some_and(&is_for_key);
        let find = || self.numbers.find(&key, is_for_key).copied();
        find().or_else(|| {
            let hash = self.numbers.hash(&key);
            if !has_room() && !self.is_latest(hash) {
                // It may have been added since the first look.
                return find();
            }
            let _adding = lock(&self.adding);
            find().or_else(|| {
                let number = has_room().then(|| {
                    self.latest.store(hash, Release);
                    fence(Release);
                    self.values.push(make())
                })?;
                self.numbers.insert(&key, number);
                Some(number)
            })
        })
    }

    /// A value takes up room before it can be found, so the one that has just filled the table may be
    /// this key's. The fences see to it that a thread which finds no room also sees the latest hash.
    fn is_latest(&self, hash: u64) -> bool {
        fence(Acquire);
        self.latest.load(Acquire) == hash
    }
}

/// Numbers the names that are made at run time, up to a limit, and keeps a value for each.
pub(crate) struct Names<T> {
    /// The most values that it may have, the unnamed ones included.
    room: usize,
    interner: Interner<(Option<Box<str>>, T)>,
}

impl<T> Names<T> {
    /// The `unnamed` values take the first numbers, and stand for the names past the limit.
    pub(crate) fn new(limit: usize, unnamed: impl IntoIterator<Item = T>) -> Self {
        let interner = Interner::default();
        unnamed.into_iter().for_each(|value| _ = interner.values.push((None, value)));
        Self { room: limit + interner.values.len(), interner }
    }

    /// The number of a name, or `None` if it is new and past the limit.
    pub(crate) fn number(&self, name: &str, new: impl FnOnce() -> T) -> Option<u32> {
        let name = cut(name, MAX_BYTES);
        self.interner.number(
            name,
            |(known, _)| known.as_deref() == Some(name),
            || self.interner.values.len() < self.room,
            || (Some(name.into()), new()),
        )
    }

    pub(crate) fn get(&self, number: u32) -> Option<&T> {
        self.interner.values.get(number).map(|(_, value)| value)
    }

    pub(crate) fn name(&self, number: u32) -> Option<&str> {
        self.interner.values.get(number)?.0.as_deref()
    }

    pub(crate) fn numbers(&self) -> impl Iterator<Item = u32> {
        self.interner.values.iter().map(|(number, _)| number)
    }
}
