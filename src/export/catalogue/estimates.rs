//! The GPU time of all of a span's entries, as counters. Under a budget these are estimates.
//!
//! An estimate is revised as samples arrive, and can fall a little. A store would take that for a
//! restart, and count the whole total again. So each counter stays at the highest value that has been
//! exported, until its estimate has passed that.

use std::hash::BuildHasher;
use std::sync::Arc;

use super::buckets::Buckets;
use super::clashes::Renamed;
use super::{Instrument, Kind, Point, Points, span_attributes};
use crate::base::sync::lock;
use crate::snapshot::{GpuSums, Series, Snapshot};

/// Raises `ns` to the highest value that was exported for this counter of a row since the same clear.
fn highest(snapshot: &Snapshot, name: &str, series: &Series, ns: u64) -> u64 {
    // An interval or a merge shares the profiler's memory, but its totals are not the profiler's.
    let is_whole_process = !snapshot.is_interval && snapshot.processes.len() == 1;
    let Some(shared) = snapshot.exported.highest_estimates.as_ref().filter(|_| is_whole_process)
    else {
        return ns;
    };
    let mut exported = lock(shared);
    // A snapshot from just before a clear may still be on its way to another exporter.
    let oldest_kept = snapshot.clears.saturating_sub(1);
    while exported.first_key_value().is_some_and(|(&(clears, _), _)| clears < oldest_kept) {
        exported.pop_first();
    }
    let counter = foldhash::quality::FixedState::default().hash_one((name, &series.id));
    let highest_ns = exported.entry((snapshot.clears, counter)).or_default();
    *highest_ns = ns.max(*highest_ns);
    *highest_ns
}

fn counter(
    (name, description): (&'static str, &str),
    keys: Arc<Renamed>,
    read: fn(&GpuSums) -> Option<u64>,
) -> Instrument {
    Instrument {
        name: format!("tracing_gpu.span.gpu.{name}"),
        kind: Kind::Sum,
        unit: "s",
        description: description.to_owned(),
        points: Box::new(move |snapshot| -> Points<'_> {
            let point = |series: &Series| {
                let ns = highest(snapshot, name, series, read(&series.gpu)?);
                Some((span_attributes(&series.id, &keys), Point::Sum(ns as f64 / 1e9)))
            };
            snapshot.spans().iter().filter_map(point).collect()
        }),
        buckets: Buckets::default(),
        slow_calls: None,
    }
}

pub(super) fn instruments(keys: &Arc<Renamed>) -> [Instrument; 2] {
    [
        counter(
            (
                "estimated_time",
                "Stream time of all entries, estimated for those that were not timed",
            ),
            keys.clone(),
            GpuSums::whole_ns,
        ),
        counter(
            ("estimated_self_time", "Stream time of all entries outside their children, estimated"),
            keys.clone(),
            GpuSums::whole_self_ns,
        ),
    ]
}
