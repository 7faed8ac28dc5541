//! What the layer keeps for each live span: its *slot*.
//!
//! The registry's extensions would cost a lock and an allocation a span, and two layers would
//! collide in them. A slot costs a few loads.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::extras::Extras;
use super::pending::Pending;
use super::table::{INDEX_MASK, SPARE_BIT, SpanTable};
use crate::base::sync::OnceLock;
use crate::gpu::Route;
use crate::record::timeline::{Details, SpanDetails};
use crate::record::{Inherited, VariantId};

/// The bit that marks the id of a closed span.
const CLOSED: u64 = SPARE_BIT;
/// The value of a field that has not been set for this span.
const UNSET: u64 = u64::MAX;
/// The first enter of a span that has been entered while the profiler was disabled.
const MISSED: u64 = UNSET - 1;

/// The variant of a span that the profiler's own filter leaves out.
pub(super) const IGNORED: VariantId = VariantId(u32::MAX);

/// A span's parent.
#[derive(Clone, Copy)]
pub(super) struct Parent {
    /// It is zero if there is none.
    pub(super) id: u64,
    /// Whether it was named with `parent:`, and so outranks the thread's stack.
    pub(super) is_named: bool,
}

/// A span's variant and flags, which a hook gets in one load.
#[derive(Clone, Copy)]
pub(super) struct State(u64);

impl State {
    const HAS_QUANTITIES: u64 = 1;
    const HAS_EXTRAS: u64 = 2;
    const HAS_NAMED_PARENT: u64 = 4;
    /// It has failed outside any entry, and that is not counted yet.
    const OWES_ERROR: u64 = 8;
    const HAS_FAILED: u64 = 16;
    const HAS_DETAILS: u64 = 32;
    const NOT_BARE: u64 = Self::HAS_QUANTITIES | Self::HAS_EXTRAS | Self::OWES_ERROR;
    const NOT_EMPTY: u64 = Self::NOT_BARE | Self::HAS_DETAILS;

    #[inline]
    pub(super) fn variant(self) -> VariantId {
        VariantId((self.0 >> 32) as u32)
    }

    #[inline]
    fn with_variant(self, variant: VariantId) -> Self {
        Self(u64::from(variant.0) << 32 | u64::from(self.0 as u32))
    }

    #[inline]
    pub(super) fn has_quantities(self) -> bool {
        self.0 & Self::HAS_QUANTITIES != 0
    }

    #[inline]
    pub(super) fn has_extras(self) -> bool {
        self.0 & Self::HAS_EXTRAS != 0
    }

    /// Whether it has no quantities, no extras and no error to hand in.
    #[inline]
    pub(super) fn is_bare(self) -> bool {
        self.0 & Self::NOT_BARE == 0
    }

    /// Whether it is bare, and has no details either.
    #[inline]
    pub(super) fn is_empty(self) -> bool {
        self.0 & Self::NOT_EMPTY == 0
    }

    /// Whether it names no parent and has no extras, which could name a stream.
    #[inline]
    pub(super) fn inherits_plainly(self) -> bool {
        self.0 & (Self::HAS_EXTRAS | Self::HAS_NAMED_PARENT) == 0
    }

    #[inline]
    pub(super) fn has_named_parent(self) -> bool {
        self.0 & Self::HAS_NAMED_PARENT != 0
    }
}

/// Who else may be using a slot.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sharing {
    /// The span is being made, so no other thread has it, and a plain store will do.
    Alone,
    Shared,
}

/// One span's state. Any thread may enter or record a span, so every field is atomic. Plain loads
/// and stores mostly do, since threads that race on one span all write true values. Its neighbours
/// may be another thread's, so it shares no cache line.
#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct Slot {
    /// The id of its latest span.
    id: AtomicU64,
    state: AtomicU64,
    parent: AtomicU64,
    /// What the span inherited in the counted entry that began or ended last.
    inherited: AtomicU64,
    first_enter: AtomicU64,
    last_exit: AtomicU64,
    /// The length of the entry that ended then.
    last_host_ns: AtomicU64,
    /// The number of clears before the last exit.
    clears: AtomicU32,
    /// The route that the span inherited in its latest entry, for children on other threads.
    inherited_route: AtomicU32,
    pub(super) pending: Pending,
    /// It is kept for the slot's later spans, so that a steady state allocates nothing.
    extras: OnceLock<Box<Extras>>,
}

