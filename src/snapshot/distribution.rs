//! Base-2 exponential histograms over seconds, in the form that OTLP carries.

use std::time::Duration;

use serde::ser::{SerializeStruct, Serializer};
use serde::{Deserialize, Serialize};

use super::Figures;

/// Bucket `i` holds the durations above `2^(i/8)` seconds and up to `2^((i+1)/8)`.
const SCALE: i32 = 3;
pub(crate) const BUCKETS_PER_OCTAVE: i32 = 1 << SCALE;

/// The fractions of `2^(0/8)` to `2^(7/8)`, in 52 bits and rounded down.
const EDGES: [u64; 8] = [
    0,
    0x1_72b8_3c7d_517a,
    0x3_06fe_0a31_b715,
    0x4_bfda_d536_2a27,
    0x6_a09e_667f_3bcc,
    0x8_ace5_422a_a0db,
    0xa_e89f_995a_d3ad,
    0xd_5818_dcfb_a487,
];

/// The longest duration below a bucket.
const fn last_ns_below(index: i32) -> u128 {
    let edge = ((1 << 52) + EDGES[(index & (BUCKETS_PER_OCTAVE - 1)) as usize]) as u128;
    (edge * 1_000_000_000) >> (52 - (index >> SCALE))
}

/// A slice is a sixteenth of an octave of nanoseconds, which is too narrow to hold two edges.
const SLICE_BITS: u32 = 4;
const SLICES: usize = 64 << SLICE_BITS;

/// For each slice, the bucket in which it begins, and that bucket's longest duration.
static FIRST_BUCKETS: ([i16; SLICES], [u64; SLICES]) = {
    let (mut indices, mut ends) = ([0; SLICES], [0; SLICES]);
    let (mut at, mut index) = (0, -32 * BUCKETS_PER_OCTAVE);
    while at < SLICES {
        let mantissa = (1 << SLICE_BITS) + at as u128 % (1 << SLICE_BITS);
        while last_ns_below(index + 1) < (mantissa << (at >> SLICE_BITS)) >> SLICE_BITS {
            index += 1;
        }
        let end = last_ns_below(index + 1);
        indices[at] = index as i16;
        ends[at] = if end > u64::MAX as u128 { u64::MAX } else { end as u64 };
        at += 1;
    }
    (indices, ends)
};

/// The bucket of a duration from 1 to `i64::MAX`.
#[inline(always)]
pub(crate) fn bucket_index(ns: u64) -> i32 {
    // A float's top bits are its octave and its slice. Rounding may reach the start of the next
    // slice, which is never that near an edge.
    let slice = |float: f64| (float.to_bits() >> (f64::MANTISSA_DIGITS - 1 - SLICE_BITS)) as usize;
    let at = slice(ns as i64 as f64).wrapping_sub(slice(1.0)) % SLICES;
    i32::from(FIRST_BUCKETS.0[at]) + i32::from(ns > FIRST_BUCKETS.1[at])
}

/// `None` is the bucket of zero.
pub(crate) fn bucket_of(ns: u64) -> Option<i32> {
    (ns > 0).then(|| bucket_index(ns.min(i64::MAX as u64)))
}

fn edge_ns(index: f64) -> f64 {
    (index / f64::from(BUCKETS_PER_OCTAVE)).exp2() * 1e9
}

/// How a duration varied. The count, sum, minimum and maximum are exact, and quantiles are
/// within 5%.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Stored")]
pub struct Distribution {
    count: u64,
    pub(crate) sum_ns: u64,
    /// An interval may not know these.
    min_ns: Option<u64>,
    max_ns: Option<u64>,
    zero_count: u64,
    /// Indices and counts, in order, of the buckets that hold something.
    buckets: Vec<(i32, u64)>,
}

impl Distribution {
    /// How many durations were recorded.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Whether none was.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Their sum.
    pub fn sum(&self) -> Duration {
        Duration::from_nanos(self.sum_ns)
    }

    /// The shortest. An [interval](crate::Snapshot::since) may not know it.
    pub fn min(&self) -> Option<Duration> {
        self.min_ns.map(Duration::from_nanos)
    }

    /// The longest. An [interval](crate::Snapshot::since) may not know it.
    pub fn max(&self) -> Option<Duration> {
        self.max_ns.map(Duration::from_nanos)
    }

    /// The mean.
    pub fn mean(&self) -> Option<Duration> {
        self.sum_ns.checked_div(self.count).map(Duration::from_nanos)
    }

