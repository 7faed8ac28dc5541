//! The state that the layer keeps for each live span, which is called the span's *slot*. When the
//! span closes, its slot is reused for a later span.
//!
//! We do not keep this state in the `Registry`'s extensions. They would cost a lock and an
//! allocation for each span, and the layers of two profilers would collide in them. Reaching a slot
//! costs a few loads.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use super::call::CallTimes;
use super::extras::SpanExtras;
use super::pending::PendingQuantities;
use super::table::{SPARE_BIT, SpanTable};
use crate::base::sync::OnceLock;
use crate::gpu::StreamChoice;
use crate::record::timeline::{Details, SpanDetails};
use crate::record::{Inherited, Place, VariantId};

/// The bit that is set in a slot's `id` once its span has closed.
const CLOSED: u64 = SPARE_BIT;
/// The value of a slot's `inherited` until it is set for the present span.
const UNSET: u64 = u64::MAX;

/// The most ancestors that are read to find the labels and details that a span inherits.
pub(super) const MAX_ANCESTORS_READ: usize = 128;

/// The variant of a span that the profiler's own filter leaves out.
pub(super) const IGNORED: VariantId = VariantId(u32::MAX);

/// A span's parent.
#[derive(Clone, Copy)]
pub(super) struct Parent {
    /// The parent's id, or zero if the span has no parent.
    pub(super) id: u64,
    /// Whether the span was made with `parent:`. Its entries then inherit from that parent, and not
    /// from the span that the thread happens to be in.
    pub(super) is_named: bool,
}

/// A span's variant (its callsite, name and own labels) in the upper half, and its flags in the
/// lower half. They share a word so that a hook gets both in one load.
#[derive(Clone, Copy)]
pub(super) struct SlotState(u64);

impl SlotState {
    const HAS_QUANTITIES: u64 = 1;
    const HAS_EXTRAS: u64 = 2;
    const HAS_NAMED_PARENT: u64 = 4;
    /// The span has failed outside any entry, and that error has not been counted yet.
    const OWES_ERROR: u64 = 8;
    const HAS_FAILED: u64 = 16;
    /// The span has been entered somewhere other than directly inside its parent, as a spawned task
    /// is.
    const RUNS_APART: u64 = 32;
    /// The first of eight bits, one for each detail, which say that the span has a value for that
    /// detail.
    const FIRST_DETAIL: u64 = 1 << 8;
    const HAS_DETAILS: u64 = Self::FIRST_DETAIL * u8::MAX as u64;
    /// The flags that give an exit more to do than to add the entry's time.
    const WORK_AT_EXIT: u64 = Self::HAS_QUANTITIES | Self::HAS_EXTRAS | Self::OWES_ERROR;
    /// The flags that say that the slot holds something which must not pass to its next span.
    const NOT_EMPTY: u64 = Self::WORK_AT_EXIT | Self::HAS_DETAILS | Self::HAS_FAILED;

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

    /// Whether the span has quantities, extras or an uncounted error, which an exit has to deal
    /// with.
    #[inline]
    pub(super) fn has_work_at_exit(self) -> bool {
        self.0 & Self::WORK_AT_EXIT != 0
    }

    pub(super) fn has_failed(self) -> bool {
        self.0 & Self::HAS_FAILED != 0
    }

    /// A bit for each detail that the span has a value for.
    fn details(self) -> u8 {
        (self.0 / Self::FIRST_DETAIL) as u8
    }

    pub(super) fn runs_apart(self) -> bool {
        self.0 & Self::RUNS_APART != 0
    }

    /// Whether the span has no quantities, extras or details, and has not failed.
    #[inline]
    pub(super) fn is_empty(self) -> bool {
        self.0 & Self::NOT_EMPTY == 0
    }

    /// Whether an entry of the span simply takes what the entry around it passes on. That is so
    /// unless the span names a parent, or has extras, which could name a stream.
    #[inline]
    pub(super) fn inherits_plainly(self) -> bool {
        self.0 & (Self::HAS_EXTRAS | Self::HAS_NAMED_PARENT) == 0
    }

    #[inline]
    pub(super) fn has_named_parent(self) -> bool {
        self.0 & Self::HAS_NAMED_PARENT != 0
    }
}

