//! The page's table of kernels. The text report lists kernels under their spans, but here each
//! kernel has a row of its own with its span in a column, so that the table can be sorted.

use super::{MAX_WHOLE_NAME, NO_SPAN, row_cells, rows, share_cell, time_of};
use crate::base::text::within;
use crate::render::Report;
use crate::render::human::{count, nanos, share};
use crate::render::table::{Cell, Table};
use crate::snapshot::{KernelKind, KernelTotals};

/// The span key of work that was launched in no span. It must match `NO_SPAN` in
/// `html/scripts/data.js`.
pub(in crate::render) const NO_SPAN_KEY: u64 = 0;

const TWO_SHARES: &str = "The flame graph gives shares of kernel time. All work is kernels, copies \
    and sets, and the text report gives shares of that.";

pub(in crate::render) struct SortableKernelTable<'a> {
    pub(in crate::render) table: Table,
    /// The heading of the column that has each kernel's share of all kernel time.
    pub(in crate::render) share_heading: &'static str,
    /// Every row, the largest first. `table` may have only the first `max_rows` of them.
    pub(in crate::render) rows: Vec<&'a KernelTotals>,
    pub(in crate::render) footnotes: Vec<String>,
}

impl<'a> SortableKernelTable<'a> {
    pub(in crate::render) fn new(report: &Report<'a>, max_rows: usize) -> Self {
        let all = &report.snapshot.kernels;
        let is_kernel = |row: &KernelTotals| row.kind == KernelKind::Kernel;
        let (all_ns, kernel_ns) = (time_of(all), time_of(all.iter().filter(|row| is_kernel(row))));
        // A kernel has a share of all kernel time, and a share of all work, which includes copies
        // and sets. If there are no copies or sets, the two are the same and one column is enough.
        let has_two_shares = !all.iter().all(is_kernel);
        let share_heading = if has_two_shares { "of kernel time" } else { "share" };

        let rows = rows(report);
        let (shown, left_out) = rows.split_at(rows.len().min(max_rows));
        let headings =
            ["kernel", "span", "runs", "total", "mean", share_heading, "of all work", "bytes"];
        let mut table = Table::new(headings);
        for row in shown {
            let [runs, total, mean, of_all, bytes] = row_cells(row, all_ns);
            let of_kernels =
                if is_kernel(row) { share_cell(row.total_ns, kernel_ns) } else { Cell::default() };
            let of_all = if has_two_shares { of_all } else { Cell::default() };
            let (name, span) = (name_cell(report, row), span_cell(report, row));
            table.row([name, span, runs, total, mean, of_kernels, of_all, bytes]);
        }

        let mut footnotes = Vec::new();
        if has_two_shares {
            footnotes.push(TWO_SHARES.to_owned());
        }
        if !left_out.is_empty() {
            let left_out_ns = time_of(left_out.iter().copied());
            footnotes.push(format!(
                "The table leaves out the shortest {} of {} rows, which took {}, or {} of all work. \
                 `tracing-gpu report --all` lists every row.",
                count(left_out.len() as u64),
                count(rows.len() as u64),
                nanos(left_out_ns),
                share(left_out_ns, all_ns.max(1)),
            ));
        }
        Self { table: table.ordered_by("total"), share_heading, rows, footnotes }
    }
}

/// A kernel's unshortened name, in which the table's filter and the flame graph's search look.
pub(in crate::render) fn whole_name(row: &KernelTotals) -> String {
    within(&row.name, MAX_WHOLE_NAME)
}

pub(in crate::render) fn span_key(row: &KernelTotals) -> u64 {
    row.span.as_ref().map_or(NO_SPAN_KEY, |id| id.key())
}

fn name_cell(report: &Report<'_>, row: &KernelTotals) -> Cell {
    let short = report.kernel_names.of(&row.name).to_owned();
    Cell { whole_name: Some(whole_name(row)), ..short.into() }
}

fn span_cell(report: &Report<'_>, row: &KernelTotals) -> Cell {
    let name = row.span.as_ref().map_or(NO_SPAN.to_owned(), |id| report.names.short(id));
    Cell { span: Some(span_key(row)), ..name.into() }
}
