//! The plain value that every output is made from.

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
mod story;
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
pub(crate) use devices::Placement;
pub use devices::{DeviceTotals, Readings};
pub use distribution::Distribution;
pub(crate) use distribution::{BUCKETS_PER_OCTAVE, bucket_index, bucket_of};
pub use driver_calls::DriverCalls;
pub(crate) use driver_calls::DriverWork;
pub use error::Error;
pub(crate) use error::ErrorKind;
pub(crate) use exported::{Exported, histograms_left_out, parse_buckets};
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
pub(crate) use open_calls::OPEN_CALLS_A_SERIES;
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
pub use story::{ConcurrentEntry, DelayedCalls};
#[cfg(feature = "timeline")]
pub(crate) use trace::TIMELINE_IS_OFF;
pub(crate) use trace::{Trace, TraceSlice, Track, TrackKind};
pub use tree::TreeNode;
pub use unit::Unit;

/// The version of the JSON. It changes only if an older reader would misread a newer file.
const FORMAT_VERSION: u32 = 1;
/// No tree is deeper, since the cost of printing one grows with the square of its depth.
pub(crate) const MAX_TREE_DEPTH: usize = 1000;

/// The totals at one moment.
///
/// `Display` prints the report, with its long tail folded; `{:#}` prints every row.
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
    /// Whether `report --top` or `--filter` has left some of the spans out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_cut: bool,
    pub(crate) enabled: bool,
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
    pub(crate) exported: Exported,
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
            exported: Exported::NOTHING,
        }
    }

    /// A value that orders the snapshots of one profiler by when they were taken.
    pub(crate) fn age(&self) -> (u64, u64) {
        (self.clears, self.elapsed_ns)
    }

    /// Puts the lists in the orders that their accessors promise.
    pub(crate) fn sort(&mut self) {
        let timer_ns = |timer: &TimerTotals| timer.intervals.sum().saturating_add(timer.open_time);
        self.spans.sort_by(|a, b| (b.busy_ns(), &a.id).cmp(&(a.busy_ns(), &b.id)));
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

    /// Whoever turned the profiler off does not want to hear from it.
    pub(crate) fn is_off(&self) -> bool {
        // Ledgers and memory track what is held even then, but that alone is no news.
        let is_only_held =
            self.resources.iter().all(|row| row.peak <= 0 && row.resource_seconds == 0.0)
                && self.memory.iter().all(|memory| memory.used == MemoryUse::default());
        let recorded = [
            self.spans.len(),
            self.metrics.len(),
            self.timers.len(),
            self.stats.len(),
            self.devices.len(),
        ];
        !self.enabled && recorded == [0; 5] && self.kernels.is_empty() && is_only_held
    }

    /// Puts a line, such as "Statistics of the last run", at the top of its report.
    #[must_use]
    pub fn with_header(self, header: impl Into<String>) -> Self {
        Self { header: Some(header.into()), ..self }
    }

    /// Every series that recorded something, the largest host time first.
    pub fn spans(&self) -> &[Series] {
        &self.spans
    }

    /// The series with this name and exactly these labels. If several targets have one, the largest.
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

    /// The metrics that recorded something, the largest first.
    pub fn metrics(&self) -> &[MetricTotals] {
        &self.metrics
    }

    /// The timers that have run or are running, the largest first.
    pub fn timers(&self) -> &[TimerTotals] {
        &self.timers
    }

    /// The statistics that have values, by name.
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

    /// The rows of the ledgers, by scope, state and resource.
    pub fn resources(&self) -> &[ResourceTotals] {
        &self.resources
    }

    /// Each kind of memory that was reported. [`Series::memory`] has it by span.
    pub fn memory(&self) -> &[MemoryTotals] {
        &self.memory
    }

    /// The memory pools in use on the devices of the timed streams.
    pub fn memory_pools(&self) -> &[MemoryPool] {
        &self.memory_pools
    }

    /// The GPUs that were sampled, those with attached streams first.
    pub fn devices(&self) -> &[DeviceTotals] {
        &self.devices
    }

    /// A row for each kernel and innermost span, the largest first. It is empty unless kernel timing was on.
    pub fn kernels(&self) -> &[KernelTotals] {
        &self.kernels
    }

    /// Why each device was idle between its pieces of work, the largest row first. It is empty unless
    /// kernel timing was on, or a [`GpuQueue`](crate::GpuQueue) was calibrated.
    pub fn gpu_idle(&self) -> &[GpuIdle] {
        &self.gpu_idle
    }

    /// A row for each blocking function of the CUDA driver and innermost span, the largest first. It is
    /// empty unless kernel timing was on.
    pub fn driver_calls(&self) -> &[DriverCalls] {
        &self.driver_calls
    }

    /// Up to eight calls in flight of each series. The stuck come first, and then the oldest.
    pub fn open_calls(&self) -> &[OpenCall] {
        &self.open_calls
    }

    /// The slowest calls of each series, the longest first. It is empty unless the timeline was on.
    pub fn slow_calls(&self) -> &[SlowCall] {
        &self.slow_calls
    }

    /// What was lost or could not be measured.
    pub fn health(&self) -> &Health {
        &self.health
    }

    /// The time that the totals cover: since the profiler was built, or last cleared. In a
    /// merged snapshot, the longest of any process.
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.elapsed_ns)
    }

    /// The rank of its process in its job, if it is of one process and that has a rank.
    pub fn rank(&self) -> Option<u32> {
        self.processes.first().filter(|_| self.processes.len() == 1)?.rank
    }

    /// The processes that it covers, by rank: one, unless it is [merged](Self::merge).
    pub fn processes(&self) -> &[Process] {
        &self.processes
    }

    /// Whether it comes from [`since`](Self::since), so that its peaks may be from before it began.
    pub fn is_interval(&self) -> bool {
        self.is_interval
    }

    /// The unit of a quantity.
    pub fn unit(&self, quantity: &str) -> Option<Unit> {
        self.units.get(quantity).copied()
    }
}
