use std::sync::mpsc::{self, Receiver};

use super::*;

const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

fn listening() -> (tracing_gpu::ProfilerGuard, Receiver<SlowCall>) {
    let (sender, calls) = mpsc::channel();
    let builder =
        mocked().detail("batch_id").on_slow_call(move |call| sender.send(call.clone()).unwrap());
    (builder.init().unwrap(), calls)
}

#[test]
fn of_each_story_once_with_no_snapshot_and_of_the_last_at_finish() {
    isolated(|| {
        let (profiler, calls) = listening();
        ordinary(0..100);
        batch(100, 400);
        let first = calls.recv_timeout(PATIENCE).unwrap();
        assert!(
            first.is_finished() && first.to_string().starts_with("batch batch_id=100 took 402 ms"),
            "{first}"
        );
        assert!(first.to_string().ends_with("; 400 ms of it in kv_alloc"), "{first}");
        assert_eq!(first, slowest(&profiler));

        ordinary(101..400);
        batch(400, 300);
        profiler.finish().unwrap();
        assert_eq!(Vec::from_iter(calls.try_iter().map(|call| call.duration())), [ms(302)]);
    });
}

#[test]
fn not_again_when_a_call_around_the_stall_ends_later() {
    isolated(|| {
        let (profiler, calls) = listening();
        (0..20).for_each(|_| info_span!("session").in_scope(|| ordinary(0..5)));
        info_span!("session").in_scope(|| {
            batch(7, 400);
            assert_eq!(calls.recv_timeout(PATIENCE).unwrap().name(), "batch");
        });
        assert_eq!(stalls(&profiler.finish().unwrap()), ["session 402"]);
        assert_eq!(calls.iter().count(), 0);
    });
}

#[test]
fn once_of_a_call_that_is_stuck_and_again_when_it_ends() {
    isolated(|| {
        let (profiler, calls) = listening();
        ordinary(0..100);
        let stuck = info_span!(target: "suite::timeline", "batch", batch_id = 100).entered();
        let inner = info_span!(target: "suite::timeline", "kv_alloc").entered();
        advance(33_000);
        let call = calls.recv_timeout(PATIENCE).unwrap();
        assert_eq!(
            (call.is_finished(), call.duration(), call.inside()),
            (false, ms(33_000), &["kv_alloc".to_owned()][..])
        );
        assert!(
            call.to_string().starts_with("batch batch_id=100 is stuck: it has taken 33.0 s so far"),
            "{call}"
        );

        // The next look, which this second call shows to have come, says nothing more of the first.
        let second = Worker::new(
            &info_span!(target: "suite::timeline", parent: None, "batch", batch_id = 101),
        );
        second.run(enter);
        advance(30_000);
        assert_eq!(calls.recv_timeout(PATIENCE).unwrap().details()["batch_id"], "101");
        drop((inner, stuck));
        profiler.finish().unwrap();
        assert_eq!(
            Vec::from_iter(calls.iter().map(|call| (call.is_finished(), call.duration()))),
            [(true, ms(63_000))]
        );
    });
}

#[test]
fn a_callback_that_panics_is_counted_and_gets_the_next_stall() {
    isolated(|| {
        let (sender, calls) = mpsc::channel();
        let callback = move |call: &SlowCall| {
            assert!(call.duration() < ms(400), "on purpose");
            sender.send(call.duration()).unwrap();
        };
        let profiler = mocked().on_slow_call(callback).init().unwrap();
        for stall in [400, 300] {
            ordinary(0..100);
            batch(0, stall);
        }
        assert_eq!(calls.recv_timeout(PATIENCE), Ok(ms(302)));
        assert_eq!(profiler.snapshot().health().slow_calls_untold, 1);
    });
}

#[test]
fn a_callback_that_never_returns_holds_up_neither_later_stalls_nor_finish() {
    isolated(|| {
        let (sender, calls) = mpsc::channel();
        let callback = move |_: &SlowCall| {
            sender.send(()).unwrap();
            loop {
                std::thread::park();
            }
        };
        let profiler = mocked().on_slow_call(callback).finish_timeout(ms(100)).init().unwrap();
        ordinary(0..100);
        batch(100, 400);
        calls.recv_timeout(PATIENCE).unwrap();
        ordinary(0..100);
        batch(100, 300);
        let snapshot = profiler.finish().unwrap();
        assert_eq!(stalls(&snapshot), ["batch 402", "batch 302"]);
    });
}

#[test]
fn what_the_callback_logs_reaches_the_programs_logger() {
    let log = isolated(|| {
        let builder = mocked().on_slow_call(|call| tracing::warn!("slow call: {call}"));
        let _profiler = builder
            .init_with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr))
            .unwrap();
        ordinary(0..100);
        batch(100, 400);
    });
    assert_eq!(log.matches("slow call: batch took 402 ms").count(), 1, "{log}");
}

#[test]
fn a_callback_needs_the_timeline() {
    let error = mocked().on_slow_call(|_| {}).timeline("off").build().unwrap_err();
    assert_eq!(error.to_string(), "timeline: it is off, but `on_slow_call` needs it");
}

/// A stall of another series, whose story shows that our thread has looked at all before it.
fn stall_of_a_probe(calls: &Receiver<SlowCall>) {
    for ms in [0; 20].into_iter().chain([200]) {
        elsewhere(|| info_span!(parent: None, "probe").in_scope(|| advance(ms)));
    }
    advance(600);
    assert_eq!(calls.recv_timeout(PATIENCE).unwrap().name(), "probe");
}

#[test]
fn not_of_a_request_that_timed_out_while_its_batch_was_still_stalled() {
    isolated(|| {
        let (profiler, calls) = listening();
        let request = || info_span!(parent: None, "request", gpu.wait = true);
        (0..100).for_each(|_| drop((request(), batch(0, 0))));
        profiler.snapshot();
        let (waiting, batch) = (request(), info_span!(target: "suite::timeline", "batch"));
        batch.follows_from(&waiting);
        batch.in_scope(|| {
            advance(500);
            elsewhere(|| drop(waiting));
            stall_of_a_probe(&calls);
        });
        profiler.finish().unwrap();
        let told = calls.iter().map(|call| (call.name().to_owned(), call.delayed().len()));
        assert_eq!(Vec::from_iter(told), [("batch".to_owned(), 1)]);
    });
}

#[test]
fn not_of_the_first_calls_after_a_change_of_load_though_they_come_slowly() {
    isolated(|| {
        let (profiler, calls) = listening();
        ordinary(0..1000);
        for at in 0..100 {
            batch(at, 30);
            profiler.snapshot();
            if at == 3 {
                stall_of_a_probe(&calls);
            }
        }
        assert_eq!(stalls(&profiler.finish().unwrap()), ["probe 200"]);
        assert_eq!(calls.iter().count(), 0);
    });
}
