//! Health counters that a later release wrote, and that this one has no field for.

use serde_json::json;

use super::*;

const NOTE: &str = "note: a later release of tracing-gpu wrote this";

fn with_health(rank: u32, health: Value) -> Snapshot {
    fixture_of(rank, |json| json["health"] = health)
}

#[test]
fn counts_above_zero_give_one_note_which_outlasts_a_merge_and_a_save() {
    let later = with_health(0, json!({"kernels_lost": 1200, "lanes_lost": 1, "text_cut": 0}));
    let merged = Snapshot::merge([&with_health(1, json!({})), &later]).unwrap();
    let saved = Snapshot::from_json(&merged.to_json()).unwrap();
    for snapshot in [later, merged, saved] {
        assert!(!snapshot.health().is_clean());
        assert_eq!(snapshot.to_string().matches(NOTE).count(), 1, "{snapshot}");
    }
}

#[test]
fn a_zero_or_what_is_no_count_is_ignored() {
    let snapshot = with_health(0, json!({"a": 0, "b": null, "c": "why", "d": -1, "e": 0.5}));
    assert!(snapshot.health().is_clean() && !snapshot.to_string().contains(NOTE));
    assert_eq!(snapshot, with_health(0, json!({})));
}
