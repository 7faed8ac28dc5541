//! Every call takes the same time, which is the worst case for a store that interpolates.

use tracing_gpu::Profiler;

use super::*;
use crate::support::{install, isolated, mocked};

/// What PromQL's `histogram_quantile` makes of classic buckets.
fn quantile(buckets: &Buckets, q: f64) -> f64 {
    let rank = q * buckets.last().unwrap().1;
    let at = buckets.iter().position(|&(_, count)| count >= rank).unwrap();
    let (low, below) = if at == 0 { (0.0, 0.0) } else { buckets[at - 1] };
    let (high, count) = buckets[at];
    if high.is_infinite() { low } else { low + (high - low) * (rank - below) / (count - below) }
}

/// Has `read` give some quantiles of calls that take from 1 ms to an hour, in steps of 13%.
fn assert_within(factor: f64, profiler: &Profiler, read: impl Fn() -> Vec<f64>) {
    let steps = (0..124).map(|step| 0.001 * 1.13f64.powi(step));
    for seconds in steps.chain([0.348, 480.0, 3600.0]) {
        profiler.clear();
        call(seconds);
        for found in read() {
            assert!(found.max(seconds) / found.min(seconds) <= factor, "{found} s for {seconds} s");
        }
    }
}

fn quantiles(buckets: Buckets) -> Vec<f64> {
    [0.01, 0.5, 0.99].map(|q| quantile(&buckets, q)).into()
}

/// Alerts and queries name these bounds.
#[track_caller]
fn assert_has_powers_of_two(buckets: &Buckets, mut powers: impl Iterator<Item = i32>) {
    assert!(powers.all(|power| buckets.iter().any(|bucket| bucket.0 == 2f64.powi(power))));
    assert!(buckets.is_sorted_by(|a, b| a.0 < b.0));
}

#[test]
fn in_a_scrape() {
    isolated(|| {
        let profiler = install(mocked());
        assert_within(1.5, &profiler, || quantiles(classic(&profiler.snapshot(), LIFETIME)));
        assert_within(4.0, &profiler, || quantiles(classic(&profiler.snapshot(), "host")));
        for (histogram, bounds) in [(LIFETIME, 49), ("host", 16)] {
            let buckets = classic(&profiler.snapshot(), histogram);
            assert_has_powers_of_two(&buckets, (-18..=6).step_by(2));
            assert_eq!(buckets.len(), bounds + 1);
        }
    });
}

#[test]
fn a_default_bound_counts_to_the_nanosecond() {
    isolated(|| {
        let profiler = install(mocked());
        call(1.0);
        for (bound, _) in classic(&profiler.snapshot(), LIFETIME).split_last().unwrap().1 {
            profiler.clear();
            for ns in [0, 1].map(|more| (bound * 1e9) as i64 + more) {
                tracing::info_span!("work").in_scope(|| advance_ns(ns));
            }
            assert!(classic(&profiler.snapshot(), LIFETIME).contains(&(*bound, 1.0)), "{bound}");
        }
    });
}

#[cfg(feature = "otlp")]
#[test]
fn in_explicit_buckets() {
    isolated(|| {
        let collector = crate::otlp::collector::Collector::start();
        let profiler = install(mocked().otlp_endpoint(&collector.url).otlp_explicit_buckets(true));
        let export = |histogram| {
            profiler.flush().unwrap();
            explicit(&collector.only().export, histogram)
        };
        assert_within(1.5, &profiler, || quantiles(export(LIFETIME)));
        for (histogram, bounds) in [(LIFETIME, 55), ("host", 30)] {
            let buckets = export(histogram);
            assert_has_powers_of_two(&buckets, (-20..=6).chain([12]));
            assert_eq!(buckets.len(), bounds + 1);
        }
    });
}

#[cfg(feature = "otel")]
#[test]
fn in_the_bridge() {
    use opentelemetry_sdk::metrics::Temporality;

    isolated(|| {
        let profiler = install(mocked());
        let sdk = crate::bridge_exports_the_totals::Sdk::new(&profiler, Temporality::Cumulative);
        assert_within(1.05, &profiler, || {
            let points = sdk.collect();
            let of = |q| points[&format!("span.lifetime.duration.{q} s span.name=work")];
            vec![of("p50"), of("p99")]
        });
    });
}