    /// The least duration that a fraction `q` of them do not exceed: 0.99 gives the p99.
    /// `None` if there are none, or if `q` is not from 0 to 1.
    pub fn quantile(&self, q: f64) -> Option<Duration> {
        // The product can land just above a whole number, as 0.07 × 100 does.
        let rank = (q * self.count as f64 * (1.0 - f64::EPSILON)).ceil() as u64;
        self.nth_ns(rank).filter(|_| (0.0..=1.0).contains(&q)).map(Duration::from_nanos)
    }

    /// The duration of this rank, counting from 1 for the shortest.
    pub(crate) fn nth_ns(&self, rank: u64) -> Option<u64> {
        let (rank, mut seen) = (rank.min(self.count).max(1), self.zero_count);
        if rank <= seen {
            return Some(0);
        }
        let &(index, _) = self.buckets.iter().find(|&&(_, count)| {
            seen = seen.saturating_add(count);
            seen >= rank
        })?;
        // The geometric middle is at most 4.5% from anything in the bucket.
        let middle = edge_ns(f64::from(index) + 0.5).round() as u64;
        Some(middle.max(self.min_ns.unwrap_or(0)).min(self.max_ns.unwrap_or(u64::MAX)))
    }

    /// The middle of each bucket that holds something, in order.
    #[cfg(feature = "timeline")]
    pub(crate) fn middles_ns(&self) -> impl Iterator<Item = f64> {
        self.buckets.iter().map(|&(index, _)| edge_ns(f64::from(index) + 0.5))
    }

    pub(crate) fn median_ns(&self) -> Option<u64> {
        self.nth_ns(self.count.div_ceil(2))
    }

    /// The maximum, or if that is not known, an estimate that is as good as a quantile.
    pub(crate) fn longest(&self) -> Option<Duration> {
        self.max().or_else(|| self.quantile(1.0))
    }

    #[cfg(any(feature = "otel", feature = "otlp", feature = "html"))]
    pub(crate) fn zero_count(&self) -> u64 {
        self.zero_count
    }

    #[cfg(any(feature = "otel", feature = "otlp", feature = "html"))]
    pub(crate) fn buckets(&self) -> &[(i32, u64)] {
        &self.buckets
    }

    pub(crate) fn record(&mut self, ns: u64) {
        self.add_to(bucket_of(ns), 1);
        self.add_bounds(ns, ns, ns);
    }

    pub(crate) fn add_to(&mut self, bucket: Option<i32>, count: u64) {
        match bucket {
            Some(index) => self.add_bucket(index, count),
            None => self.add_zeros(count),
        }
    }

    fn add_zeros(&mut self, count: u64) {
        self.zero_count = self.zero_count.saturating_add(count);
        self.count = self.count.saturating_add(count);
    }

    fn add_bucket(&mut self, index: i32, count: u64) {
        if count == 0 {
            return;
        }
        // Buckets mostly come in order.
        let found = match self.buckets.last() {
            Some(&(last, _)) if last < index => Err(self.buckets.len()),
            _ => self.buckets.binary_search_by_key(&index, |&(index, _)| index),
        };
        match found {
            Ok(at) => self.buckets[at].1 = self.buckets[at].1.saturating_add(count),
            Err(at) => self.buckets.insert(at, (index, count)),
        }
        self.count = self.count.saturating_add(count);
    }

    pub(crate) fn add_bounds(&mut self, sum_ns: u64, min: u64, max: u64) {
        self.sum_ns = self.sum_ns.saturating_add(sum_ns);
        self.min_ns = Some(self.min_ns.map_or(min, |least| least.min(min)));
        self.max_ns = self.max_ns.max(Some(max));
    }

    /// What was recorded after `earlier`. It knows a bound only if that is a new record, or if all
    /// the durations are the same.
    pub(crate) fn since(&self, earlier: &Self) -> Self {
        if earlier.is_empty() {
            return self.clone();
        }
        let mut recent = Self::default();
        recent.add_zeros(self.zero_count.saturating_sub(earlier.zero_count));
        for &(index, count) in &self.buckets {
            let found = earlier.buckets.binary_search_by_key(&index, |&(index, _)| index);
            let before = found.map_or(0, |at| earlier.buckets[at].1);
            recent.add_bucket(index, count.saturating_sub(before));
        }
        if recent.is_empty() {
            return recent;
        }
        recent.sum_ns = self.sum_ns.saturating_sub(earlier.sum_ns);
        // A snapshot taken during an exit can have its time in the sum, and not yet in a bucket.
        let mut alone = Self::default();
        alone.record(recent.sum_ns);
        let is_alone = (alone.zero_count, &alone.buckets) == (recent.zero_count, &recent.buckets);
        let only = is_alone
            .then_some(recent.sum_ns)
            .or(self.min_ns.filter(|_| self.min_ns == self.max_ns));
        recent.min_ns =
            self.min_ns.filter(|&min| earlier.min_ns.is_some_and(|then| min < then)).or(only);
        recent.max_ns =
            self.max_ns.filter(|&max| earlier.max_ns.is_some_and(|then| max > then)).or(only);
        recent
    }
}

