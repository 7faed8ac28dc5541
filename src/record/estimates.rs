//! Estimates the GPU time of the entries that sampling left out.
//!
//! A root that was picked from a run of 50 stands for 49 others, and so does each entry inside it.
//! Runs differ in length as the load changes, so each is weighted by its own. The last run is never
//! complete, and some are given up. A snapshot therefore scales the weights of each series of roots,
//! so that they add up to the number that really were left out.
//!
//! The roots that are timed before their series has left any out have no weight. They are often a
//! warm-up, and an exported counter could not take back what they would add.

use foldhash::HashMap;

use super::gpu::GpuEntry;
use super::places::{Place, SeriesId};
use crate::snapshot::GpuSums;

/// What a root counts for if it is the only one of its run. It is next to nothing, unless the series has
/// had no other pick: the scaling then makes it stand for all that were left out.
const LEAST_WEIGHT: f32 = 1e-12;
/// Past this many sums, the weights of new ones are not scaled.
const MAX_SCALED_SUMS: usize = 1 << 16;

/// How many entries that were left out a timed one stands for.
#[derive(Clone, Copy)]
pub(crate) struct Weight {
    /// The series of the root that was picked.
    root: SeriesId,
    others: f32,
}

impl Weight {
    pub(crate) fn new(root: SeriesId, others: Option<u64>) -> Self {
        Self { root, others: others.map_or(0.0, |others| (others as f32).max(LEAST_WEIGHT)) }
    }

    /// The weight of a root inside a wrapper, which may stand for other wrappers.
    pub(crate) fn within(self, wrapper: Self) -> Self {
        let others = wrapper.others + self.others * (wrapper.others + 1.0);
        if wrapper.others < 1.0 { self } else { Self { others, ..wrapper } }
    }

    /// How many more entries it stands for than the wrapper around it does.
    pub(crate) fn beyond(self, wrapper: Self) -> f32 {
        if self.root == wrapper.root { self.others - wrapper.others } else { self.others }
    }
}

/// A timed entry's part in the estimates.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) weight: Weight,
    /// If it is a root, its weight among the roots of its series.
    pub(crate) as_root: Option<Weight>,
    /// If its parent is a wrapper, that parent, and how many entries like this one were left out
    /// there. The parent's measured self time includes theirs.
    pub(crate) wrapper: Option<(Place, f32)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    /// The series of roots by which the sum is scaled, if it is.
    root: Option<SeriesId>,
    place: Place,
    is_nested: bool,
}

/// Timed entries, each counted once whatever it stands for.
#[derive(Clone, Copy, Default)]
pub(super) struct Unweighted {
    pub(super) entries: u64,
    pub(super) ns: f64,
    pub(super) self_ns: f64,
}

impl Unweighted {
    pub(super) fn add(&mut self, other: Self) {
        self.entries += other.entries;
        self.ns += other.ns;
        self.self_ns += other.self_ns;
    }
}

#[derive(Clone, Copy, Default)]
struct Weighted {
    ns: f64,
    self_ns: f64,
    unweighted: Unweighted,
}

#[derive(Clone, Default)]
pub(super) struct Estimates {
    /// By series, the sum of its timed roots' weights.
    weights: HashMap<SeriesId, f64>,
    sums: HashMap<Key, Weighted>,
}

impl Estimates {
    pub(super) fn add(&mut self, entry: &GpuEntry<'_>) {
        let Some(Sample { weight, as_root, wrapper }) = entry.sample else { return };
        if let Some(own) = as_root {
            *self.weights.entry(own.root).or_default() += f64::from(own.others);
        }
        let Some(place) = entry.place else { return };
        let sum = self.sum(weight.root, place, entry.is_nested);
        let (ns, self_ns) = (entry.untimed_ns as f64, entry.untimed_self_ns as f64);
        sum.ns += f64::from(weight.others) * ns;
        sum.self_ns += f64::from(weight.others) * self_ns;
        sum.unweighted.add(Unweighted { entries: 1, ns, self_ns });
        if let Some((place, others)) = wrapper {
            self.sum(weight.root, place, false).self_ns -= f64::from(others) * ns;
        }
    }

    fn sum(&mut self, root: SeriesId, place: Place, is_nested: bool) -> &mut Weighted {
        let key = Key { root: Some(root), place, is_nested };
        let has_room = self.sums.len() < MAX_SCALED_SUMS || self.sums.contains_key(&key);
        self.sums.entry(if has_room { key } else { Key { root: None, ..key } }).or_default()
    }

    /// Whether any root of this series has been timed.
    pub(super) fn has_timed(&self, root: SeriesId) -> bool {
        self.weights.contains_key(&root)
    }

    /// The sum of the weights of a series' timed roots, if any of them can stand for others.
    pub(super) fn weight_of(&self, root: SeriesId) -> Option<f64> {
        self.weights.get(&root).copied().filter(|&weight| weight > 0.0)
    }

    /// The timed entries, by their root's series, their own series, and whether they were nested.
    pub(super) fn unweighted(
        &self,
    ) -> impl Iterator<Item = (SeriesId, SeriesId, bool, Unweighted)> {
        self.sums.iter().filter_map(|(key, sum)| {
            Some((key.root?, key.place.series, key.is_nested, sum.unweighted))
        })
    }

    /// The estimates for each place, given how many roots of each series were left out. The flag
    /// says whether they are of entries inside another of their series.
    pub(super) fn of_rest(
        &self,
        left_out: &HashMap<SeriesId, u64>,
    ) -> impl Iterator<Item = (Place, bool, GpuSums)> {
        self.sums.iter().filter_map(|(key, sum)| {
            let scale = match key.root {
                Some(root) => *left_out.get(&root)? as f64 / self.weight_of(root)?,
                None => 1.0,
            };
            let rest = rest(sum.ns * scale, sum.self_ns * scale);
            let is_zero =
                [rest.gpu_estimated_rest_ns, rest.gpu_estimated_rest_self_ns] == [Some(0); 2];
            (!is_zero).then_some((key.place, key.is_nested, rest))
        })
    }
}

/// Sums that hold only an estimate for entries that were left out.
pub(super) fn rest(ns: f64, self_ns: f64) -> GpuSums {
    GpuSums {
        gpu_estimated_rest_ns: Some(ns.round() as i64),
        gpu_estimated_rest_self_ns: Some(self_ns.round() as i64),
        ..GpuSums::default()
    }
}
