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
        ordinary(12..100);
        let warm = profiler.snapshot();
        batch(100, 10);
        let later = profiler.snapshot();
        assert_eq!(longer_than(&later, 60), ["batch 62", "batch 61", "batch 60"]);
        assert_eq!(longer_than(&later.since(&warm).unwrap(), 0), ["batch 12"]);
        assert!(profiler.snapshot().since(&later).unwrap().slow_calls().is_empty());

        profiler.clear();
        assert!(profiler.snapshot().slow_calls().is_empty());
        batch(101, 1);
        assert_eq!(longer_than(&profiler.snapshot(), 0), ["batch 3"]);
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
fn with_very_many_series_the_worst_and_the_latest_stay() {
    isolated(|| {
        let profiler = install(recording().label("key"));
        info_span!("worst").in_scope(|| advance(5000));
        (0..900).for_each(|key| info_span!("warm", key).in_scope(|| advance(100)));
        advance(600_000);
        ordinary(0..10);
        batch(10, 10);
        let calls = longer_than(&profiler.snapshot(), 0);
        assert!(
            calls.len() == 256 && calls[0] == "worst 5000" && calls.contains(&"batch 12".into()),
            "{calls:?}"
        );
    });
}

#[test]
fn when_every_call_is_a_record_most_are_skipped_and_counted_but_not_a_stall() {
    isolated(|| {
        let profiler = install(recording());
        for step in 0..70_000 {
            info_span!("rising").in_scope(|| advance_ns(100_000 + step));
        }
        info_span!("rising").in_scope(|| advance(1));
        let snapshot = profiler.snapshot();
        assert!(snapshot.health().slow_calls_skipped > 10_000, "{:?}", snapshot.health());
        assert_eq!(longer_than(&snapshot, 1), ["rising 1"]);
    });
}
