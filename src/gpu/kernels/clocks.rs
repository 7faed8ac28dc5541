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
    /// Our clock minus the source's, which may have wrapped round.
    pub(super) ns: u64,
    /// Whether the source's clock has been set since the comparison before this one.
    pub(super) has_stepped: bool,
    compared_ns: u64,
}

impl Comparison {
    /// The offset now. It differs from the `earlier` one only as far as it has to, since a thread may lose
    /// its core in the middle of a comparison, and any error would show as a gap between two buffers.
    pub(super) fn offset(self, earlier: Option<Offset>) -> Offset {
        let (least_ns, compared_ns) = (self.before_ns.wrapping_sub(self.source_ns), self.after_ns);
        let Some(earlier) = earlier else {
            return Offset { ns: least_ns, has_stepped: false, compared_ns };
        };
        let doubt_ns = self.after_ns.saturating_sub(self.before_ns).min(i64::MAX as u64) as i64;
        let earlier_ns = earlier.ns.wrapping_sub(least_ns) as i64;
        let nearest_ns = earlier_ns.clamp(0, doubt_ns);
        let most_drift_ns = LEAST_STEP_NS + compared_ns.saturating_sub(earlier.compared_ns) / 1000;
        let has_stepped = nearest_ns.abs_diff(earlier_ns) > most_drift_ns;
        Offset { ns: least_ns.wrapping_add(nearest_ns as u64), has_stepped, compared_ns }
    }
}
