//! Chooses how a report shows a series: by its entries, or by the latency of its calls.
//!
//! `tracing` does not say which spans are futures, so this goes by the shape of a series' totals.

use super::Series;

/// A future enters its span once more as it is dropped, which seldom takes longer than this.
const INSTANT_NS: u64 = 5_000;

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
        // If each call ends in an instant, this is the median of those instants.
        let short_ns = times.nth_ns(self.closed.div_ceil(2)).unwrap_or(0);
        let has_instants = short_ns <= INSTANT_NS || short_ns <= self.host_ns / self.entries / 4;
        // Earlier releases ended a call at its last exit, and counted the closes that came later.
        if self.closed_idle.is_some() || self.in_flight.is_none() {
            return has_instants && self.closed_idle.unwrap_or(0) <= self.closed / 2;
        }
        if self.may_be_stored() {
            // The small operations of a model are short too, but all of their entries are alike.
            let long_ns = times.nth_ns(times.count() / 4 * 3).unwrap_or(0);
            return self.outlives_its_entries(2)
                && short_ns <= (long_ns / 4).clamp(INSTANT_NS / 5, INSTANT_NS);
        }
        has_instants || self.outlives_its_entries(10)
    }

    /// Whether its calls have lasted more than `factor` times as long as they were entered.
    fn outlives_its_entries(&self, factor: u64) -> bool {
        self.lifetime_ns.is_some_and(|ns| ns / factor > self.host_ns)
    }

    /// The spans that a model stores are entered many times, are alive together, and all live about
    /// as long as the model does.
    pub(crate) fn may_be_stored(&self) -> bool {
        let [short, long] = [0.1, 0.9].map(|share| self.lifetime_distribution.quantile(share));
        self.entries / self.closed.saturating_add(self.in_flight()).max(1) > 3
            && self.closed_in_turn <= self.closed / 2
            && long.map(|long| long / 2) <= short
    }

    /// Whether its calls live on though they are hardly ever entered.
    fn mostly_waits(&self) -> bool {
        if self.entries == 0 {
            return self.closed > 0 || self.stuck() > 0 && self.open_ns == 0;
        }
        self.entries <= self.closed.saturating_add(self.in_flight())
            // A recursion has more lifetime than host time too, but fewer host times than entries.
            && self.host_distribution.count() == self.entries
            && self.outlives_its_entries(2)
    }

    /// Whether its lifetimes tell how long a call takes, and its host times do not.
    pub(crate) fn has_latency(&self) -> bool {
        self.mostly_waits() || self.entries_are_polls()
    }
}
