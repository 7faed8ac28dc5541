use std::sync::Barrier;
use std::time::Duration;

use tracing::{Instrument, info_span, instrument, trace_span};
use tracing_gpu::Unit;

use crate::support::*;

#[test]
fn a_stored_span_counts_each_entry_under_whatever_is_entered() {
    isolated(|| {
        let profiler = install(mocked());
        let stored = info_span!("load").in_scope(|| trace_span!("attn"));
        for (pass, entries) in [(info_span!("prefill"), 400), (info_span!("decode"), 600)] {
            pass.in_scope(|| (0..entries).for_each(|_| stored.in_scope(|| advance(1))));
        }
        let attn = row(&profiler, "attn", &[]);
        assert_eq!((attn.entries(), attn.closed(), attn.lifetime()), (1000, 0, None));
        assert_eq!(
            tree(&profiler.snapshot()),
            [
                "decode 1 600 0",
                "decode/attn 600 600 600",
                "load 1 0 0",
                "prefill 1 400 0",
                "prefill/attn 400 400 400"
            ]
        );
    });
}

#[test]
fn a_future_has_the_time_of_its_polls_and_the_lifetime_of_its_call() {
    isolated(|| {
        let profiler = install(mocked().quantity("bytes", Unit::Bytes));
        poll_on_changing_threads(three_polls().instrument(info_span!("fetch", bytes = 100)));
        let fetch = row(&profiler, "fetch", &[]);
        assert_eq!((fetch.host_time(), fetch.lifetime()), (ms(6), Some(ms(26))));
        assert_eq!((fetch.entries(), fetch.closed()), (4, 1), "three polls and the drop");
        assert_eq!(fetch.quantity("bytes"), Some(100.0));
        assert_eq!(fetch.lifetime_distribution().quantile(0.5), Some(ms(26)));
        assert!(profiler.snapshot().health().is_clean());
    });
}

#[test]
fn recursion_counts_once_by_its_outermost_entry() {
    #[instrument]
    fn descend(levels: u32) {
        advance(10);
        if levels > 1 {
            descend(levels - 1);
        }
    }
    isolated(|| {
        let profiler = install(mocked());
        for calls in 1..=3 {
            descend(5);
            assert_eq!(
                times(&profiler, "descend"),
                (5 * calls, 50 * calls as u128, 50 * calls as u128)
            );
            let host = row(&profiler, "descend", &[]).host_distribution().clone();
            assert_eq!((host.count(), host.min(), host.max()), (calls, Some(ms(50)), Some(ms(50))));
        }
    });
}

#[test]
fn a_span_entered_again_counts_once() {
    isolated(|| {
        let profiler = install(mocked());
        let span = info_span!("twice");
        span.in_scope(|| {
            advance(1);
            span.in_scope(|| advance(2));
            assert_eq!(row(&profiler, "twice", &[]).open_time(), ms(3));
        });
        assert_eq!(times(&profiler, "twice"), (2, 3, 3));
    });
}

#[test]
fn a_span_entered_by_eight_threads_counts_once_for_each() {
    isolated(|| {
        let profiler = install(mocked());
        let (span, barrier) = (info_span!("shared"), Barrier::new(9));
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| span.in_scope(|| (barrier.wait(), barrier.wait())));
            }
            barrier.wait();
            advance(5);
            assert_eq!(row(&profiler, "shared", &[]).open_time(), ms(40));
            barrier.wait();
        });
        drop(span);
        assert_eq!(times(&profiler, "shared"), (8, 40, 40));
        assert_eq!(row(&profiler, "shared", &[]).lifetime(), Some(ms(5)));
    });
}

#[test]
fn exits_out_of_order_share_self_time_by_who_was_innermost() {
    isolated(|| {
        let profiler = install(mocked());
        info_span!("outer").in_scope(|| {
            let a = info_span!("a").entered();
            advance(1);
            let b = info_span!("b").entered();
            advance(2);
            drop(a);
            advance(4);
            drop(b);
            advance(8);
        });
        assert_eq!(times(&profiler, "a"), (1, 3, 1));
        assert_eq!(times(&profiler, "b"), (1, 6, 6));
        assert_eq!(times(&profiler, "outer"), (1, 15, 8));
    });
}

#[test]
fn a_spawned_child_does_not_lengthen_its_parents_lifetime() {
    isolated(|| {
        let profiler = install(mocked());
        let child = info_span!("parent").in_scope(|| {
            advance(3);
            info_span!("child")
        });
        assert_eq!(row(&profiler, "parent", &[]).closed(), 0);
        elsewhere(move || child.in_scope(|| advance(50)));
        let parent = row(&profiler, "parent", &[]);
        assert_eq!((parent.closed(), parent.lifetime()), (1, Some(ms(3))));
        assert_eq!(tree(&profiler.snapshot()), ["parent 1 3 3", "parent/child 1 50 50"]);
    });
}

#[test]
fn an_open_span_shows_its_time_so_far_in_no_total() {
    isolated(|| {
        let profiler = install(mocked());
        let _main = info_span!("main").entered();
        info_span!("step").in_scope(|| advance(7));
        let main = elsewhere(|| row(&profiler, "main", &[]));
        assert_eq!((main.entries(), main.host_time(), main.open_time()), (0, ms(0), ms(7)));
        assert_eq!(main.host_distribution().mean(), None);
        assert_eq!(profiler.snapshot().tree()[0].open_time(), ms(7));
    });
}

