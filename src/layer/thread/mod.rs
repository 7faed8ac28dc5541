//! One thread's stack of entered spans, and the counting of its entries.
//!
//! This file is the fast way, which serves every span that nests properly. `repair.rs` is the
//! general way, for exits out of order, lost guards and labels that come late. Both end an entry in
//! [`Thread::finish`].

mod errors;
mod flight;
mod inherit;
#[cfg(feature = "kernels")]
mod launches;
mod memory;
mod repair;
mod scopes;
mod sources;

use tracing_core::Metadata;

pub(super) use self::flight::Busy;
use self::inherit::Inheritance;
use super::Tracker;
use super::cache::{Cache, ShortChange};
use super::pending::Given;
use super::slots::{IGNORED, Lifetime, Parent, Sharing, Slot};
use crate::base::value::Value;
use crate::gpu;
use crate::nvtx;
use crate::record::timeline::{SHORTEST_SLOW_NS, Writer};
use crate::record::{Cells, Control, Epoch, Part, Recorder, SeriesCells, Shard, VariantId};
use crate::snapshot::{Loss, is_instant};

/// An entry that has not exited.
#[derive(Clone, Copy)]
struct Frame<'a> {
    id: u64,
    slot: &'a Slot,
    variant: VariantId,
    /// Where it is counted. A frame that began while the profiler was disabled is `nowhere` until
    /// the profiler is enabled.
    cells: Cells<'a>,
    from: Inheritance,
    start: u64,
    /// The thread's `self_ns` at the start. What is added to that by the exit is its children's.
    self_ns_before: u64,
    /// What its range, its GPU events and its metrics are filed under, or zero if it has none.
    key: u64,
    /// If labels took it out of a series that it was nested in, the level of that outer entry.
    relabeled_inside: Option<u16>,
    /// It is false if the entry began while disabled. It then only gives its children their place.
    is_counted: bool,
    /// Whether `set_filter` has left its span out since that was made. It is then not counted, and
    /// its children inherit what it did.
    is_left_out: bool,
    has_children: bool,
    has_failed: bool,
}

impl<'a> Frame<'a> {
    /// A frame that has no start and has inherited nothing.
    #[inline(always)]
    fn uncounted(
        id: u64,
        slot: &'a Slot,
        variant: VariantId,
        cells: Cells<'a>,
        self_ns_before: u64,
    ) -> Self {
        Self {
            id,
            slot,
            variant,
            cells,
            from: Inheritance::NOTHING,
            start: 0,
            self_ns_before,
            key: 0,
            relabeled_inside: None,
            is_counted: false,
            is_left_out: false,
            has_children: false,
            has_failed: false,
        }
    }

    /// Whether its span has closed, or has new labels.
    #[inline]
    fn is_outdated(&self) -> bool {
        !self.slot.is_of(self.id) || self.slot.variant() != self.variant
    }
}

/// One thread's state for one profiler. What every call uses comes first, in a few cache lines.
#[repr(C)]
pub(crate) struct Thread<'a> {
    /// The recorder's epoch when `control` was copied.
    epoch: Epoch,
    /// The slot that was used last. A call's four hooks come in a row, and look it up once.
    slot: &'a Slot,
    frames: Vec<Frame<'a>>,
    /// The self time of every entry so far.
    self_ns: u64,
    tracker: &'a Tracker,
    recorder: &'a Recorder,
    shard: &'a Shard,
    /// Whether an empty stack means that the thread is in no span, not even one that a filter keeps from us.
    sees_all: bool,
    has_tool: bool,
    /// How many times the filter had been replaced at the last epoch.
    filter_changes: u64,
    control: Control,
    deferred: Vec<repair::Deferred<'a>>,
    timer: gpu::Timer<'a>,
    /// It is `None` while the flight recorder is off.
    writer: Option<Writer<'a>>,

    shard_number: u32,
    /// The spans whose stray exits it has claimed, latest first.
    claimed: Vec<u64>,
    last_key: u64,
    /// The keys of the metric guards that are open.
    guards: Vec<u64>,
    scopes: scopes::Scopes,
    ranges: nvtx::Ranges,
    last_accounts: Option<memory::LastAccounts>,
    cache: Cache<'a>,
}

