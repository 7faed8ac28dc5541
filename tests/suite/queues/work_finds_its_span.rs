use super::*;
use crate::set_ups::{in_each_set_up, install_beside};

#[test]
fn work_is_credited_where_it_began_however_late_and_wherever_it_is_done() {
    in_each_set_up(|| {
        let profiler = install_beside("warn", mocked().label("phase"));
        let queue = profiler.gpu_queue("vulkan:0");
        let [own, inner] = info_span!("frame", phase = "draw")
            .in_scope(|| [queue.work("clear"), info_span!("post").in_scope(|| queue.work("blur"))]);
        let outside = queue.work("upload");
        advance(2 * 3_600_000);
        elsewhere(|| {
            info_span!("poller", phase = "wait").in_scope(|| {
                inner.done(10 * MS, 15 * MS);
                own.done(MS, 3 * MS);
                outside.done_in(ms(7));
            });
        });

        let snapshot = profiler.snapshot();
        assert_eq!(
            kernel_rows(&snapshot),
            ["- upload 1 7", "frame:draw clear 1 2", "post:draw blur 1 5"]
        );
        let frame = row(&profiler, "frame", &[("phase", "draw")]);
        assert_eq!(
            (frame.kernel_time(), frame.kernel_self_time(), frame.launches()),
            (Some(ms(7)), Some(ms(2)), Some(2))
        );
        let post = snapshot.tree().iter().find(|node| node.name() == "post").unwrap();
        assert_eq!(post.kernel_time(), Some(ms(5)));
        assert_eq!(row(&profiler, "poller", &[("phase", "wait")]).kernel_time(), None);
        assert!(snapshot.health().is_clean());
    });
}

#[test]
fn work_with_no_usable_times_is_lost_and_cancelled_work_is_not() {
    with_a_queue(|profiler, queue| {
        let _frame = info_span!("frame").entered();
        queue.work("a").cancel();
        assert_eq!(counts(&profiler.snapshot()), (0, 0, 0));
        drop(queue.work("a"));
        for (start_ns, end_ns) in [(0, 0), (0, MS), (MS, 0), (2 * MS, MS)] {
            queue.work("a").done(start_ns, end_ns);
        }
        queue.work("a").done_in(Duration::ZERO);
        assert_eq!(counts(&profiler.snapshot()), (0, 0, 6));
        assert!(busy(&profiler.snapshot()).is_empty());
        // A coarse clock can give a short piece of work the same start and end.
        queue.work("a").done(MS, MS);
        assert_eq!(counts(&profiler.snapshot()), (1, 0, 6));
    });
}

#[test]
fn work_is_pending_until_finish_gives_it_up() {
    with_a_queue(|profiler, queue| {
        let [first, second, third] = ["a", "b", "c"].map(|name| queue.work(name));
        first.done(MS, 2 * MS);
        let snapshot = profiler.snapshot();
        assert_eq!(counts(&snapshot), (1, 2, 0));
        assert!(snapshot.health().is_clean());
        assert!(snapshot.to_string().contains("note: the kernel times lack 2 pieces of work"));

        advance(10);
        assert_eq!(counts(&profiler.finish().unwrap()), (1, 0, 2));
        second.done(MS, 2 * MS);
        drop(third);
        assert!(!queue.work("late").is_wanted());
        advance(10);
        assert_eq!(counts(&profiler.snapshot()), (1, 0, 2));
        assert_eq!(busy(&profiler.snapshot()), ["vulkan:0 1 of 10"]);
        assert!(
            profiler.snapshot().to_string().contains("GPU queue vulkan:0: work was still pending")
        );
    });
}

#[test]
fn work_counts_if_it_began_while_enabled_and_since_the_last_clear() {
    with_a_queue(|profiler, queue| {
        let [cleared, cleared_and_dropped] = ["cleared"; 2].map(|name| queue.work(name));
        profiler.clear();
        let before = queue.work("before");
        assert_eq!(counts(&profiler.snapshot()), (0, 1, 0));
        profiler.disable();
        let [unwanted, unwanted_and_dropped] = ["unwanted"; 2].map(|name| queue.work(name));
        assert!(before.is_wanted() && !unwanted.is_wanted());
        before.done(MS, 2 * MS);
        profiler.enable();
        unwanted.done(MS, 2 * MS);
        cleared.done(MS, 2 * MS);
        drop((cleared_and_dropped, unwanted_and_dropped));

        let snapshot = profiler.snapshot();
        assert_eq!(kernel_rows(&snapshot), ["- before 1 1"]);
        assert_eq!(counts(&snapshot), (1, 0, 0));
    });
}

#[test]
fn threads_that_race_snapshots_lose_no_work() {
    const EACH: u64 = 20_000;
    with_a_queue(|profiler, queue| {
        let (sender, receiver) = std::sync::mpsc::sync_channel(100);
        std::thread::scope(|scope| {
            for phase in ["a", "b"] {
                let sender = sender.clone();
                scope.spawn(move || {
                    let _step = info_span!("step", phase).entered();
                    (0..EACH).for_each(|_| sender.send(queue.work("w")).unwrap());
                });
            }
            drop(sender);
            let ender = scope.spawn(|| receiver.into_iter().for_each(|work| work.done_in(ms(1))));
            let mut begun = 0;
            while !ender.is_finished() {
                let (timed, pending, _) = counts(&profiler.snapshot());
                assert!(timed + pending >= begun);
                begun = timed + pending;
            }
        });
        let snapshot = profiler.snapshot();
        assert_eq!(kernel_rows(&snapshot), ["step:a w 20000 20000", "step:b w 20000 20000"]);
        assert_eq!(counts(&snapshot), (2 * EACH, 0, 0));
    });
}

#[test]
fn a_disabled_profiler_wants_no_work() {
    let queue = Profiler::disabled().gpu_queue("vulkan:0");
    queue.calibrate(1);
    queue.report_error("no reason");
    let work = queue.work("blur");
    assert!(!work.is_wanted());
    work.done(1, 2);
}
