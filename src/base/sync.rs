//! Locking that cannot panic, and that leaves no lock held in a forked child.
//!
//! `tests/loom` has its own version of this module, so the cells take their atomics from here.

use std::ops::{Deref, DerefMut};
pub(crate) use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::fork::{self, Pass};

/// A lock's guard, which also holds off a fork.
pub(crate) struct Guard<G> {
    // Dropped first.
    inner: G,
    _pass: Pass,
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

/// Ignores poison: a panic elsewhere must not spread into the application through a hook.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> Guard<MutexGuard<'_, T>> {
    let _pass = Pass::take();
    Guard { inner: mutex.lock().unwrap_or_else(PoisonError::into_inner), _pass }
}

/// For a lock that no forked child takes, and that a fork must not wait for, since it is held through
/// I/O or a wait. If several threads take it, do not nest it both inside and around a [`Guard`]:
/// the two would hold up a fork.
pub(crate) fn lock_in_parent<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A lock that readers hold for long. A fork does not wait for them, because a child leaves its
/// parent's lock alone and makes a new one. Do not take it while you hold a [`Guard`].
pub(crate) struct LongLock {
    /// The [generation](fork::generation) of the process that may use `lock`.
    generation: usize,
    lock: RwLock<()>,
    for_children: OnceLock<Box<Self>>,
}

impl LongLock {
    pub(crate) fn new() -> Self {
        Self {
            generation: fork::generation(),
            lock: RwLock::new(()),
            for_children: OnceLock::new(),
        }
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, ()> {
        self.of_this_process().read().unwrap_or_else(PoisonError::into_inner)
    }

    /// The guard holds off a fork, so a child sees all of a change or none. The wait for it does not.
    pub(crate) fn write(&self) -> Guard<RwLockWriteGuard<'_, ()>> {
        let inner = self.of_this_process().write().unwrap_or_else(PoisonError::into_inner);
        Guard { inner, _pass: Pass::take() }
    }

    fn of_this_process(&self) -> &RwLock<()> {
        let mut link = self;
        while link.generation != fork::generation() {
            link = link.for_children.get_or_init(|| Box::new(Self::new()));
        }
        &link.lock
    }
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
