//! Whatever opens as a snapshot can be printed, stored again, merged and subtracted.

#![no_main]

use std::sync::LazyLock;

use tracing_gpu::Snapshot;

static OTHER: LazyLock<Snapshot> = LazyLock::new(|| {
    let json = include_str!("../../tests/suite/snapshots/version-1-merged.json");
    Snapshot::from_json(&json.replace("\"id\": \"", "\"id\": \"other")).unwrap()
});

fn assert_printable(text: &str) {
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
}

fn check(snapshot: &Snapshot) {
    assert_printable(&format!("{snapshot}{snapshot:#}"));
    assert_eq!(&Snapshot::from_json(&snapshot.to_json()).unwrap(), snapshot);
    assert!(snapshot.slow_calls().iter().all(|call| !call.to_pftrace().is_empty()));
}

libfuzzer_sys::fuzz_target!(|json: &str| {
    let snapshot = match Snapshot::from_json(json) {
        Ok(snapshot) => snapshot,
        Err(error) => return assert_printable(&error.to_string()),
    };
    check(&snapshot);
    check(&snapshot.since(&snapshot).unwrap());
    let merged = Snapshot::merge([&snapshot, &OTHER]).ok();
    assert_eq!(merged, Snapshot::merge([&OTHER, &snapshot]).ok());
    merged.iter().for_each(check);
});
