//! Gives out the span ids of our own subscribers, and counts each span's handles, with no lock.
//!
//! An id is a generation and an index. Indices are dense and soon reused, as the table of slots
//! needs. Each thread keeps some free indices to itself, and trades them in batches with a shared
//! pool. A closed span's id, or an id from a `Registry`, finds no span here and changes nothing,
//! unless the generation has come round again.
//!
//! Handles and children are counted apart. A span's call ends when its last handle is dropped. Its
//! id and its slot stay in use until its last child has closed too, since children inherit from
//! them.

use std::cell::RefCell;
use std::num::NonZeroU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use std::sync::{Arc, LazyLock};

use arrayvec::ArrayVec;
use tracing_core::Metadata;
use tracing_core::span::Id;

use super::entered;
use crate::base::paged::{CHUNK, Chunked};
use crate::layer::LayerState;
use crate::layer::hooks::SpanLookup;

/// The lowest bit of the generation, which is above the bits by which `table.rs` finds a slot.
const GENERATION: u64 = 1 << 50;
const GENERATION_MASK: u64 = !(GENERATION - 1);
/// A bit that all our ids have, and no `Registry`'s id does. The two must be told apart, because a
/// `Registry` that is a scoped subscriber may hand its ids to the global subscriber.
const OUR_ID_BIT: NonZeroU64 = NonZeroU64::new(1 << 36).unwrap();
/// Indices pass between a thread and the pool this many at a time. A new batch is one chunk of
/// `Ids::states`.
const BATCH: usize = CHUNK;
/// A task that spawns its successor inside its own span makes an endless chain of parents, none of
/// which could be freed. So a span whose depth is a multiple of this lets go of its parent when its
/// call ends.
const LONGEST_ENDED_CHAIN: u32 = 32;

/// What is kept for one index, and so for the span that has that index now. It has a cache line of
/// its own, since neighbouring indices can end up on different threads.
#[derive(Default)]
#[repr(align(64))]
struct IndexState {
    /// The id of the latest span that has had this index.
    id: AtomicU64,
    /// That id's generation, and in the bits below it the number of the span's handles.
    handles: AtomicU64,
    /// That id's generation again, and in the bits below it how many things keep the id and the
    /// slot in use. Each child counts as one, and the span's own call counts as one until it ends.
    references: AtomicU64,
    parent: AtomicU64,
    /// How many ancestors the span has had.
    depth: AtomicU32,
    metadata: AtomicPtr<Metadata<'static>>,
    /// The `Registry`'s id for the placeholder of the latest hidden span that had this index, or
    /// zero. `beside/placeholders.rs` explains placeholders.
    placeholder: AtomicU64,
    /// Whether the span is hidden from the application's layers, as `beside/mod.rs` explains.
    is_hidden: AtomicBool,
    /// While the index is in the pool: the next index of its batch, or zero.
    next: AtomicU32,
    /// While the index is the first of a batch in the pool: the first index of the next batch, or
    /// zero.
    next_batch: AtomicU32,
}

#[derive(Default)]
pub(super) struct Ids {
    /// The state of each index. The first batch is not used, so that index zero can end a list.
    states: Chunked<IndexState>,
    /// How many batches have been made.
    batches: AtomicU32,
    pool: Pool,
}

/// A stack of free batches. The low 32 bits are the first index of the top batch. The high 32 bits
/// count the changes to the stack, so that a batch that has left and come back is not taken for
/// one that stayed.
#[derive(Default)]
#[repr(align(64))]
struct Pool(AtomicU64);

