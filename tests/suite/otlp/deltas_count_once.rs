//! A delta is taken, or dropped and counted, or sent again as it was. It is never part of a later one.

use super::collector::{Answer, Collector};
use super::*;
use crate::support::*;

fn dropped(snapshot: &tracing_gpu::Snapshot) -> u64 {
    snapshot.health().export_points_dropped
}

fn points(export: &Export) -> u64 {
    let count = |metric: &Metric| match metric.data.as_ref().unwrap() {
        Data::Sum(sum) => sum.data_points.len(),
        Data::Gauge(gauge) => gauge.data_points.len(),
        Data::ExponentialHistogram(histogram) => histogram.data_points.len(),
        other => panic!("{other:?}"),
    };
    metrics(export).iter().map(count).sum::<usize>() as u64
}

/// The start and the end of the interval that an export covers.
fn interval(export: &Export) -> (u64, u64) {
    let point = &numbers(export, "span.entries")[0];
    (point.start_time_unix_nano, point.time_unix_nano)
}

#[test]
fn one_that_is_refused_is_dropped_and_counted() {
    isolated(|| {
        let collector = Collector::start();
        let profiler = install(mocked().otlp_endpoint(&collector.url).otlp_delta(true));
        for refusal in [Answer::status("500 Oops"), Answer::Raw(b"rubbish\r\n\r\n")] {
            let before = dropped(&profiler.snapshot());
            collector.answer([refusal, Answer::status("200 OK")]);
            (0..3).for_each(|_| work(1));
            let error = profiler.flush().unwrap_err();
            let refused = collector.only().export;
            work(1);
            profiler.flush().unwrap();
            let next = collector.only().export;
            assert_eq!([&refused, &next].map(|export| total(export, "span.entries")), [3.0, 1.0]);
            assert_eq!(interval(&next).0, interval(&refused).1);
            assert_eq!(dropped(error.snapshot().unwrap()), before + points(&refused));
            assert_eq!(total(&next, "health.export_points_dropped"), points(&refused) as f64);
        }
    });
}

#[test]
fn the_points_that_a_partial_success_rejects_are_counted() {
    let collector = Collector::start();
    collector.answer([Answer::partial(3, "too old")]);
    for (delta, expected) in [(true, 3), (false, 0)] {
        let builder = mocked().otlp_endpoint(&collector.url).otlp_delta(delta);
        let error = builder.build().unwrap().1.finish().unwrap_err();
        assert_eq!(dropped(error.snapshot().unwrap()), expected);
    }
}

#[test]
fn one_that_may_be_tried_again_is_repeated_unchanged_before_the_next() {
    isolated(|| {
        let collector = Collector::start();
        let builder = mocked().otlp_endpoint(&collector.url).otlp_delta(true);
        let profiler = install(builder.otlp_timeout(ms(1000)).finish_timeout(ms(60_000)));
        for failure in [Answer::Hang, Answer::status("504 Late")] {
            collector.answer([failure]);
            work(1);
            profiler.flush().unwrap_err();
            let first = collector.next().export;
            (0..2).for_each(|_| work(1));
            profiler.flush().unwrap_err();

            collector.answer([Answer::status("200 OK")]);
            (0..4).for_each(|_| work(1));
            assert!((0..60).any(|_| profiler.flush().is_ok()));
            let exports = collector.all().into_iter().map(|request| request.export);
            let (repeats, later): (Vec<_>, Vec<_>) = exports.partition(|export| *export == first);
            assert!(repeats.len() >= 2);
            assert_eq!([&first, &later[0]].map(|export| total(export, "span.entries")), [1.0, 6.0]);
            assert_eq!(interval(&later[0]).0, interval(&first).1);
        }
        assert_eq!(dropped(&profiler.snapshot()), 0);
    });
}

#[test]
fn one_that_never_left_is_not_dropped() {
    let (certified, _) = certificate();
    let collector = Collector::with_tls(&certified);
    let builder = mocked().otlp_endpoint(&collector.url).otlp_delta(true);
    let error = builder.finish_timeout(ms(60_000)).build().unwrap().1.flush().unwrap_err();
    assert!(error.to_string().contains("certificate"), "{error}");
    assert_eq!(dropped(error.snapshot().unwrap()), 0);
}

#[test]
fn the_first_that_is_taken_tells_of_all_that_were_refused() {
    isolated(|| {
        let collector = Collector::start();
        let profiler = install(mocked().otlp_endpoint(&collector.url).otlp_delta(true));
        collector.answer([Answer::status("401 Unauthorized")]);
        for _ in 0..60 {
            work(1);
            profiler.flush().unwrap_err();
        }
        let refused = Vec::from_iter(collector.all().into_iter().map(|request| request.export));
        collector.answer([Answer::status("200 OK")]);
        let [taken, next] = [(); 2].map(|()| {
            profiler.flush().unwrap();
            collector.only().export
        });
        let lost_points = refused.iter().map(points).sum::<u64>() as f64;
        for (name, count) in
            [("health.export_failed", 60.0), ("health.export_points_dropped", lost_points)]
        {
            assert_eq!([total(&taken, name), total(&next, name)], [count, 0.0], "{name}");
            assert_eq!(numbers(&taken, name)[0].start_time_unix_nano, interval(&refused[59]).1);
        }
    });
}

#[test]
fn one_that_is_kept_is_discarded_by_a_clear() {
    isolated(|| {
        let collector = Collector::start();
        let builder = mocked().otlp_endpoint(&collector.url).otlp_delta(true);
        let profiler = install(builder.otlp_timeout(ms(1000)).finish_timeout(ms(60_000)));
        collector.answer([Answer::Hang]);
        (0..3).for_each(|_| work(1));
        profiler.flush().unwrap_err();
        assert_eq!(total(&collector.next().export, "span.entries"), 3.0);

        profiler.clear();
        collector.answer([Answer::status("200 OK")]);
        work(1);
        assert!((0..60).any(|_| profiler.flush().is_ok()));
        assert_eq!(total(&collector.next().export, "span.entries"), 1.0);
    });
}
