use serde_json::{Value, json};
use tracing_gpu::Snapshot;

use super::*;

/// Twenty calls end, of which two fail. Then `hung` calls hang, a second apart, and a minute passes.
fn troubled(hung: u32) -> Vec<Task> {
    for at in 0..20 {
        let span = info_span!(target: "app", "request");
        if at < 2 {
            tracing::error!(parent: &span, "it failed");
        }
        call(span, 50);
    }
    let start = |_| (advance(1000), hang(info_span!(target: "app", "request"))).1;
    let tasks = (0..hung).map(start).collect();
    advance(60_000);
    tasks
}

fn figures(snapshot: &Snapshot) -> Value {
    let json: Value = serde_json::from_str(&snapshot.to_json()).unwrap();
    Value::from_iter(
        ["closed", "failed", "in_flight", "stuck", "oldest_ns"]
            .map(|key| json["spans"][0][key].clone()),
    )
}

#[test]
fn the_json_which_reads_back_the_same() {
    isolated(|| {
        let profiler = install(mocked().rank(3));
        let _tasks = troubled(1);
        let snapshot = profiler.snapshot();
        assert_eq!(figures(&snapshot), json!([20, 2, 1, 1, 60_000_000_000_u64]));
        let json: Value = serde_json::from_str(&snapshot.to_json()).unwrap();
        let expected = json!([{"name": "request", "target": "app", "labels": {}, "details": {},
            "rank": 3, "pid": std::process::id(), "process": json["processes"][0]["id"],
            "age_ns": 60_000_000_000_u64, "usual_ns": 50_000_000, "is_stuck": true, "is_wait": false,
            "is_entered": false, "is_in_a_stuck_call": false, "inside": []}]);
        assert_eq!(json["open_calls"], expected);
        assert_eq!(Snapshot::from_json(&snapshot.to_json()).unwrap(), snapshot);
    });
}

#[test]
fn an_interval_has_the_failures_in_it_and_the_calls_in_flight_at_its_end() {
    isolated(|| {
        let profiler = install(mocked());
        let first = troubled(1);
        let earlier = profiler.snapshot();
        let second = troubled(2);
        let later = profiler.snapshot();
        let interval = later.since(&earlier).unwrap();
        assert_eq!(figures(&interval), json!([20, 2, 3, 3, 123_000_000_000_u64]));
        assert_eq!(interval.open_calls(), later.open_calls());

        // Nothing happens in this one, and the hang must still show.
        advance(1000);
        let quiet = profiler.snapshot().since(&later).unwrap();
        assert_eq!(figures(&quiet), json!([0, 0, 3, 3, 124_000_000_000_u64]));
        assert!(quiet.to_string().contains("stuck: request has taken 124 s so far"), "{quiet}");

        drop((first, second));
        let after = profiler.snapshot();
        assert_eq!(profiler.snapshot().since(&after).unwrap().spans(), []);
    });
}

#[test]
fn a_merge_adds_the_counts_and_keeps_the_oldest_calls_in_any_order() {
    isolated(|| {
        use tracing_subscriber::prelude::*;
        let rank = |(rank, hung): (u32, u32)| {
            let (layer, profiler) = mocked().rank(rank).build().unwrap();
            let _default = tracing_subscriber::registry().with(layer).set_default();
            let _tasks = troubled(hung);
            profiler.snapshot()
        };
        let ranks = [(0, 5), (1, 7), (2, 0)].map(rank);
        let merged = Snapshot::merge(&ranks).unwrap();
        assert_eq!(merged, Snapshot::merge(ranks.iter().rev()).unwrap());
        assert_eq!(figures(&merged), json!([60, 6, 12, 12, 66_000_000_000_u64]));
        let ages = merged.open_calls().iter().map(|call| call.age().as_secs());
        assert_eq!(Vec::from_iter(ages), [66, 65, 64, 64, 63, 63, 62, 62]);
        let report = merged.to_string();
        assert!(report.contains("stuck: request of rank 1 has taken 66.0 s so far"), "{report}");
        assert!(report.contains("11 more are stuck"), "{report}");
    });
}

#[test]
fn a_file_of_an_earlier_release_keeps_its_async_rows_and_gets_no_made_up_zeros() {
    let row = |name: &str, closed_idle: u64| {
        let times = |count: u64, ns: u64, bucket: i32| {
            json!({"count": count, "sum_ns": count * ns, "min_ns": ns, "max_ns": ns, "scale": 3,
                "zero_count": 0, "buckets": [[bucket, count]]})
        };
        json!({"name": name, "entries": 100, "errors": 7, "host_ns": 400_000, "closed": 10,
            "closed_idle": closed_idle, "lifetime_ns": 10_000_000_000_u64,
            "host_distribution": times(100, 4000, -144), "lifetime_distribution": times(10, 1_000_000_000, -1)})
    };
    let file = json!({"version": 1, "spans": [row("handler", 0), row("stored", 10)]});
    let snapshot = Snapshot::from_json(&file.to_string()).unwrap();
    let report = snapshot.to_string();
    assert!(report.contains("handler (polls)") && !report.contains("stored (polls)"), "{report}");
    let are_polls = |name| snapshot.find(name, &[]).unwrap().entries_are_polls();
    assert_eq!(["handler", "stored"].map(are_polls), [true, false]);
    assert!(report.contains("async span  calls  errors  total latency"), "{report}");
    assert_eq!(figures(&snapshot), json!([10, null, null, null, null]));
    assert_eq!(Snapshot::from_json(&snapshot.to_json()).unwrap().to_string(), report);
}

