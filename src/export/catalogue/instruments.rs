//! The exported metrics of the instruments that a program records to by explicit calls: its own
//! metrics, timers, statistics and ledgers. Memory is in `memory.rs`.
//!
//! A statistic's sum and a ledger's resource-seconds are gauges, because they can go down.
//! `promtool check metrics` objects to the name `tracing_gpu_stat_sum`, but Prometheus takes it.

use std::sync::Arc;

use super::metric::{ExportedMetric, MetricGroup, with_attributes};
use super::point::{to_attributes, unit_code};
use crate::snapshot::{
    MetricTotals, OVERFLOW_LABEL, OVERFLOW_NAME, ResourceTotals, StatTotals, TimerTotals,
};

/// The attribute that names a row. The overflow row, which counts the names past the limit, has
/// OpenTelemetry's overflow attribute in place of a name.
fn name_attribute<'a>(key: &'a str, name: &'a str) -> (&'a str, &'a str) {
    if name == OVERFLOW_NAME { (OVERFLOW_LABEL, "true") } else { (key, name) }
}

pub(super) fn add(all: &mut Vec<ExportedMetric>) {
    MetricGroup::<MetricTotals> {
        all,
        prefix: "tracing_gpu.metric",
        rows: Arc::new(|s| {
            with_attributes(s.metrics(), |m| {
                to_attributes([name_attribute("metric.name", &m.name)])
            })
        }),
    }
    .count("entries", "{entry}", "Outermost scopes that have ended", |m| m.entries)
    .time("host.time", "Time in a scope that names the metric", |m| Some(m.host_time))
    .time("host.self_time", "Time as the innermost metric", |m| Some(m.host_self_time))
    .time("host.active_time", "Self time outside waits", |m| Some(m.host_active_time))
    .count("gpu.entries", "{entry}", "Scopes that were timed on the GPU", |m| m.gpu_entries)
    .time("gpu.time", "Stream time of the timed scopes", |m| m.gpu_time);
    MetricGroup::<TimerTotals> {
        all,
        prefix: "tracing_gpu.timer",
        rows: Arc::new(|s| {
            with_attributes(s.timers(), |t| to_attributes([name_attribute("timer.name", &t.name)]))
        }),
    }
    .count("intervals", "{interval}", "Intervals that have stopped", |t| t.intervals.count())
    .time("time", "Their sum", |t| t.intervals.mean().map(|_| t.intervals.sum()))
    .histogram("duration", "The length of an interval", |t| &t.intervals)
    .gauge("running", "{interval}", "Intervals that are running", |t| Some(t.running as f64));
    // A statistic's values may be negative, so their sum is a gauge and not a counter.
    MetricGroup::<StatTotals> {
        all,
        prefix: "tracing_gpu.stat",
        rows: Arc::new(|s| {
            with_attributes(s.stats(), |stat| {
                to_attributes([
                    name_attribute("stat.name", &stat.name),
                    ("stat.unit", unit_code(stat.unit)),
                ])
            })
        }),
    }
    .count("count", "{value}", "Values added", |stat| stat.count)
    .gauge("sum", "", "Their sum", |stat| Some(stat.sum))
    .gauge("min", "", "The least", |stat| stat.min)
    .gauge("max", "", "The greatest", |stat| stat.max);
    MetricGroup::<ResourceTotals> {
        all,
        prefix: "tracing_gpu.resource",
        rows: Arc::new(|s| {
            with_attributes(s.resources(), |r| {
                to_attributes([
                    ("resource.scope", &*r.scope),
                    ("resource.state", &*r.state),
                    ("resource.name", &*r.resource),
                ])
            })
        }),
    }
    .gauge("value", "", "The amount in a scope and under it", |r| Some(r.value as f64))
    .gauge("peak", "", "The most that it has been", |r| Some(r.peak as f64))
    .gauge("time", "s", "The amount multiplied by how long it was held", |r| {
        Some(r.resource_seconds)
    });
}
