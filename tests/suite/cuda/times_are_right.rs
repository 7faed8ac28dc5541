use tracing::info_span;
use tracing_gpu::Unit;

use super::*;
use crate::support::{elsewhere, tree};

#[test]
fn a_span_that_exits_at_once_has_its_kernels_time_and_the_next_has_a_delay() {
    strictly(
        |builder| builder,
        |Rig { profiler, stream, .. }| {
            info_span!("first").in_scope(|| launch(stream, 50));
            info_span!("second").in_scope(|| launch(stream, 10));
            let early = profiler.snapshot();
            assert_eq!(
                (early.find("first", &[]).unwrap().gpu_time(), early.health().gpu_pending),
                (None, 2)
            );

            let snapshot = settle(profiler);
            assert_eq!(
                (gpu(profiler, "first"), gpu(profiler, "second")),
                ((1, 50, 50), (1, 10, 10))
            );
            let [first, second] = ["first", "second"].map(|name| row(profiler, name, &[]));
            assert_eq!((first.host_time(), second.host_time()), (ms(0), ms(0)));
            assert_eq!(
                (round(first.mean_queue_delay()), round(second.mean_queue_delay())),
                (0, 50)
            );
            assert_eq!(round(second.gpu_distribution().quantile(0.99)), 10);
            assert_eq!(round(second.queue_delay_distribution().max()), 50);
            assert!(snapshot.health().is_clean());
        },
    );
}

#[test]
fn a_loop_that_runs_ahead_of_the_gpu_is_clean() {
    strictly(
        |builder| builder,
        |Rig { profiler, stream, .. }| {
            (0..5).for_each(|_| info_span!("step").in_scope(|| launch(stream, 50)));
            let snapshot = profiler.snapshot();
            let report = snapshot.to_string();
            assert!(snapshot.health().is_clean() && !report.contains("warning"), "{report}");
            assert!(report.contains("note: the GPU times lack 5 entries"), "{report}");

            let other = r#"{"version": 1, "spans": [], "health": {"gpu_pending": 2}}"#;
            let merged =
                Snapshot::merge([&snapshot, &Snapshot::from_json(other).unwrap()]).unwrap();
            assert_eq!((merged.health().gpu_pending, merged.health().is_clean()), (7, true));
            assert_eq!(snapshot.since(&snapshot).unwrap().health().gpu_pending, 5);
            pass(1000);
            assert!(profiler.finish().unwrap().health().is_clean());
        },
    );
}

#[test]
fn self_time_leaves_out_timed_children_on_the_same_stream() {
    strictly(
        |builder| builder.gpu_filter("info"),
        |Rig { profiler, stream, other, .. }| {
            profiler.name_stream("copy", other).unwrap();
            info_span!("parent").in_scope(|| {
                launch(stream, 5);
                info_span!("child").in_scope(|| launch(stream, 10));
                info_span!("aside", gpu.stream = "copy").in_scope(|| launch(other, 40));
                tracing::debug_span!("untimed")
                    .in_scope(|| info_span!("child").in_scope(|| launch(stream, 10)));
            });
            let snapshot = settle(profiler);
            assert_eq!(
                ["parent", "child", "aside"].map(|name| gpu(profiler, name)),
                [(1, 25, 5), (2, 20, 20), (1, 40, 40)]
            );
            assert_eq!(row(profiler, "untimed", &[]).gpu_time(), None);
            let root = &snapshot.tree()[0];
            assert_eq!(
                (root.name(), round(root.gpu_time()), round(root.gpu_self_time())),
                ("parent", 25, 5)
            );
        },
    );
}

#[test]
fn recursion_counts_once() {
    fn descend(stream: &CudaStream, levels: u32) {
        let _entered = info_span!("descend").entered();
        launch(stream, 10);
        if levels > 1 {
            descend(stream, levels - 1);
        }
    }
    strictly(
        |builder| builder,
        |Rig { profiler, stream, .. }| {
            descend(stream, 5);
            settle(profiler);
            assert_eq!(gpu(profiler, "descend"), (5, 50, 50));
            assert_eq!(row(profiler, "descend", &[]).gpu_distribution().count(), 1);
        },
    );
}

#[test]
fn exits_out_of_order_share_self_time_as_on_the_host() {
    strictly(
        |builder| builder,
        |Rig { profiler, stream, .. }| {
            info_span!("outer").in_scope(|| {
                let a = info_span!("a").entered();
                launch(stream, 1);
                let _b = info_span!("b").entered();
                launch(stream, 2);
                drop(a);
                launch(stream, 4);
            });
            settle(profiler);
            assert_eq!(
                ["outer", "a", "b"].map(|name| gpu(profiler, name)),
                [(1, 7, 0), (1, 3, 1), (1, 6, 6)]
            );
        },
    );
}

#[test]
fn a_late_result_goes_to_the_labels_of_its_exit_though_ids_are_reused() {
    strictly(
        |builder| builder.label("kind"),
        |Rig { profiler, stream, .. }| {
            for (kind, ms) in [("a", 1), ("b", 2), ("a", 4)] {
                let span = info_span!("call", kind = tracing::field::Empty).entered();
                launch(stream, ms);
                span.record("kind", kind);
            }
            settle(profiler);
            assert_eq!(
                ["a", "b"].map(|kind| round(row(profiler, "call", &[("kind", kind)]).gpu_time())),
                [5, 2]
            );
        },
    );
}

