//! How long one thread's latest calls of a series took.
//!
//! A histogram does not say which calls came first. The pace tells a stall, which follows quick
//! calls, from a warm-up or a busy hour, in which each call follows other slow ones.

use super::cell::Cell;

/// The newest call weighs one part in two to this power.
const WEIGHT_BITS: u32 = 4;

#[derive(Default)]
pub(crate) struct Pace {
    /// A moving average of the bits of the lengths as floats. Those grow like a logarithm, so one
    /// very long call moves the average only a little.
    average: Cell,
    pub(super) calls: Cell,
}

impl Pace {
    /// Adds a call, and returns the pace before it, unless it is the first.
    #[inline(always)]
    pub(crate) fn add(&self, ns: u64) -> Option<f64> {
        let (bits, calls) = (((ns | 1) as i64 as f64).to_bits(), self.calls.get());
        let before = if calls == 0 { bits } else { self.average.get() };
        self.average.set(before - (before >> WEIGHT_BITS) + (bits >> WEIGHT_BITS));
        self.calls.set(calls + 1);
        (calls != 0).then(|| f64::from_bits(before))
    }

    pub(super) fn reset(&self) {
        self.calls.set(0);
    }
}
