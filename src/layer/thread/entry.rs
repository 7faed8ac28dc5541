//! Begins and ends the entries that are counted. Both `fast.rs` and `general.rs` lead here.

use super::{Frame, Inheritance, Thread};
use crate::layer::slots::{SlotState, SpanSlot};
use crate::record::{Cells, SeriesCells};

impl<'a> Thread<'a> {
    /// Begins an entry that is counted in `cells`. It returns `None` if the stack has no room.
    #[inline(always)]
    pub(super) fn begin(
        &mut self,
        id: u64,
        slot: &'a SpanSlot,
        state: SlotState,
        from: Inheritance,
        cells: Cells<'a>,
        began_in_a_panic: bool,
    ) -> Option<()> {
        if self.is_full() {
            return None;
        }
        if slot.parent_id() != self.innermost_span() {
            slot.note_entry_apart();
        }
        let frame = Frame::uncounted(id, slot, state.variant(), cells, self.self_ns);
        self.frames.push(Frame { from, is_counted: true, began_in_a_panic, ..frame });
        let top = self.frames.last_mut()?;
        slot.set_inherited(from.inherited);
        if self.has_nvtx_tool || state.has_extras() || self.timer.may_time(from.stream_choice) {
            self.begin_nvtx_gpu_metrics();
        } else {
            let start = top.start_clock(&self.recorder.clock);
            self.update_history(|_| start);
        }
        Some(())
    }

    /// Adds the entry at `level` to the totals. Every counted entry ends here, in whatever order it
    /// exits. The caller then takes its frame off the stack.
    #[inline(always)]
    pub(super) fn finish(&mut self, level: usize, now: u64, self_ns: u64) {
        let host_ns = now.saturating_sub(self.frames[level].start);
        if self.has_timeline() {
            self.write_entry(level, now, host_ns, self_ns);
        }
        let frame = &self.frames[level];
        let (slot, cells) = (frame.slot, frame.cells);
        self.self_ns = self.self_ns.wrapping_add(self_ns);
        slot.set_inherited(frame.from.inherited);
        slot.call.exited(frame.start, now, &self.control);
        // In a recursion, only the outermost entry of a series records a host time.
        let is_outermost = cells.end();
        cells.add_entry(host_ns, self_ns);

        if frame.key != 0
            || frame.has_failed
            || slot.state().has_work_at_exit()
            || self.needs_repair(frame, now)
        {
            self.finish_the_rest(level, now, is_outermost);
            return;
        }
        cells.series.record_host(is_outermost, host_ns, now);
        if is_outermost && self.has_timeline() {
            self.consider_entry(level, now, host_ns);
        }
    }

    /// Whether recording the entry's host time takes more than subtracting its start from `now`.
    /// That is so after exits out of order, after a late label in a recursion, or if the clock ran
    /// backwards.
    #[inline(always)]
    fn needs_repair(&self, frame: &Frame<'_>, now: u64) -> bool {
        frame.cells.series.head_start.get() != 0
            || now < frame.start
            || frame.relabeled_inside.is_some()
            || !self.deferred.is_empty()
    }

    /// The rest of `finish`, for an entry that has more to do than most. It records the host time,
    /// ends the entry's NVTX range, GPU timing and metrics, and adds the span's error, quantities
    /// and memory to the series.
    #[cold]
    #[inline(never)]
    fn finish_the_rest(&mut self, level: usize, now: u64, is_outermost: bool) {
        let frame = &self.frames[level];
        let Frame { slot, cells: Cells { series, .. }, start, key, has_failed, .. } = *frame;
        if self.needs_repair(frame, now) {
            self.record_repaired_host_time(level, is_outermost, now);
        } else {
            series.record_host(is_outermost, now - start, now);
        }
        if key != 0 {
            self.end_nvtx_gpu_metrics(level, Some(now));
        }
        if is_outermost && self.has_timeline() {
            self.consider_entry(level, now, now.saturating_sub(start));
        }
        if let Some(extras) = slot.extras() {
            extras.links.note_exit();
        }
        if !has_failed && !slot.state().has_work_at_exit() {
            return;
        }
        let lacks_a_label = self.recorder.variants.lacks_a_label(slot.variant());
        // An error from outside any entry waits for a missing label, as a quantity does.
        if (!lacks_a_label && slot.take_error()) || has_failed {
            series.errors.add(1);
        }
        slot.pending
            .take_at_exit(lacks_a_label, |at, amount| self.add_quantity(series, at, amount));
        self.add_memory(slot, |_| series);
    }

    #[inline]
    pub(super) fn add_quantity(&self, series: &SeriesCells, quantity: u8, amount: f64) {
        series.quantities(self.recorder.schema.quantities.len())[usize::from(quantity)].add(amount);
    }
}
