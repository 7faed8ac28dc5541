//! Writes the report as one HTML page that needs no network.
//!
//! The modules here turn a [`Report`] into JSON, which is embedded in the page. `scripts/data.js`
//! describes that JSON. The other scripts draw it, and `scripts/page.js` puts their sections
//! together.
//!
//! The page leaves out a section or a column in which nothing was measured. Arrow keys move through
//! its graphs and tables. In the flame graph's search box, Enter zooms to the next match, and
//! Shift+Enter to the previous one.
//!
//! # Adding to the page
//!
//! - For a column of the table of spans, give the figure a heading in `snapshot/figures.rs`.
//! - For a table, add it to [`Report::other_tables`]. It becomes a section that can be sorted and
//!   filtered, and that refreshes on the live page. Make its numbers with `Cell::count` and the
//!   like, so that they sort by value. A click on a row that has a `Cell::span` chooses that span.
//! - For any other section, add its data in [`data`], a `<section>` with an `<h2>` in `page.html`,
//!   and a class with a `draw(report)` method to `Page.sections` in `scripts/page.js`. List its
//!   script in [`SCRIPT`].
//!
//! `make test-html` runs the browser tests.

mod flame;
mod heat;
mod kernel_frames;
mod kernel_lists;
#[cfg(feature = "live")]
pub(crate) mod live;
#[cfg(feature = "live")]
mod overview;
mod slow;
mod spans;
mod tables;

use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use self::slow::CallLists;
use crate::render::kernels::sortable_table::SortableKernelTable;
use crate::render::{PARTLY_TIMED, Report, Verdict};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
/// The scripts are joined into one, and so share one scope. The last of them starts the page.
const SCRIPT: &str = concat!(
    include_str!("scripts/data.js"),
    include_str!("scripts/helpers.js"),
    include_str!("scripts/format.js"),
    include_str!("scripts/dom.js"),
    include_str!("scripts/view.js"),
    include_str!("scripts/tooltip.js"),
    include_str!("scripts/controls.js"),
    include_str!("scripts/chart.js"),
    include_str!("scripts/header.js"),
    include_str!("scripts/requests.js"),
    include_str!("scripts/waterfall.js"),
    include_str!("scripts/call.js"),
    include_str!("scripts/call-list.js"),
    include_str!("scripts/call-fetcher.js"),
    include_str!("scripts/slow.js"),
    include_str!("scripts/flame-layout.js"),
    include_str!("scripts/flame.js"),
    include_str!("scripts/table-layout.js"),
    include_str!("scripts/table.js"),
    include_str!("scripts/histogram.js"),
    include_str!("scripts/card.js"),
    include_str!("scripts/heatmap-layout.js"),
    include_str!("scripts/heatmap.js"),
    include_str!("scripts/live.js"),
    include_str!("scripts/overview.js"),
    include_str!("scripts/trend.js"),
    include_str!("scripts/page.js"),
);

/// The text report's tables that the page replaces with its own table of spans and its heat map.
/// Every other table becomes a section of the page.
const DRAWN_OTHERWISE: [&str; 3] = ["Spans", "Spread over ranks", "Kernel time over ranks"];

/// The most rows of kernels in a page that is written to a file. Each row has its kernel's whole
/// name, which may take 4 KiB.
const MAX_KERNELS_IN_A_FILE: usize = 2000;

pub(crate) fn page(report: &Report<'_>) -> String {
    page_of(&data(report, &CallLists::for_a_file(report), MAX_KERNELS_IN_A_FILE))
}

fn page_of(data: &Value) -> String {
    // Escaping every `<` ensures that no name can end the script element or open a comment in it.
    let data = data.to_string().replace('<', "\\u003c");
    let page = PAGE.replacen("/*STYLE*/", STYLE, 1).replacen("/*SCRIPT*/", SCRIPT, 1);
    page.replacen("/*DATA*/", &data, 1)
}

fn data(report: &Report<'_>, calls: &CallLists<'_>, max_kernels: usize) -> Value {
    let mut tables = report.span_tables();
    tables.extend(report.other_tables());
    tables.retain(|(title, _)| !DRAWN_OTHERWISE.contains(title));
    // The table of devices comes first.
    tables.sort_by_key(|(title, _)| *title != "Devices");
    let kernels = SortableKernelTable::new(report, max_kernels);
    let tables = tables.iter().filter_map(|(title, table)| match *title {
        "Kernels by span" => kernel_lists::table(title, &kernels),
        _ => tables::table(title, table, |_| None),
    });
    let subject = report.subject().map(|subject| subject + ": ").unwrap_or_default();
    let mut data = json!({
        "title": report.header().unwrap_or_else(|| "tracing-gpu".to_owned()),
        "tab_title": tab_title(report),
        "advice": report.help().map(advice),
        "summary": subject + &report.summary(),
        "stuck": Vec::from_iter(report.stuck_calls().iter().map(|clauses| clauses.join("; "))),
        "stragglers": report.stragglers(),
        "verdicts": Vec::from_iter(report.verdicts().iter().map(Verdict::lines)),
        "notes": report.notes(),
        "warnings": report.warnings(),
        "partly_timed_note": PARTLY_TIMED,
    });
    // These are large, and `json!` would copy them.
    data["spans"] = report.spans.iter().map(|series| spans::span(report, series)).collect();
    data["span_table"] = spans::table(report).into();
    data["slow"] = calls.lists();
    data["launched"] = kernel_lists::on_cards(report, &kernels);
    (data["tree"], data["kernel_names"], data["flame_notes"]) = flame::graph(report, max_kernels);
    data["heat"] = heat::map(report);
    data["tables"] = tables.collect();
    data
}

/// The title of the browser's tab, such as `step, 4 ranks, 2026-01-31T09:30:00Z`. It lets a reader
/// tell the tabs of several runs apart.
fn tab_title(report: &Report<'_>) -> String {
    let snapshot = report.snapshot;
    let largest = || Some(report.names.short(&snapshot.spans.first()?.id));
    let start = UNIX_EPOCH + Duration::from_nanos(snapshot.start_unix_ns);
    let parts = [
        report.header().or_else(largest).or_else(|| Some("tracing-gpu".to_owned())),
        report.subject(),
        (start > UNIX_EPOCH).then(|| humantime::format_rfc3339_seconds(start).to_string()),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

/// Splits the text report's advice into its first sentence and the points of its list, each without
/// line breaks.
fn advice(help: &str) -> Vec<String> {
    help.split("\n- ").map(|part| Vec::from_iter(part.split_whitespace()).join(" ")).collect()
}

fn ns(time: Option<Duration>) -> Option<u64> {
    time.map(|time| time.as_nanos() as u64)
}

/// A 64-bit key as hexadecimal text, since a number in JavaScript holds only 53 bits.
fn key(key: u64) -> String {
    format!("{key:x}")
}
