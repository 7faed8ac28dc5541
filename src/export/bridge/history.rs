//! What the bridge remembers from one collection to the next.

use foldhash::HashMap;

use crate::export::catalogue::Attributes;
use crate::snapshot::{Distribution, Snapshot};

const WINDOW_NS: u64 = 60_000_000_000;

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

/// Keeps a counter's series rising through a clear.
///
/// In delta mode the SDK subtracts the previous value, so one that fell would go negative, and a
/// series left out for a cycle would be counted again.
#[derive(Default)]
pub(super) struct Totals<T> {
    clears: u64,
    /// For each series, what was exported before the latest clear, and what since.
    series: HashMap<Attributes, (T, T)>,
}

impl<T: Total> Totals<T> {
    pub(super) fn update(
        &mut self,
        snapshot: &Snapshot,
        points: impl Iterator<Item = (Attributes, T)>,
    ) -> Vec<(Attributes, T)> {
        if std::mem::replace(&mut self.clears, snapshot.clears) != snapshot.clears {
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

/// Gives distributions over a recent window, since a quantile over a server's whole life stops moving.
#[derive(Default)]
pub(super) struct Recent {
    clears: u64,
    /// The window runs from `older`, which `newer` replaces once it is a minute old.
    older: HashMap<Attributes, Distribution>,
    newer: HashMap<Attributes, Distribution>,
    newer_at_ns: u64,
}

impl Recent {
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
