//! The calls that a stall held up, and what other threads did meanwhile.

use std::pin::Pin;
use std::task::{Context, Waker};

use serde_json::{Value, json};
use tracing::{Instrument, Span};

use super::*;

/// A request that has been polled once, and waits in the queue.
struct Waiting {
    queue: Option<Span>,
    first_token: Span,
    request: Span,
}

fn arrive(request_id: u64) -> Waiting {
    let request = info_span!(parent: None, "request", request_id);
    let first_token = request.in_scope(|| info_span!("first_token"));
    let queue = Some(first_token.in_scope(|| info_span!("queue", gpu.wait = true)));
    Waiting { queue, first_token, request }
}

/// Runs a batch of the requests, which are then polled to their end on another thread.
fn serve(batch_id: u64, mut requests: Vec<Waiting>, kv_alloc: impl FnOnce()) {
    let batch = info_span!("batch", batch_id);
    for waiting in &mut requests {
        waiting.queue = None;
        batch.follows_from(&waiting.request);
    }
    batch.in_scope(|| {
        info_span!("kv_alloc").in_scope(kv_alloc);
        info_span!("forward").in_scope(|| advance(8));
    });
    elsewhere(move || {
        for Waiting { first_token, request, .. } in requests {
            request.in_scope(|| first_token.in_scope(|| {}));
        }
    });
}

fn serve_ordinary(batch_ids: std::ops::Range<u64>) {
    for batch_id in batch_ids {
        let requests = elsewhere(|| Vec::from_iter((0..4).map(|at| arrive(batch_id * 100 + at))));
        advance(1);
        serve(batch_id, requests, || advance_ns(1000));
    }
}

/// A batch of 2 requests stalls for 440 ms, while 11 more arrive. Those are served 4 at a time.
fn serve_a_stall(batch_id: u64) {
    let (first, mut backlog) = (batch_id * 100, Vec::new());
    serve(batch_id, elsewhere(|| vec![arrive(first), arrive(first + 1)]), || {
        for at in 2..13 {
            backlog.push(elsewhere(|| arrive(first + at)));
            advance(40);
        }
    });
    while !backlog.is_empty() {
        serve(batch_id + 1, backlog.drain(..backlog.len().min(4)).collect(), || advance_ns(1000));
    }
}

fn story(snapshot: &Snapshot) -> Vec<String> {
    let report = snapshot.to_string();
    let lines = report.lines().skip_while(|line| !line.starts_with("slow call"));
    let without_time = |line: &str| line.split(" (at ").next().unwrap().trim().to_owned();
    lines.take_while(|line| !line.is_empty()).map(without_time).collect()
}

#[test]
fn the_requests_in_a_batch_and_behind_it_are_counted_under_it_and_lead_to_it() {
    isolated(|| {
        let profiler = recording().init().unwrap();
        serve_ordinary(0..400);
        serve_a_stall(400);
        serve_ordinary(402..420);
        let snapshot = profiler.snapshot();
        let lines = story(&snapshot);
        assert!(
            lines[0].starts_with("slow call: batch batch_id=400 took 448 ms, usually 8."),
            "{lines:?}"
        );
        assert_eq!(
            lines[1..],
            [
                "440 ms of it in kv_alloc",
                "it delayed 13 calls of request, such as request_id=40000"
            ]
        );

        let stall = snapshot.slow_calls().iter().find(|call| call.is_stall()).unwrap();
        let json: Value = serde_json::to_value(stall).unwrap();
        let examples =
            json!([{"request_id": "40000"}, {"request_id": "40001"}, {"request_id": "40002"}]);
        assert_eq!(
            (&json["delayed"][0]["calls"], &json["delayed"][0]["examples"]),
            (&json!(13), &examples)
        );
        assert_eq!((&json["running_ns"], &json["meanwhile"]), (&json!(null), &json!([])));

        let request = snapshot.slow_calls().iter().find(|call| call.name() == "request").unwrap();
        assert_eq!(
            (request.duration().as_millis(), request.waited_for()),
            (456, Some(stall.number()))
        );
        assert_eq!(Snapshot::from_json(&snapshot.to_json()).unwrap(), snapshot);
    });
}

