//! Keeps a thread's stack right when spans do not nest, or when something changes during an entry.
//!
//! Spans fail to nest when they exit out of order, or when a guard is forgotten or is dropped on
//! another thread. The changes are a label that is recorded late, and `enable`, `disable`, `clear`
//! and `set_filter`.

use super::{Frame, Thread};
use crate::layer::slots::{IGNORED, SpanSlot};
use crate::record::{Cells, Inherited, Place};
use crate::snapshot::Loss;

/// Forgotten guards would grow the stack for ever. At this height, all frames but the outermost
/// [`KEPT_FRAMES`] are ended, so that the spans that matter most stay right and new ones are still
/// counted.
const MAX_FRAMES: usize = 4096;
const KEPT_FRAMES: usize = 128;
/// How many claims of unmatched exits a thread remembers, so that it can give back one that was
/// wrong.
const MAX_CLAIMED: usize = 16;
/// The most host times that are deferred at once. Further ones are recorded straight away.
const MAX_DEFERRED: usize = 256;

/// The host time of an entry that has ended, which cannot be recorded yet.
///
/// Only the outermost entry of a series records a host time. Take a recursion whose calls each
/// record a label just before they return. The inner call then looks like the outermost of its new
/// series, until the outer call gets the same label. So the inner call's time waits until the outer
/// entry, at `outer_level`, has ended.
pub(super) struct DeferredHostTime<'a> {
    cells: Cells<'a>,
    start: u64,
    end: u64,
    host_ns: u64,
    outer_level: usize,
}

impl<'a> Thread<'a> {
    /// Brings the thread's state up to date if the recorder's epoch has changed. That happens, for
    /// example, after `enable`, `disable`, `clear` and `set_filter`, and after a guard was dropped
    /// on another thread.
    pub(in crate::layer) fn catch_up(&mut self) {
        let epoch = self.recorder.epoch();
        if std::mem::replace(&mut self.epoch, epoch) == epoch {
            return;
        }
        let control = self.recorder.control();
        self.shard.catch_up(control.clears);
        self.claim_unmatched_exits();
        if control.clears != self.control.clears {
            self.deferred.clear();
            self.scopes.clear(control.cleared_at);
            for frame in &mut self.frames {
                // An entry may have begun after the clear read the clock and before it changed the
                // epoch. Such an entry keeps its own start.
                frame.start = frame.start.max(control.cleared_at);
                frame.self_ns_before = self.self_ns;
            }
        }
        self.control = control;
        self.cache.follow_filter();
        self.may_enter_fast = control.enabled && !self.timer.has_stream_labels();
        self.sees_all_spans = self.layer_state.sees_all_spans();
        self.refresh_frames();
        self.follow_history_switch();
    }

    /// Begins an entry that is not counted, because `set_filter` has turned its span's callsite off
    /// since the span was made. It gets a frame even so, for its exit to find.
    #[inline(never)]
    pub(super) fn leave_out(&mut self, id: u64, slot: &'a SpanSlot) {
        slot.call.stop_counting();
        let frame = Frame::uncounted(id, slot, slot.variant(), self.cache.nowhere, self.self_ns);
        self.frames.push(Frame { is_left_out: true, ..frame });
        self.place_again(self.frames.len() - 1);
    }

