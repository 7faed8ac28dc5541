//! Records come late, out of order, with no times, or not at all.

use super::*;

#[test]
fn records_that_come_late_and_shuffled_find_spans_that_have_closed() {
    strictly(
        |builder| builder.label("n"),
        |profiler| {
            let launch = |i: u64| {
                let work = Work::kernel(c"k", 1 + i % 3).after(i * 10);
                info_span!("step", n = i % 3).in_scope(|| work.launch())
            };
            let mut launched = elsewhere(|| Vec::from_iter((0..30_000).map(launch)));
            assert!(flushed(profiler).kernels().is_empty());
            test_advance(60_000_000_000);
            fastrand::Rng::with_seed(1).shuffle(&mut launched);
            launched.into_iter().for_each(Work::record);
            let snapshot = flushed(profiler);
            assert_eq!(
                rows(&snapshot),
                ["step:0 k 10000 10000", "step:1 k 10000 20000", "step:2 k 10000 30000"]
            );
            assert_eq!((devices(&snapshot)[0][1], losses(&snapshot)), (60_000, [0; 4]));
        },
    );
}

#[test]
fn records_come_with_no_flush_from_the_program() {
    plainly(|profiler| {
        run(c"k", 1);
        eventually(|| rows(&profiler.snapshot()) == ["- k 1 1"]);
    });
}

#[test]
fn a_flush_leaves_running_work_to_end_and_finish_counts_it_as_untimed() {
    plainly(|profiler| {
        info_span!("step").in_scope(|| Work::kernel(c"long", 500).start_running());
        let snapshot = flushed(profiler);
        assert!(snapshot.kernels().is_empty() && snapshot.health().is_clean());
        test_end_running_work();
        assert_eq!(rows(&flushed(profiler)), ["step long 1 500"]);

        Work::kernel(c"endless", 1).start_running();
        run(c"short", 2);
        let snapshot = finish(profiler);
        assert_eq!(rows(&snapshot), ["- short 1 2", "step long 1 500"]);
        assert_eq!((losses(&snapshot), test_forced_flushes()), ([0, 1, 0, 0], 1));
    });
}

#[test]
fn records_with_no_times_or_an_end_before_their_start_are_counted_and_left_out() {
    plainly(|profiler| {
        let good = Work::kernel(c"k", 10);
        info_span!("step").in_scope(|| {
            for (start, end) in [(0, 0), (0, good.end), (good.start, 0), (good.end, good.start)] {
                Work { start, end, ..good }.run();
            }
            good.run();
            run(c"instant", 0);
        });
        let snapshot = flushed(profiler);
        assert_eq!(rows(&snapshot), ["step instant 1 0", "step k 1 10"]);
        assert_eq!((losses(&snapshot), devices(&snapshot)[0][1]), ([0, 4, 0, 0], 10));
        assert!(snapshot.to_string().contains("kernels_untimed = 4"), "{snapshot}");
    });
}

#[test]
fn a_length_that_cannot_be_true_counts_as_untimed() {
    plainly(|profiler| {
        const HOUR: u64 = 3_600_000_000_000;
        let good = Work::kernel(c"k", HOUR / 2).launch();
        let bad = Work::kernel(c"k", 10);
        Work { end: bad.start + 236 * 365 * 24 * HOUR, ..bad }.run();
        Work { start: 1, ..bad }.run();
        Work { end: bad.start + HOUR, ..bad }.run();
        Work { id: 999_999, end: u64::MAX, ..bad }.record();
        test_advance(HOUR / 2);
        good.record();
        let snapshot = flushed(profiler);
        assert_eq!(
            (rows(&snapshot), losses(&snapshot)),
            (vec![format!("- k 1 {}", HOUR / 2)], [0, 4, 0, 0])
        );
        assert_eq!(devices(&snapshot)[0][1], HOUR / 2);
    });
}

#[test]
fn a_slow_threads_kernels_keep_their_span_while_a_busy_thread_laps_the_launches() {
    // If CUPTI lets us, all threads share its buffers. Otherwise the slow thread's comes back last.
    for (refusals, early) in [("0", "1"), ("1", "0")] {
        with_variables(&[("REFUSALS", refusals), ("EARLY", early)], || {
            let [refusals, early] =
                ["REFUSALS", "EARLY"].map(|name| std::env::var(name).unwrap().parse().unwrap());
            test_fail(c"cuptiActivitySetAttribute".as_ptr(), 999, refusals);
            let profiler = install(timing_kernels());
            let graph =
                Graph::capture(|graph| (0..2).for_each(|_| graph.add(Work::kernel(c"node", 1))));
            let _slow = info_span!("slow").entered();
            let nodes = graph.launch();
            nodes[0].record();
            elsewhere(|| (0..2000).for_each(|_| run(c"busy", 1)));
            Work::kernel(c"long", 500).start_running();
            elsewhere(|| (0..300_000).for_each(|_| run(c"busy", 1)));
            let busy = flushed(&profiler).kernels()[0].count();
            assert_eq!(u64::from(busy < 302_000), early, "{busy}");

            test_end_running_work();
            nodes[1].record();
            assert_eq!(
                rows(&finish(&profiler)),
                ["- busy 302000 302000", "slow long 1 500", "slow node 2 2"]
            );
        });
    }
}

