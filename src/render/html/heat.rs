//! The data of the page's heat map, which has a row for each span and a column for each rank.

use std::cmp::Reverse;

use foldhash::HashSet;
use serde_json::{Value, json};

use super::key;
use crate::render::Report;
use crate::render::human::total;
use crate::render::ranks::{Clock, Lag, is_estimated};

/// The most spans in the map.
const MAX_ROWS: usize = 50;
/// With very many ranks the map has fewer rows, so that it stays within this many cells.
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

/// The rows for one kind of time. The spans that the sentences on stragglers name come first, even
/// if `--top` or `--filter` has left them out.
fn rows(report: &Report<'_>, lags: &[Lag<'_>], clock: Clock) -> Value {
    let processes = report.snapshot.processes().len();
    let named = lags.iter().filter(|lag| lag.clock == clock).map(|lag| (lag.series, true));
    let mut others = report.spans.clone();
    if clock != Clock::Host {
        others.sort_by_cached_key(|series| Reverse(total(clock.times(series).map(|(_, ns)| ns))));
    }
    let max_rows = MAX_ROWS.min(MAX_CELLS / processes.max(1));
    let (mut seen, mut rows) = (HashSet::default(), Vec::new());
    for (series, has_straggler) in named.chain(others.into_iter().map(|series| (series, false))) {
        if rows.len() == max_rows {
            break;
        }
        if !seen.insert(&series.id) {
            continue;
        }
        let Some(median) = clock.median(series) else { continue };
        let mut times = vec![None; processes];
        for (process, ns) in clock.times(series) {
            times[process] = Some(ns);
        }
        rows.push(json!({
            "span": key(series.id.key()),
            "name": report.names.of(&series.id, None),
            "short_name": report.names.short(&series.id),
            "times": times,
            "median": median,
            "has_straggler": has_straggler,
            "is_estimated": clock == Clock::Gpu && is_estimated(series),
        }));
    }
    rows.into()
}