#[cfg(feature = "live")]
#[test]
fn prometheus_where_the_gauges_fall_back_to_zero() {
    isolated(|| {
        let profiler = install(mocked());
        let values = || {
            let text = profiler.snapshot().to_prometheus();
            assert!(text.contains("# TYPE tracing_gpu_span_in_flight gauge"), "{text}");
            ["failed_total", "in_flight", "stuck", "oldest_age_seconds"].map(|name| {
                let start = format!("tracing_gpu_span_{name}{{");
                let line = text.lines().find(|line| line.starts_with(&start)).unwrap();
                line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()
            })
        };
        let tasks = troubled(2);
        assert_eq!(values(), [2.0, 2.0, 2.0, 61.0]);
        drop(tasks);
        assert_eq!(values(), [2.0, 0.0, 0.0, 0.0]);
    });
}

#[cfg(feature = "timeline")]
#[test]
fn perfetto_as_whole_slices_side_by_side_and_open_ones() {
    isolated(|| {
        let profiler = install(mocked().timeline("on").detail("request_id"));
        let start =
            |request_id: u32| started(yield_once().instrument(info_span!("request", request_id)));
        let mut tasks = Vec::from_iter((0..8).map(start));
        let _hung = (start(8), info_span!("queue", gpu.wait = true));
        advance(50);
        tasks.drain(..).for_each(|mut task| assert!(poll(&mut task).is_ready()));
        call(info_span!("request", request_id = 9), 20);

        let trace = crate::timeline::pftrace::read(&profiler.to_pftrace().unwrap());
        let (mut calls, polls): (Vec<_>, Vec<_>) =
            trace.named("request").into_iter().partition(|slice| slice.track == "calls");
        assert_eq!(polls.len(), 9 * 3 + 1);
        calls.sort_by_key(|slice| &slice.fields["request_id"]);
        let lengths = Vec::from_iter(calls.iter().map(|slice| slice.ns.map(|ns| ns / 1_000_000)));
        assert_eq!(lengths, [vec![Some(50); 8], vec![None, Some(20)]].concat());
        assert!(calls.iter().all(|slice| slice.depth == 0));
        let lanes = std::collections::BTreeSet::from_iter(calls.iter().map(|slice| slice.lane));
        assert_eq!(lanes.len(), 9, "the last call takes a lane that is free again");
        assert_eq!(trace.named("queue")[0].ns, None);
    });
}

#[cfg(feature = "timeline")]
#[test]
fn perfetto_says_when_there_are_too_many_in_flight_to_draw() {
    isolated(|| {
        let profiler = install(mocked().timeline("64KiB"));
        let _waits = Vec::from_iter((0..25_000).map(|_| info_span!("queue", gpu.wait = true)));
        let trace = crate::timeline::pftrace::read(&profiler.to_pftrace().unwrap());
        assert_eq!(trace.named("queue").len(), 10_000);
        assert!(trace.processes[0].ends_with("without 15,000 of the calls in flight"));
    });
}

#[cfg(feature = "timeline")]
#[test]
fn slow_calls_also_if_a_timeout_drops_the_future_slowly() {
    struct SlowToDrop;

    impl Drop for SlowToDrop {
        fn drop(&mut self) {
            advance(1);
        }
    }
    isolated(|| {
        let profiler = install(mocked().timeline("on"));
        (0..20).for_each(|_| call(info_span!("request"), 50));
        let request = async {
            let _buffers = SlowToDrop;
            std::future::pending().await
        };
        let task = started(request.instrument(info_span!("request")));
        advance(2000);
        drop(task);
        assert_eq!(profiler.snapshot().slow_calls()[0].duration(), ms(2001));
    });
}

#[cfg(feature = "timeline")]
#[test]
fn dropping_a_model_skips_no_slow_call_and_shows_none() {
    isolated(|| {
        let profiler = install(mocked().timeline("on"));
        let model = Vec::from_iter((0..200).map(|at| info_span!("op", gpu.name = at % 20)));
        for _ in 0..1000 {
            model.iter().for_each(|op| op.in_scope(|| advance_ns(20_000)));
        }
        drop(model);
        let snapshot = profiler.snapshot();
        assert!(
            snapshot.health().is_clean() && !snapshot.to_string().contains("slow call"),
            "{snapshot}"
        );
    });
}

#[cfg(feature = "timeline")]
#[test]
fn a_call_that_a_child_closes_late_hides_none_of_its_threads_entries() {
    isolated(|| {
        let profiler = install(mocked().timeline("on"));
        let old = info_span!("old");
        let child = old.in_scope(|| info_span!("child"));
        call(old, 1);
        advance(1000);
        info_span!("batch").in_scope(|| {
            let work = info_span!("work");
            elsewhere(|| {
                work.in_scope(|| advance(3000));
                drop(child);
            });
        });
        let snapshot = profiler.snapshot();
        let batch = snapshot.slow_calls().iter().find(|call| call.name() == "batch").unwrap();
        assert!(batch.parts().iter().any(|part| part.name() == "work"), "{batch:?}");
    });
}
