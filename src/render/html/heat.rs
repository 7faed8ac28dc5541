//! The page's heat map of ranks by spans.

use std::cmp::Reverse;

use foldhash::HashSet;
use serde_json::{Value, json};

use super::key;
use crate::render::Report;
use crate::render::human::total;
use crate::render::ranks::{Clock, Lag, is_estimated};

const MAX_ROWS: usize = 50;
/// With very many ranks there are fewer rows.
const MAX_CELLS: usize = 1_000_000;

pub(super) fn map(report: &Report<'_>) -> Value {
    let lags = report.lags();
    let opens_on = match lags.first().map_or(Clock::Host, |lag| lag.clock) {
        Clock::Host => "host",
        Clock::Gpu => "gpu",
        Clock::Kernel => "kernel",
    };
    json!({
        "ranks": Value::from_iter(report.snapshot.processes().iter().map(ToString::to_string)),
        "opens_on": opens_on,
        "host": rows(report, &lags, Clock::Host),
        "gpu": rows(report, &lags, Clock::Gpu),
        "kernel": rows(report, &lags, Clock::Kernel),
    })
}

/// The spans that the stragglers' sentences name come first, even if a selection left them out.
fn rows(report: &Report<'_>, lags: &[Lag<'_>], clock: Clock) -> Value {
    let processes = report.snapshot.processes().len();
    let named = lags.iter().filter(|lag| lag.clock == clock).map(|lag| (lag.series, true));
    let mut others = report.spans.clone();
    if clock != Clock::Host {
        others.sort_by_cached_key(|series| Reverse(total(clock.times(series).map(|(_, ns)| ns))));
    }
    let mut seen = HashSet::default();
    let spans = named.chain(others.into_iter().map(|series| (series, false)));
    let rows =
        spans.filter(|(series, _)| seen.insert(&series.id)).filter_map(|(series, is_named)| {
            let median = clock.median(series)?;
            let mut times = vec![None; processes];
            clock.times(series).for_each(|(process, ns)| times[process] = Some(ns));
            Some(json!({
                "span": key(series.id.key()),
                "name": report.names.of(&series.id, None),
                "short_name": report.names.short(&series.id),
                "times": times,
                "median": median,
                "has_straggler": is_named,
                "is_estimated": clock == Clock::Gpu && is_estimated(series),
            }))
        });
    rows.take(MAX_ROWS.min(MAX_CELLS / processes.max(1))).collect()
}
