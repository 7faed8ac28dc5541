use super::*;

/// The queue's clock is this far ahead of the host's.
const AHEAD: u64 = 77_000 * MS;

fn idle(profiler: &Profiler) -> Vec<String> {
    idle_lines(&profiler.snapshot(), Duration::as_millis)
}

/// Work that starts 1 ms after its launch and runs for 5, and then 20 ms of `physics` on the host.
fn frame(queue: &GpuQueue) {
    let (work, start) = (queue.work("draw"), now() + AHEAD + MS);
    advance(6);
    work.done(start, start + 5 * MS);
    info_span!("physics").in_scope(|| advance(20));
}

#[test]
fn a_queue_has_gaps_and_a_verdict_only_once_it_is_calibrated() {
    with_a_queue(|profiler, queue| {
        (0..3).for_each(|_| frame(queue));
        assert!(
            idle(profiler).is_empty() && !profiler.snapshot().to_string().contains("vulkan:0 was")
        );
        profiler.clear();
        queue.calibrate(now() + AHEAD);
        (0..11).for_each(|_| frame(queue));
        assert_eq!(idle(profiler), ["vulkan:0 Launched 10", "vulkan:0 physics 200"]);
        let report = profiler.snapshot().to_string();
        assert!(
            report.contains(
                "vulkan:0 was idle for 79% of the time, nearly all of it waiting for the host"
            ),
            "{report}"
        );
    });
}

#[test]
fn pending_work_holds_back_the_gaps_that_it_may_fill() {
    with_a_queue(|profiler, queue| {
        queue.calibrate(now() + AHEAD);
        (0..2).for_each(|_| frame(queue));
        let (long, start) = (queue.work("long"), now() + AHEAD);
        (0..2).for_each(|_| frame(queue));
        assert_eq!(idle(profiler), ["vulkan:0 Launched 1", "vulkan:0 physics 20"]);
        long.done(start, start + 16 * MS);
        assert_eq!(idle(profiler), ["vulkan:0 Launched 2", "vulkan:0 physics 50"]);
    });
}

#[test]
fn a_gap_that_may_hide_work_or_whose_launch_was_not_seen_is_unknown() {
    with_a_queue(|profiler, queue| {
        queue.calibrate(now() + AHEAD);
        let endings: [fn(tracing_gpu::GpuWork); 3] =
            [drop, |work| work.done_in(ms(1)), |work| work.cancel()];
        frame(queue);
        for end in endings {
            end(queue.work("odd"));
            advance(1);
            frame(queue);
        }
        assert_eq!(
            idle(profiler),
            ["vulkan:0 - 1", "vulkan:0 Launched 1", "vulkan:0 Unknown 44", "vulkan:0 physics 20"]
        );

        // This program calls `work` only once it has the times, and not in their order.
        profiler.clear();
        let start = now() + AHEAD;
        info_span!("physics").in_scope(|| advance(100));
        for at in [0, 40, 20] {
            queue.work("draw").done(start + at * MS, start + (at + 5) * MS);
        }
        assert_eq!(idle(profiler), ["vulkan:0 Unknown 30"]);
        assert!(profiler.snapshot().health().is_clean());
    });
}

#[test]
fn gaps_have_no_cause_from_when_the_clocks_are_seen_to_have_drifted_until_the_next_calibration() {
    with_a_queue(|profiler, queue| {
        queue.calibrate(now() + AHEAD + 30 * MS);
        (0..3).for_each(|_| frame(queue));
        assert_eq!(idle(profiler), ["vulkan:0 Unknown 42"]);
        assert!(profiler.snapshot().to_string().contains("call `calibrate` every few seconds"));
        profiler.clear();
        queue.calibrate(now() + AHEAD);
        (0..3).for_each(|_| frame(queue));
        assert_eq!(idle(profiler), ["vulkan:0 Launched 2", "vulkan:0 physics 40"]);
    });
}

#[test]
fn work_from_before_a_clear_may_have_run_in_the_gaps_after_it() {
    with_a_queue(|profiler, queue| {
        queue.calibrate(now() + AHEAD);
        let (long, start) = (queue.work("long"), now() + AHEAD);
        profiler.clear();
        (0..2).for_each(|_| frame(queue));
        long.done(start, start + 50 * MS);
        assert_eq!(idle(profiler), ["vulkan:0 Unknown 21"]);
    });
}
