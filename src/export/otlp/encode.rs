//! Encodes points as OTLP's messages, and splits them into requests that are small enough for a
//! collector.

use std::collections::BTreeMap;
use std::time::Duration;

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::metrics::v1::exponential_histogram_data_point::Buckets;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value as Number;
use opentelemetry_proto::tonic::metrics::v1::*;
use opentelemetry_proto::tonic::resource::v1::Resource;

use super::deltas::{PointToSend, PointValue, SeriesTotal};
use crate::export::catalogue::buckets::{Bound, cumulative_counts};
use crate::export::catalogue::{Attributes, ExportedMetric, exemplars};
use crate::snapshot::{BUCKETS_PER_OCTAVE, Distribution, OVERFLOW_LABEL};

/// A request is full once its points take this many bytes. Collectors take requests of up to 4 MiB
/// by default, and the difference leaves room for the resource and the rest of the message.
const MAX_POINT_BYTES: usize = 3 << 20;

fn key_value(key: &str, value: Any) -> KeyValue {
    KeyValue {
        key: key.to_owned(),
        value: Some(AnyValue { value: Some(value) }),
        ..KeyValue::default()
    }
}

fn key_values(attributes: &Attributes) -> Vec<KeyValue> {
    let any = |key: &str, text: &str| {
        if key == OVERFLOW_LABEL { Any::BoolValue(true) } else { Any::StringValue(text.to_owned()) }
    };
    attributes.iter().map(|(key, value)| key_value(key, any(key, value))).collect()
}

/// Makes the resource, whose attributes tell this process from every other. The attributes that the
/// user has `given` replace the default ones.
pub(super) fn resource(given: &BTreeMap<String, String>, rank: Option<u32>) -> Resource {
    let (host, pid) =
        (gethostname::gethostname().to_string_lossy().into_owned(), std::process::id());
    let program = std::env::current_exe()
        .ok()
        .and_then(|path| Some(format!(":{}", path.file_name()?.display())));
    let mut attributes: BTreeMap<&str, Any> = BTreeMap::from([
        (
            "service.name",
            Any::StringValue(format!("unknown_service{}", program.unwrap_or_default())),
        ),
        // The id has a random part, because containers can share a host name and a pid, and one
        // process can have two profilers.
        (
            "service.instance.id",
            Any::StringValue(format!("{host}-{pid}-{:08x}", fastrand::Rng::new().u32(..))),
        ),
        ("host.name", Any::StringValue(host)),
        ("process.pid", Any::IntValue(pid.into())),
    ]);
    attributes.extend(rank.map(|rank| ("process.rank", Any::IntValue(rank.into()))));
    attributes
        .extend(given.iter().map(|(key, value)| (key.as_str(), Any::StringValue(value.clone()))));
    let attributes = attributes.into_iter().map(|(key, value)| key_value(key, value)).collect();
    Resource { attributes, ..Resource::default() }
}

fn seconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e9
}

/// Lists the counts of an exponential histogram. A [`Distribution`] keeps only the buckets that it
/// has used, while OTLP needs a zero for each empty bucket between them.
fn exponential_buckets(distribution: &Distribution) -> Option<Buckets> {
    let (offset, _) = *distribution.buckets().first()?;
    let mut bucket_counts = Vec::new();
    for &(index, count) in distribution.buckets() {
        bucket_counts.resize((index - offset) as usize, 0);
        bucket_counts.push(count);
    }
    Some(Buckets { offset, bucket_counts })
}

/// Lists the counts of explicit buckets. They are not cumulative as Prometheus's are: each bucket
/// counts only the times that are above the previous bound.
fn explicit_counts(bounds: &[Bound], distribution: &Distribution) -> Vec<u64> {
    let mut counts = Vec::with_capacity(bounds.len() + 1);
    let mut below = 0;
    for up_to in cumulative_counts(bounds, distribution) {
        counts.push(up_to - below);
        below = up_to;
    }
    counts
}

fn to_exemplar(call: &exemplars::TracedCall) -> Exemplar {
    Exemplar {
        time_unix_nano: call.end_unix_ns,
        trace_id: call.trace_id.to_be_bytes().into(),
        value: Some(exemplar::Value::AsDouble(call.seconds())),
        ..Exemplar::default()
    }
}

pub(super) struct Encoder {
    pub(super) resource: Resource,
    pub(super) delta: bool,
    pub(super) explicit_buckets: bool,
}

/// One request, and the running totals of the points in it.
pub(super) struct Batch {
    pub(super) request: ExportMetricsServiceRequest,
    pub(super) totals: Vec<SeriesTotal>,
}

impl Encoder {
    fn temporality(&self) -> i32 {
        if self.delta {
            AggregationTemporality::Delta.into()
        } else {
            AggregationTemporality::Cumulative.into()
        }
    }

