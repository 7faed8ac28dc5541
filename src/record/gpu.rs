//! The totals of the entries that were timed on a GPU stream.
//!
//! These times arrive after their entries have exited, and from one thread. So they are not in the
//! threads' shards, but in maps under a lock.

use std::sync::Mutex;

use foldhash::HashMap;

use super::estimates::{Estimates, Sample};
use super::places::{Place, SeriesId};
use super::shard::GpuCells;
use crate::base::sync::lock;
use crate::snapshot::{Distribution, Figures, GpuCost, GpuSums};

#[derive(Default)]
pub(crate) struct GpuTotals(Mutex<TimedTotals>);

#[derive(Clone, Default)]
pub(super) struct TimedTotals {
    /// How many times the totals have been cleared.
    clears: u64,
    pub(super) series: HashMap<SeriesId, SeriesTotals>,
    pub(super) nodes: HashMap<u32, GpuSums>,
    /// For each metric, how many of its scopes were timed, and their total time.
    metrics: HashMap<u32, (u64, u64)>,
    /// How many entries were to be timed, but got no time.
    pub(super) failed: u64,
    pub(super) estimates: Estimates,
    /// The share of a thread's time that GPU timing may cost, if there is a limit.
    budget: Option<f64>,
    /// What GPU timing has cost the threads. It is set only in the copy that `read` returns.
    pub(super) cost: Option<GpuCost>,
    /// For each series, how many roots sampling has left out that no estimate covers.
    /// `estimates.rs` says what a root is. This too is set only in the copy that `read` returns.
    pub(super) unestimated: HashMap<SeriesId, u64>,
}

#[derive(Clone, Default)]
pub(super) struct SeriesTotals {
    pub(super) sums: GpuSums,
    pub(super) times: Distribution,
    /// The times from an entry's start on the host until the stream reached it.
    pub(super) queue_delays: Distribution,
    /// The sum of each quantity over the timed entries only, by the quantity's position.
    pub(super) quantities: HashMap<u8, f64>,
}

/// One entry that was timed on a stream.
pub(crate) struct GpuEntry<'a> {
    /// The number of clears when it began.
    pub(crate) clears: u64,
    /// It is `None` for the guard of a metric, which is no span and adds only to `metrics`.
    pub(crate) place: Option<Place>,
    pub(crate) metrics: &'a [u32],
    /// Whether it was inside another timed entry of its series.
    pub(crate) is_nested: bool,
    pub(crate) ns: u64,
    pub(crate) self_ns: u64,
    /// The time from its start on the host until the stream reached it, if that is known.
    pub(crate) queue_ns: Option<u64>,
    /// The part of `ns` in which the stream is known to have had work waiting.
    pub(crate) backlog_ns: u64,
    pub(crate) quantities: &'a [(u8, f64)],
    /// Its weight in the estimates for the entries that were left out, if sampling is on.
    pub(crate) sample: Option<Sample>,
    /// What `ns` would have been if the entry had not been timed. A stream that has no work queued
    /// waits while the host records our events, and an entry that is left out has no such wait.
    pub(crate) ns_without_marks: u64,
    /// The same for `self_ns`.
    pub(crate) self_ns_without_marks: u64,
}

impl GpuTotals {
    /// Adds a timed entry. One that began before the last clear is ignored, since part of its time
    /// is from before that clear.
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
        let self_time_only = GpuSums { gpu_self_ns: whole.gpu_self_ns, ..GpuSums::default() };
        let node = totals.nodes.entry(place.node().0).or_default();
        node.add(if place.is_folded { &self_time_only } else { &whole });

        let series = totals.series.entry(place.series).or_default();
        if entry.is_nested {
            series.sums.add(&GpuSums { gpu_entries: 1, ..self_time_only });
        } else {
            series.sums.add(&whole);
            series.times.record(entry.ns);
            if let Some(ns) = entry.queue_ns {
                series.queue_delays.record(ns);
            }
        }
        for &(quantity, amount) in entry.quantities {
            series.quantities.entry(quantity).or_default().add(&amount);
        }
    }

    /// How many scopes of a metric were timed, and their total time.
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
        *totals = TimedTotals { clears, budget: totals.budget, ..TimedTotals::default() };
    }

    /// A copy of the totals, completed from each thread's counts. It has the cost of timing, and
    /// the estimates for the entries that sampling left out.
    pub(super) fn read<'a>(&self, threads: impl Iterator<Item = &'a GpuCells>) -> TimedTotals {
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

        // An estimate is added only to a node or a series that has sums already. A wrapper that has
        // not exited has none yet, and so has no self time from which to subtract its untimed
        // children.
        for (place, is_nested, whole) in totals.estimates.of_left_out(&left_out) {
            let self_time_only = GpuSums { gpu_estimated_rest_ns: Some(0), ..whole };
            if let Some(node) = totals.nodes.get_mut(&place.node().0) {
                node.add(if place.is_folded { &self_time_only } else { &whole });
            }
            if let Some(series) = totals.series.get_mut(&place.series) {
                series.sums.add(if is_nested { &self_time_only } else { &whole });
            }
        }
        left_out.retain(|&root, _| totals.estimates.weight_of(root).is_none());
        totals.unestimated = left_out;
        totals
    }
}
