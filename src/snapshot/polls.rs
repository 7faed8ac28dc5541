//! Tells whether a series' time is best shown by its entries, or by the latency of its calls.
//!
//! Three kinds of span look alike to `tracing`, and must be told apart by the shape of their
//! totals:
//!
//! - A future's span is entered for each poll, and once more, very briefly, as the future is
//!   dropped.
//! - A *stored* span is one that a program makes once and enters again and again, as a model does
//!   for each of its layers. Its lifetime says nothing about how long its work takes.
//! - A waiting span stands for time in a queue, and is entered once or never.

use super::Series;

/// The entry in which a future is dropped seldom takes longer than this.
const DROP_ENTRY_NS: u64 = 5_000;

impl Series {
    /// Whether the series' entries are the polls of futures. If so, its host time is the time spent
    /// polling, and [`lifetime_distribution`](Self::lifetime_distribution) has the latency.
    ///
    /// `tracing` does not say which spans are futures, so this is judged from the totals, and is
    /// false until a call has ended. No figure depends on it. The report marks every series of a
    /// span with `(polls)` if this is true of any of them.
    pub fn entries_are_polls(&self) -> bool {
        let are_mostly_reentered =
            self.entries / 2 >= self.closed || self.closed_reentered > self.closed / 2;
        if self.closed == 0 || !are_mostly_reentered {
            return false;
        }
        let times = &self.host_distribution;
        // If each call ends with a brief entry for its drop, then the `closed` shortest entries are
        // those drops, and this is their median.
        let short_ns = times.nth_ns(self.closed.div_ceil(2)).unwrap_or(0);
        let has_drop_entries =
            short_ns <= DROP_ENTRY_NS || short_ns <= self.host_ns / self.entries / 4;
        // Earlier releases ended a call at its last exit, so the lifetimes in their files cannot be
        // used below. They counted the spans that closed long after that exit, which futures do
        // not.
        let is_from_an_earlier_release = self.closed_idle.is_some() || self.in_flight.is_none();
        if is_from_an_earlier_release {
            return has_drop_entries && self.closed_idle.unwrap_or(0) <= self.closed / 2;
        }
        if self.may_be_stored() {
            // A model's small operations have brief entries too. But all of their entries are
            // alike, whereas a future's drop is much shorter than its polls.
            let long_ns = times.nth_ns(times.count() / 4 * 3).unwrap_or(0);
            return self.outlives_its_entries(2)
                && short_ns <= (long_ns / 4).clamp(DROP_ENTRY_NS / 5, DROP_ENTRY_NS);
        }
        has_drop_entries || self.outlives_its_entries(10)
    }

    /// Whether its calls have lasted more than `factor` times as long as they were entered.
    fn outlives_its_entries(&self, factor: u64) -> bool {
        self.lifetime_ns.is_some_and(|ns| ns / factor > self.host_ns)
    }

    /// Whether its spans look like the ones that a model stores. Such spans are each entered many
    /// times, are alive together, and all live about as long as the model does.
    pub(crate) fn may_be_stored(&self) -> bool {
        let calls = self.closed.saturating_add(self.in_flight());
        let are_entered_often = self.entries / calls.max(1) > 3;
        let are_alive_together = self.closed_in_turn <= self.closed / 2;
        let [p10, p90] = [0.1, 0.9].map(|share| self.lifetime_distribution.quantile(share));
        let have_similar_lifetimes = p90.map(|p90| p90 / 2) <= p10;
        are_entered_often && are_alive_together && have_similar_lifetimes
    }

    /// Whether its calls are entered at most once, and spend most of their lifetime outside that
    /// entry.
    fn mostly_waits(&self) -> bool {
        if self.entries == 0 {
            return self.closed > 0 || (self.stuck() > 0 && self.open_ns == 0);
        }
        // A recursion has more lifetime than host time too. But its histogram of host times has
        // only the outermost entries, and so counts fewer than `entries`.
        let is_recursive = self.host_distribution.count() != self.entries;
        self.entries <= self.closed.saturating_add(self.in_flight())
            && !is_recursive
            && self.outlives_its_entries(2)
    }

    /// Whether the time that a call takes is its lifetime and not its host time. That is so for a
    /// future and for a waiting span.
    pub(crate) fn has_latency(&self) -> bool {
        self.mostly_waits() || self.entries_are_polls()
    }
}
