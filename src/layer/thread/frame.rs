//! What a thread keeps for each entry on its stack.

use super::inherit::Inheritance;
use crate::base::clock::Clock;
use crate::layer::slots::Slot;
use crate::record::{Cells, VariantId};

/// An entry that has not exited.
#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    pub(super) id: u64,
    pub(super) slot: &'a Slot,
    pub(super) variant: VariantId,
    /// Where it is counted. A frame that began while the profiler was disabled is `nowhere` until
    /// the profiler is enabled.
    pub(super) cells: Cells<'a>,
    pub(super) from: Inheritance,
    pub(super) start: u64,
    /// The thread's `self_ns` at the start. What is added to that by the exit is its children's.
    pub(super) self_ns_before: u64,
    /// What its range, its GPU events and its metrics are filed under, or zero if it has none.
    pub(super) key: u64,
    /// If labels took it out of a series that it was nested in, the level of that outer entry.
    pub(super) relabeled_inside: Option<u16>,
    /// It is false if the entry began while disabled. It then only gives its children their place.
    pub(super) is_counted: bool,
    /// Whether `set_filter` has left its span out since that was made. It is then not counted, and
    /// its children inherit what it did.
    pub(super) is_left_out: bool,
    pub(super) has_children: bool,
    pub(super) has_failed: bool,
    /// Whether the thread was unwinding already when it began, as it is in a destructor.
    pub(super) began_in_a_panic: bool,
}

impl<'a> Frame<'a> {
    /// A frame that has no start and has inherited nothing.
    #[inline(always)]
    pub(super) fn uncounted(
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

    /// Gives the entry its start. It comes last, so that our work is not in the span's time.
    #[inline(always)]
    pub(super) fn start_clock(&mut self, clock: &Clock) -> u64 {
        let start = clock.now();
        self.start = start;
        self.slot.call.entered(start);
        self.cells.begin(self.id, start);
        start
    }

    /// Whether its span has closed, or has new labels.
    #[inline]
    pub(super) fn is_outdated(&self) -> bool {
        !self.slot.is_of(self.id) || self.slot.variant() != self.variant
    }
}
