//! Locks that cannot panic, and that are never left held in a forked child. `fork.rs` explains how.
//!
//! `tests/loom` replaces this module with one that is built on `loom`. The files that it checks
//! must therefore import `AtomicU64` from here, and not from `std`.

use std::ops::{Deref, DerefMut};
pub(crate) use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::fork::{self, ForkBlocker};

/// A lock's guard, which also makes a `fork` on another thread wait.
pub(crate) struct Guard<G> {
    // Fields are dropped in order, so the lock is released before a fork can go ahead.
    inner: G,
    _fork_blocker: ForkBlocker,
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

/// Takes a lock, and makes forks wait until it is released. It ignores poison, because a panic
/// elsewhere must not spread into the application through a hook.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> Guard<MutexGuard<'_, T>> {
    let _fork_blocker = ForkBlocker::new();
    Guard { inner: mutex.lock().unwrap_or_else(PoisonError::into_inner), _fork_blocker }
}

/// Takes a lock without making forks wait. Use it for a lock that is held through I/O or a wait,
/// and that a forked child never takes.
///
/// If several threads take the lock, always take it in the same order with any [`Guard`]. Otherwise
/// one thread could hold a `Guard` and wait for this lock, while the lock's owner waits for a fork,
/// and the fork waits for the `Guard`.
pub(crate) fn lock_in_parent<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A read-write lock that readers may hold for a long time, as a snapshot does. A fork does not
/// wait for the readers. Instead, the child leaves its parent's lock alone and makes a new one.
///
/// Do not take it while you hold a [`Guard`], since a fork would then wait for the readers after
/// all.
pub(crate) struct LongLock {
    /// The [generation](fork::generation) of the process that may use `lock`.
    generation: usize,
    lock: RwLock<()>,
    /// The replacement that a forked child makes. A grandchild adds another to the list.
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

    /// Once the lock is taken, the guard makes forks wait, so a child sees all of a change or none
    /// of it. Forks go ahead while this call is still waiting for the lock.
    pub(crate) fn write(&self) -> Guard<RwLockWriteGuard<'_, ()>> {
        let inner = self.of_this_process().write().unwrap_or_else(PoisonError::into_inner);
        Guard { inner, _fork_blocker: ForkBlocker::new() }
    }

    fn of_this_process(&self) -> &RwLock<()> {
        let mut link = self;
        while link.generation != fork::generation() {
            link = link.for_children.get_or_init(|| Box::new(Self::new()));
        }
        &link.lock
    }
}

/// The standard `OnceLock`, made safe across a fork. The standard one acts as a lock while it is
/// being filled, so this one makes forks wait during that time.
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
        let _fork_blocker = ForkBlocker::new();
        self.0.get_or_init(init)
    }
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self::new()
    }
}
