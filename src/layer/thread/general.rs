//! The general way, which serves every span. `repair.rs` has its parts that mend the stack.

use tracing_core::Metadata;

use super::{Frame, Thread};
use crate::base::value::Value;
use crate::layer::pending::Given;
use crate::layer::slots::{IGNORED, Lifetime, Parent, Sharing, Slot};
use crate::record::{Cells, Part, SeriesCells};
use crate::snapshot::is_instant;

impl Thread<'_> {
    /// Gives a new span its slot, and returns its plan's number if it has fields that we read.
    pub(in crate::layer) fn open(
        &mut self,
        id: u64,
        metadata: &'static Metadata<'static>,
        parent: Parent,
    ) -> Option<u32> {
        let callsite = self.cache.callsite(metadata);
        self.slot = self.tracker.slots.table.at(id);
        // The last span's close was missed if `reload` took the layer out for a while.
        if !self.slot.state().is_empty() {
            self.slot.empty();
        }
        self.slot.open(id, callsite.variant, parent);
        callsite.plan_to_read
    }

    /// Sets a span's label or name. `text` is `value`, formatted.
    pub(in crate::layer) fn set(&mut self, id: u64, part: Part, value: Value<'_>, text: &str) {
        if let Some(slot) = self.slot(id) {
            slot.change_variant(|old| self.cache.variant(old, part, value, text));
        }
    }

    #[inline]
    pub(in crate::layer) fn give_quantity(
        &mut self,
        id: u64,
        sharing: Sharing,
        quantity: u8,
        amount: f64,
    ) {
        if let Some(slot) = self.slot(id) {
            let given = if sharing == Sharing::Alone { Given::AtCreation } else { Given::ByRecord };
            slot.pending.add(given, quantity, amount);
            slot.note_quantities(sharing);
        }
    }

    /// Begins an entry. It returns false if the span is unknown.
    pub(in crate::layer) fn enter(&mut self, id: u64) -> bool {
        let Some(slot) = self.slot(id) else { return false };
        let state = slot.state();
        if state.variant() == IGNORED {
            return true;
        }
        if self.is_full() || self.frames.last().is_some_and(Frame::is_outdated) {
            self.make_ready();
        }
        if !self.control.enabled {
            self.begin_uncounted(id, slot, state.variant());
        } else if self.filter_changes == 0 || !self.leave_out(id, slot) {
            let from = self.inherit(slot, state, self.frames.len());
            let cells = self.cache.cells(from.inherited, state.variant());
            self.begin(id, slot, state, from, cells);
        }
        true
    }

    /// Ends an entry. The fast way comes first, since the hook may only have had to catch up.
    pub(in crate::layer) fn exit(&mut self, id: u64) {
        self.exit_fast(id).unwrap_or_else(|| self.exit_and_repair(id));
    }

    /// Records a span's lifetime, and frees its slot.
    pub(in crate::layer) fn close(&mut self, id: u64) {
        let used_last = self.slot;
        let Some(slot) = self.slot(id) else { return };
        if let Some((lifetime, inherited)) =
            slot.lifetime(self.control.clears).zip(slot.inherited())
        {
            let Cells { series, place, .. } = self.cache.cells(inherited, slot.variant());
            let Lifetime { first_enter, last_exit, .. } = lifetime;
            let is_plain_call = lifetime.of_one_entry().is_some();
            if !(is_plain_call && std::ptr::eq(used_last, slot)) {
                let is_future = note_close(id, used_last, series, &lifetime);
                if is_future && !is_plain_call && self.has_timeline() {
                    self.consider_call(id, slot, place.series, &lifetime);
                }
            }
            let start = first_enter.max(self.control.cleared_at);
            series.times.record_lifetime(last_exit.saturating_sub(start));
        }
        if !slot.state().is_empty() {
            self.take_the_rest(id, slot);
        }
        slot.close(id);
        if self.frames.last().is_some_and(|top| top.id == id) {
            // Its guard was forgotten.
            self.refresh();
        }
    }

    /// Moves what a closing span still has to the series that it would be counted in now.
    #[inline(never)]
    fn take_the_rest(&mut self, id: u64, slot: &Slot) {
        if slot.state().is_bare() {
            return slot.empty();
        }
        slot.pending.take_all(|given, at, amount| {
            if self.control.enabled || given == Given::Waiting {
                let series = self.cells_of(slot).series;
                self.add_quantity(series, at, amount);
            }
        });
        self.add_memory(slot, |thread| thread.cells_of(slot).series);
        if slot.take_error() {
            self.cells_of(slot).series.errors.add(1);
        }
        // A wait such as the time in a queue has no code to run, and so is never entered.
        if let Some(began) = slot.extras().and_then(|extras| extras.feeds.wait_began())
            && slot.is_never_entered()
        {
            let (now, cells) = (self.recorder.clock.now(), self.cells_of(slot));
            let ns = now.saturating_sub(began.max(self.control.cleared_at));
            if self.has_timeline() {
                self.end_wait(id, slot, cells.place.series, now, ns);
            }
            cells.series.times.record_lifetime(ns);
        }
        slot.empty();
    }
}

/// Counts a close that looks like a stored span's and not like a future's, which is how the report
/// tells the two apart. A future closes right after its last exit, or after the child that kept it
/// open, and that last entry is the short one in which it is dropped. It returns whether the close
/// looks like a future's.
fn note_close(id: u64, used_last: &Slot, series: &SeriesCells, lifetime: &Lifetime) -> bool {
    /// With only this many, a thread may have missed the long polls of a task that it closes. The
    /// task's lifetime then stands for their total.
    const FEW_ENTRIES: u64 = 4;
    let is_prompt = used_last.is_of(id) || used_last.parent_id() == id && used_last.is_closed();
    let (last_ns, entries) = (lifetime.last_entry_ns, series.entries.get());
    let lifetime_ns = lifetime.last_exit.saturating_sub(lifetime.first_enter);
    let total_ns = series.times.host_ns().max(if entries <= FEW_ENTRIES { lifetime_ns } else { 0 });
    let may_be_future = lifetime_ns == last_ns || is_instant(last_ns, total_ns, entries);
    series.closed_idle.add(u64::from(!(is_prompt && may_be_future)));
    is_prompt && may_be_future
}
