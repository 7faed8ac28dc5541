//! Stands in for `src/base/sync.rs`.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard};

use loom::sync::atomic::AtomicBool;
pub(crate) use loom::sync::atomic::AtomicU64;

/// Only a shard's writer takes its lock, so there is nothing to model.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.try_lock().unwrap()
}

/// `loom` has none. This has the orderings of the standard one, for a single writer.
pub(crate) struct OnceLock<T> {
    is_set: AtomicBool,
    value: std::sync::OnceLock<T>,
}

impl<T> OnceLock<T> {
    pub(crate) fn new() -> Self {
        Self { is_set: AtomicBool::new(false), value: std::sync::OnceLock::new() }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.is_set.load(Acquire).then(|| self.value.get().unwrap())
    }

    pub(crate) fn get_or_init(&self, init: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| {
            assert!(self.value.set(init()).is_ok(), "a second writer");
            self.is_set.store(true, Release);
            self.value.get().unwrap()
        })
    }
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self::new()
    }
}
