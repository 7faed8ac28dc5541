//! What the bridge remembers from one collection to the next: the totals of its counters, and the
//! earlier distributions behind its quantiles.

use foldhash::HashMap;

use crate::export::catalogue::Attributes;
use crate::snapshot::{Distribution, Snapshot};

/// A quantile covers from one to two times this long.
const WINDOW_NS: u64 = 60_000_000_000;

/// The type of a counter's value.
pub(super) trait Total: Copy + Default + PartialOrd + Send + 'static {
    fn plus(self, other: Self) -> Self;
}

impl Total for u64 {
    fn plus(self, other: Self) -> Self {
        self.saturating_add(other)
    }
}

impl Total for f64 {
    fn plus(self, other: Self) -> Self {
        self + other
    }
}

/// Keeps the series of one counter from falling when the profiler is cleared. For example, a series
/// that was at 10 before a clear, and has counted 3 since, is exported as 13.
///
/// In delta mode the SDK subtracts the previous value, so a value that fell would give a negative
/// delta. A series that a snapshot lacks is still exported too, because the SDK would count its
/// whole value again if it were left out of one collection.
#[derive(Default)]
pub(super) struct RisingTotals<T> {
    clears: u64,
    /// For each series, the total that was exported before the latest clear, and the total since.
    series: HashMap<Attributes, (T, T)>,
}

impl<T: Total> RisingTotals<T> {
    /// Takes the counter's `points` in a new snapshot, and returns the values to export.
    pub(super) fn update(
        &mut self,
        snapshot: &Snapshot,
        points: impl Iterator<Item = (Attributes, T)>,
    ) -> Vec<(Attributes, T)> {
        if self.clears != snapshot.clears {
            self.clears = snapshot.clears;
            for (carried, current) in self.series.values_mut() {
                *carried = carried.plus(std::mem::take(current));
            }
        }
        for (attributes, value) in points {
            self.series.entry(attributes).or_default().1 = value;
        }
        let total = |(key, &(carried, current)): (&Attributes, &(T, T))| {
            (key.clone(), carried.plus(current))
        };
        self.series.iter().map(total).collect()
    }
}

/// Gives the distributions of the last one to two minutes, because a quantile over a server's whole
/// life stops moving.
#[derive(Default)]
pub(super) struct RecentDistributions {
    clears: u64,
    /// Two earlier copies of the whole distributions. The window runs from `older` to now. When
    /// `newer` is a minute old, it becomes `older`, and a fresh copy takes its place.
    older: HashMap<Attributes, Distribution>,
    newer: HashMap<Attributes, Distribution>,
    newer_at_ns: u64,
}

impl RecentDistributions {
    /// Takes the `whole` distributions of a new snapshot, and returns their recent parts.
    pub(super) fn update(
        &mut self,
        snapshot: &Snapshot,
        whole: HashMap<Attributes, Distribution>,
    ) -> Vec<(Attributes, Distribution)> {
        if self.clears != snapshot.clears {
            *self = Self { clears: snapshot.clears, ..Self::default() };
        }
        if snapshot.elapsed_ns.saturating_sub(self.newer_at_ns) >= WINDOW_NS {
            self.older = std::mem::replace(&mut self.newer, whole.clone());
            self.newer_at_ns = snapshot.elapsed_ns;
        }
        let window =
            |(attributes, whole): (Attributes, Distribution)| match self.older.get(&attributes) {
                Some(earlier) => (attributes, whole.since(earlier)),
                None => (attributes, whole),
            };
        whole.into_iter().map(window).collect()
    }
}
