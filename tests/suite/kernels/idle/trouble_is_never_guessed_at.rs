//! Records come late or not at all, clocks step, and histories are overwritten.

use super::*;

/// Two short kernels, with 30 µs of `prepare` between them.
fn two_kernels() {
    run_through(kernel(10));
    host("prepare", 30);
    run_through(kernel(10));
}

#[test]
fn a_gap_is_not_counted_while_an_earlier_launch_may_still_fill_it() {
    plainly(|profiler| {
        let slow = elsewhere(|| kernel(25).on(0, 8).launch());
        two_kernels();
        pass(5_000_000);
        assert_eq!(idle(&flushed(profiler)), [""; 0]);
        slow.record();
        let snapshot = flushed(profiler);
        assert_eq!(
            (idle(&snapshot), snapshot.health().is_clean()),
            (vec!["0 prepare 15".into()], true)
        );
    });
}

#[test]
fn a_launch_that_never_gets_a_record_is_waited_for_only_so_long() {
    plainly(|profiler| {
        call(c"cuMemcpyAsync");
        two_kernels();
        assert_eq!(idle(&flushed(profiler)), [""; 0]);
        pass(10_000_000);
        assert_eq!(idle(&flushed(profiler)), ["0 prepare 30"]);
    });
}

#[test]
fn a_kernel_that_runs_for_a_minute_hides_the_gaps_beside_it_only_on_its_own_device() {
    for device in ["0", "1"] {
        with_variables(&[("DEVICE", device)], || {
            let device = std::env::var("DEVICE").unwrap().parse().unwrap();
            let profiler = install(timing_kernels());
            run_through(kernel(10));
            profiler.flush().unwrap();
            kernel(60_000_000).on(device, 8).start_running();
            // These are more than can wait for their turn, and most overtake the long kernel's buffer.
            for _ in 0..70_000 {
                host("prepare", 30);
                run_through(kernel(10));
            }
            pass(60_000_000);
            assert_eq!(idle(&flushed(&profiler)), [""; 0]);
            test_end_running_work();
            let snapshot = finish(&profiler);
            // The 1,056 that shared that buffer spoil the first draft, which has 1,024 others.
            let beside = [format!("0 Unknown {}", 2080 * 30), format!("0 prepare {}", 67_920 * 30)];
            assert_eq!(idle(&snapshot), if device == 0 { &[] } else { &beside[..] });
            assert_eq!(snapshot.health().kernels_late, u64::from(device));
        });
    }
}

#[test]
fn work_that_nothing_announced_corrects_a_recent_gap_and_is_counted_after_that() {
    plainly(|profiler| {
        let unseen = |after_us: u64| Work { id: 999_999, ..kernel(5).after(after_us * US) };
        let (soon, too_late) = (unseen(10), unseen(15));
        two_kernels();
        assert_eq!(idle(&flushed(profiler)), ["0 prepare 30"]);
        soon.record();
        pass(2_000_000);
        let snapshot = flushed(profiler);
        assert_eq!(
            (idle(&snapshot), snapshot.health().kernels_late),
            (vec!["0 prepare 25".into()], 0)
        );
        too_late.record();
        assert_eq!(flushed(profiler).health().kernels_late, 1);
    });
}

#[test]
fn the_gap_in_which_lost_work_may_have_run_is_unknown_and_its_neighbours_are_not() {
    plainly(|profiler| {
        let losses: [fn(); 2] = [
            || Work { start: 0, end: 0, ..kernel(10) }.run(),
            || (kernel(10).launch(), test_drop_records(1)).1,
        ];
        for (round, lose) in (1..).zip(losses) {
            two_kernels();
            host("before_the_loss", 20);
            lose();
            pass(80);
            two_kernels();
            let expected =
                [format!("0 Unknown {}", 100 * round), format!("0 prepare {}", 60 * round)];
            assert_eq!(idle(&flushed(profiler)), expected);
        }
    });
}

#[test]
fn gaps_beside_work_that_still_runs_at_the_end_are_unknown() {
    plainly(|profiler| {
        kernel(1_000_000).on(0, 8).start_running();
        two_kernels();
        assert_eq!(idle(&finish(profiler)), ["0 Unknown 30"]);
    });
}

#[test]
fn a_step_of_the_time_of_day_makes_no_gap() {
    plainly(|profiler| {
        two_kernels();
        for step_ns in [3_600_000_000_000, 500_000_000, -500_000_000] {
            profiler.flush().unwrap();
            run_through(kernel(10));
            test_step_clock(step_ns);
            run_through(kernel(10));
            profiler.flush().unwrap();
            two_kernels();
        }
        let snapshot = flushed(profiler);
        assert_eq!(idle(&snapshot), ["0 Unknown 60", "0 prepare 120"]);
        assert_eq!(rows(&snapshot), ["- k 14 140000"]);
    });
}