impl Figures for Distribution {
    fn add(&mut self, other: &Self) {
        if self.is_empty() {
            return self.clone_from(other);
        } else if other.is_empty() {
            return;
        }
        self.sum_ns = self.sum_ns.saturating_add(other.sum_ns);
        self.min_ns = self.min_ns.zip(other.min_ns).map(|(a, b)| a.min(b));
        self.max_ns = self.max_ns.zip(other.max_ns).map(|(a, b)| a.max(b));
        self.add_zeros(other.zero_count);
        other.buckets.iter().for_each(|&(index, count)| self.add_bucket(index, count));
    }

    fn subtract(&mut self, earlier: &Self) {
        *self = self.since(earlier);
    }

    fn is_nothing(&self) -> bool {
        self.is_empty()
    }
}

#[derive(Deserialize)]
struct Stored {
    count: u64,
    sum_ns: u64,
    min_ns: Option<u64>,
    max_ns: Option<u64>,
    scale: i32,
    zero_count: u64,
    buckets: Vec<(i32, u64)>,
}

impl TryFrom<Stored> for Distribution {
    type Error = &'static str;

    fn try_from(stored: Stored) -> Result<Self, Self::Error> {
        let Stored { count, sum_ns, min_ns, max_ns, scale, zero_count, mut buckets } = stored;
        let range = bucket_index(1)..=bucket_index(i64::MAX as u64);
        buckets.retain(|&(_, count)| count > 0);
        if scale != SCALE {
            Err("a histogram's scale is not 3")
        } else if !buckets.iter().all(|(index, _)| range.contains(index)) {
            Err("a histogram has a bucket under a nanosecond or over 292 years")
        } else if !buckets.is_sorted_by(|a, b| a.0 < b.0) {
            Err("a histogram's buckets are out of order")
        } else if buckets.iter().fold(zero_count, |sum, bucket| sum.saturating_add(bucket.1))
            != count
        {
            Err("a histogram's buckets do not add up to its count")
        } else if count == 0 {
            Ok(Self::default())
        } else {
            Ok(Self { count, sum_ns, min_ns, max_ns, zero_count, buckets })
        }
    }
}

impl Serialize for Distribution {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut fields = to.serialize_struct("Distribution", 7)?;
        fields.serialize_field("count", &self.count)?;
        fields.serialize_field("sum_ns", &self.sum_ns)?;
        fields.serialize_field("min_ns", &self.min_ns)?;
        fields.serialize_field("max_ns", &self.max_ns)?;
        fields.serialize_field("scale", &SCALE)?;
        fields.serialize_field("zero_count", &self.zero_count)?;
        fields.serialize_field("buckets", &self.buckets)?;
        fields.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_power_of_two_is_the_top_of_its_bucket() {
        for power in -9..=30 {
            let ns = (2f64.powi(power) * 1e9) as u64;
            assert_eq!(bucket_index(ns), power * 8 - 1, "2^{power} s");
            if power < 20 {
                assert_eq!(bucket_index(ns + 1), power * 8, "just above 2^{power} s");
            }
        }
    }

    #[test]
    fn every_edge_from_nanoseconds_to_hours_splits_its_neighbours() {
        for index in -200..110 {
            let below = edge_ns(f64::from(index)).floor() as u64;
            assert_eq!(bucket_index(below), index - 1);
            assert_eq!(bucket_index(below + 1), index);
        }
    }

    #[test]
    fn both_sides_of_every_slice_and_edge_have_the_exact_bucket() {
        let starts = (0..63 << SLICE_BITS).map(|at| ((16 + at % 16) << (at / 16)) / 16);
        for middle in starts.chain((-240..265).map(last_ns_below)) {
            for ns in middle.max(2) - 1..=middle + 1 {
                let index = bucket_index(ns as u64);
                assert!(last_ns_below(index) < ns && ns <= last_ns_below(index + 1), "{ns}");
            }
        }
    }

    #[test]
    fn the_extremes_have_buckets() {
        assert_eq!(bucket_index(1), -240);
        assert_eq!(bucket_index(i64::MAX as u64), 264);
    }
}
