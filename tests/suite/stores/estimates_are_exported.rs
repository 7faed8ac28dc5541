//! The GPU time of all entries, when only some of them were timed.

use tracing::info_span;

use super::*;
use crate::cuda::*;

const TIME: &str = "span_gpu_estimated_time_seconds_total";
const SELF_TIME: &str = "span_gpu_estimated_self_time_seconds_total";

fn of(metric: &str, span: &str) -> String {
    format!("{metric}{{span_name=\"{span}\"")
}

#[track_caller]
fn assert_near(found: f64, truth: f64) {
    assert!((found / truth - 1.0).abs() < 0.02, "{found} is not near {truth}");
}

/// 2 s in the leaves of `step`, of which a budget of 1% can time few, and 0.2 s in `save`, which is
/// always timed.
fn busy_and_rare_work() {
    test_set_record_cost(2500);
    for turn in 0..2000 {
        info_span!("step").in_scope(|| {
            (0..100).for_each(|_| info_span!("leaf").in_scope(|| test_advance(10_000)));
        });
        if turn % 200 == 0 {
            info_span!("save").in_scope(|| pass(20));
        }
    }
}

fn at_one_percent(builder: tracing_gpu::Builder) -> tracing_gpu::Builder {
    builder.gpu_budget(0.01).max_gpu_pending(usize::MAX)
}

#[test]
fn a_scrape_has_the_whole_time_of_busy_and_rare_spans() {
    strictly(at_one_percent, |Rig { profiler, .. }| {
        busy_and_rare_work();
        let snapshot = settle(profiler);
        assert!(scraped(&snapshot, &of("span_gpu_self_time_seconds_total", "leaf")) < 0.1);
        assert_near(scraped(&snapshot, &of(SELF_TIME, "leaf")), 2.0);
        assert_near(scraped(&snapshot, &of(SELF_TIME, "save")), 0.2);
        let step = snapshot.find("step", &[]).unwrap();
        assert_near(scraped(&snapshot, &of(TIME, "step")), step.host_time().as_secs_f64());
        assert!(scraped(&snapshot, &of(SELF_TIME, "step")) < 0.1);
    });
}

#[cfg(all(feature = "otlp", feature = "otel", feature = "cli"))]
#[test]
fn so_have_otlp_the_bridge_and_the_csv() {
    use opentelemetry_sdk::metrics::Temporality;

    with_driver(&[], || {
        let collector = crate::otlp::collector::Collector::start();
        let configure = |builder| at_one_percent(builder).otlp_endpoint(&collector.url);
        run_strictly(configure, |Rig { profiler, .. }| {
            let sdk = crate::bridge_exports_the_totals::Sdk::new(profiler, Temporality::Delta);
            busy_and_rare_work();
            let snapshot = settle(profiler);
            assert_near(sdk.collect()["span.gpu.estimated_self_time s span.name=leaf"], 2.0);
            profiler.flush().unwrap();
            let export = collector.only().export;
            assert_near(crate::otlp::total(&export, "span.gpu.estimated_self_time"), 2.2);

            let desk = crate::cli::Desk::new();
            let csv = desk.put("run.json", snapshot.to_json()).out("report run.json -f csv");
            let last_two = |name: &str| {
                let line = csv.lines().find(|line| line.starts_with(&format!("\"{name}\"")));
                Vec::from_iter(line.unwrap().rsplit(',').take(2).map(|cell| cell.trim_matches('"')))
            };
            assert_eq!(last_two("name"), ["gpu_estimated_self_ns", "gpu_estimated_ns"]);
            let seconds = |name, at: usize| last_two(name)[at].parse::<f64>().unwrap() / 1e9;
            assert_near(seconds("leaf", 0), 2.0);
            assert_near(seconds("save", 1), 0.2);
            assert!(seconds("step", 0) < 0.1 && seconds("step", 1) > 1.9);
        });
    });
}

