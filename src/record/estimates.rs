//! Estimates the GPU time of the entries that sampling left out.
//!
//! A root that was picked from a run of 50 stands for 49 others, and so does each entry inside it.
//! Runs differ in length as the load changes, so each is weighted by its own. The last run is never
//! complete, and some are given up. A snapshot therefore scales the weights of each series of roots,
//! so that they add up to the number that really were left out.

use foldhash::HashMap;

use super::gpu::GpuEntry;
use super::places::{Place, SeriesId};
use crate::snapshot::GpuSums;

/// What a root that stands for no others counts for. It is next to nothing, unless the series has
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
    pub(crate) fn new(root: SeriesId, others: u64) -> Self {
        Self { root, others: (others as f32).max(LEAST_WEIGHT) }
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

#[derive(Clone, Copy, Default)]
struct Weighted {
    ns: f64,
    self_ns: f64,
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
        sum.ns += f64::from(weight.others) * entry.untimed_ns as f64;
        sum.self_ns += f64::from(weight.others) * entry.untimed_self_ns as f64;
        if let Some((place, others)) = wrapper {
            self.sum(weight.root, place, false).self_ns -=
                f64::from(others) * entry.untimed_ns as f64;
        }
    }

    fn sum(&mut self, root: SeriesId, place: Place, is_nested: bool) -> &mut Weighted {
        let key = Key { root: Some(root), place, is_nested };
        let has_room = self.sums.len() < MAX_SCALED_SUMS || self.sums.contains_key(&key);
        self.sums.entry(if has_room { key } else { Key { root: None, ..key } }).or_default()
    }

    /// The estimates for each place, given how many roots of each series were left out. The flag
    /// says whether they are of entries inside another of their series.
    pub(super) fn of_rest(
        &self,
        left_out: &HashMap<SeriesId, u64>,
    ) -> impl Iterator<Item = (Place, bool, GpuSums)> {
        self.sums.iter().filter_map(|(key, sum)| {
            let scale = match key.root {
                Some(root) => *left_out.get(&root)? as f64 / self.weights.get(&root)?,
                None => 1.0,
            };
            let [ns, self_ns] = [sum.ns, sum.self_ns].map(|ns| (ns * scale).round() as i64);
            let rest = GpuSums {
                gpu_estimated_rest_ns: Some(ns),
                gpu_estimated_rest_self_ns: Some(self_ns),
                ..GpuSums::default()
            };
            (ns != 0 || self_ns != 0).then_some((key.place, key.is_nested, rest))
        })
    }
}
