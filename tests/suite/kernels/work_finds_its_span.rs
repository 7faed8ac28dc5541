use tracing::Instrument;

use super::*;
use crate::support::poll_on_changing_threads;

#[test]
fn a_kernel_goes_to_the_innermost_span_and_counts_in_those_around_it() {
    plainly(|profiler| {
        info_span!("forward").in_scope(|| {
            run(c"embed", 5);
            for _ in 0..2 {
                info_span!("block").in_scope(|| {
                    info_span!("linear").in_scope(|| run(c"gemm", 100));
                    run(c"add", 10);
                });
            }
            info_span!("linear").in_scope(|| run(c"gemm", 1000));
            info_span!("idle").in_scope(|| {});
        });
        let snapshot = flushed(profiler);
        assert_eq!(rows(&snapshot), ["block add 2 20", "forward embed 1 5", "linear gemm 3 1200"]);
        assert_eq!(
            tree(&snapshot),
            [
                "forward 1225 5",
                "forward/block 220 20",
                "forward/block/linear 200 200",
                "forward/linear 1000 1000"
            ]
        );
        assert_eq!(times(&snapshot, "forward", &[]), (1225, 5, 6));
        assert_eq!(times(&snapshot, "linear", &[]), (1200, 1200, 3));
        assert_eq!(snapshot.find("idle", &[]).unwrap().kernel_time(), None);
        assert!(snapshot.health().is_clean());
    });
}

#[test]
fn a_span_inside_itself_counts_a_kernel_once() {
    fn descend(depth: u32) {
        let _span = info_span!("descend").entered();
        run(c"k", 10);
        if depth > 0 {
            info_span!("between").in_scope(|| descend(depth - 1));
        }
    }
    plainly(|profiler| {
        descend(2);
        let snapshot = flushed(profiler);
        assert_eq!(times(&snapshot, "descend", &[]), (30, 30, 3));
        assert_eq!(times(&snapshot, "between", &[]), (20, 0, 2));
    });
}

#[test]
fn copies_and_sets_are_apart_from_kernels() {
    plainly(|profiler| {
        info_span!("step").in_scope(|| {
            info_span!("move").in_scope(|| {
                Work::copy(Memory::Pageable, Memory::Device, 1, 10).run();
                Work::copy(Memory::Pinned, Memory::Device, 2, 20).run();
                Work::copy(Memory::Device, Memory::Pageable, 4, 40).run();
                Work::copy(Memory::Device, Memory::Device, 8, 80).run();
                Work::peer_copy(1 << 40, 160).run();
            });
            Work::set(64, 320).run();
        });
        let snapshot = flushed(profiler);
        assert_eq!(
            rows(&snapshot),
            [
                "move copy between devices 1 160",
                "move copy on the device 1 80",
                "move copy to the device (pageable) 1 10",
                "move copy to the device 1 20",
                "move copy to the host (pageable) 1 40",
                "step set 1 320",
            ]
        );
        let bytes = Vec::from_iter(snapshot.kernels().iter().map(|row| row.bytes().unwrap()));
        assert_eq!(bytes, [64, 1 << 40, 8, 4, 2, 1]);
        let step = snapshot.find("step", &[]).unwrap();
        assert_eq!((ns(step.copy_time()), step.copy_bytes()), (310, Some((1 << 40) + 15)));
        assert_eq!(times(&snapshot, "step", &[]), (0, 0, 0));
    });
}

#[test]
fn every_way_to_launch_is_watched_and_nothing_else_is_that_cannot_block() {
    plainly(|profiler| {
        let mut watched = watched_functions();
        let others = ["Capture", "Synchronize", "Alloc", "Free", "Module"];
        watched.retain(|function| !others.iter().any(|word| function.contains(word)));
        for function in &watched {
            let id = info_span!("call").in_scope(|| call(name(function.to_string())));
            Work { id, ..Work::kernel(c"k", 1) }.record();
        }
        let is_work =
            |function: &&str| !function.contains("HostFunc") && !function.contains("Node");
        assert!(watched.len() == 13 && watched.iter().all(is_work), "{watched:?}");
        assert_eq!(rows(&flushed(profiler)), ["call k 13 13"]);
    });
}

#[test]
fn threads_that_launch_at_once_keep_their_own_spans() {
    strictly(
        |builder| builder.label("worker"),
        |profiler| {
            let _main = info_span!("main").entered();
            std::thread::scope(|scope| {
                for worker in 1..=4 {
                    scope.spawn(move || {
                        (0..5000).for_each(|_| {
                            info_span!("work", worker).in_scope(|| run(c"k", worker))
                        });
                    });
                }
            });
            let expected = (1..=4).map(|worker| format!("work:{worker} k 5000 {}", worker * 5000));
            assert_eq!(rows(&flushed(profiler)), Vec::from_iter(expected));
        },
    );
}

#[test]
fn a_future_has_the_kernels_of_its_polls_and_not_those_between_them() {
    plainly(|profiler| {
        let mut polls = 0..3;
        let future = std::future::poll_fn(move |_| {
            run(c"own", 10);
            polls.next();
            if polls.is_empty() { std::task::Poll::Ready(()) } else { std::task::Poll::Pending }
        });
        let mut request = Box::pin(future.instrument(info_span!("request")));
        poll_on_changing_threads(std::future::poll_fn(|context| {
            run(c"between", 1);
            request.as_mut().poll(context)
        }));
        assert_eq!(rows(&flushed(profiler)), ["- between 3 3", "request own 3 30"]);
    });
}

