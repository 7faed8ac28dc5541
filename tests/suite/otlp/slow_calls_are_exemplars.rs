use opentelemetry_proto::tonic::metrics::v1::{Exemplar, exemplar};
use tracing_gpu::Builder;

use super::collector::Collector;
use super::*;
use crate::support::*;

fn traced(collector: &Collector) -> Builder {
    mocked().otlp_endpoint(&collector.url).timeline("1MiB").detail("trace_id").detail("user")
}

fn request(trace_id: u128, ms: u64) {
    let trace_id = format!("{trace_id:032x}");
    tracing::info_span!("request", trace_id, user = "a secret").in_scope(|| advance(ms));
}

fn of_lifetimes(export: &Export) -> &[Exemplar] {
    match data(export, "span.lifetime.duration").unwrap() {
        Data::Histogram(histogram) => &histogram.data_points[0].exemplars,
        Data::ExponentialHistogram(histogram) => &histogram.data_points[0].exemplars,
        other => panic!("{other:?}"),
    }
}

fn trace_ids(export: &Export) -> Vec<u128> {
    let id = |exemplar: &Exemplar| u128::from_be_bytes(exemplar.trace_id[..].try_into().unwrap());
    of_lifetimes(export).iter().map(id).collect()
}

fn has_every_kept_call(explicit_buckets: bool) {
    let collector = Collector::start();
    let profiler = install(traced(&collector).otlp_explicit_buckets(explicit_buckets));
    request(0x4bf9_2f35_77b3_4da6_a3ce_929d_0e0e_4736, 400);
    request(0, 450);
    profiler.flush().unwrap();
    let call = profiler.snapshot().slow_calls()[1].clone();
    let end = (call.start() + call.duration()).duration_since(std::time::UNIX_EPOCH).unwrap();
    let expected = Exemplar {
        time_unix_nano: end.as_nanos() as u64,
        trace_id: b"\x4b\xf9\x2f\x35\x77\xb3\x4d\xa6\xa3\xce\x92\x9d\x0e\x0e\x47\x36".into(),
        value: Some(exemplar::Value::AsDouble(0.4)),
        ..Exemplar::default()
    };
    assert_eq!(of_lifetimes(&collector.only().export), [expected]);

    request(2, 500);
    profiler.flush().unwrap();
    assert_eq!(trace_ids(&collector.only().export)[1..], [2]);
}

#[test]
fn a_cumulative_exponential_histogram_has_every_kept_call_with_a_valid_id() {
    isolated(|| has_every_kept_call(false));
}

#[test]
fn so_does_one_with_explicit_buckets() {
    isolated(|| has_every_kept_call(true));
}

#[test]
fn a_delta_has_only_the_calls_of_its_interval_though_earlier_ones_share_their_bucket() {
    isolated(|| {
        let collector = Collector::start();
        let profiler = install(traced(&collector).otlp_delta(true));
        let export = || (profiler.flush().unwrap(), trace_ids(&collector.only().export)).1;
        request(1, 400);
        assert_eq!(export(), [1]);
        request(2, 401);
        assert_eq!(export(), [2]);
        request(0, 402);
        assert_eq!(export(), [0; 0]);
        profiler.clear();
        request(3, 400);
        assert_eq!(export(), [3]);
    });
}

#[test]
fn the_standard_filter_turns_them_off() {
    let program = Child::new(|| {
        let collector = Collector::start();
        let builder = Builder::from_env().unwrap().clock(now).report_stderr(false);
        let profiler =
            install(builder.otlp_endpoint(&collector.url).timeline("1MiB").detail("trace_id"));
        request(1, 400);
        profiler.flush().unwrap();
        eprint!("{:?}", trace_ids(&collector.only().export));
    });
    for (filter, expected) in [("trace_based", "[1]"), ("always_on", "[1]"), ("always_off", "[]")] {
        assert_eq!(program.run(&[("OTEL_METRICS_EXEMPLAR_FILTER", filter)]), expected);
    }
}
