//! A snapshot in the two formats that Prometheus scrapes.
//!
//! The names are those that Prometheus gives to what our OTLP exporters send, so that one query
//! serves a fleet that is scraped and one that pushes.

mod protobuf;
mod text;

use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;

use super::catalogue::exemplars::Exemplar;
use super::catalogue::prometheus::{label_name, metric_name};
use super::catalogue::{self, Attributes, Kind, Point};
use crate::base::sync::lock;
use crate::snapshot::Snapshot;

/// The series that share a metric's name.
struct Family<'a> {
    name: String,
    help: String,
    kind: Kind,
    series: Vec<(Attributes, Point<'a>, Vec<Exemplar>)>,
}

impl Snapshot {
    /// The totals in Prometheus's text format, for a `/metrics` route of your own. Serve it as
    /// `text/plain; version=0.0.4`. Histograms are classic ones, with coarse buckets.
    ///
    /// ```
    /// let profiler = tracing_gpu::builder().init()?;
    /// tracing::info_span!(target: "app", "step").in_scope(|| {});
    /// let line = r#"tracing_gpu_span_entries_total{span_name="step",span_target="app"} 1"#;
    /// assert!(profiler.snapshot().to_prometheus().contains(line));
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub fn to_prometheus(&self) -> String {
        let mut out = String::new();
        // Writing to a `String` cannot fail.
        for_each_family(self, |family| _ = text::write(&mut out, &family));
        out
    }

    /// The same in Prometheus's protobuf format, where each histogram is one exact, native series.
    /// Slow calls that have a `trace_id` are its exemplars.
    /// Serve it to a scraper whose `Accept` header asks for it, as
    /// `application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited`.
    pub fn to_prometheus_protobuf(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for_each_family(self, |family| protobuf::write(&mut out, family));
        out
    }
}

/// Whether an earlier scrape had a later exemplar of this series, whose call has since made way.
/// Prometheus has all the older ones by then, and would log a warning about them at each scrape.
fn has_gone_back(snapshot: &Snapshot, series: impl Hash, exemplars: &[Exemplar]) -> bool {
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

/// Makes one family at a time, so that a large scrape holds little but its output.
fn for_each_family<'a>(snapshot: &'a Snapshot, mut write: impl FnMut(Family<'a>)) {
    let mut label_names: HashMap<String, String> = HashMap::default();
    for instrument in catalogue::instruments_of(snapshot) {
        let (mut series, mut candidates) = (Vec::new(), instrument.exemplars(snapshot));
        for (attributes, point) in (instrument.points)(snapshot) {
            let mut exemplars = match point {
                Point::Histogram(times) => candidates.take(&attributes, times),
                _ => Vec::new(),
            };
            if has_gone_back(snapshot, (&instrument.name, &attributes), &exemplars) {
                exemplars.clear();
            }
            series.push((attributes, point, exemplars));
        }
        for (key, value) in series.iter_mut().flat_map(|(attributes, ..)| attributes) {
            match label_names.get(key) {
                Some(name) => key.clone_from(name),
                None => *key = label_names.entry(key.clone()).or_insert(label_name(key)).clone(),
            }
            // Prometheus drops a label that is empty, which would make two of our rows one series.
            if value.is_empty() {
                *value = "(empty)".to_owned();
            }
        }
        if !series.is_empty() {
            let name = metric_name(&instrument.name, instrument.kind, instrument.unit);
            write(Family { name, help: instrument.description, kind: instrument.kind, series });
        }
    }
    // This is where Prometheus puts the attributes of an OTLP resource.
    if let Some(rank) = snapshot.rank() {
        let attributes = vec![("process_rank".to_owned(), rank.to_string())];
        write(Family {
            name: "target_info".to_owned(),
            help: "The rank of the process".to_owned(),
            kind: Kind::Level,
            series: vec![(attributes, Point::Level(1.0), Vec::new())],
        });
    }
}