impl<'a> Thread<'a> {
    pub(super) fn new(tracker: &'a Tracker) -> Self {
        let recorder = &*tracker.recorder;
        let (shard_number, shard) = recorder.take_shard();
        Self {
            epoch: Epoch::default(),
            slot: &tracker.slots.vacant,
            frames: Vec::new(),
            self_ns: 0,
            tracker,
            recorder,
            shard,
            sees_all: false,
            has_tool: tracker.nvtx.is_some(),
            filter_changes: 0,
            control: recorder.control(),
            deferred: Vec::new(),
            timer: gpu::Timer::new(&tracker.gpu, recorder, shard),
            writer: recorder.timeline().map(|timeline| timeline.writer(shard)),
            shard_number,
            claimed: Vec::new(),
            last_key: 0,
            guards: Vec::new(),
            scopes: scopes::Scopes::default(),
            ranges: nvtx::Ranges::default(),
            last_accounts: None,
            cache: Cache::new(tracker, shard),
        }
    }

    #[inline]
    pub(super) fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.control.enabled
    }

    pub(crate) fn shard(&self) -> &'a Shard {
        self.shard
    }

    /// Counts a loss, unless the profiler is disabled.
    pub(super) fn count(&self, loss: Loss) {
        if self.control.enabled {
            self.shard.count(loss);
        }
    }

    /// The innermost entered span, or zero for none. It gives `None` if we cannot tell.
    #[inline]
    pub(super) fn current_span(&self) -> Option<u64> {
        self.frames.last().map(|top| top.id).or(self.sees_all.then_some(0))
    }

    /// The slot of a live span.
    #[inline(always)]
    fn slot(&mut self, id: u64) -> Option<&'a Slot> {
        if !self.slot.is_of(id) {
            self.slot = self.tracker.slots.get(id)?;
        }
        Some(self.slot)
    }

    /// The number of a callsite's plan, if it has fields that we read.
    pub(super) fn plan_to_read(&mut self, metadata: &'static Metadata<'static>) -> Option<u32> {
        self.cache.callsite(metadata).plan_to_read
    }

    /// Gives a new span its slot, and returns its plan's number if it has fields that we read.
    #[inline(always)]
    pub(super) fn open(
        &mut self,
        id: u64,
        metadata: &'static Metadata<'static>,
        parent: Parent,
    ) -> Option<u32> {
        let callsite = self.cache.callsite(metadata);
        if !self.slot.has_position_of(id) {
            self.slot = self.tracker.slots.table.at(id);
        }
        self.slot.open(id, callsite.variant, parent);
        callsite.plan_to_read
    }

    /// Sets a new span's label or name, if the value is one that the thread has met lately.
    #[inline(always)]
    pub(super) fn set_known(&mut self, id: u64, sharing: Sharing, change: ShortChange) -> bool {
        let Some(slot) = self.slot(id) else { return true };
        let mut is_known = true;
        slot.change_variant(sharing, |old| {
            let new = self.cache.recent_variant(old, change);
            is_known = new.is_some();
            new.unwrap_or(old)
        });
        is_known
    }

    /// Sets a span's label or name. `text` is `value`, formatted.
    pub(super) fn set(&mut self, id: u64, part: Part, value: Value<'_>, text: &str) {
        if let Some(slot) = self.slot(id) {
            slot.change_variant(Sharing::Shared, |old| self.cache.variant(old, part, value, text));
        }
    }

    #[inline]
    pub(super) fn give_quantity(&mut self, id: u64, sharing: Sharing, quantity: u8, amount: f64) {
        if let Some(slot) = self.slot(id) {
            let given = if sharing == Sharing::Alone { Given::AtCreation } else { Given::ByRecord };
            slot.pending.add(given, quantity, amount);
            slot.note_quantities(sharing);
        }
    }

    /// Begins an entry. It returns false if the span is unknown.
    #[inline(always)]
    pub(super) fn enter(&mut self, id: u64) -> bool {
        let Some(slot) = self.slot(id) else { return false };
        let state = slot.state();
        if state.variant() == IGNORED {
            return true;
        }
        if self.frames.len() == self.frames.capacity()
            || self.frames.last().is_some_and(Frame::is_outdated)
        {
            self.make_ready();
        }
        let (variant, self_ns) = (state.variant(), self.self_ns);
        if !self.control.enabled {
            slot.miss_entry();
            self.frames.push(Frame::uncounted(id, slot, variant, self.cache.nowhere, self_ns));
            return true;
        }
        if self.filter_changes != 0 && self.leave_out(id, slot) {
            return true;
        }
        let level = self.frames.len();
        let from = self.inherit(slot, state, level);
        let cells = self.cache.cells(from.inherited, variant);
        slot.set_inherited(from.inherited);
        self.frames.push(Frame {
            from,
            is_counted: true,
            ..Frame::uncounted(id, slot, variant, cells, self_ns)
        });
        if self.has_tool || state.has_extras() || self.timer.may_time(from.route) {
            self.begin_in_sources(level);
        } else {
            self.start_clock(level);
        }
        true
    }

    /// Gives the entry at `level` its start. It comes last, so that our work is not in the span's time.
    #[inline(always)]
    fn start_clock(&mut self, level: usize) -> u64 {
        let frame = &mut self.frames[level];
        let Frame { id, slot, cells, .. } = *frame;
        let start = self.recorder.clock.now();
        frame.start = start;
        slot.entered(start);
        cells.begin(id, start);
        start
    }

    #[inline(always)]
    pub(super) fn exit(&mut self, id: u64) {
        let Some(level) = self.frames.len().checked_sub(1) else { return self.exit_in_general(id) };
        let top = &self.frames[level];
        if top.id != id || top.is_counted && top.slot.variant() != top.variant {
            return self.exit_in_general(id);
        }
        self.slot = top.slot;
        if top.is_counted {
            let now = self.recorder.clock.now();
            let children_ns = self.self_ns.wrapping_sub(top.self_ns_before);
            self.finish(level, now, now.saturating_sub(top.start).saturating_sub(children_ns));
        } else if top.slot.state().has_quantities() {
            top.slot.pending.discard();
        }
        self.frames.truncate(level);
        if !self.deferred.is_empty() {
            self.settle_deferred();
        }
    }

    /// Adds the entry at `level` to the totals. Every counted entry ends here, in whatever order it
    /// exits. The caller then takes its frame off the stack.
    #[inline(always)]
    fn finish(&mut self, level: usize, now: u64, self_ns: u64) {
        let start = self.frames[level].start;
        let host_ns = now.saturating_sub(start);
        if self.has_timeline() {
            self.write_entry(level, now, host_ns, self_ns);
        }
        let frame = &self.frames[level];
        let (slot, cells) = (frame.slot, frame.cells);
        let is_outermost = cells.end();
        cells.add_entry(self.shard, host_ns, self_ns);
        self.self_ns = self.self_ns.wrapping_add(self_ns);
        slot.set_inherited(frame.from.inherited);
        slot.exited(now, host_ns, self.control.clears);

        // A series that is entered inside itself has one host time, that of its outermost entry.
        let has_more = frame.key != 0 || frame.has_failed || !slot.state().is_bare();
        if now < start
            || frame.relabeled_inside.is_some()
            || !self.deferred.is_empty()
            || cells.series.head_start.get() != 0
        {
            self.record_in_general(level, is_outermost, now.checked_sub(start));
        } else if is_outermost {
            cells.series.times.record_host(host_ns);
        }
        if has_more {
            self.hand_in(level, now);
        }
        if host_ns >= SHORTEST_SLOW_NS && is_outermost && self.has_timeline() {
            self.consider_entry(level, now, host_ns);
        }
    }

    /// Ends an entry in the sources, and moves its span's error, quantities and memory to its series.
    #[inline(never)]
    fn hand_in(&mut self, level: usize, now: u64) {
        let Frame { slot, cells: Cells { series, .. }, key, has_failed, .. } = self.frames[level];
        if key != 0 {
            self.end_in_sources(level, Some(now));
        }
        if !has_failed && slot.state().is_bare() {
            return;
        }
        let lacks_a_label = self.recorder.variants.lacks_a_label(slot.variant());
        if !lacks_a_label && slot.take_error() || has_failed {
            series.errors.add(1);
        }
        slot.pending
            .take_at_exit(lacks_a_label, |at, amount| self.add_quantity(series, at, amount));
        self.add_memory(slot, |_| series);
    }

    #[inline]
    fn add_quantity(&self, series: &SeriesCells, quantity: u8, amount: f64) {
        series.quantities(self.recorder.schema.quantities.len())[usize::from(quantity)].add(amount);
    }

    #[inline(always)]
    pub(super) fn close(&mut self, id: u64) {
        let used_last = self.slot;
        let Some(slot) = self.slot(id) else { return };
        if let Some((lifetime, inherited)) =
            slot.lifetime(self.control.clears).zip(slot.inherited())
        {
            let Cells { series, place, .. } = self.cache.cells(inherited, slot.variant());
            let Lifetime { first_enter, last_exit, last_entry_ns } = lifetime;
            let is_plain_call = last_exit.wrapping_sub(first_enter) == last_entry_ns;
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
#[inline(never)]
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