#[test]
fn the_full_batch_that_clears_the_backlog_is_no_second_stall_but_a_later_one_is() {
    isolated(|| {
        let profiler = recording().init().unwrap();
        serve_ordinary(0..400);
        let mut backlog = Vec::new();
        serve(400, Vec::new(), || (backlog.push(elsewhere(|| arrive(1))), advance(400)).0);
        serve(401, backlog, || advance(40));
        serve_ordinary(402..450);
        serve(450, Vec::new(), || advance(50));
        assert_eq!(stalls(&profiler.snapshot()), ["batch 408", "batch 58"]);
    });
}

#[test]
fn four_stalls_are_four_stories() {
    isolated(|| {
        let profiler = recording().init().unwrap();
        for round in 0..4 {
            serve_ordinary(round * 400..round * 400 + 390);
            serve_a_stall(round * 400 + 390);
        }
        let lines = story(&profiler.snapshot());
        assert_eq!(stalls(&profiler.snapshot()), ["batch 448"; 4]);
        assert_eq!(
            lines.iter().filter(|line| line.starts_with("it delayed 13 calls")).count(),
            4,
            "{lines:?}"
        );
    });
}

#[test]
fn a_call_that_is_slow_at_the_same_time_for_no_known_reason_is_a_stall_of_its_own() {
    isolated(|| {
        let profiler = recording().init().unwrap();
        let fetch = |ms: u64| {
            elsewhere(|| drop((info_span!(parent: None, "fetch", gpu.wait = true), advance(ms))))
        };
        (0..20).for_each(|_| fetch(1));
        serve_ordinary(0..20);
        serve(20, Vec::new(), || fetch(300));
        let snapshot = profiler.snapshot();
        assert_eq!(stalls(&snapshot), ["batch 308", "fetch 300"]);
        assert!(snapshot.slow_calls().iter().all(|call| call.delayed().is_empty()));
    });
}

#[test]
fn a_link_inherits_the_details_of_the_request_around_it() {
    isolated(|| {
        let profiler = install(recording());
        ordinary(0..20);
        let request = info_span!("request", request_id = 77);
        let (handler, batch) = (
            info_span!(parent: &request, "handler"),
            info_span!(target: "suite::timeline", "batch"),
        );
        batch.follows_from(&handler);
        batch.in_scope(|| advance(90));
        let call = slowest(&profiler);
        assert_eq!(
            (call.links()[0].name(), &*call.links()[0].details()["request_id"]),
            ("handler", "77")
        );
        assert!(
            call.to_string().ends_with("; it delayed 1 call of request request_id=77"),
            "{call}"
        );
    });
}

#[test]
fn a_request_has_its_async_children_at_their_whole_length_even_one_that_outlives_it() {
    isolated(|| {
        let profiler = recording().init().unwrap();
        for pause in [5; 20].into_iter().chain([123]) {
            let request = info_span!("request");
            request.in_scope(|| {});
            drive(
                polls(|_| advance_ns(1000)).instrument(info_span!(parent: &request, "stream")),
                pause,
            );
            let audit = info_span!(parent: &request, "audit");
            audit.in_scope(|| {});
            advance(4);
            request.in_scope(|| {});
            drop(request);
            if pause == 123 {
                let call = slowest(&profiler);
                let stream = call.parts().iter().find(|part| part.name() == "stream").unwrap();
                assert_eq!(stream.call_time().unwrap().as_millis(), 246);
                assert!(
                    call.to_string().contains("of it between polls, awaiting stream"),
                    "{call}"
                );
                let trace = pftrace::read(&call.to_pftrace());
                let whole = trace.slices.iter().filter(|slice| slice.track == "calls");
                let whole = whole.map(|slice| (&*slice.name, slice.ns.unwrap() / 1_000_000));
                assert_eq!(Vec::from_iter(whole), [("stream", 246), ("audit", 4)]);
            }
        }
    });
}

/// `alloc` waits 400 ms while `compact` runs on another thread, which has done that `before` times.
fn alloc_during_a_compaction(before: u64) -> Snapshot {
    let profiler = install(recording());
    let janitor = |work: fn()| {
        std::thread::Builder::new().name("janitor".into()).spawn(work).unwrap().join().unwrap()
    };
    let compact =
        || info_span!("compact").in_scope(|| info_span!("merge").in_scope(|| advance(400)));
    for _ in 0..before {
        janitor(compact);
        advance(10_000);
    }
    // This thread is nearly always in an entry of that length, so one more says nothing.
    let render = Worker::new(&info_span!("render"));
    (0..600).for_each(|_| render.run(|span| span.in_scope(|| advance(400))));
    (0..20).for_each(|_| info_span!("alloc").in_scope(|| advance_ns(2000)));
    render.run(enter);
    info_span!("alloc").in_scope(|| janitor(compact));
    render.run(exit);
    profiler.snapshot()
}