    /// Gives up the entries whose guards were dropped on other threads.
    fn claim_unmatched_exits(&mut self) {
        let has_exited_elsewhere = |frame: &Frame<'_>| {
            frame.slot.extras().is_some_and(|extras| extras.claim_unmatched_exit(frame.start))
        };
        while let Some(level) = self.frames.iter().position(has_exited_elsewhere) {
            self.claimed.truncate(MAX_CLAIMED - 1);
            self.claimed.insert(0, self.frames[level].id);
            self.abandon(level);
        }
    }

    /// Applies the values that were just recorded on a span to its entries on this thread, and to
    /// the entries inside those.
    pub(in crate::layer) fn follow_record(&mut self, id: u64) {
        self.apply_metric_options(id);
        if self.frames.iter().any(|frame| frame.id == id && frame.is_outdated()) {
            self.refresh_frames();
        }
    }

    /// Prepares the stack for a new frame: updates the frames that it has, and makes room for one
    /// more.
    #[cold]
    #[inline(never)]
    pub(super) fn make_ready(&mut self) {
        self.refresh_frames();
        if self.frames.len() >= MAX_FRAMES {
            let now = self.recorder.clock.now();
            for level in (KEPT_FRAMES..self.frames.len()).rev() {
                if self.frames[level].is_counted {
                    self.shard.count(Loss::EntriesCutShort);
                }
                self.frames[level].slot.extras_or_init().owe_exit();
                self.exit_at(level, now);
            }
        }
        if self.is_full() {
            self.frames.reserve_exact(self.frames.len().max(16));
        }
    }

    /// Drops the frames whose spans have closed, and moves the others to where their present labels
    /// say that they are counted.
    #[cold]
    #[inline(never)]
    pub(super) fn refresh_frames(&mut self) {
        let mut level = 0;
        while let Some(frame) = self.frames.get(level) {
            if frame.slot.is_of(frame.id) {
                self.place_again(level);
                level += 1;
            } else {
                self.abandon(level);
            }
        }
        self.show_outermost_entries();
        self.update_history_now();
    }

    /// Works out again in which series and tree node the entry at `level` is counted, and moves it
    /// there. The frames below it must be up to date.
    fn place_again(&mut self, level: usize) {
        let old = self.frames[level];
        let state = old.slot.state();
        let mut new = Frame { variant: state.variant(), ..old };
        if old.is_left_out {
            new.from = self.inherit(new.slot, state, level);
            new.cells.place.for_children = new.from.inherited;
            self.frames[level] = new;
            return;
        }
        if old.cells.place == Place::NOWHERE {
            // The entry began while the profiler was disabled. Its children will need its place.
            if self.control.enabled {
                new.from = self.inherit(new.slot, state, level);
                new.cells = self.cache.cells(new.from.inherited, new.variant);
            }
            self.frames[level] = new;
            return;
        }
        if let Some(below) = self.frames[..level].last().filter(|_| old.from.is_from_frame_below) {
            let inherited = below.cells.place.for_children;
            let on_stream = |labels| self.cache.on_stream(inherited, labels);
            new.from.inherited = old.from.stream_labels.map_or(inherited, on_stream);
        }
        if (new.from.inherited, new.variant) == (old.from.inherited, old.variant) {
            return;
        }
        new.cells = self.cache.cells(new.from.inherited, new.variant);
        if old.has_children {
            // Its children are already counted under its node, so the node has to stay.
            let (kept, moved) = (old.cells.place, new.cells.place);
            let for_children = Inherited::new(kept.node(), moved.for_children.labels());
            new.cells = self.shard.cells(Place { series: moved.series, for_children, ..kept });
        }
        let outer = self.frames[..level].iter().position(|below| below.is_in_series_of(&old));
        new.relabeled_inside = old.relabeled_inside.or(outer.map(|outer| outer as u16));
        self.frames[level] = new;
        if old.is_counted {
            old.slot.set_inherited(new.from.inherited);
            self.timer.move_to(old.key, new.cells.place.series);
            if self.spoils_host_time(level, &old) {
                self.shard.count(Loss::RecursionsRelabeled);
            }
            old.leave();
            new.cells.begin(new.id, new.start);
        }
    }

    /// Whether a host time is wrong now that a label has moved the entry at `level` out of the
    /// series of `old`.
    ///
    /// Time is lost if an entry of the old series ended inside this entry: that one recorded no
    /// time, because this entry's time was to include it. Time is doubled if an entry of the new
    /// series ended inside this entry: that one did record its time, and this entry will add the
    /// same time again.
    fn spoils_host_time(&self, level: usize, old: &Frame<'_>) -> bool {
        let new = &self.frames[level];
        let is_outermost_of = |frame: &Frame<'_>| {
            !self.frames[..level].iter().any(|below| below.is_in_series_of(frame))
        };
        let is_lost = old.cells.series.last_inner_exit.get() > old.start && is_outermost_of(old);
        let is_doubled = new.cells.series.last_timed_exit.get() > old.start && is_outermost_of(new);
        !new.is_in_series_of(old) && (is_lost || is_doubled)
    }

    /// Tells snapshots which open entry is the outermost of each series and node. The stack is
    /// walked from the top, so that the outermost entry is written last.
    fn show_outermost_entries(&self) {
        for frame in self.frames.iter().rev().filter(|frame| frame.is_counted) {
            frame.cells.set_outermost(frame.id, frame.start);
        }
    }

    /// Handles an exit that `exit_innermost` could not: one that is out of order, follows a new
    /// label, or comes on a thread that had not entered the span.
    #[cold]
    #[inline(never)]
    pub(super) fn exit_and_repair(&mut self, id: u64) {
        let Some(slot) = self.slot(id).filter(|slot| slot.variant() != IGNORED) else {
            return;
        };
        let now = self.recorder.clock.now();
        self.refresh_frames();
        if let Some(level) = self.frames.iter().rposition(|frame| frame.id == id) {
            self.exit_at(level, now);
            self.show_outermost_entries();
            return;
        }
        // This thread has no entry of the span. Either the entry was ended early because the stack
        // was full, or this thread gave it up for an unmatched exit that was not its own, or
        // another thread has it.
        if self.control.enabled && slot.inherited().is_some() {
            slot.call.exited(0, now, &self.control);
        }
        let extras = slot.extras_or_init();
        if extras.take_owed_exit() {
            return;
        }
        if let Some(at) = self.claimed.iter().position(|&claimed| claimed == id) {
            self.claimed.remove(at);
            extras.add_unmatched_exit(None);
        } else {
            self.count(Loss::UnmatchedExits);
            extras.add_unmatched_exit(Some(now));
        }
        // This makes the thread that has the entry claim the exit at its next hook.
        self.recorder.advance_epoch();
    }

    /// Ends the entry at any level of the stack.
    fn exit_at(&mut self, level: usize, now: u64) {
        let frame = self.frames[level];
        if !frame.is_counted {
            frame.slot.pending.discard();
            self.remove(level);
            return;
        }
        // The entry's self time ended when the next counted entry above it began, if that one is
        // still open.
        let above = self.frames[level + 1..].iter().find(|above| above.is_counted);
        let (end, self_ns_by_end) =
            above.map_or((now, self.self_ns), |above| (above.start, above.self_ns_before));
        let children_ns = self_ns_by_end.wrapping_sub(frame.self_ns_before);
        let self_ns = end.min(now).saturating_sub(frame.start).saturating_sub(children_ns);
        self.finish(level, now, self_ns);
        self.remove(level);

        let (below, above) = self.frames.split_at_mut(level);
        // The entries above must not take this entry's self time for that of a child.
        for above in above.iter_mut() {
            above.self_ns_before = above.self_ns_before.wrapping_add(self_ns);
        }
        // If this was the outermost entry of its series and another is still open above it, that
        // one is the outermost now. Its host time will have to include the time before its own
        // start.
        if let Some(heir) = above.iter().find(|above| above.is_in_series_of(&frame))
            && !below.iter().any(|below| below.is_in_series_of(&frame))
        {
            frame.cells.series.head_start.add(heir.start.saturating_sub(frame.start));
        }
    }

    /// Removes a frame whose exit will never come, without counting it.
    fn abandon(&mut self, level: usize) {
        if self.frames[level].is_counted {
            self.end_nvtx_gpu_metrics(level, None);
            self.frames[level].leave();
            self.shard.count(Loss::EntriesAbandoned);
        }
        self.remove(level);
    }

    /// Takes the frame at `level` off the stack.
    fn remove(&mut self, level: usize) {
        self.frames.remove(level);
        if let Some(above) = self.frames.get_mut(level) {
            above.from.is_from_frame_below = false;
        }
        self.settle_deferred();
        self.update_history_now();
    }

    /// Records the host time of the entry at `level`, or defers it, if the entry is the outermost
    /// of its series as far as is known. The deferred times of that series from inside the entry
    /// are dropped, since its own time includes them. No time is recorded if the clock ran
    /// backwards during the entry.
    #[cold]
    pub(super) fn record_repaired_host_time(&mut self, level: usize, is_outermost: bool, now: u64) {
        let Frame { cells, start, relabeled_inside, .. } = self.frames[level];
        let head_start = if is_outermost { cells.series.head_start.take() } else { 0 };
        let Some(ns) = now.checked_sub(start) else {
            self.shard.count(Loss::ClockBackwards);
            return;
        };
        if !is_outermost {
            cells.series.record_host(false, ns, now);
            return;
        }
        let host_ns = ns.wrapping_add(head_start);
        self.deferred
            .retain(|inner| inner.start < start || inner.cells.place.series != cells.place.series);
        match relabeled_inside {
            Some(outer) if self.deferred.len() < MAX_DEFERRED => {
                let outer_level = outer.into();
                self.deferred.push(DeferredHostTime {
                    cells,
                    start,
                    end: now,
                    host_ns,
                    outer_level,
                });
            }
            _ => cells.series.record_host(true, host_ns, now),
        }
    }

    /// Records the deferred times whose outer entry has left the stack.
    #[cold]
    pub(super) fn settle_deferred(&mut self) {
        let height = self.frames.len();
        for settled in self.deferred.extract_if(.., |inner| inner.outer_level >= height) {
            settled.cells.series.record_host(true, settled.host_ns, settled.end);
        }
    }
}

impl Frame<'_> {
    fn is_in_series_of(&self, other: &Self) -> bool {
        self.is_counted && self.cells.place.series == other.cells.place.series
    }

    /// Marks a counted entry as no longer open in its series and node, without adding it to their
    /// totals.
    fn leave(&self) {
        if self.cells.end() {
            self.cells.series.head_start.set(0);
        }
    }
}

/// The thread's totals stay in the shard, for another thread to add to.
impl Drop for Thread<'_> {
    fn drop(&mut self) {
        self.catch_up();
        for level in (0..self.frames.len()).rev() {
            self.abandon(level);
        }
        while self.has_guards() {
            self.abandon_last_guard();
        }
        self.recorder.return_shard(self.shard_number);
    }
}
