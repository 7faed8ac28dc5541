//! Points as OTLP's messages, in requests that a collector will take.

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

use super::history::{Change, Reading, Value};
use crate::export::catalogue::buckets::{Bound, cumulative_counts};
use crate::export::catalogue::{Attributes, Instrument, exemplars};
use crate::snapshot::{BUCKETS_PER_OCTAVE, Distribution, OVERFLOW_LABEL};

/// Collectors take 4 MiB by default. The rest is room for the resource and the envelope.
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

/// What tells this process from every other. The `given` attributes replace ours.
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
        // Containers can share a host name and a pid, and a process can have two profilers.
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

fn dense(distribution: &Distribution) -> Option<Buckets> {
    let (offset, _) = *distribution.buckets().first()?;
    let mut bucket_counts = Vec::new();
    for &(index, count) in distribution.buckets() {
        bucket_counts.resize((index - offset) as usize, 0);
        bucket_counts.push(count);
    }
    Some(Buckets { offset, bucket_counts })
}

/// OTLP gives each bucket only the times that are above the bound before it.
fn explicit_counts(bounds: &[Bound], distribution: &Distribution) -> Vec<u64> {
    let mut below = 0;
    let own = |up_to| up_to - std::mem::replace(&mut below, up_to);
    cumulative_counts(bounds, distribution).map(own).collect()
}

fn to_exemplar(call: &exemplars::Exemplar) -> Exemplar {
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

/// One request, and the readings that it carries.
pub(super) struct Batch {
    pub(super) request: ExportMetricsServiceRequest,
    pub(super) readings: Vec<Reading>,
}

impl Encoder {
    /// A list of one point.
    fn data(&self, instrument: &Instrument, change: &Change, time_unix_nano: u64) -> Data {
        let temporality = if self.delta {
            AggregationTemporality::Delta
        } else {
            AggregationTemporality::Cumulative
        };
        let (aggregation_temporality, start_time_unix_nano) =
            (temporality.into(), change.start_unix_ns);
        let attributes = key_values(&change.reading.attributes);
        let number = |attributes: Vec<KeyValue>, value: Number| {
            vec![NumberDataPoint {
                attributes,
                start_time_unix_nano,
                time_unix_nano,
                value: Some(value),
                ..Default::default()
            }]
        };
        let counter = |data_points| {
            Data::Sum(Sum { data_points, aggregation_temporality, is_monotonic: true })
        };
        let (values, calls) = match &change.value {
            Value::Count(count) => {
                return counter(number(
                    attributes,
                    Number::AsInt((*count).try_into().unwrap_or(i64::MAX)),
                ));
            }
            Value::Sum(sum) => return counter(number(attributes, Number::AsDouble(*sum))),
            Value::Level(level) => {
                return Data::Gauge(Gauge {
                    data_points: number(attributes, Number::AsDouble(*level)),
                });
            }
            // The specification keeps an up-down counter cumulative under every preference.
            Value::Holding(level) => {
                return Data::Sum(Sum {
                    data_points: number(attributes, Number::AsDouble(*level)),
                    aggregation_temporality: AggregationTemporality::Cumulative.into(),
                    is_monotonic: false,
                });
            }
            Value::Histogram(values, calls) => (values, calls),
        };
        let (count, sum) = (values.count(), Some(seconds(values.sum())));
        let (min, max) = (values.min().map(seconds), values.max().map(seconds));
        let exemplars = calls.iter().map(to_exemplar).collect();
        if self.explicit_buckets {
            let bounds = instrument.buckets.explicit();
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
            positive: dense(values),
            exemplars,
            ..Default::default()
        };
        Data::ExponentialHistogram(ExponentialHistogram {
            data_points: vec![point],
            aggregation_temporality,
        })
    }

    /// The next request's worth of `changes`, which are in order of instrument.
    pub(super) fn batch(
        &self,
        instruments: &[Instrument],
        changes: &mut impl Iterator<Item = Change>,
        time_unix_ns: u64,
    ) -> Option<Batch> {
        let (mut metrics, mut readings, mut bytes): (Vec<Metric>, Vec<Reading>, usize) =
            Default::default();
        while bytes < MAX_POINT_BYTES
            && let Some(change) = changes.next()
        {
            let instrument = &instruments[change.reading.instrument];
            let data = self.data(instrument, &change, time_unix_ns);
            bytes += data.encoded_len();
            readings.push(change.reading);
            let same = metrics.last_mut().filter(|metric| metric.name == instrument.name);
            match (same.and_then(|metric| metric.data.as_mut()), data) {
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
                (_, data) => metrics.push(Metric {
                    name: instrument.name.clone(),
                    description: instrument.description.clone(),
                    unit: instrument.unit.to_owned(),
                    data: Some(data),
                    ..Metric::default()
                }),
            }
        }
        let scope = InstrumentationScope {
            name: "tracing-gpu".to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            ..Default::default()
        };
        let scope_metrics =
            vec![ScopeMetrics { scope: Some(scope), metrics, ..Default::default() }];
        let resource_metrics = vec![ResourceMetrics {
            resource: Some(self.resource.clone()),
            scope_metrics,
            ..Default::default()
        }];
        (!readings.is_empty()).then_some(Batch {
            request: ExportMetricsServiceRequest { resource_metrics },
            readings,
        })
    }
}
