//! The page's slow calls, each with its waterfall, its parts and its links.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::quality::FixedState;
use serde_json::{Value, json};

use super::{key, tables};
use crate::render::Report;
use crate::render::table::{Cell, Table};
use crate::snapshot::{Identity, SlowCall, SlowPart, SlowSlice};

/// The live page fetches these again at each refresh.
const MAX_CALLS: usize = 12;
/// The flight recorder keeps no more than these of a call. A file may have any number.
const MAX_PARTS: usize = 34;
const MAX_SLICES: usize = 150;
const MAX_LINKS: usize = 64;

/// Where a call's file for Perfetto comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Files {
    InThePage,
    #[cfg(feature = "live")]
    FromTheListener,
}

pub(super) fn calls(report: &Report<'_>, files: Files) -> Value {
    let mut all = report.slow_calls();
    // An async call or a wait is often slow because it waited for another of these calls, and that
    // one has the explanation. So its extra time counts for half.
    let waiting: HashSet<&Identity> = report
        .spans
        .iter()
        .filter(|series| series.has_latency())
        .map(|series| &series.id)
        .collect();
    all.sort_by_key(|call| {
        let has_waited = !call.is_poll && waiting.contains(&call.id);
        Reverse(call.stall_ns().map(|ns| if has_waited { ns / 2 } else { ns }))
    });
    // The worst of each series comes first, so that one series cannot crowd out the others.
    let mut seen = HashSet::default();
    let (worst, others): (Vec<&SlowCall>, Vec<_>) =
        all.iter().partition(|call| seen.insert(&call.id));
    let calls = worst.into_iter().chain(others).take(MAX_CALLS).map(|one| call(report, one, files));
    json!({"count": all.len(), "calls": Value::from_iter(calls)})
}

fn call(report: &Report<'_>, call: &SlowCall, files: Files) -> Value {
    let parts = &call.parts[..call.parts.len().min(MAX_PARTS)];
    let links = &call.links[..call.links.len().min(MAX_LINKS)];
    json!({
        "key": key(FixedState::default().hash_one((&call.process, call.number, call.start_unix_ns, &call.id))),
        "number": call.number.to_string(),
        "clauses": report.explain(call),
        "duration_ns": call.duration_ns,
        "usual_ns": call.usual_ns,
        "parts": parts_table(report, call, parts),
        "tracks": tracks(report, call),
        "links": Value::from_iter(links.iter().map(|link| report.link_name(call, link))),
        "links_left_out": call.links_left_out.saturating_add((call.links.len() - links.len()) as u64),
        "file": if files == Files::InThePage { file(call) } else { None },
    })
}

fn parts_table(report: &Report<'_>, call: &SlowCall, parts: &[SlowPart]) -> Option<Value> {
    let unless_zero = |number: u64, show: fn(u64) -> Cell| {
        if number > 0 { show(number) } else { Cell::default() }
    };
    let headings = ["part", "entries", "self time", "usually", "meanwhile", "gpu self"];
    let table = Table::of(headings, parts, true, |part| {
        [
            report.names.of(&part.id, Some(&call.id)).into(),
            unless_zero(part.entries, Cell::count),
            Cell::nanos(part.self_ns),
            Cell::measured(part.usual()),
            unless_zero(part.elsewhere_ns, Cell::nanos),
            Cell::measured(part.gpu_self_time()),
        ]
    });
    tables::table("Parts", &table, |heading| match heading {
        "usually" => Some("An estimate of its self time in an ordinary call"),
        "meanwhile" => Some("The share of its self time on other threads, or in a wait"),
        _ => None,
    })
}

/// Each track has its slices by their starts, the outer ones first.
fn tracks(report: &Report<'_>, call: &SlowCall) -> Value {
    let slices = call.slices.iter().filter(|slice| slice.0 < MAX_PARTS).take(MAX_SLICES);
    let mut slices: Vec<SlowSlice> = slices.copied().collect();
    slices.sort_by_key(|&SlowSlice(_, track, start_ns, ns)| (track, start_ns, !ns));
    let track = |slices: &[SlowSlice]| {
        let each =
            slices.iter().map(|&SlowSlice(part, _, start_ns, ns)| json!([part, start_ns, ns]));
        json!({"name": report.names.text(&call.tracks[slices[0].1]), "slices": Value::from_iter(each)})
    };
    slices.chunk_by(|a, b| a.1 == b.1).map(track).collect()
}

/// The call's file for Perfetto, in hexadecimal.
#[cfg(feature = "timeline")]
fn file(call: &SlowCall) -> Option<String> {
    let bytes = (call.slices.len() <= MAX_SLICES).then(|| call.to_pftrace())?;
    Some(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

#[cfg(not(feature = "timeline"))]
fn file(_: &SlowCall) -> Option<String> {
    None
}
