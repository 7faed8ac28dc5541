//! [`Snapshot`], a copy of a profiler's totals at one moment, and the types of its rows.
//!
//! A snapshot is plain data, and every report and export is made from one. The names of the fields
//! in this folder are the keys of the stored JSON, so they must not change. `json` reads that
//! format, `figures` says how each number adds up, and `combine` merges and subtracts snapshots.

mod arithmetic;
mod combine;
#[cfg(feature = "live")]
mod details;
mod devices;
mod distribution;
mod driver_calls;
mod error;
mod exported;
pub(crate) mod figures;
mod gpu;
mod health;
mod idle;
mod instruments;
mod json;
mod kernels;
mod level;
mod number;
mod open_calls;
mod polls;
mod process;
mod row;
mod series;
mod slow;
mod stall_context;
mod trace;
mod tree;
mod unit;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

pub(crate) use arithmetic::{Figures, finite};
#[cfg(feature = "cli")]
pub(crate) use combine::Merger;
#[cfg(any(feature = "cuda-raw", feature = "devices"))]
pub(crate) use devices::CudaDeviceIds;
pub use devices::{DeviceTotals, Readings};
pub use distribution::Distribution;
pub(crate) use distribution::{BUCKETS_PER_OCTAVE, bucket_index, bucket_of};
pub use driver_calls::DriverCalls;
pub(crate) use driver_calls::DriverWork;
pub use error::Error;
pub(crate) use error::ErrorKind;
pub(crate) use exported::{ExportState, histograms_left_out, parse_buckets};
pub(crate) use gpu::{GpuCost, GpuSums};
pub use health::Health;
pub(crate) use health::Loss;
pub(crate) use idle::LONG_GAP_NS;
pub use idle::{GpuIdle, IdleCause};
pub(crate) use instruments::OVERFLOW_NAME;
pub use instruments::{
    MemoryKind, MemoryPool, MemoryTotals, MemoryUse, MetricTotals, ResourceTotals, StatTotals,
    Throughput, TimerTotals,
};
#[cfg(feature = "cli")]
pub(crate) use json::MAX_JSON_BYTES;
#[cfg(feature = "kernels")]
pub(crate) use kernels::PAGEABLE;
pub(crate) use kernels::{KernelDevice, KernelRows, KernelSums};
pub use kernels::{KernelKind, KernelTotals};
pub(crate) use level::StaticMaxLevel;
pub(crate) use open_calls::MAX_OPEN_CALLS_PER_SERIES;
pub use open_calls::OpenCall;
pub(crate) use process::KernelShare;
pub use process::{Process, ProcessShare};
pub use series::Series;
pub(crate) use series::{Identity, OVERFLOW_LABEL, per_second};
pub(crate) use slow::BETWEEN_POLLS;
#[cfg(feature = "timeline")]
pub(crate) use slow::OTHER_SPANS;
#[cfg(any(feature = "timeline", feature = "html"))]
pub(crate) use slow::SlowSlice;
pub use slow::{SlowCall, SlowLink, SlowPart};
pub use stall_context::{ConcurrentEntry, DelayedCalls};
#[cfg(feature = "timeline")]
pub(crate) use trace::TIMELINE_IS_OFF;
pub(crate) use trace::{Trace, TraceSlice, Track, TrackKind};
pub use tree::TreeNode;
pub use unit::Unit;

/// The version of the JSON. It changes only if an older reader would misread a newer file.
const FORMAT_VERSION: u32 = 1;
/// The greatest depth of a call tree. It has a limit because the cost of printing a tree grows with
/// the square of its depth.
pub(crate) const MAX_TREE_DEPTH: usize = 1000;

/// A copy of a profiler's totals at one moment.
///
/// Get one from [`Profiler::snapshot`](crate::Profiler::snapshot) or
/// [`Profiler::finish`](crate::Profiler::finish), or read a stored one with
/// [`from_json`](Self::from_json). Its main content is a [`Series`] for each span and set of
/// labels.
///
/// `Display` prints the text report, in which the smallest rows of a table are folded into one
/// line. `{:#}` prints every row.
///
/// # Example: read one span's totals
///
/// ```
/// let profiler = tracing_gpu::builder().label("phase").init()?;
/// for phase in ["prefill", "decode", "decode"] {
///     tracing::info_span!("forward", phase).in_scope(|| {});
/// }
/// let snapshot = profiler.snapshot();
/// let decode = snapshot.find("forward", &[("phase", "decode")]).unwrap();
/// assert_eq!(decode.entries(), 2);
/// assert!(decode.host_distribution().quantile(0.99) <= Some(decode.host_time()));
/// # Ok::<(), tracing_gpu::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Snapshot {
    pub(crate) version: u32,
    pub(crate) header: Option<String>,
    pub(crate) processes: Vec<Process>,
    pub(crate) start_unix_ns: u64,
    pub(crate) elapsed_ns: u64,
    pub(crate) is_interval: bool,
    /// Whether `tracing-gpu report` has left out some of the spans, because of `--top` or
    /// `--filter`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_cut: bool,
    pub(crate) enabled: bool,
    /// How many times `Profiler::clear` had been called.
    pub(crate) clears: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) static_max_level: Option<StaticMaxLevel>,
    pub(crate) units: BTreeMap<String, Unit>,
    pub(crate) spans: Vec<Series>,
    pub(crate) tree: Vec<TreeNode>,
    pub(crate) metrics: Vec<MetricTotals>,
    pub(crate) timers: Vec<TimerTotals>,
    pub(crate) stats: Vec<StatTotals>,
    pub(crate) throughputs: Vec<Throughput>,
    pub(crate) resources: Vec<ResourceTotals>,
    pub(crate) memory: Vec<MemoryTotals>,
    pub(crate) memory_pools: Vec<MemoryPool>,
    pub(crate) devices: Vec<DeviceTotals>,
    pub(crate) open_calls: Vec<OpenCall>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) slow_calls: Vec<SlowCall>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) kernels: Vec<KernelTotals>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) kernel_devices: Vec<KernelDevice>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) gpu_idle: Vec<GpuIdle>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) driver_calls: Vec<DriverCalls>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) gpu_cost: Option<GpuCost>,
    #[serde(with = "health::in_snapshot")]
    pub(crate) health: Health,
    #[serde(skip)]
    pub(crate) exported: ExportState,
}

