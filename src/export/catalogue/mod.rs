//! The list of the metrics that are exported. Every exporter takes its names and values from here,
//! so that they all agree.
//!
//! An [`ExportedMetric`] has a name, a unit, and a function that reads its *points* from a
//! snapshot. A point is the value of one series, such as the entries of the span `forward`, and
//! comes with the attributes that tell that series from the others. `metric.rs` and `point.rs`
//! define those types. `spans.rs`, `kernels.rs` and the like each list the metrics of one part of a
//! snapshot.

// The bridge has no histograms, and so no buckets and no exemplars.
#[cfg_attr(not(any(feature = "otlp", feature = "live")), allow(unused))]
pub(crate) mod buckets;
mod clashes;
mod devices;
mod estimates;
#[cfg_attr(not(any(feature = "otlp", feature = "live")), allow(unused))]
pub(crate) mod exemplars;
mod health;
mod highest;
mod idle;
mod instruments;
mod kernels;
mod memory;
mod metric;
mod point;
pub(crate) mod prometheus;
mod spans;

use std::sync::Arc;

use self::buckets::Buckets;
use self::clashes::ExportedNames;
pub(crate) use self::metric::ExportedMetric;
pub(crate) use self::point::{Attributes, MetricKind, Point};
use crate::snapshot::{ExportState, Unit};
#[cfg(feature = "live")]
use crate::snapshot::{OVERFLOW_LABEL, Snapshot};

/// Lists every exported metric. A name that the program makes at run time, such as a span's or a
/// timer's, goes in an attribute. So the list depends only on the profiler's settings.
pub(crate) fn metrics(
    exported: &ExportState,
    quantities: &[(String, Unit)],
) -> Vec<ExportedMetric> {
    let label_names = Arc::new(ExportedNames::labels(&exported.labels));
    let mut all = Vec::new();
    spans::add(&mut all, label_names.clone(), quantities);
    all.extend(estimates::metrics(&label_names));
    all.extend(kernels::metrics());
    all.extend(idle::metrics(&label_names));
    instruments::add(&mut all);
    memory::add(&mut all, label_names);
    devices::add(&mut all);
    health::add(&mut all);
    all.retain(|metric| !exported.left_out.contains(&metric.name.as_str()));
    if let Some(bounds) = &exported.buckets {
        for metric in &mut all {
            metric.buckets = Buckets::Chosen(bounds.clone());
        }
    }
    all
}

/// Lists the exported metrics of one snapshot. A snapshot that was stored or merged does not have
/// the settings of the profiler that made it, so the labels are also gathered from its rows.
#[cfg(feature = "live")]
pub(crate) fn metrics_of(snapshot: &Snapshot) -> Vec<ExportedMetric> {
    let in_rows = snapshot.spans.iter().flat_map(|series| series.labels().keys());
    let all: std::collections::BTreeSet<&String> =
        in_rows.chain(&snapshot.exported.labels).collect();
    let labels = all.into_iter().filter(|label| *label != OVERFLOW_LABEL).cloned().collect();
    metrics(
        &ExportState { labels, ..snapshot.exported.clone() },
        &Vec::from_iter(snapshot.units.clone()),
    )
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_two_metrics_have_one_name_in_prometheus() {
        let fields = ["a", "a.", "a_2", "a.2", "a-total", "a_bytes", "total", "_", "-", "2"];
        let units = [Unit::Count, Unit::Bytes, Unit::Count].into_iter().cycle();
        let all = metrics(
            &ExportState::default(),
            &Vec::from_iter(fields.map(String::from).into_iter().zip(units)),
        );
        let names = all.iter().map(|one| prometheus::metric_name(&one.name, one.kind, one.unit));
        assert_eq!(BTreeSet::from_iter(names).len(), all.len());
        assert_eq!(BTreeSet::from_iter(all.iter().map(|one| &one.name)).len(), all.len());
    }

    #[test]
    fn every_histogram_can_be_left_out() {
        let left_out = crate::snapshot::histograms_left_out("none").unwrap();
        let all = metrics(&ExportState { left_out, ..ExportState::default() }, &[]);
        assert!(all.iter().all(|one| one.kind != MetricKind::Histogram));
    }

    #[test]
    fn only_utilizations_are_ratios_in_prometheus() {
        let all = metrics(&ExportState::default(), &[]);
        let names = all.iter().map(|one| prometheus::metric_name(&one.name, one.kind, one.unit));
        assert_eq!(
            Vec::from_iter(names.filter(|name| name.ends_with("_ratio"))),
            ["hw_gpu_utilization_ratio", "hw_gpu_memory_utilization_ratio"]
        );
    }
}