#[test]
fn quantiles_are_within_five_percent_and_the_rest_is_exact() {
    isolated(|| {
        let profiler = install(mocked());
        let durations: Vec<u64> = (0..1000u64).map(|i| i * i * i * 37).collect();
        for &ns in &durations {
            info_span!("varied").in_scope(|| advance_ns(ns as i64));
        }
        let row = row(&profiler, "varied", &[]);
        assert_eq!(row.host_distribution(), row.lifetime_distribution());
        let host = row.host_distribution();
        assert_eq!(
            (host.count(), host.sum()),
            (1000, Duration::from_nanos(durations.iter().sum()))
        );
        assert_eq!(
            (host.min(), host.max()),
            (Some(ms(0)), Some(Duration::from_nanos(durations[999])))
        );
        for (at, &exact) in durations.iter().enumerate() {
            let estimate = host.quantile((at + 1) as f64 / 1000.0).unwrap().as_nanos() as f64;
            assert!(
                (estimate - exact as f64).abs() <= 0.05 * exact as f64,
                "{estimate} for {exact}"
            );
        }
        assert_eq!((host.quantile(1.5), host.quantile(f64::NAN)), (None, None));
    });
}

#[test]
fn the_tree_folds_past_its_depth_and_series_stay_exact() {
    isolated(|| {
        let profiler = install(mocked().max_tree_depth(2));
        info_span!("a").in_scope(|| {
            info_span!("b").in_scope(|| {
                advance(1);
                info_span!("c").in_scope(|| info_span!("d").in_scope(|| advance(4)));
            });
        });
        assert_eq!(tree(&profiler.snapshot()), ["a 1 5 0", "a/b 1 5 5"]);
        assert_eq!((times(&profiler, "b"), times(&profiler, "d")), ((1, 5, 1), (1, 4, 4)));
        assert_eq!(profiler.snapshot().health().tree_folded, 2);
    });
}

#[test]
fn a_folded_entry_is_not_open_in_its_ancestor_and_is_gone_after_a_clear() {
    isolated(|| {
        let profiler = install(mocked().max_tree_depth(1));
        let parent = info_span!("a");
        parent.in_scope(|| advance(1));
        info_span!(parent: &parent, "b").in_scope(|| {
            advance(2);
            assert_eq!(tree(&profiler.snapshot()), ["a 1 1 1"]);
            assert!(profiler.snapshot().tree()[0].open_time().is_zero());
        });
        assert_eq!(tree(&profiler.snapshot()), ["a 1 1 3"]);
        profiler.clear();
        parent.in_scope(|| advance(4));
        assert_eq!(tree(&profiler.snapshot()), ["a 1 4 4"]);
        assert_eq!(profiler.snapshot().health().tree_folded, 0);
    });
}

#[test]
fn the_tree_folds_past_its_size() {
    isolated(|| {
        let profiler = install(mocked().max_tree_nodes(2));
        info_span!("a").in_scope(|| {
            info_span!("b").in_scope(|| advance(1));
            info_span!("c").in_scope(|| advance(2));
        });
        info_span!("d").in_scope(|| advance(4));
        assert_eq!(tree(&profiler.snapshot()), ["a 1 3 2", "a/b 1 1 1", "d 1 4 4"]);
        assert_eq!(times(&profiler, "d"), (1, 4, 4));
        assert_eq!(profiler.snapshot().health().tree_folded, 1);
    });
}

#[test]
fn snapshots_taken_while_threads_record_never_go_back_and_lose_nothing() {
    isolated(|| {
        let profiler = install(tracing_gpu::builder());
        std::thread::scope(|scope| {
            let work = || (0..50_000).for_each(|_| info_span!("hot").in_scope(|| {}));
            let workers = [scope.spawn(work), scope.spawn(work), scope.spawn(work)];
            let mut seen = (0, ms(0));
            while !workers.iter().all(|worker| worker.is_finished()) {
                if let Some(hot) = profiler.snapshot().find("hot", &[]) {
                    assert!(hot.entries() >= seen.0 && hot.host_time() >= seen.1);
                    assert!(hot.host_distribution().min() <= hot.host_distribution().max());
                    seen = (hot.entries(), hot.host_time());
                }
            }
        });
        let hot = row(&profiler, "hot", &[]);
        assert_eq!((hot.entries(), hot.closed()), (150_000, 150_000));
        assert_eq!(hot.host_time(), hot.host_self_time());
    });
}

/// On one core, each snapshot stops the other thread at some point of its hooks.
#[test]
#[cfg(target_os = "linux")]
fn an_entry_that_exits_during_a_snapshot_is_not_both_counted_and_open() {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    isolated(|| {
        // SAFETY: zeros are an empty set, and the size is that of the set.
        unsafe {
            let mut one_core = std::mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut one_core);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&one_core), &one_core), 0);
        }
        let (profiler, start) = (install(mocked()), now());
        let is_done = AtomicBool::new(false);
        let excess = |_| {
            std::thread::sleep(Duration::from_micros(50));
            let all = profiler.snapshot();
            let times = all.spans().iter().map(|row| row.host_time() + row.open_time());
            times.sum::<Duration>().saturating_sub(Duration::from_nanos(now() - start))
        };
        let worst = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    info_span!("step").in_scope(|| advance(1));
                }
            });
            let worst = (0..1000).map(excess).max();
            is_done.store(true, Relaxed);
            worst
        });
        assert_eq!(worst, Some(Duration::ZERO));
    });
}

#[test]
fn what_an_exit_allocates_is_not_in_the_spans_time() {
    isolated(|| {
        let profiler = install(mocked().clock(|| now() + allocator::allocations() as u64));
        for time in [1, 1, 10, 100, 100] {
            info_span!("step").in_scope(|| advance(time));
        }
        assert_eq!(row(&profiler, "step", &[]).host_time(), ms(212));
    });
}
