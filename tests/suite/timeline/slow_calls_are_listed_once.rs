use tracing::Instrument;

use super::*;

#[test]
fn under_the_outermost_call_that_the_stall_made_slow() {
    isolated(|| {
        let profiler = install(recording());
        for epoch in 0..8 {
            let _epoch = info_span!("epoch").entered();
            for step in 0..200 {
                info_span!("step")
                    .in_scope(|| batch(step, if (epoch, step) == (6, 7) { 100 } else { 0 }));
            }
        }
        // That epoch is the longest, but hardly slower than the others.
        let snapshot = profiler.snapshot();
        assert_eq!(stalls(&snapshot), ["step 102"]);
        assert_eq!(longer_than(&snapshot, 401), ["epoch 500"]);
        let stall = snapshot.slow_calls().iter().find(|call| call.is_stall()).unwrap();
        assert_eq!(stall.details()["batch_id"], "7");
    });
}

#[test]
fn while_and_after_one_span_wraps_the_program() {
    isolated(|| {
        let profiler = install(recording());
        let main = info_span!("main").entered();
        ordinary(0..10);
        batch(10, 400);
        assert_eq!(longer_than(&profiler.snapshot(), 3), ["batch 402"]);
        drop(main);
        assert_eq!(longer_than(&profiler.snapshot(), 3), ["batch 402"]);
    });
}

#[test]
fn and_a_slow_first_call_is_among_the_longest_but_no_stall() {
    isolated(|| {
        let profiler = install(recording());
        info_span!("main").in_scope(|| (batch(0, 900), ordinary(1..20)));
        assert_eq!(longer_than(&profiler.snapshot(), 3), ["main 940", "batch 902", "kv_alloc 900"]);
        assert!(stalls(&profiler.snapshot()).is_empty());
    });
}

#[test]
fn a_small_stall_in_a_long_call_stands_alone_with_that_calls_details() {
    isolated(|| {
        let profiler = install(recording());
        for request_id in 0..20 {
            let _request = info_span!("request", request_id).entered();
            info_span!("lock")
                .in_scope(|| advance_ns(if request_id == 13 { 5_500_000 } else { 1000 }));
            advance(100);
        }
        let snapshot = profiler.snapshot();
        let lock = snapshot.slow_calls().iter().find(|call| call.name() == "lock").unwrap();
        assert_eq!((lock.duration().as_micros(), &*lock.details()["request_id"]), (5500, "13"));
        assert_eq!(longer_than(&snapshot, 101), ["request 105"]);
        assert_eq!(stalls(&snapshot), ["lock 5"]);
    });
}

#[test]
fn a_stall_in_a_poll_is_listed_under_the_async_call() {
    isolated(|| {
        let profiler = install(recording());
        for request_id in 0..20 {
            let stall = move |poll| if (request_id, poll) == (14, 1) { 300 } else { 0 };
            let inner = polls(move |poll| batch(1, stall(poll))).instrument(info_span!("inner"));
            drive(inner.instrument(info_span!("request", request_id)), 1);
        }
        assert_eq!(longer_than(&profiler.snapshot(), 20), ["request 308"]);
        assert_eq!(parts(&slowest(&profiler))[0], ("kv_alloc", 300_600));
    });
}

#[test]
fn recursion_is_one_call() {
    fn descend(depth: u32, ms: u64) {
        info_span!("descend")
            .in_scope(|| if depth == 0 { advance(ms) } else { descend(depth - 1, ms) });
    }
    isolated(|| {
        let profiler = install(recording());
        [1, 1, 1, 1, 1, 80].into_iter().for_each(|ms| descend(5, ms));
        assert_eq!(longer_than(&profiler.snapshot(), 2), ["descend 80"]);
    });
}

#[test]
fn two_threads_that_share_a_stored_span_each_have_their_own_stall() {
    isolated(|| {
        let profiler = install(recording());
        let stored = info_span!("stored");
        (0..10).for_each(|_| stored.in_scope(|| advance(1)));
        stored.in_scope(|| {
            elsewhere(|| stored.in_scope(|| info_span!("theirs").in_scope(|| advance(50))));
            advance(10);
        });
        assert_eq!(stalls(&profiler.snapshot()), ["stored 60", "stored 50"]);
        assert_eq!(parts(&slowest(&profiler)), [("stored", 60_000)]);
    });
}

#[test]
fn an_outer_call_that_is_the_first_of_its_series_hides_no_stall() {
    isolated(|| {
        let profiler = install(recording());
        ordinary(0..10);
        info_span!("evaluate").in_scope(|| batch(10, 400));
        assert!(
            profiler.snapshot().to_string().contains("slow call: batch batch_id=10 took 402 ms")
        );
    });
}

#[test]
fn an_outer_call_that_is_long_for_another_reason_leaves_the_stall_listed() {
    isolated(|| {
        let profiler = install(recording());
        (0..6).for_each(|_| info_span!("session").in_scope(|| ordinary(0..10)));
        info_span!("session").in_scope(|| (batch(0, 100), ordinary(1..1000)));
        assert_eq!(longer_than(&profiler.snapshot(), 50), ["session 2100", "batch 102"]);
    });
}

#[test]
fn a_task_that_serves_for_ever_does_not_repeat_its_requests_stalls() {
    isolated(|| {
        let profiler = install(recording());
        let serve = async {
            for request_id in 0..30 {
                let stall = move |poll| match (request_id, poll) {
                    (10, 0) => 100,
                    (15, 1) => 200,
                    (20, 2) => 300,
                    _ => 0,
                };
                polls(move |poll| batch(0, stall(poll)))
                    .instrument(info_span!("request", request_id))
                    .await;
            }
        };
        drive(serve.instrument(info_span!("serve")), 1);
        assert_eq!(
            longer_than(&profiler.snapshot(), 50),
            ["request 308", "request 208", "request 108"]
        );
    });
}

#[test]
fn an_async_stall_names_what_it_awaited_though_the_ring_has_wrapped_meanwhile() {
    isolated(|| {
        let profiler = install(recording().timeline("64KiB"));
        for traffic in [1, 1, 1, 1, 1, 1, 2000] {
            let db = async { polls(|_| advance(1)).instrument(info_span!("db")).await };
            let handler = async { db.instrument(info_span!("handler")).await };
            let mut request = Box::pin(handler.instrument(info_span!("request")));
            let mut context = std::task::Context::from_waker(std::task::Waker::noop());
            while request.as_mut().poll(&mut context).is_pending() {
                ordinary(0..traffic);
            }
        }
        assert_eq!(longer_than(&profiler.snapshot(), 50), ["request 8003"]);
        assert!(
            profiler.snapshot().to_string().contains("8.00 s of it between polls, awaiting db")
        );
    });
}

#[test]
fn the_one_poll_that_works_in_each_call_is_no_stall() {
    isolated(|| {
        let profiler = install(recording());
        for _ in 0..100 {
            drive(
                polls(|poll| advance_ns(if poll == 1 { 2_000_000 } else { 1000 }))
                    .instrument(info_span!("request")),
                20,
            );
        }
        let report = format!("{:#}", profiler.snapshot());
        assert!(!report.contains("slow call"), "{report}");
    });
}
