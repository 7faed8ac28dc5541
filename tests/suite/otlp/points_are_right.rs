use opentelemetry_proto::tonic::metrics::v1::AggregationTemporality;
use tracing::info_span;

use super::collector::Collector;
use super::*;
use crate::support::*;

#[test]
fn a_program_that_ends_at_once_makes_one_whole_export() {
    isolated(|| {
        let collector = Collector::start();
        let guard = mocked().otlp_endpoint(&collector.url).label("phase").init().unwrap();
        let _pass = info_span!("pass", phase = "decode").entered();
        [0, 500, 1000, 1001].into_iter().for_each(work);
        guard.stat("s", tracing_gpu::Unit::Count).unwrap().add(-2.0);
        let json: serde_json::Value = serde_json::from_str(&guard.snapshot().to_json()).unwrap();
        drop(guard);

        let request = collector.only();
        let export = &request.export;
        assert_eq!(
            (&*request.line, &*request.headers["content-type"]),
            ("POST /v1/metrics HTTP/1.1", "application/x-protobuf")
        );
        assert_eq!(
            ["span.entries", "span.host.time", "stat.sum"].map(|name| total(export, name)),
            [4.0, 2.501, -2.0]
        );
        assert!(matches!(data(export, "span.entries"), Some(Data::Sum(sum))
            if sum.is_monotonic && sum.aggregation_temporality() == AggregationTemporality::Cumulative));
        assert!(
            data(export, "span.gpu.time").is_none()
                && matches!(data(export, "stat.sum"), Some(Data::Gauge(_)))
        );

        let point = histogram(export, "span.host.duration").unwrap();
        assert_eq!((point.count, point.zero_count, point.scale), (4, 1, 3));
        assert_eq!((point.sum, point.min, point.max), (Some(2.501), Some(0.0), Some(1.001)));
        // 0.5 s and 1 s each end a bucket, and 1.001 s is in the next.
        let buckets = point.positive.as_ref().unwrap();
        assert_eq!(
            (buckets.offset, &buckets.bucket_counts[..]),
            (-9, &[1, 0, 0, 0, 0, 0, 0, 0, 1, 1][..])
        );
        assert_eq!(
            Vec::from_iter(attributes(&point.attributes).into_keys()),
            ["phase", "span.name", "span.target"]
        );
        assert!(
            json["start_unix_ns"] == point.start_time_unix_nano
                && point.start_time_unix_nano < point.time_unix_nano
        );
    });
}

#[test]
fn explicit_buckets_hold_exact_counts() {
    isolated(|| {
        let collector = Collector::start();
        let profiler = install(mocked().otlp_endpoint(&collector.url).otlp_explicit_buckets(true));
        [0, 500, 501, 1000, 64_000, 64_001, 4_096_001].into_iter().for_each(work);
        profiler.finish().unwrap();
        let export = collector.only().export;
        let Some(Data::Histogram(histogram)) = data(&export, "span.host.duration") else {
            panic!()
        };
        let point = &histogram.data_points[0];
        let bounds = point.explicit_bounds.iter().copied().chain([f64::INFINITY]);
        let filled: Vec<(f64, u64)> =
            bounds.zip(point.bucket_counts.clone()).filter(|bucket| bucket.1 > 0).collect();
        assert_eq!(
            filled,
            [(2f64.powi(-20), 1), (0.5, 1), (1.0, 2), (64.0, 1), (256.0, 1), (f64::INFINITY, 1)]
        );
        assert_eq!((point.count, point.bucket_counts.len()), (7, point.explicit_bounds.len() + 1));
    });
}

#[test]
fn deltas_repeat_nothing_through_idleness_and_clear() {
    isolated(|| {
        let collector = Collector::start();
        let profiler = install(mocked().otlp_endpoint(&collector.url).otlp_delta(true));
        let export = || (profiler.flush().unwrap(), collector.only().export).1;
        [100, 400].into_iter().for_each(work);
        let first = export();
        [200, 800].into_iter().for_each(work);
        let (second, idle) = (export(), export());
        work(1);
        profiler.clear();
        work(300);
        let cleared = export();

        assert_eq!(
            [&first, &second, &idle, &cleared].map(|export| total(export, "span.entries")),
            [2.0, 2.0, 0.0, 1.0]
        );
        let [first, second, cleared] = [&first, &second, &cleared]
            .map(|export| histogram(export, "span.host.duration").unwrap());
        assert_eq!(
            (second.count, second.sum, second.min, second.max),
            (2, Some(1.0), None, Some(0.8))
        );
        assert_eq!(second.positive.as_ref().unwrap().bucket_counts.iter().sum::<u64>(), 2);
        assert_eq!((second.start_time_unix_nano, cleared.min), (first.time_unix_nano, Some(0.3)));
        assert!(
            cleared.start_time_unix_nano > second.time_unix_nano
                && data(&idle, "span.host.duration").is_none()
        );
    });
}

