//! Gives out span ids, and counts their handles, with no lock.
//!
//! An id is a generation and an index. Indices are dense and soon reused, which is what the layer's
//! slots need. An id that is stale or a Registry's finds no span and changes nothing, unless its
//! generation has come round again.

use std::cell::RefCell;
use std::num::NonZeroU64;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use arrayvec::ArrayVec;
use tracing_core::Metadata;

use super::entered;
use crate::base::paged::{CHUNK, Chunked};
use crate::layer::hooks::Spans;
use crate::layer::table::index_bits;

/// The generation is in the bits above those by which the layer finds a slot.
const GENERATION: u64 = 1 << 50;
/// No Registry's id has this bit. A scoped one may hand its ids to the global subscriber.
const OURS: NonZeroU64 = NonZeroU64::new(1 << 36).unwrap();
/// Indices pass between a thread and the pool this many at a time. A new batch is one chunk.
const BATCH: usize = CHUNK;

/// On a cache line of its own, since neighbouring indices can end up on different threads.
#[derive(Default)]
#[repr(align(64))]
struct Entry {
    /// The generation, and below it the number of handles and children.
    state: AtomicU64,
    parent: AtomicU64,
    metadata: AtomicPtr<Metadata<'static>>,
    /// The id by which the program knows the span, if that is another than ours, or else zero.
    public_id: AtomicU64,
    /// In the pool: the batch's next index, or zero.
    next: AtomicU32,
    /// In the pool, for a batch's first: the first index of the next batch, or zero.
    next_batch: AtomicU32,
}

#[derive(Default)]
pub(super) struct Ids {
    /// The first batch is not used, so that index zero can end a list.
    entries: Chunked<Entry>,
    batches: AtomicU32,
    pool: Pool,
}

/// The first index of a stack of free batches. Above it is a count of changes, so that a batch that
/// has left and come back is not taken for one that stayed.
#[derive(Default)]
#[repr(align(64))]
struct Pool(AtomicU64);

/// Free indices that one thread has to itself.
#[derive(Default)]
struct Spare(ArrayVec<u32, { 2 * BATCH }>);

thread_local! {
    static SPARE: RefCell<Spare> = const { RefCell::new(Spare(ArrayVec::new_const())) };
}

impl Drop for Spare {
    fn drop(&mut self) {
        self.0.chunks(BATCH).for_each(|batch| Ids::global().give_batch(batch));
    }
}

/// Where the thread's own are gone or in use, it borrows from the pool.
#[inline(always)]
fn with_spare<R>(act: impl Fn(&mut Spare) -> R) -> R {
    #[cold]
    fn borrow<R>(act: impl Fn(&mut Spare) -> R) -> R {
        act(&mut Spare::default())
    }
    let own = SPARE.try_with(|spare| Some(act(&mut *spare.try_borrow_mut().ok()?)));
    own.ok().flatten().unwrap_or_else(|| borrow(act))
}

#[inline]
fn id_of(state: u64, index: u32) -> NonZeroU64 {
    OURS | (state & !(GENERATION - 1) | index_bits(index))
}

#[inline]
fn is_open(state: u64, id: u64) -> bool {
    id == id_of(state, id as u32).get() && !state.is_multiple_of(GENERATION)
}

