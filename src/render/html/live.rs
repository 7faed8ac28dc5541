//! What the page gets when it is served by a running process.

use std::time::Duration;

use serde_json::{Value, json};

pub(crate) use super::overview::Overview;
use super::{Files, key, ns};
use crate::render::Report;
use crate::snapshot::Series;

/// One series' totals, and what it recorded in each step of the window, with the step's length in
/// nanoseconds. The oldest step comes first.
pub(crate) type Trend<'a> = (&'a Series, Vec<(u64, Series)>);

/// The page, which begins with `data` and may ask its own server for more.
pub(crate) fn page(data: &Value) -> String {
    super::page_of(data).replacen(
        "default-src 'none';",
        "default-src 'none'; connect-src 'self';",
        1,
    )
}

/// `report` is of about the `last` part of the run, or with `None` of all of it.
pub(crate) fn data(
    service: &str,
    report: &Report<'_>,
    overview: &Overview<'_>,
    last: Option<Duration>,
    trend: Option<Trend<'_>>,
) -> Value {
    let mut data = super::data(report, Files::FromTheListener);
    data["title"] = report.header().unwrap_or_else(|| report.names.text(service)).into();
    let (outermost, failed_inside) = overview.figures(report);
    data["live"] = json!({
        "outermost": outermost,
        "failed_inside": failed_inside,
        "last_ns": ns(last),
        "covered_ns": report.snapshot.elapsed_ns,
        "is_everything": !report.snapshot.is_interval,
        "is_enabled": report.snapshot.enabled,
        "trend": trend.map(|trend| self::trend(report, trend)),
    });
    data
}

fn trend(report: &Report<'_>, (series, steps): Trend<'_>) -> Value {
    let has_latency = series.has_latency();
    let steps = steps.iter().map(|(length_ns, step)| {
        // A step has too few entries to tell by itself whether the span is async.
        let times = if has_latency { &step.lifetime_distribution } else { &step.host_distribution };
        json!({
            "length_ns": length_ns,
            "calls": if has_latency { step.closed } else { step.entries },
            "errors": if has_latency { step.failed() } else { step.errors },
            "p50_ns": ns(times.quantile(0.5)),
            "p99_ns": ns(times.quantile(0.99)),
            "max_ns": ns(times.longest()),
        })
    });
    json!({
        "key": key(series.id.key()),
        "name": report.names.of(&series.id, None),
        "has_latency": has_latency,
        "steps": Value::from_iter(steps),
    })
}
