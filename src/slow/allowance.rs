//! Holds the work of explaining calls to a small share of a core.
//!
//! It is counted in records that are read, and earned by the profiler's clock. So the same calls are
//! explained on a busy machine as on an idle one. A call is kept whether or not it is explained.

pub(super) struct Allowance {
    records_a_second: f64,
    most: f64,
    left: f64,
    earned_at_ns: u64,
}

impl Allowance {
    /// It is about a hundredth of a core.
    pub(super) fn for_stalls() -> Self {
        Self::new(4e5, 4e6)
    }

    /// The longest calls have an allowance of their own, so they never use up that of the stalls.
    pub(super) fn for_the_longest() -> Self {
        Self::new(5e4, 1e6)
    }

    fn new(records_a_second: f64, most: f64) -> Self {
        Self { records_a_second, most, left: most, earned_at_ns: 0 }
    }

    pub(super) fn earn(&mut self, now_ns: u64) {
        let seconds = now_ns.saturating_sub(self.earned_at_ns) as f64 / 1e9;
        self.left = (self.left + seconds * self.records_a_second).min(self.most);
        self.earned_at_ns = now_ns;
    }

    pub(super) fn is_left(&self) -> bool {
        self.left > 0.0
    }

    pub(super) fn spend(&mut self, records: usize) {
        self.left = (self.left - records as f64).max(-self.most);
    }
}