    /// Encodes one point, as the data of a metric that has only that point.
    fn data(&self, metric: &ExportedMetric, to_send: &PointToSend, time_unix_nano: u64) -> Data {
        let number = |value: Number| {
            vec![NumberDataPoint {
                attributes: key_values(&to_send.series.attributes),
                start_time_unix_nano: to_send.start_unix_ns,
                time_unix_nano,
                value: Some(value),
                ..Default::default()
            }]
        };
        let counter = |value: Number| {
            Data::Sum(Sum {
                data_points: number(value),
                aggregation_temporality: self.temporality(),
                is_monotonic: true,
            })
        };
        match &to_send.value {
            PointValue::Count(count) => {
                counter(Number::AsInt((*count).try_into().unwrap_or(i64::MAX)))
            }
            PointValue::Sum(sum) => counter(Number::AsDouble(*sum)),
            PointValue::Gauge(level) => {
                Data::Gauge(Gauge { data_points: number(Number::AsDouble(*level)) })
            }
            // The specification keeps an up-down counter cumulative, even when deltas are asked
            // for.
            PointValue::UpDownCounter(level) => Data::Sum(Sum {
                data_points: number(Number::AsDouble(*level)),
                aggregation_temporality: AggregationTemporality::Cumulative.into(),
                is_monotonic: false,
            }),
            PointValue::Histogram(values, calls) => {
                self.histogram(metric, to_send, values, calls, time_unix_nano)
            }
        }
    }

    /// Encodes one point of a histogram, with explicit or exponential buckets.
    fn histogram(
        &self,
        metric: &ExportedMetric,
        to_send: &PointToSend,
        values: &Distribution,
        calls: &[exemplars::TracedCall],
        time_unix_nano: u64,
    ) -> Data {
        let attributes = key_values(&to_send.series.attributes);
        let start_time_unix_nano = to_send.start_unix_ns;
        let aggregation_temporality = self.temporality();
        let (count, sum) = (values.count(), Some(seconds(values.sum())));
        let (min, max) = (values.min().map(seconds), values.max().map(seconds));
        let exemplars = calls.iter().map(to_exemplar).collect();
        if self.explicit_buckets {
            let bounds = metric.buckets.explicit();
            let point = HistogramDataPoint {
                attributes,
                start_time_unix_nano,
                time_unix_nano,
                count,
                sum,
                min,
                max,
                exemplars,
                bucket_counts: explicit_counts(&bounds, values),
                explicit_bounds: bounds.iter().map(|bound| bound.seconds).collect(),
                ..Default::default()
            };
            return Data::Histogram(Histogram {
                data_points: vec![point],
                aggregation_temporality,
            });
        }
        let point = ExponentialHistogramDataPoint {
            attributes,
            start_time_unix_nano,
            time_unix_nano,
            count,
            sum,
            min,
            max,
            scale: BUCKETS_PER_OCTAVE.ilog2() as i32,
            zero_count: values.zero_count(),
            positive: exponential_buckets(values),
            exemplars,
            ..Default::default()
        };
        Data::ExponentialHistogram(ExponentialHistogram {
            data_points: vec![point],
            aggregation_temporality,
        })
    }

    /// Takes as many points as fit in one request, and makes that request. It returns `None` if no
    /// points are left. The points of each metric must be next to each other.
    pub(super) fn batch(
        &self,
        metrics: &[ExportedMetric],
        points_to_send: &mut impl Iterator<Item = PointToSend>,
        time_unix_ns: u64,
    ) -> Option<Batch> {
        let mut encoded: Vec<Metric> = Vec::new();
        let mut totals = Vec::new();
        let mut bytes = 0;
        while bytes < MAX_POINT_BYTES
            && let Some(to_send) = points_to_send.next()
        {
            let metric = &metrics[to_send.series.metric_index];
            let data = self.data(metric, &to_send, time_unix_ns);
            bytes += data.encoded_len();
            totals.push(to_send.series);
            // If the previous point was of the same metric, this one joins its list.
            let same = encoded.last_mut().filter(|last| last.name == metric.name);
            match (same.and_then(|last| last.data.as_mut()), data) {
                (Some(Data::Sum(all)), Data::Sum(one)) => all.data_points.extend(one.data_points),
                (Some(Data::Gauge(all)), Data::Gauge(one)) => {
                    all.data_points.extend(one.data_points)
                }
                (Some(Data::Histogram(all)), Data::Histogram(one)) => {
                    all.data_points.extend(one.data_points)
                }
                (Some(Data::ExponentialHistogram(all)), Data::ExponentialHistogram(one)) => {
                    all.data_points.extend(one.data_points)
                }
                (_, data) => encoded.push(Metric {
                    name: metric.name.clone(),
                    description: metric.description.clone(),
                    unit: metric.unit.to_owned(),
                    data: Some(data),
                    ..Metric::default()
                }),
            }
        }
        if totals.is_empty() {
            return None;
        }
        let scope = InstrumentationScope {
            name: "tracing-gpu".to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            ..Default::default()
        };
        let scope_metrics =
            vec![ScopeMetrics { scope: Some(scope), metrics: encoded, ..Default::default() }];
        let resource_metrics = vec![ResourceMetrics {
            resource: Some(self.resource.clone()),
            scope_metrics,
            ..Default::default()
        }];
        Some(Batch { request: ExportMetricsServiceRequest { resource_metrics }, totals })
    }
}
