//! The data of the page's table of spans, and of each span's *card*, which is the panel that
//! describes the chosen span.

use serde_json::{Value, json};

use super::{key, ns, tables};
use crate::render::human::{amount, bytes, count, nanos, rate};
use crate::render::table::{Cell, Table};
use crate::render::{Report, kernels, series};
use crate::snapshot::{Distribution, Series, Unit, figures};

/// The tooltips of the columns' headings. A column that is not listed here uses the description of
/// its exported metric.
const MEANINGS: [(&str, &str); 13] = [
    ("span", "Its name and labels"),
    ("open", "Time so far of entries that have not exited"),
    ("calls", "Of an async span, whose entries are polls, or of a wait"),
    ("failed", "Calls that ended having had an error or a panic"),
    ("in flight", "Calls that have begun and not ended"),
    ("oldest", "The age of the oldest call in flight"),
    ("mean", "Host time of an entry, or latency of an async call or a wait"),
    ("p50", "Host time of an entry, or latency of an async call or a wait, within 5%"),
    ("p99", "Host time of an entry, or latency of an async call or a wait, within 5%"),
    ("max", "Host time of an entry, or latency of an async call or a wait"),
    ("gpu", "Time on the stream, idle gaps included"),
    ("gpu self", "GPU time less that of timed children"),
    ("kernel", "Run time of the kernels launched inside it"),
];

fn meaning(heading: &str) -> Option<&'static str> {
    let mut meaning = MEANINGS.iter().find(|(known, _)| *known == heading).map(|(_, text)| *text);
    Series::default().visit(&mut |figure, _| {
        let exported = figure.metric.filter(|_| figure.heading == Some(heading));
        meaning = meaning.or(exported.map(|(_, _, description)| description));
    });
    meaning
}

/// The table of spans. It has the columns of the text report's table of host times, and further
/// columns for calls, GPU time and kernel time.
pub(super) fn table(report: &Report<'_>) -> Option<Value> {
    let others = [
        "calls",
        "failed",
        "in flight",
        "oldest",
        "mean",
        "p50",
        "p99",
        "max",
        "gpu",
        "gpu self",
        "kernel",
    ];
    let mut table = Table::new(["span"].into_iter().chain(series::headings()).chain(others));
    for series in &report.spans {
        let mut row = vec![Cell::span(&report.names, &series.id)];
        row.extend(series::figures(series));
        if report.has_latency(series) {
            row.push(Cell::count(series.closed));
            row.extend(series::call_figures(series));
            row.extend(series::distribution_cells(&series.lifetime_distribution));
        } else {
            row.extend(<[Cell; 4]>::default());
            row.extend(series::distribution_cells(&series.host_distribution));
        }
        row.extend(
            [series.gpu_time(), series.gpu_self_time()]
                .map(|time| Cell { caveat: partly_timed(series), ..Cell::measured(time) }),
        );
        row.extend(kernels::sums(&series.kernels).into_iter().take(1));
        table.row(row);
    }
    tables::table("Spans", &table.ordered_by("total"), meaning)
}

/// A sentence that says so, if only some of a series' entries were timed on the GPU.
fn partly_timed(series: &Series) -> Option<String> {
    let (timed, entries) = (series.gpu_entries(), series.entries);
    (1..entries)
        .contains(&timed)
        .then(|| format!("GPU time covers {} of {} entries.", count(timed), count(entries)))
}

/// The data of one series' card.
pub(super) fn span(report: &Report<'_>, series: &Series) -> Value {
    let distributions = [
        report.has_latency(series).then_some(("latency", &series.lifetime_distribution)),
        Some(("host time", &series.host_distribution)),
        Some(("GPU time", &series.gpu_distribution)),
        Some(("queue delay", &series.gpu_queue_distribution)),
    ];
    let distributions =
        distributions.into_iter().flatten().filter(|(_, values)| !values.is_empty());
    let mut span = json!({
        "key": key(series.id.key()),
        "name": report.names.of(&series.id, None),
        "short_name": report.names.short(&series.id),
        "target": report.names.text(series.target()),
        "kind": report.has_latency(series).then(|| if report.entries_are_polls(series) { "async" } else { "wait" }),
        "lines": lines(report, series),
        "distributions": Value::from_iter(distributions.map(distribution)),
    });
    series.visit(&mut |figure, value| match value {
        figures::Value::Total(total) => span[figure.key] = total.into(),
        figures::Value::Measured(total) => span[figure.key] = total.into(),
        figures::Value::Distribution(_) => {}
    });
    span
}

/// The sentences on a span's card.
fn lines(report: &Report<'_>, series: &Series) -> Vec<String> {
    let quantities = series.quantities.iter().map(|(field, &sum)| {
        let unit = report.snapshot.unit(field).unwrap_or(Unit::Count);
        let rates =
            series::rates(series, field).into_iter().zip(["host time", "latency", "GPU time"]);
        let rates: Vec<String> = rates
            .filter_map(|(per_second, of)| Some(format!("{} of {of}", rate(per_second?, unit))))
            .collect();
        let at = if rates.is_empty() { "" } else { ", at " };
        let (field, sum) = (report.names.text(field), amount(sum, unit));
        format!("{field}: {sum} in all{at}{}.", rates.join(" and "))
    });
    let memory = series.memory.iter().map(|(kind, used)| {
        let [peak, all] = [used.peak_bytes, used.total_bytes].map(bytes);
        format!("Its {} memory peaked at {peak}, and it allocated {all} in all.", kind.name())
    });
    let polls = "It is async: its entries are polls, and its host time is spent polling.";
    let others = [
        report.entries_are_polls(series).then(|| polls.to_owned()),
        in_flight(series),
        (series.failed() > 0).then(|| {
            format!("Of its {} calls, {} failed.", count(series.closed), count(series.failed()))
        }),
        partly_timed(series),
        (series.open_ns > 0).then(|| format!("It has been open for {}.", nanos(series.open_ns))),
    ];
    let others = others.into_iter().chain(launched(series)).flatten();
    quantities.chain(memory).chain(others).collect()
}

fn in_flight(series: &Series) -> Option<String> {
    let age = nanos(series.oldest_ns?);
    Some(match series.in_flight() {
        1 => format!("One call has been in flight for {age}."),
        calls => format!("{} calls are in flight, the oldest for {age}.", count(calls)),
    })
}

/// The sentences on a series' kernels and copies.
fn launched(series: &Series) -> [Option<String>; 3] {
    let [kernel, own, launches, copy, copied] =
        kernels::sums(&series.kernels).map(|cell| cell.text);
    let is_replay = series.entries == 0 && series.open_ns == 0 && !kernel.is_empty();
    let replay =
        "It has no entries here: a graph replayed its kernels, or they were launched earlier.";
    [
        (!kernel.is_empty()).then(|| {
            format!(
                "Its kernels ran for {kernel}, and {own} of that was its own. Launches: {launches}."
            )
        }),
        (!copy.is_empty()).then(|| format!("Its copies took {copy}, for {copied}.")),
        is_replay.then(|| replay.to_owned()),
    ]
}

fn distribution((title, values): (&str, &Distribution)) -> Value {
    json!({
        "title": title,
        "count": values.count(),
        "mean_ns": ns(values.mean()),
        "p50_ns": ns(values.quantile(0.5)),
        "p99_ns": ns(values.quantile(0.99)),
        "min_ns": ns(values.min()),
        "max_ns": ns(values.longest()),
        "zero_count": values.zero_count(),
        "buckets": values.buckets(),
    })
}
