//! A snapshot in the two formats that Prometheus scrapes.
//!
//! The names are those that Prometheus gives to what our OTLP exporters send, so that one query
//! serves a fleet that is scraped and one that pushes.

mod labels;
mod protobuf;
mod text;

use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;

use super::catalogue::buckets::Bound;
use super::catalogue::exemplars::Exemplar;
use super::catalogue::prometheus::{label_name, metric_name};
use super::catalogue::{self, Attributes, Instrument, Kind, Point};
use crate::base::sync::lock;
use crate::snapshot::Snapshot;

/// The series that share a metric's name.
struct Family<'a> {
    name: String,
    help: String,
    kind: Kind,
    /// The bounds of a histogram's classic buckets.
    bounds: Vec<Bound>,
    series: Vec<(Attributes, Point<'a>, Vec<Exemplar>)>,
}

/// What else is in the answer that a scraper gets.
#[derive(Clone, Copy)]
pub(crate) enum Company {
    /// Nothing, as with the listener. The rank is in `target_info`, where Prometheus also puts the
    /// attributes of an OTLP resource.
    Alone,
    /// Perhaps the application's own metrics. A second `target_info` would not parse, and would break
    /// each join with the first, so ours has another name.
    Shared,
}

impl Snapshot {
    /// The totals in Prometheus's text format, for a `/metrics` route of your own. Serve it as
    /// `text/plain; version=0.0.4`, alone or after your own metrics. Histograms are classic ones, with
    /// [fixed buckets](crate::Builder::buckets). The rank is a label of `tracing_gpu_target_info`.
    ///
    /// ```
    /// let profiler = tracing_gpu::builder().init()?;
    /// tracing::info_span!(target: "app", "step").in_scope(|| {});
    /// let line = r#"tracing_gpu_span_entries_total{span_name="step",span_target="app"} 1"#;
    /// assert!(profiler.snapshot().to_prometheus().contains(line));
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub fn to_prometheus(&self) -> String {
        as_text(self, Company::Shared)
    }

    /// The same in Prometheus's protobuf format, where each histogram is both native and classic,
    /// and a scraper keeps the kind that it prefers. Slow calls that have a `trace_id` are its exemplars.
    /// Serve it to a scraper whose `Accept` header asks for it, as
    /// `application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited`.
    pub fn to_prometheus_protobuf(&self) -> Vec<u8> {
        as_protobuf(self, Company::Shared)
    }
}

pub(crate) fn as_text(snapshot: &Snapshot, company: Company) -> String {
    let mut out = String::new();
    // Writing to a `String` cannot fail.
    for_each_family(snapshot, company, |family| _ = text::write(&mut out, &family));
    out
}

pub(crate) fn as_protobuf(snapshot: &Snapshot, company: Company) -> Vec<u8> {
    let mut out = Vec::new();
    for_each_family(snapshot, company, |family| {
        protobuf::write(&mut out, family, snapshot.start_unix_ns);
    });
    out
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
fn for_each_family<'a>(
    snapshot: &'a Snapshot,
    company: Company,
    mut write: impl FnMut(Family<'a>),
) {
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
            labels::spell_out(value);
        }
        if !series.is_empty() {
            let Instrument { name, kind, unit, description: mut help, buckets, .. } = instrument;
            // A stored snapshot can have any text as the name of a quantity.
            labels::spell_out(&mut help);
            let bounds = if kind == Kind::Histogram { buckets.classic() } else { Vec::new() };
            write(Family { name: metric_name(&name, kind, unit), help, kind, bounds, series });
        }
    }
    if let Some(rank) = snapshot.rank() {
        let name = match company {
            Company::Alone => "target_info",
            Company::Shared => "tracing_gpu_target_info",
        };
        let attributes = vec![("process_rank".to_owned(), rank.to_string())];
        write(Family {
            name: name.to_owned(),
            help: "The rank of the process".to_owned(),
            kind: Kind::Level,
            bounds: Vec::new(),
            series: vec![(attributes, Point::Level(1.0), Vec::new())],
        });
    }
}