/// The times of a span that has been entered and exited.
pub(super) struct Lifetime {
    pub(super) first_enter: u64,
    pub(super) last_exit: u64,
    pub(super) last_entry_ns: u64,
}

impl Lifetime {
    /// Its length, if the last entry took all of it, as in a plain call.
    #[inline]
    pub(super) fn of_one_entry(&self) -> Option<u64> {
        Some(self.last_entry_ns).filter(|&ns| ns == self.last_exit.wrapping_sub(self.first_enter))
    }
}

pub(super) struct Slots {
    pub(super) table: SpanTable<Slot>,
    /// A slot that no span ever has.
    pub(super) vacant: Slot,
}

impl Slots {
    pub(super) fn new() -> Self {
        let vacant = Slot { id: (INDEX_MASK | CLOSED).into(), ..Slot::default() };
        Self { table: SpanTable::default(), vacant }
    }

    /// The slot of a live span.
    #[inline(always)]
    pub(super) fn get(&self, id: u64) -> Option<&Slot> {
        self.table.get(id).filter(|slot| slot.is_of(id))
    }

    pub(super) fn parent_of(&self, slot: &Slot) -> Option<&Slot> {
        Some(slot.parent_id()).filter(|&id| id != 0).and_then(|id| self.get(id))
    }
}

impl Slot {
    #[inline]
    pub(super) fn is_of(&self, id: u64) -> bool {
        self.id.load(Acquire) == id
    }

    pub(super) fn is_closed(&self) -> bool {
        self.id.load(Acquire) & CLOSED != 0
    }

    /// Whether a new span belongs here. A subscriber tends to reuse the position it freed last.
    #[inline]
    pub(super) fn has_position_of(&self, id: u64) -> bool {
        (self.id.load(Relaxed) ^ id) & INDEX_MASK == 0
    }

    /// Gives an empty slot to a new span.
    #[inline]
    pub(super) fn open(&self, id: u64, variant: VariantId, parent: Parent) {
        self.parent.store(parent.id, Relaxed);
        self.first_enter.store(UNSET, Relaxed);
        self.inherited.store(UNSET, Relaxed);
        self.clears.store(UNSET as u32, Relaxed);
        let flags = State(if parent.is_named { State::HAS_NAMED_PARENT } else { 0 });
        self.state.store(flags.with_variant(variant).0, Relaxed);
        self.id.store(id, Release);
    }

    #[inline]
    pub(super) fn close(&self, id: u64) {
        self.id.store(id | CLOSED, Release);
    }

    /// Drops the quantities, the extras and the details of a span that is closing, or that is gone.
    #[inline(never)]
    pub(super) fn empty(&self) {
        if self.state().has_quantities() {
            self.pending.take_all(|_, _, _| {});
        }
        self.details().into_iter().for_each(SpanDetails::reset);
        self.extras().into_iter().for_each(Extras::reset);
        self.state.store(self.state().0 & !State::NOT_EMPTY, Release);
    }

    #[inline]
    pub(super) fn state(&self) -> State {
        State(self.state.load(Acquire))
    }

    #[inline]
    pub(super) fn variant(&self) -> VariantId {
        self.state().variant()
    }

    #[inline(always)]
    fn change_state(&self, sharing: Sharing, mut change: impl FnMut(State) -> State) {
        match sharing {
            Sharing::Alone => self.state.store(change(self.state()).0, Release),
            Sharing::Shared => {
                let update = |old: u64| Some(change(State(old)).0).filter(|&new| new != old);
                let _ = self.state.fetch_update(AcqRel, Acquire, update);
            }
        }
    }

    pub(super) fn change_variant(&self, mut change: impl FnMut(VariantId) -> VariantId) {
        self.change_state(Sharing::Shared, |state| state.with_variant(change(state.variant())));
    }

    /// Gives it a new variant, and returns true, unless another thread has changed its state from `old`.
    #[inline(always)]
    pub(super) fn replace_variant(&self, sharing: Sharing, old: State, variant: VariantId) -> bool {
        let new = old.with_variant(variant).0;
        if sharing == Sharing::Alone {
            self.state.store(new, Release);
            return true;
        }
        new == old.0 || self.state.compare_exchange(old.0, new, AcqRel, Acquire).is_ok()
    }

    /// Notes that `pending` has been given something.
    #[inline]
    pub(super) fn note_quantities(&self, sharing: Sharing) {
        self.change_state(sharing, |state| State(state.0 | State::HAS_QUANTITIES));
    }

