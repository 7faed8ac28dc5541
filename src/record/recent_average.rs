//! A moving average of how long one thread's latest calls of a series took.
//!
//! A histogram does not say which calls came first. The average tells a stall, which follows quick
//! calls, from a warm-up or a busy hour, in which each slow call follows other slow ones.

use super::cell::Cell;

/// The newest call makes up one sixteenth of the average, which is a shift by this many bits.
const WEIGHT_BITS: u32 = 4;

#[derive(Default)]
pub(crate) struct RecentAverage {
    /// The average is taken over the bit patterns of the lengths as `f64`s. A float's bits grow
    /// like its logarithm, so this is close to a geometric mean, and one very long call moves it
    /// only a little.
    average: Cell,
    /// How many calls have been added since the last reset.
    pub(super) calls: Cell,
}

impl RecentAverage {
    /// Adds a call's length, and returns the average before it in nanoseconds. For the first call
    /// it returns `None`.
    #[inline(always)]
    pub(crate) fn add(&self, ns: u64) -> Option<f64> {
        // `| 1` keeps a length of zero from dragging the logarithm far down. The cast goes through
        // `i64` because converting a signed integer is cheaper.
        let bits = ((ns | 1) as i64 as f64).to_bits();
        let calls = self.calls.get();
        let before = if calls == 0 { bits } else { self.average.get() };
        self.average.set(before - (before >> WEIGHT_BITS) + (bits >> WEIGHT_BITS));
        self.calls.set(calls + 1);
        (calls != 0).then(|| f64::from_bits(before))
    }

    pub(super) fn reset(&self) {
        self.calls.set(0);
    }
}
