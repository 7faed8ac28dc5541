use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;

#[test]
fn the_slowest_three_stay_in_whatever_order_they_came() {
    isolated(|| {
        let profiler = install(recording());
        let mut lengths: Vec<u64> = (1..=500).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut lengths);
        lengths.iter().for_each(|&ms| info_span!("shuffled").in_scope(|| advance(ms)));
        (1..=400).for_each(|ms| info_span!("rising").in_scope(|| advance(ms)));
        let snapshot = profiler.snapshot();
        assert_eq!(longer_than(&snapshot, 498), ["shuffled 500", "shuffled 499", "shuffled 498"]);
        let rising =
            longer_than(&snapshot, 0).into_iter().filter(|call| call.starts_with("rising"));
        assert_eq!(Vec::from_iter(rising), ["rising 400", "rising 399", "rising 398"]);
        assert!(snapshot.slow_calls().len() <= 8 + 3);
    });
}

#[test]
fn one_from_hours_ago_is_whole_though_the_ring_has_wrapped_many_times() {
    isolated(|| {
        let profiler = install(recording().timeline("64KiB"));
        ordinary(0..10);
        batch(10, 400);
        profiler.snapshot();
        advance(5 * 3_600_000);
        ordinary(11..10_000);
        assert_eq!(
            parts(&slowest(&profiler)),
            [("kv_alloc", 400_200), ("forward", 1700), ("batch", 100)]
        );
    });
}

#[test]
fn a_warm_up_hides_no_later_stall_and_each_interval_has_its_own() {
    isolated(|| {
        let profiler = install(recording());
        (0..12).for_each(|id| batch(id, 60 - id));
        ordinary(12..1000);
        let warm = profiler.snapshot();
        batch(1000, 10);
        let later = profiler.snapshot();
        assert_eq!(longer_than(&later, 61), ["batch 62", "batch 61"]);
        assert_eq!(stalls(&later), ["batch 12"]);
        assert_eq!(longer_than(&later.since(&warm).unwrap(), 0), ["batch 12"]);
        assert!(profiler.snapshot().since(&later).unwrap().slow_calls().is_empty());

        profiler.clear();
        assert!(profiler.snapshot().slow_calls().is_empty());
        batch(101, 1);
        assert_eq!(longer_than(&profiler.snapshot(), 2), ["batch 3"]);
    });
}

#[test]
fn they_are_merged_with_their_ranks_and_subtracted_rank_by_rank() {
    use tracing_subscriber::prelude::*;
    isolated(|| {
        let run = |rank: u32| {
            let (layer, profiler) = recording().rank(rank).build().unwrap();
            tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
                ordinary(0..10);
                (0..=rank).for_each(|_| batch(10, 100));
                let earlier = profiler.snapshot();
                batch(11, 200 + u64::from(rank));
                [earlier, profiler.snapshot()]
            })
        };
        let [[then_0, now_0], [then_1, now_1]] = [0, 1].map(run);
        let now = Snapshot::merge([&now_0, &now_1]).unwrap();
        assert_eq!(now, Snapshot::merge([&now_1, &now_0]).unwrap());
        assert!(now.to_string().contains(" of rank 1)"), "{now}");
        let interval = now.since(&Snapshot::merge([then_0, then_1]).unwrap()).unwrap();
        let calls = interval.slow_calls().iter().map(|call| (call.rank(), call.duration()));
        assert_eq!(Vec::from_iter(calls), [(Some(1), ms(203)), (Some(0), ms(202))]);
    });
}

#[test]
fn every_series_keeps_its_longest_and_one_with_many_stalls_crowds_out_no_other() {
    isolated(|| {
        let profiler = install(recording().label("key"));
        (0..900).for_each(|key| info_span!("warm", key).in_scope(|| advance(100)));
        ordinary(0..10);
        batch(10, 40);
        for stall in (100..500).rev() {
            (0..99).for_each(|_| info_span!("noisy").in_scope(|| advance(1)));
            info_span!("noisy").in_scope(|| advance(stall));
        }
        let snapshot = profiler.finish().unwrap();
        let stalls = stalls(&snapshot);
        assert_eq!((stalls.len(), &*stalls[0], &*stalls[255]), (256, "noisy 499", "batch 42"));
        assert_eq!(stalls[254], "noisy 100", "the latest stays too");
        assert_eq!(snapshot.slow_calls().iter().filter(|call| call.name() == "warm").count(), 900);
    });
}