/// Runs two spans, of 1 and 2 µs, this many times between two kernels. It returns the microseconds of
/// each, and of the unknown cause.
fn many_spans_in_one_gap(profiler: &Profiler, rounds: u64) -> [u64; 3] {
    let (first, second) = (info_span!("first"), info_span!("second"));
    run_through(kernel(10));
    for _ in 0..rounds {
        first.in_scope(|| pass(1));
        second.in_scope(|| pass(2));
    }
    run_through(kernel(10));
    let snapshot = flushed(profiler);
    [Some("first"), Some("second"), None].map(|name| {
        let rows = snapshot.gpu_idle().iter().filter(|row| row.span().map(|span| span.0) == name);
        assert!(
            rows.clone()
                .all(|row| name.is_some() || row.cause() == tracing_gpu::IdleCause::Unknown)
        );
        rows.map(|row| row.time().as_micros() as u64).sum()
    })
}

#[test]
fn a_gap_with_more_spans_than_the_history_holds_is_explained_from_summaries() {
    plainly(|profiler| {
        let [first, second, unknown] = many_spans_in_one_gap(profiler, 200_000);
        // Only the block in which the gap begins cannot be split.
        assert!(
            (1..=768).contains(&unknown) && first.abs_diff(second / 2) <= 1,
            "{first} {second} {unknown}"
        );
        assert_eq!(first + second + unknown, 600_000);
    });
}

#[test]
fn what_has_left_the_summaries_too_is_unknown() {
    plainly(|profiler| {
        let [first, second, unknown] = many_spans_in_one_gap(profiler, 1_200_000);
        assert!(
            (1_048_000..1_048_600).contains(&first) && first.abs_diff(second / 2) <= 1,
            "{first} {second}"
        );
        assert_eq!(first + second + unknown, 3_600_000);
    });
}

#[test]
fn gaps_are_counted_before_their_history_is_overwritten_though_nobody_looks() {
    plainly(|profiler| {
        let noise = info_span!("noise");
        for _ in 0..20_000 {
            (0..10).for_each(|_| noise.in_scope(|| {}));
            two_kernels();
        }
        assert_eq!(idle(&flushed(profiler)), ["0 prepare 600000"]);
    });
}

#[test]
fn work_that_does_not_count_still_keeps_its_device_busy() {
    plainly(|profiler| {
        let restarts: [fn(&Profiler) -> Work; 2] = [
            |profiler| (kernel(25).on(0, 8).launch(), profiler.clear()).0,
            |profiler| {
                profiler.clear();
                profiler.disable();
                (kernel(25).on(0, 8).launch(), profiler.enable()).0
            },
        ];
        for restart in restarts {
            let in_flight = restart(profiler);
            two_kernels();
            in_flight.record();
            let snapshot = flushed(profiler);
            assert_eq!(
                (idle(&snapshot), rows(&snapshot)),
                (vec!["0 prepare 15".into()], vec!["- k 2 20000".into()])
            );
        }
    });
}

#[test]
fn a_pool_that_has_launched_once_leaves_a_long_history_for_the_thread_that_needs_one() {
    plainly(|profiler| {
        let pool = std::sync::Barrier::new(31);
        std::thread::scope(|scope| {
            for _ in 0..30 {
                scope.spawn(|| {
                    (info_span!("load").in_scope(|| run(c"k", 0)), pool.wait(), pool.wait())
                });
            }
            pool.wait();
            let times = many_spans_in_one_gap(profiler, 20_000);
            pool.wait();
            assert_eq!(times, [20_000, 40_000, 0]);
        });
    });
}

#[test]
fn a_history_that_is_overwritten_while_it_is_read_never_names_a_wrong_span() {
    plainly(|profiler| {
        let (inside, later) = (info_span!("inside"), info_span!("later"));
        run_through(kernel(10));
        (0..120_000).for_each(|_| inside.in_scope(|| pass(1)));
        run_through(kernel(10));
        profiler.flush().unwrap();
        let is_writing = std::sync::atomic::AtomicBool::new(true);
        std::thread::scope(|scope| {
            // The clock stands still, so each snapshot reads the gap again.
            scope.spawn(|| {
                loop {
                    let snapshot = profiler.snapshot();
                    let rows = snapshot.gpu_idle().iter();
                    assert!(
                        rows.clone().all(|row| row.span().is_none_or(|span| span.0 == "inside"))
                    );
                    assert_eq!(rows.map(|row| row.time().as_micros()).sum::<u128>(), 120_000);
                    assert!(snapshot.gpu_idle()[0].time().as_micros() >= 119_000, "{snapshot}");
                    if !is_writing.load(std::sync::atomic::Ordering::SeqCst) {
                        return;
                    }
                }
            });
            (0..200_000).for_each(|_| later.in_scope(|| {}));
            is_writing.store(false, std::sync::atomic::Ordering::SeqCst);
        });
    });
}

#[test]
fn a_drift_between_the_clocks_does_not_move_time_from_the_launch_to_the_host() {
    plainly(|profiler| {
        // CUPTI's clock gains a microsecond in each 10 ms, and the records come 100 ms late.
        let first = kernel(10).launch();
        host("prepare", 30);
        let second = kernel(10).after(5 * US).launch();
        pass(100_000);
        test_step_clock(10_000);
        [first, second].into_iter().for_each(Work::record);
        let snapshot = flushed(profiler);
        let times = Vec::from_iter(snapshot.gpu_idle().iter().map(|row| row.time().as_nanos()));
        assert!(times[0].abs_diff(20_000) < 10 && times[1].abs_diff(5000) < 10, "{times:?}");
    });
}
