use tracing_gpu::Builder;

use super::*;
use crate::support::{Child, install, isolated, mocked, now};

const EXPECTED: [(f64, f64); 4] = [(0.1, 2.0), (0.3, 4.0), (2.0, 6.0), (f64::INFINITY, 7.0)];

/// Calls that are 4.5% to either side of the first two bounds, and just at and over the third.
fn calls_near_the_bounds() {
    [0.0, 0.0955, 0.1045, 0.2865, 0.3135, 2.0, 2.000001].into_iter().for_each(call);
}

#[test]
fn the_variable_sets_the_bounds_of_every_classic_histogram() {
    let child = Child::new(|| {
        let profiler = install(Builder::from_env().unwrap().clock(now));
        let before = profiler.snapshot();
        calls_near_the_bounds();
        let after = profiler.snapshot();
        assert_eq!(classic(&after, LIFETIME), EXPECTED);
        assert_eq!(classic(&after, "host"), EXPECTED);
        assert_eq!(classic(&after.since(&before).unwrap(), LIFETIME), EXPECTED);
        assert!(after.to_prometheus().contains(r#",le="0.3"} 4"#));
    });
    assert_eq!(child.run(&[("TRACING_GPU_BUCKETS", "0.1, .3,2e0")]), "");
}

#[cfg(feature = "otlp")]
#[test]
fn the_builder_sets_those_of_explicit_buckets_too() {
    isolated(|| {
        let collector = crate::otlp::collector::Collector::start();
        let builder = mocked().otlp_endpoint(&collector.url).otlp_explicit_buckets(true);
        let profiler = install(builder.buckets("0.1,0.3,2"));
        calls_near_the_bounds();
        profiler.flush().unwrap();
        assert_eq!(explicit(&collector.only().export, LIFETIME), EXPECTED);
    });
}

#[test]
fn bad_bounds_are_named() {
    let child = Child::new(|| eprint!("{}", Builder::from_env().unwrap_err()));
    let error = child.run(&[("TRACING_GPU_BUCKETS", "0.1,250ms")]);
    assert!(error.starts_with("TRACING_GPU_BUCKETS: ") && error.ends_with(r#"not "250ms""#));

    let up_to = |last: u32| Vec::from_iter((1..=last).map(|bound| bound.to_string())).join(",");
    let unreadable = ["", "1,", "0", "-1", "NaN", "1,+Inf", "1e10", "1 2"];
    let cases = unreadable.map(|list| (list.to_owned(), "expected seconds")).into_iter().chain([
        ("1,0.5".to_owned(), "the bounds must rise, but 0.5 comes after 1"),
        ("1,1.0".to_owned(), "the bounds must rise"),
        (up_to(201), "there are more than 200 bounds"),
    ]);
    for (list, problem) in cases {
        let error = mocked().buckets(&list).build().unwrap_err().to_string();
        assert!(error.starts_with(&format!("buckets: {problem}")), "{list}: {error}");
    }
}

#[test]
fn two_hundred_bounds_may_be_closer_than_our_own() {
    isolated(|| {
        let bounds = Vec::from_iter((901..=1100).map(|ms| format!("{ms}e-3")));
        let profiler = install(mocked().buckets(&bounds.join(",")));
        call(0.95);
        let buckets = classic(&profiler.snapshot(), LIFETIME);
        assert_eq!((buckets.len(), buckets[0], buckets[99]), (201, (0.901, 0.0), (1.0, 1.0)));
        assert!(buckets.is_sorted_by_key(|bucket| bucket.1));
    });
}
