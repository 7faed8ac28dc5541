//! How the numbers of a snapshot are added and subtracted. Sums saturate instead of overflowing,
//! and stay within the range that the JSON can store.

use std::collections::BTreeMap;
use std::time::Duration;

use super::MemoryUse;

/// A measured value that can be added and subtracted: one number, one histogram, or a row of them.
pub(crate) trait Figures {
    /// Adds the same value from another thread or process.
    fn add(&mut self, other: &Self);

    /// Subtracts the same value from an earlier snapshot, which leaves what was recorded in
    /// between.
    fn subtract(&mut self, earlier: &Self);

    /// Whether nothing has been recorded in it.
    fn is_nothing(&self) -> bool;
}

/// Replaces an infinity, which JSON cannot store, by the nearest finite float.
pub(crate) fn finite(value: f64) -> f64 {
    value.clamp(f64::MIN, f64::MAX)
}

/// Implements [`Figures`] for a type of number, given the functions that add and subtract two of
/// them.
macro_rules! number {
    ($type:ty, $add:expr, $subtract:expr) => {
        impl Figures for $type {
            fn add(&mut self, other: &Self) {
                *self = $add(*self, *other);
            }

            fn subtract(&mut self, earlier: &Self) {
                *self = $subtract(*self, *earlier);
            }

            fn is_nothing(&self) -> bool {
                *self == Self::default()
            }
        }
    };
}

/// The longest duration that can be stored, since the JSON has nanoseconds in 64 bits.
const LONGEST: Duration = Duration::from_nanos(u64::MAX);

number!(u64, u64::saturating_add, u64::saturating_sub);
number!(i64, i64::saturating_add, i64::saturating_sub);
number!(f64, |a, b| finite(a + b), |a, b| finite(a - b));
number!(Duration, |a: Self, b| a.saturating_add(b).min(LONGEST), Duration::saturating_sub);

/// `None` means that the value has not been measured, which is not the same as zero.
impl<T: Figures + Default> Figures for Option<T> {
    fn add(&mut self, other: &Self) {
        if let Some(other) = other {
            self.get_or_insert_default().add(other);
        }
    }

    fn subtract(&mut self, earlier: &Self) {
        if let (Some(total), Some(earlier)) = (self, earlier) {
            total.subtract(earlier);
        }
    }

    fn is_nothing(&self) -> bool {
        self.is_none()
    }
}

/// Maps are added and subtracted key by key. Subtracting removes the keys whose values have not
/// changed.
impl<K: Ord + Clone, T: Figures + Default> Figures for BTreeMap<K, T> {
    fn add(&mut self, other: &Self) {
        for (key, value) in other {
            self.entry(key.clone()).or_default().add(value);
        }
    }

    fn subtract(&mut self, earlier: &Self) {
        self.retain(|key, total| {
            let Some(earlier) = earlier.get(key) else { return true };
            total.subtract(earlier);
            !total.is_nothing()
        });
    }

    fn is_nothing(&self) -> bool {
        self.is_empty()
    }
}

/// Peaks cannot be added or subtracted. A sum has the higher of the two peaks, and a difference
/// keeps the peak of the whole run so far.
impl Figures for MemoryUse {
    fn add(&mut self, Self { allocations, total_bytes, peak_bytes }: &Self) {
        self.allocations.add(allocations);
        self.total_bytes.add(total_bytes);
        self.peak_bytes = self.peak_bytes.max(*peak_bytes);
    }

    fn subtract(&mut self, earlier: &Self) {
        self.allocations.subtract(&earlier.allocations);
        self.total_bytes.subtract(&earlier.total_bytes);
    }

    fn is_nothing(&self) -> bool {
        self.allocations == 0
    }
}
