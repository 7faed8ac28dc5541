//! The data that the page shows when the reader opens a slow call: a *waterfall* of its longest
//! entries on a time axis, a table of where its time went, the spans that it follows from, and its
//! file for Perfetto.

use std::cmp::Reverse;
use std::time::Duration;

use serde_json::{Value, json};

use crate::render::Report;
use crate::render::html::tables;
use crate::render::table::{Cell, Table};
use crate::snapshot::{SlowCall, SlowPart, SlowSlice};

// The flight recorder keeps no more than this of one call, but a snapshot from a file may have any
// number.
const MAX_PARTS: usize = 34;
const MAX_SLICES: usize = 150;
const MAX_LINKS: usize = 64;

pub(super) fn of(report: &Report<'_>, call: &SlowCall) -> Value {
    let parts = &call.parts[..call.parts.len().min(MAX_PARTS)];
    let links = &call.links[..call.links.len().min(MAX_LINKS)];
    json!({
        "number": call.number.to_string(),
        "duration_ns": call.duration_ns,
        "usual_ns": call.usual_ns,
        "parts": parts_table(report, call, parts),
        "tracks": tracks(report, call),
        "links": Value::from_iter(links.iter().map(|link| report.link_name(call, link))),
        "links_left_out": call.links_left_out.saturating_add((call.links.len() - links.len()) as u64),
    })
}

fn parts_table(report: &Report<'_>, call: &SlowCall, parts: &[SlowPart]) -> Option<Value> {
    let headings =
        ["part", "whole calls", "entries", "self time", "usually", "meanwhile", "gpu self"];
    let table = Table::of(headings, parts, true, |part| {
        let elsewhere = Duration::from_nanos(part.elsewhere_ns);
        [
            report.names.of(&part.id, Some(&call.id)).into(),
            Cell::measured(part.call_time()),
            Cell::unless_zero(part.entries),
            Cell::nanos(part.self_ns),
            Cell::measured(part.usual()),
            Cell::measured((!elsewhere.is_zero()).then_some(elsewhere)),
            Cell::measured(part.gpu_self_time()),
        ]
    });
    tables::table("Parts", &table, |heading| match heading {
        "whole calls" => Some("The length of its async calls, with the time between their polls"),
        "usually" => Some("An estimate of its self time in an ordinary call"),
        "meanwhile" => Some("The share of its self time on other threads, or in a wait"),
        _ => None,
    })
}

/// The rows of the waterfall. Each track's slices are sorted by their starts, with an outer slice
/// before those inside it.
fn tracks(report: &Report<'_>, call: &SlowCall) -> Value {
    let slices = call.slices.iter().filter(|slice| slice.part < MAX_PARTS).take(MAX_SLICES);
    let mut slices: Vec<SlowSlice> = slices.copied().collect();
    slices.sort_by_key(|slice| (slice.track, slice.offset_ns, Reverse(slice.ns)));
    let track = |slices: &[SlowSlice]| {
        let each = slices.iter().map(|slice| json!([slice.part, slice.offset_ns, slice.ns]));
        json!({"name": report.names.text(&call.tracks[slices[0].track]), "slices": Value::from_iter(each)})
    };
    slices.chunk_by(|a, b| a.track == b.track).map(track).collect()
}

/// The call's file for Perfetto, in hexadecimal.
#[cfg(feature = "timeline")]
pub(super) fn file(call: &SlowCall) -> Option<String> {
    if call.slices.len() > MAX_SLICES {
        return None;
    }
    Some(call.to_pftrace().iter().map(|byte| format!("{byte:02x}")).collect())
}

#[cfg(not(feature = "timeline"))]
pub(super) fn file(_: &SlowCall) -> Option<String> {
    None
}
