//! What a thread keeps for each entry on its stack.

use super::inherit::Inheritance;
use crate::base::clock::Clock;
use crate::layer::slots::SpanSlot;
use crate::record::{Cells, VariantId};

/// An entry of a span that has not exited yet, on its thread's stack.
#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    /// The span's id.
    pub(super) id: u64,
    pub(super) slot: &'a SpanSlot,
    /// The span's name and own labels when `cells` was chosen.
    pub(super) variant: VariantId,
    /// Where the entry is counted. If it began while the profiler was disabled, this is
    /// `Cache::nowhere` until the profiler is enabled.
    pub(super) cells: Cells<'a>,
    pub(super) from: Inheritance,
    pub(super) start: u64,
    /// The thread's `self_ns` when the entry began. Whatever is added to that before the exit is
    /// the time of the entry's children.
    pub(super) self_ns_before: u64,
    /// Identifies the entry on the stacks of the NVTX ranges, the GPU timer and the metrics. It is
    /// zero if the entry is on none of them.
    pub(super) key: u64,
    /// If the entry began inside another of the same series, and a new label has since moved it out
    /// of that series: the level of that outer entry. See `DeferredHostTime` in `repair.rs`.
    pub(super) relabeled_inside: Option<u16>,
    /// It is false if the entry began while the profiler was disabled, or is left out. Such an
    /// entry adds nothing to the totals, and only passes a tree node and labels on to its children.
    pub(super) is_counted: bool,
    /// Whether `set_filter` has turned the span's callsite off since the span was made. The entry
    /// is then not counted, and its children inherit what it inherited.
    pub(super) is_left_out: bool,
    pub(super) has_children: bool,
    pub(super) has_failed: bool,
    /// Whether the thread was already unwinding when the entry began, as it may be in a destructor.
    /// That panic is then no failure of this entry.
    pub(super) began_in_a_panic: bool,
}

impl<'a> Frame<'a> {
    /// A frame that has no start and has inherited nothing.
    #[inline(always)]
    pub(super) fn uncounted(
        id: u64,
        slot: &'a SpanSlot,
        variant: VariantId,
        cells: Cells<'a>,
        self_ns_before: u64,
    ) -> Self {
        Self {
            id,
            slot,
            variant,
            cells,
            from: Inheritance::nothing(),
            start: 0,
            self_ns_before,
            key: 0,
            relabeled_inside: None,
            is_counted: false,
            is_left_out: false,
            has_children: false,
            has_failed: false,
            began_in_a_panic: false,
        }
    }

    /// Reads the clock as the entry's start, and shows snapshots that the entry is open. Call it
    /// last, so that our own work is not in the span's time.
    #[inline(always)]
    pub(super) fn start_clock(&mut self, clock: &Clock) -> u64 {
        let start = clock.now();
        self.start = start;
        self.slot.call.entered(start);
        self.cells.begin(self.id, start);
        start
    }

    /// Whether the span has closed, or has been given a new name or label, since the frame was last
    /// updated.
    #[inline]
    pub(super) fn is_outdated(&self) -> bool {
        !self.slot.is_of(self.id) || self.slot.variant() != self.variant
    }
}
