//! The settings and the state that the exporters of metrics need. An exporter is given nothing but
//! a snapshot, so each snapshot carries them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::base::text::excerpt;

/// Each kind of histogram: the name by which a user chooses it, and the name of its metric.
const HISTOGRAMS: [(&str, &str); 5] = [
    ("host", "tracing_gpu.span.host.duration"),
    ("lifetime", "tracing_gpu.span.lifetime.duration"),
    ("gpu", "tracing_gpu.span.gpu.duration"),
    ("queue", "tracing_gpu.span.gpu.queue_delay"),
    ("timer", "tracing_gpu.timer.duration"),
];

/// The most bucket bounds that a user may choose. Each bound adds a time series to every exported
/// histogram.
const MAX_BOUNDS: usize = 200;

/// The highest value that has been exported of each counter whose total can be revised downwards,
/// such as an estimate. The key is the number of clears, and a hash of the counter's name and
/// labels.
type HighestTotals = BTreeMap<(u64, u64), u64>;

/// The settings that decide which metrics are exported, and a record of what earlier exports have
/// sent.
///
/// This is no part of a snapshot's value: it is not stored, and two snapshots that differ only here
/// are equal. The three maps are shared by all the snapshots and exporters of one profiler, and are
/// `None` only in [`ExportState::NOTHING`].
#[derive(Clone, Debug)]
#[cfg_attr(not(any(feature = "otel", feature = "otlp", feature = "live")), allow(dead_code))]
pub(crate) struct ExportState {
    /// The names of the fields that were chosen as labels.
    pub(crate) labels: Vec<String>,
    /// The names of the histograms that the user chose not to export.
    pub(crate) left_out: Vec<&'static str>,
    /// The bounds of fixed buckets, in seconds, if the user chose them.
    pub(crate) buckets: Option<Arc<[f64]>>,
    /// The kernels that are exported under a name of their own, as a map from the kernel's full
    /// name to that name. A kernel is never removed.
    pub(crate) kernels: Option<Arc<Mutex<BTreeMap<String, String>>>>,
    /// For each histogram, the Unix time of the latest exemplar that a scrape has been given. The
    /// key is a hash of the histogram's name and labels. There are at most two keys for each
    /// series.
    #[cfg_attr(not(feature = "live"), allow(dead_code))]
    pub(crate) latest_exemplars: Option<Arc<Mutex<BTreeMap<u64, u64>>>>,
    /// These values keep an exported counter from falling. There are at most six for each series or
    /// device.
    pub(crate) highest_totals: Option<Arc<Mutex<HighestTotals>>>,
}

impl ExportState {
    /// The value for an empty snapshot. It has no maps, because a disabled profiler must be able to
    /// return a snapshot without allocating.
    pub(super) const NOTHING: Self = Self {
        labels: Vec::new(),
        left_out: Vec::new(),
        buckets: None,
        kernels: None,
        latest_exemplars: None,
        highest_totals: None,
    };
}

impl Default for ExportState {
    fn default() -> Self {
        Self {
            kernels: Some(Arc::default()),
            latest_exemplars: Some(Arc::default()),
            highest_totals: Some(Arc::default()),
            ..Self::NOTHING
        }
    }
}

impl PartialEq for ExportState {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Parses a choice of histograms, such as `host,lifetime`, and returns the metric names of the
/// histograms that were not chosen.
pub(crate) fn histograms_left_out(choice: &str) -> Result<Vec<&'static str>, String> {
    let kinds = HISTOGRAMS.map(|(kind, _)| kind);
    let chosen: Vec<&str> = match choice.trim() {
        "all" => kinds.into(),
        "none" => Vec::new(),
        list => list.split(',').map(str::trim).collect(),
    };
    if let Some(unknown) = chosen.iter().find(|kind| !kinds.contains(kind)) {
        let kinds = kinds.join(",");
        return Err(format!("expected `all`, `none`, or some of `{kinds}`, not {unknown:?}"));
    }
    Ok(HISTOGRAMS
        .iter()
        .filter(|(kind, _)| !chosen.contains(kind))
        .map(|&(_, name)| name)
        .collect())
}

/// Parses a list of bucket bounds in seconds, such as `0.1,0.5,2`.
pub(crate) fn parse_buckets(list: &str) -> Result<Arc<[f64]>, String> {
    let mut bounds: Vec<f64> = Vec::new();
    for text in list.split(',').map(str::trim) {
        let Some(seconds) = text.parse().ok().filter(|seconds| (1e-9..=1e9).contains(seconds))
        else {
            return Err(format!(
                "expected seconds from 1e-9 to 1e9 with commas between, such as `0.1,0.5,2`, not {}",
                excerpt(text)
            ));
        };
        if let Some(before) = bounds.last().filter(|&&before| before >= seconds) {
            return Err(format!("the bounds must rise, but {seconds} comes after {before}"));
        } else if bounds.len() == MAX_BOUNDS {
            return Err(format!("there are more than {MAX_BOUNDS} bounds"));
        }
        bounds.push(seconds);
    }
    Ok(bounds.into())
}
