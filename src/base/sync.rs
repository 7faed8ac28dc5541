//! Locking that cannot panic, and that leaves no lock held in a forked child.
//!
//! `tests/loom` has its own version of this module, so the cells take their atomics from here.

use std::ops::{Deref, DerefMut};
pub(crate) use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::fork::Pass;

/// A lock's guard, which also holds off a fork.
pub(crate) struct Guard<G> {
    // Dropped first.
    inner: G,
    _pass: Pass,
}

impl<G> Guard<G> {
    /// Ignores poison: a panic elsewhere must not spread into the application through a hook.
    fn new(acquire: impl FnOnce() -> Result<G, PoisonError<G>>) -> Self {
        let _pass = Pass::take();
        Self { inner: acquire().unwrap_or_else(PoisonError::into_inner), _pass }
    }
}

impl<G: Deref> Deref for Guard<G> {
    type Target = G::Target;

    fn deref(&self) -> &G::Target {
        &self.inner
    }
}

impl<G: DerefMut> DerefMut for Guard<G> {
    fn deref_mut(&mut self) -> &mut G::Target {
        &mut self.inner
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> Guard<MutexGuard<'_, T>> {
    Guard::new(|| mutex.lock())
}

pub(crate) fn read<T>(lock: &RwLock<T>) -> Guard<RwLockReadGuard<'_, T>> {
    Guard::new(|| lock.read())
}

pub(crate) fn write<T>(lock: &RwLock<T>) -> Guard<RwLockWriteGuard<'_, T>> {
    Guard::new(|| lock.write())
}

/// For a lock that no forked child takes, and that a fork must not wait for, since it is held through
/// I/O or a wait. If several threads take it, do not nest it both inside and around a [`Guard`]:
/// the two would hold up a fork.
pub(crate) fn lock_in_parent<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The standard one is a lock too, while it is being filled.
pub(crate) struct OnceLock<T>(std::sync::OnceLock<T>);

impl<T> OnceLock<T> {
    pub(crate) const fn new() -> Self {
        Self(std::sync::OnceLock::new())
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> Option<&T> {
        self.0.get()
    }

    #[inline]
    pub(crate) fn get_or_init(&self, init: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| self.fill(init))
    }

    #[cold]
    fn fill(&self, init: impl FnOnce() -> T) -> &T {
        let _pass = Pass::take();
        self.0.get_or_init(init)
    }
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self::new()
    }
}
