//! Relates the clock of a source's records to ours.

/// The source's clock has been set if the two have moved apart by more than this, and a thousandth of
/// the time since they were last compared. NTP slews a clock by half as much.
const LEAST_STEP_NS: u64 = 1_000_000;

/// A reading of the source's clock, between two readings of ours.
#[derive(Clone, Copy)]
pub(crate) struct Comparison {
    pub(crate) before_ns: u64,
    pub(crate) source_ns: u64,
    pub(crate) after_ns: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Offset {
    /// Our clock minus the source's, which may have wrapped round, when the source's read `source_ns`.
    ns: u64,
    source_ns: u64,
    /// How much that had grown since the comparison before, and how long before that one was.
    drift_ns: i64,
    interval_ns: u64,
    /// Whether the source's clock was set in that interval.
    pub(super) has_stepped: bool,
}

impl Comparison {
    /// The offset now. It differs from the `earlier` one only as far as it has to, since a thread may lose
    /// its core in the middle of a comparison, and any error would show as a gap between two buffers.
    pub(super) fn offset(self, earlier: Option<Offset>) -> Offset {
        let Self { before_ns, source_ns, after_ns } = self;
        let least_ns = before_ns.wrapping_sub(source_ns);
        let first =
            Offset { ns: least_ns, source_ns, drift_ns: 0, interval_ns: 0, has_stepped: false };
        let Some(earlier) = earlier else { return first };
        let doubt_ns = after_ns.saturating_sub(before_ns).min(i64::MAX as u64) as i64;
        let above_least_ns = (earlier.ns.wrapping_sub(least_ns) as i64).clamp(0, doubt_ns);
        let ns = least_ns.wrapping_add_signed(above_least_ns);
        let drift_ns = ns.wrapping_sub(earlier.ns) as i64;
        let interval_ns = source_ns.saturating_sub(earlier.source_ns);
        if drift_ns.unsigned_abs() > LEAST_STEP_NS + interval_ns / 1000 {
            return Offset { ns, has_stepped: true, ..first };
        }
        Offset { ns, drift_ns, interval_ns, ..first }
    }
}

impl Offset {
    /// The offset at a recent time of the source's clock. A drift of 50 parts in a million is as much as
    /// a launch's latency by the time that a record comes, so it is spread over the interval.
    pub(super) fn at(&self, source_ns: u64) -> u64 {
        let age_ns = self.source_ns.saturating_sub(source_ns).min(self.interval_ns);
        let drift_ns = self.drift_ns as f64 * age_ns as f64 / self.interval_ns.max(1) as f64;
        self.ns.wrapping_add_signed(-(drift_ns.round() as i64))
    }
}
