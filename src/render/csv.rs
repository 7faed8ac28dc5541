//! Writes the report as CSV, with a row for each series and with times in nanoseconds.
//!
//! The columns are the name and the target, the labels, the first figures, the quantities, and then
//! the later figures.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::Duration;

use csv::{QuoteStyle, WriterBuilder};

use crate::base::text::printable;
use crate::render::Report;
use crate::render::human::total;
use crate::snapshot::Series;
use crate::snapshot::figures::Value;

/// The most labels and quantities that get a column, which is far more than the profiler can be set
/// up to record. Every row has every column, so without a limit a small snapshot could produce a
/// vast CSV file.
const MAX_FIELDS: usize = 1000;

/// The figures whose columns come before the quantities. Programs rely on the positions of these
/// columns and of the quantities, so every other figure goes after the quantities.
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

/// The figures whose columns are moved to after the `rank_*_kernel_ns` columns.
const LAST_FIGURES: [&str; 4] = ["failed", "in_flight", "stuck", "oldest_ns"];

/// A column's heading, and one series' value in that column.
type Column = (String, Option<u64>);

/// The columns of a series' figures, on the two sides of the quantities' columns.
#[derive(Default)]
struct FigureColumns {
    before_quantities: Vec<Column>,
    after_quantities: Vec<Column>,
}

fn figures(series: &Series) -> FigureColumns {
    let mut columns = FigureColumns::default();
    series.visit(&mut |figure, value| columns.add_figure(figure.key, value));
    let with_owned_heading = |(heading, value): (&str, Option<u64>)| (heading.to_owned(), value);

    let host_times = || series.by_process.iter().map(|share| share.host_ns);
    let ranks = series.by_process.len() as u64;
    let over_ranks = [
        ("ranks", Some(ranks).filter(|&ranks| ranks > 0)),
        ("rank_min_host_ns", host_times().min()),
        ("rank_mean_host_ns", series.host_ns.checked_div(ranks)),
        ("rank_max_host_ns", host_times().max()),
    ];
    columns.before_quantities.extend(over_ranks.map(with_owned_heading));

    let kernel_times = || series.kernel_ns_by_process.iter().map(|share| share.kernel_ns);
    let mean_ns = total(kernel_times()).checked_div(kernel_times().len() as u64);
    let over_ranks = [
        ("rank_min_kernel_ns", kernel_times().min()),
        ("rank_mean_kernel_ns", mean_ns),
        ("rank_max_kernel_ns", kernel_times().max()),
    ];
    columns.after_quantities.extend(over_ranks.map(with_owned_heading));
    columns.after_quantities.sort_by_key(|(heading, _)| LAST_FIGURES.contains(&heading.as_str()));

    let estimates = [
        ("gpu_estimated_ns", series.gpu.whole_ns()),
        ("gpu_estimated_self_ns", series.gpu.whole_self_ns()),
    ];
    columns.after_quantities.extend(estimates.map(with_owned_heading));
    columns
}

impl FigureColumns {
    /// Adds the column of a number, or the several columns of a distribution.
    fn add_figure(&mut self, key: &str, value: Value<'_>) {
        let side = if FIRST_FIGURES.contains(&key) {
            &mut self.before_quantities
        } else {
            &mut self.after_quantities
        };
        match value {
            Value::Total(total) => side.push((key.to_owned(), Some(total))),
            Value::Measured(total) => side.push((key.to_owned(), total)),
            Value::Distribution(times) => {
                let prefix = key.trim_end_matches("_distribution");
                let column = |statistic: &str, time: Option<Duration>| {
                    (format!("{prefix}_{statistic}_ns"), time.map(|time| time.as_nanos() as u64))
                };
                if prefix != "gpu_queue" {
                    side.push(column("mean", times.mean()));
                }
                side.push(column("p50", times.quantile(0.5)));
                side.push(column("p99", times.quantile(0.99)));
                self.after_quantities.push(column("max", times.longest()));
            }
        }
    }
}

/// Makes text safe to put in a cell. A spreadsheet runs a cell that begins like a formula, so such
/// text gets an apostrophe in front.
fn safe_text(text: &str) -> String {
    let text = printable(text);
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{text}") } else { text }
}

/// The names of all the labels, and of all the quantities. Each name gets a column.
fn fields<'a>(report: &Report<'a>) -> [BTreeSet<&'a String>; 2] {
    [
        report.spans.iter().flat_map(|series| series.labels().keys()).collect(),
        report.spans.iter().flat_map(|series| series.quantities.keys()).collect(),
    ]
}

/// Fails if the report would have too many columns.
pub(crate) fn check(report: &Report<'_>) -> Result<(), String> {
    let [labels, quantities] = fields(report);
    if labels.len() + quantities.len() > MAX_FIELDS {
        return Err(format!("there are over {MAX_FIELDS} labels and quantities, too many for CSV"));
    }
    Ok(())
}

pub(crate) fn write(out: &mut dyn Write, report: &Report<'_>) -> io::Result<()> {
    let [labels, quantities] = fields(report);
    // Some spreadsheets also split a line at semicolons. Quotes keep each text in one cell there.
    let mut csv = WriterBuilder::new().quote_style(QuoteStyle::NonNumeric).from_writer(out);
    let mut write_row = |cells: Vec<String>| {
        csv.write_record(cells).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    };

    let FigureColumns { before_quantities, after_quantities } = figures(&Series::default());
    let mut headings = vec!["name".to_owned(), "target".to_owned()];
    headings.extend(labels.iter().map(|field| format!("label.{}", printable(field))));
    headings.extend(before_quantities.into_iter().map(|(heading, _)| heading));
    headings.extend(quantities.iter().map(|field| format!("quantity.{}", printable(field))));
    headings.extend(after_quantities.into_iter().map(|(heading, _)| heading));
    write_row(headings)?;

    let figure_text = |(_, value): Column| value.map(|value| value.to_string());
    for series in &report.spans {
        let FigureColumns { before_quantities, after_quantities } = figures(series);
        let mut cells = vec![Some(safe_text(series.name())), Some(safe_text(series.target()))];
        cells.extend(labels.iter().map(|field| series.label(field).map(safe_text)));
        cells.extend(before_quantities.into_iter().map(figure_text));
        cells.extend(
            quantities.iter().map(|field| series.quantity(field).map(|sum| sum.to_string())),
        );
        cells.extend(after_quantities.into_iter().map(figure_text));
        write_row(cells.into_iter().map(Option::unwrap_or_default).collect())?;
    }
    csv.flush()
}
