//! The stored format.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::BuildHasher;

use serde::de::{Error as _, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::row::Row;
use super::{FORMAT_VERSION, MAX_TREE_DEPTH};
use crate::base::text::{excerpt, printable_json, too_large};
use crate::snapshot::{
    DeviceTotals, DriverCalls, Error, ErrorKind, Exported, GpuCost, GpuIdle, Health, KernelDevice,
    KernelTotals, MemoryPool, MemoryTotals, MetricTotals, OpenCall, Process, ResourceTotals,
    Series, SlowCall, Snapshot, StatTotals, StaticMaxLevel, Throughput, TimerTotals, TreeNode,
    Unit,
};

pub(crate) const MAX_JSON_BYTES: usize = 256 << 20;
/// A file that we wrote has hardly room for more.
const MAX_ITEMS: usize = 1_000_000;
/// A device can be as short as `{}`, which takes a hundred times its length in memory.
const MAX_DEVICES: usize = 100_000;
/// As many as we write. An example can be nearly as short as a device.
const MAX_EXAMPLES: usize = 3;
/// Four times the labels or the quantities that a layer can be given.
const MAX_FIELDS: usize = 256;

/// Reads a [`Snapshot`] before it is checked.
#[derive(Deserialize)]
#[serde(remote = "Snapshot")]
struct Stored {
    version: u32,
    header: Option<String>,
    #[serde(default, deserialize_with = "list")]
    processes: Vec<Process>,
    #[serde(default)]
    start_unix_ns: u64,
    #[serde(default)]
    elapsed_ns: u64,
    #[serde(default)]
    is_interval: bool,
    #[serde(default)]
    is_cut: bool,
    #[serde(default)]
    enabled: bool,
    #[serde(default)]
    clears: u64,
    static_max_level: Option<StaticMaxLevel>,
    #[serde(default)]
    units: BTreeMap<String, Unit>,
    #[serde(deserialize_with = "list")]
    spans: Vec<Series>,
    #[serde(default, deserialize_with = "list")]
    tree: Vec<TreeNode>,
    #[serde(default, deserialize_with = "list")]
    metrics: Vec<MetricTotals>,
    #[serde(default, deserialize_with = "list")]
    timers: Vec<TimerTotals>,
    #[serde(default, deserialize_with = "list")]
    stats: Vec<StatTotals>,
    #[serde(default, deserialize_with = "list")]
    throughputs: Vec<Throughput>,
    #[serde(default, deserialize_with = "list")]
    resources: Vec<ResourceTotals>,
    #[serde(default, deserialize_with = "list")]
    memory: Vec<MemoryTotals>,
    #[serde(default, deserialize_with = "list")]
    memory_pools: Vec<MemoryPool>,
    #[serde(default, deserialize_with = "devices")]
    devices: Vec<DeviceTotals>,
    #[serde(default, deserialize_with = "list")]
    open_calls: Vec<OpenCall>,
    #[serde(default, deserialize_with = "list")]
    slow_calls: Vec<SlowCall>,
    #[serde(default, deserialize_with = "list")]
    kernels: Vec<KernelTotals>,
    #[serde(default, deserialize_with = "list")]
    kernel_devices: Vec<KernelDevice>,
    #[serde(default, deserialize_with = "list")]
    gpu_idle: Vec<GpuIdle>,
    #[serde(default, deserialize_with = "list")]
    driver_calls: Vec<DriverCalls>,
    gpu_cost: Option<GpuCost>,
    #[serde(default, with = "super::health::in_snapshot")]
    health: Health,
    #[serde(skip)]
    exported: Exported,
}

pub(super) fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    let refusal = Some("a list has over a million items");
    from.deserialize_seq(Items { items: Vec::new(), limit: MAX_ITEMS, refusal })
}

fn devices<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<DeviceTotals>, D::Error> {
    let refusal = Some("it has over 100,000 devices");
    from.deserialize_seq(Items { items: Vec::new(), limit: MAX_DEVICES, refusal })
}

pub(super) fn examples<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    from.deserialize_seq(Items { items: Vec::new(), limit: MAX_EXAMPLES, refusal: None })
}

/// Reads a list of up to `limit` items.
struct Items<T> {
    items: Vec<T>,
    limit: usize,
    /// The error for a longer list. With `None`, the rest of it is skipped.
    refusal: Option<&'static str>,
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Vec<T>, A::Error> {
        while self.items.len() < self.limit {
            let Some(Row(item)) = list.next_element()? else { return Ok(self.items) };
            self.items.push(item);
        }
        while list.next_element::<IgnoredAny>()?.is_some() {
            if let Some(refusal) = self.refusal {
                return Err(A::Error::custom(refusal));
            }
        }
        Ok(self.items)
    }
}

/// For a snapshot inside JSON of your own. It makes the checks of [`Snapshot::from_json`], but for
/// the size, and works only with `serde_json`.
///
/// Inside an enum with `#[serde(tag = …)]` or `#[serde(untagged)]`, or under `#[serde(flatten)]`,
/// `serde_json` parses the floats before we see them, so their last bits may differ.
impl<'de> Deserialize<'de> for Snapshot {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut snapshot = Stored::deserialize(from)?;
        check_version(snapshot.version.into())
            .and_then(|()| check_links(&snapshot))
            .map_err(D::Error::custom)?;
        if snapshot.processes.is_empty() && !snapshot.is_empty() {
            // Another program wrote it. Given twice, it is still known for one process.
            let hash = foldhash::quality::FixedState::default().hash_one(snapshot.to_json());
            snapshot.processes.push(Process { id: format!("{hash:016x}"), ..Process::default() });
        }
        Ok(snapshot)
    }
}

