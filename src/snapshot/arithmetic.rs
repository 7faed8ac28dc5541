//! How each type of figure is added and subtracted. Sums saturate, and stay within what JSON holds.

use std::collections::BTreeMap;
use std::time::Duration;

use super::MemoryUse;

/// A row of figures, or one figure.
pub(crate) trait Figures {
    /// Adds those of another thread or process.
    fn add(&mut self, other: &Self);

    /// Leaves what has come since an earlier snapshot.
    fn subtract(&mut self, earlier: &Self);

    fn is_nothing(&self) -> bool;
}

/// A float that JSON can hold, which infinity is not.
pub(crate) fn finite(value: f64) -> f64 {
    value.clamp(f64::MIN, f64::MAX)
}

/// Implements [`Figures`] for a number, given its sum and its difference.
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

const LONGEST: Duration = Duration::from_nanos(u64::MAX);

number!(u64, u64::saturating_add, u64::saturating_sub);
number!(i64, i64::saturating_add, i64::saturating_sub);
number!(f64, |a, b| finite(a + b), |a, b| finite(a - b));
number!(Duration, |a: Self, b| a.saturating_add(b).min(LONGEST), Duration::saturating_sub);

/// A figure that is `None` until it has been measured.
impl<T: Figures + Default> Figures for Option<T> {
    fn add(&mut self, other: &Self) {
        other.iter().for_each(|other| self.get_or_insert_default().add(other));
    }

    fn subtract(&mut self, earlier: &Self) {
        self.iter_mut().zip(earlier).for_each(|(total, earlier)| total.subtract(earlier));
    }

    fn is_nothing(&self) -> bool {
        self.is_none()
    }
}

/// Figures by key. An interval lacks the keys that have not changed in it.
impl<K: Ord + Clone, T: Figures + Default> Figures for BTreeMap<K, T> {
    fn add(&mut self, other: &Self) {
        other.iter().for_each(|(key, value)| self.entry(key.clone()).or_default().add(value));
    }

    fn subtract(&mut self, earlier: &Self) {
        self.retain(|key, total| {
            earlier.get(key).is_none_or(|earlier| {
                total.subtract(earlier);
                !total.is_nothing()
            })
        });
    }

    fn is_nothing(&self) -> bool {
        self.is_empty()
    }
}

/// A peak is that of the highest part, and in an interval that of the run so far.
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