#[test]
fn a_counter_waits_for_an_estimate_that_has_fallen_and_starts_again_at_a_clear() {
    strictly(
        |builder| builder.gpu_sample_every(10),
        |Rig { profiler, .. }| {
            let steps = |count, ms| {
                (0..count).for_each(|_| info_span!("step").in_scope(|| pass(ms)));
                settle(profiler)
            };
            let exported = |snapshot: &Snapshot| scraped(snapshot, TIME);
            let estimate = |snapshot: &Snapshot| {
                snapshot.spans()[0].estimated_gpu_time().unwrap().as_secs_f64()
            };
            // The seventeenth step is the first to be drawn, and so stands for all that were left out.
            steps(16, 10);
            steps(1, 100);
            let early = steps(5, 10);
            assert_near(exported(&early), 2.11);
            let revised = steps(8, 10);
            assert_near(estimate(&revised), 1.605);
            assert_eq!(exported(&revised), exported(&early));
            let later = steps(270, 10);
            assert_near(exported(&later), 3.93);
            assert_near(exported(&later.since(&revised).unwrap()), 2.32);

            profiler.clear();
            assert_near(exported(&steps(20, 10)), 0.2);
            assert_eq!(exported(&revised), exported(&later), "it was taken before the clear");
        },
    );
}

/// Runs slow steps and then quick ones, and compares the counter with the truth after each of those.
fn assert_follows_a_warm_up(Rig { profiler, .. }: &Rig, slow_steps: u64, step_ms: u64) {
    test_set_record_cost(2500);
    let step = |ms: u64| {
        let leaves = || (0..100).for_each(|_| info_span!("leaf").in_scope(|| {}));
        info_span!("step").in_scope(|| (leaves(), pass(ms)));
    };
    (0..slow_steps).for_each(|_| step(30_000));
    let mut shortfall = 0.0;
    for _ in 0..250 {
        step(step_ms);
        eventually(|| profiler.snapshot().health().gpu_pending == 0);
        let snapshot = profiler.snapshot();
        let truth = snapshot.find("step", &[]).unwrap().host_time().as_secs_f64();
        shortfall = truth - scraped(&snapshot, &of(TIME, "step"));
        assert!(shortfall > -0.1, "the counter is {} s above {truth} s", -shortfall);
    }
    assert!(shortfall < 0.1, "the counter ends {shortfall} s short");
}

#[test]
fn a_slow_first_step_stands_for_no_others_at_a_fixed_rate() {
    strictly(|builder| builder.gpu_sample_every(100), |rig| assert_follows_a_warm_up(rig, 1, 1000));
}

#[test]
fn nor_does_a_longer_warm_up_under_a_budget() {
    strictly(at_one_percent, |rig| assert_follows_a_warm_up(rig, 3, 2));
}

#[test]
fn roots_that_are_in_no_estimate_yet_are_counted_and_told() {
    strictly(
        |builder| builder.gpu_sample_every(10),
        |Rig { profiler, .. }| {
            let steps = |count| {
                (0..count).for_each(|_| info_span!("step").in_scope(|| pass(10)));
                settle(profiler)
            };
            let early = steps(5);
            assert_eq!(scraped(&early, "health_gpu_unestimated"), 4.0);
            let note = "note: the estimated GPU times lack 4 entries that sampling left out";
            assert!(early.to_string().contains(note), "{early}");
            let other = r#"{"version": 1, "spans": [], "health": {"gpu_unestimated": 2}}"#;
            let both = [&early.to_json(), other].map(|json| Snapshot::from_json(json).unwrap());
            assert_eq!(scraped(&Snapshot::merge(both).unwrap(), "health_gpu_unestimated"), 6.0);

            let later = steps(15);
            assert_eq!(scraped(&later, "health_gpu_unestimated"), 0.0);
            assert!(!later.to_string().contains("times lack"), "{later}");
        },
    );
}
