use serde_json::{Value, json};
use tracing::Instrument;
use tracing_subscriber::{filter::LevelFilter, fmt, prelude::*};

use super::*;

fn batch_with_two_requests_waiting(profiler: &Profiler) {
    ordinary(0..1499);
    let requests = [77, 78].map(|request_id| tracing::debug_span!("request", request_id));
    let batch = info_span!("batch", batch_id = 1499);
    requests.iter().for_each(|request| _ = batch.follows_from(request));
    drop(requests);
    batch.in_scope(|| {
        tracing::trace_span!("kv_alloc").in_scope(|| advance(408));
        info_span!("forward").in_scope(|| advance(32));
    });
    ordinary(1500..1600);

    let json: Value = serde_json::from_str(&profiler.snapshot().to_json()).unwrap();
    let call = &json["slow_calls"][0];
    assert_eq!((&call["name"], &call["details"]), (&json!("batch"), &json!({"batch_id": "1499"})));
    assert_eq!(call["duration_ns"], 440_000_000);
    let since_start =
        call["start_unix_ns"].as_u64().unwrap() - json["start_unix_ns"].as_u64().unwrap();
    assert_eq!(since_start, 1499 * 2_000_000);
    assert_eq!(
        (&call["parts"][0]["name"], &call["parts"][0]["self_ns"]),
        (&json!("kv_alloc"), &json!(408_000_000))
    );
    let links = call["links"].as_array().unwrap().iter();
    let links: Vec<_> = links.map(|link| format!("{} {}", link["name"], link["details"])).collect();
    assert_eq!(links, [r#""request" {"request_id":"77"}"#, r#""request" {"request_id":"78"}"#]);
}

#[test]
fn as_a_layer() {
    isolated(|| batch_with_two_requests_waiting(&install(recording())));
}

#[test]
fn under_init() {
    isolated(|| batch_with_two_requests_waiting(&recording().init().unwrap()));
}

#[test]
fn beside_a_logger_that_sees_only_some_of_the_spans() {
    isolated(|| {
        let logger = fmt::layer().with_filter(LevelFilter::INFO);
        batch_with_two_requests_waiting(&recording().init_with(logger).unwrap());
    });
}

#[test]
fn in_the_report_with_the_usual_time_of_each_part() {
    isolated(|| {
        let profiler = install(recording().label("model"));
        let work = || {
            let _model = info_span!("serve", model = "m").entered();
            ordinary(0..100);
            batch(100, 300);
            batch(101, 400);
        };
        std::thread::Builder::new().name("batcher".into()).spawn(work).unwrap().join().unwrap();
        let call = slowest(&profiler);
        assert_eq!((call.thread(), &call.labels()["model"][..]), ("batcher", "m"));
        assert_eq!(parts(&call), [("kv_alloc", 400_200), ("forward", 1700), ("batch", 100)]);
        // The other stall does not make a stall look usual.
        let usual = call.parts().iter().map(|part| part.usual().unwrap().as_secs_f64() * 1e6);
        for (usual, expected) in usual.zip([200.0, 1700.0, 100.0]) {
            assert!((usual / expected - 1.0).abs() < 0.05, "{usual} for {expected}");
        }

        let report = profiler.snapshot().to_string();
        let lines: Vec<&str> =
            report.lines().skip_while(|line| !line.starts_with("slow call")).collect();
        let time = humantime::format_rfc3339_seconds(call.start());
        let first = format!(
            "slow call: batch model=m batch_id=101 took 402 ms, usually 2.04 ms (at {time} on batcher)"
        );
        assert_eq!(lines[..2], [&first, "           400 ms of it in kv_alloc"], "{report}");
        assert_eq!(format!("{:#}", profiler.snapshot()).matches("slow call: ").count(), 2);
    });
}

#[test]
fn a_stored_span_has_the_parts_and_the_links_of_the_one_entry() {
    isolated(|| {
        let profiler = install(recording());
        let (model, layer) = (info_span!("model"), info_span!("layer"));
        for request_id in 0..20 {
            model.follows_from(&info_span!("request", request_id));
            model.in_scope(|| {
                (0..3).for_each(|at| {
                    layer.in_scope(|| advance(if (request_id, at) == (12, 1) { 90 } else { 1 }))
                });
            });
        }
        drop((model, layer));
        let call = slowest(&profiler);
        assert_eq!(longer_than(&profiler.snapshot(), 10), ["model 92"]);
        assert_eq!(parts(&call), [("layer", 92_000), ("model", 0)]);
        let links: Vec<_> = call.links().iter().map(|link| &link.details()["request_id"]).collect();
        assert_eq!(links, ["12"]);
    });
}

#[test]
fn an_async_call_has_its_polls_on_every_thread_and_the_time_between_them() {
    isolated(|| {
        let profiler = install(recording());
        for request_id in 0..20 {
            let poll = |_| info_span!("parse").in_scope(|| advance(1));
            let request = polls(poll).instrument(info_span!("request", request_id));
            drive(request, if request_id == 15 { 200 } else { 5 });
        }
        let call = slowest(&profiler);
        assert_eq!(longer_than(&profiler.snapshot(), 20), ["request 403"]);
        assert_eq!(call.details()["request_id"], "15");
        assert_eq!(parts(&call), [("(between polls)", 400_000), ("parse", 3000), ("request", 0)]);
        assert_eq!(call.unexplained(), ms(0));
        assert!(profiler.snapshot().to_string().contains("400 ms of it between polls\n"));
    });
}

#[test]
fn a_wait_that_is_never_entered_is_a_part_of_its_request() {
    isolated(|| {
        let profiler = install(recording());
        for request_id in 0..20 {
            let mut queue = None;
            let poll = move |poll| match poll {
                0 => queue = Some(info_span!("queue", gpu.wait = true)),
                _ => drop(queue.take()),
            };
            drive(
                polls(poll).instrument(info_span!("request", request_id)),
                if request_id == 9 { 100 } else { 1 },
            );
        }
        assert_eq!(longer_than(&profiler.snapshot(), 20), ["request 200"]);
        assert_eq!(
            parts(&slowest(&profiler))[..2],
            [("(between polls)", 200_000), ("queue", 100_000)]
        );
    });
}

#[test]
fn a_slow_wait_is_all_its_own_time() {
    isolated(|| {
        let profiler = install(recording());
        for ms in [1, 1, 1, 1, 1, 90] {
            let _queue = info_span!("queue", gpu.wait = true);
            batch(0, 0);
            advance(ms);
        }
        let call = slowest(&profiler);
        assert_eq!((parts(&call), call.unexplained()), (vec![("queue", 92_000)], ms(0)));
    });
}

#[test]
fn children_on_other_threads_count_and_strangers_do_not() {
    isolated(|| {
        let profiler = install(recording());
        let (stored, stranger) = (info_span!("stored"), info_span!("stranger"));
        for batch_id in 0..20 {
            let _batch = info_span!("batch", batch_id).entered();
            let (named, unentered) = (info_span!("shard"), info_span!("plan"));
            let stall = if batch_id == 11 { 70 } else { 1 };
            elsewhere(|| named.in_scope(|| info_span!("read").in_scope(|| advance(stall))));
            elsewhere(|| info_span!(parent: &unentered, "job").in_scope(|| advance(2)));
            let through_stored = stored.in_scope(|| info_span!("copy"));
            elsewhere(|| info_span!("worker").in_scope(|| through_stored.in_scope(|| advance(3))));
            elsewhere(|| stranger.in_scope(|| advance(4)));
        }
        assert_eq!(longer_than(&profiler.snapshot(), 50), ["batch 79"]);
        let call = slowest(&profiler);
        let expected = [("batch", 79_000), ("read", 70_000), ("copy", 3000), ("job", 2000)];
        assert_eq!(
            parts(&call).into_iter().filter(|part| part.1 > 0).collect::<Vec<_>>(),
            expected
        );
        assert!(profiler.snapshot().to_string().contains("70.0 ms meanwhile in read"));
    });
}

/// The worker sends its result from inside its spans, and leaves them `late` after the batch has ended.
fn batches_whose_worker_ends_late(late: u64) -> Snapshot {
    let profiler = install(recording());
    for batch_id in 0..20 {
        let batch = info_span!("batch", batch_id).entered();
        let (job, stall) = (info_span!("job"), if batch_id == 11 { 70 } else { 1 });
        let worker = Worker::new(&job);
        worker.run(enter);
        advance(2);
        worker.run(if stall == 70 { |_| read(70) } else { |_| read(1) });
        drop(batch);
        advance(if stall == 70 { late } else { 0 });
        worker.run(exit);
    }
    profiler.snapshot()
}

fn read(ms: u64) {
    info_span!("read").in_scope(|| advance(ms));
}

#[test]
fn a_child_that_outlasts_the_call_counts_up_to_its_end_and_is_not_listed_again() {
    isolated(|| {
        let snapshot = batches_whose_worker_ends_late(1);
        assert_eq!(longer_than(&snapshot, 50), ["batch 72"]);
        let expected = [("batch", 72_000), ("read", 70_000), ("job", 2000)];
        assert_eq!(parts(&snapshot.slow_calls()[0]), expected);
    });
}

#[test]
fn a_child_that_hangs_has_its_usual_time_and_gives_its_details_once_it_ends() {
    isolated(|| {
        let profiler = install(recording());
        for stall in [2, 2, 2, 2, 2, 2, 70] {
            let batch = info_span!("batch").entered();
            let worker = Worker::new(&info_span!("job", request_id = stall));
            worker.run(enter);
            advance(stall);
            drop(batch);
            if stall == 70 {
                let usual = slowest(&profiler).parts()[1].usual().unwrap();
                assert!(usual.abs_diff(ms(2)) < ms(1) / 5, "{usual:?}");
            }
            worker.run(exit);
        }
        assert_eq!(longer_than(&profiler.snapshot(), 50), ["batch 70"]);
        assert_eq!(slowest(&profiler).details()["request_id"], "70");
    });
}

#[test]
fn what_another_thread_has_open_inside_the_same_stored_span_is_no_part() {
    isolated(|| {
        let profiler = install(recording());
        let stored = info_span!("stored");
        (0..10).for_each(|_| stored.in_scope(|| advance(1)));
        let worker = Worker::new(&stored);
        stored.in_scope(|| {
            worker.run(enter);
            worker.run(|_| std::mem::forget(info_span!("theirs").entered()));
            advance(60);
        });
        assert_eq!(parts(&slowest(&profiler)), [("stored", 60_000)]);
    });
}

#[test]
fn an_async_call_keeps_64_links_however_they_fall_on_its_polls() {
    isolated(|| {
        let (profiler, task) = (install(recording()), info_span!("task"));
        for request_id in 0..70 {
            task.follows_from(&info_span!("request", request_id));
            task.in_scope(|| advance_ns(1000));
            advance(1);
        }
        task.in_scope(|| {});
        drop(task);
        let call = slowest(&profiler);
        assert_eq!((call.links().len(), &*call.links()[0].details()["request_id"]), (64, "0"));
    });
}

#[test]
fn a_child_that_goes_on_for_long_after_is_a_slow_call_too() {
    isolated(|| {
        let snapshot = batches_whose_worker_ends_late(500);
        assert_eq!(longer_than(&snapshot, 50), ["job 572", "batch 72"]);
    });
}

#[test]
fn an_async_call_has_the_share_of_a_job_that_ended_after_its_last_poll() {
    isolated(|| {
        let profiler = install(recording());
        for (number, stall) in (1..).zip([1, 1, 1, 1, 1, 1, 40]) {
            let request = info_span!("request");
            let worker = Worker::new(&info_span!(parent: &request, "job"));
            let begin = |poll: u32| {
                if poll == 0 {
                    worker.run(enter)
                }
            };
            drive(polls(begin).instrument(request), stall);
            advance(1);
            worker.run(exit);
            drop(worker);
            eventually(|| row(&profiler, "request", &[]).closed() == number);
        }
        assert_eq!(longer_than(&profiler.snapshot(), 50), ["request 80"]);
        assert!(parts(&slowest(&profiler)).contains(&("job", 80_000)));
    });
}

#[test]
fn what_has_left_the_recorder_is_said_to_be_unexplained() {
    isolated(|| {
        let profiler = install(recording().timeline("64KiB"));
        let steps = |count: u64| {
            (0..count).for_each(|_| info_span!("step").in_scope(|| advance_ns(10_000)))
        };
        for count in [20, 20, 20, 20, 20, 20, 10_000] {
            info_span!("sync").in_scope(|| steps(count));
            profiler.snapshot();
            drive(polls(move |_| steps(count)).instrument(info_span!("async")), count / 20);
        }
        let snapshot = profiler.snapshot();
        for (name, steps_ms, between_ms) in [("sync", 100, 0), ("async", 300, 1000)] {
            let call = snapshot.slow_calls().iter().find(|call| call.name() == name).unwrap();
            let part = |name: &str| {
                call.parts().iter().find(|part| part.name() == name).map(|part| part.self_time())
            };
            assert!(call.unexplained() > ms(70) && part("step").unwrap() > ms(10), "{call:?}");
            assert_eq!(call.unexplained() + part("step").unwrap(), ms(steps_ms));
            assert!(
                call.parts().iter().all(|part| part.name() != "step" || part.usual().is_none())
            );
            assert_eq!(part("(between polls)").unwrap_or_default(), ms(between_ms));
        }
        assert!(snapshot.to_string().contains("cannot be explained"));
    });
}

#[test]
fn one_opens_as_a_file_of_its_own_even_from_stored_json() {
    isolated(|| {
        let profiler = install(recording());
        ordinary(0..10);
        batch(10, 50);
        let stored = Snapshot::from_json(&profiler.snapshot().to_json()).unwrap();
        assert_eq!(stored, profiler.snapshot());
        let trace = pftrace::read(&stored.slow_calls()[0].to_pftrace());
        let slices =
            trace.slices.iter().map(|slice| (&*slice.name, slice.depth, slice.ns.unwrap() / 1000));
        let expected = [
            ("batch", 0, 52_000),
            ("kv_alloc", 1, 50_200),
            ("forward", 1, 1700),
            ("batch", 0, 52_000),
        ];
        assert_eq!(Vec::from_iter(slices), expected);
        assert_eq!(trace.slices[3].fields["batch_id"], "10");

        let broken = profiler.snapshot().to_json().replace(r#""slices":[["#, r#""slices":[[9"#);
        assert!(
            Snapshot::from_json(&broken).unwrap_err().to_string().contains("a slice with no part")
        );
    });
}

#[test]
fn an_async_call_has_the_links_of_all_its_polls_and_an_entry_only_its_own() {
    isolated(|| {
        let profiler = install(recording());
        let follow = |request_id: u32| {
            _ = tracing::Span::current().follows_from(&info_span!("request", request_id))
        };
        drive(polls(follow).instrument(info_span!("batcher")), 100);
        let stored = info_span!("stored");
        (0..100).for_each(|id| {
            stored.in_scope(|| (follow(id), advance(if id == 90 { 70 } else { 1 })).0)
        });
        stored.in_scope(|| advance(50));
        let snapshot = profiler.snapshot();
        let links = |at: usize| {
            Vec::from_iter(
                snapshot.slow_calls()[at].links().iter().map(|link| &link.details()["request_id"]),
            )
        };
        assert_eq!(longer_than(&snapshot, 50), ["batcher 200", "stored 70", "stored 50"]);
        assert!(links(0) == ["0", "1", "2"] && links(1) == ["90"] && links(2).is_empty());
        assert!(!snapshot.to_string().contains(" more"));
    });
}

#[test]
fn a_clear_or_a_second_enter_within_an_async_call_leaves_its_parts_adding_up() {
    isolated(|| {
        let profiler = install(recording());
        let poll = |_| tracing::Span::current().in_scope(|| advance(10));
        drive(polls(poll).instrument(info_span!("twice")), 100);
        assert_eq!(parts(&slowest(&profiler)), [("(between polls)", 200_000), ("twice", 30_000)]);
        assert_eq!(slowest(&profiler).unexplained(), ms(0));

        let poll = |poll| if poll == 2 { (profiler.clear(), advance(400)).0 } else { advance(50) };
        let call = async { (polls(poll).await, polls(|_| advance(1)).await).0 };
        drive(call.instrument(info_span!("cleared")), 2);
        assert_eq!(parts(&slowest(&profiler)), [("cleared", 403_000), ("(between polls)", 4000)]);
        assert_eq!(slowest(&profiler).unexplained(), ms(0));
    });
}
