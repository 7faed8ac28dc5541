use super::*;

#[test]
fn work_that_overlaps_is_busy_once_and_each_queue_has_its_own_clock() {
    with_a_queue(|profiler, queue| {
        advance(50);
        let other = profiler.gpu_queue("metal:0");
        for (start, end) in [(30, 40), (10, 20), (15, 32), (12, 13), (60, 65)] {
            queue.work("a").done(start * MS, end * MS);
        }
        other.work("b").done(10 * MS, 20 * MS);
        profiler.gpu_queue("metal:0").work("b").done(15 * MS, 25 * MS);
        advance(50);
        assert_eq!(busy(&profiler.snapshot()), ["metal:0 15 of 50", "vulkan:0 35 of 100"]);
        assert_eq!(kernel_rows(&profiler.snapshot()), ["- a 5 43", "- b 2 20"]);
    });
}

#[test]
fn lengths_alone_add_up_to_no_more_than_the_time_that_has_passed() {
    with_a_queue(|profiler, queue| {
        advance(100);
        (0..3).for_each(|_| queue.work("a").done_in(ms(30)));
        assert_eq!(busy(&profiler.snapshot()), ["vulkan:0 90 of 100"]);
        queue.work("a").done_in(ms(30));
        assert_eq!(busy(&profiler.snapshot()), ["vulkan:0 100 of 100"]);
        assert_eq!(kernel_rows(&profiler.snapshot()), ["- a 4 120"]);
    });
}

#[test]
fn neither_a_fast_clock_nor_late_work_makes_a_queue_over_100_percent_busy() {
    with_a_queue(|profiler, queue| {
        advance(100);
        queue.work("a").done(MS, 102 * MS);
        assert_eq!(busy(&profiler.snapshot()), ["vulkan:0 101 of 101"]);

        let late = queue.work("a");
        advance(900);
        let earlier = profiler.snapshot();
        advance(10);
        late.done(200 * MS, 700 * MS);
        assert_eq!(busy(&profiler.snapshot().since(&earlier).unwrap()), ["vulkan:0 10 of 10"]);
    });
}

#[test]
fn a_queue_is_observed_while_the_profiler_is_enabled_and_since_the_last_clear() {
    with_a_queue(|profiler, _| {
        advance(1000);
        let queue = profiler.gpu_queue("late");
        advance(1000);
        profiler.clear();
        advance(30);
        profiler.disable();
        advance(1000);
        profiler.enable();
        advance(10);
        queue.work("a").done(MS, 5 * MS);
        assert_eq!(busy(&profiler.snapshot()), ["late 4 of 40"]);
    });
}

#[test]
fn a_clock_that_wraps_round_loses_no_busy_time() {
    with_a_queue(|profiler, queue| {
        // A counter of 36 bits wraps three times, while work of 1 ms starts every 2 ms.
        let mut reversed = 0;
        for step in 0..110_000 {
            let work = queue.work("a");
            advance(2);
            let [start_ns, end_ns] = [1, 2].map(|at| (2 * step + at) * MS % (1 << 36));
            reversed += u64::from(end_ns < start_ns);
            work.done(start_ns, end_ns);
        }
        assert_eq!(
            busy(&profiler.snapshot()),
            [format!("vulkan:0 {} of 220000", 110_000 - reversed)]
        );
    });
}

#[test]
fn a_clock_that_restarts_soon_loses_no_busy_time() {
    with_a_queue(|profiler, queue| {
        for start in [1, 21, 41, 1, 21, 41] {
            let work = queue.work("a");
            advance(20);
            work.done(start * MS, (start + 10) * MS);
        }
        assert_eq!(busy(&profiler.snapshot()), ["vulkan:0 60 of 120"]);
    });
}

#[test]
fn the_report_warns_of_far_more_work_than_fits_in_the_run() {
    with_a_queue(|profiler, queue| {
        advance(1000);
        queue.work("a").done(MS, 1100 * MS);
        assert!(!profiler.snapshot().to_string().contains("warning"));
        queue.work("a").done(MS, 9001 * MS);
        let report = profiler.snapshot().to_string();
        assert!(
            report.contains("warning: GPU queue vulkan:0: it was busy for 9.00 s of 1.00 s"),
            "{report}"
        );
    });
}
