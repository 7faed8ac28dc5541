//! The bounds of histograms that have fixed buckets: Prometheus's classic ones, and OTLP's explicit ones.
//!
//! A store charges a series for each bound, so by default only the latency of calls gets fine ones.

use std::collections::BTreeSet;
use std::f64::consts::SQRT_2;
use std::sync::Arc;

use crate::snapshot::{BUCKETS_PER_OCTAVE, Distribution};

/// Which bounds one histogram has.
#[derive(Clone, Default)]
pub(crate) enum Buckets {
    /// Powers of four, from 3.8 µs to 68 minutes.
    #[default]
    Coarse,
    /// Those, and steps of √2 from 1 ms on. A store puts a quantile somewhere in the right bucket,
    /// so it is out by a factor of 1.42 at most.
    Fine,
    /// The user's own, in seconds.
    Chosen(Arc<[f64]>),
}

/// The top of a bucket.
#[derive(Clone, Copy)]
pub(crate) struct Bound {
    pub(crate) seconds: f64,
    /// The index of the first bucket of a [`Distribution`] that counts as above it.
    edge: i32,
}

impl Bound {
    /// The bound at √2 to this power. That is an edge of our own buckets, so its count is exact.
    fn at_half_octave(power: i32) -> Self {
        // `powf` may round differently on another host, and so give that host's series another label.
        let fraction = if power % 2 == 0 { 1.0 } else { SQRT_2 };
        let seconds = 2f64.powi(power.div_euclid(2)) * fraction;
        Self { seconds, edge: power * BUCKETS_PER_OCTAVE / 2 }
    }

    /// Any other bound is counted at the nearest edge, which is at most 4.5% away.
    fn near(seconds: f64) -> Self {
        Self { seconds, edge: (seconds.log2() * f64::from(BUCKETS_PER_OCTAVE)).round() as i32 }
    }
}

impl Buckets {
    /// The bounds of a classic histogram, in order.
    #[cfg(feature = "live")]
    pub(crate) fn classic(&self) -> Vec<Bound> {
        self.bounds(&[])
    }

    /// The bounds of OTLP's explicit buckets, in order. The default ones also have each power of two
    /// from 1 µs to 64 s.
    #[cfg(feature = "otlp")]
    pub(crate) fn explicit(&self) -> Vec<Bound> {
        self.bounds(&Vec::from_iter((-40..=12).step_by(2)))
    }

    /// `more` adds to the default bounds. It has powers of √2.
    fn bounds(&self, more: &[i32]) -> Vec<Bound> {
        let mut powers = BTreeSet::from_iter((-36..=24).step_by(4));
        match self {
            Self::Coarse => {}
            Self::Fine => powers.extend(-20..=24),
            Self::Chosen(bounds) => return bounds.iter().copied().map(Bound::near).collect(),
        }
        powers.extend(more);
        powers.into_iter().map(Bound::at_half_octave).collect()
    }
}

/// How many of `times` are up to each of the bounds, and last how many there are in all.
pub(crate) fn cumulative_counts(
    bounds: &[Bound],
    times: &Distribution,
) -> impl Iterator<Item = u64> {
    let (mut buckets, mut seen) = (times.buckets().iter().peekable(), times.zero_count());
    let bounded = bounds.iter().map(move |bound| {
        while let Some((_, count)) = buckets.next_if(|(index, _)| *index < bound.edge) {
            seen = seen.saturating_add(*count);
        }
        seen
    });
    bounded.chain([times.count()])
}