#[test]
fn a_clear_restarts_cumulative_points() {
    isolated(|| {
        let collector = Collector::start();
        let profiler = install(mocked().otlp_endpoint(&collector.url));
        let export = || {
            work(1);
            profiler.flush().unwrap();
            let export = collector.only().export;
            let point = &numbers(&export, "span.entries")[0];
            (total(&export, "span.entries"), point.start_time_unix_nano, point.time_unix_nano)
        };
        let (first, second, cleared) = (export(), export(), (profiler.clear(), export()).1);
        assert_eq!((first.0, second.0, cleared.0), (1.0, 2.0, 1.0));
        assert!(first.1 == second.1 && first.2 < second.2 && second.2 < cleared.1);
    });
}

#[test]
fn a_large_snapshot_is_split_under_4_mib() {
    isolated(|| {
        let collector = Collector::start();
        let builder =
            mocked().otlp_endpoint(&collector.url).otlp_gzip(true).finish_timeout(ms(120_000));
        let profiler = install(builder.label("id").max_series(4000));
        (0..4010).for_each(|id| {
            info_span!("work", id = format!("{id:0200}").as_str()).in_scope(|| advance(1))
        });
        collector.answer(["413 Large", "200 OK"].map(super::collector::Answer::status));
        assert!(
            profiler.finish().is_err(),
            "a refusal of one request does not hold back the others"
        );
        let requests = collector.all();
        assert!(requests.len() > 1 && requests.iter().all(|request| request.bytes < 4 << 20));
        let points: Vec<_> =
            requests.iter().flat_map(|request| numbers(&request.export, "span.closed")).collect();
        assert_eq!(
            (
                points.len(),
                requests.iter().map(|request| total(&request.export, "span.closed")).sum()
            ),
            (4001, 4010.0)
        );
        assert_eq!(attributes(&points[0].attributes)["otel.metric.overflow"], "BoolValue(true)");
    });
}

#[test]
fn exports_go_on_at_the_interval_with_no_handle_kept() {
    isolated(|| {
        let collector = Collector::start();
        drop(install(mocked().otlp_endpoint(&collector.url).otlp_interval(ms(1))));
        for entries in [1.0, 2.0] {
            work(1);
            assert!(
                (0..60_000).any(|_| total(&collector.next().export, "span.entries") == entries)
            );
        }
    });
}

#[cfg(feature = "cuda")]
#[test]
fn the_last_export_has_the_gpus_last_results() {
    use crate::cuda::*;
    with_driver(&[], || {
        let collector = Collector::start();
        let configure = |builder: tracing_gpu::Builder| {
            builder.otlp_endpoint(&collector.url).finish_timeout(ms(60_000))
        };
        run_strictly(configure, |rig| info_span!("work").in_scope(|| launch(&rig.stream, 500)));
        let export = collector.only().export;
        assert_eq!(
            (total(&export, "span.gpu.time"), total(&export, "health.gpu_pending")),
            (0.5, 0.0)
        );
        assert_eq!(numbers(&export, "health.gpu_pending").len(), 1);
        assert_eq!(histogram(&export, "span.gpu.queue_delay").unwrap().count, 1);
    });
}

#[test]
fn errors_are_exported_from_zero_and_only_the_chosen_histograms() {
    isolated(|| {
        let collector = Collector::start();
        let profiler = install(mocked().otlp_endpoint(&collector.url).histograms("lifetime"));
        work(1);
        profiler.flush().unwrap();
        let export = collector.only().export;
        assert_eq!(
            (numbers(&export, "span.errors").len(), total(&export, "span.errors")),
            (1, 0.0)
        );
        assert!(histogram(&export, "span.host.duration").is_none());
        assert_eq!(histogram(&export, "span.lifetime.duration").unwrap().count, 1);

        tracing::info_span!("work").in_scope(|| tracing::error!("failed"));
        profiler.flush().unwrap();
        assert_eq!(total(&collector.only().export, "span.errors"), 1.0);
    });
}
