//! Histograms of durations. They are base-2 exponential histograms over seconds, which is the form
//! that OTLP carries.
//!
//! An *octave* is a range of durations whose end is twice its start, and each octave has eight
//! buckets. Bucket `i` holds the durations above `2^(i/8)` seconds and up to `2^((i+1)/8)`. Zero
//! has a count of its own.

use std::time::Duration;

use serde::ser::{SerializeStruct, Serializer};
use serde::{Deserialize, Serialize};

use super::Figures;

/// OTLP's name for the resolution of a histogram: an octave has `2^SCALE` buckets.
const SCALE: i32 = 3;
pub(crate) const BUCKETS_PER_OCTAVE: i32 = 1 << SCALE;

/// The edges of the buckets within an octave. They are the fractional parts of `2^(0/8)` to
/// `2^(7/8)`, as 52-bit fixed-point numbers, rounded down.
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

/// The longest duration, in whole nanoseconds, that is too short for the bucket with this index.
const fn last_ns_below(index: i32) -> u128 {
    let edge = ((1 << 52) + EDGES[(index & (BUCKETS_PER_OCTAVE - 1)) as usize]) as u128;
    (edge * 1_000_000_000) >> (52 - (index >> SCALE))
}

/// Finding a duration's bucket must be fast, so it uses a table instead of a logarithm. The table
/// cuts each octave of nanoseconds into 16 equal *segments*. A segment is too narrow to hold two
/// edges, so every duration in it belongs to the bucket in which the segment begins, or to the
/// next.
const SEGMENT_BITS: u32 = 4;
const SEGMENTS: usize = 64 << SEGMENT_BITS;

/// For each segment, the index of the bucket in which it begins, and that bucket's longest
/// duration.
static FIRST_BUCKETS: ([i16; SEGMENTS], [u64; SEGMENTS]) = {
    let (mut indices, mut ends) = ([0; SEGMENTS], [0; SEGMENTS]);
    let (mut at, mut index) = (0, -32 * BUCKETS_PER_OCTAVE);
    while at < SEGMENTS {
        let mantissa = (1 << SEGMENT_BITS) + at as u128 % (1 << SEGMENT_BITS);
        while last_ns_below(index + 1) < (mantissa << (at >> SEGMENT_BITS)) >> SEGMENT_BITS {
            index += 1;
        }
        let end = last_ns_below(index + 1);
        indices[at] = index as i16;
        ends[at] = if end > u64::MAX as u128 { u64::MAX } else { end as u64 };
        at += 1;
    }
    (indices, ends)
};

/// The index of a duration's bucket. `ns` must be from 1 to `i64::MAX`.
#[inline(always)]
pub(crate) fn bucket_index(ns: u64) -> i32 {
    // A float's exponent is its octave, and the top bits of its mantissa are its segment.
    // Converting a large `ns` to a float may round it up into the next segment. That does no harm,
    // because no bucket's edge lies so near to the start of a segment.
    let segment =
        |float: f64| (float.to_bits() >> (f64::MANTISSA_DIGITS - 1 - SEGMENT_BITS)) as usize;
    let at = segment(ns as i64 as f64).wrapping_sub(segment(1.0)) % SEGMENTS;
    i32::from(FIRST_BUCKETS.0[at]) + i32::from(ns > FIRST_BUCKETS.1[at])
}

/// The index of any duration's bucket, or `None` for zero.
pub(crate) fn bucket_of(ns: u64) -> Option<i32> {
    (ns > 0).then(|| bucket_index(ns.min(i64::MAX as u64)))
}

/// The lower edge of a bucket. With half added to the index, it gives the bucket's geometric
/// middle.
fn edge_ns(index: f64) -> f64 {
    (index / f64::from(BUCKETS_PER_OCTAVE)).exp2() * 1e9
}

/// A histogram of durations, such as the host times of a span's entries. The count, sum, minimum
/// and maximum are exact, and quantiles are within 5%.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Stored")]
pub struct Distribution {
    count: u64,
    pub(crate) sum_ns: u64,
    /// The two bounds are `None` if it is empty, and may be `None` in the result of `since`.
    min_ns: Option<u64>,
    max_ns: Option<u64>,
    zero_count: u64,
    /// The index and the count of each bucket that is not empty, sorted by index.
    buckets: Vec<(i32, u64)>,
}

impl Distribution {
    /// How many durations were recorded.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Whether no duration was recorded.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The sum of the durations.
    pub fn sum(&self) -> Duration {
        Duration::from_nanos(self.sum_ns)
    }

