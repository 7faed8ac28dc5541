//! Counts a span's call when it ends, and frees the span's slot when the span closes.
//!
//! A call ends when the program drops the span's last handle, and the span usually closes at the
//! same moment. But a span that still has children closes later, since they read their labels and
//! details from its slot.

use super::Thread;
use crate::layer::hooks::SpanLookup;
use crate::layer::pending::Given;
use crate::layer::slots::SpanSlot;
use crate::record::SeriesId;
use crate::record::timeline::{Entry, Kind, SpanKey};

/// A call that is ending.
pub(super) struct EndedCall {
    /// `Wait` for a span that was never entered, `Entry` for one that was entered once, and
    /// otherwise `Call`.
    pub(super) kind: Kind,
    pub(super) start: u64,
    pub(super) end: u64,
}

impl EndedCall {
    /// The flight recorder's record of the call. Its self time is set to its whole length.
    pub(super) fn as_record(&self, id: u64, series: SeriesId) -> Entry {
        let ns = self.end.saturating_sub(self.start);
        Entry { kind: self.kind, series, span: SpanKey::of(id), end_ns: self.end, ns, self_ns: ns }
    }
}

impl<'a> Thread<'a> {
    /// Ends the call of a span that has lost its last handle but still has children, which keep its
    /// slot in use.
    ///
    /// With `leaves_parent`, the span copies what it inherits and then forgets its parent, so that
    /// the parent's slot can be freed.
    pub(in crate::layer) fn end_call(&mut self, id: u64, leaves_parent: bool) {
        let Some(slot) = self.slot(id) else { return };
        self.count_call(id, slot, || false);
        self.add_pending_to_series(slot);
        if leaves_parent {
            if slot.inherited().is_none() {
                let (inherited, stream_choice) = self.inherit_from_parent(slot);
                slot.set_inherited_stream_choice(stream_choice);
                slot.set_inherited(inherited);
            }
            slot.forget_parent();
        }
    }

    /// Ends a span's call if that is still in flight, and frees its slot. It returns the id of the
    /// span's parent if this close may make the parent close too.
    #[inline(always)]
    pub(in crate::layer) fn close(&mut self, id: u64, spans: &impl SpanLookup) -> Option<u64> {
        let slot = self.slot(id)?;
        self.count_call(id, slot, || spans.is_closed_by_a_child(id));
        if !slot.state().is_empty() {
            self.add_pending_to_series(slot);
            self.add_memory(slot, |thread| thread.cells_of(slot).series);
            slot.empty();
        }
        let parent = slot.parent_id();
        slot.close(id);
        if self.innermost_span() == id {
            // The span is closing while it is entered, so its guard was forgotten. Drop its frame.
            self.refresh_frames();
        }
        (parent != 0 && parent != self.innermost_span()).then_some(parent)
    }

    /// Adds a span's call to the totals and to the flight recorder, if it has one that is to be
    /// counted.
    #[inline]
    fn count_call(
        &mut self,
        id: u64,
        slot: &'a SpanSlot,
        is_closed_by_a_child: impl FnOnce() -> bool,
    ) {
        let call = self.ended_call(slot, is_closed_by_a_child);
        // This comes first, so that no snapshot has the call both in flight and in the totals.
        slot.call.stop_counting();
        let Some(call) = call else { return };
        let cells = self.cells_of(slot);
        cells.series.times.record_lifetime(call.end.saturating_sub(call.start));
        if call.kind == Kind::Call {
            cells.series.count_reentered(call.start, call.end);
        }
        if slot.state().has_failed() {
            cells.series.failed.add(1);
        }
        if call.kind != Kind::Entry && self.has_timeline() {
            self.write_call(id, slot, cells.place.series, &call);
            self.consider_call(id, slot, cells, &call);
        }
    }

    /// The times of a span's call, if it has one that is to be counted.
    #[inline]
    fn ended_call(
        &self,
        slot: &SpanSlot,
        is_closed_by_a_child: impl FnOnce() -> bool,
    ) -> Option<EndedCall> {
        let (now, last_exit) =
            (|| self.recorder.clock.now(), || slot.call.last_exit(self.control.clears));
        let (kind, start, end) = match slot.call.first_enter() {
            None => (Kind::Wait, slot.wait_began()?, now()),
            Some(start) if !slot.call.is_entered_again() => (Kind::Entry, start, last_exit()?),
            // We were not told when the last handle was dropped. The last exit is the latest moment
            // at which the program is known to have had one.
            Some(start) if is_closed_by_a_child() => (Kind::Call, start, last_exit()?),
            Some(start) => (Kind::Call, start, now()),
        };
        Some(EndedCall { kind, start: start.max(self.control.cleared_at), end })
    }

    /// Adds a span's pending quantities and its uncounted error to the series that the span would
    /// be counted in now.
    fn add_pending_to_series(&mut self, slot: &SpanSlot) {
        if slot.state().has_quantities() {
            slot.pending.take_all(|given, at, amount| {
                if self.control.enabled || given == Given::WaitingForLabel {
                    let series = self.cells_of(slot).series;
                    self.add_quantity(series, at, amount);
                }
            });
        }
        if slot.take_error() {
            self.cells_of(slot).series.errors.add(1);
        }
    }
}
