use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::OnceLock;

use tracing::field::Empty;
use tracing_gpu::OpenCall;

use super::*;

#[track_caller]
fn oldest(profiler: &Profiler, name: &str) -> OpenCall {
    profiler.snapshot().open_calls().iter().find(|call| call.name() == name).unwrap().clone()
}

fn stuck(profiler: &Profiler) -> Vec<String> {
    let snapshot = profiler.snapshot();
    let calls = snapshot.open_calls().iter().filter(|call| call.is_stuck());
    let names = Vec::from_iter(calls.map(|call| call.name().to_owned()));
    assert_eq!(snapshot.spans().iter().map(|row| row.stuck()).sum::<u64>(), names.len() as u64);
    names
}

#[test]
fn a_future_that_hangs_gets_older_and_then_is_stuck() {
    everywhere(mocked, |profiler| {
        (0..20).for_each(|_| call(info_span!("request"), 50));
        let fetch = async { std::future::pending().instrument(info_span!("connect")).await };
        let request = async { fetch.instrument(info_span!("fetch")).await };
        let task = started(request.instrument(info_span!("request")));
        advance(1500);
        let request = row(profiler, "request", &[]);
        assert_eq!((request.in_flight(), request.oldest()), (1, Some(ms(1500))));
        assert_eq!(stuck(profiler), [""; 0]);

        advance(31_500);
        let call = oldest(profiler, "request");
        assert_eq!((call.age(), call.usual()), (ms(33_000), Some(ms(50))));
        assert_eq!(call.inside(), ["fetch", "connect"]);
        assert_eq!(stuck(profiler), ["request"]);
        let report = profiler.snapshot().to_string();
        let lead = "stuck: request has taken 33.0 s so far, usually 50.0 ms\n       \
            it is waiting in fetch > connect\n";
        assert!(report.split_once("\n\n").unwrap().1.starts_with(lead), "{report}");

        drop(task);
        assert_eq!(row(profiler, "request", &[]).oldest(), None);
        assert_eq!(profiler.snapshot().open_calls(), []);
    });
}

#[test]
fn stuck_is_relative_to_the_finished_calls_and_to_how_many_there_were() {
    isolated(|| {
        let profiler = install(mocked());
        call(info_span!("answer"), 1000);
        let _task = hang(info_span!("answer"));
        advance(50_000);
        assert_eq!(stuck(&profiler), [""; 0]);
        (0..9).for_each(|_| call(info_span!("answer"), 1000));
        assert_eq!(stuck(&profiler), ["answer"]);
        call(info_span!("answer"), 10_000);
        assert_eq!(stuck(&profiler), [""; 0]);
        // One long call among very many does not hide a hang.
        (0..2000).for_each(|_| call(info_span!("answer"), 0));
        assert_eq!(stuck(&profiler), ["answer"]);
    });
}

#[test]
fn stored_spans_endless_tasks_and_spans_that_are_merely_kept_are_never_stuck() {
    everywhere(mocked, |profiler| {
        let stored = info_span!("stored");
        (0..20).for_each(|_| stored.in_scope(|| advance(1)));
        let _endless = hang(info_span!("janitor"));
        let load = || info_span!("load");
        (0..20).for_each(|_| load().in_scope(|| advance(1)));
        let kept = load();
        kept.in_scope(|| advance(1));
        advance(3_600_000);
        for name in ["stored", "janitor", "load"] {
            assert_eq!(row(profiler, name, &[]).in_flight(), 1);
        }
        assert_eq!(stuck(profiler), [""; 0]);
    });
}

#[test]
fn a_request_that_has_spawned_an_endless_task_is_not_stuck() {
    everywhere(mocked, |profiler| {
        (0..20).for_each(|_| call(info_span!("request"), 50));
        let request = info_span!("request");
        let pool = request.in_scope(|| info_span!("connect").in_scope(|| info_span!("pool")));
        let _pool = elsewhere(|| hang(pool));
        call(request, 50);
        advance(3_600_000);
        assert_eq!(stuck(profiler), [""; 0]);
    });
}

#[test]
fn a_call_that_still_lacks_its_status_is_held_against_the_rows_that_have_one() {
    everywhere(
        || mocked().label("status").label("route"),
        |profiler| {
            let request = |route: &str| info_span!("request", route, status = Empty);
            for _ in 0..20 {
                let span = request("/chat");
                span.in_scope(|| {});
                advance(50);
                span.in_scope(|| span.record("status", "ok"));
            }
            let _tasks = [hang(request("/chat")), hang(request("/events"))];
            advance(10_000);
            assert_eq!(stuck(profiler), ["request"]);
            assert_eq!(oldest(profiler, "request").labels()["route"], "/chat");
        },
    );
}