#[test]
fn in_a_backlog_every_call_is_a_record_and_the_last_three_are_kept_with_their_details() {
    isolated(|| {
        let profiler = install(recording());
        let wait = |request_id: u64| info_span!("queue", request_id, gpu.wait = true);
        for waiting in Vec::from_iter((0..70_000).map(wait)) {
            advance_ns(200_000);
            drop(waiting);
        }
        let snapshot = profiler.snapshot();
        let ids = snapshot.slow_calls().iter().map(|call| &call.details()["request_id"]);
        assert_eq!(Vec::from_iter(ids), ["69999", "69998", "69997"]);
        assert!(snapshot.health().is_clean(), "{:?}", snapshot.health());
    });
}

#[test]
fn with_no_time_to_explain_them_the_longest_are_kept_all_the_same() {
    isolated(|| {
        let profiler = install(recording().label("key"));
        let request = |key: u64| info_span!("request", key, request_id = key);
        let requests = Vec::from_iter((0..500).map(request));
        requests.iter().for_each(|request| request.in_scope(|| advance_ns(1000)));
        (0..50_000).for_each(|_| info_span!("step").in_scope(|| advance_ns(1000)));
        requests.into_iter().for_each(|request| request.in_scope(|| {}));
        let snapshot = profiler.snapshot();
        let calls =
            Vec::from_iter(snapshot.slow_calls().iter().filter(|call| call.name() == "request"));
        assert!(
            calls.len() == 500
                && calls.iter().all(|call| call.details()["request_id"] == call.labels()["key"])
        );
        let unexplained = calls.iter().filter(|call| !call.unexplained().is_zero()).count();
        assert!((400..495).contains(&unexplained), "{unexplained}");
    });
}

static IS_HELD: AtomicBool = AtomicBool::new(false);

/// The mock clock, which our thread cannot get past while `IS_HELD` is set.
fn clock() -> u64 {
    while IS_HELD.load(SeqCst) && std::thread::current().name() == Some("tracing-gpu-slow") {
        std::thread::sleep(ms(1));
    }
    now()
}

#[test]
fn before_our_thread_has_set_a_threshold_ordinary_calls_leave_room_for_stalls() {
    isolated(|| {
        IS_HELD.store(true, SeqCst);
        let (profiler, mut rng) = (install(recording().clock(clock)), fastrand::Rng::with_seed(1));
        for call in 1..=20_000 {
            let ms = if call % 1000 == 0 { 9000.0 } else { -20.0 * (1.0 - rng.f64()).ln() };
            info_span!("request").in_scope(|| advance_ns((ms * 1e6) as i64));
        }
        IS_HELD.store(false, SeqCst);
        let snapshot = profiler.snapshot();
        assert_eq!(stalls(&snapshot), ["request 9000"; 20]);
        assert!(snapshot.health().is_clean());
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_review_holds_up_neither_a_fork_nor_a_clear() {
    use crate::support::allocator::at_each_allocation;
    static IS_REVIEWING: AtomicBool = AtomicBool::new(false);
    fn hold_the_review() {
        IS_REVIEWING.store(true, SeqCst);
        eventually(|| !IS_HELD.load(SeqCst));
    }
    isolated(|| {
        watchdog();
        let profiler = install(recording());
        IS_HELD.store(true, SeqCst);
        batch(0, 0);
        std::thread::scope(|scope| {
            // A snapshot begins with a review, which allocates.
            scope.spawn(|| {
                (
                    at_each_allocation(Some(hold_the_review)),
                    profiler.snapshot(),
                    at_each_allocation(None),
                )
            });
            eventually(|| IS_REVIEWING.load(SeqCst));
            assert!(in_forked_child(|| profiler.snapshot().spans().len() == 3));
            profiler.clear();
            IS_HELD.store(false, SeqCst);
        });
    });
}

#[test]
fn while_our_thread_is_held_up_a_flood_of_stalls_is_counted_and_crowds_out_no_other_series() {
    isolated(|| {
        let profiler = install(recording().clock(clock));
        let flood = |stall: u64| {
            (0..59).for_each(|_| info_span!("flood").in_scope(|| advance_ns(1000)));
            info_span!("flood").in_scope(|| advance(stall));
        };
        (0..10).for_each(|_| flood(0));
        ordinary(0..1000);
        profiler.snapshot();
        IS_HELD.store(true, SeqCst);
        (0..3000).for_each(|at| flood(100 + at));
        (0..5).for_each(|id| (batch(id, 50 - id), ordinary(0..50)).0);
        IS_HELD.store(false, SeqCst);
        let snapshot = profiler.snapshot();
        assert!(snapshot.health().slow_calls_skipped > 1000, "{:?}", snapshot.health());
        assert_eq!(longer_than(&snapshot, 3097), ["flood 3099", "flood 3098", "flood 3097"]);
        assert_eq!(stalls(&snapshot).iter().filter(|stall| stall.starts_with("batch")).count(), 5);
    });
}
