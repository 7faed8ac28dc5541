//! The tables of host time, latency and quantities, which have a row for each series.

use std::cmp::Reverse;
use std::time::Duration;

use super::table::{Cell, Table, split_tail};
use super::{Report, more};
use crate::snapshot::figures::Value;
use crate::snapshot::{Distribution, Figures, Series, Unit, per_second};

/// A row that would be folded into the `… 7 more` line is shown after all if it has an *outlier*:
/// an entry that took at least this long, and over [`OUTLIER_RATIO`] times the row's p99.
const LEAST_OUTLIER: Duration = Duration::from_millis(1);
const OUTLIER_RATIO: u32 = 10;
/// The most rows that are shown only because of an outlier.
const MAX_OUTLIERS: usize = 5;

/// The mean, the p50, the p99 and the maximum.
pub(super) fn distribution_cells(times: &Distribution) -> [Cell; 4] {
    [times.mean(), times.quantile(0.5), times.quantile(0.99), times.longest()].map(Cell::measured)
}

/// The number of calls that failed, the number in flight, and the age of the oldest in flight.
pub(super) fn call_figures(series: &Series) -> [Cell; 3] {
    let [failed, in_flight] = [series.failed(), series.in_flight()].map(Cell::unless_zero);
    [failed, in_flight, Cell::measured(series.oldest())]
}

/// How long a series' calls take: their latency if it is timed by that, and otherwise their host
/// time.
#[cfg(feature = "cli")]
pub(crate) fn call_times(series: &Series) -> &Distribution {
    if series.has_latency() { &series.lifetime_distribution } else { &series.host_distribution }
}

/// The rate of the quantity `field` per second of host time, of latency and of GPU time. A rate
/// that would mean nothing for this series is `None`.
pub(super) fn rates(series: &Series, field: &str) -> [Option<f64>; 3] {
    let over_latency = || per_second(series.quantity(field)?, series.lifetime_ns?);
    // Polls take almost none of an async call's time, so a rate over host time would mislead.
    if series.has_latency() {
        [None, over_latency(), series.gpu_rate(field)]
    } else {
        [series.rate(field), None, series.gpu_rate(field)]
    }
}

/// The headings of the figures that have a column in the table of spans.
pub(super) fn headings() -> Vec<&'static str> {
    let mut headings = Vec::new();
    Series::default().visit(&mut |figure, _| headings.extend(figure.heading));
    headings
}

/// A series' cell under each of the [`headings`].
pub(super) fn figures(series: &Series) -> Vec<Cell> {
    let mut cells = Vec::new();
    series.visit(&mut |shown, value| {
        if shown.heading.is_none() {
            return;
        }
        // If a series has entries, a time of zero is a real measurement and is shown. Any other
        // zero, including an open time of zero, is left blank.
        let shows_zero = shown.is_time() && series.entries > 0 && shown.key != "open_ns";
        let number = match value {
            Value::Total(number) => Some(number).filter(|&number| number > 0 || shows_zero),
            Value::Measured(number) => number,
            Value::Distribution(_) => None,
        };
        let show = if shown.is_time() { Cell::nanos } else { Cell::count };
        let mut cell = number.map(show).unwrap_or_default();
        if shown.key == "host_ns" {
            // When the page sorts by total, the time of open entries counts too, as it does in the
            // snapshot's own order.
            cell.value = Some(series.host_and_open_ns() as f64);
        }
        cells.push(cell);
    });
    cells
}

/// The longest entry of a series, if it is far longer than the others.
fn outlier(series: &Series) -> Option<Duration> {
    let (longest, p99) =
        (series.host_distribution.longest()?, series.host_distribution.quantile(0.99)?);
    (longest >= LEAST_OUTLIER && longest > p99.saturating_mul(OUTLIER_RATIO)).then_some(longest)
}