impl Ids {
    pub(super) fn global() -> &'static Self {
        static IDS: LazyLock<Ids> = LazyLock::new(Ids::default);
        &IDS
    }

    /// A span with one handle. It takes over a hold on `parent`, unless that is zero.
    #[inline(always)]
    pub(super) fn open(
        &self,
        metadata: &'static Metadata<'static>,
        parent: u64,
        public_id: u64,
    ) -> NonZeroU64 {
        let index = with_spare(|spare| spare.0.pop().unwrap_or_else(|| self.refill(spare)));
        let entry = self.entries.at(index);
        let generation = entry.state.load(Relaxed).wrapping_add(GENERATION);
        entry.parent.store(parent, Relaxed);
        entry.public_id.store(public_id, Relaxed);
        entry.metadata.store(std::ptr::from_ref(metadata).cast_mut(), Release);
        entry.state.store(generation + 1, Release);
        id_of(generation, index)
    }

    /// Adds a handle, if the span is open.
    #[inline]
    pub(super) fn hold(&self, id: u64) -> bool {
        self.change_count(id, 1).is_some()
    }

    /// Takes a handle away, and returns whether it was the last. It calls `close` for the span if so,
    /// and for each ancestor that only this span kept open.
    #[inline(always)]
    pub(super) fn release(&self, id: u64, close: impl Fn(u64)) -> bool {
        // This is a loop, since a chain of parents can be longer than the stack is deep.
        let (mut next, mut has_closed) = (id, false);
        while next != 0
            && let Some(parent) = self.release_one(next, || close(next))
        {
            (next, has_closed) = (parent, true);
        }
        has_closed
    }

    /// Takes a handle away. If it was the last, this runs `close` before the index can be used
    /// again, and returns the parent, whose hold passes to the caller.
    #[inline(always)]
    fn release_one(&self, id: u64, close: impl FnOnce()) -> Option<u64> {
        let (entry, _) = self.change_count(id, -1).filter(|&(_, before)| before == 1)?;
        close();
        let parent = entry.parent.load(Relaxed);
        with_spare(|spare| {
            if spare.0.is_full() {
                self.give_batch(&spare.0[BATCH..]);
                spare.0.truncate(BATCH);
            }
            spare.0.push(id as u32);
        });
        Some(parent)
    }

    /// Returns the span's entry, and its count before.
    #[inline(always)]
    fn change_count(&self, id: u64, by: i64) -> Option<(&Entry, u64)> {
        let entry = self.entries.get(id as u32)?;
        let change = |state: u64| is_open(state, id).then(|| state.wrapping_add_signed(by));
        Some((entry, entry.state.fetch_update(AcqRel, Acquire, change).ok()? % GENERATION))
    }

    fn get(&self, id: u64) -> Option<&Entry> {
        self.entries.get(id as u32).filter(|entry| is_open(entry.state.load(Acquire), id))
    }

    /// Whether an id is of our making, and not a `Registry`'s.
    pub(super) fn is_ours(id: u64) -> bool {
        id & OURS.get() != 0
    }

    /// The id by which the program knows a span.
    pub(super) fn public_id(&self, id: u64) -> u64 {
        let other = self.get(id).map(|entry| entry.public_id.load(Relaxed));
        other.filter(|&other| other != 0).unwrap_or(id)
    }

    /// The calling thread's innermost span.
    #[inline]
    pub(super) fn current(&self) -> Option<u64> {
        entered::innermost(|id| self.get(id).is_some())
    }

    /// Fills an empty `spare`, and returns one of its indices.
    #[cold]
    fn refill(&self, spare: &mut Spare) -> u32 {
        let next =
            |&index: &u32| Some(self.entries.at(index).next.load(Relaxed)).filter(|&at| at != 0);
        let pooled = std::iter::successors(self.take_batch(), next);
        spare.0.extend(pooled.take(BATCH));
        spare.0.pop().unwrap_or_else(|| {
            let first = (self.batches.fetch_add(1, Relaxed) + 1) * BATCH as u32;
            spare.0.extend((first + 1..first + BATCH as u32).rev());
            first
        })
    }

    fn take_batch(&self) -> Option<u32> {
        let below = |top: u64| {
            let first = self.entries.get(Some(top as u32).filter(|&index| index != 0)?)?;
            Some(next_top(top, first.next_batch.load(Relaxed)))
        };
        self.pool.0.fetch_update(AcqRel, Acquire, below).ok().map(|top| top as u32)
    }

    #[cold]
    fn give_batch(&self, batch: &[u32]) {
        let link = |next: u32, &index: &u32| {
            self.entries.at(index).next.store(next, Relaxed);
            index
        };
        let first = batch.iter().fold(0, link);
        let _ = self.pool.0.fetch_update(AcqRel, Acquire, |top| {
            self.entries.at(first).next_batch.store(top as u32, Relaxed);
            Some(next_top(top, first))
        });
    }
}

impl Spans for Ids {
    fn is_outside(&self) -> bool {
        self.current().is_none()
    }

    fn parent(&self, id: u64) -> u64 {
        self.get(id).map_or(0, |entry| entry.parent.load(Relaxed))
    }

    #[allow(unsafe_code)]
    fn metadata(&self, id: u64) -> Option<&'static Metadata<'static>> {
        // SAFETY: the pointer is null or was made from a `&'static`, and nothing writes through it.
        unsafe { self.get(id)?.metadata.load(Acquire).as_ref() }
    }
}

fn next_top(top: u64, first: u32) -> u64 {
    (top >> 32).wrapping_add(1) << 32 | u64::from(first)
}
