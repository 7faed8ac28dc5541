//! What a snapshot knows of how its profiler exports.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

/// Each kind of histogram, with the name of the metric that carries it.
const HISTOGRAMS: [(&str, &str); 5] = [
    ("host", "tracing_gpu.span.host.duration"),
    ("lifetime", "tracing_gpu.span.lifetime.duration"),
    ("gpu", "tracing_gpu.span.gpu.duration"),
    ("queue", "tracing_gpu.span.gpu.queue_delay"),
    ("timer", "tracing_gpu.timer.duration"),
];

/// The settings that decide which metrics there are, and their labels' names. They are no part of
/// a snapshot's value: they are not stored, and two snapshots that differ only in them are equal.
#[derive(Clone, Debug)]
#[cfg_attr(not(any(feature = "otel", feature = "otlp", feature = "live")), allow(dead_code))]
pub(crate) struct Exported {
    pub(crate) labels: Vec<String>,
    /// The names of the metrics that are not exported.
    pub(crate) left_out: Vec<&'static str>,
    /// The kernels that have series of their own, each with its exported name. All the snapshots and
    /// exporters of a profiler share it, and it only grows. Only [`Exported::NOTHING`] has none.
    pub(crate) kernels: Option<Arc<Mutex<BTreeMap<String, String>>>>,
    /// When the latest exemplar that a scrape has had of each histogram ended, by a hash of its name
    /// and labels. It is shared in the same way, and has at most two entries for each series.
    #[cfg_attr(not(feature = "live"), allow(dead_code))]
    pub(crate) latest_exemplars: Option<Arc<Mutex<BTreeMap<u64, u64>>>>,
}

impl Exported {
    /// That of an empty snapshot, which a disabled profiler must give without allocating.
    pub(super) const NOTHING: Self =
        Self { labels: Vec::new(), left_out: Vec::new(), kernels: None, latest_exemplars: None };
}

impl Default for Exported {
    fn default() -> Self {
        Self {
            kernels: Some(Arc::default()),
            latest_exemplars: Some(Arc::default()),
            ..Self::NOTHING
        }
    }
}

impl PartialEq for Exported {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Reads a choice of histograms, such as `host,lifetime`, and returns the metrics that it leaves out.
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