#[test]
fn delays_stay_right_as_the_clocks_drift_over_hours() {
    strictly(
        |builder| builder,
        |Rig { profiler, stream, .. }| {
            test_set_drift_ppm(100);
            for _ in 0..3 {
                launch(stream, 20);
                info_span!("late").in_scope(|| {});
                pass(20);
                eventually(|| profiler.snapshot().health().gpu_pending == 0);
                pass(3_600_000);
            }
            let delays = row(profiler, "late", &[]).queue_delay_distribution().clone();
            assert_eq!((delays.count(), round(delays.min()), round(delays.max())), (3, 20, 20));
        },
    );
}

#[test]
fn with_no_tight_bracket_the_delay_is_unknown() {
    strictly(
        |builder| builder,
        |Rig { profiler, stream, .. }| {
            info_span!("work").in_scope(|| {
                launch(stream, 900);
                test_set_query_latency(500_000);
            });
            // The start may have been collected before the queries slowed, so only a later one is sure.
            settle(profiler);
            pass(5000);
            info_span!("later").in_scope(|| launch(stream, 900));
            settle(profiler);
            let later = row(profiler, "later", &[]);
            assert_eq!((later.gpu_entries(), later.mean_queue_delay()), (1, None));
        },
    );
}

#[test]
fn a_quantity_has_a_rate_over_the_timed_entries_alone() {
    strictly(
        |builder| builder.quantity("bytes", Unit::Bytes).gpu_sample_every(2),
        |Rig { profiler, stream, .. }| {
            for bytes in [1000, 3000, 3000, 3000] {
                info_span!("copy", bytes).in_scope(|| launch(stream, 250));
            }
            settle(profiler);
            let copy = row(profiler, "copy", &[]);
            assert_eq!(
                (copy.quantity("bytes"), copy.gpu_rate("bytes")),
                (Some(10_000.0), Some(8000.0))
            );
        },
    );
}

#[test]
fn clear_keeps_no_gpu_time_from_before_it_and_disable_stops_events() {
    strictly(
        |builder| builder,
        |Rig { profiler, stream, .. }| {
            info_span!("collected").in_scope(|| launch(stream, 1));
            settle(profiler);
            info_span!("pending").in_scope(|| launch(stream, 1));
            info_span!("across").in_scope(|| {
                launch(stream, 100);
                profiler.clear();
                info_span!("after").in_scope(|| launch(stream, 3));
                profiler.disable();
                let before = test_calls_on_this_thread();
                info_span!("disabled").in_scope(|| {});
                assert_eq!(test_calls_on_this_thread(), before);
            });
            assert_eq!(tree(&settle(profiler)), ["across 1 0 0", "across/after 1 0 0"]);
            assert_eq!(
                (row(profiler, "across", &[]).gpu_time(), gpu(profiler, "after")),
                (None, (1, 3, 3))
            );
        },
    );
}

#[test]
fn finish_collects_what_completes_while_it_polls() {
    strictly(
        |builder| builder.finish_timeout(ms(60_000)),
        |Rig { profiler, stream, .. }| {
            elsewhere(|| {
                profiler.attach(stream).unwrap();
                info_span!("last").in_scope(|| launch(stream, 5));
            });
            // Only the collector's own queries move the clock.
            test_set_query_latency(1_000_000);
            let last = profiler.finish().unwrap();
            assert_eq!((round(last.spans()[0].gpu_time()), last.health().gpu_pending), (5, 0));
            assert!(profiler.attach(stream).unwrap_err().to_string().contains("has finished"));
            let before = calls(c"*");
            info_span!("after").in_scope(|| {});
            assert_eq!(calls(c"*"), before);
        },
    );
}

#[cfg(feature = "otel")]
#[test]
fn they_reach_the_bridge() {
    use crate::bridge_exports_the_totals::Sdk;
    strictly(
        |builder| builder,
        |Rig { profiler, stream, .. }| {
            let sdk = Sdk::new(profiler, opentelemetry_sdk::metrics::Temporality::Cumulative);
            launch(stream, 250);
            info_span!("work").in_scope(|| launch(stream, 500));
            assert_eq!(sdk.collect()["health.gpu_pending {entry}"], 1.0);
            settle(profiler);
            let points = sdk.collect();
            let names =
                ["entries {entry}", "time s", "self_time s", "duration.p99 s", "queue_delay.p50 s"];
            assert_eq!(
                names.map(|name| points[&format!("span.gpu.{name} span.name=work")]),
                [1.0, 0.5, 0.5, 0.5, 0.25]
            );
            assert_eq!(points["health.gpu_pending {entry}"], 0.0);
        },
    );
}

#[test]
fn nesting_is_judged_by_the_labels_at_the_exit() {
    strictly(
        |builder| builder.label("phase"),
        |Rig { profiler, stream, .. }| {
            let op = || info_span!("op", phase = tracing::field::Empty).entered();
            let outer = op();
            op().record("phase", "b").in_scope(|| launch(stream, 1));
            outer.record("phase", "a");
            op().in_scope(|| launch(stream, 10));
            drop(outer);
            settle(profiler);
            assert_eq!(
                ["a", "b"].map(|phase| round(row(profiler, "op", &[("phase", phase)]).gpu_time())),
                [11, 1]
            );
        },
    );
}