#[test]
fn the_holder_of_a_lock_is_named_and_a_thread_that_is_always_that_busy_is_not() {
    isolated(|| {
        assert_eq!(
            story(&alloc_during_a_compaction(0))[1..],
            ["meanwhile compact ran for 400 ms on janitor"]
        )
    });
}

#[test]
fn also_if_it_holds_the_lock_that_long_every_time() {
    isolated(|| {
        assert_eq!(
            story(&alloc_during_a_compaction(10))[1..],
            ["meanwhile compact ran for 400 ms on janitor"]
        )
    });
}

#[test]
fn children_on_other_threads_that_have_left_the_recorder_are_said_to_be_missing() {
    isolated(|| {
        let profiler = install(recording().timeline("64KiB"));
        for jobs in [10, 10, 10, 10, 10, 10, 10_000] {
            let batch = info_span!("batch").entered();
            let parent = batch.id();
            elsewhere(|| {
                (0..jobs).for_each(|_| {
                    info_span!(parent: parent.clone(), "job").in_scope(|| advance_ns(10_000))
                })
            });
        }
        let lines = story(&profiler.snapshot());
        assert!(
            lines.iter().any(|line| line
                .starts_with("children on other threads may be missing from its first 8")),
            "{lines:?}"
        );
    });
}

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Polls each task once.
fn turn(tasks: &mut Vec<Task>) {
    tasks.retain_mut(|task| {
        task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()
    });
}

#[test]
fn a_poll_that_blocks_its_executor_counts_the_tasks_that_were_in_flight() {
    isolated(|| {
        let profiler = recording().init().unwrap();
        let _main = info_span!("main").entered();
        let request = |request_id: u64| -> Task {
            Box::pin(polls(|_| advance_ns(1000)).instrument(info_span!("request", request_id)))
        };
        for round in 0..300 {
            let resize =
                move |poll| advance_ns(if (round, poll) == (290, 1) { 200_000_000 } else { 1000 });
            let mut tasks: Vec<Task> =
                vec![Box::pin(polls(resize).instrument(info_span!("thumbnail")))];
            tasks.extend((0..6).map(|at| request(round * 10 + at)));
            turn(&mut tasks);
            // This one is first polled after the stall, so its call is as quick as ever.
            tasks.push(request(round * 10 + 6));
            while !tasks.is_empty() {
                advance(1);
                turn(&mut tasks);
            }
        }
        let snapshot = profiler.snapshot();
        assert_eq!(stalls(&snapshot), ["thumbnail 202"]);
        assert_eq!(
            story(&snapshot)[2],
            "it blocked its executor's thread, and delayed 6 tasks of request, such as request_id=2900"
        );
    });
}

#[test]
fn the_later_layers_of_a_model_are_no_tasks() {
    isolated(|| {
        let profiler = install(recording());
        // The pass goes on for far longer than the stall did.
        let layers = Vec::from_iter((0..200).map(|_| info_span!("layer")));
        for pass in 0..50 {
            let _forward = info_span!("forward").entered();
            for (at, layer) in layers.iter().enumerate() {
                layer.in_scope(|| advance(if (pass, at) == (40, 2) { 30 } else { 1 }));
            }
            advance(100);
        }
        let snapshot = profiler.snapshot();
        assert_eq!(stalls(&snapshot), ["layer 30"]);
        assert_eq!(story(&snapshot).len(), 1, "{snapshot}");
    });
}

#[test]
fn timers_that_run_out_on_time_were_not_delayed() {
    isolated(|| {
        let profiler = recording().init().unwrap();
        let mut timers = std::collections::VecDeque::new();
        for tick in 0..3000 {
            timers.push_back(info_span!("timer", gpu.wait = true));
            advance(1);
            let step = if tick == 2000 { 8 } else { 1 };
            info_span!("step").in_scope(|| advance(step));
            advance(9 - step);
            timers.drain(..timers.len().saturating_sub(200)).for_each(drop);
        }
        let snapshot = profiler.snapshot();
        assert_eq!(
            (stalls(&snapshot), story(&snapshot).len()),
            (vec!["step 8".to_owned()], 1),
            "{snapshot}"
        );
    });
}

