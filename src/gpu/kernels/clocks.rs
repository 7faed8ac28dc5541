//! Works out the offset between our clock and CUPTI's, on which the records have their times.

/// We take it that CUPTI's clock has been set if the two clocks have moved apart by more than this,
/// plus a thousandth of the time since they were last compared. When NTP corrects a clock
/// gradually, it changes its rate by at most half of that thousandth.
const LEAST_JUMP_NS: u64 = 1_000_000;

/// A reading of CUPTI's clock, taken between two readings of ours.
#[derive(Clone, Copy)]
pub(crate) struct ClockComparison {
    pub(crate) before_ns: u64,
    pub(crate) cupti_ns: u64,
    pub(crate) after_ns: u64,
}

/// The offset between the clocks at one comparison, and how it has changed since the one before.
#[derive(Clone, Copy)]
pub(super) struct ClockOffset {
    /// Our clock minus CUPTI's. The subtraction may have wrapped round.
    ns: u64,
    /// The time of the comparison, on CUPTI's clock.
    cupti_ns: u64,
    /// How much `ns` has grown since the comparison before.
    drift_ns: i64,
    /// The time between those two comparisons.
    interval_ns: u64,
    /// Whether CUPTI's clock was set between them. The drift and the interval are then zero.
    pub(super) has_jumped: bool,
}

impl ClockComparison {
    /// The offset at this comparison.
    ///
    /// A comparison only gives a range for the offset, and that range is wide if the thread lost
    /// its core between the readings. We choose the value in it that is nearest to the `earlier`
    /// offset, since a needless change would show as a gap between the work of two deliveries.
    pub(super) fn offset(self, earlier: Option<ClockOffset>) -> ClockOffset {
        let Self { before_ns, cupti_ns, after_ns } = self;
        let least_ns = before_ns.wrapping_sub(cupti_ns);
        let first =
            ClockOffset { ns: least_ns, cupti_ns, drift_ns: 0, interval_ns: 0, has_jumped: false };
        let Some(earlier) = earlier else { return first };
        let range_ns = after_ns.saturating_sub(before_ns).min(i64::MAX as u64) as i64;
        let above_least_ns = (earlier.ns.wrapping_sub(least_ns) as i64).clamp(0, range_ns);
        let ns = least_ns.wrapping_add_signed(above_least_ns);
        let drift_ns = ns.wrapping_sub(earlier.ns) as i64;
        let interval_ns = cupti_ns.saturating_sub(earlier.cupti_ns);
        if drift_ns.unsigned_abs() > LEAST_JUMP_NS + interval_ns / 1000 {
            return ClockOffset { ns, has_jumped: true, ..first };
        }
        ClockOffset { ns, drift_ns, interval_ns, ..first }
    }
}

impl ClockOffset {
    /// The offset at a recent time on CUPTI's clock, interpolated between the last two comparisons.
    /// That matters because records come late. By then, a drift of only 50 parts in a million has
    /// grown as large as the latency of a launch.
    pub(super) fn at(&self, cupti_ns: u64) -> u64 {
        let age_ns = self.cupti_ns.saturating_sub(cupti_ns).min(self.interval_ns);
        let drift_ns = self.drift_ns as f64 * age_ns as f64 / self.interval_ns.max(1) as f64;
        self.ns.wrapping_add_signed(-(drift_ns.round() as i64))
    }
}
