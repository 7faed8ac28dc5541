use tracing::{Instrument, info_span};

use super::*;
use crate::support::{elsewhere, enter, exit};

#[test]
fn an_entry_with_no_stream_makes_no_driver_call() {
    strictly(
        |builder| builder,
        |Rig { profiler, other, .. }| {
            profiler.name_stream("copy", other).unwrap();
            elsewhere(|| {
                (0..3).for_each(|_| info_span!("elsewhere").in_scope(|| {}));
                assert_eq!(test_calls_on_this_thread(), 0);
            });
            profiler.detach();
            let before = test_calls_on_this_thread();
            info_span!("detached").in_scope(|| {});
            assert_eq!(test_calls_on_this_thread(), before);
            settle(profiler);
            let times = ["elsewhere", "detached"].map(|name| row(profiler, name, &[]).gpu_time());
            assert_eq!(times, [None; 2]);
        },
    );
}

#[test]
fn the_driver_is_not_touched_before_a_stream_is_given() {
    with_driver(&[], || {
        let profiler = tracing_gpu::builder().init().unwrap();
        info_span!("early", gpu.stream = "copy").in_scope(|| {});
        assert!(profiler.finish().unwrap().health().is_clean());
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("libcuda"));
        assert_eq!(collectors(), 0);
    });
}

#[test]
fn an_entry_ends_on_the_stream_that_it_began_on() {
    strictly(
        |builder| builder,
        |Rig { profiler, stream, other, .. }| {
            info_span!("outer").in_scope(|| {
                launch(stream, 3);
                profiler.attach(other).unwrap();
                info_span!("inner").in_scope(|| (launch(other, 7), profiler.detach()));
            });
            settle(profiler);
            assert_eq!((gpu(profiler, "outer"), gpu(profiler, "inner")), ((1, 3, 3), (1, 7, 7)));
        },
    );
}

#[test]
fn a_named_stream_follows_a_span_and_its_children_to_any_thread() {
    strictly(
        |builder| builder,
        |Rig { profiler, stream, other, .. }| {
            let job = info_span!("job", gpu.stream = "copy");
            let stored = info_span!("stored");
            profiler.name_stream("copy", other).unwrap();
            let work = |span: tracing::Span| span.in_scope(|| launch(other, 2));
            elsewhere(|| {
                for _ in 0..3 {
                    work(info_span!("unrelated"));
                    job.in_scope(|| work(stored.clone()));
                    work(info_span!(parent: &job, "stolen"));
                    let spawned = job.in_scope(|| stored.in_scope(|| info_span!("spawned")));
                    elsewhere(|| work(spawned));
                }
            });
            job.in_scope(|| info_span!(parent: None, "attached").in_scope(|| launch(stream, 1)));
            settle(profiler);
            assert_eq!(
                ["stored", "stolen", "spawned", "attached"].map(|name| gpu(profiler, name)),
                [(6, 6, 6), (3, 6, 6), (3, 6, 6), (1, 1, 1)]
            );
            assert_eq!(row(profiler, "unrelated", &[]).gpu_time(), None);
        },
    );
}

#[test]
fn each_poll_of_a_task_is_timed_on_its_thread() {
    strictly(
        |builder| builder,
        |Rig { profiler, other, .. }| {
            profiler.name_stream("decode", other).unwrap();
            let mut polls = 0..3;
            let task = std::future::poll_fn(|_| match polls.next() {
                Some(_) => (launch(other, 2), std::task::Poll::Pending).1,
                None => std::task::Poll::Ready(()),
            });
            crate::support::poll_on_changing_threads(
                task.instrument(info_span!("task", gpu.stream = "decode")),
            );
            settle(profiler);
            assert_eq!(gpu(profiler, "task"), (5, 6, 6));
        },
    );
}

#[test]
fn an_unknown_name_is_counted_and_not_timed_on_another_stream() {
    strictly(
        |builder| builder,
        |Rig { profiler, stream, .. }| {
            info_span!("typo", gpu.stream = "cpoy", gpu.timing = "perhaps")
                .in_scope(|| launch(stream, 1));
            let health = settle(profiler).health().clone();
            assert_eq!((health.gpu_unknown_stream, health.values_refused), (1, 1));
            assert_eq!(row(profiler, "typo", &[]).gpu_time(), None);
            assert!(profiler.name_stream("", stream).unwrap_err().is_config());
            let refusal =
                (0..1000).find_map(|i| profiler.name_stream(&format!("s{i}"), stream).err());
            assert!(refusal.unwrap().to_string().contains("\"s999\" is past the limit"));
        },
    );
}