#[test]
fn a_wait_is_in_flight_from_its_making_and_has_a_row_at_once() {
    everywhere(
        || mocked().label("model"),
        |profiler| {
            let request = info_span!("request", model = "chat");
            let _queue = info_span!(parent: &request, "queue", gpu.wait = true);
            advance(70);
            let queue = row(profiler, "queue", &[("model", "chat")]);
            assert_eq!((queue.closed(), queue.in_flight(), queue.oldest()), (0, 1, Some(ms(70))));
            assert!(profiler.snapshot().to_string().contains("queue model=chat  70.0 ms"));
        },
    );
}

#[test]
fn every_call_is_counted_and_only_the_oldest_are_listed() {
    everywhere(mocked, |profiler| {
        let start = |_| (advance(1), hang(info_span!("request"))).1;
        let mut tasks = Vec::from_iter((0..500).map(start));
        tasks.extend(elsewhere(|| Vec::from_iter((0..500).map(start))));
        drop(tasks.remove(0));
        assert_eq!(row(profiler, "request", &[]).in_flight(), 999);
        let snapshot = profiler.snapshot();
        let ages = snapshot.open_calls().iter().map(|call| call.age().as_millis());
        assert_eq!(Vec::from_iter(ages), Vec::from_iter((991..=998).rev()));
    });
}

#[cfg(feature = "timeline")]
#[test]
fn a_deadlocked_batch_leads_the_report_before_the_older_requests_that_wait_for_it() {
    everywhere(
        || mocked().detail("batch_id").detail("request_id"),
        |profiler| {
            let attention = info_span!("attention");
            for id in 0..20 {
                let request = info_span!("request", request_id = id);
                drop(request.in_scope(|| info_span!("queue", gpu.wait = true)));
                call(request, 50);
                let batch = info_span!("batch", batch_id = id);
                batch.in_scope(|| info_span!("forward").in_scope(|| advance(8)));
            }
            let wait = |request_id: u32| {
                let queued = async {
                    let _queue = info_span!("queue", gpu.wait = true);
                    std::future::pending().await
                };
                (started(queued.instrument(info_span!("request", request_id))), advance(1000))
            };
            let _requests = [77, 78, 79].map(wait);
            let _batch = info_span!("batch", batch_id = 1499).entered();
            let _inside = (info_span!("forward").entered(), attention.enter());
            advance(30_000);

            assert_eq!(oldest(profiler, "forward").details()["batch_id"], "1499");
            let report = profiler.snapshot().to_string();
            let lead = Vec::from_iter(report.split("\n\n").nth(1).unwrap().lines().map(str::trim));
            let expected = [
                "stuck: batch batch_id=1499 has taken 30.0 s so far, usually 8.00 ms",
                "it holds its thread, in forward > attention",
                "stuck: request request_id=77 has taken 33.0 s so far, usually 50.0 ms",
                "it is waiting in queue",
                "2 more are stuck: request_id=78, request_id=79",
            ];
            assert_eq!(lead, expected);
        },
    );
}

/// Each round ends its call on another thread, at a later one of the snapshot's allocations.
#[test]
fn a_call_that_ends_during_a_snapshot_is_not_both_closed_and_in_flight() {
    thread_local! {
        static ALLOCATIONS_TO_GO: Cell<u64> = const { Cell::new(0) };
        static TASK: Cell<Option<Task>> = const { Cell::new(None) };
    }
    static WORKER: OnceLock<Worker> = OnceLock::new();
    fn count_down() {
        if ALLOCATIONS_TO_GO.replace(ALLOCATIONS_TO_GO.get().saturating_sub(1)) == 1 {
            WORKER.get().unwrap().run(|_| drop(TASK.take()));
        }
    }
    in_each_set_up(|| {
        let profiler = install_beside("off", mocked());
        let worker = WORKER.get_or_init(|| Worker::new(&Span::none()));
        worker.run(|_| call(info_span!("request"), 1));
        let mut seen = BTreeSet::new();
        for round in 1.. {
            worker.run(|_| TASK.set(Some(hang(info_span!("request")))));
            ALLOCATIONS_TO_GO.set(round);
            allocator::at_each_allocation(Some(count_down));
            let request = row(&profiler, "request", &[]);
            allocator::at_each_allocation(None);
            if ALLOCATIONS_TO_GO.get() > 0 {
                break;
            }
            seen.insert((request.closed() - round, request.in_flight()));
        }
        // A call that ends between the two readings is in neither.
        seen.remove(&(0, 0));
        assert_eq!(Vec::from_iter(seen), [(0, 1), (1, 0)]);
    });
}

