//! What the layer keeps for each live span: its *slot*.
//!
//! The registry's extensions would cost a lock and an allocation a span, and two layers would
//! collide in them. A slot costs a few loads.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use super::call::CallTimes;
use super::extras::Extras;
use super::pending::Pending;
use super::table::{SPARE_BIT, SpanTable};
use crate::base::sync::OnceLock;
use crate::gpu::StreamChoice;
use crate::record::timeline::{Details, SpanDetails};
use crate::record::{Inherited, Place, VariantId};

/// The bit that marks the id of a closed span.
const CLOSED: u64 = SPARE_BIT;
/// The value of a field that has not been set for this span.
const UNSET: u64 = u64::MAX;

/// How far up a chain of parents we look for what they pass on.
pub(super) const MAX_ANCESTORS_READ: usize = 128;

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
    /// It has been entered elsewhere than directly inside its parent, as a spawned task is.
    const RUNS_APART: u64 = 32;
    /// There is a bit for each detail that it has a value of, and this is the first.
    const FIRST_DETAIL: u64 = 1 << 8;
    const HAS_DETAILS: u64 = Self::FIRST_DETAIL * u8::MAX as u64;
    const NOT_BARE: u64 = Self::HAS_QUANTITIES | Self::HAS_EXTRAS | Self::OWES_ERROR;
    const NOT_EMPTY: u64 = Self::NOT_BARE | Self::HAS_DETAILS | Self::HAS_FAILED;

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

    pub(super) fn has_failed(self) -> bool {
        self.0 & Self::HAS_FAILED != 0
    }

    fn details(self) -> u8 {
        (self.0 / Self::FIRST_DETAIL) as u8
    }

    pub(super) fn runs_apart(self) -> bool {
        self.0 & Self::RUNS_APART != 0
    }

    /// Whether it is bare, has no details, and has not failed.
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
    pub(super) call: CallTimes,
    /// The route that the span inherited in its latest entry, for children on other threads.
    inherited_stream_choice: AtomicU32,
    pub(super) pending: Pending,
    /// It is kept for the slot's later spans, so that a steady state allocates nothing.
    extras: OnceLock<Box<Extras>>,
}

pub(super) struct Slots {
    pub(super) table: SpanTable<Slot>,
    /// A slot that no span ever has.
    pub(super) vacant: Slot,
}

impl Slots {
    pub(super) fn new() -> Self {
        let vacant = Slot { id: CLOSED.into(), ..Slot::default() };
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

    /// A span's parent, that one's parent, and so on.
    pub(super) fn ancestors(&self, slot: &Slot) -> impl Iterator<Item = &Slot> + use<'_> {
        std::iter::successors(self.parent_of(slot), |slot| self.parent_of(slot))
            .take(MAX_ANCESTORS_READ)
    }

    /// The ids of those ancestors.
    pub(super) fn ancestor_ids<'a>(&'a self, slot: &'a Slot) -> impl Iterator<Item = u64> + 'a {
        let children = [slot].into_iter().chain(self.ancestors(slot));
        children.map(Slot::parent_id).take_while(|&parent| parent != 0)
    }

    /// Adds a span's details, and for each field that it lacks, the value of its nearest ancestor.
    pub(super) fn copy_inherited_details(&self, slot: &Slot, to: &mut Details) {
        slot.copy_details(to);
        self.ancestors(slot).for_each(|ancestor| ancestor.copy_details(to));
    }

    /// What a span's parent passes on to it, even if the parent has never been entered. `place`
    /// gives the place of a variant that has inherited something.
    pub(super) fn inherited_from_parent(
        &self,
        slot: &Slot,
        place: &mut impl FnMut(Inherited, VariantId) -> Place,
    ) -> (Inherited, StreamChoice) {
        self.inherited_within(MAX_ANCESTORS_READ, slot, place)
    }