impl Snapshot {
    pub(crate) fn empty() -> Self {
        Self {
            version: FORMAT_VERSION,
            processes: Vec::new(),
            is_interval: false,
            is_cut: false,
            start_unix_ns: 0,
            elapsed_ns: 0,
            enabled: false,
            clears: 0,
            static_max_level: None,
            units: BTreeMap::new(),
            spans: Vec::new(),
            tree: Vec::new(),
            header: None,
            metrics: Vec::new(),
            timers: Vec::new(),
            stats: Vec::new(),
            throughputs: Vec::new(),
            resources: Vec::new(),
            memory: Vec::new(),
            memory_pools: Vec::new(),
            devices: Vec::new(),
            open_calls: Vec::new(),
            slow_calls: Vec::new(),
            kernels: Vec::new(),
            kernel_devices: Vec::new(),
            gpu_idle: Vec::new(),
            driver_calls: Vec::new(),
            gpu_cost: None,
            health: Health::default(),
            exported: ExportState::NOTHING,
        }
    }

    /// A key that orders the snapshots of one profiler: a later snapshot has a greater key.
    pub(crate) fn sequence_key(&self) -> (u64, u64) {
        (self.clears, self.elapsed_ns)
    }

    /// Puts the lists in the orders that their accessors promise.
    pub(crate) fn sort(&mut self) {
        let timer_ns = |timer: &TimerTotals| timer.intervals.sum().saturating_add(timer.open_time);
        self.spans
            .sort_by(|a, b| (b.host_and_open_ns(), &a.id).cmp(&(a.host_and_open_ns(), &b.id)));
        self.metrics.sort_by(|a, b| (b.host_time, &a.name).cmp(&(a.host_time, &b.name)));
        self.timers.sort_by(|a, b| (timer_ns(b), &a.name).cmp(&(timer_ns(a), &b.name)));
        self.stats.sort_by(|a, b| (&a.name, a.unit).cmp(&(&b.name, b.unit)));
        self.resources.sort_by(|a, b| {
            (&a.scope, &a.state, &a.resource).cmp(&(&b.scope, &b.state, &b.resource))
        });
        self.devices.sort_by(|a, b| a.order().cmp(&b.order()));
        self.kernels.sort_by(|a, b| a.order().cmp(&b.order()));
        self.kernel_devices.sort_by_cached_key(KernelDevice::key);
        self.gpu_idle.sort_by(|a, b| a.order().cmp(&b.order()));
        self.driver_calls.sort_by(|a, b| a.order().cmp(&b.order()));
        self.open_calls.sort_by(|a, b| a.order().cmp(&b.order()));
        self.slow_calls.sort_by(|a, b| a.order().cmp(&b.order()));
    }

    /// Whether it has no spans, kernels, calls to the driver or instruments.
    pub(crate) fn is_empty(&self) -> bool {
        let instruments = [
            self.metrics.len(),
            self.timers.len(),
            self.stats.len(),
            self.resources.len(),
            self.memory.len(),
        ];
        self.spans.is_empty()
            && self.kernels.is_empty()
            && self.driver_calls.is_empty()
            && instruments == [0; 5]
    }

    /// Whether the profiler is disabled and has recorded nothing. The outputs skip such a snapshot,
    /// since a user who has turned the profiler off does not want reports from it.
    pub(crate) fn is_off(&self) -> bool {
        // Ledgers and memory keep their current amounts up to date even while the profiler is
        // disabled. Those amounts alone do not count as something recorded.
        let has_only_current_amounts =
            self.resources.iter().all(|row| row.peak <= 0 && row.resource_seconds == 0.0)
                && self.memory.iter().all(|memory| memory.used == MemoryUse::default());
        let recorded = [
            self.spans.len(),
            self.metrics.len(),
            self.timers.len(),
            self.stats.len(),
            self.devices.len(),
        ];
        !self.enabled && recorded == [0; 5] && self.kernels.is_empty() && has_only_current_amounts
    }

