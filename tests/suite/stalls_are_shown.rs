use tracing_gpu::Snapshot;

use crate::snapshots::{record, span};
use crate::support::*;

/// Sixty spans of two seconds each, and three short ones that would be folded. `kv_alloc` stalls.
fn run_with_a_stall() -> Snapshot {
    record(mocked(), |_| {
        (0..60 * 20).for_each(|at| span(&format!("busy{}", at % 60), 100));
        (0..1000).for_each(|_| tracing::info_span!("kv_alloc").in_scope(|| advance_ns(25_000)));
        span("checkpoint", 300);
        tracing::info_span!("kv_alloc").in_scope(|| advance(408));
        (0..10).for_each(|_| span("steady", 1));
    })
}

#[test]
fn a_row_with_a_stall_comes_out_of_the_fold_and_the_fold_shows_its_own_maximum() {
    isolated(|| {
        let report = run_with_a_stall().to_string();
        let table = report.split("\n\n").find(|table| table.starts_with("span ")).unwrap();
        let lines = Vec::from_iter(table.lines());
        let [heading, .., stalled, folded] = lines[..] else { panic!("{report}") };
        assert!(heading.ends_with(" max"), "{table}");
        assert!(
            stalled.starts_with("kv_alloc ")
                && stalled.contains(" 25.")
                && stalled.ends_with(" 408 ms"),
            "{table}"
        );
        assert!(folded.contains(" more") && folded.ends_with(" 300 ms"), "{table}");
        assert!(!table.contains("steady") && !table.contains("checkpoint"), "{table}");
    });
}

#[test]
fn an_interval_that_set_no_record_estimates_its_maximum() {
    isolated(|| {
        let mut earlier = None;
        let run = record(mocked(), |profiler| {
            [1, 900].into_iter().for_each(|ms| span("step", ms));
            earlier = Some(profiler.snapshot());
            [10, 400].into_iter().for_each(|ms| span("step", ms));
        });
        let report = run.since(&earlier.unwrap()).unwrap().to_string();
        let line = report.lines().rfind(|line| line.starts_with("step")).unwrap();
        let longest: f64 = line.split_whitespace().nth_back(1).unwrap().parse().unwrap();
        assert!((380.0..=420.0).contains(&longest), "{report}");
    });
}
