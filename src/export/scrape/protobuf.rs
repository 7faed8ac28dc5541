//! Prometheus's protobuf format. The messages are the parts of its `metrics.proto` that we use.

use std::time::Duration;

use prost::Message;

use super::Family;
use crate::export::catalogue::exemplars::{self, TRACE_ID};
use crate::export::catalogue::{Attributes, Kind, Point};
use crate::snapshot::{BUCKETS_PER_OCTAVE, Distribution};

#[derive(Message)]
struct MetricFamily {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    help: String,
    /// It is 0 for a counter, 1 for a gauge and 4 for a histogram.
    #[prost(int32, required, tag = "3")]
    kind: i32,
    #[prost(message, repeated, tag = "4")]
    metrics: Vec<Metric>,
}

#[derive(Message)]
struct Metric {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, optional, tag = "2")]
    gauge: Option<Number>,
    #[prost(message, optional, tag = "3")]
    counter: Option<Number>,
    #[prost(message, optional, tag = "7")]
    histogram: Option<Histogram>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct Number {
    #[prost(double, required, tag = "1")]
    value: f64,
}

#[derive(Message)]
struct Histogram {
    #[prost(uint64, required, tag = "1")]
    count: u64,
    #[prost(double, required, tag = "2")]
    sum: f64,
    #[prost(message, optional, tag = "3")]
    classic_bucket: Option<Bucket>,
    #[prost(sint32, required, tag = "5")]
    schema: i32,
    #[prost(double, required, tag = "6")]
    zero_threshold: f64,
    #[prost(uint64, required, tag = "7")]
    zero_count: u64,
    #[prost(message, repeated, tag = "12")]
    runs: Vec<Run>,
    /// Each bucket's count, less that of the bucket before it.
    #[prost(sint64, repeated, packed = "false", tag = "13")]
    deltas: Vec<i64>,
    #[prost(message, repeated, tag = "16")]
    exemplars: Vec<Exemplar>,
}

#[derive(Message)]
struct Bucket {
    #[prost(uint64, required, tag = "1")]
    count: u64,
    #[prost(double, required, tag = "2")]
    upper_edge: f64,
    #[prost(message, required, tag = "3")]
    exemplar: Exemplar,
}

#[derive(Message)]
struct Exemplar {
    #[prost(message, required, tag = "1")]
    label: Label,
    #[prost(double, required, tag = "2")]
    value: f64,
    #[prost(message, required, tag = "3")]
    time: Timestamp,
}

#[derive(Message)]
struct Timestamp {
    #[prost(int64, required, tag = "1")]
    seconds: i64,
    #[prost(int32, required, tag = "2")]
    nanos: i32,
}

/// Buckets in a row. Prometheus calls this a span.
#[derive(Message)]
struct Run {
    /// How many buckets lie between the run before and this one. The first run gives its index.
    #[prost(sint32, required, tag = "1")]
    gap: i32,
    #[prost(uint32, required, tag = "2")]
    length: u32,
}

pub(super) fn write(out: &mut Vec<u8>, Family { name, help, kind, series }: Family<'_>) {
    let kind = match kind {
        Kind::Count | Kind::Sum => 0,
        Kind::Level | Kind::Holding => 1,
        Kind::Histogram => 4,
    };
    let metrics = series.into_iter().map(metric).collect();
    // A `Vec` always has room.
    let _ = MetricFamily { name, help, kind, metrics }.encode_length_delimited(out);
}

fn metric((attributes, point, calls): (Attributes, Point<'_>, Vec<exemplars::Exemplar>)) -> Metric {
    let labels = attributes.into_iter().map(|(name, value)| Label { name, value }).collect();
    let mut metric = Metric { labels, ..Metric::default() };
    match point {
        Point::Count(count) => metric.counter = Some(Number { value: count as f64 }),
        Point::Sum(value) => metric.counter = Some(Number { value }),
        Point::Level(value) => metric.gauge = Some(Number { value }),
        Point::Histogram(times) => metric.histogram = Some(histogram(times, &calls)),
    }
    metric
}

fn exemplar(call: &exemplars::Exemplar) -> Exemplar {
    let end = Duration::from_nanos(call.end_unix_ns);
    Exemplar {
        label: Label { name: TRACE_ID.to_owned(), value: format!("{:032x}", call.trace_id) },
        value: call.seconds(),
        time: Timestamp { seconds: end.as_secs() as i64, nanos: end.subsec_nanos() as i32 },
    }
}

fn histogram(times: &Distribution, calls: &[exemplars::Exemplar]) -> Histogram {
    let (mut runs, mut deltas): (Vec<Run>, Vec<i64>) = Default::default();
    let (mut end, mut before) = (0, 0);
    for &(index, count) in times.buckets() {
        // Prometheus numbers a bucket by its upper edge, and OTLP, which we follow, by its lower.
        let index = index + 1;
        match runs.last_mut() {
            Some(run) if index == end => run.length += 1,
            _ => runs.push(Run { gap: index - end, length: 1 }),
        }
        deltas.push(count.wrapping_sub(before) as i64);
        (end, before) = (index + 1, count);
    }
    // Older releases of Prometheus look for a native histogram's exemplar only in its classic buckets,
    // and take one in a scrape. So the latest goes there too, in a bucket that holds everything.
    let classic_bucket = calls.last().map(|latest| Bucket {
        count: times.count(),
        upper_edge: f64::INFINITY,
        exemplar: exemplar(latest),
    });
    Histogram {
        classic_bucket,
        exemplars: calls.iter().map(exemplar).collect(),
        count: times.count(),
        sum: times.sum_ns as f64 / 1e9,
        schema: BUCKETS_PER_OCTAVE.ilog2() as i32,
        zero_threshold: 0.0,
        zero_count: times.zero_count(),
        runs,
        deltas,
    }
}
