//! Writes a snapshot as JSON, and reads and checks a stored one.
//!
//! A file may come from anywhere. So its size and its lists have limits, which bound the memory
//! that reading it takes, and every index in it is checked.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::BuildHasher;

use serde::de::{Error as _, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::row::Row;
use super::{FORMAT_VERSION, MAX_TREE_DEPTH};
use crate::base::text::{excerpt, printable_json, too_large};
use crate::snapshot::{
    DeviceTotals, DriverCalls, Error, ErrorKind, ExportState, GpuCost, GpuIdle, Health,
    KernelDevice, KernelTotals, MemoryPool, MemoryTotals, MetricTotals, OpenCall, Process,
    ResourceTotals, Series, SlowCall, Snapshot, StatTotals, StaticMaxLevel, Throughput,
    TimerTotals, TreeNode, Unit,
};

pub(crate) const MAX_JSON_BYTES: usize = 256 << 20;
/// The most items in a list. A real snapshot with more would hardly fit in `MAX_JSON_BYTES`.
const MAX_ITEMS: usize = 1_000_000;
/// The most devices in a snapshot. Devices have a lower limit than other items, because one can be
/// written as just `{}`, and then takes a hundred times its length in memory.
const MAX_DEVICES: usize = 100_000;
/// The most examples that are read for one series of delayed calls, which is as many as are ever
/// written. They need a low limit too, since an example can be nearly as short as a device.
const MAX_EXAMPLES: usize = 3;
/// The most labels, and the most quantities, of a series. It is four times what a profiler can be
/// given.
const MAX_FIELDS: usize = 256;

/// Tells serde how to read the fields of a [`Snapshot`]. It is separate so that the snapshot's own
/// `Deserialize` can check the result.
#[derive(Deserialize)]
#[serde(remote = "Snapshot")]
struct StoredSnapshot {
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
    exported: ExportState,
}

/// Reads a list of up to `MAX_ITEMS`, and each of its items through [`Row`]. Use it for every new
/// list.
pub(super) fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    let refusal = Some("a list has over a million items");
    from.deserialize_seq(BoundedList { items: Vec::new(), limit: MAX_ITEMS, refusal })
}

fn devices<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<DeviceTotals>, D::Error> {
    let refusal = Some("it has over 100,000 devices");
    from.deserialize_seq(BoundedList { items: Vec::new(), limit: MAX_DEVICES, refusal })
}

/// Reads the first `MAX_EXAMPLES` items of a list, and skips the rest.
pub(super) fn examples<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    from.deserialize_seq(BoundedList { items: Vec::new(), limit: MAX_EXAMPLES, refusal: None })
}

/// Reads a list of up to `limit` items.
struct BoundedList<T> {
    items: Vec<T>,
    limit: usize,
    /// The error message for a longer list. If it is `None`, the surplus items are skipped instead.
    refusal: Option<&'static str>,
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for BoundedList<T> {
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

/// Reads a snapshot that is a part of your own JSON. It works only with `serde_json`. It makes all
/// the checks of [`Snapshot::from_json`], except that it does not limit the size of the text.
///
/// Inside an enum with `#[serde(tag = …)]` or `#[serde(untagged)]`, or under `#[serde(flatten)]`,
/// `serde_json` parses the floats itself, and their last bits may then differ from those that were
/// stored.
impl<'de> Deserialize<'de> for Snapshot {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut snapshot = StoredSnapshot::deserialize(from)?;
        check_version(snapshot.version.into()).map_err(D::Error::custom)?;
        check_structure(&snapshot).map_err(D::Error::custom)?;
        if snapshot.processes.is_empty() && !snapshot.is_empty() {
            // A file that another program wrote may name no process. It gets an id from a hash of
            // its content, so that `merge` still notices if the same file is given twice.
            let hash = foldhash::quality::FixedState::default().hash_one(snapshot.to_json());
            snapshot.processes.push(Process { id: format!("{hash:016x}"), ..Process::default() });
        }
        Ok(snapshot)
    }
}

impl Snapshot {
    /// The snapshot as JSON on one line, which [`from_json`](Self::from_json) reads back.
    pub fn to_json(&self) -> String {
        printable_json(
            serde_json::to_string(self).expect("every map in a snapshot has string keys"),
        )
    }

    /// Reads a snapshot from the text of [`to_json`](Self::to_json) or of a `.json` report file, as
    /// written by this release or any earlier one.
    ///
    /// Unknown keys are ignored. If an unknown key is a health counter above zero, the report notes
    /// that the file is from a later release.
    ///
    /// The keys `version` and `spans` are required. A series or a node needs `name`, `entries` and
    /// `host_ns`, and a call needs `name` and its `age_ns` or `duration_ns`. A file may have a
    /// million items in a list, 100,000 devices, 65,536 keys in a row, a tree 1,000 deep, and 256
    /// labels and 256 quantities in a series. An idle `cause` that this release does not know is
    /// read as `unknown`.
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
    serde_json::from_str(json).map_err(|error| describe_failure(json, &error))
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

/// Makes the message for a text that could not be read as a snapshot.
///
/// serde's `error` names only the first thing that it could not read. So the text is read again for
/// just its `version` and `spans`, to tell whether it is cut short, too new, or not a snapshot at
/// all.
fn describe_failure(json: &str, error: &serde_json::Error) -> String {
    #[derive(Deserialize)]
    struct Outline<'a> {
        #[serde(borrow)]
        version: Option<&'a serde_json::value::RawValue>,
        spans: Option<IgnoredAny>,
    }
    let outline: Outline<'_> = match serde_json::from_str(json) {
        Ok(outline) => outline,
        // If the text ends inside a number, `serde_json` reports a bad number and not an early end.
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

/// Checks that every index in a snapshot is in range, that no process or series is there twice, and
/// that the limits hold. The code that uses a snapshot relies on this, and does not check again.
fn check_structure(snapshot: &Snapshot) -> Result<(), String> {
    let mut depths: Vec<usize> = Vec::with_capacity(snapshot.tree.len());
    for (at, node) in snapshot.tree.iter().enumerate() {
        let parent_depth = node.parent.map_or(Some(&0), |parent| depths.get(parent));
        match parent_depth {
            None => return Err(format!("tree node {at} does not come after its parent")),
            Some(&MAX_TREE_DEPTH) => {
                return Err(format!("the tree is over {MAX_TREE_DEPTH} deep"));
            }
            Some(&depth) => depths.push(depth + 1),
        }
    }
    if let Some(call) = snapshot.slow_calls.iter().find(|call| !call.has_valid_slices()) {
        let name = excerpt(call.name());
        return Err(format!("a slow call of {name} has a slice with no part or no track"));
    }
    let mut processes = foldhash::HashSet::default();
    for process in &snapshot.processes {
        if !processes.insert(process) {
            return Err(format!("the same process ({process}) is there twice"));
        }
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
