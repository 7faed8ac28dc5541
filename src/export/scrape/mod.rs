//! Writes a snapshot in the two formats that Prometheus scrapes: text and protobuf.
//!
//! The metrics have the names that Prometheus would give them if it received them over OTLP. So the
//! same query works whether a fleet is scraped or pushes its metrics.

mod family;
mod labels;
mod protobuf;
mod text;

use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;

use self::family::Family;
use super::catalogue::exemplars::TracedCall;
use super::catalogue::prometheus::{label_name, metric_name};
use super::catalogue::{self, ExportedMetric, MetricKind, Point};
use crate::base::sync::lock;
use crate::snapshot::Snapshot;

/// Whether the answer that a scraper gets has other metrics too. That decides the name of the
/// metric that carries the process's rank.
#[derive(Clone, Copy)]
pub(crate) enum Served {
    /// The answer has only the profiler's metrics, as on the listener. The rank is in
    /// `target_info`, where Prometheus also puts the attributes of an OTLP resource.
    Alone,
    /// The answer may also have the application's own metrics, with their own `target_info`. A
    /// second one would not parse, and would break every query that joins with the first. So the
    /// rank is in `tracing_gpu_target_info`.
    WithOthers,
}

impl Snapshot {
    /// Returns the totals in Prometheus's text format, for a `/metrics` route of your own. Serve
    /// the text as `text/plain; version=0.0.4`, alone or after your own metrics.
    ///
    /// Histograms are classic ones, with [fixed buckets](crate::Builder::buckets). The process's
    /// rank is a label of the metric `tracing_gpu_target_info`.
    ///
    /// A snapshot that was read from a file has the default histograms and bounds.
    ///
    /// ```
    /// let profiler = tracing_gpu::builder().init()?;
    /// tracing::info_span!(target: "app", "step").in_scope(|| {});
    /// let line = r#"tracing_gpu_span_entries_total{span_name="step",span_target="app"} 1"#;
    /// assert!(profiler.snapshot().to_prometheus().contains(line));
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub fn to_prometheus(&self) -> String {
        as_text(self, Served::WithOthers)
    }

    /// As [`to_prometheus`](Self::to_prometheus), in Prometheus's protobuf format. Each histogram
    /// is both native and classic there, and a scraper keeps the kind that it prefers. Slow calls
    /// that have a `trace_id` detail are the histograms' exemplars.
    ///
    /// Serve the bytes to a scraper whose `Accept` header asks for protobuf, as
    /// `application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily;
    /// encoding=delimited`.
    ///
    /// This format also has the time at which each series was created. A series has up to 10
    /// exemplars, and its classic buckets carry only the latest.
    pub fn to_prometheus_protobuf(&self) -> Vec<u8> {
        as_protobuf(self, Served::WithOthers)
    }
}

pub(crate) fn as_text(snapshot: &Snapshot, served: Served) -> String {
    let mut out = String::new();
    // Writing to a `String` cannot fail.
    for_each_family(snapshot, served, |family| _ = text::write(&mut out, &family));
    out
}

pub(crate) fn as_protobuf(snapshot: &Snapshot, served: Served) -> Vec<u8> {
    let mut out = Vec::new();
    for_each_family(snapshot, served, |family| {
        protobuf::write(&mut out, family, snapshot.start_unix_ns);
    });
    out
}

/// Whether an earlier scrape of this series had a later exemplar than any of these. That happens
/// when the latest slow call is dropped to make room for others.
///
/// Prometheus already has the older exemplars by then, and would log a warning about them at each
/// scrape. This also remembers the latest exemplar, for the next scrape.
fn has_sent_a_later_exemplar(
    snapshot: &Snapshot,
    series: impl Hash,
    exemplars: &[TracedCall],
) -> bool {
    let Some((latest, sent)) = exemplars.last().zip(snapshot.exported.latest_exemplars.as_ref())
    else {
        return false;
    };
    let mut sent = lock(sent);
    let sent_ns =
        sent.entry(foldhash::quality::FixedState::default().hash_one(series)).or_default();
    *sent_ns = latest.end_unix_ns.max(*sent_ns);
    latest.end_unix_ns < *sent_ns
}

/// Gives `write` one family at a time, so that a large scrape needs little memory besides its
/// output.
fn for_each_family<'a>(snapshot: &'a Snapshot, served: Served, mut write: impl FnMut(Family<'a>)) {
    // Prometheus's name for each attribute's key, so that each is worked out only once.
    let mut label_names: HashMap<String, String> = HashMap::default();
    for metric in catalogue::metrics_of(snapshot) {
        let (mut series, mut candidates) = (Vec::new(), metric.exemplars(snapshot));
        for (attributes, point) in (metric.points)(snapshot) {
            let mut exemplars = match point {
                Point::Histogram(times) => candidates.take(&attributes, times),
                _ => Vec::new(),
            };
            if has_sent_a_later_exemplar(snapshot, (&metric.name, &attributes), &exemplars) {
                exemplars.clear();
            }
            series.push((attributes, point, exemplars));
        }
        for (key, value) in series.iter_mut().flat_map(|(attributes, ..)| attributes) {
            match label_names.get(key) {
                Some(name) => key.clone_from(name),
                None => *key = label_names.entry(key.clone()).or_insert(label_name(key)).clone(),
            }
            labels::escape(value);
        }
        if !series.is_empty() {
            let ExportedMetric { name, kind, unit, description: mut help, buckets, .. } = metric;
            // The help of a quantity has the quantity's name, which can be any text in a stored
            // snapshot.
            labels::escape(&mut help);
            let bounds = if kind == MetricKind::Histogram { buckets.classic() } else { Vec::new() };
            write(Family { name: metric_name(&name, kind, unit), help, kind, bounds, series });
        }
    }
    if let Some(rank) = snapshot.rank() {
        let name = match served {
            Served::Alone => "target_info",
            Served::WithOthers => "tracing_gpu_target_info",
        };
        let attributes = vec![("process_rank".to_owned(), rank.to_string())];
        write(Family {
            name: name.to_owned(),
            help: "The rank of the process".to_owned(),
            kind: MetricKind::Gauge,
            bounds: Vec::new(),
            series: vec![(attributes, Point::Level(1.0), Vec::new())],
        });
    }
}