/// The table of host times.
pub(super) fn times(report: &Report<'_>) -> Table {
    let mut table =
        Table::new(["span"].into_iter().chain(headings()).chain(["mean", "p50", "p99", "max"]));
    let has_a_row =
        |series: &&Series| series.entries > 0 || series.open_ns > 0 || series.errors > 0;
    let rows: Vec<&Series> = report.spans.iter().copied().filter(has_a_row).collect();
    let (shown, tail) = split_tail(&rows, report.full);
    let mut tail = tail.to_vec();
    tail.sort_by_key(|series| Reverse(outlier(series)));
    let (with_outliers, tail) =
        tail.split_at(tail.partition_point(|series| outlier(series).is_some()).min(MAX_OUTLIERS));
    for series in shown.iter().chain(with_outliers) {
        let name = report.names.of(&series.id, None)
            + if report.entries_are_polls(series) { " (polls)" } else { "" };
        let cells =
            figures(series).into_iter().chain(distribution_cells(&series.host_distribution));
        table.row([name.into()].into_iter().chain(cells));
    }
    if !tail.is_empty() {
        let mut sum = Series::default();
        for series in tail {
            sum.add(series);
        }
        // A span's total includes the totals of its children, so a sum of totals would count time
        // twice.
        let figures = headings().into_iter().zip(figures(&sum)).map(|(heading, cell)| {
            if ["total", "open"].contains(&heading) { Cell::default() } else { cell }
        });
        let longest = tail.iter().filter_map(|series| series.host_distribution.longest()).max();
        let only_max = [None, None, None, longest].map(Cell::measured);
        table.row([more(tail.len()).into()].into_iter().chain(figures).chain(only_max));
    }
    table
}

/// The table of latencies, which has the async spans and the waits.
pub(super) fn calls(report: &Report<'_>) -> Table {
    let mut rows: Vec<&Series> =
        report.spans.iter().copied().filter(|series| report.has_latency(series)).collect();
    rows.sort_by_key(|series| Reverse(series.lifetime_ns));
    let kind = if rows.iter().all(|series| report.entries_are_polls(series)) {
        "async span"
    } else {
        "async span or wait"
    };
    let headings = [
        kind,
        "calls",
        "failed",
        "errors",
        "total latency",
        "mean",
        "p50",
        "p99",
        "max",
        "in flight",
        "oldest",
    ];
    Table::of(headings, &rows, report.full, |series| {
        let [mean, p50, p99, max] = distribution_cells(&series.lifetime_distribution);
        let [failed, in_flight, oldest] = call_figures(series);
        // A file from an earlier release does not count failed calls, so the errors of its entries
        // are shown instead.
        let errors = Cell::unless_zero(if series.failed.is_none() { series.errors } else { 0 });
        let (name, total) =
            (Cell::span(&report.names, &series.id), Cell::measured(series.lifetime()));
        let calls = Cell::count(series.closed);
        [name, calls, failed, errors, total, mean, p50, p99, max, in_flight, oldest]
    })
    .ordered_by("total latency")
}

pub(super) fn quantities(report: &Report<'_>) -> Table {
    let (names, full) = (&report.names, report.full);
    let headings = ["span", "quantity", "sum", "rate", "over latency", "on the GPU"];
    let rows: Vec<(&Series, &String, f64)> = (report.spans.iter().copied())
        .flat_map(|series| series.quantities.iter().map(move |(field, &sum)| (series, field, sum)))
        .collect();
    Table::of(headings, &rows, full, |&(series, field, sum)| {
        let unit = report.snapshot.unit(field).unwrap_or(Unit::Count);
        let [on_host, over_latency, on_gpu] = rates(series, field)
            .map(|rate| rate.map(|rate| Cell::rate(rate, unit)).unwrap_or_default());
        let (name, sum) = (Cell::span(names, &series.id), Cell::amount(sum, unit));
        [name, names.text(field).into(), sum, on_host, over_latency, on_gpu]
    })
}