/// Whether other threads may be using a slot while the caller changes it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sharing {
    /// The span is being made, so no other thread has it, and a plain store will do.
    Alone,
    /// Other threads may have the span, so a change has to be an atomic read-modify-write.
    Shared,
}

/// One span's state.
///
/// Any thread may enter a span or record on it, so every field is atomic. Plain loads and stores
/// are mostly enough: when threads race on one span, each of them writes a true value, and it does
/// not matter which one stays. A slot shares no cache line, since the slots next to it may be in
/// use on other threads.
#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct SpanSlot {
    /// The id of the slot's latest span, with [`CLOSED`] set once that span has closed.
    id: AtomicU64,
    /// The bits of a [`SlotState`].
    state: AtomicU64,
    parent: AtomicU64,
    /// The [`Inherited`] tree node and labels of the span's counted entry that began or ended last.
    inherited: AtomicU64,
    pub(super) call: CallTimes,
    /// The [`StreamChoice`] that the span inherited in its latest entry. Children on other threads
    /// read it.
    inherited_stream_choice: AtomicU32,
    pub(super) pending: PendingQuantities,
    /// Once allocated, the extras stay for the slot's later spans, so that a steady state allocates
    /// nothing. `HAS_EXTRAS` says whether the present span uses them.
    extras: OnceLock<Box<SpanExtras>>,
}

pub(super) struct SpanSlots {
    pub(super) table: SpanTable<SpanSlot>,
    /// A slot that matches no id. A new thread starts with it as the slot that it used last.
    pub(super) vacant: SpanSlot,
}

impl SpanSlots {
    pub(super) fn new() -> Self {
        let vacant = SpanSlot { id: CLOSED.into(), ..SpanSlot::default() };
        Self { table: SpanTable::default(), vacant }
    }

    /// The slot of a live span.
    #[inline(always)]
    pub(super) fn get(&self, id: u64) -> Option<&SpanSlot> {
        self.table.get(id).filter(|slot| slot.is_of(id))
    }

    pub(super) fn parent_of(&self, slot: &SpanSlot) -> Option<&SpanSlot> {
        Some(slot.parent_id()).filter(|&id| id != 0).and_then(|id| self.get(id))
    }

