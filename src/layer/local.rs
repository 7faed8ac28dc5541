//! Finds the calling thread's state for a profiler, in thread-local storage.
//!
//! A process can have several profilers, and a thread has a [`Thread`] for each one that it has
//! met. The state that was used last is the quickest to reach.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::LayerState;
use super::thread::Thread;
use crate::base::threads::is_unprofiled;

self_cell::self_cell! {
    /// A thread's state, together with the shared state that it borrows from.
    struct Local {
        owner: Arc<LayerState>,
        #[covariant]
        dependent: Thread,
    }
}

/// The thread's states for all profilers but the one that it used last.
struct Others {
    locals: Vec<Local>,
    /// Whether a state has been put in `LATEST`. If so and `LATEST` is empty, a hook is using that
    /// state right now.
    has_latest: bool,
}

impl Drop for Others {
    fn drop(&mut self) {
        drop(LATEST.take().map(ManuallyDrop::into_inner));
    }
}

thread_local! {
    /// The state that was used last. A hook takes it out while it uses it. This cell has no
    /// destructor, which spares each hook the check of whether that has run. The destructor of
    /// `OTHERS` drops the state instead, and `OTHERS` is always initialised before this cell is
    /// first filled.
    static LATEST: Cell<Option<ManuallyDrop<Local>>> = const { Cell::new(None) };
    static OTHERS: RefCell<Others> =
        const { RefCell::new(Others { locals: Vec::new(), has_latest: false }) };
}

/// Runs `act` on the calling thread's state, which is first brought up to date.
///
/// It gives `None` if the thread is not profiled, if its storage is already destroyed, or if a hook
/// has interrupted another, as an allocator that opens spans would.
#[inline(always)]
pub(super) fn with<R>(
    layer_state: &Arc<LayerState>,
    act: impl FnOnce(&mut Thread<'_>) -> R,
) -> Option<R> {
    let local = match LATEST.with(Cell::take) {
        Some(local) if is_up_to_date(&local, layer_state) => local,
        latest => bring_up_to_date(latest, layer_state)?,
    };
    Some(lend(local, act))
}

/// Like [`with`], but it tries only the state that was used last. It returns `None` if that state
/// is another profiler's or is out of date, or if `act` returns `None`.
#[inline(always)]
pub(super) fn with_latest<R>(
    layer_state: &LayerState,
    act: impl FnOnce(&mut Thread<'_>) -> Option<R>,
) -> Option<R> {
    let local = LATEST.with(Cell::take)?;
    if is_up_to_date(&local, layer_state) { lend(local, act) } else { lend(local, |_| None) }
}

/// Whether the state is this profiler's and has nothing to catch up with. One comparison tells
/// both, since no two profilers ever have the same epoch.
#[inline(always)]
fn is_up_to_date(local: &Local, layer_state: &LayerState) -> bool {
    local.borrow_dependent().epoch() == layer_state.recorder.epoch()
}

/// Runs `act` on a state that has been taken out of `LATEST`, and puts it back.
#[inline(always)]
fn lend<R>(mut local: ManuallyDrop<Local>, act: impl FnOnce(&mut Thread<'_>) -> R) -> R {
    // `act` is not run inside `with_dependent_mut`, because the compiler would not inline that
    // function with a whole hook in it.
    let thread = local.with_dependent_mut(|_, thread| std::ptr::from_mut(thread).cast());
    // SAFETY: `local` is ours alone until it is put back. `act` has to work for any lifetime of the
    // state, so it can neither keep a reference into it nor give it one that is too short.
    #[allow(unsafe_code)]
    let result = act(unsafe { &mut *thread });
    LATEST.with(|latest| latest.set(Some(local)));
    result
}

/// Finds or makes the thread's state for this profiler, and lets it catch up. `latest` is the state
/// that the caller has taken out of `LATEST`.
#[cold]
#[inline(never)]
fn bring_up_to_date(
    latest: Option<ManuallyDrop<Local>>,
    layer_state: &Arc<LayerState>,
) -> Option<ManuallyDrop<Local>> {
    let find = |others: &RefCell<Others>| {
        let mut others = others.try_borrow_mut().ok()?;
        if latest.is_none() && others.has_latest {
            // This hook has interrupted another, which is using the latest state.
            return None;
        }
        others.has_latest = true;
        let locals = &mut others.locals;
        locals.extend(latest.map(ManuallyDrop::into_inner));
        let known = locals.iter().position(|local| Arc::ptr_eq(local.borrow_owner(), layer_state));
        let mut local = known.map(|at| locals.swap_remove(at)).unwrap_or_else(|| {
            drop_detached(locals);
            Local::new(layer_state.clone(), |layer_state| Thread::new(layer_state))
        });
        local.with_dependent_mut(|_, thread| thread.catch_up());
        Some(ManuallyDrop::new(local))
    };
    if is_unprofiled() { None } else { OTHERS.try_with(find).ok()? }
}

/// Drops the states of profilers whose layer has been dropped. A state stays while it has an open
/// metric guard.
fn drop_detached(locals: &mut Vec<Local>) {
    locals.retain(|local| {
        !local.borrow_owner().is_detached.load(Relaxed) || local.borrow_dependent().has_guards()
    });
}

/// Notes that a layer will get no more hooks, so that threads drop their state for it. The calling
/// thread does so now, and each other thread when it ends or meets a new profiler.
pub(super) fn detach(layer_state: &LayerState) {
    layer_state.is_detached.store(true, Relaxed);
    let _ = OTHERS.try_with(|others| {
        if let Ok(mut others) = others.try_borrow_mut() {
            if let Some(latest) = LATEST.take() {
                others.has_latest = false;
                others.locals.push(ManuallyDrop::into_inner(latest));
            }
            drop_detached(&mut others.locals);
        }
    });
}