/// The free indices that one thread has to itself.
#[derive(Default)]
struct Spare(ArrayVec<&'static IndexState, { 2 * BATCH }>);

thread_local! {
    static SPARE: RefCell<Spare> = const { RefCell::new(Spare(ArrayVec::new_const())) };
}

impl Drop for Spare {
    fn drop(&mut self) {
        for batch in self.0.chunks(BATCH) {
            Ids::global().give_batch(batch);
        }
    }
}

/// Runs `act` on the thread's free indices. It returns `None` if they have been destroyed, or are
/// in use.
#[inline(always)]
fn with_spare<R>(act: impl FnOnce(&mut Spare) -> Option<R>) -> Option<R> {
    SPARE.try_with(|spare| act(&mut *spare.try_borrow_mut().ok()?)).ok()?
}

impl IndexState {
    fn index(&self) -> u32 {
        self.id.load(Relaxed) as u32
    }

    #[inline(always)]
    fn placeholder(&self) -> Option<Id> {
        NonZeroU64::new(self.placeholder.load(Relaxed)).map(Id::from_non_zero_u64)
    }

    /// Extracts the count from a value of `handles` or `references`. It returns `None` if the count
    /// is zero, or belongs to another span than `id`.
    #[inline(always)]
    fn count(&self, value: u64, id: u64) -> Option<u64> {
        let count = value ^ (id & GENERATION_MASK);
        (self.id.load(Relaxed) == id && (1..GENERATION).contains(&count)).then_some(count)
    }

    /// Adds `by` to `counter`, which is `handles` or `references`, and returns the count before
    /// that. It changes nothing if `count` would return `None`.
    #[inline(always)]
    fn change_count(&self, counter: &AtomicU64, id: u64, by: i64) -> Option<u64> {
        let change = |value: u64| self.count(value, id).map(|_| value.wrapping_add_signed(by));
        Some(counter.fetch_update(AcqRel, Acquire, change).ok()? % GENERATION)
    }
}

impl Ids {
    pub(super) fn global() -> &'static Self {
        static IDS: LazyLock<Ids> = LazyLock::new(Ids::default);
        &IDS
    }

    /// Gives out the id for a new span, which has one handle. Unless `parent` is zero, the caller
    /// must have passed it to [`Self::add_child`].
    #[inline(always)]
    pub(super) fn open(
        &'static self,
        metadata: &'static Metadata<'static>,
        parent: u64,
    ) -> NonZeroU64 {
        let state = with_spare(|spare| spare.0.pop()).unwrap_or_else(|| self.refill());
        let id = OUR_ID_BIT | state.id.load(Relaxed).wrapping_add(GENERATION);
        state.id.store(id.get(), Relaxed);
        state.parent.store(parent, Relaxed);
        let above = if parent == 0 { None } else { self.states.get(parent as u32) };
        state
            .depth
            .store(above.map_or(0, |above| above.depth.load(Relaxed).wrapping_add(1)), Relaxed);
        state.is_hidden.store(false, Relaxed);
        state.metadata.store(std::ptr::from_ref(metadata).cast_mut(), Release);
        let one = (id.get() & GENERATION_MASK) + 1;
        state.handles.store(one, Release);
        state.references.store(one, Release);
        id
    }

    /// Adds a handle, if the span still has one.
    #[inline]
    pub(super) fn add_handle(&self, id: u64) {
        if let Some(state) = self.states.get(id as u32) {
            state.change_count(&state.handles, id, 1);
        }
    }

    /// Keeps a span open for a child that is about to be made. It returns false if the span has
    /// closed.
    #[inline]
    pub(super) fn add_child(&self, id: u64) -> bool {
        let state = self.states.get(id as u32);
        state.and_then(|state| state.change_count(&state.references, id, 1)).is_some()
    }

    /// Takes a handle away, and returns whether it was the last. If so, the span's call ends.
    #[inline(always)]
    pub(super) fn drop_handle(&'static self, id: u64, layer_state: &Arc<LayerState>) -> bool {
        let Some(state) = self.states.get(id as u32) else { return false };
        if state.change_count(&state.handles, id, -1) != Some(1) {
            return false;
        }
        // With no children, the span closes now, and a plain store is enough for that. A child that
        // names this id as its parent at this very moment gets a parent that has closed, as it
        // would a moment later.
        if state.references.load(Acquire) % GENERATION == 1 {
            state.references.store(id & GENERATION_MASK, Relaxed);
            layer_state.close(id, self);
            let parent = self.free(state);
            if parent != 0 {
                self.release(parent, layer_state);
            }
        } else {
            self.end_before_children(state, id, layer_state);
        }
        true
    }

    /// Ends the call of a span that its children keep open.
    #[inline(never)]
    fn end_before_children(
        &'static self,
        state: &IndexState,
        id: u64,
        layer_state: &Arc<LayerState>,
    ) {
        let leaves_parent = state.depth.load(Relaxed).is_multiple_of(LONGEST_ENDED_CHAIN);
        layer_state.end_call(id, leaves_parent);
        if leaves_parent {
            self.release(state.parent.swap(0, Relaxed), layer_state);
        }
        self.release(id, layer_state);
    }

    /// Takes away every handle that a span still has.
    pub(super) fn drop_all_handles(&'static self, id: u64, layer_state: &Arc<LayerState>) {
        while self.has_handles(id) && !self.drop_handle(id, layer_state) {}
    }

    /// Takes one reference away from a span. If that was the last, the span closes and releases its
    /// own parent in turn.
    #[inline(never)]
    fn release(&'static self, mut id: u64, layer_state: &Arc<LayerState>) {
        while let Some(state) = self.states.get(id as u32)
            && state.change_count(&state.references, id, -1) == Some(1)
        {
            layer_state.close(id, self);
            id = self.free(state);
        }
    }

    /// Lets a closed span's index be used again, and returns the span's parent.
    #[inline(always)]
    fn free(&self, state: &'static IndexState) -> u64 {
        let parent = state.parent.load(Relaxed);
        if with_spare(|spare| spare.0.try_push(state).ok()).is_none() {
            self.give_back(state);
        }
        parent
    }

    /// The state of a span that has a handle or a child.
    fn get(&self, id: u64) -> Option<&IndexState> {
        self.states
            .get(id as u32)
            .filter(|state| state.count(state.references.load(Acquire), id).is_some())
    }

    fn has_handles(&self, id: u64) -> bool {
        self.get(id).is_some_and(|state| state.count(state.handles.load(Acquire), id).is_some())
    }

    /// Whether an id was given out here, and not by a `Registry`.
    pub(super) fn is_ours(id: u64) -> bool {
        id & OUR_ID_BIT.get() != 0
    }

    /// Marks a new span as hidden, and stores and returns its placeholder. `choose` picks that
    /// placeholder, given the one that was last used with the same index.
    #[inline(always)]
    pub(super) fn hide(
        &self,
        id: u64,
        choose: impl FnOnce(Option<Id>) -> Option<Id>,
    ) -> Option<Id> {
        let state = self.states.get(id as u32)?;
        state.is_hidden.store(true, Relaxed);
        let placeholder = choose(state.placeholder())?;
        state.placeholder.store(placeholder.into_u64(), Relaxed);
        Some(placeholder)
    }

    /// The id by which the program knows a span, if that span is hidden.
    pub(super) fn hidden_as(&self, id: u64) -> Option<Id> {
        let state = self.get(id).filter(|state| state.is_hidden.load(Relaxed))?;
        Some(state.placeholder().unwrap_or(Id::from_u64(id)))
    }

    /// The calling thread's innermost span.
    #[inline]
    pub(super) fn current(&self) -> Option<u64> {
        entered::innermost(|id| self.get(id).is_some())
    }

    /// Takes a batch from the pool, or makes a new one, and returns its first index's state. The
    /// thread keeps the other indices, or they go to the pool if it cannot keep any.
    #[cold]
    #[inline(never)]
    fn refill(&'static self) -> &'static IndexState {
        let first = self.states.at(self.take_batch().unwrap_or_else(|| self.new_batch()));
        let next = |state: &&IndexState| {
            Some(state.next.load(Relaxed)).filter(|&at| at != 0).map(|at| self.states.at(at))
        };
        let mut rest = Spare(std::iter::successors(next(&first), next).take(BATCH).collect());
        rest.0.reverse();
        // An allocator that opens spans may have refilled the thread's indices meanwhile. Those are
        // dropped here, which sends them to the pool.
        with_spare(|spare| Some(std::mem::replace(spare, rest)));
        first
    }

    /// Links a batch of indices that have never been used, and returns the first.
    fn new_batch(&self) -> u32 {
        let first = (self.batches.fetch_add(1, Relaxed) + 1) * BATCH as u32;
        let mut next = 0;
        for index in (first..first + BATCH as u32).rev() {
            let state = self.states.at(index);
            state.id.store(index.into(), Relaxed);
            state.next.store(next, Relaxed);
            next = index;
        }
        next
    }

    /// Frees an index for which the thread has no room. Half of the thread's free indices go to the
    /// pool to make room. If the thread cannot keep any, this index goes there alone.
    #[cold]
    #[inline(never)]
    fn give_back(&self, state: &'static IndexState) {
        let make_room = |spare: &mut Spare| {
            self.give_batch(spare.0.get(BATCH..)?);
            spare.0.truncate(BATCH);
            spare.0.try_push(state).ok()
        };
        if with_spare(make_room).is_none() {
            self.give_batch(&[state]);
        }
    }

    /// Takes the top batch from the pool, and returns its first index.
    fn take_batch(&self) -> Option<u32> {
        let below = |top: u64| {
            let first = self.states.get(Some(top as u32).filter(|&index| index != 0)?)?;
            Some(next_top(top, first.next_batch.load(Relaxed)))
        };
        self.pool.0.fetch_update(AcqRel, Acquire, below).ok().map(|top| top as u32)
    }

    /// Links free indices into a batch, and puts it on top of the pool.
    #[cold]
    fn give_batch(&self, batch: &[&IndexState]) {
        let mut first = 0;
        for state in batch {
            state.next.store(first, Relaxed);
            first = state.index();
        }
        let _ = self.pool.0.fetch_update(AcqRel, Acquire, |top| {
            self.states.at(first).next_batch.store(top as u32, Relaxed);
            Some(next_top(top, first))
        });
    }
}

impl SpanLookup for Ids {
    fn is_outside(&self) -> bool {
        self.current().is_none()
    }

    fn parent(&self, id: u64) -> u64 {
        self.get(id).map_or(0, |state| state.parent.load(Relaxed))
    }

    #[allow(unsafe_code)]
    fn metadata(&self, id: u64) -> Option<&'static Metadata<'static>> {
        // SAFETY: the pointer is null or was made from a `&'static`, and nothing writes through it.
        unsafe { self.get(id)?.metadata.load(Acquire).as_ref() }
    }
}

/// The value of the [`Pool`] that follows `top`, once the batch that begins at `first` is on top.
fn next_top(top: u64, first: u32) -> u64 {
    (top >> 32).wrapping_add(1) << 32 | u64::from(first)
}
