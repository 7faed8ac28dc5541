//! Direct export, against collectors on loopback ports of the tests' own.

mod clients_have_certificates;
pub mod collector;
mod collectors_may_fail;
mod deltas_count_once;
mod environment_is_standard;
#[cfg(feature = "otlp-grpc")]
mod grpc_works_alike;
mod keys_do_not_clash;
mod outages_are_told;
mod passwords_are_decoded;
mod points_are_right;
mod program_is_undisturbed;
#[cfg(feature = "timeline")]
mod slow_calls_are_exemplars;
mod tls_leaves_the_program_alone;

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::{
    ExponentialHistogramDataPoint, Metric, NumberDataPoint, number_data_point,
};

use crate::support::advance;

pub type Export = ExportMetricsServiceRequest;

pub fn work(ms: u64) {
    tracing::info_span!("work").in_scope(|| advance(ms));
}

pub fn metrics(export: &Export) -> &[Metric] {
    &export.resource_metrics[0].scope_metrics[0].metrics
}

pub fn data<'a>(export: &'a Export, name: &str) -> Option<&'a Data> {
    metrics(export)
        .iter()
        .find(|metric| metric.name == format!("tracing_gpu.{name}"))?
        .data
        .as_ref()
}

pub fn numbers<'a>(export: &'a Export, name: &str) -> &'a [NumberDataPoint] {
    match data(export, name) {
        Some(Data::Sum(sum)) => &sum.data_points,
        Some(Data::Gauge(gauge)) => &gauge.data_points,
        _ => &[],
    }
}

/// The sum of a metric's points.
pub fn total(export: &Export, name: &str) -> f64 {
    let value = |point: &NumberDataPoint| match point.value.unwrap() {
        number_data_point::Value::AsInt(count) => count as f64,
        number_data_point::Value::AsDouble(sum) => sum,
    };
    numbers(export, name).iter().map(value).sum()
}

pub fn histogram<'a>(export: &'a Export, name: &str) -> Option<&'a ExponentialHistogramDataPoint> {
    match data(export, name)? {
        Data::ExponentialHistogram(histogram) => histogram.data_points.first(),
        other => panic!("{other:?}"),
    }
}

pub fn attributes(pairs: &[KeyValue]) -> BTreeMap<&str, String> {
    let text = |pair: &KeyValue| match pair.value.clone().unwrap().value.unwrap() {
        any_value::Value::StringValue(text) => text,
        other => format!("{other:?}"),
    };
    pairs.iter().map(|pair| (pair.key.as_str(), text(pair))).collect()
}

/// A certificate for 127.0.0.1, and a file that holds it.
pub fn certificate() -> (rcgen::CertifiedKey<rcgen::KeyPair>, tempfile::NamedTempFile) {
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, certified.cert.pem()).unwrap();
    (certified, file)
}
