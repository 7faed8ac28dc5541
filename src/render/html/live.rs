//! What the page gets when it is served by a running process.

use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

pub(crate) use super::overview::Overview;
use super::{Calls, key, ns};
use crate::render::Report;
use crate::snapshot::{Series, Snapshot};

/// The live page has fewer rows of kernels than a file, since it fetches them at each refresh.
const MAX_KERNELS: usize = 200;

/// One series' totals, and what it recorded in each step of the window, with the step's ends in
/// elapsed nanoseconds. The oldest step comes first.
pub(crate) type Trend<'a> = (&'a Series, Vec<(Range<u64>, Series)>);

/// The page, which begins with `data` and may ask its own server for more.
pub(crate) fn page(data: &Value) -> String {
    super::page_of(data).replacen(
        "default-src 'none';",
        "default-src 'none'; connect-src 'self';",
        1,
    )
}

/// `report` is of about the `last` part of the run, or with `None` of all of it. `totals` is always
/// of all of it.
pub(crate) fn data(
    service: &str,
    report: &Report<'_>,
    totals: &Snapshot,
    overview: &Overview<'_>,
    last: Option<Duration>,
    trend: Option<Trend<'_>>,
) -> Value {
    let calls = Calls::for_the_live_page(report, &totals.slow_calls);
    let mut data = super::data(report, &calls, MAX_KERNELS);
    data["title"] = report.header().unwrap_or_else(|| report.names.text(service)).into();
    let (outermost, failed_inside) = overview.figures(report);
    data["live"] = json!({
        "outermost": outermost,
        "failed_inside": failed_inside,
        "last_ns": ns(last),
        "origin": origin(report.snapshot),
        "start_ns": totals.elapsed_ns - report.snapshot.elapsed_ns,
        "covered_ns": report.snapshot.elapsed_ns,
        // The slow calls' times are by the process's clock, and the reader's may differ from that.
        "end_unix_ms": UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64,
        "is_everything": !report.snapshot.is_interval,
        "is_enabled": report.snapshot.enabled,
        "trend": trend.map(|trend| self::trend(report, trend)),
    });
    data
}

/// What a paused page gets when its reader chooses another series.
pub(crate) fn trend_alone(report: &Report<'_>, trend: Option<Trend<'_>>) -> Value {
    json!({"origin": origin(report.snapshot), "trend": trend.map(|trend| self::trend(report, trend))})
}

/// What the page gets when its reader opens a call. `report` is of the whole run.
pub(crate) fn call(report: &Report<'_>, key: &str) -> Value {
    json!({"call": Calls::for_the_live_page(report, &report.snapshot.slow_calls).find(key)})
}

/// The elapsed times of two answers can be compared only if their origins are the same.
fn origin(snapshot: &Snapshot) -> Value {
    let process = snapshot.processes.first().map(|process| &process.id);
    json!({"process": process, "clears": snapshot.clears})
}

fn trend(report: &Report<'_>, (series, steps): Trend<'_>) -> Value {
    let has_latency = series.has_latency();
    let steps = steps.iter().map(|(ends, step)| {
        // A step has too few entries to tell by itself whether the span is async.
        let times = if has_latency { &step.lifetime_distribution } else { &step.host_distribution };
        json!({
            "start_ns": ends.start,
            "length_ns": ends.end - ends.start,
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