#[test]
fn dropped_records_are_counted_once_whether_or_not_a_buffer_follows() {
    plainly(|profiler| {
        test_drop_records(3);
        assert_eq!(losses(&flushed(profiler)), [3, 0, 0, 0]);
        test_drop_records(4);
        run(c"k", 1);
        profiler.flush().unwrap();
        assert_eq!(losses(&flushed(profiler)), [7, 0, 0, 0]);
    });
}

#[test]
fn a_record_that_ends_its_buffer_early_is_counted_as_dropped() {
    plainly(|profiler| {
        run(c"k", 1);
        Work { kind: 0, ..Work::set(1, 1) }.record();
        let snapshot = flushed(profiler);
        assert_eq!(
            (rows(&snapshot), losses(&snapshot)),
            (vec!["- k 1 1".to_owned()], [1, 0, 0, 0])
        );
    });
}

#[test]
fn records_of_other_kinds_are_passed_over() {
    plainly(|profiler| {
        Work { kind: 5, ..Work::set(1, 1) }.record();
        run(c"k", 1);
        let snapshot = flushed(profiler);
        assert_eq!((rows(&snapshot), losses(&snapshot)), (vec!["- k 1 1".to_owned()], [0; 4]));
    });
}

#[test]
fn ids_may_wrap() {
    plainly(|profiler| {
        test_set_next_id(u32::MAX - 1);
        let launch =
            |ns| info_span!("step", gpu.name = ns).in_scope(|| Work::kernel(c"k", ns).launch());
        let launched = [1, 2, 3, 4].map(launch);
        assert_eq!(launched.map(|work| work.id), [u32::MAX - 1, u32::MAX, 0, 1]);
        launched.into_iter().rev().for_each(Work::record);
        assert_eq!(rows(&flushed(profiler)), ["1 k 1 1", "2 k 1 2", "3 k 1 3", "4 k 1 4"]);
    });
}

#[test]
fn a_launch_that_was_not_seen_or_is_forgotten_is_never_given_to_another_span() {
    plainly(|profiler| {
        Work { id: 0, ..Work::kernel(c"unseen", 1) }.record();
        profiler.flush().unwrap();

        let pushed_out = info_span!("early").in_scope(|| Work::kernel(c"pushed_out", 2).launch());
        test_set_next_id(pushed_out.id + (1 << 24));
        let stale =
            info_span!("late").in_scope(|| Work::kernel(c"same_id_a_day_later", 3).launch());
        pushed_out.record();
        profiler.flush().unwrap();
        test_advance(86_400_000_000_000);
        stale.record();

        let snapshot = flushed(profiler);
        assert_eq!(
            rows(&snapshot),
            ["- pushed_out 1 2", "- same_id_a_day_later 1 3", "- unseen 1 1"]
        );
        assert_eq!(losses(&snapshot), [0, 0, 3, 0]);
    });
}

#[test]
fn a_new_name_at_an_old_address_is_a_new_kernel() {
    plainly(|profiler| {
        let name = Box::into_raw(Box::new(*b"a\0"));
        let run =
            || (Work { name: name.cast(), ..Work::kernel(c"", 1) }.run(), flushed(profiler)).1;
        run();
        // SAFETY: it is leaked, and the only record that points to it has been read.
        unsafe { name.write(*b"b\0") };
        assert_eq!(rows(&run()), ["- a 1 1", "- b 1 1"]);
    });
}

#[test]
fn a_buffer_that_an_earlier_client_gave_is_left_to_it() {
    plainly(|profiler| {
        let mut theirs = vec![7_u64; 1024];
        test_hand_over(theirs.as_mut_ptr().cast(), size_of_val(&*theirs));
        run(c"k", 1);
        assert_eq!(rows(&flushed(profiler)), ["- k 1 1"]);
        assert_eq!(theirs, [7; 1024]);
    });
}
