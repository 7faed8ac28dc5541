//! The spans as CSV, a row each, with times in nanoseconds.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::Duration;

use csv::{QuoteStyle, WriterBuilder};

use crate::base::text::printable;
use crate::render::Report;
use crate::render::human::total;
use crate::snapshot::Series;
use crate::snapshot::figures::Value;

/// Far more than a layer can be given. With no limit, a small file could ask for a vast one.
const MAX_FIELDS: usize = 1000;

/// The figures whose columns come before the quantities. Programs count on the places of those, so
/// every other column goes at the end.
const FIRST_FIGURES: [&str; 13] = [
    "entries",
    "host_ns",
    "host_self_ns",
    "open_ns",
    "host_distribution",
    "closed",
    "lifetime_ns",
    "lifetime_distribution",
    "gpu_entries",
    "gpu_ns",
    "gpu_self_ns",
    "gpu_distribution",
    "gpu_queue_distribution",
];

/// The figures whose columns come after those of the ranks' kernel time.
const LAST_FIGURES: [&str; 4] = ["failed", "in_flight", "stuck", "oldest_ns"];

/// A series' figures, each under its heading: those before the quantities, and those after them.
fn figures(series: &Series) -> [Vec<(String, Option<u64>)>; 2] {
    let mut cells: [Vec<(String, Option<u64>)>; 2] = Default::default();
    series.visit(&mut |shown, value| {
        let side = usize::from(!FIRST_FIGURES.contains(&shown.key));
        match value {
            Value::Total(total) => cells[side].push((shown.key.to_owned(), Some(total))),
            Value::Measured(total) => cells[side].push((shown.key.to_owned(), total)),
            Value::Distribution(times) => {
                let of = shown.key.trim_end_matches("_distribution");
                let mut add = |side: usize, part: &str, time: Option<Duration>| {
                    cells[side]
                        .push((format!("{of}_{part}_ns"), time.map(|time| time.as_nanos() as u64)));
                };
                if of != "gpu_queue" {
                    add(side, "mean", times.mean());
                }
                add(side, "p50", times.quantile(0.5));
                add(side, "p99", times.quantile(0.99));
                add(1, "max", times.longest());
            }
        }
    });
    let host_times = || series.by_process.iter().map(|share| share.host_ns);
    let ranks = series.by_process.len() as u64;
    let over_ranks = [
        ("ranks", Some(ranks).filter(|&ranks| ranks > 0)),
        ("rank_min_host_ns", host_times().min()),
        ("rank_mean_host_ns", series.host_ns.checked_div(ranks)),
        ("rank_max_host_ns", host_times().max()),
    ];
    cells[0].extend(over_ranks.map(|(heading, value)| (heading.to_owned(), value)));
    let kernel_times = || series.kernel_ns_by_process.iter().map(|share| share.kernel_ns);
    let mean_ns = total(kernel_times()).checked_div(kernel_times().len() as u64);
    let over_ranks = [
        ("rank_min_kernel_ns", kernel_times().min()),
        ("rank_mean_kernel_ns", mean_ns),
        ("rank_max_kernel_ns", kernel_times().max()),
    ];
    cells[1].extend(over_ranks.map(|(heading, value)| (heading.to_owned(), value)));
    cells[1].sort_by_key(|(heading, _)| LAST_FIGURES.contains(&heading.as_str()));
    let estimates = [
        ("gpu_estimated_ns", series.gpu.whole_ns()),
        ("gpu_estimated_self_ns", series.gpu.whole_self_ns()),
    ];
    cells[1].extend(estimates.map(|(heading, value)| (heading.to_owned(), value)));
    cells
}

/// A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first.
fn text(text: &str) -> String {
    let text = printable(text);
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{text}") } else { text }
}

/// The labels and the quantities, which each get a column.
fn fields<'a>(report: &Report<'a>) -> [BTreeSet<&'a String>; 2] {
    [
        report.spans.iter().flat_map(|series| series.labels().keys()).collect(),
        report.spans.iter().flat_map(|series| series.quantities.keys()).collect(),
    ]
}

pub(crate) fn check(report: &Report<'_>) -> Result<(), String> {
    match fields(report).iter().map(BTreeSet::len).sum() {
        ..=MAX_FIELDS => Ok(()),
        _ => Err(format!("there are over {MAX_FIELDS} labels and quantities, too many for CSV")),
    }
}

pub(crate) fn write(out: &mut dyn Write, report: &Report<'_>) -> io::Result<()> {
    let [labels, quantities] = fields(report);
    // Quoted text stays in one cell where a spreadsheet splits at semicolons too.
    let mut csv = WriterBuilder::new().quote_style(QuoteStyle::NonNumeric).from_writer(out);
    let mut row = |cells: Vec<String>| {
        csv.write_record(cells).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    };
    let [first, last] =
        figures(&Series::default()).map(|cells| cells.into_iter().map(|(heading, _)| heading));
    row((["name", "target"].map(String::from).into_iter())
        .chain(labels.iter().map(|field| format!("label.{}", printable(field))))
        .chain(first)
        .chain(quantities.iter().map(|field| format!("quantity.{}", printable(field))))
        .chain(last)
        .collect())?;
    for series in &report.spans {
        let [first, last] = figures(series)
            .map(|cells| cells.into_iter().map(|(_, value)| Some(value?.to_string())));
        let values = (labels.iter().map(|field| series.label(field).map(text)))
            .chain(first)
            .chain(quantities.iter().map(|field| series.quantity(field).map(|sum| sum.to_string())))
            .chain(last);
        let identity = [series.name(), series.target()].map(text);
        row(identity.into_iter().chain(values.map(Option::unwrap_or_default)).collect())?;
    }
    csv.flush()
}
