//! The report as one page that needs no network.
//!
//! The modules here turn a [`Report`] into the page's data, whose types are in `scripts/data.js`.
//! The scripts draw that data, and `scripts/page.js` puts their sections together.

mod flame;
mod heat;
mod kernel_lists;
mod kernels;
#[cfg(feature = "live")]
pub(crate) mod live;
#[cfg(feature = "live")]
mod overview;
mod slow;
mod spans;
mod tables;

use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use self::slow::Calls;
use crate::render::kernels::flat::Flat;
use crate::render::{PARTLY_TIMED, Report, Verdict};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
/// The scripts share one scope. The last one starts the page.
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

/// The page has its own forms of these tables. Each other table of the text report is a section.
const DRAWN_OTHERWISE: [&str; 3] = ["Spans", "Spread over ranks", "Kernel time over ranks"];

/// How many rows of kernels a file has. Each has its whole name, which may be of 4 KiB.
const MAX_KERNELS_IN_A_FILE: usize = 2000;

pub(crate) fn page(report: &Report<'_>) -> String {
    page_of(&data(report, &Calls::for_a_file(report), MAX_KERNELS_IN_A_FILE))
}

fn page_of(data: &Value) -> String {
    // With no `<`, no name can end the script element or open a comment in it.
    let data = data.to_string().replace('<', "\\u003c");
    let page = PAGE.replacen("/*STYLE*/", STYLE, 1).replacen("/*SCRIPT*/", SCRIPT, 1);
    page.replacen("/*DATA*/", &data, 1)
}

fn data(report: &Report<'_>, calls: &Calls<'_>, max_kernels: usize) -> Value {
    let mut tables = report.span_tables();
    tables.extend(report.other_tables());
    tables.retain(|(title, _)| !DRAWN_OTHERWISE.contains(title));
    tables.sort_by_key(|(title, _)| *title != "Devices");
    let kernels = Flat::new(report, max_kernels);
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
    // `json!` would copy these, and they are large.
    data["spans"] = report.spans.iter().map(|series| spans::span(report, series)).collect();
    data["span_table"] = spans::table(report).into();
    data["slow"] = calls.lists();
    data["launched"] = kernel_lists::on_cards(report, &kernels);
    (data["tree"], data["kernel_names"], data["flame_notes"]) = flame::graph(report, max_kernels);
    data["heat"] = heat::map(report);
    data["tables"] = tables.collect();
    data
}

/// Such as `step, 4 ranks, 2026-01-31T09:30:00Z`, which tells one run's tab from another's.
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

/// The text report's advice as its first line and the points of its list, each on one line.
fn advice(help: &str) -> Vec<String> {
    help.split("\n- ").map(|part| Vec::from_iter(part.split_whitespace()).join(" ")).collect()
}

fn ns(time: Option<Duration>) -> Option<u64> {
    time.map(|time| time.as_nanos() as u64)
}

/// As text, since a script's numbers have only 53 bits.
fn key(key: u64) -> String {
    format!("{key:x}")
}
