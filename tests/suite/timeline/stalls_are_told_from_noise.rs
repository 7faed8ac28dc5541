//! Seeded simulations, on which the rule for a stall was set.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use fastrand::Rng;

use super::*;

const MS: f64 = 1e6;

/// Gives a call's length in nanoseconds. It is told how much of the run has passed, from 0 to 1.
type Lengths = fn(&mut Rng, f64) -> f64;

fn exponential(rng: &mut Rng, mean: f64) -> f64 {
    -mean * (1.0 - rng.f64()).ln()
}

fn log_normal(rng: &mut Rng, median: f64, sigma: f64) -> f64 {
    let normal = exponential(rng, 2.0).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
    median * (sigma * normal).exp()
}

fn two_humps(rng: &mut Rng, share: f64, factor: f64) -> f64 {
    let median = if rng.f64() < share { factor * 2.0 * MS } else { 2.0 * MS };
    log_normal(rng, median, 0.2)
}

/// Calls that overlap, as a server's do. They are waits, which end on time with no executor.
#[derive(Default)]
struct Traffic {
    in_flight: BTreeMap<(u64, u64), tracing::Span>,
}

impl Traffic {
    fn begin(&mut self, series: usize, request_id: u64, ns: f64) {
        let span = info_span!("request", series, request_id, gpu.wait = true);
        self.in_flight.insert((now() + ns as u64, request_id), span);
    }

    fn pass(&mut self, ns: u64) {
        let until = now() + ns;
        while let Some(next) = self.in_flight.first_entry().filter(|next| next.key().0 <= until) {
            advance_ns(next.key().0.saturating_sub(now()) as i64);
            drop(next.remove());
        }
        advance_ns((until - now()) as i64);
    }
}

struct Outcome {
    /// The ids of the calls that `on_slow_call` was given, and of the stalls in the last snapshot.
    told: BTreeSet<u64>,
    shown: BTreeSet<u64>,
    planted: BTreeSet<u64>,
}

/// One run at 10,000 calls a second, in which a `share` of the calls take `stall_ns`.
fn simulate(seed: u64, calls: u64, lengths: Lengths, (share, stall_ns): (f64, f64)) -> Outcome {
    use tracing_subscriber::prelude::*;
    let id = |call: &SlowCall| call.details()["request_id"].parse::<u64>().unwrap();
    let told = Arc::new(Mutex::new(BTreeSet::new()));
    let for_callback = told.clone();
    let tell = move |call: &SlowCall| assert!(for_callback.lock().unwrap().insert(id(call)));
    let (layer, profiler) = recording().timeline("1MiB").on_slow_call(tell).build().unwrap();
    let _default = tracing_subscriber::registry().with(layer).set_default();

    let (mut rng, mut traffic, mut planted) =
        (Rng::with_seed(seed), Traffic::default(), BTreeSet::new());
    // The stalls come once the warm-up has been forgotten, and end while the traffic still goes on.
    let (first, last) = if share > 0.0 { (5000, 5000 + calls) } else { (0, calls) };
    for call in 0..last + (stall_ns / 100_000.0) as u64 {
        let mut ns = lengths(&mut rng, call as f64 / calls as f64);
        if (first..last).contains(&call) && rng.f64() < share {
            planted.insert(call);
            ns = stall_ns;
        }
        traffic.begin(0, call, ns);
        traffic.pass(100_000);
        // This stands for our thread, which cannot keep up with a mock clock.
        if call % 1000 == 0 {
            profiler.snapshot();
        }
    }
    traffic.pass(60_000_000_000);
    let snapshot = profiler.finish().unwrap();
    assert!(snapshot.health().is_clean(), "{:?}", snapshot.health());
    let shown = snapshot.slow_calls().iter().filter(|call| call.is_stall()).map(id).collect();
    let told = told.lock().unwrap().clone();
    Outcome { told, shown, planted }
}

/// An optimised build has time for longer runs.
const CALLS: u64 = if cfg!(debug_assertions) { 6_000 } else { 100_000 };

fn at_most_one_run_in_20_has_a_false_alarm(lengths: Lengths) {
    isolated(|| {
        let alarms = |seed| simulate(seed, CALLS, lengths, (0.0, 0.0));
        let alarms =
            Vec::from_iter((0..20).map(alarms).map(|run| (run.told.len(), run.shown.len())));
        assert!(alarms.iter().filter(|&&alarms| alarms != (0, 0)).count() <= 1, "{alarms:?}");
    });
}

macro_rules! without_stalls {
    ($($name:ident: $lengths:expr;)*) => {$(
        #[test]
        fn $name() {
            at_most_one_run_in_20_has_a_false_alarm($lengths);
        }
    )*};
}

without_stalls! {
    exponential_lengths: |rng, _| exponential(rng, 20.0 * MS);
    narrow_log_normal_lengths: |rng, _| log_normal(rng, 5.0 * MS, 0.3);
    log_normal_lengths: |rng, _| log_normal(rng, 5.0 * MS, 0.6);
    wide_log_normal_lengths: |rng, _| log_normal(rng, 5.0 * MS, 1.2);
    one_miss_in_5: |rng, _| two_humps(rng, 0.2, 10.0);
    one_miss_in_20: |rng, _| two_humps(rng, 0.05, 30.0);
    a_warm_up: |rng, passed| log_normal(rng, if passed < 0.01 { 200.0 * MS } else { 5.0 * MS }, 0.2);
    an_exponential_warm_up: |rng, passed| exponential(rng, 2.0 * MS * (1.0 + 20.0 * (-passed * 50.0).exp()));
    a_load_that_rises: |rng, passed| log_normal(rng, if passed < 0.5 { 5.0 * MS } else { 50.0 * MS }, 0.2);
    an_exponential_load_that_rises: |rng, passed| exponential(rng, if passed < 0.5 { 2.0 * MS } else { 40.0 * MS });
    a_load_that_falls: |rng, passed| log_normal(rng, if passed < 0.5 { 50.0 * MS } else { 5.0 * MS }, 0.2);
}