    /// The shortest duration. It is `None` if there are none, and may be `None` in a snapshot from
    /// [`since`](crate::Snapshot::since).
    pub fn min(&self) -> Option<Duration> {
        self.min_ns.map(Duration::from_nanos)
    }

    /// The longest duration. It is `None` if there are none, and may be `None` in a snapshot from
    /// [`since`](crate::Snapshot::since).
    pub fn max(&self) -> Option<Duration> {
        self.max_ns.map(Duration::from_nanos)
    }

    /// The mean duration, or `None` if there are none.
    pub fn mean(&self) -> Option<Duration> {
        self.sum_ns.checked_div(self.count).map(Duration::from_nanos)
    }

    /// The quantile `q` of the durations: 0.5 gives the median, and 0.99 the p99. That is the least
    /// duration which a share `q` of all the durations do not exceed.
    ///
    /// It is `None` if there are no durations, or if `q` is not from 0 to 1.
    pub fn quantile(&self, q: f64) -> Option<Duration> {
        if !(0.0..=1.0).contains(&q) {
            return None;
        }
        // A product of floats can land just above a whole number, as 0.07 × 100 does. It is made a
        // little smaller, so that it is not rounded up to the next rank.
        let rank = (q * self.count as f64 * (1.0 - f64::EPSILON)).ceil() as u64;
        self.nth_ns(rank).map(Duration::from_nanos)
    }

    /// An estimate of the duration that has this rank, counting from 1 for the shortest. A rank
    /// that is out of range gives the shortest or the longest.
    pub(crate) fn nth_ns(&self, rank: u64) -> Option<u64> {
        let (rank, mut seen) = (rank.min(self.count).max(1), self.zero_count);
        if rank <= seen {
            return Some(0);
        }
        for &(index, count) in &self.buckets {
            seen = seen.saturating_add(count);
            if seen >= rank {
                // The geometric middle is at most 4.5% from any duration in the bucket.
                let middle = edge_ns(f64::from(index) + 0.5).round() as u64;
                let (min, max) = (self.min_ns.unwrap_or(0), self.max_ns.unwrap_or(u64::MAX));
                return Some(middle.max(min).min(max));
            }
        }
        None
    }

    /// The middle of each bucket that is not empty, the shortest first.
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

    /// Adds `count` durations to a bucket, where `None` is the bucket of zero. The caller must also
    /// give their sum and their bounds to `add_bounds`.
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
        // Buckets are mostly added in rising order, so the end of the list is tried before a
        // search.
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

    /// Adds the sum, the minimum and the maximum of durations that were counted with `add_to`.
    pub(crate) fn add_bounds(&mut self, sum_ns: u64, min: u64, max: u64) {
        self.sum_ns = self.sum_ns.saturating_add(sum_ns);
        self.min_ns = Some(self.min_ns.map_or(min, |least| least.min(min)));
        self.max_ns = self.max_ns.max(Some(max));
    }

    /// The durations that were recorded after `earlier`, an older copy of this histogram.
    ///
    /// A minimum or a maximum cannot be subtracted. So the result has one only if it beats the
    /// bound of `earlier`, if there is just one new duration, or if all durations have been the
    /// same.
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
        // With one new duration, the sum is that duration. But a count of one does not prove it: a
        // snapshot taken during a span's exit can have that entry in the sum, and not yet in a
        // bucket. So the sum must also fall in the bucket that has grown.
        let mut single = Self::default();
        single.record(recent.sum_ns);
        let is_single =
            (single.zero_count, &single.buckets) == (recent.zero_count, &recent.buckets);
        // The value that every new duration has, if that is known.
        let only = if is_single {
            Some(recent.sum_ns)
        } else if self.min_ns == self.max_ns {
            self.min_ns
        } else {
            None
        };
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
            self.clone_from(other);
            return;
        }
        if other.is_empty() {
            return;
        }
        self.sum_ns = self.sum_ns.saturating_add(other.sum_ns);
        self.min_ns = self.min_ns.zip(other.min_ns).map(|(a, b)| a.min(b));
        self.max_ns = self.max_ns.zip(other.max_ns).map(|(a, b)| a.max(b));
        self.add_zeros(other.zero_count);
        for &(index, count) in &other.buckets {
            self.add_bucket(index, count);
        }
    }

    fn subtract(&mut self, earlier: &Self) {
        *self = self.since(earlier);
    }

    fn is_nothing(&self) -> bool {
        self.is_empty()
    }
}

/// A histogram as it is read from the JSON, before it has been checked.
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
    fn both_sides_of_every_segment_and_edge_have_the_exact_bucket() {
        let starts = (0..63 << SEGMENT_BITS).map(|at| ((16 + at % 16) << (at / 16)) / 16);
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
