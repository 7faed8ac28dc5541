//! Estimates the GPU time of the entries that sampling left out.
//!
//! Sampling times or leaves out a *root*, which is an outermost entry, together with all the
//! entries inside it. It splits a series' roots into groups, and times one of each group. A root
//! that was picked from a group of 50 stands for 49 others, and so does each entry inside it. That
//! number is its *weight*. Groups differ in size as the load changes, so each timed root has its
//! own weight.
//!
//! The weights do not add up exactly, because the last group is never complete and some groups are
//! given up. A snapshot therefore scales the weights of each series of roots, so that they add up
//! to the number of roots that really were left out.
//!
//! Roots that are timed before their series has left any out get a weight of zero. They are often a
//! warm-up, which would inflate the estimate, and an exported counter cannot go down again.
//!
//! A *wrapper* is a root that is too large to sample whole, such as a span around the whole
//! program. The entries directly inside it are sampled as roots themselves.

use foldhash::HashMap;

use super::gpu::GpuEntry;
use super::places::{Place, SeriesId};
use crate::snapshot::GpuSums;

/// The weight of a root that was the only one of its run, and so stands for no others. It is tiny
/// but not zero. If the series has had no other pick, scaling then makes this root stand for all
/// the roots that were left out.
const LEAST_WEIGHT: f32 = 1e-12;
/// The most sums that are kept apart by their series of roots. Past this limit, new sums are kept
/// by place alone, and their weights are not scaled.
const MAX_SCALED_SUMS: usize = 1 << 16;

/// How many untimed entries a timed entry stands for.
#[derive(Clone, Copy)]
pub(crate) struct Weight {
    /// The series of the root that sampling picked.
    root: SeriesId,
    others: f32,
}

impl Weight {
    /// `others` is how many roots were left out of this root's run. It is `None` if the series has
    /// left none out yet.
    pub(crate) fn new(root: SeriesId, others: Option<u64>) -> Self {
        Self { root, others: others.map_or(0.0, |others| (others as f32).max(LEAST_WEIGHT)) }
    }

    /// The weight of a root inside a wrapper that was itself sampled. If the wrapper stands for 9
    /// other wrappers and the root for 4 other roots, the root stands for 49 others in all.
    pub(crate) fn within(self, wrapper: Self) -> Self {
        let others = wrapper.others + self.others * (wrapper.others + 1.0);
        if wrapper.others < 1.0 { self } else { Self { others, ..wrapper } }
    }

    /// How many untimed entries this one stands for inside the wrappers that were timed. Those in
    /// the wrappers that were left out are not counted.
    pub(crate) fn beyond(self, wrapper: Self) -> f32 {
        if self.root == wrapper.root { self.others - wrapper.others } else { self.others }
    }
}

/// How a timed entry counts in the estimates.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) weight: Weight,
    /// If the entry is a root, its weight among the roots of its own series, whatever wrapper is
    /// around it.
    pub(crate) as_root: Option<Weight>,
    /// If the entry's parent is a wrapper: the wrapper's place, and how many entries like this one
    /// were left out inside timed wrappers. The wrapper's measured self time includes their time,
    /// so the estimate takes that time out again.
    pub(crate) wrapper: Option<(Place, f32)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SumKey {
    /// The series of roots whose scale applies to the sum. It is `None` past `MAX_SCALED_SUMS`.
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

/// The sums of some timed entries' times, each multiplied by its entry's weight.
#[derive(Clone, Copy, Default)]
struct Weighted {
    ns: f64,
    self_ns: f64,
    unweighted: Unweighted,
}

#[derive(Clone, Default)]
pub(super) struct Estimates {
    /// For each series, the sum of the weights of its timed roots.
    weights: HashMap<SeriesId, f64>,
    sums: HashMap<SumKey, Weighted>,
}

impl Estimates {
    pub(super) fn add(&mut self, entry: &GpuEntry<'_>) {
        let Some(Sample { weight, as_root, wrapper }) = entry.sample else { return };
        if let Some(own) = as_root {
            *self.weights.entry(own.root).or_default() += f64::from(own.others);
        }
        let Some(place) = entry.place else { return };
        let sum = self.sum(weight.root, place, entry.is_nested);
        let (ns, self_ns) = (entry.ns_without_marks as f64, entry.self_ns_without_marks as f64);
        sum.ns += f64::from(weight.others) * ns;
        sum.self_ns += f64::from(weight.others) * self_ns;
        sum.unweighted.add(Unweighted { entries: 1, ns, self_ns });
        if let Some((place, others)) = wrapper {
            self.sum(weight.root, place, false).self_ns -= f64::from(others) * ns;
        }
    }

    fn sum(&mut self, root: SeriesId, place: Place, is_nested: bool) -> &mut Weighted {
        let key = SumKey { root: Some(root), place, is_nested };
        let has_room = self.sums.len() < MAX_SCALED_SUMS || self.sums.contains_key(&key);
        self.sums.entry(if has_room { key } else { SumKey { root: None, ..key } }).or_default()
    }

    /// Whether any root of this series has been timed.
    pub(super) fn has_timed(&self, root: SeriesId) -> bool {
        self.weights.contains_key(&root)
    }

    /// The sum of the weights of a series' timed roots. It is `None` if no timed root stands for
    /// any other.
    pub(super) fn weight_of(&self, root: SeriesId) -> Option<f64> {
        self.weights.get(&root).copied().filter(|&weight| weight > 0.0)
    }

    /// The plain sums of the timed entries. Each comes with the series of its root, its own series,
    /// and whether its entries were inside another entry of their series.
    pub(super) fn unweighted(
        &self,
    ) -> impl Iterator<Item = (SeriesId, SeriesId, bool, Unweighted)> {
        self.sums.iter().filter_map(|(key, sum)| {
            Some((key.root?, key.place.series, key.is_nested, sum.unweighted))
        })
    }

    /// The estimated time of the untimed entries at each place, given how many roots of each series
    /// were left out. The `bool` says whether those entries were inside another entry of their
    /// series.
    pub(super) fn of_left_out(
        &self,
        left_out: &HashMap<SeriesId, u64>,
    ) -> impl Iterator<Item = (Place, bool, GpuSums)> {
        self.sums.iter().filter_map(|(key, sum)| {
            let scale = match key.root {
                Some(root) => *left_out.get(&root)? as f64 / self.weight_of(root)?,
                None => 1.0,
            };
            let sums = sums_of_estimate(sum.ns * scale, sum.self_ns * scale);
            let is_zero =
                [sums.gpu_estimated_rest_ns, sums.gpu_estimated_rest_self_ns] == [Some(0); 2];
            (!is_zero).then_some((key.place, key.is_nested, sums))
        })
    }
}

/// Sums that hold only an estimate for entries that were left out.
pub(super) fn sums_of_estimate(ns: f64, self_ns: f64) -> GpuSums {
    GpuSums {
        gpu_estimated_rest_ns: Some(ns.round() as i64),
        gpu_estimated_rest_self_ns: Some(self_ns.round() as i64),
        ..GpuSums::default()
    }
}
