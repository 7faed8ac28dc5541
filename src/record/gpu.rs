//! GPU times. They arrive late and from one thread, so a map under a lock holds them.

use std::sync::Mutex;

use foldhash::HashMap;

use super::estimates::{Estimates, Sample};
use super::places::{Place, SeriesId};
use super::shard::GpuCells;
use crate::base::sync::lock;
use crate::snapshot::{Distribution, Figures, GpuCost, GpuSums};

#[derive(Default)]
pub(crate) struct GpuTotals(Mutex<Totals>);

#[derive(Clone, Default)]
pub(super) struct Totals {
    clears: u64,
    pub(super) series: HashMap<SeriesId, SeriesTotals>,
    pub(super) nodes: HashMap<u32, GpuSums>,
    /// By metric, how many scopes were timed, and their time.
    metrics: HashMap<u32, (u64, u64)>,
    pub(super) failed: u64,
    pub(super) estimates: Estimates,
    budget: Option<f64>,
    /// It is filled in by `read`.
    pub(super) cost: Option<GpuCost>,
    /// By series, the roots that were left out and are in no estimate. It too is filled in by `read`.
    pub(super) unestimated: HashMap<SeriesId, u64>,
}

#[derive(Clone, Default)]
pub(super) struct SeriesTotals {
    pub(super) sums: GpuSums,
    pub(super) times: Distribution,
    pub(super) delays: Distribution,
    /// What the timed entries gave, by quantity.
    pub(super) quantities: HashMap<u8, f64>,
}

/// One timed entry.
pub(crate) struct GpuEntry<'a> {
    /// The number of clears when it began.
    pub(crate) clears: u64,
    /// `None` for a guard, which only feeds metrics.
    pub(crate) place: Option<Place>,
    pub(crate) metrics: &'a [u32],
    /// Whether it was inside another timed entry of its series.
    pub(crate) is_nested: bool,
    pub(crate) ns: u64,
    pub(crate) self_ns: u64,
    pub(crate) queue_ns: Option<u64>,
    pub(crate) backlog_ns: u64,
    pub(crate) quantities: &'a [(u8, f64)],
    /// What it stands for, if sampling is on.
    pub(crate) sample: Option<Sample>,
    /// What `ns` and `self_ns` would have been, had the stream not waited for our marks.
    pub(crate) untimed_ns: u64,
    pub(crate) untimed_self_ns: u64,
}

impl GpuTotals {
    /// An entry that began before a clear is left out, since part of its time is from before.
    pub(crate) fn add(&self, entry: &GpuEntry<'_>) {
        let totals = &mut *lock(&self.0);
        if entry.clears != totals.clears {
            return;
        }
        for &metric in entry.metrics {
            let (entries, ns) = totals.metrics.entry(metric).or_default();
            (*entries, *ns) = (*entries + 1, ns.saturating_add(entry.ns));
        }
        totals.estimates.add(entry);
        let Some(place) = entry.place else { return };
        let whole = GpuSums {
            gpu_entries: 1,
            gpu_ns: Some(entry.ns),
            gpu_self_ns: Some(entry.self_ns),
            gpu_queue_ns: entry.queue_ns,
            gpu_queue_entries: entry.queue_ns.is_some().into(),
            gpu_backlog_ns: Some(entry.backlog_ns),
            ..GpuSums::default()
        };
        let own = GpuSums { gpu_self_ns: whole.gpu_self_ns, ..GpuSums::default() };
        let node = totals.nodes.entry(place.node().0).or_default();
        node.add(if place.is_folded { &own } else { &whole });

        let series = totals.series.entry(place.series).or_default();
        if entry.is_nested {
            series.sums.add(&GpuSums { gpu_entries: 1, ..own });
        } else {
            series.sums.add(&whole);
            series.times.record(entry.ns);
            entry.queue_ns.into_iter().for_each(|ns| series.delays.record(ns));
        }
        for &(quantity, amount) in entry.quantities {
            series.quantities.entry(quantity).or_default().add(&amount);
        }
    }

    pub(crate) fn metric(&self, metric: u32) -> Option<(u64, u64)> {
        lock(&self.0).metrics.get(&metric).copied()
    }

    pub(crate) fn count_failure(&self) {
        lock(&self.0).failed += 1;
    }

    pub(crate) fn set_budget(&self, budget: Option<f64>) {
        lock(&self.0).budget = budget;
    }

    pub(super) fn clear(&self, clears: u64) {
        let totals = &mut *lock(&self.0);
        *totals = Totals { clears, budget: totals.budget, ..Totals::default() };
    }

    /// The totals, with the estimates and the cost that follow from the threads' cells.
    pub(super) fn read<'a>(&self, threads: impl Iterator<Item = &'a GpuCells>) -> Totals {
        let mut totals = lock(&self.0).clone();
        let mut cost = GpuCost { budget: totals.budget, ..GpuCost::default() };
        let mut left_out: HashMap<SeriesId, u64> = HashMap::default();
        for thread in threads {
            cost.cost_ns.add(&thread.cost_ns.get());
            cost.thread_ns.add(&thread.thread_ns.get());
            for (series, roots) in thread.left_out.iter().filter(|(_, roots)| roots.get() > 0) {
                left_out.entry(SeriesId(series)).or_default().add(&roots.get());
            }
        }
        totals.cost = (cost.cost_ns > 0).then_some(cost);

        // A wrapper that has not exited has no sums yet, and so no self time to take its children from.
        for (place, is_nested, whole) in totals.estimates.of_rest(&left_out) {
            let own = GpuSums { gpu_estimated_rest_ns: Some(0), ..whole };
            if let Some(node) = totals.nodes.get_mut(&place.node().0) {
                node.add(if place.is_folded { &own } else { &whole });
            }
            if let Some(series) = totals.series.get_mut(&place.series) {
                series.sums.add(if is_nested { &own } else { &whole });
            }
        }
        left_out.retain(|&root, _| totals.estimates.weight_of(root).is_none());
        totals.unestimated = left_out;
        totals
    }
}