impl Snapshot {
    /// The snapshot in its stored format, on one line.
    pub fn to_json(&self) -> String {
        printable_json(
            serde_json::to_string(self).expect("every map in a snapshot has string keys"),
        )
    }

    /// Reads what [`to_json`](Self::to_json) or a `.json` report file holds, from this release or
    /// any earlier one. Keys that it does not know are ignored. If one of them is a health
    /// counter above zero, the report notes that the file is from a later release.
    ///
    /// # Errors
    ///
    /// If the text is over 256 MiB, cut short, of a newer format version, or not a snapshot.
    ///
    /// # Example: store and load
    ///
    /// ```
    /// use tracing_gpu::Snapshot;
    ///
    /// let profiler = tracing_gpu::builder().init()?;
    /// tracing::info_span!("step").in_scope(|| {});
    /// let snapshot = profiler.finish()?;
    /// assert_eq!(Snapshot::from_json(&snapshot.to_json())?, snapshot);
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub fn from_json(json: &str) -> Result<Self, Error> {
        read(json).map_err(|problem| Error::new(ErrorKind::Snapshot, problem))
    }
}

fn read(json: &str) -> Result<Snapshot, String> {
    if json.len() > MAX_JSON_BYTES {
        return Err(too_large(MAX_JSON_BYTES));
    }
    let json = json.trim_start_matches('\u{feff}');
    match json.trim_start().lines().next() {
        None => return Err("it is empty".to_owned()),
        Some(first) if first.starts_with('{') => {}
        Some(first) => {
            let start = excerpt(first);
            return Err(format!("it is not a snapshot, which is a JSON object: it begins {start}"));
        }
    }
    serde_json::from_str(json).map_err(|error| explain(json, &error))
}

fn check_version(version: u64) -> Result<(), String> {
    match version {
        0 => Err("it is not a snapshot: there is no format version 0".to_owned()),
        _ if version <= FORMAT_VERSION.into() => Ok(()),
        _ => Err(format!(
            "its format version is {version}, and this release reads up to {FORMAT_VERSION}; \
             use a newer tracing-gpu"
        )),
    }
}

/// Reads the text again for its outline, which tells more than the place where we stumbled.
fn explain(json: &str, error: &serde_json::Error) -> String {
    #[derive(Deserialize)]
    struct Outline<'a> {
        #[serde(borrow)]
        version: Option<&'a serde_json::value::RawValue>,
        spans: Option<IgnoredAny>,
    }
    let outline: Outline<'_> = match serde_json::from_str(json) {
        Ok(outline) => outline,
        // Inside a number, the end of the text is taken for a bad digit.
        Err(error) if error.is_eof() || json.trim_end().ends_with(['.', 'e', '+', '-']) => {
            return format!("the JSON is cut short: {error}");
        }
        Err(error) => return format!("it is not valid JSON: {error}"),
    };
    match outline.version.and_then(|version| version.get().parse().ok()).map(check_version) {
        None => "it is not a snapshot: it has no whole number as its `version`".to_owned(),
        Some(Err(problem)) if outline.spans.is_some() => problem,
        Some(Err(problem)) => format!("either it is not a snapshot, or {problem}"),
        Some(Ok(())) if outline.spans.is_none() => {
            "it is not a snapshot: it has no `spans`".to_owned()
        }
        Some(Ok(())) => {
            // The message can quote a value of any length.
            let problem = crate::base::text::within(&error.to_string(), 200);
            format!("it is not a valid snapshot: {problem}")
        }
    }
}

/// Whatever reads a snapshot follows its indices without checking.
fn check_links(snapshot: &Snapshot) -> Result<(), String> {
    let mut depths: Vec<usize> = Vec::with_capacity(snapshot.tree.len());
    for (at, node) in snapshot.tree.iter().enumerate() {
        match node.parent.map_or(Some(&0), |parent| depths.get(parent)) {
            None => return Err(format!("tree node {at} does not come after its parent")),
            Some(&MAX_TREE_DEPTH) => {
                return Err(format!("the tree is over {MAX_TREE_DEPTH} deep"));
            }
            Some(&depth) => depths.push(depth + 1),
        }
    }
    if let Some(call) = snapshot.slow_calls.iter().find(|call| !call.is_whole()) {
        let name = excerpt(call.name());
        return Err(format!("a slow call of {name} has a slice with no part or no track"));
    }
    let mut processes = foldhash::HashSet::default();
    if let Some(twice) = snapshot.processes.iter().find(|&process| !processes.insert(process)) {
        return Err(format!("the same process ({twice}) is there twice"));
    }
    let mut seen = foldhash::HashSet::default();
    seen.reserve(snapshot.spans.len());
    for series in &snapshot.spans {
        if !seen.insert(&series.id) {
            return Err(format!("the series {} is there twice", excerpt(series.name())));
        } else if series.labels().len().max(series.quantities.len()) > MAX_FIELDS {
            let name = excerpt(series.name());
            return Err(format!("the series {name} has over {MAX_FIELDS} labels or quantities"));
        }
        let lists: [(&str, Vec<u32>); 2] = [
            ("by_process", series.by_process.iter().map(|share| share.process).collect()),
            (
                "kernel_ns_by_process",
                series.kernel_ns_by_process.iter().map(|share| share.process).collect(),
            ),
        ];
        for (key, indices) in lists {
            if !indices.is_sorted_by(|a, b| a < b)
                || indices.last().is_some_and(|&last| last as usize >= snapshot.processes.len())
            {
                let name = excerpt(series.name());
                return Err(format!("`{key}` of {name} does not follow `processes`"));
            }
        }
    }
    Ok(())
}