#[test]
fn a_stored_span_takes_the_labels_of_whatever_it_is_entered_in() {
    strictly(
        |builder| builder.label("phase"),
        |profiler| {
            let linear = info_span!("load").in_scope(|| info_span!("linear"));
            for (phase, ns) in [("prefill", 100), ("decode", 7), ("decode", 7)] {
                info_span!("forward", phase).in_scope(|| linear.in_scope(|| run(c"gemm", ns)));
            }
            let snapshot = flushed(profiler);
            assert_eq!(rows(&snapshot), ["linear:decode gemm 2 14", "linear:prefill gemm 1 100"]);
            assert_eq!(times(&snapshot, "forward", &[("phase", "decode")]), (14, 0, 2));
            assert_eq!(times(&snapshot, "load", &[]), (0, 0, 0));
        },
    );
}

#[test]
fn a_label_that_is_recorded_before_the_launch_applies_to_it() {
    strictly(
        |builder| builder.label("phase"),
        |profiler| {
            let span = info_span!("forward", phase = tracing::field::Empty).entered();
            span.record("phase", "decode");
            run(c"gemm", 7);
            drop(span);
            let snapshot = flushed(profiler);
            assert_eq!(rows(&snapshot), ["forward:decode gemm 1 7"]);
            assert_eq!(
                (snapshot.spans().len(), tree(&snapshot)),
                (1, vec!["forward:decode 7 7".to_owned()])
            );
        },
    );
}

#[test]
fn a_span_that_the_filter_leaves_out_gives_its_kernels_to_the_one_around_it() {
    strictly(
        |builder| builder.filter("debug"),
        |profiler| {
            let stored = tracing::debug_span!("stored");
            profiler.set_filter("info").unwrap();
            info_span!("outer").in_scope(|| {
                tracing::trace_span!("detail").in_scope(|| run(c"k", 1));
                stored.in_scope(|| run(c"k", 2));
            });
            assert_eq!(rows(&flushed(profiler)), ["outer k 2 3"]);
        },
    );
}

#[test]
fn work_outside_any_span_has_a_row_and_is_no_loss() {
    plainly(|profiler| {
        run(c"warm_up", 9);
        elsewhere(|| run(c"warm_up", 1));
        let snapshot = flushed(profiler);
        assert_eq!(rows(&snapshot), ["- warm_up 2 10"]);
        assert!(snapshot.health().is_clean() && snapshot.spans().is_empty());
    });
}

#[test]
fn a_span_that_is_still_open_has_its_kernels_so_far() {
    plainly(|profiler| {
        let _serving = info_span!("serving").entered();
        run(c"k", 4);
        assert_eq!(tree(&flushed(profiler)), ["serving 4 4"]);
    });
}

#[test]
fn work_counts_if_it_was_launched_while_enabled_and_since_the_last_clear() {
    plainly(|profiler| {
        let launch = |name| info_span!("step").in_scope(|| Work::kernel(name, 1).launch());
        run(c"counted_before_the_clear", 1);
        profiler.flush().unwrap();
        let launched_before_the_clear = launch(c"old");
        profiler.clear();
        let late = launch(c"late");
        profiler.disable();
        let unwanted = launch(c"unwanted");
        [launched_before_the_clear, late].into_iter().for_each(Work::record);
        profiler.flush().unwrap();

        let _open = info_span!("begun_while_disabled").entered();
        profiler.enable();
        unwanted.record();
        run(c"new", 1);
        let snapshot = flushed(profiler);
        assert_eq!(rows(&snapshot), ["begun_while_disabled new 1 1", "step late 1 1"]);
        assert_eq!(losses(&snapshot), [0; 4]);
    });
}

#[test]
fn names_are_demangled_whole_and_any_other_name_is_kept() {
    plainly(|profiler| {
        run(c"_Z4gemmI6__halfLi128EEvPT_", 6);
        run(c"_Z4gemmI6__halfLi64EEvPT_", 5);
        run(c"f", 4);
        run(c"_Z99cut_short", 3);
        run(c"not\xffutf8", 2);
        Work { name: std::ptr::null(), ..Work::kernel(c"", 1) }.run();
        assert_eq!(
            Vec::from_iter(flushed(profiler).kernels().iter().map(|row| row.name())),
            [
                "void gemm<__half, 128>(__half*)",
                "void gemm<__half, 64>(__half*)",
                "f",
                "_Z99cut_short",
                "not\u{fffd}utf8",
                "(no name)"
            ]
        );
    });
}

#[test]
fn a_device_is_busy_for_the_union_of_its_work() {
    plainly(|profiler| {
        let work = [
            Work::kernel(c"k", 50).after(200),
            Work::kernel(c"k", 100),
            Work::kernel(c"k", 100).after(50).on(0, 8),
            Work::set(1, 10).after(60),
            Work::peer_copy(1, 30).on(1, 7),
        ];
        for work in work {
            info_span!("step").in_scope(|| work.run());
            profiler.flush().unwrap();
        }
        test_advance(1000);
        let snapshot = profiler.snapshot();
        assert_eq!(devices(&snapshot), [[0, 200, 1000], [1, 30, 1000]]);
        assert_eq!(times(&snapshot, "step", &[]), (250, 250, 3));
    });
}

#[test]
fn it_is_the_same_beside_a_logger_that_filters_the_spans_out() {
    for setup in ["init", "init_with", "layer last"] {
        let stderr = with_variables(&[("SETUP", setup)], || {
            let profiler = crate::set_ups::install_beside("warn", timing_kernels());
            info_span!("outer")
                .in_scope(|| tracing::trace_span!("inner").in_scope(|| run(c"k", 3)));
            assert_eq!(tree(&flushed(&profiler)), ["outer 3 0", "outer/inner 3 3"]);
        });
        assert_eq!(stderr, "");
    }
}
