//! What a snapshot knows of how its profiler exports.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::base::text::excerpt;

/// Each kind of histogram, with the name of the metric that carries it.
const HISTOGRAMS: [(&str, &str); 5] = [
    ("host", "tracing_gpu.span.host.duration"),
    ("lifetime", "tracing_gpu.span.lifetime.duration"),
    ("gpu", "tracing_gpu.span.gpu.duration"),
    ("queue", "tracing_gpu.span.gpu.queue_delay"),
    ("timer", "tracing_gpu.timer.duration"),
];

/// The most bounds that a user may choose. Each costs a series in every histogram of every row.
const MAX_BOUNDS: usize = 200;

/// For each counter that can be revised, by the number of clears and a hash of its name and labels, the
/// highest value that has been exported.
type HighestTotals = BTreeMap<(u64, u64), u64>;

/// The settings that decide which metrics there are, and their labels' names. They are no part of
/// a snapshot's value: they are not stored, and two snapshots that differ only in them are equal.
#[derive(Clone, Debug)]
#[cfg_attr(not(any(feature = "otel", feature = "otlp", feature = "live")), allow(dead_code))]
pub(crate) struct Exported {
    pub(crate) labels: Vec<String>,
    /// The names of the metrics that are not exported.
    pub(crate) left_out: Vec<&'static str>,
    /// The bounds of fixed buckets, in seconds, if the user chose them.
    pub(crate) buckets: Option<Arc<[f64]>>,
    /// The kernels that have series of their own, each with its exported name. All the snapshots and
    /// exporters of a profiler share it, and it only grows. Only [`Exported::NOTHING`] has none.
    pub(crate) kernels: Option<Arc<Mutex<BTreeMap<String, String>>>>,
    /// When the latest exemplar that a scrape has had of each histogram ended, by a hash of its name
    /// and labels. It is shared in the same way, and has at most two entries for each series.
    #[cfg_attr(not(feature = "live"), allow(dead_code))]
    pub(crate) latest_exemplars: Option<Arc<Mutex<BTreeMap<u64, u64>>>>,
    /// It is shared in the same way, and has at most six entries for each series or device.
    pub(crate) highest_totals: Option<Arc<Mutex<HighestTotals>>>,
}

impl Exported {
    /// That of an empty snapshot, which a disabled profiler must give without allocating.
    pub(super) const NOTHING: Self = Self {
        labels: Vec::new(),
        left_out: Vec::new(),
        buckets: None,
        kernels: None,
        latest_exemplars: None,
        highest_totals: None,
    };
}

impl Default for Exported {
    fn default() -> Self {
        Self {
            kernels: Some(Arc::default()),
            latest_exemplars: Some(Arc::default()),
            highest_totals: Some(Arc::default()),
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

/// Reads the bounds of buckets, such as `0.1,0.5,2`.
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