    /// Notes a failure that an entry in progress will count.
    pub(super) fn fail_in_entry(&self) {
        self.change_state(Sharing::Shared, |state| {
            State(state.0 & !State::OWES_ERROR | State::HAS_FAILED)
        });
    }

    /// Notes a failure outside any entry. If the span has failed before, it is taken to be the same one.
    pub(super) fn fail_outside(&self) {
        self.change_state(Sharing::Shared, |state| match state.0 & State::HAS_FAILED {
            0 => State(state.0 | State::OWES_ERROR | State::HAS_FAILED),
            _ => state,
        });
    }

    /// Whether the caller is to count an error that no entry has.
    #[inline]
    pub(super) fn take_error(&self) -> bool {
        self.state().0 & State::OWES_ERROR != 0
            && self.state.fetch_and(!State::OWES_ERROR, AcqRel) & State::OWES_ERROR != 0
    }

    #[inline]
    pub(super) fn extras(&self) -> Option<&Extras> {
        self.extras.get().filter(|_| self.state().has_extras()).map(Box::as_ref)
    }

    pub(super) fn extras_or_init(&self) -> &Extras {
        self.start_using(State::HAS_EXTRAS, Sharing::Shared)
    }

    /// Details are kept with the extras. Only the flight recorder reads them, so they leave a slot bare.
    fn details(&self) -> Option<&SpanDetails> {
        let has_details = self.state().0 & State::HAS_DETAILS != 0;
        self.extras.get().filter(|_| has_details).map(|extras| &extras.details)
    }

    pub(super) fn details_or_init(&self, sharing: Sharing) -> &SpanDetails {
        &self.start_using(State::HAS_DETAILS, sharing).details
    }

    pub(super) fn copy_details(&self, to: &mut Details) {
        self.details().into_iter().for_each(|details| details.copy_to(to));
    }

    #[inline]
    fn start_using(&self, flag: u64, sharing: Sharing) -> &Extras {
        // It is allocated outside the cell, since an allocator that reports to us may come back here.
        let new = self.extras.get().is_none().then(Box::default);
        let extras = self.extras.get_or_init(|| new.unwrap_or_default());
        self.change_state(sharing, |state| State(state.0 | flag));
        extras
    }

    #[inline]
    pub(super) fn parent_id(&self) -> u64 {
        self.parent.load(Relaxed)
    }

    /// What the span inherited, or `None` if no entry of it has counted.
    #[inline]
    pub(super) fn inherited(&self) -> Option<Inherited> {
        Some(self.inherited.load(Acquire)).filter(|&bits| bits != UNSET).map(Inherited)
    }

    #[inline]
    pub(super) fn set_inherited(&self, inherited: Inherited) {
        self.inherited.store(inherited.0, Release);
    }

    /// It means nothing while `inherited` gives `None`.
    pub(super) fn inherited_route(&self) -> Route {
        Route(self.inherited_route.load(Relaxed))
    }

    #[inline]
    pub(super) fn set_inherited_route(&self, route: Route) {
        self.inherited_route.store(route.0, Relaxed);
    }

    /// Notes an enter. If another thread calls `miss_entry` at that moment, this may undo it.
    #[inline]
    pub(super) fn entered(&self, now: u64) {
        if self.first_enter.load(Relaxed) == UNSET {
            self.first_enter.store(now, Release);
        }
    }

    pub(super) fn is_never_entered(&self) -> bool {
        self.first_enter.load(Relaxed) == UNSET
    }

    /// Notes an entry that does not count, which leaves the span's lifetime unknown.
    #[inline]
    pub(super) fn miss_entry(&self) {
        self.first_enter.store(MISSED, Relaxed);
    }

    /// Notes an exit. It comes after `set_inherited`.
    #[inline]
    pub(super) fn exited(&self, now: u64, host_ns: u64, clears: u64) {
        self.last_exit.store(now, Relaxed);
        self.last_host_ns.store(host_ns, Relaxed);
        self.clears.store(clears as u32, Release);
    }

    /// The span's times, if they are known and it has exited since clear number `clears`.
    #[inline]
    pub(super) fn lifetime(&self, clears: u64) -> Option<Lifetime> {
        if self.clears.load(Acquire) != clears as u32 {
            return None;
        }
        let first_enter = self.first_enter.load(Relaxed);
        (first_enter != MISSED).then(|| Lifetime {
            first_enter,
            last_exit: self.last_exit.load(Relaxed),
            last_entry_ns: self.last_host_ns.load(Relaxed),
        })
    }
}