#[test]
fn nor_have_many_series_with_few_calls_each() {
    isolated(|| {
        let (profiler, mut rng) = (install(recording().label("series")), Rng::with_seed(1));
        for series in 0..600 {
            for _ in 0..5 + series % 50 {
                let ns = if series % 2 == 0 {
                    exponential(&mut rng, 50.0 * MS)
                } else {
                    log_normal(&mut rng, 50.0 * MS, 1.0)
                };
                info_span!("request", series).in_scope(|| advance_ns(ns as i64));
            }
        }
        assert_eq!(stalls(&profiler.snapshot()), [""; 0]);
    });
}

#[test]
fn nor_has_a_young_series_whose_cache_misses_one_time_in_20() {
    isolated(|| {
        let (profiler, mut rng) = (install(recording().label("series")), Rng::with_seed(1));
        for series in 0..40 {
            for call in 0..1000 {
                info_span!("request", series)
                    .in_scope(|| advance_ns(two_humps(&mut rng, 0.05, 30.0) as i64));
                if call % 250 == 0 {
                    profiler.snapshot();
                }
            }
        }
        let snapshot = profiler.snapshot();
        let alarms =
            snapshot.slow_calls().iter().filter(|call| call.is_stall()).map(SlowCall::labels);
        assert!(BTreeSet::from_iter(alarms).len() <= 2, "{snapshot}");
    });
}

fn finds_99_in_100(lengths: Lengths, stall_ns: f64, shares: &[f64]) {
    isolated(|| {
        for &share in shares {
            let calls = (CALLS * 3).max((3.0 / share) as u64);
            let Outcome { told, planted, .. } = simulate(7, calls, lengths, (share, stall_ns));
            let (found, false_alarms) =
                (told.intersection(&planted).count(), told.difference(&planted).count());
            assert!(
                !planted.is_empty() && found * 100 >= planted.len() * 99,
                "{found} of {} at {share}",
                planted.len()
            );
            assert_eq!(false_alarms, 0);
        }
    });
}

#[test]
fn stalls_of_ten_times_a_steady_length_are_found_however_rare_or_common() {
    finds_99_in_100(|rng, _| log_normal(rng, 5.0 * MS, 0.1), 50.0 * MS, &[0.0001, 0.002, 0.02]);
}

#[test]
fn also_if_the_lengths_vary_by_a_fifth() {
    finds_99_in_100(|rng, _| log_normal(rng, MS, 0.2), 10.0 * MS, &[0.001, 0.02]);
}

#[test]
fn also_after_a_warm_up() {
    finds_99_in_100(
        |rng, _| log_normal(rng, if now() < 1_010_000_000 { 80.0 * MS } else { 5.0 * MS }, 0.1),
        50.0 * MS,
        &[0.005],
    );
}

#[test]
fn a_stall_far_past_the_upper_hump_is_found() {
    finds_99_in_100(|rng, _| two_humps(rng, 0.1, 10.0), 600.0 * MS, &[0.001]);
}

#[test]
fn a_stall_far_past_an_exponential_tail_is_found() {
    finds_99_in_100(|rng, _| exponential(rng, 2.0 * MS), 600.0 * MS, &[0.001]);
}

#[test]
fn a_thousand_ordinary_requests_a_second_crowd_out_no_stall_of_a_batch() {
    isolated(|| {
        let profiler = install(recording().label("series"));
        let (mut rng, mut traffic) = (Rng::with_seed(3), Traffic::default());
        for batch_id in 0..6000 {
            let stalls = batch_id % 100 == 99;
            let _batch = info_span!("batch", batch_id).entered();
            for tick in 0..if stalls { 105 } else { 5 } {
                let _outside = info_span!(parent: None, "accept").entered();
                traffic.begin(
                    rng.usize(..20),
                    batch_id * 1000 + tick,
                    exponential(&mut rng, 220.0 * MS),
                );
                traffic.pass(1_000_000);
            }
        }
        let snapshot = profiler.snapshot();
        assert_eq!(stalls(&snapshot), ["batch 105"; 60]);
        assert!(snapshot.health().is_clean(), "{:?}", snapshot.health());
    });
}

#[test]
fn a_pile_up_that_makes_many_calls_slow_at_once_is_one_stall() {
    isolated(|| {
        let (profiler, mut traffic) = (install(recording()), Traffic::default());
        for call in 0..900 {
            // A lock is held for 300 ms from the 500th request on.
            let wait_ms = if (500..560).contains(&call) { 5 * (560 - call) } else { 0 };
            traffic.begin(0, call, (5 + wait_ms) as f64 * MS);
            traffic.pass(5_000_000);
            if call % 50 == 0 {
                profiler.snapshot();
            }
        }
        assert_eq!(stalls(&profiler.snapshot()), ["request 305"]);
    });
}

#[test]
fn a_call_that_is_rare_and_far_out_but_costs_little_is_no_stall() {
    isolated(|| {
        let profiler = install(recording());
        for us in [74; 300].into_iter().chain([121, 4000, 6000]).chain([74; 10]) {
            info_span!("step").in_scope(|| advance_ns(us * 1000));
        }
        assert_eq!(stalls(&profiler.snapshot()), ["step 6"]);
    });
}
