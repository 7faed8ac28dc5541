//! Writes Prometheus's protobuf format. The messages here are the parts of its `metrics.proto` that
//! the profiler needs.

use std::time::Duration;

use prost::Message;

use super::family::Family;
use crate::export::catalogue::buckets::{Bound, cumulative_counts};
use crate::export::catalogue::exemplars::{self, TRACE_ID};
use crate::export::catalogue::{Attributes, MetricKind, Point};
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
    /// Each item is an encoded [`Metric`]. Bytes and a nested message are the same on the wire, and
    /// the bytes take far less memory.
    #[prost(bytes = "vec", repeated, tag = "4")]
    metrics: Vec<Vec<u8>>,
}

#[derive(Message)]
struct Metric {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, optional, tag = "2")]
    gauge: Option<Gauge>,
    #[prost(message, optional, tag = "3")]
    counter: Option<Counter>,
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
struct Gauge {
    #[prost(double, required, tag = "1")]
    value: f64,
}

#[derive(Message)]
struct Counter {
    #[prost(double, required, tag = "1")]
    value: f64,
    #[prost(message, optional, tag = "3")]
    created: Option<Timestamp>,
}

#[derive(Message)]
struct Histogram {
    #[prost(uint64, required, tag = "1")]
    count: u64,
    #[prost(double, required, tag = "2")]
    sum: f64,
    #[prost(message, repeated, tag = "3")]
    classic_buckets: Vec<Bucket>,
    #[prost(sint32, required, tag = "5")]
    schema: i32,
    #[prost(double, required, tag = "6")]
    zero_threshold: f64,
    #[prost(uint64, required, tag = "7")]
    zero_count: u64,
    #[prost(message, repeated, tag = "12")]
    runs: Vec<BucketRun>,
    /// Each bucket's count, minus the count of the bucket before it.
    #[prost(sint64, repeated, packed = "false", tag = "13")]
    deltas: Vec<i64>,
    #[prost(message, optional, tag = "15")]
    created: Option<Timestamp>,
    #[prost(message, repeated, tag = "16")]
    exemplars: Vec<Exemplar>,
}

#[derive(Message)]
struct Bucket {
    /// The count is cumulative: it includes the buckets before this one.
    #[prost(uint64, required, tag = "1")]
    count: u64,
    #[prost(double, required, tag = "2")]
    upper_edge: f64,
    #[prost(message, optional, tag = "3")]
    exemplar: Option<Box<Exemplar>>,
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

#[derive(Clone, Copy, Message)]
struct Timestamp {
    #[prost(int64, required, tag = "1")]
    seconds: i64,
    #[prost(int32, required, tag = "2")]
    nanos: i32,
}

/// Consecutive buckets of a native histogram. Prometheus calls this a `BucketSpan`.
#[derive(Message)]
struct BucketRun {
    /// How many buckets lie between the previous run and this one. For the first run, it is the
    /// index of the run's first bucket.
    #[prost(sint32, required, tag = "1")]
    gap: i32,
    #[prost(uint32, required, tag = "2")]
    length: u32,
}

/// Appends one family to `out`. `start_unix_ns` is when the totals were last zero, or 0 for a
/// stored snapshot that does not record that.
pub(super) fn write(out: &mut Vec<u8>, family: Family<'_>, start_unix_ns: u64) {
    let Family { name, help, kind, bounds, series } = family;
    let kind = match kind {
        MetricKind::Count | MetricKind::Sum => 0,
        MetricKind::Gauge | MetricKind::UpDownCounter => 1,
        MetricKind::Histogram => 4,
    };
    let created = (start_unix_ns > 0).then(|| timestamp(start_unix_ns));
    let metrics = series.into_iter().map(|one| metric(one, &bounds, created).encode_to_vec());
    // Encoding fails only if the buffer is full, which a `Vec` never is.
    let _ =
        MetricFamily { name, help, kind, metrics: metrics.collect() }.encode_length_delimited(out);
}

fn metric(
    (attributes, point, calls): (Attributes, Point<'_>, Vec<exemplars::TracedCall>),
    bounds: &[Bound],
    created: Option<Timestamp>,
) -> Metric {
    let labels = attributes.into_iter().map(|(name, value)| Label { name, value }).collect();
    let mut metric = Metric { labels, ..Metric::default() };
    match point {
        Point::Count(count) => metric.counter = Some(Counter { value: count as f64, created }),
        Point::Sum(value) => metric.counter = Some(Counter { value, created }),
        Point::Level(value) => metric.gauge = Some(Gauge { value }),
        Point::Histogram(times) => {
            metric.histogram = Some(Histogram { created, ..histogram(times, bounds, &calls) });
        }
    }
    metric
}

fn timestamp(unix_ns: u64) -> Timestamp {
    let time = Duration::from_nanos(unix_ns);
    Timestamp { seconds: time.as_secs() as i64, nanos: time.subsec_nanos() as i32 }
}

fn exemplar(call: &exemplars::TracedCall) -> Exemplar {
    Exemplar {
        label: Label { name: TRACE_ID.to_owned(), value: format!("{:032x}", call.trace_id) },
        value: call.seconds(),
        time: timestamp(call.end_unix_ns),
    }
}

/// Makes the classic buckets, with the `latest` slow call as the exemplar of its bucket.
///
/// Older releases of Prometheus look for a native histogram's exemplar only in the classic buckets,
/// and take the first that they find. That is why no other call is put there.
fn classic_buckets(
    times: &Distribution,
    bounds: &[Bound],
    mut latest: Option<&exemplars::TracedCall>,
) -> Vec<Bucket> {
    let upper_edges = bounds.iter().map(|bound| bound.seconds).chain([f64::INFINITY]);
    let mut buckets = Vec::with_capacity(bounds.len() + 1);
    for (upper_edge, count) in upper_edges.zip(cumulative_counts(bounds, times)) {
        let call = latest.take_if(|call| call.seconds() <= upper_edge);
        buckets.push(Bucket { count, upper_edge, exemplar: call.map(exemplar).map(Box::new) });
    }
    buckets
}

fn histogram(times: &Distribution, bounds: &[Bound], calls: &[exemplars::TracedCall]) -> Histogram {
    let (mut runs, mut deltas): (Vec<BucketRun>, Vec<i64>) = Default::default();
    let (mut run_end, mut previous_count) = (0, 0);
    for &(index, count) in times.buckets() {
        // A `Distribution` numbers a bucket by its lower edge, as OTLP does. Prometheus numbers it
        // by its upper edge.
        let index = index + 1;
        match runs.last_mut() {
            Some(run) if index == run_end => run.length += 1,
            _ => runs.push(BucketRun { gap: index - run_end, length: 1 }),
        }
        deltas.push(count.wrapping_sub(previous_count) as i64);
        (run_end, previous_count) = (index + 1, count);
    }
    Histogram {
        classic_buckets: classic_buckets(times, bounds, calls.last()),
        created: None,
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
