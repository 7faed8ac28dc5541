use super::*;

#[test]
fn a_gap_is_split_at_the_launch_and_by_the_innermost_span_moment_by_moment() {
    strictly(
        |builder| builder.label("phase"),
        |profiler| {
            let _still_open = info_span!("step", phase = "decode").entered();
            pass(500);
            let first = kernel(100).launch();
            host("tokenize", 130);
            pass(7);
            info_span!("forward").in_scope(|| {
                host("embed", 20);
                pass(3);
                run_through(kernel(10).after(5 * US));
            });
            first.record();
            pass(900);

            let snapshot = flushed(profiler);
            let expected = [
                "0 Launched 5",
                "0 embed:decode 20",
                "0 forward:decode 3",
                "0 step:decode 7",
                "0 tokenize:decode 30",
            ];
            assert_eq!(idle(&snapshot), expected);
            let embed = snapshot.tree().iter().find(|node| node.name() == "embed").unwrap();
            assert_eq!(embed.gpu_idle_self_time().as_micros(), 20);
            assert!(snapshot.health().is_clean());
        },
    );
}

#[test]
fn work_that_was_launched_in_time_or_unseen_has_no_span() {
    plainly(|profiler| {
        info_span!("step").in_scope(|| {
            let queued = [kernel(10), kernel(10).after(50 * US)].map(Work::launch);
            pass(200);
            queued.into_iter().for_each(Work::record);
            Work { id: 999_999, ..kernel(10) }.record();
        });
        assert_eq!(idle(&flushed(profiler)), ["0 Launched 40", "0 Unknown 140"]);
    });
}

#[test]
fn only_the_thread_that_ends_a_gap_explains_it_though_it_has_never_launched_before() {
    plainly(|profiler| {
        run_through(kernel(10));
        let _bystander = info_span!("bystander").entered();
        // The second thread takes over the shard of the first, and must not take over its past.
        elsewhere(|| host("earlier_thread", 40));
        elsewhere(|| {
            host("prepare", 25);
            run_through(kernel(10));
        });
        assert_eq!(idle(&flushed(profiler)), ["0 - 40", "0 prepare 25"]);
    });
}

#[test]
fn streams_share_their_devices_gaps_and_devices_have_their_own() {
    plainly(|profiler| {
        let long = kernel(100).on(0, 8).launch();
        run_through(kernel(10));
        run_through(kernel(10).on(1, 7));
        host("hidden_on_0", 30);
        run_through(kernel(10));
        host("partly_hidden", 60);
        run_through(kernel(10).on(1, 7));
        run_through(kernel(10));
        long.record();
        let expected =
            ["0 - 10", "0 partly_hidden 20", "1 - 10", "1 hidden_on_0 30", "1 partly_hidden 60"];
        assert_eq!(idle(&flushed(profiler)), expected);
    });
}

#[test]
fn a_graph_waits_for_the_host_once_and_its_capture_holds_nothing_up() {
    plainly(|profiler| {
        let graph = Graph::capture(|graph| (0..3).for_each(|_| graph.add(kernel(10))));
        call_with(c"cuLaunchKernel", 1, || {});
        run_through(kernel(10));
        host("prepare", 40);
        let nodes = graph.launch();
        pass(100);
        for (at, node) in nodes.into_iter().enumerate() {
            node.after(2 * US * at as u64).record();
        }
        assert_eq!(idle(&flushed(profiler)), ["0 Launched 4", "0 prepare 40"]);
    });
}

#[test]
fn a_label_that_is_recorded_late_and_an_exit_out_of_order_apply_from_then_on() {
    strictly(
        |builder| builder.label("phase"),
        |profiler| {
            run_through(kernel(1));
            let outer = info_span!("outer", phase = tracing::field::Empty).entered();
            pass(1);
            outer.record("phase", "late");
            pass(2);
            let inner = info_span!(parent: None, "inner", phase = "own").entered();
            pass(4);
            drop(outer);
            pass(8);
            let last = info_span!("last").entered();
            drop(inner);
            drop(last);
            pass(16);
            run_through(kernel(1));
            assert_eq!(
                idle(&flushed(profiler)),
                ["0 - 16", "0 inner:own 12", "0 outer 1", "0 outer:late 2"]
            );
        },
    );
}

#[test]
fn time_in_which_nothing_was_watched_is_no_gap() {
    plainly(|profiler| {
        let switches: [fn(&Profiler, bool); 2] = [
            |profiler, on| profiler.set_kernels(on).unwrap(),
            |profiler, on| if on { profiler.enable() } else { profiler.disable() },
        ];
        run_through(kernel(10));
        for switch in switches {
            profiler.flush().unwrap();
            switch(profiler, false);
            host("unwatched", 1000);
            let entered_meanwhile = info_span!("serve").entered();
            switch(profiler, true);
            pass(500);
            run_through(kernel(10));
            pass(7);
            drop(entered_meanwhile);
            pass(3);
            run_through(kernel(10));
        }
        assert_eq!(idle(&flushed(profiler)), ["0 - 6", "0 serve 14"]);

        profiler.clear();
        host("after_the_clear", 50);
        run_through(kernel(10));
        host("between", 5);
        run_through(kernel(10));
        assert_eq!(idle(&flushed(profiler)), ["0 between 5"]);
    });
}

#[test]
fn a_span_that_was_open_before_timing_came_on_explains_another_threads_gap() {
    strictly(
        |builder| builder,
        |profiler| {
            profiler.set_kernels(false).unwrap();
            let _span = info_span!("load").entered();
            profiler.set_kernels(true).unwrap();
            elsewhere(|| run_through(kernel(10)));
            pass(30);
            run_through(kernel(10));
            assert_eq!(idle(&flushed(profiler)), ["0 load 30"]);
        },
    );
}
