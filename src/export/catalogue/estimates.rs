//! The GPU time of all of a span's entries, as counters. Under a budget these are estimates.

use std::sync::Arc;

use super::buckets::Buckets;
use super::clashes::Renamed;
use super::highest::highest;
use super::{Instrument, Kind, Point, Points, span_attributes};
use crate::snapshot::{GpuSums, Series};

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
                let ns = highest(snapshot, (name, &series.id), read(&series.gpu)?);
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
