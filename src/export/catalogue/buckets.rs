//! The bounds of histograms that have fixed buckets: Prometheus's classic histograms, and OTLP's
//! histograms with explicit buckets.
//!
//! A metrics store keeps a series for each bound. So by default only the latency of calls gets fine
//! bounds, and the other histograms get coarse ones.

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
    /// The coarse bounds, and also the powers of √2 from 1 ms on. A store's quantile lies somewhere
    /// in the right bucket, so it is wrong by a factor of 1.42 at most.
    Fine,
    /// The bounds that the user chose, in seconds.
    Chosen(Arc<[f64]>),
}

/// The upper bound of one fixed bucket.
#[derive(Clone, Copy)]
pub(crate) struct Bound {
    pub(crate) seconds: f64,
    /// The index of the first bucket of a [`Distribution`] whose times count as above this bound.
    edge: i32,
}

impl Bound {
    /// Makes the bound at √2 to this power, in seconds. A [`Distribution`] has an edge between its
    /// buckets there too, so the count up to this bound is exact.
    fn at_half_octave(power: i32) -> Self {
        // Avoid `powf`. It may round differently on another host, whose series would then have a
        // different `le` label.
        let fraction = if power % 2 == 0 { 1.0 } else { SQRT_2 };
        let seconds = 2f64.powi(power.div_euclid(2)) * fraction;
        Self { seconds, edge: power * BUCKETS_PER_OCTAVE / 2 }
    }

    /// Makes a bound at any number of seconds. Its count is taken at the nearest edge between the
    /// buckets of a [`Distribution`], which is at most 4.5% away.
    fn near(seconds: f64) -> Self {
        Self { seconds, edge: (seconds.log2() * f64::from(BUCKETS_PER_OCTAVE)).round() as i32 }
    }
}

impl Buckets {
    /// The bounds of a classic Prometheus histogram, in rising order.
    #[cfg(feature = "live")]
    pub(crate) fn classic(&self) -> Vec<Bound> {
        self.bounds(&[])
    }

    /// The bounds of OTLP's explicit buckets, in rising order. Unless the user chose the bounds,
    /// they also include each power of two from about 1 µs to 64 s.
    #[cfg(feature = "otlp")]
    pub(crate) fn explicit(&self) -> Vec<Bound> {
        self.bounds(&Vec::from_iter((-40..=12).step_by(2)))
    }

    /// Lists the bounds in rising order. Unless the user chose the bounds, there is also one at √2
    /// to each of the `extra_powers`.
    fn bounds(&self, extra_powers: &[i32]) -> Vec<Bound> {
        let mut powers = BTreeSet::from_iter((-36..=24).step_by(4));
        match self {
            Self::Coarse => {}
            Self::Fine => powers.extend(-20..=24),
            Self::Chosen(bounds) => return bounds.iter().copied().map(Bound::near).collect(),
        }
        powers.extend(extra_powers);
        powers.into_iter().map(Bound::at_half_octave).collect()
    }
}

/// For each bound, counts the `times` that are at or below it. One more count follows, which is
/// that of all the times.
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
