//! The counters of the GPU time of all of a span's entries. If only some entries were timed, as
//! under a budget, these are estimates.

use std::sync::Arc;

use super::buckets::Buckets;
use super::clashes::{ExportedNames, span_attributes};
use super::highest::raise_to_highest;
use super::metric::{ExportedMetric, Points};
use super::point::{MetricKind, Point};
use crate::snapshot::{GpuSums, Series};

fn counter(
    (name, description): (&'static str, &str),
    label_names: Arc<ExportedNames>,
    read: fn(&GpuSums) -> Option<u64>,
) -> ExportedMetric {
    ExportedMetric {
        name: format!("tracing_gpu.span.gpu.{name}"),
        kind: MetricKind::Sum,
        unit: "s",
        description: description.to_owned(),
        points: Box::new(move |snapshot| -> Points<'_> {
            let point = |series: &Series| {
                let ns = raise_to_highest(snapshot, (name, &series.id), read(&series.gpu)?);
                Some((span_attributes(&series.id, &label_names), Point::Sum(ns as f64 / 1e9)))
            };
            snapshot.spans().iter().filter_map(point).collect()
        }),
        buckets: Buckets::default(),
        slow_calls: None,
    }
}

pub(super) fn metrics(label_names: &Arc<ExportedNames>) -> [ExportedMetric; 2] {
    [
        counter(
            (
                "estimated_time",
                "Stream time of all entries, estimated for those that were not timed",
            ),
            label_names.clone(),
            GpuSums::whole_ns,
        ),
        counter(
            ("estimated_self_time", "Stream time of all entries outside their children, estimated"),
            label_names.clone(),
            GpuSums::whole_self_ns,
        ),
    ]
}
