//! Reading, merging and subtracting snapshots.

mod intervals_are_exact;
mod json_is_a_stored_format;
mod later_releases_are_noted;
mod random_runs_add_up;
mod ranks_are_merged;
mod reading_takes_bounded_memory;

use serde_json::Value;
use tracing_gpu::{Builder, Profiler, Snapshot};
use tracing_subscriber::prelude::*;

use crate::support::{advance, mocked};

/// Written by release 0.1. Every later release must open them, so they are never changed.
pub const ONE_RANK: &str = include_str!("version-1.json");
pub const MERGED_INTERVAL: &str = include_str!("version-1-merged.json");

/// What one process would record. Call it inside `isolated`.
pub fn record(builder: Builder, work: impl FnOnce(&Profiler)) -> Snapshot {
    let (layer, profiler) = builder.build().unwrap();
    tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
        work(&profiler)
    });
    profiler.snapshot()
}

pub fn span(name: &str, ms: u64) {
    tracing::info_span!("span", gpu.name = name).in_scope(|| advance(ms));
}

/// A snapshot for each rank, which spends these milliseconds in `compute`, inside `step`.
pub fn ranks(times: &[u64]) -> Vec<Snapshot> {
    let rank = |(rank, &ms): (u32, &u64)| {
        record(mocked().rank(rank), |_| {
            tracing::info_span!("step").in_scope(|| span("compute", ms))
        })
    };
    (0..).zip(times).map(rank).collect()
}

pub fn value(snapshot: &Snapshot) -> Value {
    serde_json::from_str(&snapshot.to_json()).unwrap()
}

pub fn edited(snapshot: &Snapshot, edit: impl FnOnce(&mut Value)) -> Snapshot {
    let mut json = value(snapshot);
    edit(&mut json);
    Snapshot::from_json(&json.to_string()).unwrap()
}

pub fn fixture() -> Snapshot {
    Snapshot::from_json(ONE_RANK).unwrap()
}

/// The fixture, as if another process had recorded it.
pub fn fixture_of(rank: u32, edit: impl FnOnce(&mut Value)) -> Snapshot {
    edited(&fixture(), |json| {
        json["processes"][0]["rank"] = rank.into();
        edit(json);
    })
}

/// The JSON pointer of every number, string, boolean and null.
pub fn leaves(json: &Value) -> Vec<String> {
    let under =
        |key: String, child| leaves(child).into_iter().map(move |rest| format!("/{key}{rest}"));
    match json {
        Value::Object(map) => {
            map.iter().flat_map(|(key, child)| under(key.replace('/', "~1"), child)).collect()
        }
        Value::Array(list) => {
            list.iter().enumerate().flat_map(|(at, child)| under(at.to_string(), child)).collect()
        }
        _ => vec![String::new()],
    }
}