    /// The slots of a span's parent, of its grandparent, and so on.
    pub(super) fn ancestors(&self, slot: &SpanSlot) -> impl Iterator<Item = &SpanSlot> + use<'_> {
        std::iter::successors(self.parent_of(slot), |slot| self.parent_of(slot))
            .take(MAX_ANCESTORS_READ)
    }

    /// The ids of a span's parent, of its grandparent, and so on.
    pub(super) fn ancestor_ids<'a>(&'a self, slot: &'a SpanSlot) -> impl Iterator<Item = u64> + 'a {
        let children = [slot].into_iter().chain(self.ancestors(slot));
        children.map(SpanSlot::parent_id).take_while(|&parent| parent != 0)
    }

    /// Adds a span's details to `to`. For each detail that the span lacks, it adds the value of the
    /// nearest ancestor that has one.
    pub(super) fn copy_inherited_details(&self, slot: &SpanSlot, to: &mut Details) {
        slot.copy_details(to);
        for ancestor in self.ancestors(slot) {
            ancestor.copy_details(to);
        }
    }

    /// The tree node, labels and stream that a span inherits from its parent, even if that parent
    /// has never been entered. `place` says where a span of a given variant is counted, given what
    /// that span has inherited.
    pub(super) fn inherited_from_parent(
        &self,
        slot: &SpanSlot,
        place: &mut impl FnMut(Inherited, VariantId) -> Place,
    ) -> (Inherited, StreamChoice) {
        self.inherited_within(MAX_ANCESTORS_READ, slot, place)
    }

    /// The same as `inherited_from_parent`, reading no more than `reach` ancestors.
    fn inherited_within(
        &self,
        reach: usize,
        slot: &SpanSlot,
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

impl SpanSlot {
    /// Whether the slot belongs to the span with this id, and that span has not closed.
    #[inline]
    pub(super) fn is_of(&self, id: u64) -> bool {
        self.id.load(Acquire) == id
    }

    /// Whether the slot belongs to a span that has not closed.
    pub(super) fn is_live(&self) -> bool {
        self.read_if_live(|| Some(())).is_some()
    }

    /// Runs `read` on the slot of a span that the caller has no handle to, and that may therefore
    /// close at any moment. It returns the span's id with the result. It returns `None` if the slot
    /// has no live span, or if the span closed meanwhile, since `read` may then have seen parts of
    /// two spans.
    pub(super) fn read_if_live<T>(&self, read: impl FnOnce() -> Option<T>) -> Option<(u64, T)> {
        let id = Some(self.id.load(Acquire)).filter(|&id| id != 0 && id & CLOSED == 0)?;
        let result = read()?;
        fence(Acquire);
        self.is_of(id).then_some((id, result))
    }

    /// Gives an empty slot to a new span.
    #[inline]
    pub(super) fn open(&self, id: u64, variant: VariantId, parent: Parent) {
        // Once `read_if_live` sees any of the stores below, it must also see that the slot's
        // previous span has closed.
        fence(Release);
        self.parent.store(parent.id, Relaxed);
        self.inherited.store(UNSET, Relaxed);
        self.call.reset();
        let flags = SlotState(if parent.is_named { SlotState::HAS_NAMED_PARENT } else { 0 });
        self.state.store(flags.with_variant(variant).0, Relaxed);
        self.id.store(id, Release);
    }

    #[inline]
    pub(super) fn close(&self, id: u64) {
        self.id.store(id | CLOSED, Release);
    }

    /// Drops the quantities, the extras and the details of a span that is closing or has closed.
    #[inline(never)]
    pub(super) fn empty(&self) {
        if self.state().has_quantities() {
            self.pending.take_all(|_, _, _| {});
        }
        if let Some(details) = self.details() {
            details.reset(self.state().details());
        }
        if let Some(extras) = self.extras() {
            extras.reset();
        }
        self.state.store(self.state().0 & !SlotState::NOT_EMPTY, Release);
    }

    #[inline]
    pub(super) fn state(&self) -> SlotState {
        SlotState(self.state.load(Acquire))
    }

    #[inline]
    pub(super) fn variant(&self) -> VariantId {
        self.state().variant()
    }

    #[inline(always)]
    fn change_state(&self, sharing: Sharing, mut change: impl FnMut(SlotState) -> SlotState) {
        match sharing {
            Sharing::Alone => self.state.store(change(self.state()).0, Release),
            Sharing::Shared => {
                let update = |old: u64| Some(change(SlotState(old)).0).filter(|&new| new != old);
                let _ = self.state.fetch_update(AcqRel, Acquire, update);
            }
        }
    }

    pub(super) fn change_variant(&self, mut change: impl FnMut(VariantId) -> VariantId) {
        self.change_state(Sharing::Shared, |state| state.with_variant(change(state.variant())));
    }

    /// Gives the span a new variant. It returns false, and changes nothing, if another thread has
    /// changed the state since `old` was read.
    #[inline(always)]
    pub(super) fn replace_variant(
        &self,
        sharing: Sharing,
        old: SlotState,
        variant: VariantId,
    ) -> bool {
        let new = old.with_variant(variant).0;
        if sharing == Sharing::Alone {
            self.state.store(new, Release);
            return true;
        }
        new == old.0 || self.state.compare_exchange(old.0, new, AcqRel, Acquire).is_ok()
    }

    /// Notes that an amount has been added to `pending`.
    #[inline]
    pub(super) fn note_quantities(&self, sharing: Sharing) {
        self.change_state(sharing, |state| SlotState(state.0 | SlotState::HAS_QUANTITIES));
    }

    /// Notes that the span is being entered somewhere other than directly inside its parent.
    #[inline]
    pub(super) fn note_entry_apart(&self) {
        if !self.state().runs_apart() {
            self.change_state(Sharing::Shared, |state| SlotState(state.0 | SlotState::RUNS_APART));
        }
    }

    /// Notes that the span has failed during an entry. That entry counts the error when it exits.
    pub(super) fn fail_in_entry(&self) {
        self.change_state(Sharing::Shared, |state| {
            SlotState(state.0 & !SlotState::OWES_ERROR | SlotState::HAS_FAILED)
        });
    }

    /// Notes that the span has failed outside any entry, so that its next exit or its close counts
    /// an error. If the span has failed before, this is taken to be the same failure, and is not
    /// counted again.
    pub(super) fn fail_outside(&self) {
        self.change_state(Sharing::Shared, |state| {
            if state.has_failed() {
                state
            } else {
                SlotState(state.0 | SlotState::OWES_ERROR | SlotState::HAS_FAILED)
            }
        });
    }

    /// Returns true if the span failed outside any entry and the caller is now to count that error.
    /// Only one caller gets true.
    #[inline]
    pub(super) fn take_error(&self) -> bool {
        self.state().0 & SlotState::OWES_ERROR != 0
            && self.state.fetch_and(!SlotState::OWES_ERROR, AcqRel) & SlotState::OWES_ERROR != 0
    }

    #[inline]
    pub(super) fn extras(&self) -> Option<&SpanExtras> {
        if self.state().has_extras() { self.extras.get().map(Box::as_ref) } else { None }
    }

    pub(super) fn extras_or_init(&self) -> &SpanExtras {
        self.start_using(SlotState::HAS_EXTRAS, Sharing::Shared)
    }

    /// The span's details, if it has any. They are stored in the same allocation as the extras, but
    /// do not set `HAS_EXTRAS`, because an exit has nothing to do for them.
    fn details(&self) -> Option<&SpanDetails> {
        if self.has_details() { Some(&self.extras.get()?.details) } else { None }
    }

    pub(super) fn has_details(&self) -> bool {
        self.state().0 & SlotState::HAS_DETAILS != 0
    }

    /// Marks the detail at `position` as set, and returns the storage for the caller to write it
    /// in.
    pub(super) fn details_to_set(&self, position: u8, sharing: Sharing) -> &SpanDetails {
        &self.start_using(SlotState::FIRST_DETAIL << position, sharing).details
    }

    /// Adds the span's own details to `to`, except those for which `to` has a value already.
    pub(super) fn copy_details(&self, to: &mut Details) {
        if let Some(details) = self.details() {
            details.copy_to(self.state().details(), to);
        }
    }

    /// Returns the extras, allocating them if need be, and sets `flag` in the span's state.
    #[inline]
    fn start_using(&self, flag: u64, sharing: Sharing) -> &SpanExtras {
        // Allocate before `get_or_init`, since an allocator that reports to us may come back here.
        let new = self.extras.get().is_none().then(Box::default);
        let extras = self.extras.get_or_init(|| new.unwrap_or_default());
        self.change_state(sharing, |state| SlotState(state.0 | flag));
        extras
    }

    #[inline]
    pub(super) fn parent_id(&self) -> u64 {
        self.parent.load(Relaxed)
    }

    pub(super) fn forget_parent(&self) {
        self.parent.store(0, Relaxed);
    }

    /// The tree node and labels that the span inherited, or `None` if none of its entries has been
    /// counted.
    #[inline]
    pub(super) fn inherited(&self) -> Option<Inherited> {
        Some(self.inherited.load(Acquire)).filter(|&bits| bits != UNSET).map(Inherited)
    }

    #[inline]
    pub(super) fn set_inherited(&self, inherited: Inherited) {
        self.inherited.store(inherited.0, Release);
    }

    /// The stream that the span inherited. It is valid only while `inherited` returns `Some`.
    pub(super) fn inherited_stream_choice(&self) -> StreamChoice {
        StreamChoice(self.inherited_stream_choice.load(Relaxed))
    }

    #[inline]
    pub(super) fn set_inherited_stream_choice(&self, stream_choice: StreamChoice) {
        self.inherited_stream_choice.store(stream_choice.0, Relaxed);
    }

    /// The span's stream: the `inherited` choice, with the span's own fields applied to it.
    pub(super) fn stream_choice_within(&self, inherited: StreamChoice) -> StreamChoice {
        self.extras().map_or(inherited, |extras| extras.stream_choice.get().within(inherited))
    }

    /// When the span's call began, if it is a `gpu.wait` span that has never been entered. A wait
    /// such as the time in a queue has no code to run, so its call begins when the span is made.
    pub(super) fn wait_began(&self) -> Option<u64> {
        self.extras()?.metric_options.wait_began().filter(|_| self.call.is_never_entered())
    }
}