    fn inherited_within(
        &self,
        reach: usize,
        slot: &Slot,
        place: &mut impl FnMut(Inherited, VariantId) -> Place,
    ) -> (Inherited, StreamChoice) {
        let Some(parent) = self.parent_of(slot).filter(|_| reach > 0) else {
            return (Inherited::NOTHING, StreamChoice::default());
        };
        let (inherited, stream_choice) = match parent.inherited() {
            Some(inherited) => (inherited, parent.inherited_stream_choice()),
            None => self.inherited_within(reach - 1, parent, place),
        };
        match parent.variant() {
            IGNORED => (inherited, stream_choice),
            variant => {
                (place(inherited, variant).for_children, parent.stream_choice_within(stream_choice))
            }
        }
    }
}

impl Slot {
    #[inline]
    pub(super) fn is_of(&self, id: u64) -> bool {
        self.id.load(Acquire) == id
    }

    /// Whether a span has it now.
    pub(super) fn is_live(&self) -> bool {
        self.read_if_live(|| Some(())).is_some()
    }

    /// Reads the slot of a span that the caller has no handle to, and that may close at any moment.
    /// It gives the span's id with the result, or `None` if `read` may have seen parts of two spans.
    pub(super) fn read_if_live<T>(&self, read: impl FnOnce() -> Option<T>) -> Option<(u64, T)> {
        let id = Some(self.id.load(Acquire)).filter(|&id| id != 0 && id & CLOSED == 0)?;
        let result = read()?;
        fence(Acquire);
        self.is_of(id).then_some((id, result))
    }

    /// Gives an empty slot to a new span.
    #[inline]
    pub(super) fn open(&self, id: u64, variant: VariantId, parent: Parent) {
        // `read_if_live` must see that the last span has closed, once it sees any of these stores.
        fence(Release);
        self.parent.store(parent.id, Relaxed);
        self.inherited.store(UNSET, Relaxed);
        self.call.reset();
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
        self.details().into_iter().for_each(|details| details.reset(self.state().details()));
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

    /// Notes an entry that is about to begin outside the span's parent.
    #[inline]
    pub(super) fn note_entry_apart(&self) {
        if !self.state().runs_apart() {
            self.change_state(Sharing::Shared, |state| State(state.0 | State::RUNS_APART));
        }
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
        self.state().has_extras().then(|| self.extras.get().map(Box::as_ref))?
    }

    pub(super) fn extras_or_init(&self) -> &Extras {
        self.start_using(State::HAS_EXTRAS, Sharing::Shared)
    }

    /// Details are kept with the extras. An exit has nothing to do for them, so they leave a slot bare.
    fn details(&self) -> Option<&SpanDetails> {
        self.has_details().then(|| Some(&self.extras.get()?.details))?
    }

    pub(super) fn has_details(&self) -> bool {
        self.state().0 & State::HAS_DETAILS != 0
    }

    pub(super) fn details_to_set(&self, position: u8, sharing: Sharing) -> &SpanDetails {
        &self.start_using(State::FIRST_DETAIL << position, sharing).details
    }

    /// Adds the values of the fields that `to` has none for.
    pub(super) fn copy_details(&self, to: &mut Details) {
        self.details().into_iter().for_each(|details| details.copy_to(self.state().details(), to));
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

    pub(super) fn forget_parent(&self) {
        self.parent.store(0, Relaxed);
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
    pub(super) fn inherited_stream_choice(&self) -> StreamChoice {
        StreamChoice(self.inherited_stream_choice.load(Relaxed))
    }

    #[inline]
    pub(super) fn set_inherited_stream_choice(&self, stream_choice: StreamChoice) {
        self.inherited_stream_choice.store(stream_choice.0, Relaxed);
    }

    /// The route of a span that has inherited one, once its own fields are applied.
    pub(super) fn stream_choice_within(&self, inherited: StreamChoice) -> StreamChoice {
        self.extras().map_or(inherited, |extras| extras.stream_choice.get().within(inherited))
    }

    /// When the span was made, if it is a wait that has never been entered. A wait such as the
    /// time in a queue has no code to run, so its call begins with its making.
    pub(super) fn wait_began(&self) -> Option<u64> {
        self.extras()?.feeds.wait_began().filter(|_| self.call.is_never_entered())
    }
}
