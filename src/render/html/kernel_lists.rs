//! The data of the page's table of kernels, and of the list of kernels on each span's *card*, which
//! is the panel that describes the chosen span.

use foldhash::HashMap;
use serde_json::{Value, json};

use super::{key, tables};
use crate::render::human::{nanos, total};
use crate::render::kernels::sortable_table::{SortableKernelTable, span_key};
use crate::render::{Report, more};
use crate::snapshot::KernelTotals;

const MAX_ON_A_CARD: usize = 8;

pub(super) fn table(title: &str, kernels: &SortableKernelTable<'_>) -> Option<Value> {
    let mut table = tables::table(title, &kernels.table, |_| None)?;
    table["left_out"] = (kernels.rows.len() - kernels.table.rows.len()).into();
    table["footnotes"] = kernels.footnotes.clone().into();
    table["share"] =
        json!({"title": tables::column_title(kernels.share_heading), "of": "kernel time"});
    Some(table)
}

/// The names and times of the work that each span launched itself, by the span's key.
pub(super) fn on_cards(report: &Report<'_>, kernels: &SortableKernelTable<'_>) -> Value {
    let mut by_span: HashMap<u64, Vec<&KernelTotals>> = HashMap::default();
    for row in &kernels.rows {
        by_span.entry(span_key(row)).or_default().push(row);
    }
    by_span.into_iter().map(|(span, rows)| (key(span), on_a_card(report, &rows))).collect()
}

fn on_a_card(report: &Report<'_>, rows: &[&KernelTotals]) -> Value {
    let (shown, tail) = rows.split_at(rows.len().min(MAX_ON_A_CARD));
    let line =
        |row: &&KernelTotals| json!([report.kernel_names.of(&row.name), nanos(row.total_ns)]);
    let mut lines = Vec::from_iter(shown.iter().map(line));
    if !tail.is_empty() {
        lines.push(json!([more(tail.len()), nanos(total(tail.iter().map(|row| row.total_ns)))]));
    }
    lines.into()
}