#[test]
fn snapshots_that_race_the_hooks_never_count_a_call_twice() {
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
    const CALLS: u64 = 30_000;
    in_each_set_up(|| {
        let (profiler, begun) = (install_beside("off", mocked()), AtomicU64::new(0));
        std::thread::scope(|scope| {
            let worker = scope.spawn(|| {
                for _ in 0..CALLS {
                    begun.fetch_add(1, SeqCst);
                    let task = hang(info_span!("request"));
                    info_span!("other").in_scope(|| drop(task));
                }
            });
            while !worker.is_finished() {
                let snapshot = profiler.snapshot();
                if let Some(row) = snapshot.find("request", &[]) {
                    assert!(row.closed() + row.in_flight() <= begun.load(SeqCst));
                }
            }
        });
        let request = row(&profiler, "request", &[]);
        assert_eq!((request.closed(), request.in_flight()), (CALLS, 0));
    });
}

#[test]
fn a_request_whose_child_is_queued_or_has_been_handed_on_is_not_stuck() {
    everywhere(mocked, |profiler| {
        (0..20).for_each(|_| call(info_span!("request"), 50));
        let children: [fn() -> Span; 3] = [
            || info_span!("job"),
            || info_span!("backlog", gpu.wait = true),
            || info_span!("body").entered().exit(),
        ];
        let children = children.map(|child| {
            let request = info_span!("request");
            let child = request.in_scope(child);
            call(request, 50);
            child
        });
        children[2].in_scope(|| {});
        advance(60_000);
        assert_eq!(stuck(profiler), [""; 0]);
    });
}

#[test]
fn a_model_that_outlives_the_one_before_it_is_not_stuck() {
    everywhere(mocked, |profiler| {
        let run = |passes: u32| {
            let model = Vec::from_iter((0..32).map(|_| info_span!("layer")));
            for _ in 0..passes {
                model.iter().for_each(|layer| layer.in_scope(|| advance(1)));
            }
            model
        };
        drop(run(10));
        let _model = run(500);
        advance(5000);
        assert_eq!(stuck(profiler), [""; 0]);
    });
}

#[test]
fn a_call_that_is_polled_again_and_again_in_vain_is_stuck() {
    everywhere(mocked, |profiler| {
        (0..20).for_each(|_| call(info_span!("request"), 50));
        let mut task = hang(info_span!("request"));
        for _ in 0..500 {
            advance(100);
            assert!(poll(&mut task).is_pending());
        }
        assert_eq!(stuck(profiler), ["request"]);
    });
}

#[test]
fn after_its_first_entry_a_call_can_be_stuck_only_if_others_have_gone_on_after_theirs() {
    isolated(|| {
        let profiler = install(mocked());
        let entered = |span: Span, times: u32| {
            (0..times).for_each(|_| span.in_scope(|| advance(1)));
            span
        };
        for at in 0..10 {
            drop((entered(info_span!("plain"), 1), entered(info_span!("future"), 1 + at % 2)));
        }
        let _kept = Vec::from_iter((0..30).map(|_| entered(info_span!("plain"), 1)));
        let _hung = entered(info_span!("future"), 1);
        advance(600_000);
        assert_eq!(stuck(&profiler), ["future"]);
    });
}

#[test]
fn a_hang_that_has_ended_hides_no_later_one() {
    isolated(|| {
        let profiler = install(mocked());
        (0..200).for_each(|at| call(info_span!("request"), if at == 7 { 30_000 } else { 50 }));
        let _task = hang(info_span!("request"));
        advance(5000);
        assert_eq!(stuck(&profiler), ["request"]);
    });
}

#[test]
fn a_row_that_had_a_stuck_wait_falls_to_zero_and_does_not_vanish() {
    isolated(|| {
        let profiler = install(mocked().label("outcome"));
        let wait = || info_span!("queue", gpu.wait = true, outcome = Empty);
        wait().record("outcome", "taken");
        let last = wait();
        advance(5000);
        assert_eq!(row(&profiler, "queue", &[]).stuck(), 1);
        last.record("outcome", "taken");
        drop(last);
        assert_eq!(row(&profiler, "queue", &[]).stuck(), 0);
        profiler.clear();
        assert_eq!(profiler.snapshot().spans(), []);
    });
}

#[test]
fn a_layer_that_has_been_removed_has_no_calls_in_flight() {
    isolated(|| {
        use tracing_subscriber::prelude::*;
        let (layer, profiler) = mocked().build().unwrap();
        let (switch, handle) = tracing_subscriber::reload::Layer::new(Some(layer));
        tracing_subscriber::registry().with(switch).init();
        let task = hang(info_span!("request"));
        assert_eq!(row(&profiler, "request", &[]).in_flight(), 1);
        handle.reload(None).unwrap();
        drop(task);
        assert_eq!(row(&profiler, "request", &[]).in_flight(), 0);
    });
}
