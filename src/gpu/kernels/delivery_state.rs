//! What we remember from one delivery of CUPTI's records to the next.

use std::ops::Range;

use super::awaited::Awaited;
use super::clocks::{ClockComparison, ClockOffset};
use crate::record::kernels::Began;
use crate::record::kernels::idle::{Event, EventKind};

/// If CUPTI was off for no longer than this, the pause cannot have stretched any work by much.
const LEAST_PAUSE_NS: u64 = 1_000_000;

#[derive(Default)]
pub(super) struct DeliveryState {
    pub(super) awaited: Awaited,
    /// When the latest delivery came.
    pub(super) delivered_ns: u64,
    /// The offset between CUPTI's clock and ours at the latest comparison.
    offset: Option<ClockOffset>,
    /// While CUPTI is off, the time at which it was turned off.
    off_since_ns: Option<u64>,
    /// The latest period in which CUPTI was off, and after which it was turned on again.
    pause: Range<u64>,
}

impl DeliveryState {
    /// Updates the offset between the clocks from a new comparison, and returns it. If there is no
    /// comparison it returns `None`, and keeps the old offset for the next time.
    pub(super) fn update_offset(&mut self, clocks: Option<ClockComparison>) -> Option<ClockOffset> {
        self.offset = Some(clocks?.offset(self.offset));
        self.offset
    }

    pub(super) fn begin_pause(&mut self, now_ns: u64) {
        self.off_since_ns.get_or_insert(now_ns);
    }

    pub(super) fn end_pause(&mut self, now_ns: u64) {
        if let Some(off_ns) = self.off_since_ns.take() {
            self.pause = off_ns..now_ns;
        }
    }

    /// Whether a piece of work seems to have run until the end of the latest pause, in which case
    /// its length cannot be trusted. The authors of Kineto, PyTorch's profiler, found that work
    /// which is running when CUPTI is turned off can get as its end the time when CUPTI is next
    /// turned on.
    pub(super) fn outlasts_the_pause(&self, began: Began, ns: u64) -> bool {
        let Range { start: off_ns, end: on_ns } = self.pause;
        let Some(start_ns) = began.known_ns() else { return false };
        on_ns.saturating_sub(off_ns) > LEAST_PAUSE_NS
            && start_ns < on_ns
            && start_ns.saturating_add(ns) >= on_ns
    }

    /// Stops waiting for any launch, because CUPTI has dropped this many records and does not say
    /// which. It returns an event that gives the period in which their work may have been launched.
    ///
    /// If enough launches were awaited to explain all the dropped records, that is the period of
    /// those launches. Otherwise it also covers all the time since the last delivery.
    pub(super) fn give_up_on_dropped(&mut self, dropped: u64, now_ns: u64) -> Event {
        let (from_ns, until_ns) = match self.awaited.give_up() {
            Some((launches, first_ns, last_ns)) if launches >= dropped => (first_ns, last_ns),
            Some((_, first_ns, _)) => (first_ns.min(self.delivered_ns), now_ns),
            None => (self.delivered_ns, now_ns),
        };
        Event { ns: from_ns, kind: EventKind::Lost { until_ns } }
    }
}
