//! The metrics that have a point for each series of spans. Most of them come from the table of
//! figures in `snapshot/figures.rs`, and each quantity adds one more.

use std::sync::Arc;

use super::buckets::Buckets;
use super::clashes::{ExportedNames, span_attributes};
use super::exemplars;
use super::metric::{ExportedMetric, MetricGroup, with_attributes};
use super::point::{MetricKind, Point, quantity_name, unit_code};
use crate::snapshot::figures::{FigureInfo, Value};
use crate::snapshot::{Series, Unit};

/// Adds the metric of one figure, such as `entries`, if that figure is exported. `example` is any
/// value of the figure, and serves only to tell its type.
fn add_figure<'a>(
    group: MetricGroup<'a, Series>,
    (shown, example): (FigureInfo, Value<'_>),
    label_names: &Arc<ExportedNames>,
) -> MetricGroup<'a, Series> {
    let Some((name, unit, about)) = shown.metric else { return group };
    let kind = match example {
        Value::Distribution(_) => MetricKind::Histogram,
        _ if shown.is_gauge && shown.is_time() => MetricKind::Gauge,
        _ if shown.is_gauge => MetricKind::UpDownCounter,
        _ if shown.is_time() => MetricKind::Sum,
        _ => MetricKind::Count,
    };
    let seconds = |ns: u64| Point::Sum(ns as f64 / 1e9);
    let group =
        group.add(name, (kind, unit), about, move |series| match series.figure(shown.key)? {
            // A metrics store keeps the last value that was pushed for a gauge for minutes. So a
            // level that has no value now, such as the age of the oldest call when none is in
            // flight, is sent as zero. It is left out only if calls in flight were not measured at
            // all.
            Value::Measured(level) if shown.is_gauge => {
                let level = level.or(series.in_flight.map(|_| 0))? as f64;
                Some(Point::Level(if shown.is_time() { level / 1e9 } else { level }))
            }
            Value::Total(ns) if shown.is_time() => (series.entries > 0).then(|| seconds(ns)),
            Value::Measured(ns) if shown.is_time() => ns.map(seconds),
            // The count of errors is exported even at zero. If the counter first appeared at 1,
            // Prometheus's `rate` would miss the first error.
            Value::Total(0) if shown.key == "errors" => {
                (series.entries > 0).then_some(Point::Count(0))
            }
            Value::Total(count) => (count > 0).then_some(Point::Count(count)),
            Value::Measured(count) => count.map(Point::Count),
            Value::Distribution(times) => (!times.is_empty()).then_some(Point::Histogram(times)),
        });
    if let Some(added) = group.all.last_mut() {
        added.slow_calls = exemplars::call_test_for(shown.key)
            .map(|counts_call| (label_names.clone(), counts_call));
        if shown.key == "lifetime_distribution" {
            added.buckets = Buckets::Fine;
        }
    }
    group
}

pub(super) fn add(
    all: &mut Vec<ExportedMetric>,
    label_names: Arc<ExportedNames>,
    quantities: &[(String, Unit)],
) {
    let names_for_rows = label_names.clone();
    let mut group = MetricGroup::<Series> {
        all,
        prefix: "tracing_gpu.span",
        rows: Arc::new(move |s| {
            with_attributes(s.spans(), |series| span_attributes(&series.id, &names_for_rows))
        }),
    };
    let mut figures = Vec::new();
    let example = Series::default();
    example.visit(&mut |shown, value| figures.push((shown, value)));
    for figure in figures {
        group = add_figure(group, figure, &label_names);
    }
    let names = ExportedNames::quantities(quantities);
    for (field, unit) in quantities.iter().cloned() {
        let name = quantity_name(names.get(&field));
        let about = format!("Sum of the span field {field}");
        group = group.add(&name, (MetricKind::Sum, unit_code(unit)), &about, move |series| {
            series.quantity(&field).map(Point::Sum)
        });
    }
}
