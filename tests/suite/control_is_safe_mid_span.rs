use std::sync::mpsc::channel;

use std::sync::{Arc, Mutex};

use tracing::info_span;
use tracing_gpu::Unit;

use crate::support::*;

#[test]
fn an_entry_counts_if_it_began_while_enabled() {
    isolated(|| {
        let profiler = install(mocked());
        let span = info_span!("span");
        span.in_scope(|| {
            advance(1);
            profiler.disable();
            assert!(!profiler.is_enabled());
            span.in_scope(|| {
                advance(2);
                profiler.enable();
                info_span!("child").in_scope(|| advance(4));
            });
            advance(8);
        });
        assert_eq!((times(&profiler, "span"), times(&profiler, "child")), ((1, 15, 11), (1, 4, 4)));
        assert!(profiler.snapshot().health().is_clean());
    });
}

#[test]
fn nothing_is_recorded_while_disabled() {
    isolated(|| {
        let profiler = install(mocked().quantity("n", Unit::Count).enabled(false));
        let outlives = info_span!("outlives", n = 1);
        outlives.in_scope(|| info_span!("inner", n = 2).in_scope(|| advance(1)));
        profiler.enable();
        drop(outlives);
        assert_eq!(profiler.snapshot().spans(), []);
    });
}

#[test]
fn a_span_made_while_disabled_counts_in_full_once_enabled() {
    isolated(|| {
        let profiler = install(mocked().label("phase").quantity("n", Unit::Count).enabled(false));
        let span = info_span!("pass", phase = "decode", n = 3);
        profiler.enable();
        span.in_scope(|| advance(5));
        let pass = row(&profiler, "pass", &[("phase", "decode")]);
        assert_eq!((pass.host_time(), pass.quantity("n")), (ms(5), Some(3.0)));
    });
}

#[test]
fn a_span_entered_while_disabled_still_gives_its_labels() {
    isolated(|| {
        let profiler = install(mocked().label("phase").enabled(false));
        let stored = info_span!("stored");
        info_span!("pass", phase = "decode").in_scope(|| {
            profiler.enable();
            stored.in_scope(|| advance(5));
        });
        assert_eq!(
            tree(&profiler.snapshot()),
            ["pass:decode 0 0 0", "pass:decode/stored:decode 1 5 5"]
        );
    });
}

#[test]
fn clear_keeps_no_time_from_before_it() {
    isolated(|| {
        let profiler = install(mocked());
        let finished = info_span!("finished");
        finished.in_scope(|| advance(100));
        info_span!("outer").in_scope(|| {
            info_span!("before").in_scope(|| advance(100));
            profiler.clear();
            advance(2);
            assert_eq!(row(&profiler, "outer", &[]).open_time(), ms(2));
            info_span!("after").in_scope(|| advance(3));
        });
        drop(finished);
        assert_eq!(tree(&profiler.snapshot()), ["outer 1 5 2", "outer/after 1 3 3"]);
        assert_eq!(row(&profiler, "outer", &[]).lifetime(), Some(ms(5)));
        assert_eq!((profiler.snapshot().spans().len(), profiler.snapshot().elapsed()), (2, ms(5)));
    });
}

#[test]
fn an_entry_stays_open_when_its_twin_from_before_a_clear_exits() {
    isolated(|| {
        let profiler = install(mocked());
        let root = info_span!(parent: None, "work");
        let _outer = root.enter();
        info_span!("work").in_scope(|| root.in_scope(|| profiler.clear()));
        advance(3);
        assert_eq!(row(&profiler, "work", &[]).open_time(), ms(3));
    });
}

#[test]
fn clear_reaches_idle_and_ended_threads() {
    isolated(|| {
        let profiler = install(mocked());
        let work = |ms| info_span!("work").in_scope(|| advance(ms));
        let ((to_worker, requests), (to_main, replies)) = (channel(), channel());
        std::thread::spawn(move || requests.iter().map(work).try_for_each(|()| to_main.send(())));
        let on_worker = |ms| (to_worker.send(ms).unwrap(), replies.recv().unwrap());
        on_worker(100);
        elsewhere(|| work(100));
        profiler.clear();
        assert_eq!(profiler.snapshot().spans(), []);
        on_worker(1);
        elsewhere(|| work(2));
        assert_eq!(times(&profiler, "work"), (2, 3, 3));
        assert_eq!(row(&profiler, "work", &[]).host_distribution().max(), Some(ms(2)));
    });
}

#[test]
fn a_call_that_was_partly_missed_has_no_latency() {
    isolated(|| {
        let profiler = install(mocked());
        for enabled in [[true, false], [false, true], [false, true]] {
            let span = info_span!("call");
            for on in enabled {
                if on {
                    profiler.enable()
                } else {
                    profiler.disable()
                }
                span.in_scope(|| advance(1));
            }
        }
        let call = row(&profiler, "call", &[]);
        assert_eq!((call.entries(), call.lifetime()), (3, None));
    });
}

#[test]
fn a_flood_while_disabled_leaves_room_for_labels() {
    isolated(|| {
        let profiler = install(mocked().label("id").enabled(false));
        let call = |id| info_span!("call", id).in_scope(|| {});
        (0..20_000).for_each(call);
        profiler.enable();
        (20_000..21_000).for_each(call);
        assert_eq!(
            (profiler.snapshot().spans().len(), profiler.snapshot().health().is_clean()),
            (1000, true)
        );
    });
}

#[test]
fn an_entry_that_begins_during_a_clear_has_no_time_from_before_its_enter() {
    static ENTERS_AT_NEXT_READING: Mutex<Option<Arc<Worker>>> = Mutex::new(None);
    isolated(|| {
        // The clear reads the clock. Before it can go on, 5 ms pass and another thread enters.
        let clock = || {
            let (reading, worker) = (now(), ENTERS_AT_NEXT_READING.lock().unwrap().take());
            if let Some(worker) = worker {
                advance(5);
                worker.run(enter);
            }
            reading
        };
        let profiler = install(tracing_gpu::builder().clock(clock));
        let worker = Arc::new(Worker::new(&info_span!("late")));
        worker.run(|span| span.in_scope(|| {}));
        *ENTERS_AT_NEXT_READING.lock().unwrap() = Some(worker.clone());
        profiler.clear();
        advance(2);
        worker.run(exit);
        assert_eq!(times(&profiler, "late"), (1, 2, 2));
    });
}
