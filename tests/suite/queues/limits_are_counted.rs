use super::*;

#[test]
fn past_the_cap_on_pending_work_no_more_is_wanted_on_that_queue() {
    with_a_queue(|profiler, queue| {
        let mut held = Vec::from_iter((0..65_536).map(|_| queue.work("a")));
        assert!(held.iter().all(|work| work.is_wanted()));
        assert!(!queue.work("a").is_wanted());
        profiler.gpu_queue("another").work("a").done_in(ms(1));
        held.pop().unwrap().done_in(ms(1));
        queue.work("a").done_in(ms(1));

        let snapshot = profiler.snapshot();
        assert_eq!((counts(&snapshot), snapshot.health().kernels_dropped), ((3, 65_535, 0), 1));
    });
}

#[test]
fn names_and_queues_past_their_limits_keep_the_spans_figures_exact() {
    with_a_queue(|profiler, _| {
        advance(10_000);
        info_span!("step").in_scope(|| {
            for n in 0..5000 {
                profiler
                    .gpu_queue(&format!("queue {}", n % 500))
                    .work(&format!("w{n}"))
                    .done(MS, 2 * MS);
            }
        });
        let snapshot = profiler.snapshot();
        assert_eq!(row(profiler, "step", &[]).kernel_time(), Some(ms(5000)));
        // The first of the 256 queues is `vulkan:0`, which has run nothing.
        assert_eq!((busy(&snapshot).len(), snapshot.health().queues_overflowed), (255, 2450));
        let overflow = snapshot.kernels().iter().find(|row| row.name() == "(overflow)").unwrap();
        assert_eq!(overflow.count(), snapshot.health().kernel_rows_overflowed);
        assert_eq!(snapshot.kernels().len(), 4094);
    });
}

#[test]
fn absurd_times_and_names_break_no_output() {
    isolated(|| {
        let builder = mocked();
        #[cfg(feature = "timeline")]
        let builder = builder.timeline("on");
        let profiler = install(builder);
        let queue = profiler.gpu_queue(&"\u{1b}[2Jé\n".repeat(100));
        queue.calibrate(u64::MAX);
        queue.report_error(&"\u{1b}[2J".repeat(10_000));
        info_span!("step").in_scope(|| {
            for name in [String::new(), "é".repeat(10_000)] {
                queue.work(&name).done(1, u64::MAX);
                queue.work(&name).done(u64::MAX, u64::MAX);
                queue.work(&name).done_in(Duration::MAX);
            }
        });
        let snapshot = profiler.snapshot();
        assert_eq!((counts(&snapshot), snapshot.health().text_cut), ((6, 0, 0), 1));
        assert_eq!(Snapshot::from_json(&snapshot.to_json()).unwrap(), snapshot);
        #[cfg(feature = "timeline")]
        assert!(profiler.to_pftrace().unwrap().len() < 100_000);
        let report = format!("{snapshot:#}");
        assert!(report.len() < 12_000 && !report.contains('\u{1b}'), "{report}");
    });
}

#[test]
fn work_allocates_nothing_once_its_name_and_span_are_known() {
    with_a_queue(|_, queue| {
        let _step = info_span!("step").entered();
        let run = |n: u64| queue.work("blur").done(10 * n + 1, 10 * n + 5);
        run(0);
        assert_eq!(allocator::allocations_in(|| (1..200_000).for_each(run)), 0);
    });
}
