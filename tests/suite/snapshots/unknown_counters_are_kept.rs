//! Health counters that a later release wrote, and that this one has no field for.

use serde_json::json;

use super::*;

fn with_health(rank: u32, health: Value) -> Snapshot {
    fixture_of(rank, |json| json["health"] = health)
}

/// The counters in the snapshot's JSON that are not zero.
fn counters(snapshot: &Snapshot) -> Value {
    let mut health = value(snapshot)["health"].take();
    health.as_object_mut().unwrap().retain(|_, count| count.as_u64() > Some(0));
    health
}

#[test]
fn one_that_is_not_zero_is_written_again_and_warned_of() {
    let snapshot = with_health(0, json!({"kernels_lost": 1200}));
    assert!(!snapshot.health().is_clean());
    assert_eq!(counters(&snapshot), json!({"kernels_lost": 1200}));
    let warning = "warning: kernels_lost = 1,200: a counter that this release of tracing-gpu";
    assert!(snapshot.to_string().contains(warning), "{snapshot}");
}

#[test]
fn a_zero_or_what_is_no_count_is_ignored() {
    let snapshot = with_health(0, json!({"a": 0, "b": null, "c": "why", "d": -1, "e": 0.5}));
    assert!(snapshot.health().is_clean());
    assert_eq!(snapshot, with_health(0, json!({})));
}

#[test]
fn they_are_added_and_subtracted_like_the_others() {
    let earlier = with_health(0, json!({"a": 2, "b": 3, "text_cut": 1}));
    let other = with_health(1, json!({"b": u64::MAX, "c": 5}));
    let merged = Snapshot::merge([&earlier, &other]).unwrap();
    assert_eq!(counters(&merged), json!({"a": 2, "b": u64::MAX, "c": 5, "text_cut": 1}));
    let later = with_health(0, json!({"a": 2, "b": 7, "c": 1, "text_cut": 1}));
    assert_eq!(counters(&later.since(&earlier).unwrap()), json!({"b": 4, "c": 1}));
    assert!(later.since(&later).unwrap().health().is_clean());
}

#[test]
fn those_past_the_limit_are_summed_in_any_order() {
    let crowd = |rank: u32, numbers: std::ops::Range<u32>| {
        with_health(rank, numbers.map(|number| (format!("n{number:04}"), 1)).collect())
    };
    let (many, few) = (crowd(0, 10..1000), crowd(1, 0..20));
    let merged = Snapshot::merge([&many, &few]).unwrap();
    assert_eq!(merged, Snapshot::merge([&few, &many]).unwrap());
    assert_eq!(Snapshot::from_json(&merged.to_json()).unwrap(), merged);
    let kept = counters(&merged);
    assert_eq!(kept.as_object().unwrap().len(), 65);
    assert_eq!([&kept["n0000"], &kept["n0010"], &kept["(overflow)"]], [1, 2, 936]);
    // Ten new names have pushed ten of the earlier ones into the overflow.
    assert_eq!(counters(&crowd(0, 0..1000).since(&many).unwrap()), counters(&crowd(0, 0..10)));
}

#[test]
fn a_name_is_cut_and_shown_as_text() {
    let snapshot = with_health(0, json!({"\x1b[2J\nlost": 1, "é".repeat(5000): 2}));
    assert_eq!(counters(&snapshot), json!({"\x1b[2J\nlost": 1, "é".repeat(128): 2}));
    assert!(snapshot.to_string().contains(r"warning: \u{1b}[2J\nlost = 1"), "{snapshot}");
}