#[test]
fn a_short_stall_does_not_explain_a_far_longer_wait() {
    isolated(|| {
        let profiler = recording().init().unwrap();
        for (before, step) in [(19, 1); 100].into_iter().chain([(340, 60)]) {
            let _db = info_span!("db", gpu.wait = true);
            advance(before);
            info_span!("step").in_scope(|| advance(step));
        }
        assert_eq!(stalls(&profiler.snapshot()), ["db 400", "step 60"]);
    });
}

/// Rounds of eight requests of three polls. In the last round, `hold_up` gets them after their first polls.
fn requests_that_are_held_up(hold_up: impl FnOnce(&mut Vec<Task>)) -> Snapshot {
    let profiler = recording().init().unwrap();
    let mut hold_up = Some(hold_up);
    for round in 0..200 {
        let request =
            |_| -> Task { Box::pin(polls(|_| advance_ns(1000)).instrument(info_span!("request"))) };
        let mut tasks = Vec::from_iter((0..8).map(request));
        turn(&mut tasks);
        hold_up.take_if(|_| round == 199).into_iter().for_each(|hold_up| hold_up(&mut tasks));
        while !tasks.is_empty() {
            advance(1);
            turn(&mut tasks);
        }
    }
    profiler.snapshot()
}

#[test]
fn a_first_call_that_blocks_an_executor_is_a_stall_though_it_has_no_usual_time() {
    isolated(|| {
        let snapshot =
            requests_that_are_held_up(|_| info_span!("reload").in_scope(|| advance(300)));
        let expected = [
            "slow call: reload took 300 ms",
            "it blocked its executor's thread, and delayed 8 tasks of request",
        ];
        assert_eq!(
            (story(&snapshot), stalls(&snapshot).len()),
            (expected.map(String::from).to_vec(), 1)
        );
    });
}

#[test]
fn tasks_that_a_sleeping_worker_takes_over_afterwards_were_delayed_too() {
    isolated(|| {
        let snapshot = requests_that_are_held_up(|tasks| {
            info_span!("reload").in_scope(|| advance(300));
            let mut stolen = tasks.split_off(3);
            turn(tasks);
            // This one begins after the stall, and then moves too.
            let mut new: Vec<Task> =
                vec![Box::pin(polls(|_| advance_ns(1000)).instrument(info_span!("request")))];
            turn(&mut new);
            stolen.extend(new);
            elsewhere(|| (turn(&mut stolen), turn(&mut stolen)));
        });
        assert!(story(&snapshot)[1].ends_with("delayed 8 tasks of request"), "{snapshot}");
    });
}

#[test]
fn a_task_that_another_worker_polled_meanwhile_was_not() {
    isolated(|| {
        let snapshot = requests_that_are_held_up(|tasks| {
            info_span!("reload").in_scope(|| {
                advance(290);
                let mut stolen = tasks.split_off(5);
                elsewhere(|| turn(&mut stolen));
                tasks.extend(stolen);
                advance(10);
            })
        });
        assert!(snapshot.to_string().contains("delayed 5 tasks of request"), "{snapshot}");
    });
}

#[test]
fn stalls_that_end_together_for_no_known_reason_are_reported_together() {
    isolated(|| {
        let snapshot = requests_that_are_held_up(|_| advance(300));
        let lines = story(&snapshot);
        assert_eq!(stalls(&snapshot).len(), 8);
        assert_eq!(
            lines[1..],
            ["302 ms of it between polls", "7 more stalls of request ended at the same moment"]
        );
    });
}

#[test]
fn the_delayed_calls_of_very_many_series_are_all_counted() {
    isolated(|| {
        let profiler = install(recording().label("route"));
        ordinary(0..20);
        let batch = info_span!(target: "suite::timeline", "batch");
        (0..500).for_each(|route| _ = batch.follows_from(&info_span!("request", route)));
        batch.in_scope(|| advance(90));
        assert_eq!(story(&profiler.snapshot()).last().unwrap(), "it delayed 500 calls of request");
    });
}
