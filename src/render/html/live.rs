//! The data of the live page, which a running process serves. The page shows a *window*, which is
//! either the recent past or the whole run, and fetches new data every few seconds.

use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

pub(crate) use super::overview::Overview;
use super::{CallLists, key, ns};
use crate::render::Report;
use crate::snapshot::{Series, Snapshot};

/// The most rows of kernels. It is lower than in a file, since the rows are fetched again at each
/// refresh.
const MAX_KERNELS: usize = 200;

/// What the page needs to plot one series over time: the series' totals, and what it recorded in
/// each step of the window, the oldest step first. A step's range is in nanoseconds of elapsed
/// time.
pub(crate) type Trend<'a> = (&'a Series, Vec<(Range<u64>, Series)>);

/// The page's HTML, which shows `data` at first. Unlike a file, it is allowed to make requests to
/// its own server.
pub(crate) fn page(data: &Value) -> String {
    super::page_of(data).replacen(
        "default-src 'none';",
        "default-src 'none'; connect-src 'self';",
        1,
    )
}

/// The data for one refresh. `report` covers the window: about the `last` part of the run, or with
/// `None` the whole run. `totals` always covers the whole run.
pub(crate) fn data(
    service: &str,
    report: &Report<'_>,
    totals: &Snapshot,
    overview: &Overview<'_>,
    last: Option<Duration>,
    trend: Option<Trend<'_>>,
) -> Value {
    let calls = CallLists::for_the_live_page(report, &totals.slow_calls);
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
        // The slow calls' times come from the process's clock, which may differ from the browser's.
        "end_unix_ms": UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64,
        "is_everything": !report.snapshot.is_interval,
        "is_enabled": report.snapshot.enabled,
        "trend": trend.map(|trend| self::trend(report, trend)),
    });
    data
}

/// The answer to a paused page whose reader has chosen another series to plot.
pub(crate) fn trend_alone(report: &Report<'_>, trend: Option<Trend<'_>>) -> Value {
    json!({"origin": origin(report.snapshot), "trend": trend.map(|trend| self::trend(report, trend))})
}

/// The answer to a page whose reader has opened the slow call with this key. `report` must cover
/// the whole run.
pub(crate) fn call(report: &Report<'_>, key: &str) -> Value {
    json!({"call": CallLists::for_the_live_page(report, &report.snapshot.slow_calls).find(key)})
}

/// Says what the snapshot's elapsed times count from: which process, and which `clear`. The page
/// can compare the elapsed times of two answers only if their origins are the same.
fn origin(snapshot: &Snapshot) -> Value {
    let process = snapshot.processes.first().map(|process| &process.id);
    json!({"process": process, "clears": snapshot.clears})
}

fn trend(report: &Report<'_>, (series, steps): Trend<'_>) -> Value {
    let has_latency = series.has_latency();
    let steps = steps.iter().map(|(ends, step)| {
        // The whole series decides which times are plotted, since one step has too few entries to
        // show whether the span is async.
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