    /// Gives the snapshot a title, such as "Statistics of the last run", which its report prints at
    /// the top.
    #[must_use]
    pub fn with_header(self, header: impl Into<String>) -> Self {
        Self { header: Some(header.into()), ..self }
    }

    /// Every series that recorded something, the largest host time first.
    pub fn spans(&self) -> &[Series] {
        &self.spans
    }

    /// The series with this name and exactly these labels. If several targets have such a series,
    /// this returns the one with the largest host time.
    pub fn find(&self, name: &str, labels: &[(&str, &str)]) -> Option<&Series> {
        self.spans.iter().find(|series| {
            series.name() == name
                && series.labels().len() == labels.len()
                && labels.iter().all(|&(field, value)| series.label(field) == Some(value))
        })
    }

    /// The call tree as a list, in which a node comes after its [parent](TreeNode::parent).
    pub fn tree(&self) -> &[TreeNode] {
        &self.tree
    }

    /// The metrics that recorded something, the largest host time first.
    pub fn metrics(&self) -> &[MetricTotals] {
        &self.metrics
    }

    /// The timers that have run or are running, the largest total time first.
    pub fn timers(&self) -> &[TimerTotals] {
        &self.timers
    }

    /// The statistics that have values, sorted by name.
    pub fn stats(&self) -> &[StatTotals] {
        &self.stats
    }

    /// The statistic of this name, if it has values.
    pub fn stat(&self, name: &str) -> Option<&StatTotals> {
        self.stats.iter().find(|stat| stat.name == name)
    }

    /// The pairs of statistics that the report shows as rates.
    pub fn throughputs(&self) -> &[Throughput] {
        &self.throughputs
    }

    /// The rows of the ledgers, sorted by scope, state and resource.
    pub fn resources(&self) -> &[ResourceTotals] {
        &self.resources
    }

    /// The process's use of each kind of memory that was reported to [`Memory`](crate::Memory).
    /// [`Series::memory`] has the use by span.
    pub fn memory(&self) -> &[MemoryTotals] {
        &self.memory
    }

    /// The CUDA memory pools that are in use, on the devices that have a timed stream.
    pub fn memory_pools(&self) -> &[MemoryPool] {
        &self.memory_pools
    }

    /// The GPUs that were sampled, those with attached streams first.
    pub fn devices(&self) -> &[DeviceTotals] {
        &self.devices
    }

    /// The time of each kernel, split by the innermost span that launched it, the largest time
    /// first. The list is empty unless kernel timing was on, or a [`GpuQueue`](crate::GpuQueue) has
    /// timed work.
    pub fn kernels(&self) -> &[KernelTotals] {
        &self.kernels
    }

    /// Why each device was idle between its pieces of work, the largest time first. The list is
    /// empty unless kernel timing was on, or a [`GpuQueue`](crate::GpuQueue) was calibrated.
    pub fn gpu_idle(&self) -> &[GpuIdle] {
        &self.gpu_idle
    }

    /// The time in each blocking function of the CUDA driver, split by the innermost span that
    /// called it, the largest time first. The list is empty unless kernel timing was on.
    pub fn driver_calls(&self) -> &[DriverCalls] {
        &self.driver_calls
    }

    /// The calls that have begun and not ended, up to eight of each series. Stuck calls come first,
    /// and then the oldest.
    pub fn open_calls(&self) -> &[OpenCall] {
        &self.open_calls
    }

    /// The stalls, and the three longest calls of each series, the longest first. The list is empty
    /// unless the timeline was on.
    ///
    /// A call of under 100 µs is never kept. At most 256 stalls are kept, of which old and small
    /// ones are dropped first, but a series' three longest calls stay. A merged snapshot keeps
    /// 1,024 calls.
    pub fn slow_calls(&self) -> &[SlowCall] {
        &self.slow_calls
    }

    /// The counts of everything that was lost or could not be measured.
    pub fn health(&self) -> &Health {
        &self.health
    }

    /// The time that the totals cover, which began when the profiler was built or last cleared. A
    /// merged snapshot has the longest such time of any of its processes.
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.elapsed_ns)
    }

    /// The rank of the process in its job. It is `None` if the process has no rank, or if the
    /// snapshot covers several processes.
    pub fn rank(&self) -> Option<u32> {
        match &self.processes[..] {
            [only] => only.rank,
            _ => None,
        }
    }

    /// The processes that the snapshot covers, sorted by rank. There is only one, unless the
    /// snapshot is [merged](Self::merge).
    pub fn processes(&self) -> &[Process] {
        &self.processes
    }

    /// Whether the snapshot comes from [`since`](Self::since), and so covers only one interval of a
    /// run. The peaks in such a snapshot may be from before the interval began.
    pub fn is_interval(&self) -> bool {
        self.is_interval
    }

    /// The unit of a field that was chosen with [`Builder::quantity`](crate::Builder::quantity).
    pub fn unit(&self, quantity: &str) -> Option<Unit> {
        self.units.get(quantity).copied()
    }
}