#[test]
fn totals_split_by_stream_and_device_with_events_in_their_own_context() {
    strictly(
        |builder| builder.label("gpu.stream").label("gpu.device"),
        |Rig { profiler, stream, other, .. }| {
            let far = CudaContext::new(1).unwrap().default_stream();
            profiler.name_stream("copy", other).unwrap();
            for (stream, ms) in [(stream, 1), (other, 2), (&far, 4), (stream, 8)] {
                profiler.attach(stream).unwrap();
                info_span!("work").in_scope(|| launch(stream, ms));
            }
            info_span!("outer").in_scope(|| {
                info_span!("work", gpu.stream = "copy").in_scope(|| launch(other, 16))
            });
            assert!(settle(profiler).health().is_clean());
            let totals = [("#0", "0"), ("copy", "0"), ("default", "1")].map(|(stream, device)| {
                let row = row(profiler, "work", &[("gpu.stream", stream), ("gpu.device", device)]);
                (row.closed(), round(row.gpu_time()))
            });
            assert_eq!(totals, [(2, 9), (2, 18), (1, 4)]);
        },
    );
}

#[test]
fn the_per_thread_stream_is_a_stream_for_each_thread() {
    let configure = |builder: Builder| builder.max_gpu_pending(2).finish_timeout(ms(10));
    strictly(configure, |Rig { profiler, context, .. }| {
        let shared = &context.per_thread_stream();
        profiler.name_stream("mine", shared).unwrap();
        profiler.attach(shared).unwrap();
        (0..3).for_each(|_| info_span!("stuck").in_scope(|| launch(shared, u64::MAX)));
        elsewhere(|| {
            profiler.attach(shared).unwrap();
            info_span!("attached").in_scope(|| launch(shared, 3));
        });
        elsewhere(|| info_span!("named", gpu.stream = "mine").in_scope(|| launch(shared, 5)));
        pass(10);
        eventually(|| profiler.snapshot().health().gpu_pending == 2);
        assert_eq!((gpu(profiler, "attached"), gpu(profiler, "named")), ((1, 3, 3), (1, 5, 5)));
    });
}

#[test]
fn a_stream_is_let_go_once_nothing_uses_it() {
    strictly(
        |builder| builder,
        |Rig { profiler, context, .. }| {
            for _ in 0..2 {
                let short = context.new_stream().unwrap();
                let watch = Arc::downgrade(&short);
                elsewhere(move || {
                    profiler.attach(&short).unwrap();
                    info_span!("request").in_scope(|| launch(&short, 1));
                });
                pass(1);
                eventually(|| watch.strong_count() == 0);
            }
            assert_eq!(gpu(profiler, "request"), (2, 2, 2));
            profiler.name_stream("last", &context.new_stream().unwrap()).unwrap();
            profiler.unname_stream("last");
            profiler.detach();
            eventually(|| test_live_events() == 0);
        },
    );
}

#[test]
fn an_entry_that_never_exits_here_gives_its_event_back() {
    strictly(
        |builder| builder.max_gpu_pending(1),
        |Rig { profiler, stream, .. }| {
            let held = info_span!("held");
            enter(&held);
            elsewhere(|| exit(&held));
            eventually(|| {
                held.in_scope(|| launch(stream, 2));
                settle(profiler).find("held", &[]).unwrap().gpu_entries() == 1
            });
            assert_eq!(gpu(profiler, "held"), (1, 2, 2));
        },
    );
}

#[test]
fn the_label_of_a_stream_with_two_names_is_the_one_that_the_span_gave() {
    strictly(
        |builder| builder.label("gpu.stream"),
        |Rig { profiler, stream, .. }| {
            profiler.name_stream("compute", stream).unwrap();
            profiler.name_stream("copy", stream).unwrap();
            for name in ["compute", "copy"] {
                info_span!("outer", gpu.stream = name)
                    .in_scope(|| info_span!("child").in_scope(|| launch(stream, 1)));
            }
            profiler.unname_stream("copy");
            info_span!("one name left").in_scope(|| {});
            profiler.unname_stream("compute");
            info_span!("no name left").in_scope(|| {});
            settle(profiler);
            for (span, stream) in [
                ("child", "compute"),
                ("child", "copy"),
                ("one name left", "compute"),
                ("no name left", "#0"),
            ] {
                assert_eq!(row(profiler, span, &[("gpu.stream", stream)]).gpu_entries(), 1);
            }
        },
    );
}
