use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tracing::{info, info_span, trace_span};
use tracing_gpu::Profiler;

use crate::set_ups::{in_each_set_up, install_beside};
use crate::support::*;

fn entries(profiler: &Profiler, name: &str) -> u64 {
    profiler.snapshot().find(name, &[]).map_or(0, |series| series.entries())
}

#[test]
fn detail_goes_up_and_down_on_every_thread_and_the_log_stays_the_same() {
    let logs = in_each_set_up(|| {
        let profiler = install_beside("info", mocked().filter("info"));
        fn step(_: &tracing::Span) {
            let matmul =
                || trace_span!(target: "model", "matmul").in_scope(|| info!(target: "app", "x"));
            info_span!(target: "app", "step").in_scope(matmul);
        }
        let none = tracing::Span::none();
        let worker = Worker::new(&none);
        for (filter, expected) in [
            ("info", [2, 0]),
            ("trace", [4, 2]),
            ("info", [6, 2]),
            ("model=trace", [6, 4]),
            ("off", [6, 4]),
            ("info,model=trace", [8, 6]),
        ] {
            elsewhere(|| profiler.set_filter(filter)).unwrap();
            step(&none);
            worker.run(step);
            assert_eq!(
                ["step", "matmul"].map(|name| entries(&profiler, name)),
                expected,
                "{filter}"
            );
        }
        assert!(profiler.snapshot().health().is_clean());
    });
    assert_eq!(logs, [(); 2].map(|()| " INFO step: app: x\n".repeat(12)));
}

#[test]
fn a_span_that_is_turned_down_has_its_fields_evaluated_no_more() {
    in_each_set_up(|| {
        let (profiler, mut evaluated) = (install_beside("info", mocked()), 0);
        for filter in ["trace", "info", "other=trace", "trace"] {
            profiler.set_filter(filter).unwrap();
            drop(trace_span!("matmul", size = (evaluated += 1, 1).1));
        }
        assert_eq!(evaluated, 2);
    });
}

#[test]
fn a_stored_span_follows_the_filter_unless_it_was_made_while_left_out() {
    in_each_set_up(|| {
        // The logger keeps `logged` on, so that only the profiler can leave it out.
        let profiler = install_beside("logged=trace", mocked());
        let early = trace_span!("early");
        profiler.set_filter("info").unwrap();
        let spans = [early, trace_span!("late"), trace_span!(target: "logged", "logged")];
        for (filter, expected) in [("info", 0), ("trace", 1), ("info", 1), ("trace", 2)] {
            profiler.set_filter(filter).unwrap();
            spans.iter().for_each(|span| span.in_scope(|| advance(1)));
            let counts = ["early", "late", "logged"].map(|name| entries(&profiler, name));
            assert_eq!(counts, [expected, 0, 0]);
        }
        assert!(profiler.snapshot().health().is_clean());
    });
}

/// The spawned task makes the thread look up the cells of its parent, which the filter has left out.
#[test]
fn a_stored_span_stays_left_out_after_a_child_has_inherited_from_it() {
    in_each_set_up(|| {
        let profiler = install_beside("off", mocked());
        let stored = trace_span!("stored");
        stored.in_scope(|| advance(1));
        let task = info_span!(parent: &stored, "task");
        profiler.set_filter("info").unwrap();
        for _ in 0..3 {
            task.in_scope(|| advance(1));
            stored.in_scope(|| advance(1));
        }
        assert_eq!(["stored", "task"].map(|name| entries(&profiler, name)), [1, 3]);
    });
}

#[test]
fn a_stored_span_that_is_left_out_passes_its_time_children_and_errors_to_its_caller() {
    in_each_set_up(|| {
        let profiler = install_beside("off", mocked().label("phase"));
        let stored = trace_span!("stored", phase = "unused");
        profiler.set_filter("info").unwrap();
        info_span!("outer").in_scope(|| {
            stored.in_scope(|| {
                advance(3);
                tracing::error!("failed");
                info_span!("inner").in_scope(|| advance(4));
            })
        });
        assert_eq!(tree(&profiler.snapshot()), ["outer 1 7 3", "outer/inner 1 4 4"]);
        assert_eq!(row(&profiler, "outer", &[]).errors(), 1);
    });
}

#[test]
fn an_entry_counts_by_the_filter_at_its_beginning() {
    in_each_set_up(|| {
        let profiler = install_beside("info", mocked());
        let stored = trace_span!("stored");
        trace_span!("begun").in_scope(|| {
            advance(1);
            profiler.set_filter("info").unwrap();
            stored.in_scope(|| {
                trace_span!("missed").in_scope(|| {
                    advance(2);
                    profiler.set_filter("trace").unwrap();
                    trace_span!("new").in_scope(|| advance(4));
                });
            });
            profiler.set_filter("off").unwrap();
        });
        let snapshot = profiler.snapshot();
        assert_eq!(tree(&snapshot), ["begun 1 7 3", "begun/new 1 4 4"]);
        assert!(snapshot.health().is_clean(), "{snapshot}");
    });
}

#[test]
fn changes_from_another_thread_lose_no_span_that_stays_chosen_and_show_the_logger_none() {
    let logs = in_each_set_up(|| {
        let (profiler, is_done) = (install_beside("info", mocked()), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let filters = ["info", "trace"].into_iter().cycle();
                for filter in filters.take_while(|_| !is_done.load(SeqCst)) {
                    profiler.set_filter(filter).unwrap();
                }
            });
            for _ in 0..5000 {
                let _spans = [info_span!("step").entered(), trace_span!("detail").entered()];
                info!(target: "app", "x");
            }
            is_done.store(true, SeqCst);
        });
        assert_eq!(entries(&profiler, "step"), 5000);
        assert!(profiler.snapshot().health().is_clean(), "{}", profiler.snapshot());
    });
    assert!(logs.iter().all(|log| *log == " INFO step: app: x\n".repeat(5000)));
}

#[test]
fn a_bad_filter_is_named_and_changes_nothing() {
    isolated(|| {
        let profiler = install(mocked().filter("info"));
        let error = profiler.set_filter("trace,app=loud").unwrap_err().to_string();
        assert!(error.starts_with(r#"set_filter: cannot read "app=loud""#), "{error}");
        info_span!("step").in_scope(|| trace_span!("matmul").in_scope(|| {}));
        assert_eq!(tree(&profiler.snapshot()), ["step 1 0 0"]);
    });
}
