//! Limits the work of explaining slow calls to a small share of a core.
//!
//! Work is counted in records read from the flight recorder, and not in processor time, and the
//! allowance refills by the profiler's clock. So the same calls are explained on a busy machine as
//! on an idle one. A slow call is kept whether or not there was allowance left to explain it.

/// A token bucket of the records that may be read.
///
/// The two allowances together refill by 450,000 records a second. A call that they cannot pay for
/// is still kept, and says how much of its time is not explained.
pub(super) struct Allowance {
    records_per_second: f64,
    /// The most records that can be saved up, and also the most that can be owed.
    capacity: f64,
    /// It can go below zero, because records are paid for after they have been read.
    records_left: f64,
    refilled_at_ns: u64,
}

impl Allowance {
    /// The allowance for explaining stalls, which is about a hundredth of a core.
    pub(super) fn for_stalls() -> Self {
        Self::new(4e5, 4e6)
    }

    /// The allowance for the other kept calls, such as the longest of each series. It is separate
    /// so that those calls never use up the allowance for stalls.
    pub(super) fn for_other_calls() -> Self {
        Self::new(5e4, 1e6)
    }

    fn new(records_per_second: f64, capacity: f64) -> Self {
        Self { records_per_second, capacity, records_left: capacity, refilled_at_ns: 0 }
    }

    pub(super) fn refill(&mut self, now_ns: u64) {
        let seconds = now_ns.saturating_sub(self.refilled_at_ns) as f64 / 1e9;
        self.records_left =
            (self.records_left + seconds * self.records_per_second).min(self.capacity);
        self.refilled_at_ns = now_ns;
    }

    pub(super) fn has_any_left(&self) -> bool {
        self.records_left > 0.0
    }

    pub(super) fn spend(&mut self, records: usize) {
        self.records_left = (self.records_left - records as f64).max(-self.capacity);
    }
}
